//! Entering compiled code, what it calls, and rebuilding the VM's frames when it exits.
//!
//! Compiled code keeps no register in the VM and pushes no frame there. The frame that it was entered
//! from is its scratch space: a *step* puts one instruction's operands in it, and has the VM execute that.

use std::ffi::c_void;
use std::fmt::Write;
use std::mem::{MaybeUninit, take};
use std::ptr::null_mut;
use std::rc::Rc;

use koto_bytecode::Instruction::{self, *};
use koto_runtime::hook::{ControlFlow, RegisterSlice};
use koto_runtime::{Result, prelude::*};
use unheap::ir::{Const, Field, Layout, Repr, Tag};
use unheap::recover::{Rebuild, Recovery, Take};
use unheap_cranelift::{ExitValue, Status};
use unheap_jit::Entry;

use crate::bytecode::{MAX_REGISTERS, Prototype};
use crate::declarations::{Declarations, Place};
use crate::objects::{Kind, Point, scalar};
use crate::values::{BOOL, FLOAT, TEMPORARY, words};
use crate::world::{Compiled, World};

/// One entry into compiled code. Machine code has its address for a context.
pub struct Run<'a> {
    pub vm: &'a mut KotoVm,
    world: &'a World,
    /// The frames that have exited, innermost first.
    frames: Vec<(Rc<Point>, Vec<KValue>)>,
    /// What came of the innermost frame's instruction, if it has run: where to go on, and what it wrote.
    outcome: Option<Result<(Option<u32>, Vec<KValue>)>>,
    /// The epoch and the numbers of builders at the entry. Code leaves after a step that changes one.
    premises: (u64, usize, usize),
}

/// How a step has ended. The first two are the `bool` that says whether it jumped.
pub enum Stepped {
    Next,
    Jumped,
    /// The code must leave, and [`Run::outcome`] says why.
    Interrupted,
}

/// Runs a unit from its start in the VM's frame, until it returns or exits.
pub fn enter(world: &World, vm: &mut KotoVm, compiled: &Compiled) -> Result<ControlFlow> {
    let (prototype, entry) = &compiled.start;
    let live = prototype.facts(if let Entry::Loop(head) = *entry { head } else { 1 }).live.ones();
    let mut transfer = [const { MaybeUninit::uninit() }; MAX_REGISTERS + 2];
    for (cell, at) in transfer.iter_mut().zip(live) {
        cell.write(vm.frame_registers().get_mut(at).map(take).unwrap_or_default());
    }
    vm.watch(false);
    let mut run =
        Run { premises: premises(world, vm), vm, world, frames: Vec::new(), outcome: None };
    let entry = compiled.code.get().expect("an installed unit has code").entry();
    // SAFETY: the code was made for this context, takes these values over, and gives one on a return.
    unsafe {
        match Status::from_code(entry(
            (&raw mut run).cast(),
            null_mut(),
            transfer.as_mut_ptr().cast(),
        )) {
            Some(Status::Returned) => run.vm.return_with(transfer[0].assume_init_read()),
            _ => run.resume().map(|()| ControlFlow::Continue),
        }
    }
}

fn premises(world: &World, vm: &mut KotoVm) -> (u64, usize, usize) {
    (world.epoch.get(), vm.builders().0.len(), vm.builders().1.len())
}

/// Appends a string, a number, a `bool` or null as the VM displays it.
pub fn append(text: &mut String, part: &KValue) {
    _ = match part {
        KValue::Str(part) => text.write_str(part),
        KValue::Number(number) => write!(text, "{number}"),
        KValue::Bool(truth) => write!(text, "{truth}"),
        _ => text.write_str("null"),
    };
}

