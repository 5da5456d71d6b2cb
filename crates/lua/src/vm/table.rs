//! A Lua table.

use super::object::Object;
use super::raw;
use super::value::{Value, tag};

/// The node of a key, in a hash part of `1 << log_size` nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) node: u16,
    pub(crate) log_size: u8,
}

/// The nodes that a search for an absent key visits, in a hash part of `1 << log_size` nodes. None has
/// the key's stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Absence {
    pub(crate) log_size: u8,
    length: u8,
    nodes: [u8; 4],
}

impl Absence {
    /// The collision chain, from the key's main position.
    pub(crate) fn chain(&self) -> &[u8] {
        &self.nodes[..self.length.into()]
    }
}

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

    pub(crate) fn object(self) -> Object {
        // SAFETY: the table is live.
        unsafe { Object::new(self.0.cast()) }
    }

    pub(crate) fn value(self) -> Value {
        // SAFETY: the table is live.
        unsafe { Value::new(tag::TABLE, self.0 as u64) }
    }

    /// Makes the VM report stores under watched keys.
    pub(crate) fn watch_entries(self) {
        // SAFETY: the table is live.
        unsafe { (*self.0).flags |= raw::HAS_WATCHED_ENTRIES }
    }

    /// Where the table has a key, if that is a short string.
    pub(crate) fn position(self, key: Value) -> Option<Position> {
        if key.tag() != tag::SHORT_STRING {
            return None;
        }
        // SAFETY: both are live. For an absent key the address is outside the nodes.
        let (found, nodes, log_size) = unsafe {
            let found = raw::luaH_getshortstr(self.0, key.bits() as *mut _);
            (found as usize, (*self.0).node as usize, (*self.0).lsizenode)
        };
        let node = found.wrapping_sub(nodes) / size_of::<raw::Node>();
        (node >> log_size == 0).then_some(Position { node: node.try_into().ok()?, log_size })
    }

    /// The nodes to test to show that the table lacks a short string, if the hash part is small and the chain short.
    pub(crate) fn absence(self, key: Value) -> Option<Absence> {
        let stamp = (key.tag() == tag::SHORT_STRING).then(|| raw::uh_stamp_of(key.bits()));
        let stamp = stamp.filter(|&stamp| stamp != 0)?;
        // SAFETY: both are live.
        let (table, hash) = unsafe { (&*self.0, (*(key.bits() as *const raw::TString)).hash) };
        let mut absence = Absence { log_size: table.lsizenode, length: 0, nodes: [0; 4] };
        let mut index = hash & u32::from(u8::try_from((1_u64 << table.lsizenode) - 1).ok()?);
        loop {
            *absence.nodes.get_mut(usize::from(absence.length))? = index as u8;
            absence.length += 1;
            // SAFETY: a chain stays within the hash part.
            match unsafe { &*table.node.add(index as usize) } {
                node if node.stamp == stamp => return None,
                node if node.next == 0 => return Some(absence),
                node => index = index.wrapping_add_signed(node.next),
            }
        }
    }

    pub(crate) fn has_hash_part(self) -> bool {
        // SAFETY: the table is live.
        unsafe { !(*self.0).lastfree.is_null() }
    }

    /// How many elements the VM finds without a search; at most the size of the array part.
    pub(crate) fn array_limit(self) -> u32 {
        // SAFETY: the table is live.
        unsafe { (*self.0).alimit }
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

    /// The key under which `table.insert` would append.
    pub(crate) fn next_key(self) -> Value {
        // SAFETY: the table is live.
        Value::integer(unsafe { raw::uh_peek_border(self.0) }.wrapping_add(1))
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
