//! The text format: its errors, its printing, its limits, and the text that the project ships.

mod errors;
mod printing;
mod scale;
mod shipped;
mod verifier;

use unheap::ir::Module;
use unheap::text;

/// Stands just before the text that an error must point at.
const MARK: char = '»';

const DECLARATIONS: &str = "unheap 1
tag int: i64
tag yes
layout Point { x: f64, id: i64 immutable }
layout Node { next: ref, first: ref immutable }
layout Vector { items: [i64] }
layout Text { bytes: [u8] immutable }
layout Closure { code: code }
layout Table open { key: any optional }
layout Shape changing
global total: i64
assumption stable
host effect()
host twice(i64) -> i64 pure
func @callee(i64) -> i64
";

/// Checks that a text is refused at its mark, with a message that contains `cause`.
#[track_caller]
fn refused_with(parse: impl Fn(&str) -> Result<(), text::Error>, marked: &str, cause: &str) {
    let (before, _) = marked.split_once(MARK).expect("the text has a mark");
    let Err(error) = parse(&marked.replace(MARK, "")) else { panic!("accepted:\n{marked}") };
    assert!(error.message().contains(cause), "`{error}` lacks `{cause}`:\n{marked}");
    let line = before.split('\n').count();
    let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
    let location = error.location();
    assert_eq!((location.line(), location.column()), (line, column), "`{error}`:\n{marked}");
    assert_eq!(location.range().start, before.len());
}

#[track_caller]
fn refused(marked: &str, cause: &str) {
    refused_with(|source| text::parse(source).map(drop), marked, cause);
}

#[track_caller]
fn refused_declaration(marked: &str, cause: &str) {
    refused(&format!("{DECLARATIONS}{marked}\n"), cause);
}

/// The lines of the body are parted by ` / `.
#[track_caller]
fn refused_body(marked: &str, cause: &str) {
    let head = "func @f(%b: bool, %i: i64, %f: f64, %p: ptr, %r: ref, %a: any) aliased [s9] {";
    refused_declaration(&format!("{head}\n{}\n}}", marked.replace(" / ", "\n")), cause);
}

/// Prints a module, and checks that printing is then at its fixed point.
#[track_caller]
fn settled(module: &Module) -> String {
    let printed = text::print(module);
    let again = text::parse(&printed).unwrap_or_else(|error| panic!("{error}:\n{printed}"));
    assert!(text::print(&again) == printed, "{printed}\nbecame\n{}", text::print(&again));
    printed
}
