//! Machine code against the interpreter: the same effects, results, exits and rebuilt heaps.

use std::path::{Path, PathBuf};

use unheap::fuzz::Generator;
use unheap::interp::{self, Conduct, Limits, Scenario};
use unheap::ir::{Function, Module};
use unheap::passes::{Optimizer, Pipeline};
use unheap::repro::Directives;
use unheap::text;
use unheap_cranelift::ready::Memory;
use unheap_cranelift::{Compiler, Effort, Options, ready};

const CONDUCTS: [Conduct; 3] = [Conduct::Calm, Conduct::Active, Conduct::Hostile];
/// The ready heap has this many slots, and refuses to enter a larger frame.
const READY_SLOTS: usize = 1 << 16;

/// Compares every function under each seed, and gives how many of those runs were defined.
fn compare(
    name: &str,
    module: &Module,
    seeds: std::ops::Range<u64>,
    memory: Memory,
    compiler: &mut Compiler,
) -> usize {
    let mut defined = 0;
    let fits = |body: &Function| body.slots().count() <= READY_SLOTS;
    for func in module.funcs().filter(|&func| module.body(func).is_some_and(fits)) {
        for seed in seeds.clone() {
            let scenario = Scenario::new()
                .with_seed(seed)
                .with_conduct(CONDUCTS[seed as usize % CONDUCTS.len()])
                .with_limits(Limits::new().with_steps(20_000).with_call_depth(100));
            let Ok(expected) = interp::run(module, func, &scenario) else { continue };
            let found = ready::run_with_memory(module, func, &scenario, memory, compiler);
            let found = found.map_or_else(|fault| fault.to_string(), |run| run.to_string());
            assert!(
                found == expected.to_string(),
                "{name}, `{}`, seed {seed}, {memory:?}\n{}\nthe interpreter gives\n{expected}\nand machine code\n{found}",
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
            for (seed, memory) in [(1, Memory::suited_to(&module)), (2, Memory::Copying)] {
                let name = path.display().to_string();
                defined += compare(&name, &module, seed..seed + 1, memory, &mut compiler);
            }
        }
    }
    assert!(defined > 100, "only {defined} runs were defined");
}

#[test]
fn generated_programs_with_tracing() {
    generated_programs_before_and_after_the_default_pipeline(Memory::Tracing);
}

#[test]
fn generated_programs_with_copying() {
    generated_programs_before_and_after_the_default_pipeline(Memory::Copying);
}

/// The run itself fails on a use of a freed object, and on a count that is wrong at the end.
#[test]
fn generated_programs_with_counting() {
    generated_programs_before_and_after_the_default_pipeline(Memory::Counting);
}

fn generated_programs_before_and_after_the_default_pipeline(memory: Memory) {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, count): (u64, u64) = (number("UNHEAP_SEED", 0), number("UNHEAP_COUNT", 60));
    let mut compilers = [Effort::Standard, Effort::Standard, Effort::Quick, Effort::Thorough]
        .map(|effort| Compiler::new(Options::new().with_effort(effort).with_verify(true)).unwrap());
    let (generator, mut defined) = (Generator::new().with_counts(memory == Memory::Counting), 0);
    for seed in first..first + count {
        let (module, compiler) = (generator.generate(seed), &mut compilers[seed as usize % 4]);
        let after = optimized(&module, &Pipeline::default()).expect("the passes take any module");
        for module in [module, after] {
            defined +=
                compare(&format!("program {seed}"), &module, seed..seed + 1, memory, compiler);
        }
    }
    println!("{defined} runs agree");
    assert!(defined as u64 > count, "only {defined} runs were defined");
}
