//! Finds the values whose live ranges would make compilation quadratic.
//!
//! When each of n values is live across n points, as in a ladder of cleanup handlers, whatever
//! lists the live values of each point takes n² steps. So live ranges are measured against a budget
//! that is linear in the function, and the values that do not fit are kept in memory instead.

use std::cmp::Reverse;

/// A value that is live at no more nodes than this always fits.
const SHORT_RANGE: usize = 32;

/// The values that do not fit in `budget`, which is a number of pairs of a value and a node where it
/// is live. Those with the most uses are served first.
///
/// The nodes of the graph are numbered up to `node_count`. `uses` pairs each value with the nodes
/// that use it, and `home` gives the node that defines it.
pub(crate) fn too_long<V: Copy + Ord, P: Iterator<Item = usize>>(
    mut uses: Vec<(V, usize)>,
    home: impl Fn(V) -> usize,
    node_count: usize,
    predecessors: impl Fn(usize) -> P,
    mut budget: usize,
) -> Vec<V> {
    uses.sort_unstable();
    let mut values: Vec<_> = uses.chunk_by(|left, right| left.0 == right.0).collect();
    values.sort_by_key(|uses| Reverse(uses.len()));

    let (mut last_visitor, mut work) = (vec![None; node_count], Vec::new());
    let mut too_long = Vec::new();
    for uses in values {
        let (value, allowance) = (uses[0].0, SHORT_RANGE + budget);
        let (home, mut steps) = (home(value), 0);
        work.clear();
        work.extend(uses.iter().map(|&(_, node)| node));
        while let Some(node) = work.pop().filter(|_| steps <= allowance) {
            if node != home && last_visitor[node].replace(value) != Some(value) {
                let waiting = work.len();
                work.extend(predecessors(node).take(allowance + 1 - steps));
                steps += work.len() - waiting;
            }
        }
        budget = budget.min(allowance.saturating_sub(steps));
        too_long.extend((steps > allowance).then_some(value));
    }
    too_long
}
