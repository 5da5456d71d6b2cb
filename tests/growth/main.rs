//! No input makes the optimizer blow up.
//!
//! Each shape is IR whose text is linear in a size. The default pipeline's cost on it is counted from
//! outside, in bytes and in machine instructions, and never taken from what the passes report. It is
//! held against the cost of reading and printing the same text, and against its own at a quarter of
//! the size.
//!
//! `UNHEAP_GROWTH_SCALE=20 cargo test --release --test growth` tries larger inputs, and
//! `-- --nocapture` prints the figures.

mod builder;
mod declarations;
mod instructions;
mod limits;
mod memory;
mod quadratic;
mod shapes;
#[allow(dead_code)]
#[path = "../../benches/support/workloads/mod.rs"]
mod workloads;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use unheap::fuzz::Generator;
use unheap::interp::{Checker, Relaxation};
use unheap::ir::Module;
use unheap::passes::{Optimizer, Options, Pipeline};
use unheap::text;

use limits::Cost;
use memory::Usage;
use workloads::{FAMILIES, Family};

/// The bytes of text in the larger input of each kind of test. Valgrind is slow, but exact.
const MEMORY_INPUT: usize = 60_000;
const INSTRUCTIONS_INPUT: usize = 24_000;

fn main() -> ExitCode {
    if instructions::is_counting_process() {
        instructions::serve();
        return ExitCode::SUCCESS;
    }
    let mut trials = Vec::new();
    for (name, shape) in shapes::all() {
        let write = move |size| shapes::text_of(shape, size);
        trials.extend(growth_trials(name, write));
        trials.push(Trial::test(format!("behaviour::{name}"), move || {
            keeps_behaviour(&text::parse(&write(12))?).map(drop)
        }));
    }
    for family in FAMILIES {
        let name = format!("family_{}", family.name());
        trials.extend(growth_trials(&name, move |size| text::print(&family.build(size).module)));
        trials.push(Trial::test(format!("behaviour::{name}"), move || family_behaves(family)));
    }
    trials.extend(generated_trials());
    trials.extend(builder::trials());
    trials.extend(declarations::trials());
    trials.extend(quadratic::trials());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn growth_trials(
    name: &str,
    write: impl Fn(usize) -> String + Copy + Send + 'static,
) -> [Trial; 2] {
    [
        Trial::test(format!("memory::{name}"), move || {
            past_allowances(|larger| {
                check_memory(&inputs(write, larger * MEMORY_INPUT), &Pipeline::default())
            })
        }),
        Trial::test(format!("instructions::{name}"), move || {
            past_allowances(|larger| {
                check_instructions(&inputs(write, larger * INSTRUCTIONS_INPUT), "default")
            })
        })
        .with_ignored_flag(!instructions::can_count()),
    ]
}

/// Some passes have a fixed allowance, within which a small input is optimized in full at quadratic
/// cost. So a cost that grows too fast is tried again at 4 and at 16 times the size. By then the
/// allowance is used up, while a cost that is really quadratic grows on.
fn past_allowances(check: impl Fn(usize) -> Result<(), Failed>) -> Result<(), Failed> {
    [4, 16].into_iter().fold(check(1), |verdict, larger| match verdict {
        Err(fault) if is_growth(&fault) => check(larger),
        verdict => verdict,
    })
}

fn is_growth(fault: &Failed) -> bool {
    fault.message().is_some_and(|text| text.contains("grow faster"))
}

/// Large random programs. No two are alike, so they are not judged by growth.
fn generated_trials() -> [Trial; 2] {
    fn programs(bytes: usize) -> impl Iterator<Item = String> {
        let bytes = bytes * scale();
        let generator = Generator::new().with_size(bytes / 100);
        let programs = (0..).map(move |seed| text::print(&generator.generate(seed)));
        programs.filter(move |program| program.len() >= bytes / 2).take(4)
    }
    [
        Trial::test("memory::generated", || {
            programs(MEMORY_INPUT).try_for_each(|text| check_memory(&[text], &Pipeline::default()))
        }),
        Trial::test("instructions::generated", || {
            programs(INSTRUCTIONS_INPUT).try_for_each(|text| check_instructions(&[text], "default"))
        })
        .with_ignored_flag(!instructions::can_count()),
    ]
}

fn scale() -> usize {
    std::env::var("UNHEAP_GROWTH_SCALE").map_or(1, |scale| scale.parse().expect("a whole number"))
}

/// A shape at a quarter of about `bytes` of text, and at all of it.
fn inputs(write: impl Fn(usize) -> String, bytes: usize) -> [String; 2] {
    let size = bytes * scale() * 500 / write(500).len();
    [size / 4, size].map(write)
}

fn optimize(module: &mut Module, pipeline: &Pipeline, remarks: bool) {
    let options = Options::new().with_verify(false).with_remarks(remarks);
    Optimizer::new(options.with_new_functions(true))
        .run_module(pipeline, module)
        .expect("the passes succeed");
}

fn check_memory(inputs: &[String], pipeline: &Pipeline) -> Result<(), Failed> {
    let mut costs: [[Vec<Cost>; 3]; 2] = Default::default();
    for input in inputs {
        let (module, parsed) = memory::measure(Usage::NONE, || text::parse(input));
        let (module, size) = (module?, input.len());
        let (_, plain) = memory::measure(parsed, || text::print(&module));
        for (remarks, [allocated, peak, output]) in [false, true].into_iter().zip(&mut costs) {
            let mut module = workloads::unshared(&module);
            let (printed, used) = memory::measure(parsed, || {
                optimize(&mut module, pipeline, remarks);
                text::print(&module).len()
            });
            allocated.push(Cost { optimized: used.allocated, plain: plain.allocated, size });
            peak.push(Cost { optimized: used.peak, plain: plain.peak, size });
            output.push(Cost { optimized: printed as u64, plain: size as u64, size });
        }
    }
    for (label, [allocated, peak, output]) in ["", "with remarks, "].into_iter().zip(costs) {
        let judged = (limits::ALLOCATED.judge(&allocated))
            .and(limits::PEAK.judge(&peak))
            .and(limits::OUTPUT.judge(&output));
        judged.map_err(|fault| format!("{label}{fault}"))?;
    }
    Ok(())
}

fn check_instructions(inputs: &[String], pipeline: &str) -> Result<(), Failed> {
    let costs: Vec<_> = inputs.iter().map(|input| instructions::count(input, pipeline)).collect();
    Ok(limits::INSTRUCTIONS.judge(&costs)?)
}

/// Optimizes a copy of the module, and compares runs of the two.
fn keeps_behaviour(before: &Module) -> Result<Module, Failed> {
    let (pipeline, mut after) = (Pipeline::default(), before.clone());
    Optimizer::new(Options::new().with_verify(true)).run_module(&pipeline, &mut after)?;
    let checker = Checker::new().with_runs(3).with_relaxation(Relaxation::of(&pipeline));
    let coverage = checker.check(before, &after)?;
    assert!(coverage.complete() + coverage.partial() > 0, "{coverage}");
    Ok(after)
}

/// The families that the peers can express too lose every allocation.
fn family_behaves(family: Family) -> Result<(), Failed> {
    let mut workload = family.build(300);
    let allocations = workload.allocations();
    workload.module = keeps_behaviour(&workload.module)?;
    if let Family::Objects(..) = family {
        assert!(allocations > 0 && workload.allocations() == 0);
    }
    Ok(())
}
