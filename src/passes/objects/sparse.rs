//! Arrays that are long or of unknown length. Such an array is *sparse*: only a few of its elements have
//! variables, and the others are taken to hold their default.
//!
//! Which elements those are is learnt from the constant indexes that a sweep meets. All sparse arrays of
//! one field of elements share them, so that two such arrays have one shape where they meet.
//!
//! A store by a variable index may hit an element that has no variable, and is then *dropped*. That is
//! right only if nothing can ever see the array whole. A sweep guesses so, and the guess is checked for the
//! component afterwards.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::components::Components;
use super::heap::Object;
use crate::ir::Field;
use crate::tables::wipe;

/// After this many sweeps have learnt indexes, no more are learnt.
const MOST_LEARNING_SWEEPS: usize = 4;

/// Indexes in ascending order.
pub(super) type Indexes = SmallVec<[u32; 4]>;

#[derive(Default)]
pub(super) struct SparseArrays {
    followed: FxHashMap<Field, Indexes>,
    /// The indexes that this sweep has met, and the next will follow.
    learnt: FxHashSet<(Field, u32)>,
    /// How many there are for each field.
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
        self.exact.clear();
        self.learning_sweeps = 0;
    }

    pub(super) fn start_sweep(&mut self) {
        self.learnt.clear();
        wipe(&mut self.learnt_counts);
        self.dropping.clear();
        self.whole.clear();
        self.are_present = false;
    }

    /// The indexes that have variables.
    pub(super) fn followed(&self, elements: Field) -> &[u32] {
        self.followed.get(&elements).map_or(&[], |indexes| indexes)
    }

    /// Has the next sweep follow an index, if the field may have that many. Says whether it will.
    pub(super) fn try_learn(&mut self, elements: Field, index: u32, limit: usize) -> bool {
        let followed = self.followed(elements);
        if self.learning_sweeps == MOST_LEARNING_SWEEPS || followed.contains(&index) {
            return false;
        }
        let (known, count) = (followed.len(), self.learnt_counts.entry(elements).or_default());
        if known + *count < limit && self.learnt.insert((elements, index)) {
            *count += 1;
        }
        self.learnt.contains(&(elements, index))
    }

    /// Notes that a store is dropped, unless an earlier sweep has found that wrong. Says whether it is.
    pub(super) fn try_drop_store(&mut self, object: Object) -> bool {
        let may_drop = !self.exact.contains(&object);
        self.dropping.extend(may_drop.then_some(object));
        may_drop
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
        self.learning_sweeps += usize::from(!self.learnt.is_empty());
        !self.learnt.is_empty()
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
