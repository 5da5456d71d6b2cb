//! What inlining needs to know of a callee, worked out once for all its calls.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::caller::CallerStates;
use super::outline::{Outline, Outlines};
use crate::analysis::{Summaries, Summary};
use crate::ir::{
    CollectorSlots, Editor, Func, Function, Inst, MAX_FRAME_DEPTH, MAX_SLOTS, Module, Op, Slot,
    SlotSet, Type,
};
use crate::passes::calls::direct_calls::is_module_call;
use crate::passes::counts::ready_to_copy;
use crate::passes::values::allowance::deferred_count;
use crate::passes::{Outcome, Remark};

/// Why a call cannot be inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InlineError {
    /// The instruction is not a call of a function.
    NotACall,
    /// The code that it calls is not known.
    UnknownCallee,
    /// The callee has no body.
    NoBody,
    /// An exit would lose a frame: the callee has frame states and the call has none, or the call
    /// has one that a call in the callee could not be chained onto.
    NoFrameState,
    /// A store is pending to a slot that the other function declares aliased.
    AliasedSlots,
    /// The caller's frame lists a slot that is dead in the callee, and a collector could tell.
    LiveSlots,
    /// The frames or the slots would pass their limit.
    PastLimit,
    /// A destructor could run earlier: the callee has effects and may not return.
    Destructors,
    /// The caller has its retains and releases already.
    Counted,
    /// The callee's exits hand objects over to the caller's, which takes a call.
    Handover,
}

impl InlineError {
    /// The code and the reason of its remark.
    pub(super) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::NotACall => ("not_a_call", "it is not a call of a function"),
            Self::UnknownCallee => ("unknown_callee", "the code that it calls is not known"),
            Self::NoBody => ("no_body", "its callee has no body"),
            Self::NoFrameState => {
                ("no_frame_state", "a call has no frame state, so an exit would lose a frame")
            }
            Self::AliasedSlots => ("aliased_slots", "a store would be pending to an aliased slot"),
            Self::LiveSlots => ("live_slots", "the caller's frame lists a slot of the callee's"),
            Self::PastLimit => ("past_limit", "there would be too many frames or slots"),
            Self::Counted => ("counted", "the caller has its retains and releases already"),
            Self::Handover => ("handover", "its callee's exits hand objects over to the caller's"),
            Self::Destructors => ("destructors", "a destructor could then run before an effect"),
        }
    }
}

impl fmt::Display for InlineError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "cannot inline: {}", self.describe().1)
    }
}

impl std::error::Error for InlineError {}

pub(super) struct Callee<'m> {
    module: &'m Module,
    pub(super) func: Func,
    /// The callee's body, without retains and releases.
    pub(super) body: Cow<'m, Function>,
    pub(super) outline: Arc<Outline>,
    /// The join of the types that it returns, for each result.
    returned: SmallVec<[Type; 2]>,
    /// Whether it has a call or a host operation without a frame state.
    has_stateless_call: bool,
    /// Whether an exit may pass through such a call.
    has_stateless_exit: bool,
    /// The slots that are dead on entry, or that it kills.
    dead_slots: SlotSet,
}

impl<'m> Callee<'m> {
    /// A slice of more than `largest_slice` instructions is of no use, and is not looked for.
    pub(super) fn examine(
        outlines: &mut Outlines,
        module: &'m Module,
        func: Func,
        summaries: &Summaries,
        largest_slice: usize,
    ) -> Result<Self, InlineError> {
        let body = module.body(func).ok_or(InlineError::NoBody)?;
        if module.has_watched_layouts() && may_act_and_not_return(module, body, summaries.of(func))
        {
            return Err(InlineError::Destructors);
        }
        let plain = ready_to_copy(module, body).ok_or(InlineError::Destructors)?;
        let body = &*plain;
        // Only a whole copy tells the caller which slots are aliased.
        let may_slice = !summaries.of(func).has_effects() && body.slots().aliased().is_empty();
        let outline = outlines.of(func, body, may_slice.then_some(largest_slice));
        let mut returned = SmallVec::<[Type; 2]>::new();
        let endings = outline.blocks.iter().filter_map(|&block| body.last_inst(block));
        for ret in endings.filter(|&last| body.op(last) == Op::Return) {
            for (position, &value) in body.args(ret).iter().enumerate() {
                match returned.get_mut(position) {
                    Some(joined) => *joined = module.join(*joined, body.type_of(value)),
                    None => returned.push(body.type_of(value)),
                }
            }
        }
        let copied = outline.blocks.iter().filter(|_| outline.slice.is_none());
        let insts: Vec<Inst> = copied.flat_map(|&block| body.insts(block)).collect();
        let mut callee = Callee {
            module,
            func,
            outline,
            returned,
            has_stateless_call: false,
            has_stateless_exit: false,
            dead_slots: SlotSet::range(..body.slots().count()).without(body.slots().initialized()),
            body: plain,
        };
        insts.into_iter().for_each(|inst| callee.note_frames(inst, summaries));
        Ok(callee)
    }

    #[inline]
    fn note_frames(&mut self, inst: Inst, summaries: &Summaries) {
        match (self.body.state_of(inst), self.body.op(inst)) {
            (None, op) if op.is_call() => {
                self.has_stateless_call = true;
                self.has_stateless_exit |= match op {
                    Op::Call(inner, _) => summaries.of(inner).may_exit(),
                    _ => is_module_call(op),
                };
            }
            (None, Op::KillStack(slot)) => self.dead_slots.insert(slot),
            _ => {}
        }
    }

