//! The summary of one function or region.

use std::sync::{Arc, LazyLock};

use super::usage::{Classes, Usage};
use crate::ir::{HeapClass, HostOpDecl, Param, SlotAccess, SlotSet};

/// What a function may do. All that it does to objects of its own making is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub(super) params: Vec<Usage>,
    /// The usage of any further argument.
    pub(super) rest: Usage,
    pub(super) reads: Classes,
    pub(super) writes: Classes,
    pub(super) slots: SlotAccess,
    pub(super) may: May,
    pub(super) returns_created: bool,
    pub(super) returns_temporal: bool,
    pub(super) calls_given_code: bool,
    /// The summary for a call without a frame state, if that differs. See
    /// [`Summaries::of_call`](super::Summaries::of_call).
    pub(super) stateless: Option<Box<Summary>>,
}

/// The effects that are not on the heap or the slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct May {
    pub(super) throw: bool,
    pub(super) collect: bool,
    pub(super) allocate: bool,
    pub(super) exit: bool,
    pub(super) trap: bool,
    pub(super) diverge: bool,
    /// Have an effect that only the host can observe, which may end an assumption.
    pub(super) act: bool,
}

impl May {
    const ALL: May = May {
        throw: true,
        collect: true,
        allocate: true,
        exit: true,
        trap: true,
        diverge: true,
        act: true,
    };

    pub(super) fn add(&mut self, other: May) {
        self.throw |= other.throw;
        self.collect |= other.collect;
        self.allocate |= other.allocate;
        self.exit |= other.exit;
        self.trap |= other.trap;
        self.diverge |= other.diverge;
        self.act |= other.act;
    }
}

static WORST: LazyLock<Summary> = LazyLock::new(|| Summary {
    rest: Usage::captured(),
    reads: Classes::of(&[HeapClass::ALL]),
    writes: Classes::of(&[HeapClass::ALL]),
    slots: SlotAccess::all(),
    may: May::ALL,
    returns_temporal: true,
    ..Summary::nothing()
});

impl Summary {
    /// Raises an inferred summary to that of a call that may run either function, and says whether
    /// it rose. Unlike a declared summary, an inferred one has no slots that it surely writes.
    pub(super) fn join(&mut self, other: &Self) -> bool {
        let union = |left: &SlotSet, right: &SlotSet| {
            let mut all = left.clone();
            all.union_with(right);
            all
        };
        let (mine, theirs) = (&self.slots, &other.slots);
        let positions = 0..self.params.len().max(other.params.len());
        let mut joined = Self {
            params: positions.map(|it| self.param(it).joined(other.param(it))).collect(),
            rest: self.rest.joined(&other.rest),
            reads: self.reads.joined(&other.reads),
            writes: self.writes.joined(&other.writes),
            slots: SlotAccess::none()
                .with_reads(union(mine.reads(), theirs.reads()))
                .with_may_write(union(mine.may_write(), theirs.may_write())),
            may: self.may,
            returns_created: self.returns_created || other.returns_created,
            returns_temporal: self.returns_temporal || other.returns_temporal,
            calls_given_code: self.calls_given_code || other.calls_given_code,
            stateless: None,
        };
        joined.may.add(other.may);
        let joined = joined.finish();
        let has_risen = joined != *self;
        *self = joined;
        has_risen
    }

    /// Extends each set of slots of an inferred summary to all slots from its lowest one up.
    pub(super) fn widen_slots(&mut self) {
        let widened = |slots: &SlotSet| {
            slots.ranges().next().map_or_else(SlotSet::new, |first| SlotSet::range(first.start..))
        };
        self.slots = SlotAccess::none()
            .with_reads(widened(self.slots.reads()))
            .with_may_write(widened(self.slots.may_write()));
    }
}

