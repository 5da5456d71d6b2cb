//! Reference counts in the model: who holds what, and when watched objects die.
//!
//! The heap has the counts. The running code changes them with its own retains and releases, and the
//! model keeps a *ledger* of the references that this leaves it with. Wherever the code could stop,
//! the ledger must be what the code says it owns there: more is a leak, and less is a double free.
//!
//! A host operation counts properly. It retains what it stores at once, and releases what it
//! overwrites, makes or is handed only when it ends.

use rustc_hash::FxHashMap;

use super::operations::{Operation, Reach};
use super::{Heap, Model, body};
use crate::interp::fault::require;
use crate::interp::{Completion, Datum, Fault, FaultKind, Machine, Stop};
use crate::ir::{Field, Func, Global, Layout, Passing, Repr};

/// Who is touching the heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Actor {
    Code,
    /// A host operation that no pass may drop.
    Effect,
    /// Any other host operation, or the creation of the initial objects.
    #[default]
    Host,
}

/// For each object, how many references the code holds. A count may be negative for a moment, since
/// code may store a reference just before it retains it.
type Ledger = FxHashMap<Datum, i64>;

#[derive(Debug, Default)]
pub(super) struct Counting {
    pub(super) actor: Actor,
    /// Whether a back end's code runs the outermost function, and so its heap owns the slots.
    pub(super) is_native: bool,
    ledger: Ledger,
    /// What the host operations in progress release when they end, innermost last.
    deferred: Vec<Datum>,
    /// What the host holds until the run has ended.
    lasting: Vec<Datum>,
    /// The number of each watched object whose making no pass may drop.
    serials: FxHashMap<u64, u32>,
    freed: Vec<Datum>,
    /// Counts the instructions so far that separate one group of releases from the next.
    moment: u64,
    pub(super) timeline: Timeline,
}

/// The death of a watched object.
#[derive(Clone, Copy, Debug)]
pub(in crate::interp) struct Death {
    pub(in crate::interp) serial: u32,
    pub(in crate::interp) layout: Layout,
    /// How many effects came before it.
    pub(in crate::interp) effects: u64,
    /// The group of releases that it was part of. Deaths with the same moment may come in any
    /// order.
    pub(in crate::interp) moment: u64,
}

/// What a run shows of its watched objects.
#[derive(Clone, Debug, Default)]
pub(in crate::interp) struct Timeline {
    pub(in crate::interp) effects: u64,
    pub(in crate::interp) deaths: Vec<Death>,
    /// Each object whose count was read, and whether it was shared.
    pub(in crate::interp) count_reads: Vec<(Option<u32>, bool)>,
    /// The number of effects before each unwinding or exit, ascending.
    pub(in crate::interp) abrupt: Vec<u64>,
    /// Whether the code has accounted for all its references at the end.
    pub(in crate::interp) is_settled: bool,
}

/// Something that owns what is stored in it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cell {
    Field(Datum, Field),
    /// An optional field, which the store makes present.
    Added(Datum, Field),
    /// An optional field, which is made absent.
    Removed(Datum, Field),
    Element(Datum, Field, i64),
    Global(Global),
}

/// What to go back to when a host operation ends.
pub(super) struct OperationStart {
    actor: Actor,
    deferred: usize,
}

