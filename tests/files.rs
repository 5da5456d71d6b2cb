//! Runs each `.uir` file under `tests/files` as a test; `docs/text.md` describes the directives.
//!
//! Two more are for these tests alone: `unchanged` and `error`.
//!
//! `cargo test -p unheap --test files FILTER` runs those whose path contains `FILTER`. With
//! `UNHEAP_BLESS=1` it rewrites their `;=` lines, which hold the expected output and remarks.

use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use libtest_mimic::{Arguments, Failed, Trial};
use unheap::interp::{self, Checker, Relaxation, Stop};
use unheap::ir::{Func, Inst, Module, Place};
use unheap::passes::{Optimizer, Options, Pipeline, Report};
use unheap::repro::{Directives, StatedRun};
use unheap::text::{self, SourceMap};

const EXPECTATION: &str = ";=";

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files");
    let trials = files_under(&root).into_iter().map(|path| {
        let name = path.strip_prefix(&root).unwrap().display().to_string();
        Trial::test(name, move || test_file(&path))
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "uir") {
            files.push(path);
        }
    }
    files.sort();
    files
}

fn test_file(path: &Path) -> Result<(), Failed> {
    let source = fs::read_to_string(path)?;
    let placed = |error: text::Error| format!("{}:{error}", path.display());
    let (before, map) = text::parse_with_map(&source).map_err(placed)?;
    let directives = Directives::parse(&before, &map).map_err(placed)?;
    check_keywords(&source)?;
    check_fixed_point(&before)?;

    let pipeline: Pipeline = directives.passes().unwrap_or("none").parse()?;
    let (after, reports) =
        match (optimize(&before, &pipeline, &directives), directive(&source, "error").next()) {
            (Ok(optimized), None) => optimized,
            (Err(error), Some(expected)) if error.contains(expected) => return Ok(()),
            (Err(error), _) => return Err(error.into()),
            (Ok(_), Some(expected)) => {
                return Err(format!("no pass failed with `{expected}`").into());
            }
        };
    check_fixed_point(&after)?;
    for func in unchanged(&source, &before)? {
        if let Some(changed) = change(&before, &after, func) {
            return Err(format!("this function must not change, but became\n{changed}").into());
        }
    }
    check_behaviour(&before, &after, &pipeline, &directives)?;
    Checker::new().with_scenario(directives.scenario()).check_escapes(&after, &reports)?;
    for run in directives.runs() {
        let checked = check_run(&before, &after, &pipeline, run);
        checked.map_err(|error| format!("{}:{}: {error}", path.display(), run.location()))?;
    }
    check_expectation(path, &source, &output(&before, &after, &reports, &map))?;

    let pipeline = Pipeline::default();
    let (after, _) = optimize(&before, &pipeline, &directives)
        .map_err(|error| format!("with {pipeline}: {error}"))?;
    check_fixed_point(&after)?;
    check_behaviour(&before, &after, &pipeline, &directives)
}

/// The keyword and the rest of each `;;` line.
fn directive_lines(source: &str) -> impl Iterator<Item = (&str, &str)> {
    let comments = source.lines().filter_map(|line| line.trim_start().strip_prefix(";;"));
    let parts = comments.map(|comment| comment.split_once(':').unwrap_or((comment, "")));
    parts.map(|(keyword, rest)| (keyword.trim(), rest.trim()))
}

fn directive<'a>(source: &'a str, keyword: &str) -> impl Iterator<Item = &'a str> {
    directive_lines(source).filter(move |line| line.0 == keyword).map(|line| line.1)
}

/// Elsewhere a misspelt directive is a comment. Here it would silently test nothing.
fn check_keywords(source: &str) -> Result<(), Failed> {
    let known = ["passes", "only", "budget", "fuel", "intrinsics", "run", "unchanged", "error"];
    match directive_lines(source).find(|line| !known.contains(&line.0)) {
        Some((keyword, _)) => Err(format!("`;; {keyword}` is no directive").into()),
        None => Ok(()),
    }
}

/// The functions that the passes must leave alone. A bare `unchanged` names all.
fn unchanged(source: &str, module: &Module) -> Result<Vec<Func>, String> {
    if directive(source, "unchanged").any(str::is_empty) {
        return Ok(module.funcs().collect());
    }
    let names = directive(source, "unchanged").flat_map(|list| list.split(',')).map(str::trim);
    let find = |name: &str| module.find_func(name.strip_prefix('@')?);
    names.map(|name| find(name).ok_or(format!("there is no function `{name}`"))).collect()
}

fn check_run(
    before: &Module,
    after: &Module,
    pipeline: &Pipeline,
    run: StatedRun<'_>,
) -> Result<(), Box<dyn Error>> {
    let original = interp::run(before, run.func(), &run.scenario())?;
    // A relaxed guard lets through an input on which the original exits.
    if Relaxation::of(pipeline) == Relaxation::Forbidden
        || !matches!(original.stop(), Stop::Exited(_))
    {
        run.check_ending(before, &original)
            .map_err(|unmet| format!("before the passes, {unmet}"))?;
    }
    let optimized = interp::run(after, run.func(), &run.scenario())?;
    run.check_ending(after, &optimized)?;
    Ok(run.check_counts(&optimized)?)
}

