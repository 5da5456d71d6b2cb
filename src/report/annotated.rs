//! A function with the findings of an analysis beside its code, as text or as a graph.

use std::fmt::{self, Display};

use super::graphviz::graph_of;
use crate::ir::{Block, Const, Function, Module, SideTable, Type, Value};
use crate::text::{ListedBlock, Wording, listing};

/// A function with notes on its values and blocks. Any analysis prints through this, a host's too.
///
/// Its [`Display`] is the function's text, with each note as a comment under the line that it is
/// about. `docs/dataflow.md` has an example.
pub struct Annotated<'a> {
    module: &'a Module,
    function: &'a Function,
    wording: Wording<'a>,
    on_blocks: SideTable<Block, String>,
    on_values: SideTable<Value, String>,
}

impl<'a> Annotated<'a> {
    /// The function with no notes yet.
    pub fn new(module: &'a Module, function: &'a Function) -> Self {
        let wording = Wording::new(module, function);
        Self { module, function, wording, on_blocks: SideTable::new(), on_values: SideTable::new() }
    }

    /// Adds a note under the definition of a value. One on a constant is not shown.
    pub fn note_value(&mut self, value: Value, note: impl Display) {
        add_comment(&mut self.on_values[value], &format!("{}: {note}", self.wording.value(value)));
    }

    /// Adds a note at the start of a block.
    pub fn note_block(&mut self, block: Block, note: impl Display) {
        add_comment(&mut self.on_blocks[block], &note.to_string());
    }

    /// A value as the function's text names it, for use in a note.
    pub fn value_text(&self, value: Value) -> String {
        self.wording.value(value)
    }

    /// A type in the text format, for use in a note.
    pub fn type_text(&self, ty: Type) -> String {
        self.wording.ty(ty)
    }

    /// A constant in the text format, for use in a note.
    pub fn constant_text(&self, constant: Const) -> String {
        self.wording.constant(constant)
    }

    /// The control-flow graph in Graphviz's `dot` language, with the notes in its blocks.
    pub fn to_graphviz(&self) -> String {
        graph_of(self.function, self.blocks())
    }

    fn blocks(&self) -> Vec<ListedBlock> {
        let notes_on = |value| self.on_values[value].as_str();
        let mut blocks = listing(self.module, self.function);
        for listed in &mut blocks {
            listed.head += &self.on_blocks[listed.block];
            listed.head.extend(self.function.params(listed.block).iter().copied().map(notes_on));
            for line in &mut listed.insts {
                line.text.extend(self.function.results(line.inst).map(notes_on));
            }
        }
        blocks
    }
}

fn add_comment(comments: &mut String, note: &str) {
    comments.extend(note.lines().flat_map(|line| ["    ; ", line, "\n"]));
}

impl Display for Annotated<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for listed in self.blocks() {
            formatter.write_str(&listed.head)?;
            listed.insts.iter().try_for_each(|line| formatter.write_str(&line.text))?;
        }
        formatter.write_str("}\n")
    }
}

impl fmt::Debug for Annotated<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}
