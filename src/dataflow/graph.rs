//! The view of a control-flow graph that orders, dominators, loops and the solver need.

pub use crate::ir::Entity as Node;

/// A directed graph with one entry and fewer than 2³¹ nodes.
///
/// It may have unreachable nodes, self loops, edges back to the entry and duplicate edges.
pub trait Graph {
    /// The handle to a node.
    type Node: Node;

    /// One more than the largest node index. Indexes that stand for no node count as unreachable.
    fn node_count(&self) -> usize;

    /// Where execution starts.
    fn entry(&self) -> Self::Node;

    /// The target of each edge that leaves `node`, in the same order at every call.
    fn successors(&self, node: Self::Node) -> impl Iterator<Item = Self::Node>;

    /// The source of each edge that enters `node`, in any order.
    fn predecessors(&self, node: Self::Node) -> impl Iterator<Item = Self::Node>;
}

/// One edge of a [`Graph`]. Duplicate edges differ in their [position](Edge::position).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge<N> {
    source: N,
    target: N,
    position: usize,
}

impl<N: Node> Edge<N> {
    pub(super) fn new(source: N, target: N, position: usize) -> Self {
        Self { source, target, position }
    }

    /// The node that control leaves, whatever the direction of the analysis.
    pub fn source(self) -> N {
        self.source
    }

    /// The node that control enters.
    pub fn target(self) -> N {
        self.target
    }

    /// The edge's position among the [successors](Graph::successors) of its source.
    pub fn position(self) -> usize {
        self.position
    }
}
