//! Facts about mutable objects, for a host that has no room for a [`Watch`] in each.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use crate::compile::Compilation;
use crate::language::Language;
use crate::watch::Watch;

/// Code stops relying on an object that has changed this often.
const MAX_CHANGES: u32 = 8;

/// The objects whose contents code takes for constants, such as the maps in which names are looked up. Each
/// is known by its address. A change to any discards all such code.
///
/// A `Mark` is a value of the host's, such as a weak reference. While it lives, the interpreter reports
/// each change to its object.
#[derive(Debug)]
pub struct Namespaces<Mark> {
    watch: Watch,
    changes: Cell<u64>,
    /// By address: the object's mark while code relies on it, and how often it has changed.
    marks: RefCell<FxHashMap<usize, (Option<Mark>, u32)>>,
}

impl<Mark> Namespaces<Mark> {
    /// Makes a unit depend on the object, and keeps the mark until that changes. Gives false, and does neither,
    /// for an object that keeps changing: the code must then read it when it runs.
    pub fn rely_on<L: Language>(&self, unit: &Compilation<L>, address: usize, mark: Mark) -> bool {
        let mut marks = self.marks.borrow_mut();
        let (kept, changes) = marks.entry(address).or_default();
        if *changes < MAX_CHANGES {
            *kept = Some(mark);
            unit.depend_on(&self.watch);
        }
        *changes < MAX_CHANGES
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
