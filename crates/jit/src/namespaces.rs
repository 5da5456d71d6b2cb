//! Facts about mutable objects, for a host that has no room for a [`Watch`] in each.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use crate::compile::Compilation;
use crate::language::Language;
use crate::watch::Watch;

/// Code stops relying on an object that has changed this often under it.
const MOST_CHANGES: u32 = 8;

/// The objects whose contents code takes for constants, such as the maps in which names are looked up. Each
/// is known by its address. A change to any discards all such code.
///
/// A `Mark` is whatever has the interpreter report changes to an object, for as long as it lives.
#[derive(Debug)]
pub struct Namespaces<Mark> {
    watch: Watch,
    changes: Cell<u64>,
    /// With each, how often it has changed.
    marks: RefCell<FxHashMap<usize, (Option<Mark>, u32)>>,
}

impl<Mark> Namespaces<Mark> {
    /// Has a unit end when the object changes, and keeps its mark until then. Gives false, and does neither,
    /// for an object that keeps changing: the code must then read it when it runs.
    pub fn rely_on<L: Language>(&self, unit: &Compilation<L>, address: usize, mark: Mark) -> bool {
        let mut marks = self.marks.borrow_mut();
        let (kept, changes) = marks.entry(address).or_default();
        if *changes < MOST_CHANGES {
            *kept = Some(mark);
            unit.depend_on(&self.watch);
        }
        *changes < MOST_CHANGES
    }

    /// Call this before a marked object changes.
    pub fn note_change(&self, address: usize) {
        self.marks.borrow_mut().entry(address).and_modify(|it| *it = (None, it.1 + 1));
        self.changes.update(|changes| changes + 1);
        self.watch.invalidate();
    }

    /// How many changes there have been. Code that has called the interpreter must exit if this has risen.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.get()
    }
}

impl<Mark> Default for Namespaces<Mark> {
    fn default() -> Self {
        Self { watch: Watch::new(), changes: Cell::new(0), marks: RefCell::default() }
    }
}
