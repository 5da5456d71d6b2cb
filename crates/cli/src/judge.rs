//! Decides whether a file fails: by the checker, or by a command of the user's.

use std::any::Any;
use std::ffi::OsString;
use std::fmt;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};

use unheap::interp::{Checker, Coverage, Mismatch, ModulePair, Relaxation};
use unheap::ir::{Func, Module};
use unheap::passes::{OptimizeError, Options, Pipeline};

use crate::Failure;
use crate::input::{Input, Reports};

/// How hard the checker tries.
#[derive(clap::Args)]
pub(crate) struct Effort {
    /// The first seed from which inputs are made up
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many seeds each function is run with
    #[arg(long, value_name = "N", default_value_t = 24, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// How many instructions one run may take
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..))]
    steps: u64,
}

impl Effort {
    pub(crate) fn checker(&self, input: &Input, pipeline: &Pipeline) -> Checker {
        (Checker::new().with_relaxation(Relaxation::of(pipeline)))
            .with_scenario(input.directives.scenario())
            .with_seed(self.seed)
            .with_runs(self.runs)
            .with_steps(self.steps)
    }

    /// Compares one function on inputs that are made up, and on those of its `run` directives.
    pub(crate) fn compare(
        &self,
        input: &Input,
        modules: &ModulePair<'_>,
        pipeline: &Pipeline,
        func: Func,
    ) -> Result<Coverage, Mismatch> {
        let checker = self.checker(input, pipeline);
        let mut coverage = checker.compare(modules, func)?;
        for run in input.directives.runs().filter(|run| run.func() == func) {
            let checker = checker.clone().with_scenario(run.scenario());
            coverage += checker.compare(modules, func)?;
        }
        Ok(coverage)
    }

    /// Optimizes a file and compares every function.
    pub(crate) fn check(
        &self,
        input: &Input,
        pipeline: &Pipeline,
        options: Options,
    ) -> Result<(), Defect> {
        let (after, reports) = attempt(input, pipeline, options.with_remarks(true))?;
        self.checker(input, pipeline).check_escapes(&after, &reports).map_err(Defect::Mismatch)?;
        let modules = ModulePair::new(&input.module, &after);
        let mut comparisons =
            input.defined().map(|func| self.compare(input, &modules, pipeline, func));
        comparisons.try_for_each(|comparison| comparison.map(drop).map_err(Defect::Mismatch))
    }
}

/// How the passes went wrong.
pub(crate) enum Defect {
    Panic(String),
    Error(OptimizeError),
    Mismatch(Mismatch),
}

impl Defect {
    /// Whether two are alike enough to be taken for one fault.
    pub(crate) fn is_like(&self, other: &Defect) -> bool {
        match (self, other) {
            (Defect::Error(left), Defect::Error(right)) => left.pass() == right.pass(),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl fmt::Display for Defect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Defect::Panic(message) => write!(formatter, "a pass panicked: {message}"),
            Defect::Error(error) => error.fmt(formatter),
            Defect::Mismatch(mismatch) => mismatch.fmt(formatter),
        }
    }
}

/// Silences panic messages during `work`: a search repeats a pass's panic many times, and reports it
/// once itself.
pub(crate) fn without_panic_messages<T>(work: impl FnOnce() -> T) -> T {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    std::panic::set_hook(hook);
    outcome.unwrap_or_else(|payload| panic!("{}", panic_message(&*payload)))
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let message = payload.downcast_ref::<String>().map(String::as_str);
    message.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default()
}

/// Optimizes a file that is suspected of making a pass fail, or panic.
pub(crate) fn attempt(
    input: &Input,
    pipeline: &Pipeline,
    options: Options,
) -> Result<(Module, Reports), Defect> {
    let optimize = AssertUnwindSafe(|| input.optimize(pipeline, options, |_, _, _| {}));
    let outcome = without_panic_messages(|| catch_unwind(optimize));
    let outcome = outcome.map_err(|payload| Defect::Panic(panic_message(&*payload).to_owned()));
    outcome?.map_err(Defect::Error)
}

/// What decides whether a file shows the fault that is being searched for.
#[derive(clap::Args)]
pub(crate) struct Judge {
    #[command(flatten)]
    pub(crate) effort: Effort,
    /// In place of the checker: a command that gets a file's path last, and exits with 0 if the file shows the fault
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Judge {
    pub(crate) fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub(crate) fn command_shows_fault(&self, text: &str) -> Result<bool, Failure> {
        let file = tempfile::Builder::new().suffix(".uir").tempfile();
        let file = file
            .and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file.into_temp_path()));
        let path =
            file.map_err(|error| Failure::new(format!("cannot write a temporary file: {error}")))?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).arg(&path);
        let status =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
        let refuse =
            |error| Failure::new(format!("cannot run `{}`: {error}", self.command[0].display()));
        Ok(status.map_err(refuse)?.success())
    }
}
