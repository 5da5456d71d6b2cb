//! What a schema has learnt, as plain data, and how Rust reads and writes values by it.
//!
//! In machine code an `any` is the words of the runtime's `Value`. A `ref` is a pointer with the index of
//! its tag in the top byte, because the object itself does not tell which variant points to it.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;

use std::panic::{AssertUnwindSafe, catch_unwind};

use unheap::interp::Datum;
use unheap::ir::{
    Assumption, Field, FieldRole, Global, HostOp, Layout, Module, Repr, SideTable, Storage, Tag,
    Type,
};

use super::Vm;
use super::weak::WeakAccess;
use crate::Error;
use crate::measure::bytes::{self, Words, extract, insert, read_bits, read_words, write_bits};
use crate::measure::encoding::Encoding;
use crate::measure::sequence::Sequence;
use crate::storage::in_memory;

/// Where the index of its tag starts in a `ref`.
pub(super) const CODE_SHIFT: u32 = 56;
pub(super) const ADDRESS_MASK: u64 = (1 << CODE_SHIFT) - 1;

pub(super) type Panic = Box<dyn Any + Send>;

/// Takes a `Run` and the words of the arguments, and gives a [`Status`](crate::Status). That is
/// `Exited` if the run is to be aborted.
pub(super) type Thunk = unsafe extern "C" fn(*mut (), *mut u64) -> u32;

/// How Rust keeps a value in a field, a slot or an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Value,
    Scalar(Storage),
    Pointer { layout: Layout, tag: Tag, is_nullable: bool },
}

impl Form {
    pub(super) fn ty(self, module: &Module) -> Type {
        match self {
            Form::Value => Type::ANY,
            Form::Scalar(storage) => storage.repr().into(),
            Form::Pointer { layout, is_nullable: false, .. } => module.layout_type(layout),
            Form::Pointer { layout, .. } => module.layout_type(layout).or_null(),
        }
    }
}

/// The offset of a field from the address in its object's pointer, or of a global from the address
/// of the `Vm`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) offset: usize,
    pub(super) form: Form,
}

#[derive(Debug)]
pub(super) struct Callable {
    pub(super) thunk: Thunk,
    /// The parameters that take one argument each.
    pub(super) params: Vec<Form>,
    /// The parameter that takes all further arguments: its position among the others, and their form.
    pub(super) rest: Option<(usize, Form)>,
    pub(super) result: Option<Form>,
    pub(super) throws: bool,
}

/// Where a thunk finds the arguments of one call, in bytes from the start of its words.
pub(super) struct Arguments {
    pub(super) places: Vec<Place>,
    /// For a parameter that takes the remaining arguments as a slice: the offset of its pointer and
    /// length, the offset of the first such argument, and their number.
    pub(super) rest: Option<[usize; 3]>,
    pub(super) word_count: usize,
}

/// The objects that one variant points to.
#[derive(Debug)]
pub(super) struct Class {
    pub(super) object_offset: usize,
    /// In the order of the constructor's parameters.
    pub(super) members: Vec<Field>,
    /// The array part, with its offsets counted as those of fields.
    pub(super) elements: Option<(Sequence, Form)>,
    pub(super) constructor: Option<Callable>,
}

impl Class {
    /// The constructor's arguments, from those of `new`. A mutable field gets the `zero` of its type.
    pub(super) fn arguments<T: Copy>(
        &self,
        module: &Module,
        given: &[T],
        zero: impl Fn(Type) -> T,
    ) -> Vec<T> {
        let takes_elements = self.constructor.as_ref().is_some_and(|it| it.rest.is_some());
        let mut given = given.iter().copied();
        let mut arguments = Vec::new();
        for field in self.members.iter().map(|&field| module.field(field)) {
            let argument = if field.is_required() { given.next() } else { Some(zero(field.ty())) };
            arguments
                .extend(argument.filter(|_| !takes_elements || field.role() != FieldRole::Length));
        }
        arguments.extend(given);
        arguments
    }
}

pub(super) struct Description {
    pub(super) encoding: Encoding,
    /// By the index of a tag.
    classes: Vec<Option<Class>>,
    pub(super) fields: SideTable<Field, Option<Place>>,
    pub(super) weak_fields: HashMap<Field, (Place, WeakAccess)>,
    pub(super) globals: HashMap<Global, Place>,
    /// The offset of each one's `bool` in the `Vm`.
    pub(super) assumptions: HashMap<Assumption, usize>,
    pub(super) operations: HashMap<HostOp, Callable>,
    /// Clones the `Value` with these words, and forgets the clone.
    clone_value: unsafe fn(&Words),
    drop_value: unsafe fn(&Words),
    /// The memory of [`release`](Self::release)'s work list.
    unreleased: Cell<Vec<Words>>,
}

