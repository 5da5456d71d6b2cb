//! Lowers the IR of `unheap` to machine code, with exits that `unheap::recover` can rebuild.
//!
//! A host implements [`Host`] and hands functions to a [`Compiler`]. One written in Rust may only
//! describe its types, in a [`schema`] or a [`catalog`], and one that has no runtime yet takes the [`ready`] one.
//!
//! # Cranelift's types
//!
//! A [`Host`] writes Cranelift's instructions, so it uses Cranelift's types. Name them through
//! [`clif`] and [`frontend`], and do not depend on Cranelift yourself. Each series of compatible
//! versions of this crate keeps one version of Cranelift, so `cargo update` never changes them. A
//! newer Cranelift starts a new series, in which this crate's own items keep their names and
//! meanings: only code that calls into Cranelift may have to follow it.

#[cfg(feature = "catalog")]
pub mod catalog;
mod code;
mod compiler;
mod emitter;
mod error;
mod exit;
mod held;
mod helper;
mod host;
mod lifetimes;
mod link;
#[cfg(any(feature = "ready", feature = "schema"))]
mod link_table;
mod lower;
#[cfg(feature = "catalog")]
#[cfg_attr(not(feature = "schema"), expect(dead_code))]
mod measure;
mod memory;
#[cfg(any(feature = "ready", feature = "schema"))]
mod outcome;
mod perf_map;
mod prune;
#[cfg(feature = "ready")]
pub mod ready;
mod roots;
mod routine;
#[cfg(feature = "schema")]
pub mod schema;
mod signature;
mod spill;
mod storage;
mod stubs;

pub use code::{Code, Entry, Status};
pub use compiler::{Compiler, Effort, Emitted, Options};
/// Cranelift's IR, which a [`Host`] emits.
#[doc(no_inline)]
pub use cranelift_codegen::ir as clif;
/// Cranelift's builder, which [`Emitter::builder`] gives.
#[doc(no_inline)]
pub use cranelift_frontend as frontend;
pub use emitter::Emitter;
pub use error::Error;
pub use exit::{Exit, ExitCause, ExitFrame, ExitValue};
pub use held::{Held, Word, WordShape, machine_type};
pub use helper::Helper;
pub use host::{FieldPlace, Host};
pub use link::{Fallback, Link};
pub use roots::{Root, RootChain};
pub use routine::Routine;
pub use signature::Signature;

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Manual;
