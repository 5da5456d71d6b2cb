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
//! frame states, and dominates the rest. It also hands the loop values that are already checked,
//! boxed or allocated the way its own back edges do.
//!
//! Of a loop that holds others only the start is copied, up to the first of them, and the rest of
//! the first trip runs in the loop itself. No block is copied twice, and none unless enough of the
//! work is the same on every trip, so a function at most doubles; a large one has a budget. The
//! time is linear.

mod plan;

use std::cmp::Reverse;

use smallvec::SmallVec;

use self::plan::Plan;
use crate::analysis::{Cfg, Dominators, Loop, Loops};
use crate::dataflow::Graph;
use crate::ir::{Block, Edge, Editor, Value};
use crate::passes::manager::counted;
use crate::passes::manager::{Configurable, Setting};
use crate::passes::values::regions::Regions;
use crate::passes::{Context, Outcome, Pass, Remark};
use crate::tables::refill;

/// A loop is peeled if each trip saves one part in this many of what is copied.
const WORTHWHILE: usize = 16;
/// Planning reads a loop with all that it holds, so one with more levels inside is left alone.
const TALLEST_NEST: u32 = 3;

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
        context.with_scratch(|Scratch { regions, heights, candidates, plan }, context| {
            let (cfg, dominators, loops) =
                (context.cfg(editor), context.dominators(editor), context.loops(editor));
            let shape_of = |own| Shape { cfg: &cfg, dominators: &dominators, loops: &loops, own };
            list_candidates(&loops, heights, candidates);
            plan.clear(editor);
            if editor.inst_count() > self.max_growth {
                self.share_growth(editor, context, shape_of, candidates, plan);
                plan.clear(editor);
            }
            // Last first: an edge that is copied then already enters the next loop by its first trip.
            candidates.sort_unstable_by_key(|candidate| {
                Reverse(dominators.order().position(loops.header(candidate.own)))
            });
            regions.clear(editor);
            let before = editor.version();
            for &Candidate { own, has_room, .. } in candidates.iter() {
                let shape = shape_of(own);
                if !has_room && !context.wants_remarks() {
                    continue;
                }
                if !context.work(plan.make(editor, shape)) {
                    break;
                }
                let verdict =
                    self.objection(editor, shape, plan).or((!has_room).then_some(NO_ROOM));
                if verdict.is_some() || context.decide() {
                    context.remark(|| remark(editor, shape, plan, verdict));
                    if verdict.is_none() {
                        peel(editor, regions, shape, plan);
                    }
                }
            }
            drop((cfg, dominators, loops));
            if editor.version() != before {
                regions.mend_uses(editor, context);
            }
        });
    }
}

/// Why a loop is not peeled: the code and the words of a remark.
type Objection = (&'static str, &'static str);

const NO_ROOM: Objection = ("no_room", "the function has reached the limit on growth by peeling");

impl Peel {
    /// Leaves room only to the loops that save most for each instruction copied.
    fn share_growth<'a>(
        &self,
        editor: &Editor<'_>,
        context: &mut Context,
        shape_of: impl Fn(Loop) -> Shape<'a>,
        candidates: &mut [Candidate],
        plan: &mut Plan,
    ) {
        let mut wanted = 0;

        for candidate in candidates.iter_mut() {
            let shape = shape_of(candidate.own);
            candidate.has_room = context.work(plan.make(editor, shape))
                && self.objection(editor, shape, plan).is_none();
            if candidate.has_room {
                (candidate.size, candidate.gain) =
                    (plan.size, plan.saving as f32 / plan.size as f32);
                wanted += plan.size;
            }
        }
        if wanted <= self.max_growth {
            return;
        }
        let frequencies = context.frequencies(editor);
        for candidate in candidates.iter_mut() {
            candidate.gain *= frequencies.block(shape_of(candidate.own).header());
        }
        candidates.sort_unstable_by(|left, right| {
            right.gain.total_cmp(&left.gain).then(left.own.index().cmp(&right.own.index()))
        });
        let mut room = self.max_growth;
        for candidate in candidates {
            candidate.has_room &= candidate.size <= room;
            room -= if candidate.has_room { candidate.size } else { 0 };
        }
    }

    fn objection(&self, editor: &Editor<'_>, shape: Shape<'_>, plan: &Plan) -> Option<Objection> {
        if plan.size > self.max_loop_size {
            Some(("too_large", "the loop is too large to peel"))
        } else if plan.saving == 0 || plan.saving * WORTHWHILE < plan.size {
            Some(("little_gain", "peeling the loop would gain too little"))
        } else if first_trip_share(editor, shape) > 0.5 {
            Some(("few_trips", "the loop makes too few trips to be worth peeling"))
        } else {
            None
        }
    }
}

