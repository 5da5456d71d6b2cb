//! What a schema has learnt, as plain data, and how Rust reads and writes values by it.
//!
//! In machine code an `any` is the words of the runtime's `Value`. A `ref` is a pointer with the code of
//! its tag in the top byte, because the object itself does not tell which variant points to it.

use std::cell::Cell;
use std::collections::HashMap;
use std::mem::{ManuallyDrop, forget};

use unheap::interp::Datum;
use unheap::ir::{
    Assumption, Field, Global, HostOp, Layout, Module, Repr, SideTable, Storage, Tag, Type,
};

use super::Vm;
use crate::storage::in_memory;

/// The words of a `Value`: its discriminant, and then its payload.
pub(super) const VALUE_WORDS: usize = 2;
/// Where the code of its tag starts in a `ref`.
pub(super) const CODE_SHIFT: u32 = 56;
pub(super) const ADDRESS_MASK: u64 = (1 << CODE_SHIFT) - 1;

pub(super) type Words = [u64; VALUE_WORDS];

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

    pub(super) fn word_count(self) -> usize {
        if self == Form::Value { VALUE_WORDS } else { 1 }
    }
}

/// A field, counted from the address in its object's pointer, or a global, from that of the `Vm`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) offset: usize,
    pub(super) form: Form,
}

/// An array part. The offsets are counted as those of fields.
#[derive(Clone, Copy, Debug)]
pub(super) struct Elements {
    /// The offsets of the pointer to the first element, and of their number.
    pub(super) pointer: usize,
    pub(super) length: usize,
    pub(super) stride: usize,
    pub(super) form: Form,
}

impl Elements {
    /// The address of the first element, and their number.
    ///
    /// # Safety
    /// `object` is the address in a pointer to a live object with this array part.
    pub(super) unsafe fn extent(self, object: *const u8) -> (*mut u8, usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let first = object.add(self.pointer).cast::<*mut u8>().read();
            (first, object.add(self.length).cast::<usize>().read())
        }
    }
}

#[derive(Debug)]
pub(super) struct Callable {
    pub(super) thunk: Thunk,
    pub(super) params: Vec<Form>,
    pub(super) result: Option<Form>,
    pub(super) throws: bool,
}

impl Callable {
    /// The room that its thunk needs.
    pub(super) fn word_count(&self) -> usize {
        self.params.iter().map(|form| form.word_count()).sum::<usize>().max(VALUE_WORDS)
    }
}

/// The objects that one variant points to.
#[derive(Debug)]
pub(super) struct Class {
    pub(super) object_offset: usize,
    pub(super) count_offset: Option<usize>,
    /// In the order of the constructor's parameters.
    pub(super) members: Vec<Field>,
    pub(super) elements: Option<Elements>,
    pub(super) constructor: Option<Callable>,
}

#[derive(Debug)]
pub(super) struct Variant {
    /// Its discriminant.
    pub(super) code: u8,
    pub(super) payload: Option<Repr>,
    pub(super) class: Option<Class>,
}

pub(super) struct Description {
    /// By the index of a tag.
    variants: Vec<Option<Variant>>,
    tags_by_code: [Option<Tag>; 256],
    pub(super) fields: SideTable<Field, Option<Place>>,
    pub(super) globals: HashMap<Global, Place>,
    /// The offset of each one's `bool` in the `Vm`.
    pub(super) assumptions: HashMap<Assumption, usize>,
    pub(super) operations: HashMap<HostOp, Callable>,
    /// Clones the `Value` with these words, and forgets the clone.
    clone_value: unsafe fn(&Words),
    drop_value: unsafe fn(&Words),
    /// The memory of [`release`](Self::release)'s work list.
    unreleased: Cell<Vec<Datum>>,
}

impl std::fmt::Debug for Description {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Description")
            .field("variants", &self.variants)
            .finish_non_exhaustive()
    }
}

