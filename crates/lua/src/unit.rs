//! A unit: the IR for one entry of a function, and the tables that its steps and exits refer to.

use std::rc::Rc;

use unheap::ir::{self, Module};

use crate::bytecode::Pc;
use crate::declarations::Declarations;
use crate::entry::FunctionId;
use crate::vm::raw;

/// The IR, which a tier consumes. It takes no argument and returns a [`raw::status`].
pub(crate) struct Program {
    pub(crate) module: Module,
    pub(crate) function: ir::Function,
}

/// All that compiled code needs while it runs, in whichever tier.
pub(crate) struct Unit {
    pub(crate) declarations: Declarations,
    /// By the first argument of a `step`.
    pub(crate) steps: Box<[Step]>,
    /// By the token of a frame state's innermost frame.
    pub(crate) exits: Box<[Exit]>,
    /// By the origin of an instruction.
    pub(crate) origins: Vec<(FunctionId, Pc)>,
    /// The functions whose bytecode is in it, or whose `Proto` it compares with.
    pub(crate) functions: Vec<FunctionId>,
    /// The slots that it uses, those of inlined frames included.
    pub(crate) extent: usize,
    /// The first slot that is dead on entry.
    pub(crate) live_top: usize,
    /// Whether its bytecode allocates, so that paced code for it would differ.
    pub(crate) allocates: bool,
    /// Its instructions after the passes, by which the cost of compiling it again is judged.
    pub(crate) size: usize,
}

/// Work that compiled code hands to the VM.
pub(crate) struct Step {
    pub(crate) raw: raw::Step,
    /// What `raw.frames` points to.
    pub(crate) _frames: Box<[raw::Frame]>,
}

/// Why compiled code may be left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// A register has a type on entry that it never had before.
    EntryType,
    /// A value is not as the profile said.
    Speculation,
    /// An instruction that the profile never saw run.
    UnseenPath,
    /// An instruction that only the interpreter can run.
    Unsupported,
    LoopEnd,
    /// A poll: the collector is due, a hook has been set, or the JIT is suspended.
    Collector,
    Forced,
}

impl Reason {
    pub(crate) const ALL: [(Reason, &str); 7] = [
        (Reason::EntryType, "entry_type"),
        (Reason::Speculation, "speculation"),
        (Reason::UnseenPath, "unseen_path"),
        (Reason::Unsupported, "unsupported"),
        (Reason::LoopEnd, "loop_end"),
        (Reason::Collector, "collector"),
        (Reason::Forced, "forced"),
    ];
}

/// Where the interpreter takes over.
pub(crate) struct Exit {
    pub(crate) reason: Reason,
    /// Outermost first, without the frame that resumes.
    pub(crate) callers: Rc<[raw::Frame]>,
    pub(crate) frame: raw::Frame,
    /// The slot for `L->top`, unless a step has left it where it belongs.
    pub(crate) top: Option<usize>,
    /// The instruction whose profile was too narrow.
    pub(crate) blame: (FunctionId, Pc),
    /// Bytecodes that the statistics have counted as compiled, and that will not run.
    pub(crate) overcount: usize,
}
