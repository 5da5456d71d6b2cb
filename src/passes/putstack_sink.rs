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
//! block picks one of the two, and each edge stores or loads to match. Every reader thus sees what
//! it saw before, whatever the blocks pick. They pick by the [`Deferral`] lattice, so that no path
//! gains a store, except one for each slot on leaving a loop.
//!
//! Slots are planned 128 at a time, each group in time linear in the function. A slot whose block
//! parameters or stores would outgrow the function stays in memory (`limits`). A function that has no
//! `put_stack` or `get_stack` costs nothing.

mod accesses;
mod cells;
mod deferral;
mod destructors;
mod effects;
mod flow;
mod limits;
mod rewrite;
mod sweep;

use self::accesses::Accesses;
use self::cells::{Group, Numbering};
use self::deferral::Deferral;
use self::effects::Effects;
use self::flow::Flow;
use self::limits::Limits;
use super::{Chores, Context, Pass, Role};
use crate::analysis::{Cfg, Dominators, Loops, SsaRepair};
use crate::ir::{Block, Editor, Function, Module, Topic};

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
    numbering: Numbering,
    facts: Facts,
    sweep: sweep::Scratch,
    plan: rewrite::Plan,
}

/// What is known of one group before the sweep.
#[derive(Default)]
struct Facts {
    accesses: Accesses,
    effects: Effects,
    flow: Flow,
}

impl Facts {
    /// Solves the dataflow problems for the group that `accesses` describes, and says whether
    /// `may_work` let it finish.
    fn solve(
        &mut self,
        control: ControlFlow<'_>,
        group: Group<'_>,
        may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        self.effects.summarize(control, group, &self.accesses);
        self.flow.solve(control, &self.effects, may_work)
    }
}

/// The control flow as it was before the pass split any edge.
#[derive(Clone, Copy)]
struct ControlFlow<'a> {
    cfg: &'a Cfg,
    dominators: &'a Dominators<Block>,
    loops: &'a Loops<Block>,
}

impl<'a> ControlFlow<'a> {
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

    fn role(&self) -> Role {
        Role::new().handling(Chores::SLOTS)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !editor.has_any(Topic::SlotValue) {
            return;
        }
        context.with_scratch(|Scratch { numbering, facts, sweep, plan }, context| {
            if !context.work(editor.inst_count()) || !numbering.choose_slots(editor, context) {
                return;
            }
            let (cfg, dominators, loops) =
                (context.cfg(editor), context.dominators(editor), context.loops(editor));
            let control = ControlFlow { cfg: &cfg, dominators: &dominators, loops: &loops };
            context.with_scratch(|ssa: &mut SsaRepair, context| {
                ssa.clear();
                plan.clear();
                let Some(fixed) = destructors::fixed_stores(editor, context, control, numbering)
                else {
                    return;
                };
                facts.accesses.find_points(editor, control, numbering, &fixed);
                let mut limits =
                    Limits::new(editor, control, &facts.accesses, numbering.groups().count());
                for group in numbering.groups() {
                    if !context.work(facts.accesses.steps_per_group()) {
                        break;
                    }
                    facts.accesses.describe(editor, control, group);
                    limits.bound_pending(context, group, &mut facts.accesses);
                    if !facts.solve(control, group, |steps| context.work(steps)) {
                        break;
                    }
                    let inputs = sweep::Inputs { control, group, facts };
                    sweep.plan(context, ssa, plan, &mut limits, inputs);
                }
                context.revocably(editor, |editor, context, interrupt| {
                    plan.apply(editor, context, ssa, control, interrupt)
                });
            });
        });
    }
}

/// Tells `note` the [`Deferral`] of each slot that is live at the start of each block, in words.
pub(crate) fn describe_deferrals(
    module: &Module,
    function: &Function,
    mut note: impl FnMut(Block, String),
) {
    // Finding the points splits each `guard_stack`, which leaves the blocks as they are.
    let mut copy = function.clone();
    let mut editor = Editor::new(&mut copy, module);
    let (editor, context) = (&mut *editor.batch(), &mut Context::default());
    context.prune(editor);
    let Scratch { mut numbering, mut facts, .. } = Scratch::default();
    numbering.choose_slots(editor, context);
    let (cfg, dominators, loops) =
        (context.cfg(editor), context.dominators(editor), context.loops(editor));
    let control = ControlFlow { cfg: &cfg, dominators: &dominators, loops: &loops };
    let fixed = destructors::fixed_stores(editor, context, control, &numbering).unwrap_or_default();
    facts.accesses.find_points(editor, control, &numbering, &fixed);
    for group in numbering.groups() {
        facts.accesses.describe(editor, control, group);
        facts.solve(control, group, |_| true);
        for &block in control.blocks() {
            let deferral: Deferral = facts.flow.past(block).deferral;
            for cell in facts.flow.future(&facts.effects, block).live.members() {
                let (slot, format) = group.cells()[cell];
                note(block, format!("{slot} {format}: {}", deferral.name_of(cell)));
            }
        }
    }
}
