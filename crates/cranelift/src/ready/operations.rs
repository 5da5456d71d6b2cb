//! How the host of a [`Runtime`](super::Runtime) performs declared operations.

use unheap::interp::{Completion, Datum, Fault, FaultKind};
use unheap::ir::{Assumption, Func, HostOp, SlotAccess};

use super::Heap;

/// What a [`Request`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Callee {
    /// A declared operation.
    Op(HostOp),
    /// A function that has no body.
    Func(Func),
}

/// A call from machine code to the host.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub(super) callee: Callee,
    pub(super) args: &'a [Datum],
    pub(super) first_slot: usize,
    pub(super) slots: &'a SlotAccess,
}

impl<'a> Request<'a> {
    /// What is called.
    pub fn callee(&self) -> Callee {
        self.callee
    }

    /// Its arguments.
    pub fn args(&self) -> &'a [Datum] {
        self.args
    }

    /// The slot of the heap from which [`slots`](Self::slots) are counted.
    pub fn first_slot(&self) -> usize {
        self.first_slot
    }

    /// The slots that it may touch.
    pub fn slots(&self) -> &'a SlotAccess {
        self.slots
    }
}

/// What the declared operations do. `()` has none.
pub trait Operations {
    /// Runs one, and pushes its results. A panic in it unwinds out of [`Runtime::call`](super::Runtime::call).
    fn perform(
        &mut self,
        heap: &mut Heap,
        request: &Request<'_>,
        results: &mut Vec<Datum>,
    ) -> Result<Completion, Fault>;

    /// Whether an assumption still holds.
    fn holds(&mut self, assumption: Assumption) -> bool {
        let _ = assumption;
        true
    }
}

impl Operations for () {
    fn perform(
        &mut self,
        _: &mut Heap,
        _: &Request<'_>,
        _: &mut Vec<Datum>,
    ) -> Result<Completion, Fault> {
        Err(Fault::new(FaultKind::Unsupported, "this run has no declared operations"))
    }
}
