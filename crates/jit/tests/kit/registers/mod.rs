//! The translator of register bytecode, and the engine for a catalog.

mod machine;

use std::rc::Rc;

use unheap_jit::registers::{Flow, Usage};
use unheap_jit::{Options, Reason, Tier};

use self::machine::Op::{self, *};
use self::machine::{Value, Vm, list};
use crate::toy::options;

const STACK_BYTES: usize = 512 << 10;

/// Runs the first function on a list of `first`, `second` and a text, to which it must leak no reference.
fn run(program: &[Vec<Op>], [first, second]: &[Value; 2], options: Options) -> (String, Vm) {
    let (mut vm, text) = (Vm::new(program, options, STACK_BYTES), Rc::new("text".to_owned()));
    let argument = list(&[first.clone(), second.clone(), Value::Text(Rc::clone(&text))]);
    let result = format!("{:?}", vm.run(0, vec![argument], 0));
    assert_eq!((Rc::strong_count(&text), vm.host.engine.jit().stats().failed_compilations), (1, 0));
    (format!("{result} after {:?}", vm.log), vm)
}

/// Checks each variant of the JIT against the interpreter. Gives the outcome, and the VM of the plain JIT.
fn assert_agrees(program: &[Vec<Op>], arguments: [Value; 2]) -> (String, Vm) {
    let varied = |vary: &dyn Fn(&mut Options)| {
        let mut options = options(3);
        vary(&mut options);
        run(program, &arguments, options)
    };
    let (expected, _) = varied(&|options| options.tier = Tier::Off);
    for period in [5, 7, 23] {
        assert_eq!(
            varied(&|it| it.fail_guard_every = period.try_into().ok()).0,
            expected,
            "{period}"
        );
    }
    assert_eq!(varied(&|options| options.passes = "none".parse().unwrap()).0, expected);
    let (found, vm) = varied(&|_| {});
    assert!(found == expected && vm.host.engine.jit().stats().compilations > 0, "{found}");
    (found, vm)
}

/// `sum = argument[0]; for i in 0..argument[1] { body }; sum`, with `sum` in register 2 and `i` in 3.
fn repeat(body: &[Op]) -> Vec<Op> {
    let end = [Int(4, 1), Add(3, 3, 4), Element(4, 0, 1), JumpIfLess(3, 4, 2), Return(2)];
    [&[Element(2, 0, 0), Int(3, 0)], body, &end].concat()
}

/// The closure adds its first capture to the key `x` of its argument.
fn with_temporaries(call: Op) -> [Vec<Op>; 2] {
    let body = [
        Element(6, 0, 2),
        List(5, 3, 6),
        Closure(5, 1, 5),
        Map(7),
        SetKey(7, "x", 2),
        SetKey(7, "y", 6),
        call,
    ];
    [repeat(&body), vec![GetKey(2, 0, "x"), Element(3, 1, 0), Add(2, 2, 3), Return(2)]]
}

#[test]
fn temporary_objects_are_removed_and_rebuilt_at_exits() {
    for call in [Call(2, 5, 7), Apply(2, 5, 7)] {
        let (outcome, vm) =
            assert_agrees(&with_temporaries(call), [Value::Int(0), Value::Int(300)]);
        assert_eq!((&*outcome, vm.made), ("Some(Int(44850)) after []", 0));
    }
    let (outcome, _) =
        assert_agrees(&with_temporaries(Call(2, 5, 7)), [Value::Float(0.5), Value::Int(40)]);
    assert_eq!(outcome, "Some(Float(780.5)) after []");
}

#[test]
fn objects_that_escape_are_made_whole() {
    let body =
        [Map(5), SetKey(5, "x", 2), SetKey(5, "x", 0), GetKey(6, 5, "absent"), List(6, 5, 6)];
    let body = [&body[..], &[Closure(6, 0, 6), Describe(2, 6), Log(2, 2)]].concat();
    let (outcome, vm) = assert_agrees(&[repeat(&body)], [Value::Nil, Value::Int(30)]);
    assert!(outcome.contains("Closure { function: 0") && vm.made > 30, "{}: {outcome}", vm.made);
}

#[test]
fn a_callback_with_an_effect_is_not_restarted() {
    let main = repeat(&[Closure(5, 1, 0), Apply(2, 5, 3)]);
    let (_, vm) = assert_agrees(
        &[main, vec![Log(0, 0), Add(0, 0, 0), Return(0)]],
        [Value::Nil, Value::Int(40)],
    );
    assert_eq!(vm.log.len(), 40);
}

#[test]
fn a_callback_sees_the_progress_of_the_built_in_that_calls_it() {
    let main = repeat(&[Closure(5, 1, 0), Apply(6, 5, 5), Add(2, 2, 6)]);
    let (outcome, _) =
        assert_agrees(&[main, vec![Applied(0, 0), Return(0)]], [Value::Int(0), Value::Int(40)]);
    assert_eq!(outcome, "Some(Int(40)) after []");
}

