//! Depth-first numbering of a graph.

use super::graph::{Graph, Node};
use crate::ir::{SideTable, entity};

entity! {
    /// A node's place in an order.
    struct Rank "rank"
}

/// The reachable nodes of a graph in reverse postorder.
///
/// Every edge goes forward in this order, except the *retreating* ones, which close a cycle.
/// Where it has the choice, a node's first successor comes first.
#[derive(Clone)]
pub struct Order<N> {
    reverse_postorder: Vec<N>,
    /// Each node's place in `reverse_postorder`.
    positions: SideTable<N, Option<Rank>>,
    /// Each node's number in the preorder of the search.
    numbers: SideTable<N, Option<Rank>>,
    /// In preorder: the node, and the number of its parent in the search tree.
    search_tree: Vec<(N, Option<Rank>)>,
    /// Edges still to follow, as the target and the number of the source.
    stack: Vec<(N, Option<Rank>)>,
}

impl<N: std::fmt::Debug> std::fmt::Debug for Order<N> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Order").field(&self.reverse_postorder).finish()
    }
}

impl<N> Default for Order<N> {
    fn default() -> Self {
        Self {
            reverse_postorder: Vec::new(),
            positions: SideTable::new(),
            numbers: SideTable::new(),
            search_tree: Vec::new(),
            stack: Vec::new(),
        }
    }
}

impl<N: Node> Order<N> {
    /// The order of `graph`.
    pub fn new(graph: &impl Graph<Node = N>) -> Self {
        let mut order = Self::default();
        order.compute(graph);
        order
    }

    /// Replaces this with the order of `graph`, reusing its memory.
    pub fn compute(&mut self, graph: &impl Graph<Node = N>) {
        let count = graph.node_count();
        let Self { reverse_postorder: finished, positions, numbers, search_tree, stack } = self;
        numbers.reset(count);
        positions.reset(count);
        search_tree.clear();
        search_tree.reserve(count);
        finished.clear();
        finished.reserve(count);
        if count == 0 {
            return;
        }

        // Finishes the nodes on the path up the search tree from `from`, short of `to`.
        let mut climb = |search_tree: &[(N, Option<Rank>)], mut from: Option<Rank>, to| {
            while let Some(number) = from.filter(|_| from != to) {
                let (node, parent) = search_tree[number.index()];
                finished.push(node);
                from = parent;
            }
        };
        let mut current = None;
        stack.push((graph.entry(), None));
        while let Some((node, parent)) = stack.pop() {
            if numbers[node].is_some() {
                continue;
            }
            climb(search_tree, current, parent);
            current = Some(Rank::from_index(search_tree.len()));
            numbers[node] = current;
            search_tree.push((node, parent));
            for successor in graph.successors(node) {
                if numbers[successor].is_none() {
                    stack.push((successor, current));
                }
            }
        }
        climb(search_tree, current, None);

        finished.reverse();
        for (position, &node) in finished.iter().enumerate() {
            positions[node] = Some(Rank::from_index(position));
        }
    }

    /// The reachable nodes, the entry first.
    #[inline]
    pub fn reverse_postorder(&self) -> &[N] {
        &self.reverse_postorder
    }

    /// The place of `node` in [`reverse_postorder`](Self::reverse_postorder), if it is reachable.
    #[inline]
    pub fn position(&self, node: N) -> Option<usize> {
        self.positions[node].map(Rank::index)
    }

    /// Whether a path leads from the entry to `node`.
    #[inline]
    pub fn is_reachable(&self, node: N) -> bool {
        self.position(node).is_some()
    }

    /// Whether an edge from `source` to `target` closes a cycle, which makes `target` a loop header.
    #[inline]
    pub fn is_retreating(&self, source: N, target: N) -> bool {
        matches!((self.position(source), self.position(target)), (Some(from), Some(to)) if to <= from)
    }

    /// The number of `node` in the preorder of the search, if it is reachable.
    #[inline]
    pub(crate) fn number(&self, node: N) -> Option<usize> {
        self.numbers[node].map(Rank::index)
    }

    /// The node with this number in the preorder, and the number of its parent in the search tree.
    #[inline]
    pub(crate) fn searched(&self, number: usize) -> (N, Option<usize>) {
        let (node, parent) = self.search_tree[number];
        (node, parent.map(Rank::index))
    }
}
