//! Lua as `unheap-jit` knows it.

use unheap_jit::{Entry, Language};

use crate::interp::Interpreted;
use crate::native::Native;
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
        let (extent, live_top) = (unit.extent as _, unit.live_top as _);
        Self { raw: raw::Code { run, outermost: 0.into(), extent, live_top }, unit, executable }
    }
}

impl Language for Lua {
    type Source = Source;
    type Site = Seen;
    type Draft = Unit;
    type Code = Compiled;

    const INTERPRETS_IR: bool = true;

    fn first_pc(source: &Source) -> usize {
        source.start(Entry::Call)
    }

    /// A longjmp may end a run, so runs are known by their place on the C stack. That grows down, so
    /// only a run that was marked above here can be in progress.
    fn is_running(code: &Compiled) -> bool {
        code.raw.outermost.get() > raw::uh_main_stack_address()
    }

    fn recording_changed(source: &Source, is_recording: bool) {
        let proto = source.proto();
        proto.hook().is_recording.set(is_recording);
        proto.hook().countdown.set(0);
    }

    /// All running code stops after its current step.
    fn invalidated(_: &Compiled) {
        // SAFETY: only the thread that runs the JIT's state uses it.
        unsafe { raw::uh_epoch = raw::uh_epoch.wrapping_add(1) };
    }
}
