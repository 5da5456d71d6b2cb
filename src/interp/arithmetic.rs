//! The operators on numbers. Constant folding has its own, so that each checks the other.

use super::{Datum, nan};
use crate::ir::{BinaryOp, Cond, Conversion, Repr, UnaryOp};

/// The result, in `repr`, of a float operation that computed `value` from `operands`.
#[inline(always)]
fn float(repr: Repr, value: f64, operands: &[Datum]) -> Datum {
    if value.is_nan() {
        return nan::result(repr, operands);
    }
    // A double holds the exact result of each of these operators on singles closely enough that
    // rounding twice equals rounding once.
    if repr == Repr::F32 { (value as f32).into() } else { value.into() }
}

fn width(repr: Repr) -> u32 {
    if matches!(repr, Repr::I32 | Repr::F32) { 32 } else { 64 }
}

#[inline]
pub(super) fn unary(operator: UnaryOp, operand: Datum) -> Datum {
    let (repr, bits) = (operand.repr(), operand.bits());
    let sign = 1 << (width(repr) - 1);
    let count = |count: u32| Datum::from_bits(repr, count.into());
    match operator {
        UnaryOp::Neg if repr.is_int() => Datum::from_bits(repr, bits.wrapping_neg()),
        UnaryOp::Neg => Datum::from_bits(repr, bits ^ sign),
        UnaryOp::Not => Datum::from_bits(repr, !bits),
        UnaryOp::Abs => Datum::from_bits(repr, bits & !sign),
        UnaryOp::Sqrt => float(repr, operand.as_float().sqrt(), &[operand]),
        UnaryOp::Floor => float(repr, operand.as_float().floor(), &[operand]),
        UnaryOp::Ceil => float(repr, operand.as_float().ceil(), &[operand]),
        UnaryOp::Trunc => float(repr, operand.as_float().trunc(), &[operand]),
        UnaryOp::LeadingZeros => {
            count(bits.checked_ilog2().map_or(width(repr), |top| width(repr) - 1 - top))
        }
        UnaryOp::TrailingZeros => {
            count(if bits == 0 { width(repr) } else { bits.trailing_zeros() })
        }
        UnaryOp::CountOnes => count(bits.count_ones()),
    }
}

/// `None` where it is undefined.
#[inline(always)]
pub(super) fn binary(operator: BinaryOp, left: Datum, right: Datum) -> Option<Datum> {
    let repr = left.repr();
    if repr.is_float() {
        let (first, second) = (left.as_float(), right.as_float());
        let result = match operator {
            BinaryOp::Add => first + second,
            BinaryOp::Sub => first - second,
            BinaryOp::Mul => first * second,
            BinaryOp::Div => first / second,
            BinaryOp::Rem => first % second,
            _ if first.is_nan() || second.is_nan() => f64::NAN,
            _ => {
                let is_less = first < second || first == second && first.is_sign_negative();
                if is_less == (operator == BinaryOp::Min) { first } else { second }
            }
        };
        return Some(float(repr, result, &[left, right]));
    }
    let (first, second) = (left.bits(), right.bits());
    let count = || second as u32 % width(repr);
    let bits = match operator {
        BinaryOp::Add => first.wrapping_add(second),
        BinaryOp::Sub => first.wrapping_sub(second),
        BinaryOp::Mul => first.wrapping_mul(second),
        BinaryOp::Div | BinaryOp::Rem => return checked(operator, left, right),
        BinaryOp::UDiv => first.checked_div(second)?,
        BinaryOp::URem => first.checked_rem(second)?,
        BinaryOp::And => first & second,
        BinaryOp::Or => first | second,
        BinaryOp::Xor => first ^ second,
        BinaryOp::Shl => first << count(),
        BinaryOp::Shr => (left.as_int() >> count()) as u64,
        BinaryOp::UShr => first >> count(),
        BinaryOp::Min => left.as_int().min(right.as_int()) as u64,
        BinaryOp::Max => left.as_int().max(right.as_int()) as u64,
        BinaryOp::UMin => first.min(second),
        BinaryOp::UMax => first.max(second),
    };
    Some(Datum::from_bits(repr, bits))
}

