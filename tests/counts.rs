//! Reference counts: what the checker catches, what the manager does, and how few counts are placed.

#[path = "../benches/counts/measure.rs"]
#[allow(dead_code)]
mod measure;

use unheap::fuzz::{Fuzzer, Generator};
use unheap::interp::{Checker, Conduct, FaultKind, Scenario, Stop, run};
use unheap::ir::{Editor, Func, Module, Op, TagSet, Type};
use unheap::passes::{Cancellation, Optimizer, Options, Pipeline};
use unheap::text::{parse, print};

const DECLARATIONS: &str = "unheap 1
tag int: i64
layout Node counted { next: ref }
layout File destructor { fd: i64 }
host log(i64) only writes [io]
host is_shared(ref<File> shallow reads_count) -> bool pure
";

fn module(functions: &str) -> Module {
    parse(&format!("{DECLARATIONS}{functions}")).unwrap_or_else(|error| panic!("{error}"))
}

fn optimized(module: &Module, passes: &str, options: Options) -> Module {
    let mut module = module.clone();
    Optimizer::new(options).run_module(&passes.parse().unwrap(), &mut module).unwrap();
    module
}

fn count_operations(module: &Module, func: Func, scenario: &Scenario) -> u64 {
    let counters = run(module, func, scenario).unwrap().counters();
    counters.retains() + counters.releases()
}

#[test]
fn passes_keep_the_counts_of_generated_programs() {
    let generator = Generator::new().with_counts(true).with_size(40);
    let findings = Fuzzer::new().with_generator(generator).run(0..300);
    if let Some(failure) = findings.failures().first() {
        panic!("\n{failure}");
    }
    assert_eq!(findings.coverage().undefined(), 0, "{findings}");
    let placed =
        findings.remarks().find(|remark| (remark.0, remark.1) == ("insert_counts", "placed"));
    assert!(placed.is_some_and(|remark| remark.2 > 100), "{findings}");
}

/// A count operation matters if it ever runs on a counted value. To see that without the ledger, a
/// `rely` on the value not being counted takes its place, and fails.
#[test]
fn dropping_any_retain_or_release_that_runs_is_caught() {
    let (generator, mut caught) = (Generator::new().with_counts(true).with_size(24), [0; 2]);
    for seed in 0..160 {
        let plain = generator.generate(seed);
        let counted = optimized(&plain, "inline,scalar_replace,insert_counts", Options::new());
        let (main, scenario) = (
            plain.find_func("main").unwrap(),
            Scenario::new().with_seed(seed).with_conduct(Conduct::Hostile),
        );
        // A trap owes nothing, nor does an exit through a call without a frame state.
        let stop = run(&counted, main, &scenario).unwrap().stop();
        let ends_cleanly = matches!(stop, Stop::Returned | Stop::Threw(_));
        let uncounted: TagSet =
            plain.tags().filter(|&tag| !plain.counted_tags().contains(tag)).collect();
        for func in counted.funcs().filter(|&func| ends_cleanly && counted.body(func).is_some()) {
            let body = counted.body(func).unwrap();
            for victim in
                body.all_insts().filter(|&it| matches!(body.op(it), Op::Retain | Op::Release))
            {
                let edited = |edit: &dyn Fn(&mut Editor<'_>)| {
                    let (mut module, mut body) = (counted.clone(), body.clone());
                    edit(&mut Editor::new(&mut body, &counted));
                    module.define(body).map(|_| module)
                };
                let value = body.args(victim)[0];
                let ty = Type::of(body.repr(value)).with_tags(uncounted);
                let Ok(probed) = edited(&|editor| editor.rewrite(victim, Op::Rely(ty), &[value]))
                else {
                    continue;
                };
                if run(&probed, main, &scenario).is_ok() {
                    continue;
                }
                let wrong = edited(&|editor| editor.remove(victim)).unwrap();
                let fault = run(&wrong, main, &scenario).err().map(|fault| fault.kind());
                assert_eq!(fault, Some(FaultKind::Miscounted), "seed {seed}: {victim} of {func}");
                caught[usize::from(body.op(victim) == Op::Release)] += 1;
            }
        }
    }
    assert!(caught.iter().all(|&count| count >= 20), "{caught:?}");
}

