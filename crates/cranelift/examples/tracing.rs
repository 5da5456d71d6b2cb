//! A host with a mark-and-sweep collector. `docs/memory.md` explains it.

mod common;

use std::ptr::NonNull;

use unheap::ir::{Func, HostOpDecl, LayoutDecl, Module};
use unheap_cranelift::schema::{Engine, Item, Outcome, Schema, Vm, member, variant};

use self::common::{Result, compile_powers};

#[derive(Clone, Copy)]
enum Value {
    Nil,
    Int(i64),
    Pair(NonNull<Pair>),
}

struct Pair {
    first: Value,
    rest: Value,
    is_marked: bool,
}

struct Machine {
    engine: Engine<Machine>,
    stack: Vec<Value>,
    pairs: Vec<NonNull<Pair>>,
}

impl Vm for Machine {
    type Value = Value;

    fn slots(&mut self) -> &mut Vec<Value> {
        &mut self.stack
    }
}

/// It collects at every allocation, which is slow and shows a lost reference at once.
fn new_pair(machine: &mut Machine, first: Value, rest: Value) -> NonNull<Pair> {
    let pair = NonNull::from(Box::leak(Box::new(Pair { first, rest, is_marked: false })));
    machine.pairs.push(pair);
    machine.collect(Value::Pair(pair));
    pair
}

impl Machine {
    fn collect(&mut self, kept: Value) {
        let mut work = [&self.stack[..], &[kept]].concat();
        // SAFETY: compiled code comes here only through a constructor.
        if !unsafe { self.engine.visit_roots(|root| work.push(*root)) } {
            return;
        }
        while let Some(value) = work.pop() {
            let Value::Pair(mut pair) = value else { continue };
            // SAFETY: what is reachable has not been freed.
            let pair = unsafe { pair.as_mut() };
            if !std::mem::replace(&mut pair.is_marked, true) {
                work.extend([pair.first, pair.rest]);
            }
        }
        // SAFETY: each pair came from a `Box`, and nothing reaches one that is not marked.
        self.pairs.retain_mut(|pair| unsafe {
            let is_marked = std::mem::take(&mut pair.as_mut().is_marked);
            if !is_marked {
                drop(Box::from_raw(pair.as_ptr()));
            }
            is_marked
        });
    }
}

fn sum(_: &mut Machine, mut list: Value) -> i64 {
    let mut sum = 0;
    while let Value::Pair(pair) = list {
        // SAFETY: nothing is collected meanwhile.
        let pair = unsafe { pair.as_ref() };
        sum += if let Value::Int(number) = pair.first { number } else { 0 };
        list = pair.rest;
    }
    sum
}

fn start() -> Result<(Machine, Func)> {
    let mut module = Module::new();
    // SAFETY: a clone of a `Value` has the same bytes, and `new_pair` stores its arguments.
    let mut schema = unsafe { Schema::<Machine>::new(&mut module, Value::Nil) }?;
    schema.number("int", variant!(Value::Int))?;
    schema.object(LayoutDecl::new("Pair"), variant!(Value::Pair))?;
    schema.fields([member!(Pair, first), member!(Pair, rest)], new_pair)?;
    schema.operation(HostOpDecl::new("sum"), sum)?;
    let engine = schema.finish()?;
    let powers = compile_powers(&engine, &module)?;
    Ok((Machine { engine, stack: Vec::new(), pairs: Vec::new() }, powers))
}

/// The sum of so many powers, or of those that were listed before the exit.
fn run(machine: &mut Machine, powers: Func, count: i64) -> Result<i64> {
    let (engine, args) = (machine.engine.clone(), [Item::Scalar(count.into())]);
    // SAFETY: the function is defined for every count.
    let left = match unsafe { engine.call(machine, powers, 0, &args) }? {
        Outcome::Returned(results) => results[0].clone(),
        Outcome::Exited(exit) => exit.frames()[0].values()[0].clone(),
        _ => return Err("it neither throws nor traps".into()),
    };
    Ok(match left {
        Item::Scalar(sum) => sum.as_int(),
        Item::Value(list) => sum(machine, list),
    })
}

fn main() -> Result<()> {
    let (mut machine, powers) = start()?;
    for count in [10, 100] {
        let sum = run(&mut machine, powers, count)?;
        println!("the sum is {sum}, and the heap has {} pairs", machine.pairs.len());
    }
    machine.collect(Value::Nil);
    Ok(())
}

#[test]
fn the_collector_keeps_what_only_machine_code_holds_and_frees_the_rest() -> Result<()> {
    let (mut machine, powers) = start()?;
    assert_eq!((run(&mut machine, powers, 100)?, machine.pairs.len()), (i64::MAX, 63));
    assert_eq!((run(&mut machine, powers, 10)?, machine.pairs.len()), (1023, 10));
    machine.collect(Value::Nil);
    assert!(machine.pairs.is_empty());
    Ok(())
}
