//! Copies a loop's first trip in front of it, so that later passes can clear the loop itself.
//!
//! ```text
//! loop(i):                            t = guard_type x, any{table}
//!   t = guard_type x, any{table}      use t, 0
//!   use t, i                     =>   loop(i):
//!   jump loop(add i, 1)                 u = guard_type x, any{table}    ; which gvn now removes
//!                                       use u, i
//! ```
//!
//! Hoisting a guard would invent an exit. A copy runs exactly what the first trip did, with the same
//! frame states, and dominates the later trips. It also enters the loop with values that are checked,
//! boxed or allocated just like those on the back edges.
//!
//! If a loop holds others, only its start is copied, up to the first inner loop, and the rest of the
//! first trip runs in the loop itself. No block is copied twice, so a function at most doubles, and a
//! large one has a limit on growth. A loop stays as it is if its values would need too many block
//! parameters afterwards, so the time is linear.

mod plan;

use std::cmp::Reverse;

use smallvec::SmallVec;

use self::plan::{Plan, Planner};
use super::view::{LoopView, shallow_loops};
use crate::analysis::{Loop, Loops};
use crate::ir::{Block, Edge, Editor, Inst, SideTable, Value};
use crate::passes::manager::{Configurable, Setting, counted};
use crate::passes::values::allowance::too_costly;
use crate::passes::values::regions::{Region, Regions};
use crate::passes::{Context, Outcome, Pass, Remark};

/// A loop is peeled if the saving on each trip is at least the size of the copy divided by this.
const WORTHWHILE: usize = 16;

/// The pass `peel`: peels the first trip off loops that repeat guards and loads.
#[derive(Clone, Debug)]
pub struct Peel {
    max_loop_size: usize,
    max_growth: usize,
}

impl Default for Peel {
    fn default() -> Self {
        Self { max_loop_size: 2000, max_growth: 20_000 }
    }
}

impl Peel {
    /// The pass with the default budgets.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most instructions that are copied for one loop. The default is 2,000.
    pub fn with_max_loop_size(self, max_loop_size: usize) -> Self {
        Self { max_loop_size, ..self }
    }

    /// Sets the most instructions that are copied for one function. The default is 20,000. They go
    /// to the loops that gain most for their size.
    pub fn with_max_growth(self, max_growth: usize) -> Self {
        Self { max_growth, ..self }
    }
}

impl Configurable for Peel {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![
            ("max_loop_size", Setting::Count(&mut self.max_loop_size)),
            ("max_growth", Setting::Count(&mut self.max_growth)),
        ]
    }
}

impl Pass for Peel {
    fn name(&self) -> &'static str {
        "peel"
    }

    fn description(&self) -> &'static str {
        "copies a loop's first trip, so that invariant guards and loads can stay there"
    }

    fn settings(&self) -> String {
        self.changed_settings()
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if editor.block_bound() == 1 || context.loops(editor).is_empty() {
            return;
        }
        context.with_scratch(|Scratch { regions, heights, candidates, planner }, context| {
            let (cfg, dominators, loops) =
                (context.cfg(editor), context.dominators(editor), context.loops(editor));
            let view_of = |own| LoopView { cfg: &cfg, dominators: &dominators, loops: &loops, own };
            planner.clear();
            candidates.clear();
            for own in shallow_loops(&loops, heights) {
                let (plan, steps) = planner.plan(editor, view_of(own));
                if !context.work(steps) {
                    return;
                }
                let objection = self.objection(editor, view_of(own), &plan);
                let subject = editor.first_inst(loops.header(own));
                candidates.push(Candidate { own, plan, objection, subject, region: None });
            }
            self.share_growth(editor, context, &loops, candidates);
            // Later loops first, so that a copied edge already enters the next loop by its first trip.
            candidates.sort_unstable_by_key(|candidate| {
                Reverse(dominators.order().position(loops.header(candidate.own)))
            });
            candidates.retain(|candidate| candidate.objection.is_some() || context.decide());
            if candidates.iter().any(|candidate| candidate.objection.is_none()) {
                copy_first_trips(editor, regions, planner, view_of, candidates);
                drop((cfg, dominators, loops));
                regions.repair(editor, context, |_, _| {});
            }
            candidates.iter().for_each(|candidate| context.remark(|| candidate.remark(regions)));
        });
    }
}

/// Why a loop is not peeled: the code and the words of a remark.
type Objection = (&'static str, &'static str);

const NO_ROOM: Objection = ("no_room", "the function has reached the limit on growth by peeling");

