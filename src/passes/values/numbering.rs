//! Value numbering: the walk over the dominator tree that `gvn` and `load_forward` both make.
//!
//! | File | What |
//! |---|---|
//! | `walk` | visits the blocks, folds, and calls a model of the [`Heap`] for what touches memory |
//! | `state` | [`Numbering`], all that the walk knows at its current point |
//! | `table` | the computations so far, and where each is available |
//! | `facts`, `ranges` | what guards and branches have shown of types, ranges and comparisons |
//! | `history` | the same for the blocks that the walk has left, which a guard after a merge asks |

mod facts;
mod history;
mod ranges;
mod state;
mod table;
mod walk;

pub(super) use facts::Facts;
pub(super) use state::{Numbering, Reuse};
pub(super) use table::{Key, Known, Version};
pub(super) use walk::{Heap, walk};
