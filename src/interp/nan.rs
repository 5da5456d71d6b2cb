//! Which NaN a float operation yields: the one that this processor's own instruction does.
//!
//! Rust leaves the bits of a computed NaN open, so they are worked out here with integers.

use super::Datum;
use crate::ir::Repr;

const IS_X86: bool = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
const IS_RISCV: bool = cfg!(any(target_arch = "riscv32", target_arch = "riscv64"));

/// The width of a float, and that of its fraction, whose top bit marks a NaN as quiet.
fn widths(repr: Repr) -> (u32, u32) {
    if repr == Repr::F32 { (32, 23) } else { (64, 52) }
}

/// The fraction, moved to the top of a word.
fn fraction(nan: Datum) -> u64 {
    nan.bits() << (64 - widths(nan.repr()).1)
}

fn quiet_nan(repr: Repr, is_negative: bool, fraction: u64) -> Datum {
    let (width, fraction_width) = widths(repr);
    let sign = 1 << (width - 1);
    let exponent_and_quiet_bit = sign - (1 << (fraction_width - 1));
    let magnitude = exponent_and_quiet_bit | fraction >> (64 - fraction_width);
    Datum::from_bits(repr, if is_negative { sign | magnitude } else { magnitude })
}

/// The result of an operation on `operands` whose value is not a number.
#[cold]
pub(super) fn result(repr: Repr, operands: &[Datum]) -> Datum {
    let mut nans = operands.iter().copied().filter(|it| it.as_float().is_nan() && !IS_RISCV);
    let signalling = nans.clone().find(|&nan| fraction(nan) >> 63 == 0 && !IS_X86);
    match signalling.or_else(|| nans.next()) {
        Some(nan) => quiet_nan(repr, nan.bits() >> (widths(nan.repr()).0 - 1) != 0, fraction(nan)),
        None => quiet_nan(repr, IS_X86, 0),
    }
}
