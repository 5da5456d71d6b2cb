//! One run of machine code, and the Rust functions that it calls.

use std::cell::Cell;
use std::ffi::c_void;

use unheap::interp::{Completion, Datum, Fault, FaultKind, Host, Stop};
use unheap::ir::{Func, Inst, Op, Repr, State};

use super::heap::{store, undefined};
use super::object::Stored;
use super::world::{Call, World};
use super::{Heap, Program};
use crate::{Entry, ExitCause, ExitValue, Status};

/// The status of a run that cannot go on. Without a fault recorded, it ran out of stack.
pub(super) const FAULTED: u32 = 100;
/// The status of a run that the world has ended inside an operation.
const ENDED: u32 = 101;
/// Objects that may be made before the first collection.
const FIRST_COLLECTION: usize = 1 << 14;

/// The `context` of machine code.
#[repr(C)]
pub(super) struct Context {
    pub(super) entries: *const Entry,
    pub(super) stack_limit: usize,
    /// The end of the highest frame so far.
    pub(super) slots_top: *const c_void,
    pub(super) slots_end: *const Cell<Stored>,
    pub(super) roots_top: *const Cell<u64>,
    pub(super) roots_end: *const Cell<u64>,
    // The latest call: the indexes of its function, instruction and callee.
    pub(super) caller: usize,
    pub(super) caller_frame: *const c_void,
    pub(super) call: usize,
    pub(super) callee: u32,
    /// Set only for a call that will exit because of it.
    pub(super) is_invalidated: bool,
}

/// What one call in progress left behind at an exit.
pub(super) struct Departure {
    pub(super) func: Func,
    pub(super) state: State,
    pub(super) first_slot: usize,
    pub(super) inputs: Vec<Datum>,
}

/// How a run ended, before any recovery.
pub(super) struct Ending {
    pub(super) stop: Stop,
    pub(super) results: Vec<Datum>,
    /// Innermost first.
    pub(super) departures: Vec<Departure>,
}

#[repr(C)]
struct Run<'a> {
    context: Context,
    program: &'a Program,
    world: &'a mut dyn World,
    next_collection: usize,
    ending: Ending,
    fault: Option<Fault>,
}

/// # Safety
/// As for [`Runtime::call`](super::Runtime::call). The program was compiled for the world's heap,
/// and the arguments have the function's representations.
pub(super) unsafe fn run(
    program: &Program,
    world: &mut dyn World,
    func: Func,
    arguments: &[Datum],
) -> Result<Ending, Fault> {
    let heap = world.heap();
    let (results, slots) = (heap.module.func(func).results().to_vec(), heap.slots.as_ptr_range());
    let mut transfer = vec![0; 2 * arguments.len().max(results.len()).max(1)];
    encode(arguments, &mut transfer);
    let context = Context {
        entries: program.entries.as_ptr(),
        stack_limit: (&raw const transfer).addr().saturating_sub(program.stack_bytes),
        slots_top: slots.start.cast(),
        slots_end: slots.end,
        roots_top: program.roots.as_ptr(),
        roots_end: program.roots.as_ptr_range().end,
        caller: 0,
        caller_frame: slots.start.cast(),
        call: 0,
        callee: 0,
        is_invalidated: false,
    };
    let next_collection = FIRST_COLLECTION + 2 * heap.object_count();
    let ending = Ending { stop: Stop::Exited(None), results: Vec::new(), departures: Vec::new() };
    let mut run = Run { context, program, world, next_collection, ending, fault: None };
    let (entry, frame) = (program.entries[func.index()], slots.start.cast_mut().cast());
    // SAFETY: the code was made for this context and these slots, and the caller vouches for the rest.
    let status = unsafe { entry((&raw mut run).cast(), frame, transfer.as_mut_ptr()) };
    run.note_slots_used();

    let (heap, mut ending) = (run.world.heap(), run.ending);
    ending.stop = match Status::from_code(status) {
        Some(Status::Returned) => {
            ending.results = decode(heap, results.iter().map(|ty| ty.repr()), &transfer)?;
            Stop::Returned
        }
        Some(Status::Threw) => Stop::Threw(decode(heap, [Repr::Any], &transfer)?[0]),
        Some(Status::Exited) => ending.stop,
        Some(Status::Trapped) => Stop::Trapped,
        None if status == ENDED => Stop::Suspended,
        None => {
            return Err(run.fault.unwrap_or(Fault::new(FaultKind::Limit, "calls nest too deeply")));
        }
    };
    Ok(ending)
}

fn encode(values: &[Datum], transfer: &mut [u64]) {
    let words = values.iter().flat_map(|&value| {
        let code = (value.repr() == Repr::Any).then(|| store(value).kind.into());
        code.into_iter().chain([value.bits()])
    });
    transfer.iter_mut().zip(words).for_each(|(place, word)| *place = word);
}

fn decode(
    heap: &Heap,
    reprs: impl IntoIterator<Item = Repr>,
    transfer: &[u64],
) -> Result<Vec<Datum>, Fault> {
    let mut words = transfer.iter().copied();
    reprs.into_iter().map(|repr| heap.read_words(repr, &mut words)).collect()
}

