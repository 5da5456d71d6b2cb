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

    // Out of budget, the first slots are done and the others are as they were.
    let (after, _) = optimize(&module, PutstackSink::new(), Options::new().with_budget(2));
    assert!((300 - 128..300).contains(&count(&after, |op| matches!(op, Op::PutStack(_)))));
    Checker::new().with_runs(3).check(&module, &after).unwrap();
}

/// Runs a pass, checks the result against the original, and returns it with the codes of the remarks
/// that tell of a limit.
fn past_limits(source: &str, pass: impl Pass + 'static) -> (Module, Vec<String>) {
    let module = text::parse(source).unwrap();
    let (after, report) = optimize(&module, pass, Options::new().with_remarks(true));
    let checker = Checker::new().with_runs(4).with_relaxation(Relaxation::Alone);
    let coverage = checker.check(&module, &after).unwrap();
    assert!(coverage.complete() + coverage.partial() > 0, "{coverage}");
    let codes = report.remarks().map(|remark| remark.code().to_owned());
    let is_limit = |code: &String| ["too_", "hard_", "over_"].iter().any(|it| code.starts_with(it));
    let mut codes: Vec<_> = codes.filter(is_limit).collect();
    codes.dedup();
    (after, codes)
}

fn mentions(module: &Module, slot: usize) -> usize {
    count(module, |op| op.slot().is_some_and(|it| it.index() == slot))
}

fn each(count: usize, lines: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| lines(index) + "\n").collect()
}

#[test]
fn a_slot_that_too_many_exits_hold_is_stored_before_them() {
    // Slot 0 is live at one exit, and the others at all.
    let source = |exits| {
        let puts = each(128, |slot| format!("put_stack s{slot} %x"));
        let guards = each(exits, |pc| format!("guard %ok before {pc} live [s1..=s127]"));
        format!(
            "unheap 1\nfunc @f(%x: i64, %ok: bool) -> i64 {{\n{puts}{guards}guard %ok before 0 live [s0]
             %v = get_stack s1 i64\nreturn %v\n}}"
        )
    };
    let (after, codes) = past_limits(&source(700), PutstackSink::new());
    assert_eq!((codes.len(), count(&after, |op| op.slot().is_some())), (0, 0));
    let (after, codes) = past_limits(&source(900), PutstackSink::new());
    assert_eq!(codes, ["too_many_pending"]);
    assert_eq!([0, 1, 127].map(|slot| mentions(&after, slot)), [0, 1, 1]);
}

/// After `before`, a loop keeps its counter in `slot` across 40 exits.
fn loop_with_temporary(before: &str, slot: usize) -> String {
    let guards = each(40, |pc| format!("guard %ok before {pc} live [s{slot}]"));
    format!(
        "unheap 1\nfunc @f(%x: i64, %ok: bool) {{\n{before}jump loop(0)
         loop(%i: i64):
           put_stack s{slot} %i\n{guards}%v = get_stack s{slot} i64
           %next = add %v, 1\n%more = lt %next, 3\nbranch %more, loop(%next), done
         done:\nreturn\n}}"
    )
}

#[test]
fn lower_slots_leave_some_pending_stores_for_the_highest() {
    // The first group alone would use up nearly all of the pool.
    let puts = each(255, |slot| format!("put_stack s{slot} %x"));
    let guards = each(767, |pc| format!("guard %ok before {pc} live [s0..=s254]"));
    let source = loop_with_temporary(&(puts + &guards), 255);
    let (after, codes) = past_limits(&source, PutstackSink::new());
    assert_eq!(codes, ["too_many_pending"]);
    assert_eq!(mentions(&after, 255), 0);
}

#[test]
fn only_the_coldest_of_too_many_slots_stay_in_memory() {
    let puts = each(8200, |slot| format!("put_stack s{slot} %x"));
    let (after, codes) = past_limits(&loop_with_temporary(&puts, 8200), PutstackSink::new());
    assert_eq!(codes, ["too_many_slots"]);
    assert_eq!([0, 8199, 8200].map(|slot| mentions(&after, slot)), [0, 1, 0]);
}

