//! The trait that every pass implements.

use std::fmt;

use super::context::Context;
use super::role::Role;
use crate::ir::Editor;

/// A transformation of one function. A host may write its own.
///
/// It is given a valid function in which every block is reachable, and must leave a valid one that
/// behaves the same, even if it stops early. It may leave blocks unreachable; they are then removed.
/// The editor tells which cached analyses are stale, so a pass declares nothing.
pub trait Pass: Send + Sync {
    /// Its name in pipelines, remarks and statistics.
    fn name(&self) -> &'static str;

    /// What it does, in a line.
    fn description(&self) -> &'static str {
        ""
    }

    /// The settings that differ from its defaults, each written as `:name=value`.
    fn settings(&self) -> String {
        String::new()
    }

    /// When it is worth running. By default, always.
    fn role(&self) -> Role {
        Role::new()
    }

    /// Transforms the function.
    fn run(&self, editor: &mut Editor<'_>, context: &mut Context);
}

/// The pass as a list of passes names it: its name, then its settings.
impl fmt::Display for dyn Pass + '_ {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.name(), self.settings())
    }
}
