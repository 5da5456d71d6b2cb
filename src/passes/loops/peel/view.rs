//! One loop with the analyses that describe it.

use crate::analysis::{Cfg, Dominators, Loop, Loops};
use crate::dataflow::Graph;
use crate::ir::{Block, Edge};

/// One loop, in the control flow as it was before any was peeled.
#[derive(Clone, Copy)]
pub(super) struct LoopView<'a> {
    pub(super) cfg: &'a Cfg,
    pub(super) dominators: &'a Dominators<Block>,
    pub(super) loops: &'a Loops<Block>,
    pub(super) own: Loop,
}

impl LoopView<'_> {
    pub(super) fn header(self) -> Block {
        self.loops.header(self.own)
    }

    pub(super) fn contains(self, block: Block) -> bool {
        self.loops.contains(self.own, block)
    }

    /// The edges that enter the header, with their sources: from inside the loop, or from outside.
    pub(super) fn edges(self, from_inside: bool) -> impl Iterator<Item = (Edge, Block)> {
        let all = self
            .cfg
            .incoming(self.header())
            .iter()
            .copied()
            .zip(self.cfg.predecessors(self.header()));
        all.filter(move |&(_, source)| self.contains(source) == from_inside)
    }
}
