//! Koto's iterators as objects, and their `next` as code.

use std::rc::Rc;
use std::slice::Iter;

use koto_runtime::hook::RegisterSlice;
use koto_runtime::prelude::*;
use unheap::ir::{BinaryOp, Block, Cond, Const, Conversion, Field, Repr, Type, Value};

use super::{Front, Restart};
use crate::objects::{Kind, Point, Stage};
use crate::values::*;

#[derive(Clone, Copy)]
pub(super) enum Output {
    One(Value),
    Pair(Value, Value),
}

/// An object, a field and its new value.
type Store = (Value, Field, Value);

/// One `next` of a chain.
struct Pull<'a> {
    shape: Iter<'a, Kind>,
    /// The changes to the iterators. They wait until no guard can restart the instruction.
    stores: Vec<Store>,
    /// The blocks in which the chain has ended, or none if it is not expected to.
    ends: Option<Vec<(Block, ())>>,
    /// The iterators that change, since one that is met twice would miss a change that waits.
    changed: Vec<(Stage, Value)>,
}

impl Front<'_> {
    /// An iterator over an operand.
    pub(super) fn iterator(&mut self, position: usize) -> Option<Value> {
        let (source, tag) = (self.operand(position), self.tags(position).single()?);
        let (stage, required, values) = match tag {
            ITERATOR => return Some(self.typed(position, ITERATOR)),
            RANGE => {
                let (range, fields) = self.object(source, &Kind::Range);
                (
                    Stage::Range,
                    vec![],
                    fields.into_iter().map(|it| self.ir.load(range, it)).collect(),
                )
            }
            _ => {
                let (stage, end) =
                    (if tag == LIST { Stage::List } else { Stage::Tuple }, self.size(position)?);
                (tag != TEMPORARY).then_some((
                    stage,
                    vec![self.typed(position, tag)],
                    vec![self.ir.constant(0_i64), end],
                ))?
            }
        };
        Some(self.new_iterator(stage, &required, &values))
    }

    /// `values` are those of the fields after the required ones.
    fn new_iterator(&mut self, stage: Stage, required: &[Value], values: &[Value]) -> Value {
        let made = self.new_object(&Kind::Iterator(stage), required);
        let (object, fields) = self.object(made, &Kind::Iterator(stage));
        fields[required.len()..]
            .iter()
            .zip(values)
            .for_each(|(&field, &value)| _ = self.ir.store(object, field, value));
        // Pulling from it changes its sources, so it is only as fresh as they are.
        let sources: Vec<_> =
            required.iter().filter(|&&it| self.certain_tags(it) == ITERATOR.into()).collect();
        if let Some(restart) = self
            .restart
            .as_mut()
            .filter(|it| !sources.iter().all(|source| it.fresh.contains(source)))
        {
            restart.fresh.remove(&made);
        }
        made
    }

    pub(super) fn adaptor(&mut self, name: &str, receiver: usize, rest: &[usize]) -> Option<Value> {
        let (stage, mut required, values) = match (name, rest) {
            ("iter", []) => return self.iterator(receiver),
            ("enumerate", []) => (Stage::Enumerate, vec![], vec![]),
            ("zip", &[other]) => (Stage::Zip, vec![self.iterator(other)?], vec![]),
            ("take" | "skip", &[count]) if self.expects(count, INT) => {
                let count = self.payload(count, INT);
                self.guard(Cond::Ge, count, 0_i64);
                (if name == "take" { Stage::Take } else { Stage::Skip }, vec![], vec![count])
            }
            ("each" | "keep", &[function]) => {
                let (function, prototype, pc) =
                    (self.callable(function)?, self.frame.prototype.clone(), self.frame.pc);
                self.unit.points.push(Rc::new(Point {
                    prototype,
                    pc,
                    registers: vec![],
                    exit: None,
                }));
                (
                    if name == "each" { Stage::Each } else { Stage::Keep },
                    vec![function, self.last_point()],
                    vec![],
                )
            }
            _ => return None,
        };
        required.insert(0, self.iterator(receiver)?);
        Some(self.new_iterator(stage, &required, &values))
    }

    pub(super) fn collect(&mut self, output: Output) -> Value {
        match output {
            Output::One(value) => value,
            Output::Pair(first, second) => self.new_tuple(&[first, second]),
        }
    }

    /// `IterNext`. Unless it is that of a loop, it unpacks, and the iterator is not expected to end.
    pub(super) fn next(&mut self, is_temporary: bool, is_loop: bool) -> Option<()> {
        let (facts, iterator, null) =
            (self.facts().clone(), self.operand(0), self.constant(KValue::Null)?);
        if let Some(values) = self.temporary().filter(|values| !is_loop && !values.is_empty()) {
            let &KValue::TemporaryTuple(RegisterSlice { start, count }) =
                self.known.get(&self.operand(0))?
            else {
                return None;
            };
            let rest = self.constant(KValue::TemporaryTuple(RegisterSlice {
                start: start + 1,
                count: count - 1,
            }))?;
            facts
                .writes
                .iter()
                .zip([rest, values[0]])
                .for_each(|(&at, value)| self.frame.registers[at] = value);
            return Some(());
        }
        let (prototype, pc) = (self.frame.prototype.clone(), self.frame.pc);
        let is_refused =
            self.frame.record.is_generic() || self.refused.contains(&(Rc::as_ptr(&prototype), pc));
        let shape = self.frame.record.first()?.shape.single().filter(|_| !is_refused)?.clone();

        let (is_outermost, registers) = (self.restart.is_none(), self.frame.registers.clone());
        self.note_effect(Some(iterator));
        self.restart.get_or_insert(Restart { prototype, pc, registers, fresh: Default::default() });
        let mut pull = Pull {
            shape: shape.iter(),
            stores: Vec::new(),
            ends: is_loop.then(Vec::new),
            changed: Vec::new(),
        };
        let output = self.pull(iterator, &mut pull);
        if output.is_none() {
            self.note_effect(None);
        }
        self.restart.take_if(|_| is_outermost);
        self.commit(&pull.stores);

        let (block, is_reached) = (self.ir.current_block(), self.is_reached);
        facts.writes[1..].iter().for_each(|&at| self.frame.registers[at] = null);
        for (end, ()) in pull.ends.into_iter().flatten() {
            self.resume_at(end, true);
            self.go_to(facts.successors[0]);
        }
        self.resume_at(block, is_reached);
        let values = match (output.unwrap_or(Output::One(null)), &facts.writes[1..]) {
            (Output::Pair(first, second), &[_, start, _]) if is_temporary => {
                vec![
                    self.constant(KValue::TemporaryTuple(RegisterSlice {
                        start: start as u8,
                        count: 2,
                    }))?,
                    first,
                    second,
                ]
            }
            (output, _) => vec![self.collect(output)],
        };
        facts.writes[1..]
            .iter()
            .zip(values)
            .for_each(|(&at, value)| self.frame.registers[at] = value);
        Some(())
    }

    fn commit(&mut self, stores: &[Store]) {
        stores.iter().for_each(|&(object, field, value)| _ = self.ir.store(object, field, value));
    }

    fn end_unless(&mut self, condition: Value, pull: &mut Pull) {
        let Some(ends) = &mut pull.ends else { return self.guard(Cond::Eq, condition, true) };
        self.when(condition, false, |this| {
            this.commit(&pull.stores);
            ends.extend(this.leave_block(()));
        });
    }

    fn add(&mut self, value: Value, amount: impl Into<Const>) -> Value {
        let amount = self.ir.constant(amount);
        self.ir.binary(BinaryOp::Add, value, amount)
    }

    /// Pulls until `judge` accepts an output. It may also give a store to make for each that it rejects.
    fn pull_until(
        &mut self,
        source: Value,
        pull: &mut Pull,
        judge: impl FnOnce(&mut Self, &mut Pull, Output) -> Option<(Value, Option<Store>)>,
    ) -> Option<Output> {
        let (again, waiting) = (self.ir.block(), pull.stores.len());
        self.ir.jump(again, &[]);
        self.resume_at(again, self.is_reached);
        let output = self.pull(source, pull)?;
        let (is_accepted, store) = judge(self, pull, output)?;
        self.when(is_accepted, false, |this| {
            this.commit(&pull.stores[waiting..]);
            this.commit(store.as_slice());
            this.ir.jump(again, &[]);
        });
        Some(output)
    }

    /// None if the chain has a function that cannot be inlined.
    fn pull(&mut self, iterator: Value, pull: &mut Pull) -> Option<Output> {
        let kind @ &Kind::Iterator(stage) = pull.shape.next()? else { return None };
        let (object, fields) = self.object(iterator, kind);
        let count = if let Stage::Each | Stage::Keep = stage { 2 } else { fields.len() };
        let loaded: Vec<_> =
            fields[..count].iter().map(|&field| self.ir.load(object, field)).collect();
        for &(_, other) in pull.changed.iter().filter(|it| it.0 == stage) {
            let (is_other, state) = (self.ir.compare(Cond::Ne, object, other), self.guard_state());
            self.ir.guard(is_other, state);
        }
        pull.changed.push((stage, object));
        Some(match (stage, &loaded[..]) {
            (Stage::Range, &[start, end, inclusive]) => {
                let is_ascending = self.ir.compare(Cond::Lt, start, end);
                let [next, rest, has_more] = self.choose(is_ascending, |this, is_ascending| {
                    if is_ascending {
                        return [this.add(start, 1_i32), inclusive, this.ir.constant(true)];
                    }
                    let (descends, lower) =
                        (this.ir.compare(Cond::Gt, start, end), this.add(start, -1_i32));
                    let [rest, has_more] = [BinaryOp::And, BinaryOp::Or]
                        .map(|op| this.ir.binary(op, inclusive, descends));
                    [this.ir.select(descends, lower, start), rest, has_more]
                });
                self.end_unless(has_more, pull);
                pull.stores.extend([(object, fields[0], next), (object, fields[2], rest)]);
                let value = self.ir.convert(Conversion::Signed, start, Repr::I64);
                Output::One(self.ir.boxed(INT, value))
            }
            (Stage::List | Stage::Tuple, &[sequence, index, end]) => {
                let has_more = self.ir.compare(Cond::Lt, index, end);
                self.end_unless(has_more, pull);
                pull.stores.push((object, fields[1], self.add(index, 1_i64)));
                let sequence = self
                    .array(sequence, if stage == Stage::List { &Kind::List } else { &Kind::Tuple });
                Output::One(self.element(sequence, index))
            }
            (Stage::Enumerate, &[source, index]) => {
                pull.stores.push((object, fields[1], self.add(index, 1_i64)));
                let output = self.pull(source, pull)?;
                Output::Pair(self.ir.boxed(INT, index), self.collect(output))
            }
            (Stage::Take, &[source, remaining]) => {
                let zero = self.ir.constant(0_i64);
                let has_more = self.ir.compare(Cond::Ne, remaining, zero);
                self.end_unless(has_more, pull);
                pull.stores.push((object, fields[1], self.add(remaining, -1_i64)));
                self.pull(source, pull)?
            }
            (Stage::Zip, &[first, second]) => {
                let first = self.pull(first, pull).map(|output| self.collect(output))?;
                Output::Pair(first, self.pull(second, pull).map(|output| self.collect(output))?)
            }
            (Stage::Each, &[source, function]) => {
                let output = self.pull(source, pull)?;
                Output::One(self.apply(function, pull.shape.next()?, output)?)
            }
            (Stage::Keep, &[source, predicate]) => {
                self.pull_until(source, pull, |this, pull, output| {
                    let verdict = this.apply(predicate, pull.shape.next()?, output)?;
                    let verdict = this.require(verdict, Type::any(BOOL));
                    Some((this.ir.unbox(BOOL, verdict), None))
                })?
            }
            (Stage::Skip, &[source, _]) => {
                let zero = self.ir.constant(0_i64);
                pull.stores.push((object, fields[1], zero));
                self.pull_until(source, pull, |this, _, _| {
                    let remaining = this.ir.load(object, fields[1]);
                    let store = (object, fields[1], this.add(remaining, -1_i64));
                    Some((this.ir.compare(Cond::Eq, remaining, zero), Some(store)))
                })?
            }
            _ => unreachable!("these are the stages' fields"),
        })
    }
}
