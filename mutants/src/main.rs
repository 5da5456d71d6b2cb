//! Mutation testing from one build; `docs/mutants.md` describes it.

mod mutant;
mod schema;
mod sites;
mod suite;
mod tree;

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use mutant::{DIRECTORIES, Mutant, Verdict};
use suite::Suite;

type FixedHasher = BuildHasherDefault<DefaultHasher>;

/// Runs the library's tests against each mutant that cargo-mutants lists for the passes, dataflow
/// and recovery. The verdicts go to target/mutants/verdicts.json.
#[derive(Parser)]
struct Arguments {
    /// Go on from the last run, and try its survivors again. The library must be unchanged
    #[arg(long)]
    again: bool,
    /// Stop after this many mutants, which are a random sample
    #[arg(long, value_name = "N")]
    sample: Option<usize>,
    /// Try only the mutants whose name, which starts with the file's, contains one of these
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Run only the tests whose name, as in `files::gvn/ranges.uir`, contains one of these
    #[arg(long, value_name = "TEXT")]
    test: Vec<String>,
    /// Leave out the tests whose name contains this
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
}

impl Arguments {
    fn runs(&self, test: &str) -> bool {
        let is_skipped = self.skip.iter().any(|text| test.contains(text));
        selects(&self.test, test) && !is_skipped
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no checkout")?;
    let out = root.join("target/mutants");
    let (tree, verdicts) = (out.join("tree"), out.join("verdicts.json"));
    let save = |mutants: &[Mutant]| anyhow::Ok(fs::write(&verdicts, serde_json::to_vec(mutants)?)?);

    let mut mutants = mutant::list(root)?;
    if arguments.again {
        let last = fs::read(&verdicts).context("there is no last run")?;
        let last: Vec<Mutant> = serde_json::from_slice(&last)?;
        let same = last.iter().map(|old| &old.name).eq(mutants.iter().map(|new| &new.name));
        ensure!(same, "the library has changed since the last run");
        mutants = last;
        for mutant in
            mutants.iter_mut().filter(|mutant| matches!(mutant.verdict, Verdict::Survived(_)))
        {
            mutant.verdict = Verdict::Untried;
        }
    } else if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    let binaries = tree::build(root, &tree, &mut mutants)?;
    save(&mutants)?;

    let mut suite = Suite::measure(&tree, &binaries, |test| arguments.runs(test))?;
    fs::write(out.join("tests.txt"), suite.costs())?;
    let mut ids: Vec<_> = (0..mutants.len()).collect();
    ids.retain(|&id| {
        mutants[id].verdict == Verdict::Untried && selects(&arguments.only, &mutants[id].name)
    });
    // Shuffled and saved often, so that an interrupted run is a fair sample.
    ids.sort_by_key(|id| FixedHasher::default().hash_one(id));
    ids.truncate(arguments.sample.unwrap_or(usize::MAX));
    for batch in ids.chunks(100) {
        for &id in batch {
            let mutant = &mut mutants[id];
            mutant.verdict = suite.judge(id, &mutant.file)?;
            println!("{}: {:?}", mutant.name, mutant.verdict);
        }
        save(&mutants)?;
    }
    summarize(&mutants);
    Ok(())
}

fn selects(filters: &[String], name: &str) -> bool {
    filters.is_empty() || filters.iter().any(|text| name.contains(text))
}

/// The share killed is of the mutants that were tried.
fn summarize(mutants: &[Mutant]) {
    println!(
        "\n| | Listed | Unviable | Failed a test | Timed out | Survived | Not tried | Killed |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for directory in DIRECTORIES.into_iter().chain(["src"]) {
        let mut counts = [0; 5];
        for mutant in mutants.iter().filter(|mutant| mutant.file.starts_with(directory)) {
            counts[match mutant.verdict {
                Verdict::Unviable => 0,
                Verdict::Failed(_) => 1,
                Verdict::TimedOut(_) => 2,
                Verdict::Survived(_) => 3,
                Verdict::Untried | Verdict::Unswitchable => 4,
            }] += 1;
        }
        let listed: u32 = counts.iter().sum();
        let [_, failed, timed_out, survived, _] = counts;
        let killed = match failed + timed_out + survived {
            0 => "none tried".to_owned(),
            tried => format!("{:.1}%", 100.0 * f64::from(failed + timed_out) / f64::from(tried)),
        };
        let counts = counts.map(|count| count.to_string()).join(" | ");
        println!("| `{directory}` | {listed} | {counts} | {killed} |");
    }
}
