//! Turns closure calls and indirect calls whose code is known into direct ones.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Block, Cond, Const, Editor, Field, Func, Inst, Op, Topic, Value};
use crate::passes::{Context, Outcome, Remark, objects};
use crate::tables::wipe;

/// Whether an operation calls a function of the module, and not a host operation.
pub(super) fn is_module_call(op: Op) -> bool {
    op.callee_base().is_some()
}

pub(super) fn is_indirect(op: Op) -> bool {
    matches!(op, Op::CallClosure(..) | Op::CallIndirect(_))
}

/// Makes each call direct whose code is known, because the function makes the closure or a
/// dominating guard has checked it.
pub(super) fn make_calls_direct(editor: &mut Editor<'_>, context: &mut Context) {
    if !editor.has_any(Topic::IndirectCall) {
        return;
    }
    context.with_scratch(|guarded: &mut Guarded, context| sweep(editor, context, guarded));
}

/// Finds the code of closures that reach their calls through fields and merges. Says whether any
/// call became direct.
///
/// It takes the objects apart in a copy of the function and reads the callees off that. The
/// function itself keeps its objects, since the host may not be able to recover recipes.
pub(super) fn make_calls_direct_through_fields(
    editor: &mut Editor<'_>,
    context: &mut Context,
) -> bool {
    let calls: Vec<Inst> = editor.insts_about(Topic::IndirectCall).collect();
    let known: Vec<(Inst, Func)> = context.on_copy(editor, |copy, context| {
        objects::transform(copy, context, objects::Policy::new(objects::Goal::Replace));
        copy.apply_replacements();
        make_calls_direct(copy, context);
        let callee = |call: Inst| match copy.op(call) {
            Op::Call(callee, _) => Some((call, callee)),
            _ => None,
        };
        calls.into_iter().filter_map(callee).collect()
    });
    let mut changed = false;
    for (call, callee) in known {
        if context.decide() {
            make_direct(editor, context, call, callee);
            changed = true;
        }
    }
    changed
}

/// Maps a closure and its code field to the block of the latest guard on them, and the function
/// that the guard checks for.
type Guarded = FxHashMap<(Value, Field), (Block, Func)>;

fn sweep(editor: &mut Editor<'_>, context: &mut Context, guarded: &mut Guarded) {
    let dominators = context.dominators(editor);
    wipe(guarded);
    for &block in dominators.order().reverse_postorder() {
        let mut next = editor.first_inst(block);
        while let Some(inst) = next {
            if !context.work(1) {
                return;
            }
            next = editor.next_inst(inst);
            if let Some((code, func)) = guarded_code(editor, inst) {
                guarded.insert(code, (block, func));
            }
            if !is_indirect(editor.op(inst)) {
                continue;
            }
            let from_guard = || {
                let closure = editor.underlying(editor.args(inst)[0], editor.module());
                let &(home, func) = guarded.get(&(closure, editor.op(inst).field()?))?;
                (dominators.dominates(home, block) && editor.fits(inst, func, editor.module()))
                    .then_some(func)
            };
            let callee = editor.known_callee(inst, editor.module()).or_else(from_guard);
            if let Some(callee) = callee.filter(|_| context.decide()) {
                make_direct(editor, context, inst, callee);
            }
        }
    }
}

fn make_direct(editor: &mut Editor<'_>, context: &mut Context, call: Inst, callee: Func) {
    let base = editor.op(call).callee_base().expect("it is a call");
    let args = SmallVec::<[Value; 8]>::from(editor.callee_args(call));
    editor.rewrite(call, Op::Call(callee, base), &args);
    context.remark(|| {
        let message = format!(
            "it always calls `{}`, so it is now a direct call",
            editor.module().func(callee).name()
        );
        Remark::new(Outcome::Done, "made_direct", call, message)
    });
}

/// If a guard checks that an immutable field holds a certain function: the object, the field and the
/// function.
fn guarded_code(editor: &Editor<'_>, guard: Inst) -> Option<((Value, Field), Func)> {
    let test = match editor.op(guard) {
        Op::GuardValue => guard,
        Op::Guard(holds) => {
            let wanted = Op::Compare(if holds { Cond::Eq } else { Cond::Ne });
            editor.defining_inst(editor.args(guard)[0]).filter(|&test| editor.op(test) == wanted)?
        }
        _ => return None,
    };
    let &[left, right] = editor.args(test) else { return None };
    [(left, right), (right, left)].into_iter().find_map(|(loaded, expected)| {
        let load = editor.defining_inst(loaded)?;
        let (Op::Load(field), Const::Func(func)) = (editor.op(load), editor.as_const(expected)?)
        else {
            return None;
        };
        let object = editor.underlying(editor.args(load)[0], editor.module());
        (!editor.module().field(field).is_mutable()).then_some(((object, field), func))
    })
}
