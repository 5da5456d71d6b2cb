//! How a pass tells the pipeline when it is worth running.

use std::ops::BitOr;

/// Kinds of work that one pass leaves for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chores(u8);

impl Chores {
    /// No work.
    pub const NONE: Self = Self(0);
    /// Instructions that fold, or that repeat an earlier one.
    pub const FOLDING: Self = Self(1);
    /// Instructions and parameters whose values are unused.
    pub const DEAD_CODE: Self = Self(2);
    /// Branches whose outcome an incoming edge decides.
    pub const DECIDED_BRANCHES: Self = Self(4);
    /// Allocations that can be taken apart.
    pub const OBJECTS: Self = Self(8);
    /// Every kind.
    pub const ALL: Self = Self(u8::MAX);

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Chores {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The chores that a pass does, and those that its changes create. It affects only how much is
/// found and how fast, never correctness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    pub(super) handles: Chores,
    creates: Chores,
    is_cleanup: bool,
    pub(super) places_counts: bool,
}

impl Default for Role {
    fn default() -> Self {
        Self {
            handles: Chores::NONE,
            creates: Chores::ALL,
            is_cleanup: false,
            places_counts: false,
        }
    }
}

impl Role {
    /// A pass that always runs, and whose changes may create any chore.
    pub fn new() -> Self {
        Self::default()
    }

    /// A pass that does only these chores. It is skipped if an earlier pass has done them and no
    /// change since has created more.
    pub fn cleanup(chores: Chores) -> Self {
        Self { handles: chores, is_cleanup: true, ..Self::default() }
    }

    /// The role of `insert_counts`.
    pub(super) fn placing_counts() -> Self {
        Self { places_counts: true, ..Self::default() }
    }

    /// Says that the pass does these chores, so that earlier passes may leave them to it.
    pub fn handling(self, handles: Chores) -> Self {
        Self { handles, ..self }
    }

    /// Says that the pass's changes create only these chores.
    pub fn creating(self, creates: Chores) -> Self {
        Self { creates, ..self }
    }
}

/// The chores that are outstanding in one run of a pipeline.
pub(super) struct Backlog {
    outstanding: Chores,
    /// What the last pass handled, if it changed the function. A cleanup that is listed twice in a
    /// row is meant to run twice.
    repeatable: Chores,
}

impl Backlog {
    pub(super) fn new() -> Self {
        Self { outstanding: Chores::ALL, repeatable: Chores::NONE }
    }

    pub(super) fn needs(&self, role: Role) -> bool {
        !role.is_cleanup || role.handles.overlaps(self.outstanding | self.repeatable)
    }

    pub(super) fn record(&mut self, role: Role, changed: bool) {
        let if_changed = |chores| if changed { chores } else { Chores::NONE };
        self.outstanding = self.outstanding.without(role.handles) | if_changed(role.creates);
        self.repeatable = if_changed(role.handles);
    }
}
