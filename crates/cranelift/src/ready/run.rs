//! One run of machine code, and the Rust functions that it calls.

pub(super) mod checks;

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::take;

use unheap::interp::{Completion, Datum, Fault, FaultKind, Host, Stop};
use unheap::ir::{Func, Function, Inst, Op, Repr};

use super::heap::undefined;
use super::object::Stored;
use super::world::{Call, World};
use super::{Heap, Program};
use crate::helper::called_by_machine_code;
use crate::outcome::{Departure, Ending};
use crate::{ExitCause, ExitValue, RootChain, Status};

/// The status of a run that has recorded a fault.
const FAULTED: u32 = 100;
/// The status of a run that ended inside a closure which the model host called.
const ENDED: u32 = 101;
/// The status of a call that has no room for its frame or its slots.
pub(super) const TOO_DEEP: u32 = 102;
/// The status of checked code that divides wrongly or reaches `unreachable`.
pub(super) const UNDEFINED: u32 = 103;
/// The status of checked code that has used up [`Context::blocks_left`].
pub(super) const TOO_LONG: u32 = 104;
/// Objects that may be made before the first collection.
const FIRST_COLLECTION: usize = 1 << 14;

/// The `context` of machine code.
#[repr(C)]
pub(super) struct Context {
    /// The address of each function's link.
    pub(super) links: *const usize,
    pub(super) stack_limit: usize,
    /// How many more blocks checked code may run.
    pub(super) blocks_left: u64,
    /// The end of the highest frame so far.
    pub(super) slots_top: *const c_void,
    pub(super) slots_end: *const Cell<Stored>,
    pub(super) roots: *const RootChain,
    /// How many calls were in progress at the latest call, and at the latest exit.
    pub(super) caller_depth: usize,
    pub(super) exit_depth: usize,
    // The latest call, for a callee without a body: the indexes of the calling function and of the
    // instruction, and the caller's `frame`.
    pub(super) caller: usize,
    pub(super) caller_frame: *const c_void,
    pub(super) call: usize,
    /// Whether the latest call has invalidated its caller, and has a frame state to exit through.
    pub(super) is_invalidated: bool,
}

/// A run in progress. Machine code has its address, as that of the first field.
#[repr(C)]
pub(super) struct Run<'a, 'p> {
    context: Context,
    program: &'p Program,
    world: &'a mut dyn World,
    roots: &'a RootChain,
    next_collection: usize,
    /// What is left of [`Program::stress_budget`].
    stress_budget: usize,
    stop: Stop,
    /// What the call that invalidated the code returned.
    results: Vec<Datum>,
    departures: Vec<Departure<'p>>,
    /// How many calls were in progress at the first exit.
    exited_calls: usize,
    fault: Option<Fault>,
}

/// Whether the run returns or a panic unwinds it, the collector must learn which slots it wrote.
impl Drop for Run<'_, '_> {
    fn drop(&mut self) {
        self.note_slots_used();
    }
}

