//! Whatever the verifier accepts, every pass handles: no panic, and valid IR afterwards.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target};
use unheap::ir::{Op, Place};
use unheap::passes::{Optimizer, Options, Pipeline, builtin_passes};
use unheap::text;

/// Each pass alone, and last the default pipeline.
static PIPELINES: LazyLock<Vec<Pipeline>> = LazyLock::new(|| {
    let alone: Vec<_> = builtin_passes().passes().map(|pass| pass.name()).collect();
    alone.into_iter().chain(["default"]).map(|name| name.parse().unwrap()).collect()
});

fuzz_target!(|data: &[u8]| -> Corpus {
    let Some(module) = std::str::from_utf8(data).ok().and_then(|source| text::parse(source).ok())
    else {
        return Corpus::Reject;
    };
    let mut optimizer = Optimizer::new(Options::new().with_verify(true).with_remarks(true));
    let mut optimized = module.clone();
    for pipeline in PIPELINES.iter() {
        optimized.clone_from(&module);
        let Err(error) = optimizer.run_module(pipeline, &mut optimized) else { continue };
        // Only an `assert_virtual` may fail a pass.
        let function =
            error.cause().function().and_then(|name| optimized.body(optimized.find_func(name)?));
        match (function, error.cause().place()) {
            (Some(function), Some(Place::Inst(inst))) if function.op(inst) == Op::AssertVirtual => {
            }
            _ => panic!("{pipeline}: {error}"),
        }
    }
    unheap_fuzz::assert_fixed_point(&text::print(&optimized));
    Corpus::Keep
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    unheap_fuzz::mutate(data, size, max_size, seed, 16)
});
