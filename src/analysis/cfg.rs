//! A function's control-flow graph, as a [`Graph`].

use crate::dataflow::{Graph, Order};
use crate::ir::{Block, Edge, Editor, Function};
use crate::tables::{Frugal, refill};

/// A snapshot of a function's edges, in both directions. Successors are in the order of
/// [`Function::edges`].
#[derive(Clone, Debug, Default)]
pub struct Cfg {
    /// Where each block's successors start, and one more entry for the end.
    successor_starts: Vec<u32>,
    successors: Vec<Block>,
    incoming_starts: Vec<u32>,
    incoming: Vec<Edge>,
    predecessors: Vec<Block>,
}

impl Cfg {
    /// The graph of `function`.
    pub fn new(function: &Function) -> Self {
        let mut cfg = Self::default();
        cfg.compute(function);
        cfg
    }

    /// Replaces this with the graph of `function`, reusing its memory.
    pub fn compute(&mut self, function: &Function) {
        let blocks = || (0..function.block_bound()).map(Block::from_index);
        self.successor_starts.clear();
        self.successors.clear();
        self.successor_starts.make_room(function.block_bound() + 1);
        self.successors.make_room(function.edge_bound());
        refill(&mut self.incoming_starts, function.block_bound() + 1, 0);
        for block in blocks() {
            self.successor_starts.push(self.successors.len() as u32);
            for &edge in function.edges(block) {
                let target = function.target(edge);
                self.successors.push(target);
                self.incoming_starts[target.index()] += 1;
            }
        }
        self.successor_starts.push(self.successors.len() as u32);

        // A counting sort: each entry becomes the end of its run, and filling moves it to the start.
        let mut total = 0;
        for count in &mut self.incoming_starts {
            total += *count;
            *count = total;
        }
        refill(&mut self.incoming, total as usize, Edge::from_index(0));
        refill(&mut self.predecessors, total as usize, function.entry());
        for block in blocks().rev() {
            for &edge in function.edges(block).iter().rev() {
                let start = &mut self.incoming_starts[function.target(edge).index()];
                *start -= 1;
                self.incoming[*start as usize] = edge;
                self.predecessors[*start as usize] = block;
            }
        }
    }

    /// The edges that enter a block, in the order of its predecessors.
    #[inline]
    pub fn incoming(&self, block: Block) -> &[Edge] {
        run(&self.incoming, &self.incoming_starts, block)
    }
}

#[inline]
fn run<'a, T>(items: &'a [T], starts: &[u32], block: Block) -> &'a [T] {
    &items[starts[block.index()] as usize..starts[block.index() + 1] as usize]
}

impl Graph for Cfg {
    type Node = Block;

    #[inline]
    fn node_count(&self) -> usize {
        self.successor_starts.len().saturating_sub(1)
    }

    fn entry(&self) -> Block {
        Block::from_index(0)
    }

    #[inline]
    fn successors(&self, block: Block) -> impl Iterator<Item = Block> {
        run(&self.successors, &self.successor_starts, block).iter().copied()
    }

    #[inline]
    fn predecessors(&self, block: Block) -> impl Iterator<Item = Block> {
        run(&self.predecessors, &self.incoming_starts, block).iter().copied()
    }
}

/// Removes the blocks that `order`, which is current, does not reach.
pub(crate) fn remove_unreachable_blocks(editor: &mut Editor<'_>, order: &Order<Block>) {
    for block in (0..editor.block_bound()).map(Block::from_index) {
        if editor.has_block(block) && !order.is_reachable(block) {
            editor.remove_block(block);
        }
    }
}
