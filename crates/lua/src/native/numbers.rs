//! The operations of [`crate::numbers`] in machine code, where no tag was known.

use std::mem::offset_of;

use rustc_hash::{FxHashMap, FxHashSet};
use unheap::ir::{BinaryOp, Op, TagSet, Type, Value};
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Held, Word};

use super::layout::{Place, address, usually, usually_after};
use crate::declarations::Operation;
use crate::numbers::MIXED;
use crate::vm::{raw, tag};

/// The bit that the type byte of a float has, and that of an integer lacks.
const FLOAT_BIT: i64 = 0x10;

fn payloads(emit: &mut Emitter<'_>, numbers: [Held; 2], ty: clif::Type) -> [clif::Value; 2] {
    numbers.map(|number| emit.value_as(number.words()[1], ty))
}

/// Numbers as floats. A field that will be converted is converted where it is loaded, so that one
/// test serves its key, its guard and the conversion.
#[derive(Default)]
pub(super) struct Floats {
    /// The arguments of `Operation::ToFloat`.
    wanted: FxHashSet<Value>,
    /// By the payload of the number.
    converted: FxHashMap<clif::Value, clif::Value>,
}

impl Floats {
    pub(super) fn plan(&mut self, emit: &Emitter<'_>) {
        let (function, to_float) = (emit.function(), Op::Host(Operation::ToFloat.host_op(), None));
        let conversions = function.all_insts().filter(|&inst| function.op(inst) == to_float);
        self.wanted.extend(conversions.map(|inst| function.args(inst)[0]));
    }

    /// Whether the current load is guarded to `tags`, those of any number, and then converted to a float.
    pub(super) fn is_wanted(&self, emit: &Emitter<'_>, tags: TagSet) -> bool {
        let function = emit.function();
        let guarded = emit.inst().and_then(|load| function.result(function.next_inst(load)?));
        tags == tag::numbers() && guarded.is_some_and(|it| self.wanted.contains(&it))
    }

    /// Loads the value of a node. Goes to `exit` unless that is a number, and the key is `stamped`.
    pub(super) fn load(
        &mut self,
        emit: &mut Emitter<'_>,
        node: Place,
        stamped: u64,
        exit: clif::Block,
    ) -> Held {
        let (other, done) = (emit.cold_block(), emit.block());
        let [code, payload, float] = [types::I32, types::I64, types::F64]
            .map(|ty| emit.builder().append_block_param(done, ty));
        let found = emit.load(types::I32, node.base, node.offset + offset_of!(raw::Node, tt));
        for (kind, otherwise, next) in [(tag::FLOAT, other, other), (tag::INTEGER, exit, done)] {
            let type_byte = u64::from(tag::TYPE_BYTES[kind.index()]);
            let differs = emit.compare_with(IntCC::NotEqual, found.into(), stamped | type_byte);
            emit.branch_if(differs, otherwise);
            let bits = emit.load(types::I64, node.base, node.offset);
            let converted = match kind {
                tag::FLOAT => emit.load(types::F64, node.base, node.offset),
                _ => emit.ins().fcvt_from_sint(types::F64, bits),
            };
            let type_byte = emit.value(Word::Known(types::I32, type_byte));
            emit.ins().jump(done, &[type_byte.into(), bits.into(), converted.into()]);
            emit.switch_to(next);
        }
        self.converted.insert(payload, float);
        Held::new(Type::ANY, [code.into(), payload.into()])
    }

    /// The number as a float. Converting an integer is the cold path.
    pub(super) fn of(&self, emit: &mut Emitter<'_>, number: Held) -> clif::Value {
        if let Word::Computed(payload) = number.words()[1]
            && let Some(&float) = self.converted.get(&payload)
        {
            return float;
        }
        let code = emit.value(number.word());
        let float = emit.value_as(number.words()[1], types::F64);
        let is_float = emit.ins().band_imm_u(code, FLOAT_BIT);
        usually(emit, is_float, float, |emit| {
            let integer = emit.value_as(number.words()[1], types::I64);
            emit.ins().fcvt_from_sint(types::F64, integer)
        })
    }
}

