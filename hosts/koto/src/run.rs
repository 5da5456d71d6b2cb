//! Entering compiled code, what it calls, and rebuilding the VM's frames when it exits.
//!
//! Compiled code keeps no register in the VM and pushes no frame there. The frame that it was entered
//! from is its scratch space: a *step* puts one instruction's operands in it, and has the VM execute that.

use std::fmt::Write;
use std::iter::zip;
use std::mem::take;

use koto_bytecode::Instruction::*;
use koto_runtime::hook::ControlFlow;
use koto_runtime::{Result, prelude::*};
use unheap_cranelift::catalog::Cells;
use unheap_jit::Running;
use unheap_jit::registers::{Frame, Native, Position};

use crate::bytecode::Prototype;
use crate::objects::Kind;
use crate::values::address;
use crate::world::World;

/// One entry into compiled code.
pub struct Run<'a> {
    pub vm: &'a mut KotoVm,
    pub world: &'a World,
    /// If the innermost frame's instruction has run: its error, or the offset to go on at and the values written.
    outcome: Option<Result<(Option<u32>, Vec<KValue>)>>,
    /// At the entry, the count of changes to names and the depths of the VM's two stacks of builders. Compiled
    /// code assumes them, so it exits after a step or a call that alters one.
    premises: (u64, usize, usize),
}

fn premises(world: &World, vm: &mut KotoVm) -> (u64, usize, usize) {
    (world.names.changes(), vm.builders().0.len(), vm.builders().1.len())
}

/// Runs a unit from its start in the VM's frame, until it returns or exits.
pub fn enter(world: &World, vm: &mut KotoVm, unit: &Running<World>) -> Result<ControlFlow> {
    vm.watch(false);
    let mut run = Run { premises: premises(world, vm), vm, world, outcome: None };
    let argument =
        |run: &mut Run, at| run.vm.frame_registers().get_mut(at).map(take).unwrap_or_default();
    // SAFETY: the front end guards each value before it relies on its type.
    match unsafe { world.engine.run(unit, &mut run, argument) } {
        Ok(result) => run.vm.return_with(result),
        Err(frames) => run.resume(frames).map(|()| ControlFlow::Continue),
    }
}

/// Joins strings, numbers, `bool`s and nulls as the VM displays them.
pub fn join(parts: &[KValue]) -> String {
    let size = parts.iter().map(|part| if let KValue::Str(it) = part { it.len() } else { 8 });
    let mut text = String::with_capacity(size.sum());
    for part in parts {
        _ = match part {
            KValue::Str(part) => text.write_str(part),
            KValue::Number(number) => write!(text, "{number}"),
            KValue::Bool(truth) => write!(text, "{truth}"),
            _ => text.write_str("null"),
        };
    }
    text
}

impl Native for World {
    /// The kind of a function, if compiled code can call it.
    fn kind_of(&self, value: &KValue) -> Option<Kind> {
        let KValue::Function(it) = value else {
            return address(value).filter(|it| self.natives.contains_key(it)).map(Kind::Native);
        };
        let prototype = self.locate(&it.chunk, it.ip).0.source().clone();
        let scope = it.context.as_ref().map_or(&None, |context| &context.non_locals);
        prototype.is_in_scope(scope).then_some(Kind::Function(prototype))
    }

