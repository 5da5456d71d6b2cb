//! The error of text that does not parse, or does not verify.

use std::fmt;

use super::Location;

/// What is wrong with a text, and where. It displays as `line:column: cause`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    location: Location,
}

impl Error {
    pub(super) fn new(message: String, location: Location) -> Self {
        Self { message, location }
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The text at fault.
    pub fn location(&self) -> Location {
        self.location
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.location, self.message)
    }
}

impl std::error::Error for Error {}

/// A run of bytes of the text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    pub(super) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    #[cold]
    pub(super) fn fault(self, message: impl Into<String>) -> Fault {
        Fault { span: self, message: message.into() }
    }

    /// Places the error of a declaration or an edit here.
    pub(super) fn blame<T>(self, result: Result<T, crate::ir::Error>) -> Result<T, Fault> {
        result.map_err(|error| self.fault(error.message()))
    }
}

/// An [`Error`] whose line and column are not worked out yet.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) span: Span,
    pub(super) message: String,
}
