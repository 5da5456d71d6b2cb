//! Rebuilds the values of an exit's frames.

use std::mem::ManuallyDrop;

use unheap::ir::{Const, Field, Layout, Tag};
use unheap::recover::{Rebuild, Recovery, Take};

use super::class::Location;
use super::{Catalog, Cells, Member, Runtime, bits_of};
use crate::measure::bytes::{Words, value_of, write_bits};
use crate::{Error, Exit, ExitValue};

#[derive(Clone)]
enum Item<T> {
    Value(T),
    Bits(u64),
}

impl<T> Item<T> {
    fn into_value(self) -> T {
        let Self::Value(value) = self else { unreachable!("the IR has an `any` or a `ref` here") };
        value
    }
}

impl<R: Runtime> Catalog<R> {
    /// Gives `frame` the token and the values of each frame of an exit, innermost first. Virtual objects are
    /// made, and all that the code held is handed over or released.
    ///
    /// # Safety
    /// The exit is being taken by code that this catalog has lowered. It is recovered only once.
    ///
    /// # Panics
    /// If a frame holds a scalar that is not boxed.
    pub unsafe fn recover(
        &self,
        exit: &Exit<'_>,
        context: &mut R::Context<'_>,
        mut frame: impl FnMut(u64, Vec<R::Value>),
    ) -> Result<(), Error> {
        let decode = |held: ExitValue, take| {
            if !held.ty().repr().is_managed() {
                return Item::Bits(held.words()[0]);
            }
            let mut words = Words::default();
            words[..held.words().len()].copy_from_slice(held.words());
            // SAFETY: they are the words of a live value. The code owns those that it hands over.
            let value = unsafe { value_of::<R::Value>(&words) };
            Item::Value(if take == Take::Over {
                ManuallyDrop::into_inner(value)
            } else {
                R::Value::clone(&value)
            })
        };
        let (mut recovery, mut rebuilder) = (Recovery::new(), Rebuilder { catalog: self, context });
        let taken = exit.take_over(&mut recovery, decode, &mut rebuilder).map_err(Error::new)?;
        for it in taken.recovered().frames().rev() {
            frame(it.token(), it.values().iter().cloned().map(Item::into_value).collect());
        }
        Ok(())
    }
}

struct Rebuilder<'a, 'b, R: Runtime> {
    catalog: &'a Catalog<R>,
    context: &'a mut R::Context<'b>,
}

impl<R: Runtime> Rebuild for Rebuilder<'_, '_, R> {
    type Value = Item<R::Value>;

    fn constant(&mut self, constant: Const) -> Self::Value {
        match constant {
            Const::Outside(outside) => Item::Value(self.catalog.constants[outside.index()].clone()),
            Const::Tag(tag) => Item::Value(self.catalog.variants.boxed(tag, 0)),
            Const::Null => self.constant(Const::Tag(Tag::NULL)),
            _ => Item::Bits(bits_of(constant)),
        }
    }

    fn selector(&mut self, value: Self::Value) -> usize {
        let Item::Bits(bits) = value else { unreachable!("a selector is a number") };
        bits as usize
    }

    fn boxed(&mut self, tag: Tag, payload: Self::Value) -> Self::Value {
        match payload {
            Item::Bits(bits) => Item::Value(self.catalog.variants.boxed(tag, bits)),
            object => object,
        }
    }

    fn allocate(&mut self, layout: Layout, required: &[Self::Value]) -> Self::Value {
        let (mut values, mut scalars) = (Vec::new(), Vec::new());
        for item in required {
            match item {
                Item::Value(value) => values.push(ManuallyDrop::new(value.clone())),
                Item::Bits(bits) => scalars.push(*bits),
            }
        }
        // SAFETY: the vector drops none of them.
        let cells = unsafe { Cells::new(values.as_mut_ptr().cast(), values.len()) };
        Item::Value(self.catalog.layouts[layout.index()].make(self.context, cells, &scalars))
    }

    fn set_field(&mut self, object: Self::Value, field: Field, value: Self::Value) {
        let object = object.into_value();
        let Ok(Member::Field(Location::Field(place), storage)) = self.catalog.member(field) else {
            unreachable!("only such a field is mutable")
        };
        // SAFETY: the object is new, so nothing borrows it, and it has the field there.
        unsafe {
            match value {
                _ if place.is_in_value() => {}
                Item::Value(value) => *place.address(&object).cast() = value,
                Item::Bits(bits) => write_bits(*storage, place.address(&object), bits),
            }
        }
    }

    fn add_field(&mut self, object: Self::Value, field: Field, value: Self::Value) {
        let Ok(Member::Key(key)) = self.catalog.member(field) else {
            unreachable!("only a key is optional")
        };
        R::insert(&object.into_value(), key, value.into_value());
    }

    fn set_element(&mut self, object: Self::Value, field: Field, index: usize, value: Self::Value) {
        let Ok(Member::Element(elements)) = self.catalog.member(field) else {
            unreachable!("these are elements")
        };
        let object = object.into_value();
        // SAFETY: as for a field.
        unsafe { (*elements.of_value(&object))[index] = value.into_value() };
    }

    fn freeze(&mut self, _: Self::Value) {
        unreachable!("the lowering refuses `freeze`")
    }
}
