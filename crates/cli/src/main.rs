//! The `unheap` command.

mod bisect;
mod check;
mod failure;
mod fuzz;
mod input;
mod judge;
mod opt;
mod output;
mod progress;
mod reduce;
mod reports;
mod run;
mod show;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::Parser;
use unheap::passes::{Pipeline, builtin_passes};

use failure::Failure;

/// Optimizes, runs and checks files of unheap IR.
#[derive(Parser)]
#[command(name = "unheap", version)]
enum Command {
    /// Optimize a file, and print the result
    Opt(opt::Arguments),
    /// Run a function, and print what it does
    Run(run::Arguments),
    /// Run each function before and after optimization, and compare
    Check(check::Arguments),
    /// Print each function with what an analysis finds in it
    Show(show::Arguments),
    /// List the passes and the pipelines
    Passes,
    /// Check the passes on generated programs
    Fuzz(fuzz::Arguments),
    /// Shrink a file while it still fails the check, or a command of yours
    Reduce(reduce::Arguments),
    /// Find the first decision of a pass after which a file fails
    Bisect(bisect::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Opt(arguments) => opt::main(&arguments),
        Command::Run(arguments) => run::main(&arguments),
        Command::Check(arguments) => check::main(&arguments),
        Command::Show(arguments) => show::main(&arguments),
        Command::Passes => passes(),
        Command::Fuzz(arguments) => fuzz::main(&arguments),
        Command::Reduce(arguments) => reduce::main(&arguments),
        Command::Bisect(arguments) => bisect::main(&arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            output::note(&failure.to_string());
            ExitCode::FAILURE
        }
    }
}

fn passes() -> Result<(), Failure> {
    let mut text = String::from("Passes:\n");
    for pass in builtin_passes().passes() {
        text += &format!("  {:<16}{}\n", pass.name(), pass.description());
    }
    text += "\nPipelines:\n";
    for (name, pipeline) in [("default", Pipeline::default()), ("quick", Pipeline::quick())] {
        let passes: Vec<_> = pipeline.passes().map(|pass| pass.name()).collect();
        text += &format!("  {name:<16}{}\n", passes.join(", "));
    }
    output::print(&format!("{text}  {:<16}no pass\n", "none"))
}
