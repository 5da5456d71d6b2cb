//! What checked code calls before it follows an address that it has computed.
//!
//! Each gives zero, or the status with which the code must return at once. Nothing is collected
//! between a check and its access.

use unheap::interp::{Datum, Fault};
use unheap::ir::{Func, Inst, Op, Repr};

use super::Run;
use crate::ready::heap::undefined;

/// The object must be of this heap, and have at least `field_count` fixed fields.
pub(in crate::ready) fn object(run: &mut Run<'_, '_>, object: u64, field_count: usize) -> u32 {
    let found =
        run.world.heap().object_at(object).map(|it| it.fields.borrow().len() >= field_count);
    run.require(found, "the object's layout lacks the field")
}

/// The object must be of this heap, and have the element.
pub(in crate::ready) fn element(run: &mut Run<'_, '_>, object: u64, index: usize) -> u32 {
    let found = run.world.heap().object_at(object).map(|it| index < it.elements.borrow().len());
    run.require(found, "the index is out of range")
}

/// The callee of the latest call must be a function that takes and gives what that call has.
pub(in crate::ready) fn callee(run: &mut Run<'_, '_>, identity: u64) -> u32 {
    let module = run.world.heap().module();
    let callee = Datum::from_bits(Repr::Ptr, identity).as_func();
    let callee = callee.filter(|callee| callee.index() < run.program.functions.len());
    let fits = callee.map(|callee| {
        let caller = run.program.body(Func::from_index(run.context.caller));
        let (call, decl) = (Inst::from_index(run.context.call), module.func(callee));
        let first = usize::from(matches!(caller.op(call), Op::CallIndirect(_)));
        let arguments = caller.args(call)[first..].iter().map(|&value| caller.repr(value));
        let results = caller.results(call).map(|value| caller.repr(value));
        arguments.eq(decl.params().iter().map(|ty| ty.repr()))
            && results.eq(decl.results().iter().map(|ty| ty.repr()))
    });
    let fits = fits.ok_or_else(|| undefined("what is called is not a function"));
    run.require(fits, "a function is called with another signature than its own")
}

impl Run<'_, '_> {
    fn require(&mut self, holds: Result<bool, Fault>, otherwise: &str) -> u32 {
        self.status(holds.and_then(|holds| if holds { Ok(0) } else { Err(undefined(otherwise)) }))
    }
}
