//! Keeps what a pass adds to a function in proportion to the function's size.
//!
//! The manager's budget is generous, since it only has to end a pass that runs away. A change that
//! stores what it makes, such as arguments on edges or copies of frames, needs a much tighter bound.

use crate::ir::{Function, Inst, State};
use crate::passes::{Outcome, Remark};

/// The entries that may be added for each entry that the function has.
const FACTOR: usize = 4;
/// The entries that may be added to any function, however small.
const MINIMUM: usize = 4096;

/// How many more table entries a pass may add: arguments, parameters, operands and the like.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::passes) struct Allowance(usize);

impl Allowance {
    pub(in crate::passes) fn for_function(function: &Function) -> Self {
        let size = function.inst_count() + function.value_bound() + function.edge_bound();
        Self(MINIMUM + FACTOR * (size + function.deferred_total()))
    }

    pub(in crate::passes) fn left(self) -> usize {
        self.0
    }

    /// Takes `cost` if that much is left, and says whether it was.
    #[must_use]
    pub(in crate::passes) fn take(&mut self, cost: usize) -> bool {
        self.0.checked_sub(cost).map(|left| self.0 = left).is_some()
    }
}

/// The number of pending stores and recipes of a state.
pub(in crate::passes) fn deferred_count(function: &Function, state: State) -> usize {
    let data = function.state(state);
    data.pending().len() + data.bindings().len()
}

/// The remark for a change that the allowance does not cover. `change` is a phrase like "peeling the
/// loop".
pub(in crate::passes) fn too_costly(subject: Option<Inst>, change: &str) -> Remark {
    let message = format!("{change} would add too many arguments or frame-state entries");
    Remark::new(Outcome::Missed, "too_costly", subject, message)
}
