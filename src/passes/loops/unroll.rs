//! Unrolls short loops with a constant count, where that lets an object go.
//!
//! ```text
//! loop(i):                                  use (load_element list, 0)
//!   use (load_element list, i)       =>     use (load_element list, 1)
//!   branch (lt i, 2), loop(i + 1), done     use (load_element list, 2)
//! ```
//!
//! A loop is unrolled by peeling it once for each trip, and folding then removes the loop itself. So
//! the result is right even if the count is not.
//!
//! A loop is tried if it may keep an allocation, because the object or the element that it uses
//! depends on the trip (`suspects`), and if its trips are few (`trips`). The trial is made on a
//! copy of the function, where the object engine says which allocations could then go. Only the
//! loops that help are unrolled in the function itself. The pass takes a few steps. Each unrolls
//! the outermost such loops and folds the result, which may make the counts of other loops
//! constant. Growth is limited, so the time is linear.

mod suspects;
mod trips;

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::suspects::{Sites, suspects};
use self::trips::{Trips, count_trips};
use super::view::{LoopView, TALLEST_NEST, shallow_loops};
use crate::analysis::Loop;
use crate::ir::{Block, Edge, Editor, Inst, Op, SideTable, Topic};
use crate::passes::manager::{Configurable, Obstacle, Setting, counted};
use crate::passes::objects::{self, PlainUses, Remains};
use crate::passes::values::allowance::too_costly;
use crate::passes::values::propagate_and_fold;
use crate::passes::values::regions::{Region, Regions};
use crate::passes::{Chores, Context, Outcome, Pass, Remark, Role};

/// How often loops are looked for: once for each level of a nest, or link in a chain of counts.
const MAX_STEPS: usize = 4;
/// A function may grow by its size divided by this, plus `max_growth`.
const GROWTH_DIVISOR: usize = 4;

/// The pass `unroll`: unrolls short loops with a constant count, where that lets an object go.
#[derive(Clone, Debug)]
pub struct Unroll {
    max_trips: usize,
    max_growth: usize,
}

impl Default for Unroll {
    fn default() -> Self {
        Self { max_trips: 16, max_growth: 1000 }
    }
}

impl Unroll {
    /// The pass with the default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most times that an unrolled loop may go round. The default is 16.
    pub fn with_max_trips(self, max_trips: usize) -> Self {
        Self { max_trips, ..self }
    }

    /// Sets the most instructions that are copied for one loop. A function may grow by that many, and
    /// by a quarter of its size. The default is 1,000.
    pub fn with_max_growth(self, max_growth: usize) -> Self {
        Self { max_growth, ..self }
    }
}

impl Configurable for Unroll {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![
            ("max_trips", Setting::Count(&mut self.max_trips)),
            ("max_growth", Setting::Count(&mut self.max_growth)),
        ]
    }
}

impl Pass for Unroll {
    fn name(&self) -> &'static str {
        "unroll"
    }

    fn description(&self) -> &'static str {
        "unrolls short loops with a constant count, where that lets an object go"
    }

    fn settings(&self) -> String {
        self.changed_settings()
    }

    fn role(&self) -> Role {
        Role::new().handling(Chores::SHORT_LOOPS)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if editor.block_bound() == 1
            || *context.has_unrolled_enough()
            || !editor.has_any(Topic::New)
            || context.loops(editor).is_empty()
        {
            return;
        }
        let mut trial = Run::new(self, editor);
        let candidates = trial.find(editor, context);
        let mut refusals = std::mem::take(&mut trial.refusals);
        *context.has_unrolled_enough() = refusals.iter().any(|it| it.1 == Refusal::NoRoom);
        let mut helpful = FxHashSet::default();
        if !candidates.is_empty() {
            let forecast = context.on_copy(editor, |copy, context| {
                trial.unroll_from(copy, context, candidates);
                objects::forecast(copy, context)
            });
            helpful = trial.helpful_nests(editor, context, &forecast);
        }
        // The trial's verdict on a loop is the better informed, so it comes first and is the one kept.
        refusals.splice(..0, trial.nests.iter().map(|nest| (nest.header, nest.refusal)));
        refusals.retain(|refusal| !helpful.contains(&refusal.0));
        refusals.sort_by_key(|refusal| refusal.0);
        refusals.dedup_by_key(|refusal| refusal.0);
        remark_on(editor, context, &refusals);
        if !helpful.is_empty() {
            let mut run = Run { only: Some(helpful), ..Run::new(self, editor) };
            let candidates = run.find(editor, context);
            run.unroll_from(editor, context, candidates);
            context.note_obstacle(Obstacle::Loop);
        }
    }
}

/// Why a loop that may keep an allocation is not unrolled.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Refusal {
    UnknownCount,
    TooManyTrips,
    TooLarge,
    NoRoom,
    TooCostly,
    NoGain,
}

