//! Statements on slots. The writer tracks what each slot surely holds, and reads only those.

use super::{Feature, SlotTypes, Writer};
use crate::ir::{Repr, Slot, SlotAccess, SlotSet, Type, Value};

impl Writer<'_> {
    pub(super) fn take_slots(&mut self) {
        let plan = self.plan;
        for slot in plan.slots.initialized().below(plan.formats.len()) {
            let format = plan.formats[slot.index()];
            self.slots[slot.index()] = Some(format.into());
            // Without a declared format, the model host goes by the first read.
            if plan.slots.format().is_none() || self.random.one_in(3) {
                self.read_slot(slot, format.into());
            }
        }
    }

    pub(super) fn use_slot(&mut self) {
        let slot = Slot::from_index(self.random.below(self.slots.len()));
        match (self.random.below(16), self.slots[slot.index()]) {
            (0, _) => {
                self.code.kill_stack(slot);
                self.slots[slot.index()] = None;
            }
            (1..=6, Some(ty)) => self.read_slot(slot, ty),
            (7..=8, Some(ty)) => {
                // A move between slots, or a store of what the slot holds already.
                let (value, target) = (
                    self.code.get_stack(slot, ty.repr().into()),
                    self.random.below(self.slots.len()),
                );
                self.put(Slot::from_index(target), value);
            }
            (9, _) => {
                let format = self.random.of(&[Repr::Any, Repr::I64, Repr::F64, Repr::Ref]);
                self.fill_slot(slot, format);
            }
            _ => self.fill_slot(slot, self.plan.formats[slot.index()]),
        }
    }

    fn read_slot(&mut self, slot: Slot, mut ty: Type) {
        if ty.repr() == Repr::Any && self.features.has(Feature::Guards) && self.random.one_in(3) {
            let tested = self.some_test(ty);
            let state = self.state_before();
            self.code.guard_stack(slot, tested, state);
            ty = self.module().meet(ty, tested);
            self.note_slot(slot, ty);
        }
        let is_aliased = self.plan.slots.aliased().contains(slot);
        let claimed = if is_aliased || self.random.one_in(3) { ty.repr().into() } else { ty };
        let value = self.code.get_stack(slot, claimed);
        self.keep(value);
    }

    pub(super) fn fill_slot(&mut self, slot: Slot, format: Repr) {
        let value = self.value(format.into());
        self.put(slot, value);
    }

    pub(super) fn put(&mut self, slot: Slot, value: Value) {
        self.code.put_stack(slot, value);
        self.note_slot(slot, self.type_of(value));
    }

    fn note_slot(&mut self, slot: Slot, ty: Type) {
        if let Some(known) = self.slots.get_mut(slot.index()) {
            *known = Some(ty);
        }
    }

    /// Forgets what an operation with this access may change.
    pub(super) fn apply_access(&mut self, access: &SlotAccess) {
        let (format, aliased) = (self.plan.slots.format(), self.plan.slots.aliased());
        for (slot, known) in (0..).map(Slot::from_index).zip(&mut self.slots) {
            if access.writes().contains(slot) {
                *known = format.map(Type::of);
            } else if access.may_write().contains(slot) || aliased.contains(slot) {
                *known = known
                    .map(Type::repr)
                    .filter(|&repr| format.is_none_or(|it| it == repr))
                    .map(Type::of);
            }
        }
    }

    /// The slots that a label with several predecessors may expect: most of the present ones, with only
    /// their formats.
    pub(super) fn loosened_slots(&mut self) -> SlotTypes {
        let slots = self.slots.iter();
        slots
            .map(|known| known.filter(|_| !self.random.one_in(8)).map(|ty| ty.repr().into()))
            .collect()
    }

    /// Stores to each slot that does not have the format that `expected` gives it.
    pub(super) fn conform_slots(&mut self, expected: &SlotTypes) {
        for (index, expected) in expected.iter().enumerate() {
            if let Some(format) =
                expected.map(Type::repr).filter(|&it| self.slots[index].map(Type::repr) != Some(it))
            {
                self.fill_slot(Slot::from_index(index), format);
            }
        }
    }

    pub(super) fn join_slots(&mut self, other: &SlotTypes) {
        let module = self.code.module();
        for (known, &other) in self.slots.iter_mut().zip(other) {
            *known = known
                .zip(other)
                .filter(|(a, b)| a.repr() == b.repr())
                .map(|(a, b)| module.join(a, b));
        }
    }

    /// The slots of a frame: most of those that surely hold something, and a few that may not.
    pub(super) fn some_live_slots(&mut self) -> SlotSet {
        let is_live = |&index: &usize| {
            self.slots[index].is_some()
                != self.random.one_in(if self.slots[index].is_some() { 3 } else { 10 })
        };
        (0..self.plan.formats.len()).filter(is_live).map(Slot::from_index).collect()
    }
}
