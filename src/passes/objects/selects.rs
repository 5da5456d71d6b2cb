//! Turns a `select` between new objects into a branch, since only a join can merge them.

use crate::ir::{Editor, Function, Inst, NewInst, Op, Position, Value};
use crate::passes::Context;

/// How many boxes, guards and selects are looked through for a `new`.
const MAX_DEPTH: usize = 4;

pub(super) fn branch_on_objects(editor: &mut Editor<'_>, context: &mut Context) {
    let chooses_new = |&inst: &Inst| {
        editor.op(inst) == Op::Select
            && editor.result(inst).is_some_and(|chosen| may_be_new(editor, chosen, MAX_DEPTH))
    };
    let selects: Vec<Inst> = editor.all_insts().filter(chooses_new).collect();
    // Last first, so that in a block of many each instruction moves once.
    for select in selects.into_iter().rev().take_while(|_| context.decide()) {
        let &[condition, if_true, if_false] = editor.args(select) else {
            unreachable!("it was verified")
        };
        let (head, origin) =
            (editor.block_of(select).expect("it is in a block"), editor.origin(select));
        let tail = editor.split_block(select);
        let chosen =
            editor.add_param(tail, editor.type_of(editor.result(select).expect("it has a result")));
        editor.fold(select, &[chosen]);
        editor.insert(
            Position::End(head),
            NewInst::new(Op::Branch, &[condition]).with_origin(origin),
        );
        editor.add_edge(head, tail, &[if_true]);
        editor.add_edge(head, tail, &[if_false]);
    }
    editor.apply_replacements();
}

fn may_be_new(function: &Function, value: Value, depth: usize) -> bool {
    let Some(inst) = function.defining_inst(value).filter(|_| function.repr(value).is_managed())
    else {
        return false;
    };
    match function.op(inst) {
        Op::New(_) => true,
        Op::Select | Op::Box(_) | Op::Unbox(_) | Op::GuardType(_) | Op::Assume(_) => {
            depth > 0 && function.args(inst).iter().any(|&arg| may_be_new(function, arg, depth - 1))
        }
        _ => false,
    }
}
