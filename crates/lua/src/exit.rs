//! Leaving compiled code, in either tier: objects, slots and frames go back to the VM.

use std::cell::{Cell, RefCell};

use unheap::interp::Datum;
use unheap::ir::{Repr, State};
use unheap::recover::{Recovery, Tables};

use crate::heap::{self, Heap};
use crate::unit::Unit;
use crate::vm::{Thread, Value, raw, tag};

thread_local! {
    static SCRATCH: RefCell<(Recovery<Datum>, Vec<raw::Frame>)> = RefCell::default();
    /// The tables that the last exit has rebuilt from parts that its caller passed. If there are any, the next
    /// exit is that caller's, and no collector runs between the two.
    static HANDED_OVER: Cell<Vec<Value>> = Cell::default();
}

/// An exit after which the VM's frames are complete again.
pub(crate) struct TakenExit {
    /// Its position among the unit's exits.
    pub(crate) index: usize,
    /// How many objects it had to make.
    pub(crate) rebuilt: usize,
}

/// Takes the exit with this frame state, from code that was entered with the frame `root`.
/// `input` gives the value at a position of [`Tables::inputs`].
pub(crate) fn leave(
    thread: Thread,
    root: *mut raw::CallInfo,
    unit: &Unit,
    tables: &Tables,
    state: State,
    input: impl FnMut(usize, Repr) -> Datum,
) -> TakenExit {
    SCRATCH.with_borrow_mut(|(recovery, frames)| {
        // SAFETY: the frame is one of this thread's, and nothing looks at those above it meanwhile.
        let innermost = unsafe { (&raw mut (*thread.as_ptr()).ci).replace(root) };
        let mut heap = Heap { thread, declarations: &unit.declarations };
        let recovered = recovery.recover(tables, state, input, &mut heap).expect("the IR is valid");
        let frame = recovered.frames().last().expect("a state has a frame");
        let index = frame.token() as usize;
        let exit = &unit.exits[index];

        // The callee's copy of a table that went as parts is the one that lives on.
        let boxed = |table: &Datum| heap::value(table.boxed(tag::TABLE));
        let (ours, theirs) =
            (frame.values()[..exit.passed.len()].iter().map(boxed), HANDED_OVER.take());
        let surviving =
            |value| ours.clone().zip(&theirs).find(|it| it.0 == value).map_or(value, |it| *it.1);
        HANDED_OVER.set(recovered.handover().iter().map(boxed).map(surviving).collect());
        frames.clear();
        frames.extend(exit.callers.iter().chain(&exit.frame));
        let top = exit.top.map_or(-1, |top| top as i32);
        // SAFETY: the stack has room for the unit's extent, which covers these slots and frames.
        unsafe {
            for &(slot, stored) in recovered.pending() {
                thread.frame().set_slot(slot.index(), surviving(heap::value(stored)));
            }
            // The callee has declined, so the interpreter makes the call.
            if theirs.is_empty() {
                exit.passed
                    .iter()
                    .zip(ours)
                    .for_each(|(&slot, it)| thread.frame().set_slot(slot, it));
            }
            (*thread.as_ptr()).ci = innermost;
            if exit.frame.is_some() {
                raw::uh_write_frames(thread.as_ptr(), frames.as_ptr(), frames.len() as i32, top);
            }
        }
        TakenExit { index, rebuilt: recovered.object_count() }
    })
}
