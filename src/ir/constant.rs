//! Constants.

use super::{Func, Outside, Repr, Storage, Tag};

/// A value known at compile time. Floats are kept as bits, so that equality is exact and a NaN
/// keeps its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Const {
    /// A `bool`.
    Bool(bool),
    /// An `i32`.
    I32(i32),
    /// An `i64`.
    I64(i64),
    /// The bits of an `f32`.
    F32(u32),
    /// The bits of an `f64`.
    F64(u64),
    /// An address.
    Ptr(u64),
    /// A function's identity: a `ptr` that differs from every other `ptr` constant.
    Func(Func),
    /// The null `ref`.
    Null,
    /// A `ref` to an outside object.
    Outside(Outside),
    /// The `any` of a tag that has no payload.
    Tag(Tag),
}

impl Const {
    /// Its representation.
    pub const fn repr(self) -> Repr {
        match self {
            Const::Bool(_) => Repr::Bool,
            Const::I32(_) => Repr::I32,
            Const::I64(_) => Repr::I64,
            Const::F32(_) => Repr::F32,
            Const::F64(_) => Repr::F64,
            Const::Ptr(_) | Const::Func(_) => Repr::Ptr,
            Const::Null | Const::Outside(_) => Repr::Ref,
            Const::Tag(_) => Repr::Any,
        }
    }

    /// The false, zero or null of a representation.
    pub const fn zero(repr: Repr) -> Self {
        match repr {
            Repr::Bool => Const::Bool(false),
            Repr::I32 => Const::I32(0),
            Repr::I64 => Const::I64(0),
            Repr::F32 => Const::F32(0),
            Repr::F64 => Const::F64(0),
            Repr::Ptr => Const::Ptr(0),
            Repr::Ref => Const::Null,
            Repr::Any => Const::Tag(Tag::NULL),
        }
    }

    /// A `bool` as 0 or 1, or an integer sign-extended.
    pub const fn as_int(self) -> Option<i64> {
        match self {
            Const::Bool(value) => Some(value as i64),
            Const::I32(value) => Some(value as i64),
            Const::I64(value) => Some(value),
            _ => None,
        }
    }
}

macro_rules! from {
    ($($source:ty => |$value:ident| $constant:expr;)*) => {$(
        impl From<$source> for Const {
            fn from($value: $source) -> Self {
                $constant
            }
        }
    )*};
}

from! {
    bool => |value| Const::Bool(value);
    i32 => |value| Const::I32(value);
    i64 => |value| Const::I64(value);
    f32 => |value| Const::F32(value.to_bits());
    f64 => |value| Const::F64(value.to_bits());
    Func => |value| Const::Func(value);
    Outside => |value| Const::Outside(value);
    Tag => |value| Const::Tag(value);
}

impl Storage {
    /// What a load gives after this constant was stored.
    pub(crate) const fn stored(self, constant: Const) -> Const {
        match (self, constant) {
            (Storage::I8, Const::I32(value)) => Const::I32(value as i8 as i32),
            (Storage::U8, Const::I32(value)) => Const::I32(value as u8 as i32),
            (Storage::I16, Const::I32(value)) => Const::I32(value as i16 as i32),
            (Storage::U16, Const::I32(value)) => Const::I32(value as u16 as i32),
            _ => constant,
        }
    }
}
