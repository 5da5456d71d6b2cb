//! Calls, returns and metamethods: inlined where the profile names the callee, and else direct or steps.

use std::mem::replace;
use std::ops::Range;
use std::rc::Rc;

use unheap::ir::{Block, Cond, Value};
use unheap_jit::{Entry, Reason};

use super::Translator;
use super::activation::{Activation, Linkage, Top, entry_frequency};
use super::recursion::calls_itself;
use super::spans::Span;
use crate::bytecode::{Count, Register};
use crate::declarations::Operation;
use crate::language::Function;
use crate::library::{Builtin, Name};
use crate::policy;
use crate::profile::Callee;
use crate::vm::{raw, tag};

/// The paths out of a call, each with where its results end.
type Returns = Vec<(Block, Top)>;

/// A callee that gets a path of its own.
enum Target {
    Inline(Rc<Function>),
    /// The running closure.
    Itself,
    /// A table whose `__call` is this.
    Callable(Rc<Function>),
    Builtin(Builtin),
}

impl Translator<'_> {
    pub(super) fn call(&mut self, function: Register, arguments: Count, wanted: Count) {
        self.for_each_count(function, arguments, |this, call| {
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

    /// Gives Lua functions, which come with their closure, another path than other callees.
    pub(super) fn for_each_kind(
        &mut self,
        call: Span,
        mut make_call: impl FnMut(&mut Self, Option<Value>),
    ) {
        let site = self.site();
        if site.operands[0].contains(tag::LUA_FUNCTION) {
            let is_last = site.operands[0].single().is_some() && !site.is_generic();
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

    pub(super) fn return_values(&mut self, first: Register, count: Count) {
        let results = self.span(first, 0, count);
        self.close_from(0);
        if self.frame.is_outermost() {
            let results = self.move_to_origin(results);
            if results.top == Top::Known(1) {
                self.offer_record();
            }
            return self.return_from_unit(results);
        }
        let Linkage { origin, wanted, .. } = self.frame.linkage;
        let top = match (results.known(), wanted) {
            (Some(slots), _) => {
                let values = self.get_slots(slots);
                self.put_slots(origin, &values, wanted)
            }
            (None, None) => self.move_to_origin(results).top,
            (None, Some(count)) => {
                let (top, nil) =
                    (self.host_value(Operation::Top, &[]), self.builder.constant(tag::NIL));
                self.extent = self.extent.max(results.first + count);
                for position in 0..count {
                    let exists =
                        self.compare_with(Cond::Gt, top, (results.first + position) as i64);
                    let value = self.get_slot(results.first + position);
                    let value = self.builder.select(exists, value, nil);
                    self.put_slot(origin + position, value);
                }
                Top::Unused
            }
        };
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
            None => self.targets(Some(slots.clone())),
        };
        let callee = self.get_slot(call.first);
        for (position, target) in targets.iter().enumerate() {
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
        self.hinted_target(call.clone()).is_some() || !self.targets(Some(call)).0.is_empty()
    }

    /// The closure that the unit seems to have made for this call, where the profile has several.
    fn hinted_target(&self, call: Range<usize>) -> Option<Target> {
        let function = self.context.functions.find(self.hints.callee_in(call.start)?)?;
        let callees = self.site().callees;
        let is_one_of_several = callees.has_others()
            || callees.iter().count() > 1
                && callees.iter().copied().any(|it| it == Callee::Lua(function.id()));
        (is_one_of_several && self.should_inline(function, call))
            .then(|| Target::Inline(Rc::clone(function)))
    }

    /// The site's callees that get paths, and whether they are all that it has had. A metamethod has
    /// no slots yet, and is never a builtin.
    fn targets(&self, call: Option<Range<usize>>) -> (Vec<Target>, bool) {
        let site = self.site();
        let target = |callee| match callee {
            Callee::Lua(id) | Callee::Callable(id) => {
                let function = self.context.functions.get(id)?;
                let target =
                    if callee == Callee::Lua(id) { Target::Inline } else { Target::Callable };
                self.should_inline(function, call.clone().unwrap_or_default())
                    .then(|| target(Rc::clone(function)))
            }
            Callee::Builtin(builtin) => self
                .suits(builtin, &site, call.as_ref()?.len() - 1)
                .then_some(Target::Builtin(builtin)),
        };
        if site.is_generic() {
            return (Vec::new(), false);
        }
        // Among many callees, only a builtin gains enough: it would be a step.
        if site.callees.has_others() {
            let builtins = site.builtins.iter().map(|&it| Callee::Builtin(it));
            return (builtins.filter_map(target).collect(), false);
        }
        let targets: Vec<Target> = site.callees.iter().copied().filter_map(target).collect();
        let is_complete = !targets.is_empty() && targets.len() == site.callees.iter().count();
        (targets, is_complete)
    }

    fn should_inline(&self, callee: &Function, mut call: Range<usize>) -> bool {
        let (frame, proto) = (&self.frame, callee.proto());
        let has_fresh_objects =
            self.hints.any_below(if call.is_empty() { frame.end() } else { call.end });
        // A function that takes a closure, and nests, is seldom recursive, but a loop inside a loop.
        let has_closure =
            call.any(|slot| self.hints.of_slot(slot).is_some_and(|hint| hint.proto().is_some()));
        let nesting = self.inlining.iter().filter(|&&id| id == callee.id()).count();
        if self.context.thread.is_dead(proto)
            || callee.count(callee.start(Entry::Call)) == 0
            || nesting > usize::from(has_closure && callee.id() != frame.function.id())
            || self.inlining.len() >= policy::DEPTH_LIMIT
            || self.budgeted_bytes > policy::INLINED_ALLOCATION_LIMIT
        {
            return false;
        }
        let temporaries = has_fresh_objects || callee.is_constructor();
        let frequency = self.frequency() / entry_frequency(self.context.compilation.entry());
        let limit = policy::callee_size_limit(frequency, temporaries, self.origins.len());
        callee.seen_size() <= limit
    }

    /// Goes on where `callee` is a closure of this function, and gives that closure.
    fn lua_case(
        &mut self,
        callee: Value,
        function: &Function,
        is_last: bool,
    ) -> (Value, Option<Block>) {
        let (callee, other_type) = self.case_of(callee, tag::LUA_FUNCTION, is_last);
        let closure = self.builder.unbox(tag::LUA_FUNCTION, callee);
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

    /// Translates a call whose function and `count` arguments are in place.
    pub(super) fn inline(
        &mut self,
        callee: &Rc<Function>,
        closure: Value,
        count: usize,
        linkage: Linkage,
    ) -> Returns {
        let (proto, origin) = (callee.proto(), linkage.origin);
        let (start, parameters) = (callee.start(Entry::Call), proto.parameter_count());
        let mut frame = Activation::new(callee, linkage, start, self.frequency());
        frame.closure = Some(closure);
        if frame.closure == self.frame.closure {
            frame.level = self.frame.level + usize::from(origin != self.frame.linkage.origin);
        }
        frame.hint = self.hints.of_slot(origin).filter(|hint| hint.proto() == Some(proto));
        self.put_slots(origin + 1 + count, &[], Some(parameters.saturating_sub(count)));
        let moved = if proto.is_vararg() { self.enter_varargs(&mut frame, count) } else { 0 };
        let extent = replace(&mut self.extent, frame.end());
        self.include(callee.id());

        self.inlining.push(callee.id());
        let caller = replace(&mut self.frame, frame);
        self.walk(start);
        self.inlining.pop();
        self.extent = extent.max(moved + self.extent);
        replace(&mut self.frame, caller).returns
    }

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
            self.put_slots(origin, &[handler, arguments[0], arguments[1]], None);
            let callers = self.suspend(origin);
            let linkage =
                Linkage { status: raw::CIST_FRESH, ..Linkage::new(callers, origin, Some(1)) };
            for (block, _) in self.inline(function, closure, 2, linkage) {
                self.builder.switch_to(block);
                let result = self.get_slot(origin);
                finish(self, result);
            }
            self.next_case(rest);
        }
    }
}
