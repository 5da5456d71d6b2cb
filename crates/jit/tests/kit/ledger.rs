//! Without `--hot`, what is spent on compiling stays within what the run can afford.

use std::time::Duration;

use unheap_jit::{CountedLoop, Entry, Language};

use crate::toy::{Function, Toy, Vm};

/// Ten instructions of the interpreter.
const ROUNDS: usize = 40;

/// A program, with the time that its calls would have taken the interpreter.
struct Run {
    vm: Vm,
    length: Duration,
}

impl Run {
    fn new() -> Self {
        Self { vm: Vm::new(0), length: Duration::ZERO }
    }

    /// A function with an instruction for each eight that its IR has.
    fn function(&self, rounds: usize) -> Function {
        self.vm.function_of_size(rounds, size(rounds))
    }

    /// Calls a function, inside a counted loop if that has `trips_left`.
    fn call(&mut self, function: &Function, trips_left: Option<u64>) {
        let size = size(function.rounds);
        self.vm.arrive(function, Entry::Call, 3);
        for pc in (1..size).take_while(|_| function.is_recording()) {
            function.observe(pc, |_| {});
        }
        self.vm.jit.look_ahead(|| trips_left.map(|trips_left| CountedLoop { id: 1, trips_left }));
        self.length += Duration::from_nanos(size as u64 * u64::from(Toy::INSTRUCTION_NANOS));
    }

    /// The calls after which a function has code, in a loop of so many `trips` or in none.
    fn heat(&mut self, function: &Function, trips: Option<u64>) -> Option<u64> {
        (1..=trips.unwrap_or(500_000)).find(|&calls| {
            self.call(function, trips.map(|trips| trips - calls));
            self.vm.has_code(function)
        })
    }

    /// Runs functions that are each dropped once they have been called often enough to look hot.
    fn run_throwaways(&mut self, count: u64, is_counted: bool) {
        for left in (0..count).rev() {
            let function = self.function(ROUNDS);
            (0..2500).for_each(|_| self.call(&function, is_counted.then_some(left)));
        }
    }

    fn share_lost(&self) -> f64 {
        let stats = self.vm.jit.stats();
        stats.estimated_cost.saturating_sub(stats.estimated_saving).div_duration_f64(self.length)
    }
}

fn size(rounds: usize) -> usize {
    rounds.div_ceil(4)
}

#[test]
fn a_run_that_ends_at_any_time_has_lost_little() {
    let mut run = Run::new();
    let function = run.function(ROUNDS);
    for _ in 0..100 {
        (0..1000).for_each(|_| run.call(&function, None));
        assert!(run.share_lost() < 0.03, "{} after {:?}", run.share_lost(), run.length);
    }
    assert!(run.vm.has_code(&function));
}

#[test]
fn bets_that_are_all_lost_cost_little_with_or_without_a_forecast() {
    for is_counted in [false, true] {
        let mut run = Run::new();
        run.run_throwaways(80, is_counted);
        assert!(run.vm.jit.stats().profiled_bytecodes > 0);
        assert!(run.share_lost() < 0.03, "{is_counted}: {}", run.share_lost());
        assert!(run.heat(&run.function(ROUNDS), None).is_some());
    }
}

#[test]
fn a_loop_with_enough_trips_left_is_compiled_at_once_and_a_shorter_one_never() {
    let wait = |trips| {
        let mut run = Run::new();
        run.heat(&run.function(ROUNDS), trips)
    };
    assert!(wait(None) > Some(40_000));
    assert!(wait(Some(20_000)).is_some_and(|calls| calls < 5000));
    assert_eq!(wait(Some(3000)), None);
    assert!(wait(Some(u64::MAX)) > Some(40_000), "that bound means no bound");
}

#[test]
fn a_loop_that_keeps_ending_early_is_not_believed() {
    let mut run = Run::new();
    let function = run.function(ROUNDS);
    (0..20_000).for_each(|call| run.call(&function, Some(1_000_000 - call % 700)));
    assert!(!run.vm.has_code(&function));
}

#[test]
fn savings_pay_for_more_units() {
    let second_wait = |runs: u32| {
        let mut run = Run::new();
        let first = run.function(ROUNDS);
        run.heat(&first, None);
        (0..runs).for_each(|_| run.call(&first, None));
        run.heat(&run.function(ROUNDS), None).unwrap()
    };
    let (repaid, unpaid) = (second_wait(5000), second_wait(0));
    assert!(repaid < 4000 && unpaid > 3 * repaid, "{repaid} and {unpaid}");
}

#[test]
fn a_unit_that_turns_out_large_is_put_off_before_the_back_end() {
    let mut run = Run::new();
    // The profile sees ten instructions, as if the rest were inlined.
    let function = run.vm.function_of_size(30 * ROUNDS, size(ROUNDS));
    let is_translated = |_| {
        if run.vm.jit.arrive(&function, Entry::Call, &mut run.vm.compiler).is_none() {
            (0..size(ROUNDS))
                .filter(|_| function.is_recording())
                .for_each(|pc| function.observe(pc, |_| {}));
        }
        run.vm.jit.stats().instructions_before > 0
    };
    assert!((0..200_000).any(is_translated));
    let stats = run.vm.jit.stats();
    assert_eq!((stats.postponed_compilations, stats.compilations), (1, 0));
    assert_eq!((stats.instructions_after, run.vm.compiler.lowerings), (0, 0));
}

#[test]
fn hot_turns_the_ledger_and_its_meters_off() {
    let mut run = Run { vm: Vm::new(1000), ..Run::new() };
    assert!(!run.vm.jit.is_dormant(1));
    run.run_throwaways(10, false);
    let stats = run.vm.jit.stats();
    assert_eq!((stats.compilations, stats.estimated_saving), (10, Duration::ZERO));
}

#[test]
fn a_run_is_dormant_only_at_first() {
    let vm = Vm::new(0);
    assert!((100..1000).contains(&(0..5000).filter(|_| vm.jit.is_dormant(1)).count()));
}

#[test]
fn a_unit_that_saves_less_than_entering_costs_is_passed_over() {
    let runs = |rounds| {
        let mut run = Run::new();
        let function = run.function(rounds);
        run.heat(&function, Some(1_000_000));
        run.vm.repeat(&function, 20_000, 3);
        run.vm.compiled_runs
    };
    assert_eq!(runs(ROUNDS), 20_001);
    assert_eq!(runs(2), 2 * 128, "it gets a second trial");
}

#[test]
fn a_run_decides_the_same_every_time() {
    let [first, second] = [(); 2].map(|()| {
        let mut run = Run::new();
        run.run_throwaways(10, true);
        (run.heat(&run.function(ROUNDS), Some(50_000)), run.vm.jit.stats().estimated_cost)
    });
    assert_eq!(first, second);
}
