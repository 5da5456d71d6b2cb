//! Leaving compiled code, in either tier: objects, slots and frames go back to the VM.

use std::cell::RefCell;

use unheap::interp::Datum;
use unheap::ir::{Repr, State};
use unheap::recover::{Recovery, Tables};

use crate::heap::{self, Heap};
use crate::jit::{self, Compiled};
use crate::unit::Reason;
use crate::vm::{Thread, raw};

thread_local! {
    static SCRATCH: RefCell<(Recovery<Datum>, Vec<raw::Frame>)> = RefCell::default();
}

/// Takes the exit with this frame state, and returns the status for the compiled code to return.
/// `input` gives the value at a position of [`Tables::inputs`].
pub(crate) fn leave(
    thread: Thread,
    compiled: &Compiled,
    tables: &Tables,
    state: State,
    input: impl FnMut(usize, Repr) -> Datum,
) -> i32 {
    SCRATCH.with_borrow_mut(|(recovery, frames)| {
        let mut heap = Heap { thread, declarations: &compiled.unit.declarations };
        let recovered = recovery.recover(tables, state, input, &mut heap).expect("the IR is valid");
        let index = recovered.frames().last().expect("a state has a frame").token() as usize;
        let exit = &compiled.unit.exits[index];
        frames.clear();
        frames.extend(exit.callers.iter().chain([&exit.frame]));
        let top = exit.top.map_or(-1, |top| top as i32);
        // SAFETY: the stack has room for the unit's extent, which covers these slots and frames.
        unsafe {
            for &(slot, stored) in recovered.pending() {
                thread.frame().set_slot(slot.index(), heap::value(stored));
            }
            raw::uh_write_frames(thread.as_ptr(), frames.as_ptr(), frames.len() as i32, top);
        }
        jit::with(|jit| jit.note_exit(thread, compiled, index, recovered.object_count()));
        if exit.reason == Reason::Collector { raw::status::COLLECT } else { raw::status::RESUME }
    })
}
