//! Guesses, from the order of translation, which slots hold constants, and which hold objects that the
//! unit has just made.
//!
//! A guard for a guessed constant folds if the guess is right, and the front end can look into the
//! constant meanwhile. The new objects steer inlining in two ways. A call that is not inlined would materialize those objects, so a
//! larger callee is worth inlining. And where the profile of `each(list, action)` has seen too many
//! actions to name one, the hint names the closure that this caller passes. A wrong hint costs time,
//! or an exit, and nothing else.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unheap::ir::Value;

use super::versions::Paths;
use crate::versions::Path;
use crate::vm::{self, Proto, Table, raw};

pub(super) enum Fresh {
    Table {
        /// The number of further entries that its constructor made room for.
        room: Cell<usize>,
        /// The elements that it has room for, if its constructor gives it fewer; else 0.
        reserved: usize,
        /// The constant that it has got as its metatable.
        metatable: Cell<Option<Table>>,
    },
    Closure {
        proto: Proto,
        upvalues: Vec<Hint>,
    },
}

impl Fresh {
    pub(super) fn proto(&self) -> Option<Proto> {
        if let Fresh::Closure { proto, .. } = self { Some(*proto) } else { None }
    }

    pub(super) fn metatable(&self) -> Option<&Cell<Option<Table>>> {
        if let Fresh::Table { metatable, .. } = self { Some(metatable) } else { None }
    }

    /// Notes a new entry in a table, and estimates the bytes by which the table grows.
    pub(super) fn add_entry(&self) -> usize {
        match self {
            Fresh::Table { room, .. } if room.get() > 0 => {
                room.update(|entries| entries - 1);
                0
            }
            // A hash part is on average three quarters full.
            _ => size_of::<raw::Node>() * 4 / 3,
        }
    }

    pub(super) fn upvalue(&self, index: usize) -> Hint {
        if let Fresh::Closure { upvalues, .. } = self { upvalues[index].clone() } else { None }
    }
}

pub(super) type Hint = Option<Rc<Fresh>>;

#[derive(Default)]
pub(super) struct Hints {
    slots: Vec<Hint>,
    values: FxHashMap<Value, Rc<Fresh>>,
    constant_slots: Vec<Option<vm::Value>>,
    constants: FxHashMap<Value, vm::Value>,
    /// Unlike the other hints these follow the control flow, since each piece of `Work` has its own.
    pub(super) paths: Paths,
    value_paths: FxHashMap<Value, Rc<Path>>,
}

impl Hints {
    pub(super) fn of(&self, value: Value) -> Hint {
        self.values.get(&value).cloned()
    }

    pub(super) fn of_slot(&self, slot: usize) -> Hint {
        self.slots.get(slot)?.clone()
    }

    /// Gives a value its hint, and returns the value.
    pub(super) fn attach(&mut self, value: Value, hint: Hint) -> Value {
        self.values.extend(hint.map(|hint| (value, hint)));
        value
    }

    pub(super) fn constant(&self, value: Value) -> Option<vm::Value> {
        self.constants.get(&value).copied()
    }

    pub(super) fn constant_in(&self, slot: usize) -> Option<vm::Value> {
        *self.constant_slots.get(slot)?
    }

    pub(super) fn attach_constant(&mut self, value: Value, constant: Option<vm::Value>) {
        self.constants.extend(constant.map(|constant| (value, constant)));
    }

    pub(super) fn path_in(&self, slot: usize) -> Option<Rc<Path>> {
        self.paths.get(slot)?.clone()
    }

    pub(super) fn set_path(&mut self, slot: usize, path: Option<Rc<Path>>) {
        if path.is_some() || slot < self.paths.len() {
            self.paths.resize(self.paths.len().max(slot + 1), None);
            self.paths[slot] = path;
        }
    }

    /// Gives a value that was read from a slot the hints of that slot, and returns the value.
    pub(super) fn recall(&mut self, value: Value, slot: usize) -> Value {
        self.attach_constant(value, self.constant_in(slot));
        self.value_paths.extend(self.path_in(slot).map(|path| (value, path)));
        self.attach(value, self.of_slot(slot))
    }

    /// Another path, or the VM, may have left other values in these slots.
    pub(super) fn forget_constants(&mut self, slots: impl Iterator<Item = usize>) {
        slots.for_each(|slot| _ = self.constant_slots.get_mut(slot).map(Option::take));
    }

    /// The code of the closure that a slot seems to hold.
    pub(super) fn callee_in(&self, slot: usize) -> Option<Proto> {
        self.constant_in(slot).and_then(vm::Value::as_proto).or_else(|| self.of_slot(slot)?.proto())
    }

    pub(super) fn note_store(&mut self, slot: usize, value: Value) {
        if self.slots.len() <= slot {
            self.slots.resize(slot + 1, None);
            self.constant_slots.resize(slot + 1, None);
        }
        self.constant_slots[slot] = self.constant(value);
        self.slots[slot] = self.of(value);
        self.set_path(slot, self.value_paths.get(&value).cloned());
    }

    /// The value has been stored in an object that is not new.
    pub(super) fn note_escape(&mut self, value: Value) {
        let Some(escaped) = self.of(value).filter(|hint| hint.proto().is_none()) else { return };
        self.slots.iter_mut().for_each(|slot| _ = slot.take_if(|hint| Rc::ptr_eq(hint, &escaped)));
    }

    pub(super) fn any_below(&self, slot: usize) -> bool {
        self.slots.iter().take(slot).any(Option::is_some)
    }

    /// Whether the new object in `slot` seems to be in one below `end` too.
    pub(super) fn is_also_below(&self, slot: usize, end: usize) -> bool {
        let mut below = self.slots.iter().take(end).flatten();
        self.of_slot(slot).is_some_and(|hint| below.any(|it| Rc::ptr_eq(it, &hint)))
    }

    /// The new objects in the slots, to [`restore`](Self::restore) for another path.
    pub(super) fn objects(&self) -> Vec<Hint> {
        self.slots.clone()
    }

    pub(super) fn restore(&mut self, objects: Vec<Hint>) {
        self.constant_slots.resize(objects.len(), None);
        self.slots = objects;
    }

    pub(super) fn forget_from(&mut self, slot: usize) {
        self.slots.truncate(slot);
        self.constant_slots.truncate(slot);
        self.paths.truncate(slot);
    }
}
