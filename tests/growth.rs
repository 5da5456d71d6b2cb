//! No pass does more than near-linear work on any family of the benchmarks.

#[allow(dead_code)]
#[path = "../benches/support/workloads/mod.rs"]
mod workloads;

use unheap::interp::{Checker, Relaxation};
use unheap::passes::{Optimizer, Options, Pipeline, builtin_passes};
use workloads::{FAMILIES, Family, Workload};

/// Steps for each instruction, with no budget to cut them short.
fn work_per_inst(workload: &Workload, pipeline: &Pipeline) -> f64 {
    let mut optimizer = Optimizer::new(Options::new().with_budget(u64::MAX));
    let reports = workload.clone().optimize(&mut optimizer, pipeline);
    let work: u64 = reports.iter().flat_map(|report| report.passes()).map(|pass| pass.work()).sum();
    work as f64 / workload.insts as f64
}

#[test]
fn work_per_instruction_does_not_grow_with_size() {
    let builtin = builtin_passes();
    let names: Vec<_> = builtin.passes().map(|pass| pass.name()).chain(["default"]).collect();
    let mut faults = Vec::new();
    for family in FAMILIES {
        // By the smaller size, every slot and every long-lived object is in use.
        let size = match family.name() {
            "many_slots" | "long_lived" => 5_000,
            _ => 1_000,
        };
        let workloads = [size, 3 * size].map(|size| family.build(size));
        for name in &names {
            let [small, large] = workloads
                .each_ref()
                .map(|workload| work_per_inst(workload, &name.parse().unwrap()));
            if large > 1.5 * small + 0.5 {
                faults.push(format!(
                    "{name} on {}: {small:.1} steps, then {large:.1}",
                    family.name()
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_default_pipeline_keeps_behaviour_and_removes_every_object() {
    let pipeline = Pipeline::default();
    let relaxation = Relaxation::of(&pipeline);
    for family in FAMILIES {
        let before = family.build(300);
        let mut after = before.clone();
        after.optimize(&mut Optimizer::new(Options::new().with_verify(true)), &pipeline);
        let checked = Checker::new()
            .with_runs(3)
            .with_relaxation(relaxation)
            .check(&before.module, &after.module);
        let coverage = checked.unwrap_or_else(|mismatch| panic!("{}: {mismatch}", family.name()));
        assert!(coverage.complete() + coverage.partial() > 0, "{}: {coverage}", family.name());
        if let Family::Objects(name, _) = family {
            assert!(before.allocations() > 0 && after.allocations() == 0, "{name}");
        }
    }
}
