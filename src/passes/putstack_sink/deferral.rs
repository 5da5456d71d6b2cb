//! The lattice of deferred stores: whether a cell's last store has reached memory.
//!
//! ```text
//!          mixed             pending on some paths, flushed on others
//!         /     \
//!    flushed   pending       the same on every path
//!         \     /
//!        unreached           no path has arrived
//! ```
//!
//! That is the product of two facts, "flushed on some path" and "pending on some path". So a whole
//! group is two sets of cells, and joins in two operations.

use super::cells::Cells;
use crate::dataflow::Lattice;

/// One element of the lattice for each cell of a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Deferral {
    flushed_on_some_path: Cells,
    pending_on_some_path: Cells,
}

impl Deferral {
    pub(super) const UNREACHED: Self =
        Self { flushed_on_some_path: Cells::NONE, pending_on_some_path: Cells::NONE };

    /// The state on one path, on which the other cells are flushed.
    #[inline]
    pub(super) fn on_one_path(pending: Cells) -> Self {
        Self { flushed_on_some_path: !pending, pending_on_some_path: pending }
    }

    /// The cells that are `pending` or `unreached`.
    #[inline]
    pub(super) fn never_flushed(self) -> Cells {
        !self.flushed_on_some_path
    }

    /// The cells that are `pending` or `mixed`.
    #[inline]
    pub(super) fn maybe_pending(self) -> Cells {
        self.pending_on_some_path
    }

    /// The state after code that leaves the cells in `settled` flushed, except those in `stored`,
    /// which it leaves pending.
    #[inline]
    pub(super) fn after(self, settled: Cells, stored: Cells) -> Self {
        Self {
            flushed_on_some_path: (self.flushed_on_some_path | settled) & !stored,
            pending_on_some_path: self.pending_on_some_path & !settled | stored,
        }
    }

    /// Withdraws the evidence that cells are flushed, or pending, so that other paths decide.
    #[inline]
    pub(super) fn disregarding(self, flushed: Cells, pending: Cells) -> Self {
        Self {
            flushed_on_some_path: self.flushed_on_some_path & !flushed,
            pending_on_some_path: self.pending_on_some_path & !pending,
        }
    }

    pub(super) fn name_of(self, cell: usize) -> &'static str {
        match (self.flushed_on_some_path.contains(cell), self.pending_on_some_path.contains(cell)) {
            (false, false) => "unreached",
            (true, false) => "flushed",
            (false, true) => "pending",
            (true, true) => "mixed",
        }
    }
}

impl Lattice for Deferral {
    #[inline]
    fn join(&mut self, other: &Self) -> bool {
        let joined = Self {
            flushed_on_some_path: self.flushed_on_some_path | other.flushed_on_some_path,
            pending_on_some_path: self.pending_on_some_path | other.pending_on_some_path,
        };
        std::mem::replace(self, joined) != joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, assert_laws};

    #[test]
    fn deferrals_obey_the_lattice_laws() {
        let draw = |random: &mut Random| Deferral {
            flushed_on_some_path: Cells::random(random),
            pending_on_some_path: Cells::random(random),
        };
        assert_laws(Deferral::UNREACHED, draw, Deferral::join);
    }

    #[test]
    fn the_manual_has_the_join_table() {
        let [flushed, pending] = [Cells::NONE, Cells::ALL].map(Deferral::on_one_path);
        let joined = |mut left: Deferral, right| {
            left.join(&right);
            left
        };
        let elements = [Deferral::UNREACHED, flushed, pending, joined(flushed, pending)];
        for left in elements {
            let cells = elements.map(|right| joined(left, right).name_of(0)).join(" | ");
            let row = format!("| **{}** | {cells} |", left.name_of(0));
            assert!(include_str!("../../../docs/passes/putstack_sink.md").contains(&row), "{row}");
        }
    }
}
