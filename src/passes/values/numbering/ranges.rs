//! Ranges of integers, and the ways in which two values may compare.

use std::ops::Not;

use crate::bits::set_operators;
use crate::ir::{BinaryOp, Cond, Function, Repr, Value};

/// The least and greatest value of a signed integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub(super) low: i64,
    pub(super) high: i64,
}

impl Range {
    #[inline]
    pub(super) fn whole(repr: Repr) -> Self {
        match repr {
            Repr::I32 => Self { low: i32::MIN.into(), high: i32::MAX.into() },
            _ => Self { low: i64::MIN, high: i64::MAX },
        }
    }

    /// What is known of a value without any test: its constant, or else its representation.
    pub(super) fn declared(function: &Function, value: Value) -> Self {
        function.as_int(value).map_or(Self::whole(function.repr(value)), Self::only)
    }

    pub(super) fn only(value: i64) -> Self {
        Self { low: value, high: value }
    }

    pub(super) fn up_to(high: i64) -> Self {
        Self { low: 0, high }
    }

    pub(super) fn meet(self, other: Range) -> Self {
        Self { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    pub(super) fn join(self, other: Range) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The range of a result, if the operator can neither overflow nor divide by zero.
    pub(super) fn exact(self, operator: BinaryOp, right: Range, repr: Repr) -> Option<Range> {
        let corners = |combine: fn(i64, i64) -> Option<i64>| {
            let row = |left| {
                Some(
                    Self::only(combine(left, right.low)?)
                        .join(Self::only(combine(left, right.high)?)),
                )
            };
            Some(row(self.low)?.join(row(self.high)?))
        };
        let is_natural = self.low >= 0;
        let count = (right.low == right.high && (0..32).contains(&right.low)).then_some(right.low);
        let result = match operator {
            BinaryOp::Add => corners(i64::checked_add)?,
            BinaryOp::Sub => corners(i64::checked_sub)?,
            BinaryOp::Mul => corners(i64::checked_mul)?,
            BinaryOp::Div if right.low > 0 => corners(i64::checked_div)?,
            BinaryOp::Rem if right.low > 0 => {
                Self { low: if is_natural { 0 } else { 1 - right.high }, high: right.high - 1 }
            }
            BinaryOp::URem if right.low > 0 => Self::up_to(right.high - 1),
            BinaryOp::And if right.low >= 0 => Self::up_to(right.high),
            BinaryOp::And if is_natural => Self::up_to(self.high),
            BinaryOp::Shr => Self { low: self.low >> count?, high: self.high >> count? },
            BinaryOp::UShr if is_natural => Self::up_to(self.high >> count?),
            BinaryOp::Min => Self { low: self.low.min(right.low), high: self.high.min(right.high) },
            BinaryOp::Max => Self { low: self.low.max(right.low), high: self.high.max(right.high) },
            BinaryOp::UMin if right.low >= 0 => Self::up_to(right.high),
            _ => return None,
        };
        (result.meet(Self::whole(repr)) == result).then_some(result)
    }

    /// The part of the range that remains once its value is known to compare with `other` in one of these ways.
    pub(super) fn given(mut self, orders: Orders, other: Range) -> Range {
        let strictly = i64::from(!orders.has(Orders::EQUAL));
        if !orders.has(Orders::GREATER) {
            self.high = self.high.min(other.high.saturating_sub(strictly));
        }
        if !orders.has(Orders::LESS) {
            self.low = self.low.max(other.low.saturating_add(strictly));
        }
        if !orders.has(Orders::ABOVE) && other.low >= 0 {
            self = self.meet(Self::up_to(other.high - strictly));
        }
        self
    }

    /// The ways in which it may compare with `other`.
    pub(super) fn orders(self, other: Range) -> Orders {
        let possible = [
            self.low <= other.high && other.low <= self.high,
            self.low < other.high && (self.high >= 0 || other.low < 0),
            self.low < 0 && other.high >= 0,
            other.low < self.high && (other.high >= 0 || self.low < 0),
            other.low < 0 && self.high >= 0,
        ];
        Orders(possible.iter().rev().fold(0, |bits, &possible| bits << 1 | u8::from(possible)))
    }
}

/// A set of the ways in which two values compare. From the lowest bit: equal; less, signed and
/// unsigned; less only when signed; greater in both; greater only when signed; unordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Orders(u8);

impl Orders {
    pub(super) const ANY: Orders = Orders(0b111111);
    pub(super) const EQUAL: Orders = Orders(0b1);
    const LESS: Orders = Orders(0b00110);
    const GREATER: Orders = Orders(0b11000);
    const BELOW: Orders = Orders(0b10010);
    const ABOVE: Orders = Orders(0b01100);

    /// The orders in which a condition holds.
    pub(super) fn of(cond: Cond) -> Self {
        let or_equal = |orders: Orders| Orders(orders.0 | Self::EQUAL.0);
        match cond {
            Cond::Eq => Self::EQUAL,
            Cond::Ne => !Self::EQUAL,
            Cond::Lt => Self::LESS,
            Cond::Le => or_equal(Self::LESS),
            Cond::Gt => Self::GREATER,
            Cond::Ge => or_equal(Self::GREATER),
            Cond::ULt => Self::BELOW,
            Cond::ULe => or_equal(Self::BELOW),
            Cond::UGt => Self::ABOVE,
            Cond::UGe => or_equal(Self::ABOVE),
        }
    }

    /// Whether it shares a way with `other`.
    pub(super) fn has(self, other: Orders) -> bool {
        self.0 & other.0 != 0
    }

    /// The same, seen from the other value.
    pub(super) fn swapped(self) -> Self {
        let (less, greater) = (self.0 & Self::LESS.0, self.0 & Self::GREATER.0);
        Orders((self.0 ^ less ^ greater) | less << 2 | greater >> 2)
    }
}

set_operators!(Orders: &);

impl Not for Orders {
    type Output = Orders;
    fn not(self) -> Orders {
        Orders(!self.0) & Self::ANY
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Const, Op};
    use crate::passes::values::fold::evaluate;

    const POINTS: [i32; 9] = [i32::MIN, -3, -1, 0, 1, 2, 5, 31, i32::MAX];

    /// Every point, in every range between two points that holds it.
    fn samples() -> Vec<(i32, Range)> {
        let bounds = POINTS.iter().flat_map(|&low| POINTS.map(|high| (low, high)));
        let triples = bounds.flat_map(|(low, high)| POINTS.map(|point| (low, point, high)));
        let within = triples.filter(|(low, point, high)| low <= point && point <= high);
        within
            .map(|(low, point, high)| (point, Range { low: low.into(), high: high.into() }))
            .collect()
    }

    #[test]
    fn ranges_hold_every_result_and_order() {
        let holds = |range: Range, value: i64| (range.low..=range.high).contains(&value);
        let samples = samples();
        for (&(left, lefts), &(right, rights)) in
            samples.iter().flat_map(|left| samples.iter().map(move |right| (left, right)))
        {
            let args = [Const::I32(left), Const::I32(right)];
            for &operator in BinaryOp::ALL {
                if let Some(range) = lefts.exact(operator, rights, Repr::I32) {
                    let result = evaluate(Op::Binary(operator), &args).and_then(Const::as_int);
                    assert!(holds(range, result.unwrap()), "{operator:?} {args:?}");
                }
            }
            for &cond in Cond::ALL {
                let is_true = evaluate(Op::Compare(cond), &args) == Some(Const::Bool(true));
                let orders = if is_true { Orders::of(cond) } else { !Orders::of(cond) };
                assert!(lefts.orders(rights).has(orders), "{cond:?} {args:?}");
                assert!(holds(lefts.given(orders, rights), left.into()), "{cond:?} {args:?}");
                assert!(holds(rights.given(orders.swapped(), lefts), right.into()));
            }
        }
    }
}
