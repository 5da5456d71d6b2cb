//! A coroutine and its running frame.

use std::ffi::CStr;

use unheap_jit::CountedLoop;

use super::{Object, Proto, Table, Value, raw, tag};

/// The running coroutine.
#[derive(Clone, Copy)]
pub(crate) struct Thread(*mut raw::State);

impl Thread {
    /// # Safety
    /// `state` is running, and the view is dropped before control goes back to the VM.
    pub(crate) unsafe fn new(state: *mut raw::State) -> Self {
        Self(state)
    }

    pub(crate) fn as_ptr(self) -> *mut raw::State {
        self.0
    }

    /// The running frame, which is a Lua function's in every callback that asks.
    pub(crate) fn frame(self) -> Frame {
        // SAFETY: the promise of `new`.
        Frame(unsafe { (*self.0).ci })
    }

    /// `L->top`, as a slot of the running frame.
    pub(crate) fn top(self) -> usize {
        // SAFETY: both point into the thread's stack.
        unsafe { (*self.0).top.offset_from((*(*self.0).ci).func) as usize }
    }

    /// Whether a variable in this slot of the running frame, or above, is still to be closed.
    pub(crate) fn has_variable_to_close(self, slot: usize) -> bool {
        // SAFETY: the thread and its frame are live.
        unsafe { (*self.0).tbclist >= (*(*self.0).ci).func.wrapping_add(slot) }
    }

    /// The metatable of a basic type, such as `raw::LUA_TSTRING`.
    pub(crate) fn type_metatable(self, basic_type: usize) -> Option<Table> {
        // SAFETY: the global state outlives its threads.
        Table::from_nullable(unsafe { (*(*self.0).global).mt[basic_type] })
    }

    /// Whether the collector has condemned a function that it has yet to free.
    pub(crate) fn is_dead(self, proto: Proto) -> bool {
        // SAFETY: the function is still allocated.
        unsafe { Object::new(proto.as_ptr().cast()) }.is_dead(self)
    }

    /// The order of `pairs` for a table that was made with room for `hash_size` keys, and got these.
    pub(crate) fn order_of_keys(self, hash_size: usize, keys: &[Value]) -> Vec<Value> {
        // SAFETY: the keys are live strings, and the helpers neither collect nor throw.
        unsafe {
            let (table, mut pair) =
                (raw::uh_new_table(self.0, 0, hash_size as u32), [Value::NIL; 2]);
            keys.iter().for_each(|&key| raw::uh_set(self.0, table, key, Value::boolean(true)));
            let next = || {
                raw::uh_next(table, pair[0], &mut pair);
                Some(pair[0]).filter(|key| !key.is_nil())
            };
            std::iter::from_fn(next).collect()
        }
    }

    /// The loops in progress that know how many trips they have left, outermost first.
    pub(crate) fn counted_loops(self) -> impl Iterator<Item = CountedLoop> {
        let mut loops = [CountedLoop { id: 0, trips_left: 0 }; 12];
        // SAFETY: this reads the frames of the running thread and of the main one.
        let count = unsafe { raw::uh_counted_loops(self.0, loops.as_mut_ptr(), loops.len() as _) };
        loops.into_iter().take(count as usize)
    }

    /// A short string that is never collected. Only for start-up, while the collector is stopped.
    pub(crate) fn permanent_string(self, text: &CStr) -> Value {
        // SAFETY: the helper anchors the string in the registry.
        unsafe {
            Value::new(tag::SHORT_STRING, raw::uh_permanent_string(self.0, text.as_ptr()) as u64)
        }
    }
}

/// The frame of a Lua function. Slot 0 holds the function, and register `r` is slot `r + 1`.
#[derive(Clone, Copy)]
pub(crate) struct Frame(*mut raw::CallInfo);

impl Frame {
    pub(crate) fn as_ptr(self) -> *mut raw::CallInfo {
        self.0
    }

    pub(crate) fn slot(self, slot: usize) -> Value {
        // SAFETY: callers name slots of the frame, and every slot of a stack holds some value.
        unsafe { Value::read((*self.0).func.add(slot)) }
    }

    /// # Safety
    /// The stack has this slot.
    pub(crate) unsafe fn set_slot(self, slot: usize, value: Value) {
        // SAFETY: the caller's promise.
        unsafe { value.write((*self.0).func.add(slot)) }
    }

    pub(crate) fn register(self, register: usize) -> Value {
        self.slot(register + 1)
    }

    pub(crate) fn proto(self) -> Proto {
        self.slot(0).as_proto().expect("the frame is a Lua function's")
    }

    pub(crate) fn upvalue(self, index: usize) -> Value {
        self.slot(0).as_closure().expect("the frame is a Lua function's").cell(index).value()
    }

    /// How many arguments a vararg function got beyond its parameters.
    pub(crate) fn vararg_count(self) -> usize {
        // SAFETY: the frame is live.
        unsafe { (*self.0).nextraargs as usize }
    }

    /// One of those, or nil.
    pub(crate) fn vararg(self, index: usize) -> Value {
        match self.vararg_count().checked_sub(index) {
            // SAFETY: they lie just below the function.
            Some(depth @ 1..) => unsafe { Value::read((*self.0).func.sub(depth)) },
            _ => Value::NIL,
        }
    }
}
