//! `unheap reduce`.

use std::path::PathBuf;

use unheap::passes::Pipeline;
use unheap::repro;

use crate::input::{Input, Source};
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
    let reduced = match arguments.test.is_given() {
        true => by_command(&input, &arguments.test)?,
        false => by_checker(&input, pipeline, &arguments.effort)?,
    };
    output::write(&arguments.output, &reduced)
}

fn by_command(input: &Input, test: &Test) -> Result<String, Failure> {
    if !test.shows_fault(input.map.text())? {
        return Err(input.failure_at(
            None,
            "there is nothing to reduce: the command does not exit with 0 on this file",
        ));
    }
    shrink(input.map.text(), |candidate| test.shows_fault(candidate))
}

/// Drops the passes that the fault does not need, and then shrinks the file.
fn by_checker(input: &Input, mut pipeline: Pipeline, effort: &Effort) -> Result<String, Failure> {
    let Err(defect) = effort.check(input, &pipeline, None) else {
        return Err(
            input.failure_at(None, "there is nothing to reduce: this file passes the check")
        );
    };
    let fails = |input: &Input, pipeline: &Pipeline| {
        effort.check(input, pipeline, None).is_err_and(|found| found.is_like(&defect))
    };
    for position in (0..pipeline.passes().len()).rev() {
        let mut names: Vec<_> = pipeline.passes().map(|pass| pass.name()).collect();
        names.remove(position);
        let shorter = crate::input::pipeline(&names.join(","))?;
        if fails(input, &shorter) {
            pipeline = shorter;
        }
    }
    let is_passes = |line: &&str| {
        line.trim_start()
            .strip_prefix(";;")
            .is_some_and(|rest| rest.trim_start().starts_with("passes"))
    };
    let lines =
        input.map.text().trim_start_matches('\u{feff}').lines().filter(|line| !is_passes(line));
    let text = lines.fold(format!(";; passes: {pipeline}\n"), |text, line| text + line + "\n");
    shrink(&text, |candidate| Ok(fails(&Input::parse(input.path.clone(), candidate)?, &pipeline)))
}

fn shrink(
    text: &str,
    mut fails: impl FnMut(&str) -> Result<bool, Failure>,
) -> Result<String, Failure> {
    let (mut progress, mut failure) = (Progress::new(), None);
    let (first, mut tries) = (text.lines().count(), 0);
    let mut lines = first;
    let reduced = repro::reduce(text, |candidate| {
        let is_kept = failure.is_none()
            && fails(candidate).map_err(|error| failure = Some(error)) == Ok(true);
        tries += 1;
        if is_kept {
            lines = candidate.lines().count();
        }
        progress.show(|| format!("reducing: {first} lines to {lines}, in {tries} tries"));
        is_kept
    });
    progress.clear();
    failure.map_or(Ok(()), Err)?;
    output::note(&format!("reduced {first} lines to {lines}, in {tries} tries\n"));
    reduced.map_err(Failure::new)
}
