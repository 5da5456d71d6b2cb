//! Passes over calls between the functions of a module.

mod direct_calls;
mod frame_allocate;
mod inline;
mod prune_calls;
mod seams;
mod speculate;
mod split;
mod summarize;
mod versions;
mod webs;

pub use frame_allocate::FrameAllocate;
pub use inline::{CallSite, Inline, InlineError, InlinePolicy, inline_call};
pub use prune_calls::PruneCalls;
pub use split::SplitCalls;
pub use summarize::Summarize;
