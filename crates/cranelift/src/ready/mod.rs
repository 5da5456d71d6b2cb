//! A ready heap and value representation, for running a module natively with no runtime of your own.
//!
//! It is small rather than fast, and it is also a complete example of a [`Host`](crate::Host): its
//! collector finds its roots through stack maps, and its exits go through `unheap::recover`.

mod checked;
mod heap;
mod lowering;
mod object;
mod operations;
mod run;
mod world;

use unheap::interp::{Datum, Fault, FaultKind};
use unheap::ir::{Func, Function, Module, RecipeData, SlotAccess, verify};
use unheap::passes::{InsertCounts, Optimizer, Pipeline};

pub use self::checked::{run, run_with_compiled_exit, run_with_memory};
use self::heap::undefined;
pub use self::heap::{Heap, Memory};
use self::lowering::Lowering;
pub use self::operations::{Callee, Operations, Request};
use crate::link_table::LinkTable;
pub use crate::outcome::{Frame, Outcome, Resumption};
use crate::{Code, Compiler, Error, Options};

/// Places the counts of a valid function, if it needs them and has none.
fn with_counts(module: &Module, mut body: Function) -> Result<Function, Error> {
    if module.counts_references() && !body.is_counted() {
        let counting = Pipeline::empty().then(InsertCounts::new());
        Optimizer::default().run(&counting, module, &mut body).map_err(Error::new)?;
    }
    Ok(body)
}

/// The machine code of every function of a module, for one heap.
#[derive(Debug)]
struct Program {
    /// Each function is boxed, because its code holds its address.
    functions: Vec<Option<(Box<Function>, Code)>>,
    links: LinkTable,
    stack_bytes: usize,
    /// A run collects at every chance until its collections have traced this many objects and slots.
    stress_budget: usize,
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
            links: LinkTable::default(),
            stack_bytes: 1 << 20,
            stress_budget: 0,
            block_limit,
        };
        program.catch_up(module, compiler)?;
        for (func, body) in funcs.iter().filter_map(|&func| Some((func, module.body(func)?))) {
            program.define(heap, func, body.clone(), compiler)?;
        }
        Ok(program)
    }

    /// Makes room for the functions that have been declared since the last time.
    fn catch_up(&mut self, module: &Module, compiler: &mut Compiler) -> Result<(), Error> {
        self.functions.resize_with(module.funcs().len(), || None);
        self.links.catch_up(module, object::any_words(module), run::call_undefined, compiler)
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
        let body = Box::new(with_counts(&heap.module, body)?);
        let host = &mut Lowering::new(heap, func, self.block_limit.is_some());
        let undefined_status = self.block_limit.map(|_| run::UNDEFINED);
        let code = compiler.compile_with(&heap.module, &body, host, undefined_status)?;
        self.links.links[func.index()].set(&code)?;
        self.functions[func.index()] = Some((body, code));
        Ok(())
    }

    /// Compiles each exit whose innermost frame has this token, and tells how many it could.
    fn compile_exits(
        &self,
        heap: &Heap,
        token: u64,
        compiler: &mut Compiler,
    ) -> Result<usize, Error> {
        let mut count = 0;
        for func in heap.module.funcs() {
            let Some((body, code)) = &self.functions[func.index()] else { continue };
            let has_token = |state| body.frame(body.state(state).frame()).token() == token;
            // The model finds an operation by its instruction in the module. One that takes a lock in a
            // compiled exit is in no function there.
            let takes_lock = |state| {
                let mut recipes = body.state(state).bindings().iter().map(|it| body.recipe(it.1));
                recipes.any(|recipe| matches!(recipe, RecipeData::Locked(..)))
            };
            for id in 0..code.exit_count() as u32 {
                if code.exits.compilable(id).is_some_and(|(it, _)| has_token(it) && !takes_lock(it))
                {
                    let host = &mut Lowering::new(heap, func, self.block_limit.is_some());
                    count += usize::from(compiler.compile_exit(&heap.module, code, id, host)?);
                }
            }
        }
        Ok(count)
    }

    fn running(&self, func: Func) -> &(Box<Function>, Code) {
        self.functions[func.index()].as_ref().expect("only a function with a body runs")
    }

    fn body(&self, func: Func) -> &Function {
        &self.running(func).0
    }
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
        self.program.catch_up(&self.heap.module, compiler)?;
        self.catch_up(func).map_err(Error::new)?;
        self.program.define(&self.heap, func, body, compiler)
    }

    /// Makes room for the declarations that were added since the last call. `func` must be declared.
    fn catch_up(&mut self, func: Func) -> Result<(), Fault> {
        if self.program.links.links.len() < self.heap.module.funcs().len() {
            let linked = Compiler::new(Options::new())
                .and_then(|mut compiler| self.program.catch_up(&self.heap.module, &mut compiler));
            linked.map_err(|error| Fault::new(FaultKind::Unsupported, error.message()))?;
        }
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
        let (ending, _) = unsafe { run::enter(&self.program, &mut world, func, args) }?;
        let (heap, operations) = world;
        Outcome::new(ending, heap, |heap, enter, object| {
            let (callee, slots) = (Callee::Op(enter), &SlotAccess::none());
            let request = Request { callee, args: &[object], first_slot: 0, slots };
            operations.perform(heap, &request, &mut Vec::new()).map(drop)
        })
    }
}
