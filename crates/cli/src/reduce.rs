//! `unheap reduce`.

use std::path::PathBuf;

use unheap::ir::Module;
use unheap::passes::Pipeline;
use unheap::{fuzz, text};

use crate::input::{self, Input, Source};
use crate::judge::{Effort, Test};
use crate::progress::Progress;
use crate::{Failure, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Write the result to this file
    #[arg(short, long, value_name = "OUT", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    #[command(flatten)]
    effort: Effort,
    #[command(flatten)]
    test: Test,
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (input, pipeline) = arguments.source.load()?;
    let (effort, test) = (&arguments.effort, &arguments.test);
    let defect =
        if test.is_given() { None } else { effort.check(&input, &pipeline, input.options()).err() };
    let shows_fault = |text: &str, pipeline: &Pipeline| match &defect {
        _ if test.is_given() => test.shows_fault(text),
        None => Ok(false),
        Some(defect) => Ok(Input::parse(String::new(), text).is_ok_and(|candidate| {
            effort
                .check(&candidate, pipeline, candidate.options())
                .is_err_and(|found| found.is_like(defect))
        })),
    };
    let runs = input.directives.runs().map(|run| input.quote(run.location()));
    // A reduced module numbers its functions afresh, so this one goes by its name as written.
    let only = input
        .directives
        .only()
        .and_then(|func| input.map.locate_function(input.module.func(func).name()));
    let settings = [
        only.map(|location| format!(";; only: {}\n", input.quote(location))),
        input.directives.budget().map(|budget| format!(";; budget: {budget}\n")),
        input.directives.fuel().map(|fuel| format!(";; fuel: {fuel}\n")),
    ];
    let settings = settings.into_iter().flatten().collect();
    let mut header = Header { pipeline, settings, runs: runs.collect() };
    if !shows_fault(&header.file(&input.module), &header.pipeline)? {
        let cause = match test.is_given() {
            true => "the command does not exit with 0 on this file, printed without its comments",
            false => "this file passes the check",
        };
        return Err(input.failure_at(None, &format!("there is nothing to reduce: {cause}")));
    }

    let (mut progress, mut failure) = (Progress::new(), None);
    let (first, mut tries) = (input.map.text().lines().count(), 0);
    let mut lines = first;
    let mut still_fails = |header: &Header<'_>, module: &Module| {
        let text = header.file(module);
        let verdict = failure.is_none().then(|| shows_fault(&text, &header.pipeline));
        let fails = verdict
            .is_some_and(|verdict| verdict.map_err(|error| failure = Some(error)) == Ok(true));
        tries += 1;
        lines = if fails { text.lines().count() } else { lines };
        progress.show(|| format!("reducing: {first} lines to {lines}, in {tries} tries"));
        fails
    };
    // A command chooses its own passes.
    if !test.is_given() {
        header.drop_passes(|header| still_fails(header, &input.module))?;
    }
    header.drop_runs(|header| still_fails(header, &input.module));
    let reduced = header.file(&fuzz::reduce(&input.module, |module| still_fails(&header, module)));
    drop(progress);
    failure.map_or(Ok(()), Err)?;
    output::note(&format!(
        "reduced {first} lines to {}, in {tries} tries\n",
        reduced.lines().count()
    ));
    output::write(&arguments.output, &reduced)
}

/// The directives that a reduced file keeps.
#[derive(Clone)]
struct Header<'a> {
    pipeline: Pipeline,
    /// The lines that stay as they are.
    settings: String,
    runs: Vec<&'a str>,
}

impl Header<'_> {
    fn file(&self, module: &Module) -> String {
        let runs: String = self.runs.iter().map(|run| format!(";; run: {run}\n")).collect();
        format!(";; passes: {}\n{}{runs}{}", self.pipeline, self.settings, text::print(module))
    }

    fn drop_passes(&mut self, mut still_fails: impl FnMut(&Self) -> bool) -> Result<(), Failure> {
        let count = self.pipeline.passes().len();
        for position in (0..count).rev() {
            let mut names: Vec<_> = self.pipeline.passes().map(|pass| pass.name()).collect();
            names.remove(position);
            let shorter = Self { pipeline: input::pipeline(&names.join(","))?, ..self.clone() };
            if still_fails(&shorter) {
                *self = shorter;
            }
        }
        Ok(())
    }

    fn drop_runs(&mut self, mut still_fails: impl FnMut(&Self) -> bool) {
        for position in (0..self.runs.len()).rev() {
            let run = self.runs.remove(position);
            if !still_fails(self) {
                self.runs.insert(position, run);
            }
        }
    }
}
