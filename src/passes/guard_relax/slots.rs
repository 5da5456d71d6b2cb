//! Adds slots to the graph: a node for each version of a slot, found by putting them in SSA form.
//!
//! A `guard_stack` makes a new version, as a `guard_type` makes a new value. A `get_stack` gets its
//! type from the version that reaches it.
//!
//! Many slots, times many calls that may write them or many edges into their merges, would make a
//! quadratic number of versions. A slot with too many is *hard*. It is left unlinked, and every value
//! that goes into or comes out of it is held, which is the most that any demand could have asked.

use std::cell::RefCell;
use std::ops::Range;

use super::graph::{NodeId, Rule, Source, TypeGraph};
use super::reflow::Widened;
use crate::analysis::{Dominators, Reaching, SsaRepair, Variable};
use crate::ir::{Block, EntitySet, Inst, Op, Repr, SideTable, Slot, TagSet, Type};
use crate::passes::slot_merges::MergeAllowance;
use crate::tables::{Frugal, refill};

/// How many versions calls may make in all: a base, and more for each instruction.
const OVERWRITES_BASE: usize = 1 << 13;
const OVERWRITES_PER_INST: usize = 16;

#[derive(Debug, Default)]
pub(super) struct SlotLinks {
    /// The slots that are loaded or guarded as `ref` or `any`, and are not aliased, ascending.
    linked: Vec<Linked>,
    variable_of: SideTable<Slot, Option<Variable>>,
    mentions: SideTable<Slot, u32>,
    pub(super) hard: EntitySet<Slot>,
    /// By position in `linked`: how many more calls may write that slot than the one before.
    overwrite_steps: Vec<isize>,
    /// Each node with the version that it has as an input.
    reads: Vec<(NodeId, Reaching)>,
    node_of: SideTable<Reaching, Option<NodeId>>,
    widened: Widened,
}

