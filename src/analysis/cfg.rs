//! A function's control-flow graph, as a [`Graph`].

use std::ops::Range;

use crate::dataflow::{Graph, Order};
use crate::ir::{Block, Edge, Editor, Function, SideTable, Value};
use crate::tables::{Frugal, refill};

/// A snapshot of a function's edges, in both directions. Successors are in the order of
/// [`Function::edges`].
#[derive(Clone, Debug, Default)]
pub struct Cfg {
    runs: SideTable<Block, Runs>,
    block_bound: usize,
    successors: Vec<Block>,
    incoming: Vec<Edge>,
    predecessors: Vec<Block>,
}

/// A block's range in `successors`, and its range of `incoming` and `predecessors`.
#[derive(Clone, Debug, Default)]
struct Runs {
    leaving: Range<u32>,
    entering: Range<u32>,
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
        self.block_bound = function.block_bound();
        self.runs.reset(self.block_bound);
        self.successors.clear();
        self.successors.make_room(function.edge_bound());
        for block in function.blocks() {
            let start = self.successors.len() as u32;
            for &edge in function.edges(block) {
                let target = function.target(edge);
                self.successors.push(target);
                self.runs[target].entering.end += 1;
            }
            self.runs[block].leaving = start..self.successors.len() as u32;
        }

        // A counting sort: each count becomes an empty range at the start of the block's run.
        let mut total = 0;
        for runs in self.runs.values_mut() {
            total += std::mem::replace(&mut runs.entering, total..total).end;
        }
        refill(&mut self.incoming, total as usize, Edge::from_index(0));
        refill(&mut self.predecessors, total as usize, function.entry());
        for block in function.blocks() {
            for &edge in function.edges(block) {
                let end = &mut self.runs[function.target(edge)].entering.end;
                self.incoming[*end as usize] = edge;
                self.predecessors[*end as usize] = block;
                *end += 1;
            }
        }
    }

    /// What each edge into a block passes to its parameter at `position`.
    #[inline]
    pub(crate) fn incoming_args(
        &self,
        function: &Function,
        block: Block,
        position: usize,
    ) -> impl Iterator<Item = Value> {
        self.incoming(block).iter().map(move |&edge| function.edge_args(edge)[position])
    }

    /// The edges that enter a block, in the order of its predecessors.
    #[inline]
    pub fn incoming(&self, block: Block) -> &[Edge] {
        run(&self.incoming, &self.runs[block].entering)
    }
}

#[inline]
fn run<'a, T>(items: &'a [T], range: &Range<u32>) -> &'a [T] {
    &items[range.start as usize..range.end as usize]
}

impl Graph for Cfg {
    type Node = Block;

    #[inline]
    fn node_count(&self) -> usize {
        self.block_bound
    }

    fn entry(&self) -> Block {
        Block::from_index(0)
    }

    #[inline]
    fn successors(&self, block: Block) -> impl Iterator<Item = Block> {
        run(&self.successors, &self.runs[block].leaving).iter().copied()
    }

    #[inline]
    fn predecessors(&self, block: Block) -> impl Iterator<Item = Block> {
        run(&self.predecessors, &self.runs[block].entering).iter().copied()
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
