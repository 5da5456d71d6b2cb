//! When to profile, compile, inline and give up. Every threshold follows from `--hot`.

use std::ffi::c_int;

use crate::function::Entry;

/// After this many compilations an entry keeps the code that it has.
pub(crate) const COMPILATION_LIMIT: u32 = 12;

/// The most frames of a unit, its own included.
pub(crate) const DEPTH_LIMIT: usize = 10;
/// The most instructions seen to run in a function that is inlined.
pub(crate) const CALLEE_SIZE_LIMIT: usize = 160;
/// The same at a call that seldom runs, or once a unit is past its size.
pub(crate) const SMALL_CALLEE_SIZE: usize = 10;
/// A call seldom runs if it does so less often than this, for each run of its loop or function.
pub(crate) const COLD_CALL_SHARE: f32 = 0.02;
/// The bytecodes of a unit past which only small functions are inlined.
pub(crate) const UNIT_SIZE_LIMIT: usize = 900;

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
            _ => (self.hot / 16).saturating_mul(1 << compilations).max(1),
        }
    }

    /// What a run of a compiled loop counts toward compiling the code around it.
    pub(crate) fn credit_for_loop(self) -> c_int {
        self.hot / 32
    }

    /// The instructions profiled in a function that has just become warm.
    pub(crate) fn first_recording(self) -> c_int {
        self.hot.saturating_mul(8).max(2000)
    }

    /// The instructions profiled after an exit that the profile did not foresee.
    pub(crate) fn recording_after_exit(self) -> c_int {
        300
    }

    /// The failures after which an exit's unit is discarded.
    pub(crate) fn failures_before_recompiling(self, compilations: u32) -> u32 {
        (self.hot as u32 / 64).max(1).saturating_mul(1 << compilations.saturating_sub(1))
    }

    /// The runs of an exit that no profile can remove, after which its entry is interpreted.
    pub(crate) fn failures_before_giving_up(self) -> u32 {
        (self.hot as u32).saturating_mul(10).max(100)
    }
}
