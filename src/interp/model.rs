//! A ready host that runs any module from its declarations alone.

mod access;
mod counts;
mod exits;
mod facts;
mod frame_locals;
mod heap;
mod improvise;
mod locks;
mod log;
mod operations;
mod raw;
mod scenario;
mod script;
mod sharing;
mod stack;
mod values;
mod view;

use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use counts::{Death, Timeline};
pub(super) use facts::{Facts, ModuleFacts};
use heap::CheckedHeap;
pub use heap::Heap;
pub(super) use log::{Entry, EntryKind, Lifetimes};
pub use scenario::{Conduct, Run, Scenario};
pub(super) use script::Script;

use super::fault::require;
use super::{Code, Completion, Counters, Datum, Fault, FaultKind, Host, Machine, Stop};
use crate::ir::{
    ArgUse, Assumption, Func, Function, HeapClass, HostOp, Inst, Module, Op, Operand, Slot, Type,
};
use crate::passes::counted_naively;

/// How many objects, fields and slots the observers of a run may look at, for each step that it may take.
const WORK_PER_STEP: u64 = 16;

/// Runs a function of a valid module on the model host.
///
/// The model makes the outside objects, globals, initialized slots and arguments from the
/// scenario's seed. It faults on undefined behaviour and on a false type claim. In a module that
/// counts references, it counts naively in a function that is not counted, and faults on a leak or an
/// early free.
pub fn run(module: &Module, func: Func, scenario: &Scenario) -> Result<Run, Fault> {
    let facts = Facts::of(Arc::new(ModuleFacts::of(module)), body(module, func)?);
    let script = Script::new(Arc::new(facts));
    let mut model = Model::new(module, func, scenario, script, CheckedHeap::new(module));
    model.set_up()?;
    let (stop, results) = model.drive(func, &model.args.clone())?;
    model.finish(stop, &results)
}

pub(super) fn body(module: &Module, func: Func) -> Result<&Function, Fault> {
    module
        .body(func)
        .ok_or_else(|| Fault::new(FaultKind::Unsupported, format!("{func} has no body to run")))
}

/// The code of a module's functions, each made when it is first called.
#[derive(Clone, Debug, Default)]
pub(super) struct Codes(Arc<Mutex<CodeTable>>);

type CodeTable = FxHashMap<(Func, Counts), Arc<Code>>;

/// Which retains and releases a function runs with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Counts {
    AsWritten,
    Naive,
    /// Naive, of every `ref` and `any`, for a run in which a type that is claimed may be false.
    NaiveOfAll,
}

impl Codes {
    fn get(&self, module: &Module, func: Func, body: &Function, role: Role) -> Arc<Code> {
        let counts = match role {
            _ if !module.counts_references() => Counts::AsWritten,
            Role { passes_type_guards: true, .. } => Counts::NaiveOfAll,
            Role { checks: true, leads: true, .. } => Counts::Naive,
            _ if body.is_counted() => Counts::AsWritten,
            _ => Counts::Naive,
        };
        let make = || match counts {
            Counts::AsWritten => Code::checking_types(module, body),
            _ => Code::checking_types(
                module,
                &counted_naively(module, body, counts == Counts::Naive),
            ),
        };
        let mut codes = self.0.lock().expect("making the code of a valid function does not panic");
        codes.entry((func, counts)).or_insert_with(|| Arc::new(make())).clone()
    }
}

/// What a run is for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Role {
    /// It logs all that the checker compares, and stops at every guard to do so.
    pub(super) checks: bool,
    /// It writes the [`Script`]. Otherwise it follows one.
    pub(super) leads: bool,
    /// What is logged has text, and not only a hash.
    pub(super) as_text: bool,
    /// A failing `guard_type` or `guard_stack` lets the run go on.
    pub(super) passes_type_guards: bool,
}

impl Role {
    const PLAIN: Self =
        Self { checks: false, leads: true, as_text: true, passes_type_guards: false };
    /// The run of the original in a comparison.
    pub(super) const ORIGINAL: Self = Self { checks: true, as_text: false, ..Self::PLAIN };
}

/// A run as the checker sees it.
#[derive(Debug)]
pub(super) struct Trace {
    pub(super) entries: Vec<Entry>,
    pub(super) fault: Option<Fault>,
    pub(super) lifetimes: Lifetimes,
    pub(super) timeline: Timeline,
    pub(super) script: Script,
    /// Whether it ended at a failing `guard_type` or `guard_stack`.
    pub(super) failed_type_guard: bool,
}

