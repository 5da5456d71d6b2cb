//! The step machine: its state, and calls between functions. `execute` has the instructions.

mod execute;

use std::sync::Arc;

use super::code::Step;
use super::fault::require;
use super::{Code, Completion, Datum, Fault, FaultKind, Host};
use crate::ir::{Func, Inst, Module, Repr, State, Value};

/// Why [`Machine::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The outermost function returned the machine's [`results`](Machine::results).
    Returned,
    /// This `any` unwound out of the outermost function.
    Threw(Datum),
    /// Control leaves through the frame states of the machine's
    /// [`activations`](Machine::activations). After a call that invalidated its caller, there are
    /// also its [`results`](Machine::results) or the exception given here.
    Exited(Option<Datum>),
    /// It ran `trap`, or failed a check that has nowhere to go.
    Trapped,
    /// The host is to [`complete`](Machine::complete) a call with the machine's
    /// [`args`](Machine::args).
    Suspended,
}

/// How much a run may do before it stops with a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(super) steps: u64,
    pub(super) allocations: u64,
    pub(super) call_depth: usize,
    /// The most values of all the calls in progress.
    registers: usize,
}

impl Limits {
    /// 100 million steps, 4 million allocations and 10,000 nested calls that hold 2²⁴ values in all.
    pub const fn new() -> Self {
        Self { steps: 100_000_000, allocations: 4_000_000, call_depth: 10_000, registers: 1 << 24 }
    }

    /// No limit on anything.
    pub const fn none() -> Self {
        Self {
            steps: u64::MAX,
            allocations: u64::MAX,
            call_depth: usize::MAX,
            registers: usize::MAX,
        }
    }

    /// Sets the most instructions, and tests of types, that a run executes.
    pub const fn with_steps(self, steps: u64) -> Self {
        Self { steps, ..self }
    }

    /// Sets the most times that a run executes `new`.
    pub const fn with_allocations(self, allocations: u64) -> Self {
        Self { allocations, ..self }
    }

    /// Sets the most calls in progress at once.
    pub const fn with_call_depth(self, call_depth: usize) -> Self {
        Self { call_depth, ..self }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}

/// What a machine has executed, over all its runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    steps: u64,
    allocations: u64,
    boxes: u64,
    slot_stores: u64,
    guards: u64,
    calls: u64,
    retains: u64,
    releases: u64,
}

impl Counters {
    /// Instructions, and the tests of [`Code::checking_types`].
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// `new` instructions.
    pub fn allocations(&self) -> u64 {
        self.allocations
    }

    /// `box` instructions whose tag allocates.
    pub fn boxes(&self) -> u64 {
        self.boxes
    }

    /// `put_stack` instructions.
    pub fn slot_stores(&self) -> u64 {
        self.slot_stores
    }

    /// Guards and checks. An invalidation point is neither, as it needs no code.
    pub fn guards(&self) -> u64 {
        self.guards
    }

    /// Calls of functions, as against host operations.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// `retain` instructions, whether or not the value was counted.
    pub fn retains(&self) -> u64 {
        self.retains
    }

    /// `release` and `release_stack` instructions, whether or not the value was counted.
    pub fn releases(&self) -> u64 {
        self.releases
    }
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.allocations += other.allocations;
        self.boxes += other.boxes;
        self.slot_stores += other.slot_stores;
        self.guards += other.guards;
        self.calls += other.calls;
        self.retains += other.retains;
        self.releases += other.releases;
    }
}

#[derive(Clone, Debug)]
struct Call {
    code: Arc<Code>,
    /// `None` for the outermost.
    func: Option<Func>,
    /// The step that is running.
    position: usize,
    first_register: usize,
    first_slot: usize,
    /// The latest object of each frame-local `new` that has run.
    frame_locals: Vec<(Inst, Datum)>,
}

impl Call {
    fn step(&self) -> &Step {
        &self.code.steps[self.position]
    }
}

/// A call in progress, stopped at an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Activation<'a> {
    call: &'a Call,
    registers: &'a [Datum],
}

