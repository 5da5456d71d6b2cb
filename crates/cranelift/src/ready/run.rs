//! One run of machine code, and the Rust functions that it calls.

use std::cell::Cell;
use std::ffi::c_void;

use unheap::interp::{Completion, Datum, Fault, FaultKind, Host};
use unheap::ir::{Func, Function, Inst, Op, Repr, SlotAccess, SlotSet};

use super::heap::{store, undefined};
use super::object::Stored;
use super::outcome::Unwinding;
use super::{Callee, Heap, Operations, Outcome, Request, Runtime};
use crate::{Entry, Status};

/// The status of a run that cannot go on. Without a fault recorded, it ran out of stack.
pub(super) const FAULTED: u32 = 100;
/// Objects that may be made before the first collection.
const FIRST_COLLECTION: usize = 1 << 14;

/// The `context` of machine code.
#[repr(C)]
pub(super) struct Context {
    pub(super) entries: *const Entry,
    pub(super) stack_limit: usize,
    pub(super) slots_end: *const Cell<Stored>,
    pub(super) roots_top: *const Cell<u64>,
    pub(super) roots_end: *const Cell<u64>,
    /// The index of the function that was called last.
    pub(super) callee: u32,
    /// Whether that call has a frame state.
    pub(super) caller_can_exit: bool,
    /// Set only for a call that will exit because of it.
    pub(super) is_invalidated: bool,
}

#[repr(C)]
struct Run<'a, 'm> {
    context: Context,
    runtime: &'a mut Runtime<'m>,
    operations: &'a mut dyn Operations,
    next_collection: usize,
    unwinding: Unwinding,
    fault: Option<Fault>,
}

/// # Safety
/// As for [`Runtime::call`]; the arguments have the function's representations.
pub(super) unsafe fn run(
    runtime: &mut Runtime<'_>,
    func: Func,
    arguments: &[Datum],
    operations: &mut dyn Operations,
) -> Result<Outcome, Fault> {
    let results = runtime.heap.module.func(func).results();
    let mut transfer = vec![0; 2 * arguments.len().max(results.len()).max(1)];
    encode(arguments, &mut transfer);
    let (entry, slots) = (runtime.entries[func.index()], runtime.heap.slots.as_ptr_range());
    let context = Context {
        entries: runtime.entries.as_ptr(),
        stack_limit: (&raw const transfer).addr().saturating_sub(runtime.stack_bytes),
        slots_end: slots.end,
        roots_top: runtime.roots.as_ptr(),
        roots_end: runtime.roots.as_ptr_range().end,
        callee: func.index() as u32,
        caller_can_exit: false,
        is_invalidated: false,
    };
    let next_collection = FIRST_COLLECTION + 2 * runtime.heap.object_count();
    let unwinding = Unwinding::default();
    let mut run = Run { context, runtime, operations, next_collection, unwinding, fault: None };
    // SAFETY: the code was made for this context and these slots, and the caller vouches for the rest.
    let status = unsafe {
        entry((&raw mut run).cast(), slots.start.cast_mut().cast(), transfer.as_mut_ptr())
    };
    let heap = &run.runtime.heap;
    match Status::from_code(status) {
        Some(Status::Returned) => {
            decode(heap, results.iter().map(|ty| ty.repr()), &transfer).map(Outcome::Returned)
        }
        Some(Status::Threw) => Ok(Outcome::Threw(decode(heap, [Repr::Any], &transfer)?[0])),
        Some(Status::Exited) => Ok(run.unwinding.finish()),
        Some(Status::Trapped) => Ok(Outcome::Trapped),
        None => Err(run.fault.unwrap_or(Fault::new(FaultKind::Limit, "the calls nest too deeply"))),
    }
}

fn encode(values: &[Datum], transfer: &mut [u64]) {
    let words = values.iter().flat_map(|&value| {
        let code = (value.repr() == Repr::Any).then(|| store(value).kind.into());
        code.into_iter().chain([value.bits()])
    });
    transfer.iter_mut().zip(words).for_each(|(place, word)| *place = word);
}

fn decode(
    heap: &Heap<'_>,
    reprs: impl IntoIterator<Item = Repr>,
    transfer: &[u64],
) -> Result<Vec<Datum>, Fault> {
    let mut words = transfer.iter().copied();
    reprs.into_iter().map(|repr| heap.read_words(repr, &mut words)).collect()
}

fn word_count(reprs: impl Iterator<Item = Repr>) -> usize {
    reprs.map(|repr| 1 + usize::from(repr == Repr::Any)).sum()
}

