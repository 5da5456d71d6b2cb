//! Walks a function's instructions in order, and makes blocks and SSA form as it goes.
//!
//! A forward jump waits as an edge until the walk reaches its target, where the edges are merged. A loop
//! gets its header, with a parameter for each live register that it writes, before its body is known. So
//! every value has its final type at once, and later instructions need no guard for what that type says.

use std::mem::{replace, take};
use std::rc::Rc;

use unheap::ir::{Block, Type, Value};

use super::{Bytecode, Edge, Translator};
use crate::Reason;

impl<L: Bytecode> Translator<'_, L> {
    /// Translates the current function from a pc to its last.
    pub(super) fn walk(&mut self, first: usize) {
        let prototype = Rc::clone(self.prototype());
        let flow = L::flow(&prototype);
        for pc in first..=self.frame.last_pc {
            (self.frame.pc, self.frame.state) = (pc, None);
            if let Some(mut edges) = self.frame.edges.remove(&pc) {
                edges.extend(self.leave_block(self.frame.registers.clone()));
                self.frame.registers = self.merge(edges, flow.live(pc));
            }
            // Only the back edge may reach the head of a loop that is entered in its middle.
            let loop_end = flow.loop_end(pc);
            let has_side_entry = loop_end.is_some_and(|end| flow.has_side_entry(pc, end));
            if !self.is_reached && !has_side_entry {
                continue;
            }
            self.frame.record = self.frame.function.record(pc);
            let has_run = self.frame.record.count() > 0;
            if has_side_entry {
                self.open_loop(flow.live(pc).collect());
            } else if let Some(end) = loop_end.filter(|_| has_run) {
                let kept = L::before_loop(self);
                let is_written =
                    |at: &usize| (pc..=end).any(|pc| flow.usage(pc).writes.contains(at));
                self.open_loop(
                    flow.live(pc).filter(|at| Some(*at) != kept && is_written(at)).collect(),
                );
            }
            if !has_run {
                self.exit(Reason::UnseenPath);
                continue;
            }
            if self.compilation.forces_exits() {
                let state = self.state();
                self.compilation.force_exits(&mut self.ir, state);
            }
            L::instruction(self);
        }
        // The last back edge of a loop may be conditional.
        if self.is_reached && flow.usage(self.frame.last_pc).falls_through {
            self.go_to(self.frame.last_pc + 1);
        }
    }

    /// Switches to a new, unreachable block. Gives the previous block and `with`, if that block is reachable.
    pub(super) fn leave_block<T>(&mut self, with: T) -> Option<(Block, T)> {
        let (left, next) = (self.ir.current_block(), self.ir.block());
        self.ir.switch_to(next);
        take(&mut self.is_reached).then_some((left, with))
    }

    /// Joins the edges in a new block, which has a parameter for each live register that they differ in.
    pub(super) fn merge(
        &mut self,
        edges: Vec<Edge>,
        live: impl Iterator<Item = usize>,
    ) -> Vec<Value> {
        let (block, mut merged) = (self.ir.block(), edges[0].1.clone());
        let differing =
            Vec::from_iter(live.filter(|&at| edges.iter().any(|it| it.1[at] != merged[at])));
        for (from, registers) in &edges {
            self.ir.switch_to(*from);
            self.ir.jump(block, &Vec::from_iter(differing.iter().map(|&at| registers[at])));
        }
        for at in differing {
            let types = edges.iter().map(|edge| self.ir.function().type_of(edge.1[at]));
            let ty = types.reduce(|one, other| self.ir.module().join(one, other));
            merged[at] = self.ir.param(block, ty.expect("there is an edge"));
        }
        self.ir.switch_to(block);
        self.is_reached = true;
        merged
    }

    /// Starts a loop at the current instruction, whose header has a parameter for each of these registers.
    fn open_loop(&mut self, carried: Vec<usize>) {
        let header = self.ir.block();
        self.frame.headers.insert(self.pc(), (header, carried.clone()));
        self.go_to(self.pc());
        carried
            .into_iter()
            .for_each(|at| self.frame.registers[at] = self.ir.param(header, Type::ANY));
        self.ir.switch_to(header);
        (self.is_reached, self.frame.state) = (true, None);
    }

    fn go_to(&mut self, target: usize) {
        if let Some((header, carried)) = self.frame.headers.get(&target) {
            let arguments = Vec::from_iter(carried.iter().map(|&at| self.frame.registers[at]));
            self.ir.jump(*header, &arguments);
            self.leave_block(());
        } else if target > self.frame.last_pc || target < self.frame.pc {
            // A restartable instruction of the unit's own function is over once it jumps. So this exit
            // resumes at the target, and not before the instruction.
            let (pc, restart) = (
                replace(&mut self.frame.pc, target),
                self.restart.take_if(|_| self.callers.is_empty()),
            );
            self.exit(Reason::LoopEnd);
            (self.frame.pc, self.restart) = (pc, restart.or(self.restart.take()));
        } else if let Some(edge) = self.leave_block(self.frame.registers.clone()) {
            self.frame.edges.entry(target).or_default().push(edge);
        }
    }
}

/// Control flow.
impl<L: Bytecode> Translator<'_, L> {
    /// Takes the current instruction's [jump](super::Usage::jump).
    ///
    /// # Panics
    /// If it has none.
    pub fn jump(&mut self) {
        self.commit_progress(0);
        self.go_to(self.usage().jump.expect("the instruction's usage has a jump"));
    }

    /// Takes that jump if a `bool` equals `truth`.
    pub fn jump_if(&mut self, condition: Value, truth: bool) {
        self.when(condition, truth, Self::jump);
    }

    /// Returns an `any` from the current function, inlined or not.
    pub fn ret(&mut self, result: Value) {
        let edge = self.leave_block(vec![result]);
        self.frame.returns.extend(edge);
    }

    /// Leaves the current instruction to the interpreter.
    pub fn exit(&mut self, reason: Reason) {
        let state = self.exit_state(reason);
        self.ir.exit(state);
        self.leave_block(());
    }

    /// Branches on a `bool`. `taken` emits the side on which it equals `truth`, and must end its block, as a
    /// jump, a return and an exit do. Translation continues on the other side.
    pub fn when(&mut self, condition: Value, truth: bool, taken: impl FnOnce(&mut Self)) {
        let ([side, next], was_reached) = ([(); 2].map(|()| self.ir.block()), self.is_reached);
        let [if_true, if_false] = if truth { [side, next] } else { [next, side] };
        self.ir.branch(condition, if_true, if_false);
        self.ir.switch_to(side);
        taken(self);
        self.ir.switch_to(next);
        self.is_reached = was_reached;
    }

    /// Branches on a `bool`, has `compute` emit each side, and merges the values that it gives. `compute` may
    /// guard but not jump.
    pub fn choose_all<const N: usize>(
        &mut self,
        condition: Value,
        compute: impl Fn(&mut Self, bool) -> [Value; N],
    ) -> [Value; N] {
        let (mut edges, was_reached) = (Vec::new(), self.is_reached);
        let mut side = |this: &mut Self, truth| {
            let values = compute(this, truth).to_vec();
            edges.push((this.ir.current_block(), values));
        };
        self.when(condition, true, |this| side(this, true));
        side(self, false);
        let merged = self.merge(edges, 0..N);
        self.is_reached = was_reached;
        std::array::from_fn(|at| merged[at])
    }

    /// The same for one value.
    pub fn choose(
        &mut self,
        condition: Value,
        compute: impl Fn(&mut Self, bool) -> Value,
    ) -> Value {
        self.choose_all(condition, |this, truth| [compute(this, truth)])[0]
    }
}
