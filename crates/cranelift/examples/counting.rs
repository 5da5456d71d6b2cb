//! A host whose objects are behind `Rc`. `docs/memory.md` explains it.

mod common;

use std::rc::Rc;

use unheap::ir::{Func, HostOpDecl, LayoutDecl, Module};
use unheap_cranelift::schema::{Engine, Item, Outcome, Schema, Vm, member, variant};

use self::common::{Result, compile_powers};

#[derive(Clone)]
enum Value {
    Nil,
    Int(i64),
    Pair(Rc<Pair>),
}

struct Pair {
    first: Value,
    rest: Value,
}

struct Machine {
    stack: Vec<Value>,
}

impl Vm for Machine {
    type Value = Value;

    fn slots(&mut self) -> &mut Vec<Value> {
        &mut self.stack
    }
}

fn new_pair(_: &mut Machine, first: Value, rest: Value) -> Rc<Pair> {
    Rc::new(Pair { first, rest })
}

fn sum(_: &mut Machine, mut list: &Value) -> i64 {
    let mut sum = 0;
    while let Value::Pair(pair) = list {
        sum += if let Value::Int(number) = pair.first { number } else { 0 };
        list = &pair.rest;
    }
    sum
}

fn describe(module: &mut Module) -> Result<Engine<Machine>> {
    // SAFETY: a clone of a `Value` has the same bytes, and `new_pair` stores its arguments.
    let mut schema = unsafe { Schema::<Machine>::new(module, Value::Nil) }?;
    schema.number("int", variant!(Value::Int))?;
    schema.object(LayoutDecl::new("Pair"), variant!(Value::Pair))?;
    schema.fields([member!(Pair, first), member!(Pair, rest)], new_pair)?;
    schema.operation(HostOpDecl::new("sum"), sum)?;
    Ok(schema.finish()?)
}

fn run(engine: &Engine<Machine>, powers: Func, count: i64) -> Result<Item<Value>> {
    let (mut machine, args) = (Machine { stack: Vec::new() }, [Item::Scalar(count.into())]);
    // SAFETY: the function is defined for every count.
    match unsafe { engine.call(&mut machine, powers, 0, &args) }? {
        Outcome::Returned(results) => Ok(results[0].clone()),
        Outcome::Exited(exit) => Ok(exit.frames()[0].values()[0].clone()),
        _ => Err("it neither throws nor traps".into()),
    }
}

fn main() -> Result<()> {
    let mut module = Module::new();
    let engine = describe(&mut module)?;
    let powers = compile_powers(&engine, &module)?;
    for count in [10, 100] {
        match run(&engine, powers, count)? {
            Item::Scalar(sum) => println!("{count} powers add up to {}", sum.as_int()),
            Item::Value(_) => {
                println!("{count} powers overflow, and the interpreter gets the list")
            }
        }
    }
    Ok(())
}

#[test]
fn the_list_that_an_exit_leaves_has_one_reference_to_each_pair() -> Result<()> {
    let mut module = Module::new();
    let engine = describe(&mut module)?;
    let powers = compile_powers(&engine, &module)?;
    assert!(matches!(run(&engine, powers, 10)?, Item::Scalar(sum) if sum.as_int() == 1023));

    let Item::Value(list) = run(&engine, powers, 100)? else { panic!("it did not exit") };
    assert_eq!(sum(&mut Machine { stack: Vec::new() }, &list), i64::MAX);
    let mut rest = &list;
    while let Value::Pair(pair) = rest {
        assert_eq!(Rc::strong_count(pair), 1);
        rest = &pair.rest;
    }
    Ok(())
}
