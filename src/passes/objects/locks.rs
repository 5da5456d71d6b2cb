//! Locks on virtual objects. The sweep removes the operations that enter and leave one, and lists the locks
//! that are held meanwhile. A materialization or an exit takes those again.
//!
//! Locks must be taken in their original order. So an object is materialized together with all that were
//! locked before it, and whatever may really take a lock first materializes every object on the list.
//!
//! The list must be the same on every edge into a block, and each of its objects plainly virtual
//! there. A lock that breaks this is *real* from the next sweep on: its operations stay, and its
//! object is materialized for them.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::heap::{Object, Status};
use super::planner::Planner;
use crate::ir::{Block, HostOp, Inst, SideTable};

/// The most locks on virtual objects that are held at once.
pub(super) const MAX_HELD: usize = 16;
/// After this many sweeps have each made some lock real, every lock of the function is made real.
const MAX_LEARNING_SWEEPS: usize = 8;

/// A lock that the original holds on a virtual object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HeldLock {
    pub(super) object: Object,
    pub(super) enter: HostOp,
    /// The instruction that entered it.
    pub(super) site: Inst,
}

/// Locks in the order in which they were taken.
pub(super) type HeldLocks = SmallVec<[HeldLock; 2]>;

/// The instructions that must really take their lock.
#[derive(Default)]
pub(super) struct RealLocks {
    sites: FxHashSet<Inst>,
    /// The sites that the running sweep has found, and that are not yet in `sites`.
    found: Vec<Inst>,
    learning_sweeps: usize,
}

impl RealLocks {
    pub(super) fn clear(&mut self) {
        self.sites.clear();
        self.found.clear();
        self.learning_sweeps = 0;
    }

    pub(super) fn contains(&self, site: Inst) -> bool {
        self.learning_sweeps >= MAX_LEARNING_SWEEPS || self.sites.contains(&site)
    }

    /// Takes in what a sweep has found. Says whether there is any, so that the sweep must be repeated.
    pub(super) fn adopt(&mut self) -> bool {
        let has_found = !self.found.is_empty();
        self.learning_sweeps += usize::from(has_found);
        self.sites.extend(self.found.drain(..));
        has_found
    }
}

/// The locks that are held at the start of each block that a sweep has found a way into.
#[derive(Default)]
pub(super) struct LockFlow(SideTable<Block, Option<HeldLocks>>);

impl LockFlow {
    /// Sends the locks that are held at the end of a block to a successor. Where two edges differ, only
    /// their common beginning can stay.
    pub(super) fn send(&mut self, planner: &mut Planner<'_, '_>, target: Block) {
        let own = &planner.locks;
        let held = self.0[target].get_or_insert_with(|| own.clone());
        let common = held.iter().zip(own).take_while(|pair| pair.0 == pair.1).count();
        let differing = held.drain(common..).chain(own[common..].iter().copied());
        planner.real_locks.found.extend(differing.map(|lock| lock.site));
    }

    /// Gives the planner the locks on the edges into a block, for a join that materializes there.
    pub(super) fn approach(&self, planner: &mut Planner<'_, '_>, block: Block) {
        planner.locks = self.0[block].clone().unwrap_or_default();
    }

    /// Keeps the locks whose objects are still virtual after the join, for the back edges to match.
    pub(super) fn enter(&mut self, planner: &mut Planner<'_, '_>, block: Block) {
        for lock in std::mem::take(&mut planner.locks) {
            match planner.heap.get(lock.object).map(|record| record.status) {
                _ if planner.is_plainly_virtual(lock.object) => planner.locks.push(lock),
                Some(Status::Private | Status::Leaked) => {}
                _ => planner.real_locks.found.push(lock.site),
            }
        }
        self.0[block] = Some(planner.locks.clone());
    }
}
