//! The `unheap` command, as a user runs it.

#[cfg(unix)]
mod files;
#[cfg(unix)]
mod manual;

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;
use unheap::ir::Editor;
use unheap::passes::{Context, Optimizer, Options, Pass, Pipeline};
use unheap::text;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/particles.uir");

const SMALL: &str = "unheap 1
layout Box { value: i64 }
host keep(ref)
func @f(%x: i64) -> i64 {
  %gone = new Box
  store Box.value %gone, %x
  %kept = new Box origin 5
  host keep(%kept)
  %y = load Box.value %gone
  return %y
}
";

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

fn unheap(arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unheap"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that refuses its arguments reads nothing.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().unwrap(), stdout, stderr }
}

#[track_caller]
fn succeeds(arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let outcome = unheap(arguments, input);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    outcome
}

#[track_caller]
fn fails(arguments: &[&str], input: impl AsRef<[u8]>, parts: &[&str]) {
    let outcome = unheap(arguments, input);
    assert_eq!(outcome.status, 1, "{}{}", outcome.stdout, outcome.stderr);
    has(&outcome.stderr, parts);
}

/// The parts must come in this order.
#[track_caller]
fn has(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| match rest.split_once(part) {
        Some((_, after)) => after,
        None => panic!("`{part}` is missing, or out of order, in\n{text}"),
    });
}

#[test]
fn explain_shows_before_after_and_why() {
    let told = succeeds(&["opt", EXAMPLE, "--explain"], "").stdout;
    let counts = ["allocations 5, slot_stores 5", "allocations 0, slot_stores 0"];
    has(
        &told,
        &[
            "== Before ==",
            "%q = new Vec",
            "== After ==",
            "== Why ==",
            "[scalar_replace/",
            counts[0],
            counts[1],
        ],
    );
}

#[test]
fn opt_prints_a_file_that_it_reads_back() {
    let outcome =
        succeeds(&["opt", "-", "--passes", "scalar_replace,dce", "--remarks", "--stats"], SMALL);
    assert_eq!(outcome.stdout.matches("new Box").count(), 1);
    has(&outcome.stdout, &["unheap 1", "return %x"]);
    has(
        &outcome.stderr,
        &[
            "<stdin>:5:3: done:",
            "line 5: %gone = new Box",
            "decisions",
            "\nscalar_replace ",
            "\ndce ",
        ],
    );
    has(&outcome.stderr, &["<stdin>:7:3: missed:", "because of line 8: host keep(%kept)"]);
    assert_eq!(succeeds(&["opt", "-", "--passes", "none"], &outcome.stdout).stdout, outcome.stdout);
}

#[test]
fn passes_come_from_the_flag_then_the_file_then_the_default() {
    let allocations = |arguments: &[&str], header: &str| {
        succeeds(arguments, format!("{header}\n{SMALL}")).stdout.matches("new Box").count()
    };
    assert_eq!(allocations(&["opt", "-"], ";; a plain comment: no directive"), 1);
    assert_eq!(allocations(&["opt", "-"], ";; passes: none"), 2);
    assert_eq!(allocations(&["opt", "-", "--passes", "default"], ";; passes: none"), 1);
    assert_eq!(allocations(&["opt", "-", "--fuel", "0"], ""), 2);
    fails(
        &["opt", "-", "--passes", "dce,sroa"],
        SMALL,
        &["no pass named `sroa`", "scalar_replace"],
    );
}

#[test]
fn passes_lists_each_with_what_it_does() {
    let listed = succeeds(&["passes"], "").stdout;
    for name in [
        "escape",
        "scalar_replace",
        "materialize",
        "putstack_sink",
        "guard_relax",
        "simplify",
        "dce",
        "default",
    ] {
        assert!(
            listed.lines().any(|line| line.trim().starts_with(name) && line.len() > 30),
            "{name}"
        );
    }
}

