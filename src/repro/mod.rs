//! Files that reproduce a fault: writing one, and replaying its runs.

mod runs;

pub use runs::Unmet;

use crate::ir::{Func, Function, Module};
use crate::passes::{OptimizeError, Optimizer, PassReport, Pipeline, Report};
use crate::text::{self, Directives, Spelled};

/// A file that stands alone and repeats a run of these passes on this function: `unheap opt`,
/// `check`, `reduce` and `bisect` take it as it is. Call it before the passes run.
///
/// It names the passes, so it repeats those that are built in, with their default settings.
pub fn reproducer(pipeline: &Pipeline, module: &Module, function: &Function) -> String {
    let (name, dump) = (Spelled("@", function.name()), text::print_function(module, function));
    format!(";; passes: {pipeline}\n;; only: {name}\n{dump}")
}

impl Directives {
    /// Optimizes the module of these directives: the function that is named by `only`, or else
    /// all, as [`Optimizer::run_module_observed`] does.
    pub fn optimize(
        &self,
        optimizer: &mut Optimizer,
        pipeline: &Pipeline,
        module: &mut Module,
        mut observe: impl FnMut(&Module, &PassReport, &Function),
    ) -> Result<Vec<(Func, Report)>, OptimizeError> {
        let Some(func) = self.only() else {
            return optimizer.run_module_observed(pipeline, module, observe);
        };
        let Some(mut function) = module.body(func).cloned() else { return Ok(Vec::new()) };
        let outcome = optimizer.run_observed(pipeline, module, &mut function, |pass, function| {
            observe(module, pass, function)
        });
        module.put_body(func, function);
        Ok(vec![(func, outcome?)])
    }
}
