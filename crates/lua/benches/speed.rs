//! Measures stock Lua, the JIT, the JIT without the library's passes, and LuaJIT side by side.
//!
//! `cargo bench -p unheap-lua --bench speed -- --help` lists the options. Every figure is the CPU
//! time of a whole process, so it includes start-up and compilation.

mod support;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Parser;
use support::{ARE_WE_FAST_YET, Common, geometric_mean, is_installed};

/// The kernels time themselves until 0.2 s have passed. This clock makes that 25 batches, which with
/// the warm-up is 5.4 million iterations on every engine.
const FIXED_CLOCK: &str = "local n = 0; os.clock = function() n = n + 1; return n * 0.2 / 24.5 end";

const OURS: &str = env!("CARGO_BIN_EXE_unheap-lua");

/// Stock Lua, the JIT, the JIT without passes, and LuaJIT.
const ENGINES: [&[&str]; 4] =
    [&[OURS, "--jit=off"], &[OURS], &[OURS, "--passes=none"], &["luajit"]];

/// Other people's programs under `--checkouts`: the name of the driver in `programs/`, the directory
/// that `git clone` makes, and the rounds to run.
const CHECKOUTS: [(&str, &str, u32); 5] = [
    ("tl", "tl", 3),
    ("LuLPeg", "LuLPeg", 35),
    ("bump", "bump.lua", 30),
    ("LibDeflate", "LibDeflate", 3),
    ("luafun", "luafun", 20),
];

/// Debian's packages: the name of the driver, a file that shows it is installed, and the rounds.
const PACKAGES: [(&str, &str, u32); 2] =
    [("luacheck", "5.1/luacheck/init.lua", 10), ("dkjson", "5.1/dkjson.lua", 12)];

/// The group of programs that print a checksum, which must be the same on every engine.
const LARGE: &str = "large";

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    common: Common,
    /// A directory with checkouts of teal-language/tl, pygy/LuLPeg, kikito/bump.lua,
    /// SafeteeWoW/LibDeflate and luafun/luafun, from github.com
    #[arg(long, value_name = "DIR")]
    checkouts: Option<PathBuf>,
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
    let drivers = here.join("programs");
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
        let arguments = words([&drivers.join("run_ray.lua"), &ray.join("main.lua")]);
        add("ray", "ray tracer", &[ray], arguments);
    }
    for (awfy, (name, _, (inner, outer))) in
        options.common.awfy.iter().flat_map(|it| ARE_WE_FAST_YET.map(|program| (it, program)))
    {
        let arguments =
            words([&awfy.join("harness.lua"), &name, &outer.to_string(), &inner.to_string()]);
        add("awfy", name, &[awfy], arguments);
    }
    let installed = PACKAGES.into_iter().filter(|(name, file, _)| is_installed(name, file));
    let installed = installed.map(|(name, _, rounds)| (name, "/usr/share/lua/5.1".into(), rounds));
    let checked_out = options.checkouts.iter().flat_map(|checkouts| {
        CHECKOUTS.map(|(name, directory, rounds)| (name, checkouts.join(directory), rounds))
    });
    for (name, directory, rounds) in installed.chain(checked_out) {
        let driver = drivers.join(format!("run_{name}.lua"));
        add(
            LARGE,
            name,
            &[&drivers, &directory],
            words([&driver, &directory, &rounds.to_string()]),
        );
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

struct Run {
    seconds: f64,
    printed: String,
}

/// Runs a program once, or says why it failed.
fn run(engine: &[&str], program: &Program) -> Result<Run, String> {
    let patterns =
        program.modules.iter().map(|it| format!("{0}/?.lua;{0}/?/init.lua;", it.display()));
    let before = children_seconds();
    let output = Command::new(engine[0])
        .args(&engine[1..])
        .args(&program.arguments)
        .env("LUA_PATH", patterns.collect::<String>() + ";")
        .output()
        .map_err(|error| error.to_string())?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(complaint.lines().next().unwrap_or("failed").to_owned());
    }
    let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    Ok(Run { seconds: children_seconds() - before, printed })
}

/// The CPU seconds of the fastest run on each engine, or why there are none. The engines take turns,
/// so that a busy spell of the machine falls on all of them.
fn measure(program: &Program, runs: u32) -> [Result<f64, String>; 4] {
    let mut fastest = ENGINES.map(|_| Ok(f64::INFINITY));
    let mut checksum = None;
    for _ in 0..runs.max(1) {
        for (engine, fastest) in ENGINES.iter().zip(&mut fastest) {
            let Ok(so_far) = *fastest else { continue };
            *fastest = run(engine, program).and_then(|Run { seconds, printed }| {
                let expected = checksum.get_or_insert_with(|| printed.clone());
                if program.group == LARGE && printed != *expected {
                    return Err(format!("the checksum is {printed}, and stock's is {expected}"));
                }
                Ok(seconds.min(so_far))
            });
        }
    }
    fastest
}

/// How many times as fast as stock the other engines are, and then we as LuaJIT.
type Ratios = [Option<f64>; 4];

fn cells(ratios: Ratios) -> String {
    ratios.map(|ratio| ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}"))).join(" | ")
}

fn print_means(title: &str, rows: &[Ratios]) {
    if rows.len() > 2 {
        let column = |at: usize| rows.iter().map(|row| row[at]).collect::<Option<Vec<_>>>();
        let means = std::array::from_fn(|at| column(at).map(|ratios| geometric_mean(&ratios)));
        println!("| **{title}, geometric mean** | | {} |", cells(means));
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.common.bench {
        return ExitCode::SUCCESS;
    }
    let mut status = ExitCode::SUCCESS;
    let mut real_programs = Vec::new();

    println!("| Program | stock, s | unheap | passes off | LuaJIT | unheap / LuaJIT |");
    println!("|---|--:|--:|--:|--:|--:|");
    for group in programs(&options).chunk_by(|left, right| left.group == right.group) {
        let mut rows = Vec::new();
        for program in group {
            let times = measure(program, options.runs);
            for (engine, time) in ENGINES.iter().zip(&times) {
                let Err(cause) = time else { continue };
                eprintln!("{} on {}: {cause}", engine.join(" "), program.name);
                if engine[0] == OURS {
                    status = ExitCode::FAILURE;
                }
            }
            let [stock, ours, passes_off, luajit] = times.map(Result::ok);
            let ratios = [(stock, ours), (stock, passes_off), (stock, luajit), (luajit, ours)]
                .map(|(base, other)| Some(base? / other?));
            rows.push(ratios);
            println!("| {} | {:.2} | {} |", program.name, stock.unwrap_or(f64::NAN), cells(ratios));
        }
        print_means(group[0].group, &rows);
        if group[0].group != "kernels" {
            real_programs.extend(rows);
        }
    }
    print_means("all but the kernels", &real_programs);
    status
}
