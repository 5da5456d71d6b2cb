//! Machine code that finds fields, elements, globals and slots, and converts between what Rust keeps
//! there and the values of the IR.

use std::mem::offset_of;

use cranelift_codegen::ir::{InstBuilder, types};
use unheap::ir::{Global, Module, Repr, Slot, Tag, TagSet};

use super::{Lowering, context_field, undescribed};
use crate::measure::sequence::{Sequence, locate_element};
use crate::measure::values;
use crate::schema::description::{ADDRESS_MASK, CODE_SHIFT, Form, Place};
use crate::schema::run::Context;
use crate::schema::weak::WeakAccess;
use crate::{Emitter, Error, FieldPlace, Held, Host, Word, storage};

impl Lowering<'_> {
    /// The address of the function's slots, and the offset of one that has this format.
    pub(super) fn locate_slot(
        &self,
        emit: &mut Emitter<'_>,
        slot: Slot,
        format: Repr,
    ) -> Result<(Word, usize), Error> {
        if format != Repr::Any {
            return Err(Error::new("a slot holds only an `any`"));
        }
        let slots = emit.load(types::I64, emit.context(), offset_of!(Context, slots));
        let frame = emit.frame();
        Ok((emit.ins().iadd(slots, frame).into(), self.description.value_bytes() * slot.index()))
    }

    /// The address in a `ref`.
    pub(super) fn address(&self, emit: &mut Emitter<'_>, object: Word) -> Word {
        match object {
            Word::Computed(object) => match self.addresses.get(&object) {
                Some(&address) => address,
                None => emit.ins().band_imm_u(object, ADDRESS_MASK as i64).into(),
            },
            known => Word::wide(known.known().unwrap_or(0) & ADDRESS_MASK),
        }
    }

    /// The `ref` for an address. Cranelift drops this code if only the address is ever used.
    pub(super) fn reference(
        &mut self,
        emit: &mut Emitter<'_>,
        address: Word,
        tag: Tag,
        or_null: bool,
    ) -> Word {
        let code = u64::from(self.tag_code(tag)) << CODE_SHIFT;
        let value = emit.value_as(address, types::I64);
        let mut object = emit.ins().bor_imm_u(value, code as i64);
        if or_null {
            object = emit.ins().select(value, object, value);
        }
        self.addresses.insert(object, value.into());
        object.into()
    }

    /// The address of the object in a `ref`, or in an `any` whose tags all have it in one place.
    pub(super) fn object_address(&self, emit: &mut Emitter<'_>, object: Held) -> Word {
        let tags = emit.module().possible_tags(object.ty());
        match (object.ty().repr(), self.encoding.described(tags).first()) {
            (Repr::Any, Some(case)) => values::part(emit, object, case.parts[0]),
            _ => self.address(emit, object.word()),
        }
    }

    pub(super) fn read(
        &mut self,
        emit: &mut Emitter<'_>,
        form: Form,
        (base, offset): (Word, usize),
    ) -> Held {
        let ty = form.ty(emit.module());
        match form {
            Form::Value => self.encoding.load(emit, TagSet::ALL, (base, offset), 0),
            Form::Scalar(storage) => {
                let stored = emit.load(storage::in_memory(storage).0, base, offset);
                Held::single(ty, storage::extend(emit, storage, stored))
            }
            Form::Pointer { tag, is_nullable, .. } => {
                let address = emit.load(types::I64, base, offset).into();
                Held::single(ty, self.reference(emit, address, tag, is_nullable))
            }
        }
    }

    pub(super) fn write(
        &self,
        emit: &mut Emitter<'_>,
        form: Form,
        (base, offset): (Word, usize),
        value: Held,
    ) {
        match form {
            Form::Value => values::store(emit, value, (base, offset)),
            Form::Scalar(storage) => storage::store(emit, storage, value.word(), (base, offset)),
            Form::Pointer { .. } => {
                let address = self.address(emit, value.word());
                emit.store(address, base, offset);
            }
        }
    }

    pub(super) fn locate(
        &self,
        emit: &mut Emitter<'_>,
        at: FieldPlace,
    ) -> Result<(Form, (Word, usize)), Error> {
        let object = self.address(emit, at.object());
        let Some(index) = at.index() else {
            let place = self.description.fields[at.field()].ok_or_else(|| undescribed("field"))?;
            return Ok((place.form, (object, place.offset)));
        };
        let (sequence, form) = self.array(emit.module(), at)?;
        let [first, _] = sequence.emit_extent(emit, object);
        Ok((form, locate_element(emit, first, index, self.description.size_of(form))))
    }

    /// The tag of what a weak field holds, the field's address, and the functions that take that.
    pub(super) fn weak_field(
        &self,
        emit: &mut Emitter<'_>,
        at: FieldPlace,
    ) -> Result<(Tag, Word, WeakAccess), Error> {
        let found = self.description.weak_fields.get(&at.field());
        let Some(&(Place { offset, form: Form::Pointer { tag, .. } }, access)) = found else {
            return Err(undescribed("field"));
        };
        let object = self.address(emit, at.object());
        let object = emit.value(object);
        Ok((tag, emit.ins().iadd_imm_u(object, offset as i64).into(), access))
    }

    pub(super) fn array(&self, module: &Module, at: FieldPlace) -> Result<(Sequence, Form), Error> {
        let class =
            self.description.find_class(module.layout(module.field(at.field()).layout()).tag());
        class.and_then(|class| class.elements).ok_or_else(|| undescribed("array"))
    }

    pub(super) fn global(
        &self,
        emit: &mut Emitter<'_>,
        global: Global,
    ) -> Result<(Form, (Word, usize)), Error> {
        let place = self.description.globals.get(&global);
        let &Place { offset, form } = place.ok_or_else(|| undescribed("global"))?;
        Ok((form, (context_field(emit, offset_of!(Context, vm)), offset)))
    }
}
