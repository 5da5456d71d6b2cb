//! Registers, upvalues and closures.
//!
//! From where a closure may have captured a register until it is closed, the register lives in a
//! cell and is reached only through that. A cell is an ordinary object, so one that never escapes
//! costs nothing; one that is materialized opens itself on the register's slot.

use std::rc::Rc;

use unheap::ir::{NewInst, Op, Slot, SlotAccess, SlotSet, Type, Value};
use unheap_jit::Reason;

use super::Translator;
use super::activation::Top;
use super::hints::{Fresh, Hint};
use crate::bytecode::{Count, Operand, Register};
use crate::declarations::{Object, Operation};
use crate::vm::{Capture, raw, tag};

impl Translator<'_> {
    pub(super) fn get_slot(&mut self, slot: usize) -> Value {
        let value = self.builder.get_stack(Slot::from_index(slot), Type::ANY);
        self.hints.recall(value, slot)
    }

    pub(super) fn put_slot(&mut self, slot: usize, value: Value) {
        self.extent = self.extent.max(slot + 1);
        self.hints.note_store(slot, value);
        self.builder.put_stack(Slot::from_index(slot), value);
    }

    pub(super) fn get_slots(&mut self, slots: std::ops::Range<usize>) -> Vec<Value> {
        slots.map(|slot| self.get_slot(slot)).collect()
    }

    /// Puts values in the slots from `first`, with as many nils or as few values as are wanted.
    pub(super) fn put_slots(&mut self, first: usize, values: &[Value], wanted: Count) -> Top {
        let nil = self.builder.constant(tag::NIL);
        for position in 0..wanted.unwrap_or(values.len()) {
            self.put_slot(first + position, values.get(position).copied().unwrap_or(nil));
        }
        wanted.map_or(Top::Known(first + values.len()), |_| Top::Unused)
    }

    pub(super) fn get(&mut self, register: Register) -> Value {
        match self.frame.cell(register) {
            Some(cell) => self.read_cell(cell, self.hints.of_slot(self.frame.index(register))),
            None => self.get_slot(self.frame.index(register)),
        }
    }

    pub(super) fn set(&mut self, register: Register, value: Value) {
        match self.frame.cell(register) {
            Some(cell) => {
                self.hints.note_store(self.frame.index(register), value);
                self.builder.store(cell, self.declarations.fields.cell_value, value);
            }
            None => self.put_slot(self.frame.index(register), value),
        }
    }

    pub(super) fn operand(&mut self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.get(register),
            Operand::Constant(value) => self.constant(value),
            Operand::Upvalue(index) => self.constant_upvalue(index).unwrap_or_else(|| {
                let cell = self.upvalue_cell(index);
                self.read_cell(cell, self.upvalue_hint(index))
            }),
        }
    }

    /// Ends the path with the instruction's result.
    pub(super) fn finish_with(&mut self, target: Register, value: Value) {
        self.set(target, value);
        self.fall_through();
    }

    /// The same for a value from the heap, whose type is a guess.
    pub(super) fn finish_load(&mut self, target: Register, value: Value) {
        let refined = self.speculate(value, self.site().result);
        self.hints.attach_constant(refined, self.hints.constant(value));
        self.hints.attach(refined, self.hints.of(value));
        self.finish_with(target, refined);
    }

    fn read_cell(&mut self, cell: Value, hint: Hint) -> Value {
        let value = self.builder.load(cell, self.declarations.fields.cell_value);
        self.hints.attach(value, hint)
    }

    fn upvalue_hint(&self, index: usize) -> Hint {
        self.frame.hint.as_ref()?.upvalue(index)
    }

    pub(super) fn upvalue_cell(&mut self, index: usize) -> Value {
        let field = self.declarations.cell(self.builder.module_mut(), index);
        self.builder.load(self.frame.closure.expect("set on entry"), field)
    }

    pub(super) fn set_upvalue(&mut self, index: usize, source: Register) {
        let (cell, value) = (self.upvalue_cell(index), self.get(source));
        let is_watched = self.builder.load(cell, self.declarations.fields.is_cell_watched);
        self.guard_not(is_watched);
        self.builder.store(cell, self.declarations.fields.cell_value, value);
        self.fall_through();
    }

    /// Takes over the cell that the interpreter may have opened for a register.
    pub(super) fn adopt_cell(&mut self, register: Register) {
        let slot = SlotSet::from(self.frame.slot(register));
        let access = SlotAccess::none().with_reads(slot);
        let index = self.integer(self.frame.index(register) as i64);
        let cell = self.host_with_slots(Operation::FindCell, &[index], access);
        self.builder.kill_stack(self.frame.slot(register));
        self.frame.cells.extend(cell.map(|cell| (register, cell)));
    }

    pub(super) fn host_with_slots(
        &mut self,
        operation: Operation,
        args: &[Value],
        access: SlotAccess,
    ) -> Option<Value> {
        let access = self.builder.edit(|editor| editor.add_slot_override(access));
        let inst =
            self.builder.emit(NewInst::new(Op::Host(operation.host_op(), Some(access)), args));
        self.builder.function().result(inst)
    }

    pub(super) fn new_cell(&mut self, register: Register, has_value: bool) -> Value {
        let fields = self.declarations.fields;
        let cell = self.builder.new_object(Object::Cell.layout(), &[]);
        self.charge(size_of::<raw::UpVal>());
        if has_value {
            let value = self.get(register);
            self.builder.store(cell, fields.cell_value, value);
        }
        self.builder.kill_stack(self.frame.slot(register));
        let home = self.integer(self.frame.index(register) as i64);
        self.builder.store(cell, fields.cell_home, home);
        cell
    }

    pub(super) fn closure(&mut self, target: Register, child: usize) {
        let function = Rc::clone(&self.frame.function);
        let (proto, live) = (function.proto().child(child), function.flow().live(self.frame.pc));
        let bytes = size_of::<raw::LClosure>() + proto.captures().len() * size_of::<usize>();
        if !self.budget(bytes) {
            return self.exit(Reason::Unsupported);
        }
        let code = self.address(proto.as_ptr() as usize);
        let count = self.integer(proto.captures().len() as i64);
        let closure = self.builder.new_object(Object::Closure.layout(), &[code, count]);
        for (index, capture) in proto.captures().enumerate() {
            let cell = match capture {
                Capture::Upvalue(index) => self.upvalue_cell(index),
                Capture::Register(register) => self.frame.cell(register).unwrap_or_else(|| {
                    let cell = self.new_cell(register, live.contains(register));
                    self.frame.cells.push((register, cell));
                    cell
                }),
            };
            let field = self.declarations.cell(self.builder.module_mut(), index);
            self.builder.add_field(closure, field, cell);
        }
        self.frame.cells.sort_by_key(|cell| cell.0);
        self.charge(bytes);
        let closure = self.builder.boxed(tag::LUA_FUNCTION, closure);
        let upvalues = proto.captures().map(|capture| match capture {
            Capture::Upvalue(index) => self.upvalue_hint(index),
            Capture::Register(register) if register == target => None,
            Capture::Register(register) => self.hints.of_slot(self.frame.index(register)),
        });
        let hint = Fresh::Closure { proto, upvalues: upvalues.collect() };
        self.hints.attach(closure, Some(Rc::new(hint)));
        self.finish_with(target, closure);
    }

    /// Closes the cells from register `first` up. Their registers get the values back, because
    /// they may stay in scope a little longer.
    pub(super) fn close_cells(&mut self, first: Register) {
        let fields = self.declarations.fields;
        while let Some((register, cell)) = self.frame.cells.pop_if(|cell| cell.0 >= first) {
            let (value, nowhere) = (self.builder.load(cell, fields.cell_value), self.integer(0));
            self.builder.store(cell, fields.cell_home, nowhere);
            self.set(register, value);
            self.frame.state = None;
        }
    }
}
