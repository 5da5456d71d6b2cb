//! The table in `docs/koto.md`: CPU time of whole runs, with and without the JIT and the passes.
//!
//! `UNHEAP_KOTO_BENCHES` names Koto's own `koto/benches`, and `UNHEAP_KOTO_RUNS` the runs of which
//! the fastest counts.

use std::env;
use std::path::Path;
use std::process::Command;

const MODES: [&[&str]; 3] = [&["--jit=off"], &[], &["--passes", "none"]];

/// Each script with its arguments, which make it take about a second in the interpreter.
const KOTO: [(&str, &str); 6] = [
    ("enumerate", "30000"),
    ("fannkuch", "9"),
    ("fib_recursive", "30"),
    ("n_body", "50000"),
    ("spectral_norm", "160"),
    ("string_formatting", "300000 quiet"),
];
const KERNELS: [(&str, &str); 6] = [
    ("tuples", "1000000"),
    ("lists", "1000000"),
    ("maps", "700000"),
    ("closures", "1000000"),
    ("short_chains", "200000"),
    ("long_chain", "1500000"),
];

/// The user and system time of the children that have ended.
fn seconds_of_children() -> f64 {
    // SAFETY: the structure is plain data, which the call fills in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let times = [usage.ru_utime, usage.ru_stime];
    times.iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum()
}

fn table(directory: &Path, scripts: &[(&str, &str)], runs: usize) {
    println!("\n| Script | Argument | `--jit=off`, s | Speedup | With `--passes none` |");
    println!("|---|--:|--:|--:|--:|");
    let mut products = [1.0; 2];
    for (name, arguments) in scripts {
        let (mut fastest, mut expected) = ([f64::MAX; MODES.len()], None);
        for (mode, options) in (0..runs).flat_map(|_| MODES.iter().enumerate()) {
            let mut command = Command::new(env!("CARGO_BIN_EXE_unheap-koto"));
            command.args(*options).arg(directory.join(format!("{name}.koto")));
            let before = seconds_of_children();
            let output = command.args(arguments.split_whitespace()).output().unwrap();
            fastest[mode] = fastest[mode].min(seconds_of_children() - before);
            assert!(output.status.success() && *expected.get_or_insert(output.clone()) == output);
        }
        let [off, all, none] = [fastest[0], fastest[0] / fastest[1], fastest[0] / fastest[2]];
        println!("| {name} | {arguments} | {off:.4} | {all:.2} | {none:.2} |");
        products = [products[0] * all, products[1] * none];
    }
    let [all, none] = products.map(|product| product.powf(1.0 / scripts.len() as f64));
    println!("| **geometric mean** | | | {all:.2} | {none:.2} |");
}

fn main() {
    let runs = env::var("UNHEAP_KOTO_RUNS").map_or(3, |runs| runs.parse().unwrap());
    if let Some(directory) = env::var_os("UNHEAP_KOTO_BENCHES") {
        table(directory.as_ref(), &KOTO, runs);
        table(directory.as_ref(), &KOTO.map(|(name, _)| (name, "")), 50 * runs);
    }
    table("benches/kernels".as_ref(), &KERNELS, runs);
}
