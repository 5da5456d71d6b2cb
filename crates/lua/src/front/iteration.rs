//! The iterators of `ipairs` and `pairs`.
//!
//! The order of `pairs` follows from the order in which a table got its keys. A unit that walks a
//! table of its own making therefore numbers the *histories* that its tables are expected to have,
//! and keeps that number in a field which only a virtual table has. Where the number is the expected
//! one, the order is known, and `next` is a few loads of fields.

use std::rc::Rc;

use unheap::ir::{BinaryOp, Block, Cond, Type, Value};

use super::Translator;
use super::builtins::Call;
use super::hints::Fresh;
use super::tables::present;
use crate::bytecode::Op;
use crate::declarations::Operation;
use crate::profile::Cases;
use crate::vm::{self, tag};

/// The most keys of a table that is walked by its fields.
const KEY_LIMIT: usize = 12;

/// How a table that the unit makes is expected to have come about, so far.
#[derive(Clone)]
struct History {
    table: Rc<Fresh>,
    /// Not 0, which stands for any other history.
    number: i64,
    /// Its hash size, capacity and length.
    sizes: [usize; 3],
    keys: Vec<vm::Value>,
}

#[derive(Default)]
pub(super) struct Histories {
    /// Whether the code stores the numbers. It does once an earlier translation has met a walk of a new table.
    are_kept: bool,
    expected: Vec<History>,
    last_number: i64,
    /// How many of the tables were made before the last step, which has probably made them real.
    before_step: usize,
}

impl Histories {
    pub(super) fn new(are_kept: bool) -> Self {
        Self { are_kept, ..Self::default() }
    }

    /// The sizes that a new table was made with, and the keys that it seems to have got.
    pub(super) fn shape(
        &mut self,
        table: Option<Rc<Fresh>>,
    ) -> Option<([usize; 3], Vec<vm::Value>)> {
        self.of(table).map(|history| (history.sizes, history.keys.clone()))
    }

    pub(super) fn note_step(&mut self) {
        self.before_step = self.expected.len();
    }

    pub(super) fn is_since_last_step(&self, table: Option<Rc<Fresh>>) -> bool {
        let recent = &self.expected[self.before_step..];
        table.is_some_and(|table| recent.iter().any(|it| Rc::ptr_eq(&it.table, &table)))
    }

    fn of(&mut self, table: Option<Rc<Fresh>>) -> Option<&mut History> {
        let table = table?;
        self.expected.iter_mut().rfind(|history| Rc::ptr_eq(&history.table, &table))
    }
}

