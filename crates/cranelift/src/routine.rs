//! Small shared pieces of machine code that keep every register.
//!
//! A plain call, even in a cold block, makes the register allocator split or spill every value that
//! is live there, all floats among them, and it often does so on the hot path.

use std::sync::Arc;

use cranelift_codegen::ir::{self as clif, types};
use memmap2::Mmap;

use crate::{Emitter, Word};

/// Machine code that compiled functions [call](Emitter::call_routine) without losing a register, in
/// place of a sequence that would be slow to compile at every use. It lives as long as they do.
#[derive(Clone, Debug)]
pub struct Routine {
    pub(crate) memory: Arc<Mmap>,
    pub(crate) param_count: usize,
}

impl Routine {
    pub(crate) fn address(&self) -> Word {
        Word::wide(self.memory.as_ptr() as u64)
    }
}

/// The integer arguments that the trampoline passes on.
pub(crate) const TRAMPOLINE_ARGUMENTS: usize = 5;

/// The routine that calls C. It takes the address of a word that holds the target and then its
/// result, and the arguments.
pub(crate) fn trampoline(
    emit: &mut Emitter<'_>,
    [word, arguments @ ..]: [clif::Value; TRAMPOLINE_ARGUMENTS + 1],
) {
    let target = emit.load(types::I64, word, 0);
    let [result] = emit.call(target.into(), &arguments.map(Word::from), [types::I64]);
    emit.store(result, word, 0);
}
