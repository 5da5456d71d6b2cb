//! The counts of a JIT, and the file that `--stats` writes.

use std::fmt::Write;
use std::time::Duration;

use crate::language::Reason;

const REASONS: [(Reason, &str); 8] = [
    (Reason::EntryType, "entry_type"),
    (Reason::Speculation, "speculation"),
    (Reason::UnseenPath, "unseen_path"),
    (Reason::Unsupported, "unsupported"),
    (Reason::LoopEnd, "loop_end"),
    (Reason::Collector, "collector"),
    (Reason::Invalidated, "invalidated"),
    (Reason::Forced, "forced"),
];

/// What a JIT has done so far. The times are measured, and no decision depends on them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The instructions that profiles have observed.
    pub profiled_bytecodes: u64,
    /// The compilations that have started, and that the ledger has not put off.
    pub compilations: u64,
    /// Those of an entry that had been compiled before.
    pub recompilations: u64,
    /// Those that ended in an error.
    pub failed_compilations: u64,
    /// The translations that the ledger has put off once it knew their size.
    pub postponed_compilations: u64,
    /// The entries that were left to the interpreter, because their code kept exiting.
    pub abandoned_entries: u64,
    /// The units for which something that they depended on has ended.
    pub invalidated_units: u64,
    /// The units that have been freed.
    pub freed_units: u64,
    /// The size of the IR before the passes.
    pub instructions_before: u64,
    /// The size of the IR after the passes.
    pub instructions_after: u64,
    /// The time in the host's translation.
    pub front_end_time: Duration,
    /// The time in the passes.
    pub optimizer_time: Duration,
    /// The time in the host's lowering and in Cranelift.
    pub back_end_time: Duration,
    /// What the ledger reckons that profiling and compiling have cost.
    pub estimated_cost: Duration,
    /// What the ledger reckons that compiled code has saved. It is zero with
    /// [`Options::hot`](crate::Options::hot), which turns the meters off.
    pub estimated_saving: Duration,
    pub(crate) exits: [u64; REASONS.len()],
}

impl Stats {
    /// How many exits have been taken for this reason.
    pub fn exits(&self, reason: Reason) -> u64 {
        self.exits[reason as usize]
    }

    /// Keys may be added, but none may go or change its meaning.
    pub(crate) fn to_json(&self, host_counts: &[(&str, u64)]) -> String {
        let counts = [
            ("profiled_bytecodes", self.profiled_bytecodes),
            ("compilations", self.compilations),
            ("recompilations", self.recompilations),
            ("failed_compilations", self.failed_compilations),
            ("postponed_compilations", self.postponed_compilations),
            ("abandoned_entries", self.abandoned_entries),
            ("invalidated_units", self.invalidated_units),
            ("freed_units", self.freed_units),
            ("instructions_before", self.instructions_before),
            ("instructions_after", self.instructions_after),
        ];
        let times = [
            ("compile", self.front_end_time + self.optimizer_time + self.back_end_time),
            ("front_end", self.front_end_time),
            ("optimizer", self.optimizer_time),
            ("back_end", self.back_end_time),
            ("estimated_cost", self.estimated_cost),
            ("estimated_saving", self.estimated_saving),
        ];
        let mut json = String::from("{\n");
        for (key, count) in host_counts.iter().chain(&counts) {
            _ = writeln!(json, "  {key:?}: {count},");
        }
        for (key, time) in times {
            _ = writeln!(json, "  \"{key}_seconds\": {:.6},", time.as_secs_f64());
        }
        let exits = REASONS.map(|(reason, key)| format!("    {key:?}: {}", self.exits(reason)));
        json + "  \"exits\": {\n" + &exits.join(",\n") + "\n  }\n}\n"
    }
}