/// Calls a function's machine code. Also tells whether every call has accounted for its references,
/// which a trap does not, nor an exit through a call that has no frame state.
///
/// # Safety
/// The program was compiled for the world's heap. Unless it is checked, the run is defined, as for
/// [`Runtime::call`](super::Runtime::call).
pub(super) unsafe fn enter<'p>(
    program: &'p Program,
    world: &mut dyn World,
    func: Func,
    arguments: &[Datum],
) -> Result<(Ending<'p>, bool), Fault> {
    let heap = world.heap();
    let decl = heap.module.func(func);
    let fits = arguments.iter().map(|it| it.repr()).eq(decl.params().iter().map(|ty| ty.repr()));
    if !fits || program.functions[func.index()].is_none() {
        return Err(undefined(&format!("`{}` has no body that takes such arguments", decl.name())));
    }
    let (results, slots) = (decl.results().to_vec(), heap.slots.as_ptr_range());
    let mut transfer = vec![0; heap.any_words * arguments.len().max(results.len()).max(1)];
    encode(heap, arguments, &mut transfer)?;
    let roots = &RootChain::new();
    let context = Context {
        links: program.links.addresses.as_ptr(),
        stack_limit: (&raw const transfer).addr().saturating_sub(program.stack_bytes),
        blocks_left: program.block_limit.unwrap_or(0),
        slots_top: slots.start.cast(),
        slots_end: slots.end,
        roots,
        caller_depth: 0,
        exit_depth: 0,
        caller: 0,
        caller_frame: slots.start.cast(),
        call: 0,
        is_invalidated: false,
    };
    let next_collection = FIRST_COLLECTION + 2 * heap.object_count();
    let mut run = Run {
        context,
        program,
        world,
        roots,
        next_collection,
        stress_budget: program.stress_budget,
        stop: Stop::Exited(None),
        results: Vec::new(),
        departures: Vec::new(),
        exited_calls: 0,
        fault: None,
    };
    let (entry, frame) = (program.running(func).1.entry(), slots.start.cast_mut().cast());
    // SAFETY: the code was made for this context and these slots, and the caller vouches for the rest.
    let status = unsafe { entry((&raw mut run).cast(), frame, transfer.as_mut_ptr()) };

    let heap = run.world.heap();
    let stop = match Status::from_code(status) {
        Some(Status::Returned) => {
            run.results = decode(heap, results.iter().map(|ty| ty.repr()), &transfer)?;
            Stop::Returned
        }
        Some(Status::Threw) => Stop::Threw(decode(heap, [Repr::Any], &transfer)?[0]),
        Some(Status::Exited) => run.stop,
        Some(Status::Trapped) => Stop::Trapped,
        None if status == ENDED => Stop::Suspended,
        None => return Err(run.fault.take().unwrap_or_else(|| fault_of(status))),
    };
    let (results, departures) = (take(&mut run.results), take(&mut run.departures));
    let is_settled =
        !matches!(stop, Stop::Trapped | Stop::Suspended) && departures.len() == run.exited_calls;
    Ok((Ending { stop, results, departures }, is_settled))
}

/// The fault for a status that machine code returns without calling Rust.
fn fault_of(status: u32) -> Fault {
    match status {
        TOO_DEEP => Fault::new(FaultKind::Limit, "calls nest too deeply"),
        TOO_LONG => {
            Fault::new(FaultKind::Limit, "machine code runs longer than the interpreter did")
        }
        _ => undefined("a division by zero or with overflow, or `unreachable` is reached"),
    }
}

fn encode(heap: &Heap, values: &[Datum], transfer: &mut [u64]) -> Result<(), Fault> {
    let mut places = transfer.iter_mut();
    for &value in values {
        let Stored { kind, bits, second } = heap.stored(value)?;
        let words = if value.repr() == Repr::Any {
            &[kind.into(), bits, second][..heap.any_words]
        } else {
            &[bits]
        };
        words.iter().zip(&mut places).for_each(|(&word, place)| *place = word);
    }
    Ok(())
}

fn decode(
    heap: &Heap,
    reprs: impl IntoIterator<Item = Repr>,
    transfer: &[u64],
) -> Result<Vec<Datum>, Fault> {
    let mut words = transfer.iter().copied();
    reprs.into_iter().map(|repr| heap.read_words(repr, &mut words)).collect()
}

fn word_count(heap: &Heap, reprs: impl Iterator<Item = Repr>) -> usize {
    reprs.map(|repr| if repr == Repr::Any { heap.any_words } else { 1 }).sum()
}

impl Run<'_, '_> {
    fn slot_at(&mut self, frame: *const c_void) -> usize {
        (frame.addr() - self.world.heap().slots.as_ptr().addr()) / size_of::<Stored>()
    }

    fn note_slots_used(&mut self) {
        let top = self.slot_at(self.context.slots_top);
        let used = &mut self.world.heap().slots_used;
        *used = top.max(*used);
    }

