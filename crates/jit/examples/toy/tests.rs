//! The JIT must agree with the interpreter, whatever its options.

use unheap_jit::{Reason, Stats};

use super::Bytecode::{Add, Call, Half, Int, JumpIfLess, Pair, Return};
use super::*;

/// The result, the pairs made, and the JIT's counts.
fn run(program: &Program, argument: Value, options: &str) -> (Evaluation, u64, Stats) {
    let arguments = Arguments::parse_from(format!("toy --verify {options}").split_whitespace());
    let jit = Rc::new(jit::Jit::new(arguments.jit, program).unwrap());
    let mut vm = Vm { program: Rc::clone(program), stack: Vec::new(), pairs_made: 0, jit };
    let result = call(&mut vm, 0, argument);
    assert_eq!((vm.jit.kit.stats().failed_compilations, vm.stack.len()), (0, 0));
    (result, vm.pairs_made, vm.jit.kit.stats())
}

/// Checks each variant of the JIT against the interpreter, and that it leaks no reference to the argument.
fn assert_agrees(program: &Program, first: Value, second: Value) -> Evaluation {
    let pair = Rc::new(super::Pair { first, second });
    let run = |options: &str| run(program, Value::Pair(Rc::clone(&pair)), options);
    let expected = run("--jit=off").0;
    let forced = (1..12).map(|period| format!("--fail-guard-every={period}"));
    for variant in
        ["", "--passes=none", "--compiler-thread"].map(String::from).into_iter().chain(forced)
    {
        let (result, _, stats) = run(&format!("--hot=3 {variant}"));
        assert!(result == expected && stats.compilations > 0, "{variant}: {result:?}");
    }
    let copies =
        expected.iter().filter(|it| matches!(it, Value::Pair(it) if Rc::ptr_eq(it, &pair)));
    assert_eq!(Rc::strong_count(&pair), 1 + copies.count());
    expected
}

#[test]
fn the_walk_makes_few_pairs_and_is_compiled_again_after_the_overflow() {
    let steps = Value::Int(1_000_000);
    let (expected, pairs, _) = run(&walk(), steps.clone(), "--jit=off");
    assert!(matches!(expected, Ok(Value::Float(_))) && pairs == 1_000_001);

    let (result, pairs, stats) = run(&walk(), steps, "");
    assert_eq!((result, stats.compilations, stats.recompilations), (expected, 2, 1));
    assert!(pairs < 10_000 && stats.exits(Reason::Speculation) > 0, "{pairs} pairs: {stats:?}");
}

/// `main(p)` does `x = p.0; do { x = f((x, p.1), ..) } 40 times`, where `f` adds the halves two calls down.
fn nested_sums() -> Program {
    let main = [Half(1, 0, 0), Half(2, 0, 1), Int(3, 0)].into_iter().chain([
        Pair(1, 1, 2),
        Call(1, 1, 1),
        Int(4, 1),
        Add(3, 3, 4),
        Int(4, 40),
        JumpIfLess(3, 4, 3),
        Pair(1, 1, 0),
        Half(1, 1, 0),
        Return(1),
    ]);
    let sum = vec![Half(1, 0, 0), Half(2, 0, 1), Add(1, 1, 2), Return(1)];
    Rc::new([main.collect(), vec![Call(1, 2, 0), Return(1)], sum])
}

#[test]
fn an_exit_from_inlined_calls_rebuilds_each_frame() {
    let sum = |first, second| assert_agrees(&nested_sums(), first, second);
    assert_eq!(sum(Value::Int(2), Value::Int(3)), Ok(Value::Int(122)));
    assert_eq!(sum(Value::Float(0.5), Value::Float(1.0)), Ok(Value::Float(40.5)));
    assert_eq!(sum(Value::Int(0), Value::Int(1 << 59)), Ok(Value::Float(40.0 * 2_f64.powi(59))));
}

/// `f((n, end))` is `1 + f((n - 1, end))`, down to `end + end`.
fn countdown() -> Program {
    let test =
        [Half(1, 0, 0), Half(2, 0, 1), Int(3, 0), JumpIfLess(3, 1, 6), Add(2, 2, 2), Return(2)];
    let recur = [Int(3, -1), Add(1, 1, 3), Pair(1, 1, 2), Call(1, 0, 1), Int(3, 1), Add(1, 1, 3)];
    Rc::new([[&test[..], &recur, &[Return(1)]].concat()])
}

#[test]
fn recursion_and_errors_pass_through_compiled_code() {
    assert_eq!(assert_agrees(&countdown(), Value::Int(30), Value::Int(1)), Ok(Value::Int(32)));
    assert_eq!(assert_agrees(&countdown(), Value::Int(30), Value::Nil), Err(Value::Nil));
}
