//! Operations on numbers.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, types};
use unheap::ir::{BinaryOp, Cond, Conversion, Repr, UnaryOp};

use super::{division, unknown};
use crate::{Emitter, Error, Word, machine_type};

pub(super) fn unary(emit: &mut Emitter<'_>, op: UnaryOp, operand: Word) -> Result<Word, Error> {
    let (ty, operand) = (emit.type_of(operand), emit.value(operand));
    let result = match op {
        UnaryOp::Neg if ty.is_float() => emit.ins().fneg(operand),
        UnaryOp::Neg => emit.ins().ineg(operand),
        UnaryOp::Not if ty == types::I8 => emit.ins().bxor_imm_u(operand, 1),
        UnaryOp::Not => emit.ins().bnot(operand),
        UnaryOp::Abs => emit.ins().fabs(operand),
        UnaryOp::Sqrt => emit.ins().sqrt(operand),
        UnaryOp::Floor => emit.ins().floor(operand),
        UnaryOp::Ceil => emit.ins().ceil(operand),
        UnaryOp::Trunc => emit.ins().trunc(operand),
        UnaryOp::LeadingZeros => emit.ins().clz(operand),
        UnaryOp::TrailingZeros => emit.ins().ctz(operand),
        UnaryOp::CountOnes => emit.ins().popcnt(operand),
        _ => return Err(unknown(op)),
    };
    Ok(result.into())
}

pub(super) fn binary(
    emit: &mut Emitter<'_>,
    op: BinaryOp,
    left: Word,
    right: Word,
) -> Result<Word, Error> {
    let is_float = emit.type_of(left).is_float();
    match op {
        BinaryOp::Rem if is_float => return float_remainder(emit, left, right),
        BinaryOp::Min | BinaryOp::Max if is_float => return float_extreme(emit, op, left, right),
        _ => {}
    }
    let mut left = emit.value(left);
    if is_float && matches!(op, BinaryOp::Add | BinaryOp::Mul) && may_be_nan(right) {
        left = opaque(emit, left);
    }
    if let Some(result) = division::by_constant(emit, op, left, right) {
        return Ok(result.into());
    }
    let right = emit.value(right);
    let ins = emit.ins();
    let result = match op {
        BinaryOp::Add if is_float => ins.fadd(left, right),
        BinaryOp::Sub if is_float => ins.fsub(left, right),
        BinaryOp::Mul if is_float => ins.fmul(left, right),
        BinaryOp::Div if is_float => ins.fdiv(left, right),
        BinaryOp::Add => ins.iadd(left, right),
        BinaryOp::Sub => ins.isub(left, right),
        BinaryOp::Mul => ins.imul(left, right),
        BinaryOp::Div => ins.sdiv(left, right),
        BinaryOp::Rem => ins.srem(left, right),
        BinaryOp::UDiv => ins.udiv(left, right),
        BinaryOp::URem => ins.urem(left, right),
        BinaryOp::And => ins.band(left, right),
        BinaryOp::Or => ins.bor(left, right),
        BinaryOp::Xor => ins.bxor(left, right),
        BinaryOp::Shl => ins.ishl(left, right),
        BinaryOp::Shr => ins.sshr(left, right),
        BinaryOp::UShr => ins.ushr(left, right),
        BinaryOp::Min => ins.smin(left, right),
        BinaryOp::Max => ins.smax(left, right),
        BinaryOp::UMin => ins.umin(left, right),
        BinaryOp::UMax => ins.umax(left, right),
        _ => return Err(unknown(op)),
    };
    Ok(result.into())
}

/// Calls Rust's `%`, since Cranelift has no float remainder. Rust leaves the bits of a NaN result
/// open, so that NaN is computed as `(left * right) / (left * right)`, which gives the bits that
/// the IR prescribes.
fn float_remainder(emit: &mut Emitter<'_>, left: Word, right: Word) -> Result<Word, Error> {
    let remainder = match emit.type_of(left) {
        types::F32 => emit.call_rust(|left: f32, right: f32| left % right, [left, right]),
        _ => emit.call_rust(|left: f64, right: f64| left % right, [left, right]),
    };
    let product = binary(emit, BinaryOp::Mul, left, right)?;
    let nan = binary(emit, BinaryOp::Div, product, product)?;
    let (remainder, nan) = (emit.value(remainder), emit.value(nan));
    let is_nan = emit.ins().fcmp(FloatCC::Unordered, remainder, remainder);
    Ok(emit.ins().select(is_nan, nan, remainder).into())
}

