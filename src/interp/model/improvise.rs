//! What a host operation without a hook does: pseudo-random things that its declaration allows.

use std::ops::Range;

use smallvec::SmallVec;

use super::access::Permit;
use super::counts::Cell;
use super::facts::first_reads;
use super::log::SlotValues;
use super::operations::{Operation, Reach};
use super::script::{Observer, Seen, Sightings};
use super::stack::Stack;
use super::values::{Supply, held_as, number};
use super::view::covers;
use super::{Conduct, Heap, Model};
use crate::interp::fault::require;
use crate::interp::random::{Random, mix};
use crate::interp::{Completion, Datum, Fault, Host, Stop};
use crate::ir::{ArgUse, Field, FieldRole, HeapClass, Layout, Repr, ResultType, Slot, Type};

/// How deep host operations and the closures that they call may nest. The machine for each level
/// is on the native stack.
const MAX_NESTING: usize = 3;

impl<'m, H: Heap> Model<'m, H> {
    pub(super) fn improvise(
        &mut self,
        operation: &Operation<'m, '_>,
        reach: Reach,
        slots: &SlotValues,
        random: Random,
        results: &mut Vec<Datum>,
    ) -> Result<Completion, Fault> {
        let (decl, conduct) = (operation.decl, self.scenario.conduct);
        let Reach { outside, writable, mut returnable, .. } = reach;
        let mut supply = Supply { random, objects: outside, may_allocate: operation.has_effect };
        self.write_slots(operation, slots, &mut supply)?;
        if conduct != Conduct::Calm && !decl.writes().is_empty() {
            self.write_heap(decl.writes(), &writable, &mut supply)?;
        }
        if !self.call_closures(operation, &mut supply, &mut returnable)? {
            return Ok(Completion::Suspended);
        }
        let is_hostile = conduct == Conduct::Hostile;
        let throws = is_hostile && decl.may_throw() && supply.random.one_in(5);
        let exception = if throws { Some(self.make(Type::ANY, &mut supply)?) } else { None };
        if !throws {
            (supply.objects, supply.may_allocate) = (returnable, decl.may_allocate());
            self.make_results(operation, &mut supply, results)?;
        }
        if is_hostile && !decl.writes().is_empty() {
            if supply.random.one_in(8) {
                self.ended_assumptions.extend(supply.random.pick(self.module.assumptions()));
            }
            if supply.random.one_in(16) && operation.function.state_of(operation.inst).is_some() {
                return Ok(Completion::Invalidated(exception));
            }
        }
        Ok(exception.map_or(Completion::Returned, Completion::Threw))
    }

    fn make_results(
        &mut self,
        operation: &Operation<'_, '_>,
        supply: &mut Supply,
        results: &mut Vec<Datum>,
    ) -> Result<(), Fault> {
        let module = self.module;
        if let Observer::Unknown(callee) = operation.observer {
            for (position, &ty) in module.func(callee).results().iter().enumerate() {
                results.push(match operation.function.lender(operation.inst, position, module) {
                    Some(lender) => self.find_in(operation, lender, ty, supply)?,
                    None => self.make_result(ty, supply)?,
                });
            }
            return Ok(());
        }
        for (position, result) in operation.decl.results().iter().enumerate() {
            let ty = match *result {
                ResultType::Fixed(ty) => ty,
                ResultType::Like(position) => {
                    let arg = operation.args[position];
                    let layout = self.object_in(arg).and_then(|object| self.heap.layout_of(object));
                    let stable = layout.and_then(|layout| module.stable_layout(layout));
                    Type::of(arg.repr()).with_tags(arg.tag()).with_layout(stable)
                }
            };
            results.push(match (operation.decl.lender(position), result) {
                (Some(lender), _) => self.find_in(operation, lender, ty, supply)?,
                (None, ResultType::Fixed(_)) => self.make_result(ty, supply)?,
                (None, _) => self.make(ty, supply)?,
            });
        }
        Ok(())
    }

