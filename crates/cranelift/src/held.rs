//! How an IR value is held in machine words.

use cranelift_codegen::ir::{self as clif, types};
use unheap::ir::{Repr, Type};

/// The most words that an `any` may take.
pub(crate) const MAX_WORDS: usize = 3;

/// A machine value: a constant, which costs no register and which no exit stores, or a computed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Word {
    /// These bits, zero-extended.
    Known(clif::Type, u64),
    /// A value of the Cranelift function.
    Computed(clif::Value),
}

impl Word {
    /// A known `bool`.
    pub const fn truth(truth: bool) -> Self {
        Word::Known(types::I8, truth as u64)
    }

    /// A known `i64`, `ptr` or `ref`.
    pub const fn wide(bits: u64) -> Self {
        Word::Known(types::I64, bits)
    }

    /// Its bits, if they are known.
    pub const fn known(self) -> Option<u64> {
        match self {
            Word::Known(_, bits) => Some(bits),
            Word::Computed(_) => None,
        }
    }
}

impl From<clif::Value> for Word {
    fn from(value: clif::Value) -> Self {
        Word::Computed(value)
    }
}

/// What the type of a value implies for one of its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WordShape {
    /// It always has these bits.
    Fixed(clif::Type, u64),
    /// It varies, and is passed between blocks in this machine type.
    Varying(clif::Type),
}

/// An IR value as machine words, with its type. Only an `any` has more than one.
///
/// A word may have any machine type that keeps its bits, zero-extended: the payload of a boxed
/// float stays in a float register. [`Emitter::cast`](crate::Emitter::cast) gives the one wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    ty: Type,
    count: u8,
    words: [Word; MAX_WORDS],
}

impl Held {
    /// A value of one to three words.
    pub fn new<const N: usize>(ty: Type, words: [Word; N]) -> Self {
        const { assert!(N >= 1 && N <= MAX_WORDS, "a value takes one to three words") };
        Self::collect(ty, words)
    }

    /// A value of one word.
    pub fn single(ty: Type, word: impl Into<Word>) -> Self {
        Self::new(ty, [word.into()])
    }

    pub(crate) fn collect(ty: Type, words: impl IntoIterator<Item = Word>) -> Self {
        let mut held = Self { ty, count: 0, words: [Word::wide(0); MAX_WORDS] };
        for (place, word) in held.words.iter_mut().zip(words) {
            *place = word;
            held.count += 1;
        }
        held
    }

    /// Its type in the IR.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// Its words.
    pub fn words(&self) -> &[Word] {
        &self.words[..self.count.into()]
    }

    /// Its first word, which is all of any value but an `any`.
    pub fn word(&self) -> Word {
        self.words[0]
    }
}

/// The machine type of a representation. A `bool` is 0 or 1; for `any`, this is a whole payload.
pub fn machine_type(repr: Repr) -> clif::Type {
    match repr {
        Repr::Bool => types::I8,
        Repr::I32 => types::I32,
        Repr::F32 => types::F32,
        Repr::F64 => types::F64,
        _ => types::I64,
    }
}

/// Clears the bits above the width of a machine type.
pub(crate) fn truncate(bits: u64, ty: clif::Type) -> u64 {
    bits & (u64::MAX >> (64 - ty.bits()))
}
