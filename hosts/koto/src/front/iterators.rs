//! Koto's iterators as objects, and their `next` as code.
//!
//! A `next` is restartable: the functions of a chain are inlined only while they have no effects, and a guard
//! in one exits to before the `IterNext`. So the iterators' own frames never need rebuilding.

use std::slice::Iter;

use unheap::ir::{BinaryOp, Cond, Conversion, Repr, Type, Value};
use unheap_jit::registers::Input;

use super::Front;
use super::calls::{apply, callable};
use super::collections::{array, new_tuple, sequence, temporary, temporary_tuple};
use crate::objects::{Kind, Stage};
use crate::values::*;

#[derive(Clone, Copy)]
pub enum Output {
    One(Value),
    Pair(Value, Value),
}

impl Output {
    pub fn collect(self, front: &mut Front) -> Value {
        match self {
            Self::One(value) => value,
            Self::Pair(first, second) => new_tuple(front, &[first, second]),
        }
    }
}

/// An iterator over an operand.
pub fn iterator(front: &mut Front, position: usize) -> Option<Value> {
    let (stage, fields) = match front.tags(position).single()? {
        ITERATOR => return Some(front.typed(position, ITERATOR)),
        RANGE => (Stage::Range, front.fields(front.operand(position), &Kind::Range)),
        tag => {
            let end = sequence(front, position).map(|sequence| front.length(sequence))?;
            let fields = vec![front.typed(position, tag), front.ir.constant(0_i64), end];
            (if tag == LIST { Stage::List } else { Stage::Tuple }, fields)
        }
    };
    Some(front.new_object(&Kind::Iterator(stage), &fields, &[]))
}

pub fn adaptor(front: &mut Front, name: &str, receiver: usize, rest: &[usize]) -> Option<Value> {
    let (stage, mut fields) = match (name, rest) {
        ("iter", []) => return iterator(front, receiver),
        ("enumerate", []) => (Stage::Enumerate, vec![]),
        ("zip", &[other]) => (Stage::Zip, vec![iterator(front, other)?]),
        ("each", &[function]) => (Stage::Each, vec![callable(front, function)?, front.position()]),
        ("keep", &[function]) => (Stage::Keep, vec![callable(front, function)?, front.position()]),
        ("take" | "skip", &[count]) => {
            let count = front.bet_payload(count, INT)?;
            front.guard(Cond::Ge, count, 0_i64);
            (if name == "take" { Stage::Take } else { Stage::Skip }, vec![count])
        }
        _ => return None,
    };
    fields.insert(0, iterator(front, receiver)?);
    let made = front.new_object(&Kind::Iterator(stage), &fields, &[]);
    // Pulling from it changes its sources.
    front.note_new(made, &fields[..if stage == Stage::Zip { 2 } else { 1 }]);
    Some(made)
}

/// `IterNext`: the head of a `for`, or else one value of an unpacking, where an iterator that ends is an exit.
pub fn next(front: &mut Front, is_loop: bool) -> Option<()> {
    if let Some((start, values)) = temporary(front).filter(|it| !is_loop && !it.1.is_empty()) {
        let rest = temporary_tuple(front, start + 1, values.len() as u8 - 1);
        front.define(&[rest, values[0]]);
        return Some(());
    }
    let (shape, iterator, null) =
        (front.record().shape(0)?.clone(), front.operand(0), front.null());
    let output = front.restartable(iterator, |front| {
        front.define(&[iterator, null, null, null]);
        Pull { shape: shape.iter(), is_loop }.next(front, iterator)
    })?;
    let written = match (output, &front.usage().writes[..]) {
        (Output::Pair(first, second), &[_, _, start, _]) => {
            vec![iterator, temporary_tuple(front, start as u8, 2), first, second]
        }
        _ => vec![iterator, output.collect(front)],
    };
    front.define(&written);
    Some(())
}

/// Emits one `next` of a chain, stage by stage along its shape.
struct Pull<'a> {
    shape: Iter<'a, Kind>,
    is_loop: bool,
}

impl Pull<'_> {
    /// None if the chain has a function that cannot be inlined.
    fn next(&mut self, front: &mut Front, iterator: Value) -> Option<Output> {
        let kind @ &Kind::Iterator(stage) = self.shape.next()? else { return None };
        let object = front.object(iterator, kind);
        let [first, second] = [0, 1].map(|field| front.get(object, field));
        let advance = |front: &mut Front, amount: i64| {
            let count = front.binary(BinaryOp::Add, second, amount);
            front.set_progress(object, 1, count);
        };
        Some(match stage {
            Stage::Range => {
                let inclusive = front.get(object, 2);
                let [next, inclusive, has_more] = step_range(front, first, second, inclusive);
                self.end_unless(front, Cond::Eq, has_more, true);
                front.set_progress(object, 0, next);
                front.set_progress(object, 2, inclusive);
                let value = front.ir.convert(Conversion::Signed, first, Repr::I64);
                Output::One(front.boxed(INT, value))
            }
            Stage::List | Stage::Tuple => {
                let end = front.get(object, 2);
                self.end_unless(front, Cond::Lt, second, end);
                advance(front, 1);
                let kind = if stage == Stage::List { Kind::List } else { Kind::Tuple };
                let sequence = array(front, first, &kind);
                Output::One(front.element(sequence, second))
            }
            Stage::Enumerate => {
                advance(front, 1);
                Output::Pair(front.boxed(INT, second), self.next(front, first)?.collect(front))
            }
            Stage::Take => {
                self.end_unless(front, Cond::Ne, second, 0_i64);
                advance(front, -1);
                self.next(front, first)?
            }
            Stage::Zip => {
                let first = self.next(front, first)?.collect(front);
                Output::Pair(first, self.next(front, second)?.collect(front))
            }
            Stage::Each => {
                let output = self.next(front, first)?;
                Output::One(apply(front, second, self.shape.next()?, output)?)
            }
            Stage::Keep => front.repeat(|front| {
                let output = self.next(front, first)?;
                let verdict = apply(front, second, self.shape.next()?, output)?;
                let verdict = front.require(verdict, Type::any(BOOL));
                Some((output, front.ir.unbox(BOOL, verdict)))
            })?,
            Stage::Skip => front.repeat(|front| {
                let remaining = front.get(object, 1);
                let at_least_one = front.binary(BinaryOp::Max, remaining, 1_i64);
                let fewer = front.binary(BinaryOp::Sub, at_least_one, 1_i64);
                front.set_progress(object, 1, fewer);
                Some((self.next(front, first)?, front.compare(Cond::Eq, remaining, 0_i64)))
            })?,
        })
    }

    fn end_unless(&self, front: &mut Front, cond: Cond, left: Value, right: impl Input) {
        if !self.is_loop {
            return front.guard(cond, left, right);
        }
        let has_more = front.compare(cond, left, right);
        front.jump_if(has_more, false);
    }
}

/// A range's next start, whether it is then still inclusive, and whether it had an element.
fn step_range(front: &mut Front, start: Value, end: Value, inclusive: Value) -> [Value; 3] {
    let is_ascending = front.compare(Cond::Lt, start, end);
    front.choose_all(is_ascending, |front, is_ascending| {
        let next = front.binary(BinaryOp::Add, start, if is_ascending { 1_i32 } else { -1 });
        if is_ascending {
            return [next, inclusive, front.ir.constant(true)];
        }
        let descends = front.compare(Cond::Gt, start, end);
        let [rest, has_more] =
            [BinaryOp::And, BinaryOp::Or].map(|op| front.binary(op, inclusive, descends));
        [front.ir.select(descends, next, start), rest, has_more]
    })
}
