//! Gives each heap class that a function reads or stores to a *lane*: one bit of a word.
//!
//! Past 64 classes, several share a lane. That costs a search some steps but no precision, since it
//! checks each write that it meets.

use rustc_hash::FxHashMap;

use crate::ir::{Effects, HeapClass, HostOp, Module, Op};
use crate::tables::wipe;

pub(super) const LANES: usize = u64::BITS as usize;
/// A host operation that declares more classes than this has them looked at once, not at each use.
pub(super) const MAX_LISTED: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
struct ClassLanes {
    own: u64,
    /// The lanes of the class and of the classes in it.
    within: u64,
    /// The lanes that a write to the class changes, or zero until that is asked.
    changed: u64,
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    /// A map, since a module may have far more classes than a function uses.
    of_class: FxHashMap<HeapClass, ClassLanes>,
    assigned: usize,
    /// The answers for the host operations with long lists of classes.
    read_by_op: FxHashMap<HostOp, Option<HeapClass>>,
    changed_by_op: FxHashMap<HostOp, u64>,
}

impl Lanes {
    pub(super) fn clear(&mut self) {
        wipe(&mut self.of_class);
        self.assigned = 0;
        wipe(&mut self.read_by_op);
        wipe(&mut self.changed_by_op);
    }

    /// The smallest class that holds all that a repeatable instruction reads, if it reads anything.
    #[inline]
    pub(super) fn class_read(
        &mut self,
        module: &Module,
        op: Op,
        effects: &Effects<'_>,
    ) -> Option<HeapClass> {
        let (&first, others) = effects.reads().split_first().filter(|_| effects.is_repeatable())?;
        let find = || {
            module
                .class_ancestors(first)
                .find(|&outer| others.iter().all(|&other| module.class_contains(outer, other)))
        };
        match op {
            Op::Host(op, _) if others.len() >= MAX_LISTED => {
                *self.read_by_op.entry(op).or_insert_with(find)
            }
            _ => find(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.assigned.min(LANES)
    }

    #[inline]
    pub(super) fn assign(&mut self, module: &Module, class: HeapClass) {
        let own = &mut self.of_class.entry(class).or_default().own;
        if *own != 0 {
            return;
        }
        let bit = 1 << (self.assigned % LANES);
        self.assigned += 1;
        *own = bit;
        for outer in module.class_ancestors(class) {
            self.of_class.entry(outer).or_default().within |= bit;
        }
    }

    #[inline]
    pub(super) fn lane(&self, class: HeapClass) -> usize {
        self.of_class.get(&class).map_or(0, |lanes| lanes.own).trailing_zeros() as usize
    }

    /// The lanes that an operation may change by writing to these classes. Every class that gets a
    /// lane must have it by now.
    #[inline]
    pub(super) fn changed_by(&mut self, module: &Module, op: Op, writes: &[HeapClass]) -> u64 {
        let mut find = || {
            let each =
                writes.iter().map(|&class| changed_by_class(&mut self.of_class, module, class));
            each.fold(0, |all, lanes| all | lanes)
        };
        match op {
            Op::Host(op, _) if writes.len() > MAX_LISTED => {
                *self.changed_by_op.entry(op).or_insert_with(find)
            }
            _ => find(),
        }
    }
}

#[inline]
fn changed_by_class(
    of_class: &mut FxHashMap<HeapClass, ClassLanes>,
    module: &Module,
    class: HeapClass,
) -> u64 {
    let known = of_class.get(&class).copied().unwrap_or_default();
    if known.changed != 0 {
        return known.changed;
    }
    let outer = module.class_ancestors(class).filter_map(|outer| of_class.get(&outer));
    let changed = outer.fold(known.within, |lanes, outer| lanes | outer.own);
    of_class.entry(class).or_default().changed = changed;
    changed
}