impl<'m> Run<'_, 'm> {
    /// # Safety
    /// `context` is the one that [`run`] passed, and that call is in progress.
    unsafe fn of<'r>(context: *mut c_void) -> &'r mut Self {
        // SAFETY: the context is the first field, and machine code holds no Rust reference.
        unsafe { &mut *context.cast() }
    }

    fn body(&self, func: usize) -> &'m Function {
        self.runtime.heap.module.body(Func::from_index(func)).expect("it has been compiled")
    }

    fn first_slot(&self, frame: *const c_void) -> usize {
        (frame.addr() - self.runtime.heap.slots.as_ptr().addr()) / size_of::<Stored>()
    }

    fn status(&mut self, result: Result<Status, Fault>) -> u32 {
        result.map_or_else(
            |fault| {
                self.fault = Some(fault);
                FAULTED
            },
            |status| status as u32,
        )
    }

    fn collect_if_due(&mut self) {
        let Runtime { heap, roots, collects_always, .. } = self.runtime;
        if *collects_always || heap.object_count() >= self.next_collection {
            let live = (self.context.roots_top.addr() - roots.as_ptr().addr()) / size_of::<u64>();
            heap.collect_from(roots[..live].iter().map(Cell::get).collect());
            self.next_collection = FIRST_COLLECTION + 2 * heap.object_count();
        }
    }

    /// Runs an operation or a function without a body. Gives its results, or its exception.
    fn request(
        &mut self,
        request: Request<'_>,
        expected: impl Iterator<Item = Repr>,
        can_exit: bool,
    ) -> Result<(Status, Vec<Datum>), Fault> {
        let mut results = Vec::new();
        let completion = self.operations.perform(&mut self.runtime.heap, &request, &mut results)?;
        self.context.is_invalidated = can_exit && matches!(completion, Completion::Invalidated(_));
        let fits = results.iter().map(|result| result.repr()).eq(expected);
        match completion {
            Completion::Threw(exception) | Completion::Invalidated(Some(exception))
                if exception.repr() == Repr::Any =>
            {
                Ok((Status::Threw, vec![exception]))
            }
            Completion::Returned | Completion::Invalidated(None) if fits => {
                Ok((Status::Returned, results))
            }
            _ => Err(undefined("a call ends with values of other kinds than it should")),
        }
    }

    fn perform(
        &mut self,
        function: &Function,
        inst: Inst,
        first_slot: usize,
        arguments: &[Datum],
    ) -> Result<(Status, Vec<Datum>), Fault> {
        let op = function.op(inst);
        if matches!(op, Op::New(_)) {
            self.collect_if_due();
        }
        let heap = &mut self.runtime.heap;
        let done = |()| None;
        let result = match (op, arguments) {
            (Op::Host(op, _), _) => {
                let slots = function.slot_access(inst, heap.module);
                let request = Request::new(Callee::Op(op), arguments, first_slot, &slots);
                let expected = function.results(inst).map(|result| function.repr(result));
                return self.request(request, expected, function.state_of(inst).is_some());
            }
            (Op::New(layout), _) => Some(heap.allocate(layout, arguments)?),
            (Op::Load(field), &[object]) => Some(heap.load(object, field)?),
            (Op::HasField(field), &[object]) => Some(heap.has_field(object, field)?.into()),
            (Op::Store(field) | Op::AddField(field), &[object, value]) => {
                heap.add_field(object, field, value).map(done)?
            }
            (Op::RemoveField(field), &[object]) => heap.remove_field(object, field).map(done)?,
            (Op::SetLayout(layout), &[object]) => heap.set_layout(object, layout).map(done)?,
            (Op::LoadRaw(storage, class), &[address]) => {
                Some(Datum::from_bits(Repr::I64, heap.load_raw(address.bits(), storage, class)?))
            }
            (Op::StoreRaw(storage, class), &[address, value]) => {
                heap.store_raw(address.bits(), storage, class, value.bits()).map(done)?
            }
            (Op::InvalidationPoint(assumption), _) => {
                Some(self.operations.holds(assumption).into())
            }
            _ => return Err(Fault::new(FaultKind::Unsupported, op.name())),
        };
        Ok((Status::Returned, result.into_iter().collect()))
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
    let (function, inst) = (run.body(func), Inst::from_index(inst));
    // SAFETY: machine code has written one value for each argument.
    let arguments = unsafe { std::slice::from_raw_parts(values, function.args(inst).len()) };
    let arguments: Result<Vec<_>, _> =
        arguments.iter().map(|&it| run.runtime.heap.datum(it)).collect();
    let performed =
        arguments.and_then(|it| run.perform(function, inst, run.first_slot(frame), &it));
    let status = performed.map(|(status, results)| {
        for (position, result) in results.into_iter().enumerate() {
            // SAFETY: there is room for the instruction's results, and for at least one value.
            unsafe { values.add(position).write(store(result)) };
        }
        status
    });
    run.status(status)
}

/// The entry of every function that has no body.
pub(super) unsafe extern "C" fn call_undefined(
    context: *mut c_void,
    frame: *mut c_void,
    transfer: *mut u64,
) -> u32 {
    // SAFETY: machine code passes on its context.
    let run = unsafe { Run::of(context) };
    let func = Func::from_index(run.context.callee as usize);
    let decl = run.runtime.heap.module.func(func);
    let params = decl.params().iter().map(|ty| ty.repr());
    // SAFETY: the caller has written the words of the arguments.
    let words = unsafe { std::slice::from_raw_parts(transfer, word_count(params.clone())) };
    let status = decode(&run.runtime.heap, params, words).and_then(|arguments| {
        let slots = SlotAccess::none().with_reads(SlotSet::all()).with_may_write(SlotSet::all());
        let request = Request::new(Callee::Func(func), &arguments, run.first_slot(frame), &slots);
        let expected = decl.results().iter().map(|ty| ty.repr());
        let (status, results) = run.request(request, expected, run.context.caller_can_exit)?;
        let mut words = vec![0; word_count(results.iter().map(|result| result.repr()))];
        encode(&results, &mut words);
        // SAFETY: the caller has made room for the results, or an exception.
        unsafe { transfer.copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        Ok(status)
    });
    run.status(status)
}

/// Recovers the frames of one call, which are the parents of those recovered so far.
pub(super) unsafe extern "C" fn exit(
    context: *mut c_void,
    frame: *mut c_void,
    cells: *const u64,
    func: usize,
    id: u32,
) -> u32 {
    // SAFETY: machine code passes on its context.
    let run = unsafe { Run::of(context) };
    let first_slot = run.first_slot(frame);
    let Runtime { heap, codes, .. } = run.runtime;
    // SAFETY: the shared exit code of this function passes its own id and cells.
    let exit = unsafe { codes[func].as_ref().expect("it is running").exit(id, cells) };
    let recovered = run.unwinding.add(heap, &exit, first_slot);
    run.status(recovered.map(|()| Status::Exited))
}
