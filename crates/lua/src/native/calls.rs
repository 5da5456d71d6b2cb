//! Steps, and direct calls between compiled functions.
//!
//! A direct call finds its function and arguments in their slots, as a step does. It pushes a pending
//! `CallInfo` (see `vm/frames.h`), and calls the code that is kept behind the callee's `Proto`. That
//! leaves its results from its own slot 0 on, and gives their number in its status.

use std::mem::offset_of;

use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Word};

use super::helpers;
use super::host::LuaHost;
use super::layout::{VALUE_SIZE, address, load_pointer, value_at};
use crate::vm::raw::{self, status};

fn status_word(status: i32) -> Word {
    Word::Known(types::I32, status as u64)
}

fn slot_address(emit: &mut Emitter<'_>, origin: clif::Value, slot: usize) -> clif::Value {
    emit.ins().iadd_imm_u(origin, (slot * VALUE_SIZE) as i64)
}

fn interrupt(emit: &mut Emitter<'_>) -> clif::Value {
    emit.load(types::I32, address!(static raw::uh_interrupt), 0)
}

/// Gives nil to the parameters for which the caller had no arguments.
fn clear_missing_arguments(emit: &mut Emitter<'_>, origin: clif::Value, parameters: usize) {
    let (clear, done, given) = (emit.cold_block(), emit.block(), emit.transfer());
    let index = emit.builder().append_block_param(clear, types::I64);
    let next = |emit: &mut Emitter<'_>, index: clif::Value| {
        let is_missing =
            emit.compare_with(IntCC::UnsignedLessThan, index.into(), parameters as u64);
        emit.ins().brif(is_missing, clear, &[index.into()], done, &[]);
    };
    next(emit, given);
    emit.switch_to(clear);
    let slot = value_at(emit, origin, index);
    emit.store(Word::Known(types::I8, 0), slot, VALUE_SIZE + offset_of!(raw::TValue, tt));
    let following = emit.ins().iadd_imm_u(index, 1);
    next(emit, following);
    emit.switch_to(done);
}

fn perform(emit: &mut Emitter<'_>, step: &raw::Step) -> clif::Value {
    let arguments = [emit.context().into(), Word::wide(&raw const *step as u64)];
    emit.call(Word::wide(step.perform as usize as u64), &arguments, [types::I32])[0]
}

/// Calls the code behind a `Proto` on the frame `callee`, whose function is at this address. It gets
/// the number of its arguments, unless there is a `count` in place of that.
fn run_callee(
    emit: &mut Emitter<'_>,
    step: &raw::Step,
    (proto, count): (Word, Option<Word>),
    callee: clif::Value,
    function: clif::Value,
) -> clif::Value {
    let state = emit.context();
    let count = if let Some(count) = count {
        count
    } else if step.top >= 0 {
        Word::wide((step.top - step.func - 1) as u64)
    } else {
        let top = load_pointer(emit, state, offset_of!(raw::State, top));
        let bytes = emit.ins().isub(top, function);
        let values = emit.ins().ushr_imm_u(bytes, i64::from(VALUE_SIZE.ilog2()));
        emit.ins().iadd_imm_s(values, -1).into()
    };
    let code = load_pointer(emit, proto, size_of::<raw::Proto>() + offset_of!(raw::Hook, direct));
    emit.call(code.into(), &[state.into(), callee.into(), count], [types::I32])[0]
}

