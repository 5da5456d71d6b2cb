//! Where a `Vec`, a boxed slice or a `SmallVec` keeps its elements and their number.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use smallvec::SmallVec;

use super::bytes::read_words;
use crate::{Emitter, Word};

/// The offsets of a sequence's parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sequence {
    pointer: usize,
    length: usize,
    inline: Option<Inline>,
}

/// The elements that a `SmallVec` holds within itself, while its capacity is at most `room`. The word of
/// its capacity is then their number.
#[derive(Clone, Copy, Debug)]
struct Inline {
    elements: usize,
    capacity: usize,
    room: usize,
}

impl Sequence {
    /// Finds the pointer and the length among `count` words of an empty sample that has allocated.
    fn within<S, D>(sample: &S, start: usize, count: usize, first: *const D) -> Self {
        // SAFETY: each caller names words within its sample.
        let words = unsafe { read_words((&raw const *sample).cast::<u8>().add(start), count) };
        let find = |wanted| words[..count].iter().position(|&word| word == wanted).map(|at| 8 * at);
        let (pointer, length) =
            find(first.addr() as u64).zip(find(0)).expect("a sequence has both");
        Self { pointer, length, inline: None }.shifted(start)
    }

    pub(crate) fn of_vec<D>() -> Self {
        let sample = Vec::<D>::with_capacity(1);
        Self::within(&sample, 0, 3, sample.as_ptr())
    }

    pub(crate) fn of_boxed_slice<D>() -> Self {
        let sample = Box::<[D]>::default();
        Self::within(&sample, 0, 2, sample.as_ptr())
    }

    /// A `SmallVec` is its capacity, and a union of the inline elements with a pointer and a length.
    pub(crate) fn of_small_vec<D, const N: usize>() -> Self {
        let (empty, spilled) =
            (SmallVec::<[D; N]>::new(), SmallVec::<[D; N]>::with_capacity(N + 1));
        let elements = empty.as_ptr().addr() - (&raw const empty).addr();
        let capacity = if elements == 0 { size_of_val(&empty) - 8 } else { 0 };
        // SAFETY: the word lies within the sample.
        let found = unsafe { read_words((&raw const spilled).cast::<u8>().add(capacity), 1) };
        assert_eq!(found[0], spilled.capacity() as u64, "`SmallVec` has changed its layout");
        let inline = Some(Inline { elements, capacity, room: N });
        Self { inline, ..Self::within(&spilled, elements, 2, spilled.as_ptr()) }
    }

    pub(crate) fn shifted(self, by: usize) -> Self {
        let shift =
            |it: Inline| Inline { elements: it.elements + by, capacity: it.capacity + by, ..it };
        Self {
            pointer: self.pointer + by,
            length: self.length + by,
            inline: self.inline.map(shift),
        }
    }

    /// The address of the first element, and their number.
    ///
    /// # Safety
    /// The offsets are counted from `object`, which is alive.
    pub(crate) unsafe fn extent(self, object: *const u8) -> (*mut u8, usize) {
        // SAFETY: the caller's promise.
        let word = |offset| unsafe { object.add(offset).cast::<usize>().read() };
        match self.inline.filter(|inline| word(inline.capacity) <= inline.room) {
            Some(inline) => {
                (object.wrapping_add(inline.elements).cast_mut(), word(inline.capacity))
            }
            None => (word(self.pointer) as *mut u8, word(self.length)),
        }
    }

    /// The same in machine code. Cranelift drops the half that is not used.
    pub(crate) fn emit_extent(self, emit: &mut Emitter<'_>, object: Word) -> [clif::Value; 2] {
        let [first, length] =
            [self.pointer, self.length].map(|at| emit.load(types::I64, object, at));
        let Some(inline) = self.inline else { return [first, length] };
        let (capacity, object) =
            (emit.load(types::I64, object, inline.capacity), emit.value(object));
        let is_inline =
            emit.compare_with(IntCC::UnsignedLessThanOrEqual, capacity.into(), inline.room as u64);
        let elements = emit.ins().iadd_imm_u(object, inline.elements as i64);
        [(elements, first), (capacity, length)].map(|it| emit.ins().select(is_inline, it.0, it.1))
    }
}

/// The address of the element at `index`, as a base and an offset.
pub(crate) fn locate_element(
    emit: &mut Emitter<'_>,
    first: clif::Value,
    index: Word,
    stride: usize,
) -> (Word, usize) {
    let index = emit.value(index);
    let offset = emit.ins().imul_imm_u(index, stride as i64);
    (emit.ins().iadd(first, offset).into(), 0)
}
