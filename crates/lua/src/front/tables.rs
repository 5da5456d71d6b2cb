//! Making and measuring tables, and raw access to them.

use std::rc::Rc;

use unheap::ir::{self, BinaryOp, Cond, Field, NewInst, Origin, SlotSet, TagSet, Value};
use unheap_jit::Reason;

use super::Translator;
use super::hints::Fresh;
use super::spans::Span;
use crate::access::Access;
use crate::bytecode::{Count, Instruction, Op, Operand, Register};
use crate::declarations::{Object, Operation, UNBOUNDED};
use crate::library::Name;
use crate::profile::{Cases, Site};
use crate::vm::{self, raw, tag};

/// A key, in the most specific form that its profile allows. Only the first two keep a table virtual.
#[derive(Clone, Copy)]
pub(super) enum Key {
    /// A short string.
    Name(vm::Value),
    /// An index into the array part, from zero.
    Element(Value),
    Integer(Value),
    Other(Value),
}

pub(super) fn present() -> TagSet {
    tag::all() - tag::NIL
}

/// Whether the tables of a lookup or a store have often had no place for its key.
pub(super) fn misses_often(site: &Site) -> bool {
    site.taken() > site.count() / 16
}

fn table_bytes(hash_size: usize, length: usize) -> usize {
    size_of::<raw::Table>() + hash_size * size_of::<raw::Node>() + length * size_of::<raw::TValue>()
}

