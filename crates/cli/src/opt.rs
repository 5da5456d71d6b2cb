//! `unheap opt`.

use std::path::{Path, PathBuf};

use unheap::ir::Module;
use unheap::report::{Page, graphviz};
use unheap::text;

use crate::input::Source;
use crate::reports::Optimized;
use crate::{Failure, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Write the result to this file
    #[arg(short, long, value_name = "OUT", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    /// Print each function before and after, and why, in place of the result
    #[arg(long)]
    explain: bool,
    /// Print what the passes on objects decide at each instruction, in place of the result
    #[arg(long, conflicts_with = "explain")]
    plan: bool,
    /// Tell on standard error what each pass did, and what it could not
    #[arg(long)]
    remarks: bool,
    /// Tell on standard error each pass's sizes, decisions, work and time
    #[arg(long)]
    stats: bool,
    /// Write a page with a column for each pass
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// Write the result's control-flow graphs for Graphviz
    #[arg(long, value_name = "OUT")]
    dot: Option<PathBuf>,
    /// Write the remarks and the statistics as JSON
    #[arg(long, value_name = "OUT")]
    json: Option<PathBuf>,
    /// Let the passes make only this many decisions [default: the file's `;; fuel:`, or any number]
    #[arg(long, value_name = "N")]
    fuel: Option<u64>,
}

impl Arguments {
    /// The outputs other than the result, each with its flag.
    fn reports(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let flags = [("--html", &self.html), ("--dot", &self.dot), ("--json", &self.json)];
        flags.into_iter().filter_map(|(flag, path)| Some((flag, path.as_deref()?)))
    }

    /// A report on standard output takes the place of the result there.
    fn writes_result(&self) -> bool {
        !output::is_stdout(&self.output) || !self.reports().any(|(_, path)| output::is_stdout(path))
    }

    fn refuse_clashes(&self) -> Result<(), Failure> {
        let flag = match (self.explain, self.plan, output::is_stdout(&self.output)) {
            (true, ..) => "--explain",
            (_, true, _) => "--plan",
            (.., true) => "standard output",
            _ => "-o",
        };
        let result = self.writes_result().then_some((flag, self.output.as_path()));
        let outputs: Vec<_> = result.into_iter().chain(self.reports()).collect();
        output::refuse_clashes(None, &outputs)?;
        // Only IR may replace the input.
        let others = &outputs[usize::from(result.is_some() && !self.explain && !self.plan)..];
        output::refuse_clashes(Some(self.source.path()), others)
    }
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (input, pipeline) = arguments.source.load()?;
    arguments.refuse_clashes()?;
    let wants_remarks = arguments.remarks
        || arguments.explain
        || arguments.html.is_some()
        || arguments.json.is_some();
    let options =
        input.options().with_remarks(wants_remarks).with_plans(arguments.plan).with_timings(true);
    let options = options.with_fuel(arguments.fuel.or(input.directives.fuel()));

    let mut page = arguments.html.as_ref().map(|path| (path, Page::new()));
    if let Some((_, page)) = &mut page {
        let chosen =
            input.defined().filter(|&func| input.directives.only().is_none_or(|only| only == func));
        chosen
            .filter_map(|func| input.module.body(func))
            .for_each(|function| page.add_input(&input.module, function));
    }
    let outcome = input.optimize(&pipeline, options, |module, pass, function| {
        page.iter_mut().for_each(|(_, page)| page.add_pass(module, pass, function));
    });
    // Write the page before reporting a failed pass, since that is when it helps most.
    if let Some((path, mut page)) = page {
        if let Err(error) = &outcome {
            page.set_error(error);
        }
        output::write(path, &page.to_html())?;
    }
    let (module, reports) = outcome.map_err(|error| input.pass_failure(&error))?;
    let optimized = Optimized::new(&input, &module, reports);

    if let Some(path) = &arguments.dot {
        output::write(
            path,
            &bodies(&module).map(|function| graphviz(&module, function)).collect::<String>(),
        )?;
    }
    if let Some(path) = &arguments.json {
        output::write(path, &format!("{:#}\n", optimized.json()))?;
    }
    if arguments.writes_result() {
        let result = match (arguments.explain, arguments.plan) {
            (true, _) => optimized.explanation(),
            (_, true) => optimized.plans(),
            _ => text::print(&module),
        };
        output::write(&arguments.output, &result)?;
    }
    if arguments.remarks {
        output::note(&optimized.remarks());
    }
    if arguments.stats {
        output::note(&optimized.statistics());
    }
    Ok(())
}

fn bodies(module: &Module) -> impl Iterator<Item = &unheap::ir::Function> {
    module.funcs().filter_map(|func| module.body(func))
}