    /// A result that borrows from an argument: that, one of its fields, or something not counted.
    fn find_in(
        &mut self,
        operation: &Operation<'_, '_>,
        lender: usize,
        ty: Type,
        supply: &mut Supply,
    ) -> Result<Datum, Fault> {
        let module = self.module;
        let mut held = Vec::from_iter(self.object_in(operation.args[lender]));
        let container = self.counted_in(operation.args[lender]);
        let container = container.filter(|_| operation.usage(lender).contains(ArgUse::READ));
        if let Some((object, layout)) =
            container.and_then(|it| Some((it, self.heap.layout_of(it)?)))
        {
            for &field in module.stable_layout(layout).map_or(&[][..], |it| module.fixed_fields(it))
            {
                let decl = module.field(field);
                if !decl.is_mutable() || covers(module, operation.decl.reads(), decl.class()) {
                    let value = self.heap.load(object, field)?;
                    held.extend(self.object_in(value));
                }
            }
        }
        held.retain(|&object| self.fits(object, ty));
        match supply.random.one_of(&held) {
            Some(object) => Ok(held_as(object, ty.repr())),
            None => self.make(ty.with_tags(ty.tags() - module.object_tags()), supply),
        }
    }

    fn make_result(&mut self, ty: Type, supply: &mut Supply) -> Result<Datum, Fault> {
        // The arguments that it may return come first among the objects at hand.
        let alias = supply.objects.first().copied().filter(|_| supply.random.one_in(2));
        match alias.filter(|&alias| ty.repr().is_managed() && self.fits(alias, ty)) {
            Some(alias) => Ok(held_as(alias, ty.repr())),
            None => self.make(ty, supply),
        }
    }

    fn write_slots(
        &mut self,
        operation: &Operation<'_, '_>,
        read: &SlotValues,
        supply: &mut Supply,
    ) -> Result<(), Fault> {
        if operation.slots_written.is_empty() && operation.slots_maybe_written.is_empty() {
            return Ok(());
        }
        let cue = (self.epoch, Observer::Writes);
        let mut formats = self.script.take(cue);
        if self.role.leads {
            formats = self.formats_written(operation, read);
        }
        let is_calm = self.scenario.conduct == Conduct::Calm;
        for (slots, seen) in formats.runs(0..usize::MAX) {
            match seen {
                Seen::Holding(format) => {
                    self.charge(slots.len())?;
                    for slot in slots {
                        let is_sure = operation.slots_written.contains(Slot::from_index(slot));
                        if is_sure || !is_calm && supply.random.one_in(3) {
                            let value = self.make(format.into(), supply)?;
                            self.put_stack(slot, value)?;
                        }
                    }
                }
                // Overwriting a slot in one run alone could run a destructor.
                Seen::Dead if self.role.checks && !self.module.has_watched_layouts() => {
                    self.disturb_dead_slots(operation, slots)?
                }
                Seen::Dead | Seen::Not => {}
            }
        }
        self.script.put(cue, formats)
    }

    /// The format in which an operation writes each slot that it may write. One that is dead and not
    /// surely written stays dead.
    fn formats_written(&mut self, operation: &Operation<'_, '_>, read: &SlotValues) -> Sightings {
        let (function, mut formats) = (operation.function, Sightings::default());
        let declared = |slot| function.slots().format().filter(|_| slot >= operation.first_slot);
        operation.slots_maybe_written.ranges().for_each(|slots| formats.set(slots, Seen::Dead));
        for &(slot, held) in read {
            if let Some(held) = held.filter(|_| formats.get(slot) == Seen::Dead) {
                formats.set(slot..slot + 1, Seen::Holding(declared(slot).unwrap_or(held.repr())));
            }
        }
        for slot in operation.slots_written.below(self.slot_bound).map(Slot::index) {
            let as_read = || {
                let reads = self.first_reads.entry(operation.func);
                let reads = reads.or_insert_with(|| first_reads(function));
                reads.get(&Slot::from_index(slot - operation.first_slot)).map(|ty| ty.repr())
            };
            let format = declared(slot).or_else(as_read).unwrap_or(Repr::Any);
            formats.set(slot..slot + 1, Seen::Holding(format));
        }
        formats
    }

