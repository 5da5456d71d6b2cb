//! Without `--hot`, code is compiled only where that is likely to pay.

use std::time::Duration;

use crate::toy::Vm;

/// Enough that a run saves many times what it costs to enter.
const ROUNDS: usize = 200;

/// Runs functions that are each dropped once they have been called a little more than it takes to be hot.
fn run_throwaways(vm: &mut Vm, count: usize) {
    (0..count).for_each(|_| vm.repeat(&vm.function(4), 2500, 3));
}

#[test]
fn lost_bets_stop_profiling_and_compiling_but_not_for_good() {
    let mut vm = Vm::new(0);
    run_throwaways(&mut vm, 400);
    let stats = vm.jit.stats();
    assert!((1..10).contains(&stats.compilations), "{stats:?}");
    assert!(stats.profiled_bytecodes < 30_000, "{stats:?}");
    assert!((2500..50_000).contains(&vm.heat(&vm.function(4))));
}

#[test]
fn hot_turns_the_ledger_and_its_meters_off() {
    let mut vm = Vm::new(1000);
    run_throwaways(&mut vm, 30);
    assert_eq!(
        (vm.jit.stats().compilations, vm.jit.stats().estimated_saving),
        (30, Duration::ZERO)
    );
}

#[test]
fn units_that_repay_themselves_keep_the_price_low() {
    let last_wait = |runs: u32| {
        let mut vm = Vm::new(0);
        let waits = [(); 4].map(|()| {
            let function = vm.function(ROUNDS);
            let wait = vm.heat(&function);
            vm.repeat(&function, runs, 3);
            wait
        });
        let stats = vm.jit.stats();
        (waits[3], stats.estimated_saving > stats.estimated_cost)
    };
    let ((repaid, has_gained), (unpaid, has_gained_without_runs)) =
        (last_wait(50_000), last_wait(0));
    assert!(has_gained && !has_gained_without_runs);
    assert!(repaid < 4000 && unpaid > 10 * repaid, "{repaid} and {unpaid}");
}

#[test]
fn a_unit_that_saves_less_than_entering_costs_is_passed_over() {
    let runs = |rounds| {
        let mut vm = Vm::new(0);
        let function = vm.function(rounds);
        vm.heat(&function);
        vm.repeat(&function, 20_000, 3);
        vm.compiled_runs
    };
    assert_eq!(runs(ROUNDS), 20_001);
    assert_eq!(runs(2), 2 * 128, "it gets a second trial");
}

#[test]
fn a_run_decides_the_same_every_time() {
    let [first, second] = [(); 2].map(|()| {
        let mut vm = Vm::new(0);
        run_throwaways(&mut vm, 20);
        (vm.heat(&vm.function(ROUNDS)), vm.jit.stats().estimated_cost)
    });
    assert_eq!(first, second);
}
