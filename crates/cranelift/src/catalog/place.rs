//! Ways from a value to the bytes of its object, which Rust and machine code both follow.

use std::rc::Rc;

use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use smallvec::SmallVec;
use unheap::ir::Storage;

use crate::measure::bytes::read_bits;
use crate::measure::containers;
use crate::measure::sequence::Sequence;
use crate::measure::values::bytes_at;
use crate::storage::in_memory;
use crate::{Emitter, Held, Word};

/// Where some bytes of an object are: in its value, or at the end of a chain of pointers from there.
///
/// For a variant that holds an `Rc<RefCell<Point>>` in the value's second word, a point's `y` is at
/// `Place::at(8).in_rc().in_ref_cell().plus(offset_of!(Point, y))`.
#[derive(Clone, Debug)]
pub struct Place {
    base: Base,
    offset: usize,
}

#[derive(Clone, Debug)]
enum Base {
    Value,
    /// The address that this place holds.
    Pointer(Rc<Place>),
    /// The address of the first of these.
    Elements(Rc<Elements>),
}

impl Place {
    /// This offset in the value itself.
    pub fn at(offset: usize) -> Self {
        Self { base: Base::Value, offset }
    }

    /// So many bytes further.
    pub fn plus(&self, offset: usize) -> Self {
        Self { base: self.base.clone(), offset: self.offset + offset }
    }

    /// What the pointer here points to.
    pub fn pointee(&self) -> Self {
        Self { base: Base::Pointer(Rc::new(self.clone())), offset: 0 }
    }

    /// The contents of the `Rc` here, whose alignment is at most 8.
    pub fn in_rc(&self) -> Self {
        self.pointee().plus(containers::in_rc::<u64>())
    }

    /// The weak count of the `Rc` here, which is 1 while it has no `Weak`.
    pub fn weak_count(&self) -> Self {
        self.pointee().plus(containers::rc_counts().1)
    }

    /// The contents of the `RefCell` here, whose alignment is at most 8. The cell itself starts with a
    /// word that is 0 while nothing borrows it.
    pub fn in_ref_cell(&self) -> Self {
        self.plus(containers::in_ref_cell::<u64>())
    }

    /// The bits here.
    ///
    /// # Safety
    /// The value has a number of this size here.
    pub unsafe fn read<T>(&self, value: &T, storage: Storage) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { read_bits(storage, self.address(value)) }
    }

    pub(super) fn is_in_value(&self) -> bool {
        matches!(self.base, Base::Value)
    }

    /// # Safety
    /// The value has this place.
    pub(super) unsafe fn address<T>(&self, value: &T) -> *mut u8 {
        // SAFETY: the caller's promise covers each pointer on the way.
        let base = unsafe {
            match &self.base {
                Base::Value => (&raw const *value).cast_mut().cast(),
                Base::Pointer(pointer) => pointer.address(value).cast::<*mut u8>().read(),
                Base::Elements(elements) => elements.of_value(value).cast::<u8>(),
            }
        };
        base.wrapping_add(self.offset)
    }

    /// The address in machine code, as a base and an offset. A place in the value has none.
    pub(super) fn locate(&self, emit: &mut Emitter<'_>, value: Held) -> Option<(Word, usize)> {
        let base = match &self.base {
            Base::Value => return None,
            Base::Pointer(pointer) => pointer.load(emit, value, types::I64),
            Base::Elements(elements) => elements.extent(emit, value)[0].into(),
        };
        Some((base, self.offset))
    }

    pub(super) fn load(&self, emit: &mut Emitter<'_>, value: Held, ty: clif::Type) -> Word {
        match self.locate(emit, value) {
            Some((base, offset)) => emit.load(ty, base, offset).into(),
            None => bytes_at(emit, value, self.offset, ty),
        }
    }
}

/// A `Vec`, a boxed slice or a `SmallVec`.
pub trait Contiguous {
    /// What it holds.
    type Element;

