//! What the VM calls; `vm/jit.h` and `vm/standalone.c` declare these.

use std::ffi::{CStr, c_char, c_int};
use std::rc::Rc;

use crate::function::Entry;
use crate::jit;
use crate::vm::{Proto, Thread, raw};

#[unsafe(no_mangle)]
extern "C" fn uh_on_library(name: *const c_char, function: usize) {
    // SAFETY: the name is a Lua string, which ends in a zero.
    let name = unsafe { CStr::from_ptr(name) };
    jit::with(|jit| jit.library.add_function(&name.to_string_lossy(), function));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_start(state: *mut raw::State) {
    // SAFETY: the VM passes its running thread.
    jit::with(|jit| jit.library.add_strings(unsafe { Thread::new(state) }));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_warm(proto: *mut raw::Proto) {
    // SAFETY: the function is running, and `uh_on_free` tells of its end.
    jit::with(|jit| _ = jit.functions.of(unsafe { Proto::new(proto) }));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_hot(state: *mut raw::State, point: c_int) {
    // SAFETY: the VM passes its running thread.
    jit::with(|jit| jit.note_hot(unsafe { Thread::new(state) }, Entry::from_point(point as usize)));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_instruction(state: *mut raw::State, pc: *const u32) {
    // SAFETY: the VM passes its running thread.
    let thread = unsafe { Thread::new(state) };
    let proto = thread.frame().proto();
    let pc = (pc as usize - proto.address_of(0) as usize) / size_of::<u32>();
    jit::with(|jit| jit.note_instruction(thread, proto, pc));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_free(proto: *mut raw::Proto) {
    // SAFETY: the function and its hook are still there; its arrays are not, and are not read.
    jit::with(|jit| jit.note_freed(unsafe { Proto::new(proto) }));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_table_free(table: *mut raw::Table) {
    jit::with(|jit| jit.note_table_freed(table as usize));
}

/// `--compile-only`: compiles a chunk and every function in it, as if all had run on any values.
#[unsafe(no_mangle)]
extern "C" fn uh_on_loaded(state: *mut raw::State, chunk: *mut raw::Proto) -> c_int {
    // SAFETY: the VM passes its running thread, whose stack holds the chunk.
    let (thread, mut waiting) = unsafe { (Thread::new(state), vec![Proto::new(chunk)]) };
    jit::with(|jit| {
        let mut all_compiled = true;
        while let Some(proto) = waiting.pop() {
            waiting.extend(proto.children());
            let function = Rc::clone(jit.functions.of(proto));
            crate::profile::guess(&function);
            all_compiled &= jit.compile(thread, &function, Entry::Call).is_some();
        }
        all_compiled.into()
    })
}