impl Translator<'_> {
    /// Starts the history of a table that has just been made with these sizes.
    pub(super) fn start_history(&mut self, table: Value, boxed: Value, sizes: [usize; 3]) {
        self.histories.last_number += 1;
        let number = self.histories.last_number;
        let history = |table| History { table, number, sizes, keys: vec![] };
        self.histories.expected.extend(self.hints.of(boxed).map(history));
        if self.histories.are_kept {
            let number = self.integer(number);
            self.builder.store(table, self.declarations.fields.history, number);
        }
    }

    /// Call this whenever a field is added to a table. Without a `key`, the table's order is no longer known.
    pub(super) fn extend_history(&mut self, table: Value, key: Option<vm::Value>) {
        self.histories.last_number += 1;
        let next = self.histories.last_number;
        let previous = self.histories.of(self.hints.of(table)).zip(key).map(|(history, key)| {
            history.keys.push(key);
            std::mem::replace(&mut history.number, next)
        });
        if !self.histories.are_kept {
            return;
        }
        let mut number = self.integer(0);
        if let Some(previous) = previous {
            let (is_expected, next) = (self.has_history(table, previous), self.integer(next));
            number = self.builder.select(is_expected, next, number);
        }
        self.builder.store(table, self.declarations.fields.history, number);
    }

    fn has_history(&mut self, table: Value, number: i64) -> Value {
        let actual = self.builder.load(table, self.declarations.fields.history);
        self.compare_with(Cond::Eq, actual, number)
    }

    /// The history of a list or a record that a `for` loop walks, if it is likely to be virtual.
    fn walked_history(&mut self, table: Value) -> Option<History> {
        let op = self.frame.function.code()[self.frame.pc].op;
        let history = self.histories.of(self.hints.of(table))?.clone();
        let is_simple = match history.sizes {
            [_, _, 0] => (1..=KEY_LIMIT).contains(&history.keys.len()),
            [hash_size, ..] => hash_size == 0 && history.keys.is_empty(),
        };
        if !is_simple || !matches!(op, Op::IterateCall { .. }) {
            return None;
        }
        self.table_use.note_walk();
        self.histories.are_kept.then_some(history)
    }

    pub(super) fn ipairs_step(&mut self, call: &Call) {
        let table = self.unbox(call.values[1], tag::TABLE);
        let index = self.unbox(call.values[2], tag::INTEGER);
        let is_element = self.compare_with(Cond::ULt, index, i64::MAX);
        self.guard(is_element);
        let (size, nil) = (self.array_size(table), self.builder.constant(tag::NIL));
        let is_inside = self.builder.compare(Cond::ULt, index, size);
        let frequency = self.frequency();
        let outside = self.fork(is_inside);
        let value = self.element(table, index);
        let (value, missing) = self.case_of(value, tag::all() - tag::NIL, false);
        self.builder.set_frequency(self.builder.current_block(), frequency);
        let key = self.with_constant(BinaryOp::Add, index, 1);
        let key = self.builder.boxed(tag::INTEGER, key);
        self.give(call, &[key, value]);

        self.next_case(missing);
        self.note_read_past_end(table, index);
        self.builder.jump(outside, &[]);
        self.builder.switch_to(outside);
        self.builder.set_frequency(outside, frequency / 8.0);
        let metatable = self.metatable(table);
        if self.site().chain[0].has(Cases::NO_HANDLER) {
            // An instance of a class is also asked for the element after its last.
            let key = self.with_constant(BinaryOp::Add, index, 1);
            let is_absent = self.host_value(Operation::InheritsNothing, &[metatable, key]);
            self.guard(is_absent);
        } else {
            self.require(metatable, tag::NIL);
        }
        self.give(call, &[nil]);
    }

    pub(super) fn next(&mut self, call: &Call) {
        let (table, nil) =
            (self.unbox(call.values[1], tag::TABLE), self.builder.constant(tag::NIL));
        let previous = call.values.get(2).copied().unwrap_or(nil);
        if let Some(history) = self.walked_history(call.values[1]) {
            let (is_expected, frequency) =
                (self.has_history(table, history.number), self.frequency());
            let otherwise = self.fork(is_expected);
            self.builder.set_frequency(self.builder.current_block(), frequency);
            self.builder.set_frequency(otherwise, frequency / 1000.0);
            match history.sizes {
                [hash_size, _, 0] => self.next_field(call, table, hash_size, &history.keys),
                [_, capacity, length] => self.next_element(call, table, length > capacity),
            }
            self.builder.switch_to(otherwise);
        }
        let results: Vec<Value> = self.host(Operation::Next, &[table, previous]).collect();
        self.guard(results[0]);
        if call.wanted.is_none() {
            let (_, rest) = self.case_of(results[1], tag::NIL, false);
            self.give(call, &[nil]);
            self.next_case(rest);
        }
        self.give(call, &results[1..]);
    }

    /// Gives the value under `key` if there is one, and otherwise goes to `rest` with `arguments`.
    fn give_if_present(
        &mut self,
        call: &Call,
        [key, value]: [Value; 2],
        rest: Block,
        arguments: &[Value],
    ) {
        let frequency = self.frequency();
        let (value, missing) = self.case_of(value, present(), false);
        self.builder.set_frequency(self.builder.current_block(), frequency);
        self.give(call, &[key, value]);
        self.next_case(missing);
        self.builder.set_frequency(self.builder.current_block(), frequency / 16.0);
        self.builder.jump(rest, arguments);
    }

    /// `next` for a record that has got these keys, and no others.
    fn next_field(&mut self, call: &Call, table: Value, hash_size: usize, keys: &[vm::Value]) {
        let keys = self.context.thread.order_of_keys(hash_size, keys);
        let (nil, share) =
            (self.builder.constant(tag::NIL), self.frequency() / (keys.len() + 1) as f32);
        let mut entries = Vec::new();
        for position in 0..=keys.len() {
            let before = position.checked_sub(1).map_or(nil, |before| self.constant(keys[before]));
            let is_next = self.builder.compare(Cond::Eq, call.values[2], before);
            let entry = self.builder.block();
            self.builder.set_frequency(entry, share);
            entries.push(entry);
            if position == keys.len() {
                self.guard(is_next);
                self.builder.jump(entry, &[]);
            } else {
                let rest = self.builder.block();
                self.builder.set_frequency(rest, share * (keys.len() - position) as f32);
                self.builder.branch(is_next, entry, rest);
                self.builder.switch_to(rest);
            }
        }
        for (position, &key) in keys.iter().enumerate() {
            self.builder.switch_to(entries[position]);
            let field = self.key(key);
            let entry = [self.constant(key), self.builder.load(table, field)];
            self.give_if_present(call, entry, entries[position + 1], &[]);
        }
        self.builder.switch_to(entries[keys.len()]);
        self.give(call, &[nil]);
    }

    /// `next` for a list with no other keys. One that `grows` has no holes, but room past its end.
    fn next_element(&mut self, call: &Call, table: Value, grows: bool) {
        let (previous, frequency) = (call.values[2], self.frequency());
        let size = if grows { self.filled(table) } else { self.array_size(table) };
        let is_first = self.is(previous, tag::NIL);
        let start = self.either(
            is_first,
            |this| this.integer(0),
            |this| {
                // Any other key is an error.
                let key = this.unbox(previous, tag::INTEGER);
                let (index, state) = (this.with_constant(BinaryOp::Sub, key, 1), this.state());
                this.builder.check_bounds(index, size, Some(state));
                key
            },
        );
        let search = self.builder.block();
        self.builder.set_frequency(search, frequency);
        self.builder.jump(search, &[start]);
        self.builder.switch_to(search);
        let index = self.builder.param(search, Type::I64);
        let is_inside = self.builder.compare(Cond::ULt, index, size);
        let end = self.fork(is_inside);
        let key = self.with_constant(BinaryOp::Add, index, 1);
        let entry = [self.builder.boxed(tag::INTEGER, key), self.element(table, index)];
        self.give_if_present(call, entry, search, &[key]);
        self.builder.switch_to(end);
        let nil = self.builder.constant(tag::NIL);
        self.give(call, &[nil]);
    }
}
