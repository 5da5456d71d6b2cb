//! Where the parts of a parsed module stand in its text.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::error::{Error, Location};
use super::lexer::{BYTE_ORDER_MARK, LINE_BREAKS};
use super::limits::MAX_LINES;
use super::span::{Fault, Span};
use crate::ir::{Block, Edge, Inst, Place, SideTable};

/// The spans of one function. What a pass has added has none.
#[derive(Clone, Debug, Default)]
pub(super) struct FunctionSpans {
    pub(super) name: Span,
    pub(super) blocks: SideTable<Block, Option<Span>>,
    pub(super) insts: SideTable<Inst, Option<Span>>,
    pub(super) edges: SideTable<Edge, Option<Span>>,
}

impl FunctionSpans {
    pub(super) fn of(&self, place: Place) -> Option<Span> {
        match place {
            Place::Block(block) => self.blocks[block],
            Place::Inst(inst) => self.insts[inst],
            Place::Edge(edge) => self.edges[edge],
        }
    }
}

/// Finds the text of a parsed block, instruction or edge. Handles outlive passes, so it also places
/// their remarks.
#[derive(Clone, Debug)]
pub struct SourceMap {
    text: Box<str>,
    line_starts: Vec<u32>,
    pub(super) functions: FxHashMap<Box<str>, FunctionSpans>,
}

impl SourceMap {
    pub(super) fn new(text: &str) -> Self {
        let first = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let others = text.match_indices(LINE_BREAKS).map(|(offset, _)| offset + 1);
        let others = others.filter(|&next| !text[next - 1..].starts_with("\r\n"));
        // Lines past the limit are never parsed, so they need no entry.
        let starts = std::iter::once(first).chain(others).take(MAX_LINES + 1);
        let line_starts = starts.map(|start| start as u32).collect();
        Self { text: text.into(), line_starts, functions: FxHashMap::default() }
    }

    /// The text that was parsed.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where a part of the function with this name stands. What a pass has added stands nowhere.
    pub fn locate(&self, function: &str, place: Place) -> Option<Location> {
        Some(self.location(self.functions.get(function)?.of(place)?))
    }

    /// Where the definition of the function with this name starts.
    pub fn locate_function(&self, function: &str) -> Option<Location> {
        Some(self.location(self.functions.get(function)?.name))
    }

    /// The bytes of each line, with its line break.
    pub(super) fn lines(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = self.line_starts.iter().map(|&start| start as usize);
        starts.clone().zip(starts.skip(1).chain([self.text.len()])).map(|(start, end)| start..end)
    }

    pub(super) fn error(&self, fault: Fault) -> Error {
        Error::new(fault.message, self.location(fault.span))
    }

    pub(super) fn location(&self, span: Span) -> Location {
        let line = self.line_starts.partition_point(|&start| start <= span.start).max(1);
        let before = Span { start: self.line_starts[line - 1].min(span.start), end: span.start };
        let column = self.text[before.range()].chars().count() + 1;
        Location { line: line as u32, column: column as u32, span }
    }
}