#[test]
fn faults_in_a_hosts_own_counting_are_named() {
    let cases = [
        ("%n = new Node\n return", "leak"),
        ("%n = new Node\n release %n\n release %n\n return", "double free"),
        ("release %p\n return", "double free"),
        ("%n = new Node\n release %n\n %next = load Node.next %n\n return", "early free"),
        ("%n = new Node\n guard %ok before 1(%n)\n release %n\n return", "leak"),
        ("guard %ok before 1(%p) owns [%p]\n return", "double free"),
        ("%n = new Node\n put_stack s0 %n\n put_stack s0 0\n return", "leak"),
        ("%n = new Node\n store Node.next %p, %n\n return", "leak"),
        ("%f = new File\n host log(1)\n release %f\n return", "destructor is out of order"),
        (
            "%a = new File\n %b = new File\n keep_alive %a\n keep_alive %b
             release %b\n release %a\n return",
            "dies before",
        ),
        (
            "%f = new File\n retain %f\n %s = host is_shared(%f)\n release %f\n return",
            "finds its object shared",
        ),
    ];
    for (body, expected) in cases {
        let own = module(&format!("func @f(%p: ref<Node>, %ok: bool) counted {{\n{body}\n}}"));
        // The passes place counts afresh, and must not hide the fault.
        let after = optimized(&own, "default", Options::new());
        let mismatch = Checker::new().check(&own, &after).expect_err(body).to_string();
        assert!(
            mismatch.contains("its own counts") && mismatch.contains(expected),
            "{body}: {mismatch}"
        );
    }
}

const RIGHT_BY_HAND: &str = "func @f(%p: ref<Node>, %ok: bool) counted {
  %n = new Node
  guard %ok before 1(%p, %n) owns [%n]
  %old = load Node.next %p
  store Node.next %p, %n
  release %old
  return
}";

#[test]
fn a_function_that_comes_counted_leaves_counted() {
    let own = module(RIGHT_BY_HAND);
    assert_eq!(print(&optimized(&own, "insert_counts", Options::new())), print(&own));
    for passes in ["dce", "scalar_replace", "default", "insert_counts,scalar_replace"] {
        let after = optimized(&own, passes, Options::new());
        assert!(after.body(after.find_func("f").unwrap()).unwrap().is_counted(), "{passes}");
        assert_eq!(Checker::new().check(&own, &after).unwrap().complete(), 24, "{passes}");
    }
    let leaking = module(&RIGHT_BY_HAND.replace(" owns [%n]", ""));
    let scenario = Scenario::new().with_arg(1, false);
    let fault = run(&leaking, leaking.find_func("f").unwrap(), &scenario).unwrap_err();
    assert_eq!(fault.kind(), FaultKind::Miscounted);
}

#[test]
fn without_budget_fuel_or_time_counting_is_naive() {
    let plain = module(
        "func @f(%p: ref<Node>) -> bool {
           %next = load Node.next %p
           %ended = eq %next, null
           return %ended
         }",
    );
    let (func, cancellation) = (plain.find_func("f").unwrap(), Cancellation::new());
    let cost = |module: &Module| count_operations(module, func, &Scenario::new());
    assert_eq!((cost(&plain), cost(&optimized(&plain, "insert_counts", Options::new()))), (4, 0));
    cancellation.cancel();
    let options = Options::new;
    for options in [
        options().with_fuel(0),
        options().with_budget(0),
        options().with_cancellation(cancellation),
    ] {
        let after = optimized(&plain, "default", options);
        assert!(after.body(func).unwrap().is_counted());
        assert_eq!(cost(&after), 4);
    }
}