/// `min` or `max`. Cranelift's `fmin` and `fmax` leave the bits of a NaN result open, so that NaN
/// is computed as `left + right`.
fn float_extreme(
    emit: &mut Emitter<'_>,
    op: BinaryOp,
    left: Word,
    right: Word,
) -> Result<Word, Error> {
    let sum = binary(emit, BinaryOp::Add, left, right)?;
    let [left, right, sum] = [left, right, sum].map(|word| emit.value(word));
    let extreme = if op == BinaryOp::Min {
        emit.ins().fmin(left, right)
    } else {
        emit.ins().fmax(left, right)
    };
    let has_nan = emit.ins().fcmp(FloatCC::Unordered, left, right);
    Ok(emit.ins().select(has_nan, sum, extreme).into())
}

fn may_be_nan(float: Word) -> bool {
    match float {
        Word::Known(types::F32, bits) => f32::from_bits(bits as u32).is_nan(),
        Word::Known(_, bits) => f64::from_bits(bits).is_nan(),
        Word::Computed(_) => true,
    }
}

/// Hides a left operand's origin behind a cast that emits no code. Cranelift would otherwise swap
/// the operands to fuse a load, or cancel two negations, and either changes which NaN comes out.
fn opaque(emit: &mut Emitter<'_>, float: clif::Value) -> clif::Value {
    let ty = emit.type_of(float.into());
    emit.ins().bitcast(ty, MemFlagsData::new(), float)
}

/// Leaves for `failed` if an integer division has a zero divisor, or overflows.
fn check_division(
    emit: &mut Emitter<'_>,
    op: BinaryOp,
    [left, right]: [Word; 2],
    failed: clif::Block,
) {
    emit.branch_unless(right, failed);
    if op == BinaryOp::Div {
        let least = 1 << (emit.type_of(left).bits() - 1);
        let is_least = emit.compare_with(IntCC::Equal, left, least);
        let negates = emit.compare_with(IntCC::Equal, right, u64::MAX);
        let overflows = emit.ins().band(is_least, negates);
        emit.branch_if(overflows, failed);
    }
}

/// Returns `status` from the function if the operation is undefined on these operands.
pub(super) fn return_if_undefined(
    emit: &mut Emitter<'_>,
    op: BinaryOp,
    operands: [Word; 2],
    status: u32,
) {
    use BinaryOp::{Div, Rem, UDiv, URem};
    if matches!(op, Div | Rem | UDiv | URem) && emit.type_of(operands[0]).is_int() {
        let (undefined, defined) = (emit.cold_block(), emit.block());
        check_division(emit, op, operands, undefined);
        emit.ins().jump(defined, &[]);
        emit.switch_to(undefined);
        emit.return_status(Word::Known(types::I32, status.into()));
        emit.switch_to(defined);
    }
}