#[test]
fn a_slot_that_needs_too_many_stores_stays_in_memory() {
    // Every return reads slots 1 to 100. Nothing reads slot 0 from memory.
    let source = |returns| {
        let puts = each(101, |slot| format!("put_stack s{slot} %x"));
        let tests = each(returns, |i| {
            format!("%c{i} = eq %x, {i}\nbranch %c{i}, out{i}, on{i}\nout{i}:\nreturn {i}\non{i}:")
        });
        format!(
            "unheap 1\nfunc @f(%x: i64) -> i64 live_out [s1..=s100] {{\n{puts}{tests}
             %v = get_stack s0 i64\nreturn %v\n}}"
        )
    };
    let (after, codes) = past_limits(&source(50), PutstackSink::new());
    assert_eq!((codes.len(), mentions(&after, 100)), (0, 51));
    let (after, codes) = past_limits(&source(60), PutstackSink::new());
    assert_eq!(codes, ["too_many_stores"]);
    assert_eq!([0, 1, 100].map(|slot| mentions(&after, slot)), [0, 1, 1]);
}

/// An interpreter's loop with one case for each of `n` registers, which hold boxed integers. Every
/// case counts in slot `n`. Slot `n + 1` carries a guarded value that nothing needs the type of.
fn dispatch(n: usize) -> String {
    let (counter, bystander) = (n, n + 1);
    let puts = each(n, |slot| format!("put_stack s{slot} %int"));
    let cases = each(n, |i| {
        format!(
            "case{i}:\n%a{i} = get_stack s{} any<int>\n%raw{i} = unbox int %a{i}
             put_stack s{counter} %raw{i}\n%b{i} = box int %pc\nput_stack s{i} %b{i}\njump loop(%next)",
            (i + 1) % n
        )
    });
    let targets = each(n, |i| format!("case{i},")).replace('\n', " ");
    format!(
        "unheap 1\ntag int: i64\ntag nil\nfunc @f(%v: any<int | nil>, %w: any) -> (i64, any) {{
           %int = guard_type any<int> %v before 1
           %moved = guard_type any<int> %w before 2
           {puts}put_stack s{counter} 0\nput_stack s{bystander} %moved
           jump loop(0)
         loop(%pc: i64):
           %next = add %pc, 1
           switch %pc, {targets} done
         {cases}done:
           %count = get_stack s{counter} i64\n%kept = get_stack s{bystander} any<int>
           return %count, %kept
         }}"
    )
}

#[test]
fn only_the_slots_that_need_too_many_merges_stay_in_memory() {
    let (after, codes) = past_limits(&dispatch(60), PutstackSink::new());
    assert_eq!((codes.len(), count(&after, |op| op.slot().is_some())), (0, 0));
    let (after, codes) = past_limits(&dispatch(300), PutstackSink::new());
    assert_eq!(codes, ["too_many_merges"]);
    assert_eq!([0, 299, 300, 301].map(|slot| mentions(&after, slot)), [0, 3, 0, 0]);
}

#[test]
fn guard_relax_holds_only_what_passes_through_a_slot_with_too_many_merges() {
    for (registers, expected) in [(60, &[][..]), (300, &["hard_slots"])] {
        let (after, codes) = past_limits(&dispatch(registers), GuardRelax::new());
        assert_eq!(codes, expected);
        let printed = text::print_body(&after, body(&after));
        assert!(printed.contains("%int = guard_type any<int>") && !printed.contains("%moved"));
    }
}

#[test]
fn guard_relax_holds_only_what_passes_through_a_slot_that_too_many_calls_write() {
    // No use needs any of these guards. The calls may write every slot but slot 0.
    let source = |slots| {
        let calls = each(slots, |i| {
            format!("host any() slots(may_write [s1..])\nguard_stack s{} any<int> before 1", i + 1)
        });
        format!(
            "unheap 1\ntag int: i64\nhost any() only writes [io]
             func @f(%v: any) slots {} initialized [s0..] format any {{
               %int = guard_type any<int> %v before 1\nput_stack s1 %int
               guard_stack s0 any<int> before 1\n{calls}return
             }}",
            slots + 1
        )
    };
    let guards = |module| count(module, |op| matches!(op, Op::GuardType(_) | Op::GuardStack(..)));
    let (after, codes) = past_limits(&source(100), GuardRelax::new());
    assert_eq!((codes.len(), guards(&after)), (0, 0));
    let (after, codes) = past_limits(&source(120), GuardRelax::new());
    assert_eq!(codes, ["hard_slots"]);
    assert_eq!((guards(&after), mentions(&after, 0)), (121, 0));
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
