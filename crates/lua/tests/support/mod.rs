//! Runs the `unheap-lua` binary.
#![allow(dead_code, reason = "each test crate uses a part")]

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

pub(crate) const TIERS: [&str; 2] = ["--jit=interp", "--jit=native"];

/// `UNHEAP_LUA_WRAPPER` may give a command to run it under, such as valgrind.
pub(crate) fn command(args: &[&str]) -> Command {
    let wrapper = std::env::var("UNHEAP_LUA_WRAPPER").unwrap_or_default();
    let words: Vec<_> =
        wrapper.split_whitespace().chain([env!("CARGO_BIN_EXE_unheap-lua")]).collect();
    let mut command = Command::new(words[0]);
    // Programs print the order of `pairs`, which must be the same in the runs that are compared.
    command.args(&words[1..]).arg("--seed=1");
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")).args(args);
    for variable in ["LUA_INIT", "LUA_PATH", "LUA_CPATH"] {
        command.env_remove(variable).env_remove(format!("{variable}_5_4"));
    }
    command
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A path that nothing else uses.
pub(crate) fn scratch(name: &str) -> PathBuf {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let unique = format!("{}-{}-{name}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(unique)
}

/// What a script that succeeds prints.
pub(crate) fn output(args: &[&str]) -> String {
    succeed(&mut command(args))
}

/// What any command that succeeds prints.
pub(crate) fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().expect("the binary starts");
    assert!(status.success(), "{command:?} ended with {status}:\n{}", text(&stderr));
    text(&stdout)
}

/// The same, with its statistics.
pub(crate) fn output_and_stats(args: &[&str]) -> (String, Stats) {
    let path = scratch("stats.json");
    let printed = output(&[&[format!("--stats={}", path.display()).as_str()], args].concat());
    let json = std::fs::read_to_string(&path).expect("the statistics were written");
    std::fs::remove_file(path).expect("the file exists");
    (printed, Stats(serde_json::from_str(&json).expect("the statistics are JSON")))
}

#[derive(Debug)]
pub(crate) struct Stats(Value);

impl Stats {
    /// A count by its path, such as `guards` or `exits/forced`.
    pub(crate) fn get(&self, path: &str) -> u64 {
        let count = self.0.pointer(&format!("/{path}")).and_then(Value::as_u64);
        count.unwrap_or_else(|| panic!("no count `{path}` in {}", self.0))
    }

    /// With those of the exits.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        let objects = [&self.0, &self.0["exits"]].into_iter().filter_map(Value::as_object);
        objects.flat_map(|object| object.keys().map(String::as_str))
    }

    pub(crate) fn compiled_share(&self) -> f64 {
        let compiled = self.get("compiled_bytecodes");
        compiled as f64 / (compiled + self.get("interpreted_bytecodes")) as f64
    }
}

/// Checks that a script prints what it does without the JIT, in both tiers: with all passes, with
/// guards forced to fail, and with no passes. Compiled code must run at least this share of it.
/// Gives the counts of machine code without passes.
pub(crate) fn assert_same_as_stock(options: &[&str], script: &[&str], least_share: f64) -> Stats {
    let stock = || output(&[&["--jit=off"], script].concat());
    let expected = stock();
    assert!(!expected.is_empty());
    assert_eq!(stock(), expected, "two runs of {script:?} without the JIT differ");
    let [_, native] = TIERS.map(|tier| {
        let args = |variant: &[&'static str]| [&[tier], variant, options, script].concat();
        for args in [args(&[]), args(&["--fail-guard-every=23"])] {
            assert_eq!(output(&args), expected, "{args:?}");
        }
        let args = args(&["--passes=none"]);
        let (printed, stats) = output_and_stats(&args);
        assert_eq!(printed, expected, "{args:?}");
        assert_eq!(stats.get("failed_compilations"), 0);
        assert!(stats.compiled_share() >= least_share, "{args:?}: {stats:?}");
        stats
    });
    native
}

/// Whether a Debian package's file is there. With `UNHEAP_REQUIRE_TOOLS` set, it must be.
pub(crate) fn is_installed(package: &str, file: &str) -> bool {
    let exists = Path::new(file).exists();
    assert!(exists || std::env::var_os("UNHEAP_REQUIRE_TOOLS").is_none(), "install {package}");
    if !exists {
        eprintln!("skipped: {package} is not installed");
    }
    exists
}
