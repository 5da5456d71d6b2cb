//! Calls of metamethods that are Lua functions. They are inlined, or else the instruction is a step.

use unheap::ir::Value;
use unheap_jit::Reason;

use super::Translator;
use super::activation::Linkage;
use super::calls::Target;
use crate::bytecode::Operand;
use crate::library::Name;
use crate::profile::Cases;
use crate::vm::{raw, tag};

impl Translator<'_> {
    /// Whether every metamethod that the instruction has called can be inlined.
    pub(super) fn can_inline_handlers(&self) -> bool {
        self.targets(None).1
    }

    /// Inlines a metamethod, and calls `finish` with its result on each path that returns.
    pub(super) fn call_handler(
        &mut self,
        handler: Value,
        arguments: [Value; 2],
        mut finish: impl FnMut(&mut Self, Value),
    ) {
        self.inline_handler(handler, &arguments, 1, |this| {
            let result = this.get_slot(this.frame.end());
            finish(this, result);
        });
    }

    /// Ends the paths of a store on which the table lacks the key, and so its `__newindex` is called. Gives
    /// `Some` if the current path is left for a table that has the key.
    pub(super) fn store_by_handler(
        &mut self,
        object: Value,
        key: Operand,
        value: Value,
    ) -> Option<()> {
        let (site, table) = (self.site(), self.unbox(object, tag::TABLE));
        let raw_key = self.table_key(table, key, &site);
        let old = self.raw_get(table, raw_key);
        let (_, rest) = self.case_of(old, tag::NIL, !site.cases.has(Cases::PRESENT));
        let metatable = self.metatable(table);
        let metatable = self.required_metatable(metatable, site.stable_metatable());
        let (handler, key) = (self.handler(metatable, Name::NewIndex), self.operand(key));
        self.inline_handler(handler, &[object, key, value], 0, Self::fall_through);
        self.next_case(rest)
    }

    fn inline_handler(
        &mut self,
        handler: Value,
        arguments: &[Value],
        wanted: usize,
        mut finish: impl FnMut(&mut Self),
    ) {
        let (origin, (targets, is_complete)) = (self.frame.end(), self.targets(None));
        if !is_complete {
            // Inlining for an earlier case of this instruction has used up the unit's size.
            return self.exit(Reason::Speculation);
        }
        for (position, target) in targets.iter().enumerate() {
            let Target::Inline(function) = target else {
                unreachable!("a metamethod is no builtin")
            };
            let (closure, rest) = self.lua_case(handler, function, position + 1 == targets.len());
            self.put_slots(origin, &[&[handler], arguments].concat(), None);
            let callers = self.suspend(origin);
            let linkage =
                Linkage { status: raw::CIST_FRESH, ..Linkage::new(callers, origin, Some(wanted)) };
            for (block, _) in self.inline(function, closure, arguments.len(), linkage) {
                self.builder.switch_to(block);
                finish(self);
            }
            self.next_case(rest);
        }
    }
}
