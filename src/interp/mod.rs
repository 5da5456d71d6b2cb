//! The reference interpreter, and the tools that check passes with it.
//!
//! A [`Machine`] runs a function's [`Code`] against a [`Host`], which owns the heap, the slots and
//! the declared operations. It shares no logic with the passes.
//!
//! [`run`] needs no host: it runs any module on a model that is made from the declarations. The
//! [`Checker`] runs a function on that model before and after optimization, and compares. Both need
//! the feature `check`.

mod arithmetic;
#[cfg(feature = "check")]
mod checker;
mod code;
mod datum;
mod fault;
mod host;
mod machine;
#[cfg(feature = "check")]
mod model;
mod nan;
#[cfg(feature = "check")]
mod random;

#[cfg(feature = "check")]
pub use checker::{Checker, Coverage, Mismatch, ModulePair, Relaxation};
pub use code::Code;
pub use datum::Datum;
pub use fault::{Fault, FaultKind};
pub use host::{Completion, Host, HostCall};
pub use machine::{Activation, Counters, Limits, Machine, Stop};
#[cfg(feature = "check")]
pub use model::{Conduct, Heap, Model, Run, Scenario, run};
#[cfg(feature = "check")]
pub(crate) use random::Random;
