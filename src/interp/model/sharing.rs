//! Which objects outside code can reach.
//!
//! An object is *published* once it is reachable from a global, from an object that existed before the
//! run, or from one that a host operation has kept. It stays so, since that code may have copied the
//! reference. Each object is therefore walked once in a run.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Heap, Model};
use crate::interp::fault::require;
use crate::interp::{Datum, Fault, Stop};
use crate::ir::{Func, Inst};

#[derive(Debug, Default)]
pub(super) struct Sharing {
    published: FxHashSet<u64>,
    /// The `new`s of the outermost function whose objects are said never to escape.
    pub(super) confined_sites: FxHashSet<Inst>,
    /// The objects made there, each with its `new`.
    confined: FxHashMap<u64, Inst>,
    /// The `new` of the first of those that was published.
    pub(super) escaped: Option<Inst>,
}

impl<H: Heap> Model<'_, H> {
    /// Publishes a value's object and all that it reaches.
    pub(super) fn publish(&mut self, value: Datum) -> Result<(), Fault> {
        let module = self.module;
        let mut work = smallvec::SmallVec::<[Datum; 8]>::from_elem(value, 1);
        let mut fields = Vec::new();
        while let Some(value) = work.pop() {
            let Some(object) = self.object_in(value) else { continue };
            self.frame_locals.check_departure(object, "outside code can reach")?;
            let sharing = &mut self.sharing;
            if !sharing.published.insert(object.bits()) {
                continue;
            }
            sharing.escaped = sharing.escaped.or(sharing.confined.get(&object.bits()).copied());
            let Some(layout) = self.heap.layout_of(object) else { continue };
            let is_managed = |field| module.field(field).ty().repr().is_managed();
            fields.clear();
            self.heap.optional_fields(object, &mut fields);
            for &field in module.fixed_fields(layout).iter().chain(&fields) {
                if is_managed(field) {
                    work.push(self.heap.load(object, field)?);
                }
            }
            if let Some(array) = module.array(layout).filter(|array| is_managed(array.elements())) {
                for index in 0..self.heap.load(object, array.length())?.as_int() {
                    work.push(self.heap.load_element(object, array.elements(), index)?);
                }
            }
        }
        Ok(())
    }

    /// Publishes a value that is being stored in `container`, if that is published.
    pub(super) fn note_store(&mut self, container: Datum, value: Datum) -> Result<(), Fault> {
        match self.sharing.published.contains(&container.bits()) {
            true => self.publish(value),
            false => Ok(()),
        }
    }

    /// An object without identity stays as it is once it is published. Until then it may be filled,
    /// even inside another object, as a materialization does.
    pub(super) fn permit_change(&self, object: Datum) -> Result<(), Fault> {
        let is_free = self.has_identity(object) || !self.sharing.published.contains(&object.bits());
        require!(is_free, Undefined, "a shared object without identity is changed");
        Ok(())
    }

    /// Remembers an object that `func` has made, if its `new` is said never to escape.
    pub(super) fn watch_if_confined(&mut self, object: Datum, func: Func, site: Inst) {
        if func == self.func && self.sharing.confined_sites.contains(&site) {
            self.sharing.confined.insert(object.bits(), site);
        }
    }

    /// Publishes what the outermost function hands to its caller. An exit hands over nothing: a
    /// host that has put an object on the stack moves it to the heap there.
    pub(super) fn publish_outcome(&mut self, stop: Stop, results: &[Datum]) -> Result<(), Fault> {
        let mut handed = match stop {
            Stop::Returned => results.to_vec(),
            Stop::Threw(exception) => vec![exception],
            _ => return Ok(()),
        };
        let live_out = self.script.facts.slots.live_out().ranges();
        let slots: Vec<_> = live_out.flat_map(|range| self.stack.filled(range)).collect();
        handed.extend(slots.into_iter().filter_map(|slot| self.peek_slot(slot, None)));
        handed.into_iter().try_for_each(|value| self.publish(value))
    }
}
