//! Seeded pseudo-random numbers that are the same on every machine.

use crate::ir::Repr;

/// Scrambles `value` into `state`, with the finalizer of SplitMix64.
#[inline]
pub(super) fn mix(state: u64, value: u64) -> u64 {
    let mut bits = (state.rotate_left(23) ^ value).wrapping_add(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

#[derive(Clone, Debug)]
pub(crate) struct Random(u64);

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(mix(0, seed))
    }

    pub(crate) fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        mix(0, self.0)
    }

    /// A number less than `bound`, or zero if that is zero.
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        (((self.bits() >> 32) * bound as u64) >> 32) as usize
    }

    pub(crate) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    /// One of the items, of which there must be some.
    pub(crate) fn of<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// One of the items, if there are any.
    pub(crate) fn one_of<T: Copy>(&mut self, items: &[T]) -> Option<T> {
        (!items.is_empty()).then(|| self.of(items))
    }

    pub(crate) fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: smallvec::SmallVec<[T; 16]> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }

    /// Mostly small enough to count a loop or index an array, and now and then an edge case.
    pub(crate) fn integer(&mut self) -> i64 {
        match self.below(16) {
            0 => self.of(&[-1, 127, 128, 255, 0x1F0, 0x8000, 0x7FFF_FFFF, i64::MIN, i64::MAX]),
            1..=3 => self.below(20) as i64 - 3,
            _ => self.below(5) as i64,
        }
    }

    /// The bits of an `f32` or `f64`: mostly a small multiple of a half, and now and then an edge case.
    pub(crate) fn float(&mut self, repr: Repr) -> u64 {
        let value = match self.below(8) {
            0 => self.of(&[-0.0, f64::NAN, f64::INFINITY, 1e30, -1e10]),
            _ => (self.below(16) as f64 - 4.0) / 2.0,
        };
        match repr {
            _ if value.is_nan() => self.nan(repr),
            Repr::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        }
    }

    /// The bits of a NaN of either sign, quiet or signalling, with a payload.
    pub(crate) fn nan(&mut self, repr: Repr) -> u64 {
        let (infinity, sign): (u64, u64) = match repr {
            Repr::F32 => (f32::INFINITY.to_bits().into(), 1 << 31),
            _ => (f64::INFINITY.to_bits(), 1 << 63),
        };
        let quiet = 1 << (infinity.trailing_zeros() - 1);
        let fraction = self.of(&[quiet, quiet | 1, quiet | quiet >> 2, 2, quiet >> 1]);
        self.of(&[0, sign]) | infinity | fraction
    }
}
