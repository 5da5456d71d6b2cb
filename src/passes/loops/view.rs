//! One loop with the analyses that describe it.

use crate::analysis::{Cfg, Dominators, Loop, Loops};
use crate::dataflow::Graph;
use crate::ir::{Block, Edge, Editor, Op, SideTable};

/// Planning reads a loop together with its inner loops. To keep that linear, a loop with more levels
/// inside it than this is not copied.
pub(super) const TALLEST_NEST: u32 = 3;

/// The reducible loops that hold few levels of others, inner ones first.
pub(super) fn shallow_loops(
    loops: &Loops<Block>,
    heights: &mut SideTable<Loop, u32>,
) -> impl Iterator<Item = Loop> {
    heights.reset(loops.len());
    loops.iter().rev().filter(|&own| {
        if let Some(outer) = loops.parent(own) {
            heights[outer] = heights[outer].max(heights[own] + 1);
        }
        heights[own] <= TALLEST_NEST && !loops.is_irreducible(own)
    })
}

/// One loop, in the control flow as it was before any was copied.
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

    /// A test of whether a block runs on every trip that reaches a back edge.
    pub(super) fn on_every_trip(self) -> impl Fn(Block) -> bool {
        let latches = self.edges(true).map(|(_, source)| source);
        let meeting = latches
            .reduce(|left, right| self.dominators.common_dominator(left, right).unwrap_or(left));
        move |block| meeting.is_some_and(|last| self.dominators.dominates(block, last))
    }

    /// The part of the header's runs that are first trips, by the host's frequencies or else a guess.
    pub(super) fn first_trip_share(self, editor: &Editor<'_>) -> f32 {
        let entering: Option<f32> =
            self.edges(false).map(|(_, source)| editor.frequency(source)).sum();
        let header = editor.frequency(self.header()).filter(|&header| header > 0.0);
        entering.zip(header).map_or(0.125, |(entering, header)| (entering / header).min(1.0))
    }

    /// Adds the blocks outside the loop that are copied with it. Returns the size of all the blocks
    /// from position `next` on.
    pub(super) fn add_exits(
        self,
        editor: &Editor<'_>,
        blocks: &mut Vec<Block>,
        mut next: usize,
        cut: Option<Block>,
    ) -> usize {
        let mut size = 0;
        while let Some(&block) = blocks.get(next) {
            next += 1;
            size +=
                editor.insts(block).filter(|&inst| !matches!(editor.op(inst), Op::Rely(_))).count();
            let has_handler =
                editor.last_inst(block).is_some_and(|last| editor.handler(last).is_some());
            // The successors of an exception edge allow no second way in. An exit is cheaper to
            // copy than to give a parameter for every value in its state.
            let is_private_exit = |target| {
                self.cfg.incoming(target).len() == 1
                    && editor.last_inst(target).is_some_and(|last| editor.op(last) == Op::Exit)
            };
            let outside = self
                .cfg
                .successors(block)
                .filter(|&target| !self.contains(target) && cut != Some(block));
            blocks.extend(outside.filter(|&target| has_handler || is_private_exit(target)));
        }
        size
    }
}
