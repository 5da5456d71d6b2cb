//! The meaning of each instruction.

use super::{Counters, Machine, Next, Stop};
use crate::interp::arithmetic::{binary, checked, checked_unsigned, compare, convert, unary};
use crate::interp::code::{CLAIM, Step};
use crate::interp::fault::require;
use crate::interp::{Code, Completion, Datum, Fault, FaultKind, Host, HostCall};
use crate::ir::{Cond, Field, Inst, Module, Op, Repr, Slot, Tag, Type};

/// The innermost call, with the parts of the machine that its instructions touch.
struct Executor<'a, H> {
    module: &'a Module,
    host: &'a mut H,
    code: &'a Code,
    registers: &'a mut [Datum],
    position: usize,
    first_slot: usize,
    frame_locals: &'a mut Vec<(Inst, Datum)>,
    args: &'a mut Vec<Datum>,
    results: &'a mut Vec<Datum>,
    exception: &'a mut Option<Datum>,
    counters: &'a mut Counters,
    /// The values of the counters at which a limit is passed.
    last_step: u64,
    last_allocation: u64,
    failure_period: u64,
    guards_since_failure: &'a mut u64,
    stops_at_guards: bool,
    guard_failed: &'a mut bool,
    ignores_claims: bool,
}

impl Machine {
    /// Runs the innermost call until it calls, ends or stops.
    pub(super) fn execute(
        &mut self,
        first: Next,
        module: &Module,
        host: &mut impl Host,
    ) -> Result<Next, Fault> {
        let Some(call) = self.calls.last_mut() else { return Ok(Next::Nothing) };
        let mut executor = Executor {
            module,
            host,
            code: &call.code,
            registers: &mut self.registers[call.first_register..],
            position: call.position,
            first_slot: call.first_slot,
            frame_locals: &mut call.frame_locals,
            args: &mut self.args,
            results: &mut self.results,
            exception: &mut self.exception,
            counters: &mut self.counters,
            last_step: self.at_start.steps.saturating_add(self.limits.steps),
            last_allocation: self.at_start.allocations.saturating_add(self.limits.allocations),
            failure_period: self.failure_period,
            guards_since_failure: &mut self.guards_since_failure,
            stops_at_guards: self.stops_at_guards,
            guard_failed: &mut self.guard_failed,
            ignores_claims: self.ignores_claims,
        };
        let next = executor.run(first).map_err(|fault| executor.classify(fault));
        call.position = executor.position;
        next
    }
}

