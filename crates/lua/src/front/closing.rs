//! Variables that are to be closed: those marked `<close>`, and the fourth value of a generic `for`.
//!
//! The VM keeps their list, and steps add to it and close them. Most such variables are nil, and are
//! not on the list, so code that has seen no other kind guards for that and has no steps.

use unheap::ir::SlotSet;

use super::Translator;
use super::activation::Top;
use super::spans::Span;
use crate::bytecode::{Instruction, Register};
use crate::declarations::Operation;
use crate::profile::Cases;
use crate::vm::{raw, tag};

/// The highest register that these instructions may mark.
pub(super) fn highest_marked(code: &[Instruction]) -> Option<Register> {
    code.iter().filter_map(Instruction::marked_to_close).max()
}

impl Translator<'_> {
    fn has_met_closable(&self) -> bool {
        let site = self.site();
        site.is_generic() || site.cases.has(Cases::OTHER)
    }

    pub(super) fn mark_to_close(&mut self, register: Register) {
        if self.has_met_closable() {
            self.frame.closable = self.frame.closable.max(Some(register));
            let variable = Span { first: self.frame.index(register), top: Top::Unused };
            self.step_with(raw::uh_step_mark_to_close, SlotSet::new(), variable);
        } else {
            let value = self.get(register);
            self.require(value, tag::falsy());
        }
    }

    /// Closes the cells and then the variables from register `first` up.
    pub(super) fn close_from(&mut self, first: Register) {
        self.close_cells(first);
        if self.frame.closable < Some(first) {
            return;
        }
        if self.has_met_closable() {
            self.step_instruction(SlotSet::new(), self.frame.top);
        } else {
            let slot = self.integer(self.frame.index(first) as i64);
            let is_clear = self.host_value(Operation::NothingToClose, &[slot]);
            self.guard(is_clear);
        }
    }
}