impl<H: Heap> Model<'_, H> {
    /// The object that a value holds, if it is counted.
    pub(super) fn counted_in(&self, value: Datum) -> Option<Datum> {
        self.module.counted_tags().contains(value.tag()).then(|| value.unboxed(Repr::Ref))
    }

    fn describe_object(&self, object: Datum) -> String {
        let layout = self.heap.layout_of(object).map(|layout| self.module.layout(layout).name());
        format!("a `{}`", layout.unwrap_or(self.module.tag(object.tag()).name()))
    }

    /// Fails if code uses an object that nothing keeps alive. The model holds on to the objects that
    /// it started with, but that reference does not count.
    pub(super) fn check_alive(&self, value: Datum) -> Result<(), Fault> {
        let Some(object) = self.counted_in(value) else { return Ok(()) };
        let is_initial =
            || self.names.get(&object.bits()).is_some_and(|&it| it < self.initial_names);
        let own = u64::from(self.counting.actor == Actor::Code && is_initial());
        require!(
            self.heap.count(object).is_none_or(|count| count > own),
            Miscounted,
            "early free: {} is used after its last reference has gone",
            self.describe_object(object)
        );
        Ok(())
    }

    fn enter_in_ledger(&mut self, object: Datum, change: i64) {
        let held = self.counting.ledger.entry(object).or_default();
        *held += change;
        if *held == 0 {
            self.counting.ledger.remove(&object);
        }
    }

    /// The actor gives a reference to something that owns one.
    pub(super) fn give(&mut self, value: Datum) -> Result<(), Fault> {
        let Some(object) = self.counted_in(value) else { return Ok(()) };
        if self.counting.actor != Actor::Code {
            return self.heap.retain(object);
        }
        self.enter_in_ledger(object, -1);
        self.check_alive(object)
    }

    /// The actor gets a reference.
    pub(super) fn take(&mut self, value: Datum) {
        match self.counted_in(value) {
            Some(object) if self.counting.actor == Actor::Code => self.enter_in_ledger(object, 1),
            object => self.counting.deferred.extend(object),
        }
    }

    /// The host keeps a value alive until its operation ends.
    pub(super) fn hold(&mut self, value: Datum) -> Result<(), Fault> {
        self.give(value).map(|()| self.take(value))
    }

    pub(super) fn write(&mut self, cell: Cell, value: Datum) -> Result<(), Fault> {
        let heap = &mut self.heap;
        let old = match cell {
            _ if !self.module.counts_references() => Datum::NULL,
            Cell::Field(object, field)
            | Cell::Added(object, field)
            | Cell::Removed(object, field) => heap.load(object, field)?,
            Cell::Element(object, field, index) => heap.load_element(object, field, index)?,
            Cell::Global(global) => heap.load_global(global)?,
        };
        match cell {
            Cell::Field(object, field) => heap.store(object, field, value),
            Cell::Added(object, field) => heap.add_field(object, field, value),
            Cell::Removed(object, field) => heap.remove_field(object, field),
            Cell::Element(object, field, index) => heap.store_element(object, field, index, value),
            Cell::Global(global) => heap.store_global(global, value),
        }?;
        self.note_moment();
        self.give(value).map(|()| self.take(old))
    }

    /// Counts a new object and its required fields.
    pub(super) fn note_birth(&mut self, object: Datum, required: &[Datum]) -> Result<(), Fault> {
        if !self.module.counts_references() {
            return Ok(());
        }
        let layout = self.heap.layout_of(object);
        let is_watched = layout.is_some_and(|layout| self.module.layout(layout).is_watched());
        if is_watched && self.quiet == 0 && self.counting.actor != Actor::Host {
            let serials = &mut self.counting.serials;
            serials.insert(object.bits(), serials.len() as u32);
        }
        self.note_moment();
        self.take(object);
        required.iter().try_for_each(|&value| self.give(value))
    }

    /// Notes an instruction that releases nothing.
    pub(super) fn note_moment(&mut self) {
        self.counting.moment += u64::from(self.counting.actor == Actor::Code);
    }

    pub(super) fn note_abrupt_end(&mut self) {
        let timeline = &mut self.counting.timeline;
        if self.module.has_watched_layouts() && timeline.abrupt.last() != Some(&timeline.effects) {
            timeline.abrupt.push(timeline.effects);
        }
    }

    /// Performs a `retain` for the code or for a hook. A hook need not count, since the model does
    /// that for it.
    pub(super) fn retain_for_actor(&mut self, object: Datum) -> Result<(), Fault> {
        let object = object.unboxed(Repr::Ref);
        if self.counting.actor != Actor::Code {
            return Ok(());
        }
        self.check_alive(object)?;
        self.take(object);
        self.heap.retain(object)
    }

    pub(super) fn release_for_actor(&mut self, object: Datum) -> Result<(), Fault> {
        let object = object.unboxed(Repr::Ref);
        if self.counting.actor != Actor::Code {
            return Ok(());
        }
        self.enter_in_ledger(object, -1);
        let twice =
            || format!("double free: {} is released once too often", self.describe_object(object));
        self.check_alive(object).map_err(|_| Fault::new(FaultKind::Miscounted, twice()))?;
        self.drop_reference(object)
    }

    fn drop_reference(&mut self, object: Datum) -> Result<(), Fault> {
        self.heap.release(object).map(|()| self.note_deaths())
    }

    /// Logs the deaths of watched objects. Call it after anything that may have freed one.
    pub(super) fn note_deaths(&mut self) {
        let Counting { freed, serials, moment, timeline, .. } = &mut self.counting;
        self.heap.take_freed(freed);
        for object in freed.drain(..) {
            if let (Some(&serial), Some(layout)) =
                (serials.get(&object.bits()), self.heap.layout_of(object))
            {
                timeline.deaths.push(Death {
                    serial,
                    layout,
                    effects: timeline.effects,
                    moment: *moment,
                });
            }
        }
    }

    /// Counts a store to a slot, which has yet to be made.
    pub(super) fn count_slot_store(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        if !self.module.counts_references() {
            return Ok(());
        }
        self.note_moment();
        self.give(value)?;
        if self.counting.is_native && self.closure_stacks.is_empty() {
            return self.heap.release_stack(slot);
        }
        let old = match self.counted_in(value) {
            Some(object) => self.stack_mut().owned.insert(slot, object),
            None => self.stack_mut().owned.remove(&slot),
        };
        old.into_iter().for_each(|old| self.take(old));
        Ok(())
    }

    pub(super) fn release_slot(&mut self, slot: usize) -> Result<(), Fault> {
        if self.counting.actor != Actor::Code {
            return Ok(());
        }
        self.stack_mut().owned.remove(&slot).map_or(Ok(()), |old| self.drop_reference(old))
    }

    /// Starts the counts, once the initial objects have been made. The host holds the outside
    /// objects and the arguments.
    pub(super) fn start_counting(&mut self) -> Result<(), Fault> {
        for outside in self.module.outsides().filter(|_| self.module.counts_references()) {
            let object = self.heap.outside(outside)?;
            self.hold(object)?;
        }
        let convention = self.module.func(self.func).convention();
        for (position, arg) in self.args.clone().into_iter().enumerate() {
            if convention.owns_param(position) { self.give(arg) } else { self.hold(arg) }?;
        }
        self.counting.lasting = std::mem::take(&mut self.counting.deferred);
        self.counting.actor = Actor::Code;
        Ok(())
    }

    /// Takes over the arguments that an operation owns, and notes the counts that it reads.
    pub(super) fn start_operation(
        &mut self,
        operation: &Operation<'_, '_>,
        is_effect: bool,
    ) -> Result<OperationStart, Fault> {
        let start =
            OperationStart { actor: self.counting.actor, deferred: self.counting.deferred.len() };
        let is_effect = is_effect && self.quiet == 0;
        self.note_moment();
        for (position, &arg) in operation.args.iter().enumerate() {
            let Some(object) = self.counted_in(arg) else { continue };
            self.check_alive(object)?;
            if operation.function.takes_over(operation.inst, position, self.module) {
                self.enter_in_ledger(object, -1);
                self.counting.deferred.push(object);
            }
            let passing = operation.decl.param(position).map(|param| param.passing());
            if is_effect && passing == Some(Passing::ReadsCount) {
                let serial = self.counting.serials.get(&object.bits()).copied();
                let is_shared = self.heap.count(object) != Some(1);
                self.counting.timeline.count_reads.push((serial, is_shared));
            }
        }
        self.counting.timeline.effects += u64::from(is_effect);
        self.counting.actor = if is_effect { Actor::Effect } else { Actor::Host };
        Ok(start)
    }

    /// Keeps alive all that an operation has found, whatever it or a closure overwrites.
    pub(super) fn hold_reach(&mut self, reach: &Reach) -> Result<(), Fault> {
        if !self.module.counts_references() {
            return Ok(());
        }
        let mut objects = reach.outside.iter().chain(&reach.writable).chain(&reach.returnable);
        objects.try_for_each(|&object| self.hold(object))
    }

    /// Gives the code its results or its exception, and releases the rest.
    pub(super) fn end_operation(
        &mut self,
        operation: &Operation<'_, '_>,
        start: OperationStart,
        completion: Completion,
        results: &[Datum],
    ) -> Result<(), Fault> {
        let is_owned = |&position: &usize| {
            operation.function.lender(operation.inst, position, self.module).is_none()
        };
        let given: smallvec::SmallVec<[Datum; 2]> = match completion {
            _ if !self.module.counts_references() => Default::default(),
            Completion::Suspended => return Ok(()),
            Completion::Threw(thrown) | Completion::Invalidated(Some(thrown)) => {
                [thrown][..].into()
            }
            _ => (0..results.len()).filter(is_owned).map(|position| results[position]).collect(),
        };
        given.iter().try_for_each(|&value| self.give(value))?;
        for object in self.counting.deferred.split_off(start.deferred) {
            self.drop_reference(object)?;
        }
        self.counting.actor = start.actor;
        given.iter().for_each(|&value| self.take(value));
        self.note_moment();
        Ok(())
    }

    /// Runs a function for the host with a ledger of its own. The caller gets what it returns or throws.
    pub(super) fn with_ledger(
        &mut self,
        func: Func,
        args: &[Datum],
        run: impl FnOnce(&mut Self) -> Result<(Stop, Vec<Datum>), Fault>,
    ) -> Result<(Stop, Vec<Datum>), Fault> {
        let convention = self.module.func(func).convention();
        let outer = std::mem::take(&mut self.counting.ledger);
        let actor = std::mem::replace(&mut self.counting.actor, Actor::Code);
        let owned = (0..args.len()).filter(|&position| convention.owns_param(position));
        owned.for_each(|position| self.take(args[position]));
        let (stop, results) = run(self)?;
        let owned = (0..results.len()).filter(|&position| convention.lender(position).is_none());
        let handed = match stop {
            _ if !self.module.counts_references() => None,
            Stop::Returned => Some(owned.map(|position| results[position]).collect()),
            Stop::Threw(exception) => Some(vec![exception]),
            _ => None,
        };
        if let Some(handed) = handed {
            self.audit(&handed, &format!("`{}` ends", self.module.func(func).name()))?;
            results.iter().try_for_each(|&result| self.check_alive(result))?;
            self.counting.timeline.is_settled = self.closure_stacks.is_empty();
            let objects: Vec<_> = handed.iter().filter_map(|&it| self.counted_in(it)).collect();
            self.counting.deferred.extend(objects);
        }
        (self.counting.ledger, self.counting.actor) = (outer, actor);
        Ok((stop, results))
    }

    /// Checks an exit that has been recovered. After a call, it also has the results or the exception.
    pub(super) fn audit_exit(
        &mut self,
        machine: &Machine,
        root: Func,
        exception: Option<Datum>,
        results: &[Datum],
    ) -> Result<bool, Fault> {
        // A call without a frame state cannot say what it owns.
        if !self.module.counts_references()
            || machine.activations().any(|it| it.state().is_none() && !it.is_in_tail_call())
        {
            return Ok(false);
        }
        let Some(call) = machine.activations().next_back() else { return Ok(false) };
        let function = body(self.module, call.func().unwrap_or(root))?;
        let is_owned = |&at: &usize| function.lender(call.inst(), at, self.module).is_none();
        let mut claimed = self.exit.references.owned.clone();
        claimed.extend((0..results.len()).filter(is_owned).map(|at| results[at]).chain(exception));
        self.audit(&claimed, "it exits")?;
        self.exit.references.placed.iter().try_for_each(|&value| self.check_alive(value))?;
        Ok(true)
    }

    /// Fails unless the code holds just these references.
    fn audit(&mut self, claimed: &[Datum], when: &str) -> Result<(), Fault> {
        self.charge(claimed.len())?;
        let mut surplus = self.counting.ledger.clone();
        for object in claimed.iter().filter_map(|&value| self.counted_in(value)) {
            *surplus.entry(object).or_default() -= 1;
        }
        let wrong = surplus.into_iter().filter(|entry| entry.1 != 0);
        let Some((object, surplus)) = wrong.min_by_key(|entry| entry.0.bits()) else {
            return Ok(());
        };
        let object = self.describe_object(object);
        let message = match surplus > 0 {
            true => format!("leak: a reference to {object} has not been released when {when}"),
            false => format!(
                "double free: more references to {object} are given up than were held when {when}"
            ),
        };
        Err(Fault::new(FaultKind::Miscounted, message))
    }

    /// Does the counting of an exit that is really taken.
    pub(super) fn settle_exit(&mut self, stop: Stop, results: &[Datum]) -> Result<(), Fault> {
        let Stop::Exited(_) = stop else { return Ok(()) };
        self.counting.actor = Actor::Host;
        self.note_abrupt_end();
        let references = std::mem::take(&mut self.exit.references);
        references.placed.iter().try_for_each(|&value| self.give(value))?;
        references.handed_back.iter().for_each(|&value| self.take(value));
        // A result that is only borrowed must outlast what it borrows from.
        results.iter().try_for_each(|&result| self.hold(result))?;
        for value in references.made.into_iter().chain(references.owned) {
            self.counted_in(value).map_or(Ok(()), |object| self.drop_reference(object))?;
        }
        Ok(())
    }

    /// Releases all that the host holds once a back end's run has ended, so that its heap is left with
    /// only what the globals, the slots and cycles hold.
    pub(super) fn release_all(&mut self, stop: Stop, results: &[Datum]) -> Result<(), Fault> {
        let convention = self.module.func(self.func).convention();
        let mut held: Vec<Datum> = match stop {
            Stop::Threw(exception) | Stop::Exited(Some(exception)) => vec![exception],
            Stop::Returned => {
                let owned = (0..results.len()).filter(|&at| convention.lender(at).is_none());
                owned.map(|position| results[position]).collect()
            }
            _ => results.to_vec(),
        };
        held.extend(self.kept.drain(..).map(|kept| kept.0));
        held.append(&mut self.counting.deferred);
        held.append(&mut self.counting.lasting);
        for value in held {
            self.counted_in(value).map_or(Ok(()), |object| self.drop_reference(object))?;
        }
        Ok(())
    }
}
