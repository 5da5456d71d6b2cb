//! Passes over values and branches, and the utilities that they share with other passes.

pub(super) mod allowance;
mod cleanup;
mod constant_boxes;
mod dce;
pub(super) mod estimate;
mod exit_paths;
mod exit_sink;
pub(super) mod fold;
mod gvn;
mod load_forward;
mod narrow;
mod numbering;
mod propagate;
pub(super) mod regions;
mod simplify;
mod store_sink;
mod thread_jumps;
mod unbox;

pub use dce::Dce;
pub(crate) use estimate::{Estimate, Estimates};
pub use exit_sink::ExitSink;
pub use gvn::Gvn;
pub use load_forward::LoadForward;
pub use propagate::Propagate;
pub(super) use propagate::propagate_and_fold;
pub use simplify::Simplify;
pub use store_sink::StoreSink;
pub(super) use store_sink::stores_new_object;
pub use thread_jumps::ThreadJumps;
pub use unbox::Unbox;
