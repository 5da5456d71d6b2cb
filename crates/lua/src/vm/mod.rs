//! Safe views of the Lua VM.
//!
//! A view is a bare pointer. It stays valid because the collector never runs while a Rust frame is
//! active, and because whatever outlives a callback is either compared only, or belongs to a
//! `Proto` whose end the JIT is told of.

mod proto;
pub(crate) mod raw;
mod thread;
mod value;

pub(crate) use proto::{Capture, Proto};
pub(crate) use thread::{Frame, Thread};
pub(crate) use value::{Table, Value, tag};
