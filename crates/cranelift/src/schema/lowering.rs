//! The [`Host`] that a description implies. All is inline but constructors, operations and frees.

use std::collections::HashMap;
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::interp::Datum;
use unheap::ir::{
    Assumption, Func, Global, HostOp, Layout, Op, Outside, Repr, Slot, Tag, TagSet, Type,
};

use super::description::{ADDRESS_MASK, CODE_SHIFT, Callable, Description, Form, Place};
use super::run::{self, Context, Run, SLOT_BYTES, Unit, World};
use crate::host::{counts, pair};
use crate::link_table::LinkTable;
use crate::{Emitter, Error, FieldPlace, Held, Host, Status, Word, machine_type, storage};

pub(super) struct Lowering<'a> {
    world: &'a World,
    description: &'a Description,
    /// The address of the function's [`Unit`].
    unit: Word,
    /// For each `ref` that this code has made from an address, that address.
    addresses: HashMap<clif::Value, Word>,
    /// The stack slot in which thunks find their arguments.
    words: Option<clif::StackSlot>,
}

fn undescribed(what: &str) -> Error {
    Error::new(format_args!("the schema does not describe this {what}"))
}

fn context_field(emit: &mut Emitter<'_>, offset: usize) -> Word {
    emit.load(types::I64, emit.context(), offset).into()
}

/// The address of the function's slots, and the offset of one that has this format.
fn locate_slot(emit: &mut Emitter<'_>, slot: Slot, format: Repr) -> Result<(Word, usize), Error> {
    if format != Repr::Any {
        return Err(Error::new("a slot holds only an `any`"));
    }
    let slots = emit.load(types::I64, emit.context(), offset_of!(Context, slots));
    let frame = emit.frame();
    Ok((emit.ins().iadd(slots, frame).into(), SLOT_BYTES * slot.index()))
}

impl<'a> Lowering<'a> {
    pub(super) fn new(world: &'a World, unit: &Unit) -> Self {
        let (description, unit) = (&world.description, Word::wide(&raw const *unit as u64));
        Self { world, description, unit, addresses: HashMap::new(), words: None }
    }

    fn code_word(&self, tag: Tag) -> Word {
        Word::Known(types::I32, self.tag_code(tag).into())
    }

    /// The address in a `ref`.
    fn address(&self, emit: &mut Emitter<'_>, object: Word) -> Word {
        match object {
            Word::Computed(object) => match self.addresses.get(&object) {
                Some(&address) => address,
                None => emit.ins().band_imm_u(object, ADDRESS_MASK as i64).into(),
            },
            known => Word::wide(known.known().unwrap_or(0) & ADDRESS_MASK),
        }
    }