fn remark_on(editor: &Editor<'_>, context: &mut Context, refusals: &[(Block, Refusal)]) {
    for &(header, refusal) in refusals {
        context.remark(|| {
            let subject = editor.first_inst(header);
            let (code, why) = match refusal {
                Refusal::UnknownCount => ("unknown_count", "its count is not constant"),
                Refusal::TooManyTrips => ("too_many_trips", "it makes too many trips"),
                Refusal::TooLarge => ("too_large", "its copies would be too large"),
                Refusal::NoRoom => ("no_room", "the function has reached the limit on growth"),
                Refusal::NoGain => ("no_gain", "no allocation would go"),
                Refusal::TooCostly => return too_costly(subject, "unrolling the loop"),
            };
            Remark::new(Outcome::Missed, code, subject, format!("the loop is not unrolled: {why}"))
        });
    }
}

/// A loop that is to be unrolled in the current step.
struct Candidate {
    own: Loop,
    /// How often its header runs.
    copies: usize,
    /// The blocks to copy, in reverse postorder.
    blocks: Vec<Block>,
    suspects: Sites,
}

/// A loop of the original function that has been unrolled, or whose copies hold a loop that has.
struct Nest {
    header: Block,
    /// The allocations of the given function that it may have kept.
    suspects: Sites,
    /// What to say if it does not help.
    refusal: Refusal,
}

/// The steps of unrolling one function, or its copy.
struct Run<'a> {
    settings: &'a Unroll,
    /// The most instructions that the function may have.
    limit: usize,
    /// The headers of the nests to unroll, if not all are wanted.
    only: Option<FxHashSet<Block>>,
    /// The headers of the loops that have been unrolled. Such a loop may be left until its objects are gone.
    finished: FxHashSet<Block>,
    /// The header of the nest that each copied block belongs to.
    nest_of: FxHashMap<Block, Block>,
    /// The allocation of the given function that each copied one stands for.
    original_of: FxHashMap<Inst, Inst>,
    nests: Vec<Nest>,
    refusals: Vec<(Block, Refusal)>,
}

impl<'a> Run<'a> {
    fn new(settings: &'a Unroll, editor: &Editor<'_>) -> Self {
        let size = editor.inst_count();
        Self {
            settings,
            limit: (size + size / GROWTH_DIVISOR).saturating_add(settings.max_growth),
            only: None,
            finished: FxHashSet::default(),
            nest_of: FxHashMap::default(),
            original_of: FxHashMap::default(),
            nests: Vec::new(),
            refusals: Vec::new(),
        }
    }

    fn nest(&self, block: Block) -> Block {
        self.nest_of.get(&block).copied().unwrap_or(block)
    }

    fn original(&self, site: Inst) -> Inst {
        self.original_of.get(&site).copied().unwrap_or(site)
    }

    /// The outermost loops that are worth a trial.
    fn find(&mut self, editor: &Editor<'_>, context: &mut Context) -> Vec<Candidate> {
        let (cfg, dominators, loops) =
            (context.cfg(editor), context.dominators(editor), context.loops(editor));
        let shallow: SmallVec<[Loop; 16]> =
            context.with_scratch(|heights: &mut SideTable<Loop, u32>, _| {
                shallow_loops(&loops, heights).collect()
            });
        let (mut candidates, mut taken) = (Vec::new(), FxHashSet::default());
        let mut room = self.limit.saturating_sub(editor.inst_count());
        for &own in shallow.iter().rev() {
            let view = LoopView { cfg: &cfg, dominators: &dominators, loops: &loops, own };
            let header = view.header();
            // An irreducible loop, which is not listed, may lie between this one and one that is taken.
            let outer = std::iter::successors(loops.parent(own), |&it| loops.parent(it));
            let is_inside_taken = outer.take(TALLEST_NEST as usize).any(|it| taken.contains(&it));
            if self.finished.contains(&header) || is_inside_taken {
                taken.insert(own);
                continue;
            }
            if self.only.as_ref().is_some_and(|only| !only.contains(&self.nest(header))) {
                continue;
            }
            let (mut suspects, mut steps) = suspects(editor, view);
            let trips = (!suspects.is_empty())
                .then(|| count_trips(editor, view, self.settings.max_trips, &mut steps));
            if !context.work(steps) {
                return Vec::new();
            }
            let copies = match trips {
                None => continue,
                Some(Trips::Unknown) => Err(Refusal::UnknownCount),
                Some(Trips::TooMany) => Err(Refusal::TooManyTrips),
                Some(Trips::HeaderRuns(copies)) => Ok(copies),
            };
            let candidate = copies.and_then(|copies| {
                let mut blocks = loops.nodes(own).to_vec();
                let growth = copies.saturating_mul(view.add_exits(editor, &mut blocks, 0, None));
                (growth <= self.settings.max_growth).then_some(()).ok_or(Refusal::TooLarge)?;
                let uses = context.analysis::<PlainUses>(editor);
                suspects.retain(|site| !uses.escapes(*site));
                (!suspects.is_empty()).then_some(()).ok_or(Refusal::NoGain)?;
                room = room.checked_sub(growth).ok_or(Refusal::NoRoom)?;
                blocks.sort_unstable_by_key(|&block| dominators.order().position(block));
                Ok(Candidate { own, copies, blocks, suspects })
            });
            match candidate {
                Ok(candidate) => {
                    taken.insert(own);
                    candidates.push(candidate);
                }
                Err(refusal) => self.refusals.push((header, refusal)),
            }
        }
        candidates
    }

