//! Runs real programs under the JIT, checks that they print what stock Lua does, and counts what the
//! library removes from them. `cargo bench -p unheap-lua --bench counts -- --help` lists the options.
//!
//! The counts are of what compiled code executes, so they do not depend on the machine.

mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Parser;
use serde_json::Value;
use support::{ARE_WE_FAST_YET, Common, geometric_mean, is_installed};
use unheap::passes::Pipeline;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Drives a program of Are-we-fast-yet without its harness, which prints times and knows results for a few sizes only.
/// Havlak's size is in its source, and is cut down.
const DRIVER: &str = r#"
local file = assert(io.open(package.searchpath(name:lower(), package.path)))
local source = file:read "a":gsub("inner_iterations, 50, 10, 10, 5", "inner_iterations, 1, 2, 4, 5")
local benchmark = assert(load(source, "@" .. name:lower() .. ".lua"))()
function benchmark:verify_result(result)
  print(type(result) == "table" and (result[1] or result.size and result:size()) or result)
  return true
end
for _ = 1, runs do assert(benchmark:inner_benchmark_loop(size)) end
print "done"
"#;

/// The runs are too short for the ledger to compile much.
const HOT: &str = "--hot=1000";

const PROGRAMS_AT_ONCE: usize = 6;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    common: Common,
    /// The `testes` directory of github.com/lua/lua, branch v5.4, to run at `--hot 1`
    #[arg(long, value_name = "DIR")]
    suite: Option<PathBuf>,
    /// Replace the tables between the markers of this page, rather than print them
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// Only the programs with these names
    names: Vec<String>,
}

struct Program {
    name: &'static str,
    directory: PathBuf,
    arguments: Vec<String>,
}

fn programs(options: &Options) -> Vec<Program> {
    let mut programs = Vec::new();
    let mut add = |name, directory: &Path, arguments: &[&str]| {
        let arguments = arguments.iter().map(|&argument| argument.to_owned()).collect();
        programs.push(Program { name, directory: directory.to_owned(), arguments });
    };
    if let Some(ray) = &options.common.ray {
        add(
            "ray tracer",
            ray,
            &["main.lua", "--seed", "1", "-w", "21", "-s", "1", "-o", "/dev/stdout"],
        );
    }
    for (name, (size, runs), _) in ARE_WE_FAST_YET {
        let code = format!("local name, size, runs = '{name}', {size}, {runs} {DRIVER}");
        options.common.awfy.iter().for_each(|awfy| add(name, awfy, &["-e", &code]));
    }
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    for (name, file, arguments) in [
        (
            "luacheck",
            "5.1/luacheck",
            &["packages/lint.lua", "/usr/share/lua/5.1/luacheck/parser.lua"][..],
        ),
        ("dkjson", "5.4/dkjson.lua", &["packages/json.lua", "30"]),
        ("Penlight", "5.4/pl", &["packages/penlight.lua", "40"]),
    ] {
        if is_installed(name, file) {
            add(name, &tests, arguments);
        }
    }
    programs.retain(|program| {
        options.names.is_empty() || options.names.iter().any(|it| it == program.name)
    });
    programs
}

/// The statistics of one run.
struct Counts(Value);

impl Counts {
    fn get(&self, name: &str) -> f64 {
        self.0[name].as_f64().expect("the statistics have this count")
    }

    fn failed_guards(&self) -> f64 {
        ["entry_type", "speculation"]
            .iter()
            .filter_map(|reason| self.0["exits"][reason].as_f64())
            .sum()
    }
}

impl Program {
    fn scratch(&self, file: &str) -> PathBuf {
        let name = format!("counts-{}-{}-{file}", std::process::id(), self.name);
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
    }

