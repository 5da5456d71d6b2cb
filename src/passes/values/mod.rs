//! Passes over values and branches, and the utilities that they share with other passes.

mod cleanup;
mod dce;
mod estimate;
pub(super) mod fold;
mod gvn;
mod load_forward;
mod narrow;
mod propagate;
pub(super) mod regions;
mod simplify;
mod thread_jumps;
mod unbox;

pub use dce::Dce;
pub use gvn::Gvn;
pub use load_forward::LoadForward;
pub use propagate::Propagate;
pub use simplify::Simplify;
pub use thread_jumps::ThreadJumps;
pub use unbox::Unbox;
