//! The library function `select`.

use unheap::ir::{BinaryOp, Cond, Value};

use super::Translator;
use super::builtins::Call;
use crate::bytecode::{Instruction, Op, Register};
use crate::declarations::Operation;
use crate::library::{Builtin, Name};
use crate::profile::{Callee, Cases};
use crate::vm::tag;

impl Translator<'_> {
    /// Translates a call of `select` that has a known number of arguments.
    pub(super) fn select(&mut self, call: &Call) {
        let (selector, choices) = (call.values[1], &call.values[2..]);
        if self.site().operands[1].contains(tag::SHORT_STRING) {
            self.require_count_selector(selector);
            let count = self.integer(choices.len() as i64);
            return self.give_number(call, count);
        }
        let mut position = self.unbox(selector, tag::INTEGER);
        if self.site().cases.has(Cases::FROM_END) {
            let is_negative = self.compare_with(Cond::Lt, position, 0_i64);
            let from_end = self.with_constant(BinaryOp::Add, position, choices.len() as i64 + 1);
            position = self.builder.select(is_negative, from_end, position);
        }
        for skipped in 0..choices.len() {
            let is_here = self.compare_with(Cond::Eq, position, skipped as i64 + 1);
            let rest = self.fork(is_here);
            self.give(call, &choices[skipped..]);
            self.builder.switch_to(rest);
        }
        let is_past = self.compare_with(Cond::Gt, position, 0_i64);
        self.guard(is_past);
        self.give(call, &[]);
    }

    /// Translates the outermost frame's `...`, which goes to the registers from `first`, together with
    /// a call of `select` that takes it. That copies nothing, however many varargs there are.
    /// `None` if no such call follows.
    pub(super) fn select_from_varargs(&mut self, first: Register) -> Option<()> {
        let (function, call) = (&self.frame.function, self.frame.next());
        let Instruction { op: Op::Call { function: callee, results: Some(wanted), .. }, next } =
            function.code()[call]
        else {
            return None;
        };
        let site = function.record(call);
        let kind = site.operands[1]
            .single()
            .filter(|&it| it == tag::SHORT_STRING || it == tag::INTEGER)?;
        let is_select = !site.callees.has_others()
            && site.callees.iter().eq([&Callee::Builtin(Builtin::Select)]);
        if !is_select
            || callee + 2 != first
            || site.cases.has(Cases::FROM_END)
            || self.site().is_generic()
        {
            return None;
        }

        let [function, selector] = [callee, callee + 1].map(|register| self.get(register));
        self.builtin_case(function, Builtin::Select, true);
        let mut results = Vec::new();
        if kind == tag::SHORT_STRING {
            self.require_count_selector(selector);
            let count = self.host_value(Operation::VarargCount, &[]);
            results.push(self.builder.boxed(tag::INTEGER, count));
        } else {
            let position = self.unbox(selector, tag::INTEGER);
            let is_from_start = self.compare_with(Cond::Gt, position, 0_i64);
            self.guard(is_from_start);
            for offset in 0..wanted as i64 {
                let index = self.with_constant(BinaryOp::Add, position, offset - 1);
                results.push(self.host_value(Operation::Vararg, &[index]));
            }
        }
        self.put_slots(self.frame.index(callee), &results, Some(wanted));
        // The statistics have counted the call too.
        self.frame.counted = self.frame.counted.saturating_sub(1);
        self.go_to(next);
        Some(())
    }

    fn require_count_selector(&mut self, selector: Value) {
        let selector = self.unbox(selector, tag::SHORT_STRING);
        let hash = self.context.library.string(Name::Count).bits() as usize;
        let hash = self.object(tag::SHORT_STRING, hash);
        self.guard_value(selector, hash);
    }
}
