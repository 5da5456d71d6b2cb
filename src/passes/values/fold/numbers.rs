//! Identities of arithmetic and comparison. A constant moves to the right, so that each rule is
//! stated once and equal expressions look alike.

use std::cmp::Ordering;

use super::constants::{as_float, as_unsigned, evaluate, float, holds, int, width};
use super::{Fold, Site, Term, same_or_not, to, truth};
use crate::ir::{BinaryOp, Cond, Const, Conversion, Op, Repr, UnaryOp, Value};

impl BinaryOp {
    /// Whether any two operands of this representation may be swapped. Floats may not, because
    /// their order decides which of two NaNs comes out.
    pub(crate) fn commutes(self, repr: Repr) -> bool {
        use BinaryOp::{Add, And, Max, Min, Mul, Or, UMax, UMin, Xor};
        matches!(self, Add | Mul | And | Or | Xor | Min | Max | UMin | UMax)
            && (repr.is_int() || repr == Repr::Bool)
    }
}

impl Cond {
    /// The condition that holds of the same values in the other order.
    pub(crate) fn swapped(self) -> Cond {
        use Cond::{Eq, Ge, Gt, Le, Lt, Ne, UGe, UGt, ULe, ULt};
        [Eq, Ne, Gt, Ge, Lt, Le, UGt, UGe, ULt, ULe][self as usize]
    }
}

fn becomes(op: Op, first: Value, second: impl Into<Term>) -> Option<Fold> {
    Some(Fold::Becomes(op, first, Some(second.into())))
}

