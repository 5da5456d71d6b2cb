//! One run of passes on one program: making it, checking it, and shrinking it if it fails.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::findings::{Failure, Findings};
use super::reduce::reduce;
use crate::interp::{Checker, Coverage, Mismatch, ModulePair, Random, Relaxation};
use crate::ir::{Editor, Func, Module, Op, Place, verify_module};
use crate::passes::{
    Cancellation, Context, OptimizeError, Optimizer, Options, Pass, Pipeline, Report, Role,
};
use crate::repro::Intrinsics;
use crate::text;

/// How many seeds a function is run with while searching, and while reducing.
const RUNS: u64 = 3;
const RUNS_TO_REDUCE: u64 = 10;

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
        let options = Options::new().with_verify(true).with_remarks(true).with_new_functions(true);
        match self {
            Restraint::None | Restraint::Cancelled => options,
            Restraint::Fuel(fuel) => options.with_fuel(fuel),
            Restraint::Budget(budget) => options.with_budget(budget),
        }
    }
}

/// Wraps one pass of a pipeline. The wrapper of the last one cancels the run just before it starts.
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

    fn role(&self) -> Role {
        self.pass().role()
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        if self.position + 1 == self.pipeline.passes().len() {
            self.cancellation.cancel();
        }
        self.pass().run(editor, context);
    }
}

const FAILED_ASSERTION: &str = "failed assertion";

/// What went wrong. Reduction keeps the `kind`.
pub(super) struct Problem {
    kind: &'static str,
    detail: String,
    /// The checker's seed that showed it.
    seed: Option<u64>,
}

fn problem(kind: &'static str, detail: impl fmt::Display) -> Problem {
    Problem { kind, detail: detail.to_string(), seed: None }
}

fn mismatch(kind: &'static str, mismatch: Mismatch) -> Problem {
    Problem { seed: Some(mismatch.seed()), ..problem(kind, mismatch) }
}

/// What the passes made of a module.
struct Optimized {
    module: Module,
    changed: bool,
    reports: Vec<(Func, Report)>,
}

/// Whether a pass has failed at an `assert_virtual`.
fn is_assertion(module: &Module, error: &OptimizeError) -> bool {
    let function = error.cause().function().and_then(|name| module.body(module.find_func(name)?));
    matches!((function, error.cause().place()), (Some(function), Some(Place::Inst(inst)))
        if inst.index() < function.inst_bound() && function.op(inst) == Op::AssertVirtual)
}

#[derive(Clone)]
pub(super) struct Trial {
    seed: u64,
    pipeline: Pipeline,
    restraint: Restraint,
    /// Whether to make the slower checks too.
    is_thorough: bool,
    runs: u64,
}

impl Trial {
    pub(super) fn new(seed: u64, pipeline: Pipeline, random: &mut Random) -> Self {
        let restraint = match random.below(24) {
            0..=1 => Restraint::Fuel(random.below(8) as u64),
            2 => Restraint::Budget(random.below(4) as u64),
            3 => Restraint::Cancelled,
            _ => Restraint::None,
        };
        Self { seed, pipeline, restraint, is_thorough: random.one_in(16), runs: RUNS }
    }

    /// The module as other passes leave it, unless they fail.
    pub(super) fn prepare(
        &self,
        pipeline: Pipeline,
        optimizer: &mut Optimizer,
        module: &Module,
    ) -> Option<Module> {
        let preparation = Trial { pipeline, restraint: Restraint::None, ..self.clone() };
        Some(preparation.optimize(optimizer, module, &mut Findings::default()).ok()?.module)
    }

    pub(super) fn make(
        &self,
        optimizer: &mut Optimizer,
        before: &Module,
        findings: &mut Findings,
    ) -> Result<(), Problem> {
        let Optimized { module: after, changed, reports } =
            self.optimize(optimizer, before, findings)?;
        if self.is_thorough {
            self.check_text(before, &after)?;
        }
        let checker = Checker::new()
            .with_scenario(Intrinsics::of(before).scenario())
            .with_seed(self.seed)
            .with_steps(20_000)
            .with_runs(self.runs)
            .with_relaxation(Relaxation::of(&self.pipeline));
        let verdicts = checker.check_escapes(&after, &reports);
        findings.escape_coverage += verdicts.map_err(|it| mismatch("wrong escape verdict", it))?;
        if !changed {
            return Ok(());
        }
        findings.changed += 1;
        let (modules, mut coverage) = (ModulePair::new(before, &after), Coverage::default());
        for (position, func) in before.funcs().filter(|&it| before.body(it).is_some()).enumerate() {
            // The first function calls the others, so a search gives those fewer runs of their own.
            let runs = if position > 0 && self.runs == RUNS { 1 } else { self.runs };
            let compared = checker.clone().with_runs(runs).compare(&modules, func);
            coverage += compared.map_err(|it| mismatch("miscompile", it))?;
        }
        if coverage.undefined() > 0 {
            findings.first_undefined.get_or_insert(self.seed);
        }
        findings.coverage += coverage;
        Ok(())
    }

    fn optimize(
        &self,
        optimizer: &mut Optimizer,
        before: &Module,
        findings: &mut Findings,
    ) -> Result<Optimized, Problem> {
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
        optimizer.set_options(options.with_host_fold(Intrinsics::of(before)));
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
        let reports = match outcome {
            Ok(reports) => reports,
            Err(error) if !is_assertion(&after, &error) => {
                return Err(problem("invalid IR", error));
            }
            Err(error) if self.restraint == Restraint::None => {
                return Err(problem(FAILED_ASSERTION, error));
            }
            // With little fuel or budget a pass may fail an `assert_virtual`. Its other changes are still checked.
            Err(_) => return Ok(Optimized { module: after, changed: true, reports: Vec::new() }),
        };
        let passes = || reports.iter().flat_map(|report| report.1.passes());
        findings.count_remarks(passes());
        let changed = passes().any(|pass| pass.changed());
        Ok(Optimized { module: after, changed, reports })
    }

    fn check_text(&self, before: &Module, after: &Module) -> Result<(), Problem> {
        let again =
            self.optimize(&mut Optimizer::default(), before, &mut Findings::default())?.module;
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
    pub(super) fn minimize(mut self, mut module: Module, mut found: Problem) -> Failure {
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
            // Any assertion can be made to fail by taking its object away, which would hide the cause.
            if kind != FAILED_ASSERTION {
                module = reduce(&module, |module| fails(&self, module).is_some());
            }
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
            module = self.prepare(alone.pipeline, &mut Optimizer::default(), &module)?;
        }
        None
    }
}
