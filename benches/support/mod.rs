//! What the benchmarks share: workloads, and the way that time is measured.

// Each benchmark uses a part.
#![allow(dead_code)]

pub(crate) mod workloads;

use std::hint::black_box;
use std::path::PathBuf;

use cpu_time::ThreadTime;
use unheap::passes::{Optimizer, Pipeline};

use self::workloads::Workload;

/// The command line, after `cargo bench --bench NAME --`.
pub(crate) struct Arguments {
    /// `--dumps DIR`: real functions, in place of the committed ones.
    pub(crate) dumps: Option<PathBuf>,
    words: Vec<String>,
}

impl Arguments {
    /// `None` under `cargo test`, which starts benchmarks without `--bench`.
    pub(crate) fn read() -> Option<Self> {
        let mut words: Vec<String> = std::env::args().skip(1).collect();
        words.remove(words.iter().position(|word| word == "--bench")?);
        let dumps = words.iter().position(|word| word == "--dumps").map(|position| {
            assert!(position + 1 < words.len(), "`--dumps` needs a folder");
            words.drain(position..position + 2).nth(1).unwrap().into()
        });
        Some(Self { dumps, words })
    }

    pub(crate) fn has(&self, word: &str) -> bool {
        self.words.iter().any(|given| given == word)
    }

    /// Those that the command line names, or all if it names none.
    pub(crate) fn select<T: Clone>(&self, all: &[T], name: impl Fn(&T) -> &str) -> Vec<T> {
        let named: Vec<T> = all.iter().filter(|item| self.has(name(item))).cloned().collect();
        if named.is_empty() { all.to_vec() } else { named }
    }
}

/// The CPU seconds of one call. Dropping its result is not counted.
pub(crate) fn cpu_seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = ThreadTime::now();
    let _result = black_box(work());
    start.elapsed().as_secs_f64()
}

/// The least of up to 30 samples. Slow ones get fewer.
pub(crate) fn minimum(mut sample: impl FnMut() -> f64) -> f64 {
    minima(|| [sample()])[0]
}

/// The same for contestants that take turns, so that a busy moment falls on all of them.
pub(crate) fn minima<const N: usize>(mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let (mut least, mut total, mut runs) = ([f64::MAX; N], 0.0, 0);
    while runs < 30 && (total < 0.1 * N as f64 || (runs < 3 && total < 3.0)) {
        for (least, seconds) in least.iter_mut().zip(round()) {
            (*least, total) = (least.min(seconds), total + seconds);
        }
        runs += 1;
    }
    least
}

/// One sample of a pipeline's time with every analysis that it needs, on an optimizer that is reused
/// as a JIT's is.
pub(crate) fn time_pipeline(
    optimizer: &mut Optimizer,
    pipeline: &Pipeline,
    workload: &Workload,
) -> f64 {
    let mut copy = workload.clone();
    cpu_seconds(|| copy.optimize(optimizer, pipeline))
}

/// `1k`, `100k`, `1M`.
pub(crate) fn short(size: usize) -> String {
    if size >= 1_000_000 { format!("{}M", size / 1_000_000) } else { format!("{}k", size / 1000) }
}

/// The first two lines of a Markdown table.
pub(crate) fn table_head(columns: impl IntoIterator<Item = impl ToString>) -> String {
    let columns: Vec<String> = columns.into_iter().map(|column| column.to_string()).collect();
    format!("| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1))
}
