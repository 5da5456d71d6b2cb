//! A JIT for the stock Lua 5.4 VM, built on unheap. `docs/lua.md` explains how it works.
//!
//! | Part | Job |
//! |---|---|
//! | `vm/` (C), [`vm`], [`callbacks`], [`allocator`] | hooks in the VM, views of it, memory, and all that can longjmp |
//! | [`bytecode`], [`source`], [`profile`], [`function`], [`recorder`] | what is known of a Lua function |
//! | [`declarations`], [`front`], [`policy`], [`mod@unit`] | from that to IR |
//! | [`language`], [`compile`], [`jit`], [`versions`] | what `unheap-jit` asks of a host |
//! | [`native`], [`interp`], [`exit`], [`heap`] | running it, and leaving it |

mod access;
mod allocator;
mod bytecode;
mod callbacks;
mod compile;
mod declarations;
mod exit;
mod facts;
mod folds;
mod front;
mod function;
mod heap;
mod interp;
mod jit;
mod language;
mod leaves;
mod library;
mod native;
mod new_lists;
mod numbers;
mod options;
mod policy;
mod profile;
mod record;
mod recorder;
mod source;
mod stats;
mod unit;
mod versions;
mod vm;

use std::ffi::{CString, OsString, c_int};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use unheap_jit::Tier;

use crate::jit::Jit;
use crate::options::Settings;
use crate::vm::raw;

/// The exit status when `--verify` finds a fault in the JIT or the library.
const INTERNAL_ERROR: i32 = 70;

fn main() -> ExitCode {
    let matches = Settings::command().try_get_matches().unwrap_or_else(|error| refuse(&error));
    let settings = Settings::from_arg_matches(&matches).unwrap_or_else(|error| refuse(&error));
    if settings.compile_only && settings.jit.tier == Tier::Off {
        fail(format_args!("`--compile-only` needs a JIT, and `--jit=off` has none"));
    }
    if settings.script.is_empty()
        && settings.reads_standard_input()
        && std::io::stdin().is_terminal()
    {
        fail(format_args!("there is no interactive mode; give a script, `-e CODE` or `-`"));
    }

    let words: Vec<CString> = std::env::args_os().map(c_string).collect();
    let word_pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
    let actions = settings.actions(&matches).into_iter();
    let actions: Vec<_> = actions.map(|(option, argument)| (option, c_string(argument))).collect();
    let raw_actions: Vec<_> = (actions.iter())
        .map(|(option, argument)| raw::Action {
            option: (*option).into(),
            argument: argument.as_ptr(),
        })
        .collect();
    let command = raw::Command {
        words: word_pointers.as_ptr(),
        actions: raw_actions.as_ptr(),
        word_count: words.len() as c_int,
        action_count: actions.len() as c_int,
        script: if settings.script.is_empty() {
            0
        } else {
            (words.len() - settings.script.len()) as c_int
        },
        reads_standard_input: settings.reads_standard_input().into(),
        ignores_environment: settings.ignores_environment.into(),
        shows_version: settings.shows_version.into(),
        only_compiles: settings.compile_only.into(),
    };

    Jit::start(settings).unwrap_or_else(|error| fail(format_args!("{error}")));
    // SAFETY: the command's pointers outlive the call, and the callback does not unwind.
    let status = unsafe {
        raw::atexit(write_stats);
        raw::uh_main(&command)
    };
    ExitCode::from(status as u8)
}

/// As in `lua`, a bad command line ends with status 1. Help is no failure.
fn refuse(error: &clap::Error) -> ! {
    _ = error.print();
    std::process::exit(error.use_stderr().into())
}

fn c_string(word: OsString) -> CString {
    CString::new(word.into_vec()).expect("the system passes no zero in an argument")
}

/// Runs when the process ends, which `os.exit` may cause at any time.
extern "C" fn write_stats() {
    jit::if_idle(|jit| {
        if let Err(error) = jit.write_stats() {
            eprintln!("unheap-lua: {error}");
        }
    });
}

fn fail(message: std::fmt::Arguments<'_>) -> ! {
    eprintln!("unheap-lua: {message}");
    std::process::exit(1)
}
