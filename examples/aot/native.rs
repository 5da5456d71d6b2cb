//! Compiles a module with the system's C compiler, and runs it.

use std::io::Write;
use std::process::{Command, Stdio};

use unheap::ir::Module;

use crate::{Result, c, fail};

/// What a program did.
pub(crate) struct Measured {
    pub(crate) outcome: String,
    pub(crate) allocations: u64,
    /// The least processor time of all runs.
    pub(crate) milliseconds: f64,
}

pub(crate) fn measure(module: &Module, runs: usize) -> Result<Measured> {
    let directory = tempfile::tempdir()?;
    let program = directory.path().join("program");
    // The C compiler must not inline either, or it would remove the objects itself.
    let mut compiler = Command::new("cc")
        .args(["-O2", "-fno-inline", "-fwrapv", "-x", "c", "-", "-o"])
        .arg(&program)
        .stdin(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot run `cc`: {error}"))?;
    compiler.stdin.take().ok_or("`cc` has no input")?.write_all(c::program(module)?.as_bytes())?;
    if !compiler.wait()?.success() {
        fail!("`cc` has failed");
    }
    let run = |_| -> Result<Measured> {
        let output = Command::new(&program).output()?;
        let text = String::from_utf8(output.stdout)?;
        let &[outcome, allocations, time] = &text.lines().collect::<Vec<_>>()[..] else {
            fail!("the program ended with {}", output.status);
        };
        let (allocations, milliseconds) = (allocations.parse()?, time.parse()?);
        Ok(Measured { outcome: outcome.to_owned(), allocations, milliseconds })
    };
    let all = (0..runs).map(run).collect::<Result<Vec<_>>>()?.into_iter();
    Ok(all
        .min_by(|left, right| left.milliseconds.total_cmp(&right.milliseconds))
        .ok_or("no run")?)
}
