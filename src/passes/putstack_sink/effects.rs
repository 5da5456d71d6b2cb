//! What each block and each loop does to the cells of a group.

use super::ControlFlow;
use super::accesses::{Access, Accesses, Operation};
use super::cells::{Cells, Group};
use crate::analysis::Loop;
use crate::dataflow::Graph;
use crate::ir::{Block, SideTable};

/// A gen and kill function on a set of cells: it removes some, then adds some.
#[derive(Clone, Copy, Default)]
pub(super) struct Transfer {
    pub(super) removes: Cells,
    pub(super) adds: Cells,
}

impl Transfer {
    #[inline]
    fn then(&mut self, removes: Cells, adds: Cells) {
        self.removes |= removes;
        self.adds = self.adds & !removes | adds;
    }

    #[inline]
    pub(super) fn apply(self, cells: Cells) -> Cells {
        cells & !self.removes | self.adds
    }
}

/// The cells that something touches anywhere in a block or a loop.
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
pub(super) struct BlockEffect {
    /// Used in any way before the block overwrites them.
    pub(super) used: Cells,
    /// Read from memory before the block overwrites them.
    pub(super) read: Cells,
    pub(super) overwritten: Cells,
    pub(super) loadable: Transfer,
    pub(super) known: Transfer,
    pub(super) pending: Transfer,
}

#[derive(Clone, Copy, Default)]
pub(super) struct LoopEffect {
    pub(super) touched: Touched,
    /// Read from memory by a block that every iteration runs, before it writes them.
    pub(super) always_read: Cells,
    /// The cells that the enclosing loop never reads from memory. Empty for an outermost loop.
    pub(super) unread_outside: Cells,
    latch: Option<Block>,
}

#[derive(Default)]
pub(super) struct Effects {
    pub(super) blocks: SideTable<Block, BlockEffect>,
    pub(super) loops: SideTable<Loop, LoopEffect>,
    /// The cells that a load would surely find in their format on entry to the function.
    pub(super) loadable_on_entry: Cells,
}

impl Effects {
    pub(super) fn summarize(
        &mut self,
        control: ControlFlow<'_>,
        group: Group<'_>,
        accesses: &Accesses,
    ) {
        let ControlFlow { cfg, dominators, loops } = control;
        self.loadable_on_entry = accesses.initialized & accesses.native;
        self.blocks.reset(cfg.node_count());
        self.loops.reset(loops.len());
        for found in loops.iter() {
            let latches = cfg
                .predecessors(loops.header(found))
                .filter(|&source| loops.contains(found, source));
            self.loops[found].latch = latches.last();
        }
        for &block in control.blocks().iter().filter(|&&it| !accesses.of_block(it).is_empty()) {
            let (effect, mut touched) = (&mut self.blocks[block], Touched::default());
            for &(_, access) in accesses.of_block(block) {
                effect.add(&mut touched, access, group, accesses);
            }
            effect.used |= effect.read | touched.gets;
            if let Some(found) = loops.innermost(block) {
                let around = &mut self.loops[found];
                around.touched.add(&touched);
                if around.latch.is_some_and(|latch| dominators.dominates(block, latch)) {
                    around.always_read |= effect.read;
                }
            }
        }
        for found in loops.iter().rev() {
            if let Some(parent) = loops.parent(found) {
                let inner = self.loops[found].touched;
                self.loops[parent].touched.add(&inner);
            }
        }
        for found in loops.iter() {
            let outer = loops.parent(found).map(|outer| self.loops[outer].touched);
            self.loops[found].unread_outside = outer.map_or(Cells::NONE, |outer| !outer.reads);
        }
    }
}

impl BlockEffect {
    /// Extends the effect by the block's next access.
    #[inline]
    fn add(
        &mut self,
        touched: &mut Touched,
        access: Access,
        group: Group<'_>,
        accesses: &Accesses,
    ) {
        match access {
            Access::Put { cell, is_reference, .. } => {
                let (filled, slot) = (Cells::one(cell), accesses.slot_of(cell));
                touched.puts |= filled;
                touched.reference_puts |= filled.when(is_reference);
                touched.clobbers |= slot & !filled;
                self.overwrite(slot, filled);
            }
            Access::Get { cell, .. } => {
                let (loaded, slot) = (Cells::one(cell), accesses.slot_of(cell));
                touched.gets |= loaded & !self.overwritten;
                self.loadable.then(slot, loaded);
                self.known.then(slot, loaded);
            }
            Access::Refine { .. } => {}
            Access::Kill(slot) => {
                let slot = group.of_slot(slot);
                touched.clobbers |= slot;
                self.overwrite(slot, Cells::NONE);
            }
            Access::Exit(live) => self.used |= live & !self.overwritten,
            Access::Operation(operation) => {
                let Operation { reads, scans, recovers, may_write, writes, foreign } =
                    accesses.operations[operation];
                let (reads, native) = (reads | scans & accesses.may_refer, accesses.native);
                touched.reads |= reads;
                touched.clobbers |= may_write | writes;
                self.read |= reads & !self.overwritten;
                self.used |= recovers & !self.overwritten;
                self.overwritten |= writes;
                self.loadable.then(foreign | (may_write | writes) & !native, writes & native);
                self.known.then(may_write | writes, Cells::NONE);
                self.pending.then(reads | writes, Cells::NONE);
            }
        }
    }

    /// Applies a write of the slot that has these cells: a `put_stack` to the cell `filled`, or a
    /// `kill_stack` if that is empty.
    #[inline]
    fn overwrite(&mut self, slot: Cells, filled: Cells) {
        self.overwritten |= slot;
        for transfer in [&mut self.loadable, &mut self.known, &mut self.pending] {
            transfer.then(slot, filled);
        }
    }
}
