//! A ready heap and value representation, for running a module natively with no runtime of your own.
//!
//! It is small rather than fast, and it is also a complete example of a [`Host`](crate::Host): its
//! collector finds its roots in the live references, and its exits go through `unheap::recover`.

mod heap;
mod lowering;
mod object;
mod outcome;
mod run;
mod world;

use std::cell::Cell;

use unheap::interp::{Completion, Datum, Fault, FaultKind, Model, Run, Scenario};
use unheap::ir::{
    Assumption, Func, Function, HostOp, Module, Op, SlotAccess, verify, verify_module,
};

pub use self::heap::Heap;
use self::heap::undefined;
use self::lowering::Lowering;
pub use self::outcome::{Frame, Outcome, Resumption};
use crate::{Code, Compiler, Entry, Error};

/// What a [`Request`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Callee {
    /// A declared operation.
    Op(HostOp),
    /// A function that has no body.
    Func(Func),
}

/// A call from machine code to the host.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    callee: Callee,
    args: &'a [Datum],
    first_slot: usize,
    slots: &'a SlotAccess,
}

impl<'a> Request<'a> {
    /// What is called.
    pub fn callee(&self) -> Callee {
        self.callee
    }

    /// Its arguments.
    pub fn args(&self) -> &'a [Datum] {
        self.args
    }

    /// The slot of the heap from which [`slots`](Self::slots) are counted.
    pub fn first_slot(&self) -> usize {
        self.first_slot
    }

    /// The slots that it may touch.
    pub fn slots(&self) -> &'a SlotAccess {
        self.slots
    }
}

/// What the declared operations do. `()` has none.
pub trait Operations {
    /// Runs one, and pushes its results. A panic in it unwinds out of [`Runtime::call`].
    fn perform(
        &mut self,
        heap: &mut Heap,
        request: &Request<'_>,
        results: &mut Vec<Datum>,
    ) -> Result<Completion, Fault>;

    /// Whether an assumption still holds.
    fn holds(&mut self, assumption: Assumption) -> bool {
        let _ = assumption;
        true
    }
}

impl Operations for () {
    fn perform(
        &mut self,
        _: &mut Heap,
        _: &Request<'_>,
        _: &mut Vec<Datum>,
    ) -> Result<Completion, Fault> {
        Err(Fault::new(FaultKind::Unsupported, "this run has no declared operations"))
    }
}

/// Room for the references of the calls in progress, beyond what the largest function needs.
const ROOT_COUNT: usize = 1 << 16;
/// The stack of the thread on which [`run()`] works, and how much of it machine code may use. The rest
/// is for the model host and its hooks.
const THREAD_STACK_BYTES: usize = 64 << 20;
const CHECKED_STACK_BYTES: usize = 56 << 20;

/// The machine code of every function of a module, for one heap.
#[derive(Debug)]
struct Program {
    functions: Vec<Option<(Function, Code)>>,
    entries: Vec<Entry>,
    roots: Vec<Cell<u64>>,
    stack_bytes: usize,
    collects_always: bool,
    /// If there is one, the code is [checked](lowering), and may run only this many blocks.
    block_limit: Option<u64>,
}

impl Program {
    fn new(
        heap: &Heap,
        funcs: &[Func],
        block_limit: Option<u64>,
        compiler: &mut Compiler,
    ) -> Result<Self, Error> {
        let module = &heap.module;
        let mut program = Self {
            functions: Vec::new(),
            entries: Vec::new(),
            roots: Vec::new(),
            stack_bytes: 1 << 20,
            collects_always: false,
            block_limit,
        };
        program.catch_up(module);
        for (func, body) in funcs.iter().filter_map(|&func| Some((func, module.body(func)?))) {
            program.define(heap, func, body.clone(), compiler)?;
        }
        Ok(program)
    }

    /// Makes room for the functions that have been declared since the last time.
    fn catch_up(&mut self, module: &Module) {
        self.functions.resize_with(module.funcs().len(), || None);
        self.entries.resize(module.funcs().len(), run::call_undefined);
    }

