//! A seeded slice of fuzzing.
//!
//! `UNHEAP_PASSES` names a pipeline to fuzz in place of all passes, and `UNHEAP_SEED` and
//! `UNHEAP_COUNT` say which programs and how many.

use std::collections::BTreeSet;

use unheap::fuzz::{Feature, Fuzzer, Generator, reduce};
use unheap::ir::{Editor, Module, Op, verify_module};
use unheap::passes::{Context, Optimizer, Options, Outcome, Pass, Pipeline, builtin_passes};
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
    assert_eq!(findings.coverage().undefined(), 0, "{findings}");
}

#[test]
fn the_summary_lists_every_transformation_even_if_it_never_fires() {
    let idle = Fuzzer::new().run(0..0);
    assert!(idle.to_string().contains("         0  merge_loops: loops_merged\n"), "{idle}");
    let listed: BTreeSet<_> = idle.remarks().map(|(pass, code, _)| (pass, code)).collect();
    let mut optimizer = Optimizer::new(Options::new().with_remarks(true));
    let mut fired = BTreeSet::new();
    let modules: Vec<_> = (0..60).map(|seed| Generator::new().generate(seed)).collect();
    for name in builtin_passes().passes().map(Pass::name) {
        for module in &modules {
            let reports =
                optimizer.run_module(&name.parse().unwrap(), &mut module.clone()).unwrap();
            let remarks = reports.iter().flat_map(|report| report.1.remarks());
            fired.extend(
                remarks
                    .filter(|remark| remark.outcome() == Outcome::Done)
                    .map(|remark| (name, remark.code())),
            );
        }
    }
    assert!(fired.is_subset(&listed), "not listed: {:?}", &fired - &listed);
    assert!(fired.len() * 4 >= listed.len() * 3, "never fired: {:?}", &listed - &fired);
}

fn operations(module: &Module) -> impl Iterator<Item = Op> {
    let bodies = module.funcs().filter_map(|func| module.body(func));
    bodies.flat_map(|body| body.all_insts().map(|inst| body.op(inst)))
}

#[test]
fn generated_programs_are_valid_and_use_every_operation() {
    let all = "neg not abs sqrt floor ceil trunc add sub mul div rem udiv urem and or xor shl shr ushr \
        eq ne lt le gt ge ult ule ugt uge convert uconvert bitcast select box unbox is_type new load store \
        load_element store_element has_layout set_layout freeze is_frozen keep_alive has_field add_field \
        remove_field load_global store_global load_raw store_raw put_stack get_stack kill_stack guard \
        guard_not guard_type guard_value guard_stack assume invalidation_point check_bounds checked call \
        call_closure call_indirect host catch jump branch switch return throw exit trap unreachable rely \
        assert_virtual";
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
