//! The command line: that of `lua`, and the JIT's own options.

use std::ffi::{CStr, OsString};

use clap::{ArgMatches, Parser};

use crate::vm::raw;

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
#[command(mut_arg("tier", |tier| tier.help("What runs hot code; `interp` interprets the IR")))]
pub(crate) struct Settings {
    #[command(flatten)]
    pub(crate) jit: unheap_jit::Options,
    /// Seed the hashes of strings with N, so that `pairs` has the same order in every run
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u32>,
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