    fn define(
        &mut self,
        heap: &Heap,
        func: Func,
        body: Function,
        compiler: &mut Compiler,
    ) -> Result<(), Error> {
        let (decl, params) = (heap.module.func(func), body.params(body.entry()));
        let params = params.iter().map(|&param| body.type_of(param));
        if !params.eq(decl.params().iter().copied()) || body.result_types() != decl.results() {
            return Err(Error::new(format!(
                "`{}` is declared with another signature",
                decl.name()
            )));
        }
        verify(&heap.module, &body).map_err(Error::new)?;
        let host = &mut Lowering::new(heap, func, self.block_limit.is_some());
        let undefined_status = self.block_limit.map(|_| run::UNDEFINED);
        let code = compiler.compile_with(&heap.module, &body, host, undefined_status)?;
        self.roots.resize(self.roots.len().max(ROOT_COUNT + body.value_bound()), Cell::new(0));
        self.entries[func.index()] = code.entry();
        self.functions[func.index()] = Some((body, code));
        Ok(())
    }

    fn running(&self, func: Func) -> &(Function, Code) {
        self.functions[func.index()].as_ref().expect("only a function with a body runs")
    }

    fn body(&self, func: Func) -> &Function {
        &self.running(func).0
    }

    fn code(&self, func: Func) -> &Code {
        &self.running(func).1
    }
}

/// The functions that a run of `root` may enter.
fn callable_from(module: &Module, root: Func) -> Vec<Func> {
    let (mut found, mut is_found) = (Vec::new(), vec![false; module.funcs().len()]);
    let mut work = vec![root];
    while let Some(func) = work.pop() {
        let is_new = !std::mem::replace(&mut is_found[func.index()], true);
        let Some(body) = module.body(func).filter(|_| is_new) else { continue };
        found.push(func);
        for op in body.all_insts().map(|inst| body.op(inst)) {
            match op {
                Op::Call(callee, _) => work.push(callee),
                _ if op.callee_base().is_some() => return module.funcs().collect(),
                _ => {}
            }
        }
    }
    found
}

/// Does what [`interp::run`](unheap::interp::run) does, in machine code and on the ready heap. The
/// two display the same, but this one counts nothing and forces no guard to fail.
///
/// It is safe for any module and any hooks. The module is verified, and the interpreter goes first,
/// to fault on undefined behaviour as only it can. Should the machine code take another path, as with
/// a hook that does not repeat itself, its own checks end the run with a fault before it touches
/// memory that is not its own, or runs longer than the interpreter did. All this happens on a thread
/// with a stack of known size.
pub fn run(
    module: &Module,
    func: Func,
    scenario: &Scenario,
    compiler: &mut Compiler,
) -> Result<Run, Fault> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || run_checked(module, func, scenario, compiler));
        let refused =
            |cause| Fault::new(FaultKind::Limit, format!("cannot start a thread: {cause}"));
        thread.map_err(refused)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn run_checked(
    module: &Module,
    func: Func,
    scenario: &Scenario,
    compiler: &mut Compiler,
) -> Result<Run, Fault> {
    verify_module(module).map_err(unsupported)?;
    let run = &unheap::interp::run(module, func, &scenario.clone().with_guard_failure_every(0))?;
    let mut heap = Heap::new(module.clone())?;
    heap.is_pinning = true;
    let mut model = Model::following(module, run, heap)?;
    model.heap_mut().is_pinning = false;
    let (funcs, block_limit) = (callable_from(module, func), Some(run.counters().steps()));
    let mut program =
        Program::new(model.heap_mut(), &funcs, block_limit, compiler).map_err(unsupported)?;
    // A function tests the stack limit only once it has its frame, so one more frame must fit.
    let frames = program.functions.iter().flatten().map(|(_, code)| code.frame_bytes);
    program.stack_bytes = CHECKED_STACK_BYTES
        .checked_sub(frames.max().unwrap_or(0))
        .ok_or_else(|| Fault::new(FaultKind::Limit, "a function's frame is too large"))?;
    // Collecting at every allocation shows a lost reference at once, but is quadratic.
    program.collects_always = run.counters().allocations() < 1000;

    let arguments = model.args().to_vec();
    // SAFETY: the program is checked, and was compiled for this heap.
    let ending = unsafe { run::run(&program, &mut model, func, &arguments) }?;
    for departure in ending.departures.iter().rev() {
        let (tables, inputs) = (program.code(departure.func).tables(), &departure.inputs);
        model.recover(tables, departure.state, departure.first_slot, |at, _| inputs[at])?;
    }
    model.finish(ending.stop, &ending.results)
}

