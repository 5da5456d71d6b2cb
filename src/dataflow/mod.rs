//! Dataflow analysis: lattices, a dense solver over blocks and a sparse one over values.
//!
//! | To find | Implement | Solve with |
//! |---|---|---|
//! | a state at each point of a control-flow [`Graph`] | [`Analysis`] | [`Solution`], [`Cursor`] |
//! | a state for each value of a function | [`ForwardValues`], [`BackwardValues`] | [`ValueSolution`] |
//! | a state for each node of any dependency graph | [`SparseAnalysis`] | [`SparseSolution`] |
//!
//! The first and the last know nothing of the IR, so a host can run them on its own.

mod cursor;
mod graph;
pub(crate) mod graphviz;
mod lattice;
mod lists;
mod liveness;
mod order;
mod solver;
mod sparse;
mod values;
mod worklist;

pub use cursor::Cursor;
pub use graph::{Edge, Graph, Node};
pub use lattice::{DenseSet, Flat, Intersection, Lattice};
pub(crate) use lists::Lists;
pub use liveness::Liveness;
pub use order::Order;
pub use solver::{Analysis, Direction, Solution};
pub use sparse::{SparseAnalysis, SparseSolution};
pub use values::{BackwardValues, ForwardValues, ValueSolution};
