//! The command line: that of `lua`, and the JIT's own options.

use std::ffi::{CStr, OsString, c_int};
use std::path::PathBuf;

use clap::{ArgMatches, Parser, ValueEnum, value_parser};
use unheap::passes::Pipeline;

use crate::vm::raw;

/// What runs hot code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Tier {
    /// The stock interpreter alone.
    Off,
    /// Optimized IR on the library's reference interpreter, which is slow.
    Interp,
    /// Optimized IR as machine code.
    Native,
}

/// The binary contains Lua, whose licence asks that its notice go with it.
fn version(notice: &str) -> &'static str {
    // SAFETY: it is a constant C string.
    let lua = unsafe { CStr::from_ptr(&raw const raw::uh_lua_copyright) }.to_string_lossy();
    format!("{}\n{lua}{notice}", env!("CARGO_PKG_VERSION")).leak()
}

/// Runs a Lua 5.4 script as `lua` does, and compiles its hot code with unheap.
#[derive(Parser)]
#[command(name = "unheap-lua", args_override_self = true, version = version(""))]
#[command(long_version = version(concat!("\n\n", include_str!("../LICENSE-LUA")).trim_end()))]
pub(crate) struct Settings {
    /// What runs hot code
    #[arg(long = "jit", value_name = "TIER", default_value = "native")]
    pub(crate) tier: Tier,
    /// Compile a loop after about N iterations, and a function after twice as many calls
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(c_int).range(1..))]
    pub(crate) hot: c_int,
    /// The passes to run, between commas, or `none`; by default the library's default pipeline
    #[arg(long, value_name = "LIST", default_value_t = Pipeline::default(), hide_default_value = true)]
    pub(crate) passes: Pipeline,
    /// Leave compiled code before every Nth bytecode, as if a guard had failed there
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(crate) fail_guard_every: Option<u64>,
    /// Seed the hashes of strings with N, so that `pairs` has the same order in every run
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u32>,
    /// Write each unit's IR, before and after the passes, and their remarks to DIR
    #[arg(long, value_name = "DIR")]
    pub(crate) dump: Option<PathBuf>,
    /// Write counts to FILE as JSON; counting makes the run slower
    #[arg(long, value_name = "FILE")]
    pub(crate) stats: Option<PathBuf>,
    /// Verify the IR after every pass, and stop at a unit that does not compile
    #[arg(long)]
    pub(crate) verify: bool,
    /// Run nothing: compile every function of each SCRIPT, with a guessed profile
    #[arg(long, requires = "script")]
    pub(crate) compile_only: bool,

    /// Execute CODE
    #[arg(short = 'e', value_name = "CODE", allow_hyphen_values = true)]
    execute: Vec<OsString>,
    /// Require MODULE into the global of that name, or GLOBAL=MODULE
    #[arg(short = 'l', value_name = "MODULE")]
    library: Vec<OsString>,
    /// Show Lua's version
    #[arg(short = 'v')]
    pub(crate) shows_version: bool,
    /// Ignore LUA_INIT, LUA_PATH and LUA_CPATH
    #[arg(short = 'E')]
    pub(crate) ignores_environment: bool,
    /// Turn warnings on
    #[arg(short = 'W')]
    warnings: bool,
    /// The script, or `-` for standard input, and its arguments
    #[arg(value_name = "SCRIPT", trailing_var_arg = true)]
    pub(crate) script: Vec<OsString>,
}

impl Settings {
    /// The options `-e`, `-l` and `-W` with their arguments, in the order in which they were given.
    pub(crate) fn actions(&self, matches: &ArgMatches) -> Vec<(u8, OsString)> {
        let warnings = Vec::from_iter(self.warnings.then(OsString::new));
        let options = [
            (b'e', "execute", &self.execute),
            (b'l', "library", &self.library),
            (b'W', "warnings", &warnings),
        ];
        let mut actions = Vec::new();
        for (letter, name, arguments) in options {
            let positions = matches.indices_of(name).into_iter().flatten();
            actions.extend(
                positions.zip(arguments).map(|(at, argument)| (at, letter, argument.clone())),
            );
        }
        actions.sort_by_key(|action| action.0);
        actions.into_iter().map(|(_, letter, argument)| (letter, argument)).collect()
    }

    /// Without a script, `lua` reads standard input unless it has been given something else to do.
    pub(crate) fn reads_standard_input(&self) -> bool {
        let has_other_work = !self.execute.is_empty() || self.shows_version;
        self.script.first().map_or(!has_other_work, |script| script == "-")
    }
}
