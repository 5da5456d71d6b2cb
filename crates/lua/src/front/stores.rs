//! Stores to tables.
//!
//! The order of `pairs`, and `#` where there are holes, depend on the order in which a table got
//! and lost its keys. A virtual table is built later, from its elements in ascending order and then
//! its optional fields in the order of their addition. So a store leaves a table virtual only if
//! that replays what the interpreter would have done:
//!
//! | Store | On a virtual table |
//! |---|---|
//! | a value under a new string key | adds the key's field, if there is no array part for a rehash to resize |
//! | nil under an absent key | does nothing |
//! | nil under a present string key | adds the key's [removal](crate::declarations::Part::Removal) |
//! | within the constructor's array part | stores the element |
//! | a value just past the elements | stores the element, if [room was reserved](super::lists) for it |
//!
//! Any other store makes the table real first.

use rustc_hash::FxHashSet;
use unheap::ir::{BinaryOp, Cond, Field, TagSet, Type, Value};

use super::Translator;
use super::tables::{Key, misses_often, present};
use crate::access::Access;
use crate::bytecode::{Op, Operand};
use crate::declarations::{Operation, UNBOUNDED};
use crate::facts;
use crate::library::Name;
use crate::policy::ALLOCATION_LIMIT;
use crate::profile::{Cases, Site};
use crate::vm::{self, tag};

/// What a store that may add a key counts toward [`ALLOCATION_LIMIT`]. This also bounds the keys of
/// a table that gets them with no guard, which `UH_UNGUARDED_NODES` in `vm/insert.h` relies on.
const ADDITION_BYTES: usize = ALLOCATION_LIMIT / 512;
/// How many instructions are searched for the end of a constructor.
const MAX_CONSTRUCTOR_LENGTH: usize = 256;

/// What a unit does to tables anywhere in it. A store gets the tests for virtual tables only if these
/// facts call for them.
#[derive(Clone, Default)]
pub(super) struct TableUse {
    pub(super) makes_tables: bool,
    pub(super) makes_arrays: bool,
    /// It makes a table with room for more elements.
    pub(super) grows_lists: bool,
    /// It calls `next` on a table that it has made.
    pub(super) walks_tables: bool,
    /// The addresses of the string keys that it may remove.
    removed_keys: FxHashSet<u64>,
    has_stored: bool,
    /// Code has been translated that would differ with `grows_lists`.
    pub(super) has_used_lists: bool,
    /// A store was translated before one of these facts was known. In a loop it may be wrong.
    pub(super) was_learned_late: bool,
}

impl TableUse {
    pub(super) fn note_table(&mut self, has_array: bool) {
        let is_news = !self.makes_tables || has_array && !self.makes_arrays;
        self.was_learned_late |= is_news && self.has_stored;
        self.makes_tables = true;
        self.makes_arrays |= has_array;
    }

    pub(super) fn note_walk(&mut self) {
        self.was_learned_late |= !std::mem::replace(&mut self.walks_tables, true);
    }

    pub(super) fn note_growing_list(&mut self) {
        self.was_learned_late |=
            !std::mem::replace(&mut self.grows_lists, true) && self.has_used_lists;
    }

    fn note_removal(&mut self, key: vm::Value) {
        self.was_learned_late |= self.removed_keys.insert(key.bits());
    }

    /// The same facts, for a new translation.
    pub(super) fn foreseen(self) -> Self {
        Self { has_stored: false, has_used_lists: false, was_learned_late: false, ..self }
    }
}

/// A store under a constant string key.
#[derive(Clone, Copy)]
struct FieldStore {
    table: Value,
    name: vm::Value,
    field: Field,
    value: Value,
}

