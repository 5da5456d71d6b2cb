//! References that machine code holds while every object moves.

use unheap::interp::{self, Datum, Host, Scenario};
use unheap_cranelift::ready::{self, Heap, Memory, Outcome, Runtime};
use unheap_cranelift::{Compiler, Effort, Options};

use super::{call, parse};

/// What `@f` ends with, which must be the same in the interpreter and on a copying heap.
fn outcome(code: &str) -> String {
    let module = parse(&format!(
        "layout Cell {{ v: i64 }}
        outside fixed: ref<Cell>
        func @churn() {{\n%o = new Cell\nreturn\n}}
        func @fail() {{\n%o = new Cell\nstore Cell.v %o, 7\n%e = box object %o\nthrow %e\n}}
        func @leave() {{\n%o = new Cell\nexit before 2()\n}}
        func @f() -> any {{\n%kept = new Cell\nstore Cell.v %kept, 7\n{}\n}}",
        code.replace("; ", "\n")
    ));
    let (func, scenario) = (module.find_func("f").unwrap(), Scenario::new());
    let expected = interp::run(&module, func, &scenario).unwrap();
    for effort in [Effort::Quick, Effort::Standard, Effort::Thorough] {
        let mut compiler = Compiler::new(Options::new().with_effort(effort)).unwrap();
        let found =
            ready::run_with_memory(&module, func, &scenario, Memory::Copying, &mut compiler);
        assert_eq!(found.unwrap().to_string(), expected.to_string(), "{code}");
    }
    expected.outcome().to_owned()
}

#[test]
fn a_reference_is_found_again_wherever_it_is_next_used() {
    for code in [
        "call @churn(); %v = box object %kept; return %v",
        "call @churn(); exit before 1(%kept)",
        "call @churn(); exit before 1($c) where [$c = box object %kept]",
        "call @leave() after 1(%kept); return #null",
        "call @fail() to fine unwind failed; fine:; return #null; \
         failed:; %o = new Cell; %e = catch; return %e",
        "store Cell.v &fixed, 7; call @churn(); %v = box object &fixed; return %v",
    ] {
        assert!(outcome(code).contains('7'), "{code}");
    }
}

#[test]
fn a_datum_names_its_object_after_a_move_and_none_after_its_death() {
    let module = parse("layout Cell { v: i64 }");
    let (layout, field) = (module.layouts().next().unwrap(), module.fields().next().unwrap());
    let mut heap = Heap::with_memory(module, Memory::Copying).unwrap();
    let [kept, lost] = [(); 2].map(|()| heap.allocate(layout, &[]).unwrap());
    heap.store(kept, field, 7_i64.into()).unwrap();
    heap.collect(&[kept]);
    heap.allocate(layout, &[]).unwrap();
    assert_eq!(heap.load(kept, field), Ok(7_i64.into()));
    assert!(heap.load(lost, field).is_err());
}

#[test]
fn a_collection_clears_a_weak_field_or_follows_its_object() {
    let module = parse(
        "layout Cell { v: i64, kept: ref<Cell> weak, lost: ref<Cell> weak }
        func @f(%n: i64) -> (i64, ref) {
          %holder = new Cell
          %kept = new Cell
          %lost = new Cell
          store Cell.v %kept, 7
          store_weak Cell.kept %holder, %kept
          store_weak Cell.lost %holder, %lost
          jump loop(0)
        loop(%i: i64):
          %garbage = new Cell
          %next = add %i, 1
          %more = lt %next, %n
          branch %more, loop(%next), done
        done:
          %found = load_weak Cell.kept %holder
          %gone = load_weak Cell.lost %holder
          keep_alive %kept
          %v = load Cell.v %found
          return %v, %gone
        }",
    );
    for memory in [Memory::Tracing, Memory::Copying] {
        let heap = Heap::with_memory(module.clone(), memory).unwrap();
        let mut runtime = Runtime::new(heap, &mut Compiler::new(Options::new()).unwrap()).unwrap();
        let results = vec![7_i64.into(), Datum::NULL];
        assert_eq!(call(&mut runtime, 20_000, &mut ()), Ok(Outcome::Returned(results)));
    }
}
