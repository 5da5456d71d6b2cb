//! A seeded slice of fuzzing.
//!
//! `UNHEAP_PASSES` names a pipeline to fuzz in place of all passes, and `UNHEAP_SEED` and
//! `UNHEAP_COUNT` say which programs and how many.

use std::collections::BTreeSet;

use unheap::fuzz::{Feature, Fuzzer, Generator, reduce};
use unheap::ir::{Editor, Module, Op, verify_module};
use unheap::passes::{Context, Pass, Pipeline};
use unheap::text::{parse, print};

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} cannot be `{text}`")))
}

#[test]
fn passes_keep_the_behaviour_of_generated_programs() {
    let fuzzer = setting("UNHEAP_PASSES").into_iter().fold(Fuzzer::new(), Fuzzer::with_pipeline);
    let first = setting("UNHEAP_SEED").unwrap_or(0);
    let findings = fuzzer.run(first..first + setting("UNHEAP_COUNT").unwrap_or(500));
    println!("{findings}");
    if let Some(failure) = findings.failures().first() {
        panic!("\n{failure}");
    }
    let coverage = findings.coverage();
    assert!(
        coverage.undefined() * 20 <= coverage.complete(),
        "too few runs are defined: {coverage}"
    );
}

fn operations(module: &Module) -> impl Iterator<Item = Op> {
    let bodies = module.funcs().filter_map(|func| module.body(func));
    bodies.flat_map(|body| body.all_insts().map(|inst| body.op(inst)))
}

#[test]
fn generated_programs_are_valid_and_use_every_operation() {
    // All but `assert_virtual`, which would make a pass fail.
    let all = "neg not abs sqrt floor ceil trunc add sub mul div rem udiv urem and or xor shl shr ushr \
        eq ne lt le gt ge ult ule ugt uge convert uconvert bitcast select box unbox is_type new load store \
        load_element store_element has_layout set_layout freeze is_frozen keep_alive has_field add_field \
        remove_field load_global store_global load_raw store_raw put_stack get_stack kill_stack guard \
        guard_not guard_type guard_value guard_stack assume invalidation_point check_bounds checked call \
        call_closure call_indirect host catch jump branch switch return throw exit trap unreachable rely";
    let mut unseen: BTreeSet<&str> = all.split_whitespace().collect();
    for seed in 0..600 {
        let module = Generator::new().generate(seed);
        verify_module(&module).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        operations(&module).for_each(|op| _ = unseen.remove(op.name()));
    }
    assert!(unseen.is_empty(), "{unseen:?}");
}

#[test]
fn a_seed_gives_one_program_with_only_the_features_allowed() {
    let generator = Generator::new().without(Feature::Slots).without(Feature::Guards);
    for seed in 0..50 {
        let module = generator.generate(seed);
        assert_eq!(print(&module), print(&generator.generate(seed)));
        assert!(
            operations(&module)
                .all(|op| op.slot().is_none() && !matches!(op, Op::Guard(_) | Op::Exit))
        );
    }
}

/// Takes the first instruction of a kind out of each function.
struct Dropping(fn(Op) -> bool);

impl Pass for Dropping {
    fn name(&self) -> &'static str {
        "dropping"
    }

    fn run(&self, editor: &mut Editor<'_>, _: &mut Context) {
        let victim = editor.all_insts().find(|&inst| self.0(editor.op(inst)));
        victim.into_iter().for_each(|inst| editor.remove(inst));
    }
}

#[test]
fn a_wrong_pass_is_found_and_its_input_reduced() {
    let cases = [
        (Dropping(|op| matches!(op, Op::Store(_))), "miscompile"),
        (Dropping(|op| matches!(op, Op::PutStack(_))), "miscompile"),
        (Dropping(|op| matches!(op, Op::Guard(_))), "miscompile"),
        (Dropping(|op| matches!(op, Op::New(_))), "invalid IR"),
        (Dropping(|op| matches!(op, Op::Select) && panic!("on purpose")), "panic"),
    ];
    for (pass, kind) in cases {
        let fuzzer = Fuzzer::new().with_generator(Generator::new().with_size(12));
        let findings = fuzzer.with_pipeline(Pipeline::empty().then(pass)).run(0..300);
        let failure = findings.failures().first().expect("the fuzzer found nothing");
        assert!(failure.message().starts_with(kind), "{failure}");
        let reduced = parse(&failure.to_string()).unwrap();
        assert!(operations(&reduced).count() <= 8, "{failure}");
    }
}

#[test]
fn reduction_leaves_only_what_the_predicate_needs() {
    let freezes = |module: &Module| operations(module).any(|op| op == Op::Freeze);
    let module = (0..).map(|seed| Generator::new().generate(seed)).find(freezes).unwrap();
    let reduced = reduce(&module, freezes);
    assert_eq!(operations(&reduced).count(), 2, "{}", print(&reduced));
    assert_eq!(reduced.host_ops().len(), 0);
}
