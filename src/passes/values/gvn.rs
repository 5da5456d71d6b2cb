//! Removes what a dominating instruction has already computed, checked or decided.
//!
//! ```text
//! a = guard_type x, any{int}            a = guard_type x, any{int}
//! check_bounds 5, n                     check_bounds 5, n
//! b = guard_type x, any{int}      =>    i = unbox int, a
//! check_bounds 3, n                     s = add i, i
//! s = add (unbox int, a), (unbox int, b)
//! ```
//!
//! It walks the dominator tree, folding as it goes. A guard, a check or the only edge into a block
//! teaches it a value's type, its range or how two values compare, for all the code that they
//! dominate. Values never change, so what was learned of one stays true. Reads of mutable memory
//! are left to `load_forward`, which is this walk with a model of the heap.
//!
//! Each instruction is visited once, and costs a bounded number of steps.

use super::cleanup::tidy;
use super::numbering::walk;
use crate::ir::Editor;
use crate::passes::{Context, Pass};

/// The pass `gvn`: removes repeated computations, and guards and tests that others imply.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Gvn;

impl Gvn {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for Gvn {
    fn name(&self) -> &'static str {
        "gvn"
    }

    fn description(&self) -> &'static str {
        "removes repeated computations, and guards and tests that earlier ones imply"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if walk(editor, context, &mut ()) {
            tidy(editor, context);
        }
    }
}
