//! Facts that compiled code takes for granted, and what happens when one ends.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::{Rc, Weak};

/// Stands for a fact that units may [depend on](crate::Compilation::depend_on), such as the value of
/// a global. Dropping it ends the fact.
#[derive(Debug, Default)]
pub struct Watch {
    dependents: RefCell<Vec<Weak<Validity>>>,
}

impl Watch {
    /// A fact on which nothing depends yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Invalidates and discards each unit that depends on it, even one that is still being compiled.
    /// Later units may depend on it anew. This allocates nothing, so a collector may call it.
    pub fn invalidate(&self) {
        for validity in self.dependents.take().iter().filter_map(Weak::upgrade) {
            validity.is_invalidated.set(true);
            if let Some(action) = validity.action.take() {
                action();
            }
        }
    }

    pub(crate) fn add(&self, validity: &Rc<Validity>) {
        let mut dependents = self.dependents.borrow_mut();
        if dependents.last().is_some_and(|last| last.as_ptr() == Rc::as_ptr(validity)) {
            return;
        }
        // Pruning only when it is full, and then leaving room, keeps an addition amortized constant.
        if dependents.len() == dependents.capacity() {
            dependents.retain(|dependent| dependent.strong_count() > 0);
            let live = dependents.len();
            dependents.reserve(live);
        }
        dependents.push(Rc::downgrade(validity));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.invalidate();
    }
}

/// Whether all that one unit depends on still holds.
#[derive(Default)]
pub(crate) struct Validity {
    /// Machine code may read it.
    pub(crate) is_invalidated: Cell<bool>,
    /// What invalidation does, once the unit has been installed.
    pub(crate) action: Cell<Option<Box<dyn FnOnce()>>>,
}

impl fmt::Debug for Validity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Validity").field(&self.is_invalidated.get()).finish()
    }
}
