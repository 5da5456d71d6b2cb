//! Indexing with metamethods.
//!
//! A lookup is spelled out as loads: the key, the metatable, its `__index`, the key there. On a
//! virtual table the first two fold. From the first table that is a constant, the rest cost nothing.

use unheap::ir::{Cond, Type, Value};
use unheap_jit::Reason;

use super::Translator;
use super::constants::Reads;
use super::tables::{Key, present};
use crate::access::Access;
use crate::bytecode::{Operand, Register};
use crate::declarations::Operation;
use crate::library::Name;
use crate::profile::{Cases, Site};
use crate::vm::{self, Table, tag};

fn calls_handler(site: &Site) -> bool {
    site.chain.iter().any(|level| level.has(Cases::HANDLER_FUNCTION))
}

/// How a lookup follows the `__index` chain, where that does not give a constant.
#[derive(Clone, Copy, PartialEq)]
enum Chain {
    /// With loads and guards for each table.
    SpelledOut,
    /// The same, after a guard that the first `__index` is this class. The rest of the chain is then constant.
    FromClass(Table),
    /// By `Operation::Inherit`. A long or varying chain takes much code, and seldom folds.
    Called,
}

impl Chain {
    fn of(site: &Site) -> Self {
        let [own, parent, ..] = site.chain;
        let beyond = own.only(Cases::ABSENT);
        let is_short = beyond == Cases::NO_METATABLE
            || beyond == Cases::HANDLER_TABLE
                && (parent == Cases::PRESENT || own == beyond && parent == Cases::NO_METATABLE);
        let is_regular = is_short || own == beyond && site.stable_metatable().is_some();
        if is_regular || site.operands[0] != tag::TABLE.into() || calls_handler(site) {
            return Chain::SpelledOut;
        }
        let class = site.classes.single().filter(|_| beyond == Cases::HANDLER_TABLE);
        class.map_or(Chain::Called, |&class| Chain::FromClass(class))
    }
}

