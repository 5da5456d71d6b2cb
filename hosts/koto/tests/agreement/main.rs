//! Every way of running a script must do what `--jit=off` does.

mod generator;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use generator::Generator;

const BINARY: &str = env!("CARGO_BIN_EXE_unheap-koto");
const MODES: [&[&str]; 5] = [
    &["--hot", "1"],
    &["--hot", "3", "--fail-guard-every", "37"],
    &["--hot", "2", "--passes", "none"],
    &["--hot", "1", "--passes", "none", "--fail-guard-every", "5"],
    &[],
];

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("koto-{name}"))
}

fn scripts(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut scripts: Vec<_> =
        entries.filter(|it| it.extension() == Some("koto".as_ref())).collect();
    scripts.sort();
    assert!(!scripts.is_empty());
    scripts
}

/// Our own scripts, and those in any directories that `UNHEAP_KOTO_SCRIPTS` lists.
fn all_scripts() -> Vec<PathBuf> {
    let others = env::var_os("UNHEAP_KOTO_SCRIPTS");
    let others = others.iter().flat_map(env::split_paths);
    others.chain(["tests/programs".into()]).flat_map(scripts).collect()
}

fn run(script: &Path, options: &[&str], arguments: &[&str]) -> Output {
    Command::new(BINARY).args(options).arg(script).args(arguments).output().unwrap()
}

/// Gives what the interpreter did.
fn agree(script: &Path, modes: &[&[&str]]) -> Output {
    let expected = run(script, &["--jit=off"], &[]);
    for mode in modes {
        let found = run(script, &[mode, &["--verify"][..]].concat(), &[]);
        let [expected_text, found_text] = [&expected, &found]
            .map(|it| String::from_utf8_lossy(&[&it.stdout[..], &it.stderr].concat()).into_owned());
        let difference = expected_text.lines().zip(found_text.lines()).find(|it| it.0 != it.1);
        assert!(
            found == expected,
            "{mode:?} {}: {}, {difference:?}",
            script.display(),
            found.status
        );
    }
    expected
}

/// The counts of a run, by key.
fn counts(script: &Path, options: &[&str], arguments: &[&str]) -> impl Fn(&str) -> u64 + use<> {
    let file = scratch(&format!("{}.json", script.file_name().unwrap().display()));
    let output = run(script, &[options, &["--stats", file.to_str().unwrap()]].concat(), arguments);
    assert!(output.status.success(), "{}: {output:?}", script.display());
    let json = fs::read_to_string(file).unwrap();
    move |key| {
        let (_, rest) = json.split_once(&format!("\"{key}\": ")).unwrap();
        rest[..rest.find([',', '\n']).unwrap()].parse().unwrap()
    }
}

#[test]
fn scripts_agree() {
    for script in all_scripts() {
        let expected = agree(&script, &MODES);
        let is_to_fail = script.ends_with("uncaught.koto");
        assert_eq!(expected.status.code(), Some(is_to_fail.into()), "{expected:?}");
    }
}

#[test]
fn generated_programs_agree() {
    let setting = |name, default| env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, count) = (setting("UNHEAP_KOTO_SEED", 0), setting("UNHEAP_KOTO_PROGRAMS", 6));
    for seed in first..first + count {
        let script = scratch(&format!("seed-{seed}.koto"));
        fs::write(&script, Generator::program(seed)).unwrap();
        let expected = agree(&script, &[MODES[0], MODES[1 + seed as usize % 3]]);
        assert!(expected.status.success(), "{}: {expected:?}", script.display());
        fs::remove_file(script).unwrap();
    }
}

#[test]
fn compiled_kernels_neither_allocate_nor_step() {
    for script in scripts("benches/kernels") {
        let allocations = |passes, trips| {
            let options = ["--hot", "20", "--verify", "--passes", passes];
            let counts = counts(&script, &options, &[trips]);
            assert_eq!(counts("speculation") + counts("unseen_path"), 0, "{script:?}");
            counts("compiled_allocations") + counts("steps")
        };
        assert_eq!(allocations("default", "2000"), allocations("default", "1000"), "{script:?}");
        assert!(allocations("none", "2000") > allocations("none", "1000") + 200, "{script:?}");
    }
}

#[test]
fn options_reach_the_jit() {
    let script = Path::new("tests/programs/numbers.koto");
    assert_eq!(counts(script, &["--jit=off"], &[])("compilations"), 0);
    assert!(counts(script, &["--hot", "1", "--fail-guard-every", "9"], &[])("forced") > 10);
    let missing = run(Path::new("missing.koto"), &[], &[]);
    assert_eq!(missing.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&missing.stderr).contains("cannot read missing.koto"));
}

/// A function that calls itself is a cycle, which Koto itself leaks.
#[test]
fn valgrind_finds_no_new_leak() {
    if Command::new("valgrind").arg("--version").output().is_err() {
        return assert!(env::var_os("UNHEAP_REQUIRE_TOOLS").is_none(), "valgrind is missing");
    }
    let is_wide = env::var_os("UNHEAP_KOTO_SCRIPTS").is_some();
    for script in if is_wide { all_scripts() } else { vec!["tests/programs/owners.koto".into()] } {
        let lost = |options: &[&str]| {
            let mut valgrind = Command::new("valgrind");
            // Optimized Rust branches on padding, to no effect.
            valgrind.arg("--undef-value-errors=no");
            let report = valgrind.arg(BINARY).args(options).arg(&script).output().unwrap().stderr;
            let report = String::from_utf8(report).unwrap();
            assert!(report.contains("ERROR SUMMARY: 0 errors"), "{script:?}: {report}");
            let (_, in_use) = report.split_once("in use at exit: ").unwrap();
            let (_, blocks) = in_use.lines().next().unwrap().split_once(" in ").unwrap();
            blocks.to_owned()
        };
        let expected = lost(&["--jit=off"]);
        assert_eq!([lost(MODES[1]), lost(MODES[2])], [&expected[..]; 2], "{script:?}");
    }
}