/// The count of a checked shift, unless it is out of range.
fn shift_count(count: Datum) -> Option<u64> {
    Some(count.bits()).filter(|&bits| bits < width(count.repr()).into())
}

/// `None` where the signed check fails.
#[inline]
pub(super) fn checked(operator: BinaryOp, left: Datum, right: Datum) -> Option<Datum> {
    let (first, second) = (left.as_int(), right.as_int());
    let exact = match operator {
        BinaryOp::Add => first.checked_add(second)?,
        BinaryOp::Sub => first.checked_sub(second)?,
        BinaryOp::Mul => first.checked_mul(second)?,
        BinaryOp::Div => first.checked_div(second)?,
        BinaryOp::Shl => {
            let shifted = first << shift_count(right)?;
            (shifted >> second == first).then_some(shifted)?
        }
        BinaryOp::Shr => first >> shift_count(right)?,
        _ if second == -1 => 0,
        _ => first.checked_rem(second)?,
    };
    Some(Datum::from_bits(left.repr(), exact as u64)).filter(|result| result.as_int() == exact)
}

/// `None` where the unsigned check fails.
pub(super) fn checked_unsigned(operator: BinaryOp, left: Datum, right: Datum) -> Option<Datum> {
    let (first, second) = (left.bits(), right.bits());
    let exact = match operator {
        BinaryOp::Add => first.checked_add(second)?,
        BinaryOp::Sub => first.checked_sub(second)?,
        BinaryOp::Mul => first.checked_mul(second)?,
        BinaryOp::Shl => first.checked_mul(1 << shift_count(right)?)?,
        BinaryOp::UShr => first >> shift_count(right)?,
        BinaryOp::UDiv => first.checked_div(second)?,
        _ => first.checked_rem(second)?,
    };
    Some(Datum::from_bits(left.repr(), exact)).filter(|result| result.bits() == exact)
}

#[inline(always)]
pub(super) fn compare(cond: Cond, left: Datum, right: Datum) -> bool {
    if left.repr().is_float() {
        let (left, right) = (left.as_float(), right.as_float());
        return match cond {
            Cond::Eq => left == right,
            Cond::Ne => left != right,
            Cond::Lt | Cond::ULt => left < right,
            Cond::Le | Cond::ULe => left <= right,
            Cond::Gt | Cond::UGt => left > right,
            Cond::Ge | Cond::UGe => left >= right,
        };
    }
    match cond {
        Cond::Eq => left == right,
        Cond::Ne => left != right,
        Cond::Lt => left.as_int() < right.as_int(),
        Cond::Le => left.as_int() <= right.as_int(),
        Cond::Gt => left.as_int() > right.as_int(),
        Cond::Ge => left.as_int() >= right.as_int(),
        Cond::ULt => left.bits() < right.bits(),
        Cond::ULe => left.bits() <= right.bits(),
        Cond::UGt => left.bits() > right.bits(),
        Cond::UGe => left.bits() >= right.bits(),
    }
}

#[inline]
pub(super) fn convert(conversion: Conversion, operand: Datum, to: Repr) -> Datum {
    let signed = conversion == Conversion::Signed;
    if conversion == Conversion::Bits {
        Datum::from_bits(to, operand.bits())
    } else if operand.repr().is_float() {
        let value = operand.as_float();
        match to {
            Repr::F32 | Repr::F64 => float(to, value, &[operand]),
            Repr::I32 if signed => (value as i32).into(),
            Repr::I32 => (value as u32 as i32).into(),
            _ if signed => (value as i64).into(),
            _ => (value as u64 as i64).into(),
        }
    } else {
        let value = if signed { i128::from(operand.as_int()) } else { operand.bits().into() };
        match to {
            Repr::F32 => (value as f32).into(),
            Repr::F64 if signed => (operand.as_int() as f64).into(),
            Repr::F64 => (operand.bits() as f64).into(),
            _ => Datum::from_bits(to, value as u64),
        }
    }
}
