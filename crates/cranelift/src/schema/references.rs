//! The references that interpreted code holds. A fault may stop it at any instruction, where no frame
//! state says what to release.

use std::collections::HashMap;

use unheap::interp::Datum;
use unheap::ir::TagSet;

use super::run::{Run, World};

pub(super) struct References<'a> {
    world: &'a World,
    /// A count is negative while the code has stored a reference that it is about to retain.
    held: HashMap<Datum, i64>,
}

impl<'a> References<'a> {
    pub(super) fn new(world: &'a World) -> Self {
        Self { world, held: HashMap::new() }
    }

    pub(super) fn add(&mut self, value: Datum, change: i64) {
        let Some(object) = value.counted(&self.world.declarations) else { return };
        let held = self.held.entry(object).or_default();
        *held += change;
        if *held == 0 {
            self.held.remove(&object);
        }
    }

    /// Gives up all that the code holds.
    pub(super) fn settle(&mut self, run: &mut Run<'_>) {
        // Copies of a raw value may differ in their padding, so that a reference is entered under one
        // key and given up under another. Its object may then be gone, and must not be touched.
        let is_raw = |object: &Datum| self.world.description.encoding.case(object.tag()).is_raw;
        let owed = self.held.iter().filter(|entry| *entry.1 < 0 && is_raw(entry.0));
        let unsure: TagSet = owed.map(|entry| entry.0.tag()).collect();
        self.held.retain(|object, _| !unsure.contains(object.tag()));
        for (&object, &count) in &self.held {
            // SAFETY: the place in which the code has stored it keeps it alive.
            (count..0).for_each(|_| unsafe { self.world.retain(object) });
        }
        for (object, count) in self.held.drain() {
            (0..count).for_each(|_| run.release_value(object));
        }
    }
}
