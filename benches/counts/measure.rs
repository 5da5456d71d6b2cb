//! Counts the retains and releases that programs execute, with naive counting and with `insert_counts`.

use unheap::interp::{Scenario, run};
use unheap::ir::Module;
use unheap::passes::{Optimizer, Pipeline};

/// A program's name, and its count operations.
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) allocations: u64,
    /// Naive counting of the code as written.
    pub(crate) unoptimized: u64,
    /// Naive counting of what the other passes leave.
    pub(crate) naive: u64,
    pub(crate) placed: u64,
}

pub(crate) fn measure(size: i64) -> Vec<Row> {
    let original =
        unheap::text::parse(include_str!("programs.uir")).expect("the programs are valid");
    let optimized = |pipeline: Pipeline| {
        let mut module = original.clone();
        Optimizer::default().run_module(&pipeline, &mut module).expect("the passes succeed");
        module
    };
    let plain = optimized(Pipeline::default().without("insert_counts"));
    let counted = optimized(Pipeline::default());
    let programs = original.funcs().filter(|&func| !original.func(func).is_internal());
    let rows = programs.map(|func| {
        let scenario = Scenario::new().with_arg(0, size);
        let execute = |module: &Module| run(module, func, &scenario).expect("the counts balance");
        let runs = [&original, &plain, &counted].map(execute);
        assert!(runs.iter().all(|run| run.results() == runs[0].results()));
        let allocations = runs[2].counters().allocations();
        let [unoptimized, naive, placed] =
            runs.map(|run| run.counters().retains() + run.counters().releases());
        Row { name: original.func(func).name().to_owned(), allocations, unoptimized, naive, placed }
    });
    rows.collect()
}
