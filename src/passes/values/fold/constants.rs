//! Operations on constants.

use std::cmp::Ordering;

use crate::ir::{BinaryOp, Cond, Const, Conversion, Op, Repr, UnaryOp};

/// The result of arithmetic, a comparison or a conversion. `None` for any other operation, where
/// the result is undefined or a check fails, and for a NaN, whose bits depend on the processor.
pub(crate) fn evaluate(op: Op, args: &[Const]) -> Option<Const> {
    match (op, args) {
        (Op::Unary(operator), &[operand]) => unary(operator, operand),
        (Op::Binary(operator), &[left, right]) => binary(operator, left, right),
        (Op::Checked(operator), &[left, right]) => checked(operator, left, right),
        (Op::CheckedUnsigned(operator), &[left, right]) => checked_unsigned(operator, left, right),
        (Op::Compare(cond), &[left, right]) => compare(cond, left, right).map(Const::Bool),
        (Op::Convert(conversion, to), &[operand]) => convert(conversion, to, operand),
        _ => None,
    }
}

/// The integer or `bool` with these low bits.
pub(super) fn int(repr: Repr, value: i64) -> Const {
    match repr {
        Repr::Bool => Const::Bool(value & 1 == 1),
        Repr::I32 => Const::I32(value as i32),
        _ => Const::I64(value),
    }
}

/// Rounds to the representation. An `f32` sum, product, quotient or root that is computed as an `f64`
/// and then rounded is still correctly rounded.
pub(super) fn float(repr: Repr, value: f64) -> Option<Const> {
    (!value.is_nan()).then(|| if repr == Repr::F32 { (value as f32).into() } else { value.into() })
}

pub(super) fn as_float(constant: Const) -> Option<f64> {
    match constant {
        Const::F32(bits) => Some(f32::from_bits(bits).into()),
        Const::F64(bits) => Some(f64::from_bits(bits)),
        _ => None,
    }
}

pub(super) fn as_unsigned(constant: Const) -> Option<u64> {
    match constant {
        Const::I32(value) => Some((value as u32).into()),
        Const::Ptr(address) => Some(address),
        _ => constant.as_int().map(|value| value as u64),
    }
}

pub(super) fn width(integer: Repr) -> i64 {
    if integer == Repr::I32 { 32 } else { 64 }
}

fn unary(operator: UnaryOp, operand: Const) -> Option<Const> {
    if let Some(value) = operand.as_int() {
        let (bits, width) = (as_unsigned(operand)?, width(operand.repr()));
        let result = match operator {
            UnaryOp::Neg => value.wrapping_neg(),
            UnaryOp::LeadingZeros => i64::from(bits.leading_zeros()) - (64 - width),
            UnaryOp::TrailingZeros => width.min(bits.trailing_zeros().into()),
            UnaryOp::CountOnes => bits.count_ones().into(),
            _ => !value,
        };
        return Some(int(operand.repr(), result));
    }
    let value = as_float(operand)?;
    let result = match operator {
        UnaryOp::Neg => -value,
        UnaryOp::Abs => value.abs(),
        UnaryOp::Sqrt => value.sqrt(),
        UnaryOp::Floor => value.floor(),
        UnaryOp::Ceil => value.ceil(),
        UnaryOp::Trunc => value.trunc(),
        _ => return None,
    };
    float(operand.repr(), result)
}

fn binary(operator: BinaryOp, left: Const, right: Const) -> Option<Const> {
    let repr = left.repr();
    if let (Some(left), Some(right)) = (as_float(left), as_float(right)) {
        return match operator {
            BinaryOp::Add => float(repr, left + right),
            BinaryOp::Sub => float(repr, left - right),
            BinaryOp::Mul => float(repr, left * right),
            BinaryOp::Div => float(repr, left / right),
            BinaryOp::Rem => float(repr, left % right),
            _ if left.is_nan() || right.is_nan() => None,
            BinaryOp::Min => float(repr, std::cmp::min_by(left, right, f64::total_cmp)),
            _ => float(repr, std::cmp::max_by(left, right, f64::total_cmp)),
        };
    }
    if let Const::Ptr(address) = left {
        return Some(Const::Ptr(address.wrapping_add_signed(right.as_int()?)));
    }
    let (signed, by) = (left.as_int()?, right.as_int()?);
    let (unsigned, unsigned_by) = (as_unsigned(left)?, as_unsigned(right)?);
    let count = by & (width(repr) - 1);
    let result = match operator {
        BinaryOp::Add => signed.wrapping_add(by),
        BinaryOp::Sub => signed.wrapping_sub(by),
        BinaryOp::Mul => signed.wrapping_mul(by),
        BinaryOp::Div | BinaryOp::Rem => return checked(operator, left, right),
        BinaryOp::UDiv => unsigned.checked_div(unsigned_by)? as i64,
        BinaryOp::URem => unsigned.checked_rem(unsigned_by)? as i64,
        BinaryOp::And => signed & by,
        BinaryOp::Or => signed | by,
        BinaryOp::Xor => signed ^ by,
        BinaryOp::Shl => signed << count,
        BinaryOp::Shr => signed >> count,
        BinaryOp::UShr => (unsigned >> count) as i64,
        BinaryOp::Min => signed.min(by),
        BinaryOp::Max => signed.max(by),
        BinaryOp::UMin => unsigned.min(unsigned_by) as i64,
        BinaryOp::UMax => unsigned.max(unsigned_by) as i64,
    };
    Some(int(repr, result))
}

