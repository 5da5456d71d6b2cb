//! The sparse solver: one state for each node of a dependency graph, and a worklist.
//!
//! The dense solver carries a state that covers every variable through every block. This one keeps
//! a small state for each value, or whatever else a node stands for, and visits a node only when its
//! state has risen. Time and memory follow the nodes that facts reach, not the size of the graph.

use std::collections::VecDeque;

use crate::ir::{Entity, SideTable, Store, entity};

/// A sparse dataflow problem over any graph. For the values of a function,
/// [`ForwardValues`](super::ForwardValues) and [`BackwardValues`](super::BackwardValues) are simpler.
///
/// Facts may travel either way, since [`transfer`](Self::transfer) names their receivers.
pub trait SparseAnalysis {
    /// What has a state.
    type Node: Entity;

    /// An element of the lattice.
    type State: Clone;

    /// The state of a node that no fact has reached.
    fn initial(&self, node: Self::Node) -> Self::State;

    /// Raises the `state` of `node` to its least upper bound with `other`, and says whether it rose.
    ///
    /// It obeys the laws of [`Lattice::join`](super::Lattice::join). It is a method of the analysis
    /// because an order may depend on more than the states, as that of types depends on the module.
    fn join(&self, node: Self::Node, state: &mut Self::State, other: &Self::State) -> bool;

    /// [Raises](SparseSolution::raise) the nodes that depend on `node`, and returns the number of
    /// steps that this took. It must be monotone.
    fn transfer(
        &mut self,
        node: Self::Node,
        solution: &mut SparseSolution<Self::Node, Self::State>,
    ) -> usize;
}

entity! {
    /// The storage of a node that has a state of its own.
    struct Cell "cell"
}

#[derive(Clone, Debug)]
struct CellData<N, S> {
    node: N,
    state: S,
    is_queued: bool,
}

/// The states of a [`SparseAnalysis`]. [Raise](Self::raise) the nodes at which facts start, then
/// [`solve`](Self::solve). More facts may be added and solved afterwards.
#[derive(Clone, Debug)]
pub struct SparseSolution<N: Entity, S> {
    cell_of: SideTable<N, Option<Cell>>,
    cells: Store<Cell, CellData<N, S>>,
    /// First in, first out, so that a node with many inputs waits for all of them to change.
    queue: VecDeque<Cell>,
}

impl<N: Entity, S> Default for SparseSolution<N, S> {
    fn default() -> Self {
        Self { cell_of: SideTable::new(), cells: Store::default(), queue: VecDeque::new() }
    }
}

impl<N: Entity, S: Clone> SparseSolution<N, S> {
    /// Puts every node back in its initial state, in time proportional to those that had left it.
    /// The memory is kept.
    pub fn clear(&mut self) {
        self.cells.iter().for_each(|cell| self.cell_of[cell.node] = None);
        self.cells.clear();
        self.queue.clear();
    }

    /// The state of `node`. `None` stands for its initial state.
    #[inline]
    pub fn get(&self, node: N) -> Option<&S> {
        self.cell_of[node].map(|cell| &self.cells[cell].state)
    }

    /// The nodes that have been raised or queued, with their states, in the order of that event.
    pub fn iter(&self) -> impl Iterator<Item = (N, &S)> {
        self.cells.iter().map(|cell| (cell.node, &cell.state))
    }

    /// Joins `state` into that of `node`. If that rises, it queues the node and returns true.
    #[inline(always)]
    pub fn raise<A>(&mut self, analysis: &A, node: N, state: &S) -> bool
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        self.join_cell(analysis, node, state).map(|cell| self.enqueue_cell(cell)).is_some()
    }

    /// Joins `state` into that of `node` and queues nothing, for an analysis whose transfer function
    /// computes the node's own state and then [queues](Self::enqueue) the nodes that read it.
    pub fn update<A>(&mut self, analysis: &A, node: N, state: &S) -> bool
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        self.join_cell(analysis, node, state).is_some()
    }

    /// Has the solver visit `node` although its state has not risen.
    #[inline]
    pub fn enqueue<A>(&mut self, analysis: &A, node: N)
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        let cell = self.cell_of[node].unwrap_or_else(|| self.add(node, analysis.initial(node)));
        self.enqueue_cell(cell);
    }

    /// Visits queued nodes until none is left, and returns true.
    ///
    /// `may_work` is told the steps of each visit. Once it says no, this returns false, and the
    /// states are below the fixpoint: they prove nothing until a later call has finished.
    #[inline]
    #[must_use]
    pub fn solve<A>(&mut self, analysis: &mut A, mut may_work: impl FnMut(usize) -> bool) -> bool
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        while let Some(cell) = self.queue.pop_front() {
            let cell = &mut self.cells[cell];
            cell.is_queued = false;
            if !may_work(analysis.transfer(cell.node, self)) {
                return false;
            }
        }
        true
    }

    /// Gives a first state to a node that has none, in place of its initial state.
    #[inline]
    pub(super) fn start_at(&mut self, node: N, state: S) {
        self.add(node, state);
    }

    /// Returns the node's cell if its state rose.
    #[inline(always)]
    fn join_cell<A>(&mut self, analysis: &A, node: N, other: &S) -> Option<Cell>
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        if let Some(cell) = self.cell_of[node] {
            return analysis.join(node, &mut self.cells[cell].state, other).then_some(cell);
        }
        let mut state = analysis.initial(node);
        analysis.join(node, &mut state, other).then(|| self.add(node, state))
    }

    #[inline]
    fn add(&mut self, node: N, state: S) -> Cell {
        *self.cell_of[node].insert(self.cells.add(CellData { node, state, is_queued: false }))
    }

    #[inline]
    fn enqueue_cell(&mut self, cell: Cell) {
        if !std::mem::replace(&mut self.cells[cell].is_queued, true) {
            self.queue.push_back(cell);
        }
    }
}
