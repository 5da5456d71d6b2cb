//! Propagates constants and types through block parameters, and past the branches that they decide.
//!
//! ```text
//! jump loop(1, box int 0)                 jump loop(box int 0)
//! loop(k, v: any):                        loop(v: any{int}):
//!   w = guard_type v, any{int}      =>      jump loop(box int (add (unbox int, v), 1))
//!   n = add (unbox int, w), k
//!   branch (eq k, 1), loop(k, box int n), other
//! ```
//!
//! It starts from the best case, in which no block runs and no value has been seen, and gives that
//! up only as far as the code that does run requires. So it finds what holds around a loop, which
//! folding one instruction at a time cannot. The parameters then take their constants and narrower
//! types, and a sweep of folding does the rest.
//!
//! A value's estimate widens a bounded number of times, so the time is linear.

mod estimate;
mod solver;

pub(super) use estimate::Estimate;

use self::solver::Solver;
use super::cleanup::fold_and_tidy;
use super::fold::Folder;
use crate::ir::Editor;
use crate::passes::manager::counted;
use crate::passes::{Chores, Context, Outcome, Pass, Remark};

/// The pass `propagate`: conditional propagation of constants and types.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Propagate;

impl Propagate {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for Propagate {
    fn name(&self) -> &'static str {
        "propagate"
    }

    fn description(&self) -> &'static str {
        "propagates constants and types through merges and loops, and folds the branches they decide"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if narrow_params(editor, context) || !context.is_handled_later(Chores::FOLDING) {
            fold_and_tidy(editor, context);
        }
    }
}

/// Gives parameters the constants and types that reach them, and says whether any changed.
pub(super) fn narrow_params(editor: &mut Editor<'_>, context: &mut Context) -> bool {
    if editor.blocks().skip(1).all(|block| editor.params(block).is_empty()) {
        return false;
    }
    context.with_scratch(|solver: &mut Solver, context| {
        // Each finding may rest on the others, so they are one decision.
        let has_finding = |solver: &Solver| {
            solver.params().iter().any(|&param| solver.finding(editor, param).is_some())
        };
        if !solver.solve(editor, context) || !has_finding(solver) || !context.decide() {
            return false;
        }
        let mut count = 0;
        for &param in solver.params() {
            match solver.finding(editor, param) {
                Some(Estimate::Const(constant)) => {
                    let value = editor.constant(constant);
                    editor.replace(param, value);
                }
                Some(Estimate::Typed(ty)) => editor.set_type(param, ty),
                None => continue,
            }
            count += 1;
        }
        // The findings may rest on type tests, and the sweep that folds those may be cut short.
        context.with_scratch(|folder: &mut Folder, _| {
            folder.clear(editor);
            for &test in solver.tests() {
                if let Some((operand, needed)) = solver.relied_on(editor, test) {
                    folder.rely(editor, operand, needed);
                }
            }
        });
        editor.remove_params(|param| matches!(solver.estimate(param), Some(Estimate::Const(_))));
        context.remark(|| {
            let message =
                format!("found a constant or a narrower type for {}", counted(count, "parameter"));
            Remark::new(Outcome::Done, "params_narrowed", None, message)
        });
        true
    })
}