#[test]
fn a_callee_that_was_counted_earlier_is_inlined_without_its_counts() {
    let text = "unheap 1
        layout Pair counted { first: ref }
        host look() only writes [io] throws
        func @wrap(%p: ref) -> ref<Pair> {
          %pair = new Pair
          store Pair.first %pair, %p
          host look()
          return %pair
        }
        func @f(%p: ref) -> bool {
          %pair = call @wrap(%p)
          %first = load Pair.first %pair
          %is_null = eq %first, null
          return %is_null
        }";
    let plain = parse(text).unwrap();
    let mut counted = plain.clone();
    for func in plain.funcs() {
        let mut body = counted.take_body(func).unwrap();
        Optimizer::default().run(&Pipeline::default(), &counted, &mut body).unwrap();
        counted.define(body).unwrap();
    }
    Checker::new().check(&plain, &counted).unwrap();
    let counters =
        run(&counted, plain.find_func("f").unwrap(), &Scenario::new()).unwrap().counters();
    assert_eq!((counters.allocations(), counters.retains(), counters.releases()), (0, 0, 0));
}

const WEAK: &str = "layout Child counted { parent: ref<File> weak }
func @f() -> (bool, bool) MARK {
  %child = new Child
  %file = new File
  store_weak Child.parent %child, %file
  EARLY
  %first = load_weak Child.parent %child
  %was_alive = ne %first, null
  LATE
  %second = load_weak Child.parent %child
  %is_alive = ne %second, null
  END
  return %was_alive, %is_alive
}";

fn weak(parts: [&str; 4]) -> Module {
    let named = ["MARK", "EARLY", "LATE", "END"].into_iter().zip(parts);
    module(&named.fold(WEAK.to_owned(), |text, (name, part)| text.replace(name, part)))
}

#[test]
fn a_weak_field_is_null_from_the_last_use_of_its_object_even_if_that_is_removed() {
    let plain = weak(["", "", "%unused = load File.fd %file", ""]);
    let (func, after) =
        (plain.find_func("f").unwrap(), optimized(&plain, "default", Options::new()));
    for module in [&plain, &after] {
        assert_eq!(
            run(module, func, &Scenario::new()).unwrap().results(),
            [true.into(), false.into()]
        );
    }
    Checker::new().check(&plain, &after).unwrap();
}

#[test]
fn the_checker_sees_a_release_that_crosses_a_weak_load() {
    let plain = weak(["", "", "keep_alive %file", ""]);
    let (file, first, end) =
        ("release %file", "release %first", "release %second\n release %child");
    let right = weak(["counted", "", &format!("{first}\n keep_alive %file\n {file}"), end]);
    Checker::new().check(&plain, &right).unwrap();
    let early = weak(["counted", file, first, end]);
    let late = weak(["counted", "", first, &format!("{file}\n {end}")]);
    let leaking = weak(["counted", "", file, end]);
    for wrong in [early, late, leaking] {
        assert!(Checker::new().check(&plain, &wrong).is_err(), "{}", print(&wrong));
    }
}

#[test]
fn counted_kernels_allocate_nothing_and_their_loops_count_nothing() {
    let text = include_str!("files/scalar_replace/kernels.uir");
    let plain = parse(&text.replace("unheap 1\n", "unheap 1\ntag object counted\n")).unwrap();
    assert!(plain.layouts().all(|layout| plain.layout(layout).is_counted()));
    let counted = optimized(&plain, "default", Options::new());
    let kernels = text.lines().filter_map(|line| line.strip_prefix(";; run: @")?.split_once('('));
    let kernels: Vec<&str> = kernels.map(|kernel| kernel.0).collect();
    assert_eq!(kernels.len(), 19);
    for name in kernels {
        let (func, scenario) =
            (plain.find_func(name).unwrap(), Scenario::new().with_arg(0, 100i64));
        let (before, after) =
            (run(&plain, func, &scenario).unwrap(), run(&counted, func, &scenario).unwrap());
        assert_eq!(before.results(), after.results(), "{name}");
        // One trip takes the cold path, which makes an object and releases the one that it replaces.
        let expected = u64::from(name == "cold_escape");
        let found = (after.counters().allocations(), count_operations(&counted, func, &scenario));
        assert_eq!(found, (expected, expected), "{name}");
    }
}

#[test]
fn programs_whose_objects_escape_count_under_three_tenths_as_often_as_naively() {
    let rows = measure::measure(200);
    assert!(rows.iter().all(|row| row.allocations >= 20));
    let (placed, naive) =
        rows.iter().fold((0, 0), |sums, row| (sums.0 + row.placed, sums.1 + row.naive));
    assert!(10 * placed < 3 * naive, "{placed} of {naive}");
}

