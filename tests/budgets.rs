//! The scalar passes keep to their limits, and stop when they are told to.

#[allow(dead_code)]
#[path = "growth/shapes/mod.rs"]
mod shapes;

use std::fmt::Write;

use unheap::interp::Checker;
use unheap::ir::Module;
use unheap::passes::{
    Cancellation, FoldSite, GuardRelax, Optimizer, Options, Peel, Pipeline, Report, TypeDemands,
};
use unheap::text;

fn optimize(module: &mut Module, pipeline: &Pipeline, options: Options) -> Report {
    let mut optimizer = Optimizer::new(options.with_verify(true).with_remarks(true));
    optimizer.run_module(pipeline, module).unwrap().remove(0).1
}

fn codes(report: &Report) -> Vec<&str> {
    report.remarks().map(|remark| remark.code()).collect()
}

#[test]
fn a_sweep_stops_within_a_block_once_cancelled() {
    let mut source = "unheap 1\nhost stop()\nfunc @f(%x: i64) {\nhost stop()\n".to_owned();
    (0..500).for_each(|index| writeln!(source, "%same{index} = add %x, 0").unwrap());
    source.push_str("return\n}");
    for pass in ["simplify", "gvn", "load_forward"] {
        let mut module = text::parse(&source).unwrap();
        let cancellation = Cancellation::new();
        let flag = cancellation.clone();
        let options = Options::new()
            .with_cancellation(cancellation)
            .with_host_fold(move |_: &mut FoldSite<'_, '_>| flag.cancel());
        let report = optimize(&mut module, &pass.parse().unwrap(), options);
        assert!(report.was_cancelled() && !report.passes()[0].changed(), "{pass}");
    }
}

#[test]
fn peeling_spends_its_budget_on_the_hottest_loop() {
    let mut source =
        "unheap 1\ntag int: i64\nfunc @f(%v: any, %c: bool) {\njump loop0\n".to_owned();
    for (index, frequency) in [10, 1000, 100].into_iter().enumerate() {
        let next = index + 1;
        writeln!(source, "loop{index} freq {frequency}.0:").unwrap();
        writeln!(source, "%int{index} = guard_type any<int> %v before {next}").unwrap();
        writeln!(source, "branch %c, loop{index}, between{index}").unwrap();
        writeln!(source, "between{index} freq 1.0:\njump loop{next}").unwrap();
    }
    source.push_str("loop3:\nreturn\n}");
    let small = Pipeline::empty().then(Peel::new().with_max_loop_size(1));
    let report = optimize(&mut text::parse(&source).unwrap(), &small, Options::new());
    assert_eq!(codes(&report), ["too_large"; 3]);
    // Remarks come last loop first.
    for (growth, expected) in [
        (1, ["no_room", "no_room", "no_room"]),
        (2, ["no_room", "peeled", "no_room"]),
        (5, ["peeled", "peeled", "no_room"]),
        (6, ["peeled", "peeled", "peeled"]),
    ] {
        let pipeline =
            Pipeline::empty().then(Peel::new().with_max_loop_size(2).with_max_growth(growth));
        let report = optimize(&mut text::parse(&source).unwrap(), &pipeline, Options::new());
        assert_eq!(codes(&report), expected, "{growth}");
    }
}

#[test]
fn demands_can_be_asked_of_a_function_with_unreachable_blocks() {
    let module = text::parse(
        "unheap 1
         tag int: i64
         func @f(%v: any, %c: bool) -> i64 slots 1 {
           %int = guard_type any<int> %v before 1
           put_stack s0 %int
           branch %c, again, done
         again:
           put_stack s0 %int
           jump done
         never:
           %loaded = get_stack s0 any<int>
           guard_stack s0 any<int> before 2
           jump done
         done:
           %boxed = get_stack s0 any<int>
           %number = unbox int %boxed
           return %number
         }",
    )
    .unwrap();
    let function = module.body(module.find_func("f").unwrap()).unwrap();
    let demands = TypeDemands::new(&module, function, &GuardRelax::new());
    let first = demands.guards().next().unwrap();
    assert_eq!(first.new_type(), Some(first.old_type()));
}

/// The remarks of one pass on a shape, whose behaviour it must keep.
fn on_shape(name: &str, size: usize, pass: &str) -> Vec<&'static str> {
    let (_, shape) = shapes::all().into_iter().find(|shape| shape.0 == name).unwrap();
    let before = text::parse(&shapes::text_of(shape, size)).unwrap();
    let mut after = before.clone();
    let report = optimize(&mut after, &pass.parse().unwrap(), Options::new());
    let coverage = Checker::new().with_runs(3).check(&before, &after).unwrap();
    assert!(coverage.complete() + coverage.partial() > 0, "{name}");
    report.remarks().map(|remark| remark.code()).collect()
}

