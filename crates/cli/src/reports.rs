//! Remarks and statistics, as text and as JSON.

use serde_json::{Value, json};
use unheap::interp::{self, Counters};
use unheap::ir::{Func, Inst, Module, Place};
use unheap::passes::{PassReport, Remark, Report};
use unheap::text::{self, Location};

use crate::input::{Input, Reports};

/// Raised only when a member of the JSON is removed or changes its meaning.
const JSON_VERSION: u32 = 1;

/// A file, and what the passes made of it.
pub(crate) struct Optimized<'a> {
    input: &'a Input,
    module: &'a Module,
    /// In the order of the file.
    reports: Reports,
}

impl<'a> Optimized<'a> {
    pub(crate) fn new(input: &'a Input, module: &'a Module, mut reports: Reports) -> Self {
        reports.sort_by_key(|report| report.0);
        Self { input, module, reports }
    }

    fn name(&self, func: Func) -> &str {
        self.module.func(func).name()
    }

    /// An instruction's location and text in the file. For one that a pass made, only the name of
    /// its operation.
    fn source(&self, func: Func, inst: Inst) -> (Option<Location>, &str) {
        let location = self.input.map.locate(self.name(func), Place::Inst(inst));
        let written = location.map(|location| self.input.quote(location));
        let made = || self.module.body(func).map_or("", |function| function.op(inst).name());
        (location, written.unwrap_or_else(made))
    }

    /// Where an instruction stands, or else the one that a pass made it from.
    fn nearest_location(&self, func: Func, inst: Inst) -> Option<Location> {
        let function = self.module.body(func)?;
        let mut lineage = std::iter::successors(Some(inst), |&inst| function.made_from(inst));
        lineage.find_map(|inst| self.source(func, inst).0)
    }

    fn quote(&self, func: Func, inst: Inst) -> String {
        match self.source(func, inst) {
            (Some(location), written) => format!("line {}: {written}", location.line()),
            (None, operation) => {
                let from =
                    self.nearest_location(func, inst).map(|it| format!(" from line {}", it.line()));
                format!("a `{operation}` that a pass made{}", from.unwrap_or_default())
            }
        }
    }

    /// A remark as a `file:line:column` line, and one more for each instruction that it names.
    pub(crate) fn remark(&self, func: Func, pass: &PassReport, remark: &Remark) -> String {
        let location = remark.subject().and_then(|subject| self.nearest_location(func, subject));
        let location = location.or_else(|| self.input.map.locate_function(self.name(func)));
        let place = location.map(|location| format!(":{location}")).unwrap_or_default();
        let (path, outcome, message) = (&self.input.path, remark.outcome(), remark.message());
        let mut text =
            format!("{path}{place}: {outcome}: {message} [{}/{}]\n", pass.name(), remark.code());
        text.extend(remark.subject().map(|subject| format!("    {}\n", self.quote(func, subject))));
        for (position, &step) in remark.path().iter().enumerate() {
            let link = if position + 1 == remark.path().len() { "because of" } else { "through" };
            text += &format!("    {link} {}\n", self.quote(func, step));
        }
        text
    }

    fn remarks_of(&self, func: Func, report: &Report) -> String {
        let remarks = report
            .passes()
            .iter()
            .flat_map(|pass| pass.remarks().iter().map(move |remark| (pass, remark)));
        remarks.map(|(pass, remark)| self.remark(func, pass, remark)).collect()
    }

    pub(crate) fn remarks(&self) -> String {
        self.reports.iter().map(|(func, report)| self.remarks_of(*func, report)).collect()
    }

    /// The plan of each pass that has made one, under its name.
    pub(crate) fn plans(&self) -> String {
        let passes = self.reports.iter().flat_map(|report| report.1.passes());
        let plans: Vec<_> = passes
            .filter_map(|pass| Some(format!("; {}\n{}", pass.name(), pass.plan()?)))
            .collect();
        if plans.is_empty() {
            "; No pass made a plan for objects.\n".to_owned()
        } else {
            plans.join("\n")
        }
    }

    /// Each function before and after, its remarks, and what its `run` directives execute.
    pub(crate) fn explanation(&self) -> String {
        let sections = self.reports.iter().map(|(func, report)| {
            let [before, after] = [&self.input.module, self.module].map(|module| {
                module.body(*func).map(|body| text::print_body(module, body)).unwrap_or_default()
            });
            let after = if after == before { "Unchanged.\n".to_owned() } else { after };
            let mut text = format!("== Before ==\n{before}\n== After ==\n{after}");
            for (title, section) in
                [("Why", self.remarks_of(*func, report)), ("Executed", self.runs(*func))]
            {
                if !section.is_empty() {
                    text += &format!("\n== {title} ==\n{section}");
                }
            }
            text
        });
        sections.collect::<Vec<_>>().join("\n")
    }