impl std::fmt::Debug for Description {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Description")
            .field("encoding", &self.encoding)
            .finish_non_exhaustive()
    }
}

impl Description {
    pub(super) fn of<V: Vm>(null: &V::Value) -> Result<Self, Error> {
        Ok(Self {
            encoding: Encoding::new(null)?,
            classes: Vec::new(),
            fields: SideTable::new(),
            weak_fields: HashMap::new(),
            globals: HashMap::new(),
            assumptions: HashMap::new(),
            operations: HashMap::new(),
            clone_value: bytes::retain::<V::Value>,
            drop_value: bytes::release::<V::Value>,
            unreleased: Cell::default(),
        })
    }

    /// The size of a `Value`, and so of a slot.
    pub(super) fn value_bytes(&self) -> usize {
        8 * self.encoding.word_count
    }

    /// The words in which machine code passes values of these types.
    pub(super) fn word_count(&self, types: &[Type]) -> usize {
        types
            .iter()
            .map(|ty| if ty.repr() == Repr::Any { self.encoding.word_count } else { 1 })
            .sum()
    }

    pub(super) fn size_of(&self, form: Form) -> usize {
        match form {
            Form::Value => self.value_bytes(),
            Form::Scalar(storage) => in_memory(storage).0.bytes() as usize,
            Form::Pointer { .. } => 8,
        }
    }

    /// Lays out a call with `count` arguments. Each parameter starts a word.
    pub(super) fn arrange(&self, callable: &Callable, count: usize) -> Arguments {
        let (mut places, mut end, mut header) = (Vec::with_capacity(count), 0, 0);
        for position in 0..=callable.params.len() {
            if callable.rest.is_some_and(|rest| rest.0 == position) {
                (header, end) = (end, end + 16);
            }
            if let Some(&form) = callable.params.get(position) {
                places.push(Place { offset: end, form });
                end += self.size_of(form).next_multiple_of(8);
            }
        }
        let rest = callable.rest.map(|(_, form)| {
            let (first, count, stride) = (end, count - places.len(), self.size_of(form));
            places.extend((0..count).map(|index| Place { offset: first + index * stride, form }));
            end += count * stride;
            [header, first, count]
        });
        Arguments { places, rest, word_count: end.div_ceil(8).max(self.encoding.word_count) }
    }

    pub(super) fn add_class(&mut self, tag: Tag, class: Class) {
        self.classes.resize_with(self.classes.len().max(tag.index() + 1), || None);
        self.classes[tag.index()] = Some(class);
    }

    pub(super) fn find_class(&self, tag: Tag) -> Option<&Class> {
        self.classes.get(tag.index())?.as_ref()
    }

    pub(super) fn class_mut(&mut self, tag: Tag) -> &mut Class {
        self.classes[tag.index()].as_mut().expect("the tag is that of a described object")
    }

    pub(super) fn null_words(&self) -> Words {
        self.encoding.encode(Datum::NULL)
    }

    /// A value from its words in machine code.
    pub(super) fn decode(&self, repr: Repr, words: &[u64]) -> Datum {
        match (repr, words[0]) {
            (Repr::Any, _) => {
                let (mut value, count) = (Words::default(), self.encoding.word_count);
                value[..count].copy_from_slice(&words[..count]);
                self.encoding.decode(&value)
            }
            (Repr::Ref, word) => {
                Datum::object(Tag::from_index((word >> CODE_SHIFT) as usize), word & ADDRESS_MASK)
            }
            (_, bits) => Datum::from_bits(repr, bits),
        }
    }

    /// Appends the words that a value has in machine code.
    pub(super) fn encode(&self, value: Datum, words: &mut Vec<u64>) {
        match value.repr() {
            Repr::Any => words.extend(&self.encoding.encode(value)[..self.encoding.word_count]),
            Repr::Ref => words.push(ref_word(value)),
            _ => words.push(value.bits()),
        }
    }

    /// Changes no count.
    ///
    /// # Safety
    /// There is something of this form at the address.
    pub(super) unsafe fn read(&self, form: Form, address: *const u8) -> Datum {
        // SAFETY: the caller's promise.
        unsafe {
            match form {
                Form::Scalar(storage) => {
                    Datum::from_bits(storage.repr(), read_bits(storage, address)).stored(storage)
                }
                Form::Pointer { tag, .. } => match address.cast::<u64>().read() {
                    0 => Datum::NULL,
                    object => Datum::object(tag, object),
                },
                Form::Value => self.encoding.decode(&read_words(address, self.encoding.word_count)),
            }
        }
    }

