//! Dominance frontiers, found on demand.
//!
//! Written out, the frontiers of a loop nest are quadratic in its depth. So we keep the edges that
//! can put a node in a frontier, sorted by where their source is in the dominator tree. The
//! frontier of a node is then a range of them, filtered by depth, and a segment tree finds those in
//! time proportional to their number.

use super::Dominators;
use crate::dataflow::{Graph, Node};
use crate::ir::{EntitySet, SideTable};
use crate::tables::Frugal;

/// Answers which nodes are in a dominance frontier, or in an iterated one.
///
/// It takes space linear in the graph, and a query costs a logarithm per edge that it crosses.
/// Every query takes the [`Dominators`] that this was computed from.
#[derive(Clone, Debug)]
pub struct Frontiers<N: Node> {
    /// By place in the dominator preorder: the first edge that leaves it or a later node.
    first_edge: Vec<u32>,
    targets: Vec<N>,
    /// A segment tree; the second half is the edges.
    tree: Vec<Depths>,
    /// The places in the preorder of the dominators of the node being indexed.
    ancestors: Vec<u32>,
    /// For each target, the place just after that of the last source with an edge to it.
    after_last_source: SideTable<N, u32>,
    stack: Vec<usize>,
    crossed: Vec<(usize, Depths)>,
    seen: EntitySet<N>,
    found: Vec<N>,
}

/// The depths in the dominator tree by which a query filters an edge. An inner node of the segment
/// tree holds the most permissive depths of its edges.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Depths {
    /// The edge adds its target to the frontier of each dominator of its source that is at least
    /// this deep. Those above it either strictly dominate the target, or get it from an earlier
    /// edge.
    shallowest: u32,
    target: u32,
}

impl Depths {
    const NO_EDGE: Self = Self { shallowest: u32::MAX, target: 0 };

    fn best(self, other: Self) -> Self {
        Self {
            shallowest: self.shallowest.min(other.shallowest),
            target: self.target.max(other.target),
        }
    }
}

impl<N: Node> Default for Frontiers<N> {
    fn default() -> Self {
        Self {
            first_edge: Vec::new(),
            targets: Vec::new(),
            tree: Vec::new(),
            ancestors: Vec::new(),
            after_last_source: SideTable::new(),
            stack: Vec::new(),
            crossed: Vec::new(),
            seen: EntitySet::new(),
            found: Vec::new(),
        }
    }
}

impl<N: Node> Frontiers<N> {
    /// The frontiers of `graph`.
    pub fn new(graph: &impl Graph<Node = N>, dominators: &Dominators<N>) -> Self {
        let mut frontiers = Self::default();
        frontiers.compute(graph, dominators);
        frontiers
    }

    /// Replaces this with the frontiers of `graph`, reusing its memory.
    pub fn compute(&mut self, graph: &impl Graph<Node = N>, dominators: &Dominators<N>) {
        self.first_edge.clear();
        self.targets.clear();
        self.tree.clear();
        self.after_last_source.reset(graph.node_count());
        for (place, &source) in dominators.preorder().iter().enumerate() {
            self.first_edge.add(self.targets.len() as u32);
            let depth = dominators.depth(source);
            self.ancestors.truncate(depth);
            self.ancestors.push(place as u32);
            for target in graph.successors(source) {
                let target_depth = dominators.depth(target);
                if target_depth > depth {
                    continue;
                }
                let after =
                    std::mem::replace(&mut self.after_last_source[target], place as u32 + 1);
                let shared = self.ancestors.partition_point(|&ancestor| ancestor < after);
                self.targets.add(target);
                self.tree.add(Depths {
                    shallowest: shared.max(target_depth) as u32,
                    target: target_depth as u32,
                });
            }
        }
        self.first_edge.add(self.targets.len() as u32);
        self.tree.make_room(self.targets.len());
        self.tree.extend_from_within(..);
        for segment in (1..self.targets.len()).rev() {
            self.tree[segment] = self.tree[2 * segment].best(self.tree[2 * segment + 1]);
        }
    }

    /// The nodes that `node` does not strictly dominate, though it dominates one of their
    /// predecessors. Each comes once, in no particular order.
    pub fn frontier(&mut self, dominators: &Dominators<N>, node: N) -> &[N] {
        self.found.clear();
        self.cross_edges(dominators, node, 0, usize::MAX);
        self.finish()
    }

    /// The iterated frontier of `nodes`: where a variable that they define needs a block parameter.
    pub fn iterated(
        &mut self,
        dominators: &Dominators<N>,
        nodes: impl IntoIterator<Item = N>,
    ) -> &[N] {
        self.iterated_within(dominators, nodes, 0, usize::MAX).expect("there is no limit")
    }

    /// The iterated frontier without the nodes shallower than `depth` in the dominator tree, which
    /// cost nothing. A frontier is never deeper than its node, so the others are all found.
    /// `None` if the query would cross more than `limit` edges.
    pub(crate) fn iterated_within(
        &mut self,
        dominators: &Dominators<N>,
        nodes: impl IntoIterator<Item = N>,
        depth: usize,
        limit: usize,
    ) -> Option<&[N]> {
        self.found.clear();
        for node in nodes {
            self.cross_edges(dominators, node, depth as u32, limit);
        }
        let mut next = 0;
        while let Some(&node) = self.found.get(next) {
            self.cross_edges(dominators, node, depth as u32, limit);
            next += 1;
        }
        let is_complete = self.crossed.len() <= limit;
        Some(self.finish()).filter(|_| is_complete)
    }

    /// Adds the frontier of `node` to `found`, and hides the edges to it until the query ends.
    fn cross_edges(
        &mut self,
        dominators: &Dominators<N>,
        node: N,
        least_target_depth: u32,
        limit: usize,
    ) {
        let span = dominators.span(node);
        if span.is_empty() {
            return;
        }
        let edges = self.targets.len();
        let mut low = self.first_edge[span.start] as usize + edges;
        let mut high = self.first_edge[span.end] as usize + edges;
        while low < high {
            if low % 2 == 1 {
                self.stack.push(low);
            }
            if high % 2 == 1 {
                self.stack.push(high - 1);
            }
            (low, high) = (low.div_ceil(2), high / 2);
        }
        let depth = dominators.depth(node) as u32;
        while let Some(segment) = self.stack.pop() {
            let depths = self.tree[segment];
            if depths.shallowest > depth
                || depths.target < least_target_depth
                || self.crossed.len() > limit
            {
                continue;
            }
            if segment < edges {
                self.stack.extend([2 * segment, 2 * segment + 1]);
                continue;
            }
            let target = self.targets[segment - edges];
            if self.seen.insert(target) {
                self.found.push(target);
            }
            self.crossed.push((segment, depths));
            self.set_edge(segment, Depths::NO_EDGE);
        }
    }

    fn set_edge(&mut self, mut segment: usize, mut depths: Depths) {
        while std::mem::replace(&mut self.tree[segment], depths) != depths && segment > 1 {
            depths = depths.best(self.tree[segment ^ 1]);
            segment /= 2;
        }
    }

    fn finish(&mut self) -> &[N] {
        while let Some((segment, depths)) = self.crossed.pop() {
            self.set_edge(segment, depths);
        }
        for &node in &self.found {
            self.seen.remove(node);
        }
        &self.found
    }
}
