//! A set of small indexes, one bit each.

use std::fmt;
use std::ops::Range;

use bitvec::vec::BitVec;

use super::Lattice;

const WORD_BITS: usize = usize::BITS as usize;

/// A set of small indexes that grows as needed. As a [`Lattice`] it joins by union.
#[derive(Default)]
pub struct DenseSet {
    /// Always whole words, so that set operations can work on the raw storage.
    bits: BitVec,
}

impl DenseSet {
    /// The empty set. It allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether `index` is in the set.
    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.words().get(index / WORD_BITS).is_some_and(|word| word & mask(index) != 0)
    }

    /// Adds `index`, and says whether it is new.
    #[inline]
    pub fn insert(&mut self, index: usize) -> bool {
        let word = &mut self.grow(index / WORD_BITS + 1)[index / WORD_BITS];
        let added = *word & mask(index) == 0;
        *word |= mask(index);
        added
    }

    /// Takes `index` out, and says whether it was there.
    #[inline]
    pub fn remove(&mut self, index: usize) -> bool {
        let Some(word) = self.bits.as_raw_mut_slice().get_mut(index / WORD_BITS) else {
            return false;
        };
        let present = *word & mask(index) != 0;
        *word &= !mask(index);
        present
    }

    /// Adds every index in `range`.
    pub fn insert_range(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.grow(range.end.div_ceil(WORD_BITS));
            self.bits[range].fill(true);
        }
    }

    /// Takes out every index in `range`.
    pub fn remove_range(&mut self, range: Range<usize>) {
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

    /// Whether the set has no index.
    pub fn is_empty(&self) -> bool {
        self.words().iter().all(|&word| word == 0)
    }

    /// How many indexes the set has.
    pub fn len(&self) -> usize {
        self.words().iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The indexes, ascending.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.words().iter().enumerate().flat_map(|(place, &word)| {
            let nonzero = |word: usize| (word != 0).then_some(word);
            std::iter::successors(nonzero(word), move |word| nonzero(word & (word - 1)))
                .map(move |word| place * WORD_BITS + word.trailing_zeros() as usize)
        })
    }

    /// The least index in the set that is not below `start`.
    #[inline]
    pub fn first_from(&self, start: usize) -> Option<usize> {
        let words = self.words();
        let mut place = start / WORD_BITS;
        let mut word = words.get(place)? & !(mask(start) - 1);
        while word == 0 {
            place += 1;
            word = *words.get(place)?;
        }
        Some(place * WORD_BITS + word.trailing_zeros() as usize)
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

impl Clone for DenseSet {
    fn clone(&self) -> Self {
        Self { bits: self.bits.clone() }
    }

    #[inline]
    fn clone_from(&mut self, source: &Self) {
        let source = source.words();
        let (shared, rest) = self.grow(source.len()).split_at_mut(source.len());
        shared.copy_from_slice(source);
        rest.fill(0);
    }
}

impl PartialEq for DenseSet {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for DenseSet {}

impl fmt::Debug for DenseSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.iter()).finish()
    }
}

impl Extend<usize> for DenseSet {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, indexes: I) {
        for index in indexes {
            self.insert(index);
        }
    }
}

impl FromIterator<usize> for DenseSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        let mut set = Self::new();
        set.extend(indexes);
        set
    }
}

impl Lattice for DenseSet {
    #[inline]
    fn join(&mut self, other: &Self) -> bool {
        self.union_with(other)
    }
}