    /// Changes no count, and drops nothing.
    ///
    /// # Safety
    /// There is room for something of this form at the address, and the value fits it.
    pub(super) unsafe fn write(&self, form: Form, address: *mut u8, value: Datum) {
        // SAFETY: the caller's promise.
        unsafe {
            match form {
                Form::Scalar(storage) => write_bits(storage, address, value.bits()),
                Form::Pointer { .. } => address.cast::<u64>().write(value.bits()),
                Form::Value => {
                    let words = self.encoding.encode(value);
                    address.cast::<u64>().copy_from(words.as_ptr(), self.encoding.word_count)
                }
            }
        }
    }

    /// # Safety
    /// These are the words of a live value.
    pub(super) unsafe fn retain(&self, value: &Words) {
        // SAFETY: the caller's promise.
        unsafe { (self.clone_value)(value) }
    }

    /// Gives up a reference. Before an object is freed, this retains what its described fields hold, so
    /// Rust's `drop` frees one object at a time and a long list needs no stack. If a `drop` panics, the
    /// others still run, and this gives the first panic.
    ///
    /// # Safety
    /// These are the words of a value that the caller owns.
    pub(super) unsafe fn release(&self, value: Words) -> Result<(), Panic> {
        let (mut unreleased, mut next, mut outcome) = (self.unreleased.take(), Some(value), Ok(()));
        while let Some(value) = next.take().or_else(|| unreleased.pop()) {
            // SAFETY: the value is alive until `drop_value`.
            let dropped = unsafe {
                if let Some((class, object)) = self.counted_object(&value, |count| count == 1) {
                    self.retain_contents(class, object, &mut unreleased);
                }
                catch_unwind(AssertUnwindSafe(|| (self.drop_value)(&value)))
            };
            outcome = outcome.and(dropped);
        }
        self.unreleased.set(unreleased);
        outcome
    }

    /// The class and the address of a value's object, if it has described fields and a count that `fits`.
    ///
    /// # Safety
    /// These are the words of a live value.
    #[inline]
    unsafe fn counted_object(
        &self,
        value: &Words,
        fits: impl Fn(u64) -> bool,
    ) -> Option<(&Class, *const u8)> {
        let tag = self.encoding.tag_of(value);
        let (class, case) = (self.find_class(tag)?, self.encoding.case(tag));
        let object = value[case.parts[0].offset / 8] as *const u8;
        // SAFETY: the object is alive, and has its count there.
        let count = unsafe { object.add(case.count_offset?).cast::<u64>().read() };
        fits(count).then_some((class, object))
    }

    /// Retains and appends the counted objects that an object holds, last first.
    ///
    /// # Safety
    /// `object` is the address in a pointer to a live object of this class.
    unsafe fn retain_contents(&self, class: &Class, object: *const u8, retained: &mut Vec<Words>) {
        // SAFETY: the object has the places that were measured, and keeps what they hold alive.
        unsafe {
            let mut keep = |form, address: *const u8| {
                let held = match form {
                    Form::Scalar(_) => return,
                    Form::Value => read_words(address, self.encoding.word_count),
                    Form::Pointer { .. } => self.encoding.encode(self.read(form, address)),
                };
                if self.counted_object(&held, |_| true).is_some() {
                    self.retain(&held);
                    retained.push(held);
                }
            };
            if let Some((sequence, form @ (Form::Value | Form::Pointer { .. }))) = class.elements {
                let (first, length) = sequence.extent(object);
                (0..length).rev().for_each(|at| keep(form, first.add(at * self.size_of(form))));
            }
            for place in class.members.iter().rev().filter_map(|&field| self.fields[field]) {
                keep(place.form, object.add(place.offset));
            }
        }
    }
}

/// The word of a `ref` in machine code.
pub(super) fn ref_word(object: Datum) -> u64 {
    object.bits() | (object.tag().index() as u64) << CODE_SHIFT
}

impl Encoding {
    /// A `Value` as an `any`.
    pub(super) fn decode(&self, words: &Words) -> Datum {
        let tag = self.tag_of(words);
        let case = self.case(tag);
        let mut payload = if case.is_raw { *words } else { Words::default() };
        for (word, part) in payload.iter_mut().zip(&case.parts) {
            *word = extract(words, part.offset, part.size);
        }
        Datum::wide(tag, payload)
    }

    /// The `Value` that an `any` or a `ref` is.
    pub(super) fn encode(&self, value: Datum) -> Words {
        let case = self.case(value.tag());
        let mut words = if case.is_raw { value.words() } else { case.blank() };
        for (part, bits) in case.parts.iter().zip(value.words()) {
            insert(&mut words, part.offset, part.size, bits);
        }
        words
    }
}
