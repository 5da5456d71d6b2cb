//! The dominator tree, by the Semi-NCA algorithm.
//!
//! Each node also has a *jump* to a higher ancestor, spaced as in a skew-binary list, so that a search
//! up the tree takes logarithmic time. Without them Semi-NCA is quadratic on some graphs, such as
//! two switches with the same targets at the ends of a long chain.

use std::ops::Range;

use super::search_tree::{Number, SearchTree};
use crate::dataflow::{Graph, Node, Order};
use crate::ir::{SideTable, Store};

/// The dominator tree of a graph, with constant-time queries.
///
/// An unreachable node is not in the tree: it dominates nothing, and nothing dominates it.
#[derive(Clone, Debug)]
pub struct Dominators<N: Node> {
    order: Order<N>,
    places: SideTable<N, Place<N>>,
    preorder: Vec<N>,
    vertices: Store<Number, Vertex>,
    path: Vec<Number>,
}

/// Where a node sits in the tree. Its subtree is `preorder[start..start + size]`.
#[derive(Clone, Copy, Debug)]
struct Place<N> {
    parent: Option<N>,
    jump: Option<N>,
    start: u32,
    size: u32,
    depth: u32,
}

impl<N> Default for Place<N> {
    /// The place of an unreachable node: an empty subtree past the end of the preorder.
    fn default() -> Self {
        Self { parent: None, jump: None, start: u32::MAX, size: 0, depth: 0 }
    }
}

/// What Semi-NCA keeps for each node.
#[derive(Clone, Copy, Debug)]
struct Vertex {
    /// An ancestor in the search tree, moved up by path compression. Later, the jump.
    ancestor: Number,
    /// The least semidominator from here up to, but without, `ancestor`.
    least: Number,
    /// The semidominator, and later the immediate dominator.
    dominator: Number,
    depth: u32,
    /// The size of the subtree, and later the start of the next child.
    extent: u32,
}

