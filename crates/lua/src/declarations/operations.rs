//! The host operations, with their signatures and effects.

use unheap::ir::{ArgUse, Demand, HeapClass, HostOp, HostOpDecl, Module, Param, Type};

use super::{Classes, reference};
use crate::vm::tag;

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident $text:literal,)*) => {
        /// A host operation. Arguments in capitals are constants.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Operation { $($(#[$doc])* $name,)* }

        pub(super) const OPERATIONS: &[(Operation, &str)] = &[$((Operation::$name, $text),)*];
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
    /// `table, any, any -> bool`: `uh_set`, and whether `uh_store_failed` is then clear.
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

impl Operation {
    pub(crate) fn host_op(self) -> HostOp {
        HostOp::from_index(self as usize)
    }

    /// Whether it may allocate, or follows a store that may. Calls do not count.
    pub(crate) fn may_allocate(self, module: &Module) -> bool {
        match self {
            Self::Call | Self::LightCall => false,
            Self::IsStored | Self::Set | Self::SetIndex => true,
            Self::Leaf | Self::ListLeaf | Self::FindCell => true,
            _ => module.host_op(self.host_op()).may_allocate(),
        }
    }
}

pub(super) fn light_call(name: &str) -> HostOpDecl {
    let decl = HostOpDecl::new(name).with_param(Type::I64).with_param(Type::PTR);
    decl.with_rest(Param::new(Type::I64)).with_result(Type::I32).with_may_throw(false)
}

pub(super) fn describe(operation: Operation, name: &str, classes: Classes) -> HostOpDecl {
    let used = |ty, usage| Param::new(ty).with_usage(usage).with_demand(Demand::Declared);
    let looked_at = |ty| used(ty, ArgUse::NONE);
    let (integer, float) = (looked_at(Type::I64), looked_at(Type::F64));
    let number = looked_at(Type::any(tag::numbers()));
    let (string, c_closure) =
        (looked_at(Type::any(tag::strings())), looked_at(reference(tag::C_CLOSURE)));
    // With a weaker use than `CAPTURED`, the library would make a table but put off the stores of virtual objects into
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
