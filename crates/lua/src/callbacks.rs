//! What the VM and compiled code call; `vm/jit.h` and `vm/standalone.c` declare these.

use std::ffi::{CStr, c_char, c_int};

use unheap_jit::{Entry, Handle, Point, Reason, Unit};

use crate::exit::TakenExit;
use crate::interp::{self, Pause};
use crate::jit;
use crate::language::{Compiled, Executable, Lua};
use crate::source::FunctionId;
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
extern "C" fn uh_on_cold(state: *mut raw::State, proto: *mut raw::Proto) -> c_int {
    // SAFETY: the function is running on this thread, and `uh_on_free` tells of its end.
    let (thread, proto) = unsafe { (Thread::new(state), Proto::new(proto)) };
    jit::with(|jit| jit.note_cold(thread, proto) as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_hot(state: *mut raw::State, point: c_int) {
    let entry = (point as usize).checked_sub(1).map_or(Entry::Call, Entry::Loop);
    // SAFETY: the VM passes its running thread.
    jit::with(|jit| jit.note_hot(unsafe { Thread::new(state) }, entry));
}

#[unsafe(no_mangle)]
extern "C" fn uh_choose_version(state: *mut raw::State, point: c_int) -> *const Point<Compiled> {
    // SAFETY: the VM passes its running thread.
    let (thread, point) = (unsafe { Thread::new(state) }, point as usize);
    let owner = jit::with(|jit| jit.owner_of_code(thread, Entry::Loop(point - 1)));
    &raw const owner.points().expect("a function with versions is warm")[point]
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
    jit::with(|jit| jit.functions.note_freed(unsafe { Proto::new(proto) }));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_object_free(object: usize) {
    jit::with(|jit| jit.functions.note_object_freed(object));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_change(object: usize, key: usize) {
    jit::with(|jit| jit.functions.facts.note_change(object, (key != 0).then_some(key)));
}

#[unsafe(no_mangle)]
extern "C" fn uh_has_watch(table: usize, key: usize) -> c_int {
    jit::with(|jit| jit.functions.facts.has_watch(table, key)).into()
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_deep(function: u64) {
    jit::with(|jit| jit.functions.note_deep(FunctionId(function)));
}

#[unsafe(no_mangle)]
extern "C" fn uh_on_pacing() {
    jit::with(|jit| jit.compiler.start_pacing());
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
            all_compiled &= jit.compile_unseen(thread, proto);
        }
        all_compiled.into()
    })
}

/// Every exit of machine code calls this, and returns the status that it gives.
#[unsafe(no_mangle)]
extern "C" fn uh_on_exit(
    state: *mut raw::State,
    root: *mut raw::CallInfo,
    handle: &Handle<Lua>,
    cells: *const u64,
    id: u32,
) -> c_int {
    let unit = handle.unit().expect("code that is running has not been freed");
    let compiled = unit.code();
    let Executable::Native(native) = &compiled.executable else {
        unreachable!("only machine code calls this");
    };
    // SAFETY: the caller is the code of `compiled`, running on `state`.
    let (thread, taken) = unsafe {
        let thread = Thread::new(state);
        (thread, native.leave(thread, root, &compiled.unit, id, cells))
    };
    finish_exit(thread, &unit, taken)
}

#[unsafe(no_mangle)]
extern "C" fn uh_machine_start(stack: usize) -> usize {
    interp::start_run(stack)
}

/// Goes on with the `status` of the last step. Returns the next step, or null and the final status.
#[unsafe(no_mangle)]
extern "C" fn uh_machine_resume(
    run: usize,
    state: *mut raw::State,
    code: *const Compiled,
    status: &mut c_int,
) -> *const raw::Step {
    // SAFETY: the VM took this code from a point, and has marked it as running.
    let unit = unsafe { Unit::<Lua>::from_code(code) };
    let compiled = unit.code();
    let Executable::Interpreted(interpreted) = &compiled.executable else {
        unreachable!("only interpreted code has this driver");
    };
    // SAFETY: the VM passes its running thread.
    let thread = unsafe { Thread::new(state) };
    *status = match interpreted.resume(thread, &compiled.unit, run, *status) {
        Pause::Step(step) => return step,
        Pause::Returned(status) => status,
        Pause::Exited(taken) => finish_exit(thread, unit, taken),
    };
    std::ptr::null()
}

fn finish_exit(thread: Thread, unit: &Unit<Lua>, taken: TakenExit) -> c_int {
    let reason = jit::with(|jit| jit.note_exit(thread, unit, taken));
    if reason == Reason::Collector { raw::status::COLLECT } else { raw::status::RESUME }
}
