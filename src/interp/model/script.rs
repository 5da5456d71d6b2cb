//! Which slots each observer of a run may look at.
//!
//! A pass may leave anything in a dead slot, so no observer may look at one. Only the run of the
//! original knows which slots are dead. That run *leads* and writes the script; the other *follows* it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::facts::Facts;
use crate::interp::Fault;
use crate::interp::fault::require;
use crate::ir::{Func, HostOp, Repr};

/// The most ranges of slots in a script, which then takes some 400 MB.
const MAX_RUNS: usize = 1 << 24;

/// Something that looks at slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Observer {
    Operation(HostOp),
    /// A function without a body.
    Unknown(Func),
    /// The effect that ends the epoch. It is kept apart from [`Operation`](Self::Operation), since a
    /// droppable use of the same operation may have found a slot dead that is filled by now.
    Effect,
    /// The choice of formats for the slots that an operation writes.
    Writes,
    Collector,
    /// The exits with this innermost token.
    Exit(u64),
    Caller,
}

/// What an observer found in a slot in the leading run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seen {
    /// It did not look.
    Not,
    /// Dead on at least one visit.
    Dead,
    Holding(Repr),
}

/// What one observer found in each slot, as runs of slots that were alike.
#[derive(Clone, Debug, Default)]
pub(super) struct Sightings {
    /// Each run by its first slot. It lasts until the next.
    runs: BTreeMap<usize, Seen>,
}

impl Sightings {
    pub(super) fn get(&self, slot: usize) -> Seen {
        self.runs.range(..=slot).next_back().map_or(Seen::Not, |(_, &seen)| seen)
    }

    pub(super) fn set(&mut self, slots: Range<usize>, seen: Seen) {
        if slots.is_empty() {
            return;
        }
        let before = slots.start.checked_sub(1).map_or(Seen::Not, |slot| self.get(slot));
        let after = self.get(slots.end);
        self.runs.extract_if(slots.start..=slots.end, |_, _| true).for_each(drop);
        self.runs.extend((before != seen).then_some((slots.start, seen)));
        self.runs.extend((after != seen).then_some((slots.end, after)));
    }

    /// The runs, cut to these slots, in order.
    pub(super) fn runs(&self, slots: Range<usize>) -> impl Iterator<Item = (Range<usize>, Seen)> {
        let mut current = (slots.start, self.get(slots.start));
        let starts = self.runs.range(slots.clone()).map(|(&start, &seen)| (start, seen));
        let runs = starts.chain([(slots.end, Seen::Not)]).map(move |next| {
            let (start, seen) = std::mem::replace(&mut current, next);
            (start..next.0, seen)
        });
        runs.filter(|run| !run.0.is_empty())
    }
}

/// An observer, and how many effects came before it.
pub(super) type Cue = (u64, Observer);

#[derive(Clone, Debug, Default)]
pub(in crate::interp) struct Script {
    pub(super) facts: Arc<Facts>,
    sightings: FxHashMap<Cue, Sightings>,
    run_count: usize,
    /// An observer found a slot dead that it had looked at before, so the leader must run again.
    pub(in crate::interp) stale: bool,
}

impl Script {
    pub(in crate::interp) fn new(facts: Arc<Facts>) -> Self {
        Self { facts, ..Self::default() }
    }

    /// Takes out what an observer has found so far, to be [put back](Self::put).
    pub(super) fn take(&mut self, cue: Cue) -> Sightings {
        let sightings = self.sightings.remove(&cue).unwrap_or_default();
        self.run_count -= sightings.runs.len();
        sightings
    }

    pub(super) fn put(&mut self, cue: Cue, sightings: Sightings) -> Result<(), Fault> {
        self.run_count += sightings.runs.len();
        self.sightings.insert(cue, sightings);
        require!(self.run_count <= MAX_RUNS, Limit, "there are too many slots to keep track of");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Seen, Sightings};
    use crate::interp::Random;
    use crate::ir::Repr;

    #[test]
    fn sightings_agree_with_a_plain_table_and_keep_no_needless_run() {
        let kinds = [Seen::Not, Seen::Dead, Seen::Holding(Repr::I64), Seen::Holding(Repr::Any)];
        let mut random = Random::new(1);
        let (mut sightings, mut table) = (Sightings::default(), [Seen::Not; 24]);
        for _ in 0..2000 {
            let (start, seen) = (random.below(20), random.of(&kinds));
            let slots = start..start + random.below(4);
            table[slots.clone()].fill(seen);
            sightings.set(slots, seen);
            let runs: Vec<_> = sightings.runs(start..24).collect();
            let listed = runs.iter().flat_map(|(slots, seen)| slots.clone().map(|_| *seen));
            assert!(listed.eq(table[start..].iter().copied()));
            assert!(runs.windows(2).all(|pair| pair[0].1 != pair[1].1));
        }
    }
}
