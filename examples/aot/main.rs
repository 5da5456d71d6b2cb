//! An ahead-of-time compiler for a small typed language with structs, closures and exceptions.
//!
//! It writes no guards, frame states or slots, and translates as naively as it can: every struct
//! and every lambda is an allocation. `cargo run --example aot [FILE]` shows `main` once optimized,
//! and what it executes before and after.
//!
//! `cargo run --example aot -- --native [FILE]` compiles a program to machine code through C, with no
//! inlining, and shows what the passes on objects and calls save.

mod c;
mod compiler;
mod native;
mod reader;
mod types;

use unheap::interp::{self, Run, Scenario};
use unheap::ir::Module;
use unheap::passes::{FrameAllocate, Optimizer, Options, Pipeline};
use unheap::text;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

macro_rules! fail {
    ($($message:tt)*) => { return Err(format!($($message)*).into()) };
}
use fail;

const ITERATORS: &str = include_str!("iterators.lisp");
const RECURSION: &str = include_str!("recursion.lisp");

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1).peekable();
    let is_native = args.next_if_eq("--native").is_some();
    let sample = if is_native { RECURSION } else { ITERATORS };
    let naive =
        compiler::compile(&args.next().map_or(Ok(sample.into()), std::fs::read_to_string)?)?;
    if is_native { compare_natively(&naive) } else { interpret(&naive) }
}

fn interpret(naive: &Module) -> Result<()> {
    let optimized = optimize(naive, &Pipeline::default())?;
    let main = optimized.find_func("main").and_then(|main| optimized.body(main));
    print!("{}", text::print_body(&optimized, main.ok_or("there is no `main`")?));
    for (label, module) in [("before", naive), ("after", &optimized)] {
        let run = run_main(module)?;
        let (allocations, calls) = (run.counters().allocations(), run.counters().calls());
        println!(
            "{label}: {}, with {allocations} allocations and {calls} calls",
            run.outcome().trim()
        );
    }
    Ok(())
}

/// Pipelines that inline nothing, each with more passes than the last.
fn without_inlining() -> [(&'static str, Pipeline); 4] {
    let split = Pipeline::default().without("inline");
    [
        ("no passes", Pipeline::empty()),
        ("within functions", split.clone().without("split_calls")),
        ("+ split_calls", split.clone()),
        ("+ frame_allocate", split.then(FrameAllocate::new())),
    ]
}

fn compare_natively(naive: &Module) -> Result<()> {
    for (label, pipeline) in without_inlining() {
        let native::Measured { outcome, allocations, milliseconds } =
            native::measure(&optimize(naive, &pipeline)?, 5)?;
        println!("{label:<18}{allocations:>12} allocations{milliseconds:>8.0} ms   {outcome}");
    }
    Ok(())
}

fn optimize(module: &Module, pipeline: &Pipeline) -> Result<Module> {
    let mut module = module.clone();
    // This compiler keeps no list of functions of its own, so the optimizer may add some.
    let options = Options::new().with_verify(true).with_new_functions(true);
    Optimizer::new(options).run_module(pipeline, &mut module)?;
    Ok(module)
}

fn run_main(module: &Module) -> Result<Run> {
    let main = module.find_func("main").ok_or("there is no `main`")?;
    Ok(interp::run(module, main, &Scenario::new())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The allocations and calls of `main` once optimized, which must end as it did before.
    fn cost(source: &str, outcome: &str) -> (u64, u64) {
        let naive = compiler::compile(source).unwrap();
        let optimized = optimize(&naive, &Pipeline::default()).unwrap();
        interp::Checker::new().with_runs(4).check(&naive, &optimized).unwrap();
        let (before, after) = (run_main(&naive).unwrap(), run_main(&optimized).unwrap());
        assert_eq!([before.outcome().trim(), after.outcome().trim()], [outcome; 2]);
        assert!(before.counters().allocations() > 0 && before.counters().calls() > 0);
        (after.counters().allocations(), after.counters().calls())
    }

    #[test]
    fn a_chain_of_iterators_becomes_a_plain_loop() {
        let sum: i64 = (0..100).map(|x| x * 3).filter(|x| x % 2 == 0).sum();
        assert_eq!(cost(ITERATORS, &format!("return {sum}")), (0, 0));
    }

    #[test]
    fn structs_passed_round_a_loop_are_not_allocated() {
        let source = "
            (struct Vec (x int) (y int))
            (fn vec ((x int) (y int)) Vec (new Vec x y))
            (fn plus ((a Vec) (b Vec)) Vec (vec (+ (get a x) (get b x)) (+ (get a y) (get b y))))
            (fn main () int
              (let sum (vec 0 0))
              (while (< (get sum x) 10) (set sum (plus sum (vec 1 (get sum x)))))
              (get sum y))";
        assert_eq!(cost(source, "return 45"), (0, 0));
    }

    #[test]
    fn a_handler_sees_the_stores_made_before_the_throw() {
        let source = "
            (struct Account (balance int))
            (fn split ((account Account) (ways int)) int
              (put account balance (- (get account balance) 1))
              (put account balance (/ (get account balance) ways)))
            (fn main () int
              (let account (new Account 101))
              (try (do (split account 4) (split account 0)) error (+ error (get account balance))))";
        assert_eq!(cost(source, "return 23"), (0, 0));
    }

    #[test]
    fn an_uncaught_exception_leaves_main() {
        let source = "(fn main () int (let code 7) (let fail (lambda () int (throw code))) (fail))";
        assert_eq!(cost(source, "throw int(7)"), (0, 0));
    }

    #[test]
    fn recursions_that_are_not_inlined_leave_the_heap_alone() {
        let naive = compiler::compile(&RECURSION.replace("(work 200)", "(work 6)")).unwrap();
        let expected = run_main(&naive).unwrap();
        let allocations = without_inlining().map(|(_, pipeline)| {
            let optimized = optimize(&naive, &pipeline).unwrap();
            assert_eq!(run_main(&optimized).unwrap().outcome(), expected.outcome());
            let measured = native::measure(&optimized, 1).unwrap();
            assert_eq!(measured.outcome, expected.outcome().trim());
            measured.allocations
        });
        // Splitting leaves the closures of the 16 queens that are placed, and that of the empty board.
        let all = expected.counters().allocations();
        assert_eq!(allocations, [all, all, 17, 0]);
    }

    #[test]
    fn mistakes_are_named() {
        for (source, message) in [
            ("(fn main () int (+ 1 true))", "`true` is bool, not int"),
            ("(fn main () int (f 1))", "`f` is not defined"),
            ("(fn f ((x int)) int (f))", "`(f)` has 0 arguments, not 1"),
            (
                "(fn f ((x int)) (fn int) (lambda () int (set x 1)))",
                "`x` is captured, so it cannot be set",
            ),
            (
                "(fn f () (fn int) (lambda () bool true))",
                "the result of `f` is (fn bool), not (fn int)",
            ),
            ("(fn main () int 1", "a `(` is not closed"),
        ] {
            assert_eq!(compiler::compile(source).unwrap_err().to_string(), message);
        }
    }
}
