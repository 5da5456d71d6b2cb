//! What a run of the optimizer did, and what it could not.

use std::fmt;
use std::time::Duration;

use crate::ir::{Assumption, Inst};

/// Whether a [`Remark`] tells of a change or of a missed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The pass made a change.
    Done,
    /// The pass left something as it was.
    Missed,
    /// A finding of a pass that changes nothing.
    Found,
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Outcome::Done => "done",
            Outcome::Missed => "missed",
            Outcome::Found => "found",
        })
    }
}

/// One decision of a pass. Its code is stable; its wording is not.
///
/// The instructions that it names may have been removed since. The function still knows their
/// operations and origins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    outcome: Outcome,
    code: &'static str,
    message: String,
    subject: Option<Inst>,
    path: Vec<Inst>,
}

impl Remark {
    /// A remark on an instruction, or on the whole function.
    pub fn new(
        outcome: Outcome,
        code: &'static str,
        subject: impl Into<Option<Inst>>,
        message: impl Into<String>,
    ) -> Self {
        Self { outcome, code, message: message.into(), subject: subject.into(), path: Vec::new() }
    }

    /// Appends instructions to the path from the subject to the one to blame, which comes last.
    pub fn blaming(mut self, path: impl IntoIterator<Item = Inst>) -> Self {
        self.path.extend(path);
        self
    }

    /// Whether it tells of a change or of a missed one.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The reason, as a word in `snake_case` that the pass's page lists.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// The reason, for a reader.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The instruction that it is about.
    pub fn subject(&self) -> Option<Inst> {
        self.subject
    }

    /// The instruction to blame.
    pub fn blame(&self) -> Option<Inst> {
        self.path.last().copied()
    }

    /// The uses that lead from the subject to the instruction to blame.
    pub fn path(&self) -> &[Inst] {
        &self.path
    }
}

/// One run of one pass.
#[derive(Clone, Debug)]
pub struct PassReport {
    pub(super) name: &'static str,
    pub(super) changed: bool,
    pub(super) insts_before: usize,
    pub(super) insts_after: usize,
    pub(super) decisions: u64,
    pub(super) work: u64,
    pub(super) time: Option<Duration>,
    pub(super) remarks: Vec<Remark>,
}

impl PassReport {
    /// The pass's name.
    pub fn name(&self) -> &'static str {
        self.name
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
