//! Lua as the library sees it: tags, three layouts, heap classes and host operations.
//!
//! A tier asks [`Declarations::part`], [`Declarations::operation`] and [`Declarations::outside`]
//! what a handle in the IR means.

use rustc_hash::FxHashMap;
use unheap::ir::{
    ArgUse, CategoryDecl, CollectorSlots, Demand, Error, Field, FieldDecl, HeapClass, HostOp,
    HostOpDecl, Layout, LayoutDecl, Module, Outside, OutsideDecl, Param, Repr, Tag, TagDecl,
    TagSet, Type,
};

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
    /// Only such a table has this field: where `#` has moved its `alimit`, or 0 if that is the size of
    /// the array part. Storing it moves the `alimit` of a real table, which has 0.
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

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident $text:literal,)*) => {
        /// A host operation. Arguments in capitals are constants.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Operation { $($(#[$doc])* $name,)* }

        const OPERATIONS: &[(Operation, &str)] = &[$((Operation::$name, $text),)*];
    };
}

operations! {
    /// `INDEX, cells.. -> status`: calls `perform` of the unit's step with this index. It may collect,
    /// longjmp or move the stack, and from `UH_RESUME` up the unit returns the status at once. The
    /// cells only need to exist.
    Step "step",
    /// `INDEX, ptr, cells.. -> status`: a step that calls a Lua function with this `Proto`, directly if it can.
    Call "call",
    /// `INDEX, ptr, i64.. -> status`: a light call of a Lua function with this `Proto`. The `i64`, if there
    /// is one, stands for the number of arguments.
    LightCall "light_call",
    /// `INDEX, ptr -> status`: a step that hands the outermost frame to a Lua function with this `Proto`,
    /// directly if it can. The unit returns the status.
    TailCall "tail_call",
    /// `ptr, i64 -> bool`: whether the stack has room above this slot for a frame of this `Proto`.
    HasRoom "has_room",
    /// `-> bool`: whether the caller has asked for a record.
    WantsRecord "wants_record",
    /// `INDEX -> bool`: whether the first table in its frame state [matches](crate::record::Record::matches)
    /// one of the unit's records.
    IsRecord "is_record",
    /// `-> bool`: whether that table [is held](crate::record::Subject::is_held).
    IsHeld "is_held",
    /// `-> i64`: the last argument of `uh_Run`.
    Arguments "arguments",
    /// Has no code. It reads the slots of the results that the unit is about to return.
    Results "results",
    /// `-> bool`: whether `uh_interrupt` is clear.
    Poll "poll",
    /// `BYTES`: takes them from `uh_credit`, and calls `uh_settle` if that leaves it negative.
    Charge "charge",
    /// `i64 -> bool`: whether `uh_store_failed` is clear. The argument is the array size of the table
    /// that was stored to, for `fold`.
    IsStored "is_stored",
    /// `table`: has no code. It makes a virtual table real, and the library forget its array size.
    MakeReal "make_real",
    /// `COUNT`: adds to the compiled bytecodes of the statistics.
    Count "count",
    /// `-> i64`: how many calls from C are in progress.
    CDepth "c_depth",
    /// `-> i64`: `L->top` as a slot.
    Top "top",
    /// `SLOT -> bool`: whether no variable from there up is to be closed.
    NothingToClose "nothing_to_close",
    /// `i64, SLOT`: `uh_move_open_values`.
    MoveOpenValues "move_open_values",
    /// `i64, COUNT`: moves the outermost frame's function, and so slot 0, and sets its `nextraargs`.
    MoveFrame "move_frame",
    /// `SLOT`: makes the outermost frame's varargs the open values from there.
    CopyVarargs "copy_varargs",
    /// `SLOT -> cell`: `uh_find_cell`.
    FindCell "find_cell",
    /// `-> i64`: the outermost frame's `nextraargs`.
    VarargCount "vararg_count",
    /// `i64 -> any`: its vararg with this index from 0, or nil if there is none.
    Vararg "vararg",
    /// `table, i64 -> any`: `uh_get_index`.
    GetIndex "get_index",
    /// `table, i64, any -> bool`: `uh_set_index`, and whether `uh_store_failed` is then clear.
    SetIndex "set_index",
    /// `table, any -> any`: `uh_get`.
    Get "get",
    /// `table, any, any -> bool`: the same for `uh_set`.
    Set "set",
    /// `table, any -> bool`: `uh_is_entry_watched`.
    IsEntryWatched "is_entry_watched",
    /// `table or null, short string -> any`: `uh_inherit`. A cell's tag means that it gave up.
    Inherit "inherit",
    /// `table or null, i64 -> bool`: `uh_inherits_nothing`.
    InheritsNothing "inherits_nothing",
    /// `table -> i64`: `uh_border`.
    Border "border",
    /// `table -> i64`: `uh_peek_border`.
    PeekBorder "peek_border",
    /// `table -> i64`: its `alimit`. Reads of elements may move that, so every use loads it again.
    ArrayLimit "array_limit",
    /// `table, any -> bool, any, any`: `uh_next`.
    Next "next",
    /// `any, any -> bool`: `uh_raw_equal`.
    RawEqual "raw_equal",
    /// `-> table or null`.
    StringMetatable "string_metatable",
    /// `-> table or null`.
    NumberMetatable "number_metatable",
    /// `any string -> i64`.
    StringLength "string_length",
    /// `any string, i64 -> i64`: the byte at this offset from 0, which exists.
    StringByte "string_byte",
    /// `i64 -> short string`: the string of this one byte.
    Character "character",
    /// `any string, i64, i64 -> any`: `uh_substring`. A cell's tag means that memory has run out.
    Substring "substring",
    /// `any -> short string`: what `type` gives.
    TypeName "type_name",
    /// `INDEX, any.. -> any`: calls a [leaf](crate::leaves). A cell's tag means that it has declined.
    Leaf "leaf",
    /// The same for a leaf that may change the elements of a table.
    ListLeaf "list_leaf",
    /// `POSITION -> any`: a result of the last leaf, counted from 0.
    LeafResult "leaf_result",
    /// `SLOT`: `uh_push_results`.
    PushResults "push_results",
    /// `C closure -> ptr`: its function.
    ClosureCode "closure_code",
    /// `C closure -> f64`: `uh_random`.
    Random "random",
    /// `INDEX, any number, any number -> any number`: one of `numbers::MIXED`.
    Arithmetic "arithmetic",
    /// `any number -> f64`.
    ToFloat "to_float",
    /// `f64, f64 -> f64`: `uh_float_modulo`.
    FloatModulo "float_modulo",
    /// `f64, f64 -> f64`: `uh_power`.
    Power "power",
    /// `INDEX, f64 -> f64`: one of `library::FLOAT_FUNCTIONS`.
    FloatFunction "float_function",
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
    keys: FxHashMap<u64, Field>,
    removals: FxHashMap<u64, Field>,
    watches: FxHashMap<u64, Field>,
    /// The address of the `Proto` of each closure that is a constant, by the closure's address.
    pub(crate) protos: FxHashMap<usize, usize>,
    objects: FxHashMap<(Tag, usize), Outside>,
    cells: Vec<Field>,
}