impl Translator<'_> {
    pub(super) fn set_entry(&mut self, object: Operand, key: Operand, value: Operand) {
        let site = self.site();
        let may_add = site.cases.has(Cases::ABSENT);
        let calls_handler = site.cases.has(Cases::LEFT_HANDLER);
        // These may be errors, or need converting.
        let odd_keys = TagSet::of(tag::NIL) | tag::FLOAT;
        if site.is_generic()
            || site.cases.has(Cases::OTHER)
            || site.chain[0].is_empty() && !calls_handler
            || calls_handler && (may_add || !self.can_inline_handlers())
            || may_add && site.cases.has(Cases::GUARDED_TABLE)
            || !(site.operands[1] & odd_keys).is_empty() && !site.has_whole_keys()
            || may_add && !self.budget(ADDITION_BYTES)
        {
            return self.finish_in_vm(0..0);
        }
        let (boxed, value) = (self.operand(object), self.operand(value));
        if calls_handler && self.store_by_handler(boxed, key, value).is_none() {
            return;
        }
        let is_reserved = self.has_room(boxed);
        match self.hints.of(boxed) {
            None => self.hints.note_escape(value),
            Some(fresh) if may_add && !is_reserved => self.charge(fresh.add_entry()),
            Some(_) => {}
        }
        let table = self.unbox(boxed, tag::TABLE);
        self.hints.attach(table, self.hints.of(boxed));
        if let Some(name) = key.as_name().filter(|_| self.mostly_replaces_with_new(boxed, value)) {
            let store = FieldStore { table, name, field: self.key(name), value };
            return self.replace_or_add_field(store, object, &site);
        }
        let key = self.table_key(table, key, &site);
        if may_add {
            self.require_no_handler(table, Name::NewIndex, site.chain[0]);
        } else {
            let old = self.old_value(table, key);
            self.require(old, present());
        }
        match key {
            Key::Name(name) => {
                let store = FieldStore { table, name, field: self.key(name), value };
                return self.set_field(store, object, &site, may_add);
            }
            Key::Element(index) => {
                self.keep_lists_whole(table, value, site.cases);
                self.builder.store_element(table, self.declarations.fields.elements, index, value);
            }
            Key::Integer(key) => {
                if is_reserved {
                    let real = self.grow(table, |_| key, value);
                    self.fall_through();
                    self.builder.switch_to(real);
                }
                self.set_in_real(Operation::SetIndex, [table, key, value]);
            }
            Key::Other(key) => {
                let key = self.require(key, tag::all() - odd_keys);
                self.set_in_real(Operation::Set, [table, key, value]);
            }
        }
        self.fall_through();
    }

    /// Whether the store puts a new object in a table that is not new, and only now and then adds its key.
    fn mostly_replaces_with_new(&self, table: Value, value: Value) -> bool {
        let site = self.site();
        site.cases.has(Cases::ABSENT)
            && !site.cases.has(Cases::STORES_NIL)
            && !misses_often(&site)
            && self.table_use.makes_tables
            && self.hints.of(value).is_some()
            && self.hints.of(table).is_none()
    }

    /// Gives the replacement a path of its own, because the library can delay only that.
    fn replace_or_add_field(&mut self, store: FieldStore, object: Operand, site: &Site) {
        let position = site.position.value().copied();
        let access = Access { position, is_replacement: true, ..Access::default() };
        self.note_access(Some(store.field), access);
        let (old, frequency) = (self.builder.load(store.table, store.field), self.frequency());
        let is_present = self.is(old, present());
        let absent = self.fork(is_present);
        self.builder.set_frequency(self.builder.current_block(), frequency);
        self.set_field(store, object, site, false);

        self.builder.switch_to(absent);
        self.builder.set_frequency(absent, frequency / 16.0);
        self.require_no_handler(store.table, Name::NewIndex, site.chain[0]);
        self.set_field(store, object, site, true);
    }

    /// The value that a store replaces. Unlike `raw_get`, this never takes the entry as a constant.
    fn old_value(&mut self, table: Value, key: Key) -> Value {
        let Key::Name(name) = key else { return self.raw_get(table, key) };
        let field = self.key(name);
        self.builder.load(table, field)
    }

    /// `Operation::Set` or `Operation::SetIndex`, either of which makes its table real.
    pub(super) fn set_in_real(&mut self, operation: Operation, arguments: [Value; 3]) {
        if operation == Operation::Set {
            self.require_unwatched(arguments[0], arguments[1]);
        }
        let is_stored = self.host_value(operation, &arguments);
        self.guard(is_stored);
    }

    /// Leaves the store that was just emitted to the interpreter if the table could not grow.
    fn require_stored(&mut self, array_size: Value) {
        let is_stored = self.host_value(Operation::IsStored, &[array_size]);
        self.guard(is_stored);
    }

    /// Ends every path. Unless it `may_add` the key, that is known to be present.
    fn set_field(&mut self, store: FieldStore, object: Operand, site: &Site, may_add: bool) {
        let FieldStore { table, name, field, value } = store;
        // A store of what is there, such as `self.__index = self`, leaves a constant as it is.
        if site.cases.has(Cases::KEEPS_VALUE) && facts::store_needs_test(name) {
            let old = self.entry(table, name);
            let is_same = self.builder.compare(Cond::Eq, old, value);
            let differs = self.fork(is_same);
            self.fall_through();
            self.builder.switch_to(differs);
        }
        self.require_unwatched_field(table, name);
        self.table_use.has_stored = true;
        if !self.table_use.makes_tables {
            // The table is real, and on those a store is a complete raw set.
            self.builder.store(table, field, value);
            if may_add {
                let size = self.integer(UNBOUNDED);
                self.require_stored(size);
            }
            return self.fall_through();
        }
        if site.cases.has(Cases::STORES_NIL) {
            let is_last = !site.cases.has(Cases::STORES_VALUE);
            let (nil, rest) = self.case_of(value, tag::NIL, is_last);
            self.clear_field(FieldStore { value: nil, ..store }, site);
            if self.next_case(rest).is_none() {
                return;
            }
        }
        let value = match site.cases.has(Cases::STORES_NIL) {
            true => self.builder.assume(value, Type::any(present())),
            false => self.require(value, present()),
        };
        if may_add {
            self.add_field(FieldStore { value, ..store }, object, site);
        } else {
            self.builder.store(table, field, value);
        }
        self.fall_through();
    }

    fn clear_field(&mut self, FieldStore { table, name, field, value }: FieldStore, site: &Site) {
        if site.cases.has(Cases::ABSENT) {
            let old = self.builder.load(table, field);
            let (_, rest) = self.case_of(old, tag::NIL, !site.cases.has(Cases::PRESENT));
            self.fall_through();
            if self.next_case(rest).is_none() {
                return;
            }
        }
        self.table_use.note_removal(name);
        let removal = self.declarations.removal(self.builder.module_mut(), name);
        self.builder.store(table, field, value);
        self.builder.add_field(table, removal, value);
        self.extend_history(table, None);
        self.fall_through();
    }

    fn add_field(&mut self, store: FieldStore, object: Operand, site: &Site) {
        let FieldStore { table, name, field, value } = store;
        let size = self.array_size(table);
        if self.table_use.makes_arrays && !self.is_in_list_constructor(object) {
            if site.cases.has(Cases::HAS_ARRAY) {
                self.host(Operation::MakeReal, &[table]);
            } else {
                let last = self.with_constant(BinaryOp::Sub, size, 1);
                let is_empty_or_real = self.compare_with(Cond::UGe, last, UNBOUNDED - 1);
                self.guard(is_empty_or_real);
            }
        }
        if self.table_use.removed_keys.contains(&name.bits()) {
            // The key's field can stand for only one insertion.
            let removal = self.declarations.removal(self.builder.module_mut(), name);
            let was_removed = self.builder.has_field(table, removal);
            let make_real = |this: &mut Self| {
                this.host(Operation::MakeReal, &[table]);
                was_removed
            };
            self.either(was_removed, make_real, |_| was_removed);
        }
        self.builder.add_field(table, field, value);
        self.require_stored(size);
        self.extend_history(table, Some(name));
    }

    /// Whether the store is part of a constructor with a list. That has room for all its keys.
    fn is_in_list_constructor(&self, object: Operand) -> bool {
        let Operand::Register(register) = object else { return false };
        let mut rest =
            self.frame.function.code()[self.frame.pc..].iter().take(MAX_CONSTRUCTOR_LENGTH);
        let ends_list = rest.find_map(|instruction| match instruction.op {
            Op::SetList { table, .. } if table == register => Some(true),
            Op::NewTable { target, .. } if target == register => Some(false),
            _ => None,
        });
        ends_list == Some(true)
    }
}
