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
//! This is sparse conditional constant propagation, with types in its lattice (`estimate`). It
//! assumes at first that no block runs, and admits only the edges that the estimates so far allow.
//! At the fixpoint the estimates hold on every edge that can be taken, so they hold in every run,
//! around loops too. The parameters then take their constants and narrower types (`narrow`), and a
//! sweep of folding does the rest.
//!
//! An estimate rises a bounded number of times, so the time is linear.

use super::cleanup::fold_and_tidy;
use super::constant_boxes::rebox_params;
use super::narrow::{Narrowed, narrow_params};
use crate::ir::Editor;
use crate::passes::{Chores, Context, Pass, Role};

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

    fn role(&self) -> Role {
        Role::new().handling(Chores::CONSTANTS)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        let has_reboxed = rebox_params(editor, context);
        // Constants are folded at once, since they change the graph that the next pass looks at.
        if narrow_params(editor, context) == Narrowed::Constants
            || has_reboxed
            || !context.is_handled_later(Chores::FOLDING)
        {
            fold_and_tidy(editor, context);
        }
    }
}

/// Folds all that constants decide, for a pass that has copied code and must see what is left of it.
pub(in crate::passes) fn propagate_and_fold(editor: &mut Editor<'_>, context: &mut Context) {
    editor.apply_replacements();
    narrow_params(editor, context);
    fold_and_tidy(editor, context);
    editor.apply_replacements();
    context.prune(editor);
}
