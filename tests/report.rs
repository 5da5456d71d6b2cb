//! The HTML page, in headless Chromium, and the graphs, through Graphviz. A test whose tool is not
//! installed is skipped with a note, unless `UNHEAP_REQUIRE_TOOLS=1`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use unheap::ir::{Function, Module};
use unheap::{report, text};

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

/// Runs a script in a page. The script calls `same(found, expected)`, and the test fails with the
/// first that does not hold, or with any error of the page's own.
fn probe(name: &str, page: &str, script: &str) {
    let Some(browser) = find_tool(&["chromium", "chromium-browser", "google-chrome"]) else {
        return;
    };
    let catcher =
        "<head><script>const errors = []; onerror = (error) => errors.push(error);</script>";
    let harness = format!(
        r#"<script>
        const all = (selector) => [...document.querySelectorAll(selector)];
        const texts = (selector) => all(selector).map((node) => node.textContent.trim());
        const click = (selector, text) => all(selector).find((node) => node.textContent.includes(text))
          .dispatchEvent(new MouseEvent("click", {{ bubbles: true }}));
        const lit = (selector) => all(selector).filter((node) => getComputedStyle(node).color === "rgb(0, 0, 0)");
        const same = (...pair) => {{
          const [found, expected] = pair.map((value) => JSON.stringify(value));
          if (found !== expected) throw `${{found}} is not ${{expected}}`;
        }};
        try {{ {script} }} catch (error) {{ errors.push(error); }}
        document.documentElement.textContent = errors.join("; ") || "all is well";
        </script></body>"#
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

const FATES: &str = "unheap 1
layout Box { inner: ref, value: i64 }
host keep(ref)
func @f(%x: i64, %ok: bool) {
  %gone = new Box
  store Box.value %gone, %x
  guard %ok before 3(%gone)
  %kept = new Box
  host keep(%kept)
  branch %ok, yes, no
yes:
  return
no:
  trap
}";

#[test]
fn the_page_shows_changes_fates_exits_and_the_graph() {
    let script = r##"
        same(texts("nav button"), ["input", "putstack_sink", "scalar_replace"]);
        same(texts("nav .idle"), ["putstack_sink"]);
        same(all("main section").length, 2);
        same(texts("main .doomed").slice(0, 2), ["%gone = new Box", "store Box.value %gone, %x"]);
        same(texts("main .changed")[0].startsWith("guard %ok before 3($0)"), true);
        same(texts("#exits .entry > code"), ["$0 = new Box { value = %x }"]);
        same(texts("#graph text"), ["b0", "yes", "no"]);
        same(all("#graph svg > path").length, 2);
        const fate = (name) => texts("#allocations .entry").find((text) => text.startsWith(name));
        same(texts("#allocations h2 small"), ["2 before, 1 after"]);
        same(fate("%gone").includes("removed by scalar_replace"), true);
        same(/scalar_replace\/\w+: .*host keep\(%kept\)$/.test(fate("%kept")), true);

        click("main [data-name]", "%x");
        same(lit("main [data-name]").map((node) => node.textContent), ["%x", "%x", "%x", "%x"]);
        click("#allocations .step", "host keep");
        same(lit("main [data-name]").length, 0);
        same(lit("main .row").map((node) => node.textContent.includes("host keep")), [true, true]);
        click("#graph g", "yes");
        same(lit("main .row").map((node) => node.textContent), ["yes:", "yes:"]);
        click("nav button", "input");
        same(texts("#exits .empty"), ["Only its frames."]);
    "##;
    probe("fates", &page(FATES, "putstack_sink,scalar_replace"), script);
}

#[test]
fn the_page_opens_on_the_input_and_the_result_with_the_file_s_numbers() {
    let source =
        include_str!("../examples/particles.uir").replace("%dx", "%40").replace("body", "b7");
    let script = r##"
        const isSeen = (section) => {
          const { left, right, top } = section.getBoundingClientRect();
          return [left + 9, right - 9].every((x) => section.contains(document.elementFromPoint(x, top + 9)));
        };
        const columns = all("main section");
        same([columns.length > 4, isSeen(columns[0]), isSeen(columns.at(-1))], [true, true, true]);
        for (const row of ["b7:", "%40 = unbox float %number"]) same(texts("main section:first-child .row").includes(row), true);
        click("nav button", "putstack_sink");
        same(isSeen(columns[1]), true);
    "##;
    probe("opening", &page(&source, "default"), script);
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
        r#"same([all("img").length, window.hit], [0, undefined]);
        same(texts("option"), ["@" + {name}]);
        same(texts("main .row")[1], `%${{JSON.stringify({name})}} = new ${{JSON.stringify({name})}}`);
        click("main [data-name]", "img");
        same(lit("main section:first-child [data-name]").length, 2);"#
    );
    probe("hostile", &page, &script);
}

#[test]
fn a_large_function_is_drawn_only_where_it_is_seen() {
    let mut source =
        String::from("unheap 1\nlayout Box { value: i64 }\nfunc @f(%x: i64, %ok: bool) {\n");
    for step in 0..1250 {
        source += &format!(
            "%o{step} = new Box\nstore Box.value %o{step}, %x\nguard %ok before {step}(%o{step})\njump next{step}\nnext{step}:\n"
        );
    }
    let script = r##"
        same(texts("main h2 small")[0], "5001 instructions");
        same(all("main *").length < 2000, true);
        same(texts("main .code")[0].includes("%o1249 = new Box"), true);
        same(all("#graph g").length, 1251);
        while (all("#allocations .more").length) click("#allocations .more", "more");
        same(all("#allocations .entry").length, 1250);
        click("#allocations button", "%o1249 ");
        same(Math.round(all("main .code")[0].scrollTop / all("main .code")[0].scrollHeight * 10), 10);
    "##;
    probe("large", &page(&(source + "return\n}"), "scalar_replace"), script);
}

#[test]
fn the_page_needs_no_other_file_and_tells_of_a_failed_pass() {
    let page = page(
        &FATES.replace("host keep(%kept)", "host keep(%kept)\nassert_virtual %kept"),
        "scalar_replace",
    );
    assert!(page.contains(r#""error":"pass `scalar_replace` failed"#));
    assert!(["src=", "href=", "url(http", "@import"].iter().all(|link| !page.contains(link)));
}

#[test]
fn graphviz_draws_each_block_and_edge() {
    let module = text::parse(FATES).unwrap();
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
