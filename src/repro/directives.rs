//! What a file's `;;` comments ask for.

use super::intrinsics::Intrinsics;
use super::runs::StatedRun;
use crate::interp::Scenario;
use crate::ir::{Func, Function, Module};
use crate::passes::{OptimizeError, Optimizer, PassReport, Pipeline, Report};
use crate::text::{self, SourceMap, directives};

/// The directives of a file. Each is a line that starts with `;;`, its keyword and a colon.
///
/// ```text
/// ;; passes: scalar_replace, dce
/// ;; run: @sum(10, box int 3) -> 48 allocations 0
/// ```
#[derive(Clone, Debug, Default)]
pub struct Directives {
    written: directives::Directives,
    /// Empty unless the file asks for them.
    intrinsics: Intrinsics,
}

impl Directives {
    /// Reads the directives of the text that gave this module and this map.
    pub fn parse(module: &Module, map: &SourceMap) -> Result<Self, text::Error> {
        let written = directives::Directives::parse(module, map)?;
        let intrinsics =
            if written.intrinsics { Intrinsics::of(module) } else { Default::default() };
        Ok(Self { written, intrinsics })
    }

    /// `passes: LIST`. A list of built-in passes parses as a [`Pipeline`].
    pub fn passes(&self) -> Option<&str> {
        self.written.passes.as_deref()
    }

    /// `only: @f`: the one function to optimize. Those that it calls stay as they are.
    pub fn only(&self) -> Option<Func> {
        self.written.only
    }

    /// `budget: N`, for [`Options::with_budget`](crate::passes::Options::with_budget).
    pub fn budget(&self) -> Option<u64> {
        self.written.budget
    }

    /// `fuel: N`, for [`Options::with_fuel`](crate::passes::Options::with_fuel).
    pub fn fuel(&self) -> Option<u64> {
        self.written.fuel
    }

    /// `intrinsics: on`: the operations that `docs/text.md` lists have a fixed meaning, and are folded.
    pub fn intrinsics(&self) -> bool {
        self.written.intrinsics
    }

    /// The scenario in which to run the file's functions: it gives any intrinsics their meaning.
    pub fn scenario(&self) -> Scenario {
        self.intrinsics.scenario()
    }

    /// Each `run:`.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = StatedRun<'_>> {
        self.written.runs.iter().map(|run| StatedRun(run, &self.intrinsics))
    }

    /// Optimizes the function that is named by [`only`](Self::only), or else the whole module, as
    /// [`Optimizer::run_module_observed`] does when it may [add functions](crate::passes::Options::with_new_functions).
    /// Any intrinsics become the optimizer's `HostFold`.
    pub fn optimize(
        &self,
        optimizer: &mut Optimizer,
        pipeline: &Pipeline,
        module: &mut Module,
        mut observe: impl FnMut(&Module, &PassReport, &Function),
    ) -> Result<Vec<(Func, Report)>, OptimizeError> {
        if !self.intrinsics.is_empty() {
            optimizer
                .set_options(optimizer.options().clone().with_host_fold(self.intrinsics.clone()));
        }
        let Some(func) = self.only() else {
            // A file is a whole program, so no host depends on its list of functions, and passes
            // may add to it.
            optimizer.set_options(optimizer.options().clone().with_new_functions(true));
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
