//! The question that a search answers.

use crate::ir::{HeapClass, Type};
use crate::passes::values::numbering::{Key, Version};

/// A read of memory in one version.
#[derive(Clone, Copy, Debug)]
pub(super) struct Query {
    /// The read, without a version.
    pub(super) read: Key,
    pub(super) version: Version,
    pub(super) class: HeapClass,
    pub(super) lane: usize,
    /// The declared type of its one result, if a block parameter may carry that.
    pub(super) param_type: Option<Type>,
}

impl Query {
    /// What the read's result is filed under.
    #[inline]
    pub(super) fn key(&self) -> Key {
        Key { version: Some(self.version), ..self.read }
    }
}
