//! A set of entities, one bit each.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bitvec::vec::BitVec;

use super::side_table::Entity;

const WORD_BITS: usize = usize::BITS as usize;

/// A set of entities of one kind, which grows as needed. As a [`Lattice`](crate::dataflow::Lattice) it
/// joins by union.
pub struct EntitySet<K> {
    /// Always whole words, so that set operations can work on the raw storage.
    bits: BitVec,
    key: PhantomData<fn(K)>,
}

impl<K> Default for EntitySet<K> {
    fn default() -> Self {
        Self { bits: BitVec::new(), key: PhantomData }
    }
}

impl<K: Entity> EntitySet<K> {
    /// The empty set. It allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether `key` is in the set.
    #[inline]
    pub fn contains(&self, key: K) -> bool {
        let index = key.index();
        self.words().get(index / WORD_BITS).is_some_and(|word| word & mask(index) != 0)
    }

    /// Adds `key`, and says whether it is new.
    #[inline]
    pub fn insert(&mut self, key: K) -> bool {
        let index = key.index();
        let word = &mut self.grow(index / WORD_BITS + 1)[index / WORD_BITS];
        let added = *word & mask(index) == 0;
        *word |= mask(index);
        added
    }

    /// Takes `key` out, and says whether it was there.
    #[inline]
    pub fn remove(&mut self, key: K) -> bool {
        let index = key.index();
        let Some(word) = self.bits.as_raw_mut_slice().get_mut(index / WORD_BITS) else {
            return false;
        };
        let present = *word & mask(index) != 0;
        *word &= !mask(index);
        present
    }

    /// Adds every entity in `range`.
    pub fn insert_range(&mut self, range: Range<K>) {
        let range = range.start.index()..range.end.index();
        if !range.is_empty() {
            self.grow(range.end.div_ceil(WORD_BITS));
            self.bits[range].fill(true);
        }
    }

    /// Takes out every entity in `range`.
    pub fn remove_range(&mut self, range: Range<K>) {
        let range = range.start.index()..range.end.index();
        let end = range.end.min(self.bits.len());
        if range.start < end {
            self.bits[range.start..end].fill(false);
        }
    }

    /// Takes everything out, keeping the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.bits.as_raw_mut_slice().fill(0);
    }

    /// Whether the set has no entity.
    pub fn is_empty(&self) -> bool {
        self.words().iter().all(|&word| word == 0)
    }

    /// How many entities the set has.
    pub fn len(&self) -> usize {
        self.words().iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The entities, ascending.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = K> {
        self.words().iter().enumerate().flat_map(|(place, &word)| {
            let nonzero = |word: usize| (word != 0).then_some(word);
            std::iter::successors(nonzero(word), move |word| nonzero(word & (word - 1)))
                .map(move |word| K::from_index(place * WORD_BITS + word.trailing_zeros() as usize))
        })
    }

    /// The least entity in the set that is not below `start`.
    #[inline]
    pub fn first_from(&self, start: K) -> Option<K> {
        let (words, start) = (self.words(), start.index());
        let mut place = start / WORD_BITS;
        let mut word = words.get(place)? & !(mask(start) - 1);
        while word == 0 {
            place += 1;
            word = *words.get(place)?;
        }
        Some(K::from_index(place * WORD_BITS + word.trailing_zeros() as usize))
    }

    /// Adds all of `other`, and says whether that changed the set.
    #[inline]
    pub fn union_with(&mut self, other: &Self) -> bool {
        combine(self.grow(other.words().len()), other.words(), |mine, theirs| mine | theirs)
    }

    /// Keeps only what `other` has too, and says whether that changed the set.
    #[inline]
    pub fn intersect_with(&mut self, other: &Self) -> bool {
        let words = self.bits.as_raw_mut_slice();
        let (shared, rest) = words.split_at_mut(other.words().len().min(words.len()));
        let lost = rest.iter_mut().fold(0, |lost, word| lost | std::mem::take(word));
        combine(shared, other.words(), |mine, theirs| mine & theirs) || lost != 0
    }

    /// Takes out all of `other`, and says whether that changed the set.
    #[inline]
    pub fn subtract(&mut self, other: &Self) -> bool {
        combine(self.bits.as_raw_mut_slice(), other.words(), |mine, theirs| mine & !theirs)
    }

    #[inline]
    fn words(&self) -> &[usize] {
        self.bits.as_raw_slice()
    }

    /// The storage, made at least `words` long.
    #[inline]
    fn grow(&mut self, words: usize) -> &mut [usize] {
        if self.bits.len() < words * WORD_BITS {
            self.bits.resize(words * WORD_BITS, false);
        }
        self.bits.as_raw_mut_slice()
    }
}

#[inline]
fn mask(index: usize) -> usize {
    1 << (index % WORD_BITS)
}

/// Applies `operation` word by word, and says whether `mine` changed.
#[inline]
fn combine(
    mine: &mut [usize],
    theirs: &[usize],
    operation: impl Fn(usize, usize) -> usize,
) -> bool {
    let mut difference = 0;
    for (mine, &theirs) in mine.iter_mut().zip(theirs) {
        let result = operation(*mine, theirs);
        difference |= result ^ *mine;
        *mine = result;
    }
    difference != 0
}

impl<K: Entity> Clone for EntitySet<K> {
    fn clone(&self) -> Self {
        Self { bits: self.bits.clone(), key: PhantomData }
    }

    #[inline]
    fn clone_from(&mut self, source: &Self) {
        let source = source.words();
        let (shared, rest) = self.grow(source.len()).split_at_mut(source.len());
        shared.copy_from_slice(source);
        rest.fill(0);
    }
}

impl<K: Entity> PartialEq for EntitySet<K> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<K: Entity> Eq for EntitySet<K> {}

impl<K: Entity> fmt::Debug for EntitySet<K> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.iter()).finish()
    }
}

impl<K: Entity> Extend<K> for EntitySet<K> {
    fn extend<I: IntoIterator<Item = K>>(&mut self, keys: I) {
        for key in keys {
            self.insert(key);
        }
    }
}

impl<K: Entity> FromIterator<K> for EntitySet<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut set = Self::new();
        set.extend(keys);
        set
    }
}
