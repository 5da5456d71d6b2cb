//! The ready heap when it counts references.

use unheap::interp::Host;
use unheap::ir::Repr;
use unheap_cranelift::ready::{Outcome, Runtime};
use unheap_cranelift::{Compiler, Effort, Options};

use super::{call, parse, runtime};

const NODE: &str = "layout Node counted { next: ref }\n";

fn counting(code: &str) -> Runtime {
    runtime(&parse(&format!("{NODE}{}", code.replace("; ", "\n"))), Effort::Standard)
}

#[test]
fn a_list_is_freed_at_its_last_release() {
    let mut runtime = counting(
        "func @f(%n: i64) -> ref {; jump loop(0, null); loop(%i: i64, %list: ref):; \
         %longer = new Node; store Node.next %longer, %list; %next = add %i, 1; \
         %more = lt %next, %n; branch %more, loop(%next, %longer), done; done:; return %longer; }",
    );
    let Ok(Outcome::Returned(results)) = call(&mut runtime, 50_000, &mut ()) else { panic!() };
    assert_eq!(runtime.heap().object_count(), 50_000);
    runtime.heap_mut().release(results[0]).unwrap();
    assert_eq!(runtime.heap().object_count(), 0);
}

#[test]
fn an_exit_gives_each_place_a_reference_and_releases_the_rest() {
    let mut runtime = counting(
        "func @f(%n: i64) slots 1 {; %old = new Node; put_stack s0 %old; %real = new Node; \
         exit before 1($made, %real) live [s0] pending [s0 = $made] \
         where [$made = new Node { next = %real }]; }",
    );
    let Ok(Outcome::Exited(exit)) = call(&mut runtime, 0, &mut ()) else { panic!() };
    let (heap, values) = (runtime.heap_mut(), exit.frames()[0].values());
    assert_eq!((heap.object_count(), heap.get_stack(0, Repr::Ref)), (2, Ok(values[0])));
    values.iter().for_each(|&value| heap.release(value).unwrap());
    heap.check_counts().unwrap();
    heap.release_stack(0).unwrap();
    assert_eq!(heap.object_count(), 0);
}

#[test]
fn the_check_finds_a_release_or_a_retain_that_is_missing() {
    let stores = "%a = new Node; store Node.next %a, %b; put_stack s0 %a";
    for (code, cause) in
        [("retain %b", "leak"), (&format!("{stores}; put_stack s1 %b"), "early free")]
    {
        let source =
            format!("func @f(%n: i64) counted slots 2 {{; %b = new Node; {code}; return; }}");
        let mut runtime = counting(&source);
        call(&mut runtime, 0, &mut ()).unwrap();
        let fault = runtime.heap().check_counts().unwrap_err();
        assert!(fault.message().starts_with(cause), "{fault}");
    }
}

#[test]
fn the_compiler_refuses_a_function_without_counts() {
    struct Nothing;
    impl unheap_cranelift::Host for Nothing {}
    let module = parse(&format!("{NODE}func @f() {{\nreturn\n}}"));
    let body = module.body(module.find_func("f").unwrap()).unwrap();
    let refusal = Compiler::new(Options::new()).unwrap().compile(&module, body, &mut Nothing);
    assert!(refusal.unwrap_err().message().contains("insert_counts"));
}
