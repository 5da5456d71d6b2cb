//! The objects of one function: where each comes from, and which allocations are left alone.

use super::heap::{Object, Part};
use super::reason::EscapeReason;
use crate::ir::{Block, Inst, SideTable, Store};

/// Something that holds an object at a join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Reference {
    /// The block's parameter at this position.
    Param(usize),
    Part(Object, Part),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Birth {
    /// A `new`.
    Site(Inst),
    /// A join, where this reference holds different objects on different edges.
    Merged(Block, Reference),
    /// A load from an owner that may be real, which yields either a virtual child or what memory holds.
    Loaded(Inst),
}

/// Why a `new` stays exactly as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Kept {
    pub(super) reason: EscapeReason,
    pub(super) blame: Option<Inst>,
    /// If its whole component is kept, the number of allocations in that. The first is blamed.
    pub(super) component: Option<u32>,
}

impl From<EscapeReason> for Kept {
    fn from(reason: EscapeReason) -> Self {
        Self { reason, blame: None, component: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) birth: Birth,
    /// An allocation that the object may come from. Each materialization counts as made from it.
    pub(super) site: Option<Inst>,
    pub(super) kept: Option<Kept>,
}

/// The objects of one function. An object has the same handle in every sweep, so that lessons about
/// it carry over.
#[derive(Default)]
pub(super) struct Roster {
    pub(super) objects: Store<Object, Entry>,
    of_inst: SideTable<Inst, Option<Object>>,
}

impl Roster {
    pub(super) fn reset(&mut self, inst_bound: usize) {
        self.objects.clear();
        self.of_inst.reset(inst_bound);
    }

    pub(super) fn add(&mut self, birth: Birth) -> Object {
        let site = if let Birth::Site(site) = birth { Some(site) } else { None };
        let object = self.objects.add(Entry { birth, site, kept: None });
        if let Birth::Site(inst) | Birth::Loaded(inst) = birth {
            self.of_inst[inst] = Some(object);
        }
        object
    }

    /// The object that a `new` or a load gives birth to.
    #[inline]
    pub(super) fn born_at(&self, inst: Inst) -> Option<Object> {
        self.of_inst[inst]
    }

    /// The reference for which `block` makes this merged object, if it does.
    pub(super) fn merged_at(&self, block: Block, object: Object) -> Option<Reference> {
        match self.objects[object].birth {
            Birth::Merged(home, reference) if home == block => Some(reference),
            _ => None,
        }
    }

    /// Leaves an allocation as it is written from the next sweep on. Says whether that is new.
    pub(super) fn keep(&mut self, object: Object, why: impl Into<Kept>) -> bool {
        let kept = &mut self.objects[object].kept;
        kept.is_none() && kept.replace(why.into()).is_none()
    }

    pub(super) fn ran_out_of_fuel(&self) -> bool {
        self.objects
            .iter()
            .filter_map(|entry| entry.kept)
            .any(|kept| kept.reason == EscapeReason::OutOfFuel)
    }
}
