//! Dataflow analysis over any control-flow graph.
//!
//! A problem is an [`Analysis`]: a [`Lattice`] of states, a [`Direction`] and transfer functions.
//! A [`Solution`] holds one state per node; a [`Cursor`] replays the states in between. All of it
//! works over the [`Graph`] trait, so a host can run it on its own IR.

mod cursor;
mod graph;
pub(crate) mod graphviz;
mod lattice;
mod liveness;
mod order;
mod solver;

pub use cursor::Cursor;
pub use graph::{Edge, Graph, Node};
pub use lattice::{DenseSet, Flat, Intersection, Lattice};
pub use liveness::Liveness;
pub use order::Order;
pub use solver::{Analysis, Direction, Solution};
