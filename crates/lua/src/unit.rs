//! The tables that the steps and exits of one entry's code refer to.

use std::cell::Cell;
use std::rc::Rc;

use unheap_jit::{Handle, Reason};

use crate::access::Accesses;
use crate::bytecode::Pc;
use crate::declarations::Declarations;
use crate::language::Lua;
use crate::record::{Parameter, Record};
use crate::source::FunctionId;
use crate::versions::Expectation;
use crate::vm::raw;

/// All that compiled code needs while it runs, in whichever tier.
pub(crate) struct Unit {
    pub(crate) declarations: Declarations,
    pub(crate) accesses: Accesses,
    /// By the first argument of a `step`.
    pub(crate) steps: Box<[Step]>,
    /// By the token of a frame state's innermost frame.
    pub(crate) exits: Box<[Exit]>,
    /// By the origin of an instruction.
    pub(crate) origins: Vec<(FunctionId, Pc)>,
    /// The functions whose bytecode is in it, or whose `Proto` it compares with. Its own is the first.
    pub(crate) functions: Vec<FunctionId>,
    /// The slots that it uses, those of inlined frames included.
    pub(crate) extent: usize,
    /// The first slot that is dead on entry.
    pub(crate) live_top: usize,
    /// How many parameters it has, if direct calls enter it: it is for calls, without varargs.
    pub(crate) parameters: Option<usize>,
    /// Whether it may be called lightly; see `front/light.rs`.
    pub(crate) is_sealed: bool,
    /// Whether such calls may pass tables as parts; see `front/arguments.rs`.
    pub(crate) takes_parts: bool,
    /// The other functions to which it passes parts.
    pub(crate) receivers: Vec<FunctionId>,
    /// By the argument of an `is_record`.
    pub(crate) records: Vec<Rc<Record>>,
    /// The callees that a run must have, if this is a version of a loop.
    pub(crate) expectations: Vec<Expectation>,
    /// Machine code passes its address to `uh_on_exit`.
    pub(crate) handle: Box<Handle<Lua>>,
    /// Whether its bytecode allocates, so that paced code for it would differ.
    pub(crate) allocates: bool,
}

/// Work that compiled code hands to the VM.
pub(crate) struct Step {
    pub(crate) raw: raw::Step,
    /// What `raw.frames` points to.
    pub(crate) _frames: Box<[raw::Frame]>,
}

/// Where the interpreter takes over.
pub(crate) struct Exit {
    pub(crate) reason: Reason,
    /// Outermost first, without the frame that resumes.
    pub(crate) callers: Rc<[raw::Frame]>,
    /// `None` if the callee of a light call has left, and so has completed the frames.
    pub(crate) frame: Option<raw::Frame>,
    /// The slot for `L->top`, unless a step has left it where it belongs.
    pub(crate) top: Option<usize>,
    /// The instruction whose profile was too narrow.
    pub(crate) blame: (FunctionId, Pc),
    /// Bytecodes that the statistics have counted as compiled, and that will not run.
    pub(crate) overcount: usize,
    /// The light callers that have left with it since the kit last heard of it.
    pub(crate) dragged: Cell<u32>,
    /// After a light call, the slots of the arguments that went as parts. The frame's first values are those.
    pub(crate) passed: Box<[usize]>,
    pub(crate) lesson: Option<Lesson>,
}

/// A wrong assumption that an exit reveals, and that the interpreter's profile could not. The unit is discarded
/// at once.
pub(crate) enum Lesson {
    /// The blamed call cannot pass its tables as parts.
    PassWhole,
    /// The unit's function does not leave this table as it was.
    IsChanged(Rc<Parameter>),
}
