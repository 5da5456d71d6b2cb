//! `pcall` and `xpcall` of a Lua function that is inlined.
//!
//! Compiled code raises errors only in steps and calls. A function that has none needs no protection
//! until it exits, and then `uh_take_over` gives it to the interpreter under a real one. So the call is
//! just one more inlined frame, that of the C function. If the function turns out to have a step, the
//! unit is translated again without inlining it.

use std::ops::Range;
use std::rc::Rc;

use unheap::ir::{Block, Cond};
use unheap_jit::Reason;

use super::Translator;
use super::activation::{Linkage, Top};
use super::spans::Span;
use crate::bytecode::Count;
use crate::declarations::Operation;
use crate::language::Function;
use crate::library::Builtin;
use crate::vm::{raw, tag};

/// `LUAI_MAXCCALLS`.
const C_CALL_LIMIT: usize = 200;
/// `LUA_MINSTACK`.
const C_FRAME_SLOTS: usize = 20;

/// The arguments of `pcall` or `xpcall` that are not the callee's.
fn own_arguments(protector: Builtin) -> usize {
    if protector == Builtin::Xpcall { 2 } else { 1 }
}

impl Translator<'_> {
    pub(super) fn should_protect_inline(
        &self,
        protector: Builtin,
        function: &Function,
        call: Range<usize>,
    ) -> bool {
        call.len() > own_arguments(protector)
            && !self.with_steps.contains(&function.id())
            && self.should_inline(function, call)
    }

    /// Ends the paths on which the call in `slots` is one of `protector` on `function`. Gives the block for
    /// other calls, unless this is the last case.
    pub(super) fn protected_case(
        &mut self,
        (protector, function): (Builtin, &Rc<Function>),
        slots: Range<usize>,
        wanted: Count,
        is_last: bool,
    ) -> Option<Block> {
        let (first, values) = (slots.start, self.get_slots(slots.clone()));
        let rest = self.builtin_case(values[0], protector, is_last);
        let (closure, other) = self.lua_case(values[1], function, is_last);
        let (own, arguments) = values[1..].split_at(own_arguments(protector));
        // `xpcall` keeps its own arguments, and `pcall` moves its one.
        let kept = if let [_, handler] = *own {
            self.require(handler, tag::functions());
            own.len()
        } else {
            0
        };
        self.require_c_depth();

        let (flag, origin) = (first + 1 + kept, first + 2 + kept);
        let succeeded = self.builder.constant(tag::TRUE);
        self.put_slots(flag, &[&[succeeded, own[0]], arguments].concat(), None);
        let frame = raw::Frame {
            savedpc: std::ptr::null(),
            func: first as i32,
            top: (slots.end + C_FRAME_SLOTS) as i32,
            nextraargs: kept as i32,
            nresults: wanted.map_or(-1, |count| count as i16),
            callstatus: raw::CIST_C,
        };
        self.extent = self.extent.max(frame.top as usize);
        let callers = self.suspend_below_c_function(frame, origin);
        let linkage = Linkage { status: raw::CIST_FRESH, ..Linkage::new(callers, origin, None) };

        let (steps, exits) = (self.steps.len(), self.exits.len());
        for (block, top) in self.inline(function, closure, arguments.len(), linkage) {
            self.builder.switch_to(block);
            debug_assert_ne!(top, Top::Unused, "all results are wanted");
            let top = self.deliver(Span { first: flag, top }, first, wanted);
            self.fall_through_with(top);
        }
        // An `Unsupported` exit mostly stands for an error that recurs. The kit would give up the whole unit for it.
        let gives_up = self.exits[exits..].iter().any(|it| it.reason == Reason::Unsupported);
        if self.steps.len() > steps || gives_up {
            self.with_steps.push(function.id());
        }
        self.merge(rest, other)
    }

    /// Guards that the calls from C which are inlined here, with one more, would not overflow the C stack.
    fn require_c_depth(&mut self) {
        let callers = self.frame.linkage.callers.frames.iter().map(|it| it.callstatus);
        let statuses = callers.chain([self.frame.linkage.status]);
        let inlined = statuses.filter(|status| status & raw::CIST_FRESH != 0).count();
        let depth = self.host_value(Operation::CDepth, &[]);
        let fits = self.compare_with(Cond::Lt, depth, (C_CALL_LIMIT - inlined - 1) as i64);
        self.guard(fits);
    }
}
