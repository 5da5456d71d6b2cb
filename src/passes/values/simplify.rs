//! Folds each instruction by itself, and tidies the control flow.
//!
//! ```text
//! b = box int, n
//! c = is_type b, any{int}
//! branch c, fast, slow      =>   return n
//! fast: m = unbox int, b
//!       return m
//! ```
//!
//! Each fold yields what the instruction would on every defined input. A fold that a type decides
//! leaves a `rely`, so that `guard_relax` keeps the guard behind that type. Tidying then removes
//! redundant and duplicate parameters, merges a block into its only predecessor, and sends edges past
//! blocks that hold only a jump.
//!
//! It costs one sweep, and another, up to a few, whenever tidying has replaced a parameter.

use super::cleanup::fold_and_tidy;
use crate::ir::Editor;
use crate::passes::{Context, Pass};

/// The pass `simplify`: folds constants, identities, boxes and type tests, and tidies blocks.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Simplify;

impl Simplify {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for Simplify {
    fn name(&self) -> &'static str {
        "simplify"
    }

    fn description(&self) -> &'static str {
        "folds constants, identities, boxes and type tests, and tidies the control flow"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        fold_and_tidy(&mut editor.batch(), context);
    }
}
