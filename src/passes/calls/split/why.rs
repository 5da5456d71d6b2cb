//! Why an argument or a result is not split.

/// An argument or a result of a call, by its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Arg(usize),
    Result(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Why {
    NoNewFunctions,
    NotFresh,
    Leaks,
    NeededByCallee,
    MayAlias,
    HeldByExit,
    NoFrameState,
    MayInvalidate,
    TailCall,
    Destructors,
    TooManyFields,
    TooLarge,
    NoRoom,
}

impl Why {
    /// The code and the reason of its remark.
    pub(super) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::NoNewFunctions => ("no_new_functions", "this run may not add functions"),
            Self::NotFresh => ("not_fresh", "it is not always a new object of one fixed shape"),
            Self::Leaks => ("leaks", "the caller needs the object anyway"),
            Self::NeededByCallee => ("needed_by_callee", "the callee needs the object itself"),
            Self::MayAlias => (
                "may_alias",
                "another argument, or a value of the frame state, may be the same object",
            ),
            Self::HeldByExit => (
                "held_by_exit",
                "the callee's exits would make it again, and the caller's own cannot be removed",
            ),
            Self::NoFrameState => {
                ("no_frame_state", "the callee can exit, and the call has no frame state")
            }
            Self::MayInvalidate => (
                "may_invalidate",
                "the call may exit once it has returned, with the results that it has now",
            ),
            Self::TailCall => ("tail_call", "a tail call would be left with work to do after it"),
            Self::Destructors => ("destructors", "a destructor could then run at another time"),
            Self::TooManyFields => ("too_many_fields", "it would take too many values"),
            Self::TooLarge => ("too_large", "the callee is too large"),
            Self::NoRoom => ("no_room", "the module or the pass has reached its limit"),
        }
    }
}
