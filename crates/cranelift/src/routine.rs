//! Small shared pieces of machine code that keep every register.
//!
//! A plain call, even in a cold block, makes the register allocator split or spill every value that
//! is live there, all floats among them, and it often does so on the hot path.

use std::sync::Arc;

use crate::Word;
use crate::memory::Executable;

/// Machine code that compiled functions [call](crate::Emitter::call_routine) without losing a
/// register, in place of a sequence that would be slow to compile at every use. It lives as long as
/// they do.
#[derive(Clone, Debug)]
pub struct Routine {
    pub(crate) code: Arc<Executable>,
    /// The code that `code` calls, if it only saves the registers around that.
    pub(crate) _body: Option<Arc<Executable>>,
    pub(crate) param_count: usize,
}

impl Routine {
    pub(crate) fn address(&self) -> Word {
        Word::wide(self.code.address() as u64)
    }
}
