//! Keeps what the pass adds linear in the function, by falling back slot by slot.
//!
//! Three things can grow as slots times program points:
//!
//! | What | Past its allowance |
//! |---|---|
//! | pending stores in frame states | the slot is still forwarded, but is stored before exits |
//! | stores and loads at readers and on edges | the slot stays in memory |
//! | arguments of new block parameters | the slot stays in memory |
//!
//! Each slot has a small share of its own in each, so that hard slots cannot starve easy ones.
//! Half of the pool for pending stores is also reserved for the groups in equal parts, since the
//! temporaries of a frame tend to be its highest slots, which are planned last.

use super::ControlFlow;
use super::accesses::Accesses;
use super::cells::{Cells, GROUP_SIZE, Group, MAX_GROUPS};
use crate::ir::Function;
use crate::passes::manager::counted;
use crate::passes::slot_merges::MergeAllowance;
use crate::passes::{Context, Outcome, Remark};

const PENDING_BASE: usize = 1 << 16;
const PENDING_PER_INST: usize = 32;
const PENDING_PER_CELL: usize = 16;
const STORES_BASE: usize = 1 << 12;
const STORES_PER_INST: usize = 4;
const STORES_PER_MENTION: usize = 2;

/// What is left of the allowances of one function.
pub(super) struct Limits<'a> {
    /// How many more pending stores frame states may get, apart from the reserves of later groups.
    /// `None` if the states are past the allowance already, since adding one store to a state
    /// copies all that it has.
    pending: Option<usize>,
    /// What each group adds to `pending` when its turn comes.
    pending_reserve: usize,
    stores: usize,
    /// By position in the current group: what is left of the cell's own share of stores.
    own_stores: [usize; GROUP_SIZE],
    pub(super) merges: MergeAllowance<'a>,
}

impl<'a> Limits<'a> {
    pub(super) fn new(
        function: &Function,
        control: ControlFlow<'a>,
        accesses: &Accesses,
        groups: usize,
    ) -> Self {
        let insts = function.inst_count();
        let pool = (PENDING_BASE + PENDING_PER_INST * insts).checked_sub(accesses.existing_pending);
        Self {
            pending: pool.map(|pool| pool / 2),
            pending_reserve: pool.map_or(0, |pool| pool / 2 / groups),
            stores: STORES_BASE + STORES_PER_INST * insts,
            own_stores: [0; GROUP_SIZE],
            merges: MergeAllowance::new(function, control.cfg, control.dominators),
        }
    }

    /// Has the cells that would be pending in too many frame states stored before them instead.
    pub(super) fn bound_pending(
        &mut self,
        context: &mut Context,
        group: Group<'_>,
        accesses: &mut Accesses,
    ) {
        self.pending = self.pending.map(|left| left + self.pending_reserve);
        // A quick bound. If every group could add this many without passing the allowance, nothing
        // needs to be counted.
        let most = accesses.list.len() * accesses.puts.len();
        if self.pending.is_some_and(|left| most <= left / MAX_GROUPS) {
            return;
        }
        let wanted = || accesses.recovered_cells().map(|live| live & accesses.puts);
        let total: usize = wanted().map(Cells::len).sum();
        if let Some(left) = self.pending.and_then(|left| left.checked_sub(total)) {
            self.pending = Some(left);
            return;
        }
        let share = self.pending.map_or(0, |left| PENDING_PER_CELL + left / accesses.puts.len());
        let (mut counts, mut hard) = ([0; GROUP_SIZE], Cells::NONE);
        for live in wanted() {
            for cell in (live & !hard).members() {
                counts[cell] += 1;
                hard |= Cells::one(cell).when(counts[cell] > share);
            }
        }
        let kept: usize = (!hard).members().map(|cell| counts[cell]).sum();
        self.pending = self.pending.map(|left| left.saturating_sub(kept));
        accesses.flush_before_exits(accesses.whole_slots(hard));
        let why = "stored before exits, since frame states would grow too large";
        report(context, group, hard, "too_many_pending", why);
    }

    /// Gives each cell of the next group its own share of stores.
    pub(super) fn start_group(&mut self, accesses: &Accesses) {
        for (own, mentions) in self.own_stores.iter_mut().zip(&accesses.mentions) {
            *own = STORES_PER_MENTION * (mentions + 1);
        }
    }

    /// Counts one new store or load of a cell, and says whether it is allowed.
    #[inline]
    pub(super) fn take_store(&mut self, cell: usize) -> bool {
        let own = &mut self.own_stores[cell];
        let left = if *own > 0 { own } else { &mut self.stores };
        left.checked_sub(1).map(|less| *left = less).is_some()
    }
}

/// Makes one remark on the slots of these cells, if there are any.
pub(super) fn report(
    context: &mut Context,
    group: Group<'_>,
    cells: Cells,
    code: &'static str,
    what: &str,
) {
    if !cells.is_empty() {
        context.remark(|| {
            let mut slots: Vec<_> = cells.members().map(|cell| group.cells()[cell].0).collect();
            slots.dedup();
            let message = match slots[..] {
                [first, .., last] => {
                    format!("{} from {first} to {last} are {what}", counted(slots.len(), "slot"))
                }
                _ => format!("{} is {what}", slots[0]),
            };
            Remark::new(Outcome::Missed, code, None, message)
        });
    }
}
