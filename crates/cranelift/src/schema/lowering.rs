//! The [`Host`] that a description implies. All is inline but constructors, operations and frees.

use std::collections::HashMap;
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::{
    Assumption, FieldRole, Func, Global, HostOp, Layout, Module, Op, Outside, Repr, Slot, Tag,
    TagSet, Type,
};

use super::abandon::ADDED_TOKEN;
use super::description::{ADDRESS_MASK, Arguments, CODE_SHIFT, Callable, Description, Form, Place};
use super::run::{self, Context, Run, Unit, World};
use super::weak::WeakAccess;
use crate::host::{counts, pair};
use crate::link_table::LinkTable;
use crate::measure::bytes::Words;
use crate::measure::encoding::Encoding;
use crate::measure::sequence::Sequence;
use crate::measure::values;
use crate::{Emitter, Error, FieldPlace, Held, Host, Status, Word, WordShape, storage};

pub(super) struct Lowering<'a> {
    world: &'a World,
    description: &'a Description,
    encoding: &'a Encoding,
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

impl<'a> Lowering<'a> {
    pub(super) fn new(world: &'a World, unit: &Unit) -> Self {
        let (description, unit) = (&world.description, Word::wide(&raw const *unit as u64));
        let encoding = &description.encoding;
        Self { world, description, encoding, unit, addresses: HashMap::new(), words: None }
    }

