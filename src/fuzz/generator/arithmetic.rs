//! Operators and conversions, alone and in the pairs that folding looks for.

use super::{Feature, Writer};
use crate::ir::{BinaryOp, Cond, Const, Conversion, Op, Repr, Type, UnaryOp, Value};

/// The operators and comparisons of a representation.
fn operators(repr: Repr) -> (&'static [UnaryOp], &'static [BinaryOp], &'static [Cond]) {
    use BinaryOp::{Add, And, Div, Max, Min, Mul, Or, Rem, Sub, Xor};
    use UnaryOp::{
        Abs, Ceil, CountOnes, Floor, LeadingZeros, Neg, Not, Sqrt, TrailingZeros, Trunc,
    };
    match repr {
        Repr::Bool => (&[Not], &[And, Or, Xor], &Cond::ALL[..2]),
        Repr::F32 | Repr::F64 => (
            &[Neg, Abs, Sqrt, Floor, Ceil, Trunc],
            &[Add, Sub, Mul, Div, Rem, Min, Max],
            &Cond::ALL[..6],
        ),
        _ => (
            &[Neg, Not, Neg, Not, LeadingZeros, TrailingZeros, CountOnes],
            BinaryOp::ALL,
            Cond::ALL,
        ),
    }
}

impl Writer<'_> {
    pub(super) fn arithmetic(&mut self) {
        let reprs = [Repr::I64, Repr::I64, Repr::I32, Repr::F64, Repr::F32, Repr::Bool];
        let repr =
            if self.features.has(Feature::Arithmetic) { self.random.of(&reprs) } else { Repr::I64 };
        // It takes two different NaNs in one operation to show that its operands were swapped.
        let on_nans = repr.is_float() && self.random.one_in(2);
        let [left, right] =
            [(); 2].map(|()| if on_nans { self.likely_nan(repr) } else { self.value(repr.into()) });
        let (unary, binary, conds) = operators(repr);
        let is_pair = self.random.one_in(3);
        let result = match self.random.below(8) {
            0 => {
                let first = self.code.unary(self.random.of(unary), left);
                if is_pair { self.code.unary(self.random.of(unary), first) } else { first }
            }
            1 => {
                if is_pair {
                    let mirrored = self.code.compare(self.random.of(conds), right, left);
                    self.keep(mirrored);
                }
                self.code.compare(self.random.of(conds), left, right)
            }
            2 if repr != Repr::Bool => {
                let first = self.conversion(left);
                if is_pair { self.conversion(first) } else { first }
            }
            3 if repr.is_int() && !self.plan.only_reads => return self.checked(left, right),
            _ => {
                let operator = self.random.of(binary);
                if is_pair {
                    self.binary_pair(operator, left, right)
                } else {
                    self.binary(operator, left, right)
                }
            }
        };
        self.keep(result);
    }

    fn binary(&mut self, operator: BinaryOp, left: Value, right: Value) -> Value {
        use BinaryOp::{Div, Rem, UDiv, URem};
        let divides =
            self.type_of(left).repr().is_int() && matches!(operator, Div | Rem | UDiv | URem);
        let right = if divides { self.divisor(right) } else { right };
        self.code.binary(operator, left, right)
    }

    /// An operator on both orders of its operands, or on its own result.
    fn binary_pair(&mut self, operator: BinaryOp, left: Value, right: Value) -> Value {
        if self.random.one_in(2) {
            let mirrored = self.binary(operator, right, left);
            self.keep(mirrored);
            return self.binary(operator, left, right);
        }
        let ty = self.type_of(left);
        (0..2).fold(left, |so_far, _| {
            let operand = self.fresh(ty);
            self.binary(operator, so_far, operand)
        })
    }

    fn checked(&mut self, left: Value, right: Value) {
        use BinaryOp::{Add, Mul, Sub};
        let is_signed = !self.random.one_in(3);
        let operator = self.random.of(if is_signed {
            &BinaryOp::CHECKED
        } else {
            &BinaryOp::CHECKED_UNSIGNED
        });
        let right = match self.random.below(8) {
            0 => {
                let edge = self.random.of(&[0, 1, -1, -1]);
                self.int_like(right, edge)
            }
            // A small positive number suits a shift too.
            1..=5 if !matches!(operator, Add | Sub | Mul) => self.divisor(right),
            _ => right,
        };
        let op = if is_signed { Op::Checked(operator) } else { Op::CheckedUnsigned(operator) };
        self.check(op, &[left, right]);
    }

    fn int_like(&mut self, model: Value, value: i32) -> Value {
        let is_narrow = self.type_of(model) == Type::I32;
        self.code.constant(if is_narrow { Const::I32(value) } else { Const::I64(value.into()) })
    }

    fn divisor(&mut self, from: Value) -> Value {
        let [one, seven, eight] = [1, 7, 8].map(|value| self.int_like(from, value));
        if self.random.one_in(2) {
            return self.random.of(&[one, seven, eight]);
        }
        let small = self.code.binary(BinaryOp::And, from, seven);
        self.code.binary(BinaryOp::Or, small, one)
    }

    fn conversion(&mut self, number: Value) -> Value {
        let from = self.type_of(number).repr();
        if self.random.one_in(4) {
            let twins = [
                (Repr::I32, Repr::F32),
                (Repr::F32, Repr::I32),
                (Repr::I64, Repr::F64),
                (Repr::F64, Repr::I64),
            ];
            let to = twins.iter().find(|twin| twin.0 == from).map_or(from, |twin| twin.1);
            return self.code.convert(Conversion::Bits, number, to);
        }
        let to = self.random.pick(
            [Repr::I32, Repr::I64, Repr::F32, Repr::F64].into_iter().filter(|&to| to != from),
        );
        self.code.convert(
            self.random.of(&[Conversion::Signed, Conversion::Unsigned]),
            number,
            to.unwrap_or(from),
        )
    }

    /// A NaN with a payload: a constant, or one side of a `select`.
    fn likely_nan(&mut self, repr: Repr) -> Value {
        let bits = self.random.nan(repr);
        let nan = if repr == Repr::F32 { Const::F32(bits as u32) } else { Const::F64(bits) };
        let nan = self.code.constant(nan);
        if self.random.one_in(2) {
            return nan;
        }
        let (condition, other) = (self.value(Type::BOOL), self.value(repr.into()));
        self.code.select(condition, nan, other)
    }
}
