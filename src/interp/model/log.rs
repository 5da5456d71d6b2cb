//! What the checker compares: effects, the state at each guard, the end, and how long objects live.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::script::{Observer, Seen, Sightings};
use super::view::{EVERYTHING, Naming, View};
use super::{Heap, Model};
use crate::interp::{Datum, Fault};
use crate::ir::{CollectorSlots, Func, Inst, Repr, SlotSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::interp) enum EntryKind {
    Effect,
    /// The state at a place that could have exited.
    Guard,
    /// The same, at a type guard that failed and was passed nonetheless.
    PassedGuard,
    End,
}

#[derive(Clone, Debug)]
pub(in crate::interp) struct Entry {
    pub(in crate::interp) kind: EntryKind,
    pub(in crate::interp) hash: u64,
    pub(in crate::interp) text: String,
    /// How many objects with identity have been allocated, counting those that an exit here rebuilds.
    pub(in crate::interp) allocations: u64,
    pub(in crate::interp) place: Option<(Func, Inst)>,
}

/// For each object that an effect has seen, how many collections it has outlived.
///
/// An object counts as collected, and so poisoned, at the first collection after it was last a
/// root, seen by an effect, or reached by `keep_alive`.
#[derive(Clone, Debug, Default)]
pub(in crate::interp) struct Lifetimes {
    collections: u32,
    pub(in crate::interp) rooted: Vec<u32>,
    /// For each such object, how many collections a `keep_alive` has required it to outlive.
    pub(in crate::interp) demanded: Vec<u32>,
}

impl Lifetimes {
    pub(super) fn note_rooted(&mut self, name: u32) {
        if self.rooted.len() <= name as usize {
            self.rooted.resize(name as usize + 1, 0);
            self.demanded.resize(name as usize + 1, 0);
        }
        self.rooted[name as usize] = self.collections;
    }
}

/// Slots in rising order, with their contents. `None` stands for a dead one.
pub(super) type SlotValues = SmallVec<[(usize, Option<Datum>); 8]>;

/// Contents that take the place of what the slots hold.
type Overrides = BTreeMap<usize, Option<Datum>>;

