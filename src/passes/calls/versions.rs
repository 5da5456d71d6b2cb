//! Copies a loop for the path on which the closure that it calls is one made here.
//!
//! ```text
//! a: c = new Range; jump m(c)          a: c = new Range; loop: call_closure c
//! b: jump m(other)                =>   b: jump m(other)
//! m(e): loop: call_closure e           m(e): loop: call_closure e
//! ```
//!
//! The copy then knows the closure's code with no test, and no other object meets the new one inside it.

use rustc_hash::FxHashSet;

use crate::analysis::{Cfg, Dominators};
use crate::ir::{Block, Edge, Editor, EntitySet, Func, Inst, Op, ValueDef};
use crate::passes::values::regions::Regions;
use crate::passes::{Context, Outcome, Remark};

/// A call that runs this many times as often as the merge of its closure is taken to be in a loop
/// after that merge.
const LOOP_FACTOR: f32 = 2.0;

/// The blocks from a merge to a call, to be copied for one edge into the merge.
struct Version {
    call: Inst,
    edge: Edge,
    /// In reverse postorder.
    blocks: Vec<Block>,
}

/// Copies at most `room` instructions, for those of `calls` whose closure may be a new one with code
/// that `is_wanted`. Says whether anything changed.
pub(super) fn copy_loops_for_closures(
    editor: &mut Editor<'_>,
    context: &mut Context,
    calls: &[Inst],
    mut room: usize,
    is_wanted: impl Fn(Func) -> bool,
) -> bool {
    let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
    let frequencies = context.frequencies(editor);
    let (module, mut taken, mut versions) = (editor.module(), EntitySet::new(), Vec::new());
    for &call in calls.iter().filter(|&&call| matches!(editor.op(call), Op::CallClosure(..))) {
        let closure = editor.underlying(editor.args(call)[0], module);
        let (ValueDef::Param(merge, position), Some(block)) =
            (editor.def(closure), editor.block_of(call))
        else {
            continue;
        };
        let edges = cfg.incoming(merge);
        if !context.work(edges.len()) {
            break;
        }
        let brings_new = |&&edge: &&Edge| {
            let site =
                editor.defining_inst(editor.underlying(editor.edge_args(edge)[position], module));
            site.and_then(|site| editor.code_of_new(site, module)).is_some_and(&is_wanted)
        };
        let is_header = edges.iter().any(|&edge| dominators.dominates(merge, editor.source(edge)));
        let is_in_loop = frequencies.block(block) >= LOOP_FACTOR * frequencies.block(merge);
        if let Some(&edge) = edges.iter().find(brings_new)
            && edges.len() > 1
            && is_in_loop
            && !is_header
            && !taken.contains(merge)
            && context.work(room)
            && let Some((blocks, size)) =
                blocks_between(editor, &cfg, &dominators, merge, block, room)
            && !blocks.iter().any(|&block| taken.contains(block))
            && !taken.contains(editor.source(edge))
            && context.decide()
        {
            room -= size;
            taken.extend(blocks.iter().copied().chain([editor.source(edge)]));
            versions.push(Version { call, edge, blocks });
        }
    }
    if versions.is_empty() {
        return false;
    }
    context.with_scratch(|regions: &mut Regions, context| {
        regions.clear(editor);
        let added: Vec<_> = versions.iter().map(|it| regions.add(editor, &it.blocks)).collect();
        for (&region, Version { edge, blocks, .. }) in added.iter().zip(&versions) {
            if regions.afford(editor, region, blocks, 1) {
                let share =
                    frequencies.edge(*edge) / frequencies.block(blocks[0]).max(f32::MIN_POSITIVE);
                let copy = regions.copy(editor, region, blocks, share.min(1.0)).block(blocks[0]);
                editor.redirect(*edge, copy);
            }
        }
        regions.repair(editor, context, |_, _| {});
        editor.apply_replacements();
        let made = added.iter().zip(&versions).filter(|it| !regions.is_withdrawn(*it.0));
        made.fold(false, |_, (_, version)| {
            let message = "its loop is copied for the path on which its closure is one made here";
            context.remark(|| Remark::new(Outcome::Done, "loop_copied", version.call, message));
            true
        })
    })
}

/// The blocks on the paths from `first` to `last`, which it dominates, and how many instructions they
/// have. `None` if that is more than `most`.
fn blocks_between(
    editor: &Editor<'_>,
    cfg: &Cfg,
    dominators: &Dominators<Block>,
    first: Block,
    last: Block,
    most: usize,
) -> Option<(Vec<Block>, usize)> {
    let (mut work, mut seen, mut size) = (vec![last], FxHashSet::default(), 0);
    while let Some(block) = work.pop() {
        if !seen.insert(block) {
            continue;
        }
        size += editor.insts(block).take(most + 1).count();
        (size <= most).then_some(())?;
        if block != first {
            work.extend(cfg.incoming(block).iter().map(|&edge| editor.source(edge)));
        }
        // The successors of an instruction with an exception edge can have no second predecessor.
        let handler = editor.last_inst(block).and_then(|inst| editor.handler(inst));
        work.extend(handler.into_iter().flat_map(|(normal, exceptional)| [normal, exceptional]));
    }
    let mut blocks = Vec::from_iter(seen);
    blocks.sort_unstable_by_key(|&block| dominators.order().position(block));
    Some((blocks, size))
}