fn checked(operator: BinaryOp, left: Const, right: Const) -> Option<Const> {
    let (value, by) = (left.as_int()?, right.as_int()?);
    let exact = match operator {
        BinaryOp::Add => value.checked_add(by)?,
        BinaryOp::Sub => value.checked_sub(by)?,
        BinaryOp::Mul => value.checked_mul(by)?,
        BinaryOp::Div => value.checked_div(by)?,
        BinaryOp::Shl | BinaryOp::Shr if !(0..width(left.repr())).contains(&by) => return None,
        BinaryOp::Shl => (i128::from(value) << by).try_into().ok()?,
        BinaryOp::Shr => value >> by,
        _ if by == -1 => 0,
        _ => value.checked_rem(by)?,
    };
    Some(int(left.repr(), exact)).filter(|result| result.as_int() == Some(exact))
}

fn checked_unsigned(operator: BinaryOp, left: Const, right: Const) -> Option<Const> {
    let (value, by) = (u128::from(as_unsigned(left)?), u128::from(as_unsigned(right)?));
    let width = width(left.repr()) as u128;
    let exact = match operator {
        BinaryOp::Add => value + by,
        BinaryOp::Sub => value.checked_sub(by)?,
        BinaryOp::Mul => value * by,
        BinaryOp::Shl | BinaryOp::UShr if by >= width => return None,
        BinaryOp::Shl => value << by,
        _ => return binary(operator, left, right),
    };
    (exact >> width == 0).then(|| int(left.repr(), exact as i64))
}

fn compare(cond: Cond, left: Const, right: Const) -> Option<bool> {
    let order = match (cond, as_float(left), as_float(right)) {
        (_, Some(left), Some(right)) => left.partial_cmp(&right),
        (Cond::Eq | Cond::Ne, ..) => (left == right).then_some(Ordering::Equal),
        (Cond::Lt | Cond::Le | Cond::Gt | Cond::Ge, ..) => {
            Some(left.as_int()?.cmp(&right.as_int()?))
        }
        _ => Some(as_unsigned(left)?.cmp(&as_unsigned(right)?)),
    };
    Some(holds(cond, order))
}

/// Whether a condition holds of two values in this order; `None` is unordered.
pub(super) fn holds(cond: Cond, order: Option<Ordering>) -> bool {
    order.map_or(cond == Cond::Ne, |order| match cond {
        Cond::Eq => order.is_eq(),
        Cond::Ne => order.is_ne(),
        Cond::Lt | Cond::ULt => order.is_lt(),
        Cond::Le | Cond::ULe => order.is_le(),
        Cond::Gt | Cond::UGt => order.is_gt(),
        Cond::Ge | Cond::UGe => order.is_ge(),
    })
}

fn convert(conversion: Conversion, to: Repr, operand: Const) -> Option<Const> {
    if conversion == Conversion::Bits {
        let bits = match operand {
            Const::F32(bits) => bits.into(),
            Const::F64(bits) => bits,
            _ => as_unsigned(operand)?,
        };
        return Some(match to {
            Repr::F32 => Const::F32(bits as u32),
            Repr::F64 => Const::F64(bits),
            Repr::Ptr => Const::Ptr(bits),
            _ => int(to, bits as i64),
        });
    }
    let signed = conversion == Conversion::Signed;
    if let Some(value) = as_float(operand) {
        return match (to, signed) {
            (Repr::I32, true) => Some(Const::I32(value as i32)),
            (Repr::I32, false) => Some(Const::I32(value as u32 as i32)),
            (Repr::I64, true) => Some(Const::I64(value as i64)),
            (Repr::I64, false) => Some(Const::I64(value as u64 as i64)),
            _ => float(to, value),
        };
    }
    let value = if signed { i128::from(operand.as_int()?) } else { as_unsigned(operand)?.into() };
    Some(match to {
        Repr::F32 => (value as f32).into(),
        Repr::F64 => (value as f64).into(),
        _ => int(to, value as i64),
    })
}