fn word_count(reprs: impl Iterator<Item = Repr>) -> usize {
    reprs.map(|repr| 1 + usize::from(repr == Repr::Any)).sum()
}

impl Run<'_> {
    /// # Safety
    /// `context` is the one that [`run`] passed, and that call is in progress.
    unsafe fn of<'r>(context: *mut c_void) -> &'r mut Self {
        // SAFETY: the context is the first field, and machine code holds no Rust reference.
        unsafe { &mut *context.cast() }
    }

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

    fn collect_if_due(&mut self) {
        if self.program.collects_always || self.world.heap().object_count() >= self.next_collection
        {
            self.note_slots_used();
            let (roots, heap) = (&self.program.roots, self.world.heap());
            let live = (self.context.roots_top.addr() - roots.as_ptr().addr()) / size_of::<u64>();
            heap.collect_from(roots[..live].iter().map(Cell::get).collect());
            self.next_collection = FIRST_COLLECTION + 2 * heap.object_count();
        }
    }

    /// Gives a status, with the results or the exception.
    fn call(&mut self, call: Call<'_>) -> Result<(u32, Vec<Datum>), Fault> {
        let (function, mut results) = (call.function, Vec::new());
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

    /// An instruction that is neither inline nor a call.
    fn perform(&mut self, op: Op, arguments: &[Datum]) -> Result<Option<Datum>, Fault> {
        if matches!(op, Op::New(_)) {
            self.collect_if_due();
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
            (Op::InvalidationPoint(assumption), _) => Some(world.holds(assumption).into()),
            _ => return Err(Fault::new(FaultKind::Unsupported, op.name())),
        })
    }
}

/// Performs an instruction on the arguments at `values`, and writes its results there.
pub(super) unsafe extern "C" fn perform(
    context: *mut c_void,
    frame: *mut c_void,
    values: *mut Stored,
    func: usize,
    inst: usize,
) -> u32 {
    // SAFETY: machine code passes on its context.
    let run = unsafe { Run::of(context) };
    let (caller, inst, first_slot) =
        (Func::from_index(func), Inst::from_index(inst), run.slot_at(frame));
    let heap = run.world.heap();
    let function = run.program.body(caller);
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
            op => (Status::Returned as u32, Vec::from_iter(run.perform(op, &arguments)?)),
        };
        for (position, result) in results.into_iter().enumerate() {
            // SAFETY: there is room for the instruction's results, and for at least one value.
            unsafe { values.add(position).write(store(result)) };
        }
        Ok(status)
    });
    run.status(status)
}

/// The entry of every function that has no body.
pub(super) unsafe extern "C" fn call_undefined(
    context: *mut c_void,
    _: *mut c_void,
    transfer: *mut u64,
) -> u32 {
    // SAFETY: machine code passes on its context.
    let run = unsafe { Run::of(context) };
    let Context { caller, caller_frame, call, callee, .. } = run.context;
    let (caller, inst) = (Func::from_index(caller), Inst::from_index(call));
    let (callee, first_slot) = (Func::from_index(callee as usize), run.slot_at(caller_frame));
    let heap = run.world.heap();
    let params = heap.module.func(callee).params().iter().map(|ty| ty.repr());
    // SAFETY: the caller has written the words of the arguments.
    let words = unsafe { std::slice::from_raw_parts(transfer, word_count(params.clone())) };
    let status = decode(heap, params, words).and_then(|arguments| {
        let (function, callee, arguments) =
            (run.program.body(caller), Some(callee), &arguments[..]);
        let (status, results) =
            run.call(Call { caller, function, inst, first_slot, callee, arguments })?;
        let mut words = vec![0; word_count(results.iter().map(|result| result.repr()))];
        encode(&results, &mut words);
        // SAFETY: the caller has made room for its results, or an exception.
        unsafe { transfer.copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        Ok(status)
    });
    run.status(status)
}

/// Saves what one call leaves, to be recovered once all have returned.
pub(super) unsafe extern "C" fn exit(
    context: *mut c_void,
    frame: *mut c_void,
    cells: *const u64,
    func: usize,
    id: u32,
) -> u32 {
    // SAFETY: machine code passes on its context.
    let run = unsafe { Run::of(context) };
    let (func, first_slot) = (Func::from_index(func), run.slot_at(frame));
    // SAFETY: the shared exit code of this function passes its own id and cells.
    let exit = unsafe { run.program.code(func).exit(id, cells) };
    let (heap, ending) = (run.world.heap(), &mut run.ending);
    let read =
        |value: ExitValue| heap.read_words(value.ty().repr(), &mut value.words().iter().copied());
    let saved = exit.inputs().map(read).collect::<Result<_, _>>().and_then(|inputs| {
        ending.departures.push(Departure { func, state: exit.state(), first_slot, inputs });
        let passed: Vec<_> = exit.passed().map(read).collect::<Result<_, _>>()?;
        match exit.cause() {
            ExitCause::Returned => ending.results = passed,
            ExitCause::Threw => ending.stop = Stop::Exited(passed.first().copied()),
            ExitCause::Guard | ExitCause::Callee => {}
        }
        Ok(Status::Exited as u32)
    });
    run.status(saved)
}
