//! Any bytes get a placed error, or a module that prints to a fixed point. Whatever the verifier
//! accepts, the passes and the interpreter handle: no panic, and valid IR afterwards.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use unheap::interp::{Checker, Relaxation};
use unheap::ir::{Module, Op, Place};
use unheap::passes::{Optimizer, Options, Pipeline, builtin_passes};
use unheap::repro::Directives;
use unheap::text;

/// Each pass alone.
static PASSES: LazyLock<Vec<Pipeline>> =
    LazyLock::new(|| builtin_passes().passes().map(|pass| pass.name().parse().unwrap()).collect());

fuzz_target!(|data: &[u8]| {
    let Ok(source) = std::str::from_utf8(data) else { return };
    let check_place = |error: text::Error| {
        assert!(source.get(error.location().range()).is_some(), "{error} is outside the text");
    };
    let Ok((module, map)) = text::parse_with_map(source).map_err(check_place) else { return };
    let _ = Directives::parse(&module, &map).map_err(check_place);
    assert_fixed_point(&text::print(&module));
    if let Some(body) = module.funcs().filter_map(|func| module.body(func)).next_back() {
        assert_fixed_point(&text::print_function(&module, body));
    }
    // Nearly every mutation changes the length, and so the choice.
    optimize(&module, &PASSES[data.len() % PASSES.len()]);
    let optimized = optimize(&module, &Pipeline::default());
    assert_fixed_point(&text::print(&optimized));
    let checker = Checker::new().with_relaxation(Relaxation::AmongOthers).with_steps(500);
    if let Err(mismatch) =
        checker.with_seed(data.len() as u64).with_runs(1).check(&module, &optimized)
    {
        panic!("{mismatch}");
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match seed % 4 {
        0 | 1 => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
        2 => unheap_fuzz::mutate(data, size, max_size, seed, 1),
        _ => unheap_fuzz::mutate(data, size, max_size, seed, 16),
    }
});

fn assert_fixed_point(printed: &str) {
    let module = text::parse(printed).unwrap_or_else(|error| panic!("{error}, in\n{printed}"));
    assert_eq!(text::print(&module), printed);
}

/// Only an `assert_virtual` may fail a pass.
fn optimize(module: &Module, pipeline: &Pipeline) -> Module {
    let mut optimizer = Optimizer::new(Options::new().with_verify(true).with_remarks(true));
    let mut optimized = module.clone();
    if let Err(error) = optimizer.run_module(pipeline, &mut optimized) {
        let function =
            error.cause().function().and_then(|name| optimized.body(optimized.find_func(name)?));
        let is_assertion = matches!((function, error.cause().place()),
            (Some(function), Some(Place::Inst(inst))) if function.op(inst) == Op::AssertVirtual);
        assert!(is_assertion, "{pipeline}: {error}");
    }
    optimized
}
