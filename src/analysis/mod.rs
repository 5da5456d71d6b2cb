//! Facts about the shape of a program.
//!
//! [`Dominators`], [`Frontiers`] and [`Loops`] work on any [`Graph`](crate::dataflow::Graph). Each
//! has a `compute` that refills it in place, so that one value serves many functions.

mod call_graph;
mod cfg;
mod dominators;
mod first_uses;
mod frequencies;
mod frontiers;
mod loops;
mod redundant_params;
mod search_tree;
mod ssa;
mod summaries;
mod value_flow;

pub(crate) use call_graph::{components, mentioned_funcs};
pub use cfg::Cfg;
pub(crate) use cfg::remove_unreachable_blocks;
pub use dominators::Dominators;
pub(crate) use first_uses::FirstUses;
pub use frequencies::Frequencies;
pub use frontiers::Frontiers;
pub use loops::{Loop, Loops};
pub(crate) use redundant_params::RedundantParams;
pub(crate) use ssa::{Reaching, SsaRepair, Variable};
pub(crate) use summaries::WorkLimit;
pub use summaries::{Region, Summaries, Summary, Usage};