impl<N: Node> Default for Dominators<N> {
    fn default() -> Self {
        Self {
            order: Order::default(),
            places: SideTable::new(),
            preorder: Vec::new(),
            vertices: Store::default(),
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
        let (tree, vertices) = (SearchTree(&self.order), &mut self.vertices);
        vertices.clear();
        for parent in tree.numbers().map(|number| tree.parent(number)) {
            vertices.add(Vertex {
                ancestor: parent,
                least: parent,
                dominator: parent,
                depth: 0,
                extent: 1,
            });
        }
        for number in tree.numbers().skip(1).rev() {
            let mut semi = vertices[number].dominator;
            for predecessor in graph.predecessors(tree.node(number)) {
                if self.order.is_reachable(predecessor) {
                    semi = semi.min(match tree.number(predecessor) {
                        source if source <= number => source,
                        source => least_above(vertices, &mut self.path, source, number),
                    });
                }
            }
            vertices[number].least = semi;
            vertices[number].dominator = semi;
        }
    }

    /// The immediate dominator is the nearest common ancestor of the parent and the semidominator.
    fn find_immediate_dominators(&mut self) {
        let (tree, vertices) = (SearchTree(&self.order), &mut self.vertices);
        for number in tree.numbers().skip(1) {
            let (semi, mut dominator) = (vertices[number].dominator, tree.parent(number));
            while dominator > semi {
                let Vertex { ancestor: jump, dominator: above, .. } = vertices[dominator];
                dominator = if jump > semi { jump } else { above };
            }
            // Two jumps of equal length combine into one.
            let above = vertices[dominator];
            let far = vertices[above.ancestor];
            let are_equal = above.depth - far.depth == far.depth - vertices[far.ancestor].depth;
            let vertex = &mut vertices[number];
            vertex.ancestor = if are_equal { far.ancestor } else { dominator };
            (vertex.dominator, vertex.depth) = (dominator, above.depth + 1);
        }
    }

    /// Gives each subtree a range of the preorder. No walk of the tree is needed, since a dominator
    /// precedes what it dominates both in the search and in reverse postorder.
    fn lay_out_tree(&mut self, node_count: usize) {
        let (tree, vertices) = (SearchTree(&self.order), &mut self.vertices);
        self.places.reset(node_count);
        self.preorder.clear();
        self.preorder.extend_from_slice(self.order.reverse_postorder());
        for number in tree.numbers().skip(1).rev() {
            let Vertex { dominator, extent, .. } = vertices[number];
            vertices[dominator].extent += extent;
        }
        for &node in self.order.reverse_postorder() {
            let number = tree.number(node);
            let Vertex { dominator, ancestor, depth, extent: size, .. } = vertices[number];
            let mut place = Place { parent: None, jump: None, start: 0, size, depth };
            if depth > 0 {
                (place.parent, place.jump) =
                    (Some(tree.node(dominator)), Some(tree.node(ancestor)));
                place.start = vertices[dominator].extent;
                vertices[dominator].extent += size;
            }
            vertices[number].extent = place.start + 1;
            self.places[node] = place;
            self.preorder[place.start as usize] = node;
        }
    }

    /// The depth-first order that the tree was built from.
    #[inline]
    pub fn order(&self) -> &Order<N> {
        &self.order
    }

    /// The parent of `node` in the tree. The entry and unreachable nodes have none.
    #[inline]
    pub fn immediate_dominator(&self, node: N) -> Option<N> {
        self.places[node].parent
    }

    /// Whether every path from the entry to `node` passes `dominator`. A node dominates itself.
    #[inline]
    pub fn dominates(&self, dominator: N, node: N) -> bool {
        let above = &self.places[dominator];
        self.places[node].start.wrapping_sub(above.start) < above.size
    }

    /// Whether `dominator` dominates `node` and is another node.
    #[inline]
    pub fn strictly_dominates(&self, dominator: N, node: N) -> bool {
        dominator != node && self.dominates(dominator, node)
    }

    /// The deepest node that dominates both, if both are reachable. It takes logarithmic time.
    pub fn common_dominator(&self, first: N, second: N) -> Option<N> {
        if self.dominates(first, second) {
            return Some(first);
        }
        self.immediate_dominator(self.climb_while(first, |above| !self.dominates(above, second)))
    }

    /// Goes up the tree from `node` as long as the next dominator passes a test, in logarithmic time.
    /// Once a dominator fails the test, all above it must.
    pub(crate) fn climb_while(&self, mut node: N, passes: impl Fn(N) -> bool) -> N {
        loop {
            let Place { parent, jump, .. } = self.places[node];
            let Some(parent) = parent.filter(|&parent| passes(parent)) else { return node };
            node = jump.filter(|&jump| passes(jump)).unwrap_or(parent);
        }
    }

    /// How many nodes strictly dominate `node`.
    #[inline]
    pub fn depth(&self, node: N) -> usize {
        self.places[node].depth as usize
    }

    /// The nodes that `node` immediately dominates, in reverse postorder.
    pub fn children(&self, node: N) -> impl Iterator<Item = N> {
        let mut rest = self.subtree(node).get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let child = *rest.first()?;
            rest = &rest[self.places[child].size as usize..];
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
        let place = &self.places[node];
        place.start as usize..place.start as usize + place.size as usize
    }
}

/// The least semidominator of `start` and its ancestors numbered above `limit`, compressing the path.
#[inline]
fn least_above(
    vertices: &mut Store<Number, Vertex>,
    path: &mut Vec<Number>,
    start: Number,
    limit: Number,
) -> Number {
    let mut top = start;
    while vertices[top].ancestor > limit {
        path.push(top);
        top = vertices[top].ancestor;
    }
    let Vertex { ancestor, mut least, .. } = vertices[top];
    while let Some(below) = path.pop() {
        let vertex = &mut vertices[below];
        least = least.min(vertex.least);
        vertex.least = least;
        vertex.ancestor = ancestor;
    }
    least
}