impl Summary {
    /// The summary of code of which nothing is known.
    pub fn worst() -> &'static Summary {
        &WORST
    }

    /// The bottom of the lattice.
    pub(super) fn nothing() -> Self {
        Self {
            params: Vec::new(),
            rest: Usage::unused(),
            reads: Classes::default(),
            writes: Classes::default(),
            slots: SlotAccess::none(),
            may: May::default(),
            returns_created: false,
            returns_temporal: false,
            calls_given_code: false,
            stateless: None,
        }
    }

    pub(super) fn shared_bottom() -> Arc<Self> {
        static BOTTOM: LazyLock<Arc<Summary>> = LazyLock::new(|| Arc::new(Summary::nothing()));
        BOTTOM.clone()
    }

    pub(super) fn declared(decl: &HostOpDecl) -> Self {
        let usage = |param: &Param| Usage::declared(param.usage(), decl.reads(), decl.writes());
        let act = !decl.writes().is_empty() || decl.may_throw() || decl.may_collect();
        Self {
            params: decl.params().iter().map(usage).collect(),
            rest: decl.rest().map_or_else(Usage::captured, usage),
            reads: Classes::of(decl.reads()),
            writes: Classes::of(decl.writes()),
            slots: decl.slots().clone(),
            may: May {
                throw: decl.may_throw(),
                collect: decl.may_collect(),
                allocate: decl.may_allocate(),
                act,
                ..May::default()
            },
            returns_temporal: act || !decl.reads().is_empty() || !decl.slots().is_none(),
            ..Self::nothing()
        }
    }

    /// Works out what a call without a frame state does.
    pub(super) fn finish(mut self) -> Self {
        if self.may.exit {
            let params = self.params.iter().map(Usage::capturing_held).collect();
            let Self { returns_created, calls_given_code, .. } = self;
            let worst = Self { params, returns_created, calls_given_code, ..WORST.clone() };
            self.stateless = Some(Box::new(worst));
        }
        self
    }

    pub(super) fn without_frame_state(&self) -> &Summary {
        self.stateless.as_deref().unwrap_or(self)
    }

    /// What it does with the argument at this position.
    pub fn param(&self, position: usize) -> &Usage {
        self.params.get(position).unwrap_or(&self.rest)
    }

    /// The classes that it may read, immutable fields included. An exit reads them all.
    pub fn reads(&self) -> &[HeapClass] {
        self.reads.as_slice()
    }

    /// The classes that it may write.
    pub fn writes(&self) -> &[HeapClass] {
        self.writes.as_slice()
    }

    /// The slots that it touches, as it numbers them.
    pub fn slots(&self) -> &SlotAccess {
        &self.slots
    }

    /// Whether an exception may leave it.
    pub fn may_throw(&self) -> bool {
        self.may.throw
    }

    /// Whether a collector may run during it.
    pub fn may_collect(&self) -> bool {
        self.may.collect
    }

    /// Whether it may create an object.
    pub fn may_allocate(&self) -> bool {
        self.may.allocate
    }

    /// Whether it may leave optimized code.
    pub fn may_exit(&self) -> bool {
        self.may.exit
    }

    /// Whether it may end an assumption, so that its caller exits once it has returned.
    pub(crate) fn may_invalidate(&self) -> bool {
        self.may.act
    }

    /// Whether it may trap.
    pub fn may_trap(&self) -> bool {
        self.may.trap
    }

    /// Whether it may run for ever: it has a loop, recurses, or calls unknown code.
    pub fn may_diverge(&self) -> bool {
        self.may.diverge
    }

    /// Whether a call of it must stay although its results are unused.
    pub fn has_effects(&self) -> bool {
        May { allocate: false, ..self.may } != May::default()
            || !self.writes().is_empty()
            || !self.slots.may_write().is_empty()
            || !self.slots.writes().is_empty()
    }

    /// Whether it is seen to call code that it finds in its arguments, which a caller may know.
    pub(crate) fn calls_given_code(&self) -> bool {
        self.calls_given_code
    }

    /// Whether a result may be an object that it creates and does not leak.
    pub fn returns_created(&self) -> bool {
        self.returns_created
    }

    /// Whether a result, or what one holds, may depend on an effect or on mutable state. Otherwise
    /// the results are pure functions of the arguments.
    pub fn returns_temporal(&self) -> bool {
        self.returns_temporal
    }
}
