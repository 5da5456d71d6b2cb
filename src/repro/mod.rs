//! Files that reproduce a fault: writing one, and replaying its runs.

mod runs;

pub use runs::Unmet;

use crate::ir::{Function, Module};
use crate::passes::Pipeline;
use crate::text;

/// A file that stands alone and repeats a run of these passes on this function: `unheap opt`,
/// `check`, `reduce` and `bisect` take it as it is. Call it before the passes run.
///
/// It names the passes, so it repeats those that are built in, with their default settings.
pub fn reproducer(pipeline: &Pipeline, module: &Module, function: &Function) -> String {
    format!(";; passes: {pipeline}\n{}", text::print_function(module, function))
}
