//! Measures stock Lua, the JIT, the JIT without the library's passes, and LuaJIT side by side.
//!
//! `cargo bench -p unheap-lua --bench speed -- --help` lists the options. Every figure is the CPU
//! time of a whole process, so it includes start-up and compilation.

mod support;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clap::Parser;
use support::{ARE_WE_FAST_YET, Common, geometric_mean, is_installed};

/// The kernels time themselves until 0.2 s have passed. This clock makes that 25 batches, which with
/// the warm-up is 5.4 million iterations on every engine.
const FIXED_CLOCK: &str = "local n = 0; os.clock = function() n = n + 1; return n * 0.2 / 24.5 end";

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    common: Common,
    /// Runs of each program on each engine; the fastest counts
    #[arg(long, value_name = "N", default_value_t = 1)]
    runs: u32,
    /// Only the programs of these groups, or whose name starts with one of these
    filters: Vec<String>,
}

struct Program {
    group: &'static str,
    name: String,
    /// Where `require` looks first.
    modules: Vec<PathBuf>,
    arguments: Vec<OsString>,
}

fn words<const N: usize>(words: [&dyn AsRef<std::ffi::OsStr>; N]) -> Vec<OsString> {
    words.map(|word| word.as_ref().to_owned()).into()
}

fn programs(options: &Options) -> Vec<Program> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches");
    let mut programs = Vec::new();
    let mut add = |group, name: &str, modules: &[&Path], arguments| {
        let modules = modules.iter().map(PathBuf::from).collect();
        programs.push(Program { group, name: name.to_owned(), modules, arguments });
    };

    let kernels = here.join("kernels.lua");
    let source = std::fs::read_to_string(&kernels).expect("the kernels are part of the package");
    for (name, _) in
        source.lines().filter_map(|line| line.strip_prefix("function K.")?.split_once('('))
    {
        // These two calibrate a count of allocations, and are no kernels.
        if !["control", "no_alloc"].contains(&name) {
            add("kernels", name, &[], words([&"-e", &FIXED_CLOCK, &kernels, &name, &"time"]));
        }
    }
    if let Some(ray) = &options.common.ray {
        add("ray", "ray tracer", &[ray], words([&here.join("run_ray.lua"), &ray.join("main.lua")]));
    }
    for (awfy, (name, _, (inner, outer))) in
        options.common.awfy.iter().flat_map(|it| ARE_WE_FAST_YET.map(|program| (it, program)))
    {
        let arguments =
            words([&awfy.join("harness.lua"), &name, &outer.to_string(), &inner.to_string()]);
        add("awfy", name, &[awfy], arguments);
    }
    let debian = Path::new("/usr/share/lua/5.1");
    for (name, needed) in [("luacheck", "luacheck/init.lua"), ("dkjson", "dkjson.lua")] {
        if is_installed(name, &format!("5.1/{needed}")) {
            add("debian", name, &[debian], words([&here.join(format!("run_{name}.lua")), &debian]));
        }
    }
    let is_wanted = |program: &Program| {
        let names = |filter: &String| program.name.starts_with(filter) || program.group == filter;
        options.filters.is_empty() || options.filters.iter().any(names)
    };
    programs.retain(is_wanted);
    programs
}

fn children_seconds() -> f64 {
    // SAFETY: all zeros is a valid `rusage`, and the call only fills it.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|it| it.tv_sec as f64 + it.tv_usec as f64 * 1e-6)
        .sum()
}

/// The CPU seconds of one run, or why there was none.
fn measure(engine: &[&str], program: &Program) -> Result<f64, String> {
    let patterns =
        program.modules.iter().map(|it| format!("{0}/?.lua;{0}/?/init.lua;", it.display()));
    let before = children_seconds();
    let output = Command::new(engine[0])
        .args(&engine[1..])
        .args(&program.arguments)
        .env("LUA_PATH", patterns.collect::<String>() + ";")
        .stdout(Stdio::null())
        .output()
        .map_err(|error| error.to_string())?;
    let complaint =
        || String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("failed").to_owned();
    output.status.success().then(|| children_seconds() - before).ok_or_else(complaint)
}

fn speedups(ratios: [Option<f64>; 3]) -> String {
    ratios.map(|ratio| ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}"))).join(" | ")
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.common.bench {
        return ExitCode::SUCCESS;
    }
    let ours = env!("CARGO_BIN_EXE_unheap-lua");
    let engines: [&[&str]; 4] =
        [&[ours, "--jit=off"], &[ours], &[ours, "--passes=none"], &["luajit"]];
    let mut status = ExitCode::SUCCESS;

    println!("| Program | stock, s | unheap | passes off | LuaJIT |\n|---|--:|--:|--:|--:|");
    for group in programs(&options).chunk_by(|left, right| left.group == right.group) {
        let mut rows = Vec::new();
        for program in group {
            let [stock, others @ ..] = engines.map(|engine| {
                let times: Result<Vec<_>, _> =
                    (0..options.runs.max(1)).map(|_| measure(engine, program)).collect();
                let times = times.inspect_err(|cause| {
                    eprintln!("{} on {}: {cause}", engine.join(" "), program.name);
                    if engine[0] == ours {
                        status = ExitCode::FAILURE;
                    }
                });
                times.ok()?.into_iter().reduce(f64::min)
            });
            let ratios = others.map(|other| Some(stock? / other?));
            rows.push(ratios);
            println!(
                "| {} | {:.2} | {} |",
                program.name,
                stock.unwrap_or(f64::NAN),
                speedups(ratios)
            );
        }
        if group.len() > 2 {
            let column = |at: usize| rows.iter().map(|row| row[at]).collect::<Option<Vec<_>>>();
            let means = std::array::from_fn(|at| column(at).map(|ratios| geometric_mean(&ratios)));
            println!("| **{}, geometric mean** | | {} |", group[0].group, speedups(means));
        }
    }
    status
}
