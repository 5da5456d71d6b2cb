//! Arithmetic, comparisons and the functions of `number`. Integers wrap, and a NaN is the greatest.

use koto_runtime::prelude::*;
use unheap::ir::{BinaryOp, Cond, Conversion, Repr, Type, UnaryOp, Value};

use super::{Front, pure, vectors};
use crate::values::*;

pub fn arithmetic(front: &mut Front, op: BinaryOp) -> Option<Value> {
    let Some(values) = front.bet_all(&[0, 1], NUMBERS) else {
        return vectors::arithmetic(front, op);
    };
    if op == BinaryOp::Div {
        return Some(NUMBERS.map_floats(front, &values, |ir, it| ir.binary(op, it[0], it[1])));
    }
    Some(NUMBERS.map(front, &values, |front, it, are_ints| {
        // The remainder by the integer zero is a NaN of its own.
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
    Some(front.operation(pure("power", NUMBERS), &values, |_, operands| match operands {
        [KValue::Number(base), KValue::Number(exponent)] => base.pow(*exponent).into(),
        _ => unreachable!("they are guarded"),
    }))
}

/// `eq` and `ne` are as for floats, and the others as if a NaN were above every other number.
fn order(front: &mut Front, cond: Cond, numbers: &[Value]) -> Value {
    NUMBERS.promote(front, numbers, |front, it, are_ints| {
        if are_ints || matches!(cond, Cond::Eq | Cond::Ne) {
            return front.compare(cond, it[0], it[1]);
        }
        let (left, right) =
            if let Cond::Gt | Cond::Le = cond { (it[1], it[0]) } else { (it[0], it[1]) };
        let (at_least, is_nan) =
            (front.compare(Cond::Ge, left, right), front.compare(Cond::Ne, left, left));
        let at_least = front.binary(BinaryOp::Or, at_least, is_nan);
        if let Cond::Ge | Cond::Le = cond {
            at_least
        } else {
            front.ir.unary(UnaryOp::Not, at_least)
        }
    })
}

pub fn comparison(front: &mut Front, cond: Cond) -> Option<Value> {
    let is_equality = matches!(cond, Cond::Eq | Cond::Ne);
    let truth = if let Some(numbers) = front.bet_all(&[0, 1], NUMBERS) {
        order(front, cond, &numbers)
    } else if let Some(strings) = front.bet_all(&[0, 1], STRING) {
        let sign = front.operation(pure("order", INT), &strings, |_, operands| match operands {
            [KValue::Str(left), KValue::Str(right)] => (left.cmp(right) as i64).into(),
            _ => unreachable!("they are guarded"),
        });
        let sign = front.ir.unbox(INT, sign);
        front.compare(cond, sign, 0_i64)
    } else if is_equality && front.expects(0, BOOL) && front.expects(1, BOOL) {
        let [left, right] = [0, 1].map(|at| front.payload(at, BOOL));
        front.compare(cond, left, right)
    } else {
        let null = (0..2).find(|&at| is_equality && front.bet(at, NULL).is_some())?;
        let wanted = if cond == Cond::Eq { NULL.into() } else { Type::ANY.tags() - NULL };
        front.ir.is_type(front.operand(1 - null), Type::any(wanted))
    };
    Some(front.boxed(BOOL, truth))
}

/// A function of `number`, on the operands at these positions.
pub fn function(front: &mut Front, name: &str, positions: &[usize]) -> Option<Value> {
    let values = front.bet_all(positions, NUMBERS)?;
    let bitwise = match name {
        _ if !positions.iter().all(|&at| front.expects(at, INT)) => None,
        "and" => Some(BinaryOp::And),
        "or" => Some(BinaryOp::Or),
        "xor" => Some(BinaryOp::Xor),
        "shift_left" => Some(BinaryOp::Shl),
        "shift_right" => Some(BinaryOp::Shr),
        _ => None,
    };
    Some(match (name, &values[..]) {
        ("sqrt", [_]) => {
            NUMBERS.map_floats(front, &values, |ir, it| ir.unary(UnaryOp::Sqrt, it[0]))
        }
        ("negate", [_]) => {
            NUMBERS.map(front, &values, |front, it, _| front.ir.unary(UnaryOp::Neg, it[0]))
        }
        ("abs", [_]) => NUMBERS.map(front, &values, |front, it, is_int| {
            let result = front.ir.unary(if is_int { UnaryOp::Neg } else { UnaryOp::Abs }, it[0]);
            if is_int { front.binary(BinaryOp::Max, result, it[0]) } else { result }
        }),
        ("floor" | "ceil" | "to_int", [_]) => NUMBERS.map(front, &values, |front, it, is_int| {
            let rounded = match name {
                _ if is_int => return it[0],
                "floor" => front.ir.unary(UnaryOp::Floor, it[0]),
                "ceil" => front.ir.unary(UnaryOp::Ceil, it[0]),
                _ => it[0],
            };
            front.ir.convert(Conversion::Signed, rounded, Repr::I64)
        }),
        ("min" | "max", &[left, right]) => {
            let is_greater = order(front, Cond::Gt, &values);
            front.choose(
                is_greater,
                |_, is_greater| if is_greater == (name == "max") { left } else { right },
            )
        }
        (_, [_, _]) if let Some(op) = bitwise => NUMBERS.map(front, &values, |front, it, _| {
            if let BinaryOp::Shl | BinaryOp::Shr = op {
                front.guard(Cond::ULt, it[1], 64_i64);
            }
            front.binary(op, it[0], it[1])
        }),
        // The others have no effects either. One that fails gives null here, and fails again after the exit.
        _ => {
            let (operands, given) =
                ([&[front.operand(0)], &values[..]].concat(), tags([INT, FLOAT, BOOL]));
            let result =
                front.operation(pure("call_number", given | NULL), &operands, |run, it| {
                    run.vm.require_registers(0, true);
                    run.vm.call_function(it[0].clone(), &it[1..]).unwrap_or_default()
                });
            front.require(result, Type::any(given))
        }
    })
}
