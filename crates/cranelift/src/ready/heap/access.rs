//! Checked access to the ready heap from Rust.

use std::cell::Cell;

use unheap::interp::{self, Datum, Fault, Host as _};
use unheap::ir::{
    Field, FieldRole, Global, HeapClass, Layout, Module, Outside, Repr, Storage, Tag,
};

use super::{Heap, Memory, checked_length, undefined};
use crate::outcome::ExitHost;
use crate::storage::in_memory;

impl interp::Host for Heap {
    fn outside(&mut self, outside: Outside) -> Result<Datum, Fault> {
        self.catch_up()?;
        let cell = self.outsides.get(outside.index());
        self.datum(cell.ok_or_else(|| undefined("no such outside object"))?.get())
    }

    fn has_layout(&mut self, object: Datum, layout: Layout) -> Result<bool, Fault> {
        Ok(self.object(object)?.layout.get().is_some_and(|it| self.module.is_sublayout(it, layout)))
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Result<Datum, Fault> {
        self.catch_up()?;
        let object = self.new_bare(self.module.layout(layout).tag());
        self.reshape(object, layout, required).map(|_| object)
    }

    fn load(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        self.catch_up()?;
        self.datum(match self.module.field(field).role() {
            FieldRole::Optional => self.optional(object, field)?.unwrap_or(self.default_of(field)),
            _ => self.with_field(self.object(object)?, field, Cell::get)?,
        })
    }

    fn store(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        match self.module.field(field).role() {
            FieldRole::Length => Err(undefined("a length is never stored")),
            FieldRole::Optional if self.has_field(object, field)? => {
                self.add_field(object, field, value)
            }
            FieldRole::Optional => Err(undefined("the field is absent")),
            _ => {
                let value = self.stored(value)?;
                self.with_field(self.writable(object)?, field, |cell| cell.set(value))
            }
        }
    }

    fn load_element(&mut self, object: Datum, field: Field, index: i64) -> Result<Datum, Fault> {
        self.datum(self.with_element(self.object(object)?, field, index, Cell::get)?)
    }

    fn store_element(
        &mut self,
        object: Datum,
        field: Field,
        index: i64,
        value: Datum,
    ) -> Result<(), Fault> {
        let value = self.stored(value)?;
        self.with_element(self.writable(object)?, field, index, |cell| cell.set(value))
    }

    fn has_field(&mut self, object: Datum, field: Field) -> Result<bool, Fault> {
        Ok(self.optional(object, field)?.is_some())
    }

    fn add_field(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        let (object, value) = (self.writable(object)?, self.stored(value)?);
        self.check_field(object, field)?;
        let mut optional = object.optional.borrow_mut();
        match optional.iter_mut().find(|entry| entry.0 == field) {
            Some(entry) => entry.1 = value,
            None => optional.push((field, value)),
        }
        Ok(())
    }

    fn remove_field(&mut self, object: Datum, field: Field) -> Result<(), Fault> {
        self.writable(object)?.optional.borrow_mut().retain(|entry| entry.0 != field);
        Ok(())
    }

    fn load_weak(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        let object = self.object(object)?;
        self.check_field(object, field)?;
        let held = object.weak.borrow().iter().find(|entry| entry.0 == field).map(|entry| entry.1);
        match held.filter(|&held| self.object(held).is_ok()) {
            Some(held) => self.retain(held).map(|()| held),
            None => Ok(Datum::NULL),
        }
    }

    fn store_weak(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        let object = self.writable(object)?;
        self.check_field(object, field)?;
        let mut weak = object.weak.borrow_mut();
        weak.retain(|entry| entry.0 != field);
        weak.push((field, value));
        Ok(())
    }

    fn set_layout(&mut self, object: Datum, layout: Layout) -> Result<(), Fault> {
        self.catch_up()?;
        self.writable(object)?;
        self.reshape(object, layout, &[]).and_then(|dropped| self.release_each(dropped))
    }

    fn freeze(&mut self, object: Datum) -> Result<(), Fault> {
        self.object(object).map(|object| object.is_frozen.set(true))
    }

    fn is_frozen(&mut self, object: Datum) -> Result<bool, Fault> {
        Ok(self.object(object)?.is_frozen.get())
    }

    fn load_global(&mut self, global: Global) -> Result<Datum, Fault> {
        let stored = self.global_cell(global)?.get();
        self.datum(stored)
    }

    fn store_global(&mut self, global: Global, value: Datum) -> Result<(), Fault> {
        let value = self.stored(value)?;
        self.global_cell(global)?.set(value);
        Ok(())
    }

    fn load_raw(&mut self, address: u64, storage: Storage, _: HeapClass) -> Result<u64, Fault> {
        let offsets = (0..in_memory(storage).0.bytes()).rev();
        let bytes = offsets.map(|offset| self.raw.get(&address.wrapping_add(offset.into())));
        Ok(bytes.fold(0, |bits, byte| bits << 8 | u64::from(byte.copied().unwrap_or(0))))
    }

    fn store_raw(
        &mut self,
        address: u64,
        storage: Storage,
        _: HeapClass,
        bits: u64,
    ) -> Result<(), Fault> {
        let addresses = (0..in_memory(storage).0.bytes()).map(|at| address.wrapping_add(at.into()));
        self.raw.extend(addresses.zip(bits.to_le_bytes()));
        Ok(())
    }

    fn get_stack(&mut self, slot: usize, format: Repr) -> Result<Datum, Fault> {
        let value = self.datum(self.slot_cell(slot)?.get())?;
        if value.repr() == format {
            Ok(value)
        } else {
            Err(undefined("the slot has another format"))
        }
    }

    fn put_stack(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        self.slot_cell(slot)?.set(self.stored(value)?);
        self.slots_used = self.slots_used.max(slot + 1);
        Ok(())
    }

    fn retain(&mut self, object: Datum) -> Result<(), Fault> {
        let object = self.object(object)?;
        object.count.set(object.count.get() + u64::from(self.is_counted(object)));
        Ok(())
    }

    fn release(&mut self, object: Datum) -> Result<(), Fault> {
        self.release_each(vec![self.stored(object)?])
    }

    fn release_stack(&mut self, slot: usize) -> Result<(), Fault> {
        self.release_each(vec![self.slot_cell(slot)?.take()])
    }
}

impl ExitHost for Heap {
    fn declarations(&self) -> &Module {
        &self.module
    }
}

impl interp::Heap for Heap {
    fn allocate_opaque(&mut self, tag: Tag) -> Result<Datum, Fault> {
        Ok(self.new_bare(tag))
    }

