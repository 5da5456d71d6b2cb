//! The Rust types that fields, arguments and results may have.
//!
//! The parameter `M` of the traits here only keeps their implementations apart, and is inferred.

use std::any::{TypeId, type_name};
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::rc::{Rc, Weak};

use smallvec::SmallVec;
use unheap::interp::Datum;
use unheap::ir::{Func, Repr, Storage};

use super::Vm;
use super::weak::WeakAccess;
use crate::measure::containers;
use crate::measure::sequence::Sequence;

/// A pointer of one word to an object, such as `Rc<T>`, or `NonNull<T>` for a collected heap.
///
/// # Safety
/// The word is an address that is not zero and whose top byte is, and `Option<Self>` is one word too.
/// It is the same in every clone. The offsets are right.
pub unsafe trait Pointer: 'static {
    /// What it points to.
    type Object: 'static;

    /// How far the object lies after the address.
    fn object_offset() -> usize;

    /// How far after the address there is a plain 64-bit count, which `clone` only increments and
    /// `drop` only decrements unless it is 1. Machine code then does that inline. Without one it
    /// calls `clone` and `drop`, and freeing recurses as Rust's `drop` does.
    fn count_offset() -> Option<usize> {
        None
    }
}

// SAFETY: the word is the address of the object.
unsafe impl<T: 'static> Pointer for NonNull<T> {
    type Object = T;

    fn object_offset() -> usize {
        0
    }
}

// SAFETY: the word is the address of an allocation, in which the offsets are measured, not assumed.
unsafe impl<T: 'static> Pointer for Rc<T> {
    type Object = T;

    fn object_offset() -> usize {
        containers::in_rc::<T>()
    }

    fn count_offset() -> Option<usize> {
        Some(containers::rc_counts().0)
    }
}

/// A function as a value: a `ptr`. An immutable field of this type is the `code` of a closure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct FuncPointer(u64);

impl FuncPointer {
    /// The function, unless this is the zero that a mutable field starts with.
    pub fn func(self) -> Option<Func> {
        Datum::from_bits(Repr::Ptr, self.0).as_func()
    }
}

impl From<Func> for FuncPointer {
    fn from(func: Func) -> Self {
        Self(Datum::from(func).bits())
    }
}

/// What a Rust type is, before its pointer is looked up among the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Value,
    Scalar(Storage),
    Pointer { id: TypeId, name: &'static str, is_nullable: bool },
}

impl Kind {
    fn pointer<P: Pointer>(is_nullable: bool) -> Self {
        Kind::Pointer { id: TypeId::of::<P>(), name: type_name::<P>(), is_nullable }
    }
}

/// A type that a value of the IR can be.
#[diagnostic::on_unimplemented(
    note = "use the runtime's `Value`, a number, a `bool`, a `Pointer` or an `Option` of one"
)]
pub trait Data<V, M>: Sized + 'static {
    fn kind() -> Kind;
}

#[derive(Debug)]
pub enum AsValue {}
#[derive(Debug)]
pub enum AsScalar {}
#[derive(Debug)]
pub enum AsPointer {}
#[derive(Debug)]
pub enum AsNullable {}

impl<V: Vm> Data<V, AsValue> for V::Value {
    fn kind() -> Kind {
        Kind::Value
    }
}

impl<V, P: Pointer> Data<V, AsPointer> for P {
    fn kind() -> Kind {
        Kind::pointer::<P>(false)
    }
}

impl<V, P: Pointer> Data<V, AsNullable> for Option<P> {
    fn kind() -> Kind {
        Kind::pointer::<P>(true)
    }
}

macro_rules! scalars {
    ($($($scalar:ty),* => $storage:expr;)*) => {$($(
        impl<V> Data<V, AsScalar> for $scalar {
            fn kind() -> Kind {
                Kind::Scalar($storage)
            }
        }
    )*)*};
}

scalars! {
    bool => Storage::Full(Repr::Bool);
    i8 => Storage::I8;
    u8 => Storage::U8;
    i16 => Storage::I16;
    u16 => Storage::U16;
    i32, u32 => Storage::Full(Repr::I32);
    i64, u64, isize, usize => Storage::Full(Repr::I64);
    f32 => Storage::Full(Repr::F32);
    f64 => Storage::Full(Repr::F64);
    FuncPointer => Storage::Full(Repr::Ptr);
}

/// What a field holds, and where within it.
#[derive(Clone, Copy, Debug)]
pub struct Contents {
    /// Of the value, or of each element.
    pub(super) kind: Kind,
    /// Of the value, or of the sequence.
    pub(super) offset: usize,
    pub(super) is_mutable: bool,
    pub(super) sequence: Option<Sequence>,
    pub(super) weak: Option<WeakAccess>,
}

impl Contents {
    fn new(kind: Kind, sequence: Option<Sequence>) -> Self {
        Self { kind, offset: 0, is_mutable: false, sequence, weak: None }
    }

    fn shifted(self, by: usize) -> Self {
        Self { offset: self.offset + by, ..self }
    }

