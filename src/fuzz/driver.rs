//! Runs passes on generated programs, and checks what they make.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Generator, reduce};
use crate::interp::{Checker, Coverage, Random, Relaxation};
use crate::ir::{Editor, Module, verify_module};
use crate::passes::{Cancellation, Context, Optimizer, Options, Pass, Pipeline, builtin_passes};
use crate::repro::Header;
use crate::text;

/// How many seeds a function is run with while searching, and while reducing.
const RUNS: u64 = 3;
const RUNS_TO_REDUCE: u64 = 10;

/// Checks passes on one generated program for each seed.
///
/// The seed also picks what runs: one pass, the standard pipeline or a random one; on the program
/// as generated or as other passes have left it; and now and then with little fuel, a tiny budget or
/// a cancellation. All runs share one [`Optimizer`]. A trial fails if a pass panics or makes invalid
/// IR, or the [`Checker`] finds a mismatch; some also compare with a fresh optimizer, and print and
/// parse the result.
#[derive(Clone, Debug, Default)]
pub struct Fuzzer {
    generator: Generator,
    pipeline: Option<Pipeline>,
    max_failures: Option<usize>,
}

impl Fuzzer {
    /// A fuzzer of all built-in passes that stops at the first failure.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the generator.
    pub fn with_generator(self, generator: Generator) -> Self {
        Self { generator, ..self }
    }

    /// Checks this pipeline in every trial. Built-in passes still prepare some of its inputs.
    pub fn with_pipeline(self, pipeline: Pipeline) -> Self {
        Self { pipeline: Some(pipeline), ..self }
    }

    /// Goes on until so many trials have failed.
    pub fn with_max_failures(self, max_failures: usize) -> Self {
        Self { max_failures: Some(max_failures), ..self }
    }

    /// Makes one trial for each seed.
    pub fn run(&self, seeds: Range<u64>) -> Findings {
        self.run_observed(seeds, |_| {})
    }

    /// Makes one trial for each seed, and shows the findings so far to `observe` after each.
    pub fn run_observed(&self, seeds: Range<u64>, mut observe: impl FnMut(&Findings)) -> Findings {
        let singles =
            builtin_passes().passes().filter_map(|pass| pass.name().parse().ok()).collect();
        let mut session =
            Session { singles, optimizer: Optimizer::default(), findings: Findings::default() };
        for seed in seeds {
            session.try_module(seed, self.generator.generate(seed), self.pipeline.as_ref());
            observe(&session.findings);
            if session.findings.failures.len() >= self.max_failures.unwrap_or(1) {
                break;
            }
        }
        session.findings
    }
}

struct Session {
    /// Each built-in pass alone.
    singles: Vec<Pipeline>,
    optimizer: Optimizer,
    findings: Findings,
}

impl Session {
    fn try_module(&mut self, seed: u64, mut module: Module, fixed: Option<&Pipeline>) {
        let mut random = Random::new(!seed);
        let pipeline = fixed.cloned().unwrap_or_else(|| match random.below(8) {
            0..=3 => self.random_pipeline(1, &mut random),
            4..=5 => Pipeline::standard(),
            _ => self.random_pipeline(6, &mut random),
        });
        let restraint = match random.below(24) {
            0..=1 => Restraint::Fuel(random.below(8) as u64),
            2 => Restraint::Budget(random.below(4) as u64),
            3 => Restraint::Cancelled,
            _ => Restraint::None,
        };
        let trial = Trial { seed, pipeline, restraint, is_thorough: random.one_in(16), runs: RUNS };
        if random.one_in(3) && verify_module(&module).is_ok() {
            // What goes wrong in preparing shows in the trials of those passes.
            let preparation = self.random_pipeline(3, &mut random);
            let preparation =
                Trial { pipeline: preparation, restraint: Restraint::None, ..trial.clone() };
            if let Ok((prepared, _)) =
                preparation.optimize(&mut self.optimizer, &module, &mut Findings::default())
            {
                module = prepared;
            }
        }
        self.findings.programs += 1;
        if let Err(problem) = trial.make(&mut self.optimizer, &module, &mut self.findings) {
            self.findings.failures.push(trial.minimize(module, problem));
        }
    }