/// The `Value` with these words, which owns nothing.
///
/// # Safety
/// They are the words of a `V::Value`.
pub(super) unsafe fn value_of<V: Vm>(words: &Words) -> ManuallyDrop<V::Value> {
    // SAFETY: the caller's promise.
    unsafe { words.as_ptr().cast::<ManuallyDrop<V::Value>>().read() }
}

impl Description {
    pub(super) fn of<V: Vm>() -> Self {
        Self {
            variants: Vec::new(),
            tags_by_code: [None; 256],
            fields: SideTable::new(),
            globals: HashMap::new(),
            assumptions: HashMap::new(),
            operations: HashMap::new(),
            // SAFETY: these are called only on the words of a live value.
            clone_value: |words| forget(V::Value::clone(&*unsafe { value_of::<V>(words) })),
            // SAFETY: as above, and the caller gives it up.
            drop_value: |words| drop(ManuallyDrop::into_inner(unsafe { value_of::<V>(words) })),
            unreleased: Cell::default(),
        }
    }

    pub(super) fn add_variant(&mut self, tag: Tag, variant: Variant) {
        self.tags_by_code[usize::from(variant.code)] = Some(tag);
        self.variants.resize_with(self.variants.len().max(tag.index() + 1), || None);
        self.variants[tag.index()] = Some(variant);
    }

    pub(super) fn variant(&self, tag: Tag) -> Option<&Variant> {
        self.variants.get(tag.index())?.as_ref()
    }

    pub(super) fn tag_of(&self, code: u8) -> Option<Tag> {
        self.tags_by_code[usize::from(code)]
    }

    /// A tag that no variant stands for, such as `object`, gets a code that no value has.
    pub(super) fn code_of(&self, tag: Tag) -> u32 {
        self.variant(tag).map_or(256 + tag.index() as u32, |variant| variant.code.into())
    }

    pub(super) fn find_class(&self, tag: Tag) -> Option<&Class> {
        self.variant(tag)?.class.as_ref()
    }

    pub(super) fn class(&self, tag: Tag) -> &Class {
        self.find_class(tag).expect("the tag is that of a described object")
    }

    pub(super) fn class_mut(&mut self, tag: Tag) -> &mut Class {
        let class = self.variants[tag.index()].as_mut().and_then(|variant| variant.class.as_mut());
        class.expect("the tag is that of a described object")
    }

    pub(super) fn null_words(&self) -> Words {
        self.value_words(Datum::NULL)
    }

    /// The `Value` that an `any` or a `ref` is.
    pub(super) fn value_words(&self, value: Datum) -> Words {
        [self.code_of(value.tag()).into(), value.bits()]
    }

    /// The word of a `ref` in machine code.
    pub(super) fn ref_word(&self, object: Datum) -> u64 {
        match object.bits() {
            0 => 0,
            address => address | u64::from(self.code_of(object.tag())) << CODE_SHIFT,
        }
    }

    fn described_tag(&self, code: u64) -> Tag {
        self.tag_of(code as u8).expect("the schema describes every variant")
    }

    /// A value from its words in machine code.
    pub(super) fn decode(&self, repr: Repr, words: &[u64]) -> Datum {
        match (repr, words[0]) {
            // SAFETY: the words of an `any` are a `Value`.
            (Repr::Any, _) => unsafe {
                self.read(Form::Value, words[..VALUE_WORDS].as_ptr().cast())
            },
            (Repr::Ref, 0) => Datum::NULL,
            (Repr::Ref, word) => {
                Datum::object(self.described_tag(word >> CODE_SHIFT), word & ADDRESS_MASK)
            }
            (_, bits) => Datum::from_bits(repr, bits),
        }
    }

    /// Appends the words that a value has in machine code.
    pub(super) fn encode(&self, value: Datum, words: &mut Vec<u64>) {
        match value.repr() {
            Repr::Any => words.extend(self.value_words(value)),
            Repr::Ref => words.push(self.ref_word(value)),
            _ => words.push(value.bits()),
        }
    }