fn unsupported(cause: impl ToString) -> Fault {
    Fault::new(FaultKind::Unsupported, cause.to_string())
}

/// A heap, and the machine code of every function of its module.
#[derive(Debug)]
pub struct Runtime {
    heap: Heap,
    program: Program,
}

impl Runtime {
    /// Verifies and compiles the heap's module. The code holds the outside objects as they are now.
    pub fn new(heap: Heap, compiler: &mut Compiler) -> Result<Self, Error> {
        let funcs: Vec<_> = heap.module.funcs().collect();
        Ok(Self { program: Program::new(&heap, &funcs, None, compiler)?, heap })
    }

    /// Sets how much of the thread's stack a run may use before it is stopped: 1 MiB by default. The
    /// thread needs room beyond that for one more native frame, and for the declared operations.
    pub fn with_stack_bytes(mut self, stack_bytes: usize) -> Self {
        self.program.stack_bytes = stack_bytes;
        self
    }

    /// Verifies and compiles a body for a declared function, and frees the code that it had.
    pub fn define(
        &mut self,
        func: Func,
        body: Function,
        compiler: &mut Compiler,
    ) -> Result<(), Error> {
        self.catch_up(func).map_err(Error::new)?;
        self.program.define(&self.heap, func, body, compiler)
    }

    /// Makes room for the declarations that were added since the last call. `func` must be declared.
    fn catch_up(&mut self, func: Func) -> Result<(), Fault> {
        self.program.catch_up(&self.heap.module);
        self.heap.catch_up()?;
        let is_declared = func.index() < self.heap.module.funcs().len();
        is_declared.then_some(()).ok_or_else(|| undefined("the module has no such function"))
    }

    /// Its module.
    pub fn module(&self) -> &Module {
        &self.heap.module
    }

    /// Its module, to build functions in and to add declarations to. A body that is put there has
    /// no code until it is given to [`define`](Self::define).
    pub fn module_mut(&mut self) -> &mut Module {
        &mut self.heap.module
    }

    /// Its heap.
    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    /// Its heap, to read and write.
    pub fn heap_mut(&mut self) -> &mut Heap {
        &mut self.heap
    }

    /// Runs a function, with its slots from the heap's slot 0. An object outlives the run only if the
    /// outcome, a global, a slot or an outside object reaches it.
    ///
    /// # Safety
    /// Machine code checks no more than the IR does. So the run must be defined: no null or
    /// out-of-range access, division by zero or false claim of a type, and no object that this heap
    /// does not hold. The interpreter tells whether it is.
    ///
    /// The heap, the module and the outside objects must be those for which the code was compiled,
    /// but for declarations added as [`Module`] allows. `operations` must neither
    /// [collect](Heap::collect) nor replace the heap, and must give only values of the declared types.
    pub unsafe fn call(
        &mut self,
        func: Func,
        args: &[Datum],
        operations: &mut dyn Operations,
    ) -> Result<Outcome, Fault> {
        self.catch_up(func)?;
        let mut world = (&mut self.heap, operations);
        // SAFETY: the caller's promise.
        let ending = unsafe { run::run(&self.program, &mut world, func, args) }?;
        Outcome::new(ending, &self.program, &mut self.heap)
    }
}
