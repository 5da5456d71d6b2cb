//! The counts that `--stats` writes, and the counter behind `--fail-guard-every`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use unheap::interp::Counters;
use unheap::ir::Op;

use crate::unit::Reason;
use crate::vm::raw;

/// What compiled code has executed. It counts these itself, so they are apart from the JIT's state.
#[derive(Default)]
struct Executed {
    bytecodes: Cell<i64>,
    allocations: Cell<u64>,
    slot_stores: Cell<u64>,
    guards: Cell<u64>,
    failure_period: Cell<u64>,
    since_failure: Cell<u64>,
}

thread_local! {
    static EXECUTED: Executed = Executed::default();
}

/// `Operation::Count`. An exit takes back what it will not run.
pub(crate) extern "C" fn uh_count_compiled(bytecodes: i64) {
    EXECUTED.with(|executed| executed.bytecodes.update(|count| count + bytecodes));
}

/// `Operation::Survive`.
pub(crate) extern "C" fn uh_survive() -> bool {
    EXECUTED.with(|executed| {
        executed.since_failure.update(|count| (count + 1) % executed.failure_period.get());
        executed.since_failure.get() != 0
    })
}

/// The count that machine code raises when it executes this operation. It lives as long as the thread.
pub(crate) fn counter_of(op: Op) -> Option<*mut u64> {
    EXECUTED.with(|executed| match op {
        Op::New(_) => Some(executed.allocations.as_ptr()),
        Op::PutStack(_) => Some(executed.slot_stores.as_ptr()),
        _ => op.is_guard().then_some(executed.guards.as_ptr()),
    })
}

pub(crate) fn set_failure_period(period: u64) {
    EXECUTED.with(|executed| executed.failure_period.set(period));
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
    pub(crate) exits: [u64; Reason::ALL.len()],
    pub(crate) rebuilt_objects: u64,
    pub(crate) compilations: u64,
    pub(crate) recompilations: u64,
    pub(crate) failed_compilations: u64,
    pub(crate) abandoned_entries: u64,
    pub(crate) freed_units: u64,
    pub(crate) instructions_before: u64,
    pub(crate) instructions_after: u64,
    pub(crate) front_end_time: Duration,
    pub(crate) optimizer_time: Duration,
    pub(crate) back_end_time: Duration,
}

impl Stats {
    /// Keys may be added, but none may go or change its meaning.
    pub(crate) fn to_json(&self) -> Value {
        let exits: BTreeMap<_, _> =
            Reason::ALL.iter().map(|&(reason, name)| (name, self.exits[reason as usize])).collect();
        // SAFETY: there is one thread.
        let (objects, bytes) =
            unsafe { (raw::uh_allocated_objects, raw::uh_vm_bytes + raw::uh_compiled_bytes) };
        let times = [self.front_end_time, self.optimizer_time, self.back_end_time];
        EXECUTED.with(|executed| {
            json!({
                "compiled_bytecodes": executed.bytecodes.get(),
                "interpreted_bytecodes": self.interpreted_bytecodes,
                "allocations": objects,
                "allocated_bytes": bytes,
                "compiled_allocations": executed.allocations.get(),
                "rebuilt_objects": self.rebuilt_objects,
                "slot_stores": executed.slot_stores.get(),
                "guards": executed.guards.get(),
                "exits": exits,
                "compilations": self.compilations,
                "recompilations": self.recompilations,
                "failed_compilations": self.failed_compilations,
                "abandoned_entries": self.abandoned_entries,
                "freed_units": self.freed_units,
                "instructions_before": self.instructions_before,
                "instructions_after": self.instructions_after,
                "compile_seconds": times.iter().sum::<Duration>().as_secs_f64(),
                "front_end_seconds": times[0].as_secs_f64(),
                "optimizer_seconds": times[1].as_secs_f64(),
                "back_end_seconds": times[2].as_secs_f64(),
            })
        })
    }
}
