//! Names for a function and for the places in it where compiled code starts.

use crate::bytecode::Pc;
use crate::vm::Proto;

/// Names a warm function. An id is never reused, while the address of a `Proto` may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(pub(crate) u64);

/// A place where compiled code starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    Call,
    /// The head of a loop. Its code ends where the loop does.
    Loop(Pc),
}

impl Entry {
    /// From its index among the function's points in `vm/jit.h`.
    pub(crate) fn from_point(index: usize) -> Self {
        index.checked_sub(1).map_or(Entry::Call, Entry::Loop)
    }

    pub(crate) fn pc(self, proto: Proto) -> Pc {
        match self {
            Entry::Call => proto.is_vararg().into(),
            Entry::Loop(head) => head,
        }
    }
}