    fn output(&self, options: &[&str]) -> Outcome<Vec<u8>> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unheap-lua"));
        // The order of `pairs` changes what some programs print, and their counts.
        command.arg("--seed=1");
        // The ledger would leave much of these short runs to the interpreter.
        if !self.arguments.iter().any(|argument| argument.starts_with("--hot")) {
            command.arg("--hot=1000");
        }
        let output =
            command.current_dir(&self.directory).args(options).args(&self.arguments).output()?;
        if !output.status.success() {
            return Err(format!(
                "{} {options:?}: {}",
                self.name,
                String::from_utf8_lossy(&output.stderr)
            )
            .into());
        }
        Ok(output.stdout)
    }

    fn check(&self, options: &[&str], expected: &[u8]) -> Outcome<()> {
        let is_same = self.output(options)? == expected;
        is_same
            .then_some(())
            .ok_or(format!("{} {options:?}: the output differs from stock's", self.name).into())
    }

    fn count(&self, options: &[&str], expected: &[u8]) -> Outcome<Counts> {
        let path = self.scratch("stats.json");
        self.check(
            &[&[format!("--stats={}", path.display()).as_str()], options].concat(),
            expected,
        )?;
        let json = std::fs::read(&path)?;
        std::fs::remove_file(path)?;
        Ok(Counts(serde_json::from_slice(&json)?))
    }
}

struct Measurement {
    program: Program,
    stock: Counts,
    no_passes: Counts,
    all_passes: Counts,
    /// With each pass left out.
    without: Vec<Counts>,
    /// Each remark's code, with a line of Lua whose allocation it keeps in some unit.
    remarks: BTreeSet<(String, String)>,
}

/// The passes of the default pipeline, each once. Those for calls have nothing to do in Lua's units.
fn passes() -> Vec<&'static str> {
    let mut names = Vec::new();
    for name in Pipeline::default().passes().map(|pass| pass.name()) {
        if !names.contains(&name)
            && !["inline", "prune_calls", "split_calls", "insert_counts"].contains(&name)
        {
            names.push(name);
        }
    }
    names
}

fn measure(program: Program) -> Outcome<Measurement> {
    eprintln!("{}", program.name);
    let expected = program.output(&["--jit=off"])?;
    let stock = program.count(&["--jit=off"], &expected)?;
    for variant in ["--verify", "--passes=none", "--fail-guard-every=997"] {
        program.check(&["--jit=interp", HOT, variant], &expected)?;
    }
    program.check(&[HOT, "--fail-guard-every=997"], &expected)?;
    let count = |option: String| program.count(&[HOT, &option], &expected);
    let dump = program.scratch("dump");
    let all_passes = count(format!("--dump={}", dump.display()))?;
    let remarks = kept_allocations(&dump)?;
    std::fs::remove_dir_all(dump)?;
    let no_passes = count("--passes=none".into())?;
    let without = passes()
        .into_iter()
        .map(|pass| count(format!("--passes={}", Pipeline::default().without(pass))));
    let without = without.collect::<Outcome<_>>()?;
    Ok(Measurement { program, stock, no_passes, all_passes, without, remarks })
}

fn kept_allocations(dump: &Path) -> Outcome<BTreeSet<(String, String)>> {
    let mut sites = BTreeSet::new();
    for entry in std::fs::read_dir(dump)? {
        let path = entry?.path();
        if !path.to_string_lossy().ends_with(".remarks.txt") {
            continue;
        }
        let text = std::fs::read_to_string(path)?;
        for (site, rest) in
            text.lines().filter_map(|line| line.split_once(": scalar_replace: missed "))
        {
            sites.insert((rest.split(':').next().unwrap_or(rest).to_owned(), site.to_owned()));
        }
    }
    Ok(sites)
}

fn percent(ratio: f64) -> String {
    match ratio * 100.0 {
        small @ ..9.95 => format!("{small:.1}%"),
        large => format!("{large:.0}%"),
    }
}

/// One is added to both, so that a count of zero does not decide a geometric mean.
fn ratio(part: &Counts, whole: &Counts, name: &str) -> f64 {
    (part.get(name) + 1.0) / (whole.get(name) + 1.0)
}

fn table(columns: &[&str], rows: impl IntoIterator<Item = (String, Vec<f64>)>) -> String {
    let mut text =
        format!("| {} |\n|---|{}\n", columns.join(" | "), "--:|".repeat(columns.len() - 1));
    for (name, cells) in rows {
        _ = writeln!(
            text,
            "| {name} | {} |",
            Vec::from_iter(cells.into_iter().map(percent)).join(" | ")
        );
    }
    text
}

/// The geometric mean of each column, over the programs.
fn means(all: &[Measurement], row: impl Fn(&Measurement) -> Vec<f64>) -> Vec<f64> {
    let rows = Vec::from_iter(all.iter().map(row));
    let column = |at: usize| Vec::from_iter(rows.iter().map(|row| row[at]));
    (0..rows.first().map_or(0, Vec::len)).map(|at| geometric_mean(&column(at))).collect()
}

