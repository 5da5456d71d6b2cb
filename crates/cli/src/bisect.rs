//! `unheap bisect`: a binary search on the optimizer's fuel.

use unheap::ir::Func;
use unheap::passes::{PassReport, Pipeline};
use unheap::text;

use crate::input::{Input, Reports, Source};
use crate::judge::{Judge, attempt};
use crate::progress::Progress;
use crate::reports::Optimized;
use crate::{Failure, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    judge: Judge,
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (input, pipeline) = arguments.source.load()?;
    output::print(&bisect(&input, &pipeline, &arguments.judge)?)
}

/// Tells which decision first brings the fault about.
pub(crate) fn bisect(input: &Input, pipeline: &Pipeline, judge: &Judge) -> Result<String, Failure> {
    let mut progress = Progress::new();
    let mut fault = |fuel: Option<u64>| {
        progress.show(|| format!("bisecting: fuel {}", fuel.unwrap_or_default()));
        fault_with(input, pipeline, fuel, judge)
    };
    let Some(mut cause) = fault(input.directives.fuel())? else {
        return Err(input.failure_at(None, "there is nothing to find: the result shows no fault"));
    };
    if let Some(cause) = fault(Some(0))? {
        return Err(input
            .failure_at(None, &format!("no decision is to blame, since even with none {cause}")));
    }
    // A run that fails does not report how many decisions it made, so the upper bound is found by
    // doubling.
    let (mut good, mut bad) = (0u64, None::<u64>);
    while bad.is_none_or(|bad| bad > good + 1) {
        let doubled = good.checked_mul(2).map(|doubled| doubled.max(1));
        let fuel = bad.map(|bad| good.midpoint(bad)).or(doubled);
        let fuel = fuel.ok_or_else(|| Failure::new("the fault does not show every time"))?;
        match fault(Some(fuel))? {
            Some(found) => (bad, cause) = (Some(fuel), found),
            None => good = fuel,
        }
    }
    drop(progress);
    let bad = good + 1;
    let details = describe(input, pipeline, bad).unwrap_or_else(|| "\n".to_owned());
    let compare = format!("compare `unheap opt --fuel {good}` with `--fuel {bad}`");
    Ok(format!("the first bad decision is number {bad}{details}{cause}\n{compare}\n"))
}

/// What is wrong after this many decisions, if anything is.
fn fault_with(
    input: &Input,
    pipeline: &Pipeline,
    fuel: Option<u64>,
    judge: &Judge,
) -> Result<Option<String>, Failure> {
    let options = input.options().with_fuel(fuel);
    if !judge.has_command() {
        let checked = judge.effort.check(input, pipeline, options);
        return Ok(checked.err().map(|defect| defect.to_string()));
    }
    Ok(match attempt(input, pipeline, options) {
        Ok((module, _)) => judge
            .command_shows_fault(&text::print(&module))?
            .then(|| "the command exits with 0".to_owned()),
        Err(defect) => Some(defect.to_string()),
    })
}

/// Where a decision was made: the function, the position among its passes, and that pass's report.
fn find(reports: &Reports, decision: u64) -> Option<(Func, usize, &PassReport)> {
    let mut made = 0;
    let mut passes = reports.iter().flat_map(|(func, report)| {
        report.passes().iter().enumerate().map(|(position, pass)| (*func, position, pass))
    });
    passes.find(|(_, _, pass)| {
        made += pass.decisions();
        made >= decision
    })
}

/// A decision's pass and function, with the remarks that appear once it is made.
fn describe(input: &Input, pipeline: &Pipeline, decision: u64) -> Option<String> {
    let with =
        |fuel| attempt(input, pipeline, input.options().with_remarks(true).with_fuel(fuel)).ok();
    let ((_, without), (module, made)) = with(decision - 1).zip(with(decision))?;
    let (func, position, pass) = find(&made, decision)?;
    let earlier = without.iter().find(|report| report.0 == func)?.1.passes().get(position)?;
    let optimized = Optimized::new(input, &module, made.clone());
    let new = pass.remarks().iter().filter(|remark| !earlier.remarks().contains(remark));
    let remarks: String = new.map(|remark| optimized.remark(func, pass, remark)).collect();
    Some(format!(", in `{}` on @{}\n{remarks}", pass.name(), module.func(func).name()))
}
