//! What the machine asks of the world that it runs in.

use std::sync::Arc;

use super::{Code, Datum, Fault, FaultKind};
use crate::ir::{
    Assumption, Field, Func, Global, HeapClass, HostOp, Inst, Layout, Outside, Repr, Storage,
};

/// How a host operation, or a call of a function without [`Code`], ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Completion {
    /// It gave its results.
    Returned,
    /// It threw this `any`.
    Threw(Datum),
    /// It gave its results or threw, and has invalidated its caller. The machine exits through the
    /// instruction's frame state; without one it goes on as usual.
    Invalidated(Option<Datum>),
    /// It is not done. [`Machine::run`](super::Machine::run) returns, so that the host can do the
    /// rest with no frame of the machine on the stack, and then
    /// [`complete`](super::Machine::complete) the call.
    Suspended,
}

/// A host operation that is to run.
#[derive(Debug)]
pub struct HostCall<'a> {
    pub(super) op: HostOp,
    pub(super) inst: Inst,
    pub(super) first_slot: usize,
    pub(super) args: &'a [Datum],
    pub(super) results: &'a mut Vec<Datum>,
}

impl<'a> HostCall<'a> {
    /// The operation.
    #[inline]
    pub fn op(&self) -> HostOp {
        self.op
    }

    /// The instruction.
    #[inline]
    pub fn inst(&self) -> Inst {
        self.inst
    }

    /// Where slot 0 of the instruction's function is, among the outermost function's slots.
    #[inline]
    pub fn first_slot(&self) -> usize {
        self.first_slot
    }

    /// Its arguments.
    #[inline]
    pub fn args(&self) -> &'a [Datum] {
        self.args
    }

    /// Gives its next result.
    #[inline]
    pub fn push_result(&mut self, result: impl Into<Datum>) {
        self.results.push(result.into());
    }
}

fn unsupported<T>(operation: &str) -> Result<T, Fault> {
    Err(Fault::new(FaultKind::Unsupported, format!("this host has no `{operation}`")))
}

/// The heap, the slots and the declared operations, each method doing what the
/// [`Op`](crate::ir::Op) of that name says. Implement those that your functions use.
///
/// An `object` is a `ref`, and is not null. A value for a narrow field has been truncated already.
/// Slots are counted from the outermost function's slot 0.
#[allow(unused_variables)]
pub trait Host {
    /// The `ref` to an outside object. It is asked for each time a function that names it starts.
    fn outside(&mut self, outside: Outside) -> Result<Datum, Fault> {
        unsupported("outside")
    }

    /// Whether the object now has this layout or a sublayout.
    fn has_layout(&mut self, object: Datum, layout: Layout) -> Result<bool, Fault> {
        unsupported("has_layout")
    }

    /// `new`, with the required fields and then any immutable elements.
    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Result<Datum, Fault> {
        unsupported("new")
    }

    /// Told which instruction of the running function made the object that was just allocated.
    fn note_allocation(&mut self, object: Datum, site: Inst) {}

    /// Told when a [frame-local](crate::ir::Function::is_frame_local) `new` has made an object.
    fn note_frame_local(&mut self, object: Datum) {}

    /// Told when such an object loses its place: its function has ended, or its `new` has run again.
    fn note_expiry(&mut self, object: Datum) {}

    /// `load`.
    fn load(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        unsupported("load")
    }

    /// `store`.
    fn store(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        unsupported("store")
    }

    /// `load_element`.
    fn load_element(&mut self, object: Datum, field: Field, index: i64) -> Result<Datum, Fault> {
        unsupported("load_element")
    }

    /// `store_element`.
    fn store_element(
        &mut self,
        object: Datum,
        field: Field,
        index: i64,
        value: Datum,
    ) -> Result<(), Fault> {
        unsupported("store_element")
    }

    /// `has_field`.
    fn has_field(&mut self, object: Datum, field: Field) -> Result<bool, Fault> {
        unsupported("has_field")
    }

