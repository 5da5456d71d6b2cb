//! Host operations, and calls of functions without a body: what each sees, and its hook.
//!
//! What an operation does is a function of the seed and of all that it may read. So a pass that
//! changes anything that the declaration lets it see changes the rest of the run.

use std::sync::LazyLock;

use super::access::{Permit, Scope};
use super::log::{EntryKind, SlotValues};
use super::script::Observer;
use super::view::{Naming, View, covers};
use super::{Heap, Model};
use crate::interp::fault::require;
use crate::interp::random::{Random, mix};
use crate::interp::{Completion, Datum, Fault, FaultKind, Host, HostCall};
use crate::ir::{
    ArgUse, Func, Function, HeapClass, HostOp, HostOpDecl, Inst, Op, Param, Slot, SlotSet,
};

/// How many captured objects the host holds on to. Older ones are forgotten, to keep runs linear.
const MAX_KEPT: usize = 12;

static UNKNOWN: LazyLock<HostOpDecl> =
    LazyLock::new(|| HostOpDecl::new("a function without a body"));

/// The objects that an operation may touch, each list in the order in which it sees them.
#[derive(Default)]
pub(super) struct Reach {
    /// What it may keep or store anywhere.
    pub(super) outside: Vec<Datum>,
    readable: Vec<Datum>,
    pub(super) writable: Vec<Datum>,
    pub(super) returnable: Vec<Datum>,
}

/// One execution of an operation.
pub(super) struct Operation<'m, 'a> {
    pub(super) decl: &'m HostOpDecl,
    pub(super) observer: Observer,
    pub(super) func: Func,
    pub(super) function: &'m Function,
    pub(super) inst: Inst,
    pub(super) first_slot: usize,
    pub(super) args: &'a [Datum],
    /// Whether no pass may drop it.
    pub(super) has_effect: bool,
    // This set and the next two count from the outermost function's slot 0.
    pub(super) slots_read: SlotSet,
    pub(super) slots_maybe_written: SlotSet,
    pub(super) slots_written: SlotSet,
}

impl Operation<'_, '_> {
    pub(super) fn usage(&self, position: usize) -> ArgUse {
        self.decl.param(position).map_or(ArgUse::CAPTURED, Param::usage)
    }

    pub(super) fn args_used(&self, usage: ArgUse) -> impl Iterator<Item = (usize, Datum)> + '_ {
        self.args
            .iter()
            .copied()
            .enumerate()
            .filter(move |&(position, _)| self.usage(position).contains(usage))
    }
}

impl<'m, H: Heap> Model<'m, H> {
    /// Runs the host operation `inst` of `func`, whose slot 0 is `first_slot`, or its call of
    /// `callee`, which has no body. Gives [`Completion::Suspended`] if the whole run has ended inside
    /// a closure that the operation called.
    pub fn perform(
        &mut self,
        func: Func,
        inst: Inst,
        first_slot: usize,
        callee: Option<Func>,
        args: &[Datum],
        results: &mut Vec<Datum>,
    ) -> Result<Completion, Fault> {
        results.clear();
        let operation = self.describe(func, inst, first_slot, callee, args)?;
        let pinned = std::mem::take(&mut self.pinned);
        self.check_nesting(&operation)?;
        let is_barrier = operation.args_used(ArgUse::IGNORED_WHEN_VIRTUAL).next().is_some();
        let lock = operation.decl.lock();
        let start = self
            .start_operation(&operation, operation.has_effect && !is_barrier && lock.is_none())?;
        let completion = match lock {
            Some(lock) => self.use_lock(&operation, lock).map(|()| Completion::Returned),
            None if is_barrier => self.barrier(&operation).map(|()| Completion::Returned),
            None => self.act(&operation, pinned, results),
        }?;
        self.end_operation(&operation, start, completion, results).map(|()| completion)
    }

