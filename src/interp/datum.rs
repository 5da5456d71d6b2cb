//! Values at run time.

use crate::ir::{Const, Func, Module, Repr, Storage, Tag};

/// The high half of the address that stands for a function.
const FUNC_SPACE: u64 = 0xF00C_F00C << 32;

/// A value at run time: a representation, 64 bits and, for a `ref` or `any`, a tag.
///
/// The bits of an object are the host's handle or address for it. Those of an `any` are its
/// payload's, which may take two more [words](Self::words). `==` compares every part, so it tells
/// NaNs and zeros apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Datum {
    bits: u64,
    more: [u64; 2],
    tag: Tag,
    repr: Repr,
}

impl Datum {
    /// The null `ref`.
    pub const NULL: Datum = Datum::from_bits(Repr::Ref, 0);

    /// A `bool`, a number or a `ptr` from the low bits that it uses.
    #[inline]
    pub const fn from_bits(repr: Repr, bits: u64) -> Self {
        let bits = match repr {
            Repr::Bool => bits & 1,
            Repr::I32 | Repr::F32 => bits as u32 as u64,
            _ => bits,
        };
        Self { bits, more: [0; 2], tag: Tag::NULL, repr }
    }

    /// A `ref` to the object with this tag and handle.
    #[inline]
    pub const fn object(tag: Tag, handle: u64) -> Self {
        Self { bits: handle, more: [0; 2], tag, repr: Repr::Ref }
    }

    /// An `any` with the [`bits`](Self::bits) of its payload, which are zero if the tag has none.
    #[inline]
    pub const fn any(tag: Tag, bits: u64) -> Self {
        Self::wide(tag, [bits, 0, 0])
    }

    /// An `any` with the [`words`](Self::words) of its payload.
    #[inline]
    pub const fn wide(tag: Tag, [bits, second, third]: [u64; 3]) -> Self {
        Self { bits, more: [second, third], tag, repr: Repr::Any }
    }

    /// The `any` that holds a pair under this tag.
    #[inline]
    pub const fn pair(tag: Tag, first: Datum, second: Datum) -> Self {
        Self::wide(tag, [first.bits, second.bits, 0])
    }

    /// A constant's value. Only a host knows that of an outside object.
    #[inline]
    pub fn constant(constant: Const) -> Option<Self> {
        Some(match constant {
            Const::Bool(value) => value.into(),
            Const::I32(value) => value.into(),
            Const::I64(value) => value.into(),
            Const::F32(bits) => Self::from_bits(Repr::F32, bits.into()),
            Const::F64(bits) => Self::from_bits(Repr::F64, bits),
            Const::Ptr(address) => Self::from_bits(Repr::Ptr, address),
            Const::Func(func) => func.into(),
            Const::Null => Self::NULL,
            Const::Tag(tag) => Self::any(tag, 0),
            Const::Outside(_) => return None,
        })
    }

    /// Its representation.
    #[inline]
    pub const fn repr(self) -> Repr {
        self.repr
    }

    /// The tag of a `ref` or `any`.
    #[inline]
    pub const fn tag(self) -> Tag {
        self.tag
    }

    /// Its bits, zero-extended.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// Its bits, the bits of the second word of a pair, and a third word. What an opaque tag does not
    /// declare is the host's to fill, and otherwise zero.
    #[inline]
    pub const fn words(self) -> [u64; 3] {
        [self.bits, self.more[0], self.more[1]]
    }

    /// What `retain` and `release` act on, if its tag is counted: a `ref`, or the `any` of an opaque tag.
    #[inline]
    pub fn counted(self, module: &Module) -> Option<Self> {
        let object =
            || if module.tag(self.tag).is_opaque() { self } else { self.unboxed(Repr::Ref) };
        module.counted_tags().contains(self.tag).then(object)
    }

    /// A `bool` as 0 or 1, or an integer sign-extended.
    #[inline]
    pub const fn as_int(self) -> i64 {
        match self.repr {
            Repr::I32 => self.bits as i32 as i64,
            _ => self.bits as i64,
        }
    }

    /// The value of a float.
    #[inline]
    pub const fn as_float(self) -> f64 {
        match self.repr {
            Repr::F32 => f32::from_bits(self.bits as u32) as f64,
            _ => f64::from_bits(self.bits),
        }
    }

    /// The function whose identity a `ptr` is.
    pub fn as_func(self) -> Option<Func> {
        let index = self.bits ^ FUNC_SPACE;
        (self.repr == Repr::Ptr && index >> 32 == 0).then(|| Func::from_index(index as usize))
    }

    /// The `any` that holds it under this tag.
    #[inline]
    pub const fn boxed(self, tag: Tag) -> Self {
        Self::any(tag, self.bits)
    }

    /// The payload of an `any` whose tag has one of this representation.
    #[inline]
    pub const fn unboxed(self, payload: Repr) -> Self {
        match payload {
            Repr::Ref => Self::object(self.tag, self.bits),
            _ => Self::from_bits(payload, self.bits),
        }
    }

    /// What a load gives after it was stored in this form.
    #[inline]
    pub fn stored(self, storage: Storage) -> Self {
        match storage {
            Storage::I8 => i32::from(self.bits as i8).into(),
            Storage::U8 => i32::from(self.bits as u8).into(),
            Storage::I16 => i32::from(self.bits as i16).into(),
            Storage::U16 => i32::from(self.bits as u16).into(),
            Storage::Full(_) => self,
        }
    }
}

macro_rules! from {
    ($($source:ty => $repr:ident |$value:ident| $bits:expr;)*) => {$(
        impl From<$source> for Datum {
            #[inline]
            fn from($value: $source) -> Self {
                Self::from_bits(Repr::$repr, $bits)
            }
        }
    )*};
}

from! {
    bool => Bool |value| value.into();
    i32 => I32 |value| value as u64;
    i64 => I64 |value| value as u64;
    f32 => F32 |value| value.to_bits().into();
    f64 => F64 |value| value.to_bits();
    Func => Ptr |func| FUNC_SPACE | func.index() as u64;
}
