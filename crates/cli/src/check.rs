//! `unheap check`.

use unheap::interp::{self, ModulePair};
use unheap::ir::Module;
use unheap::repro::StatedRun;

use crate::input::{Input, Source};
use crate::judge::Effort;
use crate::progress::Progress;
use crate::{Failure, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    effort: Effort,
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (input, pipeline) = arguments.source.load()?;
    if input.defined().next().is_none() {
        return Err(input.failure_at(None, "there is no function to check"));
    }
    let optimized = input.optimize(&pipeline, input.options().with_remarks(true), |_, _, _| {});
    let (after, reports) = optimized.map_err(|error| input.pass_failure(&error))?;
    let verdicts = arguments.effort.checker(&input, &pipeline).check_escapes(&after, &reports);
    verdicts.map_err(|mismatch| input.failure_at(None, &mismatch.to_string()))?;
    let modules = ModulePair::new(&input.module, &after);
    let (mut progress, total, mut compared) = (Progress::new(), input.defined().count(), 0);
    for (done, func) in input.defined().enumerate() {
        let name = input.module.func(func).name();
        progress.show(|| format!("checking: {done} of {total}, @{name}"));
        let coverage = arguments.effort.compare(&input, &modules, &pipeline, func);
        let coverage =
            coverage.map_err(|mismatch| input.failure_at(None, &mismatch.to_string()))?;
        compared += coverage.complete() + coverage.partial();
        progress.clear();
        output::print(&format!("@{name}: {coverage}\n"))?;
    }
    // The counts in a `run` directive hold only for the file's own passes.
    if !arguments.source.overrides_passes() {
        input.directives.runs().try_for_each(|run| check_run(&input, &after, run))?;
    }
    if compared == 0 {
        let cause = "nothing was compared, since no run is defined; give inputs with `;; run:`";
        return Err(input.failure_at(None, cause));
    }
    Ok(())
}

fn check_run(input: &Input, after: &Module, run: StatedRun<'_>) -> Result<(), Failure> {
    let ran = interp::run(after, run.func(), &run.scenario())
        .map_err(|fault| input.run_failure(&fault))?;
    let checked = run.check_ending(after, &ran).and(run.check_counts(&ran));
    checked.map_err(|unmet| input.failure_at(Some(run.location()), &unmet.to_string()))
}
