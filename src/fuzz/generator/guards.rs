//! Frame states, guards, checks and tests of types. Guards mostly pass, so that runs get far.

use super::declarations::{self, host_op};
use super::{Feature, Writer};
use crate::ir::{
    Cond, FrameData, NewInst, Op, Operand, Repr, Resume, Slot, State, Tag, TagSet, Type, Value,
};

impl Writer<'_> {
    /// Lends a frame with a new token that holds some variables and slots.
    fn with_frame<R>(
        &mut self,
        resume: Resume,
        use_frame: impl FnOnce(&mut Self, FrameData<'_>) -> R,
    ) -> R {
        let mut values: Vec<Operand> = self.to_hold.drain(..).map(Operand::from).collect();
        for _ in 0..self.random.below(4) {
            let object = self
                .find_local(|_, local| local.ty.repr().is_managed())
                .filter(|_| self.random.one_in(2));
            let value = match object {
                Some(local) => self.read(local),
                None => self.any_local(),
            };
            values.push(if self.random.one_in(24) { Operand::Pinned(value) } else { value.into() });
        }
        let (live, base) = (
            self.some_live_slots(),
            Slot::from_index(self.random.of(&[0, 0, 1]).min(self.slots.len())),
        );
        self.next_token += 1;
        let frame = FrameData::new(self.next_token).with_resume(resume).with_base(base);
        use_frame(self, frame.with_values(&values).with_live(&live))
    }

    fn after(&mut self) -> Resume {
        let results = self
            .random
            .pick((0..self.slots.len()).map(Slot::from_index))
            .filter(|_| self.random.one_in(3));
        Resume::After { results, handler: self.random.one_in(4).then_some(self.next_token + 500) }
    }

    pub(super) fn state_before(&mut self) -> State {
        let block = self.code.current_block();
        if let Some((_, state)) =
            self.last_state.filter(|last| last.0 == block && self.random.one_in(4))
        {
            return state;
        }
        let state = self.with_frame(Resume::Before, |this, frame| this.code.state(frame));
        self.last_state = Some((block, state));
        state
    }

    /// The state of a call, in a program that has guards.
    pub(super) fn state_after(&mut self) -> Option<State> {
        let resume = self.after();
        let is_wanted = self.features.has(Feature::Guards)
            && !(self.to_hold.is_empty() && self.random.one_in(4));
        is_wanted.then(|| self.with_frame(resume, |this, frame| this.code.state(frame)))
    }

    pub(super) fn inlined_frame(&mut self) {
        let resume = self.after();
        self.with_frame(resume, |this, frame| this.code.push_frame(frame));
        self.scoped(|this| {
            this.statements(3);
            this.guard();
        });
        self.code.pop_frame();
    }

    pub(super) fn guard(&mut self) {
        let managed = self.find_local(|_, local| local.ty.repr().is_managed());
        match (self.random.below(12), managed) {
            (0..=4, Some(local)) => {
                let (value, likely) = (self.read(local), self.locals[local].likely);
                let ty = self.some_test(likely);
                let refined = self.guard_type(value, ty);
                self.use_refined(value, refined);
            }
            (5, _) => {
                let (assumption, state) =
                    (self.random.pick(self.code.module().assumptions()), self.state_before());
                let op = Op::InvalidationPoint(assumption.expect("the prelude has assumptions"));
                self.code.emit(NewInst::new(op, &[]).with_state(state));
            }
            (6, _) => self.guard_value(),
            (choice, _) => {
                let (number, unlikely) = (self.value(Type::I64), self.random.of(&[3, 4, 7, 100]));
                let (unlikely, state) = (self.int(unlikely), self.state_before());
                let (cond, expected) = self.random.of(&[(Cond::Ne, true), (Cond::Eq, false)]);
                let condition = if choice == 7 {
                    self.condition()
                } else {
                    self.code.compare(cond, number, unlikely)
                };
                self.code.emit(NewInst::new(Op::Guard(expected), &[condition]).with_state(state));
            }
        }
    }

    fn guard_value(&mut self) {
        // Objects without identity cannot be compared.
        let comparable = self.find_local(|this, local| match local.ty.layout() {
            Some(layout) => {
                local.ty.repr() == Repr::Ref && this.module().layout(layout).has_identity()
            }
            None => local.ty.repr() != Repr::Ref && !this.module().may_be_object(local.ty),
        });
        let Some(local) = comparable else { return };
        let value = self.read(local);
        let expected =
            if self.random.one_in(2) { value } else { self.value(self.locals[local].ty) };
        let state = self.state_before();
        let refined = self.code.guard_value(value, expected, state);
        self.keep(refined);
    }

    /// A type to test a value for, given that the value probably has the type `likely`.
    pub(super) fn some_test(&mut self, likely: Type) -> Type {
        let module = self.code.module();
        let (repr, tags) = (likely.repr(), module.possible_tags(likely));
        let one = self.random.pick(tags.iter()).unwrap_or(Tag::NULL);
        let other = self.random.pick(module.possible_tags(repr.into()).iter()).unwrap_or(Tag::NULL);
        let layouts =
            self.world.layouts.iter().map(|&layout| module.layout_type(layout).with_repr(repr));
        let object = self.random.pick(layouts.filter(|&object| module.is_subtype(object, likely)));
        match (self.random.below(6), object) {
            (0, _) => likely.with_tags(TagSet::of(one) | other),
            (1, _) if tags.single().is_none() => likely.with_tags(tags - one),
            (2..=3, Some(object)) => object,
            _ => likely
                .with_tags(one)
                .with_layout(likely.layout().filter(|_| module.object_tags().contains(one))),
        }
    }

    pub(super) fn guard_type(&mut self, value: Value, ty: Type) -> Value {
        let state = self.state_before();
        let refined = self.code.guard_type(value, ty, state);
        if !self.module().is_uninhabited(self.type_of(refined)) {
            self.declare(refined);
        }
        refined
    }

    /// Uses a value whose type is now known: through its refinement, or as it was.
    fn use_refined(&mut self, original: Value, refined: Value) {
        let (ty, module) = (self.type_of(refined), self.code.module());
        let tag = module.possible_tags(ty).single().filter(|&tag| {
            ty.repr() == Repr::Any && module.reachable_payload(tag, "unbox").is_ok()
        });
        match (self.random.below(12), tag) {
            (0, _) => _ = self.emit(Op::Rely(ty), &[refined]),
            (1, _) => {
                let tested = self.some_test(ty.repr().into());
                let answer = self.code.is_type(refined, tested);
                self.keep(answer);
            }
            (2..=5, Some(tag)) => {
                // The unrefined value would not tell the payload's layout.
                let is_number = !self.module().may_be_object(ty);
                let payload = self.code.unbox(
                    tag,
                    if is_number && self.random.one_in(4) { original } else { refined },
                );
                self.keep(payload);
                if self.type_of(payload) == Type::I64 && self.random.one_in(3) {
                    let again = declarations::tag(self.random.of(&["int", "symbol"]));
                    let boxed = self.code.boxed(again, payload);
                    self.keep(boxed);
                }
            }
            (2..=8, _) if ty.repr() == Repr::Any && self.features.has(Feature::HostOps) => {
                // The use is mostly reached through a variable or a slot, so that `guard_relax` has
                // to follow the demand through those.
                let value = self.detour(refined);
                let names = ["hash", "count", "inspect", "int_or_zero", "int_or_zero"];
                let count = if self.features.has(Feature::Intrinsics) { names.len() } else { 3 };
                let op = host_op(self.random.of(&names[..count]));
                self.code.host(op, &[value], None).for_each(|result| self.keep(result));
            }
            (2..=9, _) => self.read_field(),
            _ => {}
        }
    }

    fn detour(&mut self, value: Value) -> Value {
        let ty = self.type_of(value);
        match self.random.below(4) {
            0 if self.slots.len() > 1 => {
                let slot = Slot::from_index(self.slots.len() - 1);
                self.put(slot, value);
                self.code.get_stack(slot, ty)
            }
            1 if !self.module().is_uninhabited(ty) => {
                let (variable, condition) = (self.code.variable(ty), self.condition());
                self.code.set(variable, value);
                self.when(condition, |this| {
                    let other = this.value(ty);
                    this.code.set(variable, other)
                });
                self.code.get(variable)
            }
            _ => value,
        }
    }

    /// Branches on a value's type, and uses it as that type where it is.
    pub(super) fn narrow(&mut self) {
        let Some(local) = self.find_local(|this, local| {
            local.ty.repr().is_managed() && this.module().possible_tags(local.ty).single().is_none()
        }) else {
            return;
        };
        let (value, likely) = (self.read(local), self.locals[local].likely);
        let tested = self.some_test(likely);
        let ty = self.module().meet(self.type_of(value), tested);
        let has_type = self.code.is_type(value, tested);
        if self.module().is_uninhabited(ty) {
            return self.keep(has_type);
        }
        self.when(has_type, |this| {
            let refined = this.code.assume(value, tested);
            this.declare(refined);
            this.use_refined(value, refined);
            this.read_field();
            this.statements(2);
        });
    }

    /// Runs `write` where a condition holds, behind a guard or a branch.
    pub(super) fn provided(&mut self, condition: Value, write: impl FnOnce(&mut Self)) {
        if self.features.has(Feature::Guards) && self.random.one_in(4) {
            let state = self.state_before();
            self.code.guard(condition, state);
            write(self);
        } else {
            self.when(condition, write);
        }
    }

    /// Emits a check that exits, throws or traps. Statements after it run only if it passed.
    pub(super) fn check(&mut self, op: Op, args: &[Value]) {
        let state = (self.features.has(Feature::Guards) && !self.random.one_in(4))
            .then(|| self.state_before());
        let inst = self.code.emit(NewInst::new(op, args).with_state(state));
        if state.is_none() && self.features.has(Feature::Exceptions) && !self.random.one_in(4) {
            let handler = self.code.add_handler();
            self.aside(handler, |this| {
                this.take_exception();
                this.go_away();
            });
        }
        if let Some(result) = self.code.function().result(inst) {
            self.keep(result);
        }
    }
}
