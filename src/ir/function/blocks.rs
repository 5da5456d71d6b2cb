//! Reading the blocks and edges of a function.

use super::{Function, InstData};
use crate::ir::{Block, Edge, Inst, Value};

/// Blocks and edges.
impl Function {
    /// The block at which it starts.
    pub fn entry(&self) -> Block {
        self.brand.issue(0)
    }

    /// Its blocks, reachable or not, in the order of their creation.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = Block> + '_ {
        let present = self.blocks.iter().enumerate().filter(|(_, data)| !data.removed);
        present.map(|(index, _)| self.brand.issue(index))
    }

    /// Whether the block is this function's, and not removed.
    #[inline]
    pub fn has_block(&self, block: Block) -> bool {
        self.brand.has_issued(block, self.blocks.len()) && !self.blocks[block].removed
    }

    /// One more than the highest index of a [`Block`].
    pub fn block_bound(&self) -> usize {
        self.blocks.len()
    }

    /// A block's parameters.
    #[inline]
    pub fn params(&self, block: Block) -> &[Value] {
        self.blocks[block].params.of(&self.param_pool)
    }

    /// How often a block runs for each run of the entry, where the host has said.
    pub fn frequency(&self, block: Block) -> Option<f32> {
        self.blocks[block].frequency
    }

    /// The name that a block was given, for readers only.
    pub fn block_name(&self, block: Block) -> Option<&str> {
        self.block_names.get(&block).map(|name| &**name)
    }

    /// The edges that leave a block, in the order that its last instruction gives meaning to.
    #[inline]
    pub fn edges(&self, block: Block) -> &[Edge] {
        self.blocks[block].edges.of(&self.edge_pool)
    }

    /// One more than the highest index of an [`Edge`].
    pub fn edge_bound(&self) -> usize {
        self.edges.len()
    }

    /// The block that an edge leaves.
    #[inline]
    pub fn source(&self, edge: Edge) -> Block {
        self.edges[edge].source
    }

    /// The block that an edge enters.
    #[inline]
    pub fn target(&self, edge: Edge) -> Block {
        self.edges[edge].target
    }

    /// What an edge passes to the parameters of its target.
    #[inline]
    pub fn edge_args(&self, edge: Edge) -> &[Value] {
        self.edges[edge].args.of(&self.use_pool)
    }

    /// The normal and the exceptional successor of a call or check that has an exception edge.
    #[inline(always)]
    pub fn handler(&self, inst: Inst) -> Option<(Block, Block)> {
        let data = &self.insts[inst];
        if data.next.is_some() { None } else { self.handler_of_last(data) }
    }

    fn handler_of_last(&self, data: &InstData) -> Option<(Block, Block)> {
        match *self.edges(data.block.filter(|_| data.op.accepts_handler())?) {
            [normal, exceptional] => Some((self.target(normal), self.target(exceptional))),
            _ => None,
        }
    }
}
