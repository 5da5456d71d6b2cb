//! Inputs far deeper than real ones go through the parser, the verifier, every pass, the printer,
//! the interpreter and recovery on a 256 KiB stack.
//!
//! The full sizes take minutes unoptimized: `cargo test --release --test deep -- --ignored`. The
//! quick ones are still too deep for anything that recurses.

use std::fmt::Write;

use unheap::interp::{Run, Scenario, run};
use unheap::ir::{Module, verify_module};
use unheap::passes::{Optimizer, Pipeline, builtin_passes};
use unheap::text::{parse, print};

const DECLARATIONS: &str = "unheap 1
layout Cell { v: i64 }
layout Link { next: ref<Link | null> }
layout Chain { next: ref<Chain | null> immutable }
";

fn run_main(module: &Module) -> Run {
    run(module, module.find_func("main").unwrap(), &Scenario::new().with_arg(0, 1i64)).unwrap()
}

/// Runs `body` as it is, after each pass alone and after the default pipeline. Gives the last run.
fn survives(body: String) -> Run {
    let work = move || {
        let module =
            parse(&format!("{DECLARATIONS}func @main(%x: i64) -> i64 {{\n{body}}}\n")).unwrap();
        let (original, mut optimizer) = (run_main(&module), Optimizer::default());
        let mut optimize = |pipeline: &Pipeline| {
            let mut optimized = module.clone();
            let reports = optimizer.run_module(pipeline, &mut optimized).unwrap();
            reports[0].1.passes().iter().any(|pass| pass.changed()).then_some(optimized)
        };
        for pass in builtin_passes().passes() {
            if let Some(optimized) = optimize(&pass.name().parse().unwrap()) {
                verify_module(&optimized).unwrap();
                assert!(
                    run_main(&optimized).outcome() == original.outcome(),
                    "{} changes the outcome",
                    pass.name()
                );
            }
        }
        let optimized = run_main(&parse(&print(&optimize(&Pipeline::default()).unwrap())).unwrap());
        assert!(optimized.outcome() == original.outcome(), "the pipeline changes the outcome");
        optimized
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap()
}

fn long_function(insts: usize) {
    let mut body = String::from("%s0 = add %x, 0\n");
    for at in 0..insts / 5 {
        let next = at + 1;
        writeln!(body, "%c{at} = new Cell\nstore Cell.v %c{at}, %s{at}\njump b{at}\nb{at}:")
            .unwrap();
        writeln!(body, "%v{at} = load Cell.v %c{at}\n%s{next} = add %v{at}, %x").unwrap();
    }
    let run = survives(format!("{body}return %s{}\n", insts / 5));
    assert_eq!(run.results()[0].as_int(), 1 + insts as i64 / 5);
}

/// Half hang from a mutable field and half from one that `new` takes, and an exit holds both.
fn nested_objects(depth: usize) {
    let mut body = String::from("%l0 = new Link\n%c0 = new Chain null\n");
    for at in 1..=depth {
        let inner = at - 1;
        writeln!(
            body,
            "%l{at} = new Link\nstore Link.next %l{at}, %l{inner}\n%c{at} = new Chain %c{inner}"
        )
        .unwrap();
    }
    let run = survives(format!("{body}exit before 1(%l{depth}, %c{depth})\n"));
    assert_eq!(run.outcome().lines().count(), 2 + 2 * (depth + 1));
    assert_eq!(run.counters().allocations(), 0, "recovery makes them all");
}

/// Each loop runs once, and adds one to a cell.
fn nested_loops(depth: usize) {
    let mut body = String::from("%cell = new Cell\n");
    for at in 0..depth {
        writeln!(body, "jump head{at}(0)\nhead{at}(%i{at}: i64):").unwrap();
    }
    for at in (0..depth).rev() {
        writeln!(
            body,
            "%v{at} = load Cell.v %cell\n%w{at} = add %v{at}, 1\nstore Cell.v %cell, %w{at}"
        )
        .unwrap();
        writeln!(body, "%n{at} = add %i{at}, 1\n%more{at} = lt %n{at}, %x").unwrap();
        writeln!(body, "branch %more{at}, head{at}(%n{at}), done{at}\ndone{at}:").unwrap();
    }
    let run = survives(format!("{body}%sum = load Cell.v %cell\nreturn %sum\n"));
    assert_eq!(run.results()[0].as_int(), depth as i64);
}

#[test]
fn a_long_function() {
    long_function(20_000);
}

#[test]
fn deeply_nested_objects() {
    nested_objects(4_000);
}

#[test]
fn deeply_nested_loops() {
    nested_loops(2_000);
}

#[test]
#[ignore = "slow unless optimized"]
fn a_million_instructions() {
    long_function(1_000_000);
}

#[test]
#[ignore = "slow unless optimized"]
fn a_hundred_thousand_nested_objects() {
    nested_objects(100_000);
}

#[test]
#[ignore = "slow unless optimized"]
fn ten_thousand_nested_loops() {
    nested_loops(10_000);
}
