//! Reports a function's summary, and the values that it creates, as remarks. It changes nothing.
//!
//! ```text
//! x = load p.x          #0: read (Point.x)
//! q = new Pair(x)       effects: reads Point.x; allocates; returns a created object; ...
//! return q              `x` is temporal; `q` is a created object, and temporal
//! ```
//!
//! The cost is that of a summary: a few sweeps over the function and over each of its callees.

use crate::analysis::Region;
use crate::ir::Editor;
use crate::passes::{Context, Outcome, Pass, Remark};

/// The pass `summarize`: tells, in remarks, what a call of the function does.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summarize;

impl Summarize {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for Summarize {
    fn name(&self) -> &'static str {
        "summarize"
    }

    fn description(&self) -> &'static str {
        "reports what a call of the function does; changes nothing"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        if !context.wants_remarks() || !context.work(editor.inst_count()) {
            return;
        }
        let summaries = context.summaries(editor);
        let may_work = &mut |steps| context.work(steps);
        let region =
            Region::within_budget(&summaries, editor.module(), editor, editor.blocks(), may_work);
        for line in region.summary().display(editor.module()).to_string().lines() {
            context.remark(|| Remark::new(Outcome::Found, "summary", None, line));
        }
        for (code, values) in [
            ("created_objects", region.created_objects()),
            ("temporal_values", region.temporal_values()),
        ] {
            let name =
                |&value| editor.value_name(value).map_or_else(|| value.to_string(), str::to_owned);
            if !values.is_empty() {
                let names = values.iter().map(name).collect::<Vec<_>>().join(", ");
                context.remark(|| Remark::new(Outcome::Found, code, None, names));
            }
        }
    }
}
