//! The slots of a call's arguments or a return's results, whose number only the run may know.
//!
//! Such *open* values end at `L->top`. Code is specialized for the numbers of them that the profile
//! has seen, where that lets it inline a callee or keep the values out of their slots.

use std::ops::Range;

use unheap::ir::{BinaryOp, Cond, SlotAccess, SlotSet, Value};

use super::Translator;
use super::activation::Top;
use crate::bytecode::{Count, Register};
use crate::declarations::Operation;
use crate::profile::Site;
use crate::vm::tag;

/// The slots from `first` up to `top`.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) first: usize,
    pub(super) top: Top,
}

impl Span {
    pub(super) fn known(self) -> Option<Range<usize>> {
        if let Top::Known(end) = self.top { Some(self.first..end) } else { None }
    }

    pub(super) fn slots(self) -> SlotSet {
        self.known().map_or_else(|| SlotSet::range(self.first..), SlotSet::range)
    }
}

impl Translator<'_> {
    /// The number of open values, if the site has only ever had that one.
    pub(super) fn expected_count(&self, site: &Site) -> Option<usize> {
        site.open_counts.single().filter(|_| !site.is_generic())
    }

    /// The slots from register `first`: `fixed` of them, and then `count` more. Where only the run
    /// can tell how many there are, this guards for the one number that the profile has seen.
    pub(super) fn span(&mut self, first: Register, fixed: usize, count: Count) -> Span {
        let first = self.frame.index(first);
        if let Some(count) = count {
            return Span { first, top: Top::Known(first + fixed + count) };
        }
        if let (Top::Dynamic, Some(count)) = (self.frame.top, self.expected_count(&self.site())) {
            let is_expected = self.ends_at(first + fixed + count);
            self.guard(is_expected);
            self.learn_top(first + fixed + count);
        }
        Span { first, top: self.frame.top }
    }

    /// Runs `translate` on a path for each number of values that the [`span`](Self::span) has had, if those are
    /// few and `gains` says that one of them pays. Otherwise runs it once, on the span as it is.
    pub(super) fn for_each_count(
        &mut self,
        span: Span,
        fixed: usize,
        gains: impl Fn(&Self, Range<usize>) -> bool,
        mut translate: impl FnMut(&mut Self, Span),
    ) {
        let site = self.site();
        let counts =
            site.open_counts.few().filter(|_| span.known().is_none() && !site.is_generic());
        // The greatest comes first, since a smaller one tends to stand for a failure or an end.
        let ends: Vec<usize> =
            counts.into_iter().flatten().rev().map(|it| span.first + fixed + it).collect();
        if !ends.iter().any(|&end| gains(self, span.first..end)) {
            return translate(self, span);
        }
        let closed = self.get_slots(span.first..self.frame.first_open(self.frame.pc));
        let share = self.frequency() / ends.len() as f32;
        for (position, &end) in ends.iter().enumerate() {
            (self.frame.top, self.frame.state) = (Top::Dynamic, None);
            let (is_here, left) = (self.ends_at(end), ends.len() - position - 1);
            let rest = (left > 0).then(|| self.fork(is_here));
            match rest {
                Some(rest) => self.builder.set_frequency(rest, share * left as f32),
                None => self.guard(is_here),
            }
            self.builder.set_frequency(self.builder.current_block(), share);
            self.learn_top(end);
            // The path before this one has left its own hints.
            self.hints.forget_from(span.first);
            (span.first..).zip(&closed).for_each(|(slot, &it)| self.hints.note_store(slot, it));
            translate(self, Span { top: Top::Known(end), ..span });
            self.next_case(rest);
        }
    }

    fn ends_at(&mut self, end: usize) -> Value {
        let top = self.host_value(Operation::Top, &[]);
        self.compare_with(Cond::Eq, top, end as i64)
    }

    fn learn_top(&mut self, end: usize) {
        (self.frame.top, self.frame.state) = (Top::Known(end), None);
        self.extent = self.extent.max(end);
    }

    /// The slot after the last of a span.
    pub(super) fn end_of(&mut self, span: Span) -> Value {
        match span.known() {
            Some(slots) => self.integer(slots.end as i64),
            None => self.host_value(Operation::Top, &[]),
        }
    }

    /// Ends the frame, and moves these of its values to where its caller has put the function.
    pub(super) fn move_to_origin(&mut self, span: Span) -> Span {
        let first = self.frame.linkage.origin;
        if let Some(slots) = span.known() {
            let values = self.get_slots(slots);
            self.leave_varargs(SlotSet::new());
            return Span { first, top: self.put_slots(first, &values, None) };
        }
        let distance = self.leave_varargs(span.slots());
        self.move_open_values(span, distance, first);
        Span { first, ..span }
    }

    /// Moves the results of an inlined call down to slot `first`, as many as are wanted. Gives where they end.
    pub(super) fn deliver(&mut self, results: Span, first: usize, wanted: Count) -> Top {
        let values = match (results.known(), wanted) {
            (Some(slots), _) => self.get_slots(slots),
            (None, Some(count)) => {
                let (top, nil) = (self.end_of(results), self.builder.constant(tag::NIL));
                self.extent = self.extent.max(results.first + count);
                let read = |slot| {
                    let exists = self.compare_with(Cond::Gt, top, slot as i64);
                    let value = self.get_slot(slot);
                    self.builder.select(exists, value, nil)
                };
                (results.first..results.first + count).map(read).collect()
            }
            (None, None) => {
                self.move_open_values(results, None, first);
                return Top::Dynamic;
            }
        };
        self.put_slots(first, &values, wanted)
    }

    /// Moves open values down to slot `first`. Slot 0 may have moved by `distance` since the span was taken.
    fn move_open_values(&mut self, span: Span, distance: Option<Value>, first: usize) {
        let (from, to) = (self.integer(span.first as i64), self.integer(first as i64));
        let from = distance.map_or(from, |it| self.builder.binary(BinaryOp::Sub, from, it));
        let access =
            SlotAccess::none().with_reads(span.slots()).with_writes(SlotSet::range(first..));
        self.host_with_slots(Operation::MoveOpenValues, &[from, to], access);
        self.hints.forget_from(first);
    }
}
