//! Translates a loop for the callees of the run that is in progress; see `versions.rs`.
//!
//! The variables that the loop does not assign have [`Path`]s, and so has what the code reads from them
//! under constant keys or as upvalues. Where a callee has a path, the running frame tells which function it
//! is. That is only a guess, and a guard checks it.

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use unheap::ir::{self, BinaryOp, NewInst, Repr, Storage};
use unheap_jit::{Entry, Reason};

use super::Translator;
use super::activation::entry_frequency;
use super::calls::Target;
use crate::bytecode::{Op, Operand, Pc, Register};
use crate::language::Function;
use crate::profile::{Callee, LONG_LOOP};
use crate::versions::{Expectation, Path};
use crate::vm::{self, Proto, tag};

/// By slot, the paths of the values that have one.
pub(super) type Paths = Vec<Option<Rc<Path>>>;

/// A call that is made on a smaller share of the trips is no reason for versions.
const FREQUENT_CALL: f32 = 0.1;

/// What the translation of a version has found at its frequent calls that have had many callees.
#[derive(Default)]
pub(super) struct Findings {
    /// Whether it has inlined one of them.
    pub(super) needs_versions: bool,
    /// The callees that it could inline if they had profiles.
    pub(super) cold_callees: Vec<Proto>,
}

/// Keeps the paths that both have.
pub(super) fn intersect(paths: &mut Paths, others: &Paths) {
    paths.truncate(others.len());
    paths.iter_mut().zip(others).filter(|it| it.0 != it.1).for_each(|it| *it.0 = None);
}

/// Whether the profile suggests that a run of the loop repays the choice of a version.
pub(super) fn is_long(function: &Function, head: Pc) -> bool {
    let (code, region) = (function.code(), function.flow().loop_at(function.code(), head));
    let leaves = |pc: Pc| match code[pc].op {
        Op::Return { .. } => function.count(pc),
        _ => {
            let outside = code[pc].successors().filter(|it| !region.contains(it));
            outside.map(|it| function.count(it).min(function.count(pc))).sum()
        }
    };
    let runs: i64 = region.clone().map(leaves).map(i64::from).sum();
    i64::from(function.count(head)) >= LONG_LOOP * runs
}

