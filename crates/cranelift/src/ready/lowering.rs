//! The [`Host`] of the ready heap. Fields, elements, globals, slots and tests are inline; the rest
//! is one call, to [`run::perform`].
//!
//! *Checked* code trusts nothing that it computes. It has Rust [check](checks) each object, index and
//! callee before the inline code uses it, and counts the blocks that it runs.

use std::cell::Cell;
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::{
    Assumption, Field, FieldRole, Func, Function, Global, HeapClass, HostOp, Layout, Outside, Repr,
    Slot, Storage, Tag, Type,
};

use super::object::{Object, Stored, code_of, kind_of, lineage_of};
use super::run::{self, Context, Run, checks};
use super::{Heap, Memory};
use crate::host::{counts, pair};
use crate::link_table::LinkTable;
use crate::{Emitter, Error, FieldPlace, Held, Helper, Host, Status, Word, machine_type, storage};

const STORED: usize = size_of::<Stored>();

pub(super) struct Lowering<'a> {
    heap: &'a Heap,
    func: Func,
    is_checked: bool,
    /// How many calls are in progress, this one included.
    depth: Word,
    /// The stack slot in which [`perform`](Self::perform) passes values.
    values: Option<clif::StackSlot>,
}

fn write(emit: &mut Emitter<'_>, address: Word, offset: usize, value: Held) {
    let (kind, bits) = match *value.words() {
        [code, payload, ..] => (code, payload),
        _ => (Word::Known(types::I32, kind_of(value.ty().repr()).into()), value.word()),
    };
    emit.store(kind, address, offset + offset_of!(Stored, kind));
    emit.store_wide(bits, address, offset);
    if let Some(&second) = value.words().get(2) {
        emit.store_wide(second, address, offset + offset_of!(Stored, second));
    }
}

fn reference(object: Word) -> Held {
    Held::single(Type::REF, object)
}

fn is_optional(emit: &Emitter<'_>, field: Field) -> bool {
    emit.module().field(field).role() == FieldRole::Optional
}

/// Returns `status` from the function if `condition` is not zero.
fn return_if(emit: &mut Emitter<'_>, condition: impl Into<Word>, status: Word) {
    let condition = emit.value(condition.into());
    let next = emit.enter_cold_if(condition);
    emit.return_status(status);
    emit.switch_to(next);
}

fn status(code: u32) -> Word {
    Word::Known(types::I32, code.into())
}

/// The offset of a slot from the `frame`. The prologue checks that the function's own slots exist.
fn slot_offset(emit: &Emitter<'_>, slot: Slot) -> Result<usize, Error> {
    let is_own = slot.index() < emit.function().slots().count();
    let foreign = || Error::new(format_args!("the function has no slot {slot}"));
    is_own.then_some(STORED * slot.index()).ok_or_else(foreign)
}

fn context_field(emit: &mut Emitter<'_>, offset: usize) -> clif::Value {
    emit.load(types::I64, emit.context(), offset)
}

impl<'a> Lowering<'a> {
    pub(super) fn new(heap: &'a Heap, func: Func, is_checked: bool) -> Self {
        Self { heap, func, is_checked, depth: Word::wide(0), values: None }
    }

    fn read(&self, emit: &mut Emitter<'_>, address: Word, offset: usize, ty: Type) -> Held {
        if ty.repr() != Repr::Any {
            return Held::single(ty, emit.load(machine_type(ty.repr()), address, offset));
        }
        let words = [
            (types::I32, offset_of!(Stored, kind)),
            (emit.payload_type(), offset_of!(Stored, bits)),
            (types::I64, offset_of!(Stored, second)),
        ];
        let load = |&(ty, at): &(_, usize)| emit.load(ty, address, offset + at).into();
        Held::collect(ty, words[..self.heap.any_words].iter().map(load))
    }

    /// In checked code, calls one of [`checks`] and returns if it fails.
    fn check<Params, const N: usize>(
        &self,
        emit: &mut Emitter<'_>,
        check: impl Helper<Params, N>,
        arguments: [Word; N],
    ) {
        if self.is_checked {
            let status = emit.call_rust_rarely(check, arguments);
            return_if(emit, status, status);
        }
    }

    fn check_object(&self, emit: &mut Emitter<'_>, object: Word, field_count: usize) {
        let arguments = [emit.context().into(), object, Word::wide(field_count as u64)];
        self.check(emit, checks::object, arguments);
    }

