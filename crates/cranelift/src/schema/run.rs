//! One call into an engine: the state that machine code shares with Rust, and the functions that it calls.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::ManuallyDrop;

use unheap::interp::{Datum, Fault, FaultKind};
use unheap::ir::{Convention, Module, Outside, Repr, Type};

use super::Vm;
use super::description::{Description, VALUE_WORDS, Words, value_of};
use crate::link_table::LinkTable;
use crate::outcome::Departure;
use crate::{Code, ExitValue, RootChain, Status};

/// The size of a slot.
pub(super) const SLOT_BYTES: usize = 8 * VALUE_WORDS;

/// What lasts from one run to the next, but for the code.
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
}

/// A compiled function.
#[derive(Debug)]
pub(super) struct Unit {
    pub(super) params: Vec<Type>,
    pub(super) results: Vec<Type>,
    pub(super) convention: Convention,
    /// Set once the code, which holds the unit's address, has been made.
    pub(super) code: OnceCell<Code>,
}

impl Unit {
    pub(super) fn code(&self) -> &Code {
        self.code.get().expect("only a unit with code runs")
    }
}

/// Why the calls in progress exit with nothing to resume.
pub(super) enum Abort {
    Panic(Box<dyn Any + Send>),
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
    /// Follows any code that has had the `Vm`.
    #[inline]
    pub(super) fn find_slots<V: Vm>(&mut self, vm: &mut V, null: impl Fn() -> Words) {
        let (slots, count) = (vm.slots(), self.slot_bytes / SLOT_BYTES);
        if slots.len() < count {
            // SAFETY: these are the words of the variant for null.
            slots
                .resize_with(count, || ManuallyDrop::into_inner(unsafe { value_of::<V>(&null()) }));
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
    pub(super) abort: Option<Abort>,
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
            abort: None,
        }
    }

    pub(super) fn reserve_slots(&mut self, bytes: usize) {
        if bytes > self.context.slot_bytes {
            self.context.slot_bytes = bytes;
            // SAFETY: the function was made for this context.
            unsafe { (self.find_slots)(&mut self.context, &self.world.description) };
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
            words = &words[word_count(&[*ty])..];
            value
        };
        types.iter().map(next).collect()
    }
}

pub(super) fn word_count(types: &[Type]) -> usize {
    types.iter().map(|ty| if ty.repr() == Repr::Any { VALUE_WORDS } else { 1 }).sum()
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
    let code = unsafe { &*unit }.code();
    // SAFETY: as above.
    let (exit, description) = (unsafe { code.exit(id, cells) }, &run.world.description);
    let read = |value: ExitValue| description.decode(value.ty().repr(), value.words());
    run.departures.push(Departure {
        tables: exit.tables(),
        state: exit.state(),
        first_slot: frame / SLOT_BYTES,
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
    let words = unsafe { std::slice::from_raw_parts(transfer, word_count(&unit.params)) };
    for (position, argument) in run.decode(&unit.params, words).into_iter().enumerate() {
        if unit.convention.owns_param(position) {
            // SAFETY: the reference was handed over.
            unsafe { run.world.description.release(argument) };
        }
    }
    run.abort(Abort::Fault(Fault::new(FaultKind::Limit, "calls nest too deeply")))
}

/// What stands in for every function that has not been compiled.
pub(super) unsafe extern "C-unwind" fn call_missing(
    context: *mut c_void,
    _: *mut c_void,
    _: *mut u64,
    _: usize,
) -> u32 {
    // SAFETY: the context is the first field of the run, and machine code holds no Rust reference.
    refuse_missing(unsafe { &mut *context.cast::<Run<'_>>() })
}

pub(super) fn refuse_missing(run: &mut Run<'_>) -> u32 {
    let message = "machine code calls a function that has not been compiled";
    run.abort(Abort::Fault(Fault::new(FaultKind::Unsupported, message)))
}
