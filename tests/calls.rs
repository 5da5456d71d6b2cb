//! Summaries, inlining, splitting and frame-local marks through the API: what file tests cannot reach.

use std::fmt::Write;

use unheap::analysis::{Cfg, Loops, Summaries};
use unheap::dataflow::Order;
use unheap::fuzz::Fuzzer;
use unheap::interp::{Checker, Scenario, run};
use unheap::ir::{
    ArgUse, Const, Editor, Field, Func, Function, Inst, Layout, Module, Op, Tag, Value, verify,
};
use unheap::passes::{
    CallSite, Inline, InlineError, Optimizer, Options, Pipeline, PruneCalls, Report, inline_call,
};
use unheap::recover::{Rebuild, Recovery, Tables};
use unheap::text;

/// A whole function may stand on one line, with `;` between its instructions.
fn parse(source: &str) -> Module {
    let spread = |line: &str| match line.contains("func @") {
        true => line.replace("{ ", "{\n").replace(" }", "\n}").replace(';', "\n") + "\n",
        false => format!("{line}\n"),
    };
    text::parse(&format!("unheap 1\n{}", source.lines().map(spread).collect::<String>())).unwrap()
}

fn func(module: &Module, name: &str) -> Func {
    module.find_func(name).unwrap()
}

fn calls(function: &Function) -> Vec<Inst> {
    function.all_insts().filter(|&inst| function.op(inst).is_call()).collect()
}

fn always() -> Inline {
    Inline::new().with_policy(|_: &CallSite<'_>| true)
}

/// The codes of the remarks on `main`, which alone is optimized and must behave as before.
fn inline_main(module: &Module, pass: Inline) -> Vec<&'static str> {
    let mut main = module.body(func(module, "main")).unwrap().clone();
    let mut optimizer = Optimizer::new(Options::new().with_verify(true).with_remarks(true));
    let report = optimizer.run(&Pipeline::empty().then(pass), module, &mut main).unwrap();
    let mut after = module.clone();
    after.define(main).unwrap();
    assert!(Checker::new().with_runs(4).check(module, &after).unwrap().complete() > 0);
    report.remarks().map(|remark| remark.code()).collect()
}

const NESTED: &str = "
    host tick() only writes [io]
    func @inner() { host tick(); return }
    func @middle() { call @inner(); return }
    func @main() { call @middle(); return }";

#[test]
fn a_host_can_replace_the_policy() {
    let module = parse(NESTED);
    assert_eq!(inline_main(&module, Inline::new()), ["not_worthwhile"]);
    assert_eq!(inline_main(&module, always()), ["inlined", "inlined"]);
    let outermost = Inline::new().with_policy(|site: &CallSite<'_>| site.depth() == 0);
    assert_eq!(inline_main(&module, outermost), ["inlined", "not_worthwhile"]);
}

#[test]
fn budgets_bind_any_policy() {
    let module = parse(NESTED);
    assert_eq!(inline_main(&module, always().with_max_callee_size(1)), ["too_large"]);
    assert_eq!(inline_main(&module, always().with_max_depth(1)), ["inlined", "too_deep"]);
    assert_eq!(inline_main(&module, always().with_max_growth_percent(0)), ["no_room"]);
}

#[test]
fn recursion_is_unrolled_as_often_as_allowed() {
    let module = parse(
        "func @main(%go: bool) {
           branch %go, again, done
         again:
           call @main(false)
           return
         done:
           return
         }",
    );
    for times in 0..4 {
        let expected = [vec!["inlined"; times], vec!["recursive"]].concat();
        assert_eq!(inline_main(&module, always().with_max_recursion(times)), expected);
    }
}

#[test]
fn a_closure_that_calls_itself_twice_stops_at_the_growth_budget() {
    let module = parse(
        "layout Fn { code: code }
         func @twice(%self: ref<Fn>, %go: bool) {
           branch %go, again, done
         again:
           call_closure Fn.code(%self, false)
           call_closure Fn.code(%self, false)
           return
         done:
           return
         }
         func @main(%go: bool) {
           %f = new Fn @twice
           call_closure Fn.code(%f, %go)
           return
         }",
    );
    let codes = inline_main(&module, Inline::new());
    assert_eq!(codes.iter().filter(|&&code| code == "inlined").count(), 1000 / 5);
    assert_eq!(codes.last(), Some(&"no_room"));
}

