//! What a pass wants of the engine, and what the host allows.

/// The longest array that is taken apart unless a host says otherwise.
const DEFAULT_MAX_ARRAY_LENGTH: usize = 64;

/// The most elements of a longer array that are followed, unless a host says otherwise.
const DEFAULT_MAX_SPARSE_ELEMENTS: usize = 16;

/// What a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::passes) enum Goal {
    /// To learn where objects leak. The plan is never carried out, so its cost does not matter.
    Analyze,
    /// To remove allocations. A frame state gets recipes for the objects that it holds.
    Replace,
    /// To sink allocations. A frame state needs real objects, like any other reader.
    Sink,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::passes) struct Policy {
    pub(super) goal: Goal,
    pub(in crate::passes) max_array_length: usize,
    pub(in crate::passes) max_sparse_elements: usize,
    /// Whether an object may be virtual on only some of the paths to a point.
    pub(in crate::passes) conditional: bool,
    /// Whether the fates of allocations are wanted even without remarks.
    pub(super) wants_fates: bool,
}

impl Policy {
    pub(in crate::passes) fn new(goal: Goal) -> Self {
        Self {
            goal,
            max_array_length: DEFAULT_MAX_ARRAY_LENGTH,
            max_sparse_elements: DEFAULT_MAX_SPARSE_ELEMENTS,
            conditional: goal != Goal::Sink,
            wants_fates: false,
        }
    }

    /// Whether the plan will be carried out.
    pub(super) fn rewrites(self) -> bool {
        self.goal != Goal::Analyze
    }

    /// Whether a frame state may hold a virtual object.
    pub(super) fn allows_recipes(self) -> bool {
        self.goal != Goal::Sink
    }

    /// Whether one virtual object may have two names. That needs selects, and `choice` recipes.
    pub(super) fn allows_aliases(self) -> bool {
        self.goal == Goal::Replace && self.conditional
    }

    /// Whether an array that is long or of unknown length may stay virtual when its elements are used.
    pub(super) fn allows_sparse_arrays(self) -> bool {
        self.goal == Goal::Replace
    }

    /// The length of an array whose elements are followed one by one.
    pub(super) fn followed_length(self, length: i64) -> Option<u32> {
        u32::try_from(length).ok().filter(|&length| length as usize <= self.max_array_length)
    }
}
