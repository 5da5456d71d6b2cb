//! A seeded slice of fuzzing.
//!
//! `UNHEAP_PASSES` names a pipeline to fuzz in place of all passes, and `UNHEAP_SEED` and
//! `UNHEAP_COUNT` say which programs and how many.

use std::collections::BTreeSet;

use unheap::fuzz::{Feature, Fuzzer, Generator, reduce};
use unheap::interp::Checker;
use unheap::ir::{Editor, Inst, Module, Op, verify_module};
use unheap::passes::{
    Context, Optimizer, Options, Outcome, Pass, Pipeline, Remark, builtin_passes,
};
use unheap::repro::Directives;
use unheap::text::{parse, parse_with_map, print};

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

/// The object engine has many rare paths, and a debug build checks each of its plans.
#[test]
fn the_passes_on_objects_keep_the_behaviour_of_more_programs() {
    let generator = Generator::new().without(Feature::Slots).without(Feature::RawMemory);
    for (passes, seeds) in
        [("scalar_replace", 0..700), ("materialize", 700..900), ("escape", 900..1000)]
    {
        let fuzzer =
            Fuzzer::new().with_generator(generator.clone()).with_pipeline(passes.parse().unwrap());
        if let Some(failure) = fuzzer.run(seeds).failures().first() {
            panic!("\n{failure}");
        }
    }
}

#[test]
fn no_limit_on_compile_time_is_met_by_an_ordinary_program() {
    let limits = [
        "over_budget",
        "gave_up",
        "too_complex",
        "too_costly",
        "hard_slots",
        "too_many_merges",
        "too_many_stores",
        "too_many_pending",
    ];
    let mut optimizer = Optimizer::new(Options::new().with_remarks(true).with_verify(false));
    for seed in 0..200 {
        let reports = optimizer
            .run_module(&Pipeline::default(), &mut Generator::new().generate(seed))
            .unwrap();
        let mut remarks = reports.iter().flat_map(|report| report.1.remarks());
        assert_eq!(remarks.find(|remark| limits.contains(&remark.code())), None, "seed {seed}");
    }
}

#[test]
fn the_summary_lists_every_transformation_even_if_it_never_fires() {
    let idle = Fuzzer::new().run(0..0);
    assert!(idle.to_string().contains("         0  merge_loops: loops_merged\n"), "{idle}");
    let listed: BTreeSet<_> = idle.remarks().map(|(pass, code, _)| (pass, code)).collect();
    let mut optimizer = Optimizer::new(Options::new().with_remarks(true).with_new_functions(true));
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
        load_element store_element fill copy has_layout set_layout freeze is_frozen keep_alive has_field add_field \
        remove_field load_global store_global load_raw store_raw put_stack get_stack kill_stack guard \
        guard_not guard_type guard_value guard_stack assume invalidation_point check_bounds checked call \
        call_closure call_indirect host catch jump branch switch return throw exit trap unreachable rely \
        assert_virtual profile";
    let mut unseen: BTreeSet<&str> = all.split_whitespace().collect();
    for seed in 0..600 {
        let module = Generator::new().generate(seed);
        verify_module(&module).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        operations(&module).for_each(|op| _ = unseen.remove(op.name()));
    }
    assert!(unseen.is_empty(), "{unseen:?}");
}

