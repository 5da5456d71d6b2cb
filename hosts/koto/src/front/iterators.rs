//! Koto's iterators as objects, and their `next` as code.
//!
//! A `next` is restartable: the functions of a chain are inlined only while they have no effects, and a guard
//! in one exits to before the `IterNext`. So the iterators' own frames never need rebuilding.

use std::slice::Iter;

use unheap::ir::{BinaryOp, Cond, Conversion, Repr, Type, Value};
use unheap_jit::registers::{Input, Object};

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

/// `IterNext`. Unless it is that of a loop, it unpacks, and the iterator is not expected to end.
pub fn next(front: &mut Front, is_loop: bool) -> Option<()> {
    if let Some((start, values)) = temporary(front).filter(|it| !is_loop && !it.1.is_empty()) {
        let rest = temporary_tuple(front, start + 1, values.len() as u8 - 1);
        front.define(&[rest, values[0]]);
        return Some(());
    }
    let (shape, iterator, null) =
        (front.record().shape(0)?.clone(), front.operand(0), front.null());
    let mut pull = Pull { shape: shape.iter(), stores: Vec::new(), is_loop, changed: Vec::new() };
    front.note_effect(Some(iterator));
    let output = front.restartable(|front| {
        front.define(&[iterator, null, null, null]);
        pull.next(front, iterator)
    })?;
    commit(front, &pull.stores);
    let written = match (output, &front.usage().writes[..]) {
        (Output::Pair(first, second), &[_, _, start, _]) => {
            vec![iterator, temporary_tuple(front, start as u8, 2), first, second]
        }
        _ => vec![iterator, output.collect(front)],
    };
    front.define(&written);
    Some(())
}

/// An object, a field and its new value.
type Store = (Object, usize, Value);

fn commit(front: &mut Front, stores: &[Store]) {
    stores.iter().for_each(|&(object, field, value)| front.set_progress(object, field, value));
}

/// One `next` of a chain.
struct Pull<'a> {
    shape: Iter<'a, Kind>,
    /// The changes to the iterators. They wait until no guard can restart the instruction.
    stores: Vec<Store>,
    is_loop: bool,
    /// The iterators that change, since one that is met twice would miss a change that waits.
    changed: Vec<(Stage, Value)>,
}

impl Pull<'_> {
    /// None if the chain has a function that cannot be inlined.
    fn next(&mut self, front: &mut Front, iterator: Value) -> Option<Output> {
        let kind @ &Kind::Iterator(stage) = self.shape.next()? else { return None };
        let object = front.object(iterator, kind);
        let count = if let Stage::Range | Stage::List | Stage::Tuple = stage { 3 } else { 2 };
        let loaded = Vec::from_iter((0..count).map(|field| front.get(object, field)));
        let others = self.changed.iter().filter(|it| it.0 == stage);
        others.for_each(|&(_, other)| front.guard(Cond::Ne, object.reference(), other));
        self.changed.push((stage, object.reference()));
        let advanced =
            |front: &mut Front, count, by: i64| (object, 1, front.binary(BinaryOp::Add, count, by));
        Some(match (stage, &loaded[..]) {
            (Stage::Range, &[start, end, inclusive]) => {
                let [next, rest, has_more] = step_range(front, start, end, inclusive);
                self.end_unless(front, Cond::Eq, has_more, true);
                self.stores.extend([(object, 0, next), (object, 2, rest)]);
                let value = front.ir.convert(Conversion::Signed, start, Repr::I64);
                Output::One(front.boxed(INT, value))
            }
            (Stage::List | Stage::Tuple, &[sequence, index, end]) => {
                self.end_unless(front, Cond::Lt, index, end);
                self.stores.push(advanced(front, index, 1));
                let kind = if stage == Stage::List { Kind::List } else { Kind::Tuple };
                let sequence = array(front, sequence, &kind);
                Output::One(front.element(sequence, index))
            }
            (Stage::Enumerate, &[source, index]) => {
                self.stores.push(advanced(front, index, 1));
                Output::Pair(front.boxed(INT, index), self.next(front, source)?.collect(front))
            }
            (Stage::Take, &[source, remaining]) => {
                self.end_unless(front, Cond::Ne, remaining, 0_i64);
                self.stores.push(advanced(front, remaining, -1));
                self.next(front, source)?
            }
            (Stage::Zip, &[first, second]) => {
                let first = self.next(front, first)?.collect(front);
                Output::Pair(first, self.next(front, second)?.collect(front))
            }
            (Stage::Each, &[source, function]) => {
                let output = self.next(front, source)?;
                Output::One(apply(front, function, self.shape.next()?, output)?)
            }
            (Stage::Keep, &[source, predicate]) => {
                self.until(front, source, |front, pull, output| {
                    let verdict = apply(front, predicate, pull.shape.next()?, output)?;
                    let verdict = front.require(verdict, Type::any(BOOL));
                    Some((front.ir.unbox(BOOL, verdict), None))
                })?
            }
            (Stage::Skip, &[source, _]) => {
                self.stores.push((object, 1, front.ir.constant(0_i64)));
                self.until(front, source, |front, _, _| {
                    let remaining = front.get(object, 1);
                    Some((
                        front.compare(Cond::Eq, remaining, 0_i64),
                        Some(advanced(front, remaining, -1)),
                    ))
                })?
            }
            _ => unreachable!("these are the stages' fields"),
        })
    }

    fn end_unless(&self, front: &mut Front, cond: Cond, left: Value, right: impl Input) {
        if !self.is_loop {
            return front.guard(cond, left, right);
        }
        let has_more = front.compare(cond, left, right);
        front.when(has_more, false, |front| {
            commit(front, &self.stores);
            front.jump();
        });
    }

    /// Pulls until `judge` accepts an output. It may also give a store to make for each that it rejects.
    fn until(
        &mut self,
        front: &mut Front,
        source: Value,
        judge: impl FnOnce(&mut Front, &mut Self, Output) -> Option<(Value, Option<Store>)>,
    ) -> Option<Output> {
        let (again, waiting) = (front.ir.block(), self.stores.len());
        front.ir.jump(again, &[]);
        front.ir.switch_to(again);
        let output = self.next(front, source)?;
        let (is_accepted, store) = judge(front, self, output)?;
        front.when(is_accepted, false, |front| {
            commit(front, &[&self.stores[waiting..], store.as_slice()].concat());
            front.ir.jump(again, &[]);
        });
        Some(output)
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
