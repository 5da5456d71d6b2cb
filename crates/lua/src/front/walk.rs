//! Visits the instructions of one frame that the profile has seen run, and connects them.

use std::mem::{replace, take};
use std::rc::Rc;

use unheap::ir::{Block, Origin, Value};
use unheap_jit::Reason;

use super::activation::{Top, Work};
use super::{End, Translator, versions};
use crate::bytecode::{Instruction, Op, Pc};
use crate::declarations::{Operation, reference};
use crate::vm::tag;

impl Translator<'_> {
    /// Translates the frame from `start`, beginning in the current block.
    pub(super) fn walk(&mut self, start: Pc) {
        self.load_assigned_cells();
        self.go_to(start);
        let first = self.frame.ends.remove(0);
        let is_loop_head = self.frame.region.is_some() || self.frame.may_repeat;
        if is_loop_head || self.frame.function.flow().is_join(start) {
            self.jump(first);
        } else {
            self.continue_in(first, false);
        }
        // A path that ends the frame overwrites its first slots, which the paths still to come do not see.
        let mut returned = None;
        while let Some(((pc, block), work)) = self.frame.work.pop_first() {
            let op = self.frame.function.code()[pc].op;
            let is_end = matches!(op, Op::Return { .. } | Op::TailCall { .. });
            let before = (is_end && self.frame.is_seen(pc)).then(|| self.hints.objects());
            self.builder.switch_to(block);
            self.visit(pc, work);
            // The tail call of a C function goes on to the next instruction, with its results.
            let goes_on = self.frame.work.keys().any(|it| it.0 == pc + 1);
            if let Some(before) = before.filter(|_| matches!(op, Op::Return { .. }) || !goes_on) {
                returned = Some(self.hints.objects());
                self.hints.restore(before);
            }
        }
        returned.into_iter().for_each(|objects| self.hints.restore(objects));
    }

    /// Loads the cells of the upvalues that the frame's loops assign. Where only some trips do, nothing
    /// else would show the library that all of them store to one place.
    fn load_assigned_cells(&mut self) {
        let (function, here) = (Rc::clone(&self.frame.function), self.frequency());
        for (pc, instruction) in function.code().iter().enumerate() {
            if let Op::SetUpvalue { index, .. } = instruction.op
                && self.frame.is_seen(pc)
                && self.frame.frequency(pc) > here
            {
                self.upvalue_cell(index);
            }
        }
    }

    fn visit(&mut self, pc: Pc, work: Work) {
        let frame = &mut self.frame;
        (frame.pc, frame.top, frame.cells, frame.state) = (pc, work.top, work.cells, None);
        (frame.counted, self.hints.paths) = (work.counted, work.paths);
        if frame.region.as_ref().is_some_and(|region| !region.contains(&pc)) {
            return self.exit(Reason::LoopEnd);
        }
        if !frame.is_seen(pc) {
            return self.exit(Reason::UnseenPath);
        }

        if self.is_join(pc) {
            self.forget_merged_constants();
            self.forget_assigned_paths();
        }
        self.builder.set_origin(Origin::from_index(self.origins.len()));
        self.origins.push((self.frame.function.id(), pc));
        let op = self.frame.function.code()[pc].op;
        self.count_trip();
        self.instrument(op);
        self.follow_paths(op);
        self.frame.counted = self.frame.counted.saturating_sub(1);
        self.connect(work.is_copy);
    }

    fn instrument(&mut self, op: Op) {
        let pc = self.frame.pc;
        if self.context.counts_bytecodes && self.frame.counted == 0 {
            self.frame.counted = self.run_length(pc);
            let count = self.integer(self.frame.counted as i64);
            self.host(Operation::Count, &[count]);
        }
        if self.context.compilation.forces_exits()
            && !matches!(op, Op::Clear { .. } | Op::Jump { .. })
        {
            let state = self.exit_state(Reason::Forced, pc, pc);
            self.context.compilation.force_exits(&mut self.builder, state);
        }
    }

    /// How many instructions that the interpreter would dispatch surely run in a row from `pc`.
    fn run_length(&self, mut pc: Pc) -> usize {
        let function = &self.frame.function;
        if matches!(function.code()[pc].op, Op::IterateLoop { .. } | Op::IteratePrepare { .. }) {
            return 0;
        }
        let mut length = 1;
        loop {
            let Instruction { op, next } = function.code()[pc];
            let is_call =
                matches!(op, Op::Call { .. } | Op::TailCall { .. } | Op::IterateCall { .. });
            let falls_through = function.code()[pc].successors().eq([next]);
            if is_call || !falls_through || self.is_join(next) {
                return length;
            }
            (pc, length) = (next, length + 1);
        }
    }

    /// The head of a loop that is compiled alone is a join even if only its body leads to it.
    fn is_join(&self, pc: Pc) -> bool {
        self.frame.function.flow().is_join(pc) || self.frame.joins.contains_key(&(pc, Top::Unused))
    }

    fn connect(&mut self, is_copy: bool) {
        let (ends, function) = (take(&mut self.frame.ends), Rc::clone(&self.frame.function));
        let was_call = matches!(
            function.code()[self.frame.pc].op,
            Op::Call { .. } | Op::IterateCall { .. } | Op::Get { .. }
        );
        for &end in &ends {
            let has_one_source = !is_copy && !self.is_join(end.pc);
            let is_test =
                matches!(function.code()[end.pc].op, Op::Test { .. } | Op::IterateLoop { .. });
            if end.pc <= self.frame.pc {
                self.jump_back(end);
            } else if has_one_source && ends.iter().filter(|other| other.pc == end.pc).count() == 1
            {
                self.continue_in(end, false);
            } else if has_one_source && was_call && is_test && self.frame.counted == 0 {
                // Each path knows what it has produced, which a merge before the test would lose.
                self.continue_in(end, true);
            } else {
                self.jump(end);
            }
        }
    }

    fn continue_in(&mut self, end: End, is_copy: bool) {
        let (cells, counted) = (self.frame.cells.clone(), self.frame.counted);
        let work = Work { top: end.top, cells, is_copy, counted, paths: self.hints.paths.clone() };
        if self.builder.function().first_inst(end.block).is_none() && !is_copy {
            self.builder.set_frequency(end.block, self.frame.frequency(end.pc));
        }
        self.frame.work.insert((end.pc, end.block), work);
    }

    /// Goes to the block that all paths to the instruction share. Its parameters are the cells.
    fn jump(&mut self, end: End) {
        self.builder.switch_to(end.block);
        let captured = self.frame.function.flow().captured(end.pc);
        let live = self.frame.function.flow().live(end.pc);
        let cells: Vec<Value> = (captured.iter())
            .map(|register| {
                let cell = self.frame.cell(register);
                cell.unwrap_or_else(|| self.new_cell(register, live.contains(register)))
            })
            .collect();
        let target = self.join_block(end.pc, end.top);
        // An instruction has a block for each number of open values, and its count is for them all.
        if end.top != Top::Unused {
            let before = self.builder.function().frequency(target).unwrap_or(0.0);
            let sum = (before + self.frequency()).min(self.frame.frequency(end.pc));
            self.builder.set_frequency(target, sum);
        }
        self.builder.jump(target, &cells);
    }

    fn join_block(&mut self, pc: Pc, top: Top) -> Block {
        if let Some(&block) = self.frame.joins.get(&(pc, top)) {
            if let Some(work) = self.frame.work.get_mut(&(pc, block)) {
                versions::intersect(&mut work.paths, &self.hints.paths);
            }
            return block;
        }
        let block = self.builder.block();
        let frequency = if top == Top::Unused { self.frame.frequency(pc) } else { 0.0 };
        self.builder.set_frequency(block, frequency);
        let captured = self.frame.function.flow().captured(pc).iter();
        let cells = captured
            .map(|register| (register, self.builder.param(block, reference(tag::CELL))))
            .collect();
        let (counted, paths) = (self.frame.counted, self.hints.paths.clone());
        let work = Work { top, cells, is_copy: top != Top::Unused, counted, paths };
        self.frame.work.insert((pc, block), work);
        self.frame.joins.insert((pc, top), block);
        block
    }

    /// Every loop polls: compiled code never collects by itself, and a signal handler may set a hook.
    fn jump_back(&mut self, end: End) {
        self.has_loop = true;
        self.builder.switch_to(end.block);
        if self.frame.polled != Some(end.block) {
            let top = replace(&mut self.frame.top, Top::Unused);
            let counted = take(&mut self.frame.counted);
            self.poll(end.pc);
            (self.frame.top, self.frame.counted) = (top, counted);
        }
        self.jump(end);
    }

    /// Exits to the instruction at `pc` if `uh_interrupt` is set.
    pub(super) fn poll(&mut self, pc: Pc) {
        let may_go_on = self.host_value(Operation::Poll, &[]);
        let state = self.exit_state(Reason::Collector, pc, pc);
        self.builder.guard(may_go_on, state);
    }

    /// The current path goes on at `pc`.
    pub(super) fn go_to(&mut self, pc: Pc) {
        self.frame.ends.push(End { block: self.builder.current_block(), pc, top: Top::Unused });
    }

    pub(super) fn fall_through(&mut self) {
        self.fall_through_with(Top::Unused);
    }

    pub(super) fn fall_through_with(&mut self, top: Top) {
        self.frame.ends.push(End {
            block: self.builder.current_block(),
            pc: self.frame.next(),
            top,
        });
    }

    /// Ends the path with a choice. A side that has never run becomes a guard if the instruction
    /// `may_repeat` after an exit. One whose condition came from a metamethod or a step may not.
    pub(super) fn branch(&mut self, condition: Value, sides: [Pc; 2], may_repeat: bool) {
        let is_seen = |pc: Pc| {
            let is_outside = self.frame.region.as_ref().is_some_and(|region| !region.contains(&pc));
            is_outside || self.frame.is_seen(pc)
        };
        let [if_true, if_false] = sides;
        match sides.map(is_seen) {
            [true, false] if may_repeat => {
                let state = self.exit_state(Reason::UnseenPath, self.frame.pc, if_false);
                self.builder.guard(condition, state);
                self.go_to(if_true);
            }
            [false, true] if may_repeat => {
                let state = self.exit_state(Reason::UnseenPath, self.frame.pc, if_true);
                self.builder.guard_not(condition, state);
                self.go_to(if_false);
            }
            _ => {
                let here = self.frequency();
                let otherwise = self.fork(condition);
                for (block, pc) in [(self.builder.current_block(), if_true), (otherwise, if_false)]
                {
                    self.builder.set_frequency(block, here.min(self.frame.frequency(pc)));
                    self.frame.ends.push(End { block, pc, top: Top::Unused });
                }
            }
        }
    }
}
