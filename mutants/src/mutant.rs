//! The mutants that cargo-mutants lists, and what became of each.

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::tree::output_of;

/// The code that is mutated.
pub const DIRECTORIES: [&str; 3] = ["src/passes", "src/dataflow", "src/recover"];

/// An entry of `cargo mutants --list --json`. Its place in the list is its id.
#[derive(Serialize, Deserialize)]
pub struct Mutant {
    pub name: String,
    pub file: String,
    pub genre: Genre,
    pub replacement: String,
    span: Span,
    #[serde(default)]
    pub verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Genre {
    FnValue,
    BinaryOperator,
    UnaryOperator,
    MatchArm,
    MatchArmGuard,
    StructField,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    #[default]
    Untried,
    /// It does not compile.
    Unviable,
    /// No switch can stand there, as in a constant.
    Unswitchable,
    /// This test failed or crashed.
    Failed(String),
    /// This test ran out of CPU time.
    TimedOut(String),
    /// Every test that reaches it passed, and this many do.
    Survived(usize),
}

#[derive(Serialize, Deserialize)]
struct Span {
    start: Position,
    end: Position,
}

/// Both count from one, and columns count characters.
#[derive(Serialize, Deserialize)]
struct Position {
    line: usize,
    column: usize,
}

impl Position {
    fn offset(&self, source: &str) -> usize {
        let line: usize = source.split_inclusive('\n').take(self.line - 1).map(str::len).sum();
        line + source[line..].chars().take(self.column - 1).map(char::len_utf8).sum::<usize>()
    }
}

impl Mutant {
    /// The bytes of its file that it replaces.
    pub fn range(&self, source: &str) -> Range<usize> {
        self.span.start.offset(source)..self.span.end.offset(source)
    }

    pub fn has_switch(&self) -> bool {
        !matches!(self.verdict, Verdict::Unviable | Verdict::Unswitchable)
    }
}

pub fn list(root: &Path) -> Result<Vec<Mutant>> {
    let mut command = Command::new("cargo");
    command.current_dir(root).args(["mutants", "--list", "--json"]);
    command.args(DIRECTORIES.map(|directory| format!("--file={directory}/**")));
    Ok(serde_json::from_str(&output_of(&mut command)?)?)
}
