//! Runs the tests, one to a process: first with no mutant, then against each mutant that they reach.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, UsageWho, getrusage, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::time::TimeValLike;

use crate::mutant::Verdict;

/// A test has run out of time once it takes this many times as long as with no mutant.
const SLOWDOWN: f64 = 10.0;
const MEMORY: u64 = 2 << 30;

struct Test {
    /// The binary's name and the test's, as in `files::gvn/ranges.uir`.
    label: String,
    binary: PathBuf,
    name: String,
    /// CPU time with no mutant.
    seconds: f64,
    reached: HashSet<usize>,
    /// By the mutated file.
    scores: HashMap<String, Score>,
}

#[derive(Clone, Copy, Default)]
struct Score {
    tries: f64,
    kills: f64,
}

pub struct Suite {
    tree: PathBuf,
    tests: Vec<Test>,
}

impl Suite {
    /// Runs each test whose label is `wanted`, to learn what it costs and reaches.
    pub fn measure(
        tree: &Path,
        binaries: &[PathBuf],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut tests = Vec::new();
        for binary in binaries {
            let file = binary.file_name().unwrap_or_default().to_string_lossy();
            let (target, _hash) = file.rsplit_once('-').context("a test binary has a hash")?;
            let listing = Command::new(binary).args(["--list", "--format=terse"]).output()?;
            ensure!(listing.status.success(), "{target} cannot list its tests");
            let listing = String::from_utf8(listing.stdout)?;
            for name in listing.lines().filter_map(|line| line.strip_suffix(": test")) {
                let label = format!("{target}::{name}");
                if !wanted(&label) {
                    continue;
                }
                let start = children_seconds()?;
                let output = command(tree, binary, name, 600).output()?;
                let seconds = children_seconds()? - start;
                let printed = String::from_utf8_lossy(&output.stdout);
                ensure!(output.status.success(), "{label} fails with no mutant\n{printed}");
                let reached = String::from_utf8_lossy(&output.stderr)
                    .lines()
                    .filter_map(|line| line.strip_prefix("reached ")?.parse().ok())
                    .collect();
                let (binary, name) = (binary.clone(), name.to_owned());
                tests.push(Test { label, binary, name, seconds, reached, scores: HashMap::new() });
            }
        }
        Ok(Self { tree: tree.to_owned(), tests })
    }

    /// A line for each test: its time, and how many mutants it reaches.
    pub fn costs(&self) -> String {
        let line =
            |test: &Test| format!("{:.3} {} {}\n", test.seconds, test.reached.len(), test.label);
        self.tests.iter().map(line).collect()
    }

    /// Runs the tests that reach a mutant of `file` until one fails, likeliest for its cost first.
    pub fn judge(&mut self, id: usize, file: &str) -> Result<Verdict> {
        let mut tests: Vec<_> =
            self.tests.iter_mut().filter(|test| test.reached.contains(&id)).collect();
        tests.sort_by(|a, b| a.seconds_per_kill(file).total_cmp(&b.seconds_per_kill(file)));
        for test in &mut tests {
            let limit = (test.seconds * SLOWDOWN).ceil() as u64;
            let status = command(&self.tree, &test.binary, &test.name, limit.max(1))
                .env("MUTANT", id.to_string())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()?;
            let score = test.scores.entry(file.to_owned()).or_default();
            score.tries += 1.0;
            if status.signal() == Some(Signal::SIGXCPU as i32) {
                return Ok(Verdict::TimedOut(test.label.clone()));
            } else if !status.success() {
                score.kills += 1.0;
                return Ok(Verdict::Failed(test.label.clone()));
            }
        }
        Ok(Verdict::Survived(tests.len()))
    }
}

impl Test {
    fn seconds_per_kill(&self, file: &str) -> f64 {
        let score = self.scores.get(file).copied().unwrap_or_default();
        self.seconds * (score.tries + 1.0) / (score.kills + 0.2)
    }
}

/// The limit is on CPU time, so that a busy machine kills no mutant.
fn command(tree: &Path, binary: &Path, name: &str, seconds: u64) -> Command {
    let mut command = Command::new(binary);
    command.current_dir(tree).args(["--exact", name, "--test-threads=1"]);
    command.env("RUST_BACKTRACE", "0").env_remove("UNHEAP_BLESS").env_remove("MUTANT");
    let limit = move || {
        setrlimit(Resource::RLIMIT_CPU, seconds, seconds + 1)?;
        setrlimit(Resource::RLIMIT_AS, MEMORY, MEMORY)?;
        Ok(setrlimit(Resource::RLIMIT_CORE, 0, 0)?)
    };
    // SAFETY: `limit` only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(limit) };
    command
}

fn children_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