impl Run<'_> {
    /// `new`.
    pub fn make(&mut self, kind: &Kind, required: &[KValue]) -> KValue {
        self.world.allocations.update(|count| count + 1);
        kind.make(self.vm, required)
    }

    /// Executes an instruction on the operands in `cells`, and puts what it wrote there.
    ///
    /// # Safety
    /// There is a cell for each register that it reads or writes, and the operands are handed over.
    pub unsafe fn step(&mut self, point: &Point, cells: *mut KValue) -> Stepped {
        let (prototype, vm) = (&*point.prototype, &mut *self.vm);
        let (instruction, _, next) = &prototype.instructions[point.pc];
        let facts = prototype.facts(point.pc);
        self.world.steps.update(|count| count + 1);
        point.enter(vm);
        vm.require_registers(facts.step_registers, false);
        for (cell, &at) in facts.reads.iter().enumerate() {
            // SAFETY: the caller's promise.
            vm.frame_registers()[at] = unsafe { cells.add(cell).read() };
        }
        match instruction {
            LoadNonLocal { .. } | Import { .. } => *vm.scope() = prototype.own_scope(),
            StringPush { .. } => vm.builders().1.push(String::new()),
            _ => {}
        }
        // SAFETY: only `Instruction::Error` owns memory, and a function with one is not compiled.
        let result = vm.step(unsafe { std::ptr::read::<Instruction>(instruction) });
        let mut part = matches!(instruction, StringPush { .. }).then(|| vm.builders().1.pop());
        let (ip, holds) = (vm.position().2, premises(self.world, vm) == self.premises);
        let registers = vm.frame_registers();
        let read = |&at: &usize| part.take().map_or_else(|| take(&mut registers[at]), KValue::from);
        let written = facts.writes.iter().map(read);
        if result.is_err() || !holds {
            self.outcome = Some(result.map(|()| (Some(ip), written.collect())));
            return Stepped::Interrupted;
        }
        // SAFETY: the caller's promise.
        written.enumerate().for_each(|(cell, value)| unsafe { cells.add(cell).write(value) });
        // An operand that stayed here would outlive its variable, and a file would not be closed.
        facts.reads.iter().for_each(|&at| drop(registers.get_mut(at).map(take)));
        if ip == *next { Stepped::Next } else { Stepped::Jumped }
    }

    /// Saves the frames of one call that exits.
    ///
    /// # Safety
    /// As for [`Code::exit`](unheap_cranelift::Code::exit), with the code of `compiled`.
    pub unsafe fn exit(&mut self, compiled: &Compiled, id: u32, cells: *const u64) {
        // SAFETY: the caller's promise.
        let exit = unsafe { compiled.code.get().expect("the unit has code").exit(id, cells) };
        let decode = |value: ExitValue, take| match (value.words(), take) {
            (&[bits], _) => KValue::from(bits as i64),
            // SAFETY: three words are a value, and the code owns those that it hands over.
            (words, Take::Over) => unsafe { words.as_ptr().cast::<KValue>().read() },
            // SAFETY: as above.
            (words, _) => unsafe { &*words.as_ptr().cast::<KValue>() }.clone(),
        };
        let (mut recovery, mut host) = (Recovery::new(), Rebuilder(self, &compiled.declarations));
        let taken = exit.take_over(&mut recovery, decode, &mut host).expect("the tables are valid");
        for frame in taken.recovered().frames().rev() {
            let point = compiled.points[frame.token() as usize].clone();
            if let Some((token, unit)) = point.exit.zip(compiled.handle.unit()) {
                self.world.jit.note_exit(&unit, token);
            }
            self.frames.push((point, frame.values().to_vec()));
        }
    }

    /// Makes the frames that have exited the VM's own.
    fn resume(mut self) -> Result<()> {
        let (vm, (_, mut sequences, mut strings)) = (self.vm, self.premises);
        while let Some((point, values)) = self.frames.pop() {
            let (prototype, facts) = (&*point.prototype, point.prototype.facts(point.pc));
            let (instruction, ip, next) = &prototype.instructions[point.pc];
            let mut held: Vec<_> = point.registers.iter().copied().zip(values).collect();
            let mut context = facts.context.as_ref().expect("the instruction is reachable");
            vm.move_to(&prototype.chunk, *ip, if point.exit.is_some() { *ip } else { *next });
            if let (None, Some(Ok((resumed, written)))) = (self.frames.last(), &mut self.outcome) {
                held.extend(facts.writes.iter().copied().zip(take(written)));
                context = prototype.facts(point.pc + 1).context.as_ref().unwrap_or(context);
                vm.move_to(&prototype.chunk, *ip, resumed.unwrap_or(*next));
            }

            let parts = held.extract_if(.., |it| it.0 >= prototype.first_part());
            let (parts, count) = (Vec::from_iter(parts), prototype.register_count());
            vm.require_registers(held.iter().fold(count, |most, it| most.max(it.0 + 1)), true);
            vm.require_registers(count, false);
            held.into_iter().for_each(|(at, value)| vm.frame_registers()[at] = value);
            let mut parts = parts.into_iter().map(|part| part.1);
            // A callee may have abandoned builders, which then lie above these.
            for &(is_string, count) in &context.builders {
                let (parts, mut text) = (parts.by_ref().take(count), String::new());
                if is_string {
                    parts.for_each(|part| append(&mut text, &part));
                    vm.builders().1.insert(strings, text);
                    strings += 1;
                } else {
                    vm.builders().0.insert(sequences, parts.collect());
                    sequences += 1;
                }
            }
            (*vm.scope(), *vm.catches()) = (prototype.own_scope(), context.catches.clone());
            vm.watch(self.world.function(prototype).is_recording());
            if let Some((callee, _)) = self.frames.last()
                && let Call { result, frame_base, .. } | CallInstance { result, frame_base, .. } =
                    *instruction
            {
                vm.begin_call(&callee.prototype.chunk, 0, frame_base, Some(result));
            }
        }
        self.outcome.map_or(Ok(()), |outcome| outcome.map(drop))
    }
}