impl LuaHost<'_> {
    /// The start of code that may be called directly. It declines to run, with `UH_FALSE`, if either
    /// stack is short or there is an interrupt to serve.
    pub(super) fn accept_call(&mut self, emit: &mut Emitter<'_>, parameters: usize) {
        let (decline, origin) = (emit.cold_block(), self.origin(emit));
        let limit = load_pointer(emit, address!(static raw::uh_stack_limit), 0);
        let stack = emit.ins().get_stack_pointer(types::I64);
        let is_too_deep = emit.ins().icmp(IntCC::UnsignedLessThan, stack, limit);
        emit.branch_if(is_too_deep, decline);
        let is_interrupted = interrupt(emit);
        emit.branch_if(is_interrupted, decline);
        let end = slot_address(emit, origin, self.unit.extent);
        let last = load_pointer(emit, emit.context(), offset_of!(raw::State, stack_last));
        let (has_room, run) = (emit.ins().icmp(IntCC::UnsignedLessThan, end, last), emit.block());
        emit.ins().brif(has_room, run, &[], decline, &[]);
        emit.switch_to(decline);
        emit.return_status(status_word(status::FALSE));
        emit.switch_to(run);
        if parameters > 0 {
            clear_missing_arguments(emit, origin, parameters);
        }
    }

    /// Has the VM perform a step, and gives its status unless that ends the code.
    pub(super) fn step(&mut self, emit: &mut Emitter<'_>, step: &raw::Step) -> clif::Value {
        let (status, next) = (perform(emit, step), emit.block());
        self.go_on_unless_ended(emit, status, next);
        emit.switch_to(next);
        self.forget();
        status
    }

    fn go_on_unless_ended(
        &mut self,
        emit: &mut Emitter<'_>,
        status: clif::Value,
        next: clif::Block,
    ) {
        let is_first = self.ended.is_none();
        let ended = *self.ended.get_or_insert_with(|| emit.cold_block());
        let goes_on =
            emit.compare_with(IntCC::SignedLessThan, status.into(), status::RESUME as u64);
        emit.ins().brif(goes_on, next, &[], ended, &[status.into()]);
        if is_first {
            let status = emit.builder().append_block_param(ended, types::I32);
            emit.switch_to(ended);
            emit.return_status(status);
        }
    }

    /// Makes the call that `step` describes, of a `target` as [`run_callee`] takes it. A light one gives the
    /// callee's status.
    pub(super) fn call_directly(
        &mut self,
        emit: &mut Emitter<'_>,
        step: &raw::Step,
        target: (Word, Option<Word>),
        is_light: bool,
    ) -> Word {
        // Under a limit on memory, the frames inlined here may get their `CallInfo`s from the reserve.
        // They then take as much of the C stack, so that its limit is theirs too.
        let words = (step.depth as usize - 1) * size_of::<raw::CallInfo>() / size_of::<u64>();
        if words > 0 && raw::uh_has_memory_limit() != 0 {
            emit.shared_scratch(&mut self.ballast, words);
        }
        let (state, frame) = (emit.context(), emit.frame());
        let description = Word::wide(&raw const *step as u64);
        let (slow, done) = (emit.cold_block(), emit.block());
        let slow_status = emit.builder().append_block_param(slow, types::I32);
        let outcome = is_light.then(|| emit.builder().append_block_param(done, types::I32));
        let finish = |emit: &mut Emitter<'_>, status: clif::Value| {
            emit.ins().jump(done, outcome.map(|_| status.into()).as_slice());
        };
        let expect = |emit: &mut Emitter<'_>, holds: clif::Value, status: Word| {
            let (status, next) = (emit.value(status), emit.block());
            emit.ins().brif(holds, next, &[], slow, &[status.into()]);
            emit.switch_to(next);
        };

        let origin = self.origin(emit);
        let mut callee = frame;
        for _ in 0..=step.skipped {
            callee = load_pointer(emit, callee, offset_of!(raw::CallInfo, next));
            expect(emit, callee, status_word(status::FALSE));
        }
        let function = slot_address(emit, origin, step.func as usize);
        emit.store(function, callee, offset_of!(raw::CallInfo, func));
        emit.store(description, callee, offset_of!(raw::CallInfo, ctx));
        // `nresults` and `callstatus` are neighbours.
        let flags = u64::from(step.callstatus | raw::CIST_PENDING);
        let both = Word::Known(types::I32, flags << 16 | u64::from(step.nresults as u16));
        emit.store(both, callee, offset_of!(raw::CallInfo, nresults));
        emit.store(callee, state, offset_of!(raw::State, ci));
        let status = run_callee(emit, step, target, callee, function);
        self.forget();

        // A function without results leaves one nil.
        let enough =
            if step.nresults > 1 { status::RETURNED + step.nresults } else { status::RECORD };
        let has_returned =
            emit.compare_with(IntCC::SignedGreaterThanOrEqual, status.into(), enough as u64);
        expect(emit, has_returned, status.into());
        if !is_light {
            let is_interrupted = interrupt(emit);
            let is_quiet = emit.compare_with(IntCC::Equal, is_interrupted.into(), 0);
            expect(emit, is_quiet, status.into());
        }
        emit.store(frame, state, offset_of!(raw::State, ci));
        if step.nresults < 0 {
            let (origin, status) = (self.origin(emit), emit.value_as(status.into(), types::I64));
            let end = emit.ins().iadd_imm_s(status, i64::from(step.func - status::RETURNED));
            let top = value_at(emit, origin, end);
            emit.store(top, state, offset_of!(raw::State, top));
            self.forget();
        }
        finish(emit, status);

        emit.switch_to(slow);
        let arguments = [state.into(), frame.into(), description, slow_status.into()];
        let helper = match is_light {
            true => address!(helpers::uh_finish_light_call),
            false => address!(helpers::uh_finish_call),
        };
        let [status] = emit.call(helper, &arguments, [types::I32]);
        if !is_light {
            // Moves on the way back belong in a cold block too.
            let back = emit.cold_block();
            self.go_on_unless_ended(emit, status, back);
            emit.switch_to(back);
        }
        finish(emit, status);
        emit.switch_to(done);
        outcome.map_or(status_word(status::FALSE), Word::from)
    }

    /// Hands the running frame to the Lua function in slot 0, which has this `Proto`. On the C stack that is
    /// an ordinary call, except at times; see `uh_nested_tail_calls`.
    pub(super) fn tail_call(
        &mut self,
        emit: &mut Emitter<'_>,
        step: &raw::Step,
        proto: Word,
    ) -> clif::Value {
        let (frame, origin, slow) = (emit.frame(), self.origin(emit), emit.cold_block());
        let flags = emit.load(types::I16, frame, offset_of!(raw::CallInfo, callstatus));
        let flags = emit.ins().bor_imm_u(flags, i64::from(raw::CIST_TAIL));
        emit.store(flags, frame, offset_of!(raw::CallInfo, callstatus));
        let counter = emit.value(address!(static raw::uh_nested_tail_calls));
        let left = emit.load(types::I32, counter, 0);
        emit.branch_unless(left, slow);
        let left = emit.ins().iadd_imm_s(left, -1);
        emit.store(left, counter, 0);
        let status = run_callee(emit, step, (proto, None), frame, origin);
        emit.branch_unless(status, slow);
        emit.return_status(status);

        emit.switch_to(slow);
        perform(emit, step)
    }

    /// Whether the running frame's caller has asked for a record.
    pub(super) fn wants_record(&self, emit: &mut Emitter<'_>) -> Word {
        let flags = emit.load(types::I16, emit.frame(), offset_of!(raw::CallInfo, callstatus));
        let bit = emit.ins().band_imm_u(flags, i64::from(raw::CIST_WANTS_RECORD));
        emit.compare_with(IntCC::NotEqual, bit.into(), 0).into()
    }
}
