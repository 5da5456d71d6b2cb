//! The control-flow graph in Graphviz's language.

use crate::dataflow::graphviz::escape;
use crate::ir::{Function, Module, Op};
use crate::text::{ListedBlock, listing};

/// A function's blocks, with their text, and its edges, in Graphviz's `dot` language.
pub fn graphviz(module: &Module, function: &Function) -> String {
    graph_of(function, listing(module, function))
}

pub(super) fn graph_of(function: &Function, blocks: Vec<ListedBlock>) -> String {
    let mut dot = format!("digraph \"{}\" {{\n", escape(function.name()));
    dot += "  node [shape=box, fontname=monospace];\n";
    for listed in blocks {
        let block = listed.block;
        let text = listed.insts.iter().fold(listed.head, |text, inst| text + &inst.text);
        dot += &format!("  {block} [label=\"{}\"];\n", escape(&text));
        let op = listed.insts.last().map(|last| function.op(last.inst));
        for (position, &edge) in function.edges(block).iter().enumerate() {
            let attributes = match op {
                Some(Op::Branch) => format!(" [label={}]", position == 0),
                Some(Op::Switch) => format!(" [label={position}]"),
                _ if position == 1 => " [label=unwind, style=dashed]".to_owned(),
                _ => String::new(),
            };
            dot += &format!("  {block} -> {}{attributes};\n", function.target(edge));
        }
    }
    dot + "}\n"
}
