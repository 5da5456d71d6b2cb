//! The dense solver's queue of nodes, by their place in the order of visits.

use crate::tables::refill;

const BITS: usize = u64::BITS as usize;

/// A bit set with a second level that marks its nonzero words. A deep loop nest takes one sweep for
/// each level with few nodes in it, and a flat set would be scanned whole for each of them.
#[derive(Clone, Debug, Default)]
pub(super) struct Worklist {
    words: Vec<u64>,
    nonzero: Vec<u64>,
}

impl Worklist {
    /// Makes it hold exactly the places below `len`.
    pub(super) fn fill(&mut self, len: usize) {
        fill_below(&mut self.words, len);
        fill_below(&mut self.nonzero, len.div_ceil(BITS));
    }

    #[inline]
    pub(super) fn insert(&mut self, place: usize) {
        let word = place / BITS;
        self.words[word] |= 1 << (place % BITS);
        self.nonzero[word / BITS] |= 1 << (word % BITS);
    }

    /// Removes the first place at or after `start`, or else the first of all.
    #[inline]
    pub(super) fn pop_from(&mut self, start: usize) -> Option<usize> {
        let place = first_in_word(&self.words, start).or_else(|| {
            let word =
                first(&self.nonzero, start / BITS + 1).or_else(|| first(&self.nonzero, 0))?;
            first_in_word(&self.words, word * BITS)
        })?;
        let word = place / BITS;
        self.words[word] &= !(1 << (place % BITS));
        if self.words[word] == 0 {
            self.nonzero[word / BITS] &= !(1 << (word % BITS));
        }
        Some(place)
    }
}

fn fill_below(words: &mut Vec<u64>, len: usize) {
    refill(words, len / BITS, u64::MAX);
    words.push((1 << (len % BITS)) - 1);
}

/// The first set bit at or after `start` in the word that holds `start`.
#[inline]
fn first_in_word(words: &[u64], start: usize) -> Option<usize> {
    let rest = words.get(start / BITS)? >> (start % BITS);
    (rest != 0).then(|| start + rest.trailing_zeros() as usize)
}

fn first(words: &[u64], start: usize) -> Option<usize> {
    let later = (start / BITS + 1..words.len()).map(|word| word * BITS);
    std::iter::once(start).chain(later).find_map(|start| first_in_word(words, start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_come_in_sweeps_across_both_levels() {
        let mut list = Worklist::default();
        list.fill(10_000);
        assert!((0..10_000).all(|place| list.pop_from(place) == Some(place)));
        assert_eq!(list.pop_from(0), None);
        [3, 5, 64, 4095, 4096, 9999].into_iter().for_each(|place| list.insert(place));
        let popped = [4, 6, 65, 4097, 10_000, 4, 4097].map(|start| list.pop_from(start));
        assert_eq!(popped, [Some(5), Some(64), Some(4095), Some(9999), Some(3), Some(4096), None]);
    }
}