    fn runs(&self, func: Func) -> String {
        let mut text = String::new();
        for run in self.input.directives.runs().filter(|run| run.func() == func) {
            text += &format!("{}\n", self.input.quote(run.location()));
            for (when, module) in [("before", &self.input.module), ("after", self.module)] {
                let ran = interp::run(module, func, &run.scenario());
                let told =
                    ran.map_or_else(|fault| fault.to_string(), |ran| executed(ran.counters()));
                text += &format!("  {when:<8}{told}\n");
            }
        }
        text
    }

    /// A row for each pass, summed over the functions. A pass that runs twice on one has two.
    pub(crate) fn statistics(&self) -> String {
        let row = |cells: [&dyn std::fmt::Display; 6]| {
            let [name, before, after, decisions, work, time] = cells;
            format!("{name:<16}{before:>10}{after:>10}{decisions:>11}{work:>12}{time:>11}\n")
        };
        let mut text = row([&"pass", &"before", &"after", &"decisions", &"work", &"µs"]);
        for runs in self.runs_by_row() {
            let sum =
                |measure: fn(&PassReport) -> u64| runs.iter().copied().map(measure).sum::<u64>();
            text += &row([
                &runs[0].name(),
                &sum(|pass| pass.insts_before() as u64),
                &sum(|pass| pass.insts_after() as u64),
                &sum(PassReport::decisions),
                &sum(PassReport::work),
                &(sum(nanoseconds) / 1000),
            ]);
        }
        text
    }

    /// The runs that each row of the statistics sums. A pipeline may skip different passes for
    /// different functions, so runs are matched by name and not by position.
    fn runs_by_row(&self) -> Vec<Vec<&PassReport>> {
        let mut rows: Vec<Vec<&PassReport>> = Vec::new();
        for (_, report) in &self.reports {
            let mut next = 0;
            for pass in report.passes() {
                match rows[next..].iter().position(|row| row[0].name() == pass.name()) {
                    Some(skipped) => next += skipped,
                    None => rows.insert(next, Vec::new()),
                }
                rows[next].push(pass);
                next += 1;
            }
        }
        rows
    }

    pub(crate) fn json(&self) -> Value {
        let functions = self.reports.iter().map(|(func, report)| {
            let assumptions = report.assumptions().iter().map(|&assumption| self.module.assumption_name(assumption));
            json!({
                "name": self.name(*func),
                "assumptions": assumptions.collect::<Value>(),
                "passes": report.passes().iter().map(|pass| self.pass_json(*func, pass)).collect::<Value>(),
            })
        });
        json!({ "version": JSON_VERSION, "file": self.input.path, "functions": functions.collect::<Value>() })
    }

    fn pass_json(&self, func: Func, pass: &PassReport) -> Value {
        let inst = |inst: Inst| {
            let (location, text) = self.source(func, inst);
            let origin = self.module.body(func).and_then(|function| function.origin(inst));
            json!({
                "line": location.map(|location| location.line()),
                "column": location.map(|location| location.column()),
                "text": text,
                "origin": origin.map(|origin| origin.index()),
            })
        };
        let remarks = pass.remarks().iter().map(|remark| {
            json!({
                "outcome": remark.outcome().to_string(),
                "code": remark.code(),
                "message": remark.message(),
                "subject": remark.subject().map(inst),
                "path": remark.path().iter().copied().map(inst).collect::<Value>(),
            })
        });
        json!({
            "name": pass.name(),
            "changed": pass.changed(),
            "instructions_before": pass.insts_before(),
            "instructions_after": pass.insts_after(),
            "decisions": pass.decisions(),
            "work": pass.work(),
            "nanoseconds": nanoseconds(pass),
            "remarks": remarks.collect::<Value>(),
        })
    }
}

fn nanoseconds(pass: &PassReport) -> u64 {
    pass.time().unwrap_or_default().as_nanos() as u64
}

/// What a run executed, in the words of a `run` directive.
pub(crate) fn executed(counters: Counters) -> String {
    format!(
        "steps {}, allocations {}, slot_stores {}, guards {}, retains {}, releases {}",
        counters.steps(),
        counters.allocations() + counters.boxes(),
        counters.slot_stores(),
        counters.guards(),
        counters.retains(),
        counters.releases()
    )
}
