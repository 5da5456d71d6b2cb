//! What a pass did, or could not do, and why.

use std::fmt;

use crate::ir::Inst;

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

/// A number with its noun: "1 store", "2 stores".
pub(in crate::passes) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
