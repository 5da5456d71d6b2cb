//! The trait of dataflow states, and the stock lattices.

use crate::ir::{Entity, EntitySet};

/// A join semilattice with no infinite ascending chain.
///
/// The solver copies states with [`Clone::clone_from`]: implement it to keep memory.
pub trait Lattice: Clone {
    /// Raises `self` to the least upper bound of both, and says whether that changed it.
    ///
    /// It must be commutative, associative and idempotent.
    fn join(&mut self, other: &Self) -> bool;
}

/// "On some path": sets join by union.
impl<K: Entity> Lattice for EntitySet<K> {
    #[inline]
    fn join(&mut self, other: &Self) -> bool {
        self.union_with(other)
    }
}

/// A set of small numbers.
pub type DenseSet = EntitySet<usize>;

/// "On some path": `false` is below `true`.
impl Lattice for bool {
    fn join(&mut self, other: &Self) -> bool {
        let changed = *other && !*self;
        *self |= *other;
        changed
    }
}

/// Adds a bottom, `None`, which usually means "not reached".
impl<L: Lattice> Lattice for Option<L> {
    fn join(&mut self, other: &Self) -> bool {
        match (self, other) {
            (_, None) => false,
            (Some(mine), Some(theirs)) => mine.join(theirs),
            (mine @ None, Some(_)) => {
                mine.clone_from(other);
                true
            }
        }
    }
}

/// Two analyses at once.
impl<A: Lattice, B: Lattice> Lattice for (A, B) {
    fn join(&mut self, other: &Self) -> bool {
        self.0.join(&other.0) | self.1.join(&other.1)
    }
}

/// One state per variable. Elements past the end count as bottom.
impl<L: Lattice> Lattice for Vec<L> {
    fn join(&mut self, other: &Self) -> bool {
        let mut changed = other.len() > self.len();
        for (mine, theirs) in self.iter_mut().zip(other) {
            changed |= mine.join(theirs);
        }
        self.extend_from_slice(other.get(self.len()..).unwrap_or_default());
        changed
    }
}

/// The lattice of constant propagation: no value yet, exactly one, or several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flat<T>(Level<T>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Level<T> {
    Bottom,
    Exactly(T),
    Top,
}

impl<T> Flat<T> {
    /// No value has arrived.
    pub const BOTTOM: Self = Self(Level::Bottom);

    /// Different values have arrived.
    pub const TOP: Self = Self(Level::Top);

    /// Only `value` has arrived.
    pub const fn exactly(value: T) -> Self {
        Self(Level::Exactly(value))
    }

    /// The value, if there is exactly one.
    pub fn value(&self) -> Option<&T> {
        match &self.0 {
            Level::Exactly(value) => Some(value),
            Level::Bottom | Level::Top => None,
        }
    }
}

impl<T: Clone + Eq> Lattice for Flat<T> {
    fn join(&mut self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Level::Top, _) | (_, Level::Bottom) => return false,
            (Level::Exactly(mine), Level::Exactly(theirs)) if mine == theirs => return false,
            (Level::Bottom, _) => self.clone_from(other),
            _ => *self = Self::TOP,
        }
        true
    }
}

/// "On every path": a set that joins by intersection. Its bottom is the set of everything.
#[derive(Debug, PartialEq, Eq)]
pub struct Intersection(DenseSet);

impl Intersection {
    /// The bottom for the indexes below `len`: all of them.
    pub fn full(len: usize) -> Self {
        let mut set = DenseSet::new();
        set.insert_range(0..len);
        Self(set)
    }

    /// What holds on every path.
    pub fn set(&self) -> &DenseSet {
        &self.0
    }

    /// The same, for a transfer function to change.
    pub fn set_mut(&mut self) -> &mut DenseSet {
        &mut self.0
    }
}

impl Clone for Intersection {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    fn clone_from(&mut self, source: &Self) {
        self.0.clone_from(&source.0);
    }
}

impl Lattice for Intersection {
    fn join(&mut self, other: &Self) -> bool {
        self.0.intersect_with(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, assert_laws};

    fn flag(random: &mut Random) -> bool {
        random.of(&[false, true])
    }

    fn flat(random: &mut Random) -> Flat<usize> {
        let value = Flat::exactly(random.below(3));
        random.of(&[Flat::BOTTOM, value, value, Flat::TOP])
    }

    fn subset(random: &mut Random) -> DenseSet {
        let (members, bound) = (random.of(&[1, 4, 400]), random.of(&[3, 65, 200]));
        (0..members).map(|_| random.below(bound)).collect()
    }

    #[test]
    fn the_stock_lattices_obey_the_laws() {
        assert_laws(false, flag, bool::join);
        assert_laws(None, |random| Some(flag(random)), Option::join);
        assert_laws(Flat::BOTTOM, flat, Flat::join);
        assert_laws((Flat::BOTTOM, false), |random| (flat(random), flag(random)), Lattice::join);
        let vector = |random: &mut Random| (0..random.below(4)).map(|_| flat(random)).collect();
        assert_laws(Vec::new(), vector, Lattice::join);
        assert_laws(DenseSet::new(), subset, Lattice::join);
        assert_laws(Intersection::full(200), |random| Intersection(subset(random)), Lattice::join);
    }
}
