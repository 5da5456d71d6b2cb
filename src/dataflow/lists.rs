//! Many short lists in one vector, for graphs that are built edge by edge.

use crate::ir::{Entity, SideTable, Store, entity};

entity! {
    /// A place in one of the lists, from which to go on reading it.
    pub(crate) struct Link "link"
}

/// A list of items for each key. Items come back latest first.
#[derive(Clone, Debug)]
pub(crate) struct Lists<K: Entity, T> {
    heads: SideTable<K, Option<Link>>,
    links: Store<Link, (T, Option<Link>)>,
}

impl<K: Entity, T> Default for Lists<K, T> {
    fn default() -> Self {
        Self { heads: SideTable::new(), links: Store::default() }
    }
}

impl<K: Entity, T: Copy> Lists<K, T> {
    /// Empties every list, and keeps the memory.
    pub(crate) fn clear(&mut self) {
        self.heads.clear();
        self.links.clear();
    }

    #[inline]
    pub(crate) fn push(&mut self, key: K, item: T) {
        let next = self.heads[key].replace(self.links.next_key());
        self.links.add((item, next));
    }

    #[inline]
    pub(crate) fn get(&self, key: K) -> impl Iterator<Item = T> {
        let mut next = self.head(key);
        std::iter::from_fn(move || self.advance(&mut next))
    }

    /// The start of a list, for a reader that adds to the lists between calls of `advance`.
    #[inline]
    pub(crate) fn head(&self, key: K) -> Option<Link> {
        self.heads[key]
    }

    /// Returns the item at `place`, and moves `place` to the next one.
    #[inline]
    pub(crate) fn advance(&self, place: &mut Option<Link>) -> Option<T> {
        let (item, next) = self.links[(*place)?];
        *place = next;
        Some(item)
    }
}
