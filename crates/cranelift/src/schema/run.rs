//! One call into an engine: the state that machine code shares with Rust, and the functions that it calls.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use unheap::interp::{Datum, Fault, FaultKind};
use unheap::ir::{Convention, FuncDecl, Module, Outside, Type};

use super::Vm;
use super::description::{Description, Panic};
use crate::link_table::LinkTable;
use crate::measure::bytes::{Words, value_of};
use crate::outcome::Departure;
use crate::{Code, ExitValue, RootChain, Status};

/// The state of an engine that outlasts a run, apart from the compiled functions.
#[derive(Debug)]
pub(super) struct World {
    pub(super) description: Description,
    /// The module as it was when the description ended.
    pub(super) declarations: Module,
    /// The `ref` word of each outside object. Machine code holds the address of its box.
    pub(super) outsides: RefCell<HashMap<Outside, Box<Cell<u64>>>>,
    pub(super) roots: RootChain,
    pub(super) links: RefCell<LinkTable>,
    /// Where the addresses of the links are, and how many, for indirect calls.
    pub(super) link_addresses: Cell<[usize; 2]>,
    /// The declaration of each callee that owns arguments, by its index. If it has no code when it
    /// is called, the engine releases those for it.
    pub(super) owning_callees: RefCell<HashMap<usize, Rc<FuncDecl>>>,
}

impl World {
    /// # Safety
    /// The object of the value, if it has one, is alive.
    pub(super) unsafe fn retain(&self, value: Datum) {
        // SAFETY: the caller's promise.
        unsafe { self.description.retain(&self.description.encoding.encode(value)) }
    }
}

/// A compiled function.
#[derive(Debug)]
pub(super) struct Unit {
    pub(super) params: Vec<Type>,
    pub(super) results: Vec<Type>,
    pub(super) convention: Convention,
    /// Set once the code, which holds the unit's address, has been made.
    pub(super) code: OnceCell<Code>,
    /// How often each exit has been taken. Empty until one is.
    pub(super) exit_counts: OnceCell<Vec<Cell<u64>>>,
}

impl Unit {
    pub(super) fn code(&self) -> &Code {
        self.code.get().expect("only a unit with code runs")
    }
}

/// Why the calls in progress exit with nothing to resume.
pub(super) enum Abort {
    Panic(Panic),
    Fault(Fault),
}

/// What machine code reads of a [`Run`]. Its `frame` is the offset of its first slot, in bytes, since
/// an operation may move the slots.
#[repr(C)]
pub(super) struct Context {
    pub(super) vm: *mut (),
    pub(super) slots: *mut u8,
    /// The slots that the calls so far have needed, in bytes.
    pub(super) slot_bytes: usize,
    pub(super) stack_limit: usize,
}

impl Context {
    /// Finds the slots again, and extends them if needed. Any Rust code that had the `Vm` may have
    /// moved or shortened them.
    #[inline]
    pub(super) fn find_slots<V: Vm>(&mut self, vm: &mut V, null: impl Fn() -> Words) {
        let (slots, count) = (vm.slots(), self.slot_bytes / size_of::<V::Value>());
        if slots.len() < count {
            // SAFETY: these are the words of the variant for null.
            slots.resize_with(count, || ManuallyDrop::into_inner(unsafe { value_of(&null()) }));
        }
        self.slots = slots.as_mut_ptr().cast();
    }
}

/// A run in progress. Machine code has its address, as that of the first field.
#[repr(C)]
pub(super) struct Run<'a> {
    pub(super) context: Context,
    pub(super) world: &'a World,
    find_slots: unsafe fn(&mut Context, &Description),
    /// Innermost first.
    pub(super) departures: Vec<Departure<'a>>,
    /// The innermost call's unit, and the id of its exit.
    pub(super) first_exit: Option<(&'a Unit, u32)>,
    pub(super) abort: Option<Abort>,
    /// Whether a `drop` has panicked, and the code has not yet come to where it can be abandoned.
    pub(super) is_interrupted: bool,
}

impl<'a> Run<'a> {
    /// The `Vm` must outlive the run, and be reached only through it meanwhile.
    pub(super) fn new<V: Vm>(world: &'a World, vm: *mut V, stack_limit: usize) -> Self {
        Self {
            context: Context {
                vm: vm.cast(),
                slots: std::ptr::null_mut(),
                slot_bytes: 0,
                stack_limit,
            },
            world,
            find_slots: |context, description| {
                // SAFETY: the context's `Vm` is a `V`, which nothing else is using.
                let vm = unsafe { &mut *context.vm.cast::<V>() };
                context.find_slots(vm, || description.null_words());
            },
            departures: Vec::new(),
            first_exit: None,
            abort: None,
            is_interrupted: false,
        }
    }

