//! The tier that runs IR on the library's reference interpreter, against the VM's real heap.
//!
//! A step may longjmp, so the machine suspends for it and `uh_run_machine`, in C, performs it.

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::Arc;

use unheap::interp::{Code, Completion, Datum, Fault, Host, HostCall, Limits, Machine, Stop};
use unheap::ir::{Const, Field, Function, HeapClass, Layout, Module, Outside, Repr, Storage};
use unheap::recover::Rebuild;

use crate::declarations::{Declarations, Object, Operation};
use crate::exit::{self, TakenExit};
use crate::heap::{Heap, datum, nullable, pointer, value};
use crate::leaves::Leaf;
use crate::library::FLOAT_FUNCTIONS;
use crate::numbers;
use crate::stats;
use crate::unit::Unit;
use crate::vm::{Thread, Value, raw, tag};

pub(crate) struct Interpreted {
    module: Module,
    code: Arc<Code>,
}

impl Interpreted {
    pub(crate) fn new(module: &Module, function: &Function, checks_types: bool) -> Self {
        let decode = if checks_types { Code::checking_types } else { Code::new };
        Self { code: Arc::new(decode(module, function)), module: module.clone() }
    }
}

/// A run of compiled code, in progress or ended by a longjmp.
struct Run {
    /// The C stack address of its driver.
    stack: usize,
    machine: Option<Machine>,
}

#[derive(Default)]
struct Runs {
    active: Vec<Run>,
    spare: Vec<Machine>,
}

impl Runs {
    fn truncate(&mut self, length: usize) {
        self.spare.extend(self.active.drain(length..).filter_map(|run| run.machine));
    }
}

thread_local! {
    static RUNS: RefCell<Runs> = RefCell::default();
}

/// Registers a run whose driver is at this C stack address, and returns the run's index.
pub(crate) fn start_run(stack: usize) -> usize {
    RUNS.with_borrow_mut(|runs| {
        // The stack grows down, so a run whose driver was not above this one is over.
        runs.truncate(runs.active.partition_point(|run| run.stack > stack));
        runs.active.push(Run { stack, machine: None });
        runs.active.len() - 1
    })
}

/// Why a run has come back to its driver.
pub(crate) enum Pause<'a> {
    Step(&'a raw::Step),
    Returned(c_int),
    Exited(TakenExit),
}

impl Interpreted {
    /// Continues the run with this index. `status` is the result of its last step, if it had one.
    pub(crate) fn resume<'a>(
        &self,
        thread: Thread,
        unit: &'a Unit,
        index: usize,
        status: c_int,
    ) -> Pause<'a> {
        RUNS.with_borrow_mut(|runs| {
            runs.truncate(index + 1);
            let run = &mut runs.active[index];
            let mut host = LuaHost(Heap { thread, declarations: &unit.declarations });
            let is_new = run.machine.is_none();
            if !is_new && status >= raw::status::RESUME {
                return Pause::Returned(status);
            }
            let machine = run.machine.get_or_insert_with(|| {
                runs.spare.pop().unwrap_or_else(|| Machine::new().with_limits(Limits::none()))
            });

            let before = machine.counters();
            let started = if is_new {
                machine.start(&self.code, &[], &mut host)
            } else {
                machine.complete(Completion::Returned, &[status.into()]);
                Ok(())
            };
            let stop = started.and_then(|()| machine.run(&self.module, &mut host));
            stats::add_executed(before, machine.counters());
            match stop {
                Ok(Stop::Suspended) => {
                    Pause::Step(&unit.steps[machine.args()[0].bits() as usize].raw)
                }
                Ok(Stop::Returned) => Pause::Returned(machine.results()[0].as_int() as c_int),
                Ok(Stop::Exited(_)) => {
                    let stopped = machine.activations().next().expect("one function is running");
                    let state = stopped.state().expect("an exit has a state");
                    Pause::Exited(exit::leave(
                        thread,
                        thread.frame().as_ptr(),
                        unit,
                        self.code.tables(),
                        state,
                        stopped.inputs(),
                    ))
                }
                Ok(stop) => panic!("compiled code stopped with {stop:?}"),
                Err(fault) => panic!("compiled code is wrong: {fault}"),
            }
        })
    }
}

struct LuaHost<'a>(Heap<'a>);

