//! A new table that is returned to a light call travels as its parts, and the caller builds it again.
//! It is virtual on both sides.
//!
//! A function has one [`Record`], guessed from the first new table that it is seen to return. Whether a
//! returned table is one is known only after the passes, so the lowering decides that from its recipe.

use std::rc::Rc;

use unheap::ir::{
    self, Cond, Const, FrameData, NewInst, Op, Resume, Slot, SlotAccess, SlotSet, StateData, Type,
    Value,
};
use unheap_jit::Reason;

use super::Translator;
use super::activation::Top;
use super::tables::present;
use crate::bytecode::Count;
use crate::declarations::{Operation, reference};
use crate::language::Function;
use crate::record::Record;
use crate::vm::{raw, tag};

/// The most parts of a record.
const PART_LIMIT: usize = 12;

impl Translator<'_> {
    /// The shape that the new table in a slot seems to have, if it could be a record.
    pub(super) fn guess_record(&mut self, slot: usize) -> Option<Record> {
        let ([hash_size, capacity, length], keys) =
            self.histories.shape(self.hints.of_slot(slot))?;
        let record = Record { hash_size, length, keys, owners: self.functions.clone() };
        (capacity == length && record.part_count() <= PART_LIMIT).then_some(record)
    }

    /// Makes the unit depend on a record's keys. False if they may have been freed.
    pub(super) fn keep_keys(&mut self, record: &Record) -> bool {
        let (functions, thread) = (self.context.functions, self.context.thread);
        let is_alive = |&id| functions.get(id).is_some_and(|it| !thread.is_dead(it.proto()));
        let are_alive = record.owners.iter().all(is_alive);
        record.owners.iter().filter(|_| are_alive).for_each(|&id| self.include(id));
        are_alive
    }

    fn usable_record(&mut self, function: &Function) -> Option<Rc<Record>> {
        function.returned_record().filter(|it| self.keep_keys(it)).cloned()
    }

    /// The record that a light call of this function should ask for.
    pub(super) fn record_from(&mut self, callee: &Function, wanted: Count) -> Option<Rc<Record>> {
        let seen = self.site().result;
        let is_wanted = wanted.is_none() || wanted == Some(1) && seen.contains(tag::TABLE);
        self.usable_record(callee).filter(|_| is_wanted)
    }

    /// Emits a return of the one result, in slot 0, as its parts. Translation goes on in the block for when
    /// it is not the function's record, or the caller has not asked for one.
    pub(super) fn offer_record(&mut self) {
        let function = self.entry_function.and_then(|id| self.context.functions.get(id));
        let (Some(function), Some(guess)) = (function, self.guess_record(0)) else { return };
        function.adopt_record(guess);
        if !self.context.is_native || self.step_counts.light < self.steps.len() {
            return;
        }
        let Some(record) = self.usable_record(function) else { return };
        let (value, frequency, whole) = (self.get_slot(0), self.frequency(), self.builder.block());
        self.builder.set_frequency(whole, frequency / 10.0);
        let expect = |this: &mut Self, holds: Value| {
            let next = this.builder.block();
            this.builder.set_frequency(next, frequency);
            this.builder.branch(holds, next, whole);
            this.builder.switch_to(next);
        };

        let is_wanted = self.host_value(Operation::WantsRecord, &[]);
        expect(self, is_wanted);
        let (table, parts) = self.take_apart(&record, value, expect);
        // The parts leak here, so a table that one of them reaches does not stay virtual.
        self.put_slots(0, &parts, None);
        let values = [table.into()];
        let frame = FrameData::new(0).with_resume(Resume::after(None, None)).with_values(&values);
        let frame = self.builder.edit(|editor| editor.add_frame(frame));
        let is_record = self.test_record(&record, frame, &SlotSet::range(0..parts.len()));
        expect(self, is_record);
        let status = self.builder.constant(raw::status::RECORD);
        self.builder.ret(&[status]);
        self.builder.switch_to(whole);
        self.put_slot(0, value);
    }

    /// Gives a table as a `ref`, and its parts. `expect` must guard or branch on the condition that it gets.
    pub(super) fn take_apart(
        &mut self,
        record: &Record,
        value: Value,
        expect: impl Fn(&mut Self, Value),
    ) -> (Value, Vec<Value>) {
        let is_table = self.is(value, tag::TABLE);
        expect(self, is_table);
        let table = self.builder.assume(value, Type::any(tag::TABLE));
        let table = self.builder.unbox(tag::TABLE, table);
        let length = self.array_size(table);
        let has_length = self.compare_with(Cond::Eq, length, record.length as i64);
        expect(self, has_length);
        (table, self.parts_of(record, table))
    }

    /// Loads the parts of a table, which must have at least as many elements as the record.
    pub(super) fn parts_of(&mut self, record: &Record, table: Value) -> Vec<Value> {
        let (fields, mut parts) = (self.declarations.fields, Vec::new());
        for index in 0..record.length {
            let index = self.integer(index as i64);
            parts.push(self.builder.load_element(table, fields.elements, index));
        }
        for &key in &record.keys {
            let field = self.key(key);
            parts.push(self.builder.load(table, field));
        }
        let metatable = self.builder.load(table, fields.metatable);
        let has_metatable = self.is(metatable, tag::TABLE);
        let boxed = |this: &mut Self| {
            let metatable = this.builder.assume(metatable, reference(tag::TABLE));
            this.builder.boxed(tag::TABLE, metatable)
        };
        parts.push(self.either(has_metatable, boxed, |this| this.builder.constant(tag::NIL)));
        parts
    }

    /// A new table with these parts, as a `ref` and boxed.
    pub(super) fn put_together(&mut self, record: &Record, parts: &[Value]) -> (Value, Value) {
        let (table, boxed) = self.table([record.hash_size, record.length, record.length]);
        self.hints.attach(table, self.hints.of(boxed));
        let (elements, rest) = parts.split_at(record.length);
        self.store_elements(table, 0, elements);
        for (&key, &value) in record.keys.iter().zip(rest) {
            let (field, value) = (self.key(key), self.builder.assume(value, Type::any(present())));
            self.builder.add_field(table, field, value);
            self.extend_history(table, Some(key));
        }
        let metatable = rest[record.keys.len()];
        let has_metatable = self.is(metatable, tag::TABLE);
        let unboxed = |this: &mut Self| {
            let metatable = this.builder.assume(metatable, Type::any(tag::TABLE));
            this.builder.unbox(tag::TABLE, metatable)
        };
        let metatable =
            self.either(has_metatable, unboxed, |this| this.builder.constant(Const::Null));
        let metatable = self.builder.assume(metatable, reference(tag::TABLE).or_null());
        self.builder.store(table, self.declarations.fields.metatable, metatable);
        (table, boxed)
    }

    /// Whether the frame's first value is such a record, once the slots `reads` have leaked.
    pub(super) fn test_record(
        &mut self,
        record: &Rc<Record>,
        frame: ir::Frame,
        reads: &SlotSet,
    ) -> Value {
        let index = self.integer(self.records.len() as i64);
        self.records.push(Rc::clone(record));
        self.ask_lowering(Operation::IsRecord, &[index], frame, reads)
    }

    /// Emits an operation that the lowering answers from the recipes of the frame's tables. Its frame state
    /// exists only so that the passes write those recipes, and is never an exit.
    pub(super) fn ask_lowering(
        &mut self,
        question: Operation,
        args: &[Value],
        frame: ir::Frame,
        reads: &SlotSet,
    ) -> Value {
        let access = SlotAccess::none().with_reads(reads.clone());
        let (state, access) = self.builder.edit(|editor| {
            (editor.add_state(StateData::new(frame)), editor.add_slot_override(access))
        });
        let test = Op::Host(question.host_op(), Some(access));
        self.builder.emit_value(NewInst::new(test, args).with_state(state))
    }

    /// After a light call that asked for a record and gave `status`. `finish` ends each path, with the
    /// result in slot `first`. Any other table exits, since a merge with it would keep this one real.
    pub(super) fn take_record(
        &mut self,
        record: &Record,
        status: Value,
        first: usize,
        top: Top,
        finish: impl Fn(&mut Self, Top),
    ) {
        let is_record = self.compare_with(Cond::Eq, status, raw::status::RECORD);
        let (frequency, others) = (self.frequency(), self.site().result - tag::TABLE);
        let whole = self.fork(is_record);
        self.builder.set_frequency(self.builder.current_block(), frequency);
        let parts = self.get_slots(first..first + record.part_count());
        self.extent = self.extent.max(first + parts.len());
        let (_, boxed) = self.put_together(record, &parts);
        self.put_slot(first, boxed);
        finish(self, if top == Top::Dynamic { Top::Known(first + 1) } else { top });

        self.builder.switch_to(whole);
        let before = std::mem::replace(&mut self.frame.top, top);
        let state = self.exit_state(Reason::Speculation, self.frame.next(), self.frame.pc);
        self.frame.top = before;
        if others.is_empty() {
            self.builder.set_frequency(whole, 0.0);
            self.builder.exit(state);
            return;
        }
        self.builder.guard_stack(Slot::from_index(first), Type::any(others), state);
        finish(self, top);
    }
}