#[derive(Clone, Copy, Debug)]
struct Linked {
    slot: Slot,
    variable: Variable,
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
        let Source { types, function, cfg } = source;
        ssa.clear();
        self.reads.clear();
        self.node_of.clear();
        self.choose_slots(source, ssa);
        if !self.drop_often_overwritten(source, &mut may_work) {
            return false;
        }
        for &block in dominators.preorder() {
            if !self.scan(graph, source, ssa, block, &mut may_work) {
                return false;
            }
        }
        let mut allowance = MergeAllowance::new(function, cfg, dominators);
        for &Linked { slot, variable } in &self.linked {
            let placement = allowance.place(ssa, &[variable], self.mentions[slot] as usize);
            self.hard.extend(placement.is_hard.then_some(slot));
            if !may_work(placement.steps) {
                return false;
            }
        }
        let shared = RefCell::new(&mut may_work);
        let may_go_on = || shared.borrow_mut()(0).then_some(());
        if ssa.solve_while(types.module, function, cfg, dominators, may_go_on).is_none() {
            return false;
        }
        self.link_versions(graph, source, ssa);
        self.list_hard_accesses(graph, source);
        may_work(self.reads.len()) && self.widened.type_versions(types, graph, may_work)
    }

    fn choose_slots(&mut self, source: Source<'_>, ssa: &mut SsaRepair) {
        let function = source.function;
        let mut is_read = std::mem::take(&mut self.hard);
        is_read.clear();
        self.mentions.clear();
        for op in function.all_insts().map(|inst| function.op(inst)) {
            let Some(slot) = op.slot() else { continue };
            self.mentions[slot] += 1;
            if matches!(op, Op::GetStack(_, ty) | Op::GuardStack(_, ty) if ty.repr().is_managed()) {
                is_read.insert(slot);
            }
        }
        self.linked.clear();
        self.variable_of.clear();
        for slot in is_read.iter().filter(|&slot| !function.slots().aliased().contains(slot)) {
            let variable = *self.variable_of[slot].insert(ssa.add_variable(Repr::Any));
            self.linked.push(Linked { slot, variable });
        }
        is_read.clear();
        self.hard = is_read;
    }

    /// If calls would make too many versions, makes hard each slot that has more than an equal share
    /// of them. Says whether `may_work` let it finish.
    fn drop_often_overwritten(
        &mut self,
        source: Source<'_>,
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        let function = source.function;
        let allowed = OVERWRITES_BASE + OVERWRITES_PER_INST * function.inst_count();
        if self.linked.len() * function.inst_count() <= allowed {
            return true;
        }
        let mut steps = std::mem::take(&mut self.overwrite_steps);
        refill(&mut steps, self.linked.len() + 1, 0);
        let mut total = 0;
        let is_counted =
            function.all_insts().filter(|&inst| function.op(inst).is_call()).all(|call| {
                may_work(self.for_each_written(source, call, |written| {
                    steps[written.start] += 1;
                    steps[written.end] -= 1;
                    total += written.len();
                }))
            });
        if total > allowed {
            let (share, mut count, mut steps) = (allowed / self.linked.len(), 0, steps.iter());
            self.linked.retain(|linked| {
                count += steps.next().expect("there is one for each slot");
                let is_hard = count as usize > share;
                if is_hard {
                    self.hard.insert(linked.slot);
                    self.variable_of[linked.slot] = None;
                }
                !is_hard
            });
        }
        self.overwrite_steps = steps;
        is_counted
    }

    /// Visits each range of `linked` that a call may write, and returns how many ranges there are.
    fn for_each_written(
        &self,
        source: Source<'_>,
        call: Inst,
        visit: impl FnMut(Range<usize>),
    ) -> usize {
        let access = source.function.slot_access(call, source.types.module);
        let position = |index| self.linked.partition_point(|linked| linked.slot.index() < index);
        let ranges = access.may_write().ranges().chain(access.writes().ranges());
        let ranges = ranges.map(|range| position(range.start)..position(range.end));
        ranges.map(visit).fold(0, |count, ()| count + 1)
    }

    /// Describes a block's reads and writes to `ssa`. Says whether `may_work` let it finish.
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
            self.linked.iter().for_each(|linked| overwrite(ssa, linked.variable, block));
        }
        for inst in function.insts(block) {
            let op = function.op(inst);
            match (op, op.slot().and_then(|slot| self.variable_of[slot])) {
                (Op::PutStack(_), Some(variable))
                    if function.repr(function.args(inst)[0]).is_managed() =>
                {
                    let node = graph.node_for(source, function.args(inst)[0]);
                    self.define(ssa, variable, block, node);
                }
                (Op::PutStack(_) | Op::KillStack(_), Some(variable)) => {
                    overwrite(ssa, variable, block)
                }
                (Op::GetStack(_, ty), variable) => {
                    if let Some(node) = function.result(inst).and_then(|result| graph.find(result))
                    {
                        let loaded = Rule::Narrow(types.normal(ty.repr().into()));
                        graph.set_rule(node, if variable.is_some() { loaded } else { Rule::Fixed });
                        self.reads.extend(variable.map(|it| (node, ssa.read(it, block))));
                    }
                }
                (Op::GuardStack(_, ty), Some(variable)) => {
                    let node = graph.add_node(None, Type::any(TagSet::EMPTY));
                    let rule = graph.add_guard(inst, types.normal(ty), node);
                    graph.set_rule(node, rule);
                    self.reads.add((node, ssa.read(variable, block)));
                    self.define(ssa, variable, block, node);
                }
                _ if op.is_call() => {
                    let mut versions = 0;
                    let ranges = self.for_each_written(source, inst, |written| {
                        versions += written.len();
                        self.linked[written]
                            .iter()
                            .for_each(|it| overwrite(ssa, it.variable, block));
                    });
                    if !may_work(ranges + versions) {
                        return false;
                    }
                }
                _ => {}
            }
        }
        true
    }

    /// Gives a slot a new version, which is `node`.
    fn define(&mut self, ssa: &mut SsaRepair, variable: Variable, block: Block, node: NodeId) {
        let version = ssa.opaque();
        self.node_of[version] = Some(node);
        ssa.define_as(variable, block, version);
    }

    /// Adds a node for each merge, and links each reader to the version that reaches it.
    fn link_versions(&mut self, graph: &mut TypeGraph, source: Source<'_>, ssa: &mut SsaRepair) {
        for (merge, inputs) in ssa.merges() {
            let node = graph.add_node(None, Type::any(TagSet::EMPTY));
            graph.set_rule(node, Rule::Merge);
            self.node_of[merge] = Some(node);
            self.reads.extend(inputs.iter().map(|&input| (node, input)));
        }
        for &(reader, version) in &self.reads {
            let unknown = || graph.add_node(None, source.types.top);
            let version = *self.node_of[ssa.find(version)].get_or_insert_with(unknown);
            graph.link(version, reader);
        }
    }

    fn list_hard_accesses(&self, graph: &mut TypeGraph, source: Source<'_>) {
        if self.hard.is_empty() {
            return;
        }
        let function = source.function;
        let is_hard = |inst| function.op(inst).slot().is_some_and(|slot| self.hard.contains(slot));
        for inst in function.all_insts().filter(|&inst| is_hard(inst)) {
            let value = function.result(inst).or(function.args(inst).first().copied());
            let node = value.and_then(|value| graph.find(value));
            graph.at_hard_slots.extend(node.map(|node| (node, inst)));
        }
        let guards = graph.guards.iter().filter(|guard| is_hard(guard.inst));
        graph.at_hard_slots.extend(guards.map(|guard| (guard.node, guard.inst)));
    }
}

/// Gives a slot a version of which nothing is known.
fn overwrite(ssa: &mut SsaRepair, variable: Variable, block: Block) {
    let version = ssa.opaque();
    ssa.define_as(variable, block, version);
}
