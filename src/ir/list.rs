//! Lists that live in a shared vector, so that a function makes few heap allocations.

use std::ops::Range;

use crate::tables::{Frugal, lengthen};

/// A run of a pool that may grow. Space that it outgrows is abandoned.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct List {
    start: u32,
    len: u32,
    capacity: u32,
}

impl List {
    pub(super) fn new<T: Copy>(pool: &mut Vec<T>, items: &[T]) -> Self {
        Span::new(pool, items).into()
    }

    #[inline]
    fn span(self) -> Span {
        Span { start: self.start, len: self.len }
    }

    #[inline]
    pub(super) fn of<T>(self, pool: &[T]) -> &[T] {
        self.span().of(pool)
    }

    #[inline]
    pub(super) fn of_mut<T>(self, pool: &mut [T]) -> &mut [T] {
        self.span().of_mut(pool)
    }

    #[inline]
    pub(super) fn push<T: Copy>(&mut self, pool: &mut Vec<T>, item: T) {
        if self.len == self.capacity {
            self.grow(pool, item);
        }
        pool[(self.start + self.len) as usize] = item;
        self.len += 1;
    }

    fn grow<T: Copy>(&mut self, pool: &mut Vec<T>, filler: T) {
        let old = self.span().range();
        if old.is_empty() || old.end == pool.len() {
            // A run at the end of the pool grows in place.
            (self.start, self.capacity) = (pool.add(filler) as u32 - self.len, self.len + 1);
        } else {
            (self.start, self.capacity) = (pool.len() as u32, 2 * self.len + 3);
            lengthen(pool, (self.start + self.capacity) as usize, filler);
            pool.copy_within(old, self.start as usize);
        }
    }

    /// Keeps the items for whose position and value `keep` holds.
    pub(super) fn retain<T: Copy>(
        &mut self,
        pool: &mut [T],
        mut keep: impl FnMut(usize, T) -> bool,
    ) {
        let items = self.of_mut(pool);
        let mut kept = 0;
        for position in 0..items.len() {
            if keep(position, items[position]) {
                items[kept] = items[position];
                kept += 1;
            }
        }
        self.len = kept as u32;
    }

    pub(super) fn prefix(self, length: usize) -> Span {
        Span { start: self.start, len: self.len.min(length as u32) }
    }

    /// The position of an item in the pool.
    #[inline]
    pub(super) fn place_of(self, position: usize) -> Range<usize> {
        self.start as usize + position..self.start as usize + position + 1
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
    }
}

impl From<Span> for List {
    fn from(Span { start, len }: Span) -> Self {
        Self { start, len, capacity: len }
    }
}

/// A run of a pool whose length is fixed. Spans may overlap.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    start: u32,
    len: u32,
}

impl Span {
    #[inline]
    pub(crate) fn new<T: Copy>(pool: &mut Vec<T>, items: &[T]) -> Self {
        let start = pool.len() as u32;
        pool.make_room(items.len());
        pool.extend_from_slice(items);
        Self { start, len: items.len() as u32 }
    }

    /// Stores `items` as a delta on `recent`, the last span of the pool, if one begins with the other.
    pub(crate) fn sharing<T: Copy + PartialEq>(
        pool: &mut Vec<T>,
        recent: &mut Span,
        items: &[T],
    ) -> Self {
        if recent.of(pool).starts_with(items) {
            return Self { start: recent.start, len: items.len() as u32 };
        }
        if let Some(more) = items.strip_prefix(recent.of(pool)) {
            Self::new(pool, more);
            recent.len = items.len() as u32;
        } else {
            *recent = Self::new(pool, items);
        }
        *recent
    }

    /// Its items at these positions.
    pub(super) fn part(self, positions: Range<usize>) -> Self {
        Self { start: self.start + positions.start as u32, len: positions.len() as u32 }
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Its positions in the pool.
    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        // Added as `usize`, the end cannot wrap, which saves a test wherever a pool is sliced.
        self.start as usize..self.start as usize + self.len as usize
    }

    #[inline]
    pub(crate) fn of<T>(self, pool: &[T]) -> &[T] {
        &pool[self.range()]
    }

    #[inline]
    pub(super) fn of_mut<T>(self, pool: &mut [T]) -> &mut [T] {
        &mut pool[self.range()]
    }
}
