//! Guesses, from the order of translation, which slots hold closures that the unit has just made.
//!
//! A function such as `each(list, action)` has seen too many actions for its profile to name one,
//! yet where it is inlined the action is plain to see. A hint only chooses what to test for, so a
//! wrong one costs time and nothing else.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unheap::ir::Value;

use crate::vm::Proto;

pub(super) struct Closure {
    pub(super) proto: Proto,
    pub(super) upvalues: Vec<Hint>,
}

pub(super) type Hint = Option<Rc<Closure>>;

#[derive(Default)]
pub(super) struct Hints {
    slots: Vec<Hint>,
    values: FxHashMap<Value, Rc<Closure>>,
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

    pub(super) fn note_store(&mut self, slot: usize, value: Value) {
        if self.slots.len() <= slot {
            self.slots.resize(slot + 1, None);
        }
        self.slots[slot] = self.of(value);
    }

    pub(super) fn forget_from(&mut self, slot: usize) {
        self.slots.truncate(slot);
    }
}
