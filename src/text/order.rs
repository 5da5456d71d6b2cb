//! The order in which blocks are printed, and in which the parser infers their types.

use crate::ir::{Block, EntitySet, Function};

/// The reachable blocks in a reverse postorder that puts an instruction's first target first, then
/// the others in the order of their creation; and how many are reachable.
pub(super) fn reading_order(function: &Function) -> (Vec<Block>, usize) {
    let mut seen = EntitySet::new();
    let mut order = Vec::new();
    let mut path = vec![(function.entry(), function.edges(function.entry()))];
    seen.insert(function.entry());
    while let Some((block, edges)) = path.pop() {
        let Some((&edge, earlier)) = edges.split_last() else {
            order.push(block);
            continue;
        };
        path.push((block, earlier));
        let target = function.target(edge);
        if function.has_block(target) && seen.insert(target) {
            path.push((target, function.edges(target)));
        }
    }
    order.reverse();
    let reachable = order.len();
    order.extend(function.blocks().filter(|&block| !seen.contains(block)));
    (order, reachable)
}
