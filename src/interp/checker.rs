//! Checks that an optimized module keeps the behaviour of the original, by running both.

mod timelines;

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::model::{
    Codes, Entry, EntryKind, Facts, ModuleFacts, Role, Script, Trace, body, find_escape, trace,
};
use super::{Conduct, Fault, FaultKind, Limits, Scenario};
use crate::ir::{Func, Function, Inst, Module};
use crate::passes::{Escape, GuardRelax, InsertCounts, Pass, Pipeline, Report};

/// How often the original runs again to settle which slots are dead where.
const MAX_RERUNS: usize = 6;

const DEFAULT_LIMITS: Limits = Limits::new().with_steps(100_000).with_call_depth(200);

/// The conducts that runs take in turn: a run's seed, modulo their number, picks one.
const CONDUCTS: [Conduct; 5] =
    [Conduct::Active, Conduct::Hostile, Conduct::Active, Conduct::Hostile, Conduct::Calm];

/// Whether the passes may have let more inputs through type guards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Relaxation {
    /// No: both runs must leave at the same place.
    #[default]
    Forbidden,
    /// Guard relaxation ran alone. The optimized run must equal the original's with the guard
    /// passed, in which no operation may receive a value outside what it relies on.
    Alone,
    /// It ran among other passes, which may have removed such an operation. The runs are compared
    /// up to the first of those.
    AmongOthers,
}

impl Relaxation {
    /// What the passes of a pipeline may do.
    pub fn of(pipeline: &Pipeline) -> Self {
        let relaxing = GuardRelax::new().name();
        // Neither of these removes an operation.
        let harmless = [Escape::new().name(), InsertCounts::new().name()];
        let changing = pipeline.passes().filter(|pass| !harmless.contains(&pass.name()));
        match (pipeline.passes().any(|pass| pass.name() == relaxing), changing.count()) {
            (false, _) => Self::Forbidden,
            (true, 1) => Self::Alone,
            (true, _) => Self::AmongOthers,
        }
    }
}

/// Runs a function before and after optimization on the model host, and compares the effects, the
/// state at every guard, the end and the number of allocations.
///
/// In a module that counts references the original runs with naive counting. A leak, an early or double
/// free or a destructor out of order is a mismatch, in counts that the original has of its own too.
#[derive(Clone, Debug)]
pub struct Checker {
    scenario: Scenario,
    seed: Option<u64>,
    steps: Option<u64>,
    runs: u64,
    relaxation: Relaxation,
}

impl Default for Checker {
    fn default() -> Self {
        let (scenario, relaxation) = Default::default();
        Self { scenario, seed: None, steps: None, runs: 24, relaxation }
    }
}

impl Checker {
    /// A checker that makes 24 runs of at most 100,000 steps and 200 nested calls, and allows no
    /// relaxation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the fixed inputs, the hooks, the first seed, and the limits if the scenario has any.
    /// The conduct varies by seed.
    pub fn with_scenario(self, scenario: Scenario) -> Self {
        Self { scenario, ..self }
    }

    /// Sets the first seed, whatever the scenario says.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Sets the most steps of one run, whatever the scenario says.
    pub fn with_steps(self, steps: u64) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Sets how many seeds each function is run with.
    pub fn with_runs(self, runs: u64) -> Self {
        Self { runs, ..self }
    }

    /// Sets whether type guards may have been relaxed.
    pub fn with_relaxation(self, relaxation: Relaxation) -> Self {
        Self { relaxation, ..self }
    }

    /// Checks every function that has a body. Both modules must be valid, with the same declarations, but for
    /// functions that the passes have added.
    pub fn check(&self, before: &Module, after: &Module) -> Result<Coverage, Mismatch> {
        let (pair, mut coverage) = (ModulePair::new(before, after), Coverage::default());
        for func in before.funcs().filter(|&func| before.body(func).is_some()) {
            coverage += self.compare(&pair, func)?;
        }
        Ok(coverage)
    }

