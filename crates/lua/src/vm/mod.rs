//! Safe views of the Lua VM.
//!
//! A view is a bare pointer. It stays valid because the collector never runs while a Rust frame is
//! active, and because the JIT is told of the end of whatever outlives a callback: a `Proto` with
//! its constants, or an object that a profile or compiled code names.

mod mirrors;
mod object;
mod proto;
pub(crate) mod raw;
mod table;
mod thread;
mod value;

pub(crate) use object::{Closure, Object};
pub(crate) use proto::{Capture, Proto};
pub(crate) use table::{Absence, Position, Table};
pub(crate) use thread::{Frame, Thread};
pub(crate) use value::{Value, tag};
