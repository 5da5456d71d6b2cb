//! Arithmetic and bitwise operators: on integers, on floats, and through metamethods.

use unheap::ir::{BinaryOp, Block, Cond, Const, Conversion, Repr, TagSet, UnaryOp, Value};

use super::Translator;
use crate::bytecode::{Expression, Operand, Operator, Register};
use crate::declarations::Operation;
use crate::library::Name;
use crate::numbers::MIXED;
use crate::profile::{Cases, Site};
use crate::vm::{raw, tag};

/// Mixed arithmetic whose operands are both integers at least this often gets a path for integers, which
/// keeps their results unboxed.
const MOSTLY_INTEGERS: f32 = 0.75;

fn literal(operand: Operand) -> Option<i64> {
    if let Operand::Constant(value) = operand { value.as_integer() } else { None }
}

/// Whether the interpreter takes the operands in reverse, which decides between two NaNs.
fn is_swapped(operator: Operator) -> bool {
    // SAFETY: `vm/nan.c` sets these once, before any code runs.
    let (sum, product) = unsafe { (raw::uh_swaps_sum != 0, raw::uh_swaps_product != 0) };
    operator == Operator::Add && sum || operator == Operator::Mul && product
}

impl Translator<'_> {
    pub(super) fn arithmetic(
        &mut self,
        target: Register,
        on_numbers: Expression,
        written: Expression,
    ) {
        let site = self.site();
        let Some(mut cases) = self.operator_cases(&site) else {
            return self.finish_in_vm(target..target + 1);
        };
        let Expression { operator, left, right } = on_numbers;
        let (divisor, seen) = (literal(right), [site.operands[0], site.operands[1]]);
        let (left, right) = (self.operand(left), self.operand(right));
        // These two are floats even on integers, so one path serves all numbers.
        let is_always_float = matches!(operator, Operator::Div | Operator::Pow);
        if is_always_float && cases.take(Cases::INTEGERS).is_some() {
            cases |= Cases::FLOATS;
        }

        let integer_share = site.taken() as f32 / site.count().max(1) as f32;
        let is_mixed = cases.has(Cases::INTEGERS) && cases.has(Cases::FLOATS);
        if let Some(index) = MIXED.iter().position(|it| it.0 == operator)
            && is_mixed
            && integer_share < MOSTLY_INTEGERS
        {
            cases.take(Cases::INTEGERS | Cases::FLOATS);
            let rest = self.numbers_case(left, right, cases.is_empty());
            let [left, right] = [left, right].map(|value| self.require(value, tag::numbers()));
            let (left, right) = if is_swapped(operator) { (right, left) } else { (left, right) };
            let index = self.integer(index as i64);
            let result = self.host_value(Operation::Arithmetic, &[index, left, right]);
            self.finish_with(target, result);
            self.next_case(rest);
        }
        if let Some(is_last) = cases.take(Cases::INTEGERS) {
            let frequency = self.frequency();
            let (left, right, rest) = self.integers_case(left, right, is_last);
            if let Some(rest) = rest {
                self.builder.set_frequency(self.builder.current_block(), frequency * integer_share);
                self.builder.set_frequency(rest, frequency * (1.0 - integer_share));
            }
            let result = self.on_integers(operator, left, right, divisor);
            let result = self.builder.boxed(tag::INTEGER, result);
            self.finish_with(target, result);
            self.next_case(rest);
        }
        if let Some(is_last) = cases.take(Cases::FLOATS) {
            let rest = self.numbers_case(left, right, is_last);
            let may_be_integers = is_always_float || site.cases.has(Cases::INTEGERS);
            let result = match operator.is_bitwise() {
                true => {
                    let left = self.exact_integer(left, tag::numbers());
                    let right = self.exact_integer(right, tag::numbers());
                    let result = self.on_integers(operator, left, right, divisor);
                    self.builder.boxed(tag::INTEGER, result)
                }
                false => {
                    let [left, right] = self.floats([left, right], seen, may_be_integers);
                    let result = self.on_floats(operator, left, right);
                    self.builder.boxed(tag::FLOAT, result)
                }
            };
            self.finish_with(target, result);
            self.next_case(rest);
        }
        if !cases.is_empty() {
            let operands = [self.operand(written.left), self.operand(written.right)];
            let finish = |this: &mut Self, result| this.finish_with(target, result);
            self.handler_cases(cases, written.operator.into(), operands, finish);
        }
    }

    /// What an operator has seen, if all of it has a fast path.
    pub(super) fn operator_cases(&self, site: &Site) -> Option<Cases> {
        let handlers = Cases::LEFT_HANDLER | Cases::RIGHT_HANDLER;
        let cases = site.cases.only(Cases::INTEGERS | Cases::FLOATS | handlers);
        let is_slow = site.is_generic()
            || site.cases.has(Cases::OTHER)
            || cases.is_empty()
            || cases.has(handlers) && !self.can_inline_handlers();
        (!is_slow).then_some(cases)
    }

    /// The last cases of an operator: a table on the left, or a number and then a table.
    pub(super) fn handler_cases(
        &mut self,
        mut cases: Cases,
        event: Name,
        operands: [Value; 2],
        mut finish: impl FnMut(&mut Self, Value),
    ) {
        for (case, side) in [(Cases::LEFT_HANDLER, 0), (Cases::RIGHT_HANDLER, 1)] {
            let Some(is_last) = cases.take(case) else { continue };
            let (table, rest) = self.case_of(operands[side], tag::TABLE, is_last);
            if side == 1 {
                // `debug.setmetatable` can give numbers a metamethod, which would come first.
                self.require(operands[0], tag::numbers());
                let metatable = self.host_value(Operation::NumberMetatable, &[]);
                self.require(metatable, tag::NIL);
            }
            let table = self.builder.unbox(tag::TABLE, table);
            let metatable = self.metatable(table);
            let metatable = self.required_metatable(metatable, self.site().stable_metatable());
            let handler = self.handler(metatable, event);
            self.call_handler(handler, operands, &mut finish);
            self.next_case(rest);
        }
    }

    fn both_are(&mut self, left: Value, right: Value, tags: TagSet) -> Value {
        let (left, right) = (self.is(left, tags), self.is(right, tags));
        self.builder.binary(BinaryOp::And, left, right)
    }

    /// Goes on where both values are integers, and unboxes them.
    pub(super) fn integers_case(
        &mut self,
        left: Value,
        right: Value,
        is_last: bool,
    ) -> (Value, Value, Option<Block>) {
        let (left, rest) = self.case_of(left, tag::INTEGER, is_last);
        let (right, other) = self.case_of(right, tag::INTEGER, is_last);
        let rest = self.merge(rest, other);
        (self.builder.unbox(tag::INTEGER, left), self.builder.unbox(tag::INTEGER, right), rest)
    }

    /// Goes on where both values are numbers. The last case leaves that to the guards that follow.
    pub(super) fn numbers_case(
        &mut self,
        left: Value,
        right: Value,
        is_last: bool,
    ) -> Option<Block> {
        (!is_last).then(|| {
            let are_numbers = self.both_are(left, right, tag::numbers());
            self.fork(are_numbers)
        })
    }

    /// A number of the kinds `seen`, as a float.
    pub(super) fn float(&mut self, value: Value, seen: TagSet) -> Value {
        match (seen.contains(tag::FLOAT), seen.contains(tag::INTEGER)) {
            (_, false) => self.unbox(value, tag::FLOAT),
            (false, true) => {
                let integer = self.unbox(value, tag::INTEGER);
                self.integer_to_float(integer)
            }
            (true, true) => {
                let number = self.require(value, tag::numbers());
                self.host_value(Operation::ToFloat, &[number])
            }
        }
    }

    /// Two numbers as floats. Guards that they are not both integers, unless `is_settled` says that an
    /// earlier case has dealt with two integers.
    pub(super) fn floats(
        &mut self,
        values: [Value; 2],
        seen: [TagSet; 2],
        is_settled: bool,
    ) -> [Value; 2] {
        if !is_settled && (seen[0] & seen[1]).contains(tag::INTEGER) {
            let are_integers = self.both_are(values[0], values[1], tag::INTEGER.into());
            self.guard_not(are_integers);
        }
        [self.float(values[0], seen[0]), self.float(values[1], seen[1])]
    }

    /// A number of the kinds `seen`, as the integer that equals it.
    pub(super) fn exact_integer(&mut self, value: Value, seen: TagSet) -> Value {
        let from_float = |this: &mut Self| {
            let float = this.unbox(value, tag::FLOAT);
            let whole = this.builder.unary(UnaryOp::Floor, float);
            let is_whole = this.builder.compare(Cond::Eq, whole, float);
            this.guard(is_whole);
            this.whole_to_integer(whole)
        };
        if !seen.contains(tag::INTEGER) {
            return from_float(self);
        }
        let is_integer = self.is(value, tag::INTEGER);
        self.either(is_integer, |this| this.unbox(value, tag::INTEGER), from_float)
    }

    /// Converts a float without a fraction, if an integer can hold it.
    pub(super) fn whole_to_integer(&mut self, whole: Value) -> Value {
        let size = self.builder.unary(UnaryOp::Abs, whole);
        let fits = self.compare_with(Cond::Lt, size, -(i64::MIN as f64));
        self.guard(fits);
        self.builder.convert(Conversion::Signed, whole, Repr::I64)
    }

    fn on_integers(
        &mut self,
        operator: Operator,
        left: Value,
        right: Value,
        literal: Option<i64>,
    ) -> Value {
        let binary = match operator {
            Operator::Add => BinaryOp::Add,
            Operator::Sub => BinaryOp::Sub,
            Operator::Mul => BinaryOp::Mul,
            Operator::And => BinaryOp::And,
            Operator::Or => BinaryOp::Or,
            Operator::Xor => BinaryOp::Xor,
            Operator::Negate => return self.builder.unary(UnaryOp::Neg, left),
            Operator::Complement => return self.builder.unary(UnaryOp::Not, left),
            Operator::Shl => {
                return self.shift([BinaryOp::Shl, BinaryOp::UShr], left, right, literal);
            }
            Operator::Shr => {
                return self.shift([BinaryOp::UShr, BinaryOp::Shl], left, right, literal);
            }
            Operator::Mod | Operator::FloorDiv => {
                return self.divide(operator, left, right, literal);
            }
            Operator::Div | Operator::Pow => unreachable!("they are computed on floats"),
        };
        self.builder.binary(binary, left, right)
    }

    /// Lua shifts the other way by a negative count, and shifts everything out by a large one.
    fn shift(
        &mut self,
        [forward, back]: [BinaryOp; 2],
        bits: Value,
        count: Value,
        literal: Option<i64>,
    ) -> Value {
        if let Some(count @ 0..64) = literal {
            return self.with_constant(forward, bits, count);
        }
        let (negated, mut result) = (self.builder.unary(UnaryOp::Neg, count), self.integer(0));
        for (direction, count) in [(back, negated), (forward, count)] {
            let is_in_range = self.compare_with(Cond::ULt, count, 64_i64);
            let shifted = self.builder.binary(direction, bits, count);
            result = self.builder.select(is_in_range, shifted, result);
        }
        result
    }

    /// Lua rounds a quotient down, and the machine toward zero.
    fn divide(
        &mut self,
        operator: Operator,
        left: Value,
        right: Value,
        literal: Option<i64>,
    ) -> Value {
        let positive = literal.filter(|&divisor| divisor > 0);
        if let Some(divisor) = positive.filter(|&divisor| divisor & (divisor - 1) == 0) {
            return match operator {
                Operator::Mod => self.with_constant(BinaryOp::And, left, divisor - 1),
                _ => self.with_constant(BinaryOp::Shr, left, divisor.trailing_zeros().into()),
            };
        }
        let right = positive.map_or(right, |divisor| self.integer(divisor));
        if positive.is_none() {
            let shifted = self.with_constant(BinaryOp::Add, right, 1);
            let is_ordinary = self.compare_with(Cond::UGt, shifted, 1_i64);
            self.guard(is_ordinary);
        }
        let remainder = self.builder.binary(BinaryOp::Rem, left, right);
        let rounded_up = if positive.is_some() {
            self.compare_with(Cond::Lt, remainder, 0_i64)
        } else {
            let signs = self.builder.binary(BinaryOp::Xor, remainder, right);
            let signs_differ = self.compare_with(Cond::Lt, signs, 0_i64);
            let is_inexact = self.compare_with(Cond::Ne, remainder, 0_i64);
            self.builder.binary(BinaryOp::And, signs_differ, is_inexact)
        };
        let (plain, correction) = match operator {
            Operator::Mod => (remainder, right),
            _ => (self.builder.binary(BinaryOp::Div, left, right), self.integer(-1)),
        };
        let corrected = self.builder.binary(BinaryOp::Add, plain, correction);
        self.builder.select(rounded_up, corrected, plain)
    }

    fn on_floats(&mut self, operator: Operator, left: Value, right: Value) -> Value {
        let (left, right) = if is_swapped(operator) { (right, left) } else { (left, right) };
        match operator {
            Operator::Add => self.builder.binary(BinaryOp::Add, left, right),
            Operator::Sub => self.builder.binary(BinaryOp::Sub, left, right),
            Operator::Mul => self.builder.binary(BinaryOp::Mul, left, right),
            Operator::Div => self.builder.binary(BinaryOp::Div, left, right),
            Operator::Negate => self.builder.unary(UnaryOp::Neg, left),
            Operator::Mod => self.host_value(Operation::FloatModulo, &[left, right]),
            Operator::Pow => {
                // As `luai_numpow` does.
                let is_square = self.compare_with(Cond::Eq, right, Const::from(2.0));
                self.either(
                    is_square,
                    |this| this.builder.binary(BinaryOp::Mul, left, left),
                    |this| this.host_value(Operation::Power, &[left, right]),
                )
            }
            Operator::FloorDiv => {
                let quotient = self.builder.binary(BinaryOp::Div, left, right);
                self.builder.unary(UnaryOp::Floor, quotient)
            }
            _ => unreachable!("bitwise operators are computed on integers"),
        }
    }
}
