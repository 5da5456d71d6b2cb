//! Arithmetic on numbers that may be integers or floats.
//!
//! Code such as a vector class meets both, mostly from different callers. Branches on the tags would hide
//! that a result is invariant, and cost blocks in every copy. These operations are pure, and fold to plain
//! arithmetic wherever the library learns enough of the tags.

use unheap::ir::{BinaryOp, Conversion, Op, Repr, Type, Value};
use unheap::passes::FoldSite;

use crate::bytecode::Operator;
use crate::declarations::Operation;
use crate::vm::{self, tag};

/// The operators of [`Operation::Arithmetic`], by its first argument.
pub(crate) const MIXED: [(Operator, BinaryOp); 3] = [
    (Operator::Add, BinaryOp::Add),
    (Operator::Sub, BinaryOp::Sub),
    (Operator::Mul, BinaryOp::Mul),
];

pub(crate) fn to_float(number: vm::Value) -> f64 {
    number.as_integer().map_or(f64::from_bits(number.bits()), |integer| integer as f64)
}

pub(crate) fn arithmetic(index: usize, left: vm::Value, right: vm::Value) -> vm::Value {
    let operator = MIXED[index].1;
    if let (Some(left), Some(right)) = (left.as_integer(), right.as_integer()) {
        return vm::Value::integer(match operator {
            BinaryOp::Add => left.wrapping_add(right),
            BinaryOp::Sub => left.wrapping_sub(right),
            _ => left.wrapping_mul(right),
        });
    }
    // Of two NaNs the first decides, in whichever order Rust takes the operands.
    let left = to_float(left);
    let right = if left.is_nan() { left } else { to_float(right) };
    vm::Value::float(match operator {
        BinaryOp::Add => left + right,
        BinaryOp::Sub => left - right,
        _ => left * right,
    })
}

/// The argument as a float, if its tag is known.
fn known_float(site: &mut FoldSite<'_, '_>, position: usize) -> Option<Value> {
    let number = site.args()[position];
    if site.has_type(position, Type::any(tag::FLOAT)) {
        return Some(site.emit(Op::Unbox(tag::FLOAT), &[number]));
    }
    site.has_type(position, Type::any(tag::INTEGER)).then(|| {
        let integer = site.emit(Op::Unbox(tag::INTEGER), &[number]);
        site.emit(Op::Convert(Conversion::Signed, Repr::F64), &[integer])
    })
}

pub(crate) fn fold_to_float(site: &mut FoldSite<'_, '_>) {
    if let Some(float) = known_float(site, 0) {
        site.replace_with(&[float]);
    }
}

pub(crate) fn fold_arithmetic(site: &mut FoldSite<'_, '_>) {
    let Some(index) = site.as_const(0).and_then(|index| index.as_int()) else { return };
    let numbers = [1, 2].map(|position| (position, site.args()[position]));
    let (tag, operands) = if numbers.iter().any(|it| site.has_type(it.0, Type::any(tag::FLOAT))) {
        let to_float = Op::Host(Operation::ToFloat.host_op(), None);
        let float =
            |(at, number)| known_float(site, at).unwrap_or_else(|| site.emit(to_float, &[number]));
        (tag::FLOAT, numbers.map(float))
    } else if numbers.iter().all(|it| site.has_type(it.0, Type::any(tag::INTEGER))) {
        (tag::INTEGER, numbers.map(|it| site.emit(Op::Unbox(tag::INTEGER), &[it.1])))
    } else {
        return;
    };
    let result = site.emit(Op::Binary(MIXED[index as usize].1), &operands);
    let boxed = site.emit(Op::Box(tag), &[result]);
    site.replace_with(&[boxed]);
}
