//! The compile time and memory of every pass: `cargo bench`.
//!
//! After `--bench passes --` come the families and passes to measure, if not all; `lua` is the family
//! of real functions, which `--dumps DIR` replaces. `--million` adds a million instructions, and
//! `module` measures a compile in a module with many other declarations, and nothing else.

mod counting;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use counting::{ALLOCATIONS, FREES, LIVE_BYTES, PEAK_BYTES};
use support::workloads::crowded::Crowded;
use support::workloads::{FAMILIES, Family, Workload, dumps};
use support::{Arguments, cpu_seconds, minima, minimum, short, table_head, time_pipeline};
use unheap::ir::{FuncDecl, Function};
use unheap::passes::{Optimizer, Pipeline, builtin_passes};

fn main() {
    let Some(arguments) = Arguments::read() else { return };
    if arguments.has("module") {
        return crowded_module();
    }
    let mut passes: Vec<_> = builtin_passes().passes().map(|pass| pass.name()).collect();
    passes.extend(["quick", "default"]);
    let passes = arguments.select(&passes, |pass| pass);
    let sizes = &[1_000, 10_000, 100_000, 1_000_000][..3 + usize::from(arguments.has("--million"))];
    let families: Vec<_> = FAMILIES.into_iter().map(Some).chain([None]).collect();
    let mut summaries = Vec::new();
    println!(
        "CPU nanoseconds per instruction. Growth is the most time taken by ten times the size, from 10k up."
    );
    for family in arguments.select(&families, |family| family.as_ref().map_or("lua", Family::name))
    {
        match family {
            Some(family) => summaries.push(synthetic(family, sizes, &passes)),
            None => {
                let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/lua");
                real(&dumps(arguments.dumps.as_ref().unwrap_or(&committed)), &passes);
            }
        }
    }
    if !summaries.is_empty() {
        summarize(&summaries, sizes[sizes.len() - 1]);
    }
}

/// What 100,000 declarations of each kind add to the work of a JIT.
fn crowded_module() {
    const REPEATS: usize = 100;
    let (pipeline, mut modules) = (Pipeline::default(), [0, 100_000].map(Crowded::new));
    println!("CPU microseconds.\n\n{}", table_head(["", "alone", "among 100k", "ratio"]));
    let mut row = |label: &str, work: &mut dyn FnMut(&mut Crowded)| {
        let mut time =
            |crowded: &mut Crowded| cpu_seconds(|| (0..REPEATS).for_each(|_| work(crowded)));
        let times = minima(|| modules.each_mut().map(&mut time));
        let [alone, among] = times.map(|seconds| seconds * 1e6 / REPEATS as f64);
        println!("| {label} | {alone:.1} | {among:.1} | {:.2} |", among / alone);
    };
    let mut optimizer = Optimizer::default();
    row("a compile", &mut |it| drop(it.compile(&mut optimizer, &pipeline)));
    row("a compile by a new optimizer", &mut |it| {
        drop(it.compile(&mut Optimizer::default(), &pipeline))
    });
    row("a snapshot", &mut |it| drop(it.module.clone()));
    row("a snapshot, and a declaration after it", &mut |it| {
        it.module.clone().add_func(FuncDecl::new("new", &[], &[])).unwrap();
    });
}

/// One family's results.
struct Summary<'a> {
    family: &'static str,
    growths: Vec<(&'a str, f64)>,
    walk_growth: f64,
    /// At the largest size.
    bytes: [usize; 2],
}

fn synthetic<'a>(family: Family, sizes: &[usize], passes: &[&'a str]) -> Summary<'a> {
    let columns = sizes.iter().map(|&size| short(size));
    println!(
        "\n{}",
        table_head([family.name().into()].into_iter().chain(columns).chain(["growth".into()]))
    );
    let workloads: Vec<_> = sizes.iter().map(|&size| family.build(size)).collect();
    let of_pass = |&pass: &&'a str| {
        let (pipeline, mut optimizer) = (pass.parse().unwrap(), Optimizer::default());
        (pass, row(pass, &workloads, |workload| time_pipeline(&mut optimizer, &pipeline, workload)))
    };
    let growths = passes.iter().map(of_pass).collect();
    let walk_growth = row("a plain walk", &workloads, time_walk);
    drop(workloads);
    let bytes: Vec<_> = sizes.iter().map(|&size| bytes_per_inst(family, size)).collect();
    for (index, label) in ["bytes of IR", "peak bytes, IR and default"].iter().enumerate() {
        let cells: Vec<_> = bytes.iter().map(|bytes| bytes[index].to_string()).collect();
        println!("| {label} | {} | |", cells.join(" | "));
    }
    Summary { family: family.name(), growths, walk_growth, bytes: bytes[bytes.len() - 1] }
}