    fn layout_of(&self, object: Datum) -> Option<Layout> {
        self.object(object).ok()?.layout.get()
    }

    fn optional_fields(&self, object: Datum, fields: &mut Vec<Field>) {
        if let Ok(object) = self.object(object) {
            fields.extend(object.optional.borrow().iter().map(|entry| entry.0));
        }
    }

    fn resize(&mut self, object: Datum, length: usize) -> Result<(), Fault> {
        let object = self.writable(object)?;
        let array = object.layout.get().and_then(|layout| self.module.array(layout));
        let array = array.ok_or_else(|| undefined("the object is no array"))?;
        let (length, kept) = (checked_length(length as u64)?, object.elements.take());
        let added = std::iter::repeat(self.default_of(array.elements()));
        object.set_elements(kept.iter().map(Cell::get).chain(added).take(length));
        let dropped = kept.iter().skip(length).map(Cell::get).collect();
        let length = self.stored((length as i64).into())?;
        self.with_field(object, array.length(), |cell| cell.set(length))?;
        self.release_each(dropped)
    }

    fn peek_slot(&mut self, slot: usize, _: Option<Repr>) -> Option<Datum> {
        self.datum(self.slots.get(slot)?.get()).ok()
    }

    fn bind_outside(&mut self, outside: Outside, object: Datum) {
        let Ok((old, new)) = self.outside(outside).and_then(|old| Ok((old, self.stored(object)?)))
        else {
            return;
        };
        self.outsides[outside.index()].set(new);
        // Both objects have just been found.
        _ = self.retain(object).and_then(|()| self.release(old));
    }

    fn count(&self, object: Datum) -> Option<u64> {
        let count = self.object(object).map_or(0, |object| object.count.get());
        (self.memory == Memory::Counting).then_some(count)
    }
}
