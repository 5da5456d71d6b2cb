//! The dominator tree, by the Semi-NCA algorithm.

use std::ops::Range;

use crate::dataflow::{Graph, Node, Order};
use crate::tables::{ABSENT, refill};

/// The dominator tree of a graph, with constant-time queries.
///
/// An unreachable node is not in the tree: it dominates nothing, and nothing dominates it.
#[derive(Clone, Debug)]
pub struct Dominators<N> {
    order: Order<N>,
    /// By node.
    places: Vec<Place>,
    preorder: Vec<N>,
    /// By number in the depth-first search.
    vertices: Vec<Vertex>,
    path: Vec<u32>,
}

/// Where a node sits in the tree. Its subtree is `preorder[start..start + size]`.
#[derive(Clone, Copy, Debug)]
struct Place {
    parent: u32,
    start: u32,
    size: u32,
    depth: u32,
}

const UNREACHABLE: Place = Place { parent: ABSENT, start: ABSENT, size: 0, depth: 0 };

/// What Semi-NCA keeps per node, all as search numbers.
#[derive(Clone, Copy, Debug)]
struct Vertex {
    /// An ancestor in the search tree, moved up by path compression.
    ancestor: u32,
    /// The least semidominator from here up to, but without, `ancestor`.
    least: u32,
    /// The semidominator, and later the immediate dominator.
    dominator: u32,
    /// The size of the subtree, and later the start of the next child.
    extent: u32,
}

impl<N> Default for Dominators<N> {
    fn default() -> Self {
        Self {
            order: Order::default(),
            places: Vec::new(),
            preorder: Vec::new(),
            vertices: Vec::new(),
            path: Vec::new(),
        }
    }
}

impl<N: Node> Dominators<N> {
    /// The dominators of `graph`.
    pub fn new(graph: &impl Graph<Node = N>) -> Self {
        let mut dominators = Self::default();
        dominators.compute(graph);
        dominators
    }

    /// Replaces this with the dominators of `graph`, reusing its memory.
    pub fn compute(&mut self, graph: &impl Graph<Node = N>) {
        self.order.compute(graph);
        self.find_semidominators(graph);
        self.find_immediate_dominators();
        self.lay_out_tree(graph.node_count());
    }

    /// Frees the memory that only computing needs.
    pub(crate) fn shed_scratch(&mut self) {
        (self.vertices, self.path) = Default::default();
    }

    fn find_semidominators(&mut self, graph: &impl Graph<Node = N>) {
        let tree = self.order.search_tree();
        self.vertices.clear();
        self.vertices.extend(tree.iter().map(|&(_, parent)| Vertex {
            ancestor: parent,
            least: parent,
            dominator: parent,
            extent: 1,
        }));
        for (number, &(node, parent)) in tree.iter().enumerate().skip(1).rev() {
            let mut semi = parent;
            for predecessor in graph.predecessors(node) {
                let source = self.order.number(predecessor);
                if source <= number as u32 {
                    semi = semi.min(source);
                } else if source != ABSENT {
                    semi = semi.min(least_above(
                        &mut self.vertices,
                        &mut self.path,
                        source,
                        number as u32,
                    ));
                }
            }
            self.vertices[number].least = semi;
            self.vertices[number].dominator = semi;
        }
    }

    /// The immediate dominator is the nearest common ancestor of the parent and the semidominator.
    fn find_immediate_dominators(&mut self) {
        for (number, &(_, parent)) in self.order.search_tree().iter().enumerate().skip(1) {
            let semi = self.vertices[number].dominator;
            let mut candidate = parent;
            while candidate > semi {
                candidate = self.vertices[candidate as usize].dominator;
            }
            self.vertices[number].dominator = candidate;
        }
    }

