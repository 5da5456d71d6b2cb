//! Arithmetic, comparisons and the functions of `number`. Integers wrap, and a NaN is the greatest.

use koto_runtime::prelude::*;
use unheap::ir::{BinaryOp, Cond, Type, UnaryOp, Value};

use super::{Front, vectors};
use crate::values::*;

pub fn arithmetic(front: &mut Front, op: BinaryOp) -> Option<Value> {
    let Some(values) = front.bet_all(&[0, 1], NUMBERS) else {
        return vectors::arithmetic(front, op);
    };
    if op == BinaryOp::Div {
        return Some(NUMBERS.map_floats(front, &values, |ir, it| ir.binary(op, it[0], it[1])));
    }
    Some(NUMBERS.map(front, &values, |front, it, are_ints| {
        // Koto gives a particular NaN for a remainder by the integer zero, so a zero divisor exits.
        if op == BinaryOp::Rem && are_ints {
            let state = front.state();
            return front.ir.checked(op, it[0], it[1], Some(state));
        } else if op == BinaryOp::Rem {
            front.guard(Cond::Ne, it[1], 0.0);
        }
        front.binary(op, it[0], it[1])
    }))
}

pub fn power(front: &mut Front) -> Option<Value> {
    let values = front.bet_all(&[0, 1], NUMBERS)?;
    Some(front.pure_operation("power", NUMBERS, &values, |_, operands| match operands {
        [KValue::Number(base), KValue::Number(exponent)] => base.pow(*exponent).into(),
        _ => unreachable!("they are guarded"),
    }))
}

pub fn comparison(front: &mut Front, cond: Cond) -> Option<Value> {
    let truth = if let Some(numbers) = front.bet_all(&[0, 1], NUMBERS) {
        NUMBERS.order(front, cond, &numbers)
    } else if let Some(strings) = front.bet_all(&[0, 1], STRING) {
        let sign = front.pure_operation("order", INT, &strings, |_, operands| match operands {
            [KValue::Str(left), KValue::Str(right)] => (left.cmp(right) as i64).into(),
            _ => unreachable!("they are guarded"),
        });
        let sign = front.ir.unbox(INT, sign);
        front.compare(cond, sign, 0_i64)
    } else {
        front.compare_plainly(cond, BOOL)?
    };
    Some(front.boxed(BOOL, truth))
}

/// A function of `number`, on the operands at these positions.
pub fn function(front: &mut Front, name: &str, positions: &[usize]) -> Option<Value> {
    let values = front.bet_all(positions, NUMBERS)?;
    let bitwise = match name {
        "and" => Some(BinaryOp::And),
        "or" => Some(BinaryOp::Or),
        "xor" => Some(BinaryOp::Xor),
        "shift_left" => Some(BinaryOp::Shl),
        "shift_right" => Some(BinaryOp::Shr),
        _ => None,
    };
    let pair = <[usize; 2]>::try_from(positions).ok();
    if let Some(result) = bitwise.zip(pair).and_then(|(op, pair)| NUMBERS.bitwise(front, op, pair))
    {
        return Some(result);
    }
    Some(match (name, &values[..]) {
        ("sqrt", &[number]) => NUMBERS.unary(front, UnaryOp::Sqrt, number),
        ("abs", &[number]) => NUMBERS.unary(front, UnaryOp::Abs, number),
        ("floor", &[number]) => NUMBERS.to_int(front, Some(UnaryOp::Floor), number),
        ("ceil", &[number]) => NUMBERS.to_int(front, Some(UnaryOp::Ceil), number),
        ("to_int", &[number]) => NUMBERS.to_int(front, None, number),
        ("min" | "max", &[left, right]) => {
            let is_greater = NUMBERS.order(front, Cond::Gt, &values);
            front.choose(
                is_greater,
                |_, is_greater| if is_greater == (name == "max") { left } else { right },
            )
        }
        // The VM runs the others, which have no effects. An error gives null, which exits, and is raised again.
        _ => {
            let (operands, given) =
                ([&[front.operand(0)], &values[..]].concat(), tags([INT, FLOAT, BOOL]));
            let result = front.pure_operation("call_number", given | NULL, &operands, |run, it| {
                run.vm.require_registers(0, true);
                run.vm.call_function(it[0].clone(), &it[1..]).unwrap_or_default()
            });
            front.require(result, Type::any(given))
        }
    })
}
