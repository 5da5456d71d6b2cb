//! The passes, and the manager that runs them.
//!
//! An [`Optimizer`] runs a [`Pipeline`] of [`Pass`]es on a function and returns a [`Report`]. Every
//! pass stands alone: any subset, in any order, keeps the behaviour of any valid function.

mod cache;
mod context;
mod dce;
mod direct_calls;
mod escape;
mod fold;
mod guard_relax;
mod gvn;
mod inline;
mod load_forward;
mod manager;
mod materialize;
mod merge_loops;
mod objects;
mod options;
mod pass;
mod peel;
mod pipelines;
mod propagate;
mod prune_calls;
mod putstack_sink;
mod regions;
mod report;
mod scalar_replace;
mod simplify;
mod summarize;
mod thread_jumps;
mod unbox;
mod wording;

pub use cache::Cached;
pub use context::Context;
pub use dce::Dce;
pub use escape::{Allocation, Escape, EscapePath, Escapes, Escaping};
pub use fold::{FoldSite, HostFold};
pub use guard_relax::{GuardFate, GuardRelax, TypeDemands};
pub use gvn::Gvn;
pub use inline::{CallSite, Inline, InlineError, InlinePolicy, inline_call};
pub use load_forward::LoadForward;
pub use manager::{OptimizeError, Optimizer};
pub use materialize::Materialize;
pub use merge_loops::MergeLoops;
pub use objects::EscapeReason;
pub use options::{Cancellation, Options};
pub use pass::{Pass, Pipeline, UnknownPass};
pub use peel::Peel;
pub use propagate::Propagate;
pub use prune_calls::PruneCalls;
pub use putstack_sink::PutstackSink;
pub use report::{Outcome, PassReport, Remark, Report};
pub use scalar_replace::ScalarReplace;
pub use simplify::Simplify;
pub use summarize::Summarize;
pub use thread_jumps::ThreadJumps;
pub use unbox::Unbox;

/// Every built-in pass, once, with its default settings.
pub fn builtin_passes() -> Pipeline {
    Pipeline::empty()
        .then(Escape::new())
        .then(ScalarReplace::new())
        .then(Materialize::new())
        .then(Summarize::new())
        .then(Inline::new())
        .then(PruneCalls::new())
        .then(MergeLoops::new())
        .then(PutstackSink::new())
        .then(GuardRelax::new())
        .then(Simplify::new())
        .then(Dce::new())
        .then(Propagate::new())
        .then(Gvn::new())
        .then(LoadForward::new())
        .then(ThreadJumps::new())
        .then(Peel::new())
        .then(Unbox::new())
}
