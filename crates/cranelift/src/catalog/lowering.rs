//! The [`Host`] that a catalog implies. All is inline but constructors, keys, operations and frees.

use std::ffi::c_void;
use std::mem::{forget, transmute};
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::atomic::AtomicU64;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::{Func, HostOp, Layout, Module, Outside, Slot, Tag, TagSet, Type};

use super::class::Location;
use super::{Callback, Catalog, Cells, Counts, Declared, Helper, Member, Operation, Runtime};
use crate::measure::bytes::{self, value_of};
use crate::measure::encoding::Encoding;
use crate::measure::sequence::locate_element;
use crate::measure::{containers, values};
use crate::storage::{self, in_memory};
use crate::{Emitter, Error, Fallback, FieldPlace, Held, Host, Link, Status, Word, WordShape};

/// What code calls as it exits: with its context, the `data` that was given to [`Lowering::new`], and the
/// id and the cells for [`Code::exit`](crate::Code::exit).
pub type ExitHandler = unsafe fn(*mut c_void, usize, u32, *const u64);

/// What a callback gives in place of its `bool`, when the code must leave.
const LEAVE: u8 = 2;

/// Lowers one function of a catalog's module. Its code takes a `*mut` of the runtime's
/// [`Context`](Runtime::Context), and no frame.
#[derive(Debug)]
pub struct Lowering<'a, R: Runtime> {
    catalog: &'a Catalog<R>,
    encoding: &'a Encoding,
    exit: (ExitHandler, usize),
    links: Vec<(Func, Link)>,
    /// The limit of the stack, and what to call below it.
    too_deep: Option<(usize, Fallback, usize)>,
    /// The stack slot in which Rust functions find their arguments.
    cells: Option<clif::StackSlot>,
}

fn address<T>(of: &T) -> Word {
    Word::wide(&raw const *of as u64)
}

impl<'a, R: Runtime> Lowering<'a, R> {
    /// A lowering for a function that calls no other.
    pub fn new(catalog: &'a Catalog<R>, exit: ExitHandler, data: usize) -> Self {
        let (encoding, links) = (&catalog.variants.encoding, Vec::new());
        Self { catalog, encoding, exit: (exit, data), links, too_deep: None, cells: None }
    }

    /// Has the calls of a function go through a link.
    pub fn with_link(mut self, callee: Func, link: Link) -> Self {
        self.links.push((callee, link));
        self
    }

    /// Makes the code [linkable](Host::is_linkable). Where the native stack has grown below `stack_limit`,
    /// a call of it goes to the fallback, with `data`.
    pub fn linkable(self, stack_limit: usize, fallback: Fallback, data: usize) -> Self {
        Self { too_deep: Some((stack_limit, fallback, data)), ..self }
    }

    /// Lays values out for Rust, one after another, in at least `room` words. Gives their address.
    fn spill(&mut self, emit: &mut Emitter<'_>, values: &[Held], room: usize) -> clif::Value {
        let words = values.iter().map(|value| value.words().len()).sum();
        let (cells, mut offset) = (emit.shared_scratch(&mut self.cells, room.max(words)), 0);
        for &value in values {
            values::store(emit, value, (cells.into(), offset));
            offset += 8 * value.words().len();
        }
        cells
    }

    /// The address of a field that is in memory, as a base and an offset. An absent key has the
    /// address zero.
    fn locate(&self, emit: &mut Emitter<'_>, at: FieldPlace) -> Result<(Word, usize), Error> {
        let found = match (self.catalog.member(at.field())?, at.index()) {
            (Member::Field(Location::Field(place) | Location::Payload(place), _), _) => {
                place.locate(emit, at.held())
            }
            (Member::Element(elements), Some(index)) => {
                let [first, _] = elements.extent(emit, at.held());
                Some(locate_element(emit, first, index, elements.stride()))
            }
            (Member::Key(key), _) => {
                let find = |first, second, third, key: &R::Key| {
                    // SAFETY: they are the words of an object that the code keeps alive.
                    R::find(&*unsafe { value_of(&[first, second, third]) }, key)
                };
                let [first, second, third] = values::as_arguments(at.held());
                Some((emit.call_rust(find, [first, second, third, address(key)]), 0))
            }
            _ => None,
        };
        found.ok_or_else(|| Error::new("this field is not in memory"))
    }

