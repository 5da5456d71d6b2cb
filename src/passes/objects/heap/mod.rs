//! The abstract heap: a record for each object that the sweep follows, at one point of the function.

mod record;
mod shape;
mod table;

use bumpalo::Bump;

pub(super) use record::{Form, JoinId, Link, Object, Real, Record, Status};
pub(super) use shape::{MAX_PRESENT, Part, Shape, ShapeId, ShapeSet, Shapes};
pub(super) use table::{Snapshot, Tables};

/// A map from objects to records, of which any number of snapshots can be taken and compared.
pub(super) struct Heap<'a> {
    arena: &'a Bump,
    tables: Tables<'a>,
    current: Snapshot,
    /// The latest record without links. An equal one reuses its memory, since most new objects look
    /// alike.
    last_plain: &'a Record<'a>,
}

impl<'a> Heap<'a> {
    /// An empty heap that reuses the memory of `tables`.
    pub(super) fn new(arena: &'a Bump, tables: &mut Tables<'_>) -> Self {
        let mut tables = tables.recycle();
        tables.clear();
        Self { arena, tables, current: Snapshot::default(), last_plain: &Record::LOST }
    }

    pub(super) fn into_memory(mut self) -> Tables<'static> {
        self.tables.recycle()
    }

    /// `None` for an object that does not exist on every path to this point.
    #[inline]
    pub(super) fn get(&self, object: Object) -> Option<&'a Record<'a>> {
        self.tables.get(self.current, object)
    }

    #[inline]
    pub(super) fn get_in(&self, snapshot: Snapshot, object: Object) -> Option<&'a Record<'a>> {
        self.tables.get(snapshot, object)
    }

    #[inline]
    pub(super) fn set(&mut self, object: Object, record: Record<'a>) -> &'a Record<'a> {
        let stored = match record.links {
            [] if record == *self.last_plain => self.last_plain,
            [] => {
                self.last_plain = self.arena.alloc(record);
                self.last_plain
            }
            _ => self.arena.alloc(record),
        };
        self.set_stored(object, Some(stored));
        stored
    }

    /// Sets a record with other links.
    pub(super) fn relink(&mut self, object: Object, record: Record<'a>, links: &[Link]) {
        self.set(object, Record { links: self.arena.alloc_slice_copy(links), ..record });
    }

    /// Sets a record that is in the arena already, or removes the object.
    #[inline]
    pub(super) fn set_stored(&mut self, object: Object, record: Option<&'a Record<'a>>) {
        self.tables.set(&mut self.current, object, record);
    }

    /// The heap as it is now, in constant time.
    #[inline]
    pub(super) fn snapshot(&mut self) -> Snapshot {
        self.tables.share();
        self.current
    }

    #[inline]
    pub(super) fn restore(&mut self, snapshot: Snapshot) {
        self.tables.share();
        self.current = snapshot;
    }

    /// Appends, in order, the objects of `base` that `other` lacks or may hold another record for.
    /// The time is proportional to their number.
    pub(super) fn changes(
        &mut self,
        base: Snapshot,
        other: Snapshot,
        found: &mut impl Extend<Object>,
    ) {
        self.tables.differences(base, other, found);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::ir::{Block, Entity};

    /// A record that carries a number.
    fn numbered(number: usize) -> Record<'static> {
        Record::plain(Status::Moved(Block::from_index(number)), Form::default())
    }

    #[test]
    fn snapshots_behave_as_copies_of_a_plain_map() {
        let arena = Bump::new();
        let mut heap = Heap::new(&arena, &mut Tables::default());
        let mut model = BTreeMap::<Object, usize>::new();
        let mut saved = vec![(heap.snapshot(), model.clone())];
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        for step in 0..5000 {
            let range = [8, 100, 5000][below(3)];
            let object = Object::from_index(below(range));
            match below(10) {
                0 => saved.push((heap.snapshot(), model.clone())),
                1 => {
                    let (snapshot, copy) = &saved[below(saved.len())];
                    heap.restore(*snapshot);
                    model = copy.clone();
                }
                2 => {
                    heap.set_stored(object, None);
                    model.remove(&object);
                }
                3 => {
                    let [base, other] = [(); 2].map(|()| &saved[below(saved.len())]);
                    let mut found = Vec::new();
                    heap.changes(base.0, other.0, &mut found);
                    let changed = base
                        .1
                        .iter()
                        .filter(|&(object, number)| other.1.get(object) != Some(number));
                    assert_eq!(found, changed.map(|entry| *entry.0).collect::<Vec<_>>());
                }
                _ => {
                    heap.set(object, numbered(step));
                    model.insert(object, step);
                }
            }
            assert_eq!(heap.get(object).copied(), model.get(&object).copied().map(numbered));
        }
        for (snapshot, copy) in saved {
            assert!(
                copy.iter()
                    .all(|(&object, &number)| heap.get_in(snapshot, object)
                        == Some(&numbered(number)))
            );
        }
    }

    #[test]
    fn a_set_of_shapes_is_sorted_and_bounded() {
        let set_of = |numbers: &[usize]| {
            let mut ids = numbers.iter().map(|&number| ShapeId::from_index(number));
            let set = ids.try_fold(ShapeSet::EMPTY, ShapeSet::with)?;
            Some(set.iter().map(Entity::index).collect::<Vec<_>>())
        };
        assert_eq!(set_of(&[3, 1, 3, 2, 0, 1]), Some(vec![0, 1, 2, 3]));
        assert_eq!(set_of(&[1, 2, 3, 4, 0]), None);
        assert_eq!(set_of(&[1, 2, 3, 4, 5]), None);
    }
}
