//! The minimum wait before each step in the life of a unit. The ledger may make it longer.
//!
//! An *arrival* is a call of a function, or a trip of a loop, in the interpreter.

use std::num::NonZeroU32;

use crate::language::Entry;

/// The countdown of an entry that is not to be compiled.
pub(crate) const NEVER: u32 = i32::MAX as u32;
/// After this many compilations an entry keeps the code that it has.
pub(crate) const MAX_COMPILATIONS: u32 = 12;
/// The instructions profiled in a function that has just become warm.
pub(crate) const FIRST_RECORDING: u32 = 3000;
/// Without `--hot`, a small function records only this many times its size.
const RECORDING_PER_INSTRUCTION: usize = 64;
/// A recording asks after each this many instructions whether the ledger is overdrawn, and pauses if so.
pub(crate) const INSTALMENT: u32 = 256;
/// The instructions profiled after an exit that the profile did not foresee.
pub(crate) const RECORDING_AFTER_EXIT: u32 = 300;
/// An exit that keeps failing asks the ledger for a recompilation once in this many failures.
pub(crate) const FAILURES_BETWEEN_BIDS: u32 = 16;
/// The arrivals between two looks at the compiler thread.
pub(crate) const ARRIVALS_WHILE_COMPILING: u32 = 64;
/// After each this many runs of a unit, the kit checks that they saved more than entering it cost.
pub(crate) const RUNS_ON_TRIAL: i32 = 128;
/// The arrivals that are interpreted before a unit that did not pay gets another trial.
pub(crate) const ARRIVALS_PASSED_OVER: i32 = 16_384;

/// The arrivals before a new function's first report while the ledger has no funds. That report costs as
/// much as a few hundred arrivals.
pub(crate) const MAX_SILENCE: u32 = 16_384;
/// For this long at the start of a run, a host need not report its functions.
pub(crate) const DORMANT_NANOS: u64 = 4_000_000;
/// After so many arrivals in a row have found no code, a host need report only one in
/// [`SAMPLING_PERIOD`]. That is a prime, so that the samples seldom fall in step with a loop.
pub(crate) const MISSES_BEFORE_SAMPLING: u32 = 64;
pub(crate) const SAMPLING_PERIOD: u32 = 37;

const DEFAULT_HOT: u32 = 1000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    hot: u32,
    is_fixed: bool,
}

impl Policy {
    pub(crate) fn new(hot: Option<NonZeroU32>) -> Self {
        Self { hot: hot.map_or(DEFAULT_HOT, NonZeroU32::get), is_fixed: hot.is_some() }
    }

    /// The arrivals at all of a function's entries after which it is profiled.
    pub(crate) fn arrivals_before_warm(self) -> u32 {
        self.hot / 4
    }

    /// The instructions to profile in a function of this size, when it becomes warm.
    pub(crate) fn first_recording(self, size: usize) -> u32 {
        let enough = if self.is_fixed { usize::MAX } else { RECORDING_PER_INSTRUCTION * size };
        enough.clamp(INSTALMENT as usize, FIRST_RECORDING as usize) as u32
    }

    /// The arrivals that an entry waits, from when its function became warm or it lost its code.
    pub(crate) fn arrivals_before_compiling(self, entry: Entry, compilations: u32) -> u32 {
        let wait = match (compilations, entry) {
            // A loop should be compiled, with its callees inlined, before they are compiled alone.
            (0, Entry::Call) => self.hot.saturating_mul(2),
            (0, Entry::Loop(_)) => self.hot,
            _ => (self.hot / 16).max(1).saturating_mul(1 << compilations.min(24)),
        };
        wait.min(NEVER)
    }

    /// The arrivals after which an entry tries again, when the host was not ready to compile it.
    pub(crate) fn arrivals_after_refusal(self) -> u32 {
        self.hot.saturating_mul(64)
    }

    /// How many arrivals at the enclosing entry one run of a compiled loop counts as. The ledger turns
    /// arrivals into time, so without `--hot` they must add up to about the cost of the loop's exit.
    pub(crate) fn credit_for_loop(self) -> u32 {
        if self.is_fixed { self.hot / 32 } else { 4 }
    }

    /// The failures after which an exit's unit is discarded. They grow with what it costs to compile
    /// its `size` instructions again.
    pub(crate) fn failures_before_recompiling(self, compilations: u32, size: usize) -> u32 {
        let first = (self.hot as usize).saturating_mul(size) / 300;
        u32::try_from(first.max(1) << compilations.saturating_sub(1).min(3)).unwrap_or(u32::MAX)
    }

    /// Whether to profile what follows this failure of an exit. Profiling is slow, so few are.
    pub(crate) fn profiles_failure(self, failures: u32, threshold: u32) -> bool {
        failures <= threshold
            && (failures <= 8
                || failures.is_multiple_of(threshold / 16 + 1)
                || failures == threshold)
    }

    /// Whether to compile an exit that has now been taken this often. Several exits of the machine code
    /// may share a token, so it gets a few chances.
    pub(crate) fn compiles_exit(self, count: u32) -> bool {
        [2, 8, 32].map(|factor| self.hot.saturating_mul(factor)).contains(&count)
            && count < u32::MAX
    }

    /// The failures of an exit that no profile can remove, after which its entry is interpreted.
    pub(crate) fn failures_before_giving_up(self) -> u32 {
        self.hot.saturating_mul(10).max(100)
    }
}