    fn random_pipeline(&self, longest: usize, random: &mut Random) -> Pipeline {
        let length = 1 + random.below(longest);
        (0..length).fold(Pipeline::empty(), |pipeline, _| {
            pipeline.then_all(&self.singles[random.below(self.singles.len())])
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Restraint {
    None,
    Fuel(u64),
    Budget(u64),
    /// The last pass finds itself cancelled as it starts.
    Cancelled,
}

impl Restraint {
    fn options(self) -> Options {
        let options = Options::new().with_verify(true).with_remarks(true);
        match self {
            Restraint::None | Restraint::Cancelled => options,
            Restraint::Fuel(fuel) => options.with_fuel(fuel),
            Restraint::Budget(budget) => options.with_budget(budget),
        }
    }
}

/// One of a pipeline's passes, which cancels the run first if it is the last.
struct Cancelling {
    pipeline: Pipeline,
    position: usize,
    cancellation: Cancellation,
}

impl Cancelling {
    fn pass(&self) -> &dyn Pass {
        self.pipeline.passes().nth(self.position).expect("the position is in the pipeline")
    }
}

impl Pass for Cancelling {
    fn name(&self) -> &'static str {
        self.pass().name()
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        if self.position + 1 == self.pipeline.passes().len() {
            self.cancellation.cancel();
        }
        self.pass().run(editor, context);
    }
}

/// What went wrong. Reduction keeps the `kind`.
struct Problem {
    kind: &'static str,
    detail: String,
    /// The checker's seed that showed it.
    seed: Option<u64>,
}

fn problem(kind: &'static str, detail: impl fmt::Display) -> Problem {
    Problem { kind, detail: detail.to_string(), seed: None }
}

#[derive(Clone)]
struct Trial {
    seed: u64,
    pipeline: Pipeline,
    restraint: Restraint,
    /// Whether to make the slower checks too.
    is_thorough: bool,
    runs: u64,
}

impl Trial {
    fn make(
        &self,
        optimizer: &mut Optimizer,
        before: &Module,
        findings: &mut Findings,
    ) -> Result<(), Problem> {
        let (after, changed) = self.optimize(optimizer, before, findings)?;
        if self.is_thorough {
            self.check_text(before, &after)?;
        }
        if !changed {
            return Ok(());
        }
        findings.changed += 1;
        let checker = Checker::new()
            .with_seed(self.seed)
            .with_steps(20_000)
            .with_relaxation(Relaxation::of(&self.pipeline));
        // The first function calls the others, so those get fewer runs of their own.
        for (position, func) in
            before.funcs().filter(|&func| before.body(func).is_some()).enumerate()
        {
            let runs = if position == 0 || self.runs > RUNS { self.runs } else { 1 };
            let outcome = checker.clone().with_runs(runs).check_function(before, &after, func);
            findings.coverage += outcome
                .map_err(|it| Problem { seed: Some(it.seed()), ..problem("miscompile", it) })?;
        }
        Ok(())
    }

    /// The optimized module, and whether it differs.
    fn optimize(
        &self,
        optimizer: &mut Optimizer,
        before: &Module,
        findings: &mut Findings,
    ) -> Result<(Module, bool), Problem> {
        let (mut options, mut pipeline) = (self.restraint.options(), self.pipeline.clone());
        if self.restraint == Restraint::Cancelled {
            let cancellation = Cancellation::new();
            pipeline =
                (0..self.pipeline.passes().len()).fold(Pipeline::empty(), |wrapped, position| {
                    let (pipeline, cancellation) = (self.pipeline.clone(), cancellation.clone());
                    wrapped.then(Cancelling { pipeline, position, cancellation })
                });
            options = options.with_cancellation(cancellation);
        }
        optimizer.set_options(options);
        let mut after = before.clone();
        let outcome =
            catch_unwind(AssertUnwindSafe(|| optimizer.run_module(&pipeline, &mut after)));
        let outcome = outcome.map_err(|panic| {
            *optimizer = Optimizer::default();
            let message = panic.downcast_ref::<String>().map(String::as_str);
            problem(
                "panic",
                message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message"),
            )
        })?;
        let reports = outcome.map_err(|error| problem("invalid IR", error))?;
        let mut changed = false;
        for pass in reports.iter().flat_map(|report| report.1.passes()) {
            changed |= pass.changed();
            for remark in pass.remarks() {
                *findings.remarks.entry((pass.name(), remark.code())).or_default() += 1;
            }
        }
        Ok((after, changed))
    }

    fn check_text(&self, before: &Module, after: &Module) -> Result<(), Problem> {
        let (again, _) =
            self.optimize(&mut Optimizer::default(), before, &mut Findings::default())?;
        let printed = text::print(after);
        if text::print(&again) != printed {
            return Err(problem(
                "not deterministic",
                "a fresh optimizer gives another result than a used one",
            ));
        }
        let parsed = text::parse(&printed).map_err(|error| problem("unreadable text", error))?;
        let reprinted = text::print(&parsed);
        match printed.lines().zip(reprinted.lines()).find(|(first, second)| first != second) {
            Some((first, second)) => {
                Err(problem("no fixed point", format!("`{first}` is printed again as `{second}`")))
            }
            None => Ok(()),
        }
    }

    /// Shrinks the pipeline and the module for as long as the same kind of problem shows.
    fn minimize(mut self, mut module: Module, mut found: Problem) -> Failure {
        let first_seed = self.seed;
        (self.seed, self.runs) = (found.seed.unwrap_or(self.seed), RUNS_TO_REDUCE);
        self.is_thorough &= found.seed.is_none();
        let kind = found.kind;
        let mut optimizer = Optimizer::default();
        let mut fails = |trial: &Trial, module: &Module| {
            trial
                .make(&mut optimizer, module, &mut Findings::default())
                .err()
                .filter(|it| it.kind == kind)
        };
        if verify_module(&module).is_ok() {
            let unrestrained = Trial { restraint: Restraint::None, ..self.clone() };
            if fails(&unrestrained, &module).is_some() {
                self = unrestrained;
            }
            (self, module) = self.isolate_pass(&module, &mut fails).unwrap_or((self, module));
            for name in self.pipeline.clone().passes().map(Pass::name) {
                let shorter =
                    Trial { pipeline: self.pipeline.clone().without(name), ..self.clone() };
                if fails(&shorter, &module).is_some() {
                    self = shorter;
                }
            }
            module = reduce(&module, |module| fails(&self, module).is_some());
            found = fails(&self, &module).unwrap_or(found);
        }
        let restraint = match self.restraint {
            Restraint::None => String::new(),
            Restraint::Fuel(fuel) => format!(" with fuel {fuel}"),
            Restraint::Budget(budget) => format!(" with budget {budget}"),
            Restraint::Cancelled => " with the last pass cancelled".to_owned(),
        };
        let message = format!("{kind}{restraint}: {}", found.detail);
        Failure {
            seed: first_seed,
            pipeline: self.pipeline,
            options: self.restraint.options(),
            message,
            module,
        }
    }

    /// The first pass that fails by itself on what those before it made, and that input.
    fn isolate_pass(
        &self,
        module: &Module,
        fails: &mut impl FnMut(&Trial, &Module) -> Option<Problem>,
    ) -> Option<(Trial, Module)> {
        let mut module = module.clone();
        for pass in self.pipeline.passes() {
            let alone = Trial { pipeline: pass.name().parse().ok()?, ..self.clone() };
            if fails(&alone, &module).is_some() {
                return Some((alone, module));
            }
            module = alone
                .optimize(&mut Optimizer::default(), &module, &mut Findings::default())
                .ok()?
                .0;
        }
        None
    }
}

/// A failed trial, reduced. It displays as a file of IR, with the cause in comments.
#[derive(Clone, Debug)]
pub struct Failure {
    seed: u64,
    pipeline: Pipeline,
    options: Options,
    message: String,
    module: Module,
}

impl Failure {
    /// The seed that repeats it.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The passes that it takes.
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// What goes wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The input to those passes.
    pub fn module(&self) -> &Module {
        &self.module
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "; From seed {}.", self.seed)?;
        self.message.lines().try_for_each(|line| writeln!(formatter, "; {line}"))?;
        let header = Header { options: &self.options, pipeline: &self.pipeline };
        write!(formatter, "{header}{}", text::print(&self.module))
    }
}

/// What a fuzzer has done and found. It displays as a summary, without the failures' text.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    programs: u64,
    changed: u64,
    coverage: Coverage,
    remarks: BTreeMap<(&'static str, &'static str), u64>,
    failures: Vec<Failure>,
}

impl Findings {
    /// How many programs were tried.
    pub fn programs(&self) -> u64 {
        self.programs
    }

    /// How many of them the passes changed. Only those are run.
    pub fn changed(&self) -> u64 {
        self.changed
    }

    /// The checker's runs.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Each pass and remark code that fired, and how often. A code that is missing here is a gap in
    /// the generator.
    pub fn remarks(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> + '_ {
        self.remarks.iter().map(|(&(pass, code), &count)| (pass, code, count))
    }

    /// The trials that failed.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.remarks().try_for_each(|(pass, code, count)| {
            writeln!(formatter, "{count:>10}  {pass}: {code}")
        })?;
        let Self { programs, changed, coverage, failures, .. } = self;
        write!(
            formatter,
            "{coverage}\n{programs} programs, {changed} changed, {} failed",
            failures.len()
        )
    }
}
