//! Machine code against the interpreter: the same effects, results, exits and rebuilt heaps.

use std::path::{Path, PathBuf};

use unheap::interp::{self, Conduct, Limits, Scenario};
use unheap::ir::Module;
use unheap::passes::{Optimizer, Pipeline};
use unheap::text::{self, Directives};
use unheap_cranelift::{Compiler, Options, ready};

const CONDUCTS: [Conduct; 3] = [Conduct::Calm, Conduct::Active, Conduct::Hostile];

/// Compares every function under each seed, and gives how many of those runs were defined.
fn compare(
    name: &str,
    module: &Module,
    seeds: std::ops::Range<u64>,
    compiler: &mut Compiler,
) -> usize {
    let mut defined = 0;
    for func in module.funcs().filter(|&func| module.body(func).is_some()) {
        for seed in seeds.clone() {
            let scenario = Scenario::new()
                .with_seed(seed)
                .with_conduct(CONDUCTS[seed as usize % CONDUCTS.len()])
                .with_limits(Limits::new().with_steps(20_000).with_call_depth(100));
            let Ok(expected) = interp::run(module, func, &scenario) else { continue };
            let found = ready::run(module, func, &scenario, compiler);
            let found = found.map_or_else(|fault| fault.to_string(), |run| run.to_string());
            assert!(
                found == expected.to_string(),
                "{name}, `{}`, seed {seed}\n{}\nthe interpreter gives\n{expected}\nand machine code\n{found}",
                module.func(func).name(),
                text::print(module),
            );
            defined += 1;
        }
    }
    defined
}

fn optimized(module: &Module, pipeline: &Pipeline) -> Option<Module> {
    let mut module = module.clone();
    Optimizer::new(Default::default()).run_module(pipeline, &mut module).ok().map(|_| module)
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "uir")).collect()
}

#[test]
fn file_tests_before_and_after_their_passes() {
    let (mut compiler, mut defined) = (Compiler::new(Options::new()).unwrap(), 0);
    for path in files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/files")) {
        let (module, map) = text::parse_with_map(&std::fs::read_to_string(&path).unwrap()).unwrap();
        let passes = Directives::parse(&module, &map).unwrap().passes().map(str::parse);
        let after = passes.and_then(|pipeline| optimized(&module, &pipeline.unwrap()));
        for module in std::iter::once(module).chain(after) {
            defined += compare(&path.display().to_string(), &module, 0..3, &mut compiler);
        }
    }
    assert!(defined > 100, "only {defined} runs were defined");
}
