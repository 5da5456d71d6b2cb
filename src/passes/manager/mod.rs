//! Runs passes. The manager owns their order, their budget, cancellation, and the policy on memory.

mod additions;
mod analyses;
mod another_round;
mod cache;
mod context;
mod host_fold;
mod insert_counts;
mod optimizer;
mod options;
mod pass;
mod pipeline;
mod remark;
mod report;
mod role;
mod settings;

pub use analyses::Cached;
pub use another_round::AnotherRound;
pub(super) use another_round::Obstacle;
pub use context::Context;
pub(super) use context::Interrupt;
pub(super) use host_fold::Proposal;
pub use host_fold::{FoldSite, HostFold};
pub use insert_counts::InsertCounts;
pub use optimizer::{OptimizeError, Optimizer};
pub use options::{Cancellation, Options};
pub use pass::Pass;
pub use pipeline::Pipeline;
pub(super) use remark::counted;
pub use remark::{Outcome, Remark};
pub use report::{PassReport, Report};
pub use role::{Chores, Role};
pub(super) use settings::{Configurable, Setting};
