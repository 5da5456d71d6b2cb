//! Lua as the library sees it: tags, three layouts, heap classes and host operations.
//!
//! A tier asks [`Declarations::part`], [`Declarations::operation`] and [`Declarations::outside`]
//! what a handle in the IR means.

mod layouts;
mod operations;
mod tags;

use rustc_hash::FxHashMap;
use unheap::ir::{
    CollectorSlots, Error, Field, FieldDecl, HeapClass, HostOp, Module, Outside, OutsideDecl, Tag,
    Type,
};

pub(crate) use self::layouts::{Fields, Object, Part, UNBOUNDED};
pub(crate) use self::operations::Operation;
use self::operations::{OPERATIONS, describe, light_call};
use crate::vm::{Value, tag};

#[derive(Clone, Copy)]
struct Classes {
    /// Every entry of every table.
    entries: HeapClass,
    /// Those with integer keys.
    array: HeapClass,
    /// The metatable of every table.
    links: HeapClass,
    /// State of the VM and of the JIT that only host operations touch.
    runtime: HeapClass,
    /// What only a step changes: the metatables of the basic types, and what is watched. Also the
    /// outermost frame's varargs, which change when that is moved.
    settings: HeapClass,
}

/// The meaning of one unit's module: the common declarations, plus the keys and objects that it meets.
#[derive(Clone)]
pub(crate) struct Declarations {
    pub(crate) fields: Fields,
    classes: Classes,
    parts: Vec<Part>,
    outsides: Vec<(Tag, usize)>,
    /// By the prefix of a field's name, and the address of its key.
    keyed: FxHashMap<(&'static str, u64), Field>,
    /// The address of the `Proto` of each closure that is a constant, by the closure's address.
    pub(crate) protos: FxHashMap<usize, usize>,
    objects: FxHashMap<(Tag, usize), Outside>,
    cells: Vec<Field>,
}

const NEW_NAME: &str = "the name is new, and the layout open";

/// The type of a `ref` to an object with this tag.
pub(crate) fn reference(tag: Tag) -> Type {
    Type::REF.with_tags(tag)
}

impl Declarations {
    pub(crate) fn new() -> Result<(Module, Self), Error> {
        let mut module = Module::new();
        // A step names the slots that it reads, and they are all that the collector needs.
        module.set_collector_slots(CollectorSlots::None);
        tags::declare(&mut module)?;
        let entries = module.add_class("entries", HeapClass::ALL)?;
        let classes = Classes {
            entries,
            array: module.add_class("array", entries)?,
            links: module.add_class("metatables", HeapClass::ALL)?,
            runtime: module.add_class("runtime", HeapClass::ALL)?,
            settings: module.add_class("settings", HeapClass::ALL)?,
        };
        let (fields, parts) = layouts::declare(&mut module, classes)?;
        for &(operation, name) in OPERATIONS {
            module.add_host_op(describe(operation, name, classes))?;
        }
        let declarations = Self {
            fields,
            classes,
            parts,
            outsides: Vec::new(),
            keyed: FxHashMap::default(),
            protos: FxHashMap::default(),
            objects: FxHashMap::default(),
            cells: Vec::new(),
        };
        Ok((module, declarations))
    }

    pub(crate) fn part(&self, field: Field) -> Part {
        self.parts[field.index()]
    }

    pub(crate) fn operation(host_op: HostOp) -> Operation {
        OPERATIONS.get(host_op.index()).map_or(Operation::LightCall, |known| known.0)
    }

    pub(crate) fn is_recursive_call(host_op: HostOp) -> bool {
        host_op.index() == OPERATIONS.len()
    }

    /// Adds the one operation that is a unit's own: a light call that writes only these classes.
    pub(crate) fn declare_recursive_call(
        module: &mut Module,
        writes: &[HeapClass],
    ) -> Result<HostOp, Error> {
        module.add_host_op(light_call("recursive_call").with_writes(writes))
    }

    /// A class for what compiled code reads, and only a step changes.
    pub(crate) fn changed_by_steps(&self) -> HeapClass {
        self.classes.settings
    }

    /// The class of the counters that compiled code keeps.
    pub(crate) fn counters(&self) -> HeapClass {
        self.classes.runtime
    }

    /// The tag and address of an outside object.
    pub(crate) fn outside(&self, outside: Outside) -> (Tag, usize) {
        self.outsides[outside.index()]
    }

    pub(crate) fn outside_value(&self, outside: Outside) -> Value {
        let (tag, address) = self.outside(outside);
        // SAFETY: a unit is discarded before an object that it can reach is freed.
        unsafe { Value::new(tag, address as u64) }
    }

    /// Whether an instruction that writes this class may change the entries of tables.
    pub(crate) fn overlaps_entries(&self, module: &Module, class: HeapClass) -> bool {
        let entries = self.classes.entries;
        module.class_contains(class, entries) || module.class_contains(entries, class)
    }

    /// The field for a short string.
    pub(crate) fn key(&mut self, module: &mut Module, key: Value) -> Field {
        self.keyed_field(module, key, ("", Part::Key(key)), Type::ANY, self.classes.entries)
    }

    /// The field that marks the removal of a short string.
    pub(crate) fn removal(&mut self, module: &mut Module, key: Value) -> Field {
        self.keyed_field(
            module,
            key,
            ("removed", Part::Removal(key)),
            Type::ANY,
            self.classes.entries,
        )
    }

    /// The field that says whether the entry under a short string is watched.
    pub(crate) fn watch(&mut self, module: &mut Module, key: Value) -> Field {
        self.keyed_field(
            module,
            key,
            ("watched", Part::IsEntryWatched(key)),
            Type::BOOL,
            self.classes.settings,
        )
    }

    /// The optional field of tables that is named `prefix_key`. It is declared when it is first needed.
    fn keyed_field(
        &mut self,
        module: &mut Module,
        key: Value,
        (prefix, part): (&'static str, Part),
        ty: Type,
        class: HeapClass,
    ) -> Field {
        *self.keyed.entry((prefix, key.bits())).or_insert_with(|| {
            let name = format!("{prefix}_{}", key.as_bytes().unwrap_or_default().escape_ascii());
            let decl = FieldDecl::new(name, ty).optional().in_class(class);
            self.parts.push(part);
            module.add_field(Object::Table.layout(), decl).expect(NEW_NAME)
        })
    }

    /// The field for a closure's cell.
    pub(crate) fn cell(&mut self, module: &mut Module, index: usize) -> Field {
        while self.cells.len() <= index {
            let name = format!("cell{}", self.cells.len());
            let decl = FieldDecl::new(name, reference(tag::CELL)).optional();
            self.parts.push(Part::Cell(self.cells.len()));
            self.cells.push(module.add_field(Object::Closure.layout(), decl).expect(NEW_NAME));
        }
        self.cells[index]
    }

    /// The constant for the object at an address.
    pub(crate) fn object(&mut self, module: &mut Module, tag: Tag, address: usize) -> Outside {
        if let Some(&outside) = self.objects.get(&(tag, address)) {
            return outside;
        }
        let name = format!("{}{}", module.tag(tag).name(), self.outsides.len());
        let outside = module.add_outside(OutsideDecl::new(name, reference(tag))).expect(NEW_NAME);
        self.outsides.push((tag, address));
        self.objects.insert((tag, address), outside);
        outside
    }
}