const NEW_NAME: &str = "the name is new, and the layout open";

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

impl Operation {
    pub(crate) fn host_op(self) -> HostOp {
        HostOp::from_index(self as usize)
    }

    /// Whether it may take memory, or stands beside a store that may. Calls are left out.
    pub(crate) fn may_allocate(self, module: &Module) -> bool {
        match self {
            Self::Call | Self::LightCall => false,
            Self::IsStored | Self::Set | Self::SetIndex => true,
            Self::Leaf | Self::ListLeaf | Self::FindCell => true,
            _ => module.host_op(self.host_op()).may_allocate(),
        }
    }
}

/// The type of a `ref` to an object with this tag.
pub(crate) fn reference(tag: Tag) -> Type {
    Type::REF.with_tags(tag)
}

impl Declarations {
    pub(crate) fn new() -> Result<(Module, Self), Error> {
        let mut module = Module::new();
        // A step names the slots that it reads, and they are all that the collector needs.
        module.set_collector_slots(CollectorSlots::None);
        declare_tags(&mut module)?;
        let entries = module.add_class("entries", HeapClass::ALL)?;
        let classes = Classes {
            entries,
            array: module.add_class("array", entries)?,
            links: module.add_class("metatables", HeapClass::ALL)?,
            runtime: module.add_class("runtime", HeapClass::ALL)?,
            settings: module.add_class("settings", HeapClass::ALL)?,
        };
        let (fields, parts) = declare_layouts(&mut module, classes)?;
        for &(operation, name) in OPERATIONS {
            module.add_host_op(describe(operation, name, classes))?;
        }
        let (keys, removals, watches, protos, objects) = Default::default();
        Ok((
            module,
            Self {
                fields,
                classes,
                parts,
                outsides: vec![],
                keys,
                removals,
                watches,
                protos,
                objects,
                cells: vec![],
            },
        ))
    }

