//! Passes that change the structure of loops.

mod merge_loops;
mod peel;
mod unroll;
mod view;

pub use merge_loops::MergeLoops;
pub use peel::Peel;
pub use unroll::Unroll;