    /// Unrolls these loops, and then those whose counts become constant as a result.
    fn unroll_from(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        mut candidates: Vec<Candidate>,
    ) {
        for steps_left in (0..MAX_STEPS).rev() {
            candidates.retain(|_| context.decide());
            if candidates.is_empty() {
                break;
            }
            context.with_scratch(|regions, context| {
                self.unroll(editor, context, regions, &mut candidates)
            });
            propagate_and_fold(editor, context);
            if steps_left > 0 {
                candidates = self.find(editor, context);
            }
        }
    }

    fn unroll(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        regions: &mut Regions,
        candidates: &mut [Candidate],
    ) {
        let (cfg, dominators, loops) =
            (context.cfg(editor), context.dominators(editor), context.loops(editor));
        // Later loops first, so that a copied edge already enters the next loop by its first copy.
        candidates.sort_unstable_by_key(|it| Reverse(dominators.order().position(it.blocks[0])));
        regions.clear(editor);
        let added: Vec<Region> =
            candidates.iter().map(|it| regions.add(editor, &it.blocks)).collect();
        for (candidate, &region) in candidates.iter().zip(&added) {
            if regions.afford(editor, region, &candidate.blocks, candidate.copies) {
                let view = LoopView {
                    cfg: &cfg,
                    dominators: &dominators,
                    loops: &loops,
                    own: candidate.own,
                };
                self.copy_trips(editor, regions, region, view, candidate);
            }
        }
        drop((cfg, dominators, loops));
        regions.repair(editor, context, |_, _| {});
        for (candidate, region) in candidates.iter().zip(added) {
            let header = candidate.blocks[0];
            self.finished.insert(header);
            let mut nest = Nest {
                header: self.nest(header),
                suspects: Sites::new(),
                refusal: Refusal::TooCostly,
            };
            if !regions.is_withdrawn(region) {
                nest.refusal = Refusal::NoGain;
                nest.suspects.extend(candidate.suspects.iter().map(|&site| self.original(site)));
                context.remark(|| {
                    let copies = counted(candidate.copies, "time");
                    let message =
                        format!("the loop is unrolled {copies}, so that an allocation can go");
                    Remark::new(Outcome::Done, "unrolled", editor.first_inst(header), message)
                        .blaming([nest.suspects[0]])
                });
            }
            self.nests.push(nest);
        }
    }

    /// Puts a chain of copies in front of the loop.
    fn copy_trips(
        &mut self,
        editor: &mut Editor<'_>,
        regions: &mut Regions,
        region: Region,
        view: LoopView<'_>,
        Candidate { copies, blocks, .. }: &Candidate,
    ) {
        let (header, share) = (view.header(), view.first_trip_share(editor));
        let nest = self.nest(header);
        let insts = blocks.iter().flat_map(|&block| editor.insts(block));
        let sites: Sites = insts.filter(|&inst| matches!(editor.op(inst), Op::New(_))).collect();
        let mut next_trip = header;
        for _ in 0..*copies {
            let copier = regions.copy(editor, region, blocks, share);
            let this_trip = copier.block(header);
            let leaving = blocks.iter().flat_map(|&block| editor.edges(copier.block(block)));
            let onward: SmallVec<[Edge; 4]> =
                leaving.copied().filter(|&edge| editor.target(edge) == this_trip).collect();
            onward.into_iter().for_each(|edge| editor.redirect(edge, next_trip));
            next_trip = this_trip;

            self.nest_of.extend(blocks.iter().map(|&block| (copier.block(block), nest)));
            for &site in &sites {
                let object = copier.value(editor, editor.result(site).expect("`new` has a result"));
                let copy = editor.defining_inst(object).expect("a `new` made it");
                self.original_of.insert(copy, self.original(site));
            }
        }
        view.edges(false).for_each(|(edge, _)| editor.redirect(edge, next_trip));
    }

    /// The headers of the nests that help: in the trial, every copy of one of their suspects is
    /// allocated on fewer paths than the original.
    fn helpful_nests(
        &self,
        editor: &Editor<'_>,
        context: &mut Context,
        trial: &[(Inst, Remains)],
    ) -> FxHashSet<Block> {
        let mut after = FxHashMap::<Inst, Remains>::default();
        for &(site, remains) in trial {
            let worst = after.entry(self.original(site)).or_insert(remains);
            *worst = remains.max(*worst);
        }
        after.retain(|_, remains| *remains != Remains::Always);
        let may_help = |nest: &&Nest| nest.suspects.iter().any(|site| after.contains_key(site));
        if !self.nests.iter().any(|nest| may_help(&nest)) {
            return FxHashSet::default();
        }
        let before: FxHashMap<Inst, Remains> =
            context.on_copy(editor, objects::forecast).into_iter().collect();
        let gains = |site: &Inst| {
            after.get(site).zip(before.get(site)).is_some_and(|(after, before)| after < before)
        };
        self.nests
            .iter()
            .filter(|nest| nest.suspects.iter().any(gains))
            .map(|nest| nest.header)
            .collect()
    }
}