#[test]
fn the_hottest_call_gets_the_last_room() {
    let module = parse(
        "host tick() only writes [io]
         func @cold() { host tick(); host tick(); return }
         func @hot() { host tick(); host tick(); return }
         func @main(%again: bool) {
           call @cold()
           jump loop
         loop:
           call @hot()
           branch %again, loop, done
         done:
           return
         }",
    );
    let mut main = module.body(func(&module, "main")).unwrap().clone();
    let pipeline = Pipeline::empty().then(always().with_max_growth_percent(1));
    Optimizer::default().run(&pipeline, &module, &mut main).unwrap();
    let printed = text::print_body(&module, &main);
    assert!(printed.contains("@cold") && !printed.contains("@hot"), "{printed}");
}

#[test]
fn a_host_can_inline_one_site() {
    let module = parse(
        "host tick() only writes [io]
         func @elsewhere()
         func @guards(%c: bool) { guard %c before 1; return }
         func @main(%c: bool, %code: ptr) {
           host tick()
           call @elsewhere()
           call_indirect(%code)
           call @guards(%c)
           call_indirect(@guards, %c) after 2
           return
         }",
    );
    let mut main = module.body(func(&module, "main")).unwrap().clone();
    let sites = [calls(&main), vec![Inst::from_index(1000)]].concat();
    let mut editor = Editor::new(&mut main, &module);
    let outcomes: Vec<_> = sites.iter().map(|&call| inline_call(&mut editor, call).err()).collect();
    editor.finish().unwrap();
    use InlineError::{NoBody, NoFrameState, NotACall, UnknownCallee};
    let refused = [NotACall, NoBody, UnknownCallee, NoFrameState].map(Some);
    assert_eq!(outcomes, [&refused[..], &[None, Some(NotACall)]].concat());
    verify(&module, &main).unwrap();
    let guard = main.all_insts().find(|&inst| main.op(inst).is_guard()).unwrap();
    let frames = main.frames(main.state_of(guard).unwrap());
    assert_eq!(frames.map(|frame| main.frame(frame).token()).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn a_region_is_summarized_as_a_function_of_its_inputs() {
    let module = parse(
        "layout Box { value: i64 }
         global kept: ref
         func @main(%outer: ref<Box>, %n: i64) {
           %before = load Box.value %outer
           jump region(%n)
         region(%m: i64):
           %pure = add %before, %m
           %loaded = load Box.value %outer
           %made = new Box
           store Box.value %made, %pure
           jump after
         after:
           store_global kept %outer
           return
         }",
    );
    let main = module.body(func(&module, "main")).unwrap();
    let blocks = main.blocks().filter(|&block| main.block_name(block) == Some("region"));
    let region = Summaries::new().region(&module, main, blocks);
    let names = |values: &[Value]| {
        values.iter().map(|&it| main.value_name(it).unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(names(region.inputs()), ["m", "before", "outer"]);
    assert_eq!(names(region.created_values()), ["pure", "loaded", "made"]);
    assert_eq!(names(region.created_objects()), ["made"]);
    assert_eq!(names(region.temporal_values()), ["loaded"]);
    assert_eq!(region.summary().param(2).deep(), ArgUse::READ);
    assert!(!region.summary().has_effects());
}

#[test]
fn an_optimizer_takes_no_summary_from_one_module_to_the_next() {
    let caller = "func @main() { call @callee(); return }";
    let idle = parse(&format!("func @callee() {{ return }}\n{caller}"));
    let trapping = parse(&format!("func @callee() {{ trap }}\n{caller}"));
    let (mut optimizer, pipeline) =
        (Optimizer::default(), Pipeline::empty().then(PruneCalls::new()));
    for (module, calls_left) in [(&idle, 0), (&trapping, 1)] {
        let mut main = module.body(func(module, "main")).unwrap().clone();
        optimizer.run(&pipeline, module, &mut main).unwrap();
        assert_eq!(calls(&main).len(), calls_left);
    }
}

#[test]
fn a_host_can_keep_summaries_between_runs() {
    let mut module = parse("func @callee() { return }\nfunc @main() { call @callee(); return }");
    let (callee, main) =
        (func(&module, "callee"), module.take_body(func(&module, "main")).unwrap());
    let (mut summaries, pipeline) = (Summaries::new(), Pipeline::empty().then(PruneCalls::new()));
    let calls_left = |module: &Module, summaries: &mut Summaries| {
        let mut main = main.clone();
        Optimizer::default().run_with_summaries(&pipeline, module, &mut main, summaries).unwrap();
        calls(&main).len()
    };
    assert_eq!(calls_left(&module, &mut summaries), 0);
    module.take_body(callee);
    assert_eq!(calls_left(&module, &mut summaries), 0);
    summaries.forget(callee);
    assert_eq!(calls_left(&module, &mut summaries), 1);
}

#[test]
fn a_module_is_optimized_callees_first() {
    let mut module = parse(
        "func @top() { call @middle(); return }
         func @bottom() { return }
         func @middle() { %f = add @bottom, 0; return }",
    );
    let reports = Optimizer::default().run_module(&Pipeline::empty(), &mut module).unwrap();
    let order: Vec<_> = reports.iter().map(|report| module.func(report.0).name()).collect();
    assert_eq!(order, ["bottom", "middle", "top"]);
}

#[test]
fn a_long_chain_and_a_long_ring_of_calls_need_no_deep_stack() {
    const COUNT: usize = 3000;
    for last in ["", "call @f0(%read, %kept)"] {
        let mut source = String::from("layout Box { value: i64 }\nglobal kept: ref\n");
        let signature = "(%read: ref<Box>, %kept: ref)";
        for index in 0..COUNT {
            writeln!(
                source,
                "func @f{index}{signature} {{ call @f{}(%read, %kept); return }}",
                index + 1
            )
            .unwrap();
        }
        let uses = "%value = load Box.value %read; store_global kept %kept";
        writeln!(source, "func @f{COUNT}{signature} {{ {uses}; {last}; return }}").unwrap();
        let module = parse(&source);
        let small_stack = std::thread::Builder::new().stack_size(256 << 10);
        let summaries = std::thread::scope(|scope| {
            small_stack
                .spawn_scoped(scope, || Summaries::of_module(&module))
                .unwrap()
                .join()
                .unwrap()
        });
        let first = summaries.of(func(&module, "f0"));
        assert_eq!(
            [first.param(0).deep(), first.param(1).deep()],
            [ArgUse::READ, ArgUse::CAPTURED]
        );
        assert_eq!(first.may_diverge(), !last.is_empty());
    }
}

#[test]
fn past_the_limits_a_summary_still_claims_enough() {
    let list = |count: usize, item: &dyn Fn(usize) -> String| {
        (0..count).map(item).collect::<Vec<_>>().join(", ")
    };
    let (params, rotated) =
        (list(50, &|i| format!("%p{i}: ref")), list(50, &|i| format!("%q{}", (i + 1) % 50)));
    let (args, loop_params) =
        (list(50, &|i| format!("%p{i}")), list(50, &|i| format!("%q{i}: ref")));
    let wrappers: String = (0..200).map(|i| format!("%w{i} = new Holder %p{};", i % 2)).collect();
    let module = parse(&format!(
        "layout Holder {{ item: ref immutable }}
         global kept: ref
         func @wide({params}) {{ store_global kept %p49; return }}
         func @rotates({params}) {{
           jump loop({args})
         loop({loop_params}):
           store_global kept %q0
           jump loop({rotated})
         }}
         func @crowded(%p0: ref, %p1: ref) {{ {wrappers} store_global kept %w199; return }}"
    ));
    let summaries = Summaries::of_module(&module);
    let usage = |name, position| summaries.of(func(&module, name)).param(position).deep();
    assert_eq!([usage("wide", 0), usage("wide", 49)], [ArgUse::NONE, ArgUse::CAPTURED]);
    assert!((0..50).all(|position| usage("rotates", position) == ArgUse::CAPTURED));
    assert_eq!(usage("crowded", 1), ArgUse::CAPTURED);
}

#[test]
fn inlining_many_calls_in_one_block_takes_linear_work() {
    let work = |count: usize| {
        let mut module = parse(&format!(
            "layout Box {{ value: i64 }}
             func @set(%b: ref<Box>) {{ store Box.value %b, 1; return }}
             func @main() {{ %b = new Box; {} return }}",
            "call @set(%b);".repeat(count)
        ));
        let reports =
            Optimizer::default().run_module(&"inline".parse().unwrap(), &mut module).unwrap();
        assert_eq!(calls(module.body(func(&module, "main")).unwrap()), []);
        reports.iter().flat_map(|report| report.1.passes()).map(|pass| pass.work()).sum::<u64>()
    };
    assert!(work(5000) <= 11 * work(500));
}

#[test]
fn a_chain_of_iterators_becomes_one_loop_with_no_allocation_and_no_call() {
    let mut module = text::parse(include_str!("files/inline/iterators.uir")).unwrap();
    Optimizer::default().run_module(&Pipeline::default(), &mut module).unwrap();
    let main = module.body(func(&module, "main")).unwrap();
    let cfg = Cfg::new(main);
    assert_eq!(Loops::new(&cfg, &Order::new(&cfg)).len(), 1);
    assert!(!main.all_insts().any(|inst| matches!(main.op(inst), Op::New(_))));
    assert_eq!(calls(main), []);
}

#[test]
fn a_summary_that_claims_too_little_fails_the_checker() {
    let with_callee = |callee: &str| {
        parse(&format!(
            "layout Box {{ value: i64 }}
             host reads(ref read) only reads [Box.value]
             host writes(ref written) only writes [Box.value]
             {callee}
             func @main() -> i64 {{ %b = new Box; call @callee(%b); %v = load Box.value %b; return %v }}"
        ))
    };
    let real = with_callee("func @callee(%b: ref) { store Box.value %b, 1; return }");
    for (claim, is_true) in [("reads", false), ("writes", true)] {
        let mut summaries =
            Summaries::of_module(&with_callee(&format!("func @callee(ref) like {claim}")));
        let (mut main, mut after) = (real.body(func(&real, "main")).unwrap().clone(), real.clone());
        let pipeline = "scalar_replace".parse().unwrap();
        Optimizer::default()
            .run_with_summaries(&pipeline, &real, &mut main, &mut summaries)
            .unwrap();
        after.define(main).unwrap();
        assert_eq!(Checker::new().check(&real, &after).is_ok(), is_true, "{claim}");
    }
}

/// The default policy leaves most generated calls alone. `UNHEAP_COUNT` says how many programs.
#[test]
fn inlining_every_call_keeps_the_behaviour_of_generated_programs() {
    let count = std::env::var("UNHEAP_COUNT").map_or(60, |count| count.parse().unwrap());
    let inline = Pipeline::empty().then(always());
    let after_passes =
        "putstack_sink,scalar_replace".parse::<Pipeline>().unwrap().then_all(&inline);
    for pipeline in [inline.clone(), after_passes, inline.then_all(&Pipeline::default())] {
        let findings = Fuzzer::new().with_pipeline(pipeline).run(0..count);
        if let Some(failure) = findings.failures().first() {
            panic!("\n{failure}");
        }
        println!("{findings}");
        assert!(findings.remarks().any(|remark| remark.1 == "inlined"));
    }
}

#[test]
fn a_callee_that_is_redefined_is_examined_again() {
    let source = |body| {
        format!(
            "func @g(%x: i64) -> i64 {{ {body} }}\nfunc @main() -> i64 {{ %r = call @g(1); return %r }}"
        )
    };
    let mut optimizer = Optimizer::new(Options::new().with_verify(true));
    for body in ["return %x", "%y = neg %x; return %y"] {
        let before = parse(&source(body));
        let mut after = before.clone();
        optimizer.run_module(&Pipeline::empty().then(always()), &mut after).unwrap();
        assert!(calls(after.body(func(&after, "main")).unwrap()).is_empty());
        assert!(Checker::new().check(&before, &after).unwrap().complete() > 0);
    }
}

const COUNTING: &str = "
    layout Cell { v: i64 }
    func @count(%c: ref<Cell>, %n: i64) { store Cell.v %c, %n; %more = gt %n, 0; guard %more before 1(%c); %less = sub %n, 1; call @count(%c, %less) after 2(%c); return }
    func @main(%n: i64) -> i64 { %c = new Cell; call @count(%c, %n) after 3(%c); %v = load Cell.v %c; return %v }";

fn split(options: Options) -> (Module, Vec<(Func, Report)>) {
    let (mut module, pipeline) = (parse(COUNTING), Pipeline::default().without("inline"));
    let reports = Optimizer::new(options).run_module(&pipeline, &mut module).unwrap();
    (module, reports)
}

#[test]
fn no_function_is_added_unless_the_host_allows_it() {
    let (module, reports) = split(Options::new().with_remarks(true));
    assert_eq!(module.funcs().len(), 2);
    let mut remarks = reports.iter().flat_map(|report| report.1.remarks());
    assert!(remarks.any(|remark| remark.code() == "no_new_functions"));

    let (module, reports) = split(Options::new().with_new_functions(true));
    let variant = func(&module, "count_split1");
    assert!(module.func(variant).is_internal());
    assert_eq!(reports.last().map(|report| report.0), Some(variant));
}

#[test]
fn recovery_without_the_callees_handover_is_an_error() {
    struct Nothing;
    impl Rebuild for Nothing {
        type Value = u8;
        fn constant(&mut self, _: Const) -> u8 {
            0
        }
        fn selector(&mut self, _: u8) -> usize {
            0
        }
        fn boxed(&mut self, _: Tag, _: u8) -> u8 {
            0
        }
        fn allocate(&mut self, _: Layout, _: &[u8]) -> u8 {
            0
        }
        fn set_field(&mut self, _: u8, _: Field, _: u8) {}
        fn add_field(&mut self, _: u8, _: Field, _: u8) {}
        fn set_element(&mut self, _: u8, _: Field, _: usize, _: u8) {}
        fn freeze(&mut self, _: u8) {}
    }
    let (module, _) = split(Options::new().with_new_functions(true));
    let main = module.body(func(&module, "main")).unwrap();
    let (tables, state) = (Tables::new(&module, main), main.state_of(calls(main)[0]).unwrap());
    let mut recovery = Recovery::new();
    recovery.receive([42]);
    let recovered = recovery.recover(&tables, state, |_, _| 0, &mut Nothing).unwrap();
    assert_eq!(recovered.frames().next().unwrap().values(), [42]);
    let error = recovery.recover(&tables, state, |_, _| 0, &mut Nothing).unwrap_err();
    assert!(error.message().contains("Recovery::receive"), "{error}");
}

#[test]
fn the_model_host_faults_on_each_kind_of_wrong_frame_local_mark() {
    let expired = "is used after its function has ended, or its `new` has run again";
    for (functions, cause) in [
        ("func @main() -> ref { %c = new Cell frame_local; return %c }", expired),
        (
            "func @make() -> ref<Cell> { %c = new Cell frame_local; return %c }
             func @main() -> i64 { %c = call @make(); %v = load Cell.v %c; return %v }",
            expired,
        ),
        (
            "func @main() { %first = new Cell; jump loop(%first, 2); loop(%old: ref<Cell>, %n: i64):; %c = new Cell frame_local; %v = load Cell.v %old; %m = sub %n, 1; %more = gt %m, 0; branch %more, loop(%c, %m), done; done:; return }",
            expired,
        ),
        (
            "func @read(%c: ref<Cell>) { %v = load Cell.v %c; return }
             func @main() { %c = new Cell frame_local; tail call @read(%c); return }",
            expired,
        ),
        (
            "func @main() { %c = new Cell frame_local; store_global last %c; return }",
            "outside code can reach",
        ),
        ("func @main() { %c = new Cell frame_local; exit before 1(%c) }", "an exit hands"),
    ] {
        let source = format!("layout Cell {{ v: i64 }}\nglobal last: ref\n{functions}");
        let (marked, plain) = (parse(&source), parse(&source.replace(" frame_local", "")));
        let fault = run(&marked, func(&marked, "main"), &Scenario::new()).unwrap_err();
        assert!(fault.message().contains(cause), "{functions}: {fault}");
        let mismatch = Checker::new().with_steps(100).check(&plain, &marked).unwrap_err();
        assert!(mismatch.message().contains(cause), "{functions}: {mismatch}");
    }
}

#[test]
fn a_guard_may_exit_only_at_a_profile_that_has_its_state() {
    let with = |first: &str| parse(&format!("func @main(%ok: bool) {{ {first}; return }}"));
    let check = |before, after| Checker::new().check(&with(before), &with(after));
    assert!(check("profile before 1(%ok)", "guard %ok before 1(%ok)").is_ok());
    assert!(check("profile before 1(%ok)", "guard %ok before 2(%ok)").is_err());
    assert!(check("profile", "guard %ok before 1(%ok)").is_err());
}

#[test]
fn summaries_are_charged_and_a_huge_callee_costs_a_small_one_nothing() {
    let sums: String = (0..2000).map(|i| format!("%x{} = add %x{i}, 1; ", i + 1)).collect();
    let module = parse(&format!(
        "func @huge(%x0: i64) {{ {sums}return }}
         func @small() {{ return }}
         func @main() {{ call @huge(1); call @small(); return }}"
    ));
    let prune = |budget, summaries: &mut Summaries| {
        let mut main = module.body(func(&module, "main")).unwrap().clone();
        let mut optimizer = Optimizer::new(Options::new().with_budget(budget).with_remarks(true));
        let pipeline = Pipeline::empty().then(PruneCalls::new());
        let report =
            optimizer.run_with_summaries(&pipeline, &module, &mut main, summaries).unwrap();
        let is_cut = report.remarks().any(|remark| remark.code() == "summaries_too_costly");
        (calls(&main).len(), is_cut, report.passes()[0].work())
    };
    let mut summaries = Summaries::new();
    let (left, is_cut, work) = prune(10, &mut summaries);
    assert!((left, is_cut) == (1, true) && work < 100, "{left} {is_cut} {work}");
    // The worst summary that the small budget gave `huge` is not kept.
    let (left, is_cut, work) = prune(1000, &mut summaries);
    assert!((left, is_cut) == (0, false) && work > 2000, "{left} {is_cut} {work}");
}
