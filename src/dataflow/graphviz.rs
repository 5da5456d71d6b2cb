//! A solved analysis as a Graphviz graph.

use super::Lattice;
use super::{Analysis, Graph, Node, Order, Solution};

impl<S: Lattice> Solution<S> {
    /// The reachable part of `graph` in Graphviz's `dot` language, with the state at the start and
    /// at the end of each node, as `describe` words it.
    pub fn to_graphviz<A: Analysis<State = S>>(
        &self,
        graph: &impl Graph<Node = A::Node>,
        analysis: &A,
        mut describe: impl FnMut(&S) -> String,
    ) -> String {
        let mut cursor = self.cursor(analysis);
        let mut dot = String::from("digraph dataflow {\n  node [shape=box, fontname=monospace];\n");
        for &node in Order::new(graph).reverse_postorder() {
            let start = describe(cursor.at_start(node));
            let end = describe(cursor.at_end(node));
            let label = escape(&format!("{node:?}\nstart: {start}\nend: {end}\n"));
            dot += &format!("  n{} [label=\"{label}\"];\n", node.index());
            for successor in graph.successors(node) {
                dot += &format!("  n{} -> n{};\n", node.index(), successor.index());
            }
        }
        dot + "}\n"
    }
}

/// Graphviz reads no run of more than 16 KB without an escape, and lays out no very wide node.
const MAX_COLUMNS: usize = 160;
/// Graphviz crashes on a label of more than 32,767 lines.
const MAX_LINES: usize = 20_000;

/// `text` as the inside of a quoted label that Graphviz accepts, with its lines flush left.
///
/// Long lines are wrapped, and the middle of a label with too many lines is left out.
pub(crate) fn escape(text: &str) -> String {
    let (mut lines, mut line, mut columns) = (Vec::new(), String::new(), 0);
    for character in text.chars() {
        if character == '\n' || columns == MAX_COLUMNS {
            lines.push(std::mem::take(&mut line));
            columns = 0;
        }
        match character {
            '\n' => continue,
            '\\' | '"' => line.extend(['\\', character]),
            '&' => line += "&amp;",
            _ if character.is_control() => line += &format!("\\{}", character.escape_default()),
            _ => line.push(character),
        }
        columns += 1;
    }
    if lines.len() > MAX_LINES {
        let middle = MAX_LINES / 2..lines.len() - MAX_LINES / 2;
        lines.splice(middle.clone(), [format!("... {} lines are left out ...", middle.len())]);
    }
    lines.push(line);
    lines.join("\\l")
}
