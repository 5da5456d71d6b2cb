//! A run of checked machine code on the interpreter's model host.

use unheap::interp::{Fault, FaultKind, Model, Run, Scenario};
use unheap::ir::{FieldRole, Func, Module, Op, verify_module};

use super::run::enter;
use super::{Heap, Memory, Program, with_counts};
use crate::Compiler;
use crate::outcome::Departure;

/// The stack of the thread on which [`run()`] works, and how much of it machine code may use. The rest
/// is for the model host and its hooks.
const THREAD_STACK_BYTES: usize = 64 << 20;
const CHECKED_STACK_BYTES: usize = 56 << 20;
/// Collecting at every chance shows a lost reference at once, but is quadratic. So a run does it until
/// its collections have traced this many objects and slots.
const STRESS_BUDGET: usize = 1 << 19;
/// The blocks that a compiled exit may run, for which the interpreter takes no steps.
const COMPILED_EXIT_BLOCKS: u64 = 64;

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
    run_with_memory(module, func, scenario, Memory::suited_to(module), compiler)
}

/// [`run()`] on a heap that frees its objects in this way. If it counts, the run ends with
/// [a check of every count](Heap::check_counts), unless the code trapped or could not say what it held.
pub fn run_with_memory(
    module: &Module,
    func: Func,
    scenario: &Scenario,
    memory: Memory,
    compiler: &mut Compiler,
) -> Result<Run, Fault> {
    run_on_thread(module, func, scenario, memory, false, compiler).map(|(run, _)| run)
}

/// For this crate's tests: [`run_with_memory`], with the exit that ends the run compiled. Also tells
/// whether it was.
#[doc(hidden)]
pub fn run_with_compiled_exit(
    module: &Module,
    func: Func,
    scenario: &Scenario,
    memory: Memory,
    compiler: &mut Compiler,
) -> Result<(Run, bool), Fault> {
    run_on_thread(module, func, scenario, memory, true, compiler)
}

fn run_on_thread(
    module: &Module,
    func: Func,
    scenario: &Scenario,
    memory: Memory,
    compiles_exit: bool,
    compiler: &mut Compiler,
) -> Result<(Run, bool), Fault> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || {
            run_checked(module, func, scenario, memory, compiles_exit, compiler)
        });
        let refused =
            |cause| Fault::new(FaultKind::Limit, format!("cannot start a thread: {cause}"));
        thread.map_err(refused)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn run_checked(
    module: &Module,
    func: Func,
    scenario: &Scenario,
    memory: Memory,
    compiles_exit: bool,
    compiler: &mut Compiler,
) -> Result<(Run, bool), Fault> {
    verify_module(module).map_err(unsupported)?;
    // The model names a call by its instruction, so it must have the functions that are compiled.
    let mut counted = module.clone();
    for func in module.funcs().filter(|_| module.counts_references()) {
        if let Some(body) = counted.take_body(func) {
            let body = with_counts(module, body).map_err(unsupported)?;
            counted.define(body).map_err(unsupported)?;
        }
    }
    let module = &counted;
    let run = &unheap::interp::run(module, func, &scenario.clone().with_guard_failure_every(0))?;
    let mut heap = Heap::with_memory(module.clone(), memory)?;
    heap.immortalizes = true;
    let mut model = Model::following(module, run, heap)?;
    // The interpreter's heap never collects. A weak field would reveal a collection here, so in a
    // module that has one nothing is collected.
    model.heap_mut().immortalizes =
        module.fields().any(|it| module.field(it).role() == FieldRole::Weak);
    let steps = run.counters().steps() + if compiles_exit { COMPILED_EXIT_BLOCKS } else { 0 };
    let (funcs, block_limit) = (callable_from(module, func), Some(steps));
    let mut program =
        Program::new(model.heap_mut(), &funcs, block_limit, compiler).map_err(unsupported)?;
    // A function tests the stack limit only once it has its frame, so one more frame must fit.
    let frames = program.functions.iter().flatten().map(|(_, code)| code.frame_bytes);
    program.stack_bytes = CHECKED_STACK_BYTES
        .checked_sub(frames.max().unwrap_or(0))
        .ok_or_else(|| Fault::new(FaultKind::Limit, "a function's frame is too large"))?;
    program.stress_budget = STRESS_BUDGET;
    let token = run.exit_token().filter(|_| compiles_exit);
    let compiled = token.map(|token| program.compile_exits(model.heap_mut(), token, compiler));
    let has_compiled_exit = compiled.transpose().map_err(unsupported)? > Some(0);

    let arguments = model.args().to_vec();
    // SAFETY: the program is checked, and was compiled for this heap.
    let (ending, is_settled) = unsafe { enter(&program, &mut model, func, &arguments) }?;
    for departure in &ending.departures {
        let Departure { tables, state, first_slot, inputs } = departure;
        model.recover(tables, *state, *first_slot, |at, _| inputs[at])?;
    }
    let (run, heap) = model.finish_with_heap(ending.stop, &ending.results)?;
    if is_settled && memory == Memory::Counting {
        heap.check_counts()?;
    }
    Ok((run, has_compiled_exit))
}

fn unsupported(cause: impl ToString) -> Fault {
    Fault::new(FaultKind::Unsupported, cause.to_string())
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
