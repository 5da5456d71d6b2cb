//! Every operation on numbers, on the values at its edges, as variables and as constants.

use unheap::interp::{self, Datum, Scenario};
use unheap::ir::Repr;
use unheap::text;
use unheap_cranelift::ready::{Heap, Outcome, Runtime};
use unheap_cranelift::{Compiler, Effort, Options};

const INTEGERS: [i64; 18] = [
    0,
    1,
    -1,
    2,
    3,
    -3,
    7,
    8,
    -8,
    32,
    33,
    64,
    1000,
    1 << 31,
    (1 << 31) - 1,
    0x1234_5678_9ABC,
    i64::MAX,
    i64::MIN,
];
const FLOATS: [f64; 10] =
    [0.0, -0.0, 1.5, -2.5, 3e9, -3e9, 1e19, 1e300, f64::INFINITY, f64::NEG_INFINITY];
/// Quiet and signalling, of both signs, with payloads at both ends of the fraction.
const NANS_64: [u64; 5] =
    [0x7ff8 << 48, 0xfffa << 48 | 2, 0x7ff0 << 48 | 1, 0xfff4 << 48, 0x7ff1 << 48 | 1 << 29];
const NANS_32: [u64; 4] = [0x7fc0_0000, 0xffd0_0002, 0x7f80_0001, 0xffa0_0000];

fn nans(repr: &str) -> Vec<Datum> {
    match repr {
        "f32" => NANS_32.map(|bits| Datum::from_bits(Repr::F32, bits)).into(),
        _ => NANS_64.map(|bits| Datum::from_bits(Repr::F64, bits)).into(),
    }
}

fn samples(repr: &str) -> Vec<Datum> {
    match repr {
        "bool" => vec![false.into(), true.into()],
        "i32" => INTEGERS.map(|it| Datum::from(it as i32)).into(),
        "i64" => INTEGERS.map(Datum::from).into(),
        "f32" => [FLOATS.map(|it| Datum::from(it as f32)).into(), nans(repr)].concat(),
        _ => [FLOATS.map(Datum::from).into(), nans(repr)].concat(),
    }
}

/// Compares `%r = instruction` on every pair `%x`, `%y` for which it is defined.
fn check(compiler: &mut Compiler, instruction: &str, from: &str, to: &str) {
    check_code(compiler, &format!("%r = {instruction}"), from, to);
}

/// The same for several lines, which may use the global `kept`.
fn check_code(compiler: &mut Compiler, instruction: &str, from: &str, to: &str) {
    let source = format!(
        "unheap 1\nglobal kept: {from}
        func @f(%x: {from}, %y: {from}) -> {to} {{\n{instruction}\nreturn %r\n}}"
    );
    let module = text::parse(&source).unwrap_or_else(|error| panic!("{source}\n{error}"));
    let func = module.find_func("f").unwrap();
    let mut runtime = Runtime::new(Heap::new(module.clone()).unwrap(), compiler).unwrap();
    let seconds =
        if instruction.contains("%y") { samples(from) } else { samples(from)[..1].into() };
    let mut defined = 0;
    for (x, y) in samples(from).into_iter().flat_map(|x| seconds.iter().map(move |&y| (x, y))) {
        let scenario = Scenario::new().with_arg(0, x).with_arg(1, y);
        let Ok(expected) = interp::run(&module, func, &scenario) else { continue };
        // SAFETY: the interpreter has found the run defined.
        let found = match unsafe { runtime.call(func, &[x, y], &mut ()) }.unwrap() {
            Outcome::Returned(results) => results,
            Outcome::Trapped => Vec::new(),
            other => panic!("{other:?}"),
        };
        assert_eq!(found, expected.results(), "{instruction} on {x:?} and {y:?}");
        defined += 1;
    }
    assert!(defined > 0, "{instruction} is never defined");
}

fn compiler() -> Compiler {
    Compiler::new(Options::new()).unwrap()
}

#[test]
fn operators() {
    let mut compiler = compiler();
    for (reprs, unary, binary, comparisons) in [
        (
            &["i32", "i64"][..],
            "neg,not,clz,ctz,popcount",
            "add,sub,mul,div,rem,udiv,urem,and,or,xor,shl,shr,ushr,min,max,umin,umax,\
             uchecked add,uchecked sub,uchecked mul,uchecked udiv,uchecked urem,\
             uchecked shl,uchecked ushr,checked shl,checked shr,\
             checked add,checked sub,checked mul,checked div,checked rem",
            "eq,ne,lt,le,gt,ge,ult,ule,ugt,uge",
        ),
        (
            &["f32", "f64"],
            "neg,abs,sqrt,floor,ceil,trunc",
            "add,sub,mul,div,rem,min,max",
            "eq,ne,lt,le,gt,ge",
        ),
        (&["bool"], "not", "and,or,xor", "eq,ne"),
    ] {
        for repr in reprs {
            for op in unary.split(',') {
                check(&mut compiler, &format!("{op} %x"), repr, repr);
            }
            for op in binary.split(',') {
                check(&mut compiler, &format!("{op} %x, %y"), repr, repr);
            }
            for op in comparisons.split(',') {
                check(&mut compiler, &format!("{op} %x, %y"), repr, "bool");
            }
        }
    }
}

