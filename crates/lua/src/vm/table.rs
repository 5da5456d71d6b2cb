//! A Lua table.

use super::raw;
use super::value::{Value, tag};

/// A table. Every access is raw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Table(*mut raw::Table);

impl Table {
    pub(super) fn from_nullable(table: *mut raw::Table) -> Option<Self> {
        (!table.is_null()).then_some(Self(table))
    }

    pub(crate) fn address(self) -> usize {
        self.0 as usize
    }

    /// Makes the collector call `uh_on_table_free` when it frees this table.
    pub(crate) fn watch(self) {
        // SAFETY: the table is live.
        unsafe { raw::uh_watch_table(self.0) }
    }

    pub(crate) fn get(self, key: Value) -> Value {
        // SAFETY: both are live, and a raw lookup cannot throw.
        unsafe { raw::uh_peek(self.0, key) }
    }

    pub(crate) fn metatable(self) -> Option<Table> {
        // SAFETY: the table is live.
        Self::from_nullable(unsafe { (*self.0).metatable })
    }

    /// Whether the array part ends in an element, and none follows.
    pub(crate) fn is_full(self) -> bool {
        let has = |key| !self.get(Value::integer(key)).is_nil();
        has(self.array_size().into()) && !has(i64::from(self.array_size()) + 1)
    }

    /// Whether `#` finds a border right at `alimit`, where it starts to search.
    pub(crate) fn has_border_at_limit(self) -> bool {
        // SAFETY: the table is live.
        unsafe { raw::uh_peek_border(self.0) == i64::from((*self.0).alimit) }
    }

    /// The capacity of the array part.
    pub(crate) fn array_size(self) -> u32 {
        // SAFETY: the table is live.
        unsafe { raw::luaH_realasize(self.0) }
    }
}

impl Value {
    pub(crate) fn as_table(self) -> Option<Table> {
        (self.tag() == tag::TABLE).then_some(Table(self.bits() as *mut raw::Table))
    }
}
