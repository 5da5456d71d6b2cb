//! What each block and each loop does to the cells of a group.

use std::ops::Range;

use super::Shape;
use super::accesses::{Access, Accesses, Operation};
use super::cells::{Cells, Group};
use crate::dataflow::Graph;
use crate::ir::Block;
use crate::tables::refill;

/// A transfer function: forget some cells, then add some.
#[derive(Clone, Copy, Default)]
pub(super) struct Transfer {
    forgets: Cells,
    adds: Cells,
}

impl Transfer {
    #[inline]
    fn then(&mut self, forgets: Cells, adds: Cells) {
        self.forgets |= forgets;
        self.adds = self.adds & !forgets | adds;
    }

    #[inline]
    pub(super) fn apply(self, cells: Cells) -> Cells {
        cells & !self.forgets | self.adds
    }
}

/// The cells that something touches anywhere in a block, a loop or the function.
#[derive(Clone, Copy, Default)]
pub(super) struct Touched {
    pub(super) puts: Cells,
    pub(super) reference_puts: Cells,
    /// Read by a `get_stack` that does not follow a write in its block.
    pub(super) gets: Cells,
    /// Read from memory by an operation.
    pub(super) reads: Cells,
    /// Changed by anything but a `put_stack` to that very cell.
    pub(super) clobbers: Cells,
}

impl Touched {
    fn add(&mut self, other: &Touched) {
        self.puts |= other.puts;
        self.reference_puts |= other.reference_puts;
        self.gets |= other.gets;
        self.reads |= other.reads;
        self.clobbers |= other.clobbers;
    }
}

#[derive(Clone, Default)]
pub(super) struct BlockSummary {
    pub(super) accesses: Range<usize>,
    /// Before any write in the block: used in any way, and read from memory.
    pub(super) used: Cells,
    pub(super) read: Cells,
    pub(super) overwritten: Cells,
    pub(super) loadable: Transfer,
    pub(super) known: Transfer,
    pub(super) dirty: Transfer,
}

#[derive(Clone, Copy, Default)]
pub(super) struct LoopSummary {
    pub(super) touched: Touched,
    /// Read from memory by a block that every iteration runs, before it writes them.
    pub(super) always_read: Cells,
    /// The loop is nested in one that never reads these from memory.
    pub(super) unread_outside: Cells,
    latch: Option<Block>,
}

impl Accesses {
    pub(super) fn summarize(&mut self, shape: Shape<'_>, group: Group<'_>) {
        let Shape { cfg, dominators, loops } = shape;
        refill(&mut self.loops, loops.len(), LoopSummary::default());
        for found in loops.iter() {
            let latches = cfg
                .predecessors(loops.header(found))
                .filter(|&source| loops.contains(found, source));
            self.loops[found.index()].latch = latches.last();
        }
        for &block in shape.blocks() {
            let touched = self.summarize_block(block, group);
            self.anywhere.add(&touched);
            if let Some(found) = loops.innermost(block) {
                let summary = &mut self.loops[found.index()];
                summary.touched.add(&touched);
                if summary.latch.is_some_and(|latch| dominators.dominates(block, latch)) {
                    summary.always_read |= self.blocks[block.index()].read;
                }
            }
        }
        for found in loops.iter().rev() {
            if let Some(parent) = loops.parent(found) {
                let inner = self.loops[found.index()].touched;
                self.loops[parent.index()].touched.add(&inner);
            }
        }
        for found in loops.iter() {
            let outer = loops.parent(found).map(|outer| self.loops[outer.index()].touched);
            self.loops[found.index()].unread_outside = outer.map_or(0, |outer| !outer.reads);
        }
    }

    fn summarize_block(&mut self, block: Block, group: Group<'_>) -> Touched {
        let summary = &mut self.blocks[block.index()];
        let mut touched = Touched::default();
        for &(_, access) in &self.list[summary.accesses.clone()] {
            match access {
                Access::Put { cell, is_reference, .. } => {
                    let (bit, slot) = (1 << cell, self.slot_cells[cell as usize]);
                    touched.puts |= bit;
                    touched.reference_puts |= if is_reference { bit } else { 0 };
                    touched.clobbers |= slot & !bit;
                    summary.overwrite(slot, bit);
                }
                Access::Get { cell, .. } => {
                    let (bit, slot) = (1 << cell, self.slot_cells[cell as usize]);
                    touched.gets |= bit & !summary.overwritten;
                    summary.loadable.then(slot, bit);
                    summary.known.then(slot, bit);
                }
                Access::Refine { .. } => {}
                Access::Kill(slot) => {
                    let slot = group.of_slot(slot);
                    touched.clobbers |= slot;
                    summary.overwrite(slot, 0);
                }
                Access::Exit(live) => summary.used |= live & !summary.overwritten,
                Access::Operation(index) => {
                    let Operation { reads, scans, recovers, may_write, writes, foreign } =
                        self.operations[index as usize];
                    let reads = reads | scans & self.may_refer;
                    touched.reads |= reads;
                    touched.clobbers |= may_write | writes;
                    summary.read |= reads & !summary.overwritten;
                    summary.used |= recovers & !summary.overwritten;
                    summary.overwritten |= writes;
                    summary
                        .loadable
                        .then(foreign | (may_write | writes) & !self.native, writes & self.native);
                    summary.known.then(may_write | writes, 0);
                    summary.dirty.then(reads | writes, 0);
                }
            }
        }
        summary.used |= summary.read | touched.gets;
        touched
    }
}

impl BlockSummary {
    /// A `put_stack` to `filled`, or without one a `kill_stack`, of the slot with these cells.
    #[inline]
    fn overwrite(&mut self, slot: Cells, filled: Cells) {
        self.overwritten |= slot;
        for transfer in [&mut self.loadable, &mut self.known, &mut self.dirty] {
            transfer.then(slot, filled);
        }
    }
}
