//! The pass that places reference counts. The work is in `counts`; the pass lives with the manager
//! because it is not optional: the manager runs it last, and even when the run is cancelled.

use super::{Configurable, Context, Outcome, Pass, Remark, Role, Setting, counted};
use crate::ir::Editor;
use crate::passes::counts::{MAX_RANGE, Plan, Why, place, place_naively};

/// The pass `insert_counts`: places retains and releases, and marks the function counted.
///
/// Wherever a pipeline lists it, it runs after all other passes. Out of budget or fuel, or cancelled,
/// it counts naively. In a module that counts nothing it does not run.
#[derive(Clone, Debug)]
pub struct InsertCounts {
    max_range: usize,
}

impl InsertCounts {
    /// The pass.
    pub const fn new() -> Self {
        Self { max_range: MAX_RANGE }
    }

    /// Sets how many edges each value may be live across: 16 by default. Longer ranges share a pool
    /// of as many edges for each instruction. A value that finds the pool empty is released only
    /// where control leaves the blocks that its definition dominates.
    pub fn with_max_range(self, max_range: usize) -> Self {
        Self { max_range }
    }
}

impl Default for InsertCounts {
    fn default() -> Self {
        Self::new()
    }
}

impl Configurable for InsertCounts {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![("max_range", Setting::Count(&mut self.max_range))]
    }
}

impl Pass for InsertCounts {
    fn name(&self) -> &'static str {
        "insert_counts"
    }

    fn description(&self) -> &'static str {
        "places the retains and releases of counted objects"
    }

    fn settings(&self) -> String {
        self.changed_settings()
    }

    fn role(&self) -> Role {
        Role::placing_counts()
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if editor.is_counted() || !editor.module().counts_references() {
            return;
        }
        let plan = context.decide().then(|| {
            let summaries = context.summaries(editor);
            place(editor, &summaries, self.max_range, |steps| context.work(steps))
        });
        match plan.flatten() {
            Some(plan) => explain(&plan, context),
            None => {
                place_naively(editor, true);
                let message = "there was no budget, fuel or time left, so counting is naive";
                context.remark(|| Remark::new(Outcome::Missed, "naive", None, message));
            }
        }
    }
}

fn explain(plan: &Plan, context: &mut Context) {
    if !context.wants_remarks() {
        return;
    }
    for (inst, why) in plan.retains() {
        let (code, message) = match why {
            Why::StillUsed => ("still_used", "a value that is handed over here is used later"),
            Why::Borrowed => ("borrowed", "a value that is handed over here is only borrowed"),
            Why::MayBeFreed => {
                ("may_be_freed", "what holds the result may let go while it is in use")
            }
            Why::Merged => ("merged", "no one reference keeps both choices alive"),
        };
        context.remark(|| Remark::new(Outcome::Missed, code, inst, format!("a retain: {message}")));
    }
    let (retains, [ended, replaced, unwound]) = (plan.retains().count(), plan.releases());
    if retains + ended + replaced + unwound > 0 {
        let message = format!(
            "placed {} and {}: {ended} of known values, {replaced} of what a store replaces, {unwound} on unwinding",
            counted(retains, "retain"),
            counted(ended + replaced + unwound, "release"),
        );
        context.remark(|| Remark::new(Outcome::Done, "placed", None, message));
    }
}
