//! Calls: inlined, direct from code to code, or to the functions of the core library that have code here.

use std::mem::replace;
use std::rc::Rc;

use koto_runtime::hook::RegisterSlice;
use koto_runtime::prelude::*;
use unheap::ir::{Cond, Func, Value};

use super::iterators::Output;
use super::{Activation, Front, declare};
use crate::bytecode::Prototype;
use crate::consumers;
use crate::declarations::Routine;
use crate::objects::{Kind, scalar};
use crate::values::*;

/// The instructions that a unit may inline in all, and of one callee, and how deep.
pub(super) const INLINING_BUDGET: usize = 600;
const MAX_INLINED: usize = 150;
const MAX_DEPTH: usize = 8;

fn list(operands: &[KValue]) -> &KList {
    let KValue::List(list) = &operands[0] else { unreachable!("it is guarded") };
    list
}

/// Inserts the last operand: at the index before it, or else at the end.
fn insert(_: &mut KotoVm, operands: &[KValue]) -> KValue {
    let mut elements = list(operands).data_mut();
    match operands {
        [_, index, value] => elements.insert(scalar(index) as usize, value.clone()),
        _ => elements.push(operands[1].clone()),
    }
    KValue::Null
}

fn remove(_: &mut KotoVm, operands: &[KValue]) -> KValue {
    list(operands).data_mut().remove(scalar(&operands[1]) as usize)
}