#[test]
fn a_change_that_would_be_quadratic_is_made_only_while_it_is_small() {
    for (shape, pass, done) in [
        ("flag_tests", "thread_jumps", "threaded"),
        ("wide_threading", "thread_jumps", "threaded"),
        ("many_breaks", "peel", "peeled"),
        ("loop_values_in_frame", "peel", "peeled"),
        ("filter_nest", "merge_loops", "loops_merged"),
        ("boxes_in_frame", "unbox", "box_sunk"),
    ] {
        let (small, large) = (on_shape(shape, 10, pass), on_shape(shape, 200, pass));
        assert!(small.contains(&done) && !small.contains(&"too_costly"), "{shape}: {small:?}");
        assert!(large.contains(&"too_costly") && !large.contains(&"over_budget"), "{shape}");
    }
}

#[test]
fn a_change_that_is_linear_is_made_at_any_size() {
    for (shape, pass, done, expected) in [
        ("maybe_replace", "thread_jumps", "threaded", 2 * 299),
        ("predicates_under_frame", "thread_jumps", "threaded", 2 * 300),
        ("threaded_value_in_frame", "thread_jumps", "threaded", 2),
        ("loops_in_sequence", "peel", "peeled", 300),
        ("deep_frames", "unbox", "box_sunk", 1),
    ] {
        let codes = on_shape(shape, 300, pass);
        let count = codes.iter().filter(|&&code| code == done).count();
        assert!(count >= expected && !codes.contains(&"too_costly"), "{shape}: {count}");
    }
}

/// The second test of `%c` is decided on both its edges, so its own block gets a constant condition,
/// which must be put back when the block's many values prove too costly to merge.
#[test]
fn a_costly_branch_is_restored_and_costs_the_others_nothing() {
    const COUNT: usize = 150;
    let list = |item: fn(usize) -> String| (0..COUNT).map(item).collect::<Vec<_>>().join(", ");
    let (params, held) = (list(|i| format!("%p{i}: i64")), list(|i| format!("%p{i}")));
    let (ones, twos) = (list(|_| "1".to_owned()), list(|i| i.to_string()));
    let ways = list(|_| "join".to_owned());
    let source = format!(
        "unheap 1
         host log(i64) only writes [io]
         func @f(%c: bool, %d: bool, %x: i64) {{
           branch %c, again({ones}), again({twos})
         again({params}):
           branch %c, left, right
         left:
           host log(1)
           switch %x, {ways}, out
         right:
           host log(2)
           switch %x, {ways}, out
         join:
           branch %d, cheap(true), cheap(false)
         cheap(%flag: bool):
           branch %flag, leave, out
         leave:
           exit before 1({held})
         out:
           return
         }}"
    );
    let before = text::parse(&source).unwrap();
    let mut after = before.clone();
    let report = optimize(&mut after, &"thread_jumps".parse().unwrap(), Options::new());
    assert_eq!(codes(&report)[..3], ["threaded", "threaded", "too_costly"]);
    assert!(Checker::new().with_runs(40).check(&before, &after).unwrap().complete() > 0);
}

#[test]
fn inlining_limits_the_growth_of_a_whole_module() {
    let (_, shape) = shapes::all().into_iter().find(|shape| shape.0 == "many_callers").unwrap();
    let mut module = text::parse(&shapes::text_of(shape, 100)).unwrap();
    let size = |module: &Module| -> usize {
        module.funcs().filter_map(|func| module.body(func)).map(|body| body.inst_count()).sum()
    };
    let (before, pipeline) = (size(&module), "inline".parse().unwrap());
    // Compiled by itself, as a JIT would, the last function has room.
    let mut last = module.body(module.find_func("f99").unwrap()).unwrap().clone();
    let mut optimizer = Optimizer::default();
    let original = module.clone();
    optimizer.run_module(&pipeline, &mut module).unwrap();
    let limit = 8 * (before + 500);
    assert!((limit - 300..=limit).contains(&(size(&module) - before)), "{}", size(&module));
    optimizer.run(&pipeline, &original, &mut last).unwrap();
    assert!(last.inst_count() > 100);
}

#[test]
fn inlining_weighs_frame_states() {
    let inlined = |held: usize| {
        let (operands, calls) = (vec!["%v"; held].join(", "), "call @g(%o) after 0\n".repeat(20));
        let source = format!(
            "{}func @g(%o: ref<Cell>) {{\n %v = load Cell.v %o\n %c = eq %v, 0
             guard %c before 1({operands})\n return\n}}
             func @f() {{\n %o = new Cell\n{calls} return\n}}",
            shapes::PRELUDE
        );
        let mut module = text::parse(&source).unwrap();
        let mut optimizer = Optimizer::new(Options::new().with_remarks(true));
        let reports = optimizer.run_module(&"inline".parse().unwrap(), &mut module).unwrap();
        codes(&reports[1].1).iter().filter(|&&code| code == "inlined").count()
    };
    // The room is 1,000. A copy weighs 4 for its code, and a quarter for the frame and each operand.
    assert_eq!([inlined(3), inlined(383), inlined(387)], [20, 10, 9]);
}