impl Host for LuaHost<'_> {
    fn outside(&mut self, outside: Outside) -> Result<Datum, Fault> {
        Ok(self.0.constant(Const::Outside(outside)))
    }

    fn has_layout(&mut self, object: Datum, layout: Layout) -> Result<bool, Fault> {
        Ok(object.tag() == Object::of(layout).tag())
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Result<Datum, Fault> {
        Ok(self.0.allocate(layout, required))
    }

    fn load(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        Ok(self.0.load(object, field))
    }

    fn store(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.0.set_field(object, field, value);
        Ok(())
    }

    fn add_field(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.0.add_field(object, field, value);
        Ok(())
    }

    fn has_field(&mut self, _: Datum, _: Field) -> Result<bool, Fault> {
        // Only removals and the limit are tested, and a real table has neither.
        Ok(false)
    }

    fn load_element(&mut self, table: Datum, _: Field, index: i64) -> Result<Datum, Fault> {
        Ok(self.0.element(table, index))
    }

    fn store_element(
        &mut self,
        table: Datum,
        field: Field,
        index: i64,
        value: Datum,
    ) -> Result<(), Fault> {
        self.0.set_element(table, field, index as usize, value);
        Ok(())
    }

    fn load_raw(&mut self, address: u64, _: Storage, _: HeapClass) -> Result<u64, Fault> {
        // SAFETY: the only raw memory is two counters: that of forced exits, and that of a loop's versions.
        Ok(unsafe { *(address as *const u64) })
    }

    fn store_raw(
        &mut self,
        address: u64,
        _: Storage,
        _: HeapClass,
        bits: u64,
    ) -> Result<(), Fault> {
        // SAFETY: as above.
        unsafe { *(address as *mut u64) = bits };
        Ok(())
    }

    fn get_stack(&mut self, slot: usize, _: Repr) -> Result<Datum, Fault> {
        Ok(datum(self.0.thread.frame().slot(slot)))
    }

    fn put_stack(&mut self, slot: usize, stored: Datum) -> Result<(), Fault> {
        // SAFETY: the stack has room for the unit's extent, which covers every slot that it names.
        unsafe { self.0.thread.frame().set_slot(slot, value(stored)) };
        Ok(())
    }

    fn host_op(&mut self, call: &mut HostCall<'_>) -> Result<Completion, Fault> {
        let operation = Declarations::operation(call.op());
        if matches!(operation, Operation::Step | Operation::Call | Operation::TailCall) {
            return Ok(Completion::Suspended);
        }
        // SAFETY: the arguments have the types that the operation declares.
        if let Some(result) = unsafe { perform(self.0.thread, operation, call) } {
            call.push_result(result);
        }
        Ok(Completion::Returned)
    }
}