    /// The address and offset of a field that is not optional, or of an element.
    fn locate(&self, emit: &mut Emitter<'_>, place: FieldPlace) -> (Word, usize) {
        let object = place.object();
        let Some(index) = place.index() else {
            let position = emit.module().field(place.field()).position().unwrap_or(0);
            self.check_object(emit, object, position + 1);
            let fields = emit.load(types::I64, object, offset_of!(Object, fields_address));
            return (fields.into(), STORED * position);
        };
        self.check(emit, checks::element, [emit.context().into(), object, index]);
        let elements = emit.load(types::I64, object, offset_of!(Object, elements_address));
        let index = emit.value(index);
        let offset = emit.ins().imul_imm_u(index, STORED as i64);
        (emit.ins().iadd(elements, offset).into(), 0)
    }

    /// Has Rust perform the current instruction, and gives the address of its results.
    fn perform(&mut self, emit: &mut Emitter<'_>, arguments: &[Held]) -> Word {
        let (function, inst) = (emit.function(), emit.inst().expect("only instructions call this"));
        let count = arguments.len().max(function.results(inst).len()).max(1);
        let values = emit.shared_scratch(&mut self.values, count * STORED / 8).into();
        for (position, &argument) in arguments.iter().enumerate() {
            write(emit, values, position * STORED, argument);
        }
        let [func, inst_index] = [self.func.index(), inst.index()].map(|it| Word::wide(it as u64));
        let body = Word::wide(&raw const *function as u64);
        let arguments =
            [emit.context().into(), emit.frame().into(), values, func, body, inst_index];
        let perform = |run: &mut Run<'_, '_>, frame, values, func, body: &Function, inst| {
            // SAFETY: the code above has made room for the values, and written the arguments.
            unsafe { run::perform(run, frame, values, func, body, inst) }
        };
        let status = emit.call_rust(perform, arguments);
        let status = emit.value(status);

        let done = emit.enter_cold_if(status);
        if function.op(inst).is_call() {
            let has_thrown = emit.compare_with(IntCC::Equal, status.into(), Status::Threw as u64);
            let faulted = emit.enter_cold_if(has_thrown);
            let exception = self.read(emit, values, 0, Type::ANY);
            emit.throw(exception);
            emit.switch_to(faulted);
        }
        emit.return_status(status);
        emit.switch_to(done);
        values
    }

    fn ask(&mut self, emit: &mut Emitter<'_>, arguments: &[Held], ty: Type) -> Held {
        let results = self.perform(emit, arguments);
        self.read(emit, results, 0, ty)
    }

    fn tell(&mut self, emit: &mut Emitter<'_>, arguments: &[Held]) -> Result<(), Error> {
        self.perform(emit, arguments);
        Ok(())
    }

    /// No box takes memory here, but checked code collects wherever another host's might.
    fn allocate_box(&self, emit: &mut Emitter<'_>, tag: Tag, boxed: Held) -> Held {
        if self.is_checked && emit.module().tag(tag).is_allocated() {
            emit.call_rust(
                |run: &mut Run<'_, '_>| run.collect_if_due(&[]),
                [emit.context().into()],
            );
        }
        emit.reload(boxed)
    }

    fn global(&self, global: Global) -> Word {
        Word::wide(Cell::as_ptr(&self.heap.globals[global.index()]) as u64)
    }
}

