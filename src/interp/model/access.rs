//! The model as a [`Host`]: each access goes to the heap, once the host operations in progress
//! allow it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::counts::{Actor, Cell};
use super::view::covers;
use super::{Heap, Model};
use crate::interp::fault::require;
use crate::interp::{Code, Datum, Fault, Host};
use crate::ir::{
    Assumption, Field, Func, Global, HeapClass, HostOpDecl, Inst, Layout, Outside, Repr, Slot,
    SlotSet, Storage,
};

/// What a hook, or a closure that a host operation calls, may do.
#[derive(Debug)]
pub(super) struct Permit<'m> {
    pub(super) decl: &'m HostOpDecl,
    /// The objects that it has made, with which it may do anything.
    pub(super) born: FxHashSet<u64>,
    /// `None` for a closure, which may touch whatever its own code reaches.
    pub(super) scope: Option<Scope>,
}

/// The objects and slots that a hook may touch.
#[derive(Debug)]
pub(super) struct Scope {
    /// What it may keep or store anywhere.
    pub(super) outside: FxHashSet<Datum>,
    pub(super) readable: FxHashSet<Datum>,
    pub(super) writable: FxHashSet<Datum>,
    pub(super) slots_read: SlotSet,
    pub(super) slots_written: SlotSet,
}

impl<H: Heap> Model<'_, H> {
    fn permit_read(
        &self,
        object: Option<Datum>,
        class: Option<HeapClass>,
        what: &str,
    ) -> Result<(), Fault> {
        for permit in self.permits_over(object) {
            let name = permit.decl.name();
            let declared =
                class.is_none_or(|class| covers(self.module, permit.decl.reads(), class));
            require!(
                declared,
                FalseDeclaration,
                "`{name}` reads `{what}`, of a class that it does not declare"
            );
            let reached = permit
                .scope
                .as_ref()
                .zip(object)
                .is_none_or(|(scope, object)| scope.readable.contains(&object));
            require!(
                reached,
                FalseDeclaration,
                "`{name}` reads `{what}` of an object that it is not declared to read"
            );
        }
        Ok(())
    }

    fn permit_write(
        &self,
        object: Option<Datum>,
        class: HeapClass,
        value: Datum,
        what: &str,
    ) -> Result<(), Fault> {
        for permit in self.permits_over(object) {
            let name = permit.decl.name();
            let declared = covers(self.module, permit.decl.writes(), class);
            require!(
                declared,
                FalseDeclaration,
                "`{name}` writes `{what}`, of a class that it does not declare"
            );
            let Some(scope) = &permit.scope else { continue };
            let reached = object.is_none_or(|object| scope.writable.contains(&object));
            require!(
                reached,
                FalseDeclaration,
                "`{name}` writes `{what}` of an object that it is not declared to write"
            );
            self.permit_keeping(permit, value, &scope.outside, "stores")?;
        }
        Ok(())
    }

    /// Fails unless all that `value` holds, itself or through new objects, is among `allowed`.
    pub(super) fn permit_keeping(
        &self,
        permit: &Permit<'_>,
        value: Datum,
        allowed: &FxHashSet<Datum>,
        verb: &str,
    ) -> Result<(), Fault> {
        let object = self.object_in(value).filter(|object| !permit.born.contains(&object.bits()));
        let wrapped =
            self.object_in(value).filter(|_| object.is_none()).map_or(&[][..], |_| &self.wrapped);
        let fine = object.iter().chain(wrapped).all(|object| allowed.contains(object));
        require!(
            fine,
            FalseDeclaration,
            "`{}` {verb} an object that its declaration does not let it",
            permit.decl.name()
        );
        Ok(())
    }

    fn permits_over(&self, object: Option<Datum>) -> impl Iterator<Item = &Permit<'_>> {
        self.permits
            .iter()
            .filter(move |permit| object.is_none_or(|it| !permit.born.contains(&it.bits())))
    }

    fn read_field(&self, object: Datum, field: Field) -> Result<(), Fault> {
        self.check_alive(object)?;
        self.frame_locals.check_use(object)?;
        let decl = self.module.field(field);
        self.permit_read(Some(object), decl.is_mutable().then(|| decl.class()), decl.name())
    }

    fn write_field(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.check_alive(object)?;
        self.frame_locals.check_use(object)?;
        let decl = self.module.field(field);
        self.permit_write(Some(object), decl.class(), value, decl.name())?;
        self.permit_change(object)?;
        self.note_store(object, value)?;
        if self.hook().is_some_and(|permit| permit.born.contains(&object.bits())) {
            self.wrap(value);
        }
        Ok(())
    }

    /// An access to a weak field is an effect, which orders it with the deaths of watched objects.
    fn start_weak_access(
        &mut self,
        what: &str,
        object: Datum,
        field: Field,
        value: Datum,
    ) -> Result<(), Fault> {
        self.check_alive(object)?;
        self.permit_write(None, HeapClass::IO, value, self.module.field(field).name())?;
        self.note_moment();
        self.counting.timeline.effects +=
            u64::from(self.counting.actor == Actor::Code && self.quiet == 0);
        self.log_fixed(what, field.index(), object);
        Ok(())
    }

    /// Notes what a hook puts in an object that it has made.
    fn wrap(&mut self, value: Datum) {
        let object = self.object_in(value);
        self.wrapped.extend(object.filter(|it| {
            self.permits.last().is_some_and(|permit| !permit.born.contains(&it.bits()))
        }));
    }

    fn hook(&self) -> Option<&Permit<'_>> {
        self.permits.last().filter(|permit| permit.scope.is_some())
    }

    fn permit_slot(&self, slot: usize, value: Option<Datum>) -> Result<(), Fault> {
        let Some(permit @ Permit { scope: Some(scope), .. }) = self.hook() else { return Ok(()) };
        let (allowed, verb) = if value.is_some() {
            (&scope.slots_written, "writes")
        } else {
            (&scope.slots_read, "reads")
        };
        let name = permit.decl.name();
        require!(
            allowed.contains(Slot::from_index(slot)),
            FalseDeclaration,
            "`{name}` {verb} slot {slot}, which it does not declare"
        );
        value.map_or(Ok(()), |value| self.permit_keeping(permit, value, &scope.outside, "stores"))
    }
}