    /// Reads no byte of padding, and changes no count.
    ///
    /// # Safety
    /// There is something of this form at the address.
    pub(super) unsafe fn read(&self, form: Form, address: *const u8) -> Datum {
        // SAFETY: the caller's promise. A payload follows the word of the discriminant.
        unsafe {
            match form {
                Form::Scalar(storage) => {
                    Datum::from_bits(storage.repr(), read_bits(storage, address)).stored(storage)
                }
                Form::Pointer { tag, .. } => match address.cast::<u64>().read() {
                    0 => Datum::NULL,
                    object => Datum::object(tag, object),
                },
                Form::Value => {
                    let tag = self.described_tag(address.read().into());
                    let payload = self.variant(tag).and_then(|variant| variant.payload);
                    let bits = |repr| read_bits(Storage::Full(repr), address.add(8));
                    Datum::any(tag, payload.map_or(0, bits))
                }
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
                Form::Value => address.cast::<Words>().write(self.value_words(value)),
            }
        }
    }

    /// # Safety
    /// The value is an `any` or a `ref`, and its object, if it has one, is alive.
    pub(super) unsafe fn retain(&self, value: Datum) {
        // SAFETY: the caller's promise.
        unsafe { (self.clone_value)(&self.value_words(value)) }
    }

    /// Gives up a reference. Before an object is freed, this retains what its described fields hold, so
    /// Rust's `drop` frees one object at a time and a long list needs no stack.
    ///
    /// # Safety
    /// The value is an `any` or a `ref`, and the caller holds a reference to its object, if it has one.
    pub(super) unsafe fn release(&self, value: Datum) {
        let (mut unreleased, mut next) = (self.unreleased.take(), Some(value));
        while let Some(value) = next.take().or_else(|| unreleased.pop()) {
            let address = value.bits() as *const u8;
            // SAFETY: the object is alive until `drop_value`, and has the places that were measured.
            unsafe {
                let is_last = |offset| address.add(offset).cast::<u64>().read() == 1;
                let dying = self.find_class(value.tag());
                let dying = dying.filter(|class| class.count_offset.is_some_and(is_last));
                if let Some(class) = dying {
                    self.retain_contents(class, address, &mut unreleased);
                }
                (self.drop_value)(&self.value_words(value));
            }
        }
        self.unreleased.set(unreleased);
    }

    /// Retains and appends the counted objects that an object holds, last first.
    ///
    /// # Safety
    /// `object` is the address in a pointer to a live object of this class.
    unsafe fn retain_contents(&self, class: &Class, object: *const u8, retained: &mut Vec<Datum>) {
        // SAFETY: the object has the places that were measured, and keeps what they hold alive.
        unsafe {
            let mut keep = |form, address: *const u8| {
                let held = self.read(form, address);
                if self.find_class(held.tag()).is_some_and(|it| it.count_offset.is_some()) {
                    self.retain(held);
                    retained.push(held);
                }
            };
            if let Some(array) = class.elements.filter(|it| !matches!(it.form, Form::Scalar(_))) {
                let (first, length) = array.extent(object);
                (0..length).rev().for_each(|at| keep(array.form, first.add(at * array.stride)));
            }
            for place in class.members.iter().rev().filter_map(|&field| self.fields[field]) {
                keep(place.form, object.add(place.offset));
            }
        }
    }
}

/// # Safety
/// The address has as many readable bytes as the storage takes.
pub(super) unsafe fn read_bits(storage: Storage, address: *const u8) -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: the caller's promise.
    unsafe { address.copy_to(bytes.as_mut_ptr(), in_memory(storage).0.bytes() as usize) };
    u64::from_le_bytes(bytes)
}

/// # Safety
/// The address has as many writable bytes as the storage takes.
pub(super) unsafe fn write_bits(storage: Storage, address: *mut u8, bits: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        address.copy_from(bits.to_le_bytes().as_ptr(), in_memory(storage).0.bytes() as usize)
    };
}
