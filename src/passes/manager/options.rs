//! The switches that every pass has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::host_fold::HostFold;

/// Lets another thread stop an optimizer. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// A flag that is not yet raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the running pass stop soon, and later ones not start.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Lowers the flag, so that the optimizer can run again.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    /// Whether the flag is raised.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// How an [`Optimizer`](super::Optimizer) runs. By default it only optimizes, and in a debug build
/// verifies too.
#[derive(Clone, Debug)]
pub struct Options {
    pub(super) verify: bool,
    pub(super) remarks: bool,
    pub(super) plans: bool,
    pub(super) timings: bool,
    pub(super) new_functions: bool,
    pub(crate) work_per_inst: u64,
    pub(crate) fuel: Option<u64>,
    pub(super) cancellation: Option<Cancellation>,
    pub(crate) host_fold: Option<Arc<dyn HostFold>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            verify: cfg!(debug_assertions),
            remarks: false,
            plans: false,
            timings: false,
            new_functions: false,
            work_per_inst: 1000,
            fuel: None,
            cancellation: None,
            host_fold: None,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Verifies the function before the first pass and after each one, as a debug build does by
    /// default. Without this, the function must be valid, or a pass may panic.
    pub fn with_verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Collects remarks.
    pub fn with_remarks(self, remarks: bool) -> Self {
        Self { remarks, ..self }
    }

    /// Collects the [plan](super::PassReport::plan) of each pass that works on objects.
    pub fn with_plans(self, plans: bool) -> Self {
        Self { plans, ..self }
    }

    /// Times each pass.
    pub fn with_timings(self, timings: bool) -> Self {
        Self { timings, ..self }
    }

    /// Lets [`run_module`](super::Optimizer::run_module) add internal functions to the module, as
    /// `split_calls` needs. The host must then compile every function that has a body afterwards. If its
    /// code has exits, it must also recover the innermost call first, and pass each
    /// [handover](crate::recover::Recovery::receive) on.
    pub fn with_new_functions(self, new_functions: bool) -> Self {
        Self { new_functions, ..self }
    }

    /// Sets each pass's budget, in steps for each instruction of the function, counted as at least
    /// 100. The default is 1,000. A pass that runs out leaves the rest as it is, and says so.
    pub fn with_budget(self, work_per_inst: u64) -> Self {
        Self { work_per_inst, ..self }
    }

    /// Allows this many single decisions over the optimizer's whole life, to find a bad one.
    pub fn with_fuel(self, fuel: impl Into<Option<u64>>) -> Self {
        Self { fuel: fuel.into(), ..self }
    }

    /// Watches this flag.
    pub fn with_cancellation(self, cancellation: Cancellation) -> Self {
        Self { cancellation: Some(cancellation), ..self }
    }

    /// Lets the passes that fold ask this hook about host operations.
    pub fn with_host_fold(self, hook: impl HostFold + 'static) -> Self {
        Self { host_fold: Some(Arc::new(hook)), ..self }
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.cancellation.as_ref().is_some_and(Cancellation::is_cancelled)
    }
}
