//! Carries demands backward to the guards, and the relaxed types forward.
//!
//! A use may demand more than its operand's type gives: it then stands behind a test whose result it
//! does not take, such as an `is_type` branch or a guard on another name for the value. We cannot
//! tell what it relies on, so we *hold* the value: it and all its other names keep their types.

use super::graph::{Guard, NodeId, Rule, Source, TypeGraph};
use super::slots::SlotLinks;
use super::testable::Types;
use super::uses::for_each_demand;
use crate::analysis::{Dominators, SsaRepair};
use crate::dataflow::DenseSet;
use crate::ir::{Block, Inst, Type, Value, ValueDef};
use crate::tables::refill;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Bound {
    ty: Type,
    is_held: bool,
}

/// A demand on its way.
#[derive(Clone, Copy, Debug)]
struct Request {
    node: NodeId,
    bound: Bound,
    user: Option<Inst>,
}

#[derive(Debug, Default)]
pub(super) struct Demands {
    pub(super) graph: TypeGraph,
    slots: SlotLinks,
    seen_recipes: DenseSet,
    /// By node.
    bounds: Vec<Bound>,
    relaxed: Vec<Type>,
    requests: Vec<Request>,
    queue: Vec<NodeId>,
    /// During a dry run: what it has overwritten.
    trail: Option<Vec<(NodeId, Bound, Option<Guard>)>>,
    needs_slots: bool,
    work: usize,
}

impl Demands {
    /// Finds every guard's widest type, unless a demand reaches a slot, and says whether it did.
    pub(super) fn solve_without_slots(&mut self, source: Source<'_>) -> bool {
        self.graph.build(source);
        self.work = 0;
        !self.graph.has_typed_slots && self.solve(source)
    }

    /// Goes on where that has failed, and says whether `may_work` let it finish.
    pub(super) fn solve_with_slots(
        &mut self,
        source: Source<'_>,
        dominators: &Dominators<Block>,
        ssa: &mut SsaRepair,
        may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        for guard in &mut self.graph.guards {
            (guard.relaxed, guard.blame) = (None, None);
        }
        let is_linked = self.slots.add_to(&mut self.graph, source, dominators, ssa, may_work);
        if is_linked {
            self.solve(source);
        }
        is_linked
    }

    /// Says whether every demand could be followed.
    fn solve(&mut self, source: Source<'_>) -> bool {
        let types = source.types;
        self.needs_slots = false;
        refill(&mut self.bounds, self.graph.nodes.len(), Bound { ty: types.top, is_held: false });
        let mut seen_recipes = std::mem::take(&mut self.seen_recipes);
        for_each_demand(source, &mut seen_recipes, |value, ty, user| {
            self.demand(types, value, ty, Some(user))
        });
        self.seen_recipes = seen_recipes;
        self.keep_unexplained_types(source);
        !self.needs_slots
    }

    /// A type that does not follow from a node's inputs rests on something that we cannot see. One
    /// that nothing has marks code that never runs, and that may not be fit to.
    fn keep_unexplained_types(&mut self, source: Source<'_>) {
        let types = source.types;
        for node in 0..self.graph.nodes.len() as NodeId {
            let data = self.graph.nodes[node as usize];
            let adds = self.graph.adds(types, node, |guard| Some(guard.tested));
            let follows =
                |input| types.fits(types.meet(self.graph.nodes[input as usize].ty, adds), data.ty);
            if data.ty.tags().is_empty() || !self.graph.inputs(node).all(follows) {
                let user = data.value.and_then(|value| match source.function.def(value) {
                    ValueDef::Param(block, _) => source.function.first_inst(block),
                    _ => source.function.defining_inst(value),
                });
                self.propagate(
                    types,
                    Request { node, bound: Bound { ty: data.ty, is_held: false }, user },
                );
            }
        }
    }

    #[inline]
    fn demand(&mut self, types: Types<'_>, value: Value, ty: Type, user: Option<Inst>) {
        let Some(node) = self.graph.find(value) else { return };
        let ty = types.normal(ty);
        // A host may know a layout from the tag alone. No guard can then have told it more.
        let known = self.graph.nodes[node as usize].ty;
        let by_tag = known.layout().is_none()
            && known.tags().single().is_some_and(|tag| {
                types.module.object_tags().contains(tag)
                    && !self.graph.tested_by_layout.contains(tag)
            });
        let ty = if by_tag && ty.layout().is_some() {
            known.with_tags(known.tags() & ty.tags())
        } else {
            ty
        };
        self.propagate(types, Request { node, bound: Bound { ty, is_held: false }, user });
    }