impl Translator<'_> {
    /// At the unit's entry, gives the closure and the live registers their paths.
    pub(super) fn start_paths(&mut self) {
        self.frame.path = Some(Rc::new(Path::Slot(0)));
        for register in self.frame.function.flow().live(self.frame.pc).iter() {
            let slot = self.frame.index(register);
            self.hints.set_path(slot, Some(Rc::new(Path::Slot(slot))));
        }
    }

    /// At a join, drops the paths of the registers that a loop around it assigns.
    pub(super) fn forget_assigned_paths(&mut self) {
        let frame = &self.frame;
        let is_around = |it: &&RangeInclusive<Pc>| it.contains(&frame.pc) && frame.covers(it);
        if self.hints.paths.is_empty() {
            return;
        }
        for pc in frame.loops.iter().filter(is_around).cloned().flatten() {
            let assigned = match frame.function.code()[pc].op {
                Op::TestSet { target, .. } => target..target + 1,
                Op::IterateLoop { base, .. } => base + 2..base + 3,
                op => op.written(),
            };
            assigned.for_each(|register| self.hints.set_path(frame.index(register), None));
        }
    }

    /// Translates an instruction, and gives the registers that it loads their paths.
    pub(super) fn follow_paths(&mut self, op: Op) {
        let loaded: [Option<(Register, _)>; 2] = match op {
            _ if self.hints.paths.is_empty() && self.frame.path.is_none() => [None, None],
            Op::Move { target, source } => [Some((target, self.path_of(source))), None],
            Op::Get { target, object, key } => [Some((target, self.entry_path(object, key))), None],
            Op::GetMethod { target, object, key } => [
                Some((target, self.entry_path(object, key))),
                Some((target + 1, self.path_of(object))),
            ],
            _ => [None, None],
        };
        self.instruction(op);
        for (register, path) in loaded.into_iter().flatten() {
            self.hints.set_path(self.frame.index(register), path);
        }
        // An inlined callee has left the results of just one of its returns.
        match op {
            Op::Call { function, .. } => self.hints.paths.truncate(self.frame.index(function)),
            Op::IterateCall { base, .. } => self.hints.paths.truncate(self.frame.index(base + 4)),
            _ => {}
        }
    }

    fn path_of(&self, operand: Operand) -> Option<Rc<Path>> {
        match operand {
            Operand::Register(register) => self.hints.path_in(self.frame.index(register)),
            Operand::Upvalue(index) => {
                Some(Rc::new(Path::Upvalue(self.frame.path.clone()?, index)))
            }
            Operand::Constant(_) => None,
        }
    }

    fn entry_path(&self, object: Operand, key: Operand) -> Option<Rc<Path>> {
        let Operand::Constant(key) = key else { return None };
        let is_variable = self.context.functions.facts.is_overwritten(key);
        let table = self.path_of(object).filter(|_| !is_variable)?;
        Some(Rc::new(Path::Entry(table, key, self.frame.function.proto())))
    }

    /// What a slot holds in the run that is in progress.
    fn present_value(&self, slot: usize) -> Option<vm::Value> {
        self.hints.path_in(slot)?.read(self.context.thread, self.context.library)
    }

    /// Whether a copy of the callee would know of functions that its own code cannot: those among the
    /// arguments in these slots, in tables there, or in the upvalues of one closure of many.
    pub(super) fn has_known_operands(&self, call: Range<usize>) -> bool {
        let tells = |slot| match self.present_value(slot) {
            Some(callee) if slot == call.start => {
                callee.as_proto().is_some_and(|it| it.hook().closures.get() > 1)
            }
            Some(argument) => (tag::functions() | tag::TABLE).contains(argument.tag()),
            None => false,
        };
        call.clone().any(tells)
    }

    /// The function that this run calls here, unless the profile names that one alone.
    fn present_callee(&self, slot: usize) -> Option<Callee> {
        let (function, site) = (self.present_value(slot)?, self.site());
        let callee = match function.as_proto() {
            Some(proto) => Callee::Lua(self.context.functions.find(proto)?.id()),
            None => Callee::Builtin(self.context.library.builtin(function)?),
        };
        (site.is_generic() || site.callees.single() != Some(&callee)).then_some(callee)
    }

    pub(super) fn expected_target(&self, call: Range<usize>) -> Option<Target> {
        self.target(self.present_callee(call.start)?, call)
    }

    /// Guards for the [`expected_target`](Self::expected_target), and has the version rely on it.
    pub(super) fn expect_target(&mut self, call: Range<usize>) -> Option<Target> {
        let path = self.hints.path_in(call.start)?;
        let share = self.frequency() / entry_frequency(self.context.compilation.entry());
        let callees = self.site().callees;
        let is_shared =
            share >= FREQUENT_CALL && (callees.has_others() || callees.iter().count() > 2);
        // The recorder leaves the callees that it cannot name cold, and the ledger is slow to warm a tiny one.
        let is_cold = |&it: &Proto| self.context.functions.find(it).is_none_or(|it| !it.is_warm());
        let cold = self.present_value(call.start)?.as_proto().filter(is_cold);
        self.findings.cold_callees.extend(cold.filter(|_| is_shared));

        let target = self.expected_target(call.clone())?;
        self.findings.needs_versions |= is_shared;
        let code = path.code(self.context.thread, self.context.library);
        let expectation = Expectation { path, code };
        if !self.expectations.contains(&expectation) {
            self.expectations.push(expectation);
        }

        // Another callee is no fault of the profile. The interpreter chooses again at the next trip.
        let state = self.exit_state(Reason::Invalidated, self.frame.pc, self.frame.pc);
        let (usual, callee) = (self.frame.state.replace(state), self.get_slot(call.start));
        match &target {
            Target::Builtin(builtin) => _ = self.builtin_case(callee, *builtin, true),
            Target::Inline(function) => _ = self.lua_case(callee, function, true),
            _ => unreachable!("a present callee is a Lua function or a builtin"),
        }
        self.frame.state = usual;
        Some(target)
    }

    /// At the head of a version's loop, adds a trip to the credit of the versions.
    pub(super) fn count_trip(&mut self) {
        let frame = &self.frame;
        let is_head =
            frame.region.is_some() && self.context.compilation.entry() == Entry::Loop(frame.pc);
        if !is_head || frame.path.is_none() {
            return;
        }
        let (word, class) = (Storage::Full(Repr::I64), self.declarations.counters());
        let place = self.address(self.frame.function.versions.credit.as_ptr() as usize);
        let before = self.builder.emit_value(NewInst::new(ir::Op::LoadRaw(word, class), &[place]));
        let after = self.with_constant(BinaryOp::Add, before, 1);
        self.builder.emit(NewInst::new(ir::Op::StoreRaw(word, class), &[place, after]));
    }
}
