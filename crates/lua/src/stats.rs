//! The counts that `--stats` writes beside those of `unheap-jit`.

use std::cell::Cell;

use unheap::interp::Counters;
use unheap::ir::Op;

use crate::vm::raw;

/// What compiled code has executed. It counts these itself, so they are apart from the JIT's state.
#[derive(Default)]
struct Executed {
    bytecodes: Cell<i64>,
    allocations: Cell<u64>,
    slot_stores: Cell<u64>,
    guards: Cell<u64>,
}

thread_local! {
    static EXECUTED: Executed = Executed::default();
}

/// `Operation::Count`. An exit takes back what it will not run.
pub(crate) extern "C" fn uh_count_compiled(bytecodes: i64) {
    EXECUTED.with(|executed| executed.bytecodes.update(|count| count + bytecodes));
}

/// The count that machine code raises when it executes this operation. It lives as long as the thread.
pub(crate) fn counter_of(op: Op) -> Option<*mut u64> {
    EXECUTED.with(|executed| match op {
        Op::New(_) => Some(executed.allocations.as_ptr()),
        Op::PutStack(_) => Some(executed.slot_stores.as_ptr()),
        _ => op.is_guard().then_some(executed.guards.as_ptr()),
    })
}

/// Adds what the reference interpreter has run between two readings of its counters.
pub(crate) fn add_executed(before: Counters, after: Counters) {
    EXECUTED.with(|executed| {
        executed.allocations.update(|count| count + after.allocations() - before.allocations());
        executed.slot_stores.update(|count| count + after.slot_stores() - before.slot_stores());
        executed.guards.update(|count| count + after.guards() - before.guards());
    });
}

#[derive(Default)]
pub(crate) struct Stats {
    pub(crate) interpreted_bytecodes: u64,
    pub(crate) rebuilt_objects: u64,
}

impl Stats {
    /// Keys may be added, but none may go or change its meaning.
    pub(crate) fn counts(&self) -> [(&'static str, u64); 8] {
        // SAFETY: only the thread that runs the JIT's state uses them.
        let (objects, bytes) =
            unsafe { (raw::uh_allocated_objects, raw::uh_vm_bytes + raw::uh_compiled_bytes) };
        EXECUTED.with(|executed| {
            [
                ("compiled_bytecodes", executed.bytecodes.get().max(0) as u64),
                ("interpreted_bytecodes", self.interpreted_bytecodes),
                ("allocations", objects),
                ("allocated_bytes", bytes),
                ("compiled_allocations", executed.allocations.get()),
                ("rebuilt_objects", self.rebuilt_objects),
                ("slot_stores", executed.slot_stores.get()),
                ("guards", executed.guards.get()),
            ]
        })
    }
}
