//! Rebuilds frames and objects at an exit.
//!
//! At compile time, [`Tables::new`] copies a function's frame states into tables that outlive it.
//! For each state they list the [`inputs`](Tables::inputs): the values that a back end must keep
//! somewhere, in registers or on the stack as it likes. Constants need no place.
//!
//! At an exit, [`Recovery::recover`] reads those inputs and has the host [`Rebuild`] what the passes
//! removed. It allocates every object, then fills them, and only then hands over the frames and the
//! pending stores as [`Recovered`], for the host to publish.
//!
//! For an exit that is taken often, [`Tables::expand`] gives the same work as a function to compile.

mod expand;
mod rebuild;
mod tables;

pub use rebuild::{Rebuild, Recovered, RecoveredFrame, Recovery, Take, TakenOver};
pub use tables::Tables;
