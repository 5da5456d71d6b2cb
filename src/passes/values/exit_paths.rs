//! Gives a guard or a check a block of its own to fail into, so that a pass can put work there.
//!
//! ```text
//! guard c before 7             branch c, passed, failed
//!                       =>   failed:
//!                              exit before 7
//! ```
//!
//! The exit has the guard's frame state and origin, and runs exactly when the guard would fail.

use crate::ir::{Cond, Editor, Function, Inst, NewInst, Op, Position, Repr};

/// Whether [`spell_out_exit`] takes this instruction. The others have no test that a branch can make.
pub(super) fn can_spell_out_exit(function: &Function, inst: Inst) -> bool {
    function.state_of(inst).is_some()
        && match function.op(inst) {
            Op::Guard(_) | Op::GuardType(_) => true,
            Op::CheckBounds | Op::Checked(_) | Op::CheckedUnsigned(_) => true,
            // Floats are guarded by their bits, and `inline` looks for the guards on a function's address.
            Op::GuardValue => match function.repr(function.args(inst)[0]) {
                Repr::Bool | Repr::I32 | Repr::I64 => true,
                repr => repr.is_managed() && function.as_const(function.args(inst)[1]).is_some(),
            },
            _ => false,
        }
}

/// Turns a guard into a branch to a new `exit`, and returns that. The rest of the block moves to a
/// new one, so callers should take a block's guards from last to first.
pub(super) fn spell_out_exit(editor: &mut Editor<'_>, guard: Inst) -> Inst {
    let block = editor.block_of(guard).expect("the guard is placed");
    let passed = editor.split_block(editor.next_inst(guard).expect("a terminator follows"));
    let failed = editor.add_block();
    editor.set_frequency(failed, editor.frequency(block).map(|_| 0.0));
    let exit =
        NewInst::new(Op::Exit, &[]).with_state(editor.state_of(guard)).made_from(editor, guard);
    let exit = editor.insert(Position::End(failed), exit);
    editor.set_state(guard, None);

    let emit = |editor: &mut Editor<'_>, op, args: &[_]| {
        let inst =
            editor.insert(Position::End(block), NewInst::new(op, args).made_from(editor, guard));
        editor.result(inst)
    };
    editor.resolve_args(guard);
    let mut targets = [passed, failed];
    let condition = match (editor.op(guard), editor.args(guard)) {
        (Op::Guard(holds), &[condition]) => {
            editor.remove(guard);
            targets = if holds { targets } else { [failed, passed] };
            Some(condition)
        }
        (Op::GuardType(ty), &[value]) => {
            editor.rewrite(guard, Op::Assume(ty), &[value]);
            editor.move_to(guard, Position::Start(passed));
            emit(editor, Op::IsType(ty), &[value])
        }
        (Op::GuardValue, &[value, expected]) => {
            editor.fold(guard, &[expected]);
            emit(editor, Op::Compare(Cond::Eq), &[value, expected])
        }
        // A check without a frame state takes its exception edge.
        _ => None,
    };
    if let Some(condition) = condition {
        emit(editor, Op::Branch, &[condition]);
    }
    for target in targets {
        editor.add_edge(block, target, &[]);
    }
    exit
}
