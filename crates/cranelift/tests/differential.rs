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

/// How many runs were defined, and how many of those had their last exit compiled.
#[derive(Debug, Default)]
struct Tally {
    defined: u64,
    compiled_exits: u64,
}

/// Compares every function under a seed. Every other run has the exit that ends it compiled.
fn compare(
    name: &str,
    module: &Module,
    seed: u64,
    memory: Memory,
    compiler: &mut Compiler,
    tally: &mut Tally,
) {
    let fits = |body: &Function| body.slots().count() <= READY_SLOTS;
    for func in module.funcs().filter(|&func| module.body(func).is_some_and(fits)) {
        let scenario = Scenario::new()
            .with_seed(seed)
            .with_conduct(CONDUCTS[seed as usize % CONDUCTS.len()])
            .with_limits(Limits::new().with_steps(20_000).with_call_depth(100));
        let Ok(expected) = interp::run(module, func, &scenario) else { continue };
        let found = if (seed as usize + func.index()).is_multiple_of(2) {
            ready::run_with_memory(module, func, &scenario, memory, compiler)
        } else {
            let found = ready::run_with_compiled_exit(module, func, &scenario, memory, compiler);
            tally.compiled_exits += u64::from(found.as_ref().is_ok_and(|found| found.1));
            found.map(|found| found.0)
        };
        let found = found.map_or_else(|fault| fault.to_string(), |run| run.to_string());
        assert!(
            found == expected.to_string(),
            "{name}, `{}`, seed {seed}, {memory:?}\n{}\nthe interpreter gives\n{expected}\nand machine code\n{found}",
            module.func(func).name(),
            text::print(module),
        );
        tally.defined += 1;
    }
}

fn optimized(module: &Module, pipeline: &Pipeline) -> Option<Module> {
    let mut module = module.clone();
    let options = unheap::passes::Options::new().with_new_functions(true);
    Optimizer::new(options).run_module(pipeline, &mut module).ok().map(|_| module)
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "uir")).collect()
}

fn file_tests() -> Vec<PathBuf> {
    files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/files"))
}

/// Not every instruction, type and convention that Cranelift has for one machine exists for another.
#[test]
fn file_tests_and_generated_programs_are_lowered_for_aarch64() {
    // SAFETY: no function is called.
    let compiler = unsafe {
        Compiler::for_target(Options::new().with_verify(false), "aarch64-unknown-linux-gnu")
    };
    let mut compiler = compiler.unwrap();
    assert!(format!("{compiler:?}").contains("aarch64"));
    let files = file_tests().into_iter().map(|path| {
        let module = text::parse(&std::fs::read_to_string(&path).unwrap()).unwrap();
        (path.display().to_string(), module)
    });
    let generated = (0..30).map(|seed| {
        let module = Generator::new().with_counts(seed % 2 == 1).generate(seed);
        (format!("program {seed}"), optimized(&module, &Pipeline::default()).unwrap())
    });
    for (name, module) in files.chain(generated) {
        let runtime = ready::Runtime::new(ready::Heap::new(module).unwrap(), &mut compiler);
        runtime.unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

#[test]
fn file_tests_before_and_after_their_passes() {
    let (mut compiler, mut tally) = (Compiler::new(Options::new()).unwrap(), Tally::default());
    for path in file_tests() {
        let (module, map) = text::parse_with_map(&std::fs::read_to_string(&path).unwrap()).unwrap();
        let passes = Directives::parse(&module, &map).unwrap().passes().map(str::parse);
        let after = passes.and_then(|pipeline| optimized(&module, &pipeline.unwrap()));
        for module in std::iter::once(module).chain(after) {
            for (seed, memory) in [(1, Memory::suited_to(&module)), (2, Memory::Copying)] {
                let name = path.display().to_string();
                compare(&name, &module, seed, memory, &mut compiler, &mut tally);
            }
        }
    }
    println!("{tally:?}");
    assert!(tally.defined > 100 && tally.compiled_exits > 20, "{tally:?}");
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
    let generator = Generator::new().with_counts(memory == Memory::Counting);
    let mut tally = Tally::default();
    for seed in first..first + count {
        let (module, compiler) = (generator.generate(seed), &mut compilers[seed as usize % 4]);
        let after = optimized(&module, &Pipeline::default()).expect("the passes take any module");
        for module in [module, after] {
            compare(&format!("program {seed}"), &module, seed, memory, compiler, &mut tally);
        }
    }
    println!("{tally:?}");
    assert!(tally.defined > count, "{tally:?}");
}
