//! Limits the SSA form of a function's slots to a size linear in the function.
//!
//! With many slots and many edges into their merges, that form is inherently quadratic: every edge
//! passes an argument for every slot. So each slot gets a share in proportion to the instructions that
//! mention it, and beyond that draws on a common pool. A slot that needs more is *hard*, and the pass
//! treats it conservatively. The others lose nothing by it.

use crate::analysis::{Cfg, Dominators, SsaRepair, Variable};
use crate::ir::{Block, Function};

/// A slot's own share for each instruction that mentions it. The unit is a block that may merge the
/// slot, or an edge into such a block.
const SHARE_PER_MENTION: usize = 16;
const POOL_BASE: usize = 4096;
const POOL_PER_INST: usize = 8;

/// What is left of the pool of one function.
pub(super) struct MergeAllowance<'a> {
    cfg: &'a Cfg,
    dominators: &'a Dominators<Block>,
    pool: usize,
}

/// The result of placing one slot's merges.
pub(super) struct Placement {
    pub(super) is_hard: bool,
    /// At most this much work was done.
    pub(super) steps: usize,
}

impl<'a> MergeAllowance<'a> {
    pub(super) fn new(
        function: &Function,
        cfg: &'a Cfg,
        dominators: &'a Dominators<Block>,
    ) -> Self {
        Self { cfg, dominators, pool: POOL_BASE + POOL_PER_INST * function.inst_count() }
    }

    /// Places the merges of one slot's `variables`, or abandons them if the slot is hard.
    pub(super) fn place(
        &mut self,
        ssa: &mut SsaRepair,
        variables: &[Variable],
        mentions: usize,
    ) -> Placement {
        let (own, offered) = (SHARE_PER_MENTION * (mentions + 1), self.pool / 2);
        let limit = own + offered;
        let price = ssa.place_or_abandon(variables, self.cfg, self.dominators, limit);
        // A failure keeps no memory but takes time, so it costs the pool a part of what was offered.
        self.pool -= price.map_or(offered.div_ceil(4), |price| price.saturating_sub(own));
        Placement { is_hard: price.is_none(), steps: price.unwrap_or(limit) }
    }
}
