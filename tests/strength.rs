//! How much each pass removes from a fixed set of programs, what it says, and what that costs.
//!
//! The checker cannot see a lost optimization or a wrong remark; a table under `tests/strength` can.
//! After a change to a pass or to the generator, `UNHEAP_BLESS=1 cargo test -p unheap --test strength`
//! rewrites the tables, and their difference shows what the change did.

#[allow(dead_code)]
#[path = "../benches/support/workloads/mod.rs"]
mod workloads;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use libtest_mimic::{Arguments, Failed, Trial};
use unheap::fuzz::Generator;
use unheap::interp::{self, Limits, Scenario};
use unheap::ir::{Function, Module};
use unheap::passes::{Optimizer, Options, PassReport, Pipeline, builtin_passes};
use unheap::text;

type Fill = fn(&Pipeline, &mut Table);

/// Each set of programs is a folder of tables, and each table a test.
const CORPORA: [(&str, Fill); 4] = [
    ("generated", generated),
    ("optimized", optimized),
    ("restrained", restrained),
    ("benchmarks", benchmarks),
];

fn main() {
    let builtin = builtin_passes();
    let mut trials = Vec::new();
    for passes in builtin.passes().map(|pass| pass.name()).chain(["default", "quick"]) {
        for (corpus, fill) in CORPORA {
            let name = format!("{corpus}/{passes}");
            trials.push(Trial::test(name.clone(), move || {
                let mut table = Table::default();
                fill(&passes.parse()?, &mut table);
                check_expectation(&name, &table.print())
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn generated(pipeline: &Pipeline, table: &mut Table) {
    for seed in 0..150 {
        table.add(Generator::new().generate(seed), pipeline, Options::new());
    }
}

/// Programs that hold recipes, pending stores and inlined frames.
fn optimized(pipeline: &Pipeline, table: &mut Table) {
    let preparations = ["scalar_replace", "putstack_sink, unbox", "inline, scalar_replace"];
    for (seed, passes) in (1000..1090).zip(preparations.iter().cycle()) {
        let mut module = Generator::new().generate(seed);
        Optimizer::default().run_module(&passes.parse().unwrap(), &mut module).unwrap();
        table.add(module, pipeline, Options::new());
    }
}

/// Passes that run out of fuel or of budget.
fn restrained(pipeline: &Pipeline, table: &mut Table) {
    for seed in 2000..2040 {
        let amount = seed / 2 % 4;
        let options = match seed % 2 {
            0 => Options::new().with_fuel(amount),
            _ => Options::new().with_budget(amount),
        };
        table.add(Generator::new().generate(seed), pipeline, options);
    }
}

fn benchmarks(pipeline: &Pipeline, table: &mut Table) {
    for family in workloads::FAMILIES {
        table.add(family.build(300).module, pipeline, Options::new());
    }
}

/// Sums by section and by name. What is left and executed is of the programs that changed.
#[derive(Default)]
struct Table(BTreeMap<&'static str, BTreeMap<String, u64>>);

impl Table {
    fn count(&mut self, section: &'static str, name: &str, amount: impl TryInto<u64>) {
        let amount = amount.try_into().ok().expect("a count fits");
        *self.0.entry(section).or_default().entry(name.to_owned()).or_default() += amount;
    }

    fn add(&mut self, mut module: Module, pipeline: &Pipeline, options: Options) {
        let mut optimizer = Optimizer::new(options.with_remarks(true));
        let reports = optimizer.run_module(pipeline, &mut module).unwrap();
        for (_, report) in &reports {
            self.count("passes", "assumptions", report.assumptions().len());
            report.passes().iter().for_each(|pass| self.add_pass(pass));
        }
        if !reports.iter().flat_map(|report| report.1.passes()).any(PassReport::changed) {
            return;
        }
        self.count("left", "changed programs", 1);
        for body in module.funcs().filter_map(|func| module.body(func)) {
            self.add_body(&module, body);
        }
        self.add_run(&module);
    }

    fn add_pass(&mut self, pass: &PassReport) {
        self.count("passes", "runs", 1);
        self.count("passes", "runs that change something", pass.changed());
        self.count("passes", "instructions given", pass.insts_before());
        self.count("passes", "decisions", pass.decisions());
        self.count("passes", "work", pass.work());
        for remark in pass.remarks() {
            let name = format!("{} {}/{}", remark.outcome(), pass.name(), remark.code());
            self.count("remarks", &name, 1);
            self.count("passes", "instructions blamed", remark.path().len());
        }
    }

    fn add_body(&mut self, module: &Module, body: &Function) {
        self.count("left", "instructions", body.inst_count());
        for block in body.blocks() {
            self.count("left", "blocks", 1);
            self.count("left", "parameters", body.params(block).len());
        }
        for state in body.all_insts().filter_map(|inst| body.state_of(inst)) {
            self.count("left", "recipes", body.state(state).bindings().len());
            self.count("left", "pending stores", body.state(state).pending().len());
        }
        // This grows with whatever else is left: wider types, longer recipes, fewer constants.
        self.count("left", "bytes of text", text::print_body(module, body).len());
    }

    fn add_run(&mut self, module: &Module) {
        let main = module.funcs().find(|&func| module.body(func).is_some()).unwrap();
        let scenario = Scenario::new().with_limits(Limits::new().with_steps(2_000));
        let Ok(run) = interp::run(module, main, &scenario) else { return };
        let counters = run.counters();
        self.count("executed", "programs", 1);
        self.count("executed", "steps", counters.steps());
        self.count("executed", "allocations", counters.allocations());
        self.count("executed", "boxes", counters.boxes());
        self.count("executed", "guards", counters.guards());
        self.count("executed", "slot stores", counters.slot_stores());
        self.count("executed", "calls", counters.calls());
    }

    fn print(&self) -> String {
        let mut printed = String::new();
        for (section, counts) in &self.0 {
            writeln!(printed, "{section}").unwrap();
            for (name, count) in counts {
                writeln!(printed, "{count:>9} {name}").unwrap();
            }
        }
        printed
    }
}

fn check_expectation(name: &str, found: &str) -> Result<(), Failed> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/strength/{name}.txt"));
    if std::env::var_os("UNHEAP_BLESS").is_some_and(|value| value == "1") {
        fs::create_dir_all(path.parent().unwrap())?;
        return Ok(fs::write(path, found)?);
    }
    let expected = fs::read_to_string(path)?;
    if expected == found {
        return Ok(());
    }
    Err(format!("the table differs; UNHEAP_BLESS=1 accepts it\n{expected}\nbecame\n{found}").into())
}
