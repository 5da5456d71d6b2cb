//! Values that machine code hands over to Rust.

use std::marker::PhantomData;
use std::ops::Deref;

/// Values that machine code has handed over. It is a slice of those that are left, and an iterator that
/// takes them. Those that are not taken are dropped with it.
#[derive(Debug)]
pub struct Cells<'a, T> {
    next: *mut T,
    count: usize,
    memory: PhantomData<&'a mut [T]>,
}

impl<T> Cells<'_, T> {
    /// Takes over the values at an address, such as the transfer words of a [`Fallback`](crate::Fallback).
    ///
    /// # Safety
    /// There are so many values there, which nothing else uses or drops, for as long as the result lives.
    pub unsafe fn new(first: *mut T, count: usize) -> Self {
        Self { next: first, count, memory: PhantomData }
    }
}

impl<T> Iterator for Cells<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.count = self.count.checked_sub(1)?;
        let next = self.next;
        self.next = next.wrapping_add(1);
        // SAFETY: the value had not been taken, and the slice now starts after it.
        Some(unsafe { next.read() })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl<T> Deref for Cells<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: these values have not been taken.
        unsafe { std::slice::from_raw_parts(self.next, self.count) }
    }
}

impl<T> Drop for Cells<'_, T> {
    fn drop(&mut self) {
        // SAFETY: these values have not been taken.
        unsafe { std::ptr::slice_from_raw_parts_mut(self.next, self.count).drop_in_place() }
    }
}