    fn step(
        run: &mut Run,
        at: &Position<Self>,
        operands: Cells<KValue>,
        results: &mut [KValue],
    ) -> Option<bool> {
        let (prototype, pc, vm) = (at.prototype(), at.pc(), &mut *run.vm);
        let ((instruction, _, next), usage) =
            (&prototype.instructions[pc], prototype.flow().usage(pc));
        run.world.steps.update(|count| count + 1);
        prototype.enter(vm, pc);
        vm.require_registers(prototype.facts(pc).step_registers, false);
        zip(&usage.reads, operands).for_each(|(&at, value)| vm.frame_registers()[at] = value);
        match instruction {
            LoadNonLocal { .. } | Import { .. } => *vm.scope() = prototype.own_scope(),
            StringPush { .. } => vm.builders().1.push(String::new()),
            _ => {}
        }
        let result = vm.step();
        let mut part = matches!(instruction, StringPush { .. }).then(|| vm.builders().1.pop());
        let (ip, holds) = (vm.position().2, premises(run.world, vm) == run.premises);
        let registers = vm.frame_registers();
        let read = |&at: &usize| part.take().map_or_else(|| take(&mut registers[at]), KValue::from);
        let written = usage.writes.iter().map(read);
        if result.is_err() || !holds {
            run.outcome = Some(result.map(|()| (Some(ip), written.collect())));
            return None;
        }
        zip(results, written).for_each(|(result, value)| *result = value);
        // An operand that stayed here would outlive its variable, and a file would not be closed.
        usage.reads.iter().for_each(|&at| drop(registers.get_mut(at).map(take)));
        Some(ip != *next)
    }

    fn interpret(run: &mut Run, callee: &Prototype, registers: Cells<KValue>) -> Option<KValue> {
        let vm = &mut *run.vm;
        vm.require_registers(0, true);
        vm.begin_call(&callee.chunk, callee.ip(0), 0, None);
        vm.require_registers(callee.first_part(), true);
        *vm.scope() = callee.own_scope();
        zip(callee.flow().live(1), registers)
            .for_each(|(at, value)| vm.frame_registers()[at] = value);
        match vm.finish_call() {
            Ok(result) if premises(run.world, vm) == run.premises => return Some(result),
            result => run.outcome = Some(result.map(|result| (None, vec![result]))),
        }
        None
    }
}

impl Run<'_> {
    /// Rebuilds the VM's frames from those of an exit, outermost first.
    fn resume(mut self, frames: Vec<Frame<World>>) -> Result<()> {
        let (vm, (_, mut sequences, mut strings)) = (self.vm, self.premises);
        let mut frames = frames.into_iter().peekable();
        while let Some(mut frame) = frames.next() {
            let (mut held, at) = (Vec::from_iter(frame.take_registers()), frame.position());
            let (prototype, pc) = (at.prototype(), at.pc());
            let (instruction, ip, next) = &prototype.instructions[pc];
            let mut context = prototype.facts(pc).context.as_ref().expect("it is reachable");
            vm.move_to(&prototype.chunk, *ip, if at.exit().is_some() { *ip } else { *next });
            if let (None, Some(Ok((resumed, written)))) = (frames.peek(), &mut self.outcome) {
                held.extend(zip(prototype.flow().usage(pc).writes.clone(), take(written)));
                context = prototype.facts(pc + 1).context.as_ref().unwrap_or(context);
                vm.move_to(&prototype.chunk, *ip, resumed.unwrap_or(*next));
            }

            let parts = held.extract_if(.., |it| it.0 >= prototype.first_part()).map(|it| it.1);
            let (mut parts, count) =
                (Vec::from_iter(parts).into_iter(), prototype.register_count());
            vm.require_registers(held.iter().fold(count, |end, it| end.max(it.0 + 1)), true);
            vm.require_registers(count, false);
            held.into_iter().for_each(|(at, value)| vm.frame_registers()[at] = value);
            // A callee may have abandoned builders, which then lie above these.
            for &(is_string, count) in &context.builders {
                let parts = Vec::from_iter(parts.by_ref().take(count));
                if is_string {
                    vm.builders().1.insert(strings, join(&parts));
                    strings += 1;
                } else {
                    vm.builders().0.insert(sequences, parts);
                    sequences += 1;
                }
            }
            (*vm.scope(), *vm.catches()) = (prototype.own_scope(), context.catches.clone());
            vm.watch(self.world.function(prototype).is_recording());
            if let Some(callee) = frames.peek()
                && let Call { result, frame_base, .. } | CallInstance { result, frame_base, .. } =
                    *instruction
            {
                vm.begin_call(&callee.position().prototype().chunk, 0, frame_base, Some(result));
            }
        }
        self.outcome.map_or(Ok(()), |outcome| outcome.map(drop))
    }
}
