//! Host operations and calls, with their exception edges.

use super::declarations::{Plan, Role, host_op, layout, some_access};
use super::{Feature, Writer};
use crate::ir::{BinaryOp, Cond, Func, Layout, NewInst, Op, Slot, SlotAccess, Type, Value};

impl Writer<'_> {
    pub(super) fn host_op(&mut self) {
        let op = self.random.of(&self.world.host_ops);
        let decl = self.module().host_op(op);
        let (mut access, may_throw) = (decl.slots().clone(), decl.may_throw());
        let mut types: Vec<Type> = decl.params().iter().map(|param| param.ty()).collect();
        let rest = decl.rest().map(|param| param.ty());
        types.extend((0..self.random.below(3)).filter_map(|_| rest));
        let args = self.values(&types);
        let mut special = None;
        if self.features.has(Feature::Slots) && op != host_op("barrier") && self.random.one_in(3) {
            access = some_access(self.slots.len(), self.random);
            special = Some(self.code.edit(|editor| editor.add_slot_override(access.clone())));
        }
        self.apply_access(&access);
        self.emit_call(NewInst::new(Op::Host(op, special), &args), may_throw);
    }

    pub(super) fn intrinsic(&mut self) {
        // The operations on objects come last, and only in a program that has objects.
        let names = ["twice", "divide", "int_or_zero", "same", "cell_value", "pair_of"];
        let count = if self.features.has(Feature::Objects) { names.len() } else { 3 };
        let op = host_op(self.random.of(&names[..count]));
        let decl = self.module().host_op(op);
        let types: Vec<Type> = decl.params().iter().map(|param| param.ty()).collect();
        let may_throw = decl.may_throw();
        let mut args = self.values(&types);
        // Unless a divisor is a constant other than zero, the division may throw.
        if may_throw && !(self.features.has(Feature::Exceptions) && self.random.one_in(2)) {
            let divisor = self.random.of(&[1, 2, 7]);
            args[1] = self.int(divisor);
        }
        self.emit_call(NewInst::new(Op::Host(op, None), &args), may_throw);
    }

    fn values(&mut self, types: &[Type]) -> Vec<Value> {
        types.iter().map(|&ty| self.value(ty)).collect()
    }

    pub(super) fn call(&mut self) {
        let world = self.world;
        let is_fold = self.plan.is_fold;
        if let Some(&callee) = world.bodiless.first().filter(|_| !is_fold && self.random.one_in(3))
        {
            let params = self.module().func(callee).params().to_vec();
            let args = self.values(&params);
            let base = self.open_frame(None);
            return self.emit_call(NewInst::new(Op::Call(callee, base), &args), true);
        }
        let Some(callee) = self.random.pick(
            world
                .plans
                .iter()
                .filter(|plan| plan.role == Role::Plain && (plan.is_fold || !is_fold)),
        ) else {
            return;
        };
        self.within_depth(callee.func > self.plan.func, |this, depth| {
            let decl = this.module().func(callee.func).clone();
            let mut args = vec![depth];
            args.extend(decl.params()[1..].iter().map(|&ty| this.argument(ty)));
            let base = this.open_frame(Some(callee));
            let op = if this.random.one_in(5) && decl.is_addressable() {
                args.insert(0, this.function_pointer(callee.func));
                this.profile(Role::Plain);
                Op::CallIndirect(base)
            } else {
                Op::Call(callee.func, base)
            };
            let block = this.code.current_block();
            if callee.is_fold && !this.random.one_in(4) {
                this.to_hold.clone_from(&args);
            }
            this.emit_call(NewInst::new(op, &args).with_results(decl.results()), true);
            // Unless a handler has joined in, the callee has returned, with its live slots filled.
            let live_out = callee.slots.live_out().below(callee.formats.len());
            if let Some(slot) =
                this.random.pick(live_out).filter(|_| this.code.current_block() == block)
            {
                let format = callee.formats[slot.index()];
                let value = this
                    .code
                    .get_stack(Slot::from_index(base.index() + slot.index()), format.into());
                this.keep(value);
            }
            this.read_field();
        });
    }

    /// Ends some paths with a tail call, if a function may take this one's place.
    pub(super) fn tail_call(&mut self) {
        let (world, module) = (self.world, self.code.module());
        let own = module.func(self.plan.func);
        let may_replace = |plan: &&Plan| {
            let decl = module.func(plan.func);
            let mut params = decl.params().iter().enumerate();
            plan.role == Role::Plain
                && decl.results() == own.results()
                && params
                    .all(|(at, &ty)| !module.may_be_counted(ty) || decl.convention().owns_param(at))
        };
        // A tail callee could overwrite the slots that this function promises to leave live on
        // return.
        let promises_slots =
            self.plan.role == Role::Plain && !self.plan.slots.live_out().is_empty();
        let callee = self.random.pick(world.plans.iter().filter(may_replace));
        let Some(callee) = callee.filter(|_| !promises_slots && !self.plan.is_fold) else { return };
        let decl = module.func(callee.func).clone();
        let may_be_indirect = decl.is_addressable() && !module.counts_references();

        let (zero, one) = (self.int(0), self.int(1));
        let has_depth = self.code.compare(Cond::Gt, self.depth, zero);
        let (calling, other) = (self.block(), self.code.block());
        self.code.branch(has_depth, calling, other);
        self.aside(calling, |this| {
            let depth = this.code.binary(BinaryOp::Sub, this.depth, one);
            let mut args = [vec![depth], this.values(&decl.params()[1..])].concat();
            let base = this.open_frame(Some(callee));
            let op = if may_be_indirect && this.random.one_in(4) {
                args.insert(0, this.function_pointer(callee.func));
                Op::CallIndirect(base)
            } else {
                Op::Call(callee.func, base)
            };
            this.code.tail_call(op, &args);
        });
        self.code.switch_to(other);
    }

    /// An argument of a direct call. It is often an object made for the call, which a variable names too.
    fn argument(&mut self, ty: Type) -> Value {
        if !ty.repr().is_managed() || self.random.one_in(3) {
            return self.value(ty);
        }
        let value = self.fresh(ty);
        self.declare(value);
        value
    }

    /// Now and then claims that the next call runs some functions of this role, rightly or not.
    fn profile(&mut self, role: Role) {
        if self.random.one_in(2) {
            return;
        }
        let world = self.world;
        let mut callees = Vec::new();
        for &share in
            self.random.of::<&[f64]>(&[&[1.0], &[1.0], &[0.7], &[0.6, 0.4], &[0.3, 0.5, 0.1]])
        {
            let plans = world.plans.iter().filter(|plan| plan.role == role);
            let func = self.random.pick(plans.map(|plan| plan.func));
            let func = func.filter(|&func| self.module().func(func).is_addressable());
            callees.extend(func.map(|func| (func, share)));
        }
        let may_exit = self.features.has(Feature::Guards) && !self.random.one_in(3);
        let state = may_exit.then(|| self.state_before());
        self.code.profile(&callees, state);
    }

    /// A function's identity, which is not always a constant.
    fn function_pointer(&mut self, func: Func) -> Value {
        let pointer = self.code.constant(func);
        if self.random.one_in(2) {
            return pointer;
        }
        let condition = self.condition();
        self.code.select(condition, pointer, pointer)
    }

    pub(super) fn call_closure(&mut self) {
        let kind =
            layout(if self.world.layouts.contains(&layout("Reader")) && self.random.one_in(3) {
                "Reader"
            } else {
                "Closure"
            });
        match self.random.below(6) {
            0 | 1 => {
                let closure = self.new_object(kind).0;
                self.declare(closure);
            }
            2 | 3 if self.nesting < 4 => return self.scoped(|this| this.call_merged_closure(kind)),
            _ => {}
        }
        self.call_some_closure(kind);
    }

    /// Calls a closure that is new on only some paths, perhaps in a loop.
    fn call_merged_closure(&mut self, kind: Layout) {
        let (condition, old) = (self.condition(), self.value(self.module().layout_type(kind)));
        self.declare_as(old, self.module().layout_type(kind), None);
        let local = self.locals.len() - 1;
        self.when(condition, |this| {
            let closure = this.new_object(kind).0;
            this.write_local(local, closure);
        });
        match self.features.has(Feature::Loops) && self.loop_nesting < 3 && self.random.one_in(2) {
            true => self.repeat(|this| this.call_some_closure(kind)),
            false => self.call_some_closure(kind),
        }
    }

    fn call_some_closure(&mut self, kind: Layout) {
        self.with_object(
            |_, layout| layout == kind,
            |this, closure, _| {
                this.within_depth(this.plan.role == Role::Main, |this, depth| {
                    let field = this.module().code_field(kind).expect("it is a closure");
                    if this.features.has(Feature::Guards) && this.random.one_in(3) {
                        let code = this.code.load(closure, field);
                        this.guard_code(code, kind);
                    }
                    let args = [closure, depth, this.value(Type::ANY)];
                    let base = this.open_frame(None);
                    if this.random.one_in(5) {
                        let args = [&[this.code.load(closure, field)], &args[..]].concat();
                        this.profile(Role::Code(kind));
                        this.emit_call(
                            NewInst::new(Op::CallIndirect(base), &args).with_results(&[Type::ANY]),
                            true,
                        );
                    } else {
                        this.profile(Role::Code(kind));
                        this.emit_call(
                            NewInst::new(Op::CallClosure(field, base), &args)
                                .with_results(&[Type::ANY]),
                            true,
                        );
                    }
                });
            },
        );
    }

    /// Speculates on which function a closure of this layout runs, rightly or not.
    fn guard_code(&mut self, code: Value, closure: Layout) {
        let plans = self.world.plans.iter().filter(|plan| plan.role == Role::Code(closure));
        if let Some(plan) = self.random.pick(plans) {
            let (expected, state) = (self.code.constant(plan.func), self.state_before());
            if self.random.one_in(2) {
                self.code.guard_value(code, expected, state);
            } else {
                let is_expected = self.code.compare(Cond::Eq, code, expected);
                self.code.guard(is_expected, state);
            }
        }
    }

    /// Runs `call` with the callee's depth. A call that may be part of a cycle uses some up.
    fn within_depth(&mut self, is_forward: bool, call: impl FnOnce(&mut Self, Value)) {
        if is_forward {
            return call(self, self.depth);
        }
        let (zero, one) = (self.int(0), self.int(1));
        let has_depth = self.code.compare(Cond::Gt, self.depth, zero);
        self.when(has_depth, |this| {
            let depth = this.code.binary(BinaryOp::Sub, this.depth, one);
            call(this, depth);
        });
    }

    /// Picks where a callee's frame starts, and fills the slots that it expects.
    fn open_frame(&mut self, callee: Option<&Plan>) -> Slot {
        let count = self.slots.len();
        // Slot 0 may be aliased, and then stays the caller's.
        let base = if count > 1 && self.random.one_in(3) {
            1 + self.random.below(count - 1)
        } else {
            count
        };
        if let Some(callee) = callee {
            for slot in callee.slots.initialized().below(callee.formats.len()) {
                self.fill_slot(Slot::from_index(base + slot.index()), callee.formats[slot.index()]);
            }
        }
        self.apply_access(&SlotAccess::none());
        self.slots.iter_mut().skip(base).for_each(|known| *known = None);
        if self.plan.slots.aliased().contains(Slot::from_index(0))
            && self.plan.slots.format().is_none()
        {
            self.slots[0] = None;
        }
        Slot::from_index(base)
    }

    fn emit_call(&mut self, call: NewInst<'_>, may_throw: bool) {
        let state = self.state_after();
        self.to_hold.clear();
        let inst = self.code.emit(call.with_state(state));
        let results = self.code.function().results(inst);
        let odds = if may_throw { 2 } else { 16 };
        if !self.features.has(Feature::Exceptions) || self.nesting > 4 || !self.random.one_in(odds)
        {
            return results.for_each(|result| self.keep(result));
        }
        let (handler, normal) = (self.code.add_handler(), self.code.current_block());
        self.merge([normal, handler], |this, arm| {
            if arm == 0 {
                return results.clone().for_each(|result| this.keep(result));
            }
            this.take_exception();
            this.read_field();
            this.statements(2);
        });
    }

    pub(super) fn take_exception(&mut self) {
        if self.random.one_in(2) {
            let exception = self.code.catch();
            self.keep(exception);
        }
    }
}
