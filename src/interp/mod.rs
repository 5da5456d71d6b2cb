//! The reference interpreter, and the tools that check passes with it.
//!
//! A [`Machine`] runs a function's [`Code`] against a [`Host`], which owns the heap, the slots and
//! the declared operations. It shares no logic with the passes.

mod arithmetic;
mod code;
mod datum;
mod fault;
mod host;
mod machine;

pub use code::Code;
pub use datum::Datum;
pub use fault::{Fault, FaultKind};
pub use host::{Completion, Host, HostCall};
pub use machine::{Activation, Counters, Limits, Machine, Stop};
