//! Sinks each allocation, with its stores, to its first reader or leak.
//!
//! ```text
//! p = new Point                  work()
//! store p, Point.x, a            p = new Point; store p, Point.x, a
//! work()                         print p
//! print p    ; only reads        return a
//! return load p, Point.x
//! ```
//!
//! *Materializing* makes an object exist, with all that the reader can reach from it. Its fields stay
//! known, so later loads fold and the next reader costs nothing. *Leaking* also gives up the fields
//! that can change. Objects from outside are never touched.
//!
//! Unlike `scalar_replace` it counts a frame state as a reader and adds no branch, so it suits a host
//! that cannot rebuild objects at an exit. It has the same engine and the same cost.

use super::objects::{self, Goal, Policy};
use super::{Context, Pass};
use crate::ir::Editor;

/// The pass `materialize`: sinks each allocation to its first reader or leak, and makes no recipes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Materialize {}

impl Materialize {
    /// The pass.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Pass for Materialize {
    fn name(&self) -> &'static str {
        "materialize"
    }

    fn description(&self) -> &'static str {
        "sinks each allocation to its first reader or leak, and folds loads until the leak"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        objects::transform(&mut editor.batch(), context, Policy::new(Goal::Sink));
    }
}
