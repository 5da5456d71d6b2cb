//! The `.uir` text format, which `docs/text.md` describes.
//!
//! A file starts with its format version and holds its own declarations, so it stands alone.
//! Printing is deterministic, and printing what was parsed from printed text gives that text again.
//!
//! ```
//! let module = unheap::text::parse(
//!     "unheap 1
//!      func @double(%x: i64) -> i64 {
//!        %sum = add %x, %x
//!        return %sum
//!      }",
//! )?;
//! assert!(unheap::text::print(&module).contains("%sum = add %x, %x"));
//! # Ok::<(), unheap::text::Error>(())
//! ```

mod error;
mod lexer;
mod limits;
mod order;
mod parse;
mod print;
mod source_map;
mod span;
mod spelling;

pub use error::{Error, Location};
pub use limits::MAX_TEXT_BYTES;
#[cfg(all(feature = "repro", feature = "check"))]
pub(crate) use parse::directives;
pub use parse::{parse, parse_with_map};
pub(crate) use print::{
    ListedBlock, ListedInst, Prefix, Spelled, Wording, listing, listing_with_exits,
};
pub use print::{print, print_body, print_function};
pub use source_map::SourceMap;

/// The version of the format that [`print()`] writes, and the newest that [`parse()`] reads.
const VERSION: u32 = 1;
