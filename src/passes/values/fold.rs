//! Simplifies one instruction, judging only by its arguments: their constants, their types and
//! the instructions that made them. [`fold`] neither edits nor allocates, so any sweep may ask;
//! a [`Folder`] carries the answer out.

mod apply;
mod constants;
mod numbers;
mod tagged;

pub(crate) use apply::{Fate, Folder, apply};
pub(crate) use constants::evaluate;
pub(crate) use tagged::{deciding_type, guard_may_be_behind, other_tags, result_type, test_type};

use crate::ir::{Const, Function, Module, Op, Type, UnaryOp, Value};

/// A value, or a constant that may not have one yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    Value(Value),
    Const(Const),
}

impl From<Value> for Term {
    fn from(value: Value) -> Self {
        Term::Value(value)
    }
}

impl From<Const> for Term {
    fn from(constant: Const) -> Self {
        Term::Const(constant)
    }
}

/// What may stand in for an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    /// Its one result is this, and it cannot fail.
    To(Term),
    /// It has no result and does nothing, as a guard that cannot fail.
    Nothing,
    /// It is a guard or a check that always fails.
    Fails,
    /// It is a branch or a switch that always takes the edge with this index, or else its last.
    Takes(usize),
    /// A simpler operation, on one or two arguments, does the same. It may fold further.
    Becomes(Op, Value, Option<Term>),
}

/// A fold, with the type that it depends on, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Folded {
    pub(crate) fold: Fold,
    /// A value and a supertype of its type. A guard may be behind that type, so whoever applies
    /// the fold must leave a `rely`.
    pub(crate) relies: Option<(Value, Type)>,
}

impl From<Fold> for Folded {
    fn from(fold: Fold) -> Self {
        Self { fold, relies: None }
    }
}

/// Folds an operation on these arguments, whether or not such an instruction exists.
#[inline]
pub(crate) fn fold(function: &Function, module: &Module, op: Op, args: &[Value]) -> Option<Folded> {
    let site = Site { function, module };
    let plain = match (op, args) {
        (Op::Unary(operator), &[operand]) => site.unary(operator, operand),
        (Op::Binary(operator), &[left, right]) => site.binary(operator, left, right),
        (op @ (Op::Checked(operator) | Op::CheckedUnsigned(operator)), &[left, right]) => {
            site.checked(op, operator, left, right)
        }
        (Op::Convert(conversion, to), &[operand]) => site.convert(conversion, to, operand),
        (Op::CheckBounds, &[index, length]) => site.bounds(index, length),
        (Op::Compare(cond), &[left, right]) if function.repr(left).is_managed() => {
            return site.identity(cond, left, right);
        }
        (Op::Compare(cond), &[left, right]) => site.compare(cond, left, right),
        (Op::Select, &[condition, if_true, if_false]) => site.select(condition, if_true, if_false),
        (Op::Guard(expected), &[condition]) => site.guard(expected, condition),
        (Op::GuardValue, &[value, expected]) => site.guard_value(value, expected),
        (Op::Branch, &[condition]) => {
            site.function.as_int(condition).map(|bit| Fold::Takes(1 - bit as usize))
        }
        (Op::Switch, &[index]) => site
            .function
            .as_int(index)
            .map(|index| Fold::Takes(usize::try_from(index).unwrap_or(usize::MAX))),
        (Op::Load(field), &[object]) => site.given_to_new(field, object, None),
        (Op::LoadElement(field), &[array, index]) => site.given_to_new(field, array, Some(index)),
        (Op::BoxPair(tag), &[first, second]) => return site.boxed_again(tag, first, Some(second)),
        (_, &[operand]) => return site.tagged(op, operand),
        _ => None,
    };
    plain.map(Folded::from)
}

#[derive(Clone, Copy)]
struct Site<'a> {
    function: &'a Function,
    module: &'a Module,
}

fn to(term: impl Into<Term>) -> Option<Fold> {
    Some(Fold::To(term.into()))
}

fn truth(value: bool) -> Option<Fold> {
    to(Const::Bool(value))
}

/// A `bool`, or its negation.
fn same_or_not(condition: Value, same: bool) -> Option<Fold> {
    if same { to(condition) } else { Some(Fold::Becomes(Op::Unary(UnaryOp::Not), condition, None)) }
}

impl<'a> Site<'a> {
    /// The operation that made a value, and its arguments.
    #[inline]
    fn made_by(self, value: Value) -> Option<(Op, &'a [Value])> {
        let inst = self.function.defining_inst(value)?;
        Some((self.function.op(inst), self.function.args(inst)))
    }

    fn select(self, condition: Value, if_true: Value, if_false: Value) -> Option<Fold> {
        if let Some(bit) = self.function.as_int(condition) {
            return to(if bit == 1 { if_true } else { if_false });
        }
        match (self.function.as_const(if_true), self.function.as_const(if_false)) {
            _ if if_true == if_false => to(if_true),
            (Some(Const::Bool(same)), Some(_)) => same_or_not(condition, same),
            _ => None,
        }
    }

    fn guard(self, expected: bool, condition: Value) -> Option<Fold> {
        if let Some(bit) = self.function.as_int(condition) {
            return Some(if (bit == 1) == expected { Fold::Nothing } else { Fold::Fails });
        }
        match self.made_by(condition)? {
            (Op::Unary(UnaryOp::Not), &[inner]) => {
                Some(Fold::Becomes(Op::Guard(!expected), inner, None))
            }
            _ => None,
        }
    }

    fn guard_value(self, value: Value, expected: Value) -> Option<Fold> {
        let is_constant = |value| self.function.as_const(value).is_some();
        if value == expected {
            return to(value);
        }
        (is_constant(value) && is_constant(expected)).then_some(Fold::Fails)
    }
}
