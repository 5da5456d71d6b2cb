//! Carries types forward through the graph: the lattice of types, on the sparse solver.
//!
//! Each node starts at the type that it has, and widens to hold what its inputs now bring.

use super::demands::Demands;
use super::graph::{NodeId, TypeGraph};
use super::testable::Types;
use crate::dataflow::{SparseAnalysis, SparseSolution};
use crate::ir::{Type, Value};

struct Reflow<'a, F> {
    types: Types<'a>,
    graph: &'a TypeGraph,
    /// What a node lets through of an input's type.
    admit: F,
}

impl<F: Fn(NodeId, Type) -> Type> SparseAnalysis for Reflow<'_, F> {
    type Node = NodeId;
    type State = Type;

    fn initial(&self, node: NodeId) -> Type {
        self.graph.nodes[node].ty
    }

    #[inline]
    fn join(&self, _: NodeId, state: &mut Type, other: &Type) -> bool {
        self.types.widen(state, *other)
    }

    #[inline]
    fn transfer(&mut self, node: NodeId, solution: &mut SparseSolution<NodeId, Type>) -> usize {
        let ty = *solution.get(node).expect("a queued node has a state");
        let raise = |output| solution.raise(self, output, &(self.admit)(output, ty));
        self.graph.outputs(node).map(raise).fold(1, |steps, _| steps + 1)
    }
}

/// The nodes' types under some change. Each method that solves says whether `may_work` let it finish.
#[derive(Debug, Default)]
pub(super) struct Widened(SparseSolution<NodeId, Type>);

impl Widened {
    /// Solves for the types that the nodes have once each guard tests only its relaxed type.
    pub(super) fn after_relaxing(
        &mut self,
        types: Types<'_>,
        graph: &TypeGraph,
        demands: &Demands,
        may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        let changed = graph.guards.iter().filter(|guard| guard.changes());
        let admit = |node, ty| {
            let passed = types.meet(ty, graph.filter(types, node, |guard| guard.relaxed));
            types.meet(passed, demands.bound(types, node))
        };
        let sources = changed.flat_map(|guard| graph.inputs(guard.node));
        self.solve(Reflow { types, graph, admit }, sources, may_work)
    }

    /// Solves for the types that the nodes would have without any guard.
    pub(super) fn without_guards(&mut self, types: Types<'_>, graph: &TypeGraph) {
        let admit = |node, ty| types.meet(ty, graph.filter(types, node, |_| None));
        let sources = graph.guards.iter().flat_map(|guard| graph.inputs(guard.node));
        self.solve(Reflow { types, graph, admit }, sources, |_| true);
    }

    /// Gives each version of a slot, which claims no type, the least that its inputs allow.
    pub(super) fn type_versions(
        &mut self,
        types: Types<'_>,
        graph: &mut TypeGraph,
        may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        let admit = |node, ty| match graph.nodes[node].value {
            Some(_) => graph.nodes[node].ty,
            None => types.meet(ty, graph.filter(types, node, |guard| Some(guard.tested))),
        };
        let versions = graph.nodes.keys().filter(|&node| graph.nodes[node].value.is_none());
        let sources = versions.flat_map(|version| graph.inputs(version));
        let is_solved = self.solve(Reflow { types, graph, admit }, sources, may_work);
        self.0.iter().for_each(|(node, &ty)| graph.nodes[node].ty = ty);
        is_solved
    }

    fn solve(
        &mut self,
        mut reflow: Reflow<'_, impl Fn(NodeId, Type) -> Type>,
        sources: impl Iterator<Item = NodeId>,
        may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        self.0.clear();
        sources.for_each(|source| self.0.enqueue(&reflow, source));
        self.0.solve(&mut reflow, may_work)
    }

    /// The type of a value, if it is now wider.
    pub(super) fn of(&self, graph: &TypeGraph, value: Value) -> Option<Type> {
        let node = graph.find(value)?;
        self.0.get(node).copied().filter(|&ty| ty != graph.nodes[node].ty)
    }

    /// The values whose types are now wider.
    pub(super) fn values(&self, graph: &TypeGraph) -> impl Iterator<Item = (Value, Type)> {
        let wider = self.0.iter().filter(|&(node, &ty)| ty != graph.nodes[node].ty);
        wider.filter_map(|(node, &ty)| Some((graph.nodes[node].value?, ty)))
    }
}