    #[doc(hidden)]
    fn measure() -> Measured;
}

#[derive(Debug)]
pub struct Measured(Sequence);

impl<T> Contiguous for Vec<T> {
    type Element = T;

    fn measure() -> Measured {
        Measured(Sequence::of_vec::<T>())
    }
}

impl<T> Contiguous for Box<[T]> {
    type Element = T;

    fn measure() -> Measured {
        Measured(Sequence::of_boxed_slice::<T>())
    }
}

impl<T, const N: usize> Contiguous for SmallVec<[T; N]> {
    type Element = T;

    fn measure() -> Measured {
        Measured(Sequence::of_small_vec::<T, N>())
    }
}

/// Where the elements of an object are, and their number.
#[derive(Clone, Debug)]
pub struct Elements {
    /// The pointer from whose address the sequence's offsets count.
    owner: Place,
    sequence: Sequence,
    stride: usize,
    bounds: Option<Bounds>,
}

#[derive(Clone, Debug)]
struct Bounds {
    is_whole: Place,
    start_and_end: [Place; 2],
    storage: Storage,
}

impl Elements {
    /// Those of the sequence at a place.
    ///
    /// # Panics
    /// If the place is in the value itself, and not behind a pointer.
    pub fn of<S: Contiguous>(place: &Place) -> Self {
        assert!(!place.is_in_value(), "a sequence must be behind a pointer");
        let (owner, stride) = (Place { offset: 0, ..place.clone() }, size_of::<S::Element>());
        Self { owner, sequence: S::measure().0.shifted(place.offset), stride, bounds: None }
    }

    /// For an object that may be a slice of a shared sequence: where the byte `is_whole` is zero, only
    /// the elements between two unsigned numbers.
    pub fn sliced(self, is_whole: Place, start_and_end: [Place; 2], storage: Storage) -> Self {
        Self { bounds: Some(Bounds { is_whole, start_and_end, storage }), ..self }
    }

    /// The place of an element that the object is known to have.
    pub fn at(&self, index: usize) -> Place {
        Place { base: Base::Elements(Rc::new(self.clone())), offset: index * self.stride }
    }

    /// The elements that a value has here.
    ///
    /// # Safety
    /// The value has such a sequence here.
    pub unsafe fn of_value<T>(&self, value: &T) -> *mut [T] {
        // SAFETY: the caller's promise.
        unsafe {
            let (mut first, mut length) = self.sequence.extent(self.owner.address(value));
            if let Some(it) = &self.bounds
                && it.is_whole.read(value, Storage::U8) == 0
            {
                let [start, end] = it.start_and_end.each_ref().map(|at| at.read(value, it.storage));
                first = first.wrapping_add(start as usize * self.stride);
                length = end.wrapping_sub(start) as usize;
            }
            std::ptr::slice_from_raw_parts_mut(first.cast(), length)
        }
    }

    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    /// The address of the first, and their number. Cranelift drops the half that is not used.
    pub(super) fn extent(&self, emit: &mut Emitter<'_>, value: Held) -> [clif::Value; 2] {
        let (owner, _) = self.owner.locate(emit, value).expect("it is behind a pointer");
        let [first, length] = self.sequence.emit_extent(emit, owner);
        let Some(bounds) = &self.bounds else { return [first, length] };
        let [start, end] = bounds.start_and_end.each_ref().map(|place| {
            let bound = place.load(emit, value, in_memory(bounds.storage).0);
            emit.value_as(bound, types::I64)
        });
        let is_whole = bounds.is_whole.load(emit, value, types::I8);
        let (is_whole, skipped) =
            (emit.value(is_whole), emit.ins().imul_imm_u(start, self.stride as i64));
        let sliced = [emit.ins().iadd(first, skipped), emit.ins().isub(end, start)];
        [(first, sliced[0]), (length, sliced[1])].map(|it| emit.ins().select(is_whole, it.0, it.1))
    }
}