    /// `add_field`.
    fn add_field(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        unsupported("add_field")
    }

    /// `remove_field`.
    fn remove_field(&mut self, object: Datum, field: Field) -> Result<(), Fault> {
        unsupported("remove_field")
    }

    /// `load_weak`. A counted result comes with a new reference.
    fn load_weak(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        unsupported("load_weak")
    }

    /// `store_weak`.
    fn store_weak(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        unsupported("store_weak")
    }

    /// `set_layout`.
    fn set_layout(&mut self, object: Datum, layout: Layout) -> Result<(), Fault> {
        unsupported("set_layout")
    }

    /// `freeze`.
    fn freeze(&mut self, object: Datum) -> Result<(), Fault> {
        unsupported("freeze")
    }

    /// `is_frozen`.
    fn is_frozen(&mut self, object: Datum) -> Result<bool, Fault> {
        unsupported("is_frozen")
    }

    /// `keep_alive`, of any `ref` or `any`.
    fn keep_alive(&mut self, value: Datum) -> Result<(), Fault> {
        Ok(())
    }

    /// Told of each test for equality between two objects, so that it may object to one.
    fn compare_objects(&mut self, left: Datum, right: Datum) -> Result<(), Fault> {
        Ok(())
    }

    /// `load_global`.
    fn load_global(&mut self, global: Global) -> Result<Datum, Fault> {
        unsupported("load_global")
    }

    /// `store_global`.
    fn store_global(&mut self, global: Global, value: Datum) -> Result<(), Fault> {
        unsupported("store_global")
    }

    /// `load_raw`. The machine extends the bytes that are returned.
    fn load_raw(&mut self, address: u64, storage: Storage, class: HeapClass) -> Result<u64, Fault> {
        unsupported("load_raw")
    }

    /// `store_raw`, of the low bytes of `bits`.
    fn store_raw(
        &mut self,
        address: u64,
        storage: Storage,
        class: HeapClass,
        bits: u64,
    ) -> Result<(), Fault> {
        unsupported("store_raw")
    }

    /// `get_stack` and `guard_stack`, of a slot that was stored in this format.
    fn get_stack(&mut self, slot: usize, format: Repr) -> Result<Datum, Fault> {
        unsupported("get_stack")
    }

    /// `put_stack`.
    fn put_stack(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        unsupported("put_stack")
    }

    /// `kill_stack`.
    fn kill_stack(&mut self, slot: usize) {}

    /// `retain`, of a [counted](Datum::counted) object.
    fn retain(&mut self, object: Datum) -> Result<(), Fault> {
        unsupported("retain")
    }

    /// `release`, of a [counted](Datum::counted) object.
    fn release(&mut self, object: Datum) -> Result<(), Fault> {
        unsupported("release")
    }

    /// `release_stack`.
    fn release_stack(&mut self, slot: usize) -> Result<(), Fault> {
        unsupported("release_stack")
    }

    /// Told when an exception leaves a function.
    fn note_unwinding(&mut self) {}

    /// Whether an assumption still holds.
    fn holds(&mut self, assumption: Assumption) -> bool {
        true
    }

    /// Runs a declared operation.
    fn host_op(&mut self, call: &mut HostCall<'_>) -> Result<Completion, Fault> {
        Ok(Completion::Suspended)
    }

    /// The code of a function that is being called with its frame at `base`. Without any, the
    /// machine is suspended for the host to complete the call.
    fn enter(&mut self, func: Func, base: usize) -> Result<Option<Arc<Code>>, Fault> {
        Ok(None)
    }

    /// Told when a function whose code [`enter`](Self::enter) gave returns or unwinds.
    fn leave(&mut self, func: Func, base: usize) {}

    /// Told when the function that was just entered takes the place of its caller, which was entered
    /// too. [`leave`](Self::leave) is then told of the callee alone.
    fn note_tail_call(&mut self) {}
}
