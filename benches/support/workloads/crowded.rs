//! A program in a module that has many other declarations, as a long-lived JIT's has.

use std::fmt::Write;

use unheap::ir::{Function, Module};
use unheap::passes::{Optimizer, Pipeline};
use unheap::text;

/// It has a use for every kind of declaration, and something for most passes to do.
const PROGRAM: &str = "
tag int: i64
class links
layout Cell { v: i64, next: ref<Cell | null> in links }
layout Full: Shape changing { value: i64 }
layout Closure { code: code, cell: ref<Cell> immutable }
global total: i64
outside origin: ref<Cell>
assumption stable
host look(ref<Cell> read) only reads [Cell.v] writes [io]

func @bump(%self: ref<Closure>) {
  %cell = load Closure.cell %self
  %v = load Cell.v %cell
  %more = add %v, 1
  store Cell.v %cell, %more
  return
}

func @main(%shape: ref<Shape>, %left: any, %right: any, %count: i64) -> i64 slots 2 format i64 {
  %checked = guard_type any<int> %left before 1(%left)
  %same = eq %checked, %right
  guard_not %same before 2
  jump loop(0)
loop(%i: i64):
  invalidation_point stable before 3(%i)
  %cell = new Cell
  store Cell.next %cell, &origin
  %closure = new Closure @bump, %cell
  call_closure Closure.code(%closure) base s2
  set_layout Full %shape
  store Full.value %shape, %i
  %v = load Cell.v %cell
  %total = load_global total
  put_stack s0 %v
  %sum = checked add %total, %v before 4(%cell) live [s0]
  store_global total %sum
  host look(&origin)
  %next = add %i, 1
  %again = lt %next, %count
  branch %again, loop(%next), done
done:
  %value = load Full.value %shape
  return %value
}
";

pub(crate) struct Crowded {
    pub(crate) module: Module,
    pub(crate) main: Function,
}

impl Crowded {
    /// The program, declared after `count` other functions, and as many of each other kind of thing.
    pub(crate) fn new(count: usize) -> Self {
        let mut source = String::from("unheap 1\nlayout Shape\n");
        for it in 0..count {
            writeln!(
                source,
                "class c{it}\nlayout S{it}: Shape changing {{ v: i64 }}\nlayout L{it} {{ v: i64 in c{it} }}
                 global g{it}: i64\noutside o{it}: ref<L{it}>\nassumption a{it}\nhost h{it}() pure
                 func @f{it}() {{\nreturn\n}}"
            )
            .unwrap();
        }
        let mut module = text::parse(&(source + PROGRAM)).unwrap();
        let main = module.take_body(module.find_func("main").unwrap()).unwrap();
        Self { module, main }
    }

    pub(crate) fn compile(&self, optimizer: &mut Optimizer, pipeline: &Pipeline) -> Function {
        let mut function = self.main.clone();
        optimizer.run(pipeline, &self.module, &mut function).unwrap();
        function
    }
}
