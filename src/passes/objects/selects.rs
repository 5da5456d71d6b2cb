//! Turns a `select` between new objects into a branch, since only a join can merge them.

use smallvec::SmallVec;

use super::search::{MAX_SEARCH, Through, allocations_behind};
use crate::ir::{Editor, Function, Inst, NewInst, Op, Position, Topic, Value};
use crate::passes::Context;

pub(super) fn branch_on_objects(editor: &mut Editor<'_>, context: &mut Context) {
    let chosen = |function: &Function, inst: Inst| {
        function
            .result(inst)
            .filter(|&result| function.op(inst) == Op::Select && function.repr(result).is_managed())
    };
    let mut selects: Vec<Inst> =
        editor.insts_about(Topic::Select).filter(|&inst| chosen(editor, inst).is_some()).collect();
    if selects.is_empty() {
        return;
    }
    let cfg = context.cfg(editor);
    selects.retain(|&select| {
        chosen(editor, select).is_some_and(|result| {
            !allocations_behind(editor, &cfg, result, Through::Merges).is_empty()
        })
    });
    // Last first, so that in a block of many each instruction moves once.
    for last in selects.into_iter().rev() {
        if !context.work(MAX_SEARCH) {
            break;
        }
        let Some(head) = editor.block_of(last).filter(|_| context.decide()) else { continue };
        // Neighbours on one condition share the join, so that a swap stays a permutation.
        let condition = editor.args(last)[0];
        let mut group = SmallVec::<[Inst; 2]>::from_elem(last, 1);
        while let Some(earlier) = editor.prev_inst(group[group.len() - 1])
            && group.len() < MAX_SEARCH
            && chosen(editor, earlier).is_some_and(|result| {
                group.iter().all(|&later| !editor.args(later).contains(&result))
            })
            && editor.args(earlier)[0] == condition
        {
            group.push(earlier);
        }
        let tail = editor.split_block(group[group.len() - 1]);
        editor.insert(
            Position::End(head),
            NewInst::new(Op::Branch, &[condition]).made_from(editor, last),
        );
        for side in [1, 2] {
            let args: SmallVec<[Value; 2]> =
                group.iter().map(|&select| editor.args(select)[side]).collect();
            editor.add_edge(head, tail, &args);
        }
        for select in group {
            let param = editor
                .add_param(tail, editor.type_of(editor.result(select).expect("it has a result")));
            editor.fold(select, &[param]);
        }
    }
    editor.apply_replacements();
}
