//! The compiler thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use unheap::ir::Editor;
use unheap::passes::{Context, Pass, Pipeline};
use unheap_jit::{Entry, Options};

use crate::toy::{Function, Vm, options};

fn threaded() -> Options {
    let mut options = options(4);
    options.compiler_thread = true;
    options
}

/// A function that has been translated, and is with the thread.
fn submit(vm: &mut Vm) -> Function {
    let (function, before) = (vm.function(4), vm.jit.stats().compilations);
    while vm.jit.stats().compilations == before {
        vm.repeat(&function, 1, 3);
    }
    function
}

#[test]
fn the_interpreter_goes_on_and_takes_the_code_at_a_later_arrival() {
    let mut vm = Vm::with(threaded());
    let function = submit(&mut vm);
    assert!(!vm.has_code(&function) && vm.compiler.lowerings == 0);
    while vm.compiled_runs == 0 {
        vm.repeat(&function, 1, 3);
        std::thread::yield_now();
    }
    assert_eq!(vm.jit.stats().compilations, 1);
}

#[test]
fn each_unit_goes_to_its_own_entry() {
    let mut vm = Vm::with(threaded());
    let functions = [1, 2, 3, 4, 5].map(|rounds| vm.function(rounds));
    functions.iter().for_each(|function| vm.repeat(function, 20, 3));
    vm.jit.finish_compilations(&mut vm.compiler);
    vm.compiled_runs = 0;
    functions.iter().for_each(|function| vm.repeat(function, 1, 3));
    assert_eq!((vm.compiled_runs, vm.jit.stats().compilations), (5, 5));
}

#[test]
fn a_unit_whose_facts_end_meanwhile_is_never_lowered() {
    let mut vm = Vm::with(threaded());
    drop(submit(&mut vm));
    let function = submit(&mut vm);
    vm.compiler.watch.invalidate();
    vm.jit.finish_compilations(&mut vm.compiler);
    assert_eq!((vm.compiler.lowerings, vm.jit.stats().failed_compilations), (0, 0));

    vm.repeat(&function, 10, 3);
    vm.jit.finish_compilations(&mut vm.compiler);
    assert!(vm.jit.unit(&function, Entry::Call).is_some());
}

#[test]
fn a_jit_may_be_dropped_while_the_thread_works() {
    let mut vm = Vm::with(threaded());
    let function = submit(&mut vm);
    drop(vm);
    assert!(function.is_warm());
}

struct Panicking;

impl Pass for Panicking {
    fn name(&self) -> &'static str {
        "panicking"
    }

    fn run(&self, _: &mut Editor<'_>, _: &mut Context) {
        std::panic::panic_any(7_u8)
    }
}

#[test]
fn a_panic_on_the_thread_reaches_the_host() {
    let mut options = threaded();
    options.passes = Pipeline::empty().then(Panicking);
    let mut vm = Vm::with(options);
    let _function = submit(&mut vm);
    let panic = catch_unwind(AssertUnwindSafe(|| vm.jit.finish_compilations(&mut vm.compiler)));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&7_u8));
}