impl Site<'_> {
    pub(super) fn unary(self, operator: UnaryOp, operand: Value) -> Option<Fold> {
        if let Some(constant) = self.function.as_const(operand) {
            return to(evaluate(Op::Unary(operator), &[constant])?);
        }
        match (operator, self.made_by(operand)?) {
            (UnaryOp::Neg | UnaryOp::Not, (Op::Unary(inner), &[original])) if inner == operator => {
                to(original)
            }
            _ => None,
        }
    }

    pub(super) fn binary(self, operator: BinaryOp, left: Value, right: Value) -> Option<Fold> {
        let (op, repr) = (Op::Binary(operator), self.function.repr(left));
        match (self.function.as_const(left), self.function.as_const(right)) {
            (Some(left), Some(right)) => to(evaluate(op, &[left, right])?),
            (Some(_), None) if operator.commutes(repr) => becomes(op, right, left),
            // If one operand is not a NaN, the order of the operands cannot change which NaN comes
            // out.
            (Some(constant), None) if as_float(constant).is_some_and(|it| !it.is_nan()) => {
                matches!(operator, BinaryOp::Add | BinaryOp::Mul).then_some(())?;
                becomes(op, right, left)
            }
            (None, Some(right)) if repr.is_float() => {
                // Only a power of two has an exact reciprocal.
                let is_power_of_two = |value: f64| value.to_bits() << 12 == 0;
                let divisor = as_float(right).filter(|&by| is_power_of_two(by))?;
                let in_range = (1e-30..1e30).contains(&divisor.abs());
                (operator == BinaryOp::Div && in_range).then_some(())?;
                becomes(Op::Binary(BinaryOp::Mul), left, float(repr, 1.0 / divisor)?)
            }
            (None, Some(right)) => self.with_constant(operator, left, right),
            _ if left == right && !repr.is_float() => match operator {
                BinaryOp::And | BinaryOp::Or => to(left),
                BinaryOp::Min | BinaryOp::Max | BinaryOp::UMin | BinaryOp::UMax => to(left),
                BinaryOp::Sub | BinaryOp::Xor => to(Const::zero(repr)),
                _ => None,
            },
            _ => None,
        }
    }

    fn with_constant(self, operator: BinaryOp, left: Value, right: Const) -> Option<Fold> {
        use BinaryOp::{Add, And, Div, Mul, Or, Rem, Shl, Shr, Sub, UDiv, URem, UShr, Xor};
        let (repr, value) = (right.repr(), right.as_int()?);
        let all_ones = right == int(repr, -1);
        match (operator, value) {
            (Add | Sub | Or | Xor | Shl | Shr | UShr, 0) | (Mul | Div | UDiv, 1) => to(left),
            (Mul | And, 0) | (Rem | URem, 1) | (Rem, -1) => to(Const::zero(repr)),
            (And, _) if all_ones => to(left),
            (Or, _) if all_ones => to(right),
            (Xor, _) if all_ones => same_or_not(left, false),
            (Sub, _) => becomes(Op::Binary(Add), left, int(repr, value.wrapping_neg())),
            (URem, _) if as_unsigned(right)?.is_power_of_two() => {
                becomes(Op::Binary(And), left, int(repr, value.wrapping_sub(1)))
            }
            _ if operator.commutes(repr) => match self.made_by(left)? {
                (op, &[inner, first]) if op == Op::Binary(operator) => {
                    becomes(op, inner, evaluate(op, &[self.function.as_const(first)?, right])?)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// `op` is the signed or the unsigned check of `operator`.
    pub(super) fn checked(
        self,
        op: Op,
        operator: BinaryOp,
        left: Value,
        right: Value,
    ) -> Option<Fold> {
        use BinaryOp::{Add, Div, Mul, Rem, Shl, Shr, Sub, UDiv, URem, UShr};
        match (self.function.as_const(left), self.function.as_const(right)) {
            (Some(left), Some(right)) => evaluate(op, &[left, right]).map_or(Some(Fold::Fails), to),
            (Some(constant), None) if operator.commutes(constant.repr()) => {
                becomes(op, right, left)
            }
            (None, Some(constant)) => match (operator, constant.as_int()?) {
                (Add | Sub | Shl | Shr | UShr, 0) | (Mul | Div | UDiv, 1) => to(left),
                (Mul, 0) => to(right),
                (Div | Rem | UDiv | URem, 0) => Some(Fold::Fails),
                (Shl | Shr | UShr, count) if !(0..width(constant.repr())).contains(&count) => {
                    Some(Fold::Fails)
                }
                (Div, -1) => None,
                (Div | Rem | UDiv | URem | Shr | UShr, _) => {
                    becomes(Op::Binary(operator), left, right)
                }
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn bounds(self, index: Value, length: Value) -> Option<Fold> {
        let unsigned = |value| as_unsigned(self.function.as_const(value)?);
        match (unsigned(index), unsigned(length)) {
            (Some(index), Some(length)) if index < length => Some(Fold::Nothing),
            (Some(_), Some(_)) | (_, Some(0)) => Some(Fold::Fails),
            _ => (index == length).then_some(Fold::Fails),
        }
    }

    pub(super) fn compare(self, cond: Cond, left: Value, right: Value) -> Option<Fold> {
        match (self.function.as_const(left), self.function.as_const(right)) {
            (Some(left), Some(right)) => to(evaluate(Op::Compare(cond), &[left, right])?),
            (Some(_), None) => becomes(Op::Compare(cond.swapped()), right, left),
            (None, Some(Const::Bool(bit))) => same_or_not(left, bit == (cond == Cond::Eq)),
            _ if left == right && !self.function.repr(left).is_float() => {
                truth(holds(cond, Some(Ordering::Equal)))
            }
            _ => None,
        }
    }

    pub(super) fn convert(
        self,
        conversion: Conversion,
        repr: Repr,
        operand: Value,
    ) -> Option<Fold> {
        if let Some(constant) = self.function.as_const(operand) {
            return to(evaluate(Op::Convert(conversion, repr), &[constant])?);
        }
        let (Op::Convert(inner, middle), &[original]) = self.made_by(operand)? else { return None };
        let undoes = match conversion {
            Conversion::Bits => inner == Conversion::Bits,
            _ => repr == Repr::I32 && middle == Repr::I64,
        };
        to(Some(original).filter(|&original| undoes && self.function.repr(original) == repr)?)
    }
}
