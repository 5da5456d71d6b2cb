//! Files that reproduce a run of the optimizer: writing one, and following its directives.
//! Following them needs the feature `check`.

#[cfg(feature = "check")]
mod directives;
#[cfg(feature = "check")]
mod intrinsics;
mod reproducer;
#[cfg(feature = "check")]
mod runs;

#[cfg(feature = "check")]
pub use directives::Directives;
#[cfg(feature = "check")]
pub(crate) use intrinsics::Intrinsics;
pub(crate) use reproducer::Header;
pub use reproducer::reproducer;
#[cfg(feature = "check")]
pub use runs::{Literal, StatedRun, Unmet};