    /// Checks one function, with those that it calls.
    pub fn check_function(
        &self,
        before: &Module,
        after: &Module,
        func: Func,
    ) -> Result<Coverage, Mismatch> {
        self.compare(&ModulePair::new(before, after), func)
    }

    /// As [`check_function`](Self::check_function), for a caller that checks many of one module.
    pub fn compare(&self, modules: &ModulePair<'_>, func: Func) -> Result<Coverage, Mismatch> {
        if modules.has_own_counts {
            let own = self.compare_with(modules, &modules.before, func, Relaxation::Forbidden);
            own.map_err(|mismatch| Mismatch {
                message: format!(
                    "with its own counts in place of naive ones, {}",
                    mismatch.message
                ),
                ..mismatch
            })?;
        }
        self.compare_with(modules, &modules.after, func, self.relaxation)
    }

    fn compare_with(
        &self,
        modules: &ModulePair<'_>,
        after: &(&Module, Codes),
        func: Func,
        relaxation: Relaxation,
    ) -> Result<Coverage, Mismatch> {
        self.for_each_seed(modules, func, |facts, scenario| {
            let runs = Runs { before: &modules.before, after, func, facts, scenario, relaxation };
            // Text is slow to make, so only a run that has failed is repeated with it.
            runs.compare(false).or_else(|_| runs.compare(true))
        })
    }

    /// Checks the `never_escapes` remarks of an optimizer's reports against runs of the module that it
    /// left: no such object is returned, thrown, or reachable by outside code. A remark says nothing of
    /// a function that a later pass has changed.
    pub fn check_escapes(
        &self,
        module: &Module,
        reports: &[(Func, Report)],
    ) -> Result<Coverage, Mismatch> {
        let (modules, mut coverage) = (OnceCell::new(), Coverage::default());
        for (func, report) in reports {
            let last_change = report.passes().iter().rposition(|pass| pass.changed());
            let current = &report.passes()[last_change.unwrap_or(0)..];
            let remarks = current.iter().flat_map(|pass| pass.remarks());
            let verdicts = remarks.filter(|remark| remark.code() == "never_escapes");
            let confined: Vec<Inst> = verdicts.filter_map(|remark| remark.subject()).collect();
            if !confined.is_empty() {
                let modules = modules.get_or_init(|| ModulePair::new(module, module));
                coverage += self.check_confined(modules, *func, &confined)?;
            }
        }
        Ok(coverage)
    }

    fn check_confined(
        &self,
        modules: &ModulePair<'_>,
        func: Func,
        confined: &[Inst],
    ) -> Result<Coverage, Mismatch> {
        let (module, codes) = &modules.before;
        self.for_each_seed(modules, func, |facts, scenario| {
            let script = Script::new(facts.clone());
            match find_escape(module, codes, func, &scenario, script, confined) {
                (_, Some(fault)) if fault.kind() != FaultKind::Limit => {
                    Ok(Verdict::Undefined(fault))
                }
                (Some(site), _) => Err(format!(
                    "the object of {site} is said never to escape, but outside code can reach it"
                )),
                (None, Some(_)) => Ok(Verdict::SameSoFar),
                (None, None) => Ok(Verdict::Same),
            }
        })
    }

    fn for_each_seed(
        &self,
        modules: &ModulePair<'_>,
        func: Func,
        mut judge: impl FnMut(&Arc<Facts>, Scenario) -> Result<Verdict, String>,
    ) -> Result<Coverage, Mismatch> {
        let (before, after) = (modules.before.0, modules.after.0);
        let first_seed = self.seed.unwrap_or(self.scenario.seed);
        let limits = self.scenario.limits.unwrap_or(DEFAULT_LIMITS);
        let steps = self.steps.unwrap_or(limits.steps);
        let mismatch = |seed, message| Mismatch {
            function: before.body(func).map_or("", |it| it.name()).to_owned(),
            seed,
            message,
        };
        let original =
            comparable(before, after, func).map_err(|message| mismatch(first_seed, message))?;
        let facts = Arc::new(Facts::of(modules.facts.clone(), original));
        let mut coverage = Coverage::default();
        for seed in (0..self.runs).map(|run| first_seed.wrapping_add(run)) {
            // A function that may never end gets the whole limit only until it has once used it up.
            let steps = if coverage.partial > 0 { steps / 32 } else { steps };
            let scenario = (self.scenario.clone().with_seed(seed))
                .with_conduct(CONDUCTS[(seed % CONDUCTS.len() as u64) as usize])
                .with_limits(limits.with_steps(steps));
            coverage.add(judge(&facts, scenario).map_err(|message| mismatch(seed, message))?);
        }
        Ok(coverage)
    }
}

