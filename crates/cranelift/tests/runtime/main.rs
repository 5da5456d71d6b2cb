//! The ready runtime as a host uses it: operations, exits, collection and limits.

mod counting;
mod ladder;
mod moving;
mod safety;
mod schema;

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};

use unheap::interp::{Completion, Datum, Fault, FaultKind, Host};
use unheap::ir::{Assumption, Func, GlobalDecl, LayoutDecl, Module, Repr, Type};
use unheap::text;
use unheap_cranelift::ready::{Heap, Operations, Outcome, Request, Runtime};
use unheap_cranelift::{Compiler, Effort, Options};

fn parse(source: &str) -> Module {
    text::parse(&format!("unheap 1\n{source}")).unwrap_or_else(|error| panic!("{error}"))
}

fn runtime(module: &Module, effort: Effort) -> Runtime {
    let mut compiler = Compiler::new(Options::new().with_effort(effort)).unwrap();
    Runtime::new(Heap::new(module.clone()).unwrap(), &mut compiler).unwrap()
}

fn call(runtime: &mut Runtime, n: i64, host: &mut dyn Operations) -> Result<Outcome, Fault> {
    let func = runtime.module().find_func("f").unwrap();
    // SAFETY: every function of these tests is defined on the numbers that it is given.
    unsafe { runtime.call(func, &[n.into()], host) }
}

#[test]
fn the_collector_frees_garbage_and_keeps_what_only_machine_code_holds() {
    let module = parse(
        "layout Box { value: i64 }
        func @f(%n: i64) -> i64 {
          %kept = new Box
          store Box.value %kept, 42
          jump loop(0)
        loop(%i: i64):
          %garbage = new Box
          store Box.value %garbage, %i
          %next = add %i, 1
          %more = lt %next, %n
          branch %more, loop(%next), done
        done:
          %value = load Box.value %kept
          return %value
        }",
    );
    let mut runtime = runtime(&module, Effort::Standard);
    let outcome = call(&mut runtime, 50_000, &mut ());
    assert_eq!(outcome, Ok(Outcome::Returned(vec![42_i64.into()])));
    assert!(runtime.heap().object_count() < 20_000);
}

#[test]
fn an_exit_in_a_callee_rebuilds_the_frames_and_objects_of_every_call() {
    let module = parse(
        "layout Box { value: i64 }
        func @inner(%n: i64) slots 1 {
          %before = mul %n, 3
          jump loop(0)
        loop(%i: i64):
          %next = add %i, 1
          %more = lt %next, %n
          guard %more before 7(%i, %before) live [s0] pending [s0 = $p] where [$p = new Box { value = %next }]
          jump loop(%next)
        }
        func @f(%n: i64) slots 3 {
          call @inner(%n) base s2 after 5(%n)
          return
        }",
    );
    for effort in [Effort::Quick, Effort::Standard, Effort::Thorough] {
        let mut runtime = runtime(&module, effort);
        let Ok(Outcome::Exited(exit)) = call(&mut runtime, 10, &mut ()) else { panic!() };
        let frames: Vec<_> =
            exit.frames().iter().map(|it| (it.token(), it.base(), it.values())).collect();
        let [ten, nine, thirty] = [10_i64, 9, 30].map(Datum::from);
        assert_eq!(frames, [(5, 0, &[ten][..]), (7, 2, &[nine, thirty])]);

        let object = runtime.heap_mut().get_stack(2, Repr::Ref).unwrap();
        let value = module.find_field(module.find_layout("Box").unwrap(), "value").unwrap();
        assert_eq!(runtime.heap_mut().load(object, value), Ok(ten));
    }
}

/// Its one operation doubles a number, and goes wrong in a different way for 1, 2 and 3.
#[derive(Default)]
struct Doubler {
    has_ended_assumption: bool,
}

impl Operations for Doubler {
    fn perform(
        &mut self,
        _: &mut Heap,
        request: &Request<'_>,
        results: &mut Vec<Datum>,
    ) -> Result<Completion, Fault> {
        let argument = request.args()[0].as_int();
        results.push((2 * argument).into());
        self.has_ended_assumption = argument == 3;
        Ok(match argument {
            1 => Completion::Threw(Datum::any(unheap::ir::Tag::NULL, 0)),
            2 => Completion::Invalidated(None),
            _ => Completion::Returned,
        })
    }

    fn holds(&mut self, _: Assumption) -> bool {
        !self.has_ended_assumption
    }
}

#[test]
fn an_operation_may_throw_or_invalidate() {
    let module = parse(
        "assumption stable
        host double(i64) -> i64
        func @f(%n: i64) -> i64 {
          %twice = host double(%n) after 1 to fine unwind failed
        fine:
          invalidation_point stable before 2(%twice)
          return %twice
        failed:
          return -1
        }",
    );
    let mut runtime = runtime(&module, Effort::Standard);
    let mut run = |n| match call(&mut runtime, n, &mut Doubler::default()).unwrap() {
        Outcome::Returned(results) => (None, results[0].as_int()),
        Outcome::Exited(exit) => {
            let frame = &exit.frames()[0];
            (Some(frame.token()), [exit.results(), frame.values()].concat()[0].as_int())
        }
        other => panic!("{other:?}"),
    };
    assert_eq!([1, 2, 3, 4].map(&mut run), [(None, -1), (Some(1), 4), (Some(2), 6), (None, 8)]);
}