impl<'a> Activation<'a> {
    /// The code that it runs.
    pub fn code(&self) -> &'a Code {
        &self.call.code
    }

    /// The function that it runs, unless it is the outermost.
    pub fn func(&self) -> Option<Func> {
        self.call.func
    }

    /// The instruction at which it stopped.
    pub fn inst(&self) -> Inst {
        self.call.step().inst
    }

    /// That instruction's frame state.
    pub fn state(&self) -> Option<State> {
        self.call.step().state
    }

    /// Whether that instruction is a tail call, which leaves it nothing to do or to release.
    pub(crate) fn is_in_tail_call(&self) -> bool {
        self.call.step().is_tail_call
    }

    /// Where its slot 0 is, among the outermost function's slots.
    pub fn first_slot(&self) -> usize {
        self.call.first_slot
    }

    /// What a value whose definition dominates the instruction now holds.
    pub(super) fn value(&self, value: Value) -> Datum {
        self.registers[self.call.code.registers[value] as usize]
    }

    /// The inputs of its frame state, for [`Recovery::recover`](crate::recover::Recovery::recover).
    pub fn inputs(&self) -> impl FnMut(usize, Repr) -> Datum + use<'a> {
        let this = *self;
        let inputs = self.state().map_or(&[][..], |state| self.code().tables().inputs(state));
        move |position, _| this.value(inputs[position])
    }
}

/// What the innermost call does next.
#[derive(Clone, Copy, Debug, Default)]
enum Next {
    #[default]
    Nothing,
    Execute,
    /// Goes on after its guard, as if that had passed.
    PassGuard,
    /// Goes on after its call, which ended so.
    Complete(Completion),
    /// Calls this function, with its frame at this slot.
    Enter(Func, usize),
    /// Returns, or unwinds with this exception.
    Leave(Option<Datum>),
    Stop(Stop),
}

/// Runs [`Code`] against a [`Host`].
///
/// It keeps its own stack and borrows nothing between runs. One that has stopped may be left as it
/// is and [`start`](Self::start)ed again, which reuses its memory.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    calls: Vec<Call>,
    registers: Vec<Datum>,
    args: Vec<Datum>,
    results: Vec<Datum>,
    exception: Option<Datum>,
    next: Next,
    /// The function without code that it is suspended in.
    callee: Option<Func>,
    counters: Counters,
    limits: Limits,
    /// The counters when the run started, from which its limits count.
    at_start: Counters,
    failure_period: u64,
    guards_since_failure: u64,
    /// For the checker: stops at every guard that has a state, passed or not, and sets `guard_failed`.
    pub(super) stops_at_guards: bool,
    pub(super) guard_failed: bool,
    pub(super) ignores_claims: bool,
}

impl Machine {
    /// A machine with the default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the limits of each run.
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Makes every so many guards and checks that have a frame state exit, though they would pass.
    /// The count goes on from run to run. Zero forces none.
    pub fn with_guard_failure_every(self, period: u64) -> Self {
        Self { failure_period: period, ..self }
    }

    /// Abandons any run, and gets ready to run `code` from its entry.
    pub fn start(
        &mut self,
        code: &Arc<Code>,
        args: &[Datum],
        host: &mut impl Host,
    ) -> Result<(), Fault> {
        self.calls.clear();
        self.next = Next::Nothing;
        self.at_start = self.counters;
        self.args.clear();
        self.args.extend_from_slice(args);
        self.push_call(Arc::clone(code), None, 0, host)
    }

    /// Runs until the function ends or the host suspends it. `module` has its declarations.
    pub fn run(&mut self, module: &Module, host: &mut impl Host) -> Result<Stop, Fault> {
        self.run_to_stop(module, host).map_err(|fault| self.blame(fault))
    }

    /// Says how the call that suspended the machine ended. [`run`](Self::run) goes on from there.
    pub fn complete(&mut self, completion: Completion, results: &[Datum]) {
        self.results.clear();
        self.results.extend_from_slice(results);
        self.next = Next::Complete(completion);
    }

    /// The arguments of the call that suspended it.
    pub fn args(&self) -> &[Datum] {
        &self.args
    }

    /// The function without code whose call suspended it, if that was not a host operation.
    pub fn callee(&self) -> Option<Func> {
        self.callee
    }

