//! Calls of metamethods that are Lua functions. They are inlined, or else the instruction is a step.

use std::rc::Rc;

use unheap::ir::{SlotSet, Value};

use super::Translator;
use super::activation::Linkage;
use crate::bytecode::{Op, Operand, Register};
use crate::function::Functions;
use crate::language::Function;
use crate::library::Name;
use crate::profile::{Callee, Cases};
use crate::vm::{raw, tag};

fn handler_function(functions: &Functions, callee: Callee) -> Option<&Rc<Function>> {
    if let Callee::Lua(id) = callee { functions.get(id) } else { None }
}

impl Translator<'_> {
    /// Whether every metamethod that the instruction has called can be inlined. The other methods here
    /// require it, and inline without asking again, even on rare paths.
    pub(super) fn can_inline_handlers(&self) -> bool {
        let (site, functions) = (self.site(), self.context.functions);
        let can_inline = |&callee| {
            handler_function(functions, callee).is_some_and(|it| self.should_inline(it, 0..0))
        };
        let is_known = !site.is_generic() && !site.callees.has_others();
        is_known && site.callees.iter().next().is_some() && site.callees.iter().all(can_inline)
    }

    /// Inlines a metamethod, and calls `finish` with its result on each path that returns.
    pub(super) fn call_handler(
        &mut self,
        handler: Value,
        arguments: [Value; 2],
        mut finish: impl FnMut(&mut Self, Value),
    ) {
        self.inline_handler(handler, &arguments, 1, |this, origin| {
            let result = this.get_slot(origin);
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
        let (handler, key) = (self.handler_of(table, Name::NewIndex), self.operand(key));
        self.inline_handler(handler, &[object, key, value], 0, |this, _| this.fall_through());
        self.next_case(rest)
    }

    /// Ends the path with `..` of a table that has `__concat`, and one more value.
    pub(super) fn concatenate_by_handler(&mut self, target: Register, operands: [Value; 2]) {
        let table = self.unbox(operands[0], tag::TABLE);
        let handler = self.handler_of(table, Name::Concat);
        self.call_handler(handler, operands, |this, result| this.finish_with(target, result));
    }

    fn handler_of(&mut self, table: Value, event: Name) -> Value {
        let metatable = self.metatable(table);
        let metatable = self.required_metatable(metatable, self.site().stable_metatable());
        self.handler(metatable, event)
    }

    /// `finish` gets the slot of the results.
    fn inline_handler(
        &mut self,
        handler: Value,
        arguments: &[Value],
        wanted: usize,
        mut finish: impl FnMut(&mut Self, usize),
    ) {
        // After an exit, `luaV_finishOp` ends the instruction, and must find the slots as the VM leaves them.
        let (origin, written) = match self.frame.function.code()[self.frame.pc].op {
            Op::Concat { first, count } => (self.frame.index(first + count), SlotSet::new()),
            Op::GetMethod { target, .. } => (self.frame.end(), self.frame.slot(target + 1).into()),
            _ => (self.frame.end(), SlotSet::new()),
        };
        let (callees, functions) = (self.site().callees, self.context.functions);
        for (position, &callee) in callees.iter().enumerate() {
            let function = handler_function(functions, callee).expect("it can be inlined");
            let is_last = position + 1 == callees.iter().count();
            let (closure, rest) = self.lua_case(handler, function, is_last);
            self.put_slots(origin, &[&[handler], arguments].concat(), None);
            let callers = self.suspend_keeping(origin, &written);
            let linkage =
                Linkage { status: raw::CIST_FRESH, ..Linkage::new(callers, origin, Some(wanted)) };
            for (block, _) in self.inline(function, closure, arguments.len(), linkage) {
                self.builder.switch_to(block);
                finish(self, origin);
            }
            self.next_case(rest);
        }
    }
}
