//! Calls of the running closure itself.
//!
//! A small recursive function is inlined into itself a few levels deep, so that only one level in
//! several makes calls. A tail call of itself is inlined once, since its frame has another status,
//! and in that copy it is a jump back to the start.

use unheap::ir::{Cond, Value};
use unheap_jit::Entry;

use super::Translator;
use crate::bytecode::{Op, Pc};
use crate::language::Function;
use crate::policy;
use crate::vm::{raw, tag};

/// Whether the instruction is a call that has had no callee but the closure that made it.
pub(super) fn calls_itself(function: &Function, pc: Pc) -> bool {
    matches!(function.code()[pc].op, Op::Call { .. } | Op::TailCall { .. })
        && function.count(pc) > 0
        && {
            let site = function.record(pc);
            !site.calls_others && !site.is_generic() && site.operands[0] == tag::LUA_FUNCTION.into()
        }
}

/// How many of a function's calls of itself are ordinary ones, and how many are tail calls.
fn count_sites(function: &Function) -> (usize, usize) {
    let sites = (0..function.code().len()).filter(|&pc| calls_itself(function, pc));
    let is_tail = |pc: Pc| matches!(function.code()[pc].op, Op::TailCall { .. });
    sites.fold((0, 0), |(calls, tails), pc| match is_tail(pc) {
        true => (calls, tails + 1),
        false => (calls + 1, tails),
    })
}

/// Whether a frame of the function with this status may go back to its start.
pub(super) fn may_repeat(function: &Function, status: u16) -> bool {
    status & raw::CIST_TAIL != 0 && !function.proto().is_vararg() && count_sites(function).1 > 0
}

impl Translator<'_> {
    /// Whether the instruction, which [`calls_itself`], is to be inlined or to be a jump.
    pub(super) fn should_unroll(&self) -> bool {
        let (frame, function) = (&self.frame, &self.frame.function);
        let is_tail_call = matches!(function.code()[frame.pc].op, Op::TailCall { .. });
        if is_tail_call && frame.may_repeat {
            return true;
        }
        if function.proto().is_vararg() || self.inlining.len() >= policy::DEPTH_LIMIT {
            return false;
        }
        let (calls, tails) = count_sites(function);
        if is_tail_call {
            return policy::repeats_in_place(function.seen_size() * tails, self.origins.len());
        }
        // Any other unit soon calls the function's own, so it would gain little.
        let is_own_unit =
            self.context.compilation.entry() == Entry::Call && self.inlining[0] == function.id();
        let (size, calls) = (function.seen_size() * (1 + tails), calls * (1 + tails));
        is_own_unit && frame.level < policy::recursion_depth(size, calls, self.origins.len())
    }

    /// Guards that `callee` is the running closure, and gives that.
    pub(super) fn require_itself(&mut self, callee: Value) -> Value {
        let own = self.frame.closure.expect("set on entry");
        let callee = self.unbox(callee, tag::LUA_FUNCTION);
        let is_same = self.builder.compare(Cond::Eq, callee, own);
        self.guard(is_same);
        own
    }

    /// Goes back to the frame's start, with the `count` arguments that are in its first registers.
    pub(super) fn repeat_frame(&mut self, count: usize) {
        let missing = self.frame.function.proto().parameter_count().saturating_sub(count);
        self.put_slots(self.frame.index(count), &[], Some(missing));
        self.go_to(0);
    }
}
