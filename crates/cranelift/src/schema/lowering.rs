//! The [`Host`] that a description implies. All is inline but constructors, operations and frees.

mod calls;
mod counts;
mod places;

use std::collections::HashMap;
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::{
    Assumption, FieldRole, Func, Global, HostOp, Layout, Module, Op, Outside, Repr, Slot, Tag,
    TagSet, Type,
};

use super::abandon::ADDED_TOKEN;
use super::description::{CODE_SHIFT, Description, Form};
use super::run::{self, Context, Run, Unit, World};
use crate::host::{self, pair};
use crate::link_table::LinkTable;
use crate::measure::encoding::Encoding;
use crate::measure::values;
use crate::{Emitter, Error, FieldPlace, Held, Host, Word, WordShape};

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
}

impl Host for Lowering<'_> {
    values::encoded_host_methods!();

    fn box_value(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        payload: Word,
    ) -> Result<Held, Error> {
        let is_object = self.description.find_class(tag).is_some();
        let payload = if is_object { self.address(emit, payload) } else { payload };
        self.encoding.boxed(emit, tag, &[payload])
    }

    fn box_pair(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        words: [Word; 2],
    ) -> Result<Held, Error> {
        self.encoding.boxed(emit, tag, &words)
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
        self.change_count(emit, object, host::counts::retain, Self::retain_in_rust)
    }

    fn release(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        self.change_count(emit, object, host::counts::release, Self::free)
    }

    fn free(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        self.release_in_rust(emit, object);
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
            let next = emit.enter_cold_if(is_short);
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
