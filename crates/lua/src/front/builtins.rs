//! Library functions in line. A guard that fails leaves the real function to do the unusual.

use std::ops::Range;

use unheap::ir::{BinaryOp, Cond, TagSet, UnaryOp, Value};

use super::Translator;
use crate::bytecode::{Count, Op};
use crate::declarations::Operation;
use crate::leaves::{Leaf, PADDED_RESULTS, RESULT_LIMIT};
use crate::library::{Builtin, Name};
use crate::profile::{Cases, Site};
use crate::vm::{self, tag};

/// The call of a builtin, on the path that has established which it is.
pub(super) struct Call {
    pub(super) first: usize,
    pub(super) wanted: Count,
    /// The function, and then the arguments.
    pub(super) values: Vec<Value>,
    seen: [TagSet; 4],
}

/// The keys that a store takes as they are, with no error.
fn plain_keys() -> TagSet {
    tag::all() - tag::NIL - tag::FLOAT
}

fn type_names() -> [(TagSet, Name); 8] {
    [
        (tag::numbers(), Name::Number),
        (tag::TABLE.into(), Name::Table),
        (tag::strings(), Name::String),
        (tag::NIL.into(), Name::Nil),
        (tag::functions(), Name::Function),
        (TagSet::of(tag::FALSE) | tag::TRUE, Name::Boolean),
        (TagSet::of(tag::USERDATA) | tag::LIGHT_USERDATA, Name::Userdata),
        (tag::THREAD.into(), Name::Thread),
    ]
}

