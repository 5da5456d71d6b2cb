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
use unheap::ir::{Assumption, Func, Function, HostOp, Module, Op, SlotAccess, verify};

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
    /// Runs one, and pushes its results. A panic in it ends the process.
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

/// Live references that the calls in progress may hold, beyond those of the largest function.
const ROOT_COUNT: usize = 1 << 16;

/// The machine code of every function of a module, for one heap.
#[derive(Debug)]
struct Program {
    functions: Vec<Option<(Function, Code)>>,
    entries: Vec<Entry>,
    roots: Vec<Cell<u64>>,
    stack_bytes: usize,
    collects_always: bool,
}

impl Program {
    fn new(heap: &Heap, funcs: &[Func], compiler: &mut Compiler) -> Result<Self, Error> {
        let module = &heap.module;
        let mut program = Self {
            functions: Vec::new(),
            entries: Vec::new(),
            roots: Vec::new(),
            stack_bytes: 1 << 20,
            collects_always: false,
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
        verify(&heap.module, &body).map_err(Error::new)?;
        let code = compiler.compile(&heap.module, &body, &mut Lowering::new(heap, func))?;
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
/// Machine code checks no more than the IR does, so the interpreter goes first, to show that the run
/// is defined and ends.
pub fn run(
    module: &Module,
    func: Func,
    scenario: &Scenario,
    compiler: &mut Compiler,
) -> Result<Run, Fault> {
    let run = &unheap::interp::run(module, func, &scenario.clone().with_guard_failure_every(0))?;
    let mut heap = Heap::new(module.clone())?;
    heap.is_pinning = true;
    let mut model = Model::following(module, run, heap)?;
    model.heap_mut().is_pinning = false;
    let program = Program::new(model.heap_mut(), &callable_from(module, func), compiler);
    let mut program =
        program.map_err(|error| Fault::new(FaultKind::Unsupported, error.to_string()))?;
    // Collecting at every allocation shows a lost reference at once, but is quadratic.
    program.collects_always = run.counters().allocations() < 1000;

    let arguments = model.args().to_vec();
    // SAFETY: the interpreter has made this run, from the same inputs, without a fault.
    let ending = unsafe { run::run(&program, &mut model, func, &arguments) }?;
    for departure in ending.departures.iter().rev() {
        let (tables, inputs) = (program.code(departure.func).tables(), &departure.inputs);
        model.recover(tables, departure.state, departure.first_slot, |at, _| inputs[at])?;
    }
    model.finish(ending.stop, &ending.results)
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
        Ok(Self { program: Program::new(&heap, &funcs, compiler)?, heap })
    }

    /// Sets how much of the thread's stack a run may use before it is stopped: 1 MiB by default.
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
        let (decl, params) = (self.heap.module.func(func), body.params(body.entry()));
        let params = params.iter().map(|&param| body.type_of(param));
        if !params.eq(decl.params().iter().copied()) || body.result_types() != decl.results() {
            return Err(Error::new(format!(
                "`{}` is declared with another signature",
                decl.name()
            )));
        }
        self.program.define(&self.heap, func, body, compiler)
    }

    /// Takes in what has been declared since the last time, which must include `func`.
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
    /// but for declarations added as [`Module`] allows. `operations` must not
    /// [collect](Heap::collect).
    pub unsafe fn call(
        &mut self,
        func: Func,
        args: &[Datum],
        operations: &mut dyn Operations,
    ) -> Result<Outcome, Fault> {
        self.catch_up(func)?;
        let decl = self.heap.module.func(func);
        let fits = args.iter().map(|it| it.repr()).eq(decl.params().iter().map(|ty| ty.repr()));
        if !fits || self.program.functions[func.index()].is_none() {
            let message = format!("`{}` has no body that takes such arguments", decl.name());
            return Err(undefined(&message));
        }
        let mut world = (&mut self.heap, operations);
        // SAFETY: the caller's promise, and the check above.
        let ending = unsafe { run::run(&self.program, &mut world, func, args) }?;
        Outcome::new(ending, &self.program, &mut self.heap)
    }
}
