//! How a `KValue` lies in its three words. Rust promises none of this, so [`check`] measures it.

use std::mem::ManuallyDrop;

use koto_runtime::hook::{NonLocals, RegisterSlice};
use koto_runtime::prelude::*;
use unheap::ir::{Repr, Tag, TagSet};

pub type Words = [u64; 3];

/// A tag stands for the values whose last byte is `code`. Where two share a code, a second byte tells
/// them apart: `test` is its offset, a value, and whether it has that value.
pub struct Variant {
    pub tag: Tag,
    pub name: &'static str,
    pub payload: Repr,
    pub code: u8,
    pub test: Option<(usize, u8, bool)>,
}

macro_rules! variants {
    ($($tag:ident = $index:literal: $name:literal, $payload:ident, $code:literal, $test:expr;)*) => {
        $(pub const $tag: Tag = Tag::from_index($index);)*
        pub const VARIANTS: &[Variant] =
            &[$(Variant { tag: $tag, name: $name, payload: Repr::$payload, code: $code, test: $test }),*];
    };
}

variants! {
    NULL = 0: "null", Ref, 1, None;
    BOOL = 2: "boolean", Bool, 2, None;
    INT = 3: "int", I64, 3, Some((0, 1, true));
    FLOAT = 4: "float", F64, 3, Some((0, 1, false));
    TEMPORARY = 5: "temporary_tuple", I32, 13, None;
    RANGE = 6: "range", Ref, 4, Some((0, SMALL_RANGE, true));
    WIDE_RANGE = 7: "wide_range", Ref, 4, Some((0, SMALL_RANGE, false));
    LIST = 8: "list", Ref, 5, None;
    TUPLE = 9: "tuple", Ref, 6, Some((FORM, 2, false));
    LONG_SLICE = 10: "long_slice", Ref, 6, Some((FORM, 2, true));
    MAP = 11: "map", Ref, 7, None;
    STRING = 12: "string", Ref, 8, None;
    FUNCTION = 13: "function", Ref, 0, None;
    NATIVE = 14: "native", Ref, 10, None;
    ITERATOR = 15: "iterator", Ref, 11, None;
    OBJECT = 16: "foreign", Ref, 12, None;
}

/// The first byte of a range whose bounds fit 32 bits, and the offsets of its fields.
pub const SMALL_RANGE: u8 = 3;
pub const RANGE_FIELDS: [usize; 3] = [4, 8, 1];
/// This byte of a tuple or a string is 0 for a slice, whose bounds are the 16-bit numbers before it.
pub const FORM: usize = 12;
/// From the address in an `Rc`: its weak count, what it holds, and what a `RefCell` there holds.
pub const WEAK_COUNT: usize = 8;
pub const CONTENTS: usize = 16;
pub const CELL_CONTENTS: usize = 24;
/// From the address of a tuple: the address of its elements, and their number.
pub const TUPLE_ELEMENTS: [usize; 2] = [24, 32];
/// A list has up to four elements inline, and then its capacity is its length.
pub const LIST_INLINE: u64 = 4;
pub const LIST_CAPACITY: usize = 120;
pub const LIST_ELEMENTS: [usize; 2] = [24, 32];

pub fn tags<const N: usize>(tags: [Tag; N]) -> TagSet {
    tags.into_iter().collect()
}

/// Some of the bits may be padding.
fn raw_words(value: &KValue) -> Words {
    const { assert!(size_of::<KValue>() == size_of::<Words>()) };
    // SAFETY: the sizes are the same.
    unsafe { (&raw const *value).cast::<Words>().read_volatile() }
}

pub fn tag_of(value: &KValue) -> Tag {
    let words = raw_words(value);
    let byte = |at: usize| (words[at / 8] >> (at % 8 * 8)) as u8;
    let passes = |(at, value, is_equal)| (byte(at) == value) == is_equal;
    let variant = VARIANTS.iter().find(|it| it.code == byte(23) && it.test.is_none_or(passes));
    variant.map_or(Tag::OBJECT, |variant| variant.tag)
}

/// The words of a value that starts with a pointer, without their padding.
pub fn words(value: &KValue) -> Words {
    let [first, second, third] = raw_words(value);
    let masks = match value {
        KValue::Function(_) => return [first, second, third],
        KValue::List(_) => 0,
        KValue::Tuple(_) | KValue::Str(_) if (second >> 32) as u8 != 0 => 0xff << 32,
        KValue::Tuple(_) | KValue::Str(_) => (1 << 40) - 1,
        _ => u64::MAX,
    };
    [first, second & masks, third & 0xff << 56]
}

/// The value with these words, which owns nothing.
///
/// # Safety
/// They are those of a live value.
pub unsafe fn lent(words: Words) -> ManuallyDrop<KValue> {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute(words) }
}

/// The pointers that make up a scope.
pub fn scope_words(scope: &Option<NonLocals>) -> Words {
    // SAFETY: a scope is three pointers.
    scope.as_ref().map_or([0; 3], |scope| unsafe { std::mem::transmute_copy(scope) })
}

/// Whether this build lays Koto's values out as the constants here say.
pub fn check() -> bool {
    let items = [KValue::Null, KValue::Null, true.into(), 7.into(), 0.5.into(), KValue::Null];
    let (long, short) = (KList::from_slice(&items), KList::from_slice(&items[..3]));
    let (tuple, text) = (KTuple::from(&items), KString::from("text"));
    let (slice, part) = (tuple.make_sub_tuple(1..3).into(), text.with_bounds(1..3).into());
    let temporary = KValue::TemporaryTuple(RegisterSlice { start: 5, count: 6 });
    let (range, map) = (KRange::from(5..=6).into(), KMap::new());
    let samples = [long.clone().into(), short.into(), tuple.clone().into(), map.clone().into()];
    let others = [&slice, &part, &temporary, &range, &KRange::from(1..).into()];
    let expected = [
        NULL, BOOL, INT, FLOAT, NULL, LIST, LIST, TUPLE, MAP, TUPLE, STRING, TEMPORARY, RANGE,
        WIDE_RANGE,
    ];
    if !items[1..].iter().chain(&samples).chain(others).map(tag_of).eq(expected) {
        return false;
    }
    // SAFETY: each offset lies within its object, whatever the order of the fields.
    let field = |sample: usize, at| unsafe {
        *((words(&samples[sample])[0] as usize + at) as *const usize)
    };
    let (_weak, _borrow) = (koto_runtime::hook::weak(&map), map.data());
    LIST_ELEMENTS.map(|at| field(0, at)) == [long.data().as_ptr().addr(), 6]
        && [field(1, LIST_CAPACITY), field(3, WEAK_COUNT), field(3, CONTENTS)] == [3, 2, 1]
        && TUPLE_ELEMENTS.map(|at| field(2, at)) == [tuple.as_ptr().addr(), 6]
        && [words(&slice)[1], words(&part)[1], words(&samples[3])[1]] == [0x3_0001, 0x3_0001, 0]
        && [raw_words(&items[3])[1], raw_words(&temporary)[0] & 0xffff] == [7, 0x0605]
        && [raw_words(&range)[0] & !0xffff_0000, raw_words(&range)[1] as u32 as u64]
            == [0x5_0000_0103, 6]
}
