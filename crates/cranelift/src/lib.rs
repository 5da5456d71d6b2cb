//! Lowers the IR of `unheap` to machine code, with exits that `unheap::recover` can rebuild.
//!
//! A host implements [`Host`] and hands functions to a [`Compiler`].

mod code;
mod compiler;
mod emitter;
mod error;
mod exit;
mod held;
mod host;
mod lower;
mod pair;
pub mod ready;
mod routine;
mod storage;

pub use code::{Code, Entry, Status};
pub use compiler::{Compiler, Effort, Options};
/// The version of Cranelift's IR that a [`Host`] emits.
#[doc(no_inline)]
pub use cranelift_codegen::ir as clif;
/// The version of Cranelift's builder that [`Emitter::builder`] gives.
#[doc(no_inline)]
pub use cranelift_frontend as frontend;
pub use emitter::Emitter;
pub use error::Error;
pub use exit::{Bits, Cause, Exit};
pub use held::{Held, Shape, Word, machine_type};
pub use host::{FieldPlace, Host};
pub use routine::Routine;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/cranelift.md")]
struct Manual;
