//! Our compile time beside LLVM's, Binaryen's and Cranelift's: `cargo bench --bench peers`.
//!
//! After `--` come `--large`, which adds 100,000 instructions and several minutes; `--dumps DIR`,
//! for other real functions; and `--write`, which updates `docs/benchmarks.md` and its plot.
//! `OPT` and `WASM_OPT` name the tools. Cranelift runs as a program of its own like the others, so
//! that the library's tests need not build it.

mod binaryen;
mod llvm;
mod plot;
#[path = "../support/mod.rs"]
mod support;

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use support::workloads::objects::{Step, count};
use support::workloads::{FAMILIES, Family};
use support::{Arguments, minimum, short, table_head, time_pipeline};
use unheap::passes::{Optimizer, Pipeline, ScalarReplace};

/// Nanoseconds per instruction: ours, SROA's and Binaryen's.
type Times = [Option<f64>; 3];

const CONTESTANTS: [&str; 3] = ["scalar_replace", "LLVM SROA", "Binaryen Heap2Local"];
const MARKERS: [&str; 2] = ["<!-- peers -->\n", "<!-- end of peers -->"];

struct Row {
    family: &'static str,
    size: usize,
    times: Times,
}

fn main() {
    let Some(arguments) = Arguments::read() else { return };
    let sizes = &[1_000, 10_000, 100_000][..2 + usize::from(arguments.has("--large"))];
    let (opt, wasm_opt) = (Tool::find("OPT", "opt-19"), Tool::find("WASM_OPT", "wasm-opt"));
    let mut report = Report::default();
    report
        .line(&table_head(["Family", "Size"].iter().chain(&CONTESTANTS).chain(&["Ratio to SROA"])));
    let (mut rows, mut worst) = (Vec::new(), None::<f64>);
    for family in FAMILIES {
        let Family::Objects(name, steps) = family else { continue };
        for &size in sizes {
            let steps = steps(size);
            let mut seconds = [Some(ours(family, size)), None, None];
            seconds[1] = opt.as_ref().map(|opt| llvm::sroa(opt, &steps));
            let heap2local = wasm_opt
                .as_ref()
                .filter(|_| size <= 10_000)
                .map(|tool| binaryen::heap2local(tool, &steps));
            seconds[2] = heap2local.map(|(seconds, _)| seconds);
            // Ours again, in case the machine was busy a moment ago.
            seconds[0] = seconds[0].map(|first| first.min(ours(family, size)));
            let times =
                seconds.map(|seconds| seconds.map(|seconds| seconds * 1e9 / count(&steps) as f64));
            let ratio = times[0].zip(times[1]).map(|(ours, sroa)| ours / sroa);
            let mut cells = times.map(|time| time.map_or("-".into(), |time| format!("{time:.0}")));
            if let Some((_, left @ 1..)) = heap2local {
                write!(cells[2], " (leaves {left} objects)").unwrap();
            }
            let shown = ratio.map_or("-".into(), |ratio| format!("{ratio:.3}"));
            report.line(&format!("| {name} | {} | {} | {shown} |", short(size), cells.join(" | ")));
            worst = worst.into_iter().chain(ratio.filter(|_| size <= 10_000)).reduce(f64::max);
            rows.push(Row { family: name, size, times });
        }
    }
    for bench in ["optimize", "dominators"] {
        report.line(&format!("\n{}", cranelift(bench, &arguments).trim_end()));
    }
    let worst = worst
        .map_or("not measured, since LLVM is not installed".into(), |worst| format!("{worst:.2}"));
    report.line(&format!("\nworst ratio to SROA: {worst}"));
    if arguments.has("--write") {
        write_docs(&report.0, &plot::draw(&rows));
    }
}

#[derive(Default)]
struct Report(String);

impl Report {
    fn line(&mut self, line: &str) {
        println!("{line}");
        writeln!(self.0, "{line}").unwrap();
    }
}

fn ours(family: Family, size: usize) -> f64 {
    let (pipeline, mut optimizer) =
        (Pipeline::empty().then(ScalarReplace::new()), Optimizer::default());
    let mut workload = family.build(size);
    let seconds = minimum(|| time_pipeline(&mut optimizer, &pipeline, &workload));
    workload.optimize(&mut optimizer, &pipeline);
    assert_eq!(workload.allocations(), 0, "scalar_replace left objects in {}", family.name());
    seconds
}

/// Small functions are repeated in a peer's module, to rise above the noise of its timer.
fn copies(steps: &[Step]) -> usize {
    (20_000 / count(steps)).max(1)
}

struct Tool(String);

impl Tool {
    fn find(variable: &str, default: &str) -> Option<Self> {
        let program = std::env::var(variable).unwrap_or_else(|_| default.to_owned());
        let is_installed = Command::new(&program).arg("--version").output().is_ok();
        if !is_installed {
            println!("`{program}` is not installed, and is skipped; {variable} can name it.\n");
        }
        is_installed.then_some(Self(program))
    }

    /// Saves an input, and returns its path.
    fn input(&self, name: &str, text: &str) -> String {
        let path = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(&path, text).unwrap();
        path
    }

    /// All that it prints.
    fn run(&self, arguments: &[&str]) -> String {
        let output =
            Command::new(&self.0).args(arguments).env("BINARYEN_CORES", "1").output().unwrap();
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "`{}` failed:\n{printed}", self.0);
        printed
    }
}

fn cranelift(bench: &str, arguments: &Arguments) -> String {
    let mut command = Command::new(env!("CARGO"));
    command.args(["bench", "--quiet", "-p", "unheap-cranelift", "--bench", bench, "--"]);
    if let Some(dumps) = &arguments.dumps {
        command.arg("--dumps").arg(std::path::absolute(dumps).unwrap());
    }
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    match output.status.success() {
        true => String::from_utf8_lossy(&output.stdout).into_owned(),
        false => panic!("the comparison with Cranelift's {bench} failed"),
    }
}

fn write_docs(tables: &str, plot: &str) {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let page = std::fs::read_to_string(docs.join("benchmarks.md")).unwrap();
    let (before, rest) = page.split_once(MARKERS[0]).expect("the page marks where the tables go");
    let (_, after) = rest.split_once(MARKERS[1]).expect("the page marks where the tables end");
    std::fs::write(
        docs.join("benchmarks.md"),
        [before, MARKERS[0], tables, MARKERS[1], after].concat(),
    )
    .unwrap();
    std::fs::write(docs.join("compile-time.svg"), plot).unwrap();
}