impl Front<'_> {
    pub(super) fn certain_kind(&self, value: Value) -> Option<Kind> {
        let layout = self.ir.function().type_of(value).layout()?;
        Some(Kind::clone(&self.unit.declarations.kinds[layout.index()]))
    }

    /// The function that an operand is expected to be.
    pub(super) fn callee(&self, position: usize) -> Option<Kind> {
        let seen = || self.frame.record.get(position)?.shape.single()?.first().cloned();
        let kind = self.certain_kind(self.operand(position)).or_else(seen);
        kind.filter(|kind| {
            matches!(kind, Kind::Function(_) | Kind::Native(_)) && !self.frame.record.is_generic()
        })
    }

    /// `first` is the position of the first argument, after the function and any instance.
    pub(super) fn call(&mut self, first: usize, arguments: u8) -> Option<()> {
        let (kind, count) = (self.callee(0)?, first + usize::from(arguments));
        let result = if let Kind::Function(callee) = &kind {
            let instance = if first == 2 { self.operand(1) } else { self.constant(KValue::Null)? };
            let arguments: Vec<_> = (first..count).map(|at| self.operand(at)).collect();
            self.invoke(self.operand(0), callee, instance, &arguments)?
        } else {
            let (Kind::Native(address), world) = (&kind, self.world) else { return None };
            let (module, name, _) = &world.natives[address];
            // A module as the instance is no receiver. For `iterator`, a map might be either.
            let is_module = first == 2 && self.expects(1, MAP) && *module != "iterator";
            is_module.then(|| self.typed(1, MAP));
            self.object(self.operand(0), &kind);
            let positions = Vec::from_iter(if is_module { 2..count } else { 1..count });
            (first == 1 || is_module || *module != "koto").then_some(())?;
            self.native(module, &name.to_string(), &positions)?
        };
        self.define(result)
    }

    fn native(&mut self, module: &str, name: &str, positions: &[usize]) -> Option<Value> {
        let (&receiver, rest) = positions.split_first()?;
        let (routine, index): (Routine, _) = match (module, name, rest) {
            ("number", ..) => return self.number_function(name, positions),
            ("koto", "size", []) => {
                return self.size(receiver).map(|size| self.ir.boxed(INT, size));
            }
            ("iterator", ..) => {
                return self
                    .adaptor(name, receiver, rest)
                    .or_else(|| self.consumer(name, receiver, rest));
            }
            ("koto", "copy", []) => (|_, it| KList::from_slice(&list(it).data()).into(), None),
            ("list", "push", [_]) => (insert, None),
            ("list", "insert", &[at, _]) => (insert, Some((at, Cond::ULe))),
            ("list", "pop", []) => (|_, it| list(it).data_mut().pop().into(), None),
            ("list", "remove", &[at]) => (remove, Some((at, Cond::ULt))),
            _ => return None,
        };
        (self.expects(receiver, LIST) && index.is_none_or(|it| self.expects(it.0, INT)))
            .then_some(())?;
        let length = self.size(receiver)?;
        if let Some((position, cond)) = index {
            let (index, state) = (self.payload(position, INT), self.guard_state());
            let is_within = self.ir.compare(cond, index, length);
            self.ir.guard(is_within, state);
        }
        let operands: Vec<_> = positions.iter().map(|&at| self.operand(at)).collect();
        (name != "copy").then(|| self.note_effect(Some(operands[0])));
        let result = self.routine(routine, &operands, None);
        Some(if let "push" | "insert" = name { operands[0] } else { result })
    }

    /// Calls the stand-in that the interpreter has made for this call.
    fn consumer(&mut self, name: &str, receiver: usize, rest: &[usize]) -> Option<Value> {
        let (ip, source) = (self.frame.prototype.ip(self.frame.pc), self.frame.function.source());
        let copy = source.consumers.borrow().iter().find(|it| *it.0 == (ip, name))?.1.1.clone()?;
        let Kind::Function(callee) = self.world.callee(&copy)? else { return None };
        if consumers::calls_last(name, rest.len())? {
            self.callable(*rest.last()?)?;
        }
        let arguments =
            [self.iterator(receiver)?].into_iter().chain(rest.iter().map(|&at| self.operand(at)));
        let (arguments, function, null) =
            (Vec::from_iter(arguments), self.constant(copy)?, self.constant(KValue::Null)?);
        self.invoke(function, &callee, null, &arguments)
    }

    /// Guards an operand to be a function that is no generator.
    pub(super) fn callable(&mut self, position: usize) -> Option<Value> {
        let kind = self
            .callee(position)
            .filter(|it| !matches!(it, Kind::Function(it) if it.signature.flags.is_generator()))?;
        self.object(self.operand(position), &kind);
        Some(self.operand(position))
    }

    /// Guards the function, and lays out its registers as the VM does for these arguments.
    fn activate(
        &mut self,
        function: Value,
        callee: &Rc<Prototype>,
        instance: Value,
        arguments: &[Value],
    ) -> Option<Activation> {
        let (it, profiled) = (callee.signature, self.world.function(callee));
        let (expected, optional) = (
            usize::from(it.arguments) - usize::from(it.flags.is_variadic()),
            usize::from(it.optional),
        );
        let (given, extra) = arguments.split_at(arguments.len().min(expected));
        let skipped = (optional + given.len()).checked_sub(expected)?;
        (callee.flow().is_some()
            && !it.flags.is_generator()
            && (extra.is_empty() || it.flags.is_variadic()))
        .then_some(())?;

        let (object, fields) = self.object(function, &Kind::Function(callee.clone()));
        let mut values = [&[instance], given].concat();
        values.extend(fields[skipped..optional].iter().map(|&field| self.ir.load(object, field)));
        values.extend(it.flags.is_variadic().then(|| self.new_tuple(extra)));
        values.extend(fields[optional..].iter().map(|&field| self.ir.load(object, field)));
        let mut activation = Activation::new(&mut self.ir, profiled);
        activation.registers.iter_mut().zip(values).for_each(|(register, value)| *register = value);
        Some(activation)
    }

    fn invoke(
        &mut self,
        function: Value,
        callee: &Rc<Prototype>,
        instance: Value,
        arguments: &[Value],
    ) -> Option<Value> {
        let activation = self.activate(function, callee, instance, arguments)?;
        if self.may_inline(&activation) {
            return Some(self.inline(activation));
        }
        let arguments: Vec<_> =
            callee.facts(1).live.ones().map(|at| activation.registers[at]).collect();
        let callees = &mut self.unit.callees;
        let index = callees.iter().position(|known| known == callee).unwrap_or(callees.len());
        if index == callees.len() {
            callees.push(callee.clone());
            declare(self.ir.module_mut(), &format!("callee{index}"), arguments.len());
        }
        self.compilation.include(&activation.function);
        let (state, _) = self.call_state();
        self.ir.call(Func::from_index(1 + index), &arguments, Some(state)).next()
    }

    /// Inlines a function of an iterator, as the VM calls it on an output.
    pub(super) fn apply(&mut self, function: Value, kind: &Kind, output: Output) -> Option<Value> {
        let (Kind::Function(callee), null) = (kind, self.constant(KValue::Null)?) else {
            return None;
        };
        let start = 2 + callee.signature.captures;
        let (argument, pair) = match output {
            Output::Pair(first, second) if callee.signature.flags.arg_is_unpacked_tuple() => {
                (callee.signature.arguments == 1 && callee.signature.optional == 0).then_some(())?;
                (
                    self.constant(KValue::TemporaryTuple(RegisterSlice { start, count: 2 }))?,
                    vec![first, second],
                )
            }
            _ => (self.collect(output), Vec::new()),
        };
        let mut activation = self.activate(function, callee, null, &[argument])?;
        activation
            .registers
            .iter_mut()
            .skip(start.into())
            .zip(pair)
            .for_each(|(register, value)| *register = value);
        self.may_inline(&activation).then(|| self.inline(activation))
    }

    fn may_inline(&self, callee: &Activation) -> bool {
        let is_recursive =
            self.callers.iter().chain([&self.frame.prototype]).any(|it| *it == callee.prototype);
        let fits = (1..=MAX_INLINED.min(self.budget)).contains(&callee.function.seen_size());
        fits && !is_recursive && self.callers.len() < MAX_DEPTH
    }

    fn inline(&mut self, callee: Activation) -> Value {
        self.budget -= callee.function.seen_size();
        let has_frame = self.restart.is_none();
        if has_frame {
            self.with_frame(None, |ir, frame| ir.push_frame(frame));
        }
        let caller = replace(&mut self.frame, callee);
        self.callers.push(caller.prototype.clone());
        self.walk(1);
        self.callers.pop();
        let returns = replace(&mut self.frame, caller).returns;
        if has_frame {
            self.ir.pop_frame();
        }
        if returns.is_empty() { self.boxed(BOOL, false) } else { self.merge(returns, 0..1)[0] }
    }
}
