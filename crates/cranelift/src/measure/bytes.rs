//! Rust values as plain words, for types whose layout the compiler has chosen.

use std::arch::asm;
use std::mem::{ManuallyDrop, MaybeUninit};

use unheap::ir::Storage;

use crate::held::MAX_WORDS;
use crate::storage::in_memory;

/// The bytes of a `Value`, followed by zeros.
pub(crate) type Words = [u64; MAX_WORDS];

/// Reads `count` words. Padding gives whatever the memory holds.
///
/// # Safety
/// That many aligned words are readable at the address.
#[inline]
pub(crate) unsafe fn read_words(address: *const u8, count: usize) -> Words {
    let mut words = [MaybeUninit::new(0_u64); MAX_WORDS];
    // SAFETY: the caller's promise. The compiler must assume that the empty assembly has written
    // every byte, so none is uninitialized after it.
    unsafe {
        for (position, word) in words.iter_mut().enumerate().take(count) {
            *word = address.cast::<MaybeUninit<u64>>().add(position).read();
        }
        asm!("/* {} */", in(reg) words.as_mut_ptr(), options(nostack, preserves_flags));
        words.map(|word| word.assume_init())
    }
}

/// The words of a value, or its first three.
#[inline]
pub(crate) fn words_of<T>(value: &T) -> Words {
    let mut copy = [MaybeUninit::new(0_u64); MAX_WORDS];
    let size = size_of::<T>().min(size_of::<Words>());
    // SAFETY: both places have that many bytes.
    unsafe {
        copy.as_mut_ptr().cast::<u8>().copy_from((&raw const *value).cast(), size);
        read_words(copy.as_ptr().cast(), MAX_WORDS)
    }
}

/// The value with these words, which owns nothing.
///
/// # Safety
/// They are the words of a `T`, which has at most three.
#[inline]
pub(crate) unsafe fn value_of<T>(words: &Words) -> ManuallyDrop<T> {
    // SAFETY: the caller's promise.
    unsafe { words.as_ptr().cast::<ManuallyDrop<T>>().read_unaligned() }
}

/// Takes another reference to a value: clones it, and forgets the clone.
///
/// # Safety
/// These are the words of a live `T`.
#[inline]
pub(crate) unsafe fn retain<T: Clone>(words: &Words) {
    // SAFETY: the caller's promise.
    std::mem::forget(T::clone(&*unsafe { value_of::<T>(words) }));
}

/// Drops a value.
///
/// # Safety
/// These are the words of a `T`, which the caller gives up.
#[inline]
pub(crate) unsafe fn release<T>(words: &Words) {
    // SAFETY: the caller's promise.
    drop(ManuallyDrop::into_inner(unsafe { value_of::<T>(words) }));
}

/// The `size` bytes at an offset, which lie within one word.
#[inline]
pub(crate) fn extract(words: &Words, offset: usize, size: usize) -> u64 {
    words[offset / 8] >> (8 * (offset % 8)) & mask(size)
}

/// Replaces the `size` bytes at an offset, which lie within one word.
#[inline]
pub(crate) fn insert(words: &mut Words, offset: usize, size: usize, bits: u64) {
    let (word, shift) = (&mut words[offset / 8], 8 * (offset % 8));
    *word = *word & !(mask(size) << shift) | (bits & mask(size)) << shift;
}

fn mask(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size)
}

/// # Safety
/// The address has as many readable bytes as the storage takes.
pub(crate) unsafe fn read_bits(storage: Storage, address: *const u8) -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: the caller's promise.
    unsafe { address.copy_to(bytes.as_mut_ptr(), in_memory(storage).0.bytes() as usize) };
    u64::from_le_bytes(bytes)
}

/// # Safety
/// The address has as many writable bytes as the storage takes.
pub(crate) unsafe fn write_bits(storage: Storage, address: *mut u8, bits: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        address.copy_from(bits.to_le_bytes().as_ptr(), in_memory(storage).0.bytes() as usize)
    };
}