    /// Gives each subtree a range, with no walk of the tree: a dominator comes first in any order.
    fn lay_out_tree(&mut self, node_count: usize) {
        refill(&mut self.places, node_count, UNREACHABLE);
        self.preorder.clear();
        self.preorder.extend_from_slice(self.order.reverse_postorder());
        for number in (1..self.vertices.len()).rev() {
            let Vertex { dominator, extent, .. } = self.vertices[number];
            self.vertices[dominator as usize].extent += extent;
        }
        for &node in self.order.reverse_postorder() {
            let number = self.order.number(node) as usize;
            let Vertex { dominator, extent: size, .. } = self.vertices[number];
            let mut place = Place { parent: ABSENT, start: 0, size, depth: 0 };
            if let Some(above) = self.vertices.get_mut(dominator as usize) {
                let parent = self.order.search_tree()[dominator as usize].0.index();
                let depth = self.places[parent].depth + 1;
                place = Place { parent: parent as u32, start: above.extent, size, depth };
                above.extent += size;
            }
            self.vertices[number].extent = place.start + 1;
            self.places[node.index()] = place;
            self.preorder[place.start as usize] = node;
        }
    }

    #[inline]
    fn place(&self, node: N) -> Place {
        self.places.get(node.index()).copied().unwrap_or(UNREACHABLE)
    }

    /// The depth-first order that the tree was built from.
    #[inline]
    pub fn order(&self) -> &Order<N> {
        &self.order
    }

    /// The parent of `node` in the tree. The entry and unreachable nodes have none.
    #[inline]
    pub fn immediate_dominator(&self, node: N) -> Option<N> {
        let parent = self.place(node).parent;
        (parent != ABSENT).then(|| N::from_index(parent as usize))
    }

    /// Whether every path from the entry to `node` passes `dominator`. A node dominates itself.
    #[inline]
    pub fn dominates(&self, dominator: N, node: N) -> bool {
        let above = self.place(dominator);
        self.place(node).start.wrapping_sub(above.start) < above.size
    }

    /// Whether `dominator` dominates `node` and is another node.
    #[inline]
    pub fn strictly_dominates(&self, dominator: N, node: N) -> bool {
        dominator != node && self.dominates(dominator, node)
    }

    /// The deepest node that dominates both, if both are reachable. Costs a step per level above `first`.
    pub fn common_dominator(&self, first: N, second: N) -> Option<N> {
        std::iter::successors(Some(first), |&node| self.immediate_dominator(node))
            .find(|&node| self.dominates(node, second))
    }

    /// How many nodes strictly dominate `node`.
    #[inline]
    pub fn depth(&self, node: N) -> usize {
        self.place(node).depth as usize
    }

    /// The nodes that `node` immediately dominates, in reverse postorder.
    pub fn children(&self, node: N) -> impl Iterator<Item = N> {
        let mut rest = self.subtree(node).get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let child = *rest.first()?;
            rest = &rest[self.place(child).size as usize..];
            Some(child)
        })
    }

    /// The reachable nodes in a preorder of the tree, with children in reverse postorder.
    #[inline]
    pub fn preorder(&self) -> &[N] {
        &self.preorder
    }

    /// The nodes that `node` dominates, itself first: a part of the [preorder](Self::preorder).
    #[inline]
    pub fn subtree(&self, node: N) -> &[N] {
        self.preorder.get(self.span(node)).unwrap_or_default()
    }

    /// Where the subtree of `node` lies in the preorder. Empty, and past the end, if it is unreachable.
    #[inline]
    pub(crate) fn span(&self, node: N) -> Range<usize> {
        let place = self.place(node);
        place.start as usize..place.start as usize + place.size as usize
    }
}

/// The least semidominator of `start` and its ancestors numbered above `limit`, compressing the path.
#[inline]
fn least_above(vertices: &mut [Vertex], path: &mut Vec<u32>, start: u32, limit: u32) -> u32 {
    let mut top = start;
    while vertices[top as usize].ancestor > limit {
        path.push(top);
        top = vertices[top as usize].ancestor;
    }
    let Vertex { ancestor, mut least, .. } = vertices[top as usize];
    while let Some(below) = path.pop() {
        let vertex = &mut vertices[below as usize];
        least = least.min(vertex.least);
        vertex.least = least;
        vertex.ancestor = ancestor;
    }
    least
}