impl Translator<'_> {
    /// Whether the arguments that a call has had are the kind that its inline form or its leaf handles.
    pub(super) fn suits(&self, builtin: Builtin, site: &Site, count: usize) -> bool {
        let wants_many = self.wanted_results().is_some_and(|wanted| wanted > PADDED_RESULTS);
        let fits = |leaf: Leaf| !wants_many && leaf.suits(count, &site.operands[1..]);
        self.suits_inline(builtin, site, count) || builtin.leaf().is_some_and(fits)
    }

    /// How many results the call being translated takes, if that is fixed.
    fn wanted_results(&self) -> Count {
        match self.frame.function.code()[self.frame.pc].op {
            Op::Call { results, .. } => results,
            Op::IterateCall { results, .. } => Some(results),
            _ => None,
        }
    }

    fn suits_inline(&self, builtin: Builtin, site: &Site, count: usize) -> bool {
        let (any, table, integer) = (tag::all(), tag::TABLE.into(), tag::INTEGER.into());
        let (number, string) = (tag::numbers(), tag::strings());
        let takes = |least: usize, kinds: &[TagSet]| {
            let fits = |(kind, seen): (&TagSet, &TagSet)| !seen.is_empty() && seen.is_subset(*kind);
            (least..=kinds.len()).contains(&count)
                && kinds.iter().zip(&site.operands[1..]).take(count).all(fits)
        };
        match builtin {
            Builtin::Assert => count > 0,
            Builtin::Type => takes(1, &[any]),
            Builtin::Leaf(_) | Builtin::Pcall | Builtin::Xpcall => false,
            Builtin::GetMetatable | Builtin::Ipairs | Builtin::Pairs => takes(1, &[table]),
            Builtin::SetMetatable => takes(2, &[table, table]),
            Builtin::IpairsStep => takes(2, &[table, integer]),
            Builtin::Next => takes(1, &[table, any]),
            Builtin::RawEqual => takes(2, &[any, any]),
            Builtin::RawGet => takes(2, &[table, any]),
            Builtin::RawSet => takes(3, &[table, plain_keys(), any]),
            Builtin::Select => {
                let selector = site.operands[1].single();
                count > 0 && matches!(selector, Some(tag::SHORT_STRING | tag::INTEGER))
            }
            Builtin::Abs | Builtin::Ceil | Builtin::Floor | Builtin::Sqrt | Builtin::Float(_) => {
                takes(1, &[number])
            }
            Builtin::Max | Builtin::Min => takes(2, &[number, number]),
            Builtin::Random => count == 0,
            Builtin::Byte => {
                let is_few = matches!(self.wanted_results(), Some(1..=RESULT_LIMIT));
                takes(1, &[string, integer]) || is_few && takes(3, &[string, integer, integer])
            }
            Builtin::Len => takes(1, &[string]),
            Builtin::Sub => takes(2, &[string, integer, integer]),
            Builtin::Insert => takes(2, &[table, any]) && site.chain[0] == Cases::NO_METATABLE,
            Builtin::Pack => true,
            Builtin::Unpack => {
                let is_plain =
                    site.chain[0] == Cases::NO_METATABLE && !site.cases.has(Cases::OUTSIDE_ARRAY);
                let has_form = takes(1, &[table]) || takes(3, &[table, integer, integer]);
                has_form && is_plain && self.expected_count(site).is_some()
            }
        }
    }

    pub(super) fn builtin(&mut self, builtin: Builtin, slots: Range<usize>, wanted: Count) {
        let (first, seen) = (slots.start, self.site().operands);
        let call = &Call { first, wanted, values: self.get_slots(slots), seen };
        let arguments = &call.values[1..];
        if !self.suits_inline(builtin, &self.site(), arguments.len()) {
            return self.leaf(builtin.leaf().expect("the call suits"), call);
        }
        match builtin {
            Builtin::Leaf(_) | Builtin::Pcall | Builtin::Xpcall => {
                unreachable!("it has no inline form")
            }
            Builtin::Assert => {
                self.require(arguments[0], tag::all() - tag::falsy());
                self.give(call, arguments);
            }
            Builtin::Type => self.type_name(call),
            Builtin::GetMetatable => self.get_metatable(call),
            Builtin::SetMetatable => {
                self.set_metatable(arguments[0], arguments[1]);
                self.give(call, &arguments[..1]);
            }
            Builtin::Ipairs => {
                let zero = self.constant(vm::Value::integer(0));
                self.give_iterator(call, Builtin::IpairsStep, zero);
            }
            Builtin::Pairs => {
                let table = self.unbox(arguments[0], tag::TABLE);
                self.require_no_handler(table, Name::Pairs, self.site().chain[0]);
                let nil = self.builder.constant(tag::NIL);
                self.give_iterator(call, Builtin::Next, nil);
            }
            Builtin::IpairsStep => self.ipairs_step(call),
            Builtin::Next => self.next(call),
            Builtin::RawEqual => {
                let equal = self.host_value(Operation::RawEqual, arguments);
                let equal = self.boolean(equal);
                self.give(call, &[equal]);
            }
            Builtin::RawGet => {
                let table = self.unbox(arguments[0], tag::TABLE);
                let value = self.host_value(Operation::Get, &[table, arguments[1]]);
                self.keep_read(value);
                self.give(call, &[value]);
            }
            Builtin::RawSet => {
                let table = self.unbox(arguments[0], tag::TABLE);
                let key = self.require(arguments[1], plain_keys());
                self.set_in_real(Operation::Set, [table, key, arguments[2]]);
                self.give(call, &arguments[..1]);
            }
            Builtin::Select => self.select(call),
            Builtin::Abs | Builtin::Ceil | Builtin::Floor => self.round(builtin, call),
            Builtin::Max => self.extreme(call, [1, 2]),
            Builtin::Min => self.extreme(call, [2, 1]),
            Builtin::Sqrt => {
                let number = self.float(arguments[0], seen[1]);
                let root = self.builder.unary(UnaryOp::Sqrt, number);
                self.give_number(call, root);
            }
            Builtin::Float(index) => {
                let args = [self.integer(index.into()), self.float(arguments[0], seen[1])];
                let result = self.host_value(Operation::FloatFunction, &args);
                self.give_number(call, result);
            }
            Builtin::Random => {
                let generator = self.unbox(call.values[0], tag::C_CLOSURE);
                let random = self.host_value(Operation::Random, &[generator]);
                self.give_number(call, random);
            }
            Builtin::Len => {
                let (_, length) = self.string(arguments[0]);
                self.give_number(call, length);
            }
            Builtin::Byte if arguments.len() == 3 => self.bytes(call),
            Builtin::Byte => self.byte(call),
            Builtin::Sub => self.substring(call),
            Builtin::Pack => self.pack(call),
            Builtin::Unpack => self.unpack(call),
            Builtin::Insert => self.append(call),
        }
    }

    /// Ends the path with the call's results.
    pub(super) fn give(&mut self, call: &Call, results: &[Value]) {
        let top = self.put_slots(call.first, results, call.wanted);
        self.fall_through_with(top);
    }

    pub(super) fn give_number(&mut self, call: &Call, number: Value) {
        let is_float = self.builder.function().repr(number).is_float();
        let number = self.builder.boxed(if is_float { tag::FLOAT } else { tag::INTEGER }, number);
        self.give(call, &[number]);
    }

    fn give_iterator(&mut self, call: &Call, step: Builtin, control: Value) {
        let step = self.address(self.context.library.address(step));
        let step = self.builder.boxed(tag::C_FUNCTION, step);
        self.give(call, &[step, call.values[1], control]);
    }

    fn type_name(&mut self, call: &Call) {
        let mut unmet = call.seen[1];
        let is_seen = |kind: &(TagSet, Name)| !(kind.0 & call.seen[1]).is_empty();
        let kinds: Vec<_> = type_names().into_iter().filter(is_seen).collect();
        // A site with this many types is likely to meet more.
        if kinds.len() > 2 {
            let name = self.host_value(Operation::TypeName, &call.values[1..]);
            let name = self.builder.boxed(tag::SHORT_STRING, name);
            return self.give(call, &[name]);
        }
        for (tags, name) in kinds {
            unmet = unmet - tags;
            let (_, rest) = self.case_of(call.values[1], tags, unmet.is_empty());
            let name = self.constant(self.context.library.string(name));
            self.give(call, &[name]);
            self.next_case(rest);
        }
    }

    fn get_metatable(&mut self, call: &Call) {
        let table = self.unbox(call.values[1], tag::TABLE);
        let metatable = self.metatable(table);
        let (metatable, rest) = self.case_of(metatable, tag::TABLE, false);
        let shown = self.handler(metatable, Name::Metatable);
        self.require(shown, tag::NIL);
        let metatable = self.builder.boxed(tag::TABLE, metatable);
        self.give(call, &[metatable]);
        self.next_case(rest);
        let nil = self.builder.constant(tag::NIL);
        self.give(call, &[nil]);
    }

    fn pack(&mut self, call: &Call) {
        let values = &call.values[1..];
        let (table, boxed) = self.table([1, values.len(), values.len()]);
        self.store_elements(table, 0, values);
        let (key, count) = (
            self.key(self.context.library.string(Name::Size)),
            self.constant(vm::Value::integer(values.len() as i64)),
        );
        self.builder.add_field(table, key, count);
        self.extend_history(table, None);
        self.give(call, &[boxed]);
    }

    fn unpack(&mut self, call: &Call) {
        let count = self.expected_count(&self.site()).expect("the call suits") as i64;
        let table = self.unbox(call.values[1], tag::TABLE);
        self.require_no_handler(table, Name::Length, Cases::NO_METATABLE);
        let (start, end) = match call.values[2..] {
            [first, last] => {
                let [first, last] = [first, last].map(|key| self.unbox(key, tag::INTEGER));
                let start = self.with_constant(BinaryOp::Sub, first, 1);
                let size = self.array_size(table);
                for (low, high) in [(start, last), (last, size)] {
                    let is_ordered = self.builder.compare(Cond::ULe, low, high);
                    self.guard(is_ordered);
                }
                (start, last)
            }
            _ => (self.integer(0), self.border_of_full_array(table)),
        };
        let length = self.builder.binary(BinaryOp::Sub, end, start);
        let is_expected = self.compare_with(Cond::Eq, length, count);
        self.guard(is_expected);
        let values: Vec<Value> = (0..count)
            .map(|offset| {
                let index = self.with_constant(BinaryOp::Add, start, offset);
                self.element(table, index)
            })
            .collect();
        values.iter().for_each(|&value| self.keep_read(value));
        self.give(call, &values);
    }

    fn round(&mut self, builtin: Builtin, call: &Call) {
        let (value, seen) = (call.values[1], call.seen[1]);
        if seen.contains(tag::INTEGER) {
            let (value, rest) = self.case_of(value, tag::INTEGER, !seen.contains(tag::FLOAT));
            let mut result = self.builder.unbox(tag::INTEGER, value);
            if builtin == Builtin::Abs {
                let is_negative = self.compare_with(Cond::Lt, result, 0_i64);
                let negated = self.builder.unary(UnaryOp::Neg, result);
                result = self.builder.select(is_negative, negated, result);
            }
            self.give_number(call, result);
            if self.next_case(rest).is_none() {
                return;
            }
        }
        let float = self.unbox(value, tag::FLOAT);
        let result = match builtin {
            Builtin::Abs => self.builder.unary(UnaryOp::Abs, float),
            _ => {
                let direction =
                    if builtin == Builtin::Floor { UnaryOp::Floor } else { UnaryOp::Ceil };
                let whole = self.builder.unary(direction, float);
                self.whole_to_integer(whole)
            }
        };
        self.give_number(call, result);
    }

    /// The second argument if `lesser` is less than `greater`, else the first.
    fn extreme(&mut self, call: &Call, [lesser, greater]: [usize; 2]) {
        let (values, seen) = (&call.values, call.seen);
        let [lesser, greater] =
            [lesser, greater].map(|position| match (seen[1] | seen[2]).single() {
                Some(kind) => self.unbox(values[position], kind),
                None => self.exact_float(values[position], seen[position]),
            });
        let takes_second = self.builder.compare(Cond::Lt, lesser, greater);
        if let Some(kind) = (seen[1] | seen[2]).single() {
            let [first, second] = [1, 2].map(|position| self.unbox(values[position], kind));
            let chosen = self.builder.select(takes_second, second, first);
            return self.give_number(call, chosen);
        }
        let chosen = self.builder.select(takes_second, values[2], values[1]);
        self.give(call, &[chosen]);
    }

    /// The lesser or the greater of two integers.
    pub(super) fn pick(&mut self, cond: Cond, first: Value, second: Value) -> Value {
        let takes_first = self.builder.compare(cond, first, second);
        self.builder.select(takes_first, first, second)
    }
}