    fn status(&mut self, result: Result<u32, Fault>) -> u32 {
        result.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            FAULTED
        })
    }

    /// Collects if enough objects have been made. Call it only in an instruction that allocates or
    /// may collect. That instruction's arguments are roots already, except those of a tail call,
    /// which are in no frame and must be passed as `kept`.
    pub(super) fn collect_if_due(&mut self, kept: &[Datum]) {
        if self.stress_budget == 0 && self.world.heap().object_count() < self.next_collection {
            return;
        }
        self.note_slots_used();
        let heap = self.world.heap();
        // SAFETY: the innermost frame is in such an instruction, and the others are in calls.
        unsafe { heap.collect_under(self.roots, kept) };
        self.next_collection = FIRST_COLLECTION + 2 * heap.object_count();
        self.stress_budget =
            self.stress_budget.saturating_sub(heap.object_count() + heap.slots_used);
    }

    /// Has the world perform a call. Gives its status, with its results or its exception.
    fn call(&mut self, call: Call<'_>) -> Result<(u32, Vec<Datum>), Fault> {
        let (function, mut results) = (call.function, Vec::new());
        if function.effects(call.inst, self.world.heap().module()).may_collect() {
            self.collect_if_due(call.arguments);
        }
        let completion = self.world.perform(call, &mut results)?;
        self.context.is_invalidated = matches!(completion, Completion::Invalidated(_))
            && function.state_of(call.inst).is_some();
        let expected = function.results(call.inst).map(|result| function.repr(result));
        let fits = results.iter().map(|result| result.repr()).eq(expected);
        match completion {
            Completion::Suspended => Ok((ENDED, Vec::new())),
            Completion::Threw(exception) | Completion::Invalidated(Some(exception))
                if exception.repr() == Repr::Any =>
            {
                Ok((Status::Threw as u32, vec![exception]))
            }
            Completion::Returned | Completion::Invalidated(None) if fits => {
                Ok((Status::Returned as u32, results))
            }
            _ => Err(undefined("a call ends with values of other kinds than it should")),
        }
    }

    /// Performs an instruction that has no inline code and is no call.
    fn perform(
        &mut self,
        op: Op,
        first_slot: usize,
        arguments: &[Datum],
    ) -> Result<Option<Datum>, Fault> {
        if matches!(op, Op::New(_)) {
            self.collect_if_due(&[]);
        }
        let (world, done) = (&mut *self.world, |()| None);
        Ok(match (op, arguments) {
            (Op::New(layout), _) => Some(world.heap().allocate(layout, arguments)?),
            (Op::Load(field), &[object]) => Some(world.heap().load(object, field)?),
            (Op::HasField(field), &[object]) => Some(world.heap().has_field(object, field)?.into()),
            (Op::Store(field) | Op::AddField(field), &[object, value]) => {
                world.heap().add_field(object, field, value).map(done)?
            }
            (Op::RemoveField(field), &[object]) => {
                world.heap().remove_field(object, field).map(done)?
            }
            (Op::LoadWeak(field), &[object]) => Some(world.heap().load_weak(object, field)?),
            (Op::StoreWeak(field), &[object, value]) => {
                world.heap().store_weak(object, field, value).map(done)?
            }
            (Op::SetLayout(layout), &[object]) => {
                world.heap().set_layout(object, layout).map(done)?
            }
            (Op::LoadRaw(storage, class), &[address]) => {
                let bits = world.raw_memory().load_raw(address.bits(), storage, class)?;
                Some(Datum::from_bits(Repr::I64, bits))
            }
            (Op::StoreRaw(storage, class), &[address, value]) => world
                .raw_memory()
                .store_raw(address.bits(), storage, class, value.bits())
                .map(done)?,
            (Op::Release, &[object]) => world.heap().release(object).map(done)?,
            (Op::ReleaseStack(slot), _) => {
                world.heap().release_stack(first_slot + slot.index()).map(done)?
            }
            (Op::InvalidationPoint(assumption), _) => Some(world.holds(assumption).into()),
            _ => return Err(Fault::new(FaultKind::Unsupported, op.name())),
        })
    }
}