impl<H: Host> Executor<'_, H> {
    fn run(&mut self, first: Next) -> Result<Next, Fault> {
        let code = self.code;
        let step = &code.steps[self.position];
        match first {
            Next::PassGuard => self.go_on(step),
            Next::Complete(completion) => {
                if let Some(next) = self.complete(step, completion)? {
                    return Ok(next);
                }
            }
            _ => {}
        }
        loop {
            require!(self.counters.steps < self.last_step, Limit, "the run takes too many steps");
            self.counters.steps += 1;
            if let Some(next) = self.step(&code.steps[self.position])? {
                return Ok(next);
            }
        }
    }

    /// The checker blames a wrong type on a relaxed guard. No guard protects a constant, so a wrong one
    /// is reported as plain undefined behaviour.
    #[cold]
    fn classify(&self, fault: Fault) -> Fault {
        let is_constant =
            (self.code.steps[self.position].first_args[0] as usize) < self.code.constants.len();
        match fault.kind() {
            FaultKind::WrongType if is_constant => {
                Fault::new(FaultKind::Undefined, fault.message())
            }
            _ => fault,
        }
    }

    /// Executes one step and moves on, or says what the machine must do instead.
    #[inline(always)]
    fn step(&mut self, step: &Step) -> Result<Option<Next>, Fault> {
        let first = self.arg(step, 0);
        let result = match step.op {
            Op::Unary(operator) => unary(operator, first),
            Op::Binary(operator) => {
                binary(operator, first, self.arg(step, 1)).ok_or_else(|| {
                    Fault::new(FaultKind::Undefined, "division by zero, or with overflow")
                })?
            }
            Op::Compare(cond) => {
                if matches!(cond, Cond::Eq | Cond::Ne) {
                    self.note_comparison(first, self.arg(step, 1))?;
                }
                compare(cond, first, self.arg(step, 1)).into()
            }
            Op::Convert(conversion, to) => convert(conversion, first, to),
            Op::Select => self.arg(step, if first.bits() != 0 { 1 } else { 2 }),
            Op::Box(tag) => {
                self.counters.boxes += u64::from(self.module.tag(tag).is_allocated());
                first.boxed(tag)
            }
            Op::BoxPair(tag) => {
                self.counters.boxes += u64::from(self.module.tag(tag).is_allocated());
                Datum::pair(tag, first, self.arg(step, 1))
            }
            Op::Unbox(tag) | Op::UnboxSecond(tag) => {
                let decl = self.module.tag(tag);
                require!(first.tag() == tag, WrongType, "this is not a `{}`", decl.name());
                match (step.op, decl.second()) {
                    (Op::UnboxSecond(_), Some(repr)) => Datum::from_bits(repr, first.words()[1]),
                    _ => first.unboxed(decl.payload().unwrap_or(Repr::Ref)),
                }
            }
            Op::IsType(ty) => self.has_type(first, ty)?.into(),
            Op::New(layout) => {
                let allowed = self.counters.allocations < self.last_allocation;
                require!(allowed, Limit, "the run allocates too many objects");
                self.counters.allocations += 1;
                self.gather(step);
                for (arg, field) in self.args.iter_mut().zip(self.module.given_fields(layout)) {
                    *arg = arg.stored(self.module.field(field).storage());
                }
                let object = self.host.allocate(layout, self.args)?;
                self.host.note_allocation(object, step.inst);
                if step.is_frame_local {
                    self.place_in_frame(step.inst, object);
                }
                object
            }
            Op::Load(field) => self.host.load(object(first)?, field)?,
            Op::LoadElement(field) => {
                self.host.load_element(object(first)?, field, self.arg(step, 1).as_int())?
            }
            Op::HasLayout(layout) => self.host.has_layout(object(first)?, layout)?.into(),
            Op::IsFrozen => self.host.is_frozen(object(first)?)?.into(),
            Op::HasField(field) => self.host.has_field(object(first)?, field)?.into(),
            Op::LoadWeak(field) => self.host.load_weak(object(first)?, field)?,
            Op::LoadGlobal(global) => self.host.load_global(global)?,
            Op::LoadRaw(storage, class) => {
                let bits = self.host.load_raw(first.bits(), storage, class)?;
                Datum::from_bits(storage.repr(), bits).stored(storage)
            }
            Op::GetStack(slot, ty) => self.host.get_stack(self.slot(slot), ty.repr())?,
            Op::Assume(ty) => {
                // A run that goes on past failed guards ignores other claims, but an `assume` must hold.
                require!(
                    !self.ignores_claims || self.has_type(first, ty)?,
                    Undefined,
                    "`assume` is false"
                );
                first
            }
            Op::Catch => self.exception.unwrap_or(Datum::any(Tag::NULL, 0)),

            Op::Guard(expected) => return Ok(self.guard(step, (first.bits() != 0) == expected)),
            Op::GuardType(ty) => {
                self.registers[step.result as usize] = first;
                let passed = self.has_type(first, ty)?;
                return Ok(self.guard(step, passed));
            }
            Op::GuardValue => {
                self.note_comparison(first, self.arg(step, 1))?;
                self.registers[step.result as usize] = first;
                return Ok(self.guard(step, first == self.arg(step, 1)));
            }
            Op::GuardStack(slot, ty) => {
                let value = self.host.get_stack(self.slot(slot), ty.repr())?;
                let passed = self.has_type(value, ty)?;
                return Ok(self.guard(step, passed));
            }
            Op::InvalidationPoint(assumption) => {
                let passed = self.host.holds(assumption);
                return Ok(self.exit_unless(step, passed));
            }
            Op::Profile => return Ok(self.exit_unless(step, true)),
            Op::CheckBounds => return Ok(self.guard(step, first.bits() < self.arg(step, 1).bits())),
            op @ (Op::Checked(operator) | Op::CheckedUnsigned(operator)) => {
                let check = if matches!(op, Op::Checked(_)) { checked } else { checked_unsigned };
                let result = check(operator, first, self.arg(step, 1));
                self.registers[step.result as usize] = result.unwrap_or(first);
                return Ok(self.guard(step, result.is_some()));
            }

            Op::Jump => return Ok(self.take_edge(step, 0)),
            Op::Branch => return Ok(self.take_edge(step, usize::from(first.bits() == 0))),
            Op::Switch => {
                let last = step.edges.of(&self.code.edges).len() - 1;
                return Ok(self.take_edge(step, first.bits().min(last as u64) as usize));
            }
            Op::Host(op, _) => {
                self.gather(step);
                self.results.clear();
                let mut call = HostCall {
                    op,
                    inst: step.inst,
                    first_slot: self.first_slot,
                    args: self.args,
                    results: self.results,
                };
                let completion = self.host.host_op(&mut call)?;
                return self.complete(step, completion);
            }
            Op::Call(..) | Op::CallClosure(..) | Op::CallIndirect(_) => return self.call(step),
            Op::Return => {
                self.gather(step);
                std::mem::swap(self.args, self.results);
                return Ok(Some(Next::Leave(None)));
            }
            Op::Throw => return Ok(Some(Next::Leave(Some(first)))),
            Op::Exit => return Ok(self.exit_unless(step, false)),
            Op::Trap => return Ok(Some(Next::Stop(Stop::Trapped))),
            Op::Unreachable => {
                return Err(Fault::new(FaultKind::Undefined, "`unreachable` is reached"));
            }
            _ => {
                self.act(step, first)?;
                self.position += 1;
                return Ok(None);
            }
        };
        self.registers[step.result as usize] = result;
        self.position += 1;
        Ok(None)
    }

    /// An object takes the place of the last one that its `new` made in this call.
    fn place_in_frame(&mut self, site: Inst, object: Datum) {
        match self.frame_locals.iter_mut().find(|local| local.0 == site) {
            Some(local) => self.host.note_expiry(std::mem::replace(&mut local.1, object)),
            None => self.frame_locals.push((site, object)),
        }
        self.host.note_frame_local(object);
    }

    /// The operations that have no result and go on to the next.
    #[inline(always)]
    fn act(&mut self, step: &Step, first: Datum) -> Result<(), Fault> {
        let stored =
            |position, field| self.arg(step, position).stored(self.module.field(field).storage());
        match step.op {
            Op::PutStack(slot) => {
                self.counters.slot_stores += 1;
                self.host.put_stack(self.slot(slot), first)
            }
            Op::KillStack(slot) => {
                self.host.kill_stack(self.slot(slot));
                Ok(())
            }
            Op::Store(field) => self.host.store(object(first)?, field, stored(1, field)),
            Op::AddField(field) => self.host.add_field(object(first)?, field, stored(1, field)),
            Op::StoreElement(field) => {
                let (index, value) = (self.arg(step, 1).as_int(), stored(2, field));
                self.host.store_element(object(first)?, field, index, value)
            }
            Op::Fill(field) | Op::Copy(field, _) => self.write_range(step, field),
            Op::StoreWeak(field) => self.host.store_weak(object(first)?, field, self.arg(step, 1)),
            Op::RemoveField(field) => self.host.remove_field(object(first)?, field),
            Op::SetLayout(layout) => self.host.set_layout(object(first)?, layout),
            Op::Freeze => self.host.freeze(object(first)?),
            Op::KeepAlive => self.host.keep_alive(first),
            Op::Retain => {
                self.counters.retains += 1;
                first.counted(self.module).map_or(Ok(()), |object| self.host.retain(object))
            }
            Op::Release => {
                self.counters.releases += 1;
                first.counted(self.module).map_or(Ok(()), |object| self.host.release(object))
            }
            Op::ReleaseStack(slot) => {
                self.counters.releases += 1;
                self.host.release_stack(self.slot(slot))
            }
            Op::StoreGlobal(global) => self.host.store_global(global, first),
            Op::StoreRaw(storage, class) => {
                self.host.store_raw(first.bits(), storage, class, self.arg(step, 1).bits())
            }
            Op::Rely(ty) => self.test_type(first, ty, step.first_args[1] == CLAIM),
            op => Err(Fault::new(FaultKind::Unsupported, op.name())),
        }
    }

    /// `fill` and `copy`. Each element counts as a step.
    fn write_range(&mut self, step: &Step, field: Field) -> Result<(), Fault> {
        self.gather(step);
        let (array, start) = (self.args[0], self.args[1].as_int());
        let count = self.args[if let Op::Copy(..) = step.op { 4 } else { 2 }].as_int();
        for finished in 0..count {
            require!(self.counters.steps < self.last_step, Limit, "the run takes too many steps");
            self.counters.steps += 1;
            let (offset, value) = if let Op::Copy(_, source) = step.op {
                let from = self.args[3].as_int();
                let offset = if start > from { count - 1 - finished } else { finished };
                (
                    offset,
                    self.host.load_element(
                        object(self.args[2])?,
                        source,
                        from.wrapping_add(offset),
                    )?,
                )
            } else {
                (finished, self.args[3].stored(self.module.field(field).storage()))
            };
            self.host.store_element(object(array)?, field, start.wrapping_add(offset), value)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn arg(&self, step: &Step, position: usize) -> Datum {
        self.registers[step.first_args[position] as usize]
    }

    #[inline]
    fn slot(&self, slot: Slot) -> usize {
        self.first_slot + slot.index()
    }

    #[inline]
    fn gather(&mut self, step: &Step) {
        self.args.clear();
        self.args
            .extend(step.args.of(&self.code.args).iter().map(|&at| self.registers[at as usize]));
    }

    #[inline]
    fn is_object(&self, value: Datum) -> bool {
        self.module.object_tags().contains(value.tag())
    }

    #[inline]
    fn note_comparison(&mut self, left: Datum, right: Datum) -> Result<(), Fault> {
        if self.is_object(left) && self.is_object(right) {
            let decl = self.module.tag(left.tag());
            let is_defined = left.tag() != right.tag() || decl.is_comparable();
            require!(
                is_defined,
                Undefined,
                "two values of the opaque tag `{}` are compared",
                decl.name()
            );
            self.host.compare_objects(left.unboxed(Repr::Ref), right.unboxed(Repr::Ref))?;
        }
        Ok(())
    }

    #[inline]
    fn has_type(&mut self, value: Datum, ty: Type) -> Result<bool, Fault> {
        match ty.layout() {
            _ if !ty.tags().contains(value.tag()) => Ok(false),
            Some(layout) if self.is_object(value) => Ok(value.tag()
                == self.module.layout(layout).tag()
                && self.host.has_layout(value.unboxed(Repr::Ref), layout)?),
            _ => Ok(true),
        }
    }

    fn test_type(&mut self, value: Datum, ty: Type, is_claim: bool) -> Result<(), Fault> {
        if is_claim && self.ignores_claims || self.has_type(value, ty)? {
            return Ok(());
        }
        let module = self.module;
        let tags: Vec<_> =
            module.possible_tags(ty).iter().map(|it| module.tag(it).name()).collect();
        let layout = ty.layout().map(|layout| format!(" of `{}`", module.layout(layout).name()));
        let message = format!(
            "a value tagged `{}` is not in {{{}}}{}",
            module.tag(value.tag()).name(),
            tags.join(", "),
            layout.unwrap_or_default()
        );
        Err(Fault::new(
            if is_claim { FaultKind::FalseClaim } else { FaultKind::WrongType },
            message,
        ))
    }

    #[inline(always)]
    fn guard(&mut self, step: &Step, passed: bool) -> Option<Next> {
        self.counters.guards += 1;
        if step.state.is_some() {
            return self.exit_unless(step, passed);
        }
        if passed {
            self.go_on(step);
            None
        } else if step.edges.of(&self.code.edges).is_empty() {
            Some(Next::Stop(Stop::Trapped))
        } else {
            *self.exception = None;
            self.take_edge(step, 1)
        }
    }

    #[inline(always)]
    fn exit_unless(&mut self, step: &Step, mut passed: bool) -> Option<Next> {
        if self.failure_period != 0 && passed {
            *self.guards_since_failure = (*self.guards_since_failure + 1) % self.failure_period;
            passed = *self.guards_since_failure != 0;
        }
        if passed && !self.stops_at_guards {
            self.go_on(step);
            return None;
        }
        *self.guard_failed = !passed;
        self.results.clear();
        Some(Next::Stop(Stop::Exited(None)))
    }

    /// Moves past a step that may have an exception edge.
    #[inline(always)]
    fn go_on(&mut self, step: &Step) {
        match step.edges.of(&self.code.edges).first() {
            Some(normal) => self.position = self.code.starts[normal.target] as usize,
            None => self.position += 1,
        }
    }

    #[inline(always)]
    fn take_edge(&mut self, step: &Step, edge: usize) -> Option<Next> {
        let transfer = step.edges.of(&self.code.edges)[edge];
        let moves = transfer.moves.of(&self.code.moves);
        if transfer.overlaps {
            self.args.clear();
            self.args.extend(moves.iter().map(|&(_, from)| self.registers[from as usize]));
            for (&(to, _), &value) in moves.iter().zip(self.args.iter()) {
                self.registers[to as usize] = value;
            }
        } else {
            for &(to, from) in moves {
                self.registers[to as usize] = self.registers[from as usize];
            }
        }
        self.position = self.code.starts[transfer.target] as usize;
        None
    }

    fn call(&mut self, step: &Step) -> Result<Option<Next>, Fault> {
        self.counters.calls += 1;
        self.gather(step);
        let (callee, base) = match step.op {
            Op::Call(func, base) => (func.into(), base),
            Op::CallClosure(field, base) => (self.host.load(object(self.args[0])?, field)?, base),
            op => (self.args.remove(0), op.callee_base().unwrap_or(Slot::from_index(0))),
        };
        match callee.as_func().filter(|func| func.index() < self.module.funcs().len()) {
            Some(func) => Ok(Some(Next::Enter(func, self.slot(base)))),
            None => Err(Fault::new(FaultKind::Undefined, "what is called is not a function")),
        }
    }

    /// Goes on after a call or a host operation.
    #[inline]
    fn complete(&mut self, step: &Step, completion: Completion) -> Result<Option<Next>, Fault> {
        let exception = match completion {
            Completion::Suspended => return Ok(Some(Next::Stop(Stop::Suspended))),
            Completion::Returned => None,
            Completion::Threw(exception) => Some(exception),
            Completion::Invalidated(exception) => exception,
        };
        if exception.is_some() {
            self.results.clear();
        } else {
            let expected = step.result_reprs.of(&self.code.reprs).iter().copied();
            let fits = self.results.iter().map(|result| result.repr()).eq(expected);
            require!(fits, Undefined, "a call gives results of other kinds than it should");
            for (at, &result) in self.results.iter().enumerate() {
                self.registers[step.result as usize + at] = result;
            }
        }
        if matches!(completion, Completion::Invalidated(_)) && step.state.is_some() {
            *self.guard_failed = true;
            return Ok(Some(Next::Stop(Stop::Exited(exception))));
        }
        if exception.is_none() {
            self.go_on(step);
            Ok(None)
        } else if step.edges.of(&self.code.edges).is_empty() {
            Ok(Some(Next::Leave(exception)))
        } else {
            *self.exception = exception;
            Ok(self.take_edge(step, 1))
        }
    }
}

#[inline(always)]
fn object(reference: Datum) -> Result<Datum, Fault> {
    require!(reference.tag() != Tag::NULL, WrongType, "the object is null");
    Ok(reference)
}