#[test]
fn reports_go_to_files_or_to_standard_output() {
    let directory = tempfile::tempdir().unwrap();
    let [result, html, dot] = ["out.uir", "page.html", "graph.dot"]
        .map(|name| directory.path().join(name).display().to_string());
    let arguments = [
        "opt",
        "-",
        "--passes",
        "scalar_replace",
        "-o",
        &result,
        "--html",
        &html,
        "--dot",
        &dot,
        "--json",
        "-",
    ];
    let json: Value = serde_json::from_str(&succeeds(&arguments, SMALL).stdout).unwrap();
    for (path, start) in
        [(&result, "unheap 1"), (&html, "<!doctype html>"), (&dot, "digraph \"f\"")]
    {
        assert!(fs::read_to_string(path).unwrap().starts_with(start));
    }
    let pass = &json["functions"][0]["passes"][0];
    assert_eq!(
        (&pass["name"], &pass["instructions_before"]),
        (&"scalar_replace".into(), &6.into())
    );
    let missed = pass["remarks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|remark| remark["outcome"] == "missed")
        .unwrap();
    assert_eq!((&missed["subject"]["line"], &missed["subject"]["origin"]), (&7.into(), &5.into()));
    assert_eq!(missed["path"].as_array().unwrap().last().unwrap()["text"], "host keep(%kept)");

    fails(
        &["opt", "-", "--json", "-", "--dot", "-"],
        SMALL,
        &["--dot and --json", "standard output"],
    );
    fails(&["opt", "-", "-o", &format!("{result}/below")], SMALL, &["cannot write"]);
}

#[test]
fn bad_input_gets_file_line_column_source_and_cause() {
    let cause = "error: layout `Box` has no field `größe`";
    let source = SMALL.replace("load Box.value", "load Box.größe");
    for command in ["opt", "run", "check", "reduce", "bisect"] {
        fails(
            &[command, "-"],
            &source,
            &[cause, "<stdin>:9:17", "9 |   %y = load Box.größe %gone", "^^^^^"],
        );
    }
    let undefined = SMALL.replace("%gone, %x", "%gone, %y");
    fails(&["opt", "-"], undefined, &["not defined on every path", "<stdin>:6:26"]);
    fails(&["opt", "-"], "", &["the version line", "<stdin>"]);
    fails(&["opt", "-"], "\u{feff}unheap 7\r\n", &["version 7", "<stdin>:1:8"]);
    fails(&["opt", "-"], "unheap 1\r\ntag\r\n", &["the tag's name", "<stdin>:2:4"]);
    fails(&["opt", "missing.uir"], "", &["cannot read missing.uir"]);
    let asserting = SMALL.replace("  %y =", "  assert_virtual %kept\n  %y =");
    fails(
        &["opt", "-"],
        asserting,
        &["pass `scalar_replace` failed", "<stdin>:9:3", "assert_virtual %kept"],
    );
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let expected = succeeds(&["opt", "-"], SMALL).stdout;
    let saved = format!(
        "\u{feff}; größe\r\n{}",
        SMALL.replace("  ", "\t").replace('\n', "\r\n").trim_end()
    );
    assert_eq!(succeeds(&["opt", "-"], saved).stdout, expected);
    assert_eq!(
        succeeds(&["opt", "-"], format!("; a note\r{}", SMALL.replace('\n', "\r"))).stdout,
        expected
    );
    fails(&["opt", "-"], "unheap 1\rtag a\rtag a\rtag b", &["<stdin>:3:5", "3 | tag a\n"]);
    // Names with combining marks, as some systems save every accent.
    let marked = SMALL.replace("%x", "%cafe\u{301}").replace("Box", "डिब्बा");
    has(&succeeds(&["opt", "-"], marked).stdout, &["new डिब्बा", "return %cafe\u{301}"]);
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for other in [
        utf16(SMALL),
        utf16(&format!("\u{feff}{SMALL}")),
        [b"; gr\xf6\xdfe\n", SMALL.as_bytes()].concat(),
    ] {
        fails(&["opt", "-"], other, &["UTF-8"]);
    }
}

#[test]
fn run_counts_retains_releases_and_allocated_boxes() {
    let counted = "unheap 1\ntag big: i64 allocated\nlayout Node counted\n\
        func @f(%x: i64) -> any counted {\n%n = new Node\nretain %n\nrelease %n\nrelease %n\n\
        %b = box big %x\nreturn %b\n}";
    let stats = succeeds(&["run", "-", "1", "--stats"], counted).stderr;
    has(&stats, &["allocations 2", "retains 1", "releases 2"]);
}

#[test]
fn run_prints_effects_results_and_exits() {
    has(&succeeds(&["run", "-", "-7"], SMALL).stdout, &["keep(", "return -7\n"]);
    let plain = succeeds(&["run", EXAMPLE, "4", "0.5", "--stats"], "");
    let optimized =
        succeeds(&["run", EXAMPLE, "4", "box float 0.5", "--stats", "--passes", "default"], "");
    assert_eq!([plain.stdout, optimized.stdout], ["return 3.0\n"; 2]);
    has(&plain.stderr, &["allocations 5"]);
    has(&optimized.stderr, &["allocations 0"]);
    let exit = succeeds(&["run", EXAMPLE, "4", "#null", "--passes", "default"], "").stdout;
    has(&exit, &["exit\n", "frame before 7", "Vec"]);
    assert_eq!(succeeds(&["run", EXAMPLE, "4", "#null"], "").stdout, exit);
}

#[test]
fn run_reads_arguments_by_their_types() {
    let source = "unheap 1\ntag int: i64\ntag float: f64
        func @main(%a: i32, %b: f64, %c: f32, %d: any) -> (i32, f64, f32, any, any) initialized [s1] format any {
          %e = get_stack s1 any
          return %a, %b, %c, %d, %e
        }
        func @other() -> i64 {
          %x = div 1, 0
          return %x
        }
        func @forever() {
          jump again
        again:
          jump again
        }";
    let outcome = succeeds(&["run", "-", "-1", "2", "0.5", "3", "--slot", "s1=1.5"], source);
    assert_eq!(outcome.stdout, "return -1, 2.0, 0.5, int(3), float(1.5)\n");
    has(&succeeds(&["run", "-", "9", "--seed", "3"], source).stdout, &["return 9, "]);
    fails(&["run", "-", "1"], source, &["takes (i32, f64, f32, any)", "1 of 4"]);
    fails(
        &["run", "-", "1.5", "2", "3", "4"],
        source,
        &["argument 1, `1.5`: it must be i32, not f64"],
    );
    fails(&["run", "-", "1", "2", "3", "true"], source, &["argument 4", "`box TAG`"]);
    fails(&["run", "-", "--seed", "1", "--slot", "one"], source, &["as in s0=3"]);
    fails(&["run", "-", "--seed", "1", "--slot", "s4000000000=1"], source, &["slot"]);
    fails(
        &["run", "-", "-f", "@other"],
        source,
        &["undefined behaviour", "<stdin>:9:11", "div 1, 0"],
    );
    fails(&["run", "-", "-f", "forever", "--steps", "100"], source, &["limit reached"]);
    fails(&["run", "-", "-f", "nothing"], source, &["there are: main, other, forever"]);
    fails(&["run", "-"], "unheap 1", &["no function to run"]);
}

#[test]
#[cfg(feature = "native")]
fn run_natively_prints_the_same() {
    for step in ["0.5", "#null"] {
        let interpreted = succeeds(&["run", EXAMPLE, "4", step], "").stdout;
        assert_eq!(
            succeeds(&["run", EXAMPLE, "4", step, "--native", "--passes", "default"], "").stdout,
            interpreted
        );
    }
}

#[test]
#[cfg(feature = "native")]
fn run_natively_on_each_kind_of_heap() {
    let plain = "unheap 1\nlayout Cell { v: i64 }\nfunc @f() -> i64 {\n%a = new Cell\n\
        store Cell.v %a, 7\n%b = new Cell\n%v = load Cell.v %a\nreturn %v\n}\n";
    let run = |mode| ["run", "-", "--native", "--memory", mode];
    for mode in ["tracing", "copying", "counting"] {
        has(&succeeds(&run(mode), plain.replace("Cell {", "Cell counted {")).stdout, &["return 7"]);
    }
    fails(&run("counting"), plain, &["needs a tag or a layout that is `counted`"]);
}

#[test]
fn check_compares_and_holds_a_file_to_its_runs() {
    has(&succeeds(&["check", "-", "--runs", "5"], SMALL).stdout, &["@f: 5 runs agree"]);
    succeeds(&["check", EXAMPLE, "--runs", "2", "--steps", "1000"], "");
    fails(
        &["check", "-"],
        format!(";; run: @f(1) -> 2\n{SMALL}"),
        &["ends otherwise: return 1", "<stdin>:1:9"],
    );
    fails(
        &["check", "-"],
        format!(";; run: @f(1) allocations 0\n{SMALL}"),
        &["`allocations` is 1, not 0"],
    );
    fails(&["check", "-"], "unheap 1\nfunc @f() {\nunreachable\n}", &["nothing was compared"]);
    fails(&["check", "-"], "unheap 1", &["no function to check"]);
}

#[test]
fn fuzz_counts_what_fired() {
    let told =
        succeeds(&["fuzz", "--seed", "1", "--count", "20", "--passes", "scalar_replace"], "")
            .stdout;
    has(&told, &["scalar_replace: removed", "20 programs", "0 failed"]);
    let program = succeeds(&["fuzz", "--seed", "1", "--print"], "").stdout;
    assert_eq!(succeeds(&["opt", "-", "--passes", "none"], &program).stdout, program);
    fails(&["fuzz", "--seed", "18446744073709551615"], "", &["past 2^64"]);
}

#[test]
fn reduce_keeps_a_pass_failing() {
    let source = SMALL.replace("  %y =", "  assert_virtual %kept\n  %y =");
    let reduced = succeeds(&["reduce", "-"], &source).stdout;
    has(&reduced, &[";; passes: scalar_replace\n", "assert_virtual"]);
    assert!(!reduced.contains("%gone"), "{reduced}");
    fails(&["opt", "-"], reduced, &["pass `scalar_replace` failed"]);
    fails(&["reduce", "-"], SMALL, &["nothing to reduce"]);
    fails(&["reduce", "-", "--", "./no such command"], SMALL, &["cannot run `./no such command`"]);
}

#[test]
#[cfg(unix)]
fn reduce_follows_a_command() {
    let reduced = succeeds(&["reduce", EXAMPLE, "--", "grep", "-q", "store Vec.y"], "").stdout;
    let body: Vec<_> = reduced.lines().filter(|line| line.starts_with("  ")).collect();
    assert!(body.len() == 2 && body[0].contains("store Vec.y"), "{reduced}");
    fails(&["reduce", EXAMPLE, "--", "false"], "", &["does not exit with 0"]);
}

#[test]
#[cfg(unix)]
fn bisect_names_the_first_decision_that_shows_the_fault() {
    let news: String = (0..9).map(|index| format!("%o{index} = new Box\n")).collect();
    let source = format!("unheap 1\nlayout Box\nfunc @f() {{\n{news}return\n}}");
    let arguments =
        |test| ["bisect", "-", "--passes", "putstack_sink,scalar_replace", "--", "sh", "-c", test];
    let told = succeeds(&arguments("! grep -q %o5 \"$0\""), &source).stdout;
    has(&told, &["in `scalar_replace` on @f", "line 9: %o5 = new Box"]);
    let number: u64 = told.split([' ', ',']).find_map(|word| word.parse().ok()).unwrap();
    let survives = |fuel: u64| {
        succeeds(&["opt", "-", "--passes", "scalar_replace", "--fuel", &fuel.to_string()], &source)
            .stdout
            .contains("%o5")
    };
    assert!(survives(number - 1) && !survives(number));
    fails(&arguments("true"), &source, &["no decision is to blame"]);
    fails(&["bisect", "-"], &source, &["nothing to find"]);
}

#[test]
fn a_reproducer_repeats_what_the_host_saw() {
    let caller = "layout Unused\nfunc @\"the root\"() {\nnew Box\ncall @f(1)\nreturn\n}";
    let mut module = text::parse(&format!("{SMALL}{caller}")).unwrap();
    let mut function = module.take_body(module.find_func("the root").unwrap()).unwrap();
    let pipeline = "scalar_replace".parse().unwrap();
    let file = unheap::repro::reproducer(&Optimizer::default(), &pipeline, &module, &function);
    Optimizer::default().run(&pipeline, &module, &mut function).unwrap();
    let seen = text::print_function(&module, &function);
    assert_eq!((file.matches("new Box").count(), seen.matches("new Box").count()), (3, 2));
    assert_eq!(succeeds(&["opt", "-"], &file).stdout, seen);
    assert!(!file.contains("Unused"));
}

#[test]
fn a_reproducer_carries_budget_and_fuel_and_names_what_it_leaves_out() {
    struct Own;
    impl Pass for Own {
        fn name(&self) -> &'static str {
            "own"
        }
        fn run(&self, _: &mut Editor<'_>, _: &mut Context) {}
    }
    let source = "unheap 1\nlayout Box\nfunc @f() {\nnew Box\nnew Box\nnew Box\nreturn\n}";
    let mut module = text::parse(source).unwrap();
    let mut function = module.take_body(module.find_func("f").unwrap()).unwrap();
    let pipeline = "scalar_replace".parse::<Pipeline>().unwrap().then(Own);
    let mut optimizer = Optimizer::new(Options::new().with_budget(500).with_fuel(2));
    let file = unheap::repro::reproducer(&optimizer, &pipeline, &module, &function);
    has(&file, &["; Left out: the host's pass own.", ";; budget: 500", ";; fuel: 2"]);
    optimizer.run(&pipeline, &module, &mut function).unwrap();
    assert_eq!(function.inst_count(), 2);
    assert_eq!(succeeds(&["opt", "-"], &file).stdout, text::print_function(&module, &function));
    assert!(!succeeds(&["opt", "-", "--fuel", "9"], &file).stdout.contains("new Box"));
}

#[test]
fn statistics_add_up_functions_that_skip_different_passes() {
    let source = format!("{SMALL}func @idle() {{\nreturn\n}}");
    let told = succeeds(&["opt", "-", "--stats"], source).stderr;
    let sizes = |pass: &str| -> Vec<Vec<&str>> {
        let rows = told.lines().filter(|row| row.starts_with(pass));
        rows.map(|row| row.split_whitespace().skip(1).take(2).collect()).collect()
    };
    assert_eq!(
        (&sizes("inline")[0], &sizes("unbox")[0]),
        (&vec!["7", "7"], &vec!["4", "4"]),
        "{told}"
    );
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(text::MAX_TEXT_BYTES as u64 + 1).unwrap();
    fails(&["opt", file.path().to_str().unwrap()], "", &["past the limit of 256 MiB"]);
}

#[test]
fn show_prints_an_analysis_as_text_or_as_a_graph() {
    let two = format!("{SMALL}func @g(%y: i64) -> i64 {{\n%two = add 1, 1\nreturn %two\n}}");
    let text = succeeds(&["show", "constants", "-"], &two).stdout;
    has(&text, &["func @f", "}\n\nfunc @g", "%two = add 1, 1\n    ; %two: 2\n"]);
    let graph = succeeds(&["show", "constants", "-", "--dot", "-f", "g"], &two).stdout;
    assert!(graph.starts_with("digraph \"g\"") && graph.contains("; %two: 2\\l"), "{graph}");
    let [before, after] = ["none", "scalar_replace"]
        .map(|passes| succeeds(&["show", "summary", "-", "--passes", passes], SMALL).stdout);
    assert!(before.contains("%gone: a created object") && !after.contains("%gone"));
    fails(&["show", "liveness", "-", "-f", "h"], &two, &["no function `h`", "f, g"]);
    let unknown = unheap(&["show", "nothing", "-"], "");
    assert_eq!(unknown.status, 2);
    has(&unknown.stderr, &["nothing", "constants, deferrals"]);
}