/// Arithmetic that leaves for `failed` on overflow, a zero divisor or a shift count out of range.
pub(super) fn checked(
    emit: &mut Emitter<'_>,
    op: BinaryOp,
    is_signed: bool,
    [left, right]: [Word; 2],
    failed: clif::Block,
) -> Result<Word, Error> {
    use BinaryOp::{Add, Div, Mul, Rem, Shl, Shr, Sub, UDiv, URem, UShr};
    if matches!(op, Div | Rem | UDiv | URem) {
        check_division(emit, op, [left, right], failed);
        return binary(emit, op, left, right);
    }
    if matches!(op, Shl | Shr | UShr) {
        let width = emit.type_of(left).bits().into();
        let is_too_far = emit.compare_with(IntCC::UnsignedGreaterThanOrEqual, right, width);
        emit.branch_if(is_too_far, failed);
        let shifted = binary(emit, op, left, right)?;
        if op == Shl {
            let undone = binary(emit, if is_signed { Shr } else { UShr }, shifted, right)?;
            let is_exact = compare(emit, Cond::Eq, undone, left)?;
            emit.branch_unless(is_exact, failed);
        }
        return Ok(shifted);
    }
    if let (Add | Sub, true, Some(bits)) = (op, is_signed, right.known()) {
        // Cranelift would copy the overflow flag to a register and test that. One comparison is shorter.
        let unused = 64 - emit.type_of(left).bits();
        let constant = i128::from((bits as i64) << unused >> unused);
        let change = if op == Add { constant } else { -constant };
        let (cond, end) = match change {
            0.. => (IntCC::SignedGreaterThan, i64::MAX >> unused),
            _ => (IntCC::SignedLessThan, i64::MIN >> unused),
        };
        let overflows = emit.compare_with(cond, left, (i128::from(end) - change) as u64);
        emit.branch_if(overflows, failed);
        return binary(emit, op, left, right);
    }
    let (left, right) = (emit.value(left), emit.value(right));
    let (result, overflows) = match op {
        Add if is_signed => emit.ins().sadd_overflow(left, right),
        Sub if is_signed => emit.ins().ssub_overflow(left, right),
        Mul if is_signed => emit.ins().smul_overflow(left, right),
        Add => emit.ins().uadd_overflow(left, right),
        Sub => emit.ins().usub_overflow(left, right),
        Mul => emit.ins().umul_overflow(left, right),
        _ => return Err(unknown(op)),
    };
    emit.branch_if(overflows, failed);
    Ok(result.into())
}

pub(super) fn compare(
    emit: &mut Emitter<'_>,
    cond: Cond,
    left: Word,
    right: Word,
) -> Result<Word, Error> {
    let (integer, float) = match cond {
        Cond::Eq => (IntCC::Equal, Some(FloatCC::Equal)),
        Cond::Ne => (IntCC::NotEqual, Some(FloatCC::NotEqual)),
        Cond::Lt => (IntCC::SignedLessThan, Some(FloatCC::LessThan)),
        Cond::Le => (IntCC::SignedLessThanOrEqual, Some(FloatCC::LessThanOrEqual)),
        Cond::Gt => (IntCC::SignedGreaterThan, Some(FloatCC::GreaterThan)),
        Cond::Ge => (IntCC::SignedGreaterThanOrEqual, Some(FloatCC::GreaterThanOrEqual)),
        Cond::ULt => (IntCC::UnsignedLessThan, None),
        Cond::ULe => (IntCC::UnsignedLessThanOrEqual, None),
        Cond::UGt => (IntCC::UnsignedGreaterThan, None),
        Cond::UGe => (IntCC::UnsignedGreaterThanOrEqual, None),
        _ => return Err(unknown(cond)),
    };
    let float = float.filter(|_| emit.type_of(left).is_float());
    // A host may know more than the passes did, such as a field of an outside object.
    if let (Some(left), Some(right), None, Cond::Eq | Cond::Ne) =
        (left.known(), right.known(), float, cond)
    {
        return Ok(Word::truth((left == right) == (cond == Cond::Eq)));
    }
    let (left, right) = (emit.value(left), emit.value(right));
    Ok(Word::Computed(match float {
        Some(float) => emit.ins().fcmp(float, left, right),
        None => emit.ins().icmp(integer, left, right),
    }))
}

pub(super) fn convert(
    emit: &mut Emitter<'_>,
    conversion: Conversion,
    operand: Word,
    to: Repr,
) -> Result<Word, Error> {
    let (from, to) = (emit.type_of(operand), machine_type(to));
    let signed = match conversion {
        Conversion::Bits => return Ok(emit.cast(operand, to)),
        Conversion::Signed => true,
        Conversion::Unsigned => false,
        _ => return Err(unknown(conversion)),
    };
    let (widens, value) = (from.bits() < to.bits(), emit.value(operand));
    Ok(Word::Computed(match (from.is_float(), to.is_float()) {
        (true, true) if widens => emit.ins().fpromote(to, value),
        (true, true) => emit.ins().fdemote(to, value),
        (true, false) if signed => emit.ins().fcvt_to_sint_sat(to, value),
        (true, false) => emit.ins().fcvt_to_uint_sat(to, value),
        (false, true) if signed => emit.ins().fcvt_from_sint(to, value),
        (false, true) => emit.ins().fcvt_from_uint(to, value),
        (false, false) if signed && widens => emit.ins().sextend(to, value),
        (false, false) => emit.value_as(value.into(), to),
    }))
}