    /// Overwrites, half the time, what optimized code has left in slots that are dead in the original.
    /// Such code may load one early, but can count neither on its old value nor on any new one.
    fn disturb_dead_slots(
        &mut self,
        operation: &Operation<'_, '_>,
        slots: Range<usize>,
    ) -> Result<(), Fault> {
        self.stack_mut().forget_hidden(slots.clone());
        let filled: SmallVec<[usize; 8]> = self.stack().filled(slots).collect();
        self.charge(filled.len())?;
        for slot in filled {
            // The original's run draws nothing here, so this must not use the operation's numbers.
            let mut random = Random::new(mix(mix(self.scenario.seed, self.epoch), slot as u64));
            let Some(left) = self.peek_slot(slot, None).filter(|_| random.one_in(2)) else {
                continue;
            };
            let declared = operation.function.slots().format();
            let format = declared.filter(|_| slot >= operation.first_slot).unwrap_or(left.repr());
            let objects = random.one_of(&self.initial).into_iter().collect();
            let value =
                self.make(format.into(), &mut Supply { random, objects, may_allocate: false })?;
            self.put_stack(slot, value)?;
        }
        Ok(())
    }

    fn write_heap(
        &mut self,
        classes: &[HeapClass],
        writable: &[Datum],
        supply: &mut Supply,
    ) -> Result<(), Fault> {
        let module = self.module;
        // A few changes, mostly to the arguments, which come first.
        for _ in 0..4 {
            let among =
                if supply.random.one_in(2) { writable.len().min(2) } else { writable.len() };
            let Some(&object) = writable.get(supply.random.below(among)) else { break };
            if let Some(layout) = self.heap.layout_of(object)
                && module.layout(layout).has_identity()
                && !self.heap.is_frozen(object)?
            {
                self.write_object(object, layout, classes, supply)?;
            }
        }
        self.charge(module.globals().len())?;
        for global in module.globals() {
            if covers(module, classes, module.global(global).class()) && supply.random.one_in(3) {
                let value = self.make(module.global(global).ty(), supply)?;
                self.publish(value)?;
                self.write(Cell::Global(global), value)?;
            }
        }
        if let Some((address, storage, class)) =
            supply.random.one_of(&self.script.facts.module.raw_places)
            && covers(module, classes, class)
        {
            self.raw.store(
                module,
                address,
                storage,
                class,
                number(storage.repr(), &mut supply.random).bits(),
            )?;
        }
        Ok(())
    }

    fn write_object(
        &mut self,
        object: Datum,
        layout: Layout,
        classes: &[HeapClass],
        supply: &mut Supply,
    ) -> Result<(), Fault> {
        let module = self.module;
        let may_write = |field: Field| covers(module, classes, module.field(field).class());
        for &field in module.ancestors(layout).flat_map(|owner| module.own_fields(owner)) {
            self.charge(1)?;
            let decl = module.field(field);
            if decl.is_mutable()
                && decl.role() != FieldRole::Weak
                && may_write(field)
                && supply.random.one_in(2)
            {
                self.write_field_at_random(object, layout, field, classes, supply)?;
            }
        }
        if classes.contains(&HeapClass::ALL) && supply.random.one_in(4) {
            let related = self.script.facts.module.changes_of(module, layout);
            if let Some(other) = supply.random.one_of(related) {
                self.heap.set_layout(object, other)?;
                self.note_deaths();
            }
        }
        let freezable = &self.script.facts.module.freezable;
        let is_freezable = module.ancestors(layout).any(|outer| freezable.contains(&outer));
        if is_freezable && covers(module, classes, HeapClass::HEADER) && supply.random.one_in(8) {
            self.heap.freeze(object)?;
        }
        Ok(())
    }

