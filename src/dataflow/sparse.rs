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
    struct Entry "entry"
}

#[derive(Clone, Debug)]
struct EntryData<N, S> {
    node: N,
    state: S,
    is_queued: bool,
}

/// The states of a [`SparseAnalysis`]. [Raise](Self::raise) the nodes at which facts start, then
/// [`solve`](Self::solve). More facts may be added and solved afterwards.
#[derive(Clone, Debug)]
pub struct SparseSolution<N: Entity, S> {
    entry_of: SideTable<N, Option<Entry>>,
    entries: Store<Entry, EntryData<N, S>>,
    /// First in, first out, so that a node with many inputs waits for all of them to change.
    queue: VecDeque<Entry>,
}

impl<N: Entity, S> Default for SparseSolution<N, S> {
    fn default() -> Self {
        Self { entry_of: SideTable::new(), entries: Store::default(), queue: VecDeque::new() }
    }
}

impl<N: Entity, S: Clone> SparseSolution<N, S> {
    /// Puts every node back in its initial state, in time proportional to those that had left it.
    /// The memory is kept.
    pub fn clear(&mut self) {
        self.entries.iter().for_each(|entry| self.entry_of[entry.node] = None);
        self.entries.clear();
        self.queue.clear();
    }

    /// The state of `node`. `None` stands for its initial state.
    #[inline]
    pub fn get(&self, node: N) -> Option<&S> {
        self.entry_of[node].map(|entry| &self.entries[entry].state)
    }

    /// The nodes that have been raised or queued, with their states, in the order of that event.
    pub fn iter(&self) -> impl Iterator<Item = (N, &S)> {
        self.entries.iter().map(|entry| (entry.node, &entry.state))
    }

    /// Joins `state` into that of `node`. If that rises, it queues the node and returns true.
    #[inline(always)]
    pub fn raise<A>(&mut self, analysis: &A, node: N, state: &S) -> bool
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        self.join_entry(analysis, node, state).map(|entry| self.enqueue_entry(entry)).is_some()
    }

    /// Joins `state` into that of `node` and queues nothing, for an analysis whose transfer function
    /// computes the node's own state and then [queues](Self::enqueue) the nodes that read it.
    pub fn update<A>(&mut self, analysis: &A, node: N, state: &S) -> bool
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        self.join_entry(analysis, node, state).is_some()
    }

    /// Has the solver visit `node` although its state has not risen.
    #[inline]
    pub fn enqueue<A>(&mut self, analysis: &A, node: N)
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        let entry = self.entry_of[node].unwrap_or_else(|| self.add(node, analysis.initial(node)));
        self.enqueue_entry(entry);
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
        while let Some(entry) = self.queue.pop_front() {
            let entry = &mut self.entries[entry];
            entry.is_queued = false;
            if !may_work(analysis.transfer(entry.node, self)) {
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

    /// Returns the node's entry if its state rose.
    #[inline(always)]
    fn join_entry<A>(&mut self, analysis: &A, node: N, other: &S) -> Option<Entry>
    where
        A: SparseAnalysis<Node = N, State = S>,
    {
        if let Some(entry) = self.entry_of[node] {
            return analysis.join(node, &mut self.entries[entry].state, other).then_some(entry);
        }
        let mut state = analysis.initial(node);
        analysis.join(node, &mut state, other).then(|| self.add(node, state))
    }

    #[inline]
    fn add(&mut self, node: N, state: S) -> Entry {
        *self.entry_of[node].insert(self.entries.add(EntryData { node, state, is_queued: false }))
    }

    #[inline]
    fn enqueue_entry(&mut self, entry: Entry) {
        if !std::mem::replace(&mut self.entries[entry].is_queued, true) {
            self.queue.push_back(entry);
        }
    }
}
