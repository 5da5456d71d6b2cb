//! A host with a copying collector. `docs/memory.md` explains it.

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

#[derive(Clone, Copy)]
struct Pair {
    first: Value,
    rest: Value,
    moved_to: Option<NonNull<Pair>>,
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

fn place(space: &mut Vec<NonNull<Pair>>, pair: Pair) -> NonNull<Pair> {
    space.push(NonNull::from(Box::leak(Box::new(pair))));
    space[space.len() - 1]
}

/// It moves everything at every allocation, which is slow and shows a stale reference at once.
fn new_pair(machine: &mut Machine, first: Value, rest: Value) -> NonNull<Pair> {
    let mut made = Value::Pair(place(&mut machine.pairs, Pair { first, rest, moved_to: None }));
    machine.collect(&mut made);
    let Value::Pair(pair) = made else { unreachable!("a move keeps the variant") };
    pair
}

/// Copies a value's pair, unless that has been done, and points the value at the copy.
fn forward(value: &mut Value, copies: &mut Vec<NonNull<Pair>>) {
    if let Value::Pair(pair) = value {
        // SAFETY: no old pair is freed until all are copied.
        let old = unsafe { pair.as_mut() };
        let contents = *old;
        *pair = *old.moved_to.get_or_insert_with(|| place(copies, contents));
    }
}

impl Machine {
    fn collect(&mut self, kept: &mut Value) {
        let mut copies = Vec::new();
        // SAFETY: compiled code comes here only through a constructor.
        if !unsafe { self.engine.visit_roots(|root| forward(root, &mut copies)) } {
            return;
        }
        self.stack.iter_mut().chain([kept]).for_each(|root| forward(root, &mut copies));
        let mut scanned = 0;
        while let Some(mut copy) = copies.get(scanned).copied() {
            // SAFETY: the copy is alive, and its fields still point to old pairs.
            let copy = unsafe { copy.as_mut() };
            forward(&mut copy.first, &mut copies);
            forward(&mut copy.rest, &mut copies);
            scanned += 1;
        }
        for old in std::mem::replace(&mut self.pairs, copies) {
            // SAFETY: it came from a `Box`, and nothing points to it any more.
            drop(unsafe { Box::from_raw(old.as_ptr()) });
        }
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
    machine.collect(&mut Value::Nil);
    Ok(())
}

#[test]
fn the_list_is_whole_though_every_allocation_moves_it() -> Result<()> {
    let (mut machine, powers) = start()?;
    assert_eq!((run(&mut machine, powers, 100)?, machine.pairs.len()), (i64::MAX, 63));
    assert_eq!((run(&mut machine, powers, 10)?, machine.pairs.len()), (1023, 10));
    machine.collect(&mut Value::Nil);
    assert!(machine.pairs.is_empty());
    Ok(())
}
