//! Pictures of a function, and of what the passes did to it.
//!
//! ```
//! use unheap::{passes::builtin_passes, report, text};
//!
//! let module = text::parse("unheap 1\nfunc @f() {\n  return\n}")?;
//! let function = module.body(module.find_func("f").unwrap()).unwrap();
//! let page = report::html(&builtin_passes(), &module, function);
//! assert!(page.starts_with("<!doctype html>"));
//! assert!(report::graphviz(&module, function).starts_with("digraph"));
//! # Ok::<(), text::Error>(())
//! ```

mod analyses;
mod annotated;
mod graphviz;
mod json;
mod page;

pub use analyses::{ANALYSES, NamedAnalysis};
pub use annotated::Annotated;
pub use graphviz::graphviz;
pub use page::{Page, html};