    /// What the function returned, or the call after which it exited.
    pub fn results(&self) -> &[Datum] {
        &self.results
    }

    /// The calls in progress, outermost first.
    pub fn activations(&self) -> impl DoubleEndedIterator<Item = Activation<'_>> {
        let registers = &self.registers;
        self.calls
            .iter()
            .map(|call| Activation { call, registers: &registers[call.first_register..] })
    }

    /// What it has executed.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Has the next run go on after the guard at which it stopped.
    pub(super) fn pass_guard(&mut self) {
        self.next = Next::PassGuard;
    }

    /// Places a fault at the instruction that is running.
    pub(super) fn blame(&self, fault: Fault) -> Fault {
        match self.calls.last() {
            Some(call) => fault.at(&call.code.name, call.step().inst),
            None => fault,
        }
    }

    fn run_to_stop(&mut self, module: &Module, host: &mut impl Host) -> Result<Stop, Fault> {
        loop {
            let next = std::mem::take(&mut self.next);
            require!(!self.calls.is_empty(), Undefined, "the machine has not been started");
            match next {
                Next::Nothing => {
                    return Err(Fault::new(FaultKind::Undefined, "the machine has stopped"));
                }
                Next::Execute | Next::PassGuard | Next::Complete(_) => {
                    self.next = self.execute(next, module, host)?
                }
                Next::Enter(func, first_slot) => match host.enter(func, first_slot)? {
                    Some(code) => {
                        if let Some(caller) =
                            self.calls.last_mut().filter(|it| it.step().is_tail_call)
                        {
                            caller.frame_locals.drain(..).for_each(|it| host.note_expiry(it.1));
                        }
                        // The outermost call stays, since it is the one that ends the run.
                        if matches!(&self.calls[..], [_, .., caller] if caller.step().is_tail_call)
                        {
                            self.calls.pop();
                            host.note_tail_call();
                        }
                        self.push_call(code, Some(func), first_slot, host)?
                    }
                    None => {
                        self.callee = Some(func);
                        return Ok(Stop::Suspended);
                    }
                },
                Next::Leave(exception) => {
                    if exception.is_some() {
                        host.note_unwinding();
                    }
                    let call = self.calls.pop().expect("the machine has been started");
                    call.frame_locals.iter().for_each(|local| host.note_expiry(local.1));
                    let Call { func: Some(func), first_slot, .. } = call else {
                        return Ok(exception.map_or(Stop::Returned, Stop::Threw));
                    };
                    host.leave(func, first_slot);
                    let completion = exception.map_or(Completion::Returned, Completion::Threw);
                    self.next = Next::Complete(completion);
                }
                Next::Stop(stop) => {
                    self.callee = None;
                    return Ok(stop);
                }
            }
        }
    }

    fn push_call(
        &mut self,
        code: Arc<Code>,
        func: Option<Func>,
        first_slot: usize,
        host: &mut impl Host,
    ) -> Result<(), Fault> {
        let limit = self.limits.call_depth;
        require!(self.calls.len() < limit, Limit, "more than {limit} nested calls");
        let fits = self.args.iter().map(|arg| arg.repr()).eq(code.params.iter().copied());
        require!(fits, Undefined, "`{}` is called with arguments of other kinds", code.name);
        let caller = self.calls.last();
        let first_register = caller.map_or(0, |it| it.first_register + it.code.register_count);
        let (end, limit) = (first_register + code.register_count, self.limits.registers);
        require!(end <= limit, Limit, "the calls in progress hold more than {limit} values");
        if self.registers.len() < end {
            self.registers.resize(end, Datum::NULL);
        }
        let registers = &mut self.registers[first_register..];
        let (constants, rest) = registers.split_at_mut(code.constants.len());
        constants.copy_from_slice(&code.constants);
        rest[..self.args.len()].copy_from_slice(&self.args);
        for &(register, outside) in &code.outsides {
            constants[register as usize] = host.outside(outside)?;
        }
        self.calls.push(Call {
            code,
            func,
            position: 0,
            first_register,
            first_slot,
            frame_locals: Vec::new(),
        });
        self.next = Next::Execute;
        Ok(())
    }
}
