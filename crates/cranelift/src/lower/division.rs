//! Division by a positive constant, as shifts or a multiplication. Cranelift does this only in its
//! optimizer, which costs more than it gains on code that is optimized already.

use cranelift_codegen::ir::{self as clif, InstBuilder};
use unheap::ir::BinaryOp;

use crate::{Emitter, Word};

pub(super) fn by_constant(
    emit: &mut Emitter<'_>,
    op: BinaryOp,
    dividend: clif::Value,
    divisor: Word,
) -> Option<clif::Value> {
    let Word::Known(ty, divisor) = divisor else { return None };
    if ty.is_float() || divisor < 2 || divisor >> (ty.bits() - 1) != 0 {
        return None;
    }
    match op {
        BinaryOp::UDiv if divisor.is_power_of_two() => {
            Some(emit.ins().ushr_imm_u(dividend, i64::from(divisor.ilog2())))
        }
        BinaryOp::URem if divisor.is_power_of_two() => {
            Some(emit.ins().band_imm_u(dividend, divisor as i64 - 1))
        }
        BinaryOp::Div => Some(signed_quotient(emit, ty, dividend, divisor)),
        BinaryOp::Rem => {
            let quotient = signed_quotient(emit, ty, dividend, divisor);
            let whole = if divisor.is_power_of_two() {
                emit.ins().ishl_imm_u(quotient, i64::from(divisor.ilog2()))
            } else {
                emit.ins().imul_imm_u(quotient, divisor as i64)
            };
            Some(emit.ins().isub(dividend, whole))
        }
        _ => None,
    }
}

/// After Granlund and Montgomery, "Division by invariant integers using multiplication", 5.2.
fn signed_quotient(
    emit: &mut Emitter<'_>,
    ty: clif::Type,
    dividend: clif::Value,
    divisor: u64,
) -> clif::Value {
    let (width, log) = (ty.bits(), divisor.next_power_of_two().ilog2());
    let sign = emit.ins().sshr_imm_u(dividend, i64::from(width - 1));
    if divisor.is_power_of_two() {
        let bias = emit.ins().ushr_imm_u(sign, i64::from(width - log));
        let biased = emit.ins().iadd(dividend, bias);
        return emit.ins().sshr_imm_u(biased, i64::from(log));
    }
    // The multiplier's top bit is set, so `smulhi` takes it as negative. Adding the dividend corrects that.
    let multiplier = (1u128 << (width + log - 1)) / u128::from(divisor) + 1;
    let multiplier = emit.value_as(Word::wide(multiplier as u64), ty);
    let high = emit.ins().smulhi(dividend, multiplier);
    let high = emit.ins().iadd(high, dividend);
    let floor = emit.ins().sshr_imm_u(high, i64::from(log - 1));
    emit.ins().isub(floor, sign)
}
