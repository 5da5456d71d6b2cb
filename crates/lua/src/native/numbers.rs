//! The operations of [`crate::numbers`] in machine code, where no tag was known.

use unheap::ir::{BinaryOp, Type};
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Held};

use super::layout::{usually, usually_after};
use crate::numbers::MIXED;

/// The bit that the type byte of a float has, and that of an integer lacks.
const FLOAT_BIT: i64 = 0x10;

fn payloads(emit: &mut Emitter<'_>, numbers: [Held; 2], ty: clif::Type) -> [clif::Value; 2] {
    numbers.map(|number| emit.value_as(number.words()[1], ty))
}

/// A float takes the fast path.
pub(super) fn to_float(emit: &mut Emitter<'_>, number: Held) -> clif::Value {
    let (code, float) = (emit.value(number.word()), emit.value_as(number.words()[1], types::F64));
    let is_float = emit.ins().band_imm_u(code, FLOAT_BIT);
    usually(emit, is_float, float, |emit| {
        let integer = emit.value_as(number.words()[1], types::I64);
        emit.ins().fcvt_from_sint(types::F64, integer)
    })
}

fn select_float(emit: &mut Emitter<'_>, number: Held) -> clif::Value {
    let [integer, float] = [types::I64, types::F64].map(|ty| emit.value_as(number.words()[1], ty));
    let (converted, code) =
        (emit.ins().fcvt_from_sint(types::F64, integer), emit.value(number.word()));
    let is_float = emit.ins().band_imm_u(code, FLOAT_BIT);
    emit.ins().select(is_float, float, converted)
}

/// Two floats take the fast path.
pub(super) fn arithmetic(emit: &mut Emitter<'_>, index: usize, numbers: [Held; 2]) -> Held {
    let on_floats = |emit: &mut Emitter<'_>, [left, right]: [clif::Value; 2]| match MIXED[index].1 {
        BinaryOp::Add => emit.ins().fadd(left, right),
        BinaryOp::Sub => emit.ins().fsub(left, right),
        _ => emit.ins().fmul(left, right),
    };
    let [left, right] = numbers.map(|number| emit.value(number.word()));
    let (code, common) = match left == right {
        true => (left, left),
        false => (emit.ins().bor(left, right), emit.ins().band(left, right)),
    };
    let are_floats = emit.ins().band_imm_u(common, FLOAT_BIT);
    let fast = |emit: &mut Emitter<'_>| {
        let floats = payloads(emit, numbers, types::F64);
        on_floats(emit, floats)
    };
    let payload = usually_after(emit, are_floats, fast, |emit| {
        let floats = numbers.map(|number| select_float(emit, number));
        let (float, [left, right]) = (on_floats(emit, floats), payloads(emit, numbers, types::I64));
        let integer = match MIXED[index].1 {
            BinaryOp::Add => emit.ins().iadd(left, right),
            BinaryOp::Sub => emit.ins().isub(left, right),
            _ => emit.ins().imul(left, right),
        };
        let (integer, is_float) =
            (emit.value_as(integer.into(), types::F64), emit.ins().band_imm_u(code, FLOAT_BIT));
        emit.ins().select(is_float, float, integer)
    });
    Held::new(Type::ANY, [code.into(), payload.into()])
}
