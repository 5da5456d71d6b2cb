//! Why a run could not go on.

use std::fmt;

use crate::ir::Inst;

/// What kind of thing stopped a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// Undefined behaviour that is not a matter of types, such as an index out of range.
    Undefined,
    /// A value lacks the type that is claimed for it.
    FalseClaim,
    /// An operation received a value outside the type that it relies on.
    WrongType,
    /// A host operation did more than it declared.
    FalseDeclaration,
    /// A counted object is leaked, used after it has been freed, or freed twice.
    Miscounted,
    /// The run went past a limit.
    Limit,
    /// The host does not implement an operation.
    Unsupported,
}

/// Why a run could not go on, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: FaultKind,
    message: String,
    place: Option<(String, Inst)>,
}

impl Fault {
    /// A fault of the instruction that is running. The machine adds the place.
    #[cold]
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), place: None }))
    }

    pub(super) fn at(mut self, function: &str, inst: Inst) -> Self {
        self.0.place.get_or_insert_with(|| (function.to_owned(), inst));
        self
    }

    /// What kind it is.
    pub fn kind(&self) -> FaultKind {
        self.0.kind
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The name of the function that was running, and its instruction.
    pub fn place(&self) -> Option<(&str, Inst)> {
        self.0.place.as_ref().map(|(function, inst)| (function.as_str(), *inst))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((function, inst)) = self.place() {
            write!(formatter, "in `{function}`: {inst}: ")?;
        }
        let kind = match self.kind() {
            FaultKind::Undefined | FaultKind::WrongType => "undefined behaviour",
            FaultKind::FalseClaim => "false type claim",
            FaultKind::FalseDeclaration => "false declaration",
            FaultKind::Miscounted => "wrong reference count",
            FaultKind::Limit => "limit reached",
            FaultKind::Unsupported => "not supported",
        };
        write!(formatter, "{kind}: {}", self.message())
    }
}

impl std::error::Error for Fault {}

/// Returns a [`Fault`] of this kind, with a formatted message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            let kind = $crate::interp::FaultKind::$kind;
            return Err($crate::interp::Fault::new(kind, format!($($message)+)));
        }
    };
}
pub(super) use require;
