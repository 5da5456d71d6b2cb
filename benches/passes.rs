//! The compile time and memory of every pass: `cargo bench`.
//!
//! After `--bench passes --` come the families and passes to measure, if not all; `lua` is the family
//! of real functions, which `--dumps DIR` replaces. `--million` adds a million instructions.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use support::workloads::{FAMILIES, Family, Workload, dumps};
use support::{Arguments, short, table_head, time_pipeline};
use unheap::passes::{Optimizer, Pipeline, builtin_passes};

fn main() {
    let Some(arguments) = Arguments::read() else { return };
    let mut passes: Vec<_> = builtin_passes().passes().map(|pass| pass.name()).collect();
    passes.extend(["quick", "default"]);
    let passes = arguments.select(&passes, |pass| pass);
    let sizes = &[1_000, 10_000, 100_000, 1_000_000][..3 + usize::from(arguments.has("--million"))];
    let families: Vec<_> = FAMILIES.into_iter().map(Some).chain([None]).collect();
    let mut worst = (0.0, String::new());
    println!(
        "CPU nanoseconds per instruction. Growth is the most time taken by ten times the size, from 10k up."
    );
    for family in arguments.select(&families, |family| family.as_ref().map_or("lua", Family::name))
    {
        match family {
            Some(family) => synthetic(family, sizes, &passes, &mut worst),
            None => {
                let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/lua");
                real(&dumps(arguments.dumps.as_ref().unwrap_or(&committed)), &passes);
            }
        }
    }
    if worst.0 > 0.0 {
        println!("\nworst growth: {:.1} ({})", worst.0, worst.1);
    }
}

fn synthetic(family: Family, sizes: &[usize], passes: &[&str], worst: &mut (f64, String)) {
    let columns = sizes.iter().map(|&size| short(size));
    println!(
        "\n{}",
        table_head([family.name().into()].into_iter().chain(columns).chain(["growth".into()]))
    );
    let workloads: Vec<_> = sizes.iter().map(|&size| family.build(size)).collect();
    for pass in passes {
        let (pipeline, mut optimizer) = (pass.parse().unwrap(), Optimizer::default());
        let time = |workload: &Workload| {
            time_pipeline(&mut optimizer, &pipeline, workload) * 1e9 / workload.insts as f64
        };
        let times: Vec<_> = workloads.iter().map(time).collect();
        let growth = times[1..].windows(2).map(|pair| 10.0 * pair[1] / pair[0]).fold(0.0, f64::max);
        let cells: Vec<_> = times.iter().map(|time| format!("{time:.0}")).collect();
        println!("| {pass} | {} | {growth:.1} |", cells.join(" | "));
        if growth > worst.0 {
            *worst = (growth, format!("{pass} on {}", family.name()));
        }
    }
    drop(workloads);
    let bytes: Vec<_> = sizes.iter().map(|&size| bytes_per_inst(family, size)).collect();
    for (index, label) in ["bytes of IR", "peak bytes, IR and default"].iter().enumerate() {
        let cells: Vec<_> = bytes.iter().map(|bytes| bytes[index].to_string()).collect();
        println!("| {label} | {} | |", cells.join(" | "));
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
    println!("{}", table_head(["lua", "all", "median one", "its heap allocations, warm"]));
    for pass in passes {
        let (pipeline, mut optimizer) = (pass.parse().unwrap(), Optimizer::default());
        let mut time = |workload| time_pipeline(&mut optimizer, &pipeline, workload) * 1e9;
        let all = workloads.iter().map(&mut time).sum::<f64>() / insts as f64;
        let one = time(median) / median.insts as f64;
        // Taking the body out and putting it back is not the pass's doing.
        let [idle, busy] = [&Pipeline::empty(), &pipeline].map(|pipeline| {
            let mut copy = median.clone();
            let before = ALLOCATIONS.load(Relaxed);
            copy.optimize(&mut optimizer, pipeline);
            ALLOCATIONS.load(Relaxed) - before
        });
        println!("| {pass} | {all:.0} | {one:.0} | {} |", busy - idle);
    }
}

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// There is one thread, so plain loads and stores do, and cost the passes next to nothing.
fn count(freed: usize, taken: usize) {
    let live = LIVE_BYTES.load(Relaxed) + taken - freed;
    LIVE_BYTES.store(live, Relaxed);
    PEAK_BYTES.store(PEAK_BYTES.load(Relaxed).max(live), Relaxed);
    ALLOCATIONS.store(ALLOCATIONS.load(Relaxed) + usize::from(taken > 0), Relaxed);
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller's promises are the ones that it needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }

    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: as above.
        unsafe { System.realloc(address, layout, size) }
    }
}
