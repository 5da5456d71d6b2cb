//! What all collected objects share, and closures with their cells.

use super::{Proto, Thread, Value, raw, tag};

/// Any collected object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Object(*mut raw::Header);

impl Object {
    /// # Safety
    /// The view is not used once the VM has freed the object.
    pub(super) unsafe fn new(header: *mut raw::Header) -> Self {
        Self(header)
    }

    pub(crate) fn address(self) -> usize {
        self.0 as usize
    }

    /// Tests [`raw::WATCHED`] or [`raw::ASSIGNED`].
    pub(crate) fn has_mark(self, mark: u8) -> bool {
        // SAFETY: the promise of `new`.
        unsafe { (*self.0).marked & mark != 0 }
    }

    pub(crate) fn add_mark(self, mark: u8) {
        // SAFETY: the promise of `new`; the collector gives these bits no meaning.
        unsafe { (*self.0).marked |= mark }
    }

    /// Whether the collector has condemned it, and may have freed what it refers to.
    pub(crate) fn is_dead(self, thread: Thread) -> bool {
        // SAFETY: the promise of `new`.
        unsafe { raw::uh_is_dead(thread.as_ptr(), self.0) != 0 }
    }
}

/// A Lua function's closure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Closure(*mut raw::LClosure);

/// The variable behind an upvalue.
#[derive(Clone, Copy)]
pub(crate) struct Cell(*mut raw::UpVal);

impl Closure {
    pub(crate) fn object(self) -> Object {
        Object(self.0.cast())
    }

    pub(crate) fn value(self) -> Value {
        // SAFETY: the closure is live.
        unsafe { Value::new(tag::LUA_FUNCTION, self.0 as u64) }
    }

    pub(crate) fn proto(self) -> Proto {
        // SAFETY: the closure is live, and keeps its code alive.
        unsafe { Proto::new((*self.0).p) }
    }

    pub(crate) fn cell(self, index: usize) -> Cell {
        assert!(index < self.proto().captures().len());
        // SAFETY: the closure is live, and has a cell for each capture.
        Cell(unsafe { *(&raw const (*self.0).upvals).cast::<*mut raw::UpVal>().add(index) })
    }
}

impl Cell {
    pub(crate) fn object(self) -> Object {
        Object(self.0.cast())
    }

    pub(crate) fn value(self) -> Value {
        // SAFETY: the cell is live, and points to its value whether it is open or closed.
        unsafe { Value::read((*self.0).v) }
    }

    /// Its value, if it has never been assigned and the VM would report an assignment.
    pub(crate) fn steady_value(self, thread: Thread) -> Option<Value> {
        // SAFETY: the cell is live, and the VM's frames are complete whenever Rust compiles.
        (unsafe { raw::uh_is_cell_steady(thread.as_ptr(), self.0) } != 0).then(|| self.value())
    }
}

impl Value {
    pub(crate) fn as_object(self) -> Option<Object> {
        tag::collectable().contains(self.tag()).then_some(Object(self.bits() as *mut _))
    }

    pub(crate) fn as_closure(self) -> Option<Closure> {
        (self.tag() == tag::LUA_FUNCTION).then_some(Closure(self.bits() as *mut _))
    }
}