fn remark(
    editor: &Editor<'_>,
    shape: Shape<'_>,
    plan: &Plan,
    verdict: Option<Objection>,
) -> Remark {
    let (outcome, (code, what)) = match verdict {
        Some(objection) => (Outcome::Missed, objection),
        None => (Outcome::Done, ("peeled", "the loop's first trip is peeled off")),
    };
    let size = counted(plan.size, "instruction");
    let message = format!("{what} ({size} to copy, about {} fewer on each trip)", plan.saving);
    Remark::new(outcome, code, editor.first_inst(shape.header()), message)
}

#[derive(Default)]
struct Scratch {
    regions: Regions,
    heights: Vec<u32>,
    candidates: Vec<Candidate>,
    plan: Plan,
}

struct Candidate {
    own: Loop,
    has_room: bool,
    // These are worked out only where the budget may not be enough for all.
    size: usize,
    gain: f32,
}

/// Each loop comes before those that hold it.
fn list_candidates(loops: &Loops<Block>, heights: &mut Vec<u32>, candidates: &mut Vec<Candidate>) {
    refill(heights, loops.len(), 0);
    candidates.clear();
    for own in loops.iter().rev() {
        let height = heights[own.index()];
        if let Some(outer) = loops.parent(own) {
            heights[outer.index()] = heights[outer.index()].max(height + 1);
        }
        if height <= TALLEST_NEST && !loops.is_irreducible(own) {
            candidates.push(Candidate { own, has_room: true, size: 0, gain: 0.0 });
        }
    }
}

/// One loop, in the control flow as it was before any was peeled.
#[derive(Clone, Copy)]
struct Shape<'a> {
    cfg: &'a Cfg,
    dominators: &'a Dominators<Block>,
    loops: &'a Loops<Block>,
    own: Loop,
}

impl Shape<'_> {
    fn header(self) -> Block {
        self.loops.header(self.own)
    }

    fn contains(self, block: Block) -> bool {
        self.loops.contains(self.own, block)
    }

    /// The edges that enter the header, with their sources: from inside the loop, or from outside.
    fn edges(self, from_inside: bool) -> impl Iterator<Item = (Edge, Block)> {
        let all = self
            .cfg
            .incoming(self.header())
            .iter()
            .copied()
            .zip(self.cfg.predecessors(self.header()));
        all.filter(move |&(_, source)| self.contains(source) == from_inside)
    }
}

/// The part of the header's runs that are first trips, by the host's frequencies or else a guess.
fn first_trip_share(editor: &Editor<'_>, shape: Shape<'_>) -> f32 {
    let entering: Option<f32> =
        shape.edges(false).map(|(_, source)| editor.frequency(source)).sum();
    let header = editor.frequency(shape.header()).filter(|&header| header > 0.0);
    entering.zip(header).map_or(0.125, |(entering, header)| (entering / header).min(1.0))
}

fn peel(editor: &mut Editor<'_>, regions: &mut Regions, shape: Shape<'_>, plan: &Plan) {
    if let Some((cut, last)) = plan.cut.and_then(|cut| Some((cut, editor.last_inst(cut)?))) {
        let rest = editor.split_block(last);
        editor.add_jump(cut, rest, &[]);
    }
    let header = shape.header();
    let copier = regions.copy(editor, &plan.blocks, first_trip_share(editor, shape));
    let first_trip = copier.block(header);
    let leaving = plan.blocks.iter().flat_map(|&block| editor.edges(copier.block(block)));
    let second_trips: SmallVec<[Edge; 16]> =
        leaving.copied().filter(|&edge| editor.target(edge) == first_trip).collect();
    // One way into the loop lets what every latch knows reach it.
    let onward = if second_trips.len() <= 1 { header } else { add_preheader(editor, header) };
    second_trips.into_iter().for_each(|edge| editor.redirect(edge, onward));
    shape.edges(false).for_each(|(edge, _)| editor.redirect(edge, first_trip));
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
