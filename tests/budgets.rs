//! The scalar passes keep to their limits, and stop when they are told to.

use std::fmt::Write;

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