pub(super) fn trace(
    module: &Module,
    codes: &Codes,
    func: Func,
    scenario: &Scenario,
    script: Script,
    role: Role,
) -> Trace {
    let mut model = Model::new(module, func, scenario, script, CheckedHeap::new(module));
    (model.codes, model.role) = (codes.clone(), role);
    let outcome = model.set_up().and_then(|()| model.drive(func, &model.args.clone()));
    let fault = outcome.and_then(|(stop, results)| model.end(stop, &results)).err();
    let Model { entries, lifetimes, script, failed_type_guard, counting, .. } = model;
    Trace { entries, fault, lifetimes, timeline: counting.timeline, script, failed_type_guard }
}

/// Runs a function, and returns the first of these `new`s of which outside code can reach an object.
pub(super) fn find_escape(
    module: &Module,
    codes: &Codes,
    func: Func,
    scenario: &Scenario,
    script: Script,
    confined: &[Inst],
) -> (Option<Inst>, Option<Fault>) {
    let mut model = Model::new(module, func, scenario, script, CheckedHeap::new(module));
    (model.codes, model.role) = (codes.clone(), Role::ORIGINAL);
    model.sharing.confined_sites.extend(confined);
    let outcome = model.set_up().and_then(|()| model.drive(func, &model.args.clone()));
    let fault = outcome.and_then(|(stop, results)| model.publish_outcome(stop, &results)).err();
    (model.sharing.escaped, fault)
}

/// The model host in the middle of a run. [`run`] is all that most callers need.
///
/// A back end uses this type to make the same run with its own code and [`Heap`]: it starts the
/// function on [`args`](Self::args), lets the model [`perform`](Self::perform) each host operation
/// and [`recover`](Self::recover) an exit, and compares what [`finish`](Self::finish) displays.
#[derive(Debug)]
pub struct Model<'m, H> {
    module: &'m Module,
    func: Func,
    scenario: Scenario,
    heap: H,
    raw: raw::RawMemory,
    codes: Codes,
    script: Script,
    args: Vec<Datum>,
    counters: Counters,

    role: Role,
    failed_type_guard: bool,

    /// The objects that existed before the run.
    initial: Vec<Datum>,
    /// The number by which views show an object throughout the run. The outside objects come first, then
    /// the other initial ones, then the rest in the order in which effects first see them.
    names: FxHashMap<u64, u32>,
    initial_names: u32,
    /// What operations have captured, each with the classes that its captor writes.
    kept: Vec<(Datum, &'m [HeapClass])>,
    /// The locks that are held, in the order of their taking.
    locks: Vec<(HostOp, Datum)>,
    sharing: sharing::Sharing,
    frame_locals: frame_locals::FrameLocals,
    counting: counts::Counting,
    ended_assumptions: FxHashSet<Assumption>,
    /// One more than the highest slot of any frame so far.
    slot_bound: usize,
    stack: stack::Stack,
    /// For the functions in which an operation has written a slot of no declared format.
    first_reads: FxHashMap<Func, FxHashMap<Slot, Type>>,

    /// One for each hook or closure that a host operation is running.
    permits: Vec<access::Permit<'m>>,
    /// A closure that a host operation calls has a stack of its own.
    closure_stacks: Vec<stack::Stack>,
    /// The older objects that the running hook has stored in objects that it made.
    wrapped: Vec<Datum>,
    /// How many of the operations in progress a pass may drop. Nothing is logged inside one.
    quiet: u32,
    pinned: Vec<Datum>,

    /// The number of effects so far.
    epoch: u64,
    place: Option<(Func, Inst)>,
    entries: Vec<Entry>,
    effects: Vec<String>,
    allocations: u64,
    lifetimes: Lifetimes,
    exit: exits::Exit,
    ending: Option<Ending>,
    spare_views: Vec<view::View>,
    work: u64,
    work_limit: u64,
}

#[derive(Clone, Copy, Debug)]
struct Ending {
    stop: Stop,
    exit_token: Option<u64>,
    /// How much of the last entry's text is the outcome's.
    outcome_length: usize,
}

