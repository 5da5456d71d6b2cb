//! Calls and returns: inlined where the profile names the callee, and else direct or steps.

use std::ops::Range;
use std::rc::Rc;

use unheap::ir::{Block, Cond, Value};

use super::Translator;
use super::activation::{Linkage, Top};
use super::recursion::calls_itself;
use super::spans::Span;
use crate::bytecode::{Count, Register};
use crate::declarations::Operation;
use crate::language::Function;
use crate::library::{Builtin, Name};
use crate::profile::Callee;
use crate::vm::{self, tag};

/// A callee that gets a path of its own.
pub(super) enum Target {
    Inline(Rc<Function>),
    /// The running closure.
    Itself,
    /// A table whose `__call` is this.
    Callable(Rc<Function>),
    /// `pcall` or `xpcall` of this function.
    Protected(Builtin, Rc<Function>),
    Builtin(Builtin),
}

impl Translator<'_> {
    pub(super) fn call(&mut self, function: Register, arguments: Count, wanted: Count) {
        let call = self.span(function, 1, arguments);
        self.for_each_count(call, 1, Self::has_target, |this, call| {
            this.call_with(function, call, wanted)
        });
    }

    fn call_with(&mut self, function: Register, call: Span, wanted: Count) {
        let rest = self.dispatch(call, wanted, |this, callee, closure, count| {
            let callers = this.suspend(call.first);
            let linkage = Linkage::new(callers, call.first, wanted);
            for (block, top) in this.inline(callee, closure, count, linkage) {
                this.builder.switch_to(block);
                this.fall_through_with(top);
            }
        });
        if rest.is_some() {
            let callers = self.suspend(call.first);
            let linkage = Linkage::new(callers, call.first, wanted);
            if let Some(slots) = call.known() {
                self.inline_base_case(slots, &linkage);
            }
            if self.try_light_call(function, call, &linkage) {
                return;
            }
            self.for_each_kind(call, |this, closure| {
                let top = this.step_call(call, &linkage, closure);
                this.speculate_on_result(function);
                this.fall_through_with(top);
            });
        }
    }

    /// Runs `make_call` on one path for Lua functions, with the closure, and on another for any other callee.
    pub(super) fn for_each_kind(
        &mut self,
        call: Span,
        mut make_call: impl FnMut(&mut Self, Option<Value>),
    ) {
        let site = self.site();
        if site.operands[0].contains(tag::LUA_FUNCTION) {
            let is_last = !site.is_generic() && !self.needs_step(call);
            let callee = self.get_slot(call.first);
            let (callee, rest) = self.case_of(callee, tag::LUA_FUNCTION, is_last);
            let closure = self.builder.unbox(tag::LUA_FUNCTION, callee);
            make_call(self, Some(closure));
            if self.next_case(rest).is_none() {
                return;
            }
        }
        make_call(self, None);
    }

    /// Whether the call has had a callee that is no Lua function, and that has no path of its own.
    pub(super) fn needs_step(&self, call: Span) -> bool {
        let site = self.site();
        let has_path =
            |&builtin| call.known().is_some_and(|it| self.suits(builtin, &site, it.len() - 1));
        site.calls_unknown || site.builtins.has_others() || !site.builtins.iter().all(has_path)
    }

    pub(super) fn return_values(&mut self, first: Register, count: Count) {
        let results = self.span(first, 0, count);
        self.close_from(0);
        // The guard on the number of results could not exit after a step that has closed variables.
        let gains =
            |this: &Self, _| this.frame.linkage.wanted.is_none() && this.frame.closable.is_none();
        self.for_each_count(results, 0, gains, Self::return_with);
    }

    fn return_with(&mut self, results: Span) {
        if self.frame.is_outermost() {
            self.require_lent_intact(results);
            let results = self.move_to_origin(results);
            if results.top == Top::Known(1) {
                self.offer_record();
            }
            return self.return_from_unit(results);
        }
        let Linkage { origin, wanted, .. } = self.frame.linkage;
        let top = self.deliver(results, origin, wanted);
        self.frame.returns.push((self.builder.current_block(), top));
    }

    /// Gives each known callee its path. Returns `Some` if the current path is left for other callees.
    pub(super) fn dispatch(
        &mut self,
        call: Span,
        wanted: Count,
        mut inline: impl FnMut(&mut Self, &Rc<Function>, Value, usize),
    ) -> Option<()> {
        let Some(slots) = call.known() else { return Some(()) };
        let (targets, is_complete) = match self.hinted_target(slots.clone()) {
            _ if calls_itself(&self.frame.function, self.frame.pc) && self.should_unroll() => {
                (vec![Target::Itself], true)
            }
            Some(target) => (vec![target], !self.site().is_generic()),
            None => match self.expect_target(slots.clone()) {
                Some(target) => (vec![target], true),
                None => self.targets(slots.clone()),
            },
        };
        let (callee, paths) = (self.get_slot(call.first), self.hints.paths.clone());
        for (position, target) in targets.iter().enumerate() {
            self.hints.paths.clone_from(&paths);
            let is_last = is_complete && position + 1 == targets.len();
            let rest = match *target {
                Target::Inline(ref function) => {
                    let (closure, rest) = self.lua_case(callee, function, is_last);
                    inline(self, function, closure, slots.len() - 1);
                    rest
                }
                Target::Itself => {
                    let function = Rc::clone(&self.frame.function);
                    let closure = self.require_itself(callee);
                    inline(self, &function, closure, slots.len() - 1);
                    None
                }
                Target::Callable(ref function) => {
                    let (handler, rest) = self.callable_case(callee, is_last);
                    let (closure, other) = self.lua_case(handler, function, is_last);
                    let mut values = self.get_slots(slots.clone());
                    values.insert(0, handler);
                    self.put_slots(call.first, &values, None);
                    inline(self, function, closure, slots.len());
                    self.merge(rest, other)
                }
                Target::Protected(protector, ref function) => {
                    self.protected_case((protector, function), slots.clone(), wanted, is_last)
                }
                Target::Builtin(builtin) => {
                    let rest = self.builtin_case(callee, builtin, is_last);
                    self.builtin(builtin, slots.clone(), wanted);
                    rest
                }
            };
            self.next_case(rest)?;
        }
        Some(())
    }

    /// Whether some callee would get a path of its own, if the call were in these slots.
    pub(super) fn has_target(&self, call: Range<usize>) -> bool {
        self.hinted_target(call.clone()).or_else(|| self.expected_target(call.clone())).is_some()
            || !self.targets(call).0.is_empty()
    }

    /// The callee that the hints name, such as a closure that the unit has made, if the profile has several.
    fn hinted_target(&self, call: Range<usize>) -> Option<Target> {
        let site = self.site();
        let protector = site.builtins.single().copied().filter(|it| it.is_protector());
        let protector = protector.filter(|_| site.operands[0] == tag::C_FUNCTION.into());
        let proto = self.hints.callee_in(call.start + usize::from(protector.is_some()))?;
        let function = self.context.functions.find(proto)?;
        let callee =
            protector.map_or(Callee::Lua(function.id()), |it| Callee::Protected(it, function.id()));
        let is_one_of_several = site.callees.has_others()
            || site.callees.iter().count() > 1 && site.callees.iter().any(|&it| it == callee);
        is_one_of_several.then(|| self.target(callee, call)).flatten()
    }

    /// The site's callees that get paths, and whether they are all that it has had.
    fn targets(&self, call: Range<usize>) -> (Vec<Target>, bool) {
        let site = self.site();
        let target = |callee| self.target(callee, call.clone());
        if site.is_generic() {
            return (Vec::new(), false);
        }
        // With many callees only builtins get paths. Each would be a step, where a Lua function is a direct call.
        if site.callees.has_others() {
            let builtins = site.builtins.iter().map(|&it| Callee::Builtin(it));
            return (builtins.filter_map(target).collect(), false);
        }
        let targets: Vec<Target> = site.callees.iter().copied().filter_map(target).collect();
        let is_complete = !targets.is_empty() && targets.len() == site.callees.iter().count();
        (targets, is_complete)
    }

    pub(super) fn target(&self, callee: Callee, call: Range<usize>) -> Option<Target> {
        match callee {
            Callee::Lua(id) | Callee::Callable(id) => {
                let function = self.context.functions.get(id)?;
                let target =
                    if callee == Callee::Lua(id) { Target::Inline } else { Target::Callable };
                self.should_inline(function, call).then(|| target(Rc::clone(function)))
            }
            Callee::Protected(protector, id) => {
                let function = self.context.functions.get(id)?;
                self.should_protect_inline(protector, function, call)
                    .then(|| Target::Protected(protector, Rc::clone(function)))
            }
            Callee::Builtin(builtin) => self
                .suits(builtin, &self.site(), call.len() - 1)
                .then_some(Target::Builtin(builtin)),
        }
    }

    /// Goes on where `callee` is a closure of this function, and gives that closure.
    pub(super) fn lua_case(
        &mut self,
        callee: Value,
        function: &Function,
        is_last: bool,
    ) -> (Value, Option<Block>) {
        let hinted = self.hints.constant(callee);
        let (callee, other_type) = self.case_of(callee, tag::LUA_FUNCTION, is_last);
        let closure = self.builder.unbox(tag::LUA_FUNCTION, callee);
        let proto = function.proto();
        // If the callee is a constant, a guard on the closure folds away, but one on its `Proto` would not.
        let is_only =
            |it: &vm::Value| it.as_proto() == Some(proto) && proto.hook().closures.get() <= 1;
        if let Some(only) = hinted.filter(|it| is_last && is_only(it)) {
            let only = self.constant_object(only);
            self.guard_value(closure, only);
            return (only, None);
        }
        let proto = self.builder.load(closure, self.declarations.fields.proto);
        (closure, self.code_case(proto, function.proto().as_ptr() as usize, other_type))
    }

    /// Goes on where `callee` is a table with a metatable, and gives its `__call`.
    pub(super) fn callable_case(&mut self, callee: Value, is_last: bool) -> (Value, Option<Block>) {
        let (table, rest) = self.case_of(callee, tag::TABLE, is_last);
        let table = self.builder.unbox(tag::TABLE, table);
        let metatable = self.metatable(table);
        let metatable = self.require(metatable, tag::TABLE);
        (self.handler(metatable, Name::Call), rest)
    }

    pub(super) fn builtin_case(
        &mut self,
        callee: Value,
        builtin: Builtin,
        is_last: bool,
    ) -> Option<Block> {
        let kind = if builtin.is_closure() { tag::C_CLOSURE } else { tag::C_FUNCTION };
        let (callee, other_type) = self.case_of(callee, kind, is_last);
        let mut code = self.builder.unbox(kind, callee);
        if kind == tag::C_CLOSURE {
            code = self.host_value(Operation::ClosureCode, &[code]);
        }
        self.code_case(code, self.context.library.address(builtin), other_type)
    }

    /// Goes on where `code` is the expected one. Other code goes to `rest`, or exits if there is none.
    fn code_case(&mut self, code: Value, expected: usize, rest: Option<Block>) -> Option<Block> {
        let expected = self.address(expected);
        let Some(rest) = rest else {
            self.guard_value(code, expected);
            return None;
        };
        let (matches, block) =
            (self.builder.compare(Cond::Eq, code, expected), self.builder.block());
        self.builder.set_frequency(block, self.frequency());
        self.builder.branch(matches, block, rest);
        self.builder.switch_to(block);
        Some(rest)
    }
}
