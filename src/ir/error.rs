//! The error of a declaration, an edit or the verifier.

use std::fmt;

use super::{Block, Edge, Inst};

/// Invalid IR, or misuse of the API: the cause and, where there is one, the place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    message: String,
    function: Option<String>,
    place: Option<Place>,
}

/// A part of a function that an [`Error`] blames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// A block or its parameters.
    Block(Block),
    /// An instruction or its frame state.
    Inst(Inst),
    /// An edge or its arguments.
    Edge(Edge),
}

impl Error {
    #[cold]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), function: None, place: None }))
    }

    /// Out of line, so that a check adds little code to the edit that makes it.
    #[cold]
    #[inline(never)]
    pub(crate) fn formatted(message: fmt::Arguments<'_>) -> Self {
        Self::new(message.to_string())
    }

    pub(crate) fn at(mut self, place: Place) -> Self {
        self.0.place = Some(place);
        self
    }

    pub(crate) fn in_function(mut self, name: &str) -> Self {
        self.0.function = Some(name.to_owned());
        self
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The name of the function at fault.
    pub fn function(&self) -> Option<&str> {
        self.0.function.as_deref()
    }

    /// The part of the function at fault.
    pub fn place(&self) -> Option<Place> {
        self.0.place
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(function) = self.function() {
            write!(formatter, "in `{function}`: ")?;
        }
        match self.place() {
            Some(Place::Block(block)) => write!(formatter, "{block}: ")?,
            Some(Place::Inst(inst)) => write!(formatter, "{inst}: ")?,
            Some(Place::Edge(edge)) => write!(formatter, "{edge}: ")?,
            None => {}
        }
        formatter.write_str(self.message())
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::ir::Error::formatted(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;