impl Host for Lowering<'_> {
    fn tag_code(&self, tag: Tag) -> u32 {
        code_of(tag)
    }

    fn object_tag(&mut self, emit: &mut Emitter<'_>, object: Word) -> Result<Word, Error> {
        self.check_object(emit, object, 0);
        Ok(emit.load(types::I32, object, offset_of!(Object, tag_code)).into())
    }

    fn outside(&self, outside: Outside) -> Result<u64, Error> {
        Ok(self.heap.outsides[outside.index()].get().bits)
    }

    fn outside_handle(&self, outside: Outside) -> Option<u64> {
        let cell = Cell::as_ptr(&self.heap.outsides[outside.index()]) as usize;
        (self.heap.memory == Memory::Copying).then_some((cell + offset_of!(Stored, bits)) as u64)
    }

    fn any_words(&self) -> usize {
        self.heap.any_words
    }

    fn box_value(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        payload: Word,
    ) -> Result<Held, Error> {
        Ok(self.allocate_box(emit, tag, pair::boxed(self, tag, payload)))
    }

    fn box_pair(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        [first, second]: [Word; 2],
    ) -> Result<Held, Error> {
        let boxed = Held::new(Type::any(tag), [self.bare_tag(tag).word(), first, second]);
        Ok(self.allocate_box(emit, tag, boxed))
    }

    fn new_object(
        &mut self,
        emit: &mut Emitter<'_>,
        _: Layout,
        required: &[Held],
    ) -> Result<Word, Error> {
        Ok(self.ask(emit, required, Type::REF).word())
    }

    fn load(&mut self, emit: &mut Emitter<'_>, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        if is_optional(emit, place.field()) {
            return Ok(self.ask(emit, &[reference(place.object())], ty));
        }
        let (address, offset) = self.locate(emit, place);
        Ok(self.read(emit, address, offset, ty))
    }

    fn store(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        if is_optional(emit, place.field()) {
            return self.add_field(emit, place, value);
        }
        let (address, offset) = self.locate(emit, place);
        write(emit, address, offset, value);
        Ok(())
    }

    fn has_field(&mut self, emit: &mut Emitter<'_>, place: FieldPlace) -> Result<Word, Error> {
        Ok(self.ask(emit, &[reference(place.object())], Type::BOOL).word())
    }

    fn add_field(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        self.tell(emit, &[reference(place.object()), value])
    }

    fn remove_field(&mut self, emit: &mut Emitter<'_>, place: FieldPlace) -> Result<(), Error> {
        self.tell(emit, &[reference(place.object())])
    }

    fn load_weak(&mut self, emit: &mut Emitter<'_>, place: FieldPlace) -> Result<Word, Error> {
        Ok(self.ask(emit, &[reference(place.object())], Type::REF).word())
    }

    fn store_weak(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        self.tell(emit, &[reference(place.object()), value])
    }

    fn has_layout(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Held,
        layout: Layout,
    ) -> Result<Word, Error> {
        self.check_object(emit, object.word(), 0);
        let wanted = emit.value(Word::wide(lineage_of(emit.module(), layout).len() as u64 - 1));
        let depth = emit.load(types::I32, object.word(), offset_of!(Object, depth));
        let depth = emit.value_as(depth.into(), types::I64);
        // For an object with fewer ancestors this reads its own layout, which is not the wanted one.
        let position = emit.ins().umin(depth, wanted);
        let offset = emit.ins().ishl_imm_u(position, 2);
        let lineage = emit.load(types::I64, object.word(), offset_of!(Object, lineage_address));
        let address = emit.ins().iadd(lineage, offset);
        let found = emit.load(types::I32, address, 0);
        Ok(emit.compare_with(IntCC::Equal, found.into(), layout.index() as u64).into())
    }

    fn set_layout(&mut self, emit: &mut Emitter<'_>, object: Word, _: Layout) -> Result<(), Error> {
        self.tell(emit, &[reference(object)])
    }

    fn freeze(&mut self, emit: &mut Emitter<'_>, object: Word) -> Result<(), Error> {
        self.check_object(emit, object, 0);
        emit.store(Word::truth(true), object, offset_of!(Object, is_frozen));
        Ok(())
    }

    fn is_frozen(&mut self, emit: &mut Emitter<'_>, object: Word) -> Result<Word, Error> {
        self.check_object(emit, object, 0);
        Ok(emit.load(types::I8, object, offset_of!(Object, is_frozen)).into())
    }

    fn load_global(&mut self, emit: &mut Emitter<'_>, global: Global) -> Result<Held, Error> {
        Ok(self.read(emit, self.global(global), 0, emit.module().global(global).ty()))
    }

    fn store_global(
        &mut self,
        emit: &mut Emitter<'_>,
        global: Global,
        value: Held,
    ) -> Result<(), Error> {
        write(emit, self.global(global), 0, value);
        Ok(())
    }

    fn load_raw(
        &mut self,
        emit: &mut Emitter<'_>,
        address: Word,
        storage: Storage,
        _: HeapClass,
    ) -> Word {
        let bits = self.ask(emit, &[Held::single(Type::PTR, address)], Type::I64);
        storage::narrow(emit, storage, bits.word())
    }

    fn store_raw(
        &mut self,
        emit: &mut Emitter<'_>,
        address: Word,
        _: Storage,
        _: HeapClass,
        value: Word,
    ) {
        self.perform(emit, &[Held::single(Type::PTR, address), Held::single(Type::I64, value)]);
    }

    fn get_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, ty: Type) -> Result<Held, Error> {
        Ok(self.read(emit, emit.frame().into(), slot_offset(emit, slot)?, ty))
    }

    fn put_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, value: Held) -> Result<(), Error> {
        write(emit, emit.frame().into(), slot_offset(emit, slot)?, value);
        Ok(())
    }

    /// A slot may have any format, so Rust releases it.
    fn take_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot) -> Result<Held, Error> {
        slot_offset(emit, slot)?;
        self.tell(emit, &[]).map(|()| self.bare_tag(Tag::NULL))
    }

    fn count_address(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<Word, Error> {
        let object = object.words()[usize::from(object.ty().repr() == Repr::Any)];
        self.check_object(emit, object, 0);
        let object = emit.value_as(object, types::I64);
        Ok(emit.ins().iadd_imm_u(object, offset_of!(Object, count) as i64).into())
    }

    fn free(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        self.tell(emit, &[object])
    }

    fn retain(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        let counts = self.heap.memory == Memory::Counting;
        if counts { counts::retain(self, emit, object) } else { Ok(()) }
    }

    fn release(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        let counts = self.heap.memory == Memory::Counting;
        if counts { counts::release(self, emit, object) } else { Ok(()) }
    }

    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        _: HostOp,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        let (function, values) = (emit.function(), self.perform(emit, arguments));
        let declared = emit.inst().into_iter().flat_map(|inst| function.results(inst));
        for (position, result) in declared.enumerate() {
            results.push(self.read(emit, values, position * STORED, function.type_of(result)));
        }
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
        let inst = emit.inst().expect("only instructions call");
        // A callee that takes this call's place has its depth.
        let (depth, replaced) = (emit.value(self.depth), emit.function().is_tail_call(inst));
        let depth = emit.ins().iadd_imm_s(depth, -i64::from(replaced)).into();
        for (word, offset) in [
            (Word::wide(self.func.index() as u64), offset_of!(Context, caller)),
            (Word::wide(inst.index() as u64), offset_of!(Context, call)),
            (emit.frame().into(), offset_of!(Context, caller_frame)),
            (depth, offset_of!(Context, caller_depth)),
        ] {
            emit.store(word, emit.context(), offset);
        }
        self.check(emit, checks::callee, [emit.context().into(), identity]);
        let links = context_field(emit, offset_of!(Context, links));
        let index = LinkTable::index(emit, identity);
        let (link, frame) = (LinkTable::load_address(emit, links, index), emit.frame());
        Ok(Some((link, emit.ins().iadd_imm_u(frame, (STORED * base.index()) as i64).into())))
    }

    fn holds(&mut self, emit: &mut Emitter<'_>, _: Assumption) -> Result<Word, Error> {
        Ok(self.ask(emit, &[], Type::BOOL).word())
    }

    fn is_invalidated(&mut self, emit: &mut Emitter<'_>) -> Word {
        emit.load(types::I8, emit.context(), offset_of!(Context, is_invalidated)).into()
    }

    fn root_chain(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        Some(context_field(emit, offset_of!(Context, roots)).into())
    }

    fn instrument(&mut self, emit: &mut Emitter<'_>) {
        if self.is_checked && emit.inst().is_some_and(|it| emit.function().op(it).is_terminator()) {
            let left = context_field(emit, offset_of!(Context, blocks_left));
            let is_spent = emit.compare_with(IntCC::Equal, left.into(), 0);
            return_if(emit, is_spent, status(run::TOO_LONG));
            let left = emit.ins().iadd_imm_u(left, -1);
            emit.store(left, emit.context(), offset_of!(Context, blocks_left));
        }
    }

    fn stack_limit(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        Some(context_field(emit, offset_of!(Context, stack_limit)).into())
    }

    fn too_deep(&mut self, _: &mut Emitter<'_>) -> Result<Word, Error> {
        Ok(status(run::TOO_DEEP))
    }

    /// Refuses to start without room for the slots.
    fn prologue(&mut self, emit: &mut Emitter<'_>) {
        let (function, frame) = (emit.function(), emit.frame());
        let caller_depth = context_field(emit, offset_of!(Context, caller_depth));
        self.depth = emit.ins().iadd_imm_u(caller_depth, 1).into();
        let slots = emit.ins().iadd_imm_u(frame, (STORED * function.slots().count()) as i64);
        let end = context_field(emit, offset_of!(Context, slots_end));
        let is_past = emit.ins().icmp(IntCC::UnsignedGreaterThan, slots, end);
        return_if(emit, is_past, status(run::TOO_DEEP));
        let highest = context_field(emit, offset_of!(Context, slots_top));
        let highest = emit.ins().umax(highest, slots);
        emit.store(highest, emit.context(), offset_of!(Context, slots_top));
    }

    fn exit(
        &mut self,
        emit: &mut Emitter<'_>,
        id: clif::Value,
        cells: clif::Value,
    ) -> Result<Word, Error> {
        let func = Word::wide(self.func.index() as u64);
        emit.store(self.depth, emit.context(), offset_of!(Context, exit_depth));
        let arguments = [emit.context().into(), emit.frame().into(), cells.into(), func, id.into()];
        let exit = |run: &mut Run<'_, '_>, frame, cells, func, id| {
            // SAFETY: this is the shared exit code of `func`, which passes its own id and cells.
            unsafe { run::exit(run, frame, cells, func, id) }
        };
        Ok(emit.call_rust(exit, arguments))
    }
}