    /// The `ref` for an address. Cranelift drops this code if only the address is ever used.
    fn reference(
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

    /// The words of the `Value` that points to an object.
    fn as_value(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<[Word; 2], Error> {
        Ok(match *object.words() {
            [code, address] => [code, address],
            _ => [self.object_tag(emit, object.word())?, self.address(emit, object.word())],
        })
    }

    fn read(&mut self, emit: &mut Emitter<'_>, form: Form, (base, offset): (Word, usize)) -> Held {
        let ty = form.ty(emit.module());
        match form {
            Form::Value => {
                let code = emit.load(types::I32, base, offset);
                Held::new(
                    ty,
                    [code.into(), emit.load(emit.payload_type(), base, offset + 8).into()],
                )
            }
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

    fn write(
        &self,
        emit: &mut Emitter<'_>,
        form: Form,
        (base, offset): (Word, usize),
        value: Held,
    ) {
        match form {
            Form::Value => {
                for (position, &word) in value.words().iter().enumerate() {
                    emit.store_wide(word, base, offset + 8 * position);
                }
            }
            Form::Scalar(storage) => {
                let stored = emit.cast(value.word(), storage::in_memory(storage).0);
                emit.store(stored, base, offset);
            }
            Form::Pointer { .. } => {
                let address = self.address(emit, value.word());
                emit.store(address, base, offset);
            }
        }
    }

    fn locate(
        &self,
        emit: &mut Emitter<'_>,
        at: FieldPlace,
    ) -> Result<(Form, (Word, usize)), Error> {
        let (object, module) = (self.address(emit, at.object()), emit.module());
        let Some(index) = at.index() else {
            let place = self.description.fields[at.field()].ok_or_else(|| undescribed("field"))?;
            return Ok((place.form, (object, place.offset)));
        };
        let class =
            self.description.find_class(module.layout(module.field(at.field()).layout()).tag());
        let array = class.and_then(|class| class.elements).ok_or_else(|| undescribed("array"))?;
        let (first, index) = (emit.load(types::I64, object, array.pointer), emit.value(index));
        let offset = emit.ins().imul_imm_u(index, array.stride as i64);
        Ok((array.form, (emit.ins().iadd(first, offset).into(), 0)))
    }

    fn global(
        &self,
        emit: &mut Emitter<'_>,
        global: Global,
    ) -> Result<(Form, (Word, usize)), Error> {
        let place = self.description.globals.get(&global);
        let &Place { offset, form } = place.ok_or_else(|| undescribed("global"))?;
        Ok((form, (context_field(emit, offset_of!(Context, vm)), offset)))
    }

    /// Calls a thunk, and gives its result. `abandon` ends the block in which it has panicked.
    fn call(
        &mut self,
        emit: &mut Emitter<'_>,
        callable: &Callable,
        arguments: &[Held],
        abandon: fn(&mut Emitter<'_>),
    ) -> Option<Held> {
        let words = emit.shared_scratch(&mut self.words, callable.word_count()).into();
        let mut offset = 0;
        for (&form, &argument) in callable.params.iter().zip(arguments) {
            self.write(emit, form, (words, offset), argument);
            offset += 8 * form.word_count();
        }
        let thunk = Word::wide(callable.thunk as usize as u64);
        let [status] = emit.call(thunk, &[emit.context().into(), words], [types::I32]);
        let (abrupt, returned) = (emit.cold_block(), emit.block());
        emit.ins().brif(status, abrupt, &[], returned, &[]);
        emit.switch_to(abrupt);
        if callable.throws {
            let (panicked, threw) = (emit.cold_block(), Status::Threw as u64);
            let has_thrown = emit.compare_with(IntCC::Equal, status.into(), threw);
            emit.branch_unless(has_thrown, panicked);
            let exception = self.read(emit, Form::Value, (words, 0));
            emit.throw(exception);
            emit.switch_to(panicked);
        }
        abandon(emit);
        emit.switch_to(returned);
        callable.result.map(|form| self.read(emit, form, (words, 0)))
    }

    /// The link for an indirect call. A function that was declared after the latest compilation has none.
    fn find_link(&self, emit: &mut Emitter<'_>, identity: Word) -> Word {
        let table = Word::wide(self.world.link_addresses.as_ptr() as u64);
        let [addresses, count] = [0, 8].map(|offset| emit.load(types::I64, table, offset));
        let index = LinkTable::index(emit, identity);
        let is_linked = emit.ins().icmp(IntCC::UnsignedLessThan, index, count);
        let (linked, missing) = (emit.block(), emit.cold_block());
        emit.ins().brif(is_linked, linked, &[], missing, &[]);
        emit.switch_to(missing);
        emit.call_rust_rarely(run::refuse_missing, [emit.context().into()]);
        emit.leave();
        emit.switch_to(linked);
        LinkTable::load_address(emit, addresses, index)
    }

    /// The offset of the count, if every object that the value may be has one at the same offset.
    fn count_offset(&self, emit: &Emitter<'_>, object: Held) -> Option<usize> {
        let tags = emit.module().possible_tags(object.ty());
        let mut offsets = tags.iter().map(|tag| self.description.find_class(tag)?.count_offset);
        let first = offsets.next()?;
        first.filter(|_| offsets.all(|offset| offset == first))
    }

    /// An `any` with zeros above a narrow payload, where Rust leaves anything.
    fn without_padding(&mut self, emit: &mut Emitter<'_>, value: Held) -> Held {
        let (module, mut payload) = (emit.module(), value.words()[1]);
        for narrow in [types::I8, types::I32] {
            let has_width = |repr| machine_type(repr).as_int() == narrow;
            let tags = module.possible_tags(value.ty()).iter();
            let tags: TagSet =
                tags.filter(|&it| module.tag(it).payload().is_some_and(has_width)).collect();
            if !tags.is_empty() {
                let (is_narrow, cut) =
                    (self.has_tag(emit, value, tags), emit.cast(payload, narrow));
                let [cut, whole] = [cut, payload].map(|word| emit.value_as(word, types::I64));
                let is_narrow = emit.value(is_narrow);
                payload = emit.ins().select(is_narrow, cut, whole).into();
            }
        }
        Held::new(value.ty(), [value.word(), payload])
    }
}

impl Host for Lowering<'_> {
    fn tag_code(&self, tag: Tag) -> u32 {
        self.description.code_of(tag)
    }

    fn box_value(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        payload: Word,
    ) -> Result<Held, Error> {
        let variant = self.description.variant(tag).ok_or_else(|| undescribed("tag"))?;
        let payload = if variant.class.is_some() { self.address(emit, payload) } else { payload };
        Ok(Held::new(Type::any(tag), [self.code_word(tag), payload]))
    }

    fn unbox_value(&mut self, emit: &mut Emitter<'_>, tag: Tag, value: Held) -> Word {
        let (payload, is_object) = (value.words()[1], self.description.find_class(tag).is_some());
        if is_object { self.reference(emit, payload, tag, false) } else { payload }
    }

    fn any_equal(&mut self, emit: &mut Emitter<'_>, left: Held, right: Held) -> Word {
        let [left, right] = [left, right].map(|value| self.without_padding(emit, value));
        pair::equal(self, emit, left, right)
    }

    fn object_tag(&mut self, emit: &mut Emitter<'_>, object: Word) -> Result<Word, Error> {
        let object = emit.value(object);
        let code = emit.ins().ushr_imm_u(object, i64::from(CODE_SHIFT));
        Ok(emit.cast(code.into(), types::I32))
    }

    fn has_layout(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Held,
        layout: Layout,
    ) -> Result<Word, Error> {
        let (tag, module) = (emit.module().layout(layout).tag(), emit.module());
        let code = self.object_tag(emit, object.word())?;
        Ok(pair::is_among(self, emit, code, tag.into(), module.possible_tags(object.ty())))
    }

    fn outside(&self, outside: Outside) -> Result<u64, Error> {
        let word = self.world.outsides.borrow().get(&outside).map(|word| word.get());
        word.ok_or_else(|| undescribed("outside object"))
    }

    fn outside_handle(&self, outside: Outside) -> Option<u64> {
        self.world.outsides.borrow().get(&outside).map(|word| word.as_ptr() as u64)
    }

    /// Only a collector needs stack maps, and a heap whose objects are all counted has none.
    fn root_chain(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        let uncounted = emit.module().object_tags() - emit.module().counted_tags();
        let is_traced = uncounted.iter().any(|tag| self.description.find_class(tag).is_some());
        is_traced.then_some(Word::wide(&raw const self.world.roots as u64))
    }

    fn new_object(
        &mut self,
        emit: &mut Emitter<'_>,
        layout: Layout,
        required: &[Held],
    ) -> Result<Word, Error> {
        let (module, mut required) = (emit.module(), required.iter().copied());
        let class = self.description.find_class(module.layout(layout).tag());
        let made = class.and_then(|class| Some((&class.members, class.constructor.as_ref()?)));
        let (members, constructor) = made.ok_or_else(|| undescribed("layout's constructor"))?;
        let arguments = members.iter().filter_map(|&field| match module.field(field) {
            field if field.is_required() => required.next(),
            field if field.ty().repr() == Repr::Any => Some(self.bare_tag(Tag::NULL)),
            field => Some(Held::single(field.ty(), Word::wide(0))),
        });
        let arguments: Vec<_> = arguments.collect();
        let made =
            self.call(emit, constructor, &arguments, |emit| emit.return_status(Status::Exited));
        made.map(|object| object.word()).ok_or_else(|| undescribed("layout's constructor"))
    }

    fn load(&mut self, emit: &mut Emitter<'_>, place: FieldPlace, _: Type) -> Result<Held, Error> {
        let (form, at) = self.locate(emit, place)?;
        Ok(self.read(emit, form, at))
    }

    fn store(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        self.locate(emit, place).map(|(form, at)| self.write(emit, form, at, value))
    }

    fn load_global(&mut self, emit: &mut Emitter<'_>, global: Global) -> Result<Held, Error> {
        let (form, at) = self.global(emit, global)?;
        Ok(self.read(emit, form, at))
    }

    fn store_global(
        &mut self,
        emit: &mut Emitter<'_>,
        global: Global,
        value: Held,
    ) -> Result<(), Error> {
        self.global(emit, global).map(|(form, at)| self.write(emit, form, at, value))
    }

    fn get_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, ty: Type) -> Result<Held, Error> {
        locate_slot(emit, slot, ty.repr()).map(|at| self.read(emit, Form::Value, at))
    }

    fn put_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, value: Held) -> Result<(), Error> {
        let at = locate_slot(emit, slot, value.ty().repr())?;
        self.write(emit, Form::Value, at, value);
        Ok(())
    }

    fn count_address(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<Word, Error> {
        let offset = self.count_offset(emit, object).ok_or_else(|| undescribed("count"))?;
        let [_, address] = self.as_value(emit, object)?;
        let address = emit.value_as(address, types::I64);
        Ok(if offset == 0 { address } else { emit.ins().iadd_imm_u(address, offset as i64) }.into())
    }

    fn retain(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        if self.count_offset(emit, object).is_some() {
            return counts::retain(self, emit, object);
        }
        let ([code, address], context) = (self.as_value(emit, object)?, emit.context().into());
        let retain = |run: &Run<'_>, code: u64, address: u64| {
            let description = &run.world.description;
            // SAFETY: in a defined run the object is alive.
            unsafe { description.retain(description.decode(Repr::Any, &[code, address])) }
        };
        emit.call_rust(retain, [context, code, address]);
        Ok(())
    }

    fn release(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        match self.count_offset(emit, object) {
            Some(_) => counts::release(self, emit, object),
            None => self.free(emit, object),
        }
    }

    fn free(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        let ([code, address], context) = (self.as_value(emit, object)?, emit.context().into());
        let release = |run: &Run<'_>, code: u64, address: u64| {
            let description = &run.world.description;
            // SAFETY: in a defined run the function holds the reference.
            unsafe { description.release(description.decode(Repr::Any, &[code, address])) }
        };
        emit.call_rust_rarely(release, [context, code, address]);
        Ok(())
    }

    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        op: HostOp,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        let callable =
            self.description.operations.get(&op).ok_or_else(|| undescribed("operation"))?;
        results.extend(self.call(emit, callable, arguments, |emit| emit.leave()));
        Ok(())
    }

