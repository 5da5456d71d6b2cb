//! Drops the calls and the exception edges that summaries show to be needless.
//!
//! ```text
//! a = call @square(x)
//! b = call @square(y), unwind to h   =>   b = call @square(y)
//! return b                                return b
//! ```
//!
//! A call goes if nothing uses its results and its callee has no effects. A loop or a recursion
//! counts as an effect, since it may never end. An edge goes if the callee cannot throw. Calls whose
//! code is known are first made direct. The cost is two sweeps, and the callees' summaries.

use super::direct_calls::make_calls_direct;
use crate::analysis::{FirstUses, Summaries};
use crate::ir::{Editor, Inst, Op, SideTable, Topic, Value};
use crate::passes::{Context, Outcome, Pass, Remark};

/// The pass `prune_calls`: drops calls that have no effects, and exception edges that none takes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PruneCalls;

impl PruneCalls {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for PruneCalls {
    fn name(&self) -> &'static str {
        "prune_calls"
    }

    fn description(&self) -> &'static str {
        "drops unused calls that have no effects, and exception edges of calls that cannot throw"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !editor.has_any(Topic::ModuleCall) || !context.work(editor.inst_count()) {
            return;
        }
        make_calls_direct(editor, context);
        let (summaries, order) = (context.summaries(editor), context.order(editor));
        context.with_scratch(|Scratch { is_used, first_uses }, context| {
            is_used.reset(editor.value_bound());
            first_uses.clear(editor);
            // The walk goes backward, so it sees every use of a result before the call.
            for &block in order.reverse_postorder().iter().rev() {
                let passed = editor.edges(block).iter().flat_map(|&edge| editor.edge_args(edge));
                passed.for_each(|&arg| is_used[arg] = true);
                let mut previous = editor.last_inst(block);
                while let Some(inst) = previous {
                    if !context.work(1) {
                        return;
                    }
                    previous = editor.prev_inst(inst);
                    if !prune(editor, context, &summaries, inst, is_used) {
                        first_uses.for_each_input(editor, inst, |value| is_used[value] = true);
                    }
                }
            }
        });
    }
}

#[derive(Default)]
struct Scratch {
    is_used: SideTable<Value, bool>,
    first_uses: FirstUses,
}

/// Drops a call's exception edge, and then the call, if they are needless. Says whether it removed
/// the call.
fn prune(
    editor: &mut Editor<'_>,
    context: &mut Context,
    summaries: &Summaries,
    call: Inst,
    is_used: &SideTable<Value, bool>,
) -> bool {
    let Op::Call(callee, _) = editor.op(call) else { return false };
    let summary = summaries.of_call(callee, editor.state_of(call));
    let name = editor.module().func(callee).name();
    if editor.handler(call).is_some() && !summary.may_throw() && context.decide() {
        editor.remove_handler(call);
        context.remark(|| {
            Remark::new(
                Outcome::Done,
                "cannot_throw",
                call,
                format!("`{name}` cannot throw, so the exception edge is gone"),
            )
        });
    }
    let is_idle = !summary.has_effects() && !editor.results(call).any(|it| is_used[it]);
    if !is_idle || editor.handler(call).is_some() || !context.decide() {
        return false;
    }
    editor.remove(call);
    context.remark(|| {
        let message =
            format!("`{name}` has no effects and nothing uses its results, so the call is gone");
        Remark::new(Outcome::Done, "no_effects", call, message)
    });
    true
}