fn summary(all: &[Measurement]) -> String {
    let row = |Measurement { stock, no_passes, all_passes: ours, .. }: &Measurement| {
        let compiled = ours.get("compiled_bytecodes");
        vec![
            compiled / (compiled + ours.get("interpreted_bytecodes")),
            ratio(ours, stock, "allocated_bytes"),
            ratio(ours, stock, "allocations"),
            ratio(ours, no_passes, "slot_stores"),
            ratio(ours, no_passes, "guards"),
        ]
    };
    let rows = all.iter().map(|it| (it.program.name.to_owned(), row(it)));
    let columns = ["Program", "bytecodes compiled", "bytes", "objects", "slot stores", "guards"];
    table(&columns, rows.chain([("**geometric mean**".to_owned(), means(all, row))]))
}

/// A row for each pass whose absence moves a mean by a twentieth or more.
fn by_pass(all: &[Measurement]) -> String {
    let rows = passes().into_iter().enumerate().map(|(position, pass)| {
        let row = |it: &Measurement| {
            let (off, on) = (&it.without[position], &it.all_passes);
            let exits = (off.failed_guards() + 1.0) / (on.failed_guards() + 1.0);
            ["allocations", "slot_stores", "guards"]
                .map(|name| ratio(off, on, name))
                .into_iter()
                .chain([exits])
                .collect()
        };
        (format!("`{pass}`"), means(all, row))
    });
    let matters = |row: &(String, Vec<f64>)| row.1.iter().any(|ratio| (ratio - 1.0).abs() >= 0.05);
    table(&["Without", "objects", "slot stores", "guards", "failed guards"], rows.filter(matters))
}

/// How many lines of Lua each remark keeps an allocation of, commonest first.
fn reasons(all: &[Measurement]) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    all.iter()
        .flat_map(|it| &it.remarks)
        .for_each(|(code, _)| *counts.entry(code).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|count| std::cmp::Reverse(count.1));
    Vec::from_iter(counts.iter().map(|(code, count)| format!("`{code}` {count}"))).join(", ")
        + ".\n"
}

fn tables(all: &[Measurement]) -> [(&'static str, String); 3] {
    [("summary", summary(all)), ("reasons", reasons(all)), ("passes", by_pass(all))]
}

fn run_suite(directory: &Path) -> Outcome<()> {
    let arguments = ["--hot=1", "-e", "_U = true", "all.lua"].map(String::from).into();
    let suite = Program { name: "Lua's suite", directory: directory.to_owned(), arguments };
    for tier in ["--jit=interp", "--jit=native"] {
        for variant in ["--verify", "--passes=none", "--fail-guard-every=97"] {
            if !String::from_utf8_lossy(&suite.output(&[tier, variant])?).contains("final OK") {
                return Err(format!("Lua's suite stopped early with {tier} {variant}").into());
            }
            eprintln!("Lua's suite passes with {tier} {variant}");
        }
    }
    Ok(())
}

fn run(options: &Options) -> Outcome<()> {
    options.suite.as_deref().map_or(Ok(()), run_suite)?;
    let mut waiting = programs(options).into_iter().peekable();
    let mut all = Vec::new();
    while waiting.peek().is_some() {
        let batch = waiting.by_ref().take(PROGRAMS_AT_ONCE);
        let threads: Vec<_> =
            batch.map(|program| std::thread::spawn(|| measure(program))).collect();
        for thread in threads {
            all.push(thread.join().map_err(|_| "a measurement panicked")??);
        }
    }
    let Some(path) = &options.write else {
        tables(&all).iter().for_each(|(name, table)| println!("{name}\n\n{table}"));
        return Ok(());
    };
    let mut page = std::fs::read_to_string(path)?;
    for (name, table) in tables(&all) {
        let marker = format!("<!-- {name} -->\n");
        let start =
            page.find(&marker).ok_or(format!("{} lacks {marker}", path.display()))? + marker.len();
        let length = page[start..].find("<!-- end -->").ok_or("a marker lacks its <!-- end -->")?;
        page.replace_range(start..start + length, &table);
    }
    Ok(std::fs::write(path, page)?)
}

fn main() -> ExitCode {
    let options = Options::parse();
    match if options.common.bench { run(&options) } else { Ok(()) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
