//! Reference counts on the ready heap. A heap that does not [count](Memory::Counting) ignores them.

use std::collections::HashMap;

use unheap::interp::{Fault, FaultKind};

use super::{Heap, Memory};
use crate::ready::object::{Object, Stored};

/// How many freed objects keep their addresses, so that a use of one finds no other object there.
const QUARANTINED: usize = 1024;

fn miscounted(message: String) -> Fault {
    Fault::new(FaultKind::Miscounted, message)
}

impl Heap {
    pub(in crate::ready) fn is_counted(&self, object: &Object) -> bool {
        self.memory == Memory::Counting && self.module.counted_tags().contains(object.tag)
    }

    /// Gives up a reference to each counted object among these values, and then to whatever the
    /// freed objects hold.
    pub(in crate::ready) fn release_each(&mut self, mut work: Vec<Stored>) -> Result<(), Fault> {
        while let Some(value) = work.pop().filter(|_| self.memory == Memory::Counting) {
            if !value.is_reference(&self.module) || value.bits == 0 {
                continue;
            }
            let freed = |_| miscounted("double free: a freed object is released".to_owned());
            let object = self.object_at(value.bits).map_err(freed)?.clone();
            if !self.is_counted(&object) {
                continue;
            }
            object.count.set(object.count.get() - 1);
            if object.count.get() == 0 {
                work.extend(object.take_values());
                self.by_handle.remove(&object.handle);
                self.by_address.remove(&value.bits);
                self.quarantine.truncate(QUARANTINED - 1);
                self.quarantine.push_front(object);
            }
        }
        Ok(())
    }

    /// Checks that the count of each object is the number of fields, elements, globals, slots and outside
    /// objects that hold it. Then emptying those places would free every object but those in cycles.
    /// Rust must hold no reference.
    pub fn check_counts(&self) -> Result<(), Fault> {
        let mut places = HashMap::<u64, u64>::new();
        let mut note = |value: Stored| {
            if value.is_reference(&self.module) && value.bits != 0 {
                *places.entry(value.bits).or_default() += 1;
            }
            value
        };
        self.root_cells().for_each(|cell| _ = note(cell.get()));
        self.by_address.values().for_each(|object| object.update_values(&mut note));
        if places.keys().any(|address| !self.by_address.contains_key(address)) {
            return Err(miscounted("early free: the heap refers to a freed object".to_owned()));
        }
        let objects = self.by_address.iter().filter(|entry| self.is_counted(entry.1));
        let counts = objects.map(|(address, it)| (it, places.get(address).copied().unwrap_or(0)));
        let wrong = counts.filter(|(object, places)| object.count.get() != *places);
        let Some((object, places)) = wrong.min_by_key(|entry| entry.0.handle) else {
            return Ok(());
        };
        let (count, layout) = (object.count.get(), object.layout.get());
        let name =
            layout.map_or(self.module.tag(object.tag).name(), |it| self.module.layout(it).name());
        let cause = if count > places { "leak" } else { "early free" };
        Err(miscounted(format!(
            "{cause}: a `{name}` has a count of {count}, and is in {places} places"
        )))
    }
}
