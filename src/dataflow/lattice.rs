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

/// Holds `join` to the laws of a lattice, on every pair and triple of `states` and `bottom`.
#[cfg(test)]
pub(crate) fn assert_laws<S: Clone + PartialEq + std::fmt::Debug>(
    bottom: S,
    states: impl IntoIterator<Item = S>,
    join: impl Fn(&mut S, &S) -> bool,
) {
    let states: Vec<S> = states.into_iter().chain([bottom.clone()]).collect();
    assert!(states.len() > 1, "there is nothing to test");
    let joined = |left: &S, right: &S| {
        let mut state = left.clone();
        let has_risen = join(&mut state, right);
        assert_eq!(has_risen, state != *left, "the report of {left:?} with {right:?}");
        state
    };
    for a in &states {
        assert_eq!(joined(&bottom, a), *a, "bottom is the identity");
        assert_eq!(joined(a, a), *a, "idempotent");
        for b in &states {
            let both = joined(a, b);
            assert_eq!(both, joined(b, a), "commutative on {a:?}, {b:?}");
            for c in &states {
                let other_way = joined(a, &joined(b, c));
                assert_eq!(joined(&both, c), other_way, "associative on {a:?}, {b:?}, {c:?}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stock_lattices_obey_the_laws() {
        assert_laws(false, [true], bool::join);
        assert_laws(None, [Some(false), Some(true)], Option::join);
        let flats = [Flat::BOTTOM, Flat::exactly(1), Flat::exactly(2), Flat::TOP];
        assert_laws(Flat::BOTTOM, flats, Flat::join);
        let pairs = flats.into_iter().flat_map(|flat| [(flat, false), (flat, true)]);
        assert_laws((Flat::BOTTOM, false), pairs, Lattice::join);
        let vectors = flats.into_iter().flat_map(|flat| [vec![flat], vec![flats[1], flat]]);
        assert_laws(Vec::new(), vectors, Lattice::join);
        let subset = |bits: usize| -> DenseSet {
            let members = [0, 63, 64, 199].into_iter().enumerate();
            members.filter(|member| bits >> member.0 & 1 != 0).map(|member| member.1).collect()
        };
        assert_laws(DenseSet::new(), (0..16).map(subset), Lattice::join);
        assert_laws(Intersection::full(200), (0..16).map(subset).map(Intersection), Lattice::join);
    }
}
