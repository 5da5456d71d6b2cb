//! What file tests cannot show of `putstack_sink` and `guard_relax`: queries, options and scale.

use std::fmt::Write;

use unheap::interp::{Checker, Relaxation};
use unheap::ir::{Function, Module, Op, Type, Value};
use unheap::passes::{
    GuardRelax, Optimizer, Options, Pass, Pipeline, PutstackSink, Report, TypeDemands,
};
use unheap::text;

const GUARDS: &str = "unheap 1
    tag int: i64
    tag float: f64
    tag string: ref
    category number [int | float]
    category exact [] layouts
    layout Shape { id: i64 }
    layout Circle: Shape
    host numeric(any shallow demand number) only writes [io]
    func @f(%v: any, %w: any, %x: ref, %given: any<int>) slots 1 {
      %number = guard_type any<int> %v before 1
      put_stack s0 %number
      %loaded = get_stack s0 any<int>
      host numeric(%loaded)
      %moved = guard_type any<int> %w before 2
      %circle = guard_type ref<Circle> %x before 3
      %id = load Shape.id %circle
      %retested = guard_type any<int> %given before 4
      %assumed = assume any<int> %moved
      return
    }";

fn body(module: &Module) -> &Function {
    module.body(module.find_func("f").unwrap()).unwrap()
}

fn value(function: &Function, name: &str) -> Value {
    (0..function.value_bound())
        .map(Value::from_index)
        .find(|&value| function.value_name(value) == Some(name))
        .unwrap()
}

fn tags(module: &Module, names: &[&str]) -> Type {
    Type::any(
        names.iter().map(|name| module.find_tag(name).unwrap()).collect::<unheap::ir::TagSet>(),
    )
}

fn optimize(module: &Module, pass: impl Pass + 'static, options: Options) -> (Module, Report) {
    let mut after = module.clone();
    let mut optimizer = Optimizer::new(options.with_verify(true));
    let mut reports = optimizer.run_module(&Pipeline::empty().then(pass), &mut after).unwrap();
    (after, reports.remove(0).1)
}

fn count(module: &Module, wanted: impl Fn(Op) -> bool) -> usize {
    body(module).all_insts().filter(|&inst| wanted(body(module).op(inst))).count()
}

#[test]
fn only_a_type_that_comes_from_a_guard_may_relax() {
    let module = text::parse(GUARDS).unwrap();
    let demands = TypeDemands::new(&module, body(&module), &GuardRelax::new());
    let may_relax = |name| demands.may_relax(value(body(&module), name));
    assert!(["number", "loaded", "moved", "circle"].into_iter().all(may_relax));
    assert!(!["v", "given", "retested", "assumed", "id"].into_iter().any(may_relax));
    assert_eq!(
        demands.relaxed_type(value(body(&module), "loaded")),
        tags(&module, &["int", "float"])
    );
    assert_eq!(demands.relaxed_type(value(body(&module), "moved")), Type::ANY);
}

#[test]
fn a_dry_run_answers_and_records_nothing() {
    let module = text::parse(GUARDS).unwrap();
    let named = |name| value(body(&module), name);
    let (int, number) = (tags(&module, &["int"]), tags(&module, &["int", "float"]));
    let mut demands = TypeDemands::new(&module, body(&module), &GuardRelax::new());
    let fates: Vec<_> = demands.guards().collect();
    for _ in 0..2 {
        assert!(demands.would_constrain(named("loaded"), int));
        assert!(!demands.would_constrain(named("loaded"), number));
        assert!(demands.would_constrain(named("moved"), number));
        assert!(!demands.would_constrain(named("assumed"), int));
        assert!(!demands.would_constrain(named("retested"), int));
        assert!(
            demands
                .would_constrain_category(named("circle"), module.find_category("exact").unwrap())
        );
        assert!(
            !demands
                .would_constrain_category(named("circle"), module.find_category("number").unwrap())
        );
    }
    assert_eq!(demands.guards().collect::<Vec<_>>(), fates);
    assert_eq!((fates[0].old_type(), fates[0].new_type()), (int, Some(number)));
    assert!(matches!(body(&module).op(fates[0].blame().unwrap()), Op::Host(..)));
    assert_eq!((fates[1].new_type(), fates[1].blame()), (None, None));
}

#[test]
fn simple_mode_keeps_the_tags_of_a_guard_that_stays() {
    let module = text::parse(GUARDS).unwrap();
    let (after, _) = optimize(&module, GuardRelax::new().with_exact_tags(true), Options::new());
    let printed = text::print_body(&after, body(&after));
    let guards: Vec<_> =
        printed.lines().filter(|line| line.contains("guard_type")).map(str::trim).collect();
    assert_eq!(
        guards,
        [
            "%number = guard_type any<int> %v before 1",
            "%circle = guard_type ref<Shape> %x before 3"
        ]
    );
}