impl<'m, H: Heap> Model<'m, H> {
    fn new(module: &'m Module, func: Func, scenario: &Scenario, script: Script, heap: H) -> Self {
        Self {
            module,
            func,
            scenario: scenario.clone(),
            heap,
            raw: Default::default(),
            codes: Codes::default(),
            slot_bound: script.facts.slots.count(),
            stack: Default::default(),
            first_reads: FxHashMap::default(),
            script,
            args: Vec::new(),
            counters: Counters::default(),
            role: Role::PLAIN,
            failed_type_guard: false,
            initial: Vec::new(),
            names: FxHashMap::default(),
            initial_names: 0,
            kept: Vec::new(),
            locks: Vec::new(),
            sharing: Default::default(),
            frame_locals: Default::default(),
            counting: Default::default(),
            ended_assumptions: FxHashSet::default(),
            permits: Vec::new(),
            closure_stacks: Vec::new(),
            wrapped: Vec::new(),
            quiet: 0,
            pinned: Vec::new(),
            epoch: 0,
            place: None,
            entries: Vec::new(),
            effects: Vec::new(),
            allocations: 0,
            lifetimes: Lifetimes::default(),
            exit: Default::default(),
            ending: None,
            spare_views: Vec::new(),
            work: 0,
            work_limit: scenario.limits().steps.saturating_mul(WORK_PER_STEP).max(1 << 16),
        }
    }

    /// Sets up, in an empty heap, the inputs that `run` of the same module had. Host operations
    /// will do as they did there, as long as they see the same.
    pub fn following(module: &'m Module, run: &Run, heap: H) -> Result<Self, Fault> {
        body(module, run.func)?;
        let mut model = Self::new(module, run.func, &run.scenario, run.script.clone(), heap);
        (model.role.leads, model.counting.is_native) = (false, true);
        model.set_up().map(|()| model)
    }

    /// The function's arguments.
    pub fn args(&self) -> &[Datum] {
        &self.args
    }

    /// The heap.
    pub fn heap_mut(&mut self) -> &mut H {
        &mut self.heap
    }

    /// Ends the run with this stop, unless it has ended inside an operation.
    ///
    /// The model does the counting of the exits that it has recovered, and then releases all that the
    /// host holds, the results included. Those of an exit must come with a reference each.
    pub fn finish(self, stop: Stop, results: &[Datum]) -> Result<Run, Fault> {
        self.finish_with_heap(stop, results).map(|(run, _)| run)
    }

    /// As [`finish`](Self::finish), and gives the heap back, for a check of what is left in it.
    pub fn finish_with_heap(mut self, stop: Stop, results: &[Datum]) -> Result<(Run, H), Fault> {
        let Ending { stop, exit_token, outcome_length } = self.end(stop, results)?;
        let outsides = self.module.outsides().map(|outside| self.heap.outside(outside));
        let outsides = outsides.collect::<Result<_, _>>()?;
        if self.counting.is_native {
            self.release_all(stop, results)?;
        }
        let text = self.entries.pop().map(|end| end.text).unwrap_or_default();
        let Self { effects, counters, func, scenario, script, heap, .. } = self;
        let run = Run {
            stop,
            results: results.to_vec(),
            effects,
            text,
            outcome_length,
            exit_token,
            outsides,
            counters,
            func,
            scenario,
            script,
        };
        Ok((run, heap))
    }

    fn end(&mut self, stop: Stop, results: &[Datum]) -> Result<Ending, Fault> {
        if let Some(ending) = self.ending {
            return Ok(ending);
        }
        self.settle_exit(stop, results)?;
        let exit_token = self.exit.innermost_token();
        let outcome_length = self.log_stop(EntryKind::End, stop, results)?;
        Ok(*self.ending.insert(Ending { stop, exit_token, outcome_length }))
    }

    /// Counts the work of observers, which no step of the machine pays for.
    fn charge(&mut self, work: usize) -> Result<(), Fault> {
        self.work += work as u64;
        require!(self.work < self.work_limit, Limit, "there is too much memory to look through");
        Ok(())
    }

    /// Runs a function on a machine of its own. After an exit, its frames have been recovered.
    fn drive(&mut self, func: Func, args: &[Datum]) -> Result<(Stop, Vec<Datum>), Fault> {
        self.with_ledger(func, args, |this| this.run_machine(func, args))
    }

    fn run_machine(&mut self, func: Func, args: &[Datum]) -> Result<(Stop, Vec<Datum>), Fault> {
        let limits = self.scenario.limits();
        let period = if self.role.checks { 0 } else { self.scenario.failure_period };
        let limits = limits.with_steps(limits.steps.saturating_sub(self.counters.steps()));
        let mut machine = Machine::new().with_limits(limits).with_guard_failure_every(period);
        (machine.stops_at_guards, machine.ignores_claims) =
            (self.is_logging(), self.role.passes_type_guards);
        let code = match self.closure_stacks.is_empty() {
            true => Some(self.codes.get(self.module, func, body(self.module, func)?, self.role)),
            false => self.enter(func, 0)?,
        };
        machine.start(&code.expect("only closures with a body are called"), args, self)?;
        let stop = self.drive_machine(&mut machine, func).map_err(|fault| machine.blame(fault))?;
        self.counters += machine.counters();
        let has_results = matches!(stop, Stop::Returned | Stop::Exited(None));
        Ok((stop, if has_results { machine.results().to_vec() } else { Vec::new() }))
    }

