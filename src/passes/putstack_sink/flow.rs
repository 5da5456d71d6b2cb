//! The two dataflow problems from which a block picks what is pending in it.

use super::Shape;
use super::accesses::Accesses;
use super::cells::Cells;
use super::summaries::LoopSummary;
use crate::dataflow::{Analysis, Direction, Edge, Lattice, Solution};
use crate::ir::Block;

/// What may happen to each cell before it is overwritten. Each set lies within the one before.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Future {
    /// Something uses its contents.
    pub(super) live: Cells,
    /// An operation reads it from memory.
    pub(super) read: Cells,
    /// One does before control leaves the innermost loop.
    pub(super) read_in_loop: Cells,
}

impl Lattice for Future {
    #[inline]
    fn join(&mut self, other: &Self) -> bool {
        let joined = Self {
            live: self.live | other.live,
            read: self.read | other.read,
            read_in_loop: self.read_in_loop | other.read_in_loop,
        };
        std::mem::replace(self, joined) != joined
    }
}

/// What has happened to each cell. At a loop header, a cell that the loop stores to is dirty by
/// what the retreating edges bring, and one that it reads is known if it can be loaded beforehand.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Past {
    /// On every path the slot is not dead, and has this format.
    pub(super) loadable: Cells,
    /// On every path a value has its contents.
    pub(super) known: Cells,
    /// On every path, and on some path, it has been stored to and not read from memory since.
    pub(super) always_dirty: Cells,
    pub(super) maybe_dirty: Cells,
}

impl Lattice for Past {
    #[inline]
    fn join(&mut self, other: &Self) -> bool {
        let joined = Self {
            loadable: self.loadable & other.loadable,
            known: self.known & other.known,
            always_dirty: self.always_dirty & other.always_dirty,
            maybe_dirty: self.maybe_dirty | other.maybe_dirty,
        };
        std::mem::replace(self, joined) != joined
    }
}

#[derive(Default)]
pub(super) struct Flow {
    future: Solution<Future>,
    past: Solution<Past>,
}

impl Flow {
    /// Returns the number of visits to blocks.
    pub(super) fn solve(&mut self, shape: Shape<'_>, accesses: &Accesses) -> usize {
        self.future.compute(shape.cfg, shape.dominators.order(), &Backward { shape, accesses });
        self.past.compute(shape.cfg, shape.dominators.order(), &Forward { shape, accesses });
        self.future.visits() + self.past.visits()
    }

    /// At the start of `block`.
    pub(super) fn future(&self, shape: Shape<'_>, accesses: &Accesses, block: Block) -> Future {
        let mut future = *self.future.inflow(block);
        Backward { shape, accesses }.transfer(block, &mut future);
        future
    }

    /// At the start of `block`.
    pub(super) fn past(&self, block: Block) -> &Past {
        self.past.inflow(block)
    }
}

struct Backward<'a> {
    shape: Shape<'a>,
    accesses: &'a Accesses,
}

impl Analysis for Backward<'_> {
    type Node = Block;
    type Step = Block;
    type State = Future;

    const DIRECTION: Direction = Direction::Backward;

    fn bottom(&self) -> Future {
        Future::default()
    }

    fn steps(&self, block: Block) -> impl DoubleEndedIterator<Item = Block> {
        std::iter::once(block)
    }

    #[inline]
    fn transfer(&self, block: Block, state: &mut Future) {
        let summary = &self.accesses.blocks[block.index()];
        state.live = state.live & !summary.overwritten | summary.used;
        state.read = state.read & !summary.overwritten | summary.read;
        state.read_in_loop = state.read_in_loop & !summary.overwritten | summary.read;
    }

    #[inline]
    fn transfer_edge(&self, edge: Edge<Block>, state: &mut Future) {
        let loops = self.shape.loops;
        match loops.innermost(edge.source()) {
            None => state.read_in_loop = state.read,
            Some(around) if !loops.contains(around, edge.target()) => state.read_in_loop = 0,
            Some(around) if loops.innermost(edge.target()) != Some(around) => {
                state.read_in_loop = state.read & self.accesses.loops[around.index()].touched.reads;
            }
            Some(_) => {}
        }
    }
}

struct Forward<'a> {
    shape: Shape<'a>,
    accesses: &'a Accesses,
}

impl Analysis for Forward<'_> {
    type Node = Block;
    type Step = Block;
    type State = Past;

    const DIRECTION: Direction = Direction::Forward;

    fn bottom(&self) -> Past {
        Past { loadable: Cells::MAX, known: Cells::MAX, always_dirty: Cells::MAX, maybe_dirty: 0 }
    }

    fn boundary(&self, _entry: Block, state: &mut Past) {
        *state = Past {
            loadable: self.accesses.loadable_on_entry(),
            known: 0,
            always_dirty: 0,
            maybe_dirty: 0,
        };
    }

    fn steps(&self, block: Block) -> impl DoubleEndedIterator<Item = Block> {
        std::iter::once(block)
    }

    #[inline]
    fn transfer(&self, block: Block, state: &mut Past) {
        let summary = &self.accesses.blocks[block.index()];
        state.loadable = summary.loadable.apply(state.loadable);
        state.known = summary.known.apply(state.known);
        state.always_dirty = summary.dirty.apply(state.always_dirty);
        state.maybe_dirty = summary.dirty.apply(state.maybe_dirty);
    }

    #[inline]
    fn transfer_edge(&self, edge: Edge<Block>, state: &mut Past) {
        let loops = self.shape.loops;
        if let Some(entered) = loops.headed_by(edge.target())
            && !loops.contains(entered, edge.source())
        {
            let LoopSummary { touched, unread_outside, .. } = &self.accesses.loops[entered.index()];
            state.known |= state.loadable & touched.gets;
            state.always_dirty |= state.loadable & touched.puts;
            state.maybe_dirty &= !touched.puts | unread_outside;
        }
    }
}