impl<H: Heap> Host for Model<'_, H> {
    fn outside(&mut self, outside: Outside) -> Result<Datum, Fault> {
        self.heap.outside(outside)
    }

    fn has_layout(&mut self, object: Datum, layout: Layout) -> Result<bool, Fault> {
        self.frame_locals.check_use(object)?;
        if self.module.layout(layout).is_changing() {
            self.permit_read(Some(object), Some(HeapClass::HEADER), "header")?;
        }
        self.heap.has_layout(object, layout)
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Result<Datum, Fault> {
        let object = self.heap.allocate(layout, required)?;
        self.note_birth(object, required)?;
        self.permits.iter_mut().for_each(|permit| _ = permit.born.insert(object.bits()));
        let decl = self.module.layout(layout);
        if self.hook().is_some() {
            required.iter().for_each(|&value| self.wrap(value));
            return Ok(object);
        }
        self.allocations += u64::from(decl.has_identity());
        if decl.is_never_virtual() {
            self.log_fixed("new, never virtual,", layout.index(), object);
        }
        Ok(object)
    }

    fn note_allocation(&mut self, object: Datum, site: Inst) {
        self.watch_if_confined(object, self.stack().callee().unwrap_or(self.func), site);
    }

    fn note_frame_local(&mut self, object: Datum) {
        self.frame_locals.add(object);
    }

    fn note_expiry(&mut self, object: Datum) {
        self.frame_locals.expire(object);
    }

    fn load(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        self.read_field(object, field)?;
        self.heap.load(object, field)
    }

    fn store(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.write_field(object, field, value)?;
        self.write(Cell::Field(object, field), value)
    }

    fn load_element(&mut self, object: Datum, field: Field, index: i64) -> Result<Datum, Fault> {
        self.read_field(object, field)?;
        self.heap.load_element(object, field, index)
    }

    fn store_element(
        &mut self,
        object: Datum,
        field: Field,
        index: i64,
        value: Datum,
    ) -> Result<(), Fault> {
        self.write_field(object, field, value)?;
        self.write(Cell::Element(object, field, index), value)
    }

    fn has_field(&mut self, object: Datum, field: Field) -> Result<bool, Fault> {
        self.read_field(object, field)?;
        self.heap.has_field(object, field)
    }

    fn add_field(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.write_field(object, field, value)?;
        if self.is_named(object) && !self.heap.has_field(object, field)? {
            self.log_fixed("add a field to", field.index(), object);
        }
        self.write(Cell::Added(object, field), value)
    }

    fn remove_field(&mut self, object: Datum, field: Field) -> Result<(), Fault> {
        self.write_field(object, field, Datum::NULL)?;
        if self.is_named(object) && self.heap.has_field(object, field)? {
            self.log_fixed("remove a field of", field.index(), object);
        }
        self.write(Cell::Removed(object, field), Datum::NULL)
    }

    fn load_weak(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        self.start_weak_access("load_weak of", object, field, Datum::NULL)?;
        self.heap.load_weak(object, field).inspect(|&held| self.take(held))
    }

    fn store_weak(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.start_weak_access("store_weak to", object, field, value)?;
        self.check_alive(value)?;
        self.publish(value)?;
        if self.object_in(value).is_some() {
            self.log_fixed("weakly hold", field.index(), value);
        }
        self.heap.store_weak(object, field, value)
    }

    fn set_layout(&mut self, object: Datum, layout: Layout) -> Result<(), Fault> {
        self.permit_write(Some(object), HeapClass::HEADER, Datum::NULL, "header")?;
        self.permit_change(object)?;
        let module = self.module;
        for changed in self.heap.layout_of(object).into_iter().chain([layout]) {
            let owners =
                module.ancestors(changed).filter(|&owner| module.layout(owner).is_changing());
            for &field in owners.flat_map(|owner| module.own_fields(owner)) {
                self.write_field(object, field, Datum::NULL)?;
            }
        }
        self.note_moment();
        self.heap.set_layout(object, layout).map(|()| self.note_deaths())
    }

    fn freeze(&mut self, object: Datum) -> Result<(), Fault> {
        self.frame_locals.check_use(object)?;
        self.permit_write(Some(object), HeapClass::HEADER, Datum::NULL, "header")?;
        if !self.heap.is_frozen(object)? {
            self.permit_change(object)?;
        }
        self.heap.freeze(object)
    }

    fn is_frozen(&mut self, object: Datum) -> Result<bool, Fault> {
        self.frame_locals.check_use(object)?;
        self.permit_read(Some(object), Some(HeapClass::HEADER), "header")?;
        self.heap.is_frozen(object)
    }

    fn keep_alive(&mut self, value: Datum) -> Result<(), Fault> {
        self.note_moment();
        self.check_alive(value)?;
        self.note_kept_alive(value)
    }

    fn compare_objects(&mut self, left: Datum, right: Datum) -> Result<(), Fault> {
        [left, right].into_iter().try_for_each(|object| self.frame_locals.check_use(object))?;
        let comparable = self.has_identity(left) || self.has_identity(right);
        require!(comparable, Undefined, "two objects without identity are compared");
        Ok(())
    }

    fn load_global(&mut self, global: Global) -> Result<Datum, Fault> {
        let decl = self.module.global(global);
        self.permit_read(None, Some(decl.class()), decl.name())?;
        self.heap.load_global(global)
    }

    fn store_global(&mut self, global: Global, value: Datum) -> Result<(), Fault> {
        let decl = self.module.global(global);
        self.permit_write(None, decl.class(), value, decl.name())?;
        self.publish(value)?;
        self.write(Cell::Global(global), value)
    }

    fn load_raw(&mut self, address: u64, storage: Storage, class: HeapClass) -> Result<u64, Fault> {
        self.permit_read(None, Some(class), "raw memory")?;
        self.raw.load(self.module, address, storage, class)
    }

    fn store_raw(
        &mut self,
        address: u64,
        storage: Storage,
        class: HeapClass,
        bits: u64,
    ) -> Result<(), Fault> {
        self.permit_write(None, class, Datum::NULL, "raw memory")?;
        self.raw.store(self.module, address, storage, class, bits)
    }

    fn get_stack(&mut self, slot: usize, format: Repr) -> Result<Datum, Fault> {
        self.permit_slot(slot, None)?;
        self.load_slot(slot, format)
    }

    fn put_stack(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        self.permit_slot(slot, Some(value))?;
        self.store_slot(slot, value)
    }

    fn kill_stack(&mut self, slot: usize) {
        self.kill_slot(slot);
    }

    fn retain(&mut self, object: Datum) -> Result<(), Fault> {
        self.retain_for_actor(object)
    }

    fn release(&mut self, object: Datum) -> Result<(), Fault> {
        self.release_for_actor(object)
    }

    fn release_stack(&mut self, slot: usize) -> Result<(), Fault> {
        self.release_slot(slot)
    }

    fn note_unwinding(&mut self) {
        self.note_abrupt_end();
    }

    fn holds(&mut self, assumption: Assumption) -> bool {
        !self.ended_assumptions.contains(&assumption)
    }

    fn enter(&mut self, func: Func, base: usize) -> Result<Option<Arc<Code>>, Fault> {
        self.enter_call(func, base)
    }

    fn leave(&mut self, _: Func, _: usize) {
        self.leave_call();
    }

    fn note_tail_call(&mut self) {
        self.stack_mut().replace_caller();
    }
}
