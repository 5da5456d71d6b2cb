//! Removes the retains and releases of a counted function. The plain function that is left defines
//! its meaning.

use crate::analysis::{Cfg, remove_unreachable_blocks};
use crate::dataflow::Order;
use crate::ir::{Block, Editor, EntitySet, Function, Op, Value};

/// Makes a valid function plain, and removes its unreachable blocks.
pub(in crate::passes) fn erase(editor: &mut Editor<'_>) {
    if editor.is_counted() {
        editor.set_counted(false);
        for inst in editor.all_insts().collect::<Vec<_>>() {
            match editor.state_of(inst) {
                _ if editor.op(inst).changes_count() => editor.remove(inst),
                Some(state) if !editor.owned_at(state).is_empty() => {
                    let plain = editor.add_state_owning(state, &[]);
                    editor.set_state(inst, plain);
                }
                _ => {}
            }
        }
        remove_idle_handlers(editor);
    }
    let order = Order::new(&Cfg::new(editor));
    remove_unreachable_blocks(editor, &order);
}

/// Drops the exception edges that only throw the exception on, now that they release nothing.
fn remove_idle_handlers(editor: &mut Editor<'_>) {
    let mut rethrowing = EntitySet::new();
    for &block in Order::new(&Cfg::new(editor)).reverse_postorder().iter().rev() {
        let last = editor.last_inst(block).expect("a valid block is not empty");
        if only_rethrows(editor, block, &rethrowing) {
            rethrowing.insert(block);
        } else if let Some((_, landing)) = editor.handler(last)
            && editor.op(last).is_call()
            && rethrowing.contains(landing)
        {
            editor.remove_handler(last);
        }
    }
}

/// Whether a block does nothing but pass on its one parameter, or what it catches, to be thrown.
fn only_rethrows(function: &Function, block: Block, rethrowing: &EntitySet<Block>) -> bool {
    let mut insts = function.insts(block).peekable();
    let caught = insts.next_if(|&inst| function.op(inst) == Op::Catch);
    let exception: Option<Value> = match (caught, function.params(block)) {
        (Some(catch), []) => function.result(catch),
        (None, &[param]) => Some(param),
        _ => return false,
    };
    match (insts.next().map(|inst| (function.op(inst), inst)), function.edges(block)) {
        (Some((Op::Throw, throw)), _) => function.args(throw) == exception.as_slice(),
        (Some((Op::Jump, _)), &[edge]) => {
            rethrowing.contains(function.target(edge))
                && function.edge_args(edge) == exception.as_slice()
        }
        _ => false,
    }
}