#[test]
fn any_amount_of_fuel_leaves_the_same_behaviour() {
    // The model host would make the assumption false.
    let guards = text::parse(&GUARDS.replace("%assumed = assume", "; ")).unwrap();
    let slots = text::parse(&many_slots(4, 1)).unwrap();
    for fuel in 0..=4 {
        let (after, report) = optimize(&guards, GuardRelax::new(), Options::new().with_fuel(fuel));
        assert_eq!(report.passes()[0].decisions(), fuel);
        Checker::new().with_relaxation(Relaxation::Alone).check(&guards, &after).unwrap();
        let (after, _) = optimize(&slots, PutstackSink::new(), Options::new().with_fuel(fuel));
        assert_eq!(count(&after, |op| matches!(op, Op::PutStack(_))) as u64, 4 - fuel);
        Checker::new().check(&slots, &after).unwrap();
    }
}

/// A loop that adds one to each slot, with `guards` exits after each store, from an inlined frame.
fn many_slots(slots: usize, guards: usize) -> String {
    let (half, last) = (slots / 2, slots - 1);
    let mut source = format!(
        "unheap 1
         func @f(%ok: bool) slots {slots} initialized [s0..={last}] format i64 {{
           ^outer = frame after 0 live [s0..={half}]
           jump loop(0)
         loop(%round: i64):\n"
    )
    .replace("..=", "..=s");
    for slot in 0..slots {
        writeln!(source, "%a{slot} = get_stack s{slot} i64\n%b{slot} = add %a{slot}, 1\nput_stack s{slot} %b{slot}").unwrap();
        source +=
            &format!("guard %ok before {slot} live [s{half}..=s{last}] in ^outer\n").repeat(guards);
    }
    source
        + "%next = add %round, 1\n%more = lt %next, 2\nbranch %more, loop(%next), done\ndone:\nreturn\n}"
}

#[test]
fn several_groups_of_slots_share_each_frame_state() {
    let module = text::parse(&many_slots(300, 1)).unwrap();
    let (after, _) = optimize(&module, PutstackSink::new(), Options::new());
    assert_eq!(count(&after, |op| matches!(op, Op::PutStack(_))), 0);
    Checker::new().with_runs(3).check(&module, &after).unwrap();

    // Out of budget, the first groups are done and the others are as they were.
    let (after, _) = optimize(&module, PutstackSink::new(), Options::new().with_budget(2));
    assert_eq!(count(&after, |op| matches!(op, Op::PutStack(_))), 300 - 128);
    Checker::new().with_runs(3).check(&module, &after).unwrap();
}

#[test]
fn frame_states_stop_growing_at_their_allowance() {
    let module = text::parse(&many_slots(200, 100)).unwrap();
    let (after, report) = optimize(&module, PutstackSink::new(), Options::new().with_remarks(true));
    assert_eq!(report.remarks().filter(|remark| remark.code() == "too_many_pending").count(), 1);
    assert_eq!(count(&after, |op| matches!(op, Op::PutStack(_))), 128);
}

/// Loops nested `depth` deep, with a guard on a slot at each level and a store in the innermost.
fn nest(depth: usize) -> String {
    let mut source = String::from(
        "unheap 1\ntag int: i64\nfunc @f(%c: bool) slots 1 initialized [s0] live_out [s0] format any {\njump head0\n",
    );
    for level in 0..depth {
        writeln!(source, "head{level}:\nguard_stack s0 any<int> before 1 live [s0]\nbranch %c, head{}, tail{level}", level + 1).unwrap();
        writeln!(source, "tail{}:\njump head{level}", level + 1).unwrap();
    }
    source
        + &format!(
            "head{depth}:\n%v = get_stack s0 any<int>\n%i = unbox int %v\n%w = box int %i\nput_stack s0 %w\njump tail{depth}\ntail0:\nreturn\n}}"
        )
}

#[test]
fn work_is_linear_in_a_nest_and_fits_a_small_stack() {
    let run = || {
        let work = |depth| {
            let module = text::parse(&nest(depth)).unwrap();
            let (after, sunk) = optimize(&module, PutstackSink::new(), Options::new());
            assert_eq!(count(&after, |op| matches!(op, Op::PutStack(_))), 1);
            let (after, relaxed) = optimize(&module, GuardRelax::new(), Options::new());
            assert_eq!(count(&after, |op| matches!(op, Op::GuardStack(..))), 1);
            [sunk, relaxed].map(|report| report.passes()[0].work())
        };
        let (small, large) = (work(300), work(3000));
        assert!(large[0] < 11 * small[0] && large[1] < 11 * small[1], "{small:?} then {large:?}");
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap();
}
