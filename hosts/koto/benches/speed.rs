//! The tables in `docs/koto.md`: CPU time of whole runs, with and without the JIT and the passes.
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
/// Arguments for the same scripts that take the interpreter about 10, 30 and 150 ms.
const SHORTER: [[&str; 3]; 6] = [
    ["300", "1000", "5000"],
    ["6", "7", "8"],
    ["20", "23", "26"],
    ["400", "1500", "7500"],
    ["14", "26", "60"],
    ["2000 quiet", "8000 quiet", "40000 quiet"],
];
/// And those that take it five seconds or more.
const LONGER: [&str; 6] = ["200000", "10", "34", "300000", "360", "1500000 quiet"];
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

/// The least CPU time of a script in each mode. All must print the same.
fn fastest(
    directory: &Path,
    name: &str,
    arguments: &str,
    modes: &[&[&str]],
    runs: usize,
) -> Vec<f64> {
    let (mut fastest, mut expected) = (vec![f64::MAX; modes.len()], None);
    for (mode, options) in (0..runs).flat_map(|_| modes.iter().enumerate()) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unheap-koto"));
        command.args(*options).arg(directory.join(format!("{name}.koto")));
        let before = seconds_of_children();
        let output = command.args(arguments.split_whitespace()).output().unwrap();
        fastest[mode] = fastest[mode].min(seconds_of_children() - before);
        assert!(output.status.success() && *expected.get_or_insert(output.clone()) == output);
    }
    fastest
}

fn short_runs(directory: &Path, runs: usize) {
    println!("\n| Script | No argument | About 10 ms | About 30 ms | About 150 ms |");
    println!("|---|--:|--:|--:|--:|");
    for ((name, _), shorter) in KOTO.into_iter().zip(SHORTER) {
        let cells =
            [""].into_iter().chain(shorter).zip([30, 15, 8, 3]).map(|(arguments, times)| {
                let seconds = fastest(directory, name, arguments, &MODES[..2], times * runs);
                format!("{:.2} ({:.0})", seconds[0] / seconds[1], 1000.0 * seconds[0])
            });
        println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
    }
}

fn table(directory: &Path, scripts: &[(&str, &str)], runs: usize) {
    println!("\n| Script | Argument | `--jit=off`, s | Speedup | With `--passes none` |");
    println!("|---|--:|--:|--:|--:|");
    let mut products = [1.0; 2];
    for (name, arguments) in scripts {
        let fastest = fastest(directory, name, arguments, &MODES, runs);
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
        let longer = Vec::from_iter(KOTO.iter().map(|it| it.0).zip(LONGER));
        table(directory.as_ref(), &longer, 1);
        short_runs(directory.as_ref(), runs);
    }
    table("benches/kernels".as_ref(), &KERNELS, runs);
}