    /// Changes the counts inline where the type says where they are, and otherwise calls Rust.
    fn change_counts(&self, emit: &mut Emitter<'_>, object: Held, change: i64) {
        /// Stands in for the counts of a null pointer.
        static NO_COUNTS: [AtomicU64; 2] = [const { AtomicU64::new(1 << 62) }; 2];
        // SAFETY: they are the words of a value, of which the code holds or borrows a reference.
        let retain =
            |first, second, third| unsafe { bytes::retain::<R::Value>(&[first, second, third]) };
        // SAFETY: the code gives its reference up.
        let release =
            |first, second, third| unsafe { bytes::release::<R::Value>(&[first, second, third]) };

        let mut all = emit.module().possible_tags(object.ty()).iter().filter_map(|tag| {
            Some((self.encoding.find(tag)?.object_words.start, self.catalog.variants.counts[tag]))
        });
        let shared = all.next().filter(|&first| all.all(|it| it == first));
        let Some((first, counts @ (Counts::Rcs(offsets) | Counts::OptionalRcs(offsets)))) = shared
        else {
            match change {
                1 => emit.call_rust(retain, values::as_arguments(object)),
                _ => emit.call_rust(release, values::as_arguments(object)),
            };
            return;
        };
        let strong = containers::rc_counts().0;
        let last = (change < 0 && !offsets.is_empty()).then(|| emit.cold_block());
        let changed = Vec::from_iter(offsets.iter().map(|offset| {
            let mut pointer = emit.value_as(object.words()[first + offset / 8], types::I64);
            if let Counts::OptionalRcs(_) = counts {
                let none = emit.value(address(&NO_COUNTS));
                pointer = emit.ins().select(pointer, pointer, none);
            }
            let count = emit.load(types::I64, pointer, strong);
            let count = emit.ins().iadd_imm_u(count, change);
            last.inspect(|&last| emit.branch_unless(count, last));
            (pointer, count)
        }));
        // Rust drops the whole value if any count is the last, so none changes before all are tested.
        changed.into_iter().for_each(|(pointer, count)| emit.store(count, pointer, strong));
        if let Some(last) = last {
            let done = emit.block();
            emit.ins().jump(done, &[]);
            emit.switch_to(last);
            emit.call_rust(release, values::as_arguments(object));
            emit.ins().jump(done, &[]);
            emit.switch_to(done);
        }
    }
}

/// Runs `new`. The cells hold `values` owned values and then `scalars` words, and receive the
/// object.
fn make<R: Runtime>(
    context: *mut c_void,
    declared: &Declared<R>,
    cells: *mut R::Value,
    values: usize,
    scalars: usize,
) {
    // SAFETY: only the code of `new_boxed` calls this, with such cells and its own context.
    unsafe {
        let scalars = from_raw_parts(cells.add(values).cast(), scalars);
        cells.write(declared.make(&mut *context.cast(), Cells::new(cells, values), scalars));
    }
}

/// Runs an operation. The cells hold `count` borrowed values, and receive the result.
fn operate<R: Runtime>(
    context: *mut c_void,
    function: *const (),
    cells: *mut R::Value,
    count: usize,
) {
    // SAFETY: only the code of `host_op` calls this, with such a function and cells, and its own context.
    unsafe {
        let function = transmute::<*const (), Operation<R>>(function);
        cells.write(function(&mut *context.cast(), from_raw_parts(cells, count)));
    }
}

/// Runs a callback. The cells hold `results` nulls for it to overwrite, and then `count` owned
/// values.
fn call_back<R: Runtime>(
    context: *mut c_void,
    function: *const (),
    data: u64,
    cells: *mut R::Value,
    results: usize,
    count: usize,
) -> u8 {
    // SAFETY: as for `operate`. Code that leaves reads no result.
    unsafe {
        let function = transmute::<*const (), Callback<R>>(function);
        let (arguments, results) =
            (Cells::new(cells.add(results), count), from_raw_parts_mut(cells, results));
        let Some(truth) = function(&mut *context.cast(), data, arguments, results) else {
            std::ptr::drop_in_place(results);
            return LEAVE;
        };
        truth.into()
    }
}

