//! Functions in which the number of live values grows with their length.

use unheap::interp::{self, Completion, Datum, Scenario};
use unheap::ir::{Module, Tag};
use unheap_cranelift::ready::{self, Heap, Memory, Runtime};
use unheap_cranelift::{Compiler, Options};

use super::parse;

/// Each rung makes an object and a number, and may throw. Its handler reports those of the rungs
/// before it, latest first.
fn ladder(rungs: usize) -> Module {
    let mut source = "layout Cell { v: i64 }
        host step(i64) -> i64 only throws
        host report(i64, i64) only writes [io]
        func @f() {\n"
        .to_owned();
    for at in 0..rungs {
        source += &format!(
            "%n{at} = host step({at}) to fine{at} unwind failed{at}
            failed{at}:\njump clean{at}
            fine{at}:\n%o{at} = new Cell\nstore Cell.v %o{at}, {at}\n"
        );
    }
    source += "return\n";
    for at in (0..rungs - 1).rev() {
        source += &format!(
            "clean{}:\n%v{at} = load Cell.v %o{at}\nhost report(%n{at}, %v{at})\njump clean{at}\n",
            at + 1
        );
    }
    parse(&(source + "clean0:\nreturn\n}"))
}

#[test]
fn values_that_are_kept_in_memory_survive_calls_and_collections() {
    let module = ladder(200);
    let scenario = Scenario::new().with_hook(module.host_ops().next().unwrap(), |call, _| {
        let rung = call.args()[0].as_int();
        if rung == 190 {
            return Ok(Completion::Threw(Datum::any(Tag::NULL, 0)));
        }
        call.push_result(Datum::from(3 * rung));
        Ok(Completion::Returned)
    });
    let (func, mut compiler) =
        (module.find_func("f").unwrap(), Compiler::new(Options::new()).unwrap());
    let found = ready::run_with_memory(&module, func, &scenario, Memory::Copying, &mut compiler);
    let found = found.unwrap();
    assert_eq!(found.effects().filter(|effect| effect.starts_with("report")).count(), 190);
    assert_eq!(found.to_string(), interp::run(&module, func, &scenario).unwrap().to_string());
}

#[test]
fn the_code_grows_with_the_ladder_and_not_with_its_square() {
    let mut compiler = Compiler::new(Options::new().with_verify(false)).unwrap();
    let [short, long] = [150, 600].map(|rungs| {
        Runtime::new(Heap::new(ladder(rungs)).unwrap(), &mut compiler).unwrap();
        compiler.latest_function().dfg.num_insts()
    });
    assert!(long < 5 * short, "{short} and {long} instructions");
}
