//! The options that every JIT has.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use unheap::passes::Pipeline;

/// What runs hot code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Tier {
    /// The host's interpreter alone.
    Off,
    /// Optimized IR on the library's reference interpreter, if the host has that. It is slow.
    #[cfg_attr(feature = "clap", value(hide = true))]
    Interp,
    /// Optimized IR as machine code.
    #[default]
    Native,
}

/// The options of a JIT. With the feature `clap`, a host's command line can flatten them.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
#[cfg_attr(feature = "clap", group(id = "unheap-jit"))]
#[non_exhaustive]
pub struct Options {
    /// What runs hot code
    #[cfg_attr(feature = "clap", arg(long = "jit", value_name = "TIER", default_value = "native"))]
    pub tier: Tier,
    /// Compile a loop after about N iterations, and a function after twice as many calls; by default,
    /// when that is likely to pay
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub hot: Option<NonZeroU32>,
    /// The passes to run, between commas, or `none`; by default the library's default pipeline
    #[cfg_attr(feature = "clap", arg(long, value_name = "LIST"))]
    #[cfg_attr(feature = "clap", arg(default_value_t, hide_default_value = true))]
    pub passes: Pipeline,
    /// Leave compiled code before every Nth bytecode, as if a guard had failed there
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub fail_guard_every: Option<NonZeroU64>,
    /// Run the passes and Cranelift on a thread of their own, while the interpreter goes on
    #[cfg_attr(feature = "clap", arg(long))]
    pub compiler_thread: bool,
    /// Verify the IR after every pass, and report a unit that does not compile
    #[cfg_attr(feature = "clap", arg(long))]
    pub verify: bool,
    /// Write each unit's IR, before and after the passes, their remarks and its machine code to DIR
    #[cfg_attr(feature = "clap", arg(long, value_name = "DIR"))]
    pub dump: Option<PathBuf>,
    /// Name machine code for `perf`, in /tmp/perf-PID.map
    #[cfg_attr(feature = "clap", arg(long))]
    pub perf_map: bool,
    /// Write counts to FILE as JSON; counting may make the run slower
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub stats: Option<PathBuf>,
}
