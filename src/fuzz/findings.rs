//! What a fuzzer reports.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::interp::Coverage;
use crate::ir::Module;
use crate::passes::{Options, PassReport, Pipeline};
use crate::repro::{Header, Intrinsics};
use crate::text;

/// The remark codes with which each built-in pass tells of a change. A test checks that the list is
/// complete.
const TRANSFORMATIONS: &[(&str, &[&str])] = &[
    ("another_round", &["repeated"]),
    ("dce", &["unused"]),
    ("exit_sink", &["left_to_exits"]),
    ("frame_allocate", &["frame_local"]),
    ("guard_relax", &["guard_relaxed", "guard_removed"]),
    ("gvn", &["branch_known", "guard_fails", "guard_passes", "made_on_every_path", "repeated"]),
    (
        "inline",
        &[
            "callee_guarded",
            "callee_guessed",
            "callee_tested",
            "loop_copied",
            "inlined",
            "made_direct",
            "results_inlined",
        ],
    ),
    ("insert_counts", &["placed"]),
    (
        "load_forward",
        &[
            "branch_known",
            "carried",
            "forwarded",
            "guard_fails",
            "guard_passes",
            "made_on_every_path",
            "repeated",
            "store_dead",
            "store_redundant",
        ],
    ),
    ("materialize", &["lock_removed", "private", "removed", "sunk"]),
    ("merge_loops", &["loops_merged"]),
    ("peel", &["peeled"]),
    ("propagate", &["branch_known", "guard_fails", "guard_passes", "params_narrowed"]),
    ("prune_calls", &["cannot_throw", "made_direct", "no_effects"]),
    ("putstack_sink", &["stores_sunk"]),
    ("scalar_replace", &["lock_removed", "range_split", "removed", "sparse", "sunk", "two_names"]),
    ("simplify", &["branch_known", "guard_fails", "guard_passes"]),
    ("store_sink", &["probe_passes", "store_dead", "store_delayed"]),
    ("split_calls", &["argument_handed", "argument_split", "result_split"]),
    ("thread_jumps", &["branch_known", "guard_fails", "guard_passes", "threaded"]),
    (
        "unbox",
        &["box_sunk", "branch_known", "guard_fails", "guard_passes", "params_narrowed", "unboxed"],
    ),
    ("unroll", &["branch_known", "guard_fails", "guard_passes", "params_narrowed", "unrolled"]),
];

/// A failed trial, reduced. It displays as a file of IR, with the cause in comments.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(super) seed: u64,
    pub(super) pipeline: Pipeline,
    pub(super) options: Options,
    pub(super) message: String,
    pub(super) module: Module,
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
        let intrinsics =
            if Intrinsics::of(&self.module).is_empty() { "" } else { ";; intrinsics: on\n" };
        write!(formatter, "{header}{intrinsics}{}", text::print(&self.module))
    }
}

/// What a fuzzer has done and found. It displays as a summary, without the failures' text.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub(super) programs: u64,
    pub(super) changed: u64,
    pub(super) coverage: Coverage,
    pub(super) escape_coverage: Coverage,
    /// The seed of the first program with an undefined run.
    pub(super) first_undefined: Option<u64>,
    remarks: BTreeMap<(&'static str, &'static str), u64>,
    pub(super) failures: Vec<Failure>,
}

impl Findings {
    /// Nothing yet, with a count of zero for each transformation of these passes.
    pub(super) fn expecting(pipeline: &Pipeline) -> Self {
        let is_run = |name| pipeline.passes().any(|pass| pass.name() == name);
        let listed = TRANSFORMATIONS.iter().copied().filter(|&(pass, _)| is_run(pass));
        let codes = listed.flat_map(|(pass, codes)| codes.iter().map(move |&code| (pass, code)));
        Self { remarks: codes.map(|code| (code, 0)).collect(), ..Self::default() }
    }

    /// Counts the remarks of the passes that ran on one program.
    pub(super) fn count_remarks<'a>(&mut self, passes: impl Iterator<Item = &'a PassReport>) {
        let codes =
            passes.flat_map(|pass| pass.remarks().iter().map(|it| (pass.name(), it.code())));
        for code in codes.collect::<BTreeSet<_>>() {
            *self.remarks.entry(code).or_default() += 1;
        }
    }

    /// How many programs were tried.
    pub fn programs(&self) -> u64 {
        self.programs
    }

    /// How many of them the passes changed. Only those are compared.
    pub fn changed(&self) -> u64 {
        self.changed
    }

    /// The runs that tested verdicts of the escape analysis.
    pub fn escape_coverage(&self) -> &Coverage {
        &self.escape_coverage
    }

    /// The runs that compared a program with what the passes made of it.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Each pass and remark code, and in how many programs it fired. A transformation of a built-in pass is
    /// listed even if it never did.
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
        let seed = self.first_undefined.map(|seed| format!(", first with seed {seed}"));
        let escapes = &self.escape_coverage;
        writeln!(formatter, "{} runs bear out `escape`", escapes.complete() + escapes.partial())?;
        writeln!(formatter, "{coverage}{}", seed.unwrap_or_default())?;
        write!(formatter, "{programs} programs, {changed} changed, {} failed", failures.len())
    }
}