    pub(super) fn size(&self) -> usize {
        match &self.outline.slice {
            Some(slice) => slice.insts.len(),
            None => self.body.inst_count() + self.body.slots().count(),
        }
    }

    /// What a copy at this call adds to the caller, in instructions: its code and its frame states.
    pub(super) fn weight(&self, caller: &Function, call: Inst) -> usize {
        let inherited = caller.state_of(call).map_or(0, |state| deferred_count(caller, state));
        self.size() + self.outline.state_size.weight(inherited)
    }

    /// Whether it returns a narrower type than the call claims, on which the caller's guards may fold.
    pub(super) fn narrows_result(&self, caller: &Function, call: Inst) -> bool {
        let mut pairs = caller.results(call).zip(&self.returned);
        pairs.any(|(result, &returned)| !self.module.is_subtype(caller.type_of(result), returned))
    }

    /// Checks that a copy of the callee can take the place of this call.
    pub(super) fn check_site(
        &self,
        caller: &Editor<'_>,
        states: &mut CallerStates,
        call: Inst,
    ) -> Result<(), InlineError> {
        let base = caller.op(call).callee_base().ok_or(InlineError::NotACall)?;
        if base.index() + self.body.slots().count() > MAX_SLOTS {
            return Err(InlineError::PastLimit);
        }
        if self.outline.slice.is_some() {
            return Ok(());
        }
        // An ordinary call would keep the arguments that a tail call hands over.
        let makes_tail_calls = || self.body.tail_calls().next().is_some();
        if self.module.has_watched_layouts() && !caller.is_tail_call(call) && makes_tail_calls() {
            return Err(InlineError::Destructors);
        }
        let state = caller.state_of(call);
        let loses_frame = match state {
            Some(state) => {
                self.has_stateless_exit
                    || (self.has_stateless_call && states.has_pinned(caller, state))
            }
            None => self.outline.state_size.frame_depth > 0 && !needs_no_frame(caller, call, base),
        };
        let frame_depth = state.map_or(0, |state| caller.frames(state).count())
            + self.outline.state_size.frame_depth;
        if self.outline.state_size.hands_over {
            Err(InlineError::Handover)
        } else if loses_frame {
            Err(InlineError::NoFrameState)
        } else if frame_depth > MAX_FRAME_DEPTH {
            Err(InlineError::PastLimit)
        } else if self.disagrees_on_aliasing(caller, states, base) {
            Err(InlineError::AliasedSlots)
        } else if self.module.collector_slots() == CollectorSlots::References
            && !self.slots_to_preserve(caller, call, base).is_empty()
        {
            // The callee's passes took those slots to hold no reference, so they may have dropped the
            // store of a number that would have hidden the caller's reference from a collector.
            Err(InlineError::LiveSlots)
        } else {
            Ok(())
        }
    }

    /// The slots that the copy must not kill: they are dead in the callee, but an exit from there gives
    /// the caller's frames what the caller left in them.
    pub(super) fn slots_to_preserve(&self, caller: &Function, call: Inst, base: Slot) -> SlotSet {
        let state = caller
            .state_of(call)
            .filter(|_| self.outline.state_size.frame_depth > 0 && !self.dead_slots.is_empty());
        let (dead, mut listed) = (self.dead_slots.shifted(base), SlotSet::new());
        for frame in state.into_iter().flat_map(|state| caller.frames(state)) {
            listed.union_with(caller.frame(frame).live());
        }
        dead.without(&dead.without(&listed))
    }

    fn disagrees_on_aliasing(
        &self,
        caller: &Function,
        states: &mut CallerStates,
        base: Slot,
    ) -> bool {
        let (own, callers) = (self.body.slots().aliased().shifted(base), caller.slots().aliased());
        let shift = |slot: Slot| Slot::from_index(slot.index() + base.index());
        let is_pending = |aliased: Range<usize>| {
            let first = states.pending_slots(caller).first_from(Slot::from_index(aliased.start));
            first.is_some_and(|slot| slot.index() < aliased.end)
        };
        own.ranges().any(is_pending)
            || (!callers.is_empty()
                && pending_slots(&self.body).any(|slot| callers.contains(shift(slot))))
    }

    pub(super) fn remark(&self, call: Inst) -> Remark {
        let name = self.body.name();
        let (code, message) = match self.outline.slice {
            Some(_) => (
                "results_inlined",
                format!("`{name}` has no effects, so only the code for its results is inlined"),
            ),
            None => ("inlined", format!("`{name}` is inlined")),
        };
        Remark::new(Outcome::Done, code, call, message)
    }
}

/// Whether an exit from inside a call needs nothing of the caller: the call is a tail call, and no slot
/// of the caller's own is live on return.
fn needs_no_frame(caller: &Function, call: Inst, base: Slot) -> bool {
    caller.is_tail_call(call) && caller.slots().live_out().below(base.index()).next().is_none()
}

/// Whether a callee has effects and may not return. Once it is inlined, nothing keeps the caller's
/// values alive on a path that does not return, so their destructors could run before those
/// effects.
fn may_act_and_not_return(module: &Module, body: &Function, summary: &Summary) -> bool {
    (summary.may_exit() || summary.may_trap() || summary.may_throw() || summary.may_diverge())
        && body.all_insts().any(|inst| body.is_effect(inst, module))
}

fn pending_slots(function: &Function) -> impl Iterator<Item = Slot> + '_ {
    let states = function.all_insts().filter_map(|inst| function.state_of(inst));
    states.flat_map(|state| function.state(state).pending()).map(|store| store.0)
}