/// Runs any operation but a step, and returns its last result.
///
/// # Safety
/// The arguments are as [`Operation`] describes them.
unsafe fn perform(thread: Thread, operation: Operation, call: &mut HostCall<'_>) -> Option<Datum> {
    let (args, state) = (call.args(), thread.as_ptr());
    let (int, any) = (|at: usize| args[at].as_int(), |at: usize| value(args[at]));
    let metatable = |basic_type| {
        nullable(tag::TABLE, thread.type_metatable(basic_type).map_or(0, |table| table.address()))
    };
    // SAFETY: the caller's promise; none of these helpers collects or throws, and there is one thread.
    let result = unsafe {
        match operation {
            Operation::Step | Operation::Call | Operation::TailCall => {
                unreachable!("the machine suspends for a step")
            }
            Operation::LightCall
            | Operation::WantsRecord
            | Operation::IsRecord
            | Operation::IsHeld
            | Operation::Arguments => {
                unreachable!("only machine code makes light calls")
            }
            Operation::Poll => ((&raw const raw::uh_interrupt).read_volatile() == 0).into(),
            Operation::IsStored => (raw::uh_store_failed == 0).into(),
            Operation::MakeReal | Operation::Results => return None,
            Operation::Charge => {
                raw::uh_credit -= int(0) as isize;
                if raw::uh_credit < 0 {
                    raw::uh_settle(state);
                }
                return None;
            }
            Operation::Count => {
                stats::uh_count_compiled(int(0));
                return None;
            }
            Operation::CDepth => i64::from((*state).c_calls as u16).into(),
            Operation::Top => (thread.top() as i64).into(),
            Operation::NothingToClose => (!thread.has_variable_to_close(int(0) as usize)).into(),
            Operation::MoveOpenValues => {
                raw::uh_move_open_values(state, int(0) as c_int, int(1) as c_int);
                return None;
            }
            Operation::MoveFrame => {
                raw::uh_move_frame(state, int(0) as c_int, int(1) as c_int);
                return None;
            }
            Operation::CopyVarargs => {
                raw::uh_copy_varargs(state, int(0) as c_int);
                return None;
            }
            Operation::HasRoom => {
                (raw::uh_has_room(state, args[0].bits() as *const _, int(1) as c_int) != 0).into()
            }
            Operation::FindCell => {
                nullable(tag::CELL, raw::uh_find_cell(state, int(0) as c_int) as usize)
            }
            Operation::VarargCount => (thread.frame().vararg_count() as i64).into(),
            Operation::Vararg => datum(thread.frame().vararg(int(0) as usize)),
            Operation::GetIndex => datum(raw::uh_get_index(pointer(args[0]), int(1))),
            Operation::SetIndex => {
                raw::uh_set_index(state, pointer(args[0]), int(1), any(2));
                (raw::uh_store_failed == 0).into()
            }
            Operation::Get => datum(raw::uh_get(pointer(args[0]), any(1))),
            Operation::Set => {
                raw::uh_set(state, pointer(args[0]), any(1), any(2));
                (raw::uh_store_failed == 0).into()
            }
            Operation::IsEntryWatched => {
                (raw::uh_is_entry_watched(pointer(args[0]), any(1)) != 0).into()
            }
            Operation::Inherit => datum(raw::uh_inherit(state, pointer(args[0]), pointer(args[1]))),
            Operation::InheritsNothing => {
                (raw::uh_inherits_nothing(state, pointer(args[0]), int(1)) != 0).into()
            }
            Operation::Border => raw::uh_border(pointer(args[0])).into(),
            Operation::PeekBorder => raw::uh_peek_border(pointer(args[0])).into(),
            Operation::ArrayLimit => i64::from((*pointer::<raw::Table>(args[0])).alimit).into(),
            Operation::Next => {
                let mut pair = [Value::NIL; 2];
                call.push_result(raw::uh_next(pointer(args[0]), any(1), &mut pair) != 0);
                call.push_result(datum(pair[0]));
                datum(pair[1])
            }
            Operation::RawEqual => (raw::uh_raw_equal(any(0), any(1)) != 0).into(),
            Operation::StringMetatable => metatable(raw::LUA_TSTRING),
            Operation::NumberMetatable => metatable(raw::LUA_TNUMBER),
            Operation::StringLength => (any(0).as_bytes()?.len() as i64).into(),
            Operation::StringByte => i64::from(any(0).as_bytes()?[int(1) as usize]).into(),
            Operation::Substring => {
                datum(raw::uh_substring(state, pointer(args[0]), int(1), int(2)))
            }
            Operation::Character => {
                nullable(tag::SHORT_STRING, raw::uh_characters[int(0) as usize] as usize)
            }
            Operation::TypeName => {
                let basic_type = tag::TYPE_BYTES[args[0].tag().index()] & 0xF;
                nullable(tag::SHORT_STRING, raw::uh_type_names[usize::from(basic_type)] as usize)
            }
            Operation::Leaf | Operation::ListLeaf => {
                let tagged = |it: &Datum| raw::TValue {
                    bits: it.bits(),
                    tt: tag::TYPE_BYTES[it.tag().index()],
                };
                let values: Vec<_> = args[1..].iter().map(tagged).collect();
                datum(Leaf::from_index(int(0) as usize).code()(
                    state,
                    values.as_ptr(),
                    values.len(),
                ))
            }
            Operation::LeafResult => {
                datum(Value::read(&raw const raw::uh_results[int(0) as usize]))
            }
            Operation::PushResults => {
                raw::uh_push_results(state, int(0) as c_int);
                return None;
            }
            Operation::ClosureCode => Datum::from_bits(Repr::Ptr, any(0).as_c_function()? as u64),
            Operation::Random => raw::uh_random(state, pointer(args[0])).into(),
            Operation::Arithmetic => datum(numbers::arithmetic(int(0) as usize, any(1), any(2))),
            Operation::ToFloat => numbers::to_float(any(0)).into(),
            Operation::FloatModulo => {
                raw::uh_float_modulo(args[0].as_float(), args[1].as_float()).into()
            }
            Operation::Power => raw::uh_power(args[0].as_float(), args[1].as_float()).into(),
            Operation::FloatFunction => {
                FLOAT_FUNCTIONS[int(0) as usize].1(args[1].as_float()).into()
            }
        }
    };
    Some(result)
}
