//! Reloading an instruction's operands after the host's code for it has collected.

use cranelift_codegen::ir::{self as clif, InstBuilder, types};

use super::Emitter;
use crate::{Held, Word};

/// A word of memory that a moving collector keeps up to date.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Home {
    /// The cell with this index in the frame.
    Cell(clif::StackSlot, usize),
    /// The word at this address.
    Handle(u64),
}

impl Home {
    /// The home that lies this many words further on.
    pub(crate) fn after(self, words: usize) -> Self {
        match self {
            Home::Cell(slot, index) => Home::Cell(slot, index + words),
            Home::Handle(address) => Home::Handle(address + 8 * words as u64),
        }
    }
}

impl Emitter<'_> {
    pub(crate) fn load_home(&mut self, home: Home, ty: clif::Type) -> clif::Value {
        match home {
            Home::Cell(slot, index) => {
                self.ins().stack_load(types::I64, ty, slot, 8 * index as i32)
            }
            Home::Handle(address) => self.load(ty, Word::wide(address), 0),
        }
    }

    /// An operand of the current instruction as it is now, after a call that may have moved its
    /// object. `new` needs this for the required fields, if it stores them after it allocates.
    pub fn reload(&mut self, operand: Held) -> Held {
        let words = operand.words().iter().map(|&word| {
            let found = self.homes.iter().find(|entry| entry.0 == word && word.known().is_none());
            match found {
                Some(&(_, home)) => self.load_home(home, self.type_of(word)).into(),
                None => word,
            }
        });
        Held::collect(operand.ty(), words)
    }
}