#[test]
fn the_progress_of_an_inner_built_in_is_not_made_twice() {
    let body = [Closure(5, 1, 0), Closure(6, 2, 0), Apply(7, 5, 6), Applied(7, 6), Add(2, 2, 7)];
    let (outer, inner) = (vec![Apply(2, 0, 1), Int(2, 0), Return(2)], vec![Return(0)]);
    let (outcome, _) =
        assert_agrees(&[repeat(&body), outer, inner], [Value::Int(0), Value::Int(40)]);
    assert_eq!(outcome, "Some(Int(40)) after []");
}

#[test]
fn a_loop_may_be_entered_at_its_bottom() {
    // The inner loop has its test last, and register 6 differs between its two entries.
    let inner = [Int(5, 0), Int(6, 2), Int(7, 20), JumpIfLess(3, 7, 8), Int(6, 3), Jump(11)];
    let trip = [Add(2, 2, 6), Int(4, 1), Add(5, 5, 4), JumpIfLess(5, 6, 8)];
    let (outcome, vm) =
        assert_agrees(&[repeat(&[&inner[..], &trip].concat())], [Value::Int(0), Value::Int(2000)]);
    assert_eq!(outcome, format!("Some(Int({})) after []", 20 * 4 + 1980 * 9));
    assert!(vm.host.engine.jit().stats().exits(Reason::LoopEnd) < 500);
}

/// `f(n)` is `1 + f(n - 1)`, down to `log(argument[0])`.
fn countdown() -> [Vec<Op>; 2] {
    let last = [Int(2, 0), JumpIfLess(2, 0, 5), Element(2, 1, 0), Log(2, 2), Return(2)];
    let recur = [
        Int(2, -1),
        Add(0, 0, 2),
        Closure(3, 1, 1),
        Call(0, 3, 0),
        Int(2, 1),
        Add(0, 0, 2),
        Return(0),
    ];
    [
        vec![Closure(2, 1, 0), Element(3, 0, 1), Call(4, 2, 3), Call(4, 2, 3), Return(4)],
        [&last[..], &recur].concat(),
    ]
}

#[test]
fn direct_calls_exit_together_and_pass_errors_on() {
    let outcome = |last| assert_agrees(&countdown(), [last, Value::Int(60)]).0;
    assert_eq!(
        outcome(Value::Float(0.5)),
        r#"Some(Float(60.5)) after ["Float(0.5)", "Float(0.5)"]"#
    );
    assert_eq!(outcome(Value::Int(1000)), "None after []");
    let failing = repeat(&[Log(2, 3)]);
    assert!(assert_agrees(&[failing], [Value::Nil, Value::Int(1001)]).0.starts_with("None"));
}

#[test]
fn a_callback_is_restarted_if_it_recurses_deeper_than_was_inlined() {
    let [_, mut callback] = countdown();
    callback[3] = Int(2, 0);
    let outcome = |depth| {
        let body = [Closure(5, 1, 0), Int(6, depth), Apply(6, 5, 6), Add(2, 2, 6)];
        let (outcome, vm) =
            assert_agrees(&[repeat(&body), callback.clone()], [Value::Int(0), Value::Int(200)]);
        let stats = vm.host.engine.jit().stats();
        (outcome, vm.made, stats.exits(Reason::Speculation))
    };
    assert_eq!(outcome(2), ("Some(Int(400)) after []".into(), 0, 0));
    let (deep, _, exits) = outcome(3);
    assert!(deep == "Some(Int(600)) after []" && (1..50).contains(&exits), "{deep}, {exits} exits");
}

#[test]
fn calls_beyond_the_stack_limit_are_interpreted() {
    let deep = || {
        let mut vm = Vm::new(&countdown(), options(3), 128 << 10);
        let mut count = |depth| vm.run(0, vec![list(&[Value::Int(0), Value::Int(depth)])], 0);
        (0..20).for_each(|_| assert_eq!(count(5), Some(Value::Int(5))));
        let before = vm.interpreted;
        let result = vm.run(0, vec![list(&[Value::Int(0), Value::Int(5000)])], 0);
        assert!(result == Some(Value::Int(5000)) && vm.interpreted > before);
    };
    std::thread::Builder::new().stack_size(64 << 20).spawn(deep).unwrap().join().unwrap();
}

#[test]
fn liveness_follows_jumps_handlers_and_kept_registers() {
    let mut guarded = Usage::new([1], [2]);
    (guarded.handler, guarded.keeps) = (Some(4), 5..6);
    let usages = [Usage::new([], [0]), guarded, Usage::new([0], [1]).jumping_to(1)];
    let ends = [2, 2].map(|register| Usage::new([register], []).ending());
    let flow = Flow::new(usages.into_iter().chain(ends)).unwrap();
    let live = Vec::from_iter((0..3).map(|pc| Vec::from_iter(flow.live(pc))));
    assert_eq!(live, [vec![1, 2, 5], vec![0, 1, 2, 5], vec![0, 2, 5]]);
    assert_eq!(Vec::from_iter(flow.live_across(1)), [0, 2, 5]);
    assert_eq!(
        (flow.loop_end(1), flow.loops_around(2).next(), flow.register_count()),
        (Some(2), Some(1), 6)
    );

    let error = Flow::new([Usage::new([], [0])]).unwrap_err();
    assert_eq!(error.to_string(), "the instruction at 0 leads out of its function");
    assert_eq!(Flow::new([]).unwrap_err().to_string(), "the function has no instructions");
}
