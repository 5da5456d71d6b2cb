//! Depth-first numbering of a graph.

use super::{Graph, Node};
use crate::tables::{ABSENT, refill};

/// The reachable nodes of a graph in reverse postorder.
///
/// Every edge goes forward in this order, except the *retreating* ones, which close a cycle.
/// Where it has the choice, a node's first successor comes first.
#[derive(Clone, Debug)]
pub struct Order<N> {
    reverse_postorder: Vec<N>,
    /// By node: its place in `reverse_postorder`.
    positions: Vec<u32>,
    /// By node: its number in the preorder of the search.
    numbers: Vec<u32>,
    /// By preorder number: the node, and the number of its parent in the search tree.
    search_tree: Vec<(N, u32)>,
    /// Edges still to follow, as the target and the number of the source.
    stack: Vec<(N, u32)>,
}

impl<N> Default for Order<N> {
    fn default() -> Self {
        Self {
            reverse_postorder: Vec::new(),
            positions: Vec::new(),
            numbers: Vec::new(),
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
        refill(numbers, count, ABSENT);
        refill(positions, count, ABSENT);
        search_tree.clear();
        search_tree.reserve(count);
        finished.clear();
        finished.reserve(count);
        if count == 0 {
            return;
        }

        let mut current = ABSENT;
        let mut climb = |search_tree: &[(N, u32)], mut from: u32, to: u32| {
            while from != to {
                let (node, parent) = search_tree[from as usize];
                finished.push(node);
                from = parent;
            }
        };
        stack.push((graph.entry(), ABSENT));
        while let Some((node, parent)) = stack.pop() {
            if numbers[node.index()] != ABSENT {
                continue;
            }
            climb(search_tree, current, parent);
            current = search_tree.len() as u32;
            numbers[node.index()] = current;
            search_tree.push((node, parent));
            for successor in graph.successors(node) {
                if numbers[successor.index()] == ABSENT {
                    stack.push((successor, current));
                }
            }
        }
        climb(search_tree, current, ABSENT);

        finished.reverse();
        for (position, node) in finished.iter().enumerate() {
            positions[node.index()] = position as u32;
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
        self.positions
            .get(node.index())
            .filter(|&&place| place != ABSENT)
            .map(|&place| place as usize)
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

    /// The number of `node` in the preorder of the search, or [`ABSENT`].
    #[inline]
    pub(crate) fn number(&self, node: N) -> u32 {
        self.numbers[node.index()]
    }

    /// By preorder number: the node and the number of its parent, [`ABSENT`] for the entry.
    #[inline]
    pub(crate) fn search_tree(&self) -> &[(N, u32)] {
        &self.search_tree
    }
}
