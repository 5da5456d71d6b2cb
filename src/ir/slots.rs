//! Sets of stack slots, and what functions and instructions do with them.

use std::ops::{Bound, Range, RangeBounds};

use smallvec::SmallVec;

use super::{Repr, Slot};

/// The end of a range that has none.
const OPEN_END: u32 = u32::MAX;

/// A set of slots, kept as ranges. The last may have no end, as in "every slot from 4 up".
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SlotSet {
    /// Sorted, not empty, and neither overlapping nor touching.
    ranges: SmallVec<[(u32, u32); 2]>,
}

impl SlotSet {
    /// No slot.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every slot.
    pub fn all() -> Self {
        Self::range(..)
    }

    /// The slots with these indexes.
    pub fn range(indexes: impl RangeBounds<usize>) -> Self {
        let mut set = Self::new();
        set.insert_range(indexes);
        set
    }

    /// Adds a slot.
    pub fn insert(&mut self, slot: Slot) {
        self.insert_range(slot.index()..=slot.index());
    }

    /// Adds the slots with these indexes.
    pub fn insert_range(&mut self, indexes: impl RangeBounds<usize>) {
        let clamp = |index: usize| u32::try_from(index).unwrap_or(OPEN_END);
        let mut start = match indexes.start_bound() {
            Bound::Included(&index) => clamp(index),
            Bound::Excluded(&index) => clamp(index).saturating_add(1),
            Bound::Unbounded => 0,
        };
        let mut end = match indexes.end_bound() {
            Bound::Included(&index) => clamp(index).saturating_add(1),
            Bound::Excluded(&index) => clamp(index),
            Bound::Unbounded => OPEN_END,
        };
        if start >= end {
            return;
        }
        let first = self.ranges.partition_point(|range| range.1 < start);
        let last = self.ranges.partition_point(|range| range.0 <= end);
        if first < last {
            start = start.min(self.ranges[first].0);
            end = end.max(self.ranges[last - 1].1);
            self.ranges.drain(first..last);
        }
        self.ranges.insert(first, (start, end));
    }

    /// Adds every slot of `other`.
    pub fn union_with(&mut self, other: &SlotSet) {
        if other.ranges.len() <= 2 {
            return other.ranges().for_each(|range| self.insert_range(range));
        }
        // Taken in order, each range goes in at the end and moves no other.
        let mut ranges: SmallVec<[_; 16]> = self.ranges().chain(other.ranges()).collect();
        ranges.sort_by_key(|range| range.start);
        self.ranges.clear();
        ranges.into_iter().for_each(|range| self.insert_range(range));
    }

    /// Its slots that `other` does not have.
    pub fn without(&self, other: &SlotSet) -> SlotSet {
        let mut rest = SlotSet::new();
        for &(mut start, end) in &self.ranges {
            let first = other.ranges.partition_point(|gap| gap.1 <= start);
            for gap in other.ranges[first..].iter().take_while(|gap| gap.0 < end) {
                rest.ranges.extend((start < gap.0).then_some((start, gap.0)));
                start = gap.1;
            }
            rest.ranges.extend((start < end).then_some((start, end)));
        }
        rest
    }

    /// Whether it has no slot.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Whether it has this slot.
    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        let index = slot.index() as u32;
        let position = self.ranges.partition_point(|range| range.1 <= index);
        self.ranges.get(position).is_some_and(|range| range.0 <= index)
    }

    /// Its ranges of indexes, in order. One without an end stops at `usize::MAX`.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        let widen = |end| if end == OPEN_END { usize::MAX } else { end as usize };
        self.ranges.iter().map(move |&(start, end)| start as usize..widen(end))
    }

    /// Its slots with an index below `count`, in order.
    pub fn below(&self, count: usize) -> impl Iterator<Item = Slot> + '_ {
        self.ranges().flat_map(move |range| range.start..range.end.min(count)).map(Slot::from_index)
    }

    /// The same slots, seen from a frame in which this one starts at `base`.
    pub fn shifted(&self, base: Slot) -> SlotSet {
        let shift = |index: usize| index.saturating_add(base.index());
        let mut shifted = Self::new();
        self.ranges().for_each(|range| shifted.insert_range(shift(range.start)..shift(range.end)));
        shifted
    }

    /// How many slots a frame needs for every slot that the set names; an open range names none.
    pub(crate) fn extent(&self) -> usize {
        let closed = self.ranges.iter().rfind(|range| range.1 != OPEN_END);
        closed.map_or(0, |range| range.1 as usize)
    }
}