/// A module before and after optimization, with the work that the checks of its functions share.
#[derive(Debug)]
pub struct ModulePair<'m> {
    before: (&'m Module, Codes),
    after: (&'m Module, Codes),
    facts: Arc<ModuleFacts>,
    /// Whether some function is counted before optimization.
    has_own_counts: bool,
}

impl<'m> ModulePair<'m> {
    /// Pairs two modules. Both must be valid, with the same declarations, but for functions that
    /// the passes have added.
    pub fn new(before: &'m Module, after: &'m Module) -> Self {
        let facts = Arc::new(ModuleFacts::of(before));
        let has_own_counts = before.counts_references()
            && before.funcs().filter_map(|func| before.body(func)).any(Function::is_counted);
        let (before, after) = ((before, Codes::default()), (after, Codes::default()));
        Self { before, after, facts, has_own_counts }
    }
}

fn comparable<'a>(before: &'a Module, after: &Module, func: Func) -> Result<&'a Function, String> {
    let counts = |module: &Module| {
        [
            module.tags().len(),
            module.layouts().len(),
            module.fields().len(),
            module.globals().len(),
            module.outsides().len(),
            module.host_ops().len(),
        ]
    };
    if counts(before) != counts(after) || before.funcs().len() > after.funcs().len() {
        return Err("the two modules have different declarations".to_owned());
    }
    body(after, func).and(body(before, func)).map_err(|fault| fault.to_string())
}

enum Verdict {
    Same,
    /// The runs were the same until the original reached a limit.
    SameSoFar,
    Undefined(Fault),
}

/// The two runs of one seed.
struct Runs<'a> {
    before: &'a (&'a Module, Codes),
    after: &'a (&'a Module, Codes),
    func: Func,
    facts: &'a Arc<Facts>,
    scenario: Scenario,
    relaxation: Relaxation,
}