impl<H: Heap> Model<'_, H> {
    pub(super) fn is_logging(&self) -> bool {
        self.role.checks && self.quiet == 0
    }

    pub(super) fn is_named(&self, object: Datum) -> bool {
        self.role.checks && self.has_identity(object) && self.names.contains_key(&object.bits())
    }

    pub(super) fn log(&mut self, kind: EntryKind, view: View, rebuilt: u64) {
        let (hash, text) = self.close_view(view);
        if self.is_logging() || kind == EntryKind::End {
            let allocations = self.allocations + rebuilt;
            self.entries.push(Entry { kind, hash, text, allocations, place: self.place });
        }
        self.epoch += u64::from(kind == EntryKind::Effect);
    }

    /// Logs a core operation that no pass may drop or move past an effect.
    pub(super) fn log_fixed(&mut self, what: &str, key: usize, object: Datum) {
        if self.is_logging() {
            let mut view = self.open_view(Naming::All, self.role.as_text);
            view.put((key << 8 | what.len()) as u64, format_args!("{what} "));
            self.show(&mut view, object, false);
            self.place = None;
            self.log(EntryKind::Effect, view, 0);
        }
    }

    /// The contents of those `slots` that this observer found live in the leading run, as they are in
    /// this run once the `pending` stores are made.
    pub(super) fn observe_slots(
        &mut self,
        observer: Observer,
        slots: &SlotSet,
        pending: &Overrides,
    ) -> Result<SlotValues, Fault> {
        let mut values = SlotValues::new();
        if slots.is_empty() {
            return Ok(values);
        }
        let cue = (self.epoch, observer);
        let mut sightings = self.script.take(cue);
        for range in slots.ranges() {
            if self.role.leads {
                self.record_sightings(&mut sightings, range.clone(), pending);
            }
            for (run, seen) in sightings.runs(range) {
                let Seen::Holding(format) = seen else { continue };
                values.extend(run.map(|slot| (slot, self.slot_after(pending, slot, Some(format)))));
            }
        }
        self.script.put(cue, sightings)?;
        self.charge(values.len())?;
        Ok(values)
    }

    fn slot_after(
        &mut self,
        pending: &Overrides,
        slot: usize,
        format: Option<Repr>,
    ) -> Option<Datum> {
        pending.get(&slot).copied().unwrap_or_else(|| self.peek_slot(slot, format))
    }

    /// Notes which of these slots are dead, and the formats of the others.
    fn record_sightings(&mut self, seen: &mut Sightings, slots: Range<usize>, pending: &Overrides) {
        let mut filled: SmallVec<[usize; 16]> = self.stack().filled(slots.clone()).collect();
        filled.extend(pending.range(slots.clone()).map(|(&slot, _)| slot));
        filled.sort_unstable();
        filled.dedup();
        let mut first_dead = slots.start;
        for slot in filled {
            let Some(value) = self.slot_after(pending, slot, None) else { continue };
            if seen.get(slot) != Seen::Dead {
                self.record_dead(seen, first_dead..slot);
                seen.set(slot..slot + 1, Seen::Holding(value.repr()));
                first_dead = slot + 1;
            }
        }
        self.record_dead(seen, first_dead..slots.end);
    }

    fn record_dead(&mut self, seen: &mut Sightings, slots: Range<usize>) {
        if !slots.is_empty() {
            self.script.stale |=
                seen.runs(slots.clone()).any(|it| matches!(it.1, Seen::Holding(_)));
            seen.set(slots, Seen::Dead);
        }
    }

    pub(super) fn show_slots(&mut self, view: &mut View, slots: &SlotValues, deep: bool) {
        for &(slot, value) in slots {
            view.put(slot as u64, format_args!("s{slot} = "));
            match value {
                Some(value) => self.show(view, value, deep),
                None => view.put(u64::MAX, format_args!("dead")),
            }
            view.say(format_args!("\n"));
        }
    }

    /// Logs the slots that a collector reads, and notes what survives it.
    pub(super) fn collect(&mut self) -> Result<(), Fault> {
        let policy = self.module.collector_slots();
        let mut slots =
            self.observe_slots(Observer::Collector, &SlotSet::all(), &Overrides::new())?;
        self.lifetimes.collections += 1;
        if self.script.facts.module.keeps_alive {
            let mut roots = self.open_view(Naming::Known, false);
            slots.iter().filter_map(|slot| slot.1).for_each(|value| self.reach(&mut roots, value));
            self.show_world(&mut roots, EVERYTHING, true)?;
            self.note_alive(roots, false);
        }
        slots.retain(|&mut (_, value)| match (policy, value) {
            (CollectorSlots::None, _) => false,
            (CollectorSlots::References, value) => {
                value.is_some_and(|value| self.is_reference(value))
            }
            (CollectorSlots::All, _) => true,
        });
        let mut view = self.open_view(Naming::All, self.role.as_text);
        view.put(0, format_args!("a collection\n"));
        self.show_slots(&mut view, &slots, false);
        self.log(EntryKind::Effect, view, 0);
        Ok(())
    }

    fn is_reference(&self, value: Datum) -> bool {
        self.object_in(value).is_some()
            || value.repr() == Repr::Any && self.module.tag(value.tag()).is_allocated()
    }

    pub(super) fn note_kept_alive(&mut self, value: Datum) -> Result<(), Fault> {
        if self.is_logging() && self.lifetimes.collections > 0 {
            let mut view = self.open_view(Naming::Known, false);
            self.reach(&mut view, value);
            self.expand(&mut view, EVERYTHING)?;
            self.note_alive(view, true);
        }
        Ok(())
    }

    fn note_alive(&mut self, view: View, is_demanded: bool) {
        let names = view.objects.iter().filter_map(|object| self.names.get(&object.bits()));
        for &name in names.filter(|&&name| name >= self.initial_names) {
            self.lifetimes.note_rooted(name);
            if is_demanded {
                self.lifetimes.demanded[name as usize] = self.lifetimes.collections;
            }
        }
        self.close_view(view);
    }
}