impl Translator<'_> {
    pub(super) fn get_entry(
        &mut self,
        target: Register,
        object: Operand,
        key: Operand,
        is_method: bool,
    ) {
        let (site, results) = (self.site(), target..target + 1 + usize::from(is_method));
        let is_string = site.operands[0].is_subset(tag::strings());
        if site.cases.has(Cases::OTHER)
            || site.chain[0].is_empty()
            || !is_string && site.operands[0] != tag::TABLE.into()
            || is_string && site.is_generic()
            || calls_handler(&site) && !self.can_inline_handlers()
        {
            return self.finish_in_vm(results);
        }
        let object = self.operand(object);
        // The interpreter does this before it calls `__index`, and not again after an exit from that.
        if is_method && calls_handler(&site) {
            self.set(target + 1, object);
        }
        let finish = |this: &mut Self, value| {
            if is_method {
                this.set(target + 1, object);
            }
            this.finish_with(target, value);
        };
        if site.is_generic() {
            self.lookup_without_guards(object, key, finish);
            return self.finish_in_vm(results);
        }
        if let Some(value) = key.as_name().and_then(|it| self.constant_lookup(object, it, &site)) {
            return finish(self, value);
        }
        self.lookup(object, is_string, key, &site, finish);
    }

    /// Finishes the paths on which tables alone give the result, and goes on where the VM must.
    fn lookup_without_guards(
        &mut self,
        object: Value,
        key: Operand,
        mut finish: impl FnMut(&mut Self, Value),
    ) {
        let (table, slow) = self.case_of(object, tag::TABLE, false);
        let table = self.builder.unbox(tag::TABLE, table);
        let raw_key = key.as_name().map_or_else(|| Key::Other(self.operand(key)), Key::Name);
        let value = self.raw_get(table, raw_key);
        let (value, mut rest) = self.case_of(value, present(), false);
        finish(self, value);
        if let Some(name) = key.as_name() {
            self.next_case(rest);
            let metatable = self.metatable(table);
            let value = self.inherit(metatable, name);
            let (value, gave_up) = self.case_of(value, tag::all() - tag::CELL, false);
            finish(self, value);
            rest = gave_up;
        }
        self.merge(slow, rest);
        self.next_case(slow);
    }

    fn inherit(&mut self, metatable: Value, name: vm::Value) -> Value {
        let name = self.object(tag::SHORT_STRING, name.bits() as usize);
        self.host_value(Operation::Inherit, &[metatable, name])
    }

    /// The result of a lookup in a table that seems to be a constant, if that result is one too.
    fn constant_lookup(&mut self, object: Value, name: vm::Value, site: &Site) -> Option<Value> {
        let table = self.hints.constant(object)?.as_table()?;
        if !site.cases.has(Cases::SEVERAL_RECEIVERS) && site.last_receiver.0 != table.address() {
            return None;
        }
        let mut reads = Reads::default();
        let result = self.resolve(table, name, &mut reads)?;
        let object = self.unbox(object, tag::TABLE);
        self.pin(object, table);
        Some(self.rely_on(reads, result))
    }

    /// What `object` inherits through `metatable`, if the profile or a hint leads to a constant.
    fn inherited_constant(
        &mut self,
        (object, metatable): (Value, Value),
        name: vm::Value,
        site: &Site,
    ) -> Option<Value> {
        let hinted = || self.hints.of(object)?.metatable()?.get();
        let mut reads = Reads::default();
        if let Some(known) =
            self.proven_table(metatable).or(site.stable_metatable()).or_else(hinted)
        {
            // Where a table would get nil for want of an `__index`, a string raises an error.
            let is_valid = |it: &vm::Value| !it.is_nil() || site.operands[0] == tag::TABLE.into();
            let result = self.resolve_inherited(known, name, &mut reads).filter(is_valid)?;
            self.pin(metatable, known);
            return Some(self.rely_on(reads, result));
        }
        // Each object may have a metatable of its own, as in `setmetatable(object, {__index = Class})`.
        let classes = site.classes.iter().filter(|_| !site.classes.has_others());
        let resolve = |&class| {
            let mut reads = Reads::default();
            self.resolve(class, name, &mut reads).map(|result| (class, reads, result))
        };
        let mut cases: Vec<_> = classes.map(resolve).collect::<Option<_>>()?;
        let (last_class, reads, result) = cases.pop()?;
        let metatable = self.require(metatable, tag::TABLE);
        let handler = self.index_handler(metatable, site);
        let handler = self.unbox(handler, tag::TABLE);
        if cases.is_empty() {
            self.pin(handler, last_class);
            return Some(self.rely_on(reads, result));
        }
        let join = self.builder.block();
        self.builder.set_frequency(join, self.frequency());
        for (class, reads, result) in cases {
            let class = self.constant_object(class.value());
            let is_class = self.builder.compare(Cond::Eq, handler, class);
            let (rest, result) = (self.fork(is_class), self.rely_on(reads, result));
            self.builder.jump(join, &[result]);
            self.builder.switch_to(rest);
        }
        self.pin(handler, last_class);
        let result = self.rely_on(reads, result);
        self.builder.jump(join, &[result]);
        self.builder.switch_to(join);
        Some(self.builder.param(join, Type::ANY))
    }

    fn index_handler(&mut self, metatable: Value, site: &Site) -> Value {
        let field = self.key(self.context.library.string(Name::Index));
        let position = site.handler_position.value().copied();
        let misses_often = site.chain.iter().any(|level| level.has(Cases::NO_HANDLER));
        self.note_access(Some(field), Access { position, misses_often, ..Access::default() });
        self.handler(metatable, Name::Index)
    }

    /// Follows the `__index` chain as far as the profile has, and finishes each path that ends.
    fn lookup(
        &mut self,
        object: Value,
        is_string: bool,
        operand: Operand,
        site: &Site,
        mut finish: impl FnMut(&mut Self, Value),
    ) -> Option<()> {
        let mut holder =
            self.require(object, if is_string { tag::strings() } else { tag::TABLE.into() });
        let (nil, chain) = (self.builder.constant(tag::NIL), Chain::of(site));
        for (level, mut cases) in site.chain.into_iter().enumerate() {
            let metatable = if level == 0 && is_string {
                self.host_value(Operation::StringMetatable, &[])
            } else {
                let table = self.builder.unbox(tag::TABLE, holder);
                let key = self.table_key(table, operand, site);
                let value = self.raw_get(table, key);
                match cases.take(Cases::PRESENT) {
                    Some(true) => {
                        let seen = Some(site.result - tag::NIL).filter(|seen| !seen.is_empty());
                        let value = self.require_among(value, seen.unwrap_or(present()), present());
                        finish(self, value);
                        return None;
                    }
                    Some(false) => {
                        if !matches!(key, Key::Name(_)) {
                            self.keep_read(value);
                        }
                        let (value, rest) = self.case_of(value, present(), false);
                        let value = self.speculate(value, site.result - tag::NIL);
                        finish(self, value);
                        self.next_case(rest);
                    }
                    None => _ = self.require(value, tag::NIL),
                }
                self.metatable(table)
            };
            if let Some(name) = operand.as_name().filter(|_| level == 0) {
                let inherited = self.inherited_constant((object, metatable), name, site);
                // Loads from further tables would share the absence, which describes only the first.
                if inherited.is_some() || chain == Chain::Called || site.chain[1].is_empty() {
                    let (origin, field) = (self.origin(), self.key(name));
                    self.accesses.set_absence(origin, field, site.absence.value().copied());
                }
                if let Some(value) = inherited {
                    finish(self, value);
                    return None;
                }
                if chain == Chain::Called {
                    let (value, values) = (self.inherit(metatable, name), tag::all() - tag::CELL);
                    let seen = if site.result.is_empty() { values } else { site.result };
                    // A constant nil lets the code that follows run ahead of the call.
                    let finds_nothing = !site.chain[1..].iter().any(|it| it.has(Cases::PRESENT));
                    let value = match finds_nothing {
                        true => self.require(value, tag::NIL),
                        false => self.require_among(value, seen, values),
                    };
                    finish(self, value);
                    return None;
                }
            }
            if let Some(is_last) = cases.take(Cases::NO_METATABLE) {
                let (_, rest) = self.case_of(metatable, tag::NIL, is_last);
                finish(self, nil);
                self.next_case(rest)?;
            }
            let metatable =
                self.required_metatable(metatable, site.stable_metatable().filter(|_| level == 0));
            let handler = self.index_handler(metatable, site);
            if let Some(is_last) = cases.take(Cases::NO_HANDLER) {
                let (_, rest) = self.case_of(handler, tag::NIL, is_last);
                finish(self, nil);
                self.next_case(rest)?;
            }
            if let Some(is_last) = cases.take(Cases::HANDLER_FUNCTION) {
                let (handler, rest) = self.case_of(handler, tag::LUA_FUNCTION, is_last);
                let key = self.operand(operand);
                self.call_handler(handler, [holder, key], &mut finish);
                self.next_case(rest)?;
            }
            holder = self.require(handler, tag::TABLE);
            if let (0, Chain::FromClass(class), Some(_)) = (level, chain, operand.as_name()) {
                let handler = self.builder.unbox(tag::TABLE, holder);
                self.pin(handler, class);
                holder = self.constant(class.value());
            }
        }
        self.exit(Reason::Speculation);
        None
    }

    /// `setmetatable`. A table with a finalizer or weak entries must be real, so the VM sets those.
    pub(super) fn set_metatable(&mut self, boxed_table: Value, boxed_metatable: Value) {
        let site = self.site();
        let [table, metatable] =
            [boxed_table, boxed_metatable].map(|it| self.unbox(it, tag::TABLE));
        let hinted = self.hints.constant(boxed_metatable).and_then(vm::Value::as_table);
        let known: Option<Table> = site.stable_metatable().or(hinted);
        let metatable = known.map_or(metatable, |known| self.pin(metatable, known));
        self.require_no_handler(table, Name::Metatable, site.chain[0]);
        for event in [Name::Finalizer, Name::Mode] {
            let handler = self.handler(metatable, event);
            self.require(handler, tag::NIL);
        }
        self.require_unwatched_field(table, self.context.library.string(Name::Metatable));
        self.builder.store(table, self.declarations.fields.metatable, metatable);
        if let Some(hint) = self.hints.of(boxed_table).as_ref().and_then(|it| it.metatable()) {
            hint.set(known);
        }
    }
}