/// Performs an instruction on the arguments at `values`, and writes its results there.
///
/// # Safety
/// `values` holds the instruction's arguments, and has room for its results and at least one value.
pub(super) unsafe fn perform(
    run: &mut Run<'_, '_>,
    frame: *mut c_void,
    values: *mut Stored,
    func: usize,
    function: &Function,
    inst: usize,
) -> u32 {
    let (caller, inst, first_slot) =
        (Func::from_index(func), Inst::from_index(inst), run.slot_at(frame));
    let heap = run.world.heap();
    // SAFETY: machine code has written one value for each argument.
    let arguments = unsafe { std::slice::from_raw_parts(values, function.args(inst).len()) };
    let arguments: Result<Vec<_>, _> = arguments.iter().map(|&it| heap.datum(it)).collect();
    let status = arguments.and_then(|arguments| {
        let (status, results) = match function.op(inst) {
            Op::Host(..) => run.call(Call {
                caller,
                function,
                inst,
                first_slot,
                callee: None,
                arguments: &arguments,
            })?,
            op => {
                (Status::Returned as u32, Vec::from_iter(run.perform(op, first_slot, &arguments)?))
            }
        };
        for (position, result) in results.into_iter().enumerate() {
            let result = run.world.heap().stored(result)?;
            // SAFETY: there is room for the instruction's results, and for at least one value.
            unsafe { values.add(position).write(result) };
        }
        Ok(status)
    });
    run.status(status)
}

/// The fallback of every link, which hands a call of a function without a body to the world.
pub(super) unsafe extern "C-unwind" fn call_undefined(
    context: *mut c_void,
    _: *mut c_void,
    transfer: *mut u64,
    callee: usize,
) -> u32 {
    // SAFETY: the context is the first field of the run, and machine code holds no Rust reference.
    let run = unsafe { &mut *context.cast::<Run<'_, '_>>() };
    let Context { caller, caller_frame, call, .. } = run.context;
    let (caller, inst) = (Func::from_index(caller), Inst::from_index(call));
    let (callee, first_slot) = (Func::from_index(callee), run.slot_at(caller_frame));
    let heap = run.world.heap();
    let params = heap.module.func(callee).params().iter().map(|ty| ty.repr());
    // SAFETY: the caller has written the words of the arguments.
    let words = unsafe { std::slice::from_raw_parts(transfer, word_count(heap, params.clone())) };
    let status = decode(heap, params, words).and_then(|arguments| {
        let (function, callee, arguments) =
            (run.program.body(caller), Some(callee), &arguments[..]);
        let (status, results) = called_by_machine_code(|| {
            run.call(Call { caller, function, inst, first_slot, callee, arguments })
        })?;
        let mut words =
            vec![0; word_count(run.world.heap(), results.iter().map(|result| result.repr()))];
        encode(run.world.heap(), &results, &mut words)?;
        // SAFETY: the caller has made room for its results, or an exception.
        unsafe { transfer.copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        Ok(status)
    });
    run.status(status)
}

/// Saves the inputs of the frame state that one call exits through. They are recovered once every call
/// has returned.
///
/// # Safety
/// As for [`Code::exit`](crate::Code::exit), with the code of `func`.
pub(super) unsafe fn exit(
    run: &mut Run<'_, '_>,
    frame: *mut c_void,
    cells: *const u64,
    func: usize,
    id: u32,
) -> u32 {
    let ((function, code), first_slot) =
        (run.program.running(Func::from_index(func)), run.slot_at(frame));
    run.exited_calls = run.exited_calls.max(run.context.exit_depth);
    // SAFETY: the shared exit code of this function passes its own id and cells.
    let exit = unsafe { code.exit(id, cells) };
    let heap = run.world.heap();
    let read =
        |value: ExitValue| heap.read_words(value.ty().repr(), &mut value.words().iter().copied());
    let inputs: Result<Vec<_>, _> = exit.inputs().map(read).collect();
    let passed: Result<Vec<_>, _> = exit.passed().map(read).collect();
    let saved = inputs.and_then(|inputs| {
        let (tables, state, passed) = (exit.tables(), exit.state(), passed?);
        run.departures.push(Departure { tables, state, first_slot, inputs });
        for (position, &result) in passed.iter().enumerate() {
            let is_borrowed = exit.cause() == ExitCause::Returned
                && function.lender(exit.inst(), position, &heap.module).is_some();
            if is_borrowed && heap.module.counted_tags().contains(result.tag()) {
                heap.retain(result)?;
            }
        }
        match exit.cause() {
            ExitCause::Returned => run.results = passed,
            ExitCause::Threw => run.stop = Stop::Exited(passed.first().copied()),
            ExitCause::Guard | ExitCause::Callee => {}
        }
        Ok(Status::Exited as u32)
    });
    run.status(saved)
}
