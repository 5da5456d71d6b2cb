//! The state in which a run ends, or would if it left at a guard.

use std::collections::BTreeMap;

use super::log::EntryKind;
use super::script::Observer;
use super::view::{EVERYTHING, Naming, View};
use super::{Heap, Model};
use crate::interp::{Datum, Fault, FaultKind, Machine, Stop};
use crate::ir::{Const, Field, HostOp, Layout, Module, Repr, Resume, Slot, SlotSet, State, Tag};
use crate::recover::{Rebuild, Recovery, Tables};

#[derive(Debug)]
struct ExitFrame {
    token: u64,
    resume: Resume,
    base: usize,
    first_slot: usize,
    values: std::ops::Range<usize>,
}

/// The frames of an exit, over all active calls.
#[derive(Debug, Default)]
pub(super) struct Exit {
    recovery: Recovery<Datum>,
    /// Innermost first.
    frames: Vec<ExitFrame>,
    /// What the call that was recovered last hands to its caller.
    handover: Vec<Datum>,
    values: Vec<Datum>,
    /// For each call that has a state: the slots that its frames list.
    live: Vec<SlotSet>,
    /// What slots hold once the exit is made, where that is not what they hold now.
    pending: BTreeMap<usize, Option<Datum>>,
    /// The locks that the exit takes.
    locks: Vec<(HostOp, Datum)>,
    /// How many objects with identity were rebuilt.
    rebuilt: u64,
    pub(super) references: References,
}

/// The changes of counts that an exit makes if it is really taken. Recovery itself makes none, as the
/// checker goes on after most guards.
#[derive(Debug, Default)]
pub(super) struct References {
    /// What is put in an object, a frame or a slot, once for each place.
    pub(super) placed: Vec<Datum>,
    /// Those of them that are in a frame or a slot.
    pub(super) handed_back: Vec<Datum>,
    pub(super) made: Vec<Datum>,
    pub(super) owned: Vec<Datum>,
}

impl Exit {
    pub(super) fn innermost_token(&self) -> Option<u64> {
        self.frames.first().map(|frame| frame.token)
    }
}

struct Rebuilder<'a, H> {
    module: &'a Module,
    heap: &'a mut H,
    rebuilt: &'a mut u64,
    references: &'a mut References,
    fault: Option<Fault>,
}

impl<H> Rebuilder<'_, H> {
    fn note<T>(&mut self, outcome: Result<T, Fault>) -> Option<T> {
        outcome.map_err(|fault| _ = self.fault.get_or_insert(fault)).ok()
    }

    fn stored(&self, field: Field, value: Datum) -> Datum {
        value.stored(self.module.field(field).storage())
    }
}

impl<H: Heap> Rebuild for Rebuilder<'_, H> {
    type Value = Datum;

    fn constant(&mut self, constant: Const) -> Datum {
        let Const::Outside(outside) = constant else {
            return Datum::constant(constant).unwrap_or(Datum::NULL);
        };
        let object = self.heap.outside(outside);
        self.note(object).unwrap_or(Datum::NULL)
    }

    fn selector(&mut self, value: Datum) -> usize {
        value.bits() as usize
    }

    fn boxed(&mut self, tag: Tag, payload: Datum) -> Datum {
        if payload.repr() == Repr::Ref && payload.tag() != tag {
            self.fault.get_or_insert(Fault::new(
                FaultKind::WrongType,
                "a recipe boxes a `ref` under another tag",
            ));
        }
        payload.boxed(tag)
    }

    fn boxed_pair(&mut self, tag: Tag, [first, second]: [Datum; 2]) -> Option<Datum> {
        Some(Datum::pair(tag, self.boxed(tag, first), second))
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Datum {
        *self.rebuilt += u64::from(self.module.layout(layout).has_identity());
        let fields = self.module.given_fields(layout).zip(required);
        let required: smallvec::SmallVec<[Datum; 4]> =
            fields.map(|(field, &value)| self.stored(field, value)).collect();
        let object = self.heap.allocate(layout, &required);
        let object = self.note(object).unwrap_or(Datum::NULL);
        self.references.placed.extend(required);
        self.references.made.push(object);
        object
    }

    fn set_field(&mut self, object: Datum, field: Field, value: Datum) {
        self.references.placed.push(value);
        let outcome = self.heap.store(object, field, self.stored(field, value));
        self.note(outcome);
    }

    fn add_field(&mut self, object: Datum, field: Field, value: Datum) {
        self.references.placed.push(value);
        let outcome = self.heap.add_field(object, field, self.stored(field, value));
        self.note(outcome);
    }

    fn set_element(&mut self, object: Datum, field: Field, index: usize, value: Datum) {
        self.references.placed.push(value);
        let outcome =
            self.heap.store_element(object, field, index as i64, self.stored(field, value));
        self.note(outcome);
    }

    fn freeze(&mut self, object: Datum) {
        let outcome = self.heap.freeze(object);
        self.note(outcome);
    }
}