    fn write_field_at_random(
        &mut self,
        object: Datum,
        layout: Layout,
        field: Field,
        classes: &[HeapClass],
        supply: &mut Supply,
    ) -> Result<(), Fault> {
        let (module, decl) = (self.module, self.module.field(field));
        let value = self.make(decl.ty(), supply)?.stored(decl.storage());
        self.note_store(object, value)?;
        match (decl.role(), module.array(layout)) {
            (FieldRole::Optional, _) if supply.random.one_in(4) => {
                self.write(Cell::Removed(object, field), Datum::NULL)
            }
            (FieldRole::Optional, _) => self.write(Cell::Added(object, field), value),
            (FieldRole::Length, Some(array)) => {
                // Growing an array sets its new elements, so it writes those too.
                let may_resize = covers(module, classes, module.field(array.elements()).class());
                if may_resize && supply.random.one_in(4) {
                    self.heap.resize(object, supply.random.below(6)).map(|()| self.note_deaths())
                } else {
                    Ok(())
                }
            }
            (FieldRole::Elements, Some(array)) => {
                let length = self.heap.load(object, array.length())?.as_int();
                let index = supply.random.below(length as usize) as i64;
                if index < length {
                    self.write(Cell::Element(object, field, index), value)
                } else {
                    Ok(())
                }
            }
            _ => self.write(Cell::Field(object, field), value),
        }
    }

    /// Calls the closures among the arguments. Returns false if the whole run has ended inside one.
    fn call_closures(
        &mut self,
        operation: &Operation<'m, '_>,
        supply: &mut Supply,
        returnable: &mut Vec<Datum>,
    ) -> Result<bool, Fault> {
        let (module, decl) = (self.module, operation.decl);
        let is_calm = self.scenario.conduct == Conduct::Calm;
        // Only an operation that may do anything can call a closure that it knows nothing about.
        let is_free = decl.reads().contains(&HeapClass::ALL)
            && decl.writes().contains(&HeapClass::ALL)
            && decl.may_collect();
        for (position, arg) in operation.args_used(ArgUse::CALLED) {
            let times = match operation.usage(position).contains(ArgUse::CAPTURED) {
                _ if self.closure_stacks.len() >= MAX_NESTING => 0,
                true => usize::from(is_free && !is_calm && supply.random.one_in(2)),
                false if is_calm => 1,
                false => supply.random.below(3),
            };
            let Some(closure) = self.object_in(arg) else { continue };
            let Some(field) = self.heap.layout_of(closure).and_then(|it| module.code_field(it))
            else {
                continue;
            };
            let callee = self.heap.load(closure, field)?.as_func();
            let Some(callee) = callee.filter(|&callee| module.body(callee).is_some()) else {
                continue;
            };
            for _ in 0..times {
                let mut args = SmallVec::<[Datum; 4]>::from_elem(closure, 1);
                for &ty in module.func(callee).params().iter().skip(1) {
                    args.push(self.make(ty, supply)?);
                }
                self.permits.push(Permit { decl, born: Default::default(), scope: None });
                self.closure_stacks.push(Stack::default());
                self.quiet += u32::from(!operation.has_effect);
                let (stop, results) = self.drive(callee, &args)?;
                if !matches!(stop, Stop::Returned | Stop::Threw(_)) {
                    require!(
                        self.quiet == 0,
                        FalseDeclaration,
                        "`{}` may be dropped, but a closure that it calls ends the run",
                        decl.name()
                    );
                    self.end(stop, &results)?;
                    return Ok(false);
                }
                self.quiet -= u32::from(!operation.has_effect);
                let owned = self.closure_stacks.pop().map(|stack| stack.owned).unwrap_or_default();
                owned.into_values().for_each(|object| self.take(object));
                self.permits.pop();
                if decl.may_allocate() {
                    returnable
                        .splice(0..0, results.iter().filter_map(|&result| self.object_in(result)));
                }
            }
        }
        Ok(true)
    }
}