    pub(super) fn reserve_slots(&mut self, bytes: usize) {
        if bytes > self.context.slot_bytes {
            self.context.slot_bytes = bytes;
            // SAFETY: the function was made for this context.
            unsafe { (self.find_slots)(&mut self.context, &self.world.description) };
        }
    }

    /// Gives up a reference that the code holds. A release has no frame state, so after a panic the code
    /// goes on until its next call, operation or constructor, which is refused.
    ///
    /// # Safety
    /// These are the words of a value that the code owns.
    pub(super) unsafe fn release_words(&mut self, value: Words) {
        // SAFETY: the caller's promise.
        if let Err(panic) = unsafe { self.world.description.release(value) } {
            (self.is_interrupted, self.context.stack_limit) = (true, usize::MAX);
            self.abort(Abort::Panic(panic));
        }
    }

    /// The same for a value of any representation.
    pub(super) fn release_value(&mut self, value: Datum) {
        if value.repr().is_managed() {
            // SAFETY: whoever started the run has promised that it is defined, so the code holds it.
            unsafe { self.release_words(self.world.description.encoding.encode(value)) }
        }
    }

    /// Gives the status that makes every call in progress exit.
    pub(super) fn abort(&mut self, cause: Abort) -> u32 {
        self.abort.get_or_insert(cause);
        Status::Exited as u32
    }

    /// Values of these types from the words that machine code passes them in.
    pub(super) fn decode(&self, types: &[Type], mut words: &[u64]) -> Vec<Datum> {
        let next = |ty: &Type| {
            let value = self.world.description.decode(ty.repr(), words);
            words = &words[self.world.description.word_count(&[*ty])..];
            value
        };
        types.iter().map(next).collect()
    }
}

/// Saves the inputs of the frame state that one call exits through.
///
/// # Safety
/// As for [`Code::exit`], with the code of `unit`, which outlives the run.
pub(super) unsafe fn exit(
    run: &mut Run<'_>,
    frame: usize,
    unit: *const Unit,
    id: u32,
    cells: *const u64,
) -> u32 {
    // SAFETY: the caller's promise.
    let unit = unsafe { &*unit };
    run.first_exit.get_or_insert((unit, id));
    // SAFETY: as above.
    let (exit, description) = (unsafe { unit.code().exit(id, cells) }, &run.world.description);
    let read = |value: ExitValue| description.decode(value.ty().repr(), value.words());
    run.departures.push(Departure {
        tables: exit.tables(),
        state: exit.state(),
        first_slot: frame / description.value_bytes(),
        inputs: exit.inputs().map(read).collect(),
    });
    Status::Exited as u32
}

/// Refuses a call for which the native stack has no room, and releases what it was handed.
///
/// # Safety
/// `transfer` holds the arguments of `unit`.
pub(super) unsafe fn refuse_call(run: &mut Run<'_>, unit: &Unit, transfer: *const u64) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { release_arguments(run, &unit.params, &unit.convention, transfer) };
    run.abort(Abort::Fault(Fault::new(FaultKind::Limit, "calls nest too deeply")))
}

/// # Safety
/// `transfer` holds arguments of these types.
unsafe fn release_arguments(
    run: &mut Run<'_>,
    params: &[Type],
    convention: &Convention,
    transfer: *const u64,
) {
    let count = run.world.description.word_count(params);
    // SAFETY: the caller's promise.
    let words = unsafe { std::slice::from_raw_parts(transfer, count) };
    for (position, argument) in run.decode(params, words).into_iter().enumerate() {
        if convention.owns_param(position) {
            run.release_value(argument);
        }
    }
}

/// What stands in for every function that has not been compiled.
pub(super) unsafe extern "C-unwind" fn call_missing(
    context: *mut c_void,
    _: *mut c_void,
    transfer: *mut u64,
    func: usize,
) -> u32 {
    // SAFETY: the context is the first field of the run, and machine code holds no Rust reference.
    let run = unsafe { &mut *context.cast::<Run<'_>>() };
    let callee = run.world.owning_callees.borrow().get(&func).cloned();
    if let Some(callee) = callee {
        // SAFETY: the caller has written the arguments.
        unsafe { release_arguments(run, callee.params(), callee.convention(), transfer) };
    }
    refuse_missing(run)
}

pub(super) fn refuse_missing(run: &mut Run<'_>) -> u32 {
    let message = "machine code calls a function that has not been compiled";
    run.abort(Abort::Fault(Fault::new(FaultKind::Unsupported, message)))
}