#[test]
fn division_by_constants() {
    let mut compiler = compiler();
    for (repr, suffix) in [("i32", "i32"), ("i64", "")] {
        let mut divisors: Vec<_> = samples(repr).iter().map(|it| it.as_int()).collect();
        divisors.extend([5, 6, 641, 1 << 30]);
        for divisor in divisors.into_iter().filter(|&divisor| divisor != 0) {
            for op in ["div", "rem", "udiv", "urem"] {
                check(&mut compiler, &format!("{op} %x, {divisor}{suffix}"), repr, repr);
            }
        }
    }
}

#[test]
fn conversions() {
    let (mut compiler, numbers) = (compiler(), [Repr::I32, Repr::I64, Repr::F32, Repr::F64]);
    for (from, to) in numbers.into_iter().flat_map(|from| numbers.map(|to| (from, to))) {
        for op in ["convert", "uconvert"].into_iter().filter(|_| from != to) {
            check(&mut compiler, &format!("{op} {to} %x"), &from.to_string(), &to.to_string());
        }
    }
    for (op, from, to) in [
        ("uconvert", "bool", "i32"),
        ("uconvert", "bool", "i64"),
        ("bitcast", "i32", "f32"),
        ("bitcast", "f32", "i32"),
        ("bitcast", "i64", "f64"),
        ("bitcast", "f64", "i64"),
    ] {
        check(&mut compiler, &format!("{op} {to} %x"), from, to);
    }
}

#[test]
fn cranelift_changes_no_nan_when_it_combines_instructions() {
    for effort in [Effort::Standard, Effort::Thorough] {
        let mut compiler = Compiler::new(Options::new().with_effort(effort)).unwrap();
        let operators = ["add", "mul", "rem", "min"].into_iter();
        for (repr, op) in operators.flat_map(|op| [("f32", op), ("f64", op)]) {
            let [quiet, signalling] =
                [1, 2].map(|at| format!("{repr}({:#x})", nans(repr)[at].bits()));
            for code in [
                format!("store_global kept %x\n%l = load_global kept\n%r = {op} %l, %y"),
                format!("store_global kept %x\n%l = load_global kept\n%r = {op} %l, {quiet}"),
                format!("%a = neg %x\n%b = neg %y\n%r = {op} %a, %b"),
                format!("%r = {op} {quiet}, %x"),
                format!("%r = {op} {quiet}, {signalling}"),
                format!("%a = floor {signalling}\n%r = {op} %a, 1{repr}"),
                format!("%a = div 0{repr}, 0{repr}\n%r = {op} %x, %a"),
            ] {
                check_code(&mut compiler, &code, repr, repr);
            }
        }
    }
}

#[test]
fn tests_of_scattered_sets_among_64_tags() {
    let tags: String = (0..64).map(|tag| format!("tag t{tag}\n")).collect();
    let mut compiler = compiler();
    // The last set spans more than one word of bits, and the second is tested by its complement.
    let sets: [fn(&usize) -> bool; 3] =
        [|tag| tag % 7 == 3, |tag| tag % 5 != 1, |tag| tag % 9 == 0];
    for (is_member, null) in sets.into_iter().zip(["", "", " | null"]) {
        let members =
            Vec::from_iter((0..64).filter(is_member).map(|tag| format!("t{tag}"))).join(" | ");
        let test = format!("%r = is_type any<{members}{null}> %v\nreturn %r");
        let source = format!("unheap 1\n{tags}func @f(%v: any) -> bool {{\n{test}\n}}");
        let module = text::parse(&source).unwrap();
        let func = module.find_func("f").unwrap();
        let mut runtime = Runtime::new(Heap::new(module.clone()).unwrap(), &mut compiler).unwrap();
        for tag in 0..64 {
            let value = Datum::any(module.find_tag(&format!("t{tag}")).unwrap(), 0);
            // SAFETY: the function is defined for every value.
            let outcome = unsafe { runtime.call(func, &[value], &mut ()) }.unwrap();
            let Outcome::Returned(results) = outcome else { panic!("{outcome:?}") };
            assert_eq!(results, [is_member(&tag).into()], "t{tag} in {members}");
        }
    }
}