    fn function_identity(&self, func: Func) -> Result<u64, Error> {
        Ok(Datum::from(func).bits())
    }

    fn is_linkable(&self) -> bool {
        true
    }

    fn linked_callee(
        &mut self,
        emit: &mut Emitter<'_>,
        identity: Word,
        base: Slot,
    ) -> Result<Option<(Word, Word)>, Error> {
        let link = match emit.inst().map(|call| emit.function().op(call)) {
            Some(Op::Call(func, _)) => emit.link(&self.world.links.borrow().links[func.index()]),
            _ => self.find_link(emit, identity),
        };
        let (frame, offset) = (emit.frame(), (SLOT_BYTES * base.index()) as i64);
        let frame = if offset == 0 { frame } else { emit.ins().iadd_imm_u(frame, offset) };
        Ok(Some((link, frame.into())))
    }

    fn holds(&mut self, emit: &mut Emitter<'_>, assumption: Assumption) -> Result<Word, Error> {
        let offset = self.description.assumptions.get(&assumption);
        let offset = *offset.ok_or_else(|| undescribed("assumption"))?;
        let vm = context_field(emit, offset_of!(Context, vm));
        Ok(emit.load(types::I8, vm, offset).into())
    }

    fn stack_limit(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        Some(context_field(emit, offset_of!(Context, stack_limit)))
    }

