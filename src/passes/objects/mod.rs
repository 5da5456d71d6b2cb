//! The machinery that `escape`, `scalar_replace` and `materialize` share.
//!
//! It works in two phases. The [`sweep`] walks the blocks in reverse postorder and follows only the
//! *structure* of objects: which are virtual, what shape each has, and which fields link to other
//! objects. It changes nothing, and logs a [`Plan`](plan::Plan). The [`rewrite`] then carries the
//! plan out. There each field is a variable of one SSA repair, so a store to a number costs the sweep
//! nothing at a join, and a field gets a block parameter only where it is read and differs.
//!
//! The sweep is optimistic. It takes loops to change no structure, and an object that a join renames
//! to be dead under its old name. Each disproof becomes an [assumption](assumptions), and the sweep
//! is run again; so it needs no liveness, and code without such cases is swept once.

mod assumptions;
mod fates;
mod form;
mod plan;
mod rewrite;
mod selects;
mod sweep;
mod table;

pub(super) use fates::Cause;
pub use fates::EscapeReason;
pub(super) use plan::Goal;

use super::{Context, Outcome, Remark};
use crate::ir::{Editor, Topic};
use fates::{Fate, fates};
use plan::with_plan;

/// The longest array that is taken apart unless a host says otherwise.
pub(super) const DEFAULT_MAX_ARRAY_LENGTH: usize = 64;

/// What a pass wants of the machinery.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) goal: Goal,
    pub(super) max_array_length: usize,
    /// Whether an object may be virtual on only some of the paths to a point.
    pub(super) conditional: bool,
}

impl Settings {
    pub(super) fn new(goal: Goal) -> Self {
        Self { goal, max_array_length: DEFAULT_MAX_ARRAY_LENGTH, conditional: goal != Goal::Sink }
    }
}

/// The fate of each allocation, with nothing changed; none past the budget.
pub(super) fn analyze(editor: &Editor<'_>, context: &mut Context, settings: Settings) -> Vec<Fate> {
    if !editor.has_any(Topic::New) {
        return Vec::new();
    }
    with_plan(context, |plan, context| match sweep::fill(plan, editor, context, settings) {
        true => fates(editor, plan),
        false => Vec::new(),
    })
}

/// Plans, remarks and rewrites. Says whether every allocation got its chance, with neither the fuel
/// nor the budget running out.
pub(super) fn transform(
    editor: &mut Editor<'_>,
    context: &mut Context,
    settings: Settings,
) -> bool {
    if !editor.has_any(Topic::New) {
        return true;
    }
    if settings.goal == Goal::Replace {
        selects::branch_on_objects(editor, context);
    }
    with_plan(context, |plan, context| {
        if !sweep::fill(plan, editor, context, settings) {
            context.remark(|| {
                Remark::new(
                    Outcome::Missed,
                    "gave_up",
                    None,
                    "the analysis did not finish, so every allocation stays",
                )
            });
            return false;
        }
        if context.wants_remarks() {
            fates(editor, plan)
                .into_iter()
                .for_each(|fate| context.remark(|| fate.remark(settings.goal)));
        }
        context.end_phase(editor);
        rewrite::carry_out(editor, context, plan);
        !plan.assumed.ran_out_of_fuel()
    })
}
