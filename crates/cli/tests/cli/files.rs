//! The files that the command writes. Each test is a shell session in a directory with `in.uir`.

use std::fs;
use std::process::Command;

use super::{SMALL, has, succeeds};

struct Session(tempfile::TempDir);

impl Session {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("in.uir"), SMALL).unwrap();
        Self(directory)
    }

    /// Gives standard output if the script succeeds, and otherwise standard error.
    fn run(&self, script: &str) -> Result<String, String> {
        let mut shell = Command::new("sh");
        shell.arg("-ec").arg(format!("unheap() {{ \"$UNHEAP\" \"$@\"; }}\n{script}"));
        let output =
            shell.env("UNHEAP", env!("CARGO_BIN_EXE_unheap")).current_dir(&self.0).output();
        let output = output.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

fn result() -> String {
    succeeds(&["opt", "-"], SMALL).stdout
}

#[test]
fn a_failed_write_leaves_the_file_as_it_was() {
    for command in [
        "opt in.uir -o in.uir",
        "opt in.uir --html kept",
        "opt in.uir --dot kept",
        "opt in.uir --json kept",
        "reduce in.uir -o in.uir -- true",
    ] {
        let session = Session::new();
        let script = format!("echo old >kept; trap '' XFSZ; ulimit -f 0; unheap {command}");
        has(&session.run(&script).unwrap_err(), &["cannot write", "too large"]);
        assert_eq!([session.read("in.uir"), session.read("kept")], [SMALL, "old\n"]);
        assert_eq!(session.run("ls -A").unwrap(), "in.uir\nkept\n");
    }
}

#[test]
fn the_result_may_replace_the_input() {
    let session = Session::new();
    session.run("unheap opt in.uir -o ./in.uir").unwrap();
    assert_eq!(session.read("in.uir"), result());
}

#[test]
fn a_clash_is_refused_however_it_is_spelled_and_nothing_is_written() {
    let session = Session::new();
    let setup = "mkdir sub; ln -s in.uir soft; ln in.uir hard; ln -s new dangling; ln -s . here
        echo old >kept; ln kept twin";
    session.run(setup).unwrap();
    let before = session.run("ls -A").unwrap();
    for (flags, names) in [
        ("in.uir --html in.uir", ["the input", "--html"]),
        ("in.uir --dot sub/../in.uir", ["the input", "--dot"]),
        ("in.uir --json soft", ["the input", "--json"]),
        ("soft --json hard", ["the input", "--json"]),
        ("- --html in.uir <in.uir", ["the input", "--html"]),
        ("in.uir --explain -o in.uir", ["the input", "--explain"]),
        ("in.uir -o new --html ./new", ["-o", "--html"]),
        ("in.uir --dot dangling --json here/new", ["--dot", "--json"]),
        ("in.uir -o kept --json twin", ["-o", "--json"]),
        ("in.uir --json kept >>kept", ["standard output", "--json"]),
        ("in.uir --dot /dev/stdout --json -", ["--dot", "--json"]),
    ] {
        has(&session.run(&format!("unheap opt {flags}")).expect_err(flags), &names);
        assert_eq!([session.read("in.uir"), session.read("kept")], [SMALL, "old\n"]);
        assert_eq!(session.run("ls -A").unwrap(), before);
    }
}

#[test]
fn devices_pipes_and_descriptors_are_written_and_not_replaced() {
    let (session, result) = (Session::new(), result());
    for (script, expected) in [
        ("unheap opt in.uir -o /dev/null --json /dev/null; test -c /dev/null", ""),
        ("unheap opt in.uir -o /dev/stdout", "RESULT"),
        ("{ echo a; unheap opt in.uir -o /dev/stdout; echo b; } >log; cat log", "a\nRESULTb\n"),
        ("echo a >log; unheap opt in.uir -o /dev/fd/3 3>>log; cat log", "a\nRESULT"),
        ("mkfifo pipe; cat pipe & unheap opt in.uir -o pipe; wait; test -p pipe", "RESULT"),
    ] {
        assert_eq!(session.run(script), Ok(expected.replace("RESULT", &result)), "{script}");
    }
}

#[test]
fn links_and_permissions_stay() {
    let session = Session::new();
    let script = "umask 027; mkdir sub; echo old >sub/kept; chmod 604 sub/kept
        ln -s kept sub/link; ln -s sub/made dangling
        unheap opt in.uir -o sub/link; unheap opt in.uir -o dangling
        test -L sub/link; test -L dangling; ls -l sub/kept sub/made";
    has(&session.run(script).unwrap(), &["-rw----r--", "-rw-r-----"]);
    assert_eq!([session.read("sub/kept"), session.read("sub/made")], [result(), result()]);
    has(&session.run("ln -s loop loop; unheap opt in.uir -o loop").unwrap_err(), &["links"]);
}
