//! Takes parts of the heap as constants: upvalues, globals, methods, metatables and `__index` chains.
//!
//! A constant starts from a guard on an object that the profile names: a closure, a metatable or a
//! class. What that leads to costs no code, since the unit depends on [facts] for it.

use unheap::ir::{Const, Op, Value};

use super::Translator;
use crate::declarations::Operation;
use crate::facts;
use crate::library::Name;
use crate::profile::CHAIN_LIMIT;
use crate::vm::{self, Table, tag};

/// The entries, each a table and a key, that a lookup has read so far.
#[derive(Default)]
pub(super) struct Reads(Vec<(Table, vm::Value)>);

impl Translator<'_> {
    /// A value of the bytecode or of the heap, boxed.
    pub(super) fn constant(&mut self, value: vm::Value) -> Value {
        let payload = match value.tag() {
            tag::NIL | tag::FALSE | tag::TRUE => return self.builder.constant(value.tag()),
            tag::INTEGER => self.integer(value.bits() as i64),
            tag::FLOAT => self.builder.constant(Const::F64(value.bits())),
            tag::C_FUNCTION | tag::LIGHT_USERDATA => self.address(value.bits() as usize),
            _ => self.constant_object(value),
        };
        let boxed = self.builder.boxed(value.tag(), payload);
        self.hints.attach_constant(boxed, Some(value));
        boxed
    }

    /// An object as a `ref`. The unit depends on the life of a table or a closure. Any other object is kept
    /// alive by the function or the watched table in which it was found.
    pub(super) fn constant_object(&mut self, value: vm::Value) -> Value {
        let address = value.bits() as usize;
        if let (tag::TABLE | tag::LUA_FUNCTION, Some(object)) = (value.tag(), value.as_object()) {
            self.context.functions.facts.depend_on_life(self.context.compilation, object);
        }
        self.declarations.protos.extend(value.as_proto().map(|it| (address, it.as_ptr() as usize)));
        self.object(value.tag(), address)
    }

    /// The table that a value surely is, by the instructions that define it.
    pub(super) fn proven_table(&self, mut value: Value) -> Option<Table> {
        let function = self.builder.function();
        while let Some(inst) = function.defining_inst(value) {
            let (Op::Box(_) | Op::Unbox(_) | Op::Assume(_) | Op::GuardType(_)) = function.op(inst)
            else {
                return None;
            };
            value = function.args(inst)[0];
        }
        let Const::Outside(outside) = function.as_const(value)? else { return None };
        self.declarations.outside_value(outside).as_table()
    }

    /// Guards that a `ref` is this table, and gives the constant.
    pub(super) fn pin(&mut self, value: Value, table: Table) -> Value {
        let expected = self.constant_object(table.value());
        if self.proven_table(value) != Some(table) {
            self.guard_value(value, expected);
        }
        expected
    }

    /// At a join only the parameters that are never assigned are sure to hold what they did.
    pub(super) fn forget_merged_constants(&mut self) {
        let frame = &self.frame;
        let (flow, proto) = (frame.function.flow(), frame.function.proto());
        let may_differ =
            |&register: &usize| register >= proto.parameter_count() || flow.is_assigned(register);
        let registers = (0..proto.register_count()).filter(may_differ);
        self.hints.forget_constants(registers.map(|register| frame.index(register)));
    }

    /// The upvalue, if the function has only one closure and the variable keeps its value.
    pub(super) fn constant_upvalue(&mut self, index: usize) -> Option<Value> {
        let (site, context) = (self.site(), self.context);
        let closure = *site.closure.value().filter(|it| !it.object().is_dead(context.thread))?;
        let is_new = self.frame.hint.is_some();
        if site.is_generic() || is_new || closure.proto().hook().closures.get() > 1 {
            return None;
        }
        let cell = closure.cell(index);
        let value = cell.steady_value(context.thread)?;
        let depend = |owner| context.functions.facts.depend_on_contents(context.compilation, owner);
        if !(depend(closure.object()) && depend(cell.object())) {
            return None;
        }
        let expected = self.constant_object(closure.value());
        self.guard_value(self.frame.closure.expect("set on entry"), expected);
        Some(self.constant(value))
    }

    fn note_read(&self, table: Table, key: vm::Value, reads: &mut Reads) -> Option<vm::Value> {
        if table.object().is_dead(self.context.thread) {
            return None;
        }
        let value = table.get(key);
        reads.0.push((table, key));
        self.context.functions.facts.is_steady(table, key, value).then_some(value)
    }

    /// The metatable is watched under the key `__metatable`.
    fn read_metatable(&self, table: Table, reads: &mut Reads) -> Option<Option<Table>> {
        self.note_read(table, self.context.library.string(Name::Metatable), reads)?;
        Some(table.metatable())
    }

    /// What `table[key]` gives, if that is steady and calls no function.
    pub(super) fn resolve(
        &self,
        mut table: Table,
        key: vm::Value,
        reads: &mut Reads,
    ) -> Option<vm::Value> {
        for _ in 0..2 * CHAIN_LIMIT {
            let value = self.note_read(table, key, reads)?;
            if !value.is_nil() {
                return Some(value);
            }
            let Some(metatable) = self.read_metatable(table, reads)? else { return Some(value) };
            match self.note_read(metatable, self.context.library.string(Name::Index), reads)? {
                handler if handler.is_nil() => return Some(handler),
                handler => table = handler.as_table()?,
            }
        }
        None
    }

    /// The same for a table that lacks the key and has this metatable.
    pub(super) fn resolve_inherited(
        &self,
        metatable: Table,
        key: vm::Value,
        reads: &mut Reads,
    ) -> Option<vm::Value> {
        match self.note_read(metatable, self.context.library.string(Name::Index), reads)? {
            handler if handler.is_nil() => Some(handler),
            handler => self.resolve(handler.as_table()?, key, reads),
        }
    }

    /// The result of these reads, on which the unit now depends.
    pub(super) fn rely_on(&mut self, reads: Reads, result: vm::Value) -> Value {
        for (table, key) in reads.0 {
            self.context.functions.facts.depend_on_entry(self.context.compilation, table, key);
        }
        self.constant(result)
    }

    /// A raw get under a short string.
    pub(super) fn entry(&mut self, table: Value, key: vm::Value) -> Value {
        let mut reads = Reads::default();
        if let Some(value) =
            self.proven_table(table).and_then(|it| self.note_read(it, key, &mut reads))
        {
            return self.rely_on(reads, value);
        }
        let field = self.key(key);
        self.builder.load(table, field)
    }

    pub(super) fn handler(&mut self, metatable: Value, event: Name) -> Value {
        self.entry(metatable, self.context.library.string(event))
    }

    /// A table's metatable, or null.
    pub(super) fn metatable(&mut self, table: Value) -> Value {
        let mut reads = Reads::default();
        let Some(known) =
            self.proven_table(table).and_then(|it| self.read_metatable(it, &mut reads))
        else {
            return self.builder.load(table, self.declarations.fields.metatable);
        };
        self.rely_on(reads, vm::Value::NIL);
        match known {
            Some(metatable) => self.constant_object(metatable.value()),
            None => self.builder.constant(Const::Null),
        }
    }

    /// A metatable, which must exist and, if the profile knows which it is, be that one.
    pub(super) fn required_metatable(&mut self, metatable: Value, known: Option<Table>) -> Value {
        match known {
            Some(known) => self.pin(metatable, known),
            None => self.require(metatable, tag::TABLE),
        }
    }

    /// Leaves a store under a short string to the interpreter if it would change a constant.
    pub(super) fn require_unwatched_field(&mut self, table: Value, name: vm::Value) {
        if facts::store_needs_test(name) {
            let field = self.declarations.watch(self.builder.module_mut(), name);
            let is_watched = self.builder.load(table, field);
            self.guard_not(is_watched);
        }
    }

    /// The same for any key. It makes the table real.
    pub(super) fn require_unwatched(&mut self, table: Value, key: Value) {
        let is_watched = self.host_value(Operation::IsEntryWatched, &[table, key]);
        self.guard_not(is_watched);
    }
}
