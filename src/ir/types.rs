//! Representations, tag sets and types. Their lattice is on [`Module`](super::Module), which knows
//! the layouts.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

use super::{Layout, Tag};
use crate::bits::Bits;

/// How a value is held in a register. It is also the format of a store to a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Repr {
    /// True or false.
    Bool,
    /// A 32-bit integer; operations say whether it is signed.
    I32,
    /// A 64-bit integer; operations say whether it is signed.
    I64,
    /// An IEEE 754 single.
    F32,
    /// An IEEE 754 double.
    F64,
    /// An unmanaged 64-bit address, or the identity of a function.
    Ptr,
    /// A managed object reference, or null.
    Ref,
    /// A tagged host value.
    Any,
}

impl Repr {
    pub(crate) const ALL: [Repr; 8] =
        [Repr::Bool, Repr::I32, Repr::I64, Repr::F32, Repr::F64, Repr::Ptr, Repr::Ref, Repr::Any];

    /// Whether it is `i32` or `i64`.
    pub const fn is_int(self) -> bool {
        matches!(self, Repr::I32 | Repr::I64)
    }

    /// Whether it is `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Repr::F32 | Repr::F64)
    }

    /// Whether it is `ref` or `any`: it has a tag, and may hold an object.
    pub const fn is_managed(self) -> bool {
        matches!(self, Repr::Ref | Repr::Any)
    }

    pub(crate) const fn name(self) -> &'static str {
        ["bool", "i32", "i64", "f32", "f64", "ptr", "ref", "any"][self as usize]
    }
}

impl fmt::Display for Repr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// How a value is held in memory. The narrow forms truncate an `i32` on a store and extend it on a
/// load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Storage {
    /// Eight bits, sign-extended.
    I8,
    /// Eight bits, zero-extended.
    U8,
    /// Sixteen bits, sign-extended.
    I16,
    /// Sixteen bits, zero-extended.
    U16,
    /// The whole value.
    Full(Repr),
}

impl Storage {
    /// The representation of what is stored and loaded.
    pub const fn repr(self) -> Repr {
        match self {
            Storage::Full(repr) => repr,
            _ => Repr::I32,
        }
    }
}

/// A set of tags.
// Packed, because hosts keep one for each operand that they profile.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C, packed)]
pub struct TagSet {
    /// The first 64 tags.
    low: u64,
    /// The rest, in the low `HIGH_TAGS` bits.
    high: u8,
}

/// The tags past the first 64, so that a host has 64 besides the two that are built in.
const HIGH_TAGS: u32 = 2;
const HIGH_MASK: u8 = (1 << HIGH_TAGS) - 1;

impl TagSet {
    pub(crate) const CAPACITY: usize = (u64::BITS + HIGH_TAGS) as usize;
    /// No tag.
    pub const EMPTY: TagSet = TagSet { low: 0, high: 0 };
    /// Every tag, declared or not.
    pub const ALL: TagSet = TagSet { low: u64::MAX, high: HIGH_MASK };

    /// The set of one tag.
    #[inline]
    pub const fn of(tag: Tag) -> Self {
        match tag.index() {
            index @ ..64 => Self { low: 1 << index, high: 0 },
            index @ ..Self::CAPACITY => Self { low: 0, high: 1 << (index - 64) },
            _ => Self::EMPTY,
        }
    }

    #[inline]
    const fn bits(self) -> u128 {
        (self.high as u128) << 64 | self.low as u128
    }

    /// Whether it has no tag.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.bits() == 0
    }

    /// How many tags it has.
    pub const fn len(self) -> usize {
        self.bits().count_ones() as usize
    }

    /// Whether it has this tag.
    #[inline]
    pub const fn contains(self, tag: Tag) -> bool {
        self.bits() & Self::of(tag).bits() != 0
    }

    /// Whether `other` has all its tags.
    #[inline]
    pub const fn is_subset(self, other: TagSet) -> bool {
        self.bits() & !other.bits() == 0
    }

    /// Its tag, if it has exactly one.
    #[inline]
    pub fn single(self) -> Option<Tag> {
        self.iter().next().filter(|&first| self == Self::of(first))
    }

    /// Its tags, in the order of declaration.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Tag> {
        self.bits().ones().map(Tag::from_index)
    }
}

impl fmt::Debug for TagSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.iter()).finish()
    }
}

impl From<Tag> for TagSet {
    fn from(tag: Tag) -> Self {
        Self::of(tag)
    }
}

impl FromIterator<Tag> for TagSet {
    fn from_iter<I: IntoIterator<Item = Tag>>(tags: I) -> Self {
        tags.into_iter().fold(Self::EMPTY, |set, tag| set | tag)
    }
}

impl<T: Into<TagSet>> BitOr<T> for TagSet {
    type Output = TagSet;
    #[inline]
    fn bitor(self, other: T) -> TagSet {
        let other = other.into();
        Self { low: self.low | other.low, high: self.high | other.high }
    }
}

impl<T: Into<TagSet>> BitAnd<T> for TagSet {
    type Output = TagSet;
    #[inline]
    fn bitand(self, other: T) -> TagSet {
        let other = other.into();
        Self { low: self.low & other.low, high: self.high & other.high }
    }
}

