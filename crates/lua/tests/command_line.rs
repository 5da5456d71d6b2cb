//! The command line behaves as that of `lua`, and the JIT's options do what they say.

mod support;

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use support::{command, output, output_and_stats, scratch, succeed, text};

const LOOP: &str = "local sum = 0 for i = 1, 5000 do sum = sum + i end print(sum)";

fn script(contents: &str) -> String {
    let path = scratch("script.lua");
    std::fs::write(&path, contents).unwrap();
    path.display().to_string()
}

fn failure(args: &[&str]) -> (Option<i32>, String) {
    let output = command(args).output().unwrap();
    (output.status.code(), text(&output.stderr))
}

#[test]
fn options_after_the_script_are_its_arguments() {
    let path = script("print(arg[-1], #arg, ...)");
    let printed = output(&["--hot=9", &path, "--hot", "-e", "--", "x"]);
    assert_eq!(printed, "--hot=9\t4\t--hot\t-e\t--\tx\n");
}

#[test]
fn code_and_modules_run_in_order() {
    let printed = output(&["-e", "print(m)", "-l", "m=math", "-e", "print(m.floor(2.5))"]);
    assert_eq!(printed, "nil\n2\n");
}

#[test]
fn the_environment_is_read_unless_ignored() {
    let run = |args: &[&str]| {
        let mut command = command(args);
        command.env("LUA_PATH", "here/?.lua").env("LUA_INIT", "greeting = 'hi'");
        text(
            &command
                .args(["-e", "print(greeting, package.path == 'here/?.lua')"])
                .output()
                .unwrap()
                .stdout,
        )
    };
    assert_eq!(run(&[]), "hi\ttrue\n");
    assert_eq!(run(&["-E"]), "nil\tfalse\n");
}

#[test]
fn a_dash_is_standard_input() {
    let mut child =
        command(&["-", "a"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"print(...)").unwrap();
    assert_eq!(text(&child.wait_with_output().unwrap().stdout), "a\n");
}

#[test]
fn an_error_has_a_traceback_and_status_one() {
    let (status, message) = failure(&["-e", "error('boom')"]);
    assert_eq!(status, Some(1));
    assert!(
        message.contains("unheap-lua: (command line):1: boom\nstack traceback:\n"),
        "{message}"
    );
    assert!(failure(&["-e", "error({})"]).1.contains("(error object is a table value)"));
    assert!(failure(&["missing.lua"]).1.contains("cannot open missing.lua"));
    assert_eq!(failure(&["-e", "os.exit(7)"]).0, Some(7));
}

#[test]
fn bad_options_are_named() {
    let blocked = format!("{}/inside", script(""));
    for (option, cause) in [
        ("--passes=nonsense", "nonsense"),
        ("--hot=0", "--hot"),
        ("--fail-guard-every=0", "--fail-guard-every"),
        ("--jit=fast", "fast"),
        ("-i", "-i"),
        (&format!("--stats={blocked}"), "cannot write"),
        (&format!("--dump={blocked}"), "cannot write"),
    ] {
        let (status, message) = failure(&[option, "-e", "print(1)"]);
        assert!(status == Some(1) && message.contains(cause), "{option}: {message}");
    }
}

#[test]
fn a_repeated_option_takes_its_last_value() {
    let (printed, stats) = output_and_stats(&["-E", "-E", "--jit=native", "--jit=off", "-e", LOOP]);
    assert_eq!((printed.as_str(), stats.get("compilations")), ("12502500\n", 0));
}

#[test]
fn the_statistics_have_every_documented_key() {
    let pages = [include_str!("../../../docs/lua.md"), include_str!("../../../docs/jit.md")];
    let documented = pages.into_iter().flat_map(|page| {
        let table = page.split("| Count | Meaning |").nth(1).unwrap().split("\n\n").next().unwrap();
        table.split('`').skip(1).step_by(2)
    });
    let (_, stats) = output_and_stats(&["-e", ""]);
    assert_eq!(documented.collect::<BTreeSet<_>>(), stats.keys().collect());
}

#[test]
fn every_bytecode_is_counted_once_even_if_the_script_exits() {
    let code = format!("{LOOP} os.exit(0)");
    let (_, stock) = output_and_stats(&["--jit=off", "-e", &code]);
    assert_eq!(stock.get("compiled_bytecodes"), 0);
    for option in ["--verify", "--fail-guard-every=7"] {
        let (printed, stats) = output_and_stats(&["--hot=50", option, "-e", &code]);
        assert_eq!(printed, "12502500\n");
        assert!(stats.compiled_share() > 0.5);
        let total = stats.get("compiled_bytecodes") + stats.get("interpreted_bytecodes");
        assert!(total.abs_diff(stock.get("interpreted_bytecodes")) < total / 100, "{stats:?}");
        assert_eq!(stats.get("exits/forced") > 0, option.contains("fail"));
    }
}

#[test]
fn dumps_are_valid_ir_files() {
    let directory = scratch("dump");
    output(&["--hot=1000", &format!("--dump={}", directory.display()), "-e", LOOP]);
    for stage in ["before", "after"] {
        let path = directory.join(format!("0001--command-line--1.{stage}.uir"));
        let module = unheap::text::parse(&std::fs::read_to_string(path).unwrap()).unwrap();
        unheap::ir::verify_module(&module).unwrap();
    }
}

#[test]
fn the_order_of_pairs_varies_unless_it_is_seeded() {
    let run = |options: &[&str]| {
        let mut plain = Command::new(env!("CARGO_BIN_EXE_unheap-lua"));
        succeed(plain.args(options).args(["-e", "for name in pairs(_G) do print(name) end"]))
    };
    assert_ne!(run(&[]), run(&[]));
    assert_eq!(run(&["--seed=7"]), run(&["--seed=7"]));
}

#[test]
fn a_c_module_is_looked_for_in_loadall() {
    assert!(output(&["-e", "print(package.cpath)"]).ends_with("/5.4/loadall.so;./?.so\n"));
}

#[test]
fn luas_notice_is_in_the_package_and_in_the_version() {
    let header = std::fs::read_to_string(concat!(env!("LUA_HEADERS"), "/lua.h")).unwrap();
    let notice = include_str!("../LICENSE-LUA");
    assert!(notice.starts_with("Copyright") && notice.lines().all(|line| header.contains(line)));
    assert!(output(&["--version"]).contains(notice));
    assert!(output(&["-V"]).ends_with(&output(&["-v"])));
}
