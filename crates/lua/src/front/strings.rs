//! `string.len`, `string.byte` and `string.sub` in line.

use unheap::ir::{BinaryOp, Cond, UnaryOp, Value};

use super::Translator;
use super::builtins::Call;
use crate::declarations::Operation;
use crate::leaves::PADDED_RESULTS;
use crate::library::Builtin;
use crate::profile::Cases;
use crate::vm::tag;

impl Translator<'_> {
    /// A value that must be a string, and its length.
    pub(super) fn string(&mut self, value: Value) -> (Value, Value) {
        let string = self.require(value, tag::strings());
        (string, self.host_value(Operation::StringLength, &[string]))
    }

    /// `string.byte` with at most one position.
    pub(super) fn byte(&mut self, call: &Call) {
        let (string, length) = self.string(call.values[1]);
        let position = match call.values.get(2) {
            Some(&position) => self.unbox(position, tag::INTEGER),
            None => self.integer(1),
        };
        let mut offset = self.with_constant(BinaryOp::Sub, position, 1);
        let counts_from_end = self.site().cases.has(Cases::FROM_END);
        if counts_from_end {
            let is_negative = self.compare_with(Cond::Lt, position, 0_i64);
            let from_end = self.builder.binary(BinaryOp::Add, length, position);
            offset = self.builder.select(is_negative, from_end, offset);
        }
        let (exists, frequency) =
            (self.builder.compare(Cond::ULt, offset, length), self.frequency());
        let outside = self.fork(exists);
        self.builder.set_frequency(self.builder.current_block(), frequency);
        let byte = self.host_value(Operation::StringByte, &[string, offset]);
        self.give_number(call, byte);

        self.builder.switch_to(outside);
        self.builder.set_frequency(outside, frequency / 16.0);
        if !counts_from_end {
            let is_from_start = self.compare_with(Cond::Ge, position, 0_i64);
            self.guard(is_from_start);
        }
        self.give(call, &[]);
    }

    /// `string.byte` on a range, for a fixed number of results. The leaf takes a range of another size.
    pub(super) fn bytes(&mut self, call: &Call) {
        let wanted = call.wanted.expect("the call suits") as i64;
        let (string, length) = self.string(call.values[1]);
        let [first, last] = [2, 3].map(|position| self.unbox(call.values[position], tag::INTEGER));
        let start = self.with_constant(BinaryOp::Sub, first, 1);
        let end = self.with_constant(BinaryOp::Add, start, wanted);
        let tests = [(Cond::ULt, start, length), (Cond::ULe, end, length), (Cond::Eq, end, last)]
            .map(|(cond, left, right)| self.builder.compare(cond, left, right));
        let is_inside = self.builder.binary(BinaryOp::And, tests[0], tests[1]);
        let (is_exact, frequency) =
            (self.builder.binary(BinaryOp::And, is_inside, tests[2]), self.frequency());
        if wanted as usize > PADDED_RESULTS {
            self.guard(is_exact);
        } else {
            let is_odd = self.builder.unary(UnaryOp::Not, is_exact);
            let rest = self.fork(is_odd);
            self.builder.set_frequency(self.builder.current_block(), frequency / 16.0);
            self.leaf(Builtin::Byte.leaf().expect("it has one"), call);
            self.builder.switch_to(rest);
            self.builder.set_frequency(rest, frequency);
        }
        let mut bytes = Vec::new();
        for position in 0..wanted {
            let offset = self.with_constant(BinaryOp::Add, start, position);
            let byte = self.host_value(Operation::StringByte, &[string, offset]);
            bytes.push(self.builder.boxed(tag::INTEGER, byte));
        }
        self.give(call, &bytes);
    }

    /// `string.sub`. Scanners take one byte at a time, and such a string is loaded from a table.
    pub(super) fn substring(&mut self, call: &Call) {
        let (site, string) = (self.site(), self.require(call.values[1], tag::strings()));
        let first = self.unbox(call.values[2], tag::INTEGER);
        let last = match call.values.get(3) {
            Some(&last) => self.unbox(last, tag::INTEGER),
            None => self.integer(-1),
        };
        let cut = |this: &mut Self| {
            let part = this.host_value(Operation::Substring, &[string, first, last]);
            let seen = Some(site.result & tag::strings()).filter(|seen| !seen.is_empty());
            this.require_among(part, seen.unwrap_or(tag::strings()), tag::strings())
        };
        if !site.cases.has(Cases::ONE_BYTE) {
            let part = cut(self);
            return self.give(call, &[part]);
        }
        let length = self.host_value(Operation::StringLength, &[string]);
        let offset = self.with_constant(BinaryOp::Sub, first, 1);
        let exists = self.builder.compare(Cond::ULt, offset, length);
        let is_single = self.builder.compare(Cond::Eq, first, last);
        let (is_one_byte, frequency) =
            (self.builder.binary(BinaryOp::And, exists, is_single), self.frequency());
        let part = self.either(
            is_one_byte,
            |this| {
                let byte = this.host_value(Operation::StringByte, &[string, offset]);
                let character = this.host_value(Operation::Character, &[byte]);
                this.builder.boxed(tag::SHORT_STRING, character)
            },
            |this| {
                if !site.cases.has(Cases::OTHER_RANGE) {
                    this.builder.set_frequency(this.builder.current_block(), frequency / 100.0);
                }
                cut(this)
            },
        );
        self.give(call, &[part]);
    }
}