    fn drive_machine(&mut self, machine: &mut Machine, root: Func) -> Result<Stop, Fault> {
        let mut results = Vec::new();
        loop {
            let stop = machine.run(self.module, self)?;
            let Some(call) = machine.activations().next_back() else {
                self.place = None;
                return Ok(stop);
            };
            let (func, inst) = (call.func().unwrap_or(root), call.inst());
            let function = body(self.module, func)?;
            self.place = Some((func, inst));
            match stop {
                Stop::Suspended => {
                    self.gather_pinned(machine, root)?;
                    let completion = self.perform(
                        func,
                        inst,
                        call.first_slot(),
                        machine.callee(),
                        machine.args(),
                        &mut results,
                    )?;
                    if completion == Completion::Suspended {
                        return Ok(Stop::Suspended);
                    }
                    self.place = Some((func, inst));
                    if call.state().is_some()
                        && self.is_logging()
                        && self.may_invalidate(function.op(inst), machine.callee())
                    {
                        self.log_invalidation(machine, root, completion, &results)?;
                    }
                    machine.complete(completion, &results);
                }
                Stop::Exited(exception) => {
                    self.recover_all(machine)?;
                    let is_audited =
                        self.audit_exit(machine, root, exception, machine.results())?;
                    let tests_type =
                        matches!(function.op(inst), Op::GuardType(_) | Op::GuardStack(..));
                    if machine.guard_failed
                        && !(tests_type && self.role.passes_type_guards && self.is_logging())
                    {
                        self.failed_type_guard = tests_type;
                        self.counting.timeline.is_settled =
                            is_audited && self.closure_stacks.is_empty();
                        return Ok(stop);
                    }
                    // At either of these, the optimized run may end.
                    let kind = if machine.guard_failed || function.op(inst) == Op::Profile {
                        EntryKind::PassedGuard
                    } else {
                        EntryKind::Guard
                    };
                    self.log_stop(kind, stop, &[])?;
                    machine.pass_guard();
                }
                _ => return Ok(stop),
            }
            let steps = self.counters.steps() + machine.counters().steps();
            require!(steps <= self.scenario.limits().steps, Limit, "the run takes too many steps");
        }
    }

    fn may_invalidate(&self, op: Op, callee: Option<Func>) -> bool {
        let behaviour = callee.and_then(|callee| self.module.func(callee).behaviour());
        let Some(op) = (if let Op::Host(op, _) = op { Some(op) } else { behaviour }) else {
            return true;
        };
        let decl = self.module.host_op(op);
        let mut params = decl.params().iter().chain(decl.rest());
        !decl.writes().is_empty()
            && decl.lock().is_none()
            && !params.any(|it| it.usage().contains(ArgUse::IGNORED_WHEN_VIRTUAL))
    }

    /// Logs the exit that an operation would take had it invalidated its caller.
    fn log_invalidation(
        &mut self,
        machine: &Machine,
        root: Func,
        completion: Completion,
        results: &[Datum],
    ) -> Result<(), Fault> {
        let exception = match completion {
            Completion::Returned => None,
            Completion::Threw(exception) => Some(exception),
            _ => return Ok(()),
        };
        self.recover_all(machine)?;
        self.audit_exit(machine, root, exception, results)?;
        self.log_stop(EntryKind::Guard, Stop::Exited(exception), results).map(drop)
    }

    /// The values that the host may look at in the frames of the active calls.
    fn gather_pinned(&mut self, machine: &Machine, root: Func) -> Result<(), Fault> {
        for call in machine.activations().rev().filter(|_| self.role.checks) {
            let function = body(self.module, call.func().unwrap_or(root))?;
            let frames =
                function.state_of(call.inst()).into_iter().flat_map(|state| function.frames(state));
            for operand in frames.flat_map(|frame| function.frame(frame).values()) {
                self.work += 1;
                if let &Operand::Pinned(value) = operand {
                    self.pinned.push(call.value(value));
                }
            }
        }
        Ok(())
    }
}
