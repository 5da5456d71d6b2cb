//! Numeric and generic `for`.

use unheap::ir::{BinaryOp, Block, Cond, Conversion, Repr, TagSet, UnaryOp, Value};
use unheap_jit::Reason;

use super::Translator;
use crate::bytecode::{Op, Operand, Pc, Register};
use crate::library::Builtin;
use crate::profile::{Callee, Cases};
use crate::vm::tag;

/// The iterations between the polls of an integer loop that does not allocate. A power of two.
const POLL_PERIOD: i64 = 1024;

impl Translator<'_> {
    pub(super) fn for_prepare(&mut self, base: Register, after: Pc) {
        let site = self.site();
        let [start, limit, step] = [base, base + 1, base + 2].map(|register| self.get(register));
        let [starts, limits, steps, _] = site.operands;
        if site.is_generic() || !(starts | limits | steps).is_subset(tag::numbers()) {
            return self.exit(Reason::Unsupported);
        }
        if (starts & steps).contains(tag::INTEGER) {
            let is_last = (starts | steps) == TagSet::of(tag::INTEGER);
            let (start, step, rest) = self.integers_case(start, step, is_last);
            let step = self.constant_step(base).map_or(step, |step| self.integer(step));
            self.prepare_integers(base, after, (start, step), (limit, limits));
            if self.next_case(rest).is_none() {
                return;
            }
        }

        let [start, step] =
            self.floats([start, step], [starts, steps], (starts & steps).contains(tag::INTEGER));
        let limit = self.float(limit, limits);
        let is_moving = self.compare_with(Cond::Ne, step, 0.0);
        self.guard(is_moving);
        let skips = self.in_order(Cond::Lt, step, limit, start);
        let runs = self.fork(skips);
        self.go_to(after);
        self.builder.switch_to(runs);
        for (register, value) in (base..).zip([start, limit, step, start]) {
            let value = self.builder.boxed(tag::FLOAT, value);
            self.set(register, value);
        }
        self.fall_through();
    }

    /// `first cond second` when the float `step` is positive, and with the two swapped otherwise.
    fn in_order(&mut self, cond: Cond, step: Value, first: Value, second: Value) -> Value {
        let ascends = self.compare_with(Cond::Gt, step, 0.0);
        let up = self.builder.compare(cond, first, second);
        let down = self.builder.compare(cond, second, first);
        self.builder.select(ascends, up, down)
    }

    /// The step of the loop being prepared, if the source has it as a literal other than zero.
    fn constant_step(&self, base: Register) -> Option<i64> {
        let (function, pc) = (&self.frame.function, self.frame.pc);
        match function.code()[pc - 1].op {
            Op::Move { target, source: Operand::Constant(step) } if target == base + 2 => {
                step.as_integer().filter(|&step| step != 0 && !function.flow().is_join(pc))
            }
            _ => None,
        }
    }

    /// An integer loop counts its iterations in place of its limit.
    fn prepare_integers(
        &mut self,
        base: Register,
        after: Pc,
        (start, step): (Value, Value),
        (limit, limits): (Value, TagSet),
    ) {
        let literal = self.constant_step(base);
        if literal.is_none() {
            let is_moving = self.compare_with(Cond::Ne, step, 0_i64);
            self.guard(is_moving);
        }
        let ascends = match literal {
            Some(step) => self.builder.constant(step > 0),
            None => self.compare_with(Cond::Gt, step, 0_i64),
        };
        let limit = self.integer_limit(limit, limits, start, ascends);
        let (low, high) = (
            self.builder.select(ascends, start, limit),
            self.builder.select(ascends, limit, start),
        );
        let skips = self.builder.compare(Cond::Gt, low, high);
        let frequency = self.frequency();
        let runs = self.fork(skips);
        self.builder.set_frequency(self.builder.current_block(), frequency / 10.0);
        self.go_to(after);

        self.builder.switch_to(runs);
        self.builder.set_frequency(runs, frequency);
        let mut count = self.builder.binary(BinaryOp::Sub, high, low);
        if !matches!(literal, Some(1 | -1)) {
            let negated = self.builder.unary(UnaryOp::Neg, step);
            let stride = self.builder.select(ascends, step, negated);
            count = self.builder.binary(BinaryOp::UDiv, count, stride);
        }
        for (register, value) in [(base + 1, count), (base + 3, start)] {
            let value = self.builder.boxed(tag::INTEGER, value);
            self.set(register, value);
        }
        self.fall_through();
    }

    fn integer_limit(&mut self, limit: Value, seen: TagSet, start: Value, ascends: Value) -> Value {
        if !seen.contains(tag::FLOAT) {
            return self.unbox(limit, tag::INTEGER);
        }
        let is_integer = self.is(limit, tag::INTEGER);
        self.either(
            is_integer,
            |this| this.unbox(limit, tag::INTEGER),
            |this| {
                // Saturating is right, unless the limit is NaN or the start is an end of the range.
                let limit = this.unbox(limit, tag::FLOAT);
                let is_number = this.builder.compare(Cond::Eq, limit, limit);
                this.guard(is_number);
                let distance = this.with_constant(BinaryOp::Sub, start, i64::MAX);
                let is_inside = this.compare_with(Cond::UGt, distance, 1_i64);
                this.guard(is_inside);
                let (down, up) = (
                    this.builder.unary(UnaryOp::Floor, limit),
                    this.builder.unary(UnaryOp::Ceil, limit),
                );
                let rounded = this.builder.select(ascends, down, up);
                this.builder.convert(Conversion::Signed, rounded, Repr::I64)
            },
        )
    }

    pub(super) fn for_loop(&mut self, base: Register, body: Pc) {
        let steps = self.site().operands[2];
        let [index, bound, step] = [base, base + 1, base + 2].map(|register| self.get(register));
        if steps.contains(tag::INTEGER) {
            let (step, rest) = self.case_of(step, tag::INTEGER, !steps.contains(tag::FLOAT));
            let step = self.builder.unbox(tag::INTEGER, step);
            let [index, count] = [index, bound].map(|value| self.unbox(value, tag::INTEGER));
            let done = if self.may_allocate(body) {
                let goes_on = self.compare_with(Cond::Ne, count, 0_i64);
                self.fork_loop(goes_on)
            } else {
                self.fork_loop_polling_rarely(count)
            };
            self.repeat(body, done, |this| {
                let count = this.with_constant(BinaryOp::Sub, count, 1);
                let index = this.builder.binary(BinaryOp::Add, index, step);
                let [count, index] =
                    [count, index].map(|value| this.builder.boxed(tag::INTEGER, value));
                [(base, index), (base + 1, count), (base + 3, index)]
            });
            if self.next_case(rest).is_none() {
                return;
            }
        }
        let [index, limit, step] = [index, bound, step].map(|value| self.unbox(value, tag::FLOAT));
        let index = self.builder.binary(BinaryOp::Add, index, step);
        let goes_on = self.in_order(Cond::Le, step, index, limit);
        let done = self.fork_loop(goes_on);
        self.repeat(body, done, |this| {
            let index = this.builder.boxed(tag::FLOAT, index);
            [(base, index), (base + 3, index)]
        });
    }

    /// Whether the loop from `body` to this instruction may allocate outside a step.
    fn may_allocate(&self, body: Pc) -> bool {
        let function = &self.frame.function;
        let allocates = |callee| match callee {
            Callee::Builtin(builtin) => {
                let is_numeric = matches!(
                    builtin,
                    Builtin::Byte
                        | Builtin::Max
                        | Builtin::Min
                        | Builtin::Random
                        | Builtin::Float(_)
                );
                matches!(builtin, Builtin::Pack | Builtin::RawSet)
                    || builtin.leaf().is_some() && !is_numeric
            }
            Callee::Lua(_) | Callee::Callable(_) | Callee::Protected(..) => true,
        };
        (body..self.frame.pc).any(|pc| {
            let site = function.record(pc);
            match function.code()[pc].op {
                Op::NewTable { .. } | Op::Closure { .. } | Op::Concat { .. } => true,
                Op::Set { .. } if site.cases.has(Cases::ABSENT) => true,
                _ => site.callees.has_others() || site.callees.iter().copied().any(allocates),
            }
        })
    }

    /// Goes on where the loop does, and returns the block where it ends.
    fn fork_loop(&mut self, goes_on: Value) -> Block {
        let frequency = self.frequency();
        let done = self.fork(goes_on);
        self.builder.set_frequency(self.builder.current_block(), frequency);
        self.builder
            .set_frequency(done, self.frame.frequency(self.frame.next()).min(frequency / 2.0));
        done
    }

    /// The same for an integer loop with `count` iterations left. It polls only when the low bits of
    /// the count are zero, so the other iterations make one test as they would without a poll. That
    /// includes the loop's end, or a nest of short loops would never poll.
    fn fork_loop_polling_rarely(&mut self, count: Value) -> Block {
        let low_bits = self.with_constant(BinaryOp::And, count, POLL_PERIOD - 1);
        let skips_poll = self.compare_with(Cond::Ne, low_bits, 0_i64);
        let (frequency, next) = (self.frequency(), self.builder.block());
        let polls = self.fork_loop(skips_poll);
        self.builder.jump(next, &[]);

        self.builder.switch_to(polls);
        self.poll(self.frame.pc);
        let (goes_on, rarely) = (self.compare_with(Cond::Ne, count, 0_i64), self.frequency());
        let done = self.fork(goes_on);
        self.builder.set_frequency(self.builder.current_block(), frequency / POLL_PERIOD as f32);
        self.builder.set_frequency(done, rarely);
        self.builder.jump(next, &[]);

        self.builder.set_frequency(next, frequency);
        self.builder.switch_to(next);
        self.frame.polled = Some(next);
        done
    }

    /// Goes back to `body` with new values in some registers, and falls out of the loop from `done`.
    fn repeat<const N: usize>(
        &mut self,
        body: Pc,
        done: Block,
        updates: impl FnOnce(&mut Self) -> [(Register, Value); N],
    ) {
        updates(self).into_iter().for_each(|(register, value)| self.set(register, value));
        self.go_to(body);
        self.builder.switch_to(done);
        self.fall_through();
    }

    pub(super) fn iterate_prepare(&mut self, base: Register, call: Pc) {
        self.mark_to_close(base + 3);
        self.go_to(call);
    }

    pub(super) fn iterate_call(&mut self, base: Register, results: usize) {
        for register in base..base + 3 {
            let value = self.get(register);
            self.set(register + 4, value);
        }
        self.call(base + 4, Some(2), Some(results));
    }

    pub(super) fn iterate_loop(&mut self, base: Register, body: Pc) {
        let control = self.get(base + 4);
        let goes_on = self.is(control, tag::all() - tag::NIL);
        let done = self.fork_loop(goes_on);
        self.repeat(body, done, |_| [(base + 2, control)]);
    }
}
