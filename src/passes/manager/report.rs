//! What a run of the optimizer did, and what it could not.

use std::time::Duration;

use super::remark::Remark;
use crate::ir::Assumption;

/// One run of one pass.
#[derive(Clone, Debug)]
pub struct PassReport {
    pub(super) name: &'static str,
    pub(super) description: &'static str,
    pub(super) changed: bool,
    pub(super) insts_before: usize,
    pub(super) insts_after: usize,
    pub(super) decisions: u64,
    pub(super) work: u64,
    pub(super) time: Option<Duration>,
    pub(super) remarks: Vec<Remark>,
    pub(super) plan: Option<String>,
}

impl PassReport {
    /// The pass's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What the pass does, in a line.
    pub(crate) fn description(&self) -> &'static str {
        self.description
    }

    /// Whether it edited the function.
    pub fn changed(&self) -> bool {
        self.changed
    }

    /// The number of instructions that it was given.
    pub fn insts_before(&self) -> usize {
        self.insts_before
    }

    /// The number of instructions that it left.
    pub fn insts_after(&self) -> usize {
        self.insts_after
    }

    /// The fuel that it burnt.
    pub fn decisions(&self) -> u64 {
        self.decisions
    }

    /// The steps that it took: a measure of time that does not depend on the machine.
    pub fn work(&self) -> u64 {
        self.work
    }

    /// Its wall time with that of the analyses it asked for, if timings are on.
    pub fn time(&self) -> Option<Duration> {
        self.time
    }

    /// Its remarks, if remarks are on.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// What `escape`, `scalar_replace` or `materialize` decided at each instruction, if plans are on.
    /// The text is for people, and may change.
    pub fn plan(&self) -> Option<&str> {
        self.plan.as_deref()
    }
}

/// One run of a pipeline on one function.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub(super) passes: Vec<PassReport>,
    pub(super) assumptions: Vec<Assumption>,
    pub(super) cancelled: bool,
}

impl Report {
    /// The passes that ran, in order.
    pub fn passes(&self) -> &[PassReport] {
        &self.passes
    }

    /// The remarks of all passes, in order.
    pub fn remarks(&self) -> impl Iterator<Item = &Remark> {
        self.passes.iter().flat_map(|pass| &pass.remarks)
    }

    /// The assumptions that the optimized function depends on, sorted. When one ends, the host must
    /// invalidate the code.
    pub fn assumptions(&self) -> &[Assumption] {
        &self.assumptions
    }

    /// Whether the run was cancelled. The function is then valid, and only partly optimized.
    pub fn was_cancelled(&self) -> bool {
        self.cancelled
    }
}
