//! What the manual shows of the command is true.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::{EXAMPLE, has, succeeds};

/// Stands for a fault that one decision brings about: once `make` is inlined, its assertion fails.
const BUG: &str = "unheap 1
;; only: @f
layout Box
host keep(ref)
func @f() {
  %kept = new Box
  %unused = call @make(%kept)
  return
}
func @make(%kept: ref) -> ref<Box> {
  host keep(%kept)
  assert_virtual %kept
  %made = new Box
  return %made
}
";

/// Each code block of a page, as its language and its text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

#[test]
fn every_command_line_of_the_manual_runs() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    fs::create_dir(path("examples")).unwrap();
    for copy in ["examples/particles.uir", "FILE"] {
        fs::copy(EXAMPLE, path(copy)).unwrap();
    }
    fs::write(path("bug.uir"), BUG).unwrap();
    fs::write(path("crashes-my-back-end.sh"), "#!/bin/sh\ngrep -q 'host keep(%' \"$1\"").unwrap();
    fs::set_permissions(path("crashes-my-back-end.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let has_graphviz = std::env::var_os("UNHEAP_REQUIRE_TOOLS").is_some()
        || Command::new("dot").arg("-V").output().is_ok();

    let docs = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")).unwrap();
    let pages = docs.map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|ending| ending == "md"));
    let pages = Vec::from_iter(pages.map(|page| fs::read_to_string(page).unwrap()));
    let scripts = pages.iter().flat_map(|page| blocks(page)).filter(|block| block.0 == "sh");
    let lines = scripts.flat_map(|block| block.1.lines());
    let lines = Vec::from_iter(lines.filter(|line| line.starts_with("unheap ")));
    assert!(lines.len() > 5);
    for line in lines.into_iter().filter(|line| has_graphviz || !line.contains("| dot ")) {
        let script = format!("set -o pipefail; unheap() {{ \"$0\" \"$@\"; }}; {line}");
        let mut shell = Command::new("bash");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_unheap")]).current_dir(&directory);
        let output = shell.output().unwrap();
        let expected = i32::from(line.starts_with("unheap check bug.uir"));
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(expected), "{line}\n{complaint}");
    }
}

#[test]
fn the_design_page_shows_the_real_plan_and_result() {
    let page = include_str!("../../../../docs/object-engine.md");
    let [input, plan, result] = Vec::from_iter(blocks(page).map(|block| block.1))[..] else {
        panic!("it has three blocks")
    };
    has(
        &succeeds(&["opt", "-", "--passes", "scalar_replace", "--plan"], input).stdout,
        &["; scalar_replace\n", plan],
    );
    has(&succeeds(&["opt", "-", "--passes", "scalar_replace"], input).stdout, &[result]);
    has(
        &succeeds(&["opt", "-", "--passes", "dce", "--plan"], input).stdout,
        &["No pass made a plan"],
    );
}
