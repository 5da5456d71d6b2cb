//! Tail calls. The callee gets the place of the frame that calls it, whether it is inlined or not.

use unheap::ir::{TagSet, Value};
use unheap_jit::Reason;

use super::Translator;
use super::activation::{Linkage, Top};
use super::spans::Span;
use crate::bytecode::{Count, Register};
use crate::declarations::Operation;
use crate::vm::tag;

impl Translator<'_> {
    pub(super) fn tail_call(&mut self, function: Register, arguments: Count) {
        self.close_cells(0);
        let call = self.span(function, 1, arguments);
        self.for_each_count(call, 1, Self::has_target, Self::tail_call_with);
    }

    fn tail_call_with(&mut self, call: Span) {
        let linkage = self.frame.linkage.for_tail_call();
        let rest = self.dispatch(call, None, |this, callee, closure, count| {
            this.move_to_origin(Span { top: Top::Known(call.first + 1 + count), ..call });
            if this.frame.may_repeat && this.frame.closure == Some(closure) {
                return this.repeat_frame(count);
            }
            let returns = this.inline(callee, closure, count, linkage.clone());
            this.frame.returns.extend(returns);
        });
        if rest.is_none() {
            return;
        }

        // A C function returns to the next instruction. Anything else replaces the frame.
        let (callee, mut seen) = (self.get_slot(call.first), self.site().operands[0]);
        if seen.contains(tag::LUA_FUNCTION) && !self.site().is_generic() && !self.needs_step(call) {
            seen = tag::LUA_FUNCTION.into();
        }
        let c_functions = tag::functions() - tag::LUA_FUNCTION;
        let replacing = TagSet::of(tag::LUA_FUNCTION) | tag::TABLE | tag::USERDATA;
        if !(seen & replacing).is_empty() {
            let (_, rest) = self.case_of(callee, replacing, (seen & c_functions).is_empty());
            self.replace_frame(call, callee);
            if self.next_case(rest).is_none() {
                return;
            }
        } else if (seen & c_functions).is_empty() {
            return self.exit(Reason::Unsupported);
        }
        self.require(callee, c_functions);
        // It gives all its results, however few the frame's caller wants: a hook that it sets sees them.
        let callers = self.suspend(call.first);
        let top = self.step_call(call, &Linkage::new(callers, call.first, None), None);
        self.fall_through_with(top);
    }

    fn replace_frame(&mut self, call: Span, callee: Value) {
        if self.frame.is_outermost() {
            return self.for_each_kind(call, |this, closure| match closure {
                Some(closure) => this.hand_over_frame(call, closure),
                None => this.step_tail_call(call),
            });
        }
        self.require_lua_code(callee);
        let linkage = self.frame.linkage.for_tail_call();
        self.for_each_kind(call, |this, closure| {
            let call = this.move_to_origin(call);
            let top = this.step_call(call, &linkage, closure);
            this.frame.returns.push((this.builder.current_block(), top));
        });
    }

    /// Ends the outermost frame with a direct call of a Lua function.
    fn hand_over_frame(&mut self, call: Span, closure: Value) {
        let (proto, end) =
            (self.builder.load(closure, self.declarations.fields.proto), self.end_of(call));
        // The stack must grow, or overflow, while the frame is still the caller's.
        let has_room = self.host_value(Operation::HasRoom, &[proto, end]);
        if self.site().is_generic() {
            let (frequency, short) = (self.frequency(), self.fork(has_room));
            let roomy = self.builder.current_block();
            self.builder.set_frequency(roomy, frequency);
            self.builder.set_frequency(short, frequency / 100.0);
            self.builder.switch_to(short);
            self.step_tail_call(call);
            self.builder.switch_to(roomy);
        } else {
            self.guard(has_room);
        }
        let call = self.move_to_origin(call);
        self.direct_tail_call(call, proto);
    }

    /// Guards that a value is a Lua function, or has one as its `__call`. Anything else needs the
    /// frame that calls it, which an error or a C function would look at.
    fn require_lua_code(&mut self, callee: Value) {
        let code = if self.site().operands[0].contains(tag::TABLE) {
            let is_table = self.is(callee, tag::TABLE);
            self.either(is_table, |this| this.callable_case(callee, true).0, |_| callee)
        } else {
            callee
        };
        self.require(code, tag::LUA_FUNCTION);
    }
}