/// `%` on floats. Each step is exact for a divisor that is a whole power of two, and a finite dividend
/// without a sign.
pub(super) fn modulo(emit: &mut Emitter<'_>, dividend: Word, divisor: Word) -> clif::Value {
    let call = |emit: &mut Emitter<'_>| {
        emit.call(address!(raw::uh_float_modulo), &[dividend, divisor], [types::F64])[0]
    };
    let is_power = |&size: &f64| size >= 1.0 && size < u64::MAX as f64 && size.to_bits() << 12 == 0;
    let Some(size) = divisor.known().map(f64::from_bits).filter(is_power) else {
        return call(emit);
    };
    let bits = emit.cast(dividend, types::I64);
    let is_plain = emit.compare_with(IntCC::UnsignedLessThan, bits, f64::INFINITY.to_bits());
    let inline = |emit: &mut Emitter<'_>| {
        let [number, size, inverse] =
            [dividend, divisor, Word::Known(types::F64, size.recip().to_bits())]
                .map(|word| emit.value(word));
        let quotient = emit.ins().fmul(number, inverse);
        let whole = emit.ins().floor(quotient);
        let multiple = emit.ins().fmul(whole, size);
        emit.ins().fsub(number, multiple)
    };
    usually_after(emit, is_plain, inline, call)
}

fn select_float(emit: &mut Emitter<'_>, number: Held) -> clif::Value {
    let [integer, float] = [types::I64, types::F64].map(|ty| emit.value_as(number.words()[1], ty));
    let (converted, code) =
        (emit.ins().fcvt_from_sint(types::F64, integer), emit.value(number.word()));
    let is_float = emit.ins().band_imm_u(code, FLOAT_BIT);
    emit.ins().select(is_float, float, converted)
}

fn on_floats(emit: &mut Emitter<'_>, index: usize, [left, right]: [clif::Value; 2]) -> clif::Value {
    match MIXED[index].1 {
        BinaryOp::Add => emit.ins().fadd(left, right),
        BinaryOp::Sub => emit.ins().fsub(left, right),
        _ => emit.ins().fmul(left, right),
    }
}

/// Gives the integer's bits as a float.
fn on_integers(emit: &mut Emitter<'_>, index: usize, numbers: [Held; 2]) -> clif::Value {
    let [left, right] = payloads(emit, numbers, types::I64);
    let integer = match MIXED[index].1 {
        BinaryOp::Add => emit.ins().iadd(left, right),
        BinaryOp::Sub => emit.ins().isub(left, right),
        _ => emit.ins().imul(left, right),
    };
    emit.value_as(integer.into(), types::F64)
}

/// The fast path is for two floats, or for a float and an operand that is known to be an integer.
pub(super) fn arithmetic(emit: &mut Emitter<'_>, index: usize, numbers: [Held; 2]) -> Held {
    let is_integer =
        |number: Held| number.word().known().is_some_and(|it| it as i64 & FLOAT_BIT == 0);
    let (code, common) = match numbers.map(|number| number.word()) {
        [_, only] if is_integer(numbers[0]) => (only, only),
        [only, other] if is_integer(numbers[1]) || only == other => (only, only),
        codes => {
            let [left, right] = codes.map(|code| emit.value(code));
            (emit.ins().bor(left, right).into(), emit.ins().band(left, right).into())
        }
    };
    let [code, common] = [code, common].map(|word| emit.value(word));
    let are_floats = emit.ins().band_imm_u(common, FLOAT_BIT);
    let fast = |emit: &mut Emitter<'_>| {
        let floats = numbers.map(|number| match number.words()[1] {
            payload if !is_integer(number) => emit.value_as(payload, types::F64),
            Word::Known(_, bits) => emit.ins().f64const(bits as i64 as f64),
            payload => {
                let integer = emit.value_as(payload, types::I64);
                emit.ins().fcvt_from_sint(types::F64, integer)
            }
        });
        on_floats(emit, index, floats)
    };
    let has_one_test =
        numbers.into_iter().any(is_integer) || numbers[0].word() == numbers[1].word();
    let payload = usually_after(emit, are_floats, fast, |emit| {
        let integer = on_integers(emit, index, numbers);
        if has_one_test {
            return integer;
        }
        let floats = numbers.map(|number| select_float(emit, number));
        let (float, is_float) =
            (on_floats(emit, index, floats), emit.ins().band_imm_u(code, FLOAT_BIT));
        emit.ins().select(is_float, float, integer)
    });
    Held::new(Type::ANY, [code.into(), payload.into()])
}
