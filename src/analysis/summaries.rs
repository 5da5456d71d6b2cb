//! What calling a function does, as far as its caller can tell.
//!
//! Functions are summarized callees first. [`Summary`] is a lattice, and `infer` is its transfer
//! function, from the callees' summaries to the caller's. A recursive component is solved with those on
//! the sparse solver (`recursion`).

mod infer;
mod places;
mod print;
mod recursion;
mod region;
mod summary;
mod usage;

use std::sync::{Arc, OnceLock};

pub use region::Region;
pub use summary::Summary;
pub use usage::Usage;

use rustc_hash::FxHashMap;

use super::call_graph::{components, mentioned_funcs};
use crate::ir::{Block, Func, Function, Module, State};
use infer::Inferred;

/// The [`Summary`] of each function of one module that has been asked for so far.
///
/// A summary stays true while its function keeps its behaviour, so optimizing leaves it valid.
#[derive(Clone, Debug, Default)]
pub struct Summaries {
    /// A map, so that one compile costs nothing for the other functions of a large module.
    known: FxHashMap<Func, Entry>,
    provisional: Vec<Func>,
}

/// How many visits to each of its instructions are set aside for a function that is to be summarized.
const RESERVED_SWEEPS: usize = 4;

/// The steps that summarizing may take.
#[derive(Clone, Copy)]
pub(crate) struct WorkLimit {
    pub(crate) steps: usize,
    /// The further steps that are allowed for each instruction of the functions that are
    /// summarized.
    pub(crate) per_inst: usize,
}

impl WorkLimit {
    pub(crate) const UNLIMITED: Self = Self { steps: usize::MAX, per_inst: 0 };
}

#[derive(Clone, Debug)]
struct Entry {
    summary: Arc<Summary>,
    /// Found on demand and kept here, so that each of many callers does not pay for the callee's size.
    of_usual_paths: OnceLock<Arc<Summary>>,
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
        self.compute_within(module, funcs, WorkLimit::UNLIMITED, || false);
    }

    /// Like [`compute`](Self::compute), within a limit, and until `is_cancelled` holds. Returns the
    /// steps taken.
    ///
    /// A function that the limit does not cover gets the worst summary. That one, and those of its
    /// callers, are then [provisional](Self::forget_provisional).
    pub(crate) fn compute_within(
        &mut self,
        module: &Module,
        funcs: impl IntoIterator<Item = Func>,
        allowed: WorkLimit,
        is_cancelled: impl Fn() -> bool,
    ) -> usize {
        // The search of the call graph reserves a few sweeps for each function, and skips a
        // function whose sweeps would pass the limit. So a huge callee costs the small ones
        // nothing.
        let (declared, mut is_covered) = (module.funcs().len(), FxHashMap::default());
        let (mut limit, mut reserved, mut spent) = (allowed.steps, 0, 0);
        let mut admit = |func: Func| {
            let size = module.body(func).map_or(0, Function::inst_count);
            let raised = limit.saturating_add(size.saturating_mul(allowed.per_inst));
            let fits = reserved + RESERVED_SWEEPS * size <= raised;
            if fits {
                (limit, reserved, spent) =
                    (raised, reserved + RESERVED_SWEEPS * size, spent + size);
            }
            fits
        };
        let found = components(module, funcs, |func| {
            func.index() < declared
                && !self.known.contains_key(&func)
                && *is_covered.entry(func).or_insert_with(|| admit(func))
        });
        for component in found {
            let mut may_work = |steps| {
                spent += steps;
                spent <= limit && !is_cancelled()
            };
            if component.is_recursive {
                recursion::solve(self, module, &component.funcs, &mut may_work);
            } else {
                let Inferred { summary, .. } =
                    self.summarize(module, component.funcs[0], &mut may_work);
                self.set(component.funcs[0], Arc::new(summary));
            }
            if is_cancelled() {
                component.funcs.iter().for_each(|&func| self.forget(func));
                return spent;
            }
        }
        if spent > limit || is_covered.values().any(|&is_covered| !is_covered) {
            let worst = Arc::new(Summary::worst().clone());
            for (func, is_covered) in is_covered {
                if !is_covered {
                    self.set(func, worst.clone());
                }
                self.provisional.push(func);
            }
        }
        spent.min(limit)
    }

    /// How many summaries were computed with too low a limit.
    pub(crate) fn provisional_count(&self) -> usize {
        self.provisional.len()
    }

    /// Drops the summaries that were computed with too low a limit. They are true, but a higher
    /// limit may find better ones.
    pub(crate) fn forget_provisional(&mut self) {
        self.provisional.drain(..).for_each(|func| _ = self.known.remove(&func));
    }

    /// Whether every function that this one mentions has been summarized.
    pub(crate) fn covers_callees(&self, function: &Function) -> bool {
        mentioned_funcs(function).all(|func| self.known.contains_key(&func))
    }

    /// Drops a function's summary, so that the next one is of its present body.
    pub fn forget(&mut self, func: Func) {
        self.known.remove(&func);
    }

    /// Drops every summary, as a change to another module needs.
    pub fn clear(&mut self) {
        self.known.clear();
        self.provisional.clear();
    }

    /// A function's summary: the worst, if it has not been computed.
    pub fn of(&self, func: Func) -> &Summary {
        self.known.get(&func).map_or_else(|| Summary::worst(), |known| &*known.summary)
    }

    /// The summary of a function's blocks that are not rare. It may guide a choice, but proves nothing.
    pub(crate) fn of_usual_paths(&self, module: &Module, func: Func) -> &Summary {
        let Some((known, body)) = self.known.get(&func).zip(module.body(func)) else {
            return self.of(func);
        };
        known
            .of_usual_paths
            .get_or_init(|| Arc::new(region::summarize_usual_paths(self, module, body)))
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

    fn set(&mut self, func: Func, summary: Arc<Summary>) {
        self.known.insert(func, Entry { summary, of_usual_paths: OnceLock::new() });
    }

    fn summarize(
        &self,
        module: &Module,
        func: Func,
        may_work: &mut dyn FnMut(usize) -> bool,
    ) -> Inferred {
        let summary = match (module.body(func), module.func(func).behaviour()) {
            (Some(body), _) => return region::summarize_function(self, module, body, may_work),
            (None, Some(host_op)) => Summary::declared(module.host_op(host_op)),
            (None, None) => Summary::worst().clone(),
        };
        Inferred { summary, callees: Vec::new() }
    }
}