    fn too_deep(&mut self, emit: &mut Emitter<'_>) -> Result<Word, Error> {
        let refuse = |run: &mut Run<'_>, unit: &Unit, transfer| {
            // SAFETY: these are the function's own transfer words.
            unsafe { run::refuse_call(run, unit, transfer) }
        };
        Ok(emit.call_rust(refuse, [emit.context().into(), self.unit, emit.transfer().into()]))
    }

    /// Makes room for the slots.
    fn prologue(&mut self, emit: &mut Emitter<'_>) {
        let (context, frame) = (emit.context(), emit.frame());
        let slot_count = emit.function().slots().count();
        if slot_count > 0 {
            let needed = emit.ins().iadd_imm_u(frame, (SLOT_BYTES * slot_count) as i64);
            let reserved = emit.load(types::I64, context, offset_of!(Context, slot_bytes));
            let is_short = emit.ins().icmp(IntCC::UnsignedGreaterThan, needed, reserved);
            let (short, next) = (emit.cold_block(), emit.block());
            emit.ins().brif(is_short, short, &[], next, &[]);
            emit.switch_to(short);
            let reserve = |run: &mut Run<'_>, bytes| run.reserve_slots(bytes);
            emit.call_rust_rarely(reserve, [context.into(), needed.into()]);
            emit.ins().jump(next, &[]);
            emit.switch_to(next);
        }
    }

    fn exit(
        &mut self,
        emit: &mut Emitter<'_>,
        id: clif::Value,
        cells: clif::Value,
    ) -> Result<Word, Error> {
        let (context, frame) = (emit.context().into(), emit.frame().into());
        let exit = |run: &mut Run<'_>, frame, unit, id, cells| {
            // SAFETY: this is the shared exit code of `unit`, which passes its own id and cells.
            unsafe { run::exit(run, frame, unit, id, cells) }
        };
        Ok(emit.call_rust(exit, [context, frame, self.unit, id.into(), cells.into()]))
    }
}
