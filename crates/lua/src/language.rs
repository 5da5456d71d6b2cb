//! Lua as `unheap-jit` knows it.

use std::cell::OnceCell;
use std::ffi::c_int;

use unheap_jit::{Entry, Language};

use crate::interp::Interpreted;
use crate::native::Native;
use crate::policy;
use crate::profile::Seen;
use crate::source::Source;
use crate::unit::Unit;
use crate::vm::raw;

pub(crate) struct Lua;

pub(crate) type Function = unheap_jit::Function<Lua>;

/// A unit that can run.
#[repr(C)]
pub(crate) struct Compiled {
    /// The first field, so that a pointer to the `uh_Code` is also a pointer to this struct.
    raw: raw::Code,
    pub(crate) unit: Unit,
    pub(crate) executable: Executable,
    /// The values of `uh_epoch` when it was made, and when it was discarded.
    first_epoch: u32,
    last_epoch: OnceCell<u32>,
}

/// A unit's code, in the form that its tier runs.
pub(crate) enum Executable {
    Interpreted(Box<Interpreted>),
    Native(Box<Native>),
}

impl Compiled {
    pub(crate) fn new(unit: Unit, executable: Executable) -> Self {
        let run = match &executable {
            Executable::Interpreted(_) => raw::uh_run_machine,
            Executable::Native(native) => native.entry_point(),
        };
        let raw = raw::Code { run, extent: unit.extent as c_int, live_top: unit.live_top as c_int };
        // SAFETY: only the thread that runs the JIT's state uses these.
        let first_epoch = unsafe {
            raw::uh_greatest_extent = raw.extent.max(raw::uh_greatest_extent);
            raw::uh_epoch
        };
        Self { raw, unit, executable, first_epoch, last_epoch: OnceCell::new() }
    }
}

impl Language for Lua {
    type Source = Source;
    type Site = Seen;
    type Draft = Unit;
    type Code = Compiled;

    const INTERPRETS_IR: bool = true;

    fn extra_nanos(source: &Source, pc: usize, _: &Seen) -> u32 {
        policy::extra_nanos(source.op(pc))
    }

    fn first_pc(source: &Source) -> usize {
        source.start(Entry::Call)
    }

    /// A direct call does not record whose code it runs. So any run that began between the code's creation and
    /// its discarding may be in it. The kit first asks when it discards the code, which fixes `last_epoch`.
    fn is_running(code: &Compiled) -> bool {
        // SAFETY: only the thread that runs the JIT's state uses these.
        unsafe {
            let last_epoch = *code.last_epoch.get_or_init(|| raw::uh_epoch);
            raw::uh_has_run(code.first_epoch, last_epoch) != 0
        }
    }

    fn call_code_changed(source: &Source, code: Option<&Compiled>) {
        let proto = source.proto();
        source.unit_size.set(code.map(|code| code.unit.origins.len()));
        proto.hook().sealing.set(match code.map(|code| &code.unit) {
            Some(unit) if unit.takes_parts => raw::TAKES_PARTS,
            Some(unit) if unit.is_sealed => raw::SEALED,
            _ => 0,
        });
        proto.hook().direct.set(match code.map(|code| &code.executable) {
            Some(Executable::Native(_)) if proto.is_vararg() => raw::uh_run_with_varargs,
            Some(Executable::Native(native)) => native.entry_point(),
            _ => raw::uh_decline_call,
        });
    }

    fn recording_changed(source: &Source, is_recording: bool) {
        if !source.is_stand_in() {
            let proto = source.proto();
            proto.hook().is_recording.set(is_recording);
            proto.hook().countdown.set(0);
        }
    }

    /// All running code stops after its current step.
    fn invalidated(_: &Compiled) {
        // SAFETY: only the thread that runs the JIT's state uses it.
        unsafe { raw::uh_stop_running_code() };
    }
}