/// Prints the time at each size, and returns the growth.
fn row(label: &str, workloads: &[Workload], mut seconds: impl FnMut(&Workload) -> f64) -> f64 {
    let times: Vec<_> = workloads
        .iter()
        .map(|workload| minimum(|| seconds(workload)) * 1e9 / workload.insts as f64)
        .collect();
    let growth = times[1..].windows(2).map(|pair| 10.0 * pair[1] / pair[0]).fold(0.0, f64::max);
    let cells: Vec<_> = times.iter().map(|time| format!("{time:.0}")).collect();
    println!("| {label} | {} | {growth:.1} |", cells.join(" | "));
    growth
}

/// Reads every operand's type once. That is exactly linear work, so any growth past ten is the
/// machine's.
fn time_walk(workload: &Workload) -> f64 {
    let walk = |body: &Function| {
        let insts = body.blocks().flat_map(|block| body.insts(block));
        insts.flat_map(|inst| body.args(inst)).filter(|&&arg| body.repr(arg).is_managed()).count()
    };
    let copy = workload.clone();
    cpu_seconds(|| copy.bodies().map(walk).sum::<usize>())
}

fn summarize(summaries: &[Summary<'_>], size: usize) {
    let bytes = format!("bytes of IR at {}", short(size));
    let columns = [
        "Family",
        "median growth",
        "worst growth",
        "passes over 15",
        "a plain walk's",
        &bytes,
        "peak bytes",
    ];
    println!("\n{}", table_head(columns));
    for Summary { family, growths, walk_growth, bytes: [ir, peak] } in summaries {
        let mut growths = growths.clone();
        growths.sort_by(|left, right| left.1.total_cmp(&right.1));
        let (median, (pass, worst)) = (growths[growths.len() / 2].1, growths[growths.len() - 1]);
        let over = growths.iter().filter(|growth| growth.1 > 15.0).count();
        println!(
            "| {family} | {median:.1} | {worst:.1} ({pass}) | {over} of {} | {walk_growth:.1} | {ir} | {peak} |",
            growths.len()
        );
    }
}

/// Bytes asked of the allocator, spare capacity included: for the IR, and at the peak.
fn bytes_per_inst(family: Family, size: usize) -> [usize; 2] {
    let before = LIVE_BYTES.load(Relaxed);
    PEAK_BYTES.store(before, Relaxed);
    let mut workload = family.build(size);
    let built = LIVE_BYTES.load(Relaxed);
    workload.optimize(&mut Optimizer::default(), &Pipeline::default());
    [built, PEAK_BYTES.load(Relaxed)].map(|bytes| (bytes - before) / workload.insts)
}

fn real(workloads: &[Workload], passes: &[&str]) {
    let mut by_size: Vec<_> = workloads.iter().collect();
    by_size.sort_by_key(|workload| workload.insts);
    let (insts, median) =
        (by_size.iter().map(|workload| workload.insts).sum::<usize>(), by_size[by_size.len() / 2]);
    println!(
        "\n{} real functions: {insts} instructions, {} in the median one.\n",
        by_size.len(),
        median.insts
    );
    println!(
        "{}",
        table_head(["lua", "all", "median one", "its heap allocations, warm", "temporary ones"])
    );
    for pass in passes {
        let (pipeline, mut optimizer) = (pass.parse().unwrap(), Optimizer::default());
        let mut time =
            |workload| minimum(|| time_pipeline(&mut optimizer, &pipeline, workload)) * 1e9;
        let all = workloads.iter().map(&mut time).sum::<f64>() / insts as f64;
        let one = time(median) / median.insts as f64;
        // Taking the body out and putting it back is not the pass's doing.
        let [idle, busy] = [&Pipeline::empty(), &pipeline].map(|pipeline| {
            let mut copy = median.clone();
            let counts = || [&ALLOCATIONS, &FREES].map(|count| count.load(Relaxed));
            let before = counts();
            copy.optimize(&mut optimizer, pipeline);
            let after = counts();
            [after[0] - before[0], after[1] - before[1]]
        });
        println!(
            "| {pass} | {all:.0} | {one:.0} | {} | {} |",
            busy[0] - idle[0],
            busy[1] - idle[1]
        );
    }
}
