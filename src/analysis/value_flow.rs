//! Finds the redundant merges: block parameters, present or planned, that only ever hold one value.
//!
//! Take the graph in which each input points to its merge, and a root to every input that is not a
//! merge itself. A merge is redundant exactly when something other than the root dominates it there,
//! since all that flows into it has come through that. This also finds whole cycles of merges, as
//! nested and irreducible loops make, in one near-linear step.
//!
//! Most merges stay out of that graph. An input that is not a merge is an *origin*. A merge with two
//! different origins among its inputs is needed, and then counts as an origin itself.

use super::Dominators;
use crate::dataflow::{Graph, Lists};
use crate::ir::{Entity, SideTable, Store, entity};

entity! {
    /// The root, or a key that takes part in the graph.
    struct Vertex "vertex"
}

/// The flow of values into merges. The caller names both by a dense index of its own, the *key*.
#[derive(Debug, Default)]
pub(super) struct ValueFlow {
    graph: FlowGraph,
    dominators: Dominators<Vertex>,
    /// Whether a key is a merge that is not yet proved needed. Every other key is an origin.
    is_open: SideTable<usize, bool>,
    vertex_of: SideTable<usize, Option<Vertex>>,
}

#[derive(Debug, Default)]
struct FlowGraph {
    /// The root comes first, and its key means nothing.
    keys: Store<Vertex, u32>,
    successors: Lists<Vertex, Vertex>,
    predecessors: Lists<Vertex, Vertex>,
}

impl ValueFlow {
    /// Starts over with these merges, and keys below `key_bound`.
    pub(super) fn reset(&mut self, key_bound: usize, merges: impl Iterator<Item = usize>) {
        self.is_open.reset(key_bound);
        merges.for_each(|key| self.is_open[key] = true);
        self.vertex_of.clear();
        self.graph.successors.clear();
        self.graph.predecessors.clear();
        self.graph.keys.clear();
        self.graph.keys.add(0);
    }

    #[inline]
    pub(super) fn is_origin(&self, key: usize) -> bool {
        !self.is_open[key]
    }

    /// Makes a merge an origin if its inputs prove it needed, and says whether they do. Once every
    /// merge has been through this, those that are still open must be [fed](Self::feed).
    #[inline]
    pub(super) fn settle(&mut self, merge: usize, inputs: impl Iterator<Item = usize>) -> bool {
        let mut origins = inputs.filter(|&input| self.is_origin(input));
        let is_needed = origins.next().is_some_and(|first| origins.any(|other| other != first));
        if is_needed {
            self.is_open[merge] = false;
        }
        is_needed
    }

    /// Adds the edge from an input to an open merge.
    #[inline]
    pub(super) fn feed(&mut self, input: usize, merge: usize) {
        let (input, merge) = (self.vertex(input), self.vertex(merge));
        self.graph.link(input, merge);
    }

    #[inline]
    fn vertex(&mut self, key: usize) -> Vertex {
        self.vertex_of[key].unwrap_or_else(|| {
            let vertex = self.graph.keys.add(key as u32);
            if self.is_origin(key) {
                self.graph.link(self.graph.entry(), vertex);
            }
            *self.vertex_of[key].insert(vertex)
        })
    }

    /// The origins that feed a merge.
    pub(super) fn origins(&self) -> impl Iterator<Item = usize> {
        self.graph.successors(self.graph.entry()).map(|vertex| self.graph.key(vertex))
    }

    /// The merges that `input` feeds.
    pub(super) fn fed_by(&self, input: usize) -> impl Iterator<Item = usize> {
        let vertex = self.vertex_of[input].expect("it has been fed, or has fed a merge");
        self.graph.successors(vertex).map(|vertex| self.graph.key(vertex))
    }

    /// Each redundant merge with what it passes on. If that is redundant too, it has come earlier.
    pub(super) fn redundant(&mut self) -> impl Iterator<Item = (usize, usize)> {
        self.dominators.compute(&self.graph);
        self.dominators.preorder().iter().filter_map(|&vertex| {
            let source = self.dominators.immediate_dominator(vertex)?;
            (source != self.graph.entry()).then(|| (self.graph.key(vertex), self.graph.key(source)))
        })
    }

    /// As of the last call of [`redundant`](Self::redundant).
    pub(super) fn is_redundant(&self, merge: usize) -> bool {
        self.vertex_of[merge].is_some_and(|vertex| self.dominators.depth(vertex) > 1)
    }
}

impl FlowGraph {
    fn key(&self, vertex: Vertex) -> usize {
        self.keys[vertex] as usize
    }

    #[inline]
    fn link(&mut self, source: Vertex, target: Vertex) {
        self.successors.push(source, target);
        self.predecessors.push(target, source);
    }
}

impl Graph for FlowGraph {
    type Node = Vertex;

    fn node_count(&self) -> usize {
        self.keys.len()
    }

    fn entry(&self) -> Vertex {
        Vertex::from_index(0)
    }

    fn successors(&self, vertex: Vertex) -> impl Iterator<Item = Vertex> {
        self.successors.get(vertex)
    }

    fn predecessors(&self, vertex: Vertex) -> impl Iterator<Item = Vertex> {
        self.predecessors.get(vertex)
    }
}
