//! Arrays that are long or of unknown length. Such an array is *sparse*: only a few of its elements have
//! variables, and the others all hold one value.
//!
//! Which elements those are is learnt from the indexes that a sweep meets. All sparse arrays of one field
//! of elements share the constant ones, so that two such arrays have one shape where they meet. The
//! [keys](super::keys) belong to one `new`. An element with a key may be the same as another at run time,
//! so a store to either is a select into the other.
//!
//! A store by a variable index may hit an element that has no variable, and is then *dropped*. That is
//! right only if nothing can ever see the array whole. A sweep guesses so, and the guess is checked for the
//! component afterwards.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::components::Components;
use super::heap::Object;
use super::keys::Key;
use crate::ir::Field;
use crate::tables::wipe;

/// After this many sweeps have learnt indexes, no more are learnt.
const MAX_LEARNING_SWEEPS: usize = 4;

/// The most keys of one `new`.
const MAX_KEYS: u32 = 4;

/// The [encoded](Index::encode) indexes, in ascending order.
pub(super) type Indexes = SmallVec<[u32; 4]>;

/// Which elements of an array a variable stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Index {
    Constant(u32),
    /// The one at the key with this number.
    Key(u8),
    /// All that have no variable of their own. Without this variable they hold the default.
    Rest,
}

impl Index {
    /// The number of an element that no array has.
    pub(super) const OUTSIDE: u32 = u32::MAX;
    const REST: u32 = Self::OUTSIDE - 1;
    const FIRST_KEY: u32 = Self::REST - MAX_KEYS;

    /// `None` for a constant that is negative, or too large to be followed.
    pub(super) fn constant(index: i64) -> Option<u32> {
        u32::try_from(index).ok().filter(|&index| index < Self::FIRST_KEY)
    }

    /// The number that an element's part has.
    pub(super) fn encode(self) -> u32 {
        match self {
            Self::Constant(index) => index,
            Self::Key(key) => Self::FIRST_KEY + u32::from(key),
            Self::Rest => Self::REST,
        }
    }

    #[inline]
    pub(super) fn decode(number: u32) -> Self {
        match number {
            Self::REST => Self::Rest,
            Self::FIRST_KEY..Self::REST => Self::Key((number - Self::FIRST_KEY) as u8),
            _ => Self::Constant(number),
        }
    }
}

impl fmt::Display for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(index) => write!(formatter, "{index}"),
            Self::Key(key) => write!(formatter, "key {key}"),
            Self::Rest => formatter.write_str("rest"),
        }
    }
}

/// The variables that only the arrays of one `new` have.
#[derive(Default)]
struct OwnElements {
    keys: SmallVec<[Key; 1]>,
    has_rest: bool,
}

#[derive(Default)]
pub(super) struct SparseArrays {
    followed: FxHashMap<Field, Indexes>,
    own: FxHashMap<Object, OwnElements>,
    /// Whether this sweep has added to `own`.
    has_learnt_own: bool,
    /// The constant indexes that this sweep has met, and the next will follow.
    learnt: FxHashSet<(Field, u32)>,
    /// How many indexes `learnt` has for each field.
    learnt_counts: FxHashMap<Field, usize>,
    learning_sweeps: usize,
    /// Whether this sweep has made any sparse array.
    pub(super) are_present: bool,
    /// The objects of which this sweep has dropped a store, and those that it needs whole.
    dropping: Vec<Object>,
    whole: Vec<Object>,
    /// The objects that must keep every store.
    exact: FxHashSet<Object>,
}

impl SparseArrays {
    pub(super) fn clear(&mut self) {
        wipe(&mut self.followed);
        wipe(&mut self.own);
        self.exact.clear();
        self.learning_sweeps = 0;
    }

    pub(super) fn start_sweep(&mut self) {
        self.learnt.clear();
        self.has_learnt_own = false;
        wipe(&mut self.learnt_counts);
        self.dropping.clear();
        self.whole.clear();
        self.are_present = false;
    }

    /// The indexes that have variables in the arrays of a `new`.
    pub(super) fn indexes(&self, object: Object, elements: Field) -> Indexes {
        let mut indexes = Indexes::from_slice(self.followed(elements));
        if let Some(own) = self.own.get(&object) {
            indexes.extend((0..own.keys.len()).map(|key| Index::Key(key as u8).encode()));
            indexes.extend(own.has_rest.then_some(Index::Rest.encode()));
        }
        indexes
    }

    pub(super) fn keys(&self, object: Object) -> &[Key] {
        self.own.get(&object).map_or(&[], |own| &own.keys)
    }

    /// Has the next sweep follow a key for the arrays of a `new`, if they may have another. Says whether it will.
    pub(super) fn try_learn_key(&mut self, object: Object, key: Key, limit: usize) -> bool {
        let may_learn = self.learning_sweeps < MAX_LEARNING_SWEEPS
            && self.keys(object).len() < limit.min(MAX_KEYS as usize);
        if may_learn {
            self.own.entry(object).or_default().keys.push(key);
            self.has_learnt_own = true;
        }
        may_learn
    }

    /// Has the next sweep follow [`Index::Rest`] for the arrays of a `new`, if it may. Says whether
    /// it will.
    pub(super) fn try_learn_rest(&mut self, object: Object, limit: usize) -> bool {
        let may_learn = self.learning_sweeps < MAX_LEARNING_SWEEPS && limit > 0;
        if may_learn {
            self.own.entry(object).or_default().has_rest = true;
            self.has_learnt_own = true;
        }
        may_learn
    }

    fn followed(&self, elements: Field) -> &[u32] {
        self.followed.get(&elements).map_or(&[], |indexes| indexes)
    }

    /// Has the next sweep follow a constant index, if the field may have that many. Says whether it will.
    pub(super) fn try_learn(&mut self, elements: Field, index: u32, limit: usize) -> bool {
        let followed = self.followed(elements);
        if self.learning_sweeps == MAX_LEARNING_SWEEPS || followed.contains(&index) {
            return false;
        }
        let (known, count) = (followed.len(), self.learnt_counts.entry(elements).or_default());
        if known + *count < limit && self.learnt.insert((elements, index)) {
            *count += 1;
        }
        self.learnt.contains(&(elements, index))
    }

    /// False once a sweep has dropped a store to an array that is needed whole.
    pub(super) fn may_drop_store(&self, object: Object) -> bool {
        !self.exact.contains(&object)
    }

    pub(super) fn note_dropped_store(&mut self, object: Object) {
        self.dropping.push(object);
    }

    /// Notes that all the elements of an array may be seen.
    pub(super) fn need_whole(&mut self, object: Object) {
        self.whole.push(object);
    }

    /// Takes in the new indexes. Says whether there are any, so that the sweep must be repeated.
    pub(super) fn adopt_indexes(&mut self) -> bool {
        for &(elements, index) in &self.learnt {
            let indexes = self.followed.entry(elements).or_default();
            indexes.insert(indexes.partition_point(|&other| other < index), index);
        }
        let has_learnt = !self.learnt.is_empty() || self.has_learnt_own;
        self.learning_sweeps += usize::from(has_learnt);
        has_learnt
    }

    /// Forbids dropping the stores of a component that is needed whole. Says whether this sweep has
    /// dropped any of those.
    pub(super) fn restrict_stores(&mut self, components: &mut Components) -> bool {
        if self.dropping.is_empty() {
            return false;
        }
        let whole: FxHashSet<Object> = self.whole.iter().map(|&it| components.root(it)).collect();
        self.dropping.retain(|&object| whole.contains(&components.root(object)));
        self.exact.extend(&self.dropping);
        !self.dropping.is_empty()
    }
}
