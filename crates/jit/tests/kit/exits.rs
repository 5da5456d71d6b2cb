//! Counters, profiles, and what hot exits lead to.

use unheap::ir::Tag;
use unheap_jit::{Entry, Few, Reason};

use crate::toy::{Function, LARGE, Source, Vm};

fn exiting(vm: &Vm, reason: Reason) -> Function {
    vm.jit.function(Source { rounds: 1, always_exits: Some(reason), ..Source::default() }, 1)
}

#[test]
fn a_function_is_cold_then_profiled_and_a_loop_is_compiled_before_a_call() {
    let mut vm = Vm::new(100);
    let (called, looping) = (vm.function(1), vm.function(1));
    vm.repeat(&called, 25, 3);
    assert!(!called.is_warm() && vm.jit.stats().profiled_bytecodes == 0);
    assert_eq!(25 + vm.heat(&called), 25 + 201);
    assert_eq!(called.record(0).operands[0], Tag::NULL.into());

    let trips = (1..).find(|_| {
        vm.arrive(&looping, Entry::Loop(0), 3);
        vm.jit.unit(&looping, Entry::Loop(0)).is_some()
    });
    assert_eq!(trips, Some(25 + 101));
}

#[test]
fn recording_ends_and_an_entry_that_it_missed_starts_it_again() {
    let mut vm = Vm::new(4);
    let function = vm.function_of_size(1, 2);
    function.warm();
    while function.is_recording() {
        function.observe(1, |_| {});
    }
    assert_eq!((function.count(0), function.count(1), function.seen_size()), (0, 3000, 1));
    vm.heat(&function);
    assert!(function.count(0) > 0);
}

#[test]
fn a_hot_exit_widens_the_profile_and_recompiles_once() {
    let mut vm = Vm::new(300);
    let function = vm.function(4);
    vm.heat(&function);
    vm.repeat(&function, 3, LARGE);
    assert_eq!(vm.jit.stats().compilations, 1, "a few failures are no reason");

    vm.repeat(&function, 2000, LARGE);
    let (stats, record) = (vm.jit.stats(), function.record(0));
    assert_eq!((stats.recompilations, stats.freed_units), (1, 1));
    assert!(stats.exits(Reason::Speculation) < 20 && vm.compiled_runs > 1900, "{stats:?}");
    assert!(record.operands[0].contains(Tag::OBJECT) && !record.is_generic());
}

#[test]
fn a_failure_that_the_profile_cannot_express_makes_the_site_generic() {
    let mut vm = Vm::new(30);
    let function = vm.function(4);
    vm.heat(&function);
    vm.repeat(&function, 500, -5);
    assert!(function.record(0).is_generic() && vm.compiled_runs > 450);
    assert_eq!(vm.jit.stats().recompilations, 1);
}

#[test]
fn code_that_keeps_exiting_is_given_up() {
    for (reason, compilations) in
        [(Reason::Unsupported, 1), (Reason::Speculation, 2), (Reason::EntryType, 12)]
    {
        let mut vm = Vm::new(16);
        let function = exiting(&vm, reason);
        vm.repeat(&function, 10_000, 3);
        let stats = vm.jit.stats();
        assert_eq!((stats.compilations, stats.abandoned_entries), (compilations, 1), "{reason:?}");
        assert!(stats.exits(reason) < 250 && !vm.has_code(&function), "{stats:?}");
    }
}

#[test]
fn each_compilation_doubles_the_wait_for_the_next() {
    let mut vm = Vm::new(160);
    let function = vm.function(1);
    vm.heat(&function);
    let waits = [(); 4].map(|()| {
        vm.compiler.watch.invalidate();
        vm.heat(&function) - 1
    });
    assert_eq!(waits, [20, 40, 80, 160]);
}

#[test]
fn an_exit_that_is_no_failure_keeps_its_code_and_is_compiled_when_hot() {
    for reason in [Reason::Collector, Reason::LoopEnd] {
        let mut vm = Vm::new(16);
        let function = exiting(&vm, reason);
        function.observe(0, |_| {});
        let unit = vm.jit.compile(&function, Entry::Call, &mut vm.compiler).unwrap();
        let compiled = (1..1000).filter(|_| {
            vm.jit.note_exit(&unit, 0);
            vm.jit.compile_exit_if_hot(&unit, 0, |_| Ok(true)).unwrap()
        });
        assert_eq!(Vec::from_iter(compiled), [32, 127, 510]);
        assert!(vm.has_code(&function) && vm.jit.stats().compilations == 1);
    }
}

#[test]
fn a_loop_that_ends_heats_the_code_around_it() {
    let mut vm = Vm::new(320);
    let function = exiting(&vm, Reason::LoopEnd);
    (0..80 + 320 + 64).for_each(|_| _ = vm.arrive(&function, Entry::Loop(0), 3));
    assert_eq!(vm.heat(&function), 1);
}

#[test]
fn a_unit_that_fails_to_compile_is_reported_and_not_tried_again() {
    let mut vm = Vm::new(4);
    vm.compiler.is_broken = true;
    let function = vm.function(1);
    vm.repeat(&function, 1000, 3);
    assert_eq!(vm.compiler.reports, ["cannot compile toy: it is broken"]);
    assert_eq!(vm.jit.stats().failed_compilations, 1);
}

#[test]
fn a_host_that_is_not_ready_is_asked_again_later() {
    let mut vm = Vm::new(4);
    vm.compiler.is_busy = true;
    let function = vm.function(1);
    vm.repeat(&function, 20, 3);
    vm.compiler.is_busy = false;
    assert!((200..300).contains(&vm.heat(&function)));
}

#[test]
fn a_profile_has_branches_entry_tags_and_the_first_few_callees() {
    let function = Vm::new(4).function(1);
    [true, true, false].into_iter().for_each(|is_taken| function.note_branch(0, is_taken));
    assert_eq!((function.record(0).taken(), function.record(0).not_taken()), (2, 1));

    [Tag::NULL, Tag::OBJECT]
        .into_iter()
        .for_each(|tag| function.note_entry_tags(Entry::Loop(0), [(1, tag)]));
    let counts = function.entry_tags(Entry::Loop(0)).into_iter().map(|tags| tags.len());
    assert_eq!((Vec::from_iter(counts), function.entry_tags(Entry::Call)), (vec![0, 2], vec![]));

    let mut few = Few::<u8, 2>::default();
    [5, 5].into_iter().for_each(|seen| few.add(seen));
    assert_eq!(few.single(), Some(&5));
    few.add(6);
    assert_eq!((few.single(), few.has_others()), (None, false));
    few.add(7);
    assert_eq!((Vec::from_iter(few.iter().copied()), few.has_others()), (vec![5, 6], true));
}

#[test]
#[should_panic = "the function is another JIT's"]
fn a_function_of_another_jit_is_refused() {
    let function = Vm::new(4).function(1);
    Vm::new(4).repeat(&function, 10, 3);
}
