//! Machine code for Koto's values. An `any` and a `ref` are both the three words of a `KValue`.

use std::mem::{ManuallyDrop, offset_of, transmute};
use std::slice::from_raw_parts;
use std::sync::atomic::AtomicU64;

use koto_runtime::hook::FunctionContext;
use koto_runtime::prelude::*;
use unheap::ir::{Func, HostOp, Layout, Module, Outside, Repr, Slot, Tag, TagSet, Type};
use unheap_cranelift::clif::condcodes::IntCC::{self, Equal, NotEqual};
use unheap_cranelift::clif::{self, InstBuilder, types::*};
use unheap_cranelift::{
    Emitter, Error, FieldPlace, Held, Host, Link, Status, Word, WordShape, machine_type,
};
use unheap_jit::Entry;

use crate::declarations::{Place, Routine};
use crate::objects::{Kind, Point, Stage};
use crate::run::{Run, Stepped, interpret};
use crate::values::*;
use crate::world::{Compiled, World};

/// A map with at most this many entries is searched for the very string, before its key is hashed.
const SMALL_MAP: usize = 8;

pub struct Lowering<'a> {
    pub world: &'a World,
    pub compiled: &'a Compiled,
    /// Those of the unit's callees.
    pub links: Vec<Link>,
    /// Where Rust finds the values that it is passed.
    pub cells: Option<clif::StackSlot>,
}

fn address<T>(of: &T) -> Word {
    Word::wide(&raw const *of as u64)
}

fn variants(tags: TagSet) -> impl Iterator<Item = &'static Variant> + Clone {
    VARIANTS.iter().filter(move |variant| tags.contains(variant.tag))
}

fn boxed(tag: Tag, first: Word, second: Word) -> Held {
    let code = variants(tag.into()).next().map_or(0, |variant| variant.code);
    Held::new(Type::any(tag), [first, second, Word::wide(u64::from(code) << 56)])
}

/// The bits of a value from a byte on.
fn part(emit: &mut Emitter, value: Held, byte: usize, ty: clif::Type) -> Word {
    let (word, shift) = (value.words()[byte / 8], byte % 8 * 8);
    let shifted = word.known().map(|bits| Word::wide(bits >> shift)).unwrap_or_else(|| {
        let word = emit.value_as(word, I64);
        if shift == 0 { word } else { emit.ins().ushr_imm_u(word, shift as i64) }.into()
    });
    emit.cast(shifted, ty)
}

fn write(emit: &mut Emitter, value: Held, to: Word, offset: usize) {
    for (position, &word) in value.words().iter().enumerate() {
        let word = if emit.type_of(word) == F64 { word } else { emit.cast(word, I64) };
        emit.store(word, to, offset + 8 * position);
    }
}

/// The address of the first element of a list or a tuple, and their number.
fn extent(emit: &mut Emitter, object: Word, tuple: Option<Held>) -> [clif::Value; 2] {
    let offsets = if tuple.is_some() { TUPLE_ELEMENTS } else { LIST_ELEMENTS };
    let [first, length] = offsets.map(|at| emit.load(I64, object, at));
    let (is_whole, other_first, other_length) = if let Some(tuple) = tuple {
        let [start, end] = [FORM - 4, FORM - 2].map(|at| part(emit, tuple, at, I16));
        let [start, end] = [start, end].map(|bound| emit.value_as(bound, I64));
        let (form, skipped) = (part(emit, tuple, FORM, I8), emit.ins().imul_imm_u(start, 24));
        (emit.value(form), emit.ins().iadd(first, skipped), emit.ins().isub(end, start))
    } else {
        let (capacity, object) = (emit.load(I64, object, LIST_CAPACITY), emit.value(object));
        let is_spilled =
            emit.compare_with(IntCC::UnsignedGreaterThan, capacity.into(), LIST_INLINE);
        (is_spilled, emit.ins().iadd_imm_u(object, LIST_ELEMENTS[0] as i64), capacity)
    };
    [(first, other_first), (length, other_length)].map(|it| emit.ins().select(is_whole, it.0, it.1))
}

