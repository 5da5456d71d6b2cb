//! Small pieces of IR that every kind of instruction uses.

use unheap::ir::{
    BinaryOp, Block, Cond, Const, Conversion, Field, NewInst, Op, Repr, Results, Tag, TagSet, Type,
    Value,
};

use super::Translator;
use crate::declarations::{Operation, reference};
use crate::library::Name;
use crate::profile::Cases;
use crate::vm::{self, tag};

impl Translator<'_> {
    pub(super) fn integer(&mut self, number: i64) -> Value {
        self.builder.constant(number)
    }

    pub(super) fn address(&mut self, address: usize) -> Value {
        self.builder.constant(Const::Ptr(address as u64))
    }

    pub(super) fn object(&mut self, tag: Tag, address: usize) -> Value {
        let outside = self.declarations.object(self.builder.module_mut(), tag, address);
        self.builder.constant(outside)
    }

    pub(super) fn key(&mut self, key: vm::Value) -> Field {
        self.declarations.key(self.builder.module_mut(), key)
    }

    /// The Lua boolean for a `bool`.
    pub(super) fn boolean(&mut self, condition: Value) -> Value {
        let (yes, no) = (self.builder.constant(tag::TRUE), self.builder.constant(tag::FALSE));
        self.builder.select(condition, yes, no)
    }

    pub(super) fn with_constant(&mut self, operator: BinaryOp, left: Value, right: i64) -> Value {
        let right = self.integer(right);
        self.builder.binary(operator, left, right)
    }

    pub(super) fn compare_with(
        &mut self,
        cond: Cond,
        left: Value,
        right: impl Into<Const>,
    ) -> Value {
        let right = self.builder.constant(right);
        self.builder.compare(cond, left, right)
    }

    pub(super) fn integer_to_float(&mut self, integer: Value) -> Value {
        self.builder.convert(Conversion::Signed, integer, Repr::F64)
    }

    pub(super) fn host(&mut self, operation: Operation, args: &[Value]) -> Results {
        self.builder.host(operation.host_op(), args, None)
    }

    pub(super) fn host_value(&mut self, operation: Operation, args: &[Value]) -> Value {
        self.host(operation, args).next().expect("the operation has a result")
    }

    pub(super) fn is(&mut self, value: Value, tags: impl Into<TagSet>) -> Value {
        let ty = Type::of(self.builder.function().repr(value)).with_tags(tags);
        self.builder.is_type(value, ty)
    }

    pub(super) fn guard(&mut self, condition: Value) {
        let state = self.state();
        self.builder.guard(condition, state);
    }

    pub(super) fn guard_not(&mut self, condition: Value) {
        let state = self.state();
        self.builder.guard_not(condition, state);
    }

    pub(super) fn guard_value(&mut self, value: Value, expected: Value) -> Value {
        let state = self.state();
        self.builder.guard_value(value, expected, state)
    }

    /// Guards that a value has one of the tags that the profile has `seen`. Nothing depends on that
    /// yet, so the library may relax the guard.
    pub(super) fn speculate(&mut self, value: Value, seen: TagSet) -> Value {
        if seen.is_empty() || self.site().is_generic() {
            return value;
        }
        let state = self.state();
        self.builder.guard_type(value, Type::any(seen), state)
    }

    /// Guards for tags without which the code that follows would be wrong.
    pub(super) fn require(&mut self, value: Value, tags: impl Into<TagSet>) -> Value {
        let tags = tags.into();
        self.require_among(value, tags, tags)
    }

    /// Guards for the tags `seen`, of which the code that follows only needs that they are `needed`.
    pub(super) fn require_among(&mut self, value: Value, seen: TagSet, needed: TagSet) -> Value {
        let function = self.builder.function();
        let is_fresh = function
            .defining_inst(value)
            .is_some_and(|inst| matches!(function.op(inst), Op::Box(_)));
        let ty = function.type_of(value);
        if (is_fresh || function.as_const(value).is_some()) && ty.tags().is_subset(needed) {
            return value;
        }
        let (any, state) = (Type::of(ty.repr()), self.state());
        let refined = self.builder.guard_type(value, any.with_tags(seen), state);
        // Even if nothing uses the result, another tag would have meant an error or a metamethod.
        self.builder.emit(NewInst::new(Op::Rely(any.with_tags(needed)), &[refined]));
        refined
    }

    pub(super) fn unbox(&mut self, value: Value, tag: Tag) -> Value {
        let refined = self.require(value, tag);
        self.builder.unbox(tag, refined)
    }

    pub(super) fn frequency(&self) -> f32 {
        self.builder.function().frequency(self.builder.current_block()).unwrap_or(1.0)
    }

    /// Goes on where the condition holds, and returns the block where it does not.
    pub(super) fn fork(&mut self, condition: Value) -> Block {
        let (half, sides) = (self.frequency() / 2.0, [self.builder.block(), self.builder.block()]);
        sides.into_iter().for_each(|side| self.builder.set_frequency(side, half));
        self.builder.branch(condition, sides[0], sides[1]);
        self.builder.switch_to(sides[0]);
        sides[1]
    }

    /// Goes on where a value has one of the tags, and gives it with that type. Where it has not, the
    /// last of several cases exits, and any other returns the block for the next.
    pub(super) fn case_of(
        &mut self,
        value: Value,
        tags: impl Into<TagSet>,
        is_last: bool,
    ) -> (Value, Option<Block>) {
        let tags = tags.into();
        if is_last {
            return (self.require(value, tags), None);
        }
        let has_tag = self.is(value, tags);
        let rest = self.fork(has_tag);
        let ty = Type::of(self.builder.function().repr(value)).with_tags(tags);
        (self.builder.assume(value, ty), Some(rest))
    }

    /// Joins the two failure blocks of a case that makes two tests, and returns the joined block.
    pub(super) fn merge(&mut self, rest: Option<Block>, other: Option<Block>) -> Option<Block> {
        if let (Some(rest), Some(other)) = (rest, other) {
            self.builder.edit(|editor| editor.add_jump(other, rest, &[]));
        }
        rest
    }

    /// Goes on with the next case; `None` if there is none.
    pub(super) fn next_case(&mut self, rest: Option<Block>) -> Option<()> {
        rest.map(|block| self.builder.switch_to(block))
    }

    /// Joins two paths, and gives the value that each has computed.
    pub(super) fn either(
        &mut self,
        condition: Value,
        if_true: impl FnOnce(&mut Self) -> Value,
        if_false: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        let join = self.builder.block();
        self.builder.set_frequency(join, self.frequency());
        let otherwise = self.fork(condition);
        let first = if_true(self);
        self.builder.jump(join, &[first]);
        self.builder.switch_to(otherwise);
        let second = if_false(self);
        self.builder.jump(join, &[second]);
        self.builder.switch_to(join);
        self.builder.param(join, self.builder.function().repr(first).into())
    }

    /// Guards that a table has no metamethod for an event, in the ways `seen`: for want of a
    /// metatable, or with one.
    pub(super) fn require_no_handler(&mut self, table: Value, event: Name, seen: Cases) {
        let metatable = self.metatable(table);
        if !seen.has(Cases::NO_HANDLER) {
            self.require(metatable, tag::NIL);
            return;
        }
        if !seen.has(Cases::NO_METATABLE) {
            let metatable = self.require(metatable, tag::TABLE);
            let handler = self.handler(metatable, event);
            self.require(handler, tag::NIL);
            return;
        }
        let is_null = self.is(metatable, tag::NIL);
        let join = self.builder.block();
        self.builder.set_frequency(join, self.frequency());
        let otherwise = self.fork(is_null);
        self.builder.jump(join, &[]);
        self.builder.switch_to(otherwise);
        let metatable = self.builder.assume(metatable, reference(tag::TABLE));
        let handler = self.handler(metatable, event);
        self.require(handler, tag::NIL);
        self.builder.jump(join, &[]);
        self.builder.switch_to(join);
    }
}
