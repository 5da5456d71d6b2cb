//! The two dense dataflow problems from which a block picks what is pending in it.

use super::ControlFlow;
use super::cells::Cells;
use super::deferral::Deferral;
use super::effects::{Effects, LoopEffect};
use crate::dataflow::{Analysis, Direction, Edge, Lattice, Solution};
use crate::ir::Block;

/// What may happen to each cell before it is overwritten. Each set lies within the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Future {
    /// Something uses its contents.
    pub(super) live: Cells,
    /// An operation reads it from memory.
    read: Cells,
    /// An operation reads it from memory before control leaves the innermost loop.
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

/// What has happened to each cell, if every store waits for its first reader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Past {
    /// On every path the slot is not dead, and has this cell's format.
    pub(super) loadable: Cells,
    /// On every path a value has the cell's contents.
    pub(super) known: Cells,
    pub(super) deferral: Deferral,
}

impl Past {
    const UNREACHED: Self =
        Self { loadable: Cells::ALL, known: Cells::ALL, deferral: Deferral::UNREACHED };
}

impl Lattice for Past {
    #[inline]
    fn join(&mut self, other: &Self) -> bool {
        let old = (self.loadable, self.known);
        self.loadable &= other.loadable;
        self.known &= other.known;
        self.deferral.join(&other.deferral) | (old != (self.loadable, self.known))
    }
}

#[derive(Default)]
pub(super) struct Flow {
    future: Solution<Future>,
    past: Solution<Past>,
}

impl Flow {
    /// Says whether `may_work` let it finish.
    pub(super) fn solve(
        &mut self,
        control: ControlFlow<'_>,
        effects: &Effects,
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        let (cfg, order) = (control.cfg, control.dominators.order());
        self.future.compute_while(cfg, order, &Backward { control, effects }, &mut may_work)
            && self.past.compute_while(cfg, order, &Forward { control, effects }, may_work)
    }

    /// At the start of `block`.
    pub(super) fn future(&self, effects: &Effects, block: Block) -> Future {
        self.future.inflow(block).before(effects, block)
    }

    /// At the start of `block`.
    pub(super) fn past(&self, block: Block) -> &Past {
        self.past.inflow(block)
    }
}

impl Future {
    /// The state at the start of a block, given this state at its end.
    #[inline]
    fn before(self, effects: &Effects, block: Block) -> Self {
        let effect = &effects.blocks[block];
        Self {
            live: self.live & !effect.overwritten | effect.used,
            read: self.read & !effect.overwritten | effect.read,
            read_in_loop: self.read_in_loop & !effect.overwritten | effect.read,
        }
    }
}

struct Backward<'a> {
    control: ControlFlow<'a>,
    effects: &'a Effects,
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
        *state = state.before(self.effects, block);
    }

    #[inline]
    fn transfer_edge(&self, edge: Edge<Block>, state: &mut Future) {
        let loops = self.control.loops;
        match loops.innermost(edge.source()) {
            None => state.read_in_loop = state.read,
            Some(around) if !loops.contains(around, edge.target()) => {
                state.read_in_loop = Cells::NONE
            }
            Some(around) if loops.innermost(edge.target()) != Some(around) => {
                state.read_in_loop = state.read & self.effects.loops[around].touched.reads;
            }
            Some(_) => {}
        }
    }
}

struct Forward<'a> {
    control: ControlFlow<'a>,
    effects: &'a Effects,
}

impl Analysis for Forward<'_> {
    type Node = Block;
    type Step = Block;
    type State = Past;

    const DIRECTION: Direction = Direction::Forward;

    fn bottom(&self) -> Past {
        Past::UNREACHED
    }

    fn boundary(&self, _entry: Block, state: &mut Past) {
        *state = Past {
            loadable: self.effects.loadable_on_entry,
            known: Cells::NONE,
            deferral: Deferral::on_one_path(Cells::NONE),
        };
    }

    fn steps(&self, block: Block) -> impl DoubleEndedIterator<Item = Block> {
        std::iter::once(block)
    }

    #[inline]
    fn transfer(&self, block: Block, state: &mut Past) {
        let effect = &self.effects.blocks[block];
        state.loadable = effect.loadable.apply(state.loadable);
        state.known = effect.known.apply(state.known);
        state.deferral = state.deferral.after(effect.pending.removes, effect.pending.adds);
    }

    /// An edge into a loop can load or store once, to suit the loop. So a cell that the loop loads
    /// counts as known, and the back edges decide the deferral of one that it stores to.
    #[inline]
    fn transfer_edge(&self, edge: Edge<Block>, state: &mut Past) {
        let loops = self.control.loops;
        if let Some(entered) = loops.headed_by(edge.target())
            && !loops.contains(entered, edge.source())
        {
            let LoopEffect { touched, unread_outside, .. } = self.effects.loops[entered];
            state.known |= state.loadable & touched.gets;
            state.deferral = (state.deferral)
                .disregarding(touched.puts & state.loadable, touched.puts & !unread_outside);
        }
    }
}

#[cfg(test)]
#[test]
fn both_states_obey_the_lattice_laws() {
    use crate::testing::{Random, assert_laws};
    let future = |random: &mut Random| {
        let [live, read, read_in_loop] = std::array::from_fn(|_| Cells::random(random));
        Future { live, read, read_in_loop }
    };
    assert_laws(Future::default(), future, Future::join);
    let past = |random: &mut Random| {
        let [loadable, known, pending] = std::array::from_fn(|_| Cells::random(random));
        Past { loadable, known, deferral: Deferral::on_one_path(pending) }
    };
    assert_laws(Past::UNREACHED, past, Past::join);
}