impl Translator<'_> {
    pub(super) fn new_table(&mut self, target: Register, array_size: usize, hash_size: usize) {
        let varargs = self.listed_varargs(target);
        self.frame.varargs_end_list = varargs.map(|_| target);
        let capacity = array_size + varargs.unwrap_or(0);
        let length = self.reserved_length(hash_size, capacity).unwrap_or(capacity);
        if !self.budget(table_bytes(hash_size, length)) {
            return self.exit(Reason::Unsupported);
        }
        if length > capacity {
            self.frame.reserved.insert(target..target + 1);
        } else {
            self.frame.reserved.remove(target..target + 1);
        }
        let (_, table) = self.table([hash_size, capacity, length]);
        self.finish_with(target, table);
    }

    /// A new table, as a `ref` and boxed, from its hash size, capacity and length.
    pub(super) fn table(&mut self, sizes: [usize; 3]) -> (Value, Value) {
        let [hash_size, capacity, length] = sizes;
        self.charge(table_bytes(hash_size, length));
        self.table_use.note_table(length > 0);
        let required = sizes.map(|size| self.integer(size as i64));
        let table = self.builder.new_object(Object::Table.layout(), &required);
        let boxed = self.builder.boxed(tag::TABLE, table);
        let reserved = if length > capacity { length } else { 0 };
        if reserved > 0 {
            self.start_growing(table);
        }
        let hint = Fresh::Table { room: hash_size.into(), reserved, metatable: None.into() };
        self.hints.attach(boxed, Some(Rc::new(hint)));
        self.start_history(table, boxed, sizes);
        (table, boxed)
    }

    pub(super) fn store_elements(&mut self, table: Value, offset: usize, values: &[Value]) {
        for (index, &value) in (offset as i64..).zip(values) {
            let index = self.integer(index);
            self.builder.store_element(table, self.declarations.fields.elements, index, value);
        }
    }

    /// How many varargs end the constructor in `table`, if the frame knows that.
    fn listed_varargs(&self, table: Register) -> Option<usize> {
        let rest = &self.frame.function.code()[self.frame.next()..];
        let is_part = |op: Op| matches!(op, Op::Move { target, .. } if target > table);
        match rest[rest.iter().position(|instruction| !is_part(instruction.op))?..] {
            [
                Instruction { op: Op::Vararg { count: None, .. }, .. },
                Instruction { op: Op::SetList { table: filled, .. }, .. },
                ..,
            ] if filled == table => self.frame.varargs.count(),
            _ => None,
        }
    }

    pub(super) fn set_list(&mut self, table: Register, count: Count, offset: usize) {
        let varargs =
            (self.frame.varargs_end_list.take() == Some(table)).then(|| self.span(table, 1, None));
        let Some(count) = count.or(varargs.and_then(Span::known).map(|slots| slots.len() - 1))
        else {
            // The constructor did not know the size, so the VM must resize the array part.
            self.step_instruction(SlotSet::new(), self.frame.top);
            return self.fall_through();
        };
        let object = self.get(table);
        let object = self.unbox(object, tag::TABLE);
        let first = self.frame.index(table + 1);
        let values = self.get_slots(first..first + count);
        if self.frame.reserved.contains(table) {
            self.start_filling(object, offset, &values);
        }
        self.store_elements(object, offset, &values);
        self.fall_through();
    }

    /// Tells the lowering about this bytecode's accesses to a field, or without one, its operations.
    pub(super) fn note_access(&mut self, field: Option<Field>, access: Access) {
        self.accesses.add(self.origin(), field, access);
    }

    /// The bytecode being translated.
    pub(super) fn origin(&self) -> Origin {
        Origin::from_index(self.origins.len() - 1)
    }

    /// The key of a lookup or a store.
    pub(super) fn table_key(&mut self, table: Value, key: Operand, site: &Site) -> Key {
        let is_replacement = site.cases.has(Cases::PRESENT) && !site.cases.has(Cases::ABSENT);
        let misses_often = misses_often(site);
        let stores_plain_values =
            site.cases.has(Cases::STORES_VALUE) && !site.cases.has(Cases::STORES_OBJECT);
        let access =
            Access { is_replacement, misses_often, stores_plain_values, ..Access::default() };
        if let Some(name) = key.as_name() {
            let field = self.key(name);
            self.note_access(
                Some(field),
                Access { position: site.position.value().copied(), ..access },
            );
            return Key::Name(name);
        }
        self.note_access(None, Access { is_replacement: false, ..access });
        let (key, seen) = (self.operand(key), site.operands[1]);
        let key = match seen.single() {
            Some(tag::INTEGER) => self.unbox(key, tag::INTEGER),
            _ if site.has_whole_keys() => self.exact_integer(key, seen),
            Some(only @ (tag::SHORT_STRING | tag::TABLE)) => {
                return Key::Other(self.require(key, only));
            }
            _ => return Key::Other(key),
        };
        if site.cases.has(Cases::OUTSIDE_ARRAY | Cases::ABSENT) {
            return Key::Integer(key);
        }
        let is_within_limit = !site.cases.has(Cases::BEYOND_LIMIT);
        self.note_access(
            Some(self.declarations.fields.elements),
            Access { is_within_limit, ..access },
        );
        let index = self.with_constant(BinaryOp::Sub, key, 1);
        let (size, state) = (self.array_size(table), self.state());
        self.builder.check_bounds(index, size, Some(state));
        Key::Element(index)
    }

    pub(super) fn array_size(&mut self, table: Value) -> Value {
        self.builder.load(table, self.declarations.fields.array_size)
    }

    pub(super) fn element(&mut self, table: Value, index: Value) -> Value {
        self.builder.load_element(table, self.declarations.fields.elements, index)
    }

    pub(super) fn raw_get(&mut self, table: Value, key: Key) -> Value {
        match key {
            Key::Name(name) => self.entry(table, name),
            Key::Element(index) => self.element(table, index),
            Key::Integer(key) => self.host_value(Operation::GetIndex, &[table, key]),
            Key::Other(key) => self.host_value(Operation::Get, &[table, key]),
        }
    }

    /// Keeps a read of an element even if nothing uses it: it may move the table's `alimit`, on which
    /// later results of `#` depend.
    pub(super) fn keep_read(&mut self, value: Value) {
        self.builder.emit(NewInst::new(ir::Op::KeepAlive, &[value]));
    }

    pub(super) fn length(&mut self, target: Register, source: Register) {
        let (site, value) = (self.site(), self.get(source));
        let (seen, calls) = (site.operands[0], site.cases.has(Cases::LEFT_HANDLER));
        let is_plain = site.cases.has(Cases::NO_METATABLE | Cases::NO_HANDLER);
        if site.is_generic()
            || site.cases.has(Cases::OTHER)
            || seen.is_empty()
            || !seen.is_subset(tag::strings() | tag::TABLE)
            || calls && (is_plain || !self.can_inline_handlers())
        {
            return self.finish_in_vm(target..target + 1);
        }
        let finish = |this: &mut Self, length| {
            let length = this.builder.boxed(tag::INTEGER, length);
            this.finish_with(target, length);
        };
        if seen != tag::TABLE.into() {
            let (string, rest) = self.case_of(value, tag::strings(), !seen.contains(tag::TABLE));
            let length = self.host_value(Operation::StringLength, &[string]);
            finish(self, length);
            if self.next_case(rest).is_none() {
                return;
            }
        }
        if calls {
            let finish = |this: &mut Self, result| this.finish_with(target, result);
            return self.handler_cases(Cases::LEFT_HANDLER, Name::Length, [value; 2], finish);
        }
        let table = self.unbox(value, tag::TABLE);
        self.require_no_handler(table, Name::Length, site.cases);
        let may_be_virtual = self.table_use.makes_arrays && !site.cases.has(Cases::OUTSIDE_ARRAY);
        let length = self.length_of_list(table, |this| match may_be_virtual {
            true => this.border_of_full_array(table),
            false => this.border(table),
        });
        finish(self, length);
    }

    /// The length of a real table. A border that lies at `alimit` is the one that `#` finds, and `#`
    /// then has no effect. Code that bets on this can search once for a whole loop.
    fn border(&mut self, table: Value) -> Value {
        let has_hash_part = self.site().cases.has(Cases::HAS_HASH);
        self.note_access(None, Access { has_hash_part, ..Access::default() });
        if self.site().cases.has(Cases::BORDER_ELSEWHERE) {
            return self.host_value(Operation::Border, &[table]);
        }
        let border = self.host_value(Operation::PeekBorder, &[table]);
        let limit = self.host_value(Operation::ArrayLimit, &[table]);
        let is_at_limit = self.builder.compare(Cond::Eq, border, limit);
        self.guard(is_at_limit);
        border
    }

    /// The length of a table whose array part has always been full. That of a virtual table folds.
    pub(super) fn border_of_full_array(&mut self, table: Value) -> Value {
        let size = self.array_size(table);
        let is_real = self.compare_with(Cond::Eq, size, UNBOUNDED);
        self.either(
            is_real,
            |this| this.border(table),
            |this| {
                let (last, state) = (this.with_constant(BinaryOp::Sub, size, 1), this.state());
                this.builder.check_bounds(last, size, Some(state));
                let element = this.element(table, last);
                this.require(element, present());
                size
            },
        )
    }
}
