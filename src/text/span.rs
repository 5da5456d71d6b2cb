//! Pieces of a text, and faults that point at one.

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

/// An [`Error`](super::Error) whose line and column are not worked out yet.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) span: Span,
    pub(super) message: String,
}
