//! Errors as the user reads them.

use std::fmt;
use std::io::IsTerminal;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use unheap::text::Location;

/// A whole message, after which the command ends with status 1.
#[derive(Debug)]
pub(crate) struct Failure(String);

impl Failure {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(format!("error: {cause}\n"))
    }

    /// Shows the file, the line, the column and the source line.
    pub(crate) fn at(path: &str, text: &str, location: Location, cause: &str) -> Self {
        let range = location.range();
        let before = text[..range.start].chars().rev().take(location.column() - 1);
        let indent: usize = before.map(char::len_utf8).sum();
        let line = first_line(&text[range.start - indent..]);
        let span = indent.min(line.len())..line.len().min(indent + range.len());
        let snippet = Snippet::source(line).path(path).line_start(location.line());
        let report = Level::ERROR.primary_title(cause);
        let report = report.element(snippet.annotation(AnnotationKind::Primary.span(span)));
        let is_styled = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let renderer = if is_styled { Renderer::styled() } else { Renderer::plain() };
        Self(renderer.render(&[report]) + "\n")
    }
}

pub(crate) fn first_line(text: &str) -> &str {
    text.split(['\n', '\r']).next().unwrap_or_default()
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
