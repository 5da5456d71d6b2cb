//! Koto's values as tags, and the places of what they keep private.

use std::mem::offset_of;

use koto_bytecode::{Chunk, FunctionFlags};
use koto_geometry::{Vec2, Vec3};
use koto_runtime::{KFunction, core_lib::koto::Unimplemented, hook, prelude::*};
use unheap::ir::{Repr, Storage, Tag, TagSet};
use unheap_cranelift::catalog::{Counts, Elements, Place, variant, variants};
use unheap_jit::registers::Numbers;

variants! {
    /// # Safety
    /// The layout is the one that [`is_as_expected`] checks.
    pub unsafe fn measure(KValue::Null) -> Variants<KValue> {
        BOOL = scalar("boolean", variant!(KValue::Bool), Repr::Bool);
        INT = scalar("int", variant!(KValue::Number, KNumber::I64), Repr::I64);
        FLOAT = scalar("float", variant!(KValue::Number, KNumber::F64), Repr::F64);
        TEMPORARY = scalar("temporary_tuple", variant!(KValue::TemporaryTuple), Repr::I32);
        /// A range with two bounds that fit 32 bits.
        RANGE = forms("range", variant!(KValue::Range), [(0..1).into()], Counts::NONE);
        WIDE_RANGE = object("wide_range", variant!(KValue::Range), (0..).into(), Counts::Calls);
        LIST = object("list", variant!(KValue::List), KList::default(), Counts::RC);
        /// A whole tuple, or a slice with bounds that fit 16 bits.
        TUPLE = forms("tuple", variant!(KValue::Tuple), whole_and_slice(), Counts::RC);
        LONG_SLICE = object("long_slice", variant!(KValue::Tuple), KTuple::default(), Counts::RC);
        MAP = object("map", variant!(KValue::Map), KMap::new(), TWO_POINTERS);
        STRING = object("string", variant!(KValue::Str), "".into(), Counts::RC);
        FUNCTION = object("function", variant!(KValue::Function), function(), TWO_POINTERS);
        NATIVE = object("native", variant!(KValue::NativeFunction), native(), Counts::RC);
        ITERATOR = object("iterator", variant!(KValue::Iterator), empty_iterator(), Counts::RC);
        OBJECT = object("foreign", variant!(KValue::Object), Unimplemented.into(), Counts::RC);
    }
}

/// A map has its entries and any metamap, and a function any context and its chunk.
const TWO_POINTERS: Counts = Counts::OptionalRcs(&[0, 8]);
pub const NULL: Tag = Tag::NULL;
pub const NUMBERS: Numbers = Numbers::new(INT, FLOAT);
pub const WORD: Storage = Storage::Full(Repr::I64);
/// The offsets in a [`RANGE`] of its start, its end and whether it is inclusive. Its form comes first.
pub const RANGE_FIELDS: [usize; 3] = [4, 8, 1];
pub const COMPONENTS: [&str; 3] = ["x", "y", "z"];

pub fn tags<const N: usize>(tags: [Tag; N]) -> TagSet {
    tags.into_iter().collect()
}

pub fn list_elements(list: &Place) -> Elements {
    Elements::of::<ValueVec>(&list.in_rc().in_ref_cell())
}

pub fn tuple_elements() -> Elements {
    let whole = Elements::of::<Vec<KValue>>(&Place::at(0).in_rc());
    whole.sliced(Place::at(12), [8, 10].map(Place::at), Storage::U16)
}

fn whole_and_slice() -> [KTuple; 2] {
    let whole = KTuple::from(vec![KValue::Null; 4]);
    [whole.clone(), whole.make_sub_tuple(1..3).expect("it is within the bounds")]
}

fn function() -> KFunction {
    let flags = FunctionFlags::new(false, false, false, false);
    KFunction::new(Chunk::default().into(), 0, 0, 0, flags, None)
}

fn native() -> KNativeFunction {
    KNativeFunction::new(|_| Ok(KValue::Null))
}

pub fn address(function: &KValue) -> Option<usize> {
    let KValue::NativeFunction(native) = function else { return None };
    Some((&raw const *native.function).addr())
}

/// How many values an iterable has left, if it knows.
pub fn length(iterable: &KValue) -> Option<usize> {
    match iterable {
        KValue::List(list) => Some(list.len()),
        KValue::Tuple(tuple) => Some(tuple.len()),
        KValue::Range(range) => range.size(),
        KValue::Iterator(iterator) => iterator.size_hint().1,
        _ => None,
    }
}

/// A vector of two or three zeros.
pub fn vector(size: usize) -> KValue {
    if size == 2 { Vec2::new(0.0, 0.0).into() } else { Vec3::from(0.0).into() }
}

pub fn empty_iterator() -> KIterator {
    KIterator::with_list(KList::default())
}

/// Whether the private fields lie at the offsets that this crate uses. Rust promises none of them.
pub fn is_as_expected() -> bool {
    let (range, map) = (KValue::from(KRange::from(5..=6)), KMap::new());
    let read = |value: &KValue, offset, storage| {
        // SAFETY: each offset lies within the value, whatever the order of the fields.
        unsafe { Place::at(offset).read(value, storage) }
    };
    let entries = hook::weak(&map).as_ptr().addr() as u64;
    RANGE_FIELDS.map(|at| read(&range, at, Storage::U8)) == [5, 6, 1]
        && read(&map.into(), 0, WORD) + 16 == entries
        && offset_of!(KFunction, context) == 0
        && whole_and_slice().map(|it| read(&it.into(), 12, Storage::U8)) == [1, 0]
        && read(&whole_and_slice()[1].clone().into(), 8, Storage::Full(Repr::I32)) == 0x3_0001
}
