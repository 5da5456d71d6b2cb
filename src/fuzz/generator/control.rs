//! Branches, labels and ways out of the function.

use super::declarations::{Role, layout, tag};
use super::{Feature, Label, Writer};
use crate::ir::{Block, Cond, Const, Op, Slot, Type, Value};

impl Writer<'_> {
    /// A block, now and then with a frequency that need not be true.
    pub(super) fn block(&mut self) -> Block {
        let block = self.code.block();
        if self.random.one_in(3) {
            self.code.set_frequency(block, self.random.of(&[0.0, 0.001, 0.01, 0.5, 1.0, 10.0]));
        }
        block
    }

    /// Writes each arm in its block, and goes on where they meet.
    pub(super) fn merge<const N: usize>(
        &mut self,
        arms: [Block; N],
        mut write: impl FnMut(&mut Self, usize),
    ) {
        let (join, before) = (self.code.block(), self.slots.clone());
        let mut joined = None;
        for (arm, block) in arms.into_iter().enumerate() {
            self.code.switch_to(block);
            self.slots.clone_from(&before);
            self.scoped(|this| write(this, arm));
            self.code.jump(join, &[]);
            joined.iter().for_each(|other| self.join_slots(other));
            joined = Some(self.slots.clone());
        }
        self.code.switch_to(join);
    }

    pub(super) fn either(
        &mut self,
        condition: Value,
        if_true: impl FnOnce(&mut Self),
        if_false: impl FnOnce(&mut Self),
    ) {
        let arms = [self.block(), self.block()];
        self.code.branch(condition, arms[0], arms[1]);
        let (mut if_true, mut if_false) = (Some(if_true), Some(if_false));
        self.merge(arms, |this, arm| match arm {
            0 => if_true.take().into_iter().for_each(|write| write(this)),
            _ => if_false.take().into_iter().for_each(|write| write(this)),
        });
    }

    /// Writes an `if` without an `else`, so the edge that skips the arm is a critical one.
    pub(super) fn when(&mut self, condition: Value, write: impl FnOnce(&mut Self)) {
        let (arm, join, before) = (self.block(), self.code.block(), self.slots.clone());
        self.code.branch(condition, arm, join);
        self.code.switch_to(arm);
        self.scoped(write);
        self.code.jump(join, &[]);
        self.join_slots(&before);
        self.code.switch_to(join);
    }

    /// Fills a block that ends by leaving, and then goes on in the block that was being written.
    pub(super) fn aside(&mut self, block: Block, write: impl FnOnce(&mut Self)) {
        let (current, before) = (self.code.current_block(), self.slots.clone());
        self.code.switch_to(block);
        self.scoped(write);
        self.slots = before;
        self.code.switch_to(current);
    }

    pub(super) fn conditional(&mut self) {
        let condition = self.condition();
        match self.random.below(4) {
            0 => self.when(condition, |this| this.statements(3)),
            1 => self.either(condition, |this| this.statements(3), |this| this.statements(3)),
            2 => self.merge_of_values(condition),
            _ => self.when(condition, |this| match this.random.below(3) {
                0 if this.features.has(Feature::Globals) => this.use_global(),
                1 if this.features.has(Feature::HostOps) => this.host_op(),
                _ => this.assign(),
            }),
        }
    }

    /// Two variables, which are mostly given objects, and may be given the same one on either side.
    fn merge_of_values(&mut self, condition: Value) {
        let ty = self.world.some_type(self.code.module(), self.random);
        let pair = [self.code.variable(ty), self.code.variable(ty)];
        let arms = [self.block(), self.block()];
        self.code.branch(condition, arms[0], arms[1]);
        self.merge(arms, |this, _| {
            let first = if this.random.one_in(3) { this.value(ty) } else { this.fresh(ty) };
            let second = if this.random.one_in(3) { first } else { this.value(ty) };
            this.code.set(pair[0], first);
            this.code.set(pair[1], second);
        });
        for variable in pair.into_iter().take(1 + self.random.below(2)) {
            let value = self.code.get(variable);
            self.declare(value);
        }
    }

    pub(super) fn switch(&mut self) {
        let ty = self.random.of(&[Type::I64, Type::I64, Type::I32]);
        let (selector, arms) = (self.value(ty), [self.block(), self.block(), self.block()]);
        let mut edges = arms.map(|arm| (arm, &[][..])).to_vec();
        edges.insert(self.random.below(4), (self.random.of(&arms), &[]));
        self.code.terminate(Op::Switch, &[selector], &edges);
        self.merge(arms, |this, _| this.statements(2));
    }

    /// Writes a conditional way out of a loop or the function, or undefined code on a path that never runs.
    pub(super) fn jump_away(&mut self) {
        let (away, onward, is_dead) = (self.block(), self.code.block(), self.random.one_in(8));
        let (number, wanted) =
            (self.value(Type::I64), if is_dead { 4 } else { self.random.below(4) });
        let (number, wanted) = (self.masked(number, 3), self.int(wanted as i64));
        let condition = self.code.compare(Cond::Eq, number, wanted);
        self.code.branch(condition, away, onward);
        self.code.switch_to(onward);
        self.aside(away, |this| {
            if is_dead {
                this.misbehave();
            } else if this.random.one_in(2) {
                this.statements(2);
            }
            if is_dead && this.random.one_in(2) {
                _ = this.emit(Op::Unreachable, &[])
            } else {
                this.go_away()
            }
        });
    }

    /// An access that is out of range, or to null, or to a field of another layout.
    fn misbehave(&mut self) {
        let object = if self.random.one_in(4) {
            self.code.constant(Const::Null)
        } else {
            self.value(Type::REF)
        };
        let array = self.module().array(layout("Ints")).expect("it is an array");
        let index = self.random.of(&[-1, 100]);
        let index = self.int(index);
        let value = match self.random.below(3) {
            0 => self.code.load(object, array.length()),
            1 => self.code.load_element(object, array.elements(), index),
            _ => {
                self.code.store_element(object, array.elements(), index, index);
                return;
            }
        };
        self.keep(value);
    }

    /// Ends the block in any way that does not go on to the next statement.
    pub(super) fn go_away(&mut self) {
        if let Some(label) =
            self.random.pick(&self.labels).filter(|_| !self.random.one_in(4)).cloned()
        {
            return self.go_to(&label);
        }
        match self.random.below(8) {
            0..=2 if self.features.has(Feature::Guards) => {
                let state = self.state_before();
                self.code.exit(state);
            }
            3..=5 if self.features.has(Feature::Exceptions) => {
                let exception = self.value(Type::ANY);
                self.code.throw(exception);
            }
            6 if !self.plan.only_reads && self.random.one_in(4) => _ = self.emit(Op::Trap, &[]),
            _ => self.leave(),
        }
    }

    pub(super) fn leave(&mut self) {
        if self.features.has(Feature::Calls) && !self.random.one_in(3) {
            self.tail_call();
        }
        self.return_results();
    }

    fn return_results(&mut self) {
        let plan = self.plan;
        let formats = (0..).map(Slot::from_index).zip(&plan.formats);
        let promised = formats.map(|(slot, &format)| {
            (plan.role == Role::Plain && plan.slots.live_out().contains(slot))
                .then(|| format.into())
        });
        self.conform_slots(&promised.collect());
        let (mut results, checksum) = (Vec::new(), self.code.get(self.checksum));
        match *self.code.function().result_types() {
            _ if matches!(self.plan.role, Role::Code(_)) => {
                results.push(if self.random.one_in(2) {
                    self.code.boxed(tag("int"), checksum)
                } else {
                    self.value(Type::ANY)
                })
            }
            [ty, _] if plan.role == Role::Plain && self.random.one_in(2) => {
                results.extend([self.fresh(ty), checksum])
            }
            [ty, _] => results.extend([self.value(ty), checksum]),
            _ => results.push(checksum),
        }
        self.code.ret(&results);
    }

    pub(super) fn label(&mut self) -> Label {
        Label { block: self.block(), slots: self.loosened_slots() }
    }

    pub(super) fn go_to(&mut self, label: &Label) {
        self.conform_slots(&label.slots);
        self.code.jump(label.block, &[]);
    }

    pub(super) fn go_to_either(&mut self, condition: Value, if_true: &Label, if_false: &Label) {
        // Labels of one loop agree on the format of each slot that both expect.
        self.conform_slots(&if_true.slots);
        self.conform_slots(&if_false.slots);
        self.code.branch(condition, if_true.block, if_false.block);
    }

    pub(super) fn arrive(&mut self, label: &Label) {
        self.code.switch_to(label.block);
        self.slots.clone_from(&label.slots);
    }
}
