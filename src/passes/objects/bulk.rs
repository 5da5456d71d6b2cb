//! Turns a short `copy` or `fill` of a new array into accesses to single elements, which the sweep follows
//! like any others. A `copy` makes all its loads first, so its ranges may overlap.

use smallvec::SmallVec;

use super::policy::Policy;
use super::search::{PlainUses, Through, allocations_behind};
use crate::ir::{BinaryOp, Editor, Inst, NewInst, Op, Position, Topic, Value};
use crate::passes::manager::counted;
use crate::passes::values::allowance::Allowance;
use crate::passes::{Context, Outcome, Remark};

/// What one element costs of the allowance: two indexes, a load and a store.
const ENTRIES_PER_ELEMENT: usize = 8;

pub(super) fn split_short_ranges(editor: &mut Editor<'_>, context: &mut Context, policy: Policy) {
    if !editor.has_any(Topic::Bulk) {
        return;
    }
    let (cfg, uses) = (context.cfg(editor), context.analysis::<PlainUses>(editor));
    let mut allowance = Allowance::for_function(editor);
    for inst in editor.insts_about(Topic::Bulk).collect::<Vec<_>>() {
        let args = editor.args(inst);
        let (arrays, count) = match editor.op(inst) {
            Op::Copy(..) => ([args[0], args[2]], args[4]),
            _ => ([args[0], args[0]], args[2]),
        };
        let Some(count) = editor.as_int(count) else { continue };
        let count = usize::try_from(count.max(0)).unwrap_or(usize::MAX);
        let may_go = |site: Inst| {
            let followed = match editor
                .array_length(site, editor.module())
                .and_then(|it| editor.as_int(it))
            {
                Some(length) if policy.followed_length(length).is_some() => policy.max_array_length,
                _ => policy.max_sparse_elements,
            };
            count <= followed && !uses.escapes(site)
        };
        let behind = |array| allocations_behind(editor, &cfg, array, Through::Loads);
        if arrays.into_iter().flat_map(behind).any(may_go)
            && allowance.take(ENTRIES_PER_ELEMENT.saturating_mul(count))
            && context.work(1 + count)
            && context.decide()
        {
            context.remark(|| {
                let message = format!("it is split into {}", counted(count, "store"));
                Remark::new(Outcome::Done, "range_split", inst, message)
            });
            split(editor, inst, count as i64);
        }
    }
}

fn split(editor: &mut Editor<'_>, inst: Inst, count: i64) {
    let (op, args) = (editor.op(inst), SmallVec::<[Value; 5]>::from_slice(editor.args(inst)));
    let emit = |editor: &mut Editor<'_>, op, args: &[Value]| {
        let new = NewInst::new(op, args).made_from(editor, inst);
        let new = editor.insert(Position::Before(inst), new);
        editor.result(new)
    };
    let index = |editor: &mut Editor<'_>, start: Value, offset: i64| match editor.as_int(start) {
        Some(start) => editor.constant(start.wrapping_add(offset)),
        None if offset == 0 => start,
        None => {
            let offset = editor.constant(offset);
            emit(editor, Op::Binary(BinaryOp::Add), &[start, offset]).expect("it has a result")
        }
    };
    let value_at = |offset| match op {
        Op::Copy(_, source) => {
            let index = index(editor, args[3], offset);
            emit(editor, Op::LoadElement(source), &[args[2], index]).expect("it has a result")
        }
        _ => args[3],
    };
    let values: Vec<Value> = (0..count).map(value_at).collect();
    let store = Op::StoreElement(op.field().expect("it names the elements that it writes"));
    for (offset, value) in (0..).zip(values) {
        let index = index(editor, args[1], offset);
        emit(editor, store, &[args[0], index, value]);
    }
    editor.remove(inst);
}
