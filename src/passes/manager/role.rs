//! How a pass tells the pipeline when it is worth running.

use crate::bits::set_operators;

/// Kinds of work that one pass leaves for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chores(u16);

impl Chores {
    /// No work.
    pub const NONE: Self = Self(0);
    /// Instructions that fold, or that repeat an earlier one.
    pub const FOLDING: Self = Self(1);
    /// Instructions and parameters whose values are unused.
    pub const DEAD_CODE: Self = Self(1 << 1);
    /// Branches whose outcome an incoming edge decides.
    pub const DECIDED_BRANCHES: Self = Self(1 << 2);
    /// Allocations that can be taken apart.
    pub const OBJECTS: Self = Self(1 << 3);
    /// Calls whose callee is known.
    pub const CALLS: Self = Self(1 << 4);
    /// Stores to stack slots, and loads from them.
    pub const SLOTS: Self = Self(1 << 5);
    /// Block parameters that always have one constant, or a narrower type.
    pub const CONSTANTS: Self = Self(1 << 6);
    /// Loops whose count is known.
    pub const SHORT_LOOPS: Self = Self(1 << 7);
    /// Stores to the heap that later ones may overwrite.
    pub const STORES: Self = Self(1 << 8);
    /// Every kind.
    pub const ALL: Self = Self(u16::MAX);
    /// The chores that are left over from one round to the next.
    const TIDYING: Self = Self(Self::FOLDING.0 | Self::DEAD_CODE.0 | Self::DECIDED_BRANCHES.0);

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

set_operators!(Chores: |);

/// The chores that a pass does, and those that its changes create. It affects only how much is
/// found and how fast, never correctness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    pub(super) handles: Chores,
    creates: Chores,
    is_cleanup: bool,
    pub(super) places_counts: bool,
    pub(super) ends_round: bool,
    /// Whether the marks of frame-local objects are still true after its changes.
    pub(super) keeps_frame_locals: bool,
}

impl Default for Role {
    fn default() -> Self {
        Self {
            handles: Chores::NONE,
            creates: Chores::ALL,
            is_cleanup: false,
            places_counts: false,
            ends_round: false,
            keeps_frame_locals: false,
        }
    }
}

impl Role {
    /// A pass that always runs in the first round, and whose changes may create any chore.
    pub fn new() -> Self {
        Self::default()
    }

    /// A pass that does only these chores. It is skipped if an earlier pass has done them and no
    /// change since has created more.
    pub(crate) fn cleanup(chores: Chores) -> Self {
        Self { handles: chores, is_cleanup: true, ..Self::default() }
    }

    /// The role of `insert_counts`.
    pub(super) fn placing_counts() -> Self {
        Self { places_counts: true, keeps_frame_locals: true, ..Self::default() }
    }

    /// The role of `frame_allocate`.
    pub(in crate::passes) fn marking_frame_locals() -> Self {
        Self { keeps_frame_locals: true, ..Self::default() }.creating(Chores::NONE)
    }

    /// The role of `another_round`.
    pub(super) fn ending_round() -> Self {
        Self { ends_round: true, ..Self::default() }
    }

    /// Says that the pass does these chores. Earlier passes may leave them to it, and it runs again
    /// in [a later round](super::AnotherRound) in which one of them is outstanding.
    pub fn handling(self, handles: Chores) -> Self {
        Self { handles, ..self }
    }

    /// Says that the pass's changes create only these chores.
    pub(crate) fn creating(self, creates: Chores) -> Self {
        Self { creates, ..self }
    }
}

/// The chores that are outstanding in one run of a pipeline.
pub(super) struct Backlog {
    pub(super) outstanding: Chores,
    /// What the last pass handled, if it changed the function. A cleanup that is listed twice in a
    /// row is meant to run twice.
    repeatable: Chores,
    /// After the first round, every pass is treated as a cleanup.
    is_first_round: bool,
}

impl Backlog {
    pub(super) fn new() -> Self {
        Self { outstanding: Chores::ALL, repeatable: Chores::NONE, is_first_round: true }
    }

    pub(super) fn needs(&self, role: Role) -> bool {
        role.ends_round
            || (self.is_first_round && !role.is_cleanup)
            || role.handles.overlaps(self.outstanding | self.repeatable)
    }

    /// Starts another round for these chores.
    pub(super) fn repeat_for(&mut self, chores: Chores) {
        self.outstanding = Chores(self.outstanding.0 & Chores::TIDYING.0) | chores;
        self.is_first_round = false;
    }

    /// Goes on to the passes after the last round, which have not run yet.
    pub(super) fn end_rounds(&mut self) {
        self.is_first_round = true;
    }

    pub(super) fn record(&mut self, role: Role, changed: bool, left_undone: Chores) {
        let if_changed = |chores| if changed { chores } else { Chores::NONE };
        self.outstanding =
            self.outstanding.without(role.handles) | if_changed(role.creates) | left_undone;
        self.repeatable = if_changed(role.handles);
    }
}