    fn act(
        &mut self,
        operation: &Operation<'m, '_>,
        pinned: Vec<Datum>,
        results: &mut Vec<Datum>,
    ) -> Result<Completion, Fault> {
        if operation.decl.may_collect() && self.is_logging() {
            self.collect()?;
        }
        let (reach, slots, random) = self.look(operation, &pinned)?;
        self.hold_reach(&reach)?;
        if !operation.decl.writes().is_empty() {
            let captured = operation.args_used(ArgUse::CAPTURED).map(|arg| arg.1);
            for value in captured.chain(pinned).chain(slots.iter().filter_map(|slot| slot.1)) {
                self.keep(value, operation.decl.writes())?;
            }
        }
        match operation.observer {
            Observer::Operation(op) if self.scenario.hooks.contains_key(&op) => {
                self.run_hook(op, operation, reach, results)
            }
            _ => self.improvise(operation, reach, &slots, random, results),
        }
    }

    fn describe<'a>(
        &self,
        func: Func,
        inst: Inst,
        first_slot: usize,
        callee: Option<Func>,
        args: &'a [Datum],
    ) -> Result<Operation<'m, 'a>, Fault> {
        let module = self.module;
        let function = module.body(func).filter(|function| inst.index() < function.inst_bound());
        let no_call = || Fault::new(FaultKind::Unsupported, format!("{inst} of {func} is no call"));
        let function = function.ok_or_else(no_call)?;
        let (decl, observer) = match (function.op(inst), callee) {
            (Op::Host(op, _), _) => (module.host_op(op), Observer::Operation(op)),
            (_, Some(callee)) => {
                let behaviour = module.func(callee).behaviour().map(|op| module.host_op(op));
                (behaviour.unwrap_or(&*UNKNOWN), Observer::Unknown(callee))
            }
            _ => return Err(no_call()),
        };
        let own_access = function.slot_access(inst, module);
        let (access, base) = match function.op(inst).callee_base() {
            Some(base) => (decl.slots(), first_slot + base.index()),
            None => (&*own_access, first_slot),
        };
        let absolute = |slots: &SlotSet| slots.shifted(Slot::from_index(base));
        let (mut slots_read, mut slots_maybe_written) =
            (absolute(access.reads()), absolute(access.may_write()));
        let slots_written = absolute(access.writes());
        // A hooked operation throws only when its real meaning does, and the rest of the run shows
        // that. So that it may throw does not make it an effect, and a host may fold away a use
        // that does not throw.
        let is_hooked =
            matches!(observer, Observer::Operation(op) if self.scenario.hooks.contains_key(&op));
        let has_effect = !decl.writes().is_empty()
            || decl.may_throw() && !is_hooked
            || decl.may_collect()
            || !slots_maybe_written.is_empty()
            || !slots_written.is_empty();
        // The old contents of a slot that may be written count as read, unless it is surely written.
        slots_read.union_with(&slots_maybe_written.without(&slots_written));
        if has_effect && self.closure_stacks.is_empty() {
            slots_maybe_written.union_with(self.script.facts.slots.aliased());
            slots_read.union_with(self.script.facts.slots.aliased());
        }
        Ok(Operation {
            decl,
            observer,
            func,
            function,
            inst,
            first_slot,
            args,
            has_effect,
            slots_read,
            slots_maybe_written,
            slots_written,
        })
    }

    /// An operation in a closure may do no more than the one that called the closure.
    fn check_nesting(&self, operation: &Operation<'_, '_>) -> Result<(), Fault> {
        let Some(Permit { decl: outer, .. }) = self.permits.last() else { return Ok(()) };
        let inner = operation.decl;
        let within = |inner: &[HeapClass], outer| {
            inner.iter().all(|&class| covers(self.module, outer, class))
        };
        let fits = within(inner.reads(), outer.reads())
            && within(inner.writes(), outer.writes())
            && (outer.may_collect() || !inner.may_collect())
            && (self.quiet == 0 || !operation.has_effect);
        require!(
            fits,
            FalseDeclaration,
            "`{}` calls a closure that runs `{}`, which may do more",
            outer.name(),
            inner.name()
        );
        Ok(())
    }

    /// Runs an operation that is ignored for a virtual object. It does nothing, since a pass may drop
    /// it, but it is logged for an object that an effect has seen, which cannot be virtual.
    fn barrier(&mut self, operation: &Operation<'_, '_>) -> Result<(), Fault> {
        let name = operation.decl.name();
        require!(
            operation.slots_written.is_empty(),
            FalseDeclaration,
            "`{name}` may be dropped, so it cannot surely write a slot"
        );
        let mut subjects = operation.args_used(ArgUse::IGNORED_WHEN_VIRTUAL);
        if operation.has_effect
            && subjects.all(|(_, arg)| self.object_in(arg).is_some_and(|it| self.is_named(it)))
        {
            let mut view = self.open_view(Naming::Known, self.role.as_text);
            self.show_call(&mut view, operation, |_| false);
            self.log(EntryKind::Effect, view, 0);
        }
        Ok(())
    }

    pub(super) fn show_call(
        &mut self,
        view: &mut View,
        operation: &Operation<'_, '_>,
        deep: impl Fn(usize) -> bool,
    ) {
        match operation.observer {
            Observer::Unknown(func) => {
                view.put(!(func.index() as u64), format_args!("{}(", self.module.func(func).name()))
            }
            Observer::Operation(op) => {
                view.put(op.index() as u64, format_args!("{}(", operation.decl.name()))
            }
            _ => {}
        }
        self.show_list(view, operation.args, deep);
        view.say(format_args!(")\n"));
    }

    /// Logs all that the operation may read, and works out what it may touch.
    fn look(
        &mut self,
        operation: &Operation<'m, '_>,
        pinned: &[Datum],
    ) -> Result<(Reach, SlotValues, Random), Fault> {
        let (reads, has_effect) = (operation.decl.reads(), operation.has_effect);
        if has_effect && !self.role.checks {
            self.print_effect(operation)?;
        }
        let naming = if has_effect && self.role.checks { Naming::All } else { Naming::Initial };
        let mut view = self.open_view(naming, self.role.as_text && self.role.checks);
        self.show_call(&mut view, operation, |position| {
            operation.usage(position).contains(ArgUse::CAPTURED)
        });
        if has_effect && !pinned.is_empty() {
            view.say(format_args!("pinned "));
            self.show_list(&mut view, pinned, |_| true);
            view.say(format_args!("\n"));
        }
        let observer = if operation.has_effect { Observer::Effect } else { operation.observer };
        let slots = self.observe_slots(observer, &operation.slots_read, &Default::default())?;
        self.show_slots(&mut view, &slots, true);
        self.show_world(&mut view, reads, has_effect)?;
        let mut outside = view.objects.clone();
        if reads.is_empty() && self.may_use_objects(operation) {
            self.charge(self.initial.len())?;
            outside.extend_from_slice(&self.initial);
        }
        operation.args_used(ArgUse::READ).for_each(|(_, arg)| self.reach(&mut view, arg));
        self.expand(&mut view, reads)?;

        if has_effect {
            self.show_locks(&mut view, &[])?;
        }

        let mut reach = Reach::default();
        if !self.scenario.hooks.is_empty() {
            reach.readable = [&view.objects[..], &outside].concat();
        }
        reach.writable = self.reached(operation, ArgUse::WRITTEN, &outside)?;
        reach.returnable = self.reached(operation, ArgUse::RETURNED, &outside)?;
        reach.outside = outside;
        let seed = mix(mix(self.scenario.seed, view.hash), if has_effect { self.epoch } else { 0 });
        if has_effect {
            self.log(EntryKind::Effect, view, 0);
        } else {
            self.close_view(view);
        }
        Ok((reach, slots, Random::new(seed)))
    }

    /// Whether it may have a use for an object that it was not given: to return, throw, store or pass on.
    fn may_use_objects(&self, operation: &Operation<'_, '_>) -> bool {
        let (function, decl) = (operation.function, operation.decl);
        function.results(operation.inst).any(|result| function.repr(result).is_managed())
            || operation.args.iter().any(|arg| arg.repr().is_managed())
            || decl.may_throw()
            || !self.scenario.hooks.is_empty()
            || decl.writes().iter().any(|&class| class != HeapClass::IO)
            || !(operation.slots_written.is_empty() && operation.slots_maybe_written.is_empty())
    }

    /// The arguments with this usage and what the operation can read its way to from them, and then
    /// the outside objects.
    fn reached(
        &mut self,
        operation: &Operation<'_, '_>,
        usage: ArgUse,
        outside: &[Datum],
    ) -> Result<Vec<Datum>, Fault> {
        let mut view = self.open_view(Naming::Initial, false);
        operation.args_used(usage | ArgUse::READ).for_each(|(_, arg)| self.reach(&mut view, arg));
        self.expand(&mut view, operation.decl.reads())?;
        operation.args_used(usage).for_each(|(_, arg)| self.reach(&mut view, arg));
        let objects = [&view.objects[..], outside].concat();
        self.close_view(view);
        Ok(objects)
    }

    fn print_effect(&mut self, operation: &Operation<'_, '_>) -> Result<(), Fault> {
        let mut view = self.open_view(Naming::Initial, true);
        self.show_call(&mut view, operation, |position| {
            operation.usage(position).contains(ArgUse::READ)
        });
        self.expand(&mut view, operation.decl.reads())?;
        let text = self.close_view(view).1;
        self.effects.push(text.trim_end().replacen('\n', " where ", 1).replace('\n', "; "));
        Ok(())
    }

    fn keep(&mut self, value: Datum, written: &'m [HeapClass]) -> Result<(), Fault> {
        let Some(object) = self.object_in(value) else { return Ok(()) };
        if !self.has_identity(object) || !self.kept.contains(&(object, written)) {
            if self.kept.len() == MAX_KEPT && self.scenario.hooks.is_empty() {
                let forgotten = self.kept.remove(0).0;
                self.take(forgotten);
            }
            self.give(object)?;
            self.kept.push((object, written));
        }
        self.publish(object)
    }

    fn run_hook(
        &mut self,
        op: HostOp,
        operation: &Operation<'m, '_>,
        reach: Reach,
        results: &mut Vec<Datum>,
    ) -> Result<Completion, Fault> {
        let hook = self.scenario.hooks[&op].clone();
        let &Operation { decl, inst, first_slot, args, .. } = operation;
        let mut scope = Scope {
            outside: reach.outside.into_iter().collect(),
            readable: reach.readable.into_iter().collect(),
            writable: reach.writable.into_iter().collect(),
            slots_read: operation.slots_read.clone(),
            slots_written: operation.slots_maybe_written.clone(),
        };
        scope.slots_written.union_with(&operation.slots_written);
        // Killing the slots that it surely writes shows whether the hook does write them.
        let must_write: Vec<_> = operation
            .slots_written
            .below(self.slot_bound)
            .filter(|&slot| !scope.slots_read.contains(slot))
            .collect();
        must_write.iter().for_each(|slot| self.kill_stack(slot.index()));
        self.wrapped.clear();
        self.permits.push(Permit { decl, born: Default::default(), scope: Some(scope) });
        let completion = hook(&mut HostCall { op, inst, first_slot, args, results }, self);
        let mut permit = self.permits.pop().expect("it was pushed above");
        let scope = permit.scope.take().expect("a hook has one");
        let (completion, name) = (completion?, decl.name());

        require!(completion != Completion::Suspended, Unsupported, "the hook of `{name}` suspends");
        let invalidates = matches!(completion, Completion::Invalidated(_));
        require!(
            !invalidates || !decl.writes().is_empty(),
            FalseDeclaration,
            "`{name}` invalidates its caller, but writes nothing"
        );
        if let Completion::Threw(exception) | Completion::Invalidated(Some(exception)) = completion
        {
            require!(decl.may_throw(), FalseDeclaration, "`{name}` throws");
            self.permit_keeping(&permit, exception, &scope.outside, "throws")?;
        }
        for slot in must_write {
            require!(
                self.peek_slot(slot.index(), None).is_some(),
                FalseDeclaration,
                "`{name}` leaves {slot} unwritten"
            );
        }
        if !decl.may_allocate() {
            permit.born.clear();
        }
        let returnable = reach.returnable.into_iter().collect();
        results
            .iter()
            .try_for_each(|&result| self.permit_keeping(&permit, result, &returnable, "returns"))?;
        Ok(completion)
    }
}
