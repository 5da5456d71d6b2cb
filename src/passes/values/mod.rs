//! Passes over values and branches, and the utilities that they share with other passes.

pub(super) mod allowance;
mod cleanup;
mod dce;
pub(super) mod estimate;
pub(super) mod fold;
mod gvn;
mod load_forward;
mod narrow;
mod numbering;
mod propagate;
pub(super) mod regions;
mod simplify;
mod thread_jumps;
mod unbox;

pub use dce::Dce;
pub(crate) use estimate::{Estimate, Estimates};
pub use gvn::Gvn;
pub use load_forward::LoadForward;
pub use propagate::Propagate;
pub(super) use propagate::propagate_and_fold;
pub use simplify::Simplify;
pub use thread_jumps::ThreadJumps;
pub use unbox::Unbox;
