//! Cleans up after a transformation: folds instructions, and removes needless blocks and parameters.

mod twins;

use smallvec::SmallVec;

use self::twins::Twins;
use super::allowance::Allowance;
use super::fold::Folder;
use crate::analysis::{Cfg, RedundantParams};
use crate::dataflow::{Graph, Order};
use crate::ir::{Block, Edge, Editor, Op, Value, ValueDef};
use crate::passes::Context;

/// Replacing a parameter may let more fold, and folding a branch may leave more parameters redundant.
/// The two edit the function in turn, so this bound takes the place of a solver.
const MAX_SWEEPS: usize = 4;
/// A jump to a block with more predecessors is not bypassed. Each bypass looks at all of them, to see
/// whether the block heads a loop.
const WIDEST_TARGET: usize = 64;

/// Visiting this many arguments of edges counts as one step of work.
const ARGS_PER_STEP: usize = 4;

/// Folds every instruction and tidies the blocks, again whenever tidying has replaced a parameter.
pub(super) fn fold_and_tidy(editor: &mut Editor<'_>, context: &mut Context) {
    context.end_phase(editor);
    for _ in 0..MAX_SWEEPS {
        if !fold_all(editor, context) || !tidy(editor, context) {
            break;
        }
    }
}

/// Folds every instruction once, and says whether the budget lasted.
fn fold_all(editor: &mut Editor<'_>, context: &mut Context) -> bool {
    let order = context.order(editor);
    context.with_scratch(|folder: &mut Folder, context| {
        folder.clear(editor);
        for &block in order.reverse_postorder() {
            let mut next = editor.first_inst(block);
            while let Some(inst) = next {
                if !context.work(1) {
                    return false;
                }
                editor.resolve_args(inst);
                next = folder.fold(editor, context, inst).next(editor, inst);
            }
        }
        true
    })
}

/// Removes needless blocks and parameters, and says whether a parameter was among them.
pub(super) fn tidy(editor: &mut Editor<'_>, context: &mut Context) -> bool {
    if editor.block_bound() == 1 {
        return false;
    }
    context.end_phase(editor);
    let order = context.prune(editor);
    if !context.work(order.reverse_postorder().len()) || !context.has_fuel() {
        return false;
    }
    let (cfg, before) = (context.cfg(editor), editor.version());
    let (mut params, mut args) = (0, 0);
    for block in editor.blocks().skip(1) {
        params += editor.params(block).len();
        args += editor.params(block).len() * cfg.incoming(block).len();
    }
    // Each step leaves the function valid, so the rest can be skipped once the pass must stop.
    let mut replaced = params > 0
        && context.work(args / ARGS_PER_STEP)
        && context.with_scratch(|params: &mut RedundantParams, _| params.remove(editor, &cfg)) > 0;
    replaced |= params > 1
        && context.work(args / ARGS_PER_STEP)
        && context.with_scratch(|twins: &mut Twins, _| twins.merge(editor, &cfg, &order));
    if context.work(0) {
        for &block in order.reverse_postorder() {
            while let Some(edge) =
                jump_of(editor, block).filter(|&edge| is_only_way_in(editor, &cfg, edge))
            {
                editor.merge_along(edge);
            }
        }
        let mut allowance = Allowance::for_function(editor);
        // Last first, so that an edge moves once, to its final target.
        for &block in order.reverse_postorder().iter().rev() {
            bypass(editor, &cfg, &order, &mut allowance, block);
        }
    }
    if editor.version() != before {
        // Tidying counts as one decision, for which there was fuel.
        _ = context.decide();
    }
    replaced
}

fn jump_of(editor: &Editor<'_>, block: Block) -> Option<Edge> {
    let last = editor.last_inst(block)?;
    (editor.op(last) == Op::Jump).then(|| editor.edges(block)[0])
}

fn is_only_way_in(editor: &Editor<'_>, cfg: &Cfg, edge: Edge) -> bool {
    cfg.incoming(editor.target(edge)).len() == 1
}

/// Whether a retreating edge enters a block.
pub(super) fn is_header(cfg: &Cfg, order: &Order<Block>, block: Block) -> bool {
    cfg.predecessors(block).any(|source| order.is_retreating(source, block))
}

/// If a block holds only a jump, sends its incoming edges straight to the target of that jump.
///
/// The target has other ways in, none of them retreating, so the block dominates no other and its
/// parameters have no use but the jump. A block before a loop stays: stores are placed there.
fn bypass(
    editor: &mut Editor<'_>,
    cfg: &Cfg,
    order: &Order<Block>,
    allowance: &mut Allowance,
    block: Block,
) {
    let is_empty = editor.first_inst(block) == editor.last_inst(block);
    let Some(onward) = jump_of(editor, block).filter(|_| is_empty && block != editor.entry())
    else {
        return;
    };
    let target = editor.target(onward);
    if cfg.incoming(target).len() > WIDEST_TARGET
        || is_header(cfg, order, target)
        || is_header(cfg, order, block)
        || !allowance.take(editor.edge_args(onward).len() * cfg.incoming(block).len())
    {
        return;
    }
    let mut bypassed = 0;
    for &edge in cfg.incoming(block) {
        let leaves_by = editor.last_inst(editor.source(edge)).map(|last| editor.op(last));
        // The block's stated frequency is the only record of how often a branch goes this way.
        let is_movable = leaves_by == Some(Op::Jump)
            || (matches!(leaves_by, Some(Op::Branch | Op::Switch))
                && editor.frequency(block).is_none());
        if is_movable {
            let mut args: SmallVec<[Value; 32]> = editor.edge_args(onward).into();
            for arg in &mut args {
                *arg = editor.resolve(*arg);
                if let ValueDef::Param(owner, position) = editor.def(*arg)
                    && owner == block
                {
                    *arg = editor.edge_args(edge)[position];
                }
            }
            editor.retarget(edge, target, &args);
            bypassed += 1;
        }
    }
    if bypassed == cfg.incoming(block).len() {
        editor.remove_block(block);
    }
}
