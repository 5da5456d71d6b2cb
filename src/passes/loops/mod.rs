//! Passes that change the structure of loops.

mod merge_loops;
mod peel;

pub use merge_loops::MergeLoops;
pub use peel::Peel;
