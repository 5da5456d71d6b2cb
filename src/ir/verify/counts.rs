//! The rules of form for reference counts. Whether the counts balance is for the checker to find.

use crate::ir::error::ensure;
use crate::ir::{Error, Function, Inst, Module, Op, Operand};

/// `checked` is the last list of owned references that was checked, which the next may begin with.
#[inline]
pub(super) fn check_inst<'f>(
    module: &Module,
    function: &'f Function,
    inst: Inst,
    checked: &mut &'f [Operand],
) -> Result<(), Error> {
    let op = function.op(inst);
    let owned = function.state_of(inst).map_or(&[][..], |state| function.owned_at(state));
    if !function.is_counted() {
        ensure!(!op.changes_count(), "`{}` stands only in a function marked `counted`", op.name());
        ensure!(owned.is_empty(), "`owns` stands only in a function marked `counted`");
        return Ok(());
    }
    ensure!(
        !(module.counts_references() && op.writes_references(module)),
        "`{}` counts no references, so a counted function must store them one by one",
        op.name()
    );
    let known = if checked.as_ptr() == owned.as_ptr() { checked.len() } else { 0 };
    if known < owned.len() {
        *checked = owned;
    }
    for value in owned.iter().skip(known).filter_map(|operand| operand.value()) {
        let repr = function.repr(value);
        ensure!(function.as_const(value).is_none(), "an exit cannot own a constant");
        ensure!(repr.is_managed(), "an exit can own a `ref` or an `any`, not {repr}");
    }
    if let Some((_, landing)) = function.handler(inst)
        && op.is_call()
        && module.counts_references()
    {
        let catches = function.insts(landing).filter(|&it| function.op(it) == Op::Catch).count();
        ensure!(
            catches == 1,
            "in a counted function one `catch` must take over the exception, and {} has {catches}",
            function.block_label(landing)
        );
    }
    Ok(())
}
