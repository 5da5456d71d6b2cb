//! Statements that do again what an earlier one may have done: stores to one place, and guards.
//! Also arithmetic that nothing but a guard needs.

use super::{Feature, Writer};
use crate::ir::{BinaryOp, Cond, Field, FieldRole, NewInst, Op, Repr, Type, Value};

/// A field of an object, or one of its elements.
#[derive(Clone, Copy)]
struct Place {
    object: Value,
    field: Field,
    index: Option<Value>,
}

impl Writer<'_> {
    /// Stores to one field several times, in branches and loops, with other statements in between.
    pub(super) fn overwrite(&mut self) {
        self.with_object(
            |this, layout| this.module().layout(layout).has_identity(),
            |this, object, local| {
                let probes = this.can_probe() && this.random.one_in(4);
                let field = this.some_field(local, |it| {
                    let is_plain = !it.is_required() && it.role() != FieldRole::Optional;
                    is_plain && (!probes || it.ty().repr().is_managed())
                });
                let Some(field) = field.filter(|_| !this.is_freezable(local)) else { return };
                if this.module().layout(this.module().field(field).layout()).is_changing()
                    || this.module().field(field).role() == FieldRole::Elements
                        && local.made.is_none()
                {
                    return;
                }
                if this.features.has(Feature::Globals) && this.random.one_in(2) {
                    this.publish(object);
                }
                this.with_field(object, local, field, |this, index| {
                    let place = Place { object, field, index };
                    match this.random.below(7) {
                        _ if probes => {
                            let declared = this.module().field(field).ty();
                            this.probe_and_replace(
                                declared,
                                |this| this.load(place, declared),
                                |this, value| this.store_value(place, value),
                            );
                        }
                        0 => this.claim_on_one_path(place),
                        1 | 2 => this.on_several_paths(&|this| this.update_sometimes(place)),
                        3 if !this.plan.is_fold => this.hold_briefly(place),
                        _ => this.on_several_paths(&|this| _ = this.store_to(place)),
                    }
                });
            },
        );
    }

    pub(super) fn probe_global(&mut self) {
        let module = self.code.module();
        let managed = module.globals().filter(|&it| module.global(it).ty().repr().is_managed());
        let global = self.random.pick(managed).expect("the prelude has such globals");
        self.probe_and_replace(
            self.module().global(global).ty(),
            |this| this.code.load_global(global),
            |this, value| _ = this.code.store_global(global, value),
        );
    }

    /// Returns what it has stored.
    fn store_to(&mut self, place: Place) -> Value {
        let ty = self.module().field(place.field).ty();
        let value = if self.random.one_in(3) { self.value(ty) } else { self.fresh(ty) };
        self.store_value(place, value);
        value
    }

    fn store_value(&mut self, Place { object, field, index }: Place, value: Value) {
        match index {
            Some(index) => self.code.store_element(object, field, index, value),
            None => self.code.store(object, field, value),
        };
    }

    fn load(&mut self, Place { object, field, index }: Place, claim: Type) -> Value {
        let (op, args) = match index {
            Some(index) => (Op::LoadElement(field), vec![object, index]),
            None => (Op::Load(field), vec![object]),
        };
        let load = self.code.emit(NewInst::new(op, &args).with_results(&[claim]));
        self.code.function().result(load).expect("a load has a result")
    }

    fn load_from(&mut self, place: Place, claim: Type) {
        let value = self.load(place, claim);
        self.keep(value);
    }

    /// Stores a value that only a `keep_alive` of the object sees, after statements that may collect it.
    fn hold_briefly(&mut self, place: Place) {
        let value = self.fresh(self.module().field(place.field).ty());
        self.declare(value);
        (0..2).for_each(|_| self.statement());
        self.store_value(place, value);
        self.emit(Op::KeepAlive, &[place.object]);
        self.store_to(place);
    }

    /// Stores under a condition, and may load the old value first.
    fn update_sometimes(&mut self, place: Place) {
        let condition = self.condition();
        self.when(condition, |this| {
            if this.random.one_in(2) {
                this.load_from(place, this.module().field(place.field).ty());
            }
            this.store_to(place);
        });
    }

    pub(super) fn can_probe(&self) -> bool {
        self.features.has(Feature::Guards)
            && self.features.has(Feature::Loops)
            && self.loop_nesting < 3
    }

    /// In a loop, and under a condition: tests the type of the old value, and stores another.
    fn probe_and_replace(
        &mut self,
        declared: Type,
        load: impl Fn(&mut Self) -> Value,
        store: impl Fn(&mut Self, Value),
    ) {
        if self.random.one_in(4) {
            let value = self.fresh(declared);
            store(self, value);
        }
        self.repeat(|this| {
            let condition = this.condition();
            this.when(condition, |this| {
                let value = this.new_object_or_fresh(declared);
                let usual = declared.with_tags(this.module().possible_tags(this.type_of(value)));
                let ty = if this.random.one_in(4) { this.some_test(declared) } else { usual };
                let state = this.state_before();
                let old = load(this);
                if this.random.one_in(3) {
                    let has_type = this.code.is_type(old, ty);
                    this.keep(has_type);
                } else {
                    let checked = this.code.guard_type(old, ty, state);
                    match this.random.below(8) {
                        0 => this.keep(old),
                        1..4 => _ = this.emit(Op::Rely(ty), &[checked]),
                        _ => {}
                    }
                }
                store(this, value);
            });
        });
    }

    /// A new object, boxed if need be, or any fresh value where the type allows no object.
    fn new_object_or_fresh(&mut self, ty: Type) -> Value {
        let Some(layout) = self.layout_within(ty) else { return self.fresh(ty) };
        let object = self.new_object(layout).0;
        match ty.repr() {
            Repr::Any => self.boxed(self.module().layout(layout).tag(), object),
            _ => object,
        }
    }

    /// Stores on both arms of a branch. A second branch on its condition loads, with a type that holds on one arm only.
    fn claim_on_one_path(&mut self, place: Place) {
        let (condition, declared) = (self.condition(), self.module().field(place.field).ty());
        let mut stored = declared;
        self.either(
            condition,
            |this| {
                let value = this.store_to(place);
                stored = this.type_of(value);
                // The claim may rest on a guard, which no use would otherwise show.
                if stored.repr().is_managed() {
                    this.emit(Op::Rely(stored), &[value]);
                }
            },
            |this| _ = this.store_to(place),
        );
        self.either(
            condition,
            |this| this.load_from(place, stored),
            |this| this.load_from(place, declared),
        );
    }

    /// Makes about the same guard on several paths, on a variable that some of them assign.
    pub(super) fn guard_again(&mut self) {
        let managed = self.find_local(|_, local| local.ty.repr().is_managed());
        if let Some(local) = managed.filter(|_| self.random.one_in(2)) {
            let (value, likely) = (self.read(local), self.locals[local].likely);
            let usual = self.some_test(likely);
            return self.on_several_paths(&|this| {
                let ty = if this.random.one_in(5) { this.some_test(likely) } else { usual };
                this.guard_type(value, ty);
            });
        }
        let (first, variable) = (self.value(Type::I64), self.code.variable(Type::I64));
        self.code.set(variable, first);
        let (cond, bound) =
            self.random.of(&[(Cond::Lt, 100), (Cond::Gt, -9), (Cond::ULt, 50), (Cond::Ne, 7)]);
        let other = self.random.one_in(4).then(|| self.value(Type::I64));
        let checks_overflow = self.random.one_in(4);
        self.on_several_paths(&|this| {
            if this.random.one_in(4) {
                let number = this.value(Type::I64);
                this.code.set(variable, number);
            }
            let bound = bound + this.random.of(&[0, 0, 0, 1, -1]);
            let (number, bound) = (this.code.get(variable), other.unwrap_or(this.int(bound)));
            let pair = [number, bound];
            if checks_overflow {
                let state = this.state_before();
                this.code.emit(NewInst::new(Op::Checked(BinaryOp::Add), &pair).with_state(state));
            } else if this.random.one_in(4) {
                let holds = this.code.compare(cond, number, bound);
                this.either(holds, |_| {}, |this| this.code.set(variable, bound));
            } else {
                this.guard_order(cond, pair);
            }
        });
    }

    /// Computes numbers that only the frame states of a few guards can hold.
    pub(super) fn compute_for_exits(&mut self) {
        self.scoped(|this| {
            for _ in 0..1 + this.random.below(3) {
                let (left, right) = (this.value(Type::I64), this.value(Type::I64));
                let operator = this.random.of(&[BinaryOp::Add, BinaryOp::Mul, BinaryOp::Xor]);
                let result = this.code.binary(operator, left, right);
                this.declare(result);
            }
            (0..1 + this.random.below(3)).for_each(|_| this.guard());
        });
    }

    fn guard_order(&mut self, cond: Cond, pair: [Value; 2]) {
        let state = self.state_before();
        if cond == Cond::ULt && self.random.one_in(2) {
            self.code.emit(NewInst::new(Op::CheckBounds, &pair).with_state(state));
        } else {
            let condition = self.code.compare(cond, pair[0], pair[1]);
            self.code.emit(NewInst::new(Op::Guard(true), &[condition]).with_state(state));
        }
    }

    /// Writes a statement two or three times: alone, in one or both arms of a branch, or in a loop.
    fn on_several_paths(&mut self, statement: &dyn Fn(&mut Self)) {
        let write = |this: &mut Self| {
            match this.random.below(6) {
                0 => this.statement(),
                1 | 2 if this.features.has(Feature::Guards) => this.guard(),
                _ => {}
            }
            statement(this);
        };
        for _ in 0..2 + self.random.below(2) {
            let may_loop = self.features.has(Feature::Loops) && self.loop_nesting < 3;
            match self.random.below(6) {
                0 | 1 if may_loop => self.repeat(write),
                0..=3 => {
                    let condition = self.condition();
                    match self.random.one_in(4) {
                        true => self.when(condition, write),
                        false => self.either(condition, write, write),
                    }
                }
                _ => self.scoped(write),
            }
        }
    }
}
