//! What a host operation without a hook does: pseudo-random things that its declaration allows.

use smallvec::SmallVec;

use super::access::{Permit, Reach};
use super::heap::{Slots, may_change};
use super::log::SlotValues;
use super::operations::Operation;
use super::script::{Observer, Seen, format_read};
use super::values::{Supply, held_as, number};
use super::view::covers;
use super::{Conduct, Heap, Model};
use crate::interp::fault::require;
use crate::interp::random::Random;
use crate::interp::{Completion, Datum, Fault, Host, Stop};
use crate::ir::{ArgUse, Const, Field, FieldRole, HeapClass, Layout, Repr, ResultType, Slot, Type};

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
            for &ty in module.func(callee).results() {
                results.push(self.make_result(ty, supply)?);
            }
            return Ok(());
        }
        for result in operation.decl.results() {
            results.push(match *result {
                ResultType::Fixed(ty) => self.make_result(ty, supply)?,
                ResultType::Like(position) => {
                    let arg = operation.args[position];
                    let layout = self.object_in(arg).and_then(|object| self.heap.layout_of(object));
                    let stable = layout.and_then(|layout| module.stable_layout(layout));
                    self.make(
                        Type::of(arg.repr()).with_tags(arg.tag()).with_layout(stable),
                        supply,
                    )?
                }
            });
        }
        Ok(())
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
        let key = (self.epoch, Observer::Writes);
        if self.leads {
            let formats = (0..self.slot_bound).map(|slot| format_written(operation, slot, read));
            self.script.slots.insert(key, formats.collect());
        }
        let formats = self.script.slots.get(&key).cloned().unwrap_or_default();
        let is_calm = self.scenario.conduct == Conduct::Calm;
        for (slot, format) in formats.into_iter().enumerate() {
            let is_sure = operation.slots_written.contains(Slot::from_index(slot));
            match format {
                Seen::Holding(format) if is_sure || !is_calm && supply.random.one_in(3) => {
                    let value = self.make(format.into(), supply)?;
                    self.put_stack(slot, value)?;
                }
                // Whatever a pass has left in a dead slot does not survive, though no write kills it.
                Seen::Dead => {
                    let left = self.peek_slot(slot, None);
                    if let Some(zero) =
                        left.and_then(|left| Datum::constant(Const::zero(left.repr())))
                    {
                        self.put_stack(slot, zero)?;
                    }
                }
                _ => {}
            }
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
        for global in module.globals() {
            if covers(module, classes, module.global(global).class()) && supply.random.one_in(3) {
                let value = self.make(module.global(global).ty(), supply)?;
                self.heap.store_global(global, value)?;
            }
        }
        if let Some((address, storage, class)) =
            supply.random.pick(self.script.facts.raw_places.iter().copied())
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
            if module.field(field).is_mutable() && may_write(field) && supply.random.one_in(2) {
                self.write_field_at_random(object, layout, field, classes, supply)?;
            }
        }
        if classes.contains(&HeapClass::ALL) && supply.random.one_in(4) {
            let related = module.layouts().filter(|&other| may_change(module, layout, other));
            if let Some(other) = supply.random.pick(related) {
                self.heap.set_layout(object, other)?;
            }
        }
        let is_freezable =
            self.script.facts.freezable.iter().any(|&it| module.is_sublayout(layout, it));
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
        match (decl.role(), module.array(layout)) {
            (FieldRole::Optional, _) if supply.random.one_in(4) => {
                self.heap.remove_field(object, field)
            }
            (FieldRole::Optional, _) => self.heap.add_field(object, field, value),
            (FieldRole::Length, Some(array)) => {
                // Growing an array sets its new elements, so it writes those too.
                let may_resize = covers(module, classes, module.field(array.elements()).class());
                if may_resize && supply.random.one_in(4) {
                    self.heap.resize(object, supply.random.below(6))
                } else {
                    Ok(())
                }
            }
            (FieldRole::Elements, Some(array)) => {
                let length = self.heap.load(object, array.length())?.as_int();
                let index = supply.random.below(length as usize) as i64;
                if index < length {
                    self.heap.store_element(object, field, index, value)
                } else {
                    Ok(())
                }
            }
            _ => self.heap.store(object, field, value),
        }
    }

    /// Says whether the run goes on.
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
                _ if self.closure_slots.len() >= MAX_NESTING => 0,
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
                self.permits.push(Permit { decl, born: Default::default(), reach: None });
                self.closure_slots.push(Slots::default());
                self.quiet += u32::from(!operation.has_effect);
                let frame_ends = std::mem::take(&mut self.frame_ends);
                let (stop, results) = self.drive(callee, &args)?;
                self.frame_ends = frame_ends;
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
                self.closure_slots.pop();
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

/// The format in which an operation writes a slot, if it may.
fn format_written(operation: &Operation<'_, '_>, slot: usize, read: &SlotValues) -> Seen {
    let (function, absolute) = (operation.function, Slot::from_index(slot));
    let present =
        read.iter().find(|entry| entry.0 == slot).and_then(|entry| entry.1).map(Datum::repr);
    let declared = function.slots().format().filter(|_| slot >= operation.first_slot);
    if operation.slots_written.contains(absolute) {
        let own = Slot::from_index(slot - operation.first_slot);
        Seen::Holding(declared.or_else(|| format_read(function, own)).unwrap_or(Repr::Any))
    } else if operation.slots_maybe_written.contains(absolute) {
        present.map_or(Seen::Dead, |present| Seen::Holding(declared.unwrap_or(present)))
    } else {
        Seen::Not
    }
}
