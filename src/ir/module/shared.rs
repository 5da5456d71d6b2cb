//! A vector whose clones share nearly all of its memory, so that a snapshot of a module is cheap.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// Full chunks are shared between clones, and copied when one of those changes an item in them. Only
/// the items after the last full chunk are copied by `clone`.
#[derive(Clone, Debug)]
pub(super) struct SharedVec<T, const CHUNK: usize = 64> {
    chunks: Arc<Vec<Arc<[T]>>>,
    /// The number of items in `chunks`.
    sealed: usize,
    tail: Vec<T>,
}

impl<T, const CHUNK: usize> Default for SharedVec<T, CHUNK> {
    fn default() -> Self {
        Self { chunks: Arc::default(), sealed: 0, tail: Vec::new() }
    }
}

impl<T, const CHUNK: usize> SharedVec<T, CHUNK> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.sealed + self.tail.len()
    }

    pub(super) fn push(&mut self, item: T) {
        if self.tail.len() == CHUNK {
            Arc::make_mut(&mut self.chunks).push(self.tail.drain(..).collect());
            self.sealed += CHUNK;
        }
        self.tail.push(item);
    }

    pub(super) fn get(&self, index: usize) -> Option<&T> {
        (index < self.len()).then(|| &self[index])
    }
}

impl<T, const CHUNK: usize> Index<usize> for SharedVec<T, CHUNK> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        match self.tail.get(index.wrapping_sub(self.sealed)) {
            Some(item) => item,
            None => &self.chunks[index / CHUNK][index % CHUNK],
        }
    }
}

impl<T: Clone, const CHUNK: usize> IndexMut<usize> for SharedVec<T, CHUNK> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        match index.checked_sub(self.sealed) {
            Some(in_tail) => &mut self.tail[in_tail],
            None => {
                let chunk = &mut Arc::make_mut(&mut self.chunks)[index / CHUNK];
                &mut Arc::make_mut(chunk)[index % CHUNK]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SharedVec;

    #[test]
    fn a_clone_keeps_its_items_whatever_the_original_does() {
        let (mut shared, mut plain) = (SharedVec::<usize, 4>::default(), Vec::new());
        let mut snapshots = Vec::new();
        for step in 0..50 {
            shared.push(step);
            plain.push(step);
            let changed = step * 7 % plain.len();
            shared[changed] += 100;
            plain[changed] += 100;
            snapshots.push((shared.clone(), plain.clone()));
        }
        for (shared, plain) in snapshots {
            assert!((0..=plain.len()).all(|index| shared.get(index) == plain.get(index)));
        }
    }
}
