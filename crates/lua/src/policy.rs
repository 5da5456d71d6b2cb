//! When to profile, compile, inline and give up. The waits follow from `--hot`.

use std::ffi::c_int;

use crate::entry::Entry;

/// After this many compilations an entry keeps the code that it has.
pub(crate) const COMPILATION_LIMIT: u32 = 12;

/// The most bytes that a unit's allocation sites may need together. When memory runs out, they and
/// the next exit are served from the reserve of `allocator.rs`.
pub(crate) const ALLOCATION_LIMIT: usize = 256 << 10;

/// The most frames of a unit, its own included.
pub(crate) const DEPTH_LIMIT: usize = 10;
/// The bytecodes of a unit past which only small functions are inlined.
const UNIT_SIZE: usize = 900;

/// The size of the largest callee to inline, in instructions seen to run. Compiling an instruction
/// costs as much as thousands of calls, so a large callee pays only if the call is frequent, or if
/// inlining it may keep new objects virtual.
pub(crate) fn callee_size_limit(
    frequency: f32,
    has_fresh_objects: bool,
    unit_size: usize,
) -> usize {
    match frequency {
        _ if unit_size > 2 * UNIT_SIZE => 0,
        _ if unit_size > UNIT_SIZE => 10,
        _ if has_fresh_objects => 160,
        10.0.. => 160,
        0.2.. => 30,
        _ => 10,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    hot: c_int,
}

impl Policy {
    pub(crate) fn new(hot: c_int) -> Self {
        Self { hot }
    }

    /// The calls and iterations after which a function is profiled.
    pub(crate) fn arrivals_before_warm(self) -> c_int {
        self.hot / 4
    }

    /// Counted from when the function became warm, or lost its last code. Calls wait longer than
    /// loops, so that a loop is compiled, with its callees inlined, before they are alone.
    pub(crate) fn arrivals_before_compiling(self, entry: Entry, compilations: u32) -> c_int {
        match (compilations, entry) {
            (0, Entry::Loop(_)) => self.hot,
            (0, Entry::Call) => self.hot.saturating_mul(2),
            _ => (self.hot / 16).saturating_mul(1 << compilations.min(20)).max(1),
        }
    }

    /// A further wait, which grows with the number of instructions `compiled` so far. A program with
    /// a few hot spots gets them compiled at once, and one that is warm all over only its hottest.
    pub(crate) fn extra_arrivals(self, entry: Entry, compiled: u64) -> c_int {
        let extra = (self.hot / 100).saturating_mul(compiled.min(50_000) as c_int) / 10;
        if entry == Entry::Call { extra.saturating_mul(2) } else { extra }
    }

    /// The arrivals after which an entry tries again, when there was no memory to compile it.
    pub(crate) fn arrivals_while_short_of_memory(self) -> c_int {
        self.hot.saturating_mul(64)
    }

    /// What a run of a compiled loop counts toward compiling the code around it.
    pub(crate) fn credit_for_loop(self) -> c_int {
        self.hot / 32
    }

    /// The instructions profiled in a function that has just become warm.
    pub(crate) fn first_recording(self) -> c_int {
        3000
    }

    /// The instructions profiled after an exit that the profile did not foresee.
    pub(crate) fn recording_after_exit(self) -> c_int {
        300
    }

    /// The failures after which an exit's unit is discarded: about as many as cost what compiling
    /// its `size` instructions again will.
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

    /// The runs of an exit that no profile can remove, after which its entry is interpreted.
    pub(crate) fn failures_before_giving_up(self) -> u32 {
        (self.hot as u32).saturating_mul(10).max(100)
    }
}
