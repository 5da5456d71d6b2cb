//! The front end that the hosts of `docs/memory.md` share. A real one would use `ir::Builder`.

use unheap::ir::{Func, Module};
use unheap::passes::{Optimizer, Pipeline};
use unheap::text;
use unheap_cranelift::schema::{Engine, Vm};
use unheap_cranelift::{Compiler, Options};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Lists the first powers of two, and adds them up. After 63 of them it exits with the list.
const POWERS: &str = "
    func @powers(%count: i64) -> i64 {
      jump loop(0, 1, #null)
    loop(%i: i64, %power: i64, %list: any):
      %more = lt %i, %count
      branch %more, body, done
    body:
      %boxed = box int %power
      %pair = new Pair %boxed, %list
      %longer = box Pair %pair
      %doubled = checked add %power, %power before 1(%longer)
      %next = add %i, 1
      jump loop(%next, %doubled, %longer)
    done:
      %sum = host sum(%list)
      return %sum
    }";

/// Optimizes and compiles `powers` against a host's declarations.
pub(crate) fn compile_powers<V: Vm>(engine: &Engine<V>, declarations: &Module) -> Result<Func> {
    let mut module = text::parse(&(text::print(declarations) + POWERS))?;
    let powers = module.find_func("powers").ok_or("no function")?;
    let mut body = module.take_body(powers).ok_or("no body")?;
    Optimizer::default().run(&Pipeline::default(), &module, &mut body)?;
    engine.compile(&module, powers, body, &mut Compiler::new(Options::new())?)?;
    Ok(powers)
}
