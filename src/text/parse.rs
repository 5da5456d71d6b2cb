//! Text to a verified module.
//!
//! Declarations may stand in any order, so the parser first finds where each one starts, and then
//! reads them kind by kind. A body is read into a flat [`syntax`] and then [`lower`]ed, because the
//! type of a result follows from arguments that may be defined further down.

mod body;
mod cursor;
mod declarations;
#[cfg(all(feature = "repro", feature = "check"))]
pub(crate) mod directives;
mod lists;
mod lower;
mod states;
mod syntax;
mod terms;

use super::error::Error;
use super::lexer::tokenize;
use super::limits::{CopyAllowance, MAX_LINES, MAX_TEXT_BYTES};
use super::source_map::SourceMap;
use super::span::{Fault, Span};
use crate::ir::Module;
use cursor::Cursor;

/// Parses a module, and verifies each of its functions.
pub fn parse(text: &str) -> Result<Module, Error> {
    parse_with_map(text).map(|(module, _)| module)
}

/// As [`parse()`], and also says where each part of the module stands in the text.
pub fn parse_with_map(text: &str) -> Result<(Module, SourceMap), Error> {
    parse_within(text, CopyAllowance::default())
}

pub(super) fn parse_within(
    text: &str,
    allowance: CopyAllowance,
) -> Result<(Module, SourceMap), Error> {
    if text.len() > MAX_TEXT_BYTES {
        let message = format!("the text is past the limit of {} MiB", MAX_TEXT_BYTES >> 20);
        return Err(SourceMap::new("").error(Fault { span: Default::default(), message }));
    }
    let mut map = SourceMap::new(text);
    if let Some(line) = map.lines().nth(MAX_LINES).filter(|line| !line.is_empty()) {
        let span = Span { start: line.start as u32, end: line.start as u32 };
        return Err(
            map.error(span.fault(format!("the text is past the limit of {MAX_LINES} lines")))
        );
    }
    let module = tokenize(text, 0)
        .and_then(|tokens| declarations::module(Cursor::new(text, &tokens), &mut map, allowance))
        .map_err(|fault| map.error(fault))?;
    Ok((module, map))
}
