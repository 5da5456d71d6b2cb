//! Where stores are delayed, and where they are made instead.
//!
//! | Problem | Direction | A location is in the set if |
//! |---|---|---|
//! | pending | forward | on every path it has been stored to, and not observed since |
//! | live | backward | on some path it is observed, or the function is left, before it is stored to |
//! | overwritten | backward | on some path it stays pending until it is stored to again, or is no longer live |
//!
//! A store waits wherever it is pending and overwritten. So at a merge it waits on all the incoming
//! edges or on none. Where it stops waiting it is made, if it is live.
//!
//! A *flagged* location is pending if that is so on some path. A flag then tells at run time whether a store waits.

use super::locations::{Location, Locations, Set, Step};
use crate::dataflow::{self, Analysis, Direction, Lattice, Solution};
use crate::ir::{Block, Edge, Editor, Inst, SideTable};
use crate::passes::Context;

#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    /// This store is not made where it stands.
    Delayed(Inst),
    /// The latest value is stored on this edge.
    Edge(Edge),
    /// The latest value is stored if this guard or check fails.
    Exit(Inst),
    /// The [probe](super::probes) with this test passes if a store waits.
    Probe(Inst),
    /// No store waits at the end of this block, though one may in a successor.
    Idle(Block),
}

/// How far each location's stores may be delayed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Reach {
    pub(super) flagged: Set,
    pub(super) stopped_by_exits: Set,
}

impl Place {
    pub(super) fn delayed(self) -> Option<Inst> {
        if let Place::Delayed(store) = self { Some(store) } else { None }
    }
}

/// The locations of which something is true on some path.
impl Lattice for Set {
    #[inline]
    fn join(&mut self, other: &Self) -> bool {
        std::mem::replace(self, *self | *other) != *self
    }
}

#[derive(Clone, Copy)]
struct Steps<'a> {
    locations: &'a Locations,
    stopped_by_exits: Set,
}

impl Steps<'_> {
    /// The transfer function of a step, in either direction: removes the locations that it
    /// observes, and adds the one that it stores to.
    #[inline]
    fn cross(self, step: &Step, waiting: Set) -> Set {
        let observed = if step.is_exit { self.stopped_by_exits } else { step.observed };
        waiting & !observed | step.stored.into_iter().collect()
    }
}

/// The solver joins paths by union, which suits a flagged location: it is pending if that is so on
/// some path. Any other must be pending on every path, so its bit is inverted and means *not*
/// pending.
struct Pending<'a> {
    steps: Steps<'a>,
    flagged: Set,
}

impl Pending<'_> {
    /// Turns a state into the locations that are pending, and back.
    #[inline]
    fn flip(&self, set: Set) -> Set {
        set & self.flagged | !set & !self.flagged
    }

    fn at_start(&self, solution: &Solution<Set>, block: Block) -> Set {
        self.flip(*solution.inflow(block))
    }
}

impl Analysis for Pending<'_> {
    type Node = Block;
    type Step = usize;
    type State = Set;

    const DIRECTION: Direction = Direction::Forward;

    fn bottom(&self) -> Set {
        Set::NONE
    }

    fn boundary(&self, _: Block, state: &mut Set) {
        *state = self.flip(Set::NONE);
    }

    fn steps(&self, block: Block) -> impl DoubleEndedIterator<Item = usize> {
        self.steps.locations.run(block)
    }

    fn transfer(&self, step: usize, state: &mut Set) {
        *state = self.flip(self.steps.cross(&self.steps.locations.steps[step], self.flip(*state)));
    }

    fn transfer_edge(&self, edge: dataflow::Edge<Block>, state: &mut Set) {
        *state = self.flip(self.flip(*state) & !self.steps.locations.defined_in(edge.target()));
    }
}

struct Live<'a>(&'a Locations);

impl Live<'_> {
    fn at_start(&self, solution: &Solution<Set>, block: Block) -> Set {
        let mut live = *solution.inflow(block);
        self.transfer_node(block, &mut live);
        live | self.0.defined_in(block)
    }
}

impl Analysis for Live<'_> {
    type Node = Block;
    type Step = usize;
    type State = Set;

    const DIRECTION: Direction = Direction::Backward;

    fn bottom(&self) -> Set {
        Set::NONE
    }

    fn boundary(&self, _: Block, state: &mut Set) {
        *state = Set::ALL;
    }

    fn steps(&self, block: Block) -> impl DoubleEndedIterator<Item = usize> {
        self.0.run(block)
    }

    fn transfer(&self, step: usize, state: &mut Set) {
        let every_exit_observes = Steps { locations: self.0, stopped_by_exits: Set::ALL };
        let step = &self.0.steps[step];
        *state = !every_exit_observes.cross(step, !*state) | step.probed.into_iter().collect();
    }

    fn transfer_edge(&self, edge: dataflow::Edge<Block>, state: &mut Set) {
        *state |= self.0.defined_in(edge.target());
    }
}