struct Panicking;

impl Operations for Panicking {
    fn perform(
        &mut self,
        _: &mut Heap,
        _: &Request<'_>,
        _: &mut Vec<Datum>,
    ) -> Result<Completion, Fault> {
        panic_any("refused")
    }
}

#[cfg(unix)]
#[test]
fn a_panic_in_an_operation_reaches_the_caller_and_leaves_the_runtime_whole() {
    for operation in ["host op()", "call @bodiless()"] {
        let module = parse(&format!(
            "layout Box
            host op()
            func @bodiless()
            func @inner() {{\n{operation}\nreturn\n}}
            func @f(%n: i64) slots 1 {{
              %object = new Box
              put_stack s0 %object
              call @inner() base s1
              return
            }}"
        ));
        let mut runtime = runtime(&module, Effort::Standard);
        let panic = catch_unwind(AssertUnwindSafe(|| call(&mut runtime, 0, &mut Panicking)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"refused"));
        runtime.heap_mut().collect(&[]);
        assert_eq!(runtime.heap().object_count(), 1);
    }
}

#[test]
fn endless_recursion_is_a_fault() {
    let module = parse("func @f(%n: i64) -> i64 {\n%r = call @f(%n)\nreturn %r\n}");
    let mut runtime = runtime(&module, Effort::Standard).with_stack_bytes(64 << 10);
    assert_eq!(call(&mut runtime, 0, &mut ()).unwrap_err().kind(), FaultKind::Limit);
}

#[test]
fn a_function_may_get_new_code_of_the_same_signature() {
    let module = parse("func @f(%n: i64) -> i64 {\nreturn 1\n}");
    let (mut runtime, func) = (runtime(&module, Effort::Standard), module.find_func("f").unwrap());
    let mut define = |source| {
        let body = parse(source).take_body(func).unwrap();
        runtime.define(func, body, &mut Compiler::new(Options::new()).unwrap())
    };
    assert!(define("func @f() -> i64 {\nreturn 3\n}").unwrap_err().message().contains("signature"));
    define("func @f(%n: i64) -> i64 {\nreturn 2\n}").unwrap();
    assert_eq!(call(&mut runtime, 0, &mut ()), Ok(Outcome::Returned(vec![2_i64.into()])));
}

#[test]
fn declarations_may_be_added_after_code_has_run() {
    const SHAPES: &str = "layout Shape\nlayout Other\nglobal kept: ref\n";
    let module = parse(&format!(
        "{SHAPES}func @f(%n: i64) -> (bool, bool) {{
          %kept = load_global kept
          %is_shape = has_layout Shape %kept
          %is_other = has_layout Other %kept
          return %is_shape, %is_other
        }}"
    ));
    let mut runtime = runtime(&module, Effort::Standard);
    let (mut layout, kept) =
        (module.find_layout("Shape").unwrap(), module.find_global("kept").unwrap());
    for depth in 0..3 {
        let object = runtime.heap_mut().allocate(layout, &[]).unwrap();
        runtime.heap_mut().store_global(kept, object).unwrap();
        let expected = Outcome::Returned(vec![true.into(), false.into()]);
        assert_eq!(call(&mut runtime, 0, &mut ()), Ok(expected));

        let (module, name) = (runtime.module_mut(), format!("new{depth}"));
        layout = module.add_layout(LayoutDecl::new(&name).with_parent(layout)).unwrap();
        let global = module.add_global(GlobalDecl::new(name, Type::I64)).unwrap();
        assert_eq!(runtime.heap_mut().load_global(global), Ok(0_i64.into()));
    }
}

#[test]
fn a_function_of_another_module_is_refused() {
    let mut runtime = runtime(&parse(""), Effort::Standard);
    // SAFETY: nothing runs.
    let fault = unsafe { runtime.call(Func::from_index(3), &[], &mut ()) }.unwrap_err();
    assert!(fault.to_string().contains("no such function"), "{fault}");
}

#[test]
fn a_tag_that_is_known_under_a_wider_type_is_still_compared() {
    let module = parse(
        "tag int: i64
        tag float: f64
        func @f(%n: i64) -> bool {
          %number = box int %n
          jump compare(%number, #null)
        compare(%left: any<null|int>, %right: any<null|float>):
          %same = eq %left, %right
          return %same
        }",
    );
    let outcome = call(&mut runtime(&module, Effort::Standard), 1, &mut ());
    assert_eq!(outcome, Ok(Outcome::Returned(vec![false.into()])));
}