impl<T: Into<TagSet>> Sub<T> for TagSet {
    type Output = TagSet;
    #[inline]
    fn sub(self, other: T) -> TagSet {
        let other = other.into();
        Self { low: self.low & !other.low, high: self.high & !other.high }
    }
}

/// A representation and, for `ref` and `any`, what the value may be: its tag is in a set, and if it
/// is an object, it has a given layout or a sublayout of it.
///
/// A type never names a [changing](super::LayoutDecl::changing) layout, so it holds for as long as
/// the value lives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Type {
    low_tags: u64,
    /// From the low bits up: the representation, the high tags, and zero or the layout's index plus one.
    packed: u32,
}

const REPR_BITS: u32 = 3;
const REPR_MASK: u32 = (1 << REPR_BITS) - 1;
const HIGH_TAGS_MASK: u32 = (HIGH_MASK as u32) << REPR_BITS;
const LAYOUT_SHIFT: u32 = REPR_BITS + HIGH_TAGS;

impl Type {
    /// `bool`.
    pub const BOOL: Type = Type::of(Repr::Bool);
    /// `i32`.
    pub const I32: Type = Type::of(Repr::I32);
    /// `i64`.
    pub const I64: Type = Type::of(Repr::I64);
    /// `f32`.
    pub const F32: Type = Type::of(Repr::F32);
    /// `f64`.
    pub const F64: Type = Type::of(Repr::F64);
    /// `ptr`.
    pub const PTR: Type = Type::of(Repr::Ptr);
    /// Any object, or null.
    pub const REF: Type = Type::of(Repr::Ref);
    /// Any tagged value.
    pub const ANY: Type = Type::of(Repr::Any);

    /// Every value of a representation.
    pub const fn of(repr: Repr) -> Self {
        Self { low_tags: u64::MAX, packed: HIGH_TAGS_MASK | repr as u32 }
    }

    /// The `any` values with one of these tags.
    pub fn any(tags: impl Into<TagSet>) -> Self {
        Self::ANY.with_tags(tags)
    }

    /// Its representation.
    #[inline]
    pub const fn repr(self) -> Repr {
        Repr::ALL[(self.packed & REPR_MASK) as usize]
    }

    /// Its tags as written. [`Module::possible_tags`](super::Module::possible_tags) leaves out
    /// those that no value of the type can have.
    #[inline]
    pub const fn tags(self) -> TagSet {
        TagSet { low: self.low_tags, high: (self.packed >> REPR_BITS) as u8 & HIGH_MASK }
    }

    /// The layout to which it narrows its objects.
    #[inline]
    pub const fn layout(self) -> Option<Layout> {
        match self.packed >> LAYOUT_SHIFT {
            0 => None,
            stored => Some(Layout::from_index(stored as usize - 1)),
        }
    }

    /// The same with other tags. A type that is not managed has none, and is unchanged.
    pub fn with_tags(self, tags: impl Into<TagSet>) -> Self {
        let TagSet { low, high } = tags.into();
        let packed = self.packed & !HIGH_TAGS_MASK | u32::from(high) << REPR_BITS;
        if self.repr().is_managed() { Self { low_tags: low, packed } } else { self }
    }

    /// The same with another layout, or none. A type that is not managed is unchanged.
    pub fn with_layout(self, layout: Option<Layout>) -> Self {
        let layout = layout.filter(|_| self.repr().is_managed());
        let stored = layout.map_or(0, |layout| layout.index() as u32 + 1);
        Self { packed: stored << LAYOUT_SHIFT | self.packed & (HIGH_TAGS_MASK | REPR_MASK), ..self }
    }

    /// The same tags and layout in another representation, as between `ref` and `any`.
    pub fn with_repr(self, repr: Repr) -> Self {
        Self::of(repr).with_tags(self.tags()).with_layout(self.layout())
    }

    /// The same, or null.
    pub fn or_null(self) -> Self {
        self.with_tags(self.tags() | Tag::NULL)
    }
}

impl From<Repr> for Type {
    fn from(repr: Repr) -> Self {
        Self::of(repr)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.repr())?;
        if self.tags() != TagSet::ALL {
            self.tags().fmt(formatter)?;
        }
        self.layout().map_or(Ok(()), |layout| write!(formatter, "<{layout}>"))
    }
}

#[test]
fn each_tag_keeps_apart_from_the_others_and_from_the_layout() {
    let layout = Some(Layout::from_index((1 << 26) - 1));
    assert_eq!(TagSet::ALL.iter().count(), TagSet::CAPACITY);
    for tag in TagSet::ALL.iter() {
        let ty = Type::any(tag).with_layout(layout).with_repr(Repr::Ref);
        assert_eq!((ty.repr(), ty.tags().single(), ty.layout()), (Repr::Ref, Some(tag), layout));
        let rest = ty.with_tags(TagSet::ALL - tag).tags();
        assert!(!rest.contains(tag) && !ty.tags().is_subset(rest) && (rest & tag).is_empty());
        assert_eq!((rest.len(), rest.single(), rest | tag), (65, None, TagSet::ALL));
    }
}
