//! Calls: of closures, and of the functions of the core library that have code here.

use std::rc::Rc;

use koto_runtime::prelude::*;
use unheap::ir::{Cond, HostOpDecl, Value};
use unheap_cranelift::catalog::Operation;
use unheap_jit::registers::Native;

use super::collections::{new_tuple, size, temporary_tuple};
use super::iterators::{self, Output};
use super::{Front, numbers, vectors};
use crate::bytecode::Prototype;
use crate::consumers;
use crate::objects::Kind;
use crate::values::*;
use crate::world::World;

/// Guards an operand to be a function that is no generator.
pub fn callable(front: &mut Front, position: usize) -> Option<Value> {
    let (kind, function) = (front.expected_kind(position)?, front.operand(position));
    let is_plain = matches!(&kind, Kind::Function(it) if !it.signature.flags.is_generator());
    (is_plain || matches!(kind, Kind::Native(_))).then(|| front.object(function, &kind))?;
    Some(function)
}

/// `first` is the position of the first argument, after the function and any instance.
pub fn call(front: &mut Front, first: usize, arguments: u8) -> Option<Value> {
    let (kind, count) = (front.expected_kind(0)?, first + usize::from(arguments));
    let Kind::Native(address) = &kind else {
        let mut values = front.operands()[..count].to_vec();
        (first == 1).then(|| values.insert(1, front.null()));
        return invoke(front, &kind, &values);
    };
    let (module, name, _) = &front.host.natives[address];
    // In `list.push x, y` the instance is the module, not the receiver. `iterator` takes maps as receivers too.
    let is_module = first == 2 && *module != "iterator" && front.bet(1, MAP).is_some();
    front.object(front.operand(0), &kind);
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
        "Vec2" if rest.is_empty() => vectors::method(front, 2, name, receiver),
        "Vec3" if rest.is_empty() => vectors::method(front, 3, name, receiver),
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
    let insert: Operation<World> = |_, it| {
        match it {
            [_, _, value] => list(it).data_mut().insert(index(it), value.clone()),
            _ => list(it).data_mut().push(it[1].clone()),
        }
        KValue::Null
    };
    let (function, bound): (Operation<World>, _) = match (name, positions.len()) {
        ("copy", 1) => (|_, it| KList::from_slice(&list(it).data()).into(), None),
        ("pop", 1) => (|_, it| list(it).data_mut().pop().into(), None),
        ("push", 2) => (insert, None),
        ("remove", 2) => (|_, it| list(it).data_mut().remove(index(it)), Some(Cond::ULt)),
        ("insert", 3) => (insert, Some(Cond::ULe)),
        _ => return None,
    };
    let length = front.expects(positions[0], LIST).then(|| size(front, positions[0]))??;
    if let Some(cond) = bound {
        front.bet_payload(positions[1], INT).map(|index| front.guard(cond, index, length))?;
    }
    let operands = Vec::from_iter(positions.iter().map(|&at| front.operand(at)));
    (name != "copy").then(|| front.note_effect(Some(operands[0])));
    let (decl, lists) = (HostOpDecl::pure(format!("list_{name}")), [front.host.layouts().lists]);
    let decl = decl.with_reads(&lists).with_writes(&lists).with_may_allocate(true);
    let result = front.operation(decl, &operands, function);
    Some(if let "push" | "insert" = name { operands[0] } else { result })
}

/// Calls the stand-in that the interpreter has made for this call.
fn consumer(front: &mut Front, name: &str, receiver: usize, rest: &[usize]) -> Option<Value> {
    let (ip, all) = (front.prototype().ip(front.pc()), &front.prototype().consumers);
    let copy = all.borrow().iter().find(|it| *it.0 == (ip, name))?.1.1.clone()?;
    if consumers::calls_last(name, rest.len())? {
        callable(front, *rest.last()?)?;
    }
    let kind = front.host.kind_of(&copy)?;
    let mut values =
        vec![front.constant(copy), front.null(), iterators::iterator(front, receiver)?];
    values.extend(rest.iter().map(|&at| front.operand(at)));
    invoke(front, &kind, &values)
}

/// `values` are the function, its instance and its arguments.
fn invoke(front: &mut Front, kind: &Kind, values: &[Value]) -> Option<Value> {
    let Kind::Function(callee) = kind else { return None };
    let registers = lay_out(front, callee, values)?;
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
    let registers = [lay_out(front, callee, &[function, null, argument])?, pair].concat();
    front.inline(&front.host.function(callee), &registers)
}

/// Guards the function, and gives its first registers as the VM lays them out for these arguments.
fn lay_out(front: &mut Front, callee: &Rc<Prototype>, values: &[Value]) -> Option<Vec<Value>> {
    let (flags, optional) = (callee.signature.flags, usize::from(callee.signature.optional));
    // The instance counts as one more argument.
    let expected = 1 + usize::from(callee.signature.arguments) - usize::from(flags.is_variadic());
    let (given, extra) = values[1..].split_at(expected.min(values.len() - 1));
    let skipped = (optional + given.len()).checked_sub(expected)?;
    let takes_all = extra.is_empty() || flags.is_variadic();
    (takes_all && callee.is_compilable() && !flags.is_generator()).then_some(())?;
    let captures = front.fields(values[0], &Kind::Function(callee.clone()));
    let rest = flags.is_variadic().then(|| new_tuple(front, extra));
    Some([given, &captures[skipped..optional], rest.as_slice(), &captures[optional..]].concat())
}
