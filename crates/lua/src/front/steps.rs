//! Hands an instruction or a call to the VM; see `vm/step.c`.
//!
//! A step reads every live slot and takes every open cell, so the library materializes all that the
//! VM can see. It has no frame state: if the code cannot go on, there is nothing left to rebuild.

use std::rc::Rc;

use unheap::ir::{Cond, Op, SlotAccess, SlotSet, Type, Value};
use unheap_jit::Reason;

use super::Translator;
use super::activation::{Callers, Top};
use crate::bytecode::{Count, Register};
use crate::declarations::Operation;
use crate::profile::Site;
use crate::unit::Step;
use crate::vm::raw;

/// The largest number of open values (those that end at `L->top`) that code is specialized for.
const OPEN_COUNT_LIMIT: usize = 16;

/// The slots of a call or a return: from `first` up to `top`.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) first: usize,
    pub(super) top: Top,
}

impl Span {
    pub(super) fn known(self) -> Option<std::ops::Range<usize>> {
        if let Top::Known(end) = self.top { Some(self.first..end) } else { None }
    }

    fn slots(self) -> SlotSet {
        self.known().map_or_else(|| SlotSet::range(self.first..), SlotSet::range)
    }
}

impl Translator<'_> {
    pub(super) fn expected_count(&self, site: &Site) -> Option<usize> {
        site.open_count
            .value()
            .copied()
            .filter(|&count| count <= OPEN_COUNT_LIMIT && !site.is_generic())
    }

    /// The slots from register `first`: `fixed` of them, and then `count` more. Where only the run
    /// can tell how many there are, this guards for the number that the profile has seen.
    pub(super) fn span(&mut self, first: Register, fixed: usize, count: Count) -> Span {
        let first = self.frame.index(first);
        if let Some(count) = count {
            return Span { first, top: Top::Known(first + fixed + count) };
        }
        if let (Top::Dynamic, Some(count)) = (self.frame.top, self.expected_count(&self.site())) {
            let (end, top) = (first + fixed + count, self.host_value(Operation::Top, &[]));
            let is_expected = self.compare_with(Cond::Eq, top, end as i64);
            self.guard(is_expected);
            (self.frame.top, self.frame.state) = (Top::Known(end), None);
            self.extent = self.extent.max(end);
        }
        Span { first, top: self.frame.top }
    }

    fn step(
        &mut self,
        perform: raw::Perform,
        frames: &Callers,
        (operands, wanted): (Span, Count),
        access: SlotAccess,
    ) -> Value {
        let copy: Box<[raw::Frame]> = frames.frames.as_ref().into();
        let raw = raw::Step {
            perform,
            frames: copy.as_ptr(),
            pc: self.frame.function.proto().address_of(self.frame.pc),
            depth: copy.len() as i32,
            extent: 0,
            func: operands.first as i32,
            top: operands.known().map_or(-1, |slots| slots.end as i32),
            nresults: wanted.map_or(-1, |count| count as i32),
        };
        let mut args = vec![self.integer(self.steps.len() as i64)];
        args.extend(&frames.cells);
        self.steps.push(Step { raw, _frames: copy });
        self.host_with_slots(Operation::Step, &args, access).expect("a step has a status")
    }

    /// The VM and the collector may overwrite whatever is not live.
    fn access(live: &SlotSet, operands: SlotSet, results: SlotSet) -> SlotAccess {
        let (mut reads, mut writes, mut next) = (operands, results, 0);
        reads.union_with(live);
        for range in live.ranges() {
            writes.insert_range(next..range.start);
            next = range.end;
        }
        writes.insert_range(next..);
        SlotAccess::none().with_reads(reads).with_writes(writes)
    }

    /// Goes on unless the step has abandoned the code.
    fn check(&mut self, status: Value) {
        let abandon = self.abandon.unwrap_or_else(|| {
            let (current, block) = (self.builder.current_block(), self.builder.block());
            self.builder.set_frequency(block, 0.0);
            self.builder.switch_to(block);
            let status = self.builder.constant(raw::status::RESUME);
            self.builder.ret(&[status]);
            self.builder.switch_to(current);
            block
        });
        self.abandon = Some(abandon);
        let (next, may_go_on) =
            (self.builder.block(), self.compare_with(Cond::Lt, status, raw::status::RESUME));
        self.builder.set_frequency(next, self.frequency());
        self.builder.terminate(Op::Branch, &[may_go_on], &[(next, &[]), (abandon, &[])]);
        self.builder.switch_to(next);
    }

    /// Has the VM run the instruction, with `L->top` at `top` if that matters. Returns its status.
    pub(super) fn step_instruction(&mut self, results: SlotSet, top: Top) -> Value {
        let frames = self.suspend(self.frame.end());
        let top = if top == Top::Unused { Top::Known(self.frame.end()) } else { top };
        let access = Self::access(&frames.live, self.frame.live_slots(self.frame.pc), results);
        let operands = (Span { first: 0, top }, None);
        let status = self.step(raw::uh_step_instruction, &frames, operands, access);
        self.check(status);
        status
    }

    /// Ends the path with an instruction that the VM runs, and that writes these registers.
    pub(super) fn finish_in_vm(&mut self, results: std::ops::Range<Register>) {
        let slots = SlotSet::range(self.frame.index(results.start)..self.frame.index(results.end));
        self.step_instruction(slots, Top::Unused);
        self.fall_through();
    }

    pub(super) fn concatenate(&mut self, first: Register, count: usize) {
        let (first, end) = (self.frame.index(first), self.frame.index(first + count));
        self.step_instruction(SlotSet::range(first..), Top::Known(end));
        self.fall_through();
    }

    /// Has the VM make a call from within `frames`, and returns where its results end.
    pub(super) fn step_call(
        &mut self,
        perform: raw::Perform,
        frames: &Callers,
        call: Span,
        wanted: Count,
    ) -> Top {
        let access = Self::access(&frames.live, call.slots(), SlotSet::range(call.first..));
        let status = self.step(perform, frames, (call, wanted), access);
        self.check(status);
        self.hints.forget_from(call.first);
        self.extent = self.extent.max(call.first + wanted.unwrap_or(0));
        wanted.map_or(Top::Dynamic, |_| Top::Unused)
    }

    /// Ends the outermost frame with a return or a tail call, whose cells are closed.
    pub(super) fn step_out(&mut self, perform: raw::Perform, operands: Span) {
        let frames: Rc<[raw::Frame]> = Rc::new([self.frame.describe(self.frame.next())]);
        let mut reads = operands.slots();
        // A finalizer or a stack overflow may still look at the frame's function.
        reads.insert_range(0..1);
        let access = SlotAccess::none().with_reads(reads);
        let status =
            self.step(perform, &Callers { frames, ..Callers::default() }, (operands, None), access);
        self.builder.ret(&[status]);
    }

    /// Moves values down the stack, where only the run knows how many there are.
    pub(super) fn move_open_values(&mut self, from: usize, to: usize) {
        let args = [self.integer(from as i64), self.integer(to as i64)];
        let access =
            SlotAccess::none().with_reads(SlotSet::range(from..)).with_writes(SlotSet::range(to..));
        self.host_with_slots(Operation::MoveOpenValues, &args, access);
    }

    /// Guards the first result of a call that has been made, so the exit resumes after it.
    pub(super) fn speculate_on_result(&mut self, register: Register) {
        let site = self.site();
        if !site.result.is_empty() && !site.is_generic() {
            let top = std::mem::replace(&mut self.frame.top, Top::Unused);
            let state = self.exit_state(Reason::Speculation, self.frame.next(), self.frame.pc);
            self.builder.guard_stack(self.frame.slot(register), Type::any(site.result), state);
            self.frame.top = top;
        }
    }
}
