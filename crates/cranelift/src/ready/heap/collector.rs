//! The ready heap's collector, which is precise, and either leaves survivors in place or copies them.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use unheap::interp::Datum;
use unheap::ir::{Module, Repr};

use super::{Heap, Memory};
use crate::ready::object::{Object, Stored, address_of, kind_of};
use crate::{Root, RootChain};

/// A collection in progress.
struct Trace<'a> {
    module: &'a Module,
    copies: bool,
    /// Every object, by its address before the collection. None is freed until the end, so no copy
    /// gets an old address.
    old: &'a HashMap<u64, Rc<Object>>,
    /// The objects reached so far, by their old addresses.
    survivors: HashMap<u64, Rc<Object>>,
    unscanned: Vec<Rc<Object>>,
}

impl Trace<'_> {
    /// Keeps the object that a value refers to, and gives the value with the object's new address.
    fn forward(&mut self, value: Stored) -> Stored {
        let object = self.old.get(&value.bits).filter(|_| value.is_reference(self.module));
        let Some(object) = object else { return value };
        let survivor = self.survivors.entry(value.bits).or_insert_with(|| {
            let survivor = if self.copies { object.copied() } else { object.clone() };
            self.unscanned.push(survivor.clone());
            survivor
        });
        Stored { bits: address_of(survivor), ..value }
    }

    fn forward_cell(&mut self, cell: &Cell<Stored>) {
        cell.set(self.forward(cell.get()));
    }

    fn forward_root(&mut self, mut root: Root<'_>) {
        match root.words() {
            [code, bits, ..] => *bits = self.forward(Stored::new(*code as u32, *bits)).bits,
            words => words[0] = self.keep(words[0]),
        }
    }

    fn keep(&mut self, address: u64) -> u64 {
        self.forward(Stored::new(kind_of(Repr::Ref), address)).bits
    }
}

impl Heap {
    /// Frees every object that neither `roots` nor a global, a slot or an outside object reaches. A
    /// counted object is kept while it has a count.
    pub fn collect(&mut self, roots: &[Datum]) {
        // SAFETY: the chain has no frames.
        unsafe { self.collect_under(&RootChain::new(), roots) };
    }

    /// Also keeps what compiled frames hold.
    ///
    /// # Safety
    /// As for [`RootChain::for_each_root`].
    pub(in crate::ready) unsafe fn collect_under(&mut self, frames: &RootChain, roots: &[Datum]) {
        let mut trace = Trace {
            module: &self.module,
            copies: self.memory == Memory::Copying,
            old: &self.by_address,
            survivors: HashMap::new(),
            unscanned: Vec::new(),
        };
        // SAFETY: the caller's promise.
        unsafe { frames.for_each_root(|root| trace.forward_root(root)) };
        for root in roots.iter().filter_map(|&root| self.stored(root).ok()) {
            trace.forward(root);
        }
        let is_kept = |object: &Object| object.is_immortal.get() || self.is_counted(object);
        for (&address, _) in self.by_address.iter().filter(|entry| is_kept(entry.1)) {
            trace.keep(address);
        }
        self.root_cells().for_each(|cell| trace.forward_cell(cell));
        while let Some(object) = trace.unscanned.pop() {
            object.update_values(|value| trace.forward(value));
        }

        let survivors = trace.survivors;
        let dead = self.by_address.iter().filter(|entry| !survivors.contains_key(entry.0));
        let mut dropped = Vec::new();
        if self.memory == Memory::Counting {
            dropped.extend(dead.flat_map(|entry| entry.1.take_values()));
            dropped.retain(|value| survivors.contains_key(&value.bits));
        }
        self.by_address = survivors.values().map(|it| (address_of(it), it.clone())).collect();
        self.by_handle = survivors.into_values().map(|it| (it.handle, it)).collect();
        // A count that is too low shows at the next use of its object.
        _ = self.release_each(dropped);
    }
}
