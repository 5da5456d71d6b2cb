//! A set of visited entities that is emptied in constant time.

use crate::ir::{Entity, SideTable};

pub(in crate::passes::objects) struct Marks<K> {
    /// The last walk that visited each entity.
    walks: SideTable<K, u64>,
    walk: u64,
}

impl<K> Default for Marks<K> {
    fn default() -> Self {
        Self { walks: SideTable::new(), walk: 1 }
    }
}

impl<K: Entity> Marks<K> {
    pub(in crate::passes::objects) fn clear(&mut self) {
        self.walk += 1;
    }

    /// Adds an entity, and says whether it is new.
    #[inline]
    pub(in crate::passes::objects) fn insert(&mut self, key: K) -> bool {
        std::mem::replace(&mut self.walks[key], self.walk) != self.walk
    }

    #[inline]
    pub(in crate::passes::objects) fn contains(&self, key: K) -> bool {
        self.walks[key] == self.walk
    }
}
