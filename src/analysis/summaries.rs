//! What calling a function does, as far as its caller can tell.
//!
//! Functions are summarized callees first. The members of a recursive component start from "does
//! nothing, and may not return", and are summarized again until none changes.

mod infer;
mod places;
mod print;
mod region;
mod summary;
mod usage;

use std::sync::Arc;

pub use region::Region;
pub use summary::Summary;
pub use usage::Usage;

use super::call_graph::{Component, components, mentioned_funcs};
use crate::ir::{Block, Func, Function, Module, State};

/// A recursive component that still changes after this many rounds gets the worst summary.
const MAX_ROUNDS: usize = 16;

/// The [`Summary`] of each function of one module that has been asked for so far.
///
/// A summary stays true while its function keeps its behaviour, so optimizing leaves it valid.
#[derive(Clone, Debug, Default)]
pub struct Summaries {
    known: Vec<Option<Arc<Summary>>>,
}

impl Summaries {
    /// No summaries yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The summaries of all of a module's functions.
    pub fn of_module(module: &Module) -> Self {
        let mut summaries = Self::new();
        summaries.compute(module, module.funcs());
        summaries
    }

    /// Summarizes these functions and all that they mention, where that has not been done.
    pub fn compute(&mut self, module: &Module, funcs: impl IntoIterator<Item = Func>) {
        self.compute_until(module, funcs, || false);
    }

    /// The same, but once `is_cancelled` holds it leaves the rest without a summary.
    pub(crate) fn compute_until(
        &mut self,
        module: &Module,
        funcs: impl IntoIterator<Item = Func>,
        is_cancelled: impl Fn() -> bool,
    ) {
        self.known.resize(self.known.len().max(module.funcs().len()), None);
        let is_missing = |func: Func| self.known.get(func.index()).is_some_and(Option::is_none);
        for component in components(module, funcs, is_missing) {
            if is_cancelled() {
                return;
            }
            self.solve(module, &component);
        }
    }

    /// Whether every function that this one mentions has been summarized.
    pub(crate) fn covers_callees(&self, function: &Function) -> bool {
        mentioned_funcs(function).all(|func| matches!(self.known.get(func.index()), Some(Some(_))))
    }

    /// Drops a function's summary, so that the next one is of its present body.
    pub fn forget(&mut self, func: Func) {
        if let Some(known) = self.known.get_mut(func.index()) {
            *known = None;
        }
    }

    /// Drops every summary, as a change to another module needs.
    pub fn clear(&mut self) {
        self.known.clear();
    }

    /// A function's summary: the worst, if it has not been computed.
    pub fn of(&self, func: Func) -> &Summary {
        self.known.get(func.index()).and_then(Option::as_deref).unwrap_or_else(|| Summary::worst())
    }

    /// What one call of a function does, given the call's frame state.
    ///
    /// An exit from the callee takes along a caller whose call has a frame state. Without one the
    /// caller must go on once the host has finished the callee, along paths that no IR shows.
    pub fn of_call(&self, callee: Func, state: Option<State>) -> &Summary {
        let summary = self.of(callee);
        if state.is_some() { summary } else { summary.without_frame_state() }
    }

    /// Summarizes some blocks of a valid function, as if they were a function of the values that
    /// they take from elsewhere. Give all its blocks to learn which values the function creates.
    pub fn region(
        &mut self,
        module: &Module,
        function: &Function,
        blocks: impl IntoIterator<Item = Block>,
    ) -> Region {
        self.compute(module, mentioned_funcs(function));
        Region::new(self, module, function, blocks)
    }

    fn solve(&mut self, module: &Module, component: &Component) {
        if component.is_recursive {
            self.assume(component, Summary::of_endless_recursion());
        }
        for _ in 0..MAX_ROUNDS {
            let mut changed = false;
            for &func in &component.funcs {
                let summary = self.summarize(module, func);
                let known = &mut self.known[func.index()];
                changed |= known.as_deref() != Some(&summary);
                *known = Some(Arc::new(summary));
            }
            if !changed || !component.is_recursive {
                return;
            }
        }
        self.assume(component, Summary::worst().clone());
    }

    fn assume(&mut self, component: &Component, summary: Summary) {
        let summary = Arc::new(summary);
        component.funcs.iter().for_each(|func| self.known[func.index()] = Some(summary.clone()));
    }

    fn summarize(&self, module: &Module, func: Func) -> Summary {
        match (module.body(func), module.func(func).behaviour()) {
            (Some(body), _) => region::summarize_function(self, module, body),
            (None, Some(host_op)) => Summary::declared(module.host_op(host_op)),
            (None, None) => Summary::worst().clone(),
        }
    }
}
