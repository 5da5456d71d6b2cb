//! Why a function has no machine code.

use std::fmt;

use unheap::ir::{Function, Inst};

/// A function that cannot be lowered, or machine code that cannot be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    function: Option<String>,
    inst: Option<Inst>,
}

impl Error {
    /// An error with this cause. The compiler adds the place.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), function: None, inst: None }
    }

    pub(crate) fn unsupported(what: &str) -> Self {
        Self::new(format_args!("this host does not lower {what}"))
    }

    pub(crate) fn at(self, inst: Inst) -> Self {
        Self { inst: Some(inst), ..self }
    }

    pub(crate) fn within(self, function: &Function) -> Self {
        self.named(function.name().to_owned())
    }

    pub(crate) fn named(self, function: String) -> Self {
        Self { function: Some(function), ..self }
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The instruction to blame, if there is one.
    pub fn inst(&self) -> Option<Inst> {
        self.inst
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(function) = &self.function {
            write!(formatter, "in `{function}`: ")?;
        }
        if let Some(inst) = self.inst {
            write!(formatter, "{inst}: ")?;
        }
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