impl From<Slot> for SlotSet {
    fn from(slot: Slot) -> Self {
        Self::range(slot.index()..=slot.index())
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::new();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

/// The slots that an instruction touches. A slot that it may write, and does not surely write,
/// also counts as read, because its old contents may survive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SlotAccess {
    reads: SlotSet,
    may_write: SlotSet,
    writes: SlotSet,
}

impl SlotAccess {
    /// Touches no slot.
    pub fn none() -> Self {
        Self::default()
    }

    /// Reads every slot, and may write every slot.
    pub fn all() -> Self {
        Self::none().with_reads(SlotSet::all()).with_may_write(SlotSet::all())
    }

    /// Sets the slots read. Reading a dead slot this way is allowed, and finds nothing of use.
    pub fn with_reads(self, reads: SlotSet) -> Self {
        Self { reads, ..self }
    }

    /// Sets the slots that may be written.
    pub fn with_may_write(self, may_write: SlotSet) -> Self {
        Self { may_write, ..self }
    }

    /// Sets the slots surely written, whether the instruction returns or throws.
    pub fn with_writes(self, writes: SlotSet) -> Self {
        Self { writes, ..self }
    }

    /// The slots read.
    pub fn reads(&self) -> &SlotSet {
        &self.reads
    }

    /// The slots that may be written.
    pub fn may_write(&self) -> &SlotSet {
        &self.may_write
    }

    /// The slots surely written.
    pub fn writes(&self) -> &SlotSet {
        &self.writes
    }

    /// Whether it touches no slot.
    pub fn is_none(&self) -> bool {
        self.reads.is_empty() && self.may_write.is_empty() && self.writes.is_empty()
    }

    pub(crate) fn extent(&self) -> usize {
        self.reads.extent().max(self.may_write.extent()).max(self.writes.extent())
    }
}

/// A function's slots. By default it has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotInfo {
    pub(super) count: usize,
    initialized: SlotSet,
    live_out: SlotSet,
    aliased: SlotSet,
    format: Option<Repr>,
}

impl SlotInfo {
    /// A frame of `count` slots, all dead on entry and on return. The count grows by itself to
    /// cover every slot that the function names.
    pub fn new(count: usize) -> Self {
        Self { count, ..Self::default() }
    }

    /// Sets the slots that hold a value on entry.
    pub fn with_initialized(self, initialized: SlotSet) -> Self {
        Self { count: self.count.max(initialized.extent()), initialized, ..self }
    }

    /// Sets the slots that are read after the function returns or unwinds.
    pub fn with_live_out(self, live_out: SlotSet) -> Self {
        Self { count: self.count.max(live_out.extent()), live_out, ..self }
    }

    /// Sets the slots that something else may read or write at any time. Passes leave them alone.
    pub fn with_aliased(self, aliased: SlotSet) -> Self {
        Self { count: self.count.max(aliased.extent()), aliased, ..self }
    }

    /// Says that the slots initialized on entry, and those that host operations write, have this
    /// format. Only then may a pass load one early, as it must to keep the slot out of a loop.
    pub fn with_format(self, format: impl Into<Option<Repr>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// The format of what the function finds in its slots without having stored it, if there is one.
    pub fn format(&self) -> Option<Repr> {
        self.format
    }

    /// The number of slots, those of inlined frames included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The slots that hold a value on entry.
    pub fn initialized(&self) -> &SlotSet {
        &self.initialized
    }

    /// The slots that are read after the function returns or unwinds.
    pub fn live_out(&self) -> &SlotSet {
        &self.live_out
    }

    /// The slots that something else may read or write at any time.
    pub fn aliased(&self) -> &SlotSet {
        &self.aliased
    }
}
