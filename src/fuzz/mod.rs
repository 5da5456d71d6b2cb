//! Finds miscompiles: random valid programs, a driver that checks passes on them, and a reducer.
//!
//! The [`Fuzzer`] takes any [`Pipeline`](crate::passes::Pipeline), so a host can test passes of its
//! own with it.

mod driver;
mod generator;
mod reduce;

pub use driver::{Failure, Findings, Fuzzer};
pub use generator::{Feature, Generator};
pub use reduce::reduce;
