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

/// Keeps `text` text inside a quoted label, with its lines flush left.
pub(crate) fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\l")
}
