//! Finds the merges, block parameters or would-be ones, that only ever pass on one value.
//!
//! Take the graph in which each input points to its merge, and a root to every input that is not a
//! merge itself. A merge is redundant exactly when something other than the root dominates it there,
//! since all that flows into it has come through that. This also finds whole cycles of merges, as
//! nested and irreducible loops make, in one near-linear step.
//!
//! Most merges need none of that. Two different *origins*, inputs that are no merges, prove one
//! needed, and it is then an origin to those after it.

use super::Dominators;
use crate::dataflow::Graph;
use crate::tables::{ABSENT, Frugal, refill};

const ROOT: u32 = 0;
/// A merge that has no vertex yet. Such an origin is `ABSENT`.
const UNFED: u32 = ABSENT - 1;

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
    /// Starts over with these merges, and keys below `key_bound`.
    pub(super) fn reset(&mut self, key_bound: usize, merges: impl Iterator<Item = usize>) {
        refill(&mut self.vertex_of, key_bound, ABSENT);
        self.graph.links.clear();
        self.graph.vertices.clear();
        self.graph.add_vertex(ABSENT);
        merges.for_each(|key| self.vertex_of[key] = UNFED);
    }

    /// It may be asked only until the first [`feed`](Self::feed).
    #[inline]
    pub(super) fn is_origin(&self, key: usize) -> bool {
        self.vertex_of[key] == ABSENT
    }

    /// Makes a merge an origin if its inputs prove it needed, and says whether. Any other merge
    /// must be fed, once all have had their turn here.
    #[inline]
    pub(super) fn settle(&mut self, merge: usize, inputs: impl Iterator<Item = usize>) -> bool {
        let mut origins = inputs.filter(|&input| self.is_origin(input));
        let is_needed = origins.next().is_some_and(|first| origins.any(|other| other != first));
        if is_needed {
            self.vertex_of[merge] = ABSENT;
        }
        is_needed
    }

    #[inline]
    pub(super) fn feed(&mut self, input: usize, merge: usize) {
        let (input, merge) = (self.vertex(input), self.vertex(merge));
        self.graph.link(input, merge);
    }

    #[inline]
    fn vertex(&mut self, key: usize) -> u32 {
        let old = self.vertex_of[key];
        if old >= UNFED {
            self.vertex_of[key] = self.graph.add_vertex(key as u32);
        }
        if old == ABSENT {
            self.graph.link(ROOT, self.vertex_of[key]);
        }
        self.vertex_of[key]
    }

    /// The origins that feed a merge.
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
        self.vertices.add(Vertex { key, leaving: ABSENT, entering: ABSENT }) as u32
    }

    #[inline]
    fn link(&mut self, source: u32, target: u32) {
        let link = self.links.len() as u32;
        let next_leaving = std::mem::replace(&mut self.vertices[source as usize].leaving, link);
        let next_entering = std::mem::replace(&mut self.vertices[target as usize].entering, link);
        self.links.add(Link { source, target, next_leaving, next_entering });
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
