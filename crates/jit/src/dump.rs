//! The files that `--dump` and `--stats` write.

use std::fmt::Write;
use std::io;
use std::path::Path;

use unheap::ir::{Function, Origin};
use unheap::passes::Report;

use crate::language::Error;

/// File systems limit the length of a name, and a unit's may hold a whole path.
const MAX_NAME: usize = 48;

pub(crate) fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| format!("cannot write {}: {error}", path.display()).into()
}

pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<(), Error> {
    std::fs::write(path, contents).map_err(cannot_write(path))
}

/// The name of one of a unit's files. A long name keeps its end, where the line is.
pub(crate) fn file_name(number: u64, unit: &str, ending: &str) -> String {
    let plain = |letter: char| if letter.is_alphanumeric() || letter == '.' { letter } else { '-' };
    let excess = unit.chars().count().saturating_sub(MAX_NAME);
    format!("{number:04}-{}.{ending}", String::from_iter(unit.chars().skip(excess).map(plain)))
}

/// One line for each remark: the place that it is about, its text, and the place that it blames.
pub(crate) fn remarks(
    report: &Report,
    function: &Function,
    place: impl Fn(Origin) -> Option<String>,
) -> String {
    let place = |inst| place(function.origin(inst?)?);
    let mut text = String::new();
    for pass in report.passes() {
        for remark in pass.remarks() {
            let subject = place(remark.subject()).unwrap_or_else(|| function.name().to_owned());
            let blamed =
                place(remark.blame()).map(|place| format!(" [{place}]")).unwrap_or_default();
            let (name, outcome, code, message) =
                (pass.name(), remark.outcome(), remark.code(), remark.message());
            _ = writeln!(text, "{subject}: {name}: {outcome} {code}: {message}{blamed}");
        }
    }
    text
}