#[test]
fn some_generated_programs_make_tail_calls() {
    for counts in [false, true] {
        let generator = Generator::new().with_counts(counts);
        let found = (0..200).filter(|&seed| print(&generator.generate(seed)).contains("tail call"));
        assert_eq!(found.take(10).count(), 10);
    }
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

/// A pass that does this to each function.
struct Wrong(fn(&mut Editor<'_>, &mut Context));

impl Pass for Wrong {
    fn name(&self) -> &'static str {
        "wrong"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        self.0(editor, context);
    }
}

fn insts_where(editor: &Editor<'_>, wanted: fn(Op) -> bool) -> Vec<Inst> {
    editor.all_insts().filter(|&inst| wanted(editor.op(inst))).collect()
}

/// Runs a wrong pass on a module, and returns what the checker says.
fn mismatch_of(pass: Wrong, source: &str) -> String {
    let before = parse(source).unwrap();
    let mut after = before.clone();
    Optimizer::default().run_module(&Pipeline::empty().then(pass), &mut after).unwrap();
    Checker::new().check(&before, &after).expect_err("the checker let it through").to_string()
}

#[test]
fn a_pass_that_takes_a_slot_to_outlast_what_may_write_it_is_caught() {
    // It takes a second store of the same value to be redundant, whatever has happened in between.
    let drop_repeated_store = || {
        Wrong(|editor, _| {
            let stores = insts_where(editor, |op| matches!(op, Op::PutStack(_)));
            let kills = insts_where(editor, |op| matches!(op, Op::KillStack(_)));
            stores.into_iter().skip(1).chain(kills).for_each(|inst| editor.remove(inst));
        })
    };
    let program = |between: &str| {
        format!(
            "unheap 1\nhost scribble() only slots(may_write [s0])\nfunc @g() {{\nreturn\n}}
             func @f() -> i64 format i64 {{
               put_stack s0 0\n{between}\nput_stack s0 0\n%x = get_stack s0 i64\nreturn %x
             }}"
        )
    };
    let written = mismatch_of(drop_repeated_store(), &program("kill_stack s0\nhost scribble()"));
    assert!(written.contains("the runs end differently"), "{written}");
    let called = mismatch_of(drop_repeated_store(), &program("call @g() base s0"));
    assert!(called.contains("slot 0 is dead"), "{called}");
}

#[test]
fn a_wrong_escape_verdict_is_caught() {
    let right = Fuzzer::new().with_pipeline("escape".parse().unwrap()).run(0..100);
    assert!(right.failures().is_empty() && right.escape_coverage().complete() > 100, "{right}");
    // It overlooks every way to escape but for one kind of direct use.
    let wrong = Wrong(|editor, context| {
        let stores = insts_where(editor, |op| matches!(op, Op::StoreGlobal(_) | Op::Return));
        for site in insts_where(editor, |op| matches!(op, Op::New(_))) {
            let object = editor.result(site).unwrap();
            if !stores.iter().any(|&store| editor.args(store).contains(&object)) {
                context.remark(|| Remark::new(Outcome::Found, "never_escapes", site, "it stays"));
            }
        }
    });
    let fuzzer = Fuzzer::new().with_generator(Generator::new().with_size(12));
    let findings = fuzzer.with_pipeline(Pipeline::empty().then(wrong)).run(0..100);
    let failure = findings.failures().first().expect("the fuzzer found nothing");
    assert!(failure.message().starts_with("wrong escape verdict"), "{failure}");
}

#[test]
fn host_operations_are_folded_and_a_failure_says_so() {
    let right = Fuzzer::new().with_pipeline("simplify".parse().unwrap()).run(0..100);
    assert!(right.failures().is_empty(), "{right}");
    assert!(right.remarks().any(|(_, code, count)| code == "host_folded" && count > 5), "{right}");

    // It spoils the quotient and remainder that the fold of `divide` emits side by side.
    let wrong = || {
        Wrong(|editor, _| {
            for inst in insts_where(editor, |op| op.name() == "udiv") {
                let next = editor.next_inst(inst).unwrap();
                if editor.op(next).name() == "urem" && editor.args(next) == editor.args(inst) {
                    let dividend = editor.args(inst)[0];
                    editor.fold(inst, &[dividend]);
                }
            }
        })
    };
    let pipeline = || "simplify".parse::<Pipeline>().unwrap().then(wrong());
    let generator = Generator::new().with_size(40).without(Feature::Guards);
    let fuzzer = Fuzzer::new().with_generator(generator).with_pipeline(pipeline());
    // An input that other passes have prepared may hold the fold's result already.
    let failures = (0..2000).flat_map(|seed| fuzzer.run(seed..seed + 1).failures().to_vec());
    let file = failures.map(|it| it.to_string()).find(|file| file.contains("host divide"));
    let file = file.expect("the fuzzer found nothing");
    let (before, map) = parse_with_map(&file).unwrap();
    let (directives, mut after) = (Directives::parse(&before, &map).unwrap(), before.clone());
    assert!(directives.intrinsics(), "{file}");
    directives.optimize(&mut Optimizer::default(), &pipeline(), &mut after, |_, _, _| {}).unwrap();
    let checker = Checker::new().with_scenario(directives.scenario());
    assert!(checker.check(&before, &after).is_err(), "{file}");
}

#[test]
fn reduction_leaves_only_what_the_predicate_needs() {
    let freezes = |module: &Module| operations(module).any(|op| op == Op::Freeze);
    let module = (0..).map(|seed| Generator::new().generate(seed)).find(freezes).unwrap();
    let reduced = reduce(&module, freezes);
    assert_eq!(operations(&reduced).count(), 2, "{}", print(&reduced));
    assert_eq!(reduced.host_ops().len(), 0);
}
