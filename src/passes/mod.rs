//! The passes, and the manager that runs them.
//!
//! An [`Optimizer`] runs a [`Pipeline`] of [`Pass`]es on a function and returns a [`Report`]. Every
//! pass stands alone: any subset, in any order, keeps the behaviour of any valid function.
//!
//! Each folder imports only from those above it in this table. No pass runs another.
//!
//! | Where | What |
//! |---|---|
//! | `counts` | placing and erasing reference counts |
//! | `manager` | the `Pass` trait, pipelines, budgets, remarks, cached analyses |
//! | `values` | folding, numbering, propagation, forwarding, threading, unboxing, dead code |
//! | `objects` | the engine behind `escape`, `scalar_replace` and `materialize` |
//! | `loops` | peeling, unrolling and merging |
//! | `calls` | inlining, speculation, splitting, frame-local objects, pruning, summaries |
//! | the files here | the five main passes, and `pipelines`, which puts all passes in order |

mod calls;
mod counts;
mod escape;
mod guard_relax;
mod loops;
mod manager;
mod materialize;
mod objects;
mod pipelines;
mod putstack_sink;
mod scalar_replace;
mod slot_merges;
mod values;

pub use calls::{
    CallSite, FrameAllocate, Inline, InlineError, InlinePolicy, PruneCalls, SplitCalls, Summarize,
    inline_call,
};
#[cfg(feature = "check")]
pub(crate) use counts::counted_naively;
pub use escape::{Allocation, Escape, EscapePath, Escapes, Escaping};
pub use guard_relax::{GuardFate, GuardRelax, TypeDemands};
pub use loops::{MergeLoops, Peel, Unroll};
pub use manager::{
    AnotherRound, Cached, Cancellation, Chores, Context, FoldSite, HostFold, InsertCounts,
    OptimizeError, Optimizer, Options, Outcome, Pass, PassReport, Pipeline, Remark, Report, Role,
};
pub use materialize::Materialize;
pub use objects::EscapeReason;
pub use pipelines::{UnknownPass, builtin_passes};
pub use putstack_sink::PutstackSink;
pub(crate) use putstack_sink::describe_deferrals;
pub use scalar_replace::ScalarReplace;
pub use values::{
    Dce, ExitSink, Gvn, LoadForward, Propagate, Simplify, StoreSink, ThreadJumps, Unbox,
};
pub(crate) use values::{Estimate, Estimates};
