//! The passes, and the manager that runs them.
//!
//! An [`Optimizer`] runs a [`Pipeline`] of [`Pass`]es on a function and returns a [`Report`]. Every
//! pass stands alone: any subset, in any order, keeps the behaviour of any valid function.

mod cache;
mod context;
mod direct_calls;
mod escape;
mod fold;
mod guard_relax;
mod inline;
mod manager;
mod materialize;
mod objects;
mod options;
mod pass;
mod prune_calls;
mod putstack_sink;
mod report;
mod scalar_replace;
mod summarize;

pub use cache::Cached;
pub use context::Context;
pub use escape::{Allocation, Escape, EscapePath, Escapes, Escaping};
pub use guard_relax::{GuardFate, GuardRelax, TypeDemands};
pub use inline::{CallSite, Inline, InlineError, InlinePolicy, inline_call};
pub use manager::{OptimizeError, Optimizer};
pub use materialize::Materialize;
pub use objects::EscapeReason;
pub use options::{Cancellation, Options};
pub use pass::{Pass, Pipeline, UnknownPass};
pub use prune_calls::PruneCalls;
pub use putstack_sink::PutstackSink;
pub use report::{Outcome, PassReport, Remark, Report};
pub use scalar_replace::ScalarReplace;
pub use summarize::Summarize;

/// Every built-in pass, once, with its default settings.
pub fn builtin_passes() -> Pipeline {
    Pipeline::empty()
        .then(Escape::new())
        .then(ScalarReplace::new())
        .then(Materialize::new())
        .then(Summarize::new())
        .then(Inline::new())
        .then(PruneCalls::new())
        .then(PutstackSink::new())
        .then(GuardRelax::new())
}