impl<H: Heap> Model<'_, H> {
    /// Recovers the frames of one active call, whose slot 0 is `first_slot`, for
    /// [`finish`](Self::finish) to show. Go from the innermost call outward.
    pub fn recover(
        &mut self,
        tables: &Tables,
        state: State,
        first_slot: usize,
        input: impl FnMut(usize, Repr) -> Datum,
    ) -> Result<(), Fault> {
        let Exit { recovery, frames, handover, values, live, pending, locks, rebuilt, references } =
            &mut self.exit;
        recovery.receive(handover.drain(..));
        let mut rebuilder = Rebuilder {
            module: self.module,
            heap: &mut self.heap,
            rebuilt,
            references,
            fault: None,
        };
        let recovered = recovery.recover(tables, state, input, &mut rebuilder);
        let recovered =
            recovered.map_err(|error| Fault::new(FaultKind::Undefined, error.message()))?;
        if self.module.counts_references() {
            let in_frames = recovered.frames().flat_map(|frame| frame.values());
            let handed_back = in_frames.chain(recovered.pending().iter().map(|store| &store.1));
            for &value in handed_back {
                rebuilder.references.placed.push(value);
                rebuilder.references.handed_back.push(value);
            }
            rebuilder.references.owned.extend(recovered.owned());
        }
        locks.splice(0..0, recovered.locks().iter().copied());
        let mut listed = SlotSet::new();
        handover.extend(recovered.handover());
        for frame in recovered.frames().rev() {
            let start = values.len();
            values.extend_from_slice(frame.values());
            let (token, resume, base) = (frame.token(), frame.resume(), frame.base().index());
            frames.push(ExitFrame { token, resume, base, first_slot, values: start..values.len() });
            listed.union_with(frame.live());
        }
        live.push(listed.shifted(Slot::from_index(first_slot)));
        for &(slot, value) in recovered.pending() {
            pending.entry(first_slot + slot.index()).or_insert(Some(value));
        }
        rebuilder.fault.map_or(Ok(()), Err)
    }

    /// Recovers the frames of every active call.
    pub(super) fn recover_all(&mut self, machine: &Machine) -> Result<(), Fault> {
        for call in machine.activations().rev() {
            if let Some(state) = call.state() {
                self.recover(call.code().tables(), state, call.first_slot(), call.inputs())?;
            }
        }
        // From the innermost call outward: the slots that the frames so far list.
        let mut claimed = SlotSet::new();
        let live = std::mem::take(&mut self.exit.live);
        let mut lists = live.iter();
        for (depth, call) in machine.activations().rev().enumerate() {
            if let Some(listed) = call.state().and_then(|_| lists.next()) {
                if let Some(callee) = depth.checked_sub(1) {
                    let own = SlotSet::range(..self.stack().base_of_call(callee));
                    self.settle_lent_slots(&listed.without(&own), callee, &claimed);
                }
                claimed.union_with(listed);
            }
        }
        self.exit.live = live;
        Ok(())
    }

    /// Works out what an exit finds in the slots that a caller's frames list, though they lie in the
    /// part of the stack that it has lent to its callee. That call has `depth` others inside it, and
    /// their frames list the slots in `claimed`.
    fn settle_lent_slots(&mut self, lent: &SlotSet, depth: usize, claimed: &SlotSet) {
        let mut pending = std::mem::take(&mut self.exit.pending);
        // A callee's passes keep its stores only for its own frames, so the checker takes a slot that
        // it has stored to and does not list as dead.
        let unclaimed = lent.without(claimed).without(self.script.facts.slots.aliased());
        let mut overwritten = Vec::new();
        for range in unclaimed.ranges().filter(|_| self.role.checks) {
            overwritten.extend(self.stack().stored_in_call(depth, range.clone()));
            overwritten.extend(pending.range(range).map(|(&slot, _)| slot));
        }
        pending.extend(overwritten.into_iter().map(|slot| (slot, None)));
        for (slot, left) in lent.ranges().flat_map(|it| self.stack().hidden_by_call(depth, it)) {
            pending.entry(slot).or_insert(Some(left));
        }
        self.exit.pending = pending;
    }

    /// Logs all that could be observed if the run ended with this `stop`. Returns how much of the
    /// text is about the function's own results and frames.
    pub(super) fn log_stop(
        &mut self,
        kind: EntryKind,
        stop: Stop,
        results: &[Datum],
    ) -> Result<usize, Fault> {
        let naming = if self.role.checks { Naming::Known } else { Naming::Initial };
        let mut view = self.open_view(naming, self.role.as_text);
        let (word, shown) = match &stop {
            Stop::Returned => ("return", results),
            Stop::Threw(exception) => ("throw", std::slice::from_ref(exception)),
            Stop::Exited(None) => ("exit", results),
            Stop::Exited(Some(exception)) => ("exit throwing", std::slice::from_ref(exception)),
            Stop::Trapped | Stop::Suspended => ("trap", &[][..]),
        };
        let key = word.bytes().fold(0, |key, byte| key << 4 ^ u64::from(byte));
        view.put(key, format_args!("{word}{}", if shown.is_empty() { "" } else { " " }));
        self.show_list(&mut view, shown, |_| true);
        view.say(format_args!("\n"));

        let mut exit = std::mem::take(&mut self.exit);
        let is_observed = !matches!(stop, Stop::Trapped | Stop::Suspended);
        // An exit from a closure goes on inside the host operation that called it.
        let reads = self.permits.last().map_or(EVERYTHING, |permit| permit.decl.reads());
        if is_observed {
            self.show_frames(&mut view, &exit)?;
            self.expand(&mut view, reads)?;
        }
        for &object in &view.objects {
            self.frame_locals.check_departure(object, "an exit hands the interpreter")?;
        }
        let outcome_length = view.text.as_ref().map_or(0, String::len);
        if is_observed {
            self.show_world(&mut view, reads, true)?;
            self.show_locks(&mut view, &exit.locks)?;
        }
        self.log(kind, view, std::mem::take(&mut exit.rebuilt));
        exit.frames.clear();
        exit.handover.clear();
        exit.values.clear();
        exit.pending.clear();
        exit.live.clear();
        exit.locks.clear();
        exit.references = References::default();
        self.exit = exit;
        Ok(outcome_length)
    }

    fn show_frames(&mut self, view: &mut View, exit: &Exit) -> Result<(), Fault> {
        for frame in exit.frames.iter().rev() {
            let token = frame.token;
            match frame.resume {
                Resume::Before => view.put(token, format_args!("frame before {token}")),
                Resume::Handover => unreachable!("recovery lists no handover as a frame"),
                Resume::After { results, handler } => {
                    view.put(!token, format_args!("frame after {token}"));
                    if let Some(slot) = results.map(|slot| frame.first_slot + slot.index()) {
                        view.put(slot as u64, format_args!(" results s{slot}"));
                    }
                    if let Some(handler) = handler {
                        view.put(!handler, format_args!(" handler {handler}"));
                    }
                }
            }
            let base = frame.first_slot + frame.base;
            view.put(base as u64, format_args!(" at s{base} ("));
            self.show_list(view, &exit.values[frame.values.clone()], |_| true);
            view.say(format_args!(")\n"));
        }
        self.charge(exit.frames.len() + exit.values.len())?;
        let (facts, mut live) = (&self.script.facts, SlotSet::new());
        exit.live.iter().for_each(|listed| live.union_with(listed));
        if self.closure_stacks.is_empty() {
            live.union_with(facts.slots.aliased());
        }
        let observer = exit.innermost_token().map_or(Observer::Caller, Observer::Exit);
        if observer == Observer::Caller {
            live.union_with(facts.slots.live_out());
        }
        let slots = self.observe_slots(observer, &live, &exit.pending)?;
        self.show_slots(view, &slots, true);
        Ok(())
    }
}
