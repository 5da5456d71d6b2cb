//! All of a host with a collector but the collector, which is the example's `collect`.

use std::ptr::NonNull;

use unheap::ir::{Func, HostOpDecl, LayoutDecl, Module};
use unheap_cranelift::schema::{Engine, Item, Outcome, Schema, Vm, member, variant};

use crate::collect;
use crate::common::{Result, compile_powers};

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Nil,
    Int(i64),
    Pair(NonNull<Pair>),
}

#[derive(Clone, Copy)]
pub(crate) struct Pair {
    pub(crate) first: Value,
    pub(crate) rest: Value,
    /// Once a collection has reached the pair: where it will be afterwards.
    pub(crate) survivor: Option<NonNull<Pair>>,
}

pub(crate) struct Machine {
    pub(crate) engine: Engine<Machine>,
    pub(crate) stack: Vec<Value>,
    pub(crate) pairs: Vec<NonNull<Pair>>,
}

impl Vm for Machine {
    type Value = Value;

    fn slots(&mut self) -> &mut Vec<Value> {
        &mut self.stack
    }
}

pub(crate) fn place(space: &mut Vec<NonNull<Pair>>, pair: Pair) -> NonNull<Pair> {
    space.push(NonNull::from(Box::leak(Box::new(pair))));
    space[space.len() - 1]
}

/// It collects at every allocation, which is slow and shows a lost or stale reference at once.
fn new_pair(machine: &mut Machine, first: Value, rest: Value) -> NonNull<Pair> {
    let mut made = Value::Pair(place(&mut machine.pairs, Pair { first, rest, survivor: None }));
    collect(machine, &mut made);
    let Value::Pair(pair) = made else { unreachable!("a collection keeps the variant") };
    pair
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

pub(crate) fn main() -> Result<()> {
    let (mut machine, powers) = start()?;
    for count in [10, 100] {
        let sum = run(&mut machine, powers, count)?;
        println!("the sum is {sum}, and the heap has {} pairs", machine.pairs.len());
    }
    collect(&mut machine, &mut Value::Nil);
    Ok(())
}

#[test]
fn the_collector_keeps_what_only_machine_code_holds_and_frees_the_rest() -> Result<()> {
    let (mut machine, powers) = start()?;
    // The second time, the exit that makes the last pair has been compiled.
    machine.engine.set_hot_exit_count(1);
    for _ in 0..2 {
        assert_eq!((run(&mut machine, powers, 100)?, machine.pairs.len()), (i64::MAX, 63));
    }
    assert_eq!((run(&mut machine, powers, 10)?, machine.pairs.len()), (1023, 10));
    collect(&mut machine, &mut Value::Nil);
    assert!(machine.pairs.is_empty());
    Ok(())
}
