//! `unheap fuzz`.

use std::path::{Path, PathBuf};

use unheap::fuzz::{self, Fuzzer, Generator};

use crate::judge::without_panic_messages;
use crate::progress::Progress;
use crate::{Failure, input, output};

/// The largest `--size`. It is far more than finding faults needs, and far less than would exhaust
/// memory.
const MAX_SIZE: i64 = 100_000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The seed of the first program
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// How many programs to try
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Check only these passes [default: each alone, the default pipeline, and random ones]
    #[arg(long, value_name = "LIST")]
    passes: Option<String>,
    /// The most statements of a main function, each some five instructions [default: 80]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_SIZE))]
    size: Option<u32>,
    /// Generate modules whose objects have reference counts
    #[arg(long)]
    counted: bool,
    /// Go on until this many programs have failed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    max_failures: u32,
    /// Write each failure, reduced, to DIR/SEED.uir, in place of printing it
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Print the program of --seed, and check nothing
    #[arg(long, conflicts_with_all = ["count", "passes", "max_failures", "save"])]
    print: bool,
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { seed, count, .. } = *arguments;
    let sized = |size| Generator::new().with_size(size as usize);
    let generator =
        arguments.size.map_or_else(Generator::new, sized).with_counts(arguments.counted);
    if arguments.print {
        return output::print(&unheap::text::print(&generator.generate(seed)));
    }
    let end =
        seed.checked_add(count).ok_or_else(|| Failure::new("--seed plus --count is past 2^64"))?;
    let mut fuzzer =
        Fuzzer::new().with_generator(generator).with_max_failures(arguments.max_failures as usize);
    if let Some(list) = &arguments.passes {
        fuzzer = fuzzer.with_pipeline(input::pipeline(list)?);
    }
    if let Some(directory) = &arguments.save {
        let refuse = |error| Failure::new(format!("cannot make {}: {error}", directory.display()));
        std::fs::create_dir_all(directory).map_err(refuse)?;
    }

    let (mut progress, mut told, mut unwritten) = (Progress::new(), 0, None);
    let findings = without_panic_messages(|| {
        fuzzer.run_observed(seed..end, |findings| {
            // Each failure is told at once, so that a run may be interrupted.
            for failure in &findings.failures()[told..] {
                progress.clear();
                unwritten = tell(failure, arguments.save.as_deref()).err().or(unwritten.take());
            }
            told = findings.failures().len();
            progress.show(|| {
                format!("fuzzing: {} of {count} programs, {told} failed", findings.programs())
            });
        })
    });
    drop(progress);
    unwritten.map_or(Ok(()), Err)?;
    let summary = format!("{findings}\n");
    if findings.failures().is_empty() {
        return output::print(&summary);
    }
    output::note(&summary);
    let seeds: Vec<_> =
        findings.failures().iter().map(|failure| failure.seed().to_string()).collect();
    Err(Failure::new(format!("these seeds fail: {}", seeds.join(", "))))
}

fn tell(failure: &fuzz::Failure, directory: Option<&Path>) -> Result<(), Failure> {
    let path =
        directory.map_or("-".into(), |directory| directory.join(format!("{}.uir", failure.seed())));
    output::write(&path, &failure.to_string())
}
