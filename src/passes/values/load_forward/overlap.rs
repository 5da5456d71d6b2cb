//! What one write, or an allocation, means for one read.

use super::lanes::MAX_LISTED;
use super::query::Query;
use crate::ir::{Const, Editor, Function, Inst, Op, Storage, Value};
use crate::passes::values::fold::Term;
use crate::passes::values::numbering::{Facts, Key, Numbering};

pub(super) enum Overlap {
    /// The read is as it was before the write.
    None,
    /// The read is a test that the write cannot change if it had this outcome before.
    Keeps(bool),
    Gives(Term),
    Unknown,
}

/// The load that reads what a store has written, and the value stored.
pub(super) fn load_of_store(
    function: &Function,
    facts: &Facts,
    store: Inst,
) -> Option<(Key, Value)> {
    let load = match function.op(store) {
        Op::Store(field) | Op::AddField(field) => Op::Load(field),
        Op::StoreElement(field) => Op::LoadElement(field),
        Op::StoreGlobal(global) => Op::LoadGlobal(global),
        Op::StoreRaw(storage, class) => Op::LoadRaw(storage, class),
        _ => return None,
    };
    let (&value, address) = function.args(store).split_last()?;
    Some((Key::new(load, address.iter().map(|&arg| facts.root(arg)))?, value))
}

pub(super) fn overlap(
    editor: &mut Editor<'_>,
    numbering: &Numbering,
    query: &Query,
    write: Inst,
) -> Overlap {
    // A write further on in a loop has not been visited.
    editor.resolve_args(write);
    let facts = &numbering.facts;
    let (module, read, op) = (editor.module(), query.read.op, editor.op(write));
    let writes = editor.effects(write, module).writes();
    let touches = match read {
        Op::InvalidationPoint(_) => op.is_call(),
        // The write changes the query's lane, and a long list of classes is not worth searching.
        _ if writes.len() > MAX_LISTED => true,
        Op::Host(host_op, _) if module.host_op(host_op).reads().len() <= MAX_LISTED => {
            module.host_op(host_op).reads().iter().any(|&class| module.may_alias(class, writes))
        }
        _ => module.may_alias(query.class, writes),
    };
    if !touches {
        return Overlap::None;
    }
    if op.is_call() || read.is_call() {
        return Overlap::Unknown;
    }
    if let Some((load, value)) = load_of_store(editor, facts, write)
        && (load.op, load.args) == (read, query.read.args)
    {
        return as_loaded(editor, read, value).map_or(Overlap::Unknown, Overlap::Gives);
    }
    let is_on_object = |op: Op| {
        op.field().is_some()
            || matches!(op, Op::HasLayout(_) | Op::IsFrozen | Op::SetLayout(_) | Op::Freeze)
    };
    let (true, Some(object)) = (is_on_object(read) && is_on_object(op), query.read.args[0]) else {
        return Overlap::Unknown;
    };
    let written = facts.root(editor.args(write)[0]);
    if are_distinct(editor, numbering, object, written) {
        return Overlap::None;
    }
    let gives = |constant: Const| Overlap::Gives(constant.into());
    match (read, op, object == written) {
        (Op::HasField(_), Op::Store(_) | Op::AddField(_), true) => gives(true.into()),
        (Op::HasField(_), Op::RemoveField(_), true) => gives(false.into()),
        (Op::HasField(_), Op::Store(_), false) => Overlap::None,
        (Op::HasField(_), Op::AddField(_), false) => Overlap::Keeps(true),
        (Op::HasField(_), Op::RemoveField(_), false) => Overlap::Keeps(false),
        (Op::Load(field), Op::RemoveField(_), true) => gives(module.field(field).default()),
        (Op::HasLayout(asked), Op::SetLayout(given), true) => {
            gives(module.is_sublayout(given, asked).into())
        }
        (Op::HasLayout(_), Op::Freeze, _) | (Op::IsFrozen, Op::SetLayout(_), _) => Overlap::None,
        (Op::IsFrozen, Op::Freeze, true) => gives(true.into()),
        (Op::LoadElement(_), Op::StoreElement(_), _) => {
            let indexes = [query.read.args[1], Some(editor.args(write)[1])];
            match indexes.map(|index| editor.as_const(index?)) {
                [Some(read), Some(written)] if read != written => Overlap::None,
                _ => Overlap::Unknown,
            }
        }
        _ => Overlap::Unknown,
    }
}

/// The result of loading a value that was stored. `None` if narrowing it would need an instruction.
fn as_loaded(editor: &Editor<'_>, load: Op, value: Value) -> Option<Term> {
    let storage = match load {
        Op::LoadRaw(storage, _) => Some(storage),
        _ => load.field().map(|field| editor.module().field(field).storage()),
    };
    match storage {
        None | Some(Storage::Full(_)) => Some(value.into()),
        Some(narrow) => Some(narrow.stored(editor.as_const(value)?).into()),
    }
}

/// Whether two references surely differ: they are different constants, or one was allocated after
/// the other was defined.
fn are_distinct(function: &Function, numbering: &Numbering, left: Value, right: Value) -> bool {
    let is_new = |value| {
        function.defining_inst(value).is_some_and(|inst| matches!(function.op(inst), Op::New(_)))
    };
    let is_newer = |object, other| {
        is_new(object)
            && (is_new(other)
                || numbering.defined_at(function, other) < numbering.defined_at(function, object))
    };
    let are_named = function.as_const(left).is_some() && function.as_const(right).is_some();
    left != right && (are_named || is_newer(left, right) || is_newer(right, left))
}

/// What a read gives of an object that nothing has written since `new`.
pub(super) fn of_fresh(editor: &Editor<'_>, read: Op, new: Inst) -> Option<Term> {
    let (module, Op::New(layout)) = (editor.module(), editor.op(new)) else { return None };
    let constant = match read {
        Op::Load(field) if module.field(field).is_required() => {
            let position = module.required_fields(layout).iter().position(|&own| own == field)?;
            return as_loaded(editor, read, editor.args(new)[position]);
        }
        Op::Load(field) | Op::LoadElement(field) => module.field(field).default(),
        Op::HasField(_) | Op::IsFrozen => false.into(),
        Op::HasLayout(asked) => module.is_sublayout(layout, asked).into(),
        _ => return None,
    };
    Some(constant.into())
}
