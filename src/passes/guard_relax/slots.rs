//! Adds slots to the graph: a node for each version of a slot, found by putting them in SSA form.
//!
//! A `guard_stack` makes a new version, as a `guard_type` makes a new value. A `get_stack` gets its
//! type from the version that reaches it.

use super::graph::{NodeId, Rule, Source, TypeGraph};
use crate::analysis::{Dominators, Reaching, SsaRepair, Variable};
use crate::dataflow::DenseSet;
use crate::ir::{Block, Op, Repr, Slot, TagSet, Type};
use crate::tables::{ABSENT, Frugal, lengthen};

/// What a call counts for each slot that it may write: every such version takes memory too.
const OVERWRITE_STEPS: usize = 16;

#[derive(Debug, Default)]
pub(super) struct SlotLinks {
    /// The slots that are loaded or guarded as `ref` or `any`, ascending.
    slots: Vec<(Slot, Variable)>,
    used: DenseSet,
    /// Each node with the version that it has as an input.
    reads: Vec<(NodeId, Reaching)>,
    /// By version.
    nodes: Vec<NodeId>,
    types: Vec<Type>,
    queue: Vec<NodeId>,
}

impl SlotLinks {
    /// Says whether `may_work` let it finish.
    pub(super) fn add_to(
        &mut self,
        graph: &mut TypeGraph,
        source: Source<'_>,
        dominators: &Dominators<Block>,
        ssa: &mut SsaRepair,
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        ssa.clear();
        self.reads.clear();
        self.nodes.clear();
        self.choose_slots(source, ssa);
        for &block in dominators.preorder() {
            if !self.scan(graph, source, ssa, block, &mut may_work) {
                return false;
            }
        }
        ssa.solve_in(source.types.module, source.function, source.cfg, dominators);

        for (merge, inputs) in ssa.merges() {
            let node = graph.add_node(None, Type::any(TagSet::EMPTY));
            graph.set_rule(node, Rule::Merge);
            self.name(merge, node);
            self.reads.extend(inputs.iter().map(|&input| (node, input)));
        }
        for index in 0..self.reads.len() {
            let (reader, version) = (self.reads[index].0, ssa.find(self.reads[index].1));
            if self.nodes.get(version.index()).is_none_or(|&node| node == ABSENT) {
                self.name(version, graph.add_node(None, source.types.top));
            }
            graph.link(self.nodes[version.index()], reader);
        }
        self.type_versions(graph, source);
        may_work(self.reads.len())
    }

    fn choose_slots(&mut self, source: Source<'_>, ssa: &mut SsaRepair) {
        let function = source.function;
        self.used.clear();
        for inst in function.all_insts() {
            if let Op::GetStack(slot, ty) | Op::GuardStack(slot, ty) = function.op(inst)
                && ty.repr().is_managed()
            {
                self.used.insert(slot.index());
            }
        }
        let used = self.used.iter().map(Slot::from_index);
        self.slots.clear();
        self.slots.extend(
            used.filter(|&slot| !function.slots().aliased().contains(slot))
                .map(|slot| (slot, ssa.add_variable(Repr::Any))),
        );
    }

    fn variable(&self, slot: Slot) -> Option<Variable> {
        self.slots
            .binary_search_by_key(&slot, |entry| entry.0)
            .ok()
            .map(|place| self.slots[place].1)
    }

    /// Says that a version of a slot is this node.
    fn name(&mut self, version: Reaching, node: NodeId) -> Reaching {
        lengthen(&mut self.nodes, version.index() + 1, ABSENT);
        self.nodes[version.index()] = node;
        version
    }

    fn scan(
        &mut self,
        graph: &mut TypeGraph,
        source: Source<'_>,
        ssa: &mut SsaRepair,
        block: Block,
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        let Source { types, function, .. } = source;

        if block == function.entry() {
            self.slots.iter().for_each(|entry| overwrite(ssa, entry.1, block));
        }
        for inst in function.insts(block) {
            let op = function.op(inst);
            match (op, op.slot().and_then(|slot| self.variable(slot))) {
                (Op::PutStack(_), Some(variable))
                    if function.repr(function.args(inst)[0]).is_managed() =>
                {
                    let version =
                        self.name(ssa.opaque(), graph.node_for(source, function.args(inst)[0]));
                    ssa.define_as(variable, block, version);
                }
                (Op::PutStack(_) | Op::KillStack(_), Some(variable)) => {
                    overwrite(ssa, variable, block)
                }
                (Op::GetStack(_, ty), variable) => {
                    let Some(node) = function.result(inst).and_then(|result| graph.find(result))
                    else {
                        continue;
                    };
                    graph.set_rule(
                        node,
                        variable
                            .map_or(Rule::Fixed, |_| Rule::Narrow(types.normal(ty.repr().into()))),
                    );
                    self.reads.extend(variable.map(|variable| (node, ssa.read(variable, block))));
                }
                (Op::GuardStack(_, ty), Some(variable)) => {
                    let node = graph.add_node(None, Type::any(TagSet::EMPTY));
                    let rule = graph.add_guard(inst, types.normal(ty));
                    graph.set_rule(node, rule);
                    self.reads.add((node, ssa.read(variable, block)));
                    let version = self.name(ssa.opaque(), node);
                    ssa.define_as(variable, block, version);
                }
                _ if op.is_call() => {
                    let access = function.slot_access(inst, types.module);
                    for range in access.may_write().ranges().chain(access.writes().ranges()) {
                        let place = |index: usize| {
                            self.slots.partition_point(|entry| entry.0.index() < index)
                        };
                        let written = &self.slots[place(range.start)..place(range.end)];
                        if !may_work(OVERWRITE_STEPS * written.len()) {
                            return false;
                        }
                        written.iter().for_each(|entry| overwrite(ssa, entry.1, block));
                    }
                }
                _ => {}
            }
        }
        true
    }

    /// Versions claim no type, so theirs is the least that their inputs allow.
    fn type_versions(&mut self, graph: &mut TypeGraph, source: Source<'_>) {
        let types = source.types;
        self.types.clear();
        self.types.extend(graph.nodes.iter().map(|node| node.ty));
        self.queue.extend(0..graph.nodes.len() as NodeId);
        graph.widen(types, &mut self.types, &mut self.queue, |node, ty| {
            match graph.nodes[node as usize].value {
                Some(_) => graph.nodes[node as usize].ty,
                None => types.meet(ty, graph.adds(types, node, |guard| Some(guard.tested))),
            }
        });
        graph.nodes.iter_mut().zip(&self.types).for_each(|(node, &ty)| node.ty = ty);
    }
}

/// Gives a slot a version of which nothing is known.
fn overwrite(ssa: &mut SsaRepair, variable: Variable, block: Block) {
    let version = ssa.opaque();
    ssa.define_as(variable, block, version);
}
