//! Picks a trial for each generated program.

use std::ops::Range;

use super::findings::Findings;
use super::generator::Generator;
use super::trial::Trial;
use crate::interp::Random;
use crate::ir::{Module, verify_module};
use crate::passes::{Escape, InsertCounts, Optimizer, Pass, Pipeline, builtin_passes};

/// Checks passes on one generated program for each seed.
///
/// The seed also picks what runs: one pass, the default pipeline or a random one; on the program
/// as generated or as other passes have left it; and now and then with little fuel, a tiny budget or
/// a cancellation. All runs share one [`Optimizer`]. A trial fails if a pass panics or makes invalid
/// IR, or the [`Checker`](crate::interp::Checker) finds a mismatch or a wrong verdict of the escape
/// analysis; some also compare with a fresh optimizer, and print and parse the result.
#[derive(Clone, Debug, Default)]
pub struct Fuzzer {
    generator: Generator,
    pipeline: Option<Pipeline>,
    max_failures: usize,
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
        Self { max_failures, ..self }
    }

    /// Makes one trial for each seed.
    pub fn run(&self, seeds: Range<u64>) -> Findings {
        self.run_observed(seeds, |_| {})
    }

    /// Makes one trial for each seed, and shows the findings so far to `observe` after each.
    pub fn run_observed(&self, seeds: Range<u64>, mut observe: impl FnMut(&Findings)) -> Findings {
        // Alone, `insert_counts` has nothing to do in a module that counts nothing.
        let is_useful =
            |name: &&str| self.generator.has_counts() || *name != InsertCounts::new().name();
        let passes = builtin_passes();
        let names = passes.passes().map(Pass::name).filter(is_useful);
        let singles = names.filter_map(|name| name.parse().ok()).collect();
        let findings = Findings::expecting(self.pipeline.as_ref().unwrap_or(&builtin_passes()));
        let mut session = Session { singles, optimizer: Optimizer::default(), findings };
        for seed in seeds {
            session.try_module(seed, self.generator.generate(seed), self.pipeline.as_ref());
            observe(&session.findings);
            if session.findings.failures.len() >= self.max_failures.max(1) {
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
        let pipeline = fixed.cloned().unwrap_or_else(|| {
            let pipeline = match random.below(8) {
                0..=3 => self.random_pipeline(1, &mut random),
                4..=5 => Pipeline::default(),
                _ => self.random_pipeline(6, &mut random),
            };
            // `escape` changes nothing. It is added so that its verdicts on the other passes'
            // output get checked.
            if random.one_in(4) { pipeline.then(Escape::new()) } else { pipeline }
        });
        let counts = module.counts_references() && fixed.is_none() && !random.one_in(8);
        let pipeline = match counts {
            // No generated function is large enough to pass the default limit.
            true if random.one_in(3) => pipeline.then(InsertCounts::new().with_max_range(0)),
            true => pipeline.then(InsertCounts::new()),
            false => pipeline,
        };
        let trial = Trial::new(seed, pipeline, &mut random);
        if random.one_in(3) && verify_module(&module).is_ok() {
            // A failure of these passes is ignored here, since other trials test them.
            let preparation = self.random_pipeline(3, &mut random);
            module = trial.prepare(preparation, &mut self.optimizer, &module).unwrap_or(module);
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
