//! The rewritten copy of the checkout, and its build.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use cargo_metadata::diagnostic::{Diagnostic, DiagnosticLevel};

use crate::mutant::{Mutant, Verdict};
use crate::schema::{Origin, Schema};

type Schemas = HashMap<String, Schema>;

/// Copies `root` to `tree` with a switch for every mutant that compiles, and gives the test binaries.
pub fn build(root: &Path, tree: &Path, mutants: &mut [Mutant]) -> Result<Vec<PathBuf>> {
    compile(root, tree, mutants, &["check", "--lib"])?;
    compile(root, tree, mutants, &["test", "--no-run", "--release"])
}

/// One error may hide another, so this goes round until there is none.
fn compile(
    root: &Path,
    tree: &Path,
    mutants: &mut [Mutant],
    command: &[&str],
) -> Result<Vec<PathBuf>> {
    loop {
        let schemas = copy(root, tree, mutants)?;
        let count = mutants.iter().filter(|mutant| mutant.has_switch()).count();
        eprintln!("cargo {} with {count} mutants", command[0]);
        let output = Command::new("cargo")
            .current_dir(tree)
            .args(command)
            .args(["--package=unheap", "--quiet", "--message-format=json", "--target-dir=../build"])
            .args(["--config=profile.release.opt-level=2"])
            .args(["--config=profile.release.debug-assertions=true"])
            .args(["--config=profile.release.overflow-checks=true"])
            .stderr(Stdio::inherit())
            .output()?;
        let (mut binaries, mut errors) = (Vec::new(), Vec::new());
        for message in Message::parse_stream(&output.stdout[..]) {
            match message? {
                Message::CompilerArtifact(artifact) if artifact.profile.test => {
                    binaries.extend(artifact.executable.map(PathBuf::from))
                }
                Message::CompilerMessage(said) if said.message.level == DiagnosticLevel::Error => {
                    errors.push(said.message)
                }
                _ => {}
            }
        }
        if output.status.success() {
            binaries.sort();
            return Ok(binaries);
        }
        withdraw(&errors, &schemas, mutants)?;
    }
}

/// Takes out the mutants that `errors` point at. A switch is blamed only once no mutant is.
fn withdraw(errors: &[Diagnostic], schemas: &Schemas, mutants: &mut [Mutant]) -> Result<()> {
    let (mut unviable, mut unswitchable) = (Vec::new(), Vec::new());
    for error in errors {
        let mut spans: Vec<_> = error.spans.iter().collect();
        spans.sort_by_key(|span| !span.is_primary);
        let origin = spans.into_iter().find_map(|span| {
            // An error inside `vec![..]` belongs to where the macro is used.
            let span = span.expansion.as_ref().map_or(span, |expansion| &expansion.span);
            schemas.get(&span.file_name)?.origin(span.byte_start as usize)
        });
        match origin {
            Some(Origin::Mutant(id)) => unviable.push(*id),
            Some(Origin::Switch(ids)) => unswitchable.extend(ids),
            // A mutant can change a lifetime that fails further on. That is a guess, so the mutant
            // is left to cargo-mutants.
            None => unswitchable.extend(error.spans.iter().find_map(|span| {
                schemas.get(&span.file_name)?.mutant_before(span.byte_start as usize)
            })),
        }
    }
    let (blamed, verdict) = if unviable.is_empty() {
        (unswitchable, Verdict::Unswitchable)
    } else {
        (unviable, Verdict::Unviable)
    };
    let rendered: String = errors.iter().filter_map(|error| error.rendered.as_deref()).collect();
    ensure!(!blamed.is_empty(), "the build fails, and no mutant is the cause\n{rendered}");
    blamed.into_iter().for_each(|id| mutants[id].verdict = verdict.clone());
    Ok(())
}

fn copy(root: &Path, tree: &Path, mutants: &mut [Mutant]) -> Result<Schemas> {
    let mutated: BTreeSet<_> = mutants.iter().map(|mutant| mutant.file.clone()).collect();
    let listing = ["ls-files", "--cached", "--others", "--exclude-standard"];
    let mut schemas = Schemas::new();
    for file in output_of(Command::new("git").current_dir(root).args(listing))?.lines() {
        let mut content =
            fs::read(root.join(file)).with_context(|| format!("cannot read {file}"))?;
        if mutated.contains(file) {
            let schema = Schema::new(file, str::from_utf8(&content)?, mutants)?;
            content = schema.text.clone().into();
            schemas.insert(file.to_owned(), schema);
        } else if file == "src/lib.rs" {
            content = [b"#![allow(warnings)]\n", &content[..], b"mod switch;\n"].concat();
        }
        update(&tree.join(file), &content)?;
    }
    update(&tree.join("src/switch.rs"), include_bytes!("switch.rs"))?;
    Ok(schemas)
}

/// Leaves a file that is up to date alone, so that cargo does not build it again.
fn update(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().context("a file has a directory")?)?;
    Ok(fs::write(path, content)?)
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}
