//! The types that a host brings, and the names that it shares with the kit.

/// Why a unit has no code, or a file could not be written.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// A place where compiled code starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    /// The start of a function.
    Call,
    /// The head of a loop, by its pc.
    Loop(usize),
}

/// Why compiled code leaves through an exit. The first three are failed speculations, which a
/// recompilation with a wider profile removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// A slot has a tag on entry that is not among the [entry's tags](crate::Function::entry_tags).
    EntryType,
    /// A value is not as the profile said.
    Speculation,
    /// The profile never saw the instruction run.
    UnseenPath,
    /// Only the interpreter can run the instruction.
    Unsupported,
    /// The loop that the unit was made for has ended.
    LoopEnd,
    /// A poll: the collector is due, or the host has been interrupted.
    Collector,
    /// Something that the unit [depends on](crate::Compilation::depend_on) has ended.
    Invalidated,
    /// [`Options::fail_guard_every`](crate::Options::fail_guard_every) has made a guard fail.
    Forced,
}

/// The types of a host, and what the kit must know of it outside a compilation.
///
/// Its functions may run whenever a [`Function`](crate::Function) or a [`Watch`](crate::Watch) is
/// dropped. They must not call the kit.
pub trait Language: Sized + 'static {
    /// What the host keeps for a function, such as its bytecode.
    type Source;
    /// What one instruction has seen, such as a [`Site`](crate::Site). It must only ever widen.
    type Site: Clone + Default + PartialEq;
    /// What [`translate`](crate::Compile::translate) hands to [`lower`](crate::Compile::lower).
    type Draft;
    /// What a [`Unit`](crate::Unit) runs. It is dropped when the unit is freed.
    type Code;

    /// About how long the interpreter takes for a simple instruction. A slower one has more to gain, so
    /// its code is compiled sooner. See also [`extra_nanos`](Self::extra_nanos).
    const INSTRUCTION_NANOS: u32 = 3;
    /// About how many instructions of IR the front end makes of one of the interpreter's. The ledger judges
    /// by this what a unit saves. The default suits a front end that loads and stores slots.
    const IR_PER_INSTRUCTION: usize = 8;
    /// About how long it takes to [observe](crate::Function::observe) an instruction, with the host's part.
    const OBSERVATION_NANOS: u32 = 150;
    /// About how long it takes to enter code from the interpreter and to come back.
    /// [`arrive`](crate::Jit::arrive) passes over a unit whose runs save less.
    const ENTRY_NANOS: u32 = 20;
    /// Whether the host has [`Tier::Interp`](crate::Tier::Interp).
    const INTERPRETS_IR: bool = false;

    /// About how much longer than [`INSTRUCTION_NANOS`](Self::INSTRUCTION_NANOS) the interpreter takes for
    /// an instruction, such as a call or an allocation. Slower code is compiled sooner.
    ///
    /// The kit asks each time that the instruction is observed. It also asks once, with a blank site, about
    /// each instruction of a short function that is still cold.
    fn extra_nanos(_source: &Self::Source, _pc: usize, _site: &Self::Site) -> u32 {
        0
    }

    /// The pc at which [`Entry::Call`] starts.
    fn first_pc(_source: &Self::Source) -> usize {
        0
    }

    /// Whether a call may be in this code although no [`Running`](crate::Running) is held. Only a host
    /// that enters code through a [`Point`](crate::Point) has to say.
    fn is_running(_code: &Self::Code) -> bool {
        false
    }

    /// The machine code that a function's [link](crate::Optimized::link) is to call. Only a host that
    /// links calls has to give it.
    fn linkable(_code: &Self::Code) -> Option<&unheap_cranelift::Code> {
        None
    }

    /// The code of a function's [`Entry::Call`] has been installed, or taken away. This is for a host
    /// that keeps its address in the function's own object.
    fn call_code_changed(_source: &Self::Source, _code: Option<&Self::Code>) {}

    /// A function has started or stopped [recording](crate::Function::is_recording). This is for an
    /// interpreter that keeps a flag of its own.
    fn recording_changed(_source: &Self::Source, _is_recording: bool) {}

    /// Something that this code depends on has ended. Calls that are in it must exit before they
    /// rely on that again; see also [`invalidated_flag`](crate::Optimized::invalidated_flag).
    fn invalidated(_code: &Self::Code) {}
}
