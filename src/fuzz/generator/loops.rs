//! Loops. Each counts its trips, so every run ends.

use super::{Feature, Label, Writer};
use crate::ir::{BinaryOp, Cond, Type, Value, Variable};

/// A variable that steps toward a bound.
#[derive(Clone, Copy)]
struct Counter {
    variable: Variable,
    step: i64,
    bound: Value,
}

impl Writer<'_> {
    fn counter(&mut self) -> Counter {
        let (number, constant) =
            (self.value(Type::I64), 2 + self.random.below(4 - self.loop_nesting));
        let trips =
            if self.random.one_in(3) { self.masked(number, 3) } else { self.int(constant as i64) };
        self.counter_of(trips)
    }

    fn counter_of(&mut self, trips: Value) -> Counter {
        let (variable, zero) = (self.code.variable(Type::I64), self.int(0));
        let (first, step, bound) = self.random.of(&[(trips, -1, zero), (zero, 1, trips)]);
        self.code.set(variable, first);
        Counter { variable, step, bound }
    }

    /// Counts one trip, and says whether there was one left.
    fn count(&mut self, Counter { variable, step, bound }: Counter) -> Value {
        let now = self.code.get(variable);
        let (operator, amount) = self.random.of(&[(BinaryOp::Add, step), (BinaryOp::Sub, -step)]);
        let amount = self.int(amount);
        let next = self.code.binary(operator, now, amount);
        self.code.set(variable, next);
        let rises = step > 0;
        let (low, high) = if rises { (now, bound) } else { (bound, now) };
        let (next_low, next_high) = if rises { (next, bound) } else { (bound, next) };
        let (cond, left, right) = self.random.of(&[
            (Cond::Lt, low, high),
            (Cond::Gt, high, low),
            (Cond::ULt, low, high),
            (Cond::Ne, now, bound),
            (Cond::Le, next_low, next_high),
        ]);
        self.code.compare(cond, left, right)
    }

    /// Statements that may jump to these labels.
    fn loop_body(&mut self, counter: Counter, labels: [&Label; 2], most: usize) {
        self.labels.extend(labels.map(Label::clone));
        self.loop_nesting += 1;
        self.scoped(|this| {
            let trip = this.code.get(counter.variable);
            this.declare(trip);
            this.statements(most);
            match this.random.below(4) {
                0 => this.rotate(),
                1 => this.assign(),
                _ => {}
            }
        });
        self.loop_nesting -= 1;
        self.labels.truncate(self.labels.len() - 2);
    }

    pub(super) fn counted_loop(&mut self) {
        self.loop_around(|this, counter, labels| this.loop_body(counter, labels, 6));
    }

    /// A counted loop whose body is only what `write` writes.
    pub(super) fn repeat(&mut self, write: impl FnOnce(&mut Self)) {
        self.loop_around(|this, _, _| {
            this.loop_nesting += 1;
            this.scoped(write);
            this.loop_nesting -= 1;
        });
    }

    /// A loop over the indexes below `length`, which other statements may leave or cut short.
    pub(super) fn for_each_index(&mut self, length: Value, write: impl FnOnce(&mut Self, Value)) {
        let counter = self.counter_of(length);
        self.loop_with(counter, false, |this, counter, labels| {
            let (counted, taken) = (this.code.get(counter.variable), this.int(counter.step.max(0)));
            let index = this.code.binary(BinaryOp::Sub, counted, taken);
            this.loop_nesting += 1;
            this.scoped(|this| write(this, index));
            this.loop_nesting -= 1;
            if this.random.one_in(2) {
                this.loop_body(counter, labels, 2);
            }
        });
    }

    fn loop_around(&mut self, write: impl FnOnce(&mut Self, Counter, [&Label; 2])) {
        let (counter, tests_at_bottom) = (self.counter(), self.random.one_in(3));
        self.loop_with(counter, tests_at_bottom, write);
    }

    fn loop_with(
        &mut self,
        counter: Counter,
        tests_at_bottom: bool,
        write: impl FnOnce(&mut Self, Counter, [&Label; 2]),
    ) {
        let (test, body, done) = (self.label(), self.label(), self.label());
        let first = if tests_at_bottom { &body } else { &test };
        self.go_to(first);
        self.arrive(&body);
        write(self, counter, [&test, &done]);
        self.go_to(&test);
        self.arrive(&test);
        let goes_on = self.count(counter);
        self.go_to_either(goes_on, &body, &done);
        self.arrive(&done);
    }

    pub(super) fn unusual_loop(&mut self) {
        if self.random.one_in(2) { self.filtering_loop() } else { self.conveyor() }
    }

    /// An outer loop that only enters an inner one, as inlining a filter leaves.
    fn filtering_loop(&mut self) {
        let (counter, outer) = (self.counter(), self.label());
        let inner = Label { block: self.block(), ..outer.clone() };
        let (body, take, done) = (self.label(), self.label(), self.label());
        if self.features.has(Feature::IrreducibleLoops) && self.random.one_in(2) {
            let condition = self.condition();
            self.go_to_either(condition, &outer, &inner);
        } else {
            self.go_to(&outer);
        }
        self.arrive(&outer);
        self.go_to(&inner);
        self.arrive(&inner);
        let goes_on = self.count(counter);
        self.go_to_either(goes_on, &body, &done);
        self.arrive(&body);
        self.loop_body(counter, [&inner, &done], 2);
        let skips = self.condition();
        self.go_to_either(skips, &inner, &take);
        self.arrive(&take);
        self.loop_body(counter, [&outer, &done], 2);
        self.go_to(&outer);
        self.arrive(&done);
    }

    /// A loop that shifts values along a row of variables, and uses only the first. A backward
    /// analysis then needs a round for each variable to carry that use to the last.
    fn conveyor(&mut self) {
        let (ty, length) =
            (self.world.some_type(self.code.module(), self.random), 2 + self.random.below(12));
        let row: Vec<Variable> = (0..length).map(|_| self.code.variable(ty)).collect();
        for &variable in &row {
            let value = self.fresh(ty);
            self.code.set(variable, value);
        }
        let trips = self.int(length as i64);
        let counter = self.counter_of(trips);
        let (body, done) = (self.label(), self.label());
        self.go_to(&body);
        self.arrive(&body);
        let mut values: Vec<Value> = row.iter().map(|&variable| self.code.get(variable)).collect();
        self.scoped(|this| {
            this.declare(values[0]);
            this.read_field();
            if this.features.has(Feature::Globals) {
                this.publish(values[0]);
            }
            values.push(this.fresh(ty));
        });
        row.iter().zip(&values[1..]).for_each(|(&variable, &next)| self.code.set(variable, next));
        let goes_on = self.count(counter);
        self.go_to_either(goes_on, &body, &done);
        self.arrive(&done);
    }

    pub(super) fn irreducible_loop(&mut self) {
        let (counter, entries, done) = (self.counter(), [self.label(), self.label()], self.label());
        let bodies = [self.label(), self.label()];
        let condition = self.condition();
        self.go_to_either(condition, &entries[0], &entries[1]);
        for half in 0..2 {
            self.arrive(&entries[half]);
            let goes_on = self.count(counter);
            self.go_to_either(goes_on, &bodies[half], &done);
            self.arrive(&bodies[half]);
            self.loop_body(counter, [&entries[half], &done], 3);
            self.go_to(&entries[1 - half]);
        }
        self.arrive(&done);
    }
}
