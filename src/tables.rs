//! Side tables that are reused from one function to the next, and stay close to their size.

use std::collections::HashMap;

use rustc_hash::FxBuildHasher;

/// A table doubles while it is smaller than this.
const MAX_DOUBLED: usize = 1 << 15;
/// Its first allocation has about this many bytes.
const FIRST_BYTES: usize = 64;

/// Growth by an eighth once a vector is large, since doubling would then decide the peak of memory.
pub(crate) trait Frugal<T> {
    fn make_room(&mut self, more: usize);

    /// Pushes an item, and returns its index.
    fn add(&mut self, item: T) -> usize;
}

impl<T> Frugal<T> for Vec<T> {
    #[inline]
    fn make_room(&mut self, more: usize) {
        if self.capacity() - self.len() < more {
            grow(self, more);
        }
    }

    #[inline]
    fn add(&mut self, item: T) -> usize {
        self.make_room(1);
        self.push(item);
        self.len() - 1
    }
}

#[cold]
fn grow<T>(table: &mut Vec<T>, more: usize) {
    let (capacity, first) = (table.capacity(), FIRST_BYTES.div_ceil(size_of::<T>()));
    let step = capacity.clamp(first, MAX_DOUBLED).max(capacity / 8);
    table.reserve_exact(more.max(capacity + step - table.len()));
}

/// Makes `table` hold `len` copies of `value`, keeping its memory.
pub(crate) fn refill<T: Clone>(table: &mut Vec<T>, len: usize, value: T) {
    table.clear();
    lengthen(table, len, value);
}

/// Makes `table` at least `len` long.
#[inline]
pub(crate) fn lengthen<T: Clone>(table: &mut Vec<T>, len: usize, value: T) {
    if let Some(more @ 1..) = len.checked_sub(table.len()) {
        table.make_room(more);
        table.resize(len, value);
    }
}

/// Empties a map in time proportional to its entries, where `clear` takes that of its capacity.
#[inline]
pub(crate) fn wipe<K, V>(map: &mut HashMap<K, V, FxBuildHasher>) {
    if map.capacity() > 256 + 16 * map.len() && !map.is_empty() {
        *map = HashMap::default();
    }
    map.clear();
}

/// Hands a vector's memory to items that differ only in a lifetime: `collect` works in place.
pub(crate) fn recycle<T, U>(table: &mut Vec<T>) -> Vec<U> {
    table.clear();
    std::mem::take(table).into_iter().map(|_| unreachable!("it is empty")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_table_has_little_to_spare_and_grows_seldom() {
        let (mut table, mut growths) = (Vec::new(), 0);
        for item in 0..1_100_000u32 {
            growths += usize::from(table.len() == table.capacity());
            assert_eq!(table.add(item), item as usize);
        }
        assert!(table.capacity() <= table.len() / 8 * 9 && growths < 40);
    }

    #[test]
    fn a_recycled_vector_keeps_its_memory() {
        let local = 1;
        let kept: Vec<&'static i32> = recycle(&mut vec![&local; 100]);
        assert_eq!((kept.len(), kept.capacity()), (0, 100));
    }
}
