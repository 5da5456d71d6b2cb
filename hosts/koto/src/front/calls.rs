//! Calls: of closures, and of the functions of the core library that have code here.

use std::rc::Rc;

use koto_runtime::prelude::*;
use unheap::ir::{Cond, Value};
use unheap_cranelift::catalog::Operation;

use super::collections::{new_tuple, size, temporary_tuple};
use super::iterators::{self, Output};
use super::{Front, changing, numbers};
use crate::bytecode::Prototype;
use crate::consumers;
use crate::objects::Kind;
use crate::values::*;
use crate::world::World;

/// The function that an operand is expected to be.
fn callee(front: &Front, position: usize) -> Option<Kind> {
    let seen = || front.record().shape(position)?.first().cloned();
    let kind = front.certain_kind(front.operand(position)).or_else(seen)?;
    (matches!(kind, Kind::Function(_) | Kind::Native(_)) && !front.record().is_generic())
        .then_some(kind)
}

/// Guards an operand to be a function that is no generator.
pub fn callable(front: &mut Front, position: usize) -> Option<Value> {
    let is_generator =
        |it: &Kind| matches!(it, Kind::Function(it) if it.signature.flags.is_generator());
    front.object(front.operand(position), &callee(front, position).filter(|it| !is_generator(it))?);
    Some(front.operand(position))
}

/// `first` is the position of the first argument, after the function and any instance.
pub fn call(front: &mut Front, first: usize, arguments: u8) -> Option<Value> {
    let (kind, count, operands) =
        (callee(front, 0)?, first + usize::from(arguments), front.operands());
    let Kind::Native(address) = &kind else {
        let instance = if first == 2 { operands[1] } else { front.null() };
        return invoke(front, operands[0], &kind, instance, &operands[first..count]);
    };
    let (module, name, _) = &front.host.natives[address];
    // A module as the instance is no receiver. For `iterator`, a map might be either.
    let is_module = first == 2 && *module != "iterator" && front.bet(1, MAP).is_some();
    front.object(operands[0], &kind);
    let positions = Vec::from_iter(if is_module { 2..count } else { 1..count });
    let (name, (&receiver, rest)) = (&*name.to_string(), positions.split_first()?);
    match *module {
        "koto" if first == 2 && !is_module => None,
        "koto" if name == "size" && rest.is_empty() => {
            size(front, receiver).map(|it| front.boxed(INT, it))
        }
        "number" => numbers::function(front, name, &positions),
        "iterator" => iterators::adaptor(front, name, receiver, rest)
            .or_else(|| consumer(front, name, receiver, rest)),
        _ => list_function(front, name, &positions),
    }
}

fn list_function(front: &mut Front, name: &str, positions: &[usize]) -> Option<Value> {
    fn list(operands: &[KValue]) -> &KList {
        let KValue::List(list) = &operands[0] else { unreachable!("it is guarded") };
        list
    }
    fn index(operands: &[KValue]) -> usize {
        let KValue::Number(index) = operands[1] else { unreachable!("it is guarded") };
        index.into()
    }
    let (function, bound): (Operation<World>, _) = match (name, positions.len()) {
        ("copy", 1) => (|_, it| KList::from_slice(&list(it).data()).into(), None),
        ("pop", 1) => (|_, it| list(it).data_mut().pop().into(), None),
        ("push", 2) => (|_, it| list(it).data_mut().push(it[1].clone()).into(), None),
        ("remove", 2) => (|_, it| list(it).data_mut().remove(index(it)), Some(Cond::ULt)),
        ("insert", 3) => {
            (|_, it| list(it).data_mut().insert(index(it), it[2].clone()).into(), Some(Cond::ULe))
        }
        _ => return None,
    };
    let length = front.expects(positions[0], LIST).then(|| size(front, positions[0]))??;
    if let Some(cond) = bound {
        front.bet_payload(positions[1], INT).map(|index| front.guard(cond, index, length))?;
    }
    let operands = Vec::from_iter(positions.iter().map(|&at| front.operand(at)));
    (name != "copy").then(|| front.note_effect(Some(operands[0])));
    let result =
        front.operation(changing(front.host, &format!("list_{name}")), &operands, function);
    Some(if let "push" | "insert" = name { operands[0] } else { result })
}

/// Calls the stand-in that the interpreter has made for this call.
fn consumer(front: &mut Front, name: &str, receiver: usize, rest: &[usize]) -> Option<Value> {
    let (ip, all) = (front.prototype().ip(front.pc()), &front.prototype().consumers);
    let copy = all.borrow().iter().find(|it| *it.0 == (ip, name))?.1.1.clone()?;
    if consumers::calls_last(name, rest.len())? {
        callable(front, *rest.last()?)?;
    }
    let mut arguments = vec![iterators::iterator(front, receiver)?];
    arguments.extend(rest.iter().map(|&at| front.operand(at)));
    let (kind, function, null) = (front.host.callee(&copy)?, front.constant(copy), front.null());
    invoke(front, function, &kind, null, &arguments)
}

fn invoke(
    front: &mut Front,
    function: Value,
    kind: &Kind,
    instance: Value,
    arguments: &[Value],
) -> Option<Value> {
    let Kind::Function(callee) = kind else { return None };
    let registers = lay_out(front, function, callee, [instance], arguments)?;
    Some(front.call(&front.host.function(callee), &registers))
}

/// Inlines a function of an iterator, as the VM calls it on an output.
pub fn apply(front: &mut Front, function: Value, kind: &Kind, output: Output) -> Option<Value> {
    let (Kind::Function(callee), null) = (kind, front.null()) else { return None };
    let signature = callee.signature;
    let (argument, pair) = match output {
        Output::Pair(first, second) if signature.flags.arg_is_unpacked_tuple() => {
            (signature.arguments == 1 && signature.optional == 0).then_some(())?;
            (temporary_tuple(front, 2 + signature.captures, 2), vec![first, second])
        }
        _ => (output.collect(front), Vec::new()),
    };
    let registers = [lay_out(front, function, callee, [null], &[argument])?, pair].concat();
    front.inline(&front.host.function(callee), &registers)
}

/// Guards the function, and gives its first registers as the VM lays them out for these arguments.
fn lay_out(
    front: &mut Front,
    function: Value,
    callee: &Rc<Prototype>,
    instance: [Value; 1],
    arguments: &[Value],
) -> Option<Vec<Value>> {
    let (signature, optional) = (callee.signature, usize::from(callee.signature.optional));
    let is_variadic = signature.flags.is_variadic();
    let expected = usize::from(signature.arguments) - usize::from(is_variadic);
    let (given, extra) = arguments.split_at(arguments.len().min(expected));
    let skipped = (optional + given.len()).checked_sub(expected)?;
    if !callee.is_compilable()
        || signature.flags.is_generator()
        || !extra.is_empty() && !is_variadic
    {
        return None;
    }
    let captures = front.fields(function, &Kind::Function(callee.clone()));
    let rest = is_variadic.then(|| new_tuple(front, extra));
    Some(
        [&instance, given, &captures[skipped..optional], rest.as_slice(), &captures[optional..]]
            .concat(),
    )
}
