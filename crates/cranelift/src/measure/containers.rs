//! Where an `Rc` and a `RefCell` keep their parts.

use std::cell::RefCell;
use std::mem::{MaybeUninit, transmute_copy};
use std::rc::Rc;

/// How far its contents lie after the address in an `Rc`.
pub(crate) fn in_rc<T>() -> usize {
    let sample = Rc::<T>::new_uninit();
    // SAFETY: an `Rc` of a sized type is one pointer.
    Rc::as_ptr(&sample).addr() - unsafe { transmute_copy::<_, *const u8>(&sample) }.addr()
}

/// How far its strong and its weak count lie after that address.
pub(crate) fn rc_counts() -> (usize, usize) {
    let sample = Rc::new(());
    let _clones = [sample.clone(), sample.clone()];
    // SAFETY: the allocation starts with two counts, of which the strong one is now 3.
    let counts = unsafe { transmute_copy::<_, *const [u64; 2]>(&sample).read() };
    if counts[0] == 3 { (0, 8) } else { (8, 0) }
}

/// The offset of a `RefCell`'s contents. A cell may be unsized, so they come last, after the count of
/// its borrows and wherever their alignment puts them.
pub(crate) fn in_ref_cell<T>() -> usize {
    let sample = RefCell::new(MaybeUninit::<T>::uninit());
    sample.as_ptr().addr() - (&raw const sample).addr()
}
