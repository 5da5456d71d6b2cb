//! Finds the block parameters that only ever hold one value.
//!
//! Take the graph in which each argument points to its parameter, and a root to every value that is
//! not one. A parameter is redundant exactly when another value dominates it there, since all that
//! flows into it has come through that value. This also finds whole cycles of parameters, as nested
//! and irreducible loops make, in one near-linear step.

use super::{Cfg, Dominators};
use crate::dataflow::{ABSENT, Graph, refill};
use crate::ir::{Editor, Value};

const ROOT: u32 = 0;

/// The memory of [`remove`](Self::remove), kept for reuse.
#[derive(Debug, Default)]
pub(crate) struct RedundantParams {
    flow: FlowGraph,
    dominators: Dominators<u32>,
    node_of: Vec<u32>,
    /// The value of each node but the root.
    values: Vec<Value>,
    /// Of each node, its highest dominator below the root.
    sources: Vec<u32>,
}

impl RedundantParams {
    /// Replaces and removes every redundant parameter, and says how many there were. `cfg` must be
    /// current but for edges split by [`Editor::position_on`], and all its blocks reachable.
    pub(crate) fn remove(&mut self, editor: &mut Editor<'_>, cfg: &Cfg) -> usize {
        self.trace(editor, cfg);
        if self.values.is_empty() {
            return 0;
        }
        self.dominators.compute(&self.flow);
        self.sources.clear();
        self.sources.extend(0..=self.values.len() as u32);
        let mut removed = 0;
        for &node in self.dominators.preorder() {
            if let Some(parent) =
                self.dominators.immediate_dominator(node).filter(|&parent| parent != ROOT)
            {
                let source = self.sources[parent as usize];
                self.sources[node as usize] = source;
                editor.replace(self.values[node as usize - 1], self.values[source as usize - 1]);
                removed += 1;
            }
        }
        if removed > 0 {
            editor.remove_params(|param| {
                let node = self.node_of[param.index()];
                node != ABSENT && self.sources[node as usize] != node
            });
        }
        removed
    }

    fn trace(&mut self, editor: &mut Editor<'_>, cfg: &Cfg) {
        refill(&mut self.node_of, editor.value_bound(), ABSENT);
        self.values.clear();
        self.flow.edges.clear();
        for block in editor.blocks().skip(1) {
            for &param in editor.params(block) {
                self.values.push(param);
                self.node_of[param.index()] = self.values.len() as u32;
            }
        }
        let params = self.values.len();
        let mut position = 0;
        let mut last_block = None;
        for index in 0..params {
            let block = editor.defining_block(self.values[index]).expect("it was just listed");
            position = if last_block.replace(block) == Some(block) { position + 1 } else { 0 };
            for &edge in cfg.incoming(block) {
                let arg = editor.resolve(editor.edge_args(edge)[position]);
                if self.node_of[arg.index()] == ABSENT {
                    self.values.push(arg);
                    self.node_of[arg.index()] = self.values.len() as u32;
                    self.flow.edges.push((ROOT, self.values.len() as u32));
                }
                self.flow.edges.push((self.node_of[arg.index()], index as u32 + 1));
            }
        }
        self.flow.index(self.values.len() + 1);
    }
}

#[derive(Debug, Default)]
struct FlowGraph {
    edges: Vec<(u32, u32)>,
    /// For each node, the first edge that leaves it and the first that enters it.
    first: Vec<[u32; 2]>,
    /// For each edge, the next with the same source and the next with the same target.
    next: Vec<[u32; 2]>,
}

impl FlowGraph {
    fn index(&mut self, nodes: usize) {
        refill(&mut self.first, nodes, [ABSENT; 2]);
        self.next.clear();
        for (edge, &(source, target)) in self.edges.iter().enumerate() {
            let leaving = std::mem::replace(&mut self.first[source as usize][0], edge as u32);
            let entering = std::mem::replace(&mut self.first[target as usize][1], edge as u32);
            self.next.push([leaving, entering]);
        }
    }

    fn chain(&self, node: u32, side: usize) -> impl Iterator<Item = (u32, u32)> {
        let mut edge = self.first[node as usize][side] as usize;
        std::iter::from_fn(move || {
            let found = *self.edges.get(edge)?;
            edge = self.next[edge][side] as usize;
            Some(found)
        })
    }
}

impl Graph for FlowGraph {
    type Node = u32;

    fn node_count(&self) -> usize {
        self.first.len()
    }

    fn entry(&self) -> u32 {
        ROOT
    }

    fn successors(&self, node: u32) -> impl Iterator<Item = u32> {
        self.chain(node, 0).map(|edge| edge.1)
    }

    fn predecessors(&self, node: u32) -> impl Iterator<Item = u32> {
        self.chain(node, 1).map(|edge| edge.0)
    }
}
