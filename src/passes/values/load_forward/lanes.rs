//! The heap classes that a function reads or stores to, as the bits of one word.
//!
//! Past 64 classes they share lanes. That costs a search some steps and no precision, since it
//! checks each write that it meets.

use crate::ir::{Effects, HeapClass, Module};
use crate::tables::lengthen;

pub(super) const LANES: usize = u64::BITS as usize;

/// The smallest class that holds all that a repeatable instruction reads, if it reads anything.
#[inline]
pub(super) fn class_read(module: &Module, effects: &Effects<'_>) -> Option<HeapClass> {
    let (&first, others) = effects.reads().split_first().filter(|_| effects.is_repeatable())?;
    ancestors(module, first)
        .find(|&outer| others.iter().all(|&other| module.class_contains(outer, other)))
}

fn ancestors(module: &Module, class: HeapClass) -> impl Iterator<Item = HeapClass> {
    std::iter::successors(Some(class), |&class| module.class_parent(class))
}

#[derive(Clone, Copy, Debug, Default)]
struct ClassLanes {
    own: u64,
    /// Those of the class and of the classes in it.
    within: u64,
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    of_class: Vec<ClassLanes>,
    /// The classes to reset: a module may have far more than a function uses.
    touched: Vec<HeapClass>,
    assigned: usize,
}

impl Lanes {
    pub(super) fn clear(&mut self) {
        self.touched
            .drain(..)
            .for_each(|class| self.of_class[class.index()] = ClassLanes::default());
        self.assigned = 0;
    }

    pub(super) fn count(&self) -> usize {
        self.assigned.min(LANES)
    }

    #[inline]
    fn get(&self, class: HeapClass) -> ClassLanes {
        self.of_class.get(class.index()).copied().unwrap_or_default()
    }

    #[inline]
    pub(super) fn assign(&mut self, module: &Module, class: HeapClass) {
        if self.get(class).own != 0 {
            return;
        }
        lengthen(&mut self.of_class, class.index() + 1, ClassLanes::default());
        let bit = 1 << (self.assigned % LANES);
        self.assigned += 1;
        self.of_class[class.index()].own = bit;
        for outer in ancestors(module, class) {
            if self.get(outer).within == 0 {
                self.touched.push(outer);
            }
            self.of_class[outer.index()].within |= bit;
        }
    }

    #[inline]
    pub(super) fn lane(&self, class: HeapClass) -> usize {
        self.get(class).own.trailing_zeros() as usize
    }

    /// The lanes that a write to these classes may change.
    #[inline]
    pub(super) fn changed_by(&self, module: &Module, writes: &[HeapClass]) -> u64 {
        writes.iter().fold(0, |lanes, &class| {
            ancestors(module, class)
                .fold(lanes | self.get(class).within, |lanes, outer| lanes | self.get(outer).own)
        })
    }
}
