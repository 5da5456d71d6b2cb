//! `unheap bisect`: a binary search on the optimizer's fuel.

use unheap::ir::{Func, Module};
use unheap::passes::{Options, PassReport, Pipeline};
use unheap::text;

use crate::input::{Input, Reports, Source};
use crate::judge::{Effort, Test, attempt};
use crate::progress::Progress;
use crate::reports::Optimized;
use crate::{Failure, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    effort: Effort,
    #[command(flatten)]
    test: Test,
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (input, pipeline) = arguments.source.load()?;
    let mut progress = Progress::new();
    let mut fault = |fuel: Option<u64>| {
        progress.show(|| format!("bisecting: fuel {}", fuel.unwrap_or_default()));
        fault_with(&input, &pipeline, fuel, arguments)
    };
    let Some(mut cause) = fault(None)? else {
        return Err(input.failure_at(None, "there is nothing to find: the result shows no fault"));
    };
    if let Some(cause) = fault(Some(0))? {
        return Err(input
            .failure_at(None, &format!("no decision is to blame, since even with none {cause}")));
    }
    // A run that fails reports no total, so the upper bound is found by doubling.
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
    let decision = describe(&input, &pipeline, good + 1);
    let compare = format!("compare `unheap opt --fuel {good}` with `--fuel {}`", good + 1);
    output::print(&format!("{decision}{cause}\n{compare}\n"))
}

/// What is wrong after this many decisions, if anything is.
fn fault_with(
    input: &Input,
    pipeline: &Pipeline,
    fuel: Option<u64>,
    arguments: &Arguments,
) -> Result<Option<String>, Failure> {
    if !arguments.test.is_given() {
        return Ok(arguments
            .effort
            .check(input, pipeline, fuel)
            .err()
            .map(|defect| defect.to_string()));
    }
    Ok(match attempt(input, pipeline, Options::new().with_fuel(fuel)) {
        Ok((module, _)) => arguments
            .test
            .shows_fault(&text::print(&module))?
            .then(|| "the command exits with 0".to_owned()),
        Err(defect) => Some(defect.to_string()),
    })
}

/// The function and the position in the pipeline at which a decision falls.
fn find(reports: &Reports, decision: u64) -> Option<(Func, usize)> {
    let mut made = 0;
    let mut passes = reports.iter().flat_map(|(func, report)| {
        report.passes().iter().enumerate().map(move |pass| (*func, pass))
    });
    let (func, (position, _)) = passes.find(|(_, (_, pass))| {
        made += pass.decisions();
        made >= decision
    })?;
    Some((func, position))
}

/// Names a decision's pass and function, with the remarks that appear once it is made.
fn describe(input: &Input, pipeline: &Pipeline, decision: u64) -> String {
    let with =
        |fuel| attempt(input, pipeline, Options::new().with_remarks(true).with_fuel(fuel)).ok();
    let heading = format!("the first bad decision is number {decision}");
    let runs: Option<((Module, Reports), (Module, Reports))> =
        with(decision - 1).zip(with(decision));
    let details = runs.and_then(|((_, without), (module, made))| {
        let (func, position) = find(&made, decision)?;
        let pass_in = |reports: &Reports| -> Option<PassReport> {
            Some(reports.iter().find(|report| report.0 == func)?.1.passes()[position].clone())
        };
        let (without, pass) = (pass_in(&without)?, pass_in(&made)?);
        let mut text = format!(", in `{}` on @{}\n", pass.name(), module.func(func).name());
        let optimized = Optimized::new(input, &module, made);
        let new = pass.remarks().iter().filter(|remark| !without.remarks().contains(remark));
        text.extend(new.map(|remark| optimized.remark(func, &pass, remark)));
        Some(text)
    });
    heading + details.as_deref().unwrap_or("\n")
}