/// The value of a key, or null.
fn find(entries: &KCell<ValueMap>, key: &ValueKey) -> *const KValue {
    let (entries, KValue::Str(name)) = (entries.borrow(), key.value()) else { unreachable!() };
    let is_same = |key: &ValueKey| matches!(key.value(), KValue::Str(it) if std::ptr::eq(it.as_str(), name.as_str()));
    let found =
        (entries.len() <= SMALL_MAP).then(|| entries.iter().find(|it| is_same(it.0))).flatten();
    found.map(|it| it.1).or_else(|| entries.get(key)).map_or(std::ptr::null(), std::ptr::from_ref)
}

impl Lowering<'_> {
    /// Passes values to Rust, with room for at least `room` in return. A scalar goes as an integer.
    fn spill(&mut self, emit: &mut Emitter, values: &[Held], room: usize) -> Word {
        let cells = emit.shared_scratch(&mut self.cells, 3 * values.len().max(room)).into();
        for (cell, &value) in values.iter().enumerate() {
            let value = if value.words().len() == 3 {
                value
            } else {
                boxed(INT, Word::wide(1), value.word())
            };
            write(emit, value, cells, 24 * cell);
        }
        cells
    }

    fn read(&self, emit: &mut Emitter, ty: Type, from: Word, offset: usize) -> Held {
        if !ty.repr().is_managed() {
            return Held::single(ty, emit.load(machine_type(ty.repr()), from, offset));
        }
        let words = [0, 1, 2].map(|word| match self.any_shape(emit.module(), ty, word) {
            WordShape::Fixed(ty, bits) => Word::Known(ty, bits),
            _ => emit
                .load(if word == 1 { emit.payload_type() } else { I64 }, from, offset + 8 * word)
                .into(),
        });
        Held::new(ty, words)
    }

    fn place(&self, place: FieldPlace) -> &Place {
        self.compiled.declarations.places[place.field()].as_ref().expect("the field is declared")
    }

    /// The address of a field, as a base and an offset. That of an absent key is zero.
    fn locate(&self, emit: &mut Emitter, place: FieldPlace) -> (Word, usize) {
        let (object, module) = (place.object(), emit.module());
        let is_tuple = module.layout(module.field(place.field()).layout()).tag() == TUPLE;
        match *self.place(place) {
            Place::Stored(at, _) => (object, at),
            Place::Capture(at) => {
                let list = emit.load(I64, object, CONTENTS + offset_of!(FunctionContext, captures));
                (extent(emit, list.into(), None)[0].into(), 24 * at)
            }
            Place::Key(ref key) => {
                let object = emit.value(object);
                let entries = emit.ins().iadd_imm_u(object, CONTENTS as i64);
                (emit.call_rust(find, [entries.into(), address(&**key)]), 0)
            }
            _ => {
                let [first, length] = extent(emit, object, is_tuple.then_some(place.held()));
                let Some(index) = place.index() else { return (length.into(), 0) };
                let index = emit.value(index);
                let offset = emit.ins().imul_imm_u(index, 24);
                (emit.ins().iadd(first, offset).into(), 0)
            }
        }
    }

    /// Changes the counts inline where the type says where they are, and otherwise calls Rust.
    fn count(&mut self, emit: &mut Emitter, value: Held, change: i64) -> Result<(), Error> {
        /// Stands in for the count of a null pointer.
        static NO_COUNT: AtomicU64 = AtomicU64::new(1 << 62);
        let possible = emit.module().possible_tags(value.ty());
        let words = [0, 1, 2].map(|at| emit.cast(value.words()[at], I64));
        // SAFETY: they are the words of a value, of which the code holds or borrows a reference.
        let retain = |a, b, c| _ = unsafe { lent([a, b, c]) }.clone();
        // SAFETY: as above.
        let release = |a, b, c| drop(ManuallyDrop::into_inner(unsafe { lent([a, b, c]) }));
        let pointers = match possible.single() {
            Some(RANGE) => return Ok(()),
            Some(MAP | FUNCTION) => Vec::from_iter(words[..2].iter().map(|&word| {
                let [pointer, none] = [word, address(&NO_COUNT)].map(|it| emit.value(it));
                emit.ins().select(pointer, pointer, none).into()
            })),
            _ if (possible & tags([MAP, FUNCTION, RANGE, WIDE_RANGE])).is_empty() => vec![words[0]],
            _ => {
                _ = (change > 0).then(|| emit.call_rust(retain, words));
                _ = (change < 0).then(|| emit.call_rust(release, words));
                return Ok(());
            }
        };
        let (last, done) = ((change < 0).then(|| emit.cold_block()), emit.block());
        let changed = Vec::from_iter(pointers.iter().map(|&pointer| {
            let count = emit.load(I64, pointer, 0);
            let changed = emit.ins().iadd_imm_u(count, change);
            last.inspect(|&last| emit.branch_unless(changed, last));
            changed
        }));
        pointers.iter().zip(changed).for_each(|(&pointer, count)| emit.store(count, pointer, 0));
        emit.ins().jump(done, &[]);
        if let Some(last) = last {
            emit.switch_to(last);
            emit.call_rust(release, words);
            emit.ins().jump(done, &[]);
        }
        emit.switch_to(done);
        Ok(())
    }
}

