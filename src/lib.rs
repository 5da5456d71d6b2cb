//! An embeddable optimizing mid-end for JITs and compilers.
//!
//! A host builds a function in the typed SSA [`ir`], runs [`passes`] on it, and lowers the result.
//! The passes put off each allocation, store to the VM's stack and type check to the place that needs
//! it, which is often a side exit that never runs; [`recover`] rebuilds frames and objects there.
//!
//! | To | Use |
//! |---|---|
//! | declare layouts and operations, and build a function | [`ir::Module`], [`ir::Builder`] |
//! | optimize it | [`passes::Optimizer`], [`passes::Pipeline`] |
//! | write a pass or an analysis | [`passes::Pass`], [`ir::Editor`], [`analysis`], [`dataflow`] |
//! | leave optimized code | [`recover`] |
//! | read and write `.uir` files | [`text`] |
//! | see what happened | [`passes::Report`], [`report`] |
//! | run IR, and find a fault | [`interp`], [`fuzz`], [`repro`] |
//!
//! The tools are behind cargo features, all on by default: `interp`, `check` (the model host and the
//! checker, in [`interp`]), `fuzz`, `repro` and `report`.
//!
//! The README has a first example, and `docs/` is the manual.

#![forbid(unsafe_code)]
// The core has helpers that only a tool uses. The build with every tool finds what is really unused.
#![cfg_attr(not(all(feature = "fuzz", feature = "report")), allow(dead_code, unused_imports))]

pub mod analysis;
mod bits;
pub mod dataflow;
#[cfg(feature = "fuzz")]
pub mod fuzz;
#[cfg(feature = "interp")]
pub mod interp;
pub mod ir;
pub mod passes;
pub mod recover;
#[cfg(feature = "report")]
pub mod report;
#[cfg(feature = "repro")]
pub mod repro;
mod tables;
#[cfg(test)]
mod testing;
pub mod text;

/// Runs the Rust snippets of the manual. A test fails if a page that has one is missing here.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme "README.md",
        checking "docs/checking.md",
        dataflow "docs/dataflow.md",
        host_contract "docs/host-contract.md",
        pipelines "docs/pipelines.md",
        recovery "docs/recovery.md",
        stayed "docs/stayed.md",
        summaries "docs/summaries.md",
        escape "docs/passes/escape.md",
        guard_relax "docs/passes/guard_relax.md",
        inline "docs/passes/inline.md",
    }
}
