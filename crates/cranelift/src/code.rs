//! Machine code, and how to call it.

use std::ffi::c_void;
use std::sync::Arc;

use cranelift_codegen::ir::types;
use unheap::recover::Tables;

use crate::exit::ExitTable;
use crate::link::Callers;
use crate::memory::Executable;
use crate::roots::StackMap;
use crate::{Exit, Link, Routine, Word};

/// How a host calls a compiled function: `context`, `frame` and `transfer`, giving a [`Status`].
///
/// The first two mean what the host likes. `transfer` holds the words of the arguments, each
/// zero-extended to 64 bits, and then takes those of the results or of the exception. A panic in a
/// [helper](crate::Emitter::call_rust) unwinds out of the call.
pub type Entry = unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, *mut u64) -> u32;

/// How a compiled function ended.
///
/// The codes from 64 up are free for the host. A caller that gets one returns it at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Status {
    /// Its results are in the transfer words.
    Returned,
    /// The exception is in the transfer words.
    Threw,
    /// It left through a frame state. A caller that gets this leaves through its own, if it has one.
    Exited,
    /// It reached `trap`, or failed a check that can neither exit nor throw.
    Trapped,
}

impl Status {
    /// The status that an [`Entry`] returned, unless that is one of the host's own.
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::Returned, Self::Threw, Self::Exited, Self::Trapped].get(code as usize).copied()
    }
}

impl From<Status> for Word {
    fn from(status: Status) -> Self {
        Word::Known(types::I32, status as u64)
    }
}

/// The machine code of one function. Dropping it frees the code, so no call may still be in it.
#[derive(Debug)]
pub struct Code {
    pub(crate) name: String,
    /// The links that lead here, if the code is linkable. It is declared first, so that they are
    /// cleared before the code is freed.
    pub(crate) callers: Option<Callers>,
    pub(crate) executable: Executable,
    /// The [`Entry`], if the function itself uses registers.
    pub(crate) adapter: Option<Executable>,
    /// The size of its native frame.
    #[cfg_attr(not(feature = "ready"), expect(dead_code))]
    pub(crate) frame_bytes: usize,
    pub(crate) exits: ExitTable,
    pub(crate) _callees: Callees,
    /// The stack maps whose addresses it holds.
    pub(crate) _maps: Vec<Arc<StackMap>>,
}

/// What some code calls, which must live as long as it does.
#[derive(Debug)]
pub(crate) struct Callees {
    pub(crate) _routines: Vec<Routine>,
    pub(crate) _links: Vec<Link>,
}

impl Code {
    /// Where to call it. The address is good for as long as this lives.
    pub fn entry(&self) -> Entry {
        let bytes = self.adapter.as_ref().unwrap_or(&self.executable).bytes();
        // SAFETY: the bytes are executable, and are a function of this signature.
        unsafe { std::mem::transmute::<*const u8, Entry>(bytes.as_ptr()) }
    }

    /// The machine code, for a profiler or a disassembler.
    pub fn bytes(&self) -> &[u8] {
        self.executable.bytes()
    }

    /// The frame states and recipes of its exits.
    pub fn tables(&self) -> &Tables {
        &self.exits.recipes
    }

    /// How many exits it has. Their ids count from zero, so a host can keep a counter for each.
    pub fn exit_count(&self) -> usize {
        self.exits.len()
    }

    /// The exit that the code is taking.
    ///
    /// # Safety
    /// `id` and `cells` are what this code gave to the call that [`Host::exit`](crate::Host::exit)
    /// emitted, and that call lasts as long as the result.
    #[inline]
    pub unsafe fn exit(&self, id: u32, cells: *const u64) -> Exit<'_> {
        // SAFETY: the caller's promise.
        unsafe { self.exits.exit(id, cells) }
    }
}
