//! Tables keyed by a handle, for what a pass knows of each value, block or instruction.

use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use crate::tables::{Frugal, lengthen};

/// A table starts with this much room, so that a small function seldom has to move it.
const FIRST_BYTES: usize = 2048;

/// A handle that converts to and from a dense index. Every handle of the IR is one, and so is a
/// node of a [`Graph`](crate::dataflow::Graph).
pub trait Entity: Copy + Eq + Debug {
    /// Its index, counted from zero.
    fn index(self) -> usize;

    /// The handle with this index.
    fn from_index(index: usize) -> Self;
}

impl Entity for usize {
    #[inline]
    fn index(self) -> usize {
        self
    }

    #[inline]
    fn from_index(index: usize) -> Self {
        index
    }
}

impl Entity for u32 {
    #[inline]
    fn index(self) -> usize {
        self as usize
    }

    #[inline]
    fn from_index(index: usize) -> Self {
        index as u32
    }
}

/// Declares the handle of a table that is private to the library. An `Option` of one takes 4 bytes.
macro_rules! entity {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(std::num::NonZeroU32);

        impl $crate::ir::Entity for $name {
            #[inline]
            fn index(self) -> usize {
                self.0.get() as usize - 1
            }

            #[inline]
            fn from_index(index: usize) -> Self {
                Self(std::num::NonZeroU32::MIN.saturating_add(index as u32))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(formatter, concat!($prefix, "{}"), $crate::ir::Entity::index(*self))
            }
        }
    };
}
pub(crate) use entity;

/// A value for every entity of one kind. An entry that has not been written holds the table's
/// default, so the table is right for entities that are made after it.
///
/// ```
/// use unheap::ir::{SideTable, Value};
///
/// let mut uses = SideTable::<Value, u32>::new();
/// uses[Value::from_index(7)] += 1;
/// assert_eq!((uses[Value::from_index(7)], uses[Value::from_index(100)]), (1, 0));
/// ```
#[derive(Clone)]
pub struct SideTable<K, V> {
    entries: Vec<V>,
    default: V,
    key: PhantomData<fn(K)>,
}

impl<K, V: Default> Default for SideTable<K, V> {
    fn default() -> Self {
        Self::with_default(V::default())
    }
}

impl<K, V: Default> SideTable<K, V> {
    /// A table in which every entry is `V::default()`. It allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<K, V> SideTable<K, V> {
    /// A table in which every entry is `default`. It allocates nothing.
    pub const fn with_default(default: V) -> Self {
        Self { entries: Vec::new(), default, key: PhantomData }
    }

    /// Sets every entry back to the default, and keeps the memory.
    pub fn clear(&mut self) {
        self.entries.clear();
    }
}

impl<K: Entity, V: Clone> SideTable<K, V> {
    /// Clears the table and makes room for the first `bound` entities, such as
    /// [`Function::value_bound`](super::Function::value_bound). That is faster than growing.
    pub fn reset(&mut self, bound: usize) {
        self.entries.clear();
        self.cover(bound);
    }

    /// The entries in order, at least up to the last that has been written.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (K, &V)> + ExactSizeIterator {
        self.entries.iter().enumerate().map(|(index, value)| (K::from_index(index), value))
    }

    /// The values of [`iter`](Self::iter), to change.
    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut()
    }

    #[cold]
    fn grow_to(&mut self, index: usize) {
        // A few at a time, since entities tend to be written in the order of their making.
        self.cover(index + 16);
    }

    #[inline]
    fn cover(&mut self, bound: usize) {
        if self.entries.capacity() == 0 && bound > 0 {
            self.entries.reserve_exact(bound.max(FIRST_BYTES / size_of::<V>().max(1)));
        }
        lengthen(&mut self.entries, bound, self.default.clone());
    }
}

impl<K: Entity, V> Index<K> for SideTable<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: K) -> &V {
        self.entries.get(key.index()).unwrap_or(&self.default)
    }
}

impl<K: Entity, V: Clone> IndexMut<K> for SideTable<K, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut V {
        if key.index() >= self.entries.len() {
            self.grow_to(key.index());
        }
        &mut self.entries[key.index()]
    }
}

impl<K: Entity, V: Debug> Debug for SideTable<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries((0..).map(K::from_index).zip(&self.entries)).finish()
    }
}

/// The table that issues the handles of one kind, one for each item added.
#[derive(Clone, Debug)]
pub(crate) struct Store<K, V> {
    items: Vec<V>,
    key: PhantomData<fn(K)>,
}

impl<K, V> Default for Store<K, V> {
    fn default() -> Self {
        Self { items: Vec::new(), key: PhantomData }
    }
}

impl<K: Entity, V> Store<K, V> {
    #[inline]
    pub(crate) fn add(&mut self, item: V) -> K {
        K::from_index(self.items.add(item))
    }

    /// The handle that the next item will get.
    #[inline]
    pub(crate) fn next_key(&self) -> K {
        K::from_index(self.items.len())
    }

    pub(crate) fn clear(&mut self) {
        self.items.clear();
    }

    /// Takes back the handles from the first `len` on.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.items.truncate(len);
    }

    /// The handles issued so far. It borrows nothing, so the table may change meanwhile.
    pub(crate) fn keys(&self) -> impl DoubleEndedIterator<Item = K> + use<K, V> {
        (0..self.items.len()).map(K::from_index)
    }
}

/// The items, in the order of their handles.
impl<K, V> std::ops::Deref for Store<K, V> {
    type Target = [V];

    #[inline]
    fn deref(&self) -> &[V] {
        &self.items
    }
}

impl<K, V> std::ops::DerefMut for Store<K, V> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [V] {
        &mut self.items
    }
}

impl<K: Entity, V> Index<K> for Store<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: K) -> &V {
        &self.items[key.index()]
    }
}

impl<K: Entity, V> IndexMut<K> for Store<K, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut V {
        &mut self.items[key.index()]
    }
}