impl Runs<'_> {
    fn compare(&self, as_text: bool) -> Result<Verdict, String> {
        let role = Role { as_text, ..Role::ORIGINAL };
        let original = self.lead(role);
        let failed_type_guard = original.failed_type_guard;
        let strict = self.compare_with(original, role);
        if strict.is_ok() || !failed_type_guard || self.relaxation == Relaxation::Forbidden {
            return strict;
        }
        let role = Role { passes_type_guards: true, ..role };
        let relaxed = self.compare_with(self.lead(role), role);
        relaxed.map_err(|message| {
            format!("with the type guards that fail in the original passed, {message}")
        })
    }

    fn lead(&self, role: Role) -> Trace {
        let run =
            |script| trace(self.before.0, &self.before.1, self.func, &self.scenario, script, role);
        let mut original = run(Script::new(self.facts.clone()));
        for _ in 0..MAX_RERUNS {
            if !std::mem::take(&mut original.script.stale) {
                return original;
            }
            original = run(original.script);
        }
        Trace {
            fault: Some(Fault::new(FaultKind::Unsupported, "which slots are dead does not settle")),
            ..original
        }
    }

    fn compare_with(&self, mut original: Trace, role: Role) -> Result<Verdict, String> {
        let kind = original.fault.as_ref().map(Fault::kind);
        if let Some(fault) =
            original.fault.take_if(|_| !role.passes_type_guards && kind != Some(FaultKind::Limit))
        {
            return Ok(Verdict::Undefined(fault));
        }
        // A pass may add instructions, so the optimized run gets more steps. If the original ran out of
        // steps, the runs are compared only that far anyway.
        let limits = self.scenario.limits();
        let factor = if kind == Some(FaultKind::Limit) { 1 } else { 16 };
        let scenario = self
            .scenario
            .clone()
            .with_limits(limits.with_steps(limits.steps.saturating_mul(factor)));
        let follower = Role { leads: false, passes_type_guards: false, ..role };
        let script = std::mem::take(&mut original.script);
        let optimized = trace(self.after.0, &self.after.1, self.func, &scenario, script, follower);
        self.compare_logs(&original, &optimized)
    }

    fn compare_logs(&self, original: &Trace, optimized: &Trace) -> Result<Verdict, String> {
        // The original's entries that can still be matched: those after the last matched effect, from the
        // last matched guard on.
        let mut rest = &original.entries[..];
        let leading_guards = |entries: &[Entry]| {
            let is_guard =
                |it: &&Entry| matches!(it.kind, EntryKind::Guard | EntryKind::PassedGuard);
            entries.iter().take_while(is_guard).count()
        };
        let mut guards = leading_guards(rest);
        for entry in &optimized.entries {
            let candidates = &rest[..rest.len().min(guards + 1)];
            let is_same = |candidate: &Entry| {
                candidate.hash == entry.hash
                    && match entry.kind {
                        EntryKind::Effect => candidate.kind == EntryKind::Effect,
                        EntryKind::End => {
                            matches!(candidate.kind, EntryKind::End | EntryKind::PassedGuard)
                        }
                        _ => candidate.kind != EntryKind::Effect,
                    }
            };
            // Several guards may have the same state. A guard matches the earliest, which leaves the most for
            // later ones. The end matches the last, by when the original has allocated the most.
            let found = match entry.kind {
                EntryKind::End => candidates.iter().rposition(is_same),
                _ => candidates.iter().position(is_same),
            };
            let Some(position) = found else {
                return match &original.fault {
                    Some(fault) if guards == rest.len() => self.past_the_end(fault),
                    _ => Err(self.explain(entry, candidates)),
                };
            };
            if entry.kind == EntryKind::End {
                if rest[position].kind == EntryKind::End && optimized.fault.is_none() {
                    timelines::compare(self.before.0, &original.timeline, &optimized.timeline)?;
                }
                return compare_ends((original, &rest[position]), (optimized, entry));
            }
            if entry.kind == EntryKind::Effect {
                rest = &rest[position + 1..];
                guards = leading_guards(rest);
            } else {
                // An exit may be copied, so a guard's entry may be matched again.
                (rest, guards) = (&rest[position..], guards - position);
            }
        }
        let is_past_a_fault =
            original.fault.as_ref().is_some_and(|it| it.kind() != FaultKind::Limit);
        let has_effects_left = rest.iter().any(|entry| entry.kind == EntryKind::Effect);
        match (&original.fault, &optimized.fault) {
            (_, Some(fault)) if fault.kind() == FaultKind::Miscounted && !is_past_a_fault => {
                Err(format!("only the optimized run faults: {fault}"))
            }
            (Some(first), Some(second))
                if !has_effects_left
                    || first.kind() == FaultKind::Limit && second.kind() == FaultKind::Limit =>
            {
                self.past_the_end(first)
            }
            (_, Some(fault)) => Err(format!("only the optimized run faults: {fault}")),
            (_, None) => Err("the optimized run has no end".to_owned()),
        }
    }

    /// The verdict when the runs agree up to the original's fault, and the optimized one goes further.
    fn past_the_end(&self, fault: &Fault) -> Result<Verdict, String> {
        match fault.kind() {
            FaultKind::WrongType if self.relaxation == Relaxation::Alone => {
                Err(format!("an operation receives a value outside what it relies on: {fault}"))
            }
            _ => Ok(Verdict::SameSoFar),
        }
    }

    fn explain(&self, entry: &Entry, candidates: &[Entry]) -> String {
        let (problem, expected) = match entry.kind {
            EntryKind::Effect => ("an effect differs, or sees another state", candidates.last()),
            EntryKind::End => ("the runs end differently", candidates.last()),
            _ => {
                let lines_shared = |it: &&Entry| {
                    it.text.lines().zip(entry.text.lines()).take_while(|(a, b)| a == b).count()
                };
                let bytes_shared = |it: &&Entry| {
                    it.text.bytes().zip(entry.text.bytes()).take_while(|(a, b)| a == b).count()
                };
                (
                    "an exit would recover a state that none of the original's does",
                    candidates.iter().max_by_key(|it| (lines_shared(it), bytes_shared(it))),
                )
            }
        };
        let describe = |who: &str, module: &Module, entry: &Entry, other: &str| {
            let place = entry
                .place
                .map(|(func, inst)| format!(", at {inst} of `{}`", module.func(func).name()));
            let mut text = format!("\n{who}{}:", place.unwrap_or_default());
            let others: FxHashSet<&str> = other.lines().collect();
            for (position, line) in entry.text.lines().enumerate() {
                let differs = !others.contains(line);
                if differs || position < 4 {
                    text += &format!("\n  {} {line}", if differs { '>' } else { ' ' });
                }
            }
            text
        };
        let original = expected.map(|it| describe("the original", self.before.0, it, &entry.text));
        let optimized =
            describe("the optimized", self.after.0, entry, expected.map_or("", |it| &it.text));
        format!("{problem}{}{optimized}", original.unwrap_or_default())
    }
}