impl Peel {
    /// If the loops would pass the limit on growth, keeps those that save most for their size.
    fn share_growth(
        &self,
        editor: &Editor<'_>,
        context: &mut Context,
        loops: &Loops<Block>,
        candidates: &mut [Candidate],
    ) {
        let wanted = candidates.iter().filter(|candidate| candidate.objection.is_none());
        if wanted.map(|candidate| candidate.plan.size).sum::<usize>() <= self.max_growth {
            return;
        }
        let frequencies = context.frequencies(editor);
        let gain = |Candidate { own, plan, .. }: &Candidate| {
            plan.saving as f32 / plan.size as f32 * frequencies.block(loops.header(*own))
        };
        candidates.sort_unstable_by(|left, right| {
            gain(right).total_cmp(&gain(left)).then(left.own.cmp(&right.own))
        });
        let mut room = self.max_growth;
        for candidate in candidates.iter_mut().filter(|candidate| candidate.objection.is_none()) {
            match room.checked_sub(candidate.plan.size) {
                Some(left) => room = left,
                None => candidate.objection = Some(NO_ROOM),
            }
        }
    }

    fn objection(&self, editor: &Editor<'_>, view: LoopView<'_>, plan: &Plan) -> Option<Objection> {
        if plan.size > self.max_loop_size {
            Some(("too_large", "the loop is too large to peel"))
        } else if plan.saving == 0 || plan.saving * WORTHWHILE < plan.size {
            Some(("little_gain", "peeling the loop would gain too little"))
        } else if view.first_trip_share(editor) > 0.5 {
            Some(("few_trips", "the loop makes too few trips to be worth peeling"))
        } else {
            None
        }
    }
}

#[derive(Default)]
struct Scratch {
    regions: Regions,
    /// How many levels of loops each loop holds.
    heights: SideTable<Loop, u32>,
    candidates: Vec<Candidate>,
    planner: Planner,
}

struct Candidate {
    own: Loop,
    plan: Plan,
    objection: Option<Objection>,
    /// The instruction that its remark is about.
    subject: Option<Inst>,
    region: Option<Region>,
}

impl Candidate {
    fn remark(&self, regions: &Regions) -> Remark {
        if self.region.is_some_and(|region| regions.is_withdrawn(region)) {
            return too_costly(self.subject, "peeling the loop");
        }
        let (outcome, (code, what)) = match self.objection {
            Some(objection) => (Outcome::Missed, objection),
            None => (Outcome::Done, ("peeled", "the loop's first trip is peeled off")),
        };
        let (size, saving) = (counted(self.plan.size, "instruction"), self.plan.saving);
        let message = format!("{what} ({size} to copy, about {saving} fewer on each trip)");
        Remark::new(outcome, code, self.subject, message)
    }
}

fn copy_first_trips<'a>(
    editor: &mut Editor<'_>,
    regions: &mut Regions,
    planner: &Planner,
    view_of: impl Fn(Loop) -> LoopView<'a>,
    candidates: &mut [Candidate],
) {
    regions.clear(editor);
    for candidate in candidates.iter_mut().filter(|candidate| candidate.objection.is_none()) {
        if let Some((cut, last)) =
            candidate.plan.cut.and_then(|cut| Some((cut, editor.last_inst(cut)?)))
        {
            let rest = editor.split_block(last);
            editor.add_jump(cut, rest, &[]);
        }
        candidate.region = Some(regions.add(editor, planner.blocks(&candidate.plan)));
    }
    for candidate in candidates {
        let blocks = planner.blocks(&candidate.plan);
        if let Some(region) = candidate.region
            && regions.afford(editor, region, blocks, 1)
        {
            peel(editor, regions, region, view_of(candidate.own), blocks);
        }
    }
}

fn peel(
    editor: &mut Editor<'_>,
    regions: &mut Regions,
    region: Region,
    view: LoopView<'_>,
    blocks: &[Block],
) {
    let header = view.header();
    let copier = regions.copy(editor, region, blocks, view.first_trip_share(editor));
    let first_trip = copier.block(header);
    let leaving = blocks.iter().flat_map(|&block| editor.edges(copier.block(block)));
    let second_trips: SmallVec<[Edge; 16]> =
        leaving.copied().filter(|&edge| editor.target(edge) == first_trip).collect();
    // With a single entry edge, later passes can use what holds at the end of every copied latch.
    let onward = if second_trips.len() <= 1 { header } else { add_preheader(editor, header) };
    second_trips.into_iter().for_each(|edge| editor.redirect(edge, onward));
    view.edges(false).for_each(|(edge, _)| editor.redirect(edge, first_trip));
}

fn add_preheader(editor: &mut Editor<'_>, header: Block) -> Block {
    let preheader = editor.add_block();
    let params: SmallVec<[Value; 32]> = (0..editor.params(header).len())
        .map(|position| {
            editor.add_param(preheader, editor.type_of(editor.params(header)[position]))
        })
        .collect();
    editor.add_jump(preheader, header, &params);
    preheader
}
