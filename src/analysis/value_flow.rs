//! Finds the merges, block parameters or would-be ones, that only ever pass on one value.
//!
//! Take the graph in which each input points to its merge, and a root to every input that is not a
//! merge itself. A merge is redundant exactly when something other than the root dominates it there,
//! since all that flows into it has come through that. This also finds whole cycles of merges, as
//! nested and irreducible loops make, in one near-linear step.

use super::Dominators;
use crate::dataflow::{ABSENT, Graph, refill};

const ROOT: u32 = 0;

/// The flow of values into merges. The caller names both by a dense index of its own, the *key*.
#[derive(Debug, Default)]
pub(super) struct ValueFlow {
    graph: FlowGraph,
    dominators: Dominators<u32>,
    /// By key.
    vertex_of: Vec<u32>,
}

#[derive(Debug, Default)]
struct FlowGraph {
    vertices: Vec<Vertex>,
    links: Vec<Link>,
}

#[derive(Debug)]
struct Vertex {
    key: u32,
    /// The heads of two lists of links.
    leaving: u32,
    entering: u32,
}

#[derive(Debug)]
struct Link {
    source: u32,
    target: u32,
    next_leaving: u32,
    next_entering: u32,
}

impl ValueFlow {
    /// Starts over with these merges, and keys below `key_bound`. Says whether there are any.
    pub(super) fn reset(&mut self, key_bound: usize, merges: impl Iterator<Item = usize>) -> bool {
        refill(&mut self.vertex_of, key_bound, ABSENT);
        self.graph.links.clear();
        self.graph.vertices.clear();
        self.graph.add_vertex(ABSENT);
        merges.for_each(|key| self.vertex_of[key] = self.graph.add_vertex(key as u32));
        self.graph.vertices.len() > 1
    }

    #[inline]
    pub(super) fn feed(&mut self, input: usize, merge: usize) {
        if self.vertex_of[input] == ABSENT {
            self.vertex_of[input] = self.graph.add_vertex(input as u32);
            self.graph.link(ROOT, self.vertex_of[input]);
        }
        self.graph.link(self.vertex_of[input], self.vertex_of[merge]);
    }

    /// The inputs that are not merges.
    pub(super) fn origins(&self) -> impl Iterator<Item = usize> {
        self.graph.successors(ROOT).map(|vertex| self.graph.key(vertex))
    }

    /// The merges that `input` feeds.
    pub(super) fn fed_by(&self, input: usize) -> impl Iterator<Item = usize> {
        self.graph.successors(self.vertex_of[input]).map(|vertex| self.graph.key(vertex))
    }

    /// Each redundant merge with what it passes on. If that is redundant too, it has come earlier.
    pub(super) fn redundant(&mut self) -> impl Iterator<Item = (usize, usize)> {
        self.dominators.compute(&self.graph);
        self.dominators.preorder().iter().filter_map(|&vertex| {
            let source =
                self.dominators.immediate_dominator(vertex).filter(|&source| source != ROOT)?;
            Some((self.graph.key(vertex), self.graph.key(source)))
        })
    }

    /// As of the last call of [`redundant`](Self::redundant).
    pub(super) fn is_redundant(&self, merge: usize) -> bool {
        self.dominators.depth(self.vertex_of[merge]) > 1
    }
}

impl FlowGraph {
    fn key(&self, vertex: u32) -> usize {
        self.vertices[vertex as usize].key as usize
    }

    #[inline]
    fn add_vertex(&mut self, key: u32) -> u32 {
        self.vertices.push(Vertex { key, leaving: ABSENT, entering: ABSENT });
        self.vertices.len() as u32 - 1
    }

    #[inline]
    fn link(&mut self, source: u32, target: u32) {
        let link = self.links.len() as u32;
        let next_leaving = std::mem::replace(&mut self.vertices[source as usize].leaving, link);
        let next_entering = std::mem::replace(&mut self.vertices[target as usize].entering, link);
        self.links.push(Link { source, target, next_leaving, next_entering });
    }
}

impl Graph for FlowGraph {
    type Node = u32;

    fn node_count(&self) -> usize {
        self.vertices.len()
    }

    fn entry(&self) -> u32 {
        ROOT
    }

    fn successors(&self, vertex: u32) -> impl Iterator<Item = u32> {
        let first = self.links.get(self.vertices[vertex as usize].leaving as usize);
        std::iter::successors(first, |link| self.links.get(link.next_leaving as usize))
            .map(|link| link.target)
    }

    fn predecessors(&self, vertex: u32) -> impl Iterator<Item = u32> {
        let first = self.links.get(self.vertices[vertex as usize].entering as usize);
        std::iter::successors(first, |link| self.links.get(link.next_entering as usize))
            .map(|link| link.source)
    }
}
