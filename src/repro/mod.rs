//! Files that reproduce a run of the optimizer: writing one, and following its directives.

mod directives;
mod intrinsics;
mod reproducer;
mod runs;

pub use directives::Directives;
pub(crate) use intrinsics::Intrinsics;
pub(crate) use reproducer::Header;
pub use reproducer::reproducer;
pub use runs::{Literal, StatedRun, Unmet};
