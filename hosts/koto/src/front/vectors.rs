//! The vectors of `geometry`, which are native objects whose only fields are their components.

use std::iter::zip;

use koto_bytecode::Instruction::*;
use unheap::ir::{BinaryOp, UnaryOp, Value};

use super::Front;
use crate::objects::Kind;
use crate::values::*;

/// An operator on a vector, and a number or another vector of its size. An assignment changes it in place.
pub fn arithmetic(front: &mut Front, op: BinaryOp) -> Option<Value> {
    let kind = front.expected_kind(0).filter(|it| matches!(it, Kind::Vector(_)))?;
    let right = match front.bet(1, NUMBERS) {
        _ if op == BinaryOp::Rem => return None,
        Some(number) => vec![NUMBERS.to_float(front, number); 3],
        None if front.expected_kind(1)? == kind => front.fields(front.operand(1), &kind),
        None => return None,
    };
    let left = front.fields(front.operand(0), &kind);
    let results = Vec::from_iter(zip(left, right).map(|it| front.binary(op, it.0, it.1)));
    let instruction = &front.prototype().instructions[front.pc()].0;
    if let Add { .. } | Subtract { .. } | Multiply { .. } | Divide { .. } = instruction {
        return Some(front.new_object(&kind, &results, &[]));
    }
    let vector = front.object(front.operand(0), &kind);
    results.into_iter().enumerate().for_each(|(field, result)| front.set(vector, field, result));
    Some(front.operand(0))
}

/// A method of the vectors of a size.
pub fn method(front: &mut Front, size: usize, name: &str, receiver: usize) -> Option<Value> {
    let kind = front.expected_kind(receiver).filter(|it| *it == Kind::Vector(size))?;
    let components = front.fields(front.operand(receiver), &kind);
    let result = if name == "length" {
        let squares =
            Vec::from_iter(components.iter().map(|&it| front.binary(BinaryOp::Mul, it, it)));
        let sum = squares.into_iter().reduce(|sum, next| front.binary(BinaryOp::Add, sum, next))?;
        front.ir.unary(UnaryOp::Sqrt, sum)
    } else {
        components[COMPONENTS.iter().position(|it| *it == name)?]
    };
    Some(front.boxed(FLOAT, result))
}
