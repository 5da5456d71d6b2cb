//! The text that the project ships: the corpus of version 1, the examples and the docs' blocks.

use std::fs;
use std::path::{Path, PathBuf};

use unheap::repro::Directives;
use unheap::text;

use crate::settled;

fn files(directory: &str, extension: &str) -> Vec<PathBuf> {
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)];
    let mut files = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|found| found == extension) {
            files.push(path);
        }
    }
    assert!(!files.is_empty(), "{directory} has no .{extension} file");
    files
}

fn accept(place: &str, source: &str) -> String {
    let (module, map) =
        text::parse_with_map(source).unwrap_or_else(|error| panic!("{place}:{error}"));
    Directives::parse(&module, &map).unwrap_or_else(|error| panic!("{place}:{error}"));
    settled(&module)
}

/// Each file stands beside what version 1 printed for it. Neither is ever edited: both must go on
/// parsing, and to the same module.
#[test]
fn the_corpus_of_version_1_keeps_its_meaning() {
    for path in files("tests/text/version1", "uir") {
        let [written, printed] = [path.clone(), path.with_extension("printed")]
            .map(|path| accept(&path.display().to_string(), &fs::read_to_string(path).unwrap()));
        assert_eq!(written, printed, "{}", path.display());
    }
}

#[test]
fn the_examples_are_valid() {
    for path in files("examples", "uir") {
        accept(&path.display().to_string(), &fs::read_to_string(path).unwrap());
    }
}

#[test]
fn each_uir_block_of_the_docs_is_valid() {
    let readme = Path::new(env!("CARGO_MANIFEST_DIR")).join("README.md");
    let mut blocks = 0;
    for path in files("docs", "md").into_iter().chain([readme]) {
        let page = fs::read_to_string(&path).unwrap();
        let mut lines = page.lines().enumerate();
        while let Some((fence, _)) = lines.find(|line| line.1.trim() == "```uir") {
            let block = lines.by_ref().map(|line| line.1).take_while(|line| line.trim() != "```");
            // Blank lines make an error's line that of the page.
            let source = "\n".repeat(fence + 1) + &block.collect::<Vec<_>>().join("\n");
            accept(&path.display().to_string(), &source);
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

#[test]
fn each_page_with_rust_is_a_doctest() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let read = |path| fs::read_to_string(root.join(path)).unwrap();
    let crate_roots = ["src/lib.rs", "crates/cranelift/src/lib.rs", "crates/cranelift/Cargo.toml"]
        .map(read)
        .concat();
    for path in files("docs", "md") {
        let name = path.strip_prefix(root).unwrap().to_str().unwrap();
        let has_rust = fs::read_to_string(&path).unwrap().contains("```rust");
        assert_eq!(crate_roots.contains(&format!("{name}\"")), has_rust, "{name}");
    }
}
