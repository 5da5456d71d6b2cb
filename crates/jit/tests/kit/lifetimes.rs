//! Invalidation, links, and when code is freed.

use std::rc::Rc;

use unheap_jit::{
    Chunks, Compilation, Compile, Entry, Error, Language, Namespaces, Optimized, Pending,
    Translation, Watch,
};

use crate::toy::{Code, Compiler, Function, Source, Toy, UNLINKED, Vm, run, scramble};

/// A compiled function that calls `callee` through its link.
fn caller_of(vm: &mut Vm, callee: &Function) -> Function {
    let source = Source { callee: Some(Rc::clone(callee)), ..Source::default() };
    let caller = vm.jit.function(source, 1);
    vm.heat(&caller);
    caller
}

#[test]
fn the_end_of_a_fact_discards_just_the_units_that_depend_on_it() {
    let mut vm = Vm::new(4);
    let (early, late) = (vm.function(1), vm.function(1));
    vm.heat(&early);
    let first_fact = std::mem::replace(&mut vm.compiler.watch, Watch::new());
    vm.heat(&late);
    drop(first_fact);
    assert!(!vm.has_code(&early) && vm.has_code(&late));
    assert_eq!((vm.jit.stats().invalidated_units, vm.jit.stats().freed_units), (1, 1));

    vm.heat(&early);
    vm.compiler.watch.invalidate();
    assert_eq!(vm.jit.stats().freed_units, 3);
}

#[test]
fn running_code_outlives_its_function_and_its_jit() {
    let mut vm = Vm::new(4);
    let function = vm.function(2);
    vm.heat(&function);
    let unit = vm.jit.unit(&function, Entry::Call).unwrap();
    assert!(!unit.code().is_invalidated());
    drop(function);
    assert!(unit.code().is_invalidated() && unit.code().invalidations.get() == 1);
    vm.jit.note_exit(&unit, 0);
    assert_eq!(vm.jit.stats().freed_units, 0);
    drop(vm);
    assert_eq!(run(unit.code(), 3), Some(scramble(3, 2)));
}

#[test]
fn discarded_code_that_is_still_running_is_invalidated_too() {
    let mut vm = Vm::new(4);
    let function = vm.function(2);
    vm.heat(&function);
    let old = vm.jit.unit(&function, Entry::Call).unwrap();
    vm.repeat(&function, 50, -1);
    assert!(vm.jit.stats().recompilations == 1 && !old.code().is_invalidated());
    vm.compiler.watch.invalidate();
    assert!(old.code().is_invalidated());
    drop(old);
    assert_eq!(vm.jit.stats().freed_units, 2);
}

#[test]
fn code_is_kept_for_as_long_as_the_host_says_that_it_runs() {
    let mut vm = Vm::new(4);
    let function = vm.function(2);
    vm.heat(&function);
    let unit = vm.jit.unit(&function, Entry::Call).unwrap();
    unit.code().claims_to_run.set(true);
    let handle = unit.code().handle.clone();
    drop(unit);

    vm.compiler.watch.invalidate();
    vm.heat(&function);
    handle.unit().expect("it has been kept").code().claims_to_run.set(false);
    vm.heat(&vm.function(1));
    assert!(handle.unit().is_none());
}

#[test]
fn a_link_follows_the_code_of_its_function() {
    let mut vm = Vm::new(4);
    let (early, late) = (vm.function(2), vm.function(3));
    vm.heat(&early);
    let (calls_early, calls_late) = (caller_of(&mut vm, &early), caller_of(&mut vm, &late));
    assert_eq!(vm.arrive(&calls_early, Entry::Call, 5), scramble(5, 2));
    assert_eq!(vm.arrive(&calls_late, Entry::Call, 5), UNLINKED);
    vm.heat(&late);
    assert_eq!(vm.arrive(&calls_late, Entry::Call, 5), scramble(5, 3));

    // The caller's run may be inside the callee, so that is unlinked but not freed.
    let running = vm.jit.unit(&calls_late, Entry::Call).unwrap();
    late.invalidate();
    assert_eq!((run(running.code(), 5), vm.jit.stats().freed_units), (Some(UNLINKED), 0));
    drop(running);
    vm.heat(&late);
    assert_eq!(vm.jit.stats().freed_units, 1);
    assert_eq!(vm.arrive(&calls_late, Entry::Call, 5), scramble(5, 3));
}

/// Compiles units that rely on the namespace at the address 1.
struct Reliant {
    compiler: Compiler,
    names: Namespaces<Rc<()>>,
    mark: Rc<()>,
}

type Draft = <Toy as Language>::Draft;

impl Compile<Toy> for Reliant {
    fn translate(&mut self, unit: &mut Compilation<Toy>) -> Result<Translation<Draft>, Error> {
        self.names.rely_on(unit, 1, Rc::clone(&self.mark));
        self.compiler.translate(unit)
    }

    fn lower(&mut self, ir: &mut Optimized<'_>, draft: Draft) -> Result<Pending<Code>, Error> {
        self.compiler.lower(ir, draft)
    }
}

#[test]
fn code_relies_on_a_namespace_until_that_has_changed_too_often() {
    let (vm, (compiler, names, mark)) = (Vm::new(4), Default::default());
    let (function, mut host) = (vm.function(1), Reliant { compiler, names, mark });
    for round in 0..10 {
        vm.jit.compile(&function, Entry::Call, &mut host).unwrap();
        let was_marked = Rc::strong_count(&host.mark) == 2;
        host.names.note_change(1);
        assert_eq!((was_marked, vm.has_code(&function)), (round < 8, round >= 8), "{round}");
        assert_eq!((Rc::strong_count(&host.mark), host.names.changes()), (1, round + 1));
    }
}

#[test]
fn chunks_find_their_functions_and_drop_those_that_are_not_in_use() {
    let (vm, chunks) = (Vm::new(4), Chunks::default());
    let [outer, inner] = [1, 2].map(|rounds| vm.function_of_size(rounds, 2));
    chunks.add(0, [(outer, vec![0, 9]), (inner, vec![3, 7])], |_| true);
    let find = |address, offset| chunks.locate(address, offset).map(|(it, pc)| (it.rounds, pc));
    for address in 1..100 {
        chunks.add(address, [(vm.function(3), vec![0])], |functions| functions.len() == 2);
    }
    assert_eq!([9, 7, 3, 50].map(|at| find(0, at).unwrap()), [(1, 1), (2, 1), (2, 0), (1, 0)]);
    assert_eq!((find(1, 0), find(99, 0)), (None, Some((3, 0))));
}
