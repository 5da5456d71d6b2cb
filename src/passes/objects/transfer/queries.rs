//! Tests of an object's type, shape and identity, and the selects that they decide.

use super::Visit;
use crate::ir::{Cond, Op, Repr, Type, Value};
use crate::passes::objects::heap::{Form, Object, Record, Status};
use crate::passes::objects::plan::{Held, Step, Symbol};
use crate::passes::objects::reason::EscapeReason;

impl<'a> Visit<'_, 'a, '_> {
    /// The result of the instruction's test, if every alternative of the object gives the same.
    fn decide(&self, record: &Record<'a>) -> Option<bool> {
        let (module, test) = (self.module, self.op);
        let tests_type = matches!(test, Op::IsType(_) | Op::GuardType(_));
        let mut answers =
            self.planner.shapes.each(record.form.shapes).map(|shape| shape.answer(module, test));
        if record.status == Status::Leaked {
            let shape = self.planner.shapes.get(record.form.shapes.single()?);
            let cannot_change = match test {
                Op::HasLayout(layout) => !module.layout(layout).is_changing(),
                _ => tests_type,
            };
            return answers.next().filter(|_| cannot_change || shape.frozen);
        }
        let first = answers.next()?;
        let real_agrees = match record.form.real.filter(|_| record.is_virtual()) {
            None => true,
            Some(real) if tests_type => real.answer(module, test) == Some(first),
            Some(_) => !record.form.may_be_real_object(module),
        };
        (real_agrees && answers.all(|answer| answer == first)).then_some(first)
    }

    pub(super) fn test(&mut self, object: Object) {
        let record = self.planner.record(object);
        if let Some(value) = self.decide(record) {
            self.planner.costs.note_useful(object);
            self.answer(value);
        } else if record.is_virtual() {
            self.on_variables(object, record);
        } else {
            self.leak_args();
        }
    }

    pub(super) fn guard_type(&mut self, object: Object, ty: Type) {
        let (module, op) = (self.module, self.op);
        let record = self.planner.record(object);
        match self.decide(record) {
            Some(true) => return self.forward(object),
            Some(false) => return self.always_exit(),
            None => self.describe_state(),
        }
        // Describing the frame state may have materialized the object.
        let record = self.planner.record(object);
        if !record.is_virtual() {
            return self.leak_arg(0, EscapeReason::Other);
        }
        self.define(Symbol::Object(object));
        self.on_variables(object, record);

        // Only the alternatives that pass get past the guard.
        let shapes = record
            .form
            .shapes
            .filter_map(|id| self.planner.shapes.get(id).answer(module, op).then_some(id));
        let mut real = record.form.real.filter(|real| real.answer(module, op) != Some(false));
        real.iter_mut().for_each(|real| real.ty = module.meet(real.ty, ty.with_repr(Repr::Any)));
        let status = if shapes.is_empty() { Status::Leaked } else { Status::Virtual };
        if self.planner.afford(object, record.links.len() / 4) {
            self.reshape(
                object,
                Record { status, form: Form { shapes, real }, ..*record },
                record.links,
            );
        }
    }

    fn held(&mut self, value: Value) -> Option<Held<'a>> {
        let object = self.planner.object_of(value)?;
        Some(Held { object, repr: self.function.repr(value), record: self.planner.record(object) })
    }

    fn is_returned(&self, value: Value) -> bool {
        matches!(self.planner.symbol(value), Symbol::Returned(_))
    }

    fn are_aliases(&self, sides: [Option<Held<'a>>; 2]) -> bool {
        matches!(sides, [Some(left), Some(right)] if self.planner.aliases_of(left.object).contains(&right.object))
    }

    /// Whether the two arguments are the same reference, if that is known.
    fn identical(&self, sides: [Option<Held<'a>>; 2]) -> Option<bool> {
        if let [Some(left), Some(right)] = sides
            && left.object == right.object
        {
            return Some(true);
        }
        if self.are_aliases(sides) {
            return None;
        }
        let is_distinct = |side: usize| {
            let other = self.args[1 - side];
            sides[side].is_some_and(|held| match held.record.status {
                Status::Virtual => held.record.form.real.is_none(),
                Status::Private => !self.is_returned(other),
                // A known shape means that the function has made it, so it is no constant.
                _ => self.function.as_const(other).is_some() && !held.record.form.shapes.is_empty(),
            })
        };
        (is_distinct(0) || is_distinct(1)).then_some(false)
    }

    /// `eq`, `ne` and `guard_value`.
    pub(super) fn compare(&mut self) {
        let (op, args) = (self.op, self.args);
        let sides = [self.held(args[0]), self.held(args[1])];
        if let Some(same) = self.identical(sides) {
            sides.iter().flatten().for_each(|held| self.planner.costs.note_useful(held.object));
            return match (op, sides[0]) {
                (Op::GuardValue, Some(held)) if same => self.forward(held.object),
                (Op::GuardValue, _) => self.always_exit(),
                _ => self.answer(same == (op == Op::Compare(Cond::Eq))),
            };
        }
        if op == Op::GuardValue && args.iter().any(|&arg| self.is_returned(arg)) {
            return self.leak_args();
        }
        self.describe_state();
        // Describing the frame state may have materialized them.
        let sides = [self.held(args[0]), self.held(args[1])];
        if sides.iter().flatten().any(|held| held.record.is_virtual()) {
            sides.iter().flatten().for_each(|held| self.planner.count_branches(held.record, 1.0));
            let are_aliases = self.are_aliases(sides);
            if are_aliases && op == Op::GuardValue {
                self.define(self.planner.symbol(args[1]));
            }
            self.planner.log(Step::Compare { sides: self.planner.arena.alloc(sides), are_aliases });
        } else {
            (0..2).for_each(|position| self.pass_real(position));
        }
    }

    pub(super) fn select(&mut self) {
        let object_at = |position: usize| self.planner.object_of(self.args[position]);
        let chosen = match self.planner.symbol(self.args[0]) {
            Symbol::Known(taken) => object_at(2 - usize::from(taken)),
            _ => object_at(1).filter(|&object| object_at(2) == Some(object)),
        };
        match chosen {
            Some(object) => self.forward(object),
            None => self.leak_args(),
        }
    }
}
