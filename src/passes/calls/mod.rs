//! Passes over calls between the functions of a module.

mod direct_calls;
mod inline;
mod prune_calls;
mod summarize;

pub use inline::{CallSite, Inline, InlineError, InlinePolicy, inline_call};
pub use prune_calls::PruneCalls;
pub use summarize::Summarize;