    /// The address of the function's slots, and the offset of one that has this format.
    fn locate_slot(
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

    /// The address of the object in a `ref`, or in an `any` whose tags all have it in one place.
    fn object_address(&self, emit: &mut Emitter<'_>, object: Held) -> Word {
        let tags = emit.module().possible_tags(object.ty());
        match (object.ty().repr(), self.encoding.described(tags).first()) {
            (Repr::Any, Some(case)) => values::part(emit, object, case.parts[0]),
            _ => self.address(emit, object.word()),
        }
    }

    fn read(&mut self, emit: &mut Emitter<'_>, form: Form, (base, offset): (Word, usize)) -> Held {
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
        let object = self.address(emit, at.object());
        let Some(index) = at.index() else {
            let place = self.description.fields[at.field()].ok_or_else(|| undescribed("field"))?;
            return Ok((place.form, (object, place.offset)));
        };
        let (sequence, form) = self.array(emit.module(), at)?;
        let ([first, _], index) = (sequence.emit_extent(emit, object), emit.value(index));
        let offset = emit.ins().imul_imm_u(index, self.description.size_of(form) as i64);
        Ok((form, (emit.ins().iadd(first, offset).into(), 0)))
    }

    /// The tag of what a weak field holds, the field's address, and the functions that take that.
    fn weak_field(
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

    fn array(&self, module: &Module, at: FieldPlace) -> Result<(Sequence, Form), Error> {
        let class =
            self.description.find_class(module.layout(module.field(at.field()).layout()).tag());
        class.and_then(|class| class.elements).ok_or_else(|| undescribed("array"))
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

    /// Calls a thunk, and gives its result. If it panics, an operation leaves and a constructor gives null.
    fn call(
        &mut self,
        emit: &mut Emitter<'_>,
        callable: &Callable,
        arguments: &[Held],
        is_constructor: bool,
    ) -> Option<Held> {
        let Arguments { places, rest, word_count } =
            self.description.arrange(callable, arguments.len());
        let start = emit.shared_scratch(&mut self.words, word_count);
        let words = start.into();
        for (place, &argument) in places.iter().zip(arguments) {
            self.write(emit, place.form, (words, place.offset), argument);
        }
        if let Some([header, first, count]) = rest {
            let first = emit.ins().iadd_imm_u(start, first as i64);
            emit.store(first, words, header);
            emit.store(Word::wide(count as u64), words, header + 8);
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
        // Only a module that counts has a guard after each `new`. In any other, nothing can leak.
        let is_guarded = is_constructor && emit.module().counts_references();
        if is_guarded {
            emit.store(Word::wide(0), words, 0);
            emit.ins().jump(returned, &[]);
        } else if is_constructor {
            emit.return_status(Status::Exited);
        } else {
            emit.leave();
        }
        emit.switch_to(returned);
        let form = match callable.result? {
            Form::Pointer { layout, tag, .. } if is_guarded => {
                Form::Pointer { layout, tag, is_nullable: true }
            }
            form => form,
        };
        Some(self.read(emit, form, (words, 0)))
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

    /// Changes a count: inline for each group of tags that keep it alike, and through Rust for the rest.
    fn change_count(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Held,
        inline: Change<'a>,
        through_rust: Change<'a>,
    ) -> Result<(), Error> {
        let (encoding, is_ref) = (self.encoding, object.ty().repr() == Repr::Ref);
        let count_place = |tag| {
            let case = encoding.find(tag)?;
            Some((case.count_offset?, if is_ref { 0 } else { case.parts[0].offset }))
        };
        let mut left = emit.module().possible_tags(object.ty());
        let mut done = None;
        while let Some(place) = left.iter().find_map(count_place) {
            let group: TagSet =
                left.iter().filter(|&tag| count_place(tag) == Some(place)).collect();
            let (whole, next) = (with_tags(object, left), (group != left).then(|| emit.block()));
            if let Some(next) = next {
                let is_in_group = self.is_among(emit, whole, group)?;
                emit.branch_unless(is_in_group, next);
            }
            inline(self, emit, with_tags(object, group))?;
            if let Some(next) = next {
                let done = *done.get_or_insert_with(|| emit.block());
                emit.ins().jump(done, &[]);
                emit.switch_to(next);
            }
            left = left - group;
        }
        if !left.is_empty() {
            through_rust(self, emit, with_tags(object, left))?;
        }
        if let Some(done) = done {
            emit.ins().jump(done, &[]);
            emit.switch_to(done);
        }
        Ok(())
    }

    /// Whether a `ref` or an `any` has one of these tags.
    fn is_among(
        &mut self,
        emit: &mut Emitter<'_>,
        value: Held,
        tags: TagSet,
    ) -> Result<Word, Error> {
        if value.ty().repr() == Repr::Any {
            return Ok(self.has_tag(emit, value, tags));
        }
        let code = self.object_tag(emit, value.word())?;
        Ok(pair::is_among(self, emit, code, tags, emit.module().possible_tags(value.ty())))
    }

    /// The arguments with which Rust is told of a value: the run, whether it is a `ref`, and its words.
    fn for_rust(emit: &Emitter<'_>, value: Held) -> [Word; 5] {
        let word = |position: usize| value.words().get(position).copied().unwrap_or(Word::wide(0));
        [
            emit.context().into(),
            Word::truth(value.ty().repr() == Repr::Ref),
            word(0),
            word(1),
            word(2),
        ]
    }
}

type Change<'a> = fn(&mut Lowering<'a>, &mut Emitter<'_>, Held) -> Result<(), Error>;

fn with_tags(value: Held, tags: TagSet) -> Held {
    Held::collect(value.ty().with_tags(tags), value.words().iter().copied())
}

/// The `Value` that [`Lowering::for_rust`] has told of.
fn value_words(run: &Run<'_>, is_ref: bool, words: Words) -> Words {
    let description = &run.world.description;
    if is_ref { description.encoding.encode(description.decode(Repr::Ref, &words)) } else { words }
}

impl Host for Lowering<'_> {
    fn any_words(&self) -> usize {
        self.encoding.word_count
    }

    fn any_shape(&self, module: &Module, ty: Type, word: usize) -> WordShape {
        self.encoding.shape(module.possible_tags(ty), word)
    }

    fn bare_tag(&self, tag: Tag) -> Held {
        self.encoding.blank(tag)
    }

    fn box_value(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        payload: Word,
    ) -> Result<Held, Error> {
        self.encoding.find(tag).ok_or_else(|| undescribed("tag"))?;
        let is_object = self.description.find_class(tag).is_some();
        let payload = if is_object { self.address(emit, payload) } else { payload };
        Ok(self.encoding.boxed(emit, tag, &[payload]))
    }

    fn box_pair(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        words: [Word; 2],
    ) -> Result<Held, Error> {
        Ok(self.encoding.boxed(emit, tag, &words))
    }

    fn unbox_value(&mut self, emit: &mut Emitter<'_>, tag: Tag, value: Held) -> Word {
        // No value has the tag `object`, so code that unboxes it never runs.
        let Some(case) = self.encoding.find(tag) else { return Word::wide(0) };
        let (payload, is_object) =
            (values::part(emit, value, case.parts[0]), self.description.find_class(tag).is_some());
        if is_object { self.reference(emit, payload, tag, false) } else { payload }
    }

    fn unbox_second(&mut self, emit: &mut Emitter<'_>, tag: Tag, value: Held) -> Word {
        values::part(emit, value, self.encoding.case(tag).parts[1])
    }

    fn has_tag(&mut self, emit: &mut Emitter<'_>, value: Held, tags: TagSet) -> Word {
        self.encoding.has_tag(emit, value, tags)
    }

    fn any_equal(&mut self, emit: &mut Emitter<'_>, left: Held, right: Held) -> Word {
        self.encoding.equal(emit, left, right)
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
        self.is_among(emit, object, emit.module().layout(layout).tag().into())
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
        let is_traced = uncounted.iter().any(|tag| self.encoding.find(tag).is_some());
        is_traced.then_some(Word::wide(&raw const self.world.roots as u64))
    }

    fn new_object(
        &mut self,
        emit: &mut Emitter<'_>,
        layout: Layout,
        required: &[Held],
    ) -> Result<Word, Error> {
        let class = self.description.find_class(emit.module().layout(layout).tag());
        let made = class.and_then(|class| Some((class, class.constructor.as_ref()?)));
        let (class, constructor) = made.ok_or_else(|| undescribed("layout's constructor"))?;
        let zero = |ty: Type| match ty.repr() {
            Repr::Any => self.bare_tag(Tag::NULL),
            _ => Held::single(ty, Word::wide(0)),
        };
        let arguments = class.arguments(emit.module(), required, zero);
        let made = self.call(emit, constructor, &arguments, true);
        made.map(|object| object.word()).ok_or_else(|| undescribed("layout's constructor"))
    }

    fn load(&mut self, emit: &mut Emitter<'_>, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        if emit.module().field(place.field()).role() == FieldRole::Length {
            let (sequence, object) =
                (self.array(emit.module(), place)?.0, self.address(emit, place.object()));
            return Ok(Held::single(ty, sequence.emit_extent(emit, object)[1]));
        }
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

    fn load_weak(&mut self, emit: &mut Emitter<'_>, place: FieldPlace) -> Result<Word, Error> {
        let (tag, field, access) = self.weak_field(emit, place)?;
        let [address] = emit.call(Word::wide(access.load as usize as u64), &[field], [types::I64]);
        Ok(self.reference(emit, address.into(), tag, true))
    }

    fn store_weak(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        let ((_, field, access), object) =
            (self.weak_field(emit, place)?, self.address(emit, value.word()));
        emit.call(Word::wide(access.store as usize as u64), &[field, object], []);
        Ok(())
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
        self.locate_slot(emit, slot, ty.repr()).map(|at| self.read(emit, Form::Value, at))
    }

    fn put_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, value: Held) -> Result<(), Error> {
        let at = self.locate_slot(emit, slot, value.ty().repr())?;
        self.write(emit, Form::Value, at, value);
        Ok(())
    }

    fn count_address(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<Word, Error> {
        let cases = self.encoding.described(emit.module().possible_tags(object.ty()));
        let offset = cases.first().and_then(|case| case.count_offset);
        let (offset, address) =
            (offset.ok_or_else(|| undescribed("count"))?, self.object_address(emit, object));
        let address = emit.value_as(address, types::I64);
        Ok(if offset == 0 { address } else { emit.ins().iadd_imm_u(address, offset as i64) }.into())
    }

    fn retain(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        self.change_count(emit, object, counts::retain, |_, emit, object| {
            let retain = |run: &Run<'_>, is_ref, first, second, third| {
                // SAFETY: in a defined run the object is alive.
                unsafe {
                    run.world.description.retain(&value_words(run, is_ref, [first, second, third]))
                }
            };
            emit.call_rust(retain, Self::for_rust(emit, object));
            Ok(())
        })
    }

    fn release(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        self.change_count(emit, object, counts::release, Self::free)
    }

    fn free(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        let release = |run: &mut Run<'_>, is_ref, first, second, third| {
            // SAFETY: in a defined run the function holds the reference.
            unsafe { run.release_words(value_words(run, is_ref, [first, second, third])) }
        };
        emit.call_rust_rarely(release, Self::for_rust(emit, object));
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
        results.extend(self.call(emit, callable, arguments, false));
        Ok(())
    }

    fn function_identity(&self, func: Func) -> Result<u64, Error> {
        Ok(LinkTable::identity(func))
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
        let (frame, offset) =
            (emit.frame(), (self.description.value_bytes() * base.index()) as i64);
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
            let needed =
                emit.ins().iadd_imm_u(frame, (self.description.value_bytes() * slot_count) as i64);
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

    fn failed_new_token(&self) -> Option<u64> {
        self.world.declarations.counts_references().then_some(ADDED_TOKEN)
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
