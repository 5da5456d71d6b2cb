//! Facts about the shape of a program.
//!
//! [`Dominators`], [`Frontiers`] and [`Loops`] work on any [`Graph`](crate::dataflow::Graph). Each
//! has a `compute` that refills it in place, so that one value serves many functions.

mod dominators;
mod frontiers;
mod loops;

pub use dominators::Dominators;
pub use frontiers::Frontiers;
pub use loops::{Loop, Loops};