impl Host for Lowering<'_> {
    fn any_words(&self) -> usize {
        3
    }

    fn boxes_references(&self) -> bool {
        true
    }

    fn any_shape(&self, module: &Module, ty: Type, word: usize) -> WordShape {
        let mut shapes = variants(module.possible_tags(ty)).map(|it| match (word, it.tag) {
            (0, INT) => WordShape::Fixed(I64, 1),
            (0, NULL | FLOAT) | (1, NULL | BOOL | TEMPORARY | LIST) => WordShape::Fixed(I64, 0),
            (0, BOOL) => WordShape::Varying(I8),
            (1, FLOAT) => WordShape::Varying(F64),
            (2, tag) if tag != FUNCTION => WordShape::Fixed(I64, u64::from(it.code) << 56),
            _ => WordShape::Varying(I64),
        });
        shapes
            .next()
            .filter(|&first| shapes.all(|it| it == first))
            .unwrap_or(WordShape::Varying(I64))
    }

    fn bare_tag(&self, tag: Tag) -> Held {
        boxed(tag, Word::wide(0), Word::wide(0))
    }

    fn box_value(&mut self, _: &mut Emitter, tag: Tag, payload: Word) -> Result<Held, Error> {
        Ok(match tag {
            INT | FLOAT => boxed(tag, Word::wide((tag == INT).into()), payload),
            _ => boxed(tag, payload, Word::wide(0)),
        })
    }

    fn unbox_value(&mut self, emit: &mut Emitter, tag: Tag, value: Held) -> Word {
        match tag {
            INT | FLOAT => value.words()[1],
            _ => emit.cast(value.word(), if tag == BOOL { I8 } else { I16 }),
        }
    }

    fn has_tag(&mut self, emit: &mut Emitter, value: Held, tags: TagSet) -> Word {
        let others = emit.module().possible_tags(value.ty()) - tags;
        let outside: Vec<u32> = variants(others).map(|it| it.code.into()).collect();
        let is_split = |variant: &&Variant| outside.contains(&variant.code.into());
        let whole = variants(tags).filter(|it| !is_split(it)).map(|it| it.code.into());
        let code = part(emit, value, 23, I32);
        let mut passes = emit.is_among(code, &Vec::from_iter(whole), &outside);
        for variant in variants(tags).filter(is_split) {
            let (at, byte, is_equal) = variant.test.expect("it shares its code");
            let (form, cond) = (part(emit, value, at, I8), if is_equal { Equal } else { NotEqual });
            let has_code = emit.compare_with(Equal, code, variant.code.into());
            let has_form = emit.compare_with(cond, form, byte.into());
            let mut either = emit.ins().band(has_code, has_form);
            if passes.known() != Some(0) {
                let before = emit.value(passes);
                either = emit.ins().bor(before, either);
            }
            passes = either.into();
        }
        passes
    }

    /// The front end compares nothing but iterators.
    fn any_equal(&mut self, emit: &mut Emitter, left: Held, right: Held) -> Word {
        let [left, right] = [left, right].map(|it| emit.value_as(it.word(), I64));
        emit.ins().icmp(Equal, left, right).into()
    }

    fn outside_boxed(&self, outside: Outside) -> Result<Held, Error> {
        let constant = &self.compiled.declarations.constants[outside.index()];
        Ok(Held::new(Type::ANY, words(constant).map(Word::wide)))
    }

    fn new_boxed(
        &mut self,
        emit: &mut Emitter,
        layout: Layout,
        required: &[Held],
    ) -> Result<Held, Error> {
        let kind = &*self.compiled.declarations.kinds[layout.index()];
        let (cells, count) = (self.spill(emit, required, 1), Word::wide(required.len() as u64));
        // SAFETY: the cells hold `count` values that are handed over, and have room for the result.
        let make = |run: &mut Run, kind: &Kind, cells: *mut KValue, count| unsafe {
            let made = run.make(kind, from_raw_parts(cells, count));
            std::ptr::slice_from_raw_parts_mut(cells, count).drop_in_place();
            cells.write(made);
        };
        emit.call_rust(make, [emit.context().into(), address(kind), cells, count]);
        Ok(self.read(emit, Type::any(kind.tag()), cells, 0))
    }

    fn has_layout(
        &mut self,
        emit: &mut Emitter,
        object: Held,
        layout: Layout,
    ) -> Result<Word, Error> {
        let kind = &*self.compiled.declarations.kinds[layout.index()];
        let (failed, done) = (emit.block(), emit.block());
        let has_tag = self.has_tag(emit, object, kind.tag().into());
        emit.branch_unless(has_tag, failed);
        let require = |emit: &mut Emitter, word: Word, ty, expected| {
            let word = emit.cast(word, ty);
            let is_expected = emit.compare_with(Equal, word, expected);
            emit.branch_unless(is_expected, failed);
        };
        match kind {
            Kind::Native(address) => require(emit, object.word(), I64, *address),
            Kind::Iterator(stage) => {
                require(emit, object.words()[1], I64, self.world.vtables[*stage as usize]);
                if *stage == Stage::Range {
                    let form = emit.load(I8, object.word(), CELL_CONTENTS + KIterator::RANGE[0]);
                    require(emit, form.into(), I8, SMALL_RANGE.into());
                }
            }
            Kind::Function(prototype) => {
                let expected = words(&prototype.closure(None));
                (1..3).for_each(|at| require(emit, object.words()[at], I64, expected[at]));
                let scope = CONTENTS + offset_of!(FunctionContext, non_locals);
                let expected = scope_words(&prototype.own_scope());
                for at in (0..3).filter(|_| expected != [0; 3]) {
                    let found = emit.load(I64, object.word(), scope + 8 * at);
                    require(emit, found.into(), I64, expected[at]);
                }
            }
            _ => {}
        }
        for (truth, next) in [(true, failed), (false, done)] {
            let truth = emit.value(Word::truth(truth));
            emit.ins().jump(done, &[truth.into()]);
            emit.switch_to(next);
        }
        Ok(emit.builder().append_block_param(done, I8).into())
    }

    fn load(&mut self, emit: &mut Emitter, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        static ABSENT: Words = [0, 0, (VARIANTS[0].code as u64) << 56];
        if let Place::Inline(at) = *self.place(place) {
            return Ok(Held::single(ty, part(emit, place.held(), at, machine_type(ty.repr()))));
        }
        let (mut base, offset) = self.locate(emit, place);
        match self.place(place) {
            Place::Length => return Ok(Held::single(ty, base)),
            Place::Key(_) => {
                let [found, absent] = [base, address(&ABSENT)].map(|it| emit.value(it));
                base = emit.ins().select(found, found, absent).into();
            }
            _ => {}
        }
        Ok(self.read(emit, emit.module().field(place.field()).ty(), base, offset))
    }

    fn store(&mut self, emit: &mut Emitter, place: FieldPlace, value: Held) -> Result<(), Error> {
        let (base, offset) = self.locate(emit, place);
        match value.ty().repr() {
            Repr::Any => write(emit, value, base, offset),
            _ => emit.store(value.word(), base, offset),
        }
        Ok(())
    }

    fn has_field(&mut self, emit: &mut Emitter, place: FieldPlace) -> Result<Word, Error> {
        let (found, _) = self.locate(emit, place);
        Ok(emit.compare_with(NotEqual, found, 0).into())
    }

    fn add_field(
        &mut self,
        emit: &mut Emitter,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        let cells = self.spill(emit, &[place.held(), value], 0);
        let Place::Key(key) = self.place(place) else { unreachable!("only a key is optional") };
        // SAFETY: the code hands the value over, and has taken the reference to the one it replaces.
        let insert = |[map, value]: &[KValue; 2], key: &ValueKey| unsafe {
            let (KValue::Map(map), value) = (map, std::ptr::read(value)) else { unreachable!() };
            std::mem::forget(map.data_mut().insert(key.clone(), value));
        };
        emit.call_rust(insert, [cells, address(&**key)]);
        Ok(())
    }

    fn retain(&mut self, emit: &mut Emitter, object: Held) -> Result<(), Error> {
        self.count(emit, object, 1)
    }

    fn release(&mut self, emit: &mut Emitter, object: Held) -> Result<(), Error> {
        self.count(emit, object, -1)
    }

    fn host_op(
        &mut self,
        emit: &mut Emitter,
        op: HostOp,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        let writes = self.compiled.declarations.operations.step.iter().position(|&step| step == op);
        let (run, target, room) = (emit.context().into(), arguments[0].word(), writes.unwrap_or(1));
        let cells = self.spill(emit, &arguments[1..], room);
        if writes.is_some() {
            // SAFETY: the cells are as the instruction needs them.
            let step =
                |run: &mut Run, point: &Point, cells| unsafe { run.step(point, cells) as u8 };
            let status = emit.call_rust(step, [run, target, cells]);
            let (left, next) = (emit.cold_block(), emit.block());
            let must_leave = emit.compare_with(Equal, status, Stepped::Interrupted as u64);
            emit.ins().brif(must_leave, left, &[], next, &[]);
            emit.switch_to(left);
            emit.leave();
            emit.switch_to(next);
            results.push(Held::single(Type::BOOL, status));
        } else {
            // SAFETY: the front end passes a routine. The cells lend `count` values, and have room for one.
            let call = |run: &mut Run, routine: *const (), cells: *mut KValue, count| unsafe {
                let routine = transmute::<*const (), Routine>(routine);
                cells.write(routine(run.vm, from_raw_parts(cells, count)));
            };
            emit.call_rust(call, [run, target, cells, Word::wide(arguments.len() as u64 - 1)]);
        }
        results.extend((0..room).map(|cell| self.read(emit, Type::ANY, cells, 24 * cell)));
        Ok(())
    }

    fn function_identity(&self, func: Func) -> Result<u64, Error> {
        Ok(func.index() as u64 - 1)
    }

    fn is_linkable(&self) -> bool {
        self.compiled.start.1 == Entry::Call
    }

    fn linked_callee(
        &mut self,
        emit: &mut Emitter,
        identity: Word,
        _: Slot,
    ) -> Result<Option<(Word, Word)>, Error> {
        Ok(identity.known().map(|index| (emit.link(&self.links[index as usize]), Word::wide(0))))
    }

    fn stack_limit(&mut self, _: &mut Emitter) -> Option<Word> {
        self.is_linkable().then_some(Word::wide(self.world.stack_limit as u64))
    }

    fn too_deep(&mut self, emit: &mut Emitter) -> Result<Word, Error> {
        let prototype = address(&*self.compiled.start.0);
        let arguments = [emit.context().into(), Word::wide(0), emit.transfer().into(), prototype];
        Ok(emit.call(Word::wide(interpret as *const () as u64), &arguments, [I32])[0].into())
    }

    fn exit(
        &mut self,
        emit: &mut Emitter,
        id: clif::Value,
        cells: clif::Value,
    ) -> Result<Word, Error> {
        // SAFETY: this is the exit code of `compiled`, which passes its own id and cells.
        let exit = |run: &mut Run, compiled: &Compiled, id, cells| unsafe {
            run.exit(compiled, id, cells)
        };
        emit.call_rust(
            exit,
            [emit.context().into(), address(self.compiled), id.into(), cells.into()],
        );
        Ok(Status::Exited.into())
    }
}
