//! What every JIT needs around the compiler: when to profile and compile, what to do about exits,
//! and when code may be freed. `docs/jit.md` is the manual, and `docs/tutorial.md` builds a JIT on it.
//!
//! A host names its types in a [`Language`], and says how to [`Compile`] one [`Entry`] of a
//! [`Function`]. Its interpreter then calls [`Jit::arrive`] at each call and back edge,
//! [`Function::observe`] while a function is recording, and [`Jit::note_exit`] when a [`Unit`] exits.

mod books;
mod chunks;
mod compile;
mod dump;
mod estimate;
mod forecast;
mod function;
mod jit;
mod language;
mod ledger;
mod lower;
mod meter;
mod namespaces;
mod options;
mod policy;
mod profile;
mod queue;
pub mod registers;
mod stats;
mod tools;
mod unit;
mod watch;
mod worker;

pub use chunks::Chunks;
pub use compile::{Compilation, Compile, Translation};
pub use forecast::CountedLoop;
pub use function::{Function, Point};
pub use jit::Jit;
pub use language::{Entry, Error, Language, Reason};
pub use lower::{Optimized, Pending};
pub use namespaces::Namespaces;
pub use options::{Options, Tier};
pub use profile::{Few, Record, Site};
pub use stats::Stats;
pub use unit::{Handle, Running, Unit};
pub use watch::Watch;
