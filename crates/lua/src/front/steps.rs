//! Hands an instruction or a call to the VM; see `vm/step.c` and `vm/call.c`.
//!
//! A step reads every live slot and takes every open cell, so the library materializes all that the
//! VM can see. It has no frame state: if the code cannot go on, there is nothing left to rebuild.

use std::rc::Rc;

use unheap::ir::{BinaryOp, Conversion, Repr, SlotAccess, SlotSet, Type, Value};
use unheap_jit::Reason;

use super::Translator;
use super::activation::{Callers, Linkage, Top};
use super::spans::Span;
use crate::bytecode::{Count, Register};
use crate::declarations::Operation;
use crate::unit::Step;
use crate::vm::{raw, tag};

impl Translator<'_> {
    /// A step of the current instruction, on these operands.
    fn describe_step(&self, perform: raw::Perform, frames: &Callers, operands: Span) -> Step {
        let copy: Box<[raw::Frame]> = frames.frames.as_ref().into();
        let function = self.context.compilation.function();
        let raw = raw::Step {
            perform,
            frames: copy.as_ptr(),
            pc: self.frame.function.proto().address_of(self.frame.pc),
            function: function.id().0,
            depth: copy.len() as i32,
            skipped: if function.is_deep.get() { copy.len().saturating_sub(1) as i32 } else { 0 },
            func: operands.first as i32,
            top: operands.known().map_or(-1, |slots| slots.end as i32),
            nresults: -1,
            callstatus: 0,
        };
        Step { raw, _frames: copy }
    }

    /// With the `Proto` of a callee, the step is a direct call.
    fn emit_step(
        &mut self,
        step: Step,
        proto: Option<Value>,
        frames: &Callers,
        access: SlotAccess,
    ) -> Value {
        let mut args = vec![self.integer(self.steps.len() as i64)];
        args.extend(proto.iter().chain(&frames.cells));
        self.steps.push(step);
        self.histories.note_step();
        let operation = if proto.is_some() { Operation::Call } else { Operation::Step };
        self.host_with_slots(operation, &args, access).expect("a step has a status")
    }

    /// The slots that a step reads and writes. The VM and the collector may overwrite any that is not live.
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

    /// Has the VM run the instruction, with `L->top` at `top` if that matters. Returns its status.
    pub(super) fn step_instruction(&mut self, results: SlotSet, top: Top) -> Value {
        self.step_with(raw::uh_step_instruction, results, Span { first: 0, top })
    }

    /// The same with a function that is made for this kind of instruction.
    pub(super) fn step_with(
        &mut self,
        perform: raw::Perform,
        results: SlotSet,
        mut operands: Span,
    ) -> Value {
        let frames = self.suspend(self.frame.end());
        if operands.top == Top::Unused {
            operands.top = Top::Known(self.frame.end());
        }
        let access = Self::access(&frames.live, self.frame.live_slots(self.frame.pc), results);
        let step = self.describe_step(perform, &frames, operands);
        self.emit_step(step, None, &frames, access)
    }

    /// Ends the path with an instruction that the VM runs, and that writes these registers.
    pub(super) fn finish_in_vm(&mut self, results: std::ops::Range<Register>) {
        let slots = SlotSet::range(self.frame.index(results.start)..self.frame.index(results.end));
        self.step_instruction(slots, Top::Unused);
        self.hints.forget_constants(results.map(|register| self.frame.index(register)));
        self.fall_through();
    }

    /// Makes a call that is not inlined, and returns where its results end. It is direct if the
    /// callee is known to be the Lua function `closure`.
    pub(super) fn step_call(
        &mut self,
        call: Span,
        linkage: &Linkage,
        closure: Option<Value>,
    ) -> Top {
        let (step, callers) = (self.describe_call(call, linkage), &linkage.callers);
        let proto = closure.map(|it| self.builder.load(it, self.declarations.fields.proto));
        let access = Self::access(&callers.live, call.slots(), SlotSet::range(call.first..));
        self.emit_step(step, proto, callers, access);
        self.note_results(call, linkage.wanted)
    }

    pub(super) fn describe_call(&self, call: Span, linkage: &Linkage) -> Step {
        let mut step = self.describe_step(raw::uh_step_call, &linkage.callers, call);
        step.raw.nresults = linkage.wanted.map_or(-1, |count| count as i32);
        step.raw.callstatus = linkage.status;
        step
    }

    /// After a call that is not inlined. Returns where its results end.
    pub(super) fn note_results(&mut self, call: Span, wanted: Count) -> Top {
        self.hints.forget_from(call.first);
        self.extent = self.extent.max(call.first + wanted.unwrap_or(0));
        wanted.map_or(Top::Dynamic, |_| Top::Unused)
    }

    /// Ends the outermost frame, whose cells are closed, with a tail call.
    pub(super) fn step_tail_call(&mut self, call: Span) {
        let frames: Rc<[raw::Frame]> = Rc::new([self.frame.describe(self.frame.next())]);
        let frames = Callers { frames, ..Callers::default() };
        let mut reads = call.slots();
        // A finalizer or a stack overflow may still look at the frame's function.
        reads.insert_range(0..1);
        let step = self.describe_step(raw::uh_step_tail_call, &frames, call);
        let status = self.emit_step(step, None, &frames, SlotAccess::none().with_reads(reads));
        self.builder.ret(&[status]);
    }

    /// The same for a Lua function with this `Proto`, which is in slot 0 and has room for its frame.
    pub(super) fn direct_tail_call(&mut self, call: Span, proto: Value) {
        let args = [self.integer(self.steps.len() as i64), proto];
        self.steps.push(self.describe_step(raw::uh_start_tail_call, &Callers::default(), call));
        let access = SlotAccess::none().with_reads(call.slots());
        let status = self.host_with_slots(Operation::TailCall, &args, access);
        self.builder.ret(status.as_slice());
    }

    /// Returns from the outermost frame, whose results have been moved down to slot 0.
    pub(super) fn return_from_unit(&mut self, results: Span) {
        let returned = self.builder.constant(raw::status::RETURNED);
        let (count, slots) = match results.known() {
            // A caller that wants one result takes it without looking at their number.
            Some(slots) if slots.is_empty() => {
                let nil = self.builder.constant(tag::NIL);
                self.put_slot(0, nil);
                (self.builder.constant(0_i32), SlotSet::range(0..1))
            }
            Some(slots) => (self.builder.constant(slots.end as i32), results.slots()),
            None => {
                let top = self.host_value(Operation::Top, &[]);
                (self.builder.convert(Conversion::Signed, top, Repr::I32), SlotSet::new())
            }
        };
        self.host_with_slots(Operation::Results, &[], SlotAccess::none().with_reads(slots));
        let status = self.builder.binary(BinaryOp::Add, returned, count);
        self.builder.ret(&[status]);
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