struct Overwritten<'a> {
    steps: Steps<'a>,
    pending: &'a SideTable<Block, Set>,
    live: &'a SideTable<Block, Set>,
}

impl Analysis for Overwritten<'_> {
    type Node = Block;
    type Step = usize;
    type State = Set;

    const DIRECTION: Direction = Direction::Backward;

    fn bottom(&self) -> Set {
        Set::NONE
    }

    fn steps(&self, block: Block) -> impl DoubleEndedIterator<Item = usize> {
        self.steps.locations.run(block)
    }

    fn transfer(&self, step: usize, state: &mut Set) {
        *state = self.steps.cross(&self.steps.locations.steps[step], *state);
    }

    fn transfer_edge(&self, edge: dataflow::Edge<Block>, state: &mut Set) {
        *state = *state & self.pending[edge.target()] | !self.live[edge.target()];
    }
}

#[derive(Default)]
pub(super) struct Flow {
    /// The solver's memory, which the three problems use in turn.
    solution: Solution<Set>,
    /// The locations that are pending at the start of each block.
    pending: SideTable<Block, Set>,
    /// The locations that are live at the start of each block.
    live: SideTable<Block, Set>,
    /// For each step, the locations that may be overwritten after it.
    after_step: Vec<Set>,
    /// The locations that wait at the start of each block.
    waiting: SideTable<Block, Set>,
    /// Block by block, and in order within each.
    pub(super) places: Vec<(Location, Place)>,
}

impl Flow {
    /// Finds where each location is live. Says whether the budget has lasted.
    pub(super) fn find_live(
        &mut self,
        editor: &Editor<'_>,
        context: &mut Context,
        locations: &Locations,
    ) -> bool {
        let (cfg, order, live) = (context.cfg(editor), context.order(editor), Live(locations));
        if !self.solution.compute_while(&*cfg, &order, &live, |count| context.work(count)) {
            return false;
        }
        for &block in order.reverse_postorder() {
            self.live[block] = live.at_start(&self.solution, block);
        }
        true
    }

    /// Finds the places, after [`find_live`](Self::find_live). Says whether the budget has lasted.
    pub(super) fn find_places(
        &mut self,
        editor: &Editor<'_>,
        context: &mut Context,
        locations: &Locations,
        Reach { flagged, stopped_by_exits }: Reach,
    ) -> bool {
        let (cfg, order) = (context.cfg(editor), context.order(editor));
        let (steps, mut may_work) =
            (Steps { locations, stopped_by_exits }, |count| context.work(count));
        self.places.clear();
        let pending = Pending { steps, flagged };
        if !self.solution.compute_while(&*cfg, &order, &pending, &mut may_work) {
            return false;
        }
        for &block in order.reverse_postorder() {
            self.pending[block] = pending.at_start(&self.solution, block);
        }
        let overwritten = Overwritten { steps, pending: &self.pending, live: &self.live };
        if !self.solution.compute_while(&*cfg, &order, &overwritten, may_work) {
            return false;
        }
        self.after_step.resize(locations.steps.len(), Set::NONE);
        self.waiting.reset(editor.block_bound());
        for &block in order.reverse_postorder() {
            let mut overwritten = *self.solution.inflow(block);
            for index in locations.run(block).rev() {
                self.after_step[index] = overwritten;
                overwritten = steps.cross(&locations.steps[index], overwritten);
            }
            self.waiting[block] = overwritten & self.pending[block];
        }
        order.reverse_postorder().iter().all(|&block| {
            let before = self.places.len();
            self.list_places(editor, steps, block);
            context.work(self.places.len() - before)
        })
    }

    fn list_places(&mut self, editor: &Editor<'_>, steps: Steps<'_>, block: Block) {
        let mut waiting = self.waiting[block];
        for index in steps.locations.run(block) {
            let step = &steps.locations.steps[index];
            waiting = steps.cross(step, waiting) & self.after_step[index];
            let probed = waiting & step.probed.into_iter().collect();
            if step.is_exit {
                // A probe fails only if no store to its location waits.
                self.places
                    .extend((waiting & !probed).iter().map(|it| (it, Place::Exit(step.inst))));
            }
            self.places.extend(probed.iter().map(|it| (it, Place::Probe(step.inst))));
            let delayed = step.stored.filter(|&it| waiting.has(it));
            self.places.extend(delayed.map(|it| (it, Place::Delayed(step.inst))));
        }
        let mut awaited = Set::NONE;
        for &edge in editor.edges(block) {
            let target = editor.target(edge);
            awaited |= self.waiting[target];
            let ending = waiting & !self.waiting[target] & self.live[target];
            self.places.extend(ending.iter().map(|it| (it, Place::Edge(edge))));
        }
        self.places.extend((awaited & !waiting).iter().map(|it| (it, Place::Idle(block))));
    }
}
