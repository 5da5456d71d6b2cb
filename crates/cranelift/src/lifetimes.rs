//! Finds the values whose live ranges would make compilation quadratic.
//!
//! When each of n values is live across n points, as in a ladder of cleanup handlers, whatever
//! lists the live values of each point takes n² steps. So live ranges are measured against a budget
//! that is linear in the function. If they exceed it, the long-lived values are kept in memory.

/// A value that is live at no more nodes than this is not long-lived, and costs nothing.
const SHORT_RANGE: usize = 32;

/// The long-lived values, if their live ranges have more than `budget` nodes in all, and otherwise
/// none.
///
/// The nodes of the graph are numbered up to `node_count`. `uses` pairs each value with the nodes
/// that use it, and `home` gives the node that defines it.
pub(crate) fn too_long<V: Copy + Ord, P: Iterator<Item = usize>>(
    mut uses: Vec<(V, usize)>,
    home: impl Fn(V) -> usize,
    node_count: usize,
    predecessors: impl Fn(usize) -> P,
    budget: usize,
) -> Vec<V> {
    uses.sort_unstable();
    let (mut last_visitor, mut work) = (vec![None; node_count], Vec::new());
    let (mut long_lived, mut spent) = (Vec::new(), 0);
    for uses in uses.chunk_by(|left, right| left.0 == right.0) {
        // A walk from the uses back to the definition, which stops once its answer is known.
        let (value, enough) = (uses[0].0, SHORT_RANGE.max(budget.saturating_sub(spent)) + 1);
        let (home, mut steps) = (home(value), 0);
        work.clear();
        work.extend(uses.iter().map(|&(_, node)| node));
        while let Some(node) = work.pop().filter(|_| steps < enough) {
            if node != home && last_visitor[node].replace(value) != Some(value) {
                let waiting = work.len();
                work.extend(predecessors(node).take(enough - steps));
                steps += work.len() - waiting;
            }
        }
        if steps > SHORT_RANGE {
            long_lived.push(value);
            spent += steps;
        }
    }
    if spent > budget { long_lived } else { Vec::new() }
}