    pub(crate) fn part(&self, field: Field) -> Part {
        self.parts[field.index()]
    }

    pub(crate) fn operation(host_op: HostOp) -> Operation {
        OPERATIONS.get(host_op.index()).map_or(Operation::LightCall, |known| known.0)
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
        if let Some(&field) = self.keys.get(&key.bits()) {
            return field;
        }
        let name = format!("_{}", key.as_bytes().unwrap_or_default().escape_ascii());
        let decl = FieldDecl::new(name, Type::ANY).optional().in_class(self.classes.entries);
        let field = module.add_field(Object::Table.layout(), decl).expect(NEW_NAME);
        self.parts.push(Part::Key(key));
        self.keys.insert(key.bits(), field);
        field
    }

    /// The field that marks the removal of a short string.
    pub(crate) fn removal(&mut self, module: &mut Module, key: Value) -> Field {
        *self.removals.entry(key.bits()).or_insert_with(|| {
            let name = format!("removed_{}", key.as_bytes().unwrap_or_default().escape_ascii());
            let decl = FieldDecl::new(name, Type::ANY).optional().in_class(self.classes.entries);
            self.parts.push(Part::Removal(key));
            module.add_field(Object::Table.layout(), decl).expect(NEW_NAME)
        })
    }

    /// The field that says whether the entry under a short string is watched.
    pub(crate) fn watch(&mut self, module: &mut Module, key: Value) -> Field {
        *self.watches.entry(key.bits()).or_insert_with(|| {
            let name = format!("watched_{}", key.as_bytes().unwrap_or_default().escape_ascii());
            let decl = FieldDecl::new(name, Type::BOOL).optional().in_class(self.classes.settings);
            self.parts.push(Part::IsEntryWatched(key));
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

fn declare_tags(module: &mut Module) -> Result<(), Error> {
    let tags = [
        (tag::FALSE, "false", None),
        (tag::TRUE, "true", None),
        (tag::INTEGER, "integer", Some(Repr::I64)),
        (tag::FLOAT, "float", Some(Repr::F64)),
        (tag::SHORT_STRING, "short_string", Some(Repr::Ref)),
        (tag::LONG_STRING, "long_string", Some(Repr::Ref)),
        (tag::TABLE, "table", Some(Repr::Ref)),
        (tag::LUA_FUNCTION, "lua_function", Some(Repr::Ref)),
        (tag::C_FUNCTION, "c_function", Some(Repr::Ptr)),
        (tag::C_CLOSURE, "c_closure", Some(Repr::Ref)),
        (tag::USERDATA, "userdata", Some(Repr::Ref)),
        (tag::LIGHT_USERDATA, "light_userdata", Some(Repr::Ptr)),
        (tag::THREAD, "thread", Some(Repr::Ref)),
    ];
    for (expected, name, payload) in tags {
        let decl = payload.into_iter().fold(TagDecl::new(name), TagDecl::with_payload);
        assert_eq!(module.add_tag(decl)?, expected, "tags are declared in order");
    }

    let all = tag::all();
    let halves = |half: TagSet| [half, all - half];
    let booleans = TagSet::of(tag::FALSE) | tag::TRUE;
    let categories: [(&str, &[TagSet]); 6] = [
        ("anything", &[all]),
        ("presence", &halves(tag::NIL.into())),
        ("truth", &halves(tag::falsy())),
        ("collectable", &halves(tag::collectable())),
        ("type", &[booleans, tag::numbers(), tag::strings(), tag::functions()]),
        ("exact", &[]),
    ];
    for (name, sets) in categories {
        module.add_category(CategoryDecl::new(name, sets))?;
    }
    Ok(())
}

fn declare_layouts(module: &mut Module, classes: Classes) -> Result<(Fields, Vec<Part>), Error> {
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

fn light_call(name: &str) -> HostOpDecl {
    let decl = HostOpDecl::new(name).with_param(Type::I64).with_param(Type::PTR);
    decl.with_rest(Param::new(Type::I64)).with_result(Type::I32).with_may_throw(false)
}

fn describe(operation: Operation, name: &str, classes: Classes) -> HostOpDecl {
    let used = |ty, usage| Param::new(ty).with_usage(usage).with_demand(Demand::Declared);
    let looked_at = |ty| used(ty, ArgUse::NONE);
    let (integer, float) = (looked_at(Type::I64), looked_at(Type::F64));
    let number = looked_at(Type::any(tag::numbers()));
    let (string, c_closure) =
        (looked_at(Type::any(tag::strings())), looked_at(reference(tag::C_CLOSURE)));
    // For a lesser use, the library would make a table but put off the stores of virtual objects into
    // it, and the table would get its keys in another order.
    let (table, value) =
        (used(reference(tag::TABLE), ArgUse::CAPTURED), used(Type::ANY, ArgUse::CAPTURED));
    let decl = |params: &[Param], results: &[Type]| {
        let decl = params.iter().copied().fold(HostOpDecl::pure(name), HostOpDecl::with_param);
        results.iter().copied().fold(decl, HostOpDecl::with_result)
    };
    let (array, entries, runtime) = (&[classes.array], &[classes.entries], &[classes.runtime]);
    match operation {
        // An error abandons compiled code, and finds the VM's state complete, so nothing unwinds.
        Operation::Step => HostOpDecl::new(name)
            .with_param(integer)
            .with_rest(used(reference(tag::CELL), ArgUse::CAPTURED))
            .with_result(Type::I32)
            .with_may_throw(false),
        Operation::Call => HostOpDecl::new(name)
            .with_param(integer)
            .with_param(looked_at(Type::PTR))
            .with_rest(used(reference(tag::CELL), ArgUse::CAPTURED))
            .with_result(Type::I32)
            .with_may_throw(false),
        Operation::LightCall | Operation::TailCall => light_call(name),
        Operation::HasRoom => {
            decl(&[looked_at(Type::PTR), integer], &[Type::BOOL]).with_reads(runtime)
        }
        Operation::MoveFrame => {
            decl(&[integer, integer], &[]).with_writes(&[classes.runtime, classes.settings])
        }
        Operation::CopyVarargs => {
            decl(&[integer], &[]).with_reads(&[classes.settings]).with_writes(runtime)
        }
        Operation::WantsRecord => decl(&[], &[Type::BOOL]),
        // It reads everything, so that no store of the table is put off until after it.
        Operation::IsRecord => {
            decl(&[integer], &[Type::BOOL]).with_reads(&[HeapClass::ALL]).with_writes(runtime)
        }
        Operation::IsHeld => decl(&[], &[Type::BOOL]).with_writes(runtime),
        Operation::Results => decl(&[], &[]).with_writes(runtime),
        Operation::Poll => decl(&[], &[Type::BOOL]).with_reads(runtime).with_writes(runtime),
        Operation::Count | Operation::Charge => decl(&[integer], &[]).with_writes(runtime),
        Operation::IsStored => decl(&[integer], &[Type::BOOL]).with_reads(entries),
        Operation::MakeReal => decl(&[table], &[]).with_writes(array),
        Operation::CDepth | Operation::Arguments => decl(&[], &[Type::I64]),
        Operation::Top => decl(&[], &[Type::I64]).with_reads(runtime),
        Operation::NothingToClose => decl(&[integer], &[Type::BOOL]).with_reads(runtime),
        Operation::MoveOpenValues => decl(&[integer, integer], &[]).with_writes(runtime),
        Operation::FindCell => decl(&[integer], &[reference(tag::CELL)]).with_writes(runtime),
        Operation::VarargCount => decl(&[], &[Type::I64]).with_reads(&[classes.settings]),
        Operation::Vararg => decl(&[integer], &[Type::ANY]).with_reads(&[classes.settings]),
        Operation::GetIndex => decl(&[table, integer], &[Type::ANY]).with_reads(array),
        Operation::SetIndex => decl(&[table, integer, value], &[Type::BOOL]).with_writes(array),
        Operation::Get => decl(&[table, value], &[Type::ANY]).with_reads(entries),
        Operation::Set => decl(&[table, value, value], &[Type::BOOL]).with_writes(entries),
        Operation::IsEntryWatched => {
            decl(&[table, value], &[Type::BOOL]).with_reads(&[classes.settings])
        }
        Operation::Inherit => {
            let metatable = used(reference(tag::TABLE).or_null(), ArgUse::READ | ArgUse::RETURNED);
            decl(&[metatable, looked_at(reference(tag::SHORT_STRING))], &[Type::ANY])
                .with_reads(&[classes.entries, classes.links])
        }
        Operation::InheritsNothing => {
            let metatable = used(reference(tag::TABLE).or_null(), ArgUse::READ);
            decl(&[metatable, integer], &[Type::BOOL]).with_reads(&[classes.entries, classes.links])
        }
        // `#` and reads of elements both move the table's `alimit`, where the next `#` starts to search.
        Operation::Border => decl(&[table], &[Type::I64]).with_reads(array).with_writes(array),
        Operation::PeekBorder => decl(&[table], &[Type::I64]).with_reads(array),
        Operation::ArrayLimit => {
            decl(&[table], &[Type::I64]).with_reads(runtime).with_writes(runtime)
        }
        Operation::Next => {
            decl(&[table, value], &[Type::BOOL, Type::ANY, Type::ANY]).with_reads(entries)
        }
        Operation::RawEqual => decl(&[value, value], &[Type::BOOL]),
        Operation::StringMetatable | Operation::NumberMetatable => {
            decl(&[], &[reference(tag::TABLE).or_null()]).with_reads(&[classes.settings])
        }
        Operation::StringLength => decl(&[string], &[Type::I64]),
        Operation::StringByte => decl(&[string, integer], &[Type::I64]),
        Operation::Substring => {
            decl(&[string, integer, integer], &[Type::any(tag::strings() | tag::CELL)])
                .with_may_allocate(true)
        }
        Operation::Character => decl(&[integer], &[reference(tag::SHORT_STRING)]),
        Operation::TypeName => decl(&[looked_at(Type::ANY)], &[reference(tag::SHORT_STRING)]),
        // Leaves are ordered among themselves, and with the reads of their results, through `runtime`.
        Operation::Leaf | Operation::ListLeaf => {
            let written = [classes.runtime, classes.array];
            decl(&[integer], &[Type::ANY])
                .with_rest(value)
                .with_may_allocate(true)
                .with_reads(&[classes.entries, classes.links, classes.settings, classes.runtime])
                .with_writes(&written[..1 + usize::from(operation == Operation::ListLeaf)])
        }
        Operation::LeafResult => decl(&[integer], &[Type::ANY]).with_reads(runtime),
        Operation::PushResults => decl(&[integer], &[]).with_reads(runtime).with_writes(runtime),
        Operation::ClosureCode => decl(&[c_closure], &[Type::PTR]),
        Operation::Random => {
            decl(&[c_closure], &[Type::F64]).with_reads(runtime).with_writes(runtime)
        }
        Operation::Arithmetic => decl(&[integer, number, number], &[Type::any(tag::numbers())]),
        Operation::ToFloat => decl(&[number], &[Type::F64]),
        Operation::FloatModulo | Operation::Power => decl(&[float, float], &[Type::F64]),
        Operation::FloatFunction => decl(&[integer, float], &[Type::F64]),
    }
}
