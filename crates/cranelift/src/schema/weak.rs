//! How Rust reads and writes a weak field. An object is the word of its pointer, and null is zero.

use std::mem::{ManuallyDrop, transmute_copy};
use std::rc::{Rc, Weak};

/// Each function takes the address of the field.
#[derive(Clone, Copy, Debug)]
pub(super) struct WeakAccess {
    pub(super) is_counted: bool,
    /// Gives the object, with a new reference if it is counted.
    pub(super) load: unsafe extern "C" fn(*mut u8) -> u64,
    /// Only borrows the object.
    pub(super) store: unsafe extern "C" fn(*mut u8, u64),
}

impl WeakAccess {
    /// For a plain pointer, which the host's collector clears.
    pub(super) const TRACED: Self = {
        unsafe extern "C" fn load(field: *mut u8) -> u64 {
            // SAFETY: the field is an `Option` of a pointer, in a cell.
            unsafe { field.cast::<u64>().read() }
        }
        unsafe extern "C" fn store(field: *mut u8, object: u64) {
            // SAFETY: as above.
            unsafe { field.cast::<u64>().write(object) }
        }
        Self { is_counted: false, load, store }
    };

    /// For a `Weak<T>`. Neither function runs a `drop` of the host's, so neither panics.
    pub(super) fn counted<T>() -> Self {
        unsafe extern "C" fn load<T>(field: *mut u8) -> u64 {
            // SAFETY: the field is a `Weak<T>`, and an `Option` of an `Rc` is one word.
            unsafe { transmute_copy(&ManuallyDrop::new((*field.cast::<Weak<T>>()).upgrade())) }
        }
        unsafe extern "C" fn store<T>(field: *mut u8, object: u64) {
            // SAFETY: as above, the field is in a cell, and the object is alive.
            unsafe {
                let object: ManuallyDrop<Option<Rc<T>>> = transmute_copy(&object);
                *field.cast::<Weak<T>>() = object.as_ref().map_or(Weak::new(), Rc::downgrade);
            }
        }
        Self { is_counted: true, load: load::<T>, store: store::<T> }
    }
}