impl<R: Runtime> Host for Lowering<'_, R> {
    values::encoded_host_methods!();

    fn boxes_references(&self) -> bool {
        true
    }

    fn box_value(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        payload: Word,
    ) -> Result<Held, Error> {
        self.encoding.boxed(emit, tag, &[payload])
    }

    fn unbox_value(&mut self, emit: &mut Emitter<'_>, tag: Tag, value: Held) -> Word {
        values::part(emit, value, self.encoding.case(tag).parts[0])
    }

    fn outside_boxed(&self, outside: Outside) -> Result<Held, Error> {
        let constant = self.catalog.constants.get(outside.index());
        let constant = constant.ok_or_else(|| Error::new("the catalog has no such constant"))?;
        let words = self.catalog.variants.words(constant).map(Word::wide);
        Ok(Held::collect(Type::ANY, words.into_iter().take(self.encoding.word_count)))
    }

    fn new_boxed(
        &mut self,
        emit: &mut Emitter<'_>,
        layout: Layout,
        required: &[Held],
    ) -> Result<Held, Error> {
        let declared = self.catalog.declared(layout)?;
        let (values, scalars): (Vec<_>, Vec<_>) =
            required.iter().partition(|it| it.ty().repr().is_managed());
        let counts = [values.len(), scalars.len()].map(|count| Word::wide(count as u64));
        let cells = self.spill(emit, &[values, scalars].concat(), self.encoding.word_count).into();
        emit.call_rust(
            make::<R>,
            [emit.context().into(), address(declared), cells, counts[0], counts[1]],
        );
        Ok(self.encoding.load(emit, declared.class.tag.into(), (cells, 0), 0))
    }

    fn has_layout(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Held,
        layout: Layout,
    ) -> Result<Word, Error> {
        let class = &self.catalog.declared(layout)?.class;
        let mut passes = self.encoding.has_tag(emit, object, class.tag.into());
        if class.marks.is_empty() {
            return Ok(passes);
        }
        // A mark can be read only once those before it have been found.
        let failed = emit.block();
        for (place, storage, bits) in &class.marks {
            emit.branch_unless(passes, failed);
            let found = place.load(emit, object, in_memory(*storage).0.as_int());
            passes = emit.compare_with(IntCC::Equal, found, *bits).into();
        }
        emit.branch_unless(passes, failed);
        Ok(emit.join_as_truth(failed))
    }

    fn load(&mut self, emit: &mut Emitter<'_>, at: FieldPlace, ty: Type) -> Result<Held, Error> {
        let (member, module) = (self.catalog.member(at.field())?, emit.module());
        let (mut tags, mut skipped) = (module.possible_tags(module.field(at.field()).ty()), 0);
        let from = match member {
            Member::Length(elements) => {
                return Ok(Held::single(ty, elements.extent(emit, at.held())[1]));
            }
            &Member::Field(Location::Field(ref place), storage) if !ty.repr().is_managed() => {
                let stored = place.load(emit, at.held(), in_memory(storage).0);
                let stored = emit.value(stored);
                return Ok(Held::single(ty, storage::extend(emit, storage, stored)));
            }
            Member::Key(_) => {
                let (found, _) = self.locate(emit, at)?;
                let [found, null] =
                    [found, address(&*self.catalog.variants.null)].map(|it| emit.value(it));
                tags = TagSet::ALL;
                (emit.ins().select(found, found, null).into(), 0)
            }
            Member::Field(Location::Payload(_), _) => {
                skipped = self.encoding.described(tags)[0].object_words.start;
                self.locate(emit, at)?
            }
            _ => self.locate(emit, at)?,
        };
        Ok(self.encoding.load(emit, tags, from, skipped))
    }

    fn store(&mut self, emit: &mut Emitter<'_>, at: FieldPlace, value: Held) -> Result<(), Error> {
        let place = self.locate(emit, at)?;
        match self.catalog.member(at.field())? {
            &Member::Field(_, storage) if !value.ty().repr().is_managed() => {
                storage::store(emit, storage, value.word(), place);
            }
            _ => values::store(emit, value, place),
        }
        Ok(())
    }

    fn has_field(&mut self, emit: &mut Emitter<'_>, at: FieldPlace) -> Result<Word, Error> {
        let (found, _) = self.locate(emit, at)?;
        Ok(emit.compare_with(IntCC::NotEqual, found, 0).into())
    }

    fn add_field(
        &mut self,
        emit: &mut Emitter<'_>,
        at: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        let Member::Key(key) = self.catalog.member(at.field())? else {
            return Err(Error::new("only a key can be added"));
        };
        let insert = |[object, value]: &[R::Value; 2], key: &R::Key| {
            // SAFETY: the code hands the value over, and has taken the reference to the one it replaces.
            forget(R::insert(object, key, unsafe { std::ptr::read(value) }));
        };
        let cells = self.spill(emit, &[at.held(), value], 0);
        emit.call_rust(insert, [cells.into(), address(key)]);
        Ok(())
    }

    fn retain(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        self.change_counts(emit, object, 1);
        Ok(())
    }

    fn release(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        self.change_counts(emit, object, -1);
        Ok(())
    }

    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        op: HostOp,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        let helper = self.catalog.helpers.get(op.index());
        let (context, word_count) = (emit.context().into(), self.encoding.word_count);
        let number = |count: usize| Word::wide(count as u64);
        let (cells, count) =
            match *helper.ok_or_else(|| Error::new("the catalog has no such operation"))? {
                Helper::Operation(function) => {
                    let cells = self.spill(emit, arguments, word_count).into();
                    emit.call_rust(
                        operate::<R>,
                        [context, number(function as usize), cells, number(arguments.len())],
                    );
                    (cells, 1)
                }
                Helper::Callback(function) => {
                    let count = emit.module().host_op(op).results().len() - 1;
                    let nulls = vec![self.encoding.blank(Tag::NULL); count];
                    let cells = self.spill(emit, &[&nulls, &arguments[1..]].concat(), 1).into();
                    let (function, data) = (number(function as usize), arguments[0].word());
                    let sizes = [count, arguments.len() - 1].map(number);
                    let status = emit.call_rust(
                        call_back::<R>,
                        [context, function, data, cells, sizes[0], sizes[1]],
                    );

                    let must_leave = emit.compare_with(IntCC::Equal, status, LEAVE.into());
                    let next = emit.enter_cold_if(must_leave);
                    emit.leave();
                    emit.switch_to(next);
                    results.push(Held::single(Type::BOOL, status));
                    (cells, count)
                }
            };
        results.extend(
            (0..count)
                .map(|at| self.encoding.load(emit, TagSet::ALL, (cells, 8 * word_count * at), 0)),
        );
        Ok(())
    }

    fn function_identity(&self, func: Func) -> Result<u64, Error> {
        let position = self.links.iter().position(|it| it.0 == func);
        position.map(|at| at as u64).ok_or_else(|| Error::new("the callee has been given no link"))
    }

    fn is_linkable(&self) -> bool {
        self.too_deep.is_some()
    }

    fn linked_callee(
        &mut self,
        emit: &mut Emitter<'_>,
        identity: Word,
        _: Slot,
    ) -> Result<Option<(Word, Word)>, Error> {
        let link = identity.known().and_then(|at| self.links.get(at as usize));
        Ok(link.map(|(_, link)| (emit.link(link), Word::wide(0))))
    }

    fn stack_limit(&mut self, _: &mut Emitter<'_>) -> Option<Word> {
        self.too_deep.map(|(limit, ..)| Word::wide(limit as u64))
    }

    fn too_deep(&mut self, emit: &mut Emitter<'_>) -> Result<Word, Error> {
        let (_, fallback, data) = self.too_deep.expect("only linkable code has a limit");
        let arguments =
            [emit.context().into(), Word::wide(0), emit.transfer().into(), Word::wide(data as u64)];
        Ok(emit.call(Word::wide(fallback as usize as u64), &arguments, [types::I32])[0].into())
    }

    fn exit(
        &mut self,
        emit: &mut Emitter<'_>,
        id: clif::Value,
        cells: clif::Value,
    ) -> Result<Word, Error> {
        let exit = |handler: *const (), context, data, id, cells| {
            // SAFETY: this is the handler that was given, and the shared exit code passes its own id and cells.
            unsafe { transmute::<*const (), ExitHandler>(handler)(context, data, id, cells) }
        };
        let [handler, data] = [self.exit.0 as usize, self.exit.1].map(|it| Word::wide(it as u64));
        emit.call_rust(exit, [handler, emit.context().into(), data, id.into(), cells.into()]);
        Ok(Status::Exited.into())
    }
}
