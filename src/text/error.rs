//! The error of text that does not parse, or does not verify.

use std::fmt;
use std::ops::Range;

use super::span::Span;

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

/// A piece of a text. It displays as `line:column`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub(super) line: u32,
    pub(super) column: u32,
    pub(super) span: Span,
}

impl Location {
    /// The line on which it starts, from 1.
    pub fn line(&self) -> usize {
        self.line as usize
    }

    /// The character of that line at which it starts, from 1.
    pub fn column(&self) -> usize {
        self.column as usize
    }

    /// Its bytes in the text.
    pub fn range(&self) -> Range<usize> {
        self.span.range()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.line, self.column)
    }
}
