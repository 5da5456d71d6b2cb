//! The frames of vararg functions, and `...`.
//!
//! Such a frame starts above its arguments, with a copy of the function and of the fixed parameters.
//! An inlined one is simply given those slots. The outermost frame has a real `CallInfo`, from whose
//! function all slots count. So that is moved up for a vararg function, and down again when it ends,
//! and each move gives the slots other numbers.

use std::rc::Rc;

use unheap::ir::{BinaryOp, Cond, SlotAccess, SlotSet, Value};

use super::Translator;
use super::activation::{Activation, Top};
use crate::bytecode::{Count, Register};
use crate::declarations::Operation;
use crate::vm::tag;

/// The most varargs of an unknown number that are copied without a step.
const COPY_LIMIT: usize = 24;

/// The arguments that a frame has beyond its parameters.
#[derive(Clone)]
pub(super) enum Varargs {
    /// This many lie in the slots just below its function.
    InSlots(usize),
    /// A tail call has given these to the outermost frame. They are stored below slot 0.
    Stored(Rc<[Value]>),
    /// The unit was entered with them.
    Unknown,
}

impl Varargs {
    pub(super) fn count(&self) -> Option<usize> {
        match self {
            Varargs::InSlots(count) => Some(*count),
            Varargs::Stored(values) => Some(values.len()),
            Varargs::Unknown => None,
        }
    }

    pub(super) fn in_slots(&self) -> usize {
        if let Varargs::InSlots(count) = self { *count } else { 0 }
    }
}

impl Translator<'_> {
    /// Puts the new frame of a vararg function above its `count` arguments. Gives how far that has moved
    /// slot 0.
    pub(super) fn enter_varargs(&mut self, frame: &mut Activation, count: usize) -> usize {
        let (origin, parameters) = (frame.func, frame.function.proto().parameter_count());
        let (first, end) = (origin + 1 + parameters, origin + 1 + parameters.max(count));
        let fixed = self.get_slots(origin..first);
        if !frame.is_outermost() {
            (frame.varargs, frame.func) = (Varargs::InSlots(end - first), end);
            self.put_slots(end, &fixed, None);
            return 0;
        }
        frame.varargs = Varargs::Stored(self.get_slots(first..end).into());
        self.put_slots(1, &[], Some(parameters));
        let distance = self.integer(end as i64);
        self.move_frame(distance, end - first, SlotSet::range(0..end));
        self.put_slots(0, &fixed, None);
        end
    }

    /// Moves an outermost frame that has varargs back to where its caller has put the function. Only the
    /// values in the slots `kept` last. Gives the distance, which is negative.
    pub(super) fn leave_varargs(&mut self, kept: SlotSet) -> Option<Value> {
        let count = match &self.frame.varargs {
            Varargs::InSlots(_) => return None,
            Varargs::Stored(values) => self.integer(values.len() as i64),
            Varargs::Unknown => self.host_value(Operation::VarargCount, &[]),
        };
        let fixed = self.integer(-1 - self.frame.function.proto().parameter_count() as i64);
        let distance = self.builder.binary(BinaryOp::Sub, fixed, count);
        self.move_frame(distance, 0, kept);
        Some(distance)
    }

    fn move_frame(&mut self, distance: Value, varargs: usize, kept: SlotSet) {
        let access = SlotAccess::none().with_reads(kept).with_writes(SlotSet::range(0..));
        let args = [distance, self.integer(varargs as i64)];
        self.host_with_slots(Operation::MoveFrame, &args, access);
    }

    pub(super) fn varargs(&mut self, first: Register, wanted: Count) {
        let values = match self.frame.varargs.clone() {
            Varargs::InSlots(count) => {
                let lowest = self.frame.func - count;
                self.get_slots(lowest..lowest + wanted.map_or(count, |it| it.min(count)))
            }
            Varargs::Stored(values) => values.to_vec(),
            Varargs::Unknown if wanted.is_none() && self.select_from_varargs(first).is_some() => {
                return;
            }
            Varargs::Unknown => {
                let Some(count) = wanted.or_else(|| self.require_vararg_count()) else {
                    return self.copy_varargs(self.frame.index(first));
                };
                let read = |index| {
                    let index = self.integer(index);
                    self.host_value(Operation::Vararg, &[index])
                };
                (0..count as i64).map(read).collect()
            }
        };
        // Only a single value can go straight to a local, which may be captured.
        if wanted == Some(1) {
            let value = values.first().copied().unwrap_or_else(|| self.builder.constant(tag::NIL));
            return self.finish_with(first, value);
        }
        let top = self.put_slots(self.frame.index(first), &values, wanted);
        self.fall_through_with(top);
    }

    /// Guards for the number of varargs, if the profile has seen just one.
    fn require_vararg_count(&mut self) -> Option<usize> {
        let count = self.expected_count(&self.site())?;
        let actual = self.host_value(Operation::VarargCount, &[]);
        let is_expected = self.compare_with(Cond::Eq, actual, count as i64);
        self.guard(is_expected);
        Some(count)
    }

    /// Ends the path with all the varargs, however many, in the slots from `first`.
    fn copy_varargs(&mut self, first: usize) {
        let (site, written) = (self.site(), SlotSet::range(first..));
        if site.is_generic() || site.open_counts.has_large() {
            self.step_instruction(written, Top::Unused);
        } else {
            let count = self.host_value(Operation::VarargCount, &[]);
            let fits = self.compare_with(Cond::Le, count, COPY_LIMIT as i64);
            self.guard(fits);
            self.extent = self.extent.max(first + COPY_LIMIT);
            let (slot, access) =
                (self.integer(first as i64), SlotAccess::none().with_writes(written));
            self.host_with_slots(Operation::CopyVarargs, &[slot], access);
        }
        self.hints.forget_from(first);
        self.fall_through_with(Top::Dynamic);
    }
}