#[test]
fn declarations_that_cannot_be_counted_are_refused() {
    let cases = [
        ("tag big: i64 counted", "payload must be `ref`"),
        ("layout A\nlayout B counted", "its layout `A` is not"),
        ("layout A counted { other: ref = &a }\noutside a: ref<A>", "cannot be a counted object"),
        ("layout A watched no_identity", "needs identity"),
        ("layout A counted\nhost f(ref<A> reads_count)", "must name a watched layout"),
        ("layout A counted { up: ref<A> weak }", "must name a watched layout"),
        ("layout A { up: any weak }", "a mutable `ref` that starts as null"),
        ("layout A { up: ref weak immutable }", "a mutable `ref` that starts as null"),
        ("layout A { up: [ref] weak }", "cannot be weak"),
        ("layout A no_identity { up: ref weak }", "must have identity"),
        (
            "layout A { up: ref weak }\nfunc @f(%a: ref) {\n %x = load A.up %a\n return\n}",
            "owns what it holds",
        ),
        (
            "layout A { up: ref }\nfunc @f(%a: ref) {\n store_weak A.up %a, %a\n return\n}",
            "a weak field",
        ),
        ("tag t: (i64, ref)", "second word"),
        ("tag t: i64 opaque", "payload must be `ref`"),
        ("tag t: ref opaque\nlayout A tag t", "cannot be opaque"),
        ("tag t: ref opaque\nfunc @f(%a: any) {\n %x = unbox t %a\n return\n}", "nothing to unbox"),
        ("tag t: (i64, i64)\nfunc @f() {\n %x = box t 1\n return\n}", "use `box_pair`"),
        ("tag t: i64\nfunc @f(%a: any) {\n %x = unbox_second t %a\n return\n}", "is no pair"),
        (
            "tag t: (i64, f64)\nfunc @f() {\n exit before 1($p) where [$p = box_pair t (1, 2)]\n}",
            "f64",
        ),
        ("host f(i64 owned)", "must be a `ref` or an `any`"),
        ("host f(ref read) -> ref borrowed 0", "`returned`"),
        ("func @f(ref owned) -> ref borrowed 0", "parameter that is borrowed"),
        ("func @f(ref owned)\nfunc @g() -> ptr {\n return @f\n}", "address of `f` is taken"),
        ("func @f(%x: any) {\n retain %x\n return\n}", "marked `counted`"),
        ("func @f(%x: any) {\n exit before 1 owns [%x]\n}", "marked `counted`"),
        ("func @f(%x: any) counted {\n exit before 1 owns [..1]\n}", "has only 0 entries"),
        ("func @f(%x: i64) counted {\n exit before 1 owns [%x]\n}", "not i64"),
        (
            "func @f(%x: any) counted {\n guard true before 1 owns [%x, %x]\n exit before 2 owns [..1, %x]\n}",
            "only the whole",
        ),
        (
            "layout A counted\nhost g()\nfunc @f() counted {\n host g() to a unwind b\na:\n return\nb:\n return\n}",
            "one `catch`",
        ),
    ];
    for (text, expected) in cases {
        let error = parse(&format!("unheap 1\n{text}\n")).expect_err(text).to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn long_lists_of_owned_references_are_shared_in_the_text() {
    let lines = |line: fn(usize) -> String| (0..60).map(line).collect::<String>();
    let made = lines(|i| format!("%n{i} = new Node\n guard %ok before {i}\n"));
    let dropped = lines(|i| format!("keep_alive %n{}\n guard %ok before {i}\n", (i * 7) % 60));
    let plain = module(&format!("func @f(%ok: bool) {{\n{made}{dropped} return\n}}"));
    let text = print(&optimized(&plain, "insert_counts", Options::new()));
    assert!(text.contains("owns [..59, %n59]"), "{text}");
    let read = parse(&text).unwrap();
    assert_eq!(print(&read), text);
    assert_eq!(Checker::new().check(&plain, &read).unwrap().complete(), 24);
}
