//! Sinks stores to the VM's stack to whatever reads them, and forwards them to `get_stack`.
//!
//! ```text
//! put_stack s0, a                 guard c, state(live s0, pending s0 = a)
//! guard c, state(live s0)         b = add a, 1
//! b = add (get_stack s0), 1   =>  put_stack s0, b
//! put_stack s0, b                 call_that_reads_s0()
//! call_that_reads_s0()
//! ```
//!
//! At each point a slot is *flushed*, with memory up to date, or *pending*, with its contents in a
//! value. A `put_stack` only makes its slot pending. The store reappears before an operation that
//! reads or may write the slot, and an exit makes it from its frame state. Where paths meet, the
//! block picks one of the two, and each edge stores or loads to match. Every reader thus sees what it
//! saw before, whatever the blocks pick; they pick so that no path gains a store, but for one per
//! slot on leaving a loop.
//!
//! Slots are planned 128 at a time, each group in time linear in the function. A function that has
//! no `put_stack` or `get_stack` costs nothing.

mod accesses;
mod cells;
mod flow;
mod rewrite;
mod summaries;
mod sweep;

use super::{Context, Pass};
use crate::analysis::{Cfg, Dominators, Loops, SsaRepair};
use crate::ir::{Block, Editor, Topic};

/// The pass `putstack_sink`: keeps stack slots in values, and stores them only for what reads them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PutstackSink;

impl PutstackSink {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

#[derive(Default)]
struct Scratch {
    numbering: cells::Numbering,
    accesses: accesses::Accesses,
    flow: flow::Flow,
    sweep: sweep::Scratch,
    plan: rewrite::Plan,
}

/// The control flow as it was before the pass split any edge.
#[derive(Clone, Copy)]
struct Shape<'a> {
    cfg: &'a Cfg,
    dominators: &'a Dominators<Block>,
    loops: &'a Loops<Block>,
}

impl<'a> Shape<'a> {
    fn blocks(self) -> &'a [Block] {
        self.dominators.order().reverse_postorder()
    }
}

impl Pass for PutstackSink {
    fn name(&self) -> &'static str {
        "putstack_sink"
    }

    fn description(&self) -> &'static str {
        "sinks stores to stack slots to their readers, and forwards them to loads"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !editor.has_any(Topic::SlotValue) {
            return;
        }
        context.with_scratch(|Scratch { numbering, accesses, flow, sweep, plan }, context| {
            if !context.work(editor.inst_count()) || !numbering.choose_slots(editor, context) {
                return;
            }
            let (cfg, dominators, loops) =
                (context.cfg(editor), context.dominators(editor), context.loops(editor));
            let shape = Shape { cfg: &cfg, dominators: &dominators, loops: &loops };
            context.with_scratch(|ssa: &mut SsaRepair, context| {
                ssa.clear();
                plan.clear();
                accesses.find_points(editor, shape, numbering);
                for group in numbering.groups() {
                    accesses.describe(editor, context, shape, group);
                    let visits = flow.solve(shape, accesses);
                    if !context.work(accesses.cost() + visits) {
                        break;
                    }
                    sweep.plan(editor, ssa, plan, sweep::Facts { shape, group, accesses, flow });
                }
                ssa.solve(editor, &cfg, &dominators);
                plan.apply(editor, context, ssa, &cfg);
            });
        });
    }
}
