//! A Lua function as the JIT reads it: its `Proto`, and what is derived from the bytecode.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use unheap_jit::Entry;

use crate::bytecode::{self, Flow, Instruction, Op, Pc};
use crate::record::{Record, Signature};
use crate::versions::Versions;
use crate::vm::Proto;

/// Names a function. An id is never reused, while the address of a `Proto` may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(pub(crate) u64);

/// Most functions never become warm, so nothing is decoded until it is needed.
pub(crate) struct Source {
    id: FunctionId,
    proto: Proto,
    code: OnceCell<Vec<Instruction>>,
    flow: OnceCell<Flow>,
    record: OnceCell<Rc<Record>>,
    signature: OnceCell<Rc<Signature>>,
    /// The bytecodes in its code for calls, with all that is inlined there, while it has any.
    pub(crate) unit_size: Cell<Option<usize>>,
    /// Whether its code has been part of a very deep recursion; see `vm/frames.h`.
    pub(crate) is_deep: Cell<bool>,
    pub(crate) versions: Versions,
    is_stand_in: bool,
}

impl Source {
    pub(crate) fn new(id: FunctionId, proto: Proto) -> Self {
        let (code, flow, record, signature, unit_size, is_deep, versions, is_stand_in) =
            Default::default();
        Self { id, proto, code, flow, record, signature, unit_size, is_deep, versions, is_stand_in }
    }

    /// The source for a further version of one of the function's loops; see `versions.rs`.
    pub(crate) fn stand_in_for(function: &Source) -> Self {
        Self { is_stand_in: true, ..Self::new(function.id, function.proto) }
    }

    pub(crate) fn is_stand_in(&self) -> bool {
        self.is_stand_in
    }

    pub(crate) fn id(&self) -> FunctionId {
        self.id
    }

    pub(crate) fn proto(&self) -> Proto {
        self.proto
    }

    pub(crate) fn code(&self) -> &[Instruction] {
        self.code.get_or_init(|| bytecode::decode(self.proto))
    }

    /// One operation. Unlike [`code`](Self::code), this does not decode the whole function.
    pub(crate) fn op(&self, pc: Pc) -> Op {
        self.code.get().map_or_else(|| bytecode::decode_at(self.proto, pc).op, |code| code[pc].op)
    }

    pub(crate) fn flow(&self) -> &Flow {
        self.flow.get_or_init(|| Flow::new(self.proto, self.code()))
    }

    /// The one shape of table that its code returns as parts. It never changes, so all units agree.
    pub(crate) fn returned_record(&self) -> Option<&Rc<Record>> {
        self.record.get()
    }

    /// Makes this its record, unless it has one.
    pub(crate) fn adopt_record(&self, record: Record) {
        self.record.get_or_init(|| Rc::new(record));
    }

    /// The parameters that its code takes as parts. They never change either.
    pub(crate) fn signature(&self) -> Option<&Rc<Signature>> {
        self.signature.get()
    }

    /// Makes this its signature, unless it has one.
    pub(crate) fn adopt_signature(&self, signature: Signature) {
        self.signature.get_or_init(|| Rc::new(signature));
    }

    /// Whether it is short and makes a table or a closure, which is then likely to be its result.
    pub(crate) fn is_constructor(&self) -> bool {
        const SHORT: usize = 60;
        let allocates =
            |it: &Instruction| matches!(it.op, Op::NewTable { .. } | Op::Closure { .. });
        self.proto.code().len() <= SHORT && self.code().iter().any(allocates)
    }

    /// Where compiled code starts. The VM has moved the arguments of a vararg function by then.
    pub(crate) fn start(&self, entry: Entry) -> Pc {
        match entry {
            Entry::Call => self.proto.is_vararg().into(),
            Entry::Loop(head) => head,
        }
    }

    /// The entry of the innermost loop, or else the function, that contains the loop at `head`.
    pub(crate) fn entry_around(&self, head: Pc) -> Entry {
        let inner = self.flow().loop_at(self.code(), head);
        let mut later = self.code().iter().enumerate().skip(inner.end() + 1);
        let outer = later.find_map(|(pc, instruction)| {
            let target = instruction.successors().find(|target| target < inner.start())?;
            Some(match instruction.op {
                Op::ForLoop { .. } => pc,
                Op::IterateLoop { .. } => pc - 1,
                _ => target,
            })
        });
        outer.map_or(Entry::Call, Entry::Loop)
    }
}
