//! `unheap reduce`.

use std::path::PathBuf;

use unheap::ir::Module;
use unheap::passes::Pipeline;
use unheap::{fuzz, text};

use crate::input::{Input, Source};
use crate::judge::{Defect, Judge};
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
    judge: Judge,
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (input, pipeline) = arguments.source.load()?;
    output::write(&arguments.output, &reduce(&input, pipeline, &arguments.judge)?)
}

/// The text of a smaller file that shows the same fault.
pub(crate) fn reduce(input: &Input, pipeline: Pipeline, judge: &Judge) -> Result<String, Failure> {
    let nothing = |cause| input.failure_at(None, &format!("there is nothing to reduce: {cause}"));
    let mut defect = None;
    if !judge.has_command() {
        let found = judge.effort.check(input, &pipeline, input.options()).err();
        defect = Some(found.ok_or_else(|| nothing("this file passes the check"))?);
    }
    let mut header = Header::of(input, pipeline);
    let mut search =
        Search { judge, defect, progress: Progress::new(), tries: 0, lines: 0, failure: None };
    if !search.still_fails(&header, &input.module) {
        return Err(search.failure.unwrap_or_else(|| {
            nothing(match judge.has_command() {
                true => {
                    "the command does not exit with 0 on this file, printed without its comments"
                }
                false => "this file passes the check once it is printed afresh",
            })
        }));
    }
    let first = search.lines;
    // A user's command may run any passes, so the list is shortened only for the checker.
    if !judge.has_command() {
        header.drop_passes(|header| search.still_fails(header, &input.module));
    }
    header.drop_runs(|header| search.still_fails(header, &input.module));
    let module = fuzz::reduce(&input.module, |module| search.still_fails(&header, module));
    search.progress.clear();
    search.failure.map_or(Ok(()), Err)?;
    output::note(&format!(
        "reduced {first} lines to {}, in {} tries\n",
        search.lines, search.tries
    ));
    Ok(header.file(&module))
}

struct Search<'a> {
    judge: &'a Judge,
    /// What the checker finds in the input, unless a command judges.
    defect: Option<Defect>,
    progress: Progress,
    tries: u64,
    /// The number of lines of the last candidate that showed the fault.
    lines: usize,
    /// Why the command could not be run. No candidate is tried after that.
    failure: Option<Failure>,
}

impl Search<'_> {
    fn still_fails(&mut self, header: &Header<'_>, module: &Module) -> bool {
        let text = header.file(module);
        let fails = match &self.defect {
            _ if self.failure.is_some() => false,
            Some(defect) => Input::parse(String::new(), &text).is_ok_and(|candidate| {
                let checked =
                    self.judge.effort.check(&candidate, &header.pipeline, candidate.options());
                checked.is_err_and(|found| found.is_like(defect))
            }),
            None => self.judge.command_shows_fault(&text).unwrap_or_else(|failure| {
                self.failure = Some(failure);
                false
            }),
        };
        self.tries += 1;
        if fails {
            self.lines = text.lines().count();
        }
        self.progress
            .show(|| format!("reducing: {} lines, after {} tries", self.lines, self.tries));
        fails
    }
}

/// The directives that a reduced file keeps.
#[derive(Clone)]
struct Header<'a> {
    pipeline: Pipeline,
    /// The `only`, `budget`, `fuel` and `intrinsics` lines, which reduction never changes.
    settings: String,
    runs: Vec<&'a str>,
}

impl<'a> Header<'a> {
    fn of(input: &'a Input, pipeline: Pipeline) -> Self {
        let directives = &input.directives;
        // A reduced module renumbers its functions, so `only` is kept as the name written in the file.
        let only = directives.only().map(|func| input.module.func(func).name());
        let only = only.and_then(|name| input.map.locate_function(name));
        let settings = [
            only.map(|location| format!(";; only: {}\n", input.quote(location))),
            directives.budget().map(|budget| format!(";; budget: {budget}\n")),
            directives.fuel().map(|fuel| format!(";; fuel: {fuel}\n")),
            directives.intrinsics().then(|| ";; intrinsics: on\n".to_owned()),
        ];
        let runs = directives.runs().map(|run| input.quote(run.location())).collect();
        Self { pipeline, settings: settings.into_iter().flatten().collect(), runs }
    }

    fn file(&self, module: &Module) -> String {
        let runs: String = self.runs.iter().map(|run| format!(";; run: {run}\n")).collect();
        format!(";; passes: {}\n{}{runs}{}", self.pipeline, self.settings, text::print(module))
    }

    fn drop_passes(&mut self, mut still_fails: impl FnMut(&Self) -> bool) {
        let count = self.pipeline.passes().len();
        for position in (0..count).rev() {
            let pipeline = self.pipeline.clone().retaining(|other, _| other != position);
            let shorter = Self { pipeline, ..self.clone() };
            if still_fails(&shorter) {
                *self = shorter;
            }
        }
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
