//! Liveness of linear size: the values whose live ranges would make it quadratic are left out.
//!
//! Each value may be live across a few edges. Longer ranges draw on a pool that the whole function
//! shares, and a value that finds the pool empty is *long*.

use super::names::Names;
use crate::dataflow::{Graph, Liveness};
use crate::ir::{Block, EntitySet, SideTable, Value};

/// The default for how many edges a value may be live across without drawing on the function's pool.
pub(in crate::passes) const MAX_RANGE: usize = 16;
/// The pool holds `max_range` edges for each instruction, and for this many more.
const SPARE_SHARES: usize = 256;

pub(super) struct Ranges {
    pub(super) liveness: Liveness,
    /// The values that `liveness` leaves out.
    pub(super) long: EntitySet<Value>,
    pub(super) has_long: bool,
}

impl Ranges {
    /// Computes liveness, where a use of a value counts as a use of `stands_for(value)`. Only a
    /// value for which `may_be_long` holds can be left out.
    pub(super) fn find(
        names: &Names<'_>,
        stands_for: impl Fn(Value) -> Option<Value>,
        may_be_long: impl Fn(Value) -> bool,
    ) -> Self {
        let (function, share) = (names.function, names.max_range);
        let mut pool = share.saturating_mul(SPARE_SHARES + function.inst_count());
        let mut uses = Vec::new();
        if names.counted.len() * function.edge_bound() > pool {
            for &block in names.blocks() {
                let mut note = |used| {
                    uses.extend(
                        stands_for(used).filter(|&it| may_be_long(it)).map(|it| (it, block)),
                    )
                };
                function.insts(block).for_each(|inst| function.for_each_use(inst, &mut note));
            }
            uses.sort_unstable();
        }
        let (mut long, mut has_long) = (EntitySet::new(), false);
        let (mut visitor, mut work) = (SideTable::<Block, Option<Value>>::new(), Vec::new());
        for uses in uses.chunk_by(|left, right| left.0 == right.0) {
            let (value, most) = (uses[0].0, share.saturating_add(pool));
            function.defining_block(value).into_iter().for_each(|home| visitor[home] = Some(value));
            work.clear();
            work.extend(uses.iter().map(|used| used.1));
            let mut edges = 0;
            while let Some(block) = work.pop().filter(|_| edges <= most) {
                if visitor[block].replace(value) != Some(value) {
                    edges += names.cfg.incoming(block).len();
                    work.extend(names.cfg.predecessors(block).take(most.saturating_add(1)));
                }
            }
            pool = pool.saturating_sub(edges.saturating_sub(share));
            has_long |= edges > most && long.insert(value);
        }
        let tracked = |used| stands_for(used).filter(|&value| !long.contains(value));
        Self { liveness: Liveness::of_proxies(function, names.cfg, tracked), long, has_long }
    }

    /// Also leaves out the values that may be live where a long one is defined. The others are then all
    /// newer than the long ones, which keeps a chain of releases from being made again for each.
    pub(super) fn nested(
        mut self,
        names: &Names<'_>,
        stands_for: impl Fn(Value) -> Option<Value>,
        may_be_long: impl Fn(Value) -> bool,
    ) -> Self {
        if !self.has_long {
            return self;
        }
        let mut block_of_long = None;
        for &value in names.counted.iter().rev().filter(|&&it| stands_for(it) == Some(it)) {
            let Some(home) = names.function.defining_block(value) else { continue };
            if block_of_long == Some(home) && may_be_long(value) {
                self.long.insert(value);
            } else if block_of_long != Some(home) && self.long.contains(value) {
                block_of_long = Some(home);
                let older = self.liveness.live_in(home).iter().copied();
                self.long.extend(older.filter(|&it| may_be_long(it)));
            }
        }
        let tracked = |used| stands_for(used).filter(|&value| !self.long.contains(value));
        Self { liveness: Liveness::of_proxies(names.function, names.cfg, tracked), ..self }
    }
}
