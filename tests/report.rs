//! The HTML page, in headless Chromium, and the graphs, through Graphviz. A test whose tool is not
//! installed is skipped with a note, unless `UNHEAP_REQUIRE_TOOLS=1`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use unheap::ir::{Function, Module};
use unheap::passes::{Optimizer, Options, PassReport};
use unheap::report::{self, Page};
use unheap::text;

const HOSTILE: &str = "</script><img src=x onerror=window.hit=1><!-- &amp; \" \\N %v";

fn find_tool(names: &[&str]) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path)
        .flat_map(|directory| names.iter().map(move |name| directory.join(name)));
    let found = candidates.find(|candidate| candidate.is_file());
    if found.is_none() {
        let is_required =
            std::env::var_os("UNHEAP_REQUIRE_TOOLS").is_some_and(|value| value == "1");
        assert!(!is_required, "{} is not installed", names[0]);
        // The test harness would swallow `eprintln!`.
        let note = format!("note: skipped, since {} is not installed\n", names[0]);
        std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    found
}

fn scratch(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("report").join(name);
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory
}

fn last_function(module: &Module) -> &Function {
    module.body(module.funcs().next_back().unwrap()).unwrap()
}

fn page(source: &str, passes: &str) -> String {
    let module = text::parse(source).unwrap();
    report::html(&passes.parse().unwrap(), &module, last_function(&module))
}

/// The page of every function of a module, as `unheap opt --html` makes it.
fn module_page(source: &str, passes: &str) -> String {
    let (mut module, mut page) = (text::parse(source).unwrap(), Page::new());
    module
        .funcs()
        .filter_map(|func| module.body(func))
        .for_each(|body| page.add_input(&module, body));
    let mut optimizer = Optimizer::new(Options::new().with_remarks(true));
    let observe = |module: &Module, pass: &PassReport, function: &Function| {
        page.add_pass(module, pass, function)
    };
    if let Err(error) =
        optimizer.run_module_observed(&passes.parse().unwrap(), &mut module, observe)
    {
        page.set_error(&error);
    }
    page.to_html()
}

/// Runs a script in a page, with the functions of `report/harness.js`. The test fails with the first of its
/// checks that does not hold, or with any error of the page's own.
fn probe(name: &str, page: &str, script: &str) {
    let Some(browser) = find_tool(&["chromium", "chromium-browser", "google-chrome"]) else {
        return;
    };
    let catcher =
        "<head><script>const errors = []; onerror = (error) => errors.push(error);</script>";
    let harness = format!(
        "<script>'use strict'; {{{}\n{script}}}</script></body>",
        include_str!("report/harness.js")
    );
    let directory = scratch(name);
    let file = directory.join("page.html");
    fs::write(&file, page.replacen("<head>", catcher, 1).replacen("</body>", &harness, 1)).unwrap();
    let mut command = Command::new(browser);
    command.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    command.args([
        "--disable-component-update",
        "--disable-sync",
        "--window-size=1400,900",
        "--virtual-time-budget=60000",
        "--dump-dom",
    ]);
    // Chromium refuses to start as root with its sandbox on.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&fs::metadata(&file).unwrap()) == 0 {
        command.arg("--no-sandbox");
    }
    let output =
        command.arg(format!("--user-data-dir={}", directory.display())).arg(file).output().unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    assert!(
        dom.contains(">all is well<"),
        "{dom:.2000}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

const BRANCHING: &str = "unheap 1
func @f(%ok: bool) {
  branch %ok, yes, no
yes:
  return
no:
  trap
}";

#[test]
fn the_page_tells_what_happened_to_each_instruction_and_why() {
    let page = module_page(include_str!("report/fates.uir"), "default");
    probe("fates", &page, include_str!("report/fates.js"));
}

#[test]
fn the_page_can_be_read_in_both_schemes_and_by_keyboard() {
    let source =
        include_str!("../examples/particles.uir").replace("%dx", "%40").replace("body", "b7");
    probe("reading", &page(&source, "default"), include_str!("report/reading.js"));
}

fn hostile_source() -> String {
    let source = "unheap 1\nlayout N\nhost N(ref)\nfunc @N() {\n%N = new N\nhost N(%N)\njump N\nN:\nreturn\n}";
    source.replace('N', &format!("{HOSTILE:?}"))
}

#[test]
fn names_from_the_input_stay_text() {
    let page = page(&hostile_source(), "scalar_replace");
    assert_eq!(page.matches("</script>").count(), 2);
    let name = format!("{HOSTILE:?}").replace('<', "\\x3c");
    let script = format!(
        r#"run(() => {{
            same(texts("option"), ["@" + {name}]);
            same(texts("main .row")[1], `%${{JSON.stringify({name})}} = new ${{JSON.stringify({name})}}`);
            click("main .row:not(.head) [data-name]", "img");
            same(lit("main section:first-child [data-name]").length, 2);
            click("svg g", "img");
            same([all("img").length, window.hit], [0, undefined]);
        }});"#
    );
    probe("hostile", &page, &script);
}