    /// Whether one more demand would change any guard. It leaves no trace.
    pub(super) fn dry_run(&mut self, types: Types<'_>, value: Value, ty: Type) -> bool {
        self.trail = Some(Vec::new());
        self.demand(types, value, ty, None);
        let mut changes = false;
        for (node, bound, guard) in self.trail.take().into_iter().flatten().rev() {
            self.bounds[node as usize] = bound;
            if let (Rule::Guard(index), Some(old)) = (self.graph.nodes[node as usize].rule, guard) {
                changes |= std::mem::replace(&mut self.graph.guards[index as usize], old).relaxed
                    != old.relaxed;
            }
        }
        changes
    }

    fn propagate(&mut self, types: Types<'_>, request: Request) {
        self.tighten(types, request);
        while let Some(request) = self.requests.pop() {
            self.tighten(types, request);
        }
    }

    /// Meets a node's bound with a demand, and asks its neighbours for what that takes.
    fn tighten(&mut self, types: Types<'_>, Request { node, bound: wanted, user }: Request) {
        self.work += 1;
        let (data, old) = (self.graph.nodes[node as usize], self.bounds[node as usize]);
        if types.fits(old.ty, wanted.ty) && old.is_held >= wanted.is_held {
            return;
        }
        let mut new =
            Bound { ty: types.meet(old.ty, wanted.ty), is_held: old.is_held || wanted.is_held };
        if new.is_held || !types.fits(data.ty, new.ty) {
            new = Bound { ty: types.meet(new.ty, data.ty), is_held: true };
        }
        self.bounds[node as usize] = new;
        let guard = if let Rule::Guard(index) = data.rule { Some(index as usize) } else { None };
        if let Some(trail) = &mut self.trail {
            trail.push((node, old, guard.map(|index| self.graph.guards[index])));
        }
        if let Some(index) = guard {
            let known = self
                .graph
                .inputs(node)
                .next()
                .map_or(types.top, |input| self.graph.nodes[input as usize].ty);
            let guard = &mut self.graph.guards[index];
            let relaxed = if new.is_held {
                Some(guard.tested)
            } else {
                types.widest_test(guard.tested, known, new.ty)
            };
            if std::mem::replace(&mut guard.relaxed, relaxed) != relaxed {
                guard.blame = user;
            }
        }
        self.needs_slots |= new.is_held && data.rule == Rule::Unlinked;

        let ty = types.residue(new.ty, self.graph.adds(types, node, |guard| guard.relaxed));
        let bound = Bound { ty, is_held: new.is_held && data.rule != Rule::Merge };
        if bound != (Bound { ty: types.top, is_held: false }) {
            self.requests.extend(self.graph.inputs(node).map(|node| Request { node, bound, user }));
        }
        if new.is_held && !old.is_held {
            let names = self
                .graph
                .outputs(node)
                .filter(|&output| self.graph.nodes[output as usize].rule != Rule::Merge);
            self.requests.extend(names.map(|node| Request {
                node,
                bound: Bound { ty: types.top, is_held: true },
                user,
            }));
        }
    }

    /// Gives each node the type that it has once the guards are relaxed.
    pub(super) fn reflow(&mut self, types: Types<'_>) {
        let (graph, bounds) = (&self.graph, &self.bounds);
        self.relaxed.clear();
        self.relaxed.extend(graph.nodes.iter().map(|node| node.ty));
        let changed = graph.guards.iter().filter(|guard| guard.changes());
        self.queue.extend(changed.flat_map(|guard| graph.inputs(guard.node)));
        graph.widen(types, &mut self.relaxed, &mut self.queue, |node, ty| {
            types.meet(
                types.meet(ty, graph.adds(types, node, |guard| guard.relaxed)),
                bounds[node as usize].ty,
            )
        });
    }

    /// A node's type as of the last [`reflow`](Self::reflow).
    pub(super) fn relaxed_type(&self, node: NodeId) -> Type {
        self.relaxed[node as usize]
    }

    pub(super) fn widened_values(&self) -> impl Iterator<Item = (Value, Type)> {
        let widened =
            self.graph.nodes.iter().zip(&self.relaxed).filter(|(node, ty)| node.ty != **ty);
        widened.filter_map(|(node, &ty)| Some((node.value?, ty)))
    }

    /// The steps taken since this was last called.
    pub(super) fn take_work(&mut self) -> usize {
        std::mem::take(&mut self.work)
    }
}