/// Interprets a function that compiled code calls, when it has no code or the native stack is full.
///
/// # Safety
/// The context is a run, `prototype` is the address of one, and `transfer` hands over its live registers.
pub unsafe extern "C-unwind" fn interpret(
    run: *mut c_void,
    _: *mut c_void,
    transfer: *mut u64,
    prototype: usize,
) -> u32 {
    // SAFETY: the caller's promise.
    let (run, prototype) = unsafe { (&mut *run.cast::<Run>(), &*(prototype as *const Prototype)) };
    let cells = transfer.cast::<KValue>();
    run.vm.require_registers(0, true);
    run.vm.begin_call(&prototype.chunk, prototype.ip(0), 0, None);
    run.vm.require_registers(prototype.first_part(), true);
    *run.vm.scope() = prototype.own_scope();
    for (cell, at) in prototype.facts(1).live.ones().enumerate() {
        // SAFETY: the caller's promise.
        run.vm.frame_registers()[at] = unsafe { cells.add(cell).read() };
    }
    match run.vm.finish_call() {
        // SAFETY: there is always room for a result.
        Ok(result) if premises(run.world, run.vm) == run.premises => unsafe { cells.write(result) },
        result => run.outcome = Some(result.map(|result| (None, vec![result]))),
    }
    (if run.outcome.is_some() { Status::Exited } else { Status::Returned }) as u32
}

/// Makes the values of an exit. A scalar is an integer with its bits.
struct Rebuilder<'a, 'b>(&'a mut Run<'b>, &'a Declarations);

impl Rebuild for Rebuilder<'_, '_> {
    type Value = KValue;

    fn constant(&mut self, constant: Const) -> KValue {
        match constant {
            Const::Outside(outside) => self.1.constants[outside.index()].clone(),
            Const::F64(bits) | Const::Ptr(bits) => (bits as i64).into(),
            Const::Bool(truth) => i64::from(truth).into(),
            _ => constant.as_int().into(),
        }
    }

    fn selector(&mut self, value: KValue) -> usize {
        scalar(&value) as usize
    }

    fn boxed(&mut self, tag: Tag, payload: KValue) -> KValue {
        match tag {
            BOOL => (scalar(&payload) != 0).into(),
            FLOAT => f64::from_bits(scalar(&payload) as u64).into(),
            TEMPORARY => {
                let [start, count, ..] = scalar(&payload).to_le_bytes();
                KValue::TemporaryTuple(RegisterSlice { start, count })
            }
            _ => payload,
        }
    }

    fn allocate(&mut self, layout: Layout, required: &[KValue]) -> KValue {
        self.0.make(&self.1.kinds[layout.index()], required)
    }

    fn set_field(&mut self, object: KValue, field: Field, value: KValue) {
        match (&self.1.places[field], &object) {
            (Some(Place::Key(key)), KValue::Map(map)) => map.insert(ValueKey::clone(key), value),
            (&Some(Place::Capture(at)), KValue::Function(function)) => {
                function.captures().expect("it has captures").data_mut()[at] = value
            }
            // SAFETY: the iterator is new, and has a scalar of this size there.
            (&Some(Place::Stored(at, repr)), KValue::Iterator(_)) => unsafe {
                let size = match repr {
                    Repr::Bool => 1,
                    Repr::I32 => 4,
                    _ => 8,
                };
                let address = (words(&object)[0] as usize + at) as *mut u8;
                address.copy_from(scalar(&value).to_le_bytes().as_ptr(), size);
            },
            _ => {}
        }
    }

    fn add_field(&mut self, object: KValue, field: Field, value: KValue) {
        self.set_field(object, field, value);
    }

    fn set_element(&mut self, object: KValue, _: Field, index: usize, value: KValue) {
        if let KValue::List(list) = object {
            list.data_mut()[index] = value;
        }
    }

    fn freeze(&mut self, _: KValue) {
        unreachable!("compiled code freezes nothing")
    }
}
