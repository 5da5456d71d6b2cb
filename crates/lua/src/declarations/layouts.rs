//! The layouts of tables, closures and cells, and what each of their fields is in the VM.

use unheap::ir::{Error, Field, FieldDecl, Layout, LayoutDecl, Module, Tag, Type};

use super::{Classes, reference};
use crate::vm::{Value, tag};

/// The length of every real table's array part.
///
/// The VM moves integer keys between a table's two parts whenever it rehashes, so no size would
/// stay true. Instead a real table has all positive integer keys as its elements, and each element
/// access on it is a complete raw access. Only a table that compiled code has made and not given
/// away has the length that it was made with, and no other integer keys.
pub(crate) const UNBOUNDED: i64 = i64::MAX;

/// What a field of the IR is in the VM.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    /// The entry of a table for a short string. Loading is a raw get; storing and adding are both a
    /// raw set, and neither may assume that the key is there or not. Adding always inserts the key:
    /// with nil it puts a placeholder there, which the key's `Removal` then clears.
    Key(Value),
    /// Marks, among the optional fields of a virtual table, the point at which it lost this key.
    /// Adding or storing it sets the key to nil. A real table never has it.
    Removal(Value),
    /// Whether compiled code has taken the entry under this key as a constant; see `facts.rs`. Only a
    /// step changes that, and no virtual table has it.
    IsEntryWatched(Value),
    /// The same for the value of a cell.
    IsCellWatched,
    /// Null, or a table without `__gc`.
    Metatable,
    /// The elements that a virtual table may hold. `new` ignores it; a load gives [`UNBOUNDED`].
    ArraySize,
    /// The number of elements for which `new` makes room.
    Capacity,
    /// The number of entries for which `new` makes room.
    HashSize,
    /// A raw get or set of the key that is one more than the index.
    Element,
    /// The address of a closure's `Proto`.
    Proto,
    /// How many cells a closure has.
    CellCount,
    /// A closure's cell with this index.
    Cell(usize),
    CellValue,
    /// The slot that holds an open cell's value, or 0 once it is closed. Storing moves the value.
    CellHome,
    /// How many elements a virtual table with reserved room has so far. A real table ignores it, and
    /// has -1.
    Filled,
    /// Only a virtual table with reserved room has this field: where `#` has moved its `alimit`, or 0 if
    /// that is the size of the array part.
    /// Storing it moves the `alimit` of a real table, which has 0.
    Limit,
    /// Tells which keys a virtual table has got, and in what order. A real table has 0, for unknown.
    History,
}

/// What `new` makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Object {
    /// From [`Part::HashSize`], [`Part::Capacity`] and [`Part::ArraySize`].
    Table,
    /// From [`Part::Proto`] and [`Part::CellCount`].
    Closure,
    Cell,
}

const OBJECTS: [(Object, &str, Tag); 3] = [
    (Object::Table, "table", tag::TABLE),
    (Object::Closure, "closure", tag::LUA_FUNCTION),
    (Object::Cell, "cell", tag::CELL),
];

impl Object {
    pub(crate) fn layout(self) -> Layout {
        Layout::from_index(self as usize)
    }

    pub(crate) fn tag(self) -> Tag {
        OBJECTS[self as usize].2
    }

    pub(crate) fn of(layout: Layout) -> Self {
        OBJECTS[layout.index()].0
    }
}

/// The fields that every unit has.
#[derive(Clone, Copy)]
pub(crate) struct Fields {
    pub(crate) metatable: Field,
    pub(crate) array_size: Field,
    pub(crate) filled: Field,
    pub(crate) limit: Field,
    pub(crate) history: Field,
    pub(crate) elements: Field,
    pub(crate) proto: Field,
    pub(crate) cell_value: Field,
    pub(crate) cell_home: Field,
    pub(crate) is_cell_watched: Field,
}

/// Gives the common fields, and the meaning of each by its index.
pub(super) fn declare(module: &mut Module, classes: Classes) -> Result<(Fields, Vec<Part>), Error> {
    for (object, name, tag) in OBJECTS {
        // Open layouts may gain fields while a unit is built: keys, and a closure's cells.
        let decl = LayoutDecl::new(name).with_tag(tag);
        module.add_layout(if object == Object::Cell { decl } else { decl.open() })?;
    }
    let mut parts = Vec::new();
    let mut field = |object: Object, part, decl| {
        parts.push(part);
        module.add_field(object.layout(), decl)
    };
    field(Object::Table, Part::HashSize, FieldDecl::new("hash_size", Type::I64).immutable())?;
    field(Object::Table, Part::Capacity, FieldDecl::new("capacity", Type::I64).immutable())?;
    let metatable = field(
        Object::Table,
        Part::Metatable,
        FieldDecl::new("metatable", reference(tag::TABLE)).in_class(classes.links),
    )?;
    // In this class, whatever may add a key to a real table makes the library forget it.
    let history = FieldDecl::new("history", Type::I64).in_class(classes.array);
    let history = field(Object::Table, Part::History, history)?;
    let limit = FieldDecl::new("limit", Type::I64).optional().in_class(classes.array);
    let limit = field(Object::Table, Part::Limit, limit)?;
    let proto =
        field(Object::Closure, Part::Proto, FieldDecl::new("proto", Type::PTR).immutable())?;
    field(Object::Closure, Part::CellCount, FieldDecl::new("cells", Type::I64).immutable())?;
    let cell_value = field(Object::Cell, Part::CellValue, FieldDecl::new("value", Type::ANY))?;
    let cell_home = field(Object::Cell, Part::CellHome, FieldDecl::new("home", Type::I64))?;
    let is_watched = FieldDecl::new("is_watched", Type::BOOL).in_class(classes.settings);
    let is_cell_watched = field(Object::Cell, Part::IsCellWatched, is_watched)?;

    let elements = FieldDecl::new("elements", Type::ANY).in_class(classes.array);
    let array = module.add_array(Object::Table.layout(), elements, true)?;
    let (array_size, filled, elements) =
        (array.length(), array.initialized_length(), array.elements());
    parts.resize(parts.len() + 3, Part::Filled);
    parts[array_size.index()] = Part::ArraySize;
    parts[elements.index()] = Part::Element;
    Ok((
        Fields {
            metatable,
            array_size,
            filled,
            limit,
            history,
            elements,
            proto,
            cell_value,
            cell_home,
            is_cell_watched,
        },
        parts,
    ))
}
