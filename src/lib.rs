//! An embeddable optimizing mid-end for JITs and compilers.

#![forbid(unsafe_code)]

pub mod analysis;
pub mod dataflow;
pub mod fuzz;
pub mod interp;
pub mod ir;
pub mod passes;
pub mod recover;
pub mod report;
pub mod repro;
pub mod text;