fn compare_ends(
    original: (&Trace, &Entry),
    optimized: (&Trace, &Entry),
) -> Result<Verdict, String> {
    let (before, after) = (original.1.allocations, optimized.1.allocations);
    if after > before {
        return Err(format!(
            "the optimized run allocates {after} objects, and the original {before}"
        ));
    }
    let lifetimes = original.0.lifetimes.demanded.iter().zip(&optimized.0.lifetimes.rooted);
    match lifetimes.into_iter().find(|(demanded, rooted)| demanded > rooted) {
        Some((_, rooted)) if original.1.kind == EntryKind::End => Err(format!(
            "an object that `keep_alive` holds in the original is not rooted at collection {}",
            rooted + 1
        )),
        _ => Ok(Verdict::Same),
    }
}

/// How many runs a check could compare. One that compared none has shown nothing.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    complete: u64,
    partial: u64,
    undefined: u64,
    first_fault: Option<Fault>,
}

impl Coverage {
    fn add(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Same => self.complete += 1,
            Verdict::SameSoFar => self.partial += 1,
            Verdict::Undefined(fault) => {
                self.undefined += 1;
                self.first_fault.get_or_insert(fault);
            }
        }
    }

    /// The runs that were the same to the end.
    pub fn complete(&self) -> u64 {
        self.complete
    }

    /// The runs that were the same until the original reached a limit.
    pub fn partial(&self) -> u64 {
        self.partial
    }

    /// The runs on which the original faults, so that a pass owes nothing.
    pub fn undefined(&self) -> u64 {
        self.undefined
    }

    /// Why the first of those faults.
    pub fn first_fault(&self) -> Option<&Fault> {
        self.first_fault.as_ref()
    }
}

impl std::ops::AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        self.complete += other.complete;
        self.partial += other.partial;
        self.undefined += other.undefined;
        self.first_fault = self.first_fault.take().or(other.first_fault);
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { complete, partial, undefined, .. } = self;
        write!(formatter, "{complete} runs agree, {partial} up to a limit, {undefined} undefined")?;
        self.first_fault.iter().try_for_each(|fault| write!(formatter, " ({fault})"))
    }
}

/// A run on which the optimized function does not keep the original's behaviour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    function: String,
    seed: u64,
    message: String,
}

impl Mismatch {
    /// The name of the function that was run.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The seed of the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// A line that says what differs, and then what each run saw there, with `>` at the differences.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}` with seed {}: {}", self.function, self.seed, self.message)
    }
}

impl std::error::Error for Mismatch {}
