//! Without `--hot`, what is spent on compiling stays within what the run can afford.

use std::time::Duration;

use unheap_jit::{CountedLoop, Entry, Language};

use crate::toy::{Function, Source, Toy, Vm};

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
fn a_run_without_a_forecast_loses_much_only_if_it_ends_just_after_its_first_unit() {
    let mut run = Run::new();
    let (function, mut window) = (run.function(ROUNDS), Vec::new());
    for _ in 0..500 {
        (0..50).for_each(|_| run.call(&function, None));
        assert!(run.share_lost() < 0.15, "{} after {:?}", run.share_lost(), run.length);
        window.extend((run.share_lost() > 0.03).then_some(run.length.as_millis()));
    }
    assert!(run.vm.has_code(&function));
    let (first, last) = (window[0], window[window.len() - 1]);
    assert!((10..25).contains(&first) && last - first < 5, "from {first} to {last} ms");
}

#[test]
fn an_evenly_warm_run_gets_no_allowance() {
    let mut run = Run::new();
    let functions = Vec::from_iter((0..30).map(|_| run.function(ROUNDS)));
    for _ in 0..3000 {
        functions.iter().for_each(|function| run.call(function, None));
        assert!(run.share_lost() < 0.03, "{} after {:?}", run.share_lost(), run.length);
    }
    assert!(run.vm.jit.stats().profiled_bytecodes > 0);
}

#[test]
fn a_run_whose_length_is_foreseen_loses_little_whatever_that_is() {
    for trips in [500, 1500, 2500, 4000, 6000, 8000, 10_000] {
        let mut run = Run::new();
        let function = run.function(ROUNDS);
        (0..trips).rev().for_each(|left| run.call(&function, Some(left)));
        assert!(run.share_lost() < 0.03, "{} of {trips} trips", run.share_lost());
    }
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
    assert!(wait(None) > Some(7000));
    assert!(wait(Some(20_000)).is_some_and(|calls| calls < 4000));
    assert_eq!(wait(Some(3000)), None);
    assert_eq!(wait(Some(u64::MAX)), wait(None), "that bound means no bound");
}

#[test]
fn a_loop_that_keeps_ending_early_is_not_believed() {
    let mut run = Run::new();
    let function = run.function(ROUNDS);
    (0..7000).for_each(|call| run.call(&function, Some(1_000_000 - call % 700)));
    assert!(!run.vm.has_code(&function));
}

#[test]
fn savings_pay_for_more_units() {
    let later_units = |runs: u32| {
        let mut run = Run::new();
        let first = run.function(ROUNDS);
        run.heat(&first, None);
        (0..runs).for_each(|_| run.call(&first, None));
        let others = Vec::from_iter((0..10).map(|_| run.function(ROUNDS)));
        (0..3000).for_each(|_| others.iter().for_each(|other| run.call(other, None)));
        run.vm.jit.stats().compilations - 1
    };
    let [unpaid, repaid] = [0, 20_000].map(later_units);
    assert!(unpaid < 5 && repaid == 10, "{unpaid} and {repaid}");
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
fn no_unit_is_promised_more_than_the_time_that_is_left() {
    let has_code = |trips: u64| {
        let mut vm = Vm::new(0);
        // As in a recursion that is inlined, its IR stands for many of the arrivals that are counted.
        let function = vm.function_of_size(10 * ROUNDS, size(ROUNDS));
        (0..trips).rev().take(5000).any(|trips_left| {
            _ = vm.jit.arrive(&function, Entry::Call, &mut vm.compiler);
            for pc in (0..size(ROUNDS)).filter(|_| function.is_recording()) {
                function.observe(pc, |_| {});
            }
            vm.jit.look_ahead(|| [CountedLoop { id: 1, trips_left }]);
            vm.has_code(&function)
        })
    };
    assert_eq!([5000, 100_000].map(has_code), [false, true]);
}

#[test]
fn a_unit_waits_longer_if_what_it_inlines_has_code_already() {
    let wait = |has_code: bool| {
        let mut run = Run::new();
        let [rich, inlined] = [(); 2].map(|()| run.function(ROUNDS));
        has_code.then(|| run.heat(&inlined, None));
        // Near the end of a run, a unit needs the most arrivals.
        (0..40_000).rev().for_each(|left| run.call(&rich, Some(left)));
        let source = Source { rounds: 10 * ROUNDS, inlined: Some(inlined), ..Source::default() };
        let outer = run.vm.jit.function(source, 1);
        run.vm.heat(&outer)
    };
    let (without, with) = (wait(false), wait(true));
    assert!(with > without * 3 / 2, "{with} and {without}");
}

#[test]
fn a_unit_waits_longer_if_another_must_be_compiled_again_for_it() {
    let wait = |recompiles: bool| {
        let mut run = Run::new();
        let other = run.function(10 * ROUNDS);
        run.heat(&other, None).unwrap();
        let source =
            Source { rounds: ROUNDS, recompiles: recompiles.then_some(other), ..Source::default() };
        let function = run.vm.jit.function(source, size(ROUNDS));
        run.heat(&function, None).unwrap()
    };
    let (without, with) = (wait(false), wait(true));
    assert!(with > without * 3 / 2, "{with} and {without}");
}

#[test]
fn a_short_loop_is_compiled_only_with_its_function() {
    let has_own_code = |trips: u64| {
        let mut run = Run::new();
        let function = run.function(ROUNDS);
        for left in (0..20_000).rev() {
            run.call(&function, Some(left));
            if run.vm.has_code(&function) {
                break;
            }
            for _ in 0..trips {
                _ = run.vm.jit.arrive(&function, Entry::Loop(1), &mut run.vm.compiler);
                for pc in (1..size(ROUNDS)).filter(|_| function.is_recording()) {
                    function.observe(pc, |_| {});
                }
            }
        }
        assert!(run.vm.has_code(&function));
        run.vm.jit.unit(&function, Entry::Loop(1)).is_some()
    };
    assert_eq!([4, 20].map(has_own_code), [false, true]);
}

#[test]
fn the_code_around_a_compiled_loop_is_counted_no_further() {
    let mut vm = Vm::new(1000);
    // The toy's unit runs the instruction 0, which here is the loop.
    let function = vm.function_of_size(ROUNDS, 3);
    function.warm();
    let observe = |pc, times| (0..times).for_each(|_| function.observe(pc, |_| {}));
    [(0, 100), (1, 10)].into_iter().for_each(|(pc, times)| observe(pc, times));
    vm.jit.compile(&function, Entry::Loop(0), &mut vm.compiler).unwrap();
    (0..3).for_each(|pc| observe(pc, 20));
    assert_eq!([0, 1, 2].map(|pc| function.count(pc)), [120, 10, 20]);
}

#[test]
fn arrivals_are_sampled_only_while_they_find_nothing_to_do() {
    let mut run = Run::new();
    let (function, mut arrivals, mut reports) = (run.function(ROUNDS), 0, 0);
    while !run.vm.has_code(&function) {
        run.call(&function, None);
        (arrivals, reports) = (arrivals + run.vm.jit.arrivals(), reports + 1);
        run.vm.jit.pass_over();
    }
    assert!((7000..15_000).contains(&arrivals) && reports < 1000, "{reports} of {arrivals}");
    for _ in 0..1000 {
        run.call(&function, None);
        assert_eq!(run.vm.jit.pass_over(), 0);
    }
    assert_eq!(Vm::new(1000).jit.pass_over(), 0);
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
    assert!(!Vm::new(0).jit.is_dormant(1000), "the arrivals that it is told of may wake it");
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
