//! Finds miscompiles: random valid programs, a driver that checks passes on them, and a reducer.
//!
//! The [`Fuzzer`] takes any [`Pipeline`](crate::passes::Pipeline), so a host can test passes of its
//! own with it.

mod driver;
mod findings;
mod generator;
mod reduce;
mod trial;

pub use driver::Fuzzer;
pub use findings::{Failure, Findings};
pub use generator::{Feature, Generator};
pub use reduce::reduce;
