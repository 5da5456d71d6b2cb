//! The passes, and the manager that runs them.
//!
//! An [`Optimizer`] runs a [`Pipeline`] of [`Pass`]es on a function and returns a [`Report`]. Every
//! pass stands alone: any subset, in any order, keeps the behaviour of any valid function.

mod cache;
mod context;
mod fold;
mod guard_relax;
mod manager;
mod options;
mod pass;
mod putstack_sink;
mod report;

pub use cache::Cached;
pub use context::Context;
pub use guard_relax::{GuardFate, GuardRelax, TypeDemands};
pub use manager::{OptimizeError, Optimizer};
pub use options::{Cancellation, Options};
pub use pass::{Pass, Pipeline, UnknownPass};
pub use putstack_sink::PutstackSink;
pub use report::{Outcome, PassReport, Remark, Report};

/// Every built-in pass, once, with its default settings.
pub fn builtin_passes() -> Pipeline {
    Pipeline::empty().then(PutstackSink::new()).then(GuardRelax::new())
}