    /// The same, counted from a `RefCell` around the `T` that has it.
    fn in_ref_cell<T>(self) -> Self {
        Self { is_mutable: true, ..self.shifted(containers::in_ref_cell::<T>()) }
    }
}

/// The type of a field: [`Data`] or a sequence of it, perhaps in a `Cell` or a `RefCell`.
#[diagnostic::on_unimplemented(
    note = "a field holds a `Value`, a number, a pointer, or a `Vec`, `SmallVec` or boxed slice of those"
)]
pub trait Stored<V, M> {
    fn contents() -> Contents;
}

impl<V, M, D: Data<V, M>> Stored<V, [M; 0]> for D {
    fn contents() -> Contents {
        Contents::new(D::kind(), None)
    }
}

impl<V, M, T: Stored<V, M>> Stored<V, [M; 1]> for Cell<T> {
    fn contents() -> Contents {
        Contents { is_mutable: true, ..T::contents() }
    }
}

impl<V, M, T: Stored<V, M>> Stored<V, [M; 2]> for RefCell<T> {
    fn contents() -> Contents {
        T::contents().in_ref_cell::<T>()
    }
}

impl<V, M, D: Data<V, M>> Stored<V, [M; 3]> for Vec<D> {
    fn contents() -> Contents {
        Contents::new(D::kind(), Some(Sequence::of_vec::<D>()))
    }
}

impl<V, M, D: Data<V, M>> Stored<V, [M; 4]> for Box<[D]> {
    fn contents() -> Contents {
        Contents::new(D::kind(), Some(Sequence::of_boxed_slice::<D>()))
    }
}

impl<V, M, D: Data<V, M>, const N: usize> Stored<V, [M; 5]> for SmallVec<[D; N]> {
    fn contents() -> Contents {
        Contents::new(D::kind(), Some(Sequence::of_small_vec::<D, N>()))
    }
}

impl<V, T: 'static> Stored<V, ()> for Weak<T> {
    fn contents() -> Contents {
        Contents {
            weak: Some(WeakAccess::counted::<T>()),
            ..Contents::new(Kind::pointer::<Rc<T>>(true), None)
        }
    }
}

/// A field of the struct `O`, as [`member!`](crate::member) describes it.
#[derive(Debug)]
pub struct Member<V, O> {
    pub(super) name: &'static str,
    pub(super) contents: Contents,
    owner: PhantomData<fn(V, O)>,
}

impl<V, O> Member<V, O> {
    /// The function `_field` only tells the field's type.
    ///
    /// # Safety
    /// `O` has a field of that type at this offset.
    pub unsafe fn new<T: Stored<V, M>, M>(
        name: &'static str,
        offset: usize,
        _field: fn(&O) -> &T,
    ) -> Self {
        Self { name, contents: T::contents().shifted(offset), owner: PhantomData }
    }

    /// The object itself, where that is a value, a sequence or a cell, as in `Rc<RefCell<Vec<Value>>>`.
    pub fn whole<M>(name: &'static str) -> Self
    where
        O: Stored<V, M>,
    {
        Self { name, contents: O::contents(), owner: PhantomData }
    }

    /// The same field of a struct that is in a `RefCell`, as in `Rc<RefCell<Point>>`. It is mutable.
    pub fn in_ref_cell(self) -> Member<V, RefCell<O>> {
        Member { name: self.name, contents: self.contents.in_ref_cell::<O>(), owner: PhantomData }
    }

    /// Makes an `Option` of a pointer without a `Drop` a weak field, which the host's collector clears.
    /// A `Weak` is one already.
    pub fn weak(self) -> Self {
        let weak = self.contents.weak.or(Some(WeakAccess::TRACED));
        Self { contents: Contents { weak, ..self.contents }, ..self }
    }

    /// What a constructor takes for it: its value, all its immutable elements, or else their number. It
    /// takes nothing for a weak field.
    pub(super) fn parameter(&self) -> Option<Parameter> {
        let Contents { kind, is_mutable, sequence, weak, .. } = self.contents;
        weak.is_none().then(|| match sequence {
            Some(_) if is_mutable => Parameter::owned(Kind::Scalar(Storage::Full(Repr::I64))),
            _ => Parameter { is_rest: sequence.is_some(), ..Parameter::owned(kind) },
        })
    }
}

/// A parameter of a Rust function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub(super) kind: Kind,
    pub(super) is_owned: bool,
    /// Whether it is a `Vec` or a slice of any number of arguments.
    pub(super) is_rest: bool,
}

impl Parameter {
    pub(super) fn owned(kind: Kind) -> Self {
        Self { kind, is_owned: true, is_rest: false }
    }
}

/// Describes a field of a struct for a [`Schema`](crate::schema::Schema): `member!(Pair, first)`.
#[macro_export]
macro_rules! member {
    ($owner:ty, $field:ident) => {{
        let offset = ::std::mem::offset_of!($owner, $field);
        // SAFETY: the offset and the type are those of the same field.
        unsafe {
            $crate::schema::Member::<_, $owner>::new(stringify!($field), offset, |it| &it.$field)
        }
    }};
}