/// Runs the checker on each function, with inputs of its own making and with those of each `run`.
fn check_behaviour(
    before: &Module,
    after: &Module,
    pipeline: &Pipeline,
    directives: &Directives,
) -> Result<(), Failed> {
    let checker = Checker::new()
        .with_scenario(directives.scenario())
        .with_relaxation(Relaxation::of(pipeline));
    let dump = |module: &Module, func| Some(text::print_function(module, module.body(func)?));
    // Where neither a function nor any that it can reach has changed, there is nothing to compare.
    for func in before.funcs().filter(|&func| dump(before, func) != dump(after, func)) {
        let check = |checker: &Checker| {
            checker.check_function(before, after, func).map_err(|mismatch| {
                format!(
                    "with {pipeline}: {mismatch}\n{}",
                    change(before, after, func).unwrap_or_default()
                )
            })
        };
        let mut coverage = check(&checker)?;
        for run in directives.runs().filter(|run| run.func() == func) {
            coverage += check(&checker.clone().with_scenario(run.scenario()).with_runs(5))?;
        }
        if coverage.complete() + coverage.partial() == 0 && change(before, after, func).is_some() {
            let name = before.func(func).name();
            return Err(format!("`{name}` changes with {pipeline}, but no run of it is defined; add a `run`: {coverage}").into());
        }
    }
    Ok(())
}

/// An error comes with the function as the last good pass left it.
fn optimize(
    module: &Module,
    pipeline: &Pipeline,
    directives: &Directives,
) -> Result<(Module, Vec<(Func, Report)>), String> {
    let mut module = module.clone();
    let options = Options::new().with_verify(true).with_remarks(true).with_fuel(directives.fuel());
    let mut optimizer =
        Optimizer::new(directives.budget().into_iter().fold(options, Options::with_budget));
    match directives.optimize(&mut optimizer, pipeline, &mut module, |_, _, _| {}) {
        Ok(reports) => Ok((module, reports)),
        Err(error) => {
            let body =
                error.cause().function().and_then(|name| module.body(module.find_func(name)?));
            Err(format!(
                "{error}\n{}",
                body.map(|body| text::print_body(&module, body)).unwrap_or_default()
            ))
        }
    }
}

/// Print, parse, print must change nothing: for the module, and for each function's own dump.
fn check_fixed_point(module: &Module) -> Result<(), Failed> {
    let dumps =
        module.funcs().filter_map(|func| Some(text::print_function(module, module.body(func)?)));
    for printed in dumps.chain([text::print(module)]) {
        let parsed = text::parse(&printed)
            .map_err(|error| format!("{error}, in the printed text\n{printed}"))?;
        let again = text::print(&parsed);
        if again != printed {
            return Err(format!(
                "printed, parsed and printed again:\n{}",
                difference(&printed, &again)
            )
            .into());
        }
    }
    Ok(())
}

/// What a function has become, unless it reads as it did.
fn change(before: &Module, after: &Module, func: Func) -> Option<String> {
    let printed = text::print_body(after, after.body(func)?);
    let original = before.body(func).map(|body| text::print_body(before, body));
    (Some(&printed) != original.as_ref()).then_some(printed)
}

/// The functions that changed, each followed by its remarks. A remark quotes its instructions, so
/// that editing the comments above them changes nothing.
fn output(before: &Module, after: &Module, reports: &[(Func, Report)], map: &SourceMap) -> String {
    let mut reports: Vec<_> = reports.iter().collect();
    reports.sort_by_key(|report| report.0);
    let mut output = String::new();
    for (func, report) in reports {
        let name = after.func(*func).name();
        let quote = |inst: Inst| match map.locate(name, Place::Inst(inst)) {
            Some(location) => {
                map.text()[location.range()].lines().next().unwrap_or_default().to_owned()
            }
            None => format!("{} ...", after.body(*func).unwrap().op(inst).name()),
        };
        match change(before, after, *func) {
            Some(changed) => output += &changed,
            None if report.remarks().next().is_some() => {
                writeln!(output, "func @{name}: unchanged").unwrap()
            }
            None => continue,
        }
        for pass in report.passes() {
            for remark in pass.remarks() {
                write!(output, "{} {}/{}", remark.outcome(), pass.name(), remark.code()).unwrap();
                output.extend(remark.subject().map(|subject| format!(" `{}`", quote(subject))));
                writeln!(output, ": {}", remark.message()).unwrap();
                output.extend(
                    remark.blame().map(|blame| format!("  because of `{}`\n", quote(blame))),
                );
            }
        }
        output.push('\n');
    }
    output.trim_end().to_owned()
}

fn check_expectation(path: &Path, source: &str, output: &str) -> Result<(), Failed> {
    let (expected, input): (Vec<_>, Vec<_>) =
        source.lines().partition(|line| line.starts_with(EXPECTATION));
    let found: Vec<_> =
        output.lines().map(|line| format!("{EXPECTATION} {line}").trim_end().to_owned()).collect();
    if expected == found {
        return Ok(());
    }
    if std::env::var_os("UNHEAP_BLESS").is_some_and(|value| value == "1") {
        let blessed = format!("{}\n\n{}", input.join("\n").trim_end(), found.join("\n"));
        return Ok(fs::write(path, format!("{}\n", blessed.trim_end()))?);
    }
    let difference = difference(&expected.join("\n"), &found.join("\n"));
    Err(format!("the output differs; UNHEAP_BLESS=1 accepts it\n{difference}").into())
}

/// The lines between the first and the last that differ.
fn difference(expected: &str, found: &str) -> String {
    let (expected, found): (Vec<_>, Vec<_>) = (expected.lines().collect(), found.lines().collect());
    let first = expected.iter().zip(&found).take_while(|pair| pair.0 == pair.1).count();
    let (expected, found) = (&expected[first..], &found[first..]);
    let same =
        expected.iter().rev().zip(found.iter().rev()).take_while(|pair| pair.0 == pair.1).count();
    let marked = |mark, lines: &[&str]| -> String {
        lines[..lines.len() - same].iter().map(|line| format!("{mark} {line}\n")).collect()
    };
    marked('-', expected) + &marked('+', found)
}
