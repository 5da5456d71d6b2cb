//! `ready::run` is safe, so no module and no hook may make it crash.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::sync::atomic::{AtomicBool, Ordering};

use unheap::interp::{Completion, Datum, Fault, Run, Scenario};
use unheap::ir::{Func, Function, Module};
use unheap_cranelift::{Compiler, Options, ready};

use super::parse;

fn natively(module: &Module, scenario: &Scenario) -> Result<Run, Fault> {
    let mut compiler = Compiler::new(Options::new()).unwrap();
    ready::run(module, module.find_func("f").unwrap(), scenario, &mut compiler)
}

/// Runs code in which `%n` is 0 for the interpreter, and what `later` gives for machine code.
fn diverging(code: &str, later: fn() -> i64) -> Result<Run, Fault> {
    let module = parse(&format!(
        "tag int: i64
        layout Small
        layout Large: Small {{ a: i64, b: i64 }}
        layout Array {{ items: [i64] }}
        host ask() -> i64
        func @none() {{\nreturn\n}}
        func @many() -> (i64, i64, i64, i64) {{\nreturn 1, 2, 3, 4\n}}
        func @f() {{\n%n = host ask()\n%same = eq %n, 0\n{}\nreturn\n}}",
        code.replace("; ", "\n")
    ));
    let has_run = AtomicBool::new(false);
    let scenario = Scenario::new().with_hook(module.host_ops().next().unwrap(), move |call, _| {
        let number = if has_run.swap(true, Ordering::Relaxed) { later() } else { 0 };
        call.push_result(Datum::from(number));
        Ok(Completion::Returned)
    });
    natively(&module, &scenario)
}

#[test]
fn machine_code_that_leaves_the_interpreters_path_faults() {
    const FORGED: &str = "%o = new Large; %b = box object %o; %i = box int %n; \
        %v = select %same, %b, %i; %r = unbox object %v";
    for (code, cause) in [
        ("%a = new Array 1; %x = load_element Array.items %a, %n", "out of range"),
        ("%a = new Array 1; store_element Array.items %a, %n, 1", "out of range"),
        ("%l = new Large; %s = new Small; %o = select %same, %l, %s; store Large.b %o, 1", "lacks"),
        ("%l = new Large; %o = select %same, %l, null; %x = load Large.a %o", "null"),
        (&format!("{FORGED}; freeze %r"), "no object"),
        (&format!("{FORGED}; %x = is_frozen %r"), "no object"),
        (&format!("{FORGED}; %x = has_layout Array %r"), "no object"),
        ("%p = add @none, %n; call_indirect(%p)", "not a function"),
        ("%p = select %same, @none, @many; call_indirect(%p)", "signature"),
        ("%d = uconvert i64 %same; %x = div 1, %d", "division"),
        ("%d = uconvert i64 %same; %x = urem 1, %d", "division"),
        ("%d = select %same, 1, -1; %x = div -9223372036854775808, %d", "division"),
        ("branch %same, fine, wrong; wrong:; unreachable; fine:", "unreachable"),
        ("jump again; again:; branch %same, done, again; done:", "longer"),
    ] {
        diverging(code, || 0).unwrap_or_else(|fault| panic!("{code}: {fault}"));
        let fault = diverging(code, || 1 << 40).expect_err(code);
        assert!(fault.message().contains(cause), "{code}: {fault}");
    }
}

#[cfg(unix)]
#[test]
fn a_panic_in_a_hook_reaches_the_caller() {
    let panic = catch_unwind(AssertUnwindSafe(|| diverging("", || panic_any(7))));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&7));
}

#[test]
fn the_bits_of_a_nan_lead_machine_code_where_they_led_the_interpreter() {
    let module = parse(
        "layout Array { items: [i64] }
        func @f(%given: i64) -> i64 {
          %nan = bitcast f64 %given
          %floored = floor %nan
          %bits = bitcast i64 %floored
          %index = xor %bits, %given
          %array = new Array 1
          %item = load_element Array.items %array, %index
          return %item
        }",
    );
    let signalling = Scenario::new().with_arg(0, 0x7ff0_0000_0000_0001_i64);
    assert!(natively(&module, &signalling).unwrap_err().message().contains("outside the length"));
}

#[test]
fn a_deep_run_needs_nothing_of_the_callers_stack() {
    let module = parse(
        "func @f(%n: i64) -> i64 {
          %more = gt %n, 0
          branch %more, deeper, done
        deeper:
          %less = sub %n, 1
          %below = call @f(%less)
          %sum = add %below, %n
          return %sum
        done:
          return 0
        }",
    );
    let mut compiler = Compiler::new(Options::new()).unwrap();
    let run = move || {
        let scenario = Scenario::new().with_arg(0, 9000_i64);
        ready::run(&module, module.find_func("f").unwrap(), &scenario, &mut compiler)
    };
    let run = std::thread::Builder::new().stack_size(192 << 10).spawn(run).unwrap().join();
    assert_eq!(run.unwrap().unwrap().results(), [Datum::from(9000_i64 * 9001 / 2)]);
}

#[test]
fn an_invalid_module_and_a_foreign_function_are_faults() {
    let mut module = parse("func @f() {\nreturn\n}");
    let mut compiler = Compiler::new(Options::new()).unwrap();
    let foreign = ready::run(&module, Func::from_index(9), &Scenario::new(), &mut compiler);
    assert!(foreign.unwrap_err().message().contains("no body"));

    module.define(Function::new("f", &[], &[])).unwrap();
    let fault = natively(&module, &Scenario::new()).unwrap_err();
    assert!(fault.message().contains("in `f`"), "{fault}");
}
