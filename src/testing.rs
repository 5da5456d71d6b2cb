//! What the unit tests of several modules share.

use std::fmt::Debug;

/// Seeded pseudo-random numbers.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    pub(crate) fn of<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// A set of the numbers below `width`, as bits. Few members are as likely as many.
    pub(crate) fn bits(&mut self, width: usize) -> u128 {
        let members = self.of(&[0, 1, 3, width / 2, 4 * width]);
        (0..members).fold(0, |bits, _| bits | 1 << self.below(width))
    }
}

/// Holds `join` to the laws of a lattice, on random triples of what `draw` gives and of joins of that.
pub(crate) fn assert_laws<S: Clone + PartialEq + Debug>(
    bottom: S,
    mut draw: impl FnMut(&mut Random) -> S,
    join: impl Fn(&mut S, &S) -> bool,
) {
    let joined = |left: &S, right: &S| {
        let mut state = left.clone();
        let has_risen = join(&mut state, right);
        assert_eq!(has_risen, state != *left, "the report of {left:?} with {right:?}");
        state
    };
    let (random, mut rises) = (&mut Random(1), 0);
    for _ in 0..2000 {
        let [a, b, c] = &std::array::from_fn(|_| match random.below(8) {
            0 => bottom.clone(),
            1 | 2 => joined(&draw(random), &draw(random)),
            _ => draw(random),
        });
        assert_eq!(joined(&bottom, a), *a, "bottom is the identity");
        assert_eq!(joined(a, a), *a, "idempotent");
        let (both, other_way) = (joined(a, b), joined(a, &joined(b, c)));
        assert_eq!(both, joined(b, a), "commutative on {a:?}, {b:?}");
        assert_eq!(joined(&both, c), other_way, "associative on {a:?}, {b:?}, {c:?}");
        rises += usize::from(both != *a);
    }
    assert!(rises > 100, "the elements are too much alike to test anything");
}