#[test]
fn a_large_function_is_whole_and_can_be_searched() {
    let mut source =
        String::from("unheap 1\nlayout Box { value: i64 }\nfunc @f(%x: i64, %ok: bool) {\n");
    for step in 0..1250 {
        source += &format!(
            "%o{step} = new Box\nstore Box.value %o{step}, %x\nput_stack s{} %o{step}
            guard %ok before {step} live [s0..=s{}]\njump a_long_label_{step}\na_long_label_{step}:\n",
            step % 40,
            step.min(39),
        );
    }
    let page = page(&(source + "return\n}"), "putstack_sink,scalar_replace");
    probe("large", &page, include_str!("report/large.js"));
}

#[test]
fn the_page_opens_on_the_function_that_failed_and_needs_no_other_file() {
    let source = include_str!("report/fates.uir")
        .replace("host keep(%kept)", "host keep(%kept)\nassert_virtual %kept");
    let page = module_page(&source, "scalar_replace");
    assert!(["src=", "href=", "url(http", "@import"].iter().all(|link| !page.contains(link)));
    let script = r##"run(() => {
        matches(texts("#error")[0], /^pass `scalar_replace` failed/);
        same([document.title, subject()], ["unheap: removed", "assert_virtual %kept"]);
    });"##;
    probe("failed", &page, script);
}

#[test]
fn the_page_of_an_empty_module_says_so() {
    let script =
        r##"run(() => same(document.body.innerText.includes("defines no function"), true));"##;
    probe("empty", &module_page("unheap 1", "default"), script);
}

#[test]
fn graphviz_draws_each_block_and_edge() {
    let module = text::parse(BRANCHING).unwrap();
    let dot = report::graphviz(&module, last_function(&module));
    assert!(dot.contains("b0 -> b1 [label=true];\n  b0 -> b2 [label=false];"), "{dot}");
    assert!(dot.contains(r#"b2 [label="no:\l  trap\l"];"#), "{dot}");

    let Some(tool) = find_tool(&["dot"]) else { return };
    let module = text::parse(&hostile_source()).unwrap();
    let file = scratch("dot").join("graph.dot");
    fs::write(&file, report::graphviz(&module, last_function(&module))).unwrap();
    let output = Command::new(tool).arg("-Tsvg").arg(file).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let svg = String::from_utf8(output.stdout).unwrap();
    assert_eq!(
        [r#"class="node""#, r#"class="edge""#, "<img"].map(|part| svg.matches(part).count()),
        [2, 1, 0]
    );
    assert!(svg.contains(r"&amp;amp; \&quot; \\N %v"), "{svg}");
}

#[test]
fn graphviz_accepts_any_label() {
    let Some(tool) = find_tool(&["dot"]) else { return };
    let (long, tall) = ("x".repeat(20_000), "keep_alive null\n".repeat(33_000));
    for (name, body) in [(&*long, ""), ("a\0b\u{1}", ""), ("tall", &*tall)] {
        let source = format!(
            "unheap 1\nfunc @{name:?}(%{name:?}: bool) {{\n{body}branch %{name:?}, {name:?}, other
            {name:?}:\nreturn\nother:\nreturn\n}}"
        );
        let module = text::parse(&source.replace("\\0", "\\u{0}")).unwrap();
        let file = scratch("labels").join("graph.dot");
        fs::write(&file, report::graphviz(&module, last_function(&module))).unwrap();
        let output = Command::new(&tool).arg("-Tsvg").arg(file).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let svg = String::from_utf8(output.stdout).unwrap();
        assert_eq!(svg.matches(r#"class="node""#).count(), 3);
        assert!(!svg.contains(['\0', '\u{1}']));
    }
}
