//! The rules that leave a function nothing to do once it has made a tail call.

use crate::ir::error::ensure;
use crate::ir::{Const, Error, Function, Inst, Module, Op, Value};

pub(super) fn check(module: &Module, function: &Function, call: Inst) -> Result<(), Error> {
    let op = function.op(call);
    ensure!(op.callee_base().is_some(), "`{}` cannot be a tail call", op.name());
    ensure!(function.state_of(call).is_none(), "a tail call takes no frame state");
    ensure!(function.handler(call).is_none(), "a tail call takes no exception edge");
    let returned = function.next_inst(call).filter(|&next| function.op(next) == Op::Return);
    let returns_results = returned.map(|ret| function.args(ret)).is_some_and(|returned| {
        let is_result = |(result, &value)| stands_for(module, function, value, result);
        returned.len() == function.results(call).len()
            && function.results(call).zip(returned).all(is_result)
    });
    ensure!(returns_results, "a tail call must be followed by the `return` of its results");
    if module.counts_references() { check_ownership(module, function, call) } else { Ok(()) }
}

/// Whether `value` is `result`, or the only value that the type of `result` allows.
fn stands_for(module: &Module, function: &Function, value: Value, result: Value) -> bool {
    let tags = || module.possible_tags(function.type_of(result));
    match function.as_const(value) {
        Some(constant @ (Const::Tag(_) | Const::Null)) => {
            constant.repr() == function.repr(result)
                && tags().is_subset(module.possible_tags(module.const_type(constant)))
        }
        _ => value == result,
    }
}

/// No frame is left to release an argument that the callee borrows, or to retain a borrowed result.
fn check_ownership(module: &Module, function: &Function, call: Inst) -> Result<(), Error> {
    let own = module.convention_of(function);
    let is_borrowed = |at| own.lender(at).or(function.lender(call, at, module)).is_some();
    ensure!(
        !(0..function.results(call).len()).any(is_borrowed),
        "neither a tail call nor its function may have a borrowed result"
    );
    let Op::Call(callee, _) = function.op(call) else {
        ensure!(
            !function.args(call).iter().any(|&arg| function.repr(arg).is_managed()),
            "in a module that counts, an indirect call borrows each `ref` and `any`, so a tail call can pass none"
        );
        return Ok(());
    };
    let decl = module.func(callee);
    for (position, &ty) in decl.params().iter().enumerate() {
        ensure!(
            !module.may_be_counted(ty) || decl.convention().owns_param(position),
            "a tail call hands over what is counted, so parameter {} of `{}` must be `owned`",
            position + 1,
            decl.name()
        );
    }
    Ok(())
}
