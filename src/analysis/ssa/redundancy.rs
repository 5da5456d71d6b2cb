//! Drops the merges that only ever pass on one value, and types the others.

use super::{MergeId, Node, Reaching, SsaRepair};
use crate::analysis::value_flow::ValueFlow;
use crate::ir::{Entity, EntitySet, Function, Module, Type};
use crate::tables::Frugal;

#[derive(Debug, Default)]
pub(super) struct Scratch {
    flow: ValueFlow,
    /// The merges whose own inputs do not show whether they are needed, as in a cycle of merges.
    open: Vec<MergeId>,
    /// The open merges that a type has reached.
    typed: EntitySet<MergeId>,
    queue: Vec<usize>,
}

impl SsaRepair {
    pub(super) fn drop_redundant_merges(&mut self, module: &Module, function: &Function) {
        let merges = self.merges.iter().map(|merge| merge.node.index());
        self.redundancy.flow.reset(self.nodes.len(), merges);
        for next in 0..self.ordered.len() {
            let index = self.ordered[next].1;
            if !self.drop_if_trivial(index) && !self.settle(module, function, index) {
                self.redundancy.open.add(index);
            }
        }
        if self.redundancy.open.is_empty() {
            return;
        }
        while let Some(index) = self.redundancy.open.pop() {
            let merge = self.merges[index];
            for input in merge.inputs() {
                self.inputs[input] = self.find(self.inputs[input]);
                self.redundancy.flow.feed(self.inputs[input].index(), merge.node.index());
            }
        }
        self.type_open_merges(module, function);
        for (merge, source) in self.redundancy.flow.redundant() {
            self.nodes[Reaching::from_index(merge)] = Node::Same(Reaching::from_index(source));
        }
    }

    /// Drops a merge that has only one input besides itself, and says whether it has no more.
    pub(super) fn drop_if_trivial(&mut self, index: MergeId) -> bool {
        let merge = self.merges[index];
        let (mut only, mut is_trivial) = (None, true);
        for position in merge.inputs() {
            let input = self.find(self.inputs[position]);
            self.inputs[position] = input;
            is_trivial &= input == merge.node || *only.get_or_insert(input) == input;
        }
        if let Some(only) = only.filter(|_| is_trivial) {
            self.nodes[merge.node] = Node::Same(only);
        }
        is_trivial
    }

    /// Gives a merge its type if its inputs alone show that it is needed, and says whether they do.
    fn settle(&mut self, module: &Module, function: &Function, index: MergeId) -> bool {
        let merge = self.merges[index];
        let inputs = self.inputs[merge.inputs()].iter().filter(|&&input| input != merge.node);
        let inputs = inputs.map(|input| input.index());
        let (flow, has_type) = (&mut self.redundancy.flow, merge.ty.repr().is_managed());
        let is_settled = (!has_type || inputs.clone().all(|input| flow.is_origin(input)))
            && flow.settle(merge.node.index(), inputs.clone());
        if is_settled && has_type {
            let types = inputs.filter_map(|input| self.type_of(function, input));
            let joined = types.reduce(|left, right| module.join(left, right));
            self.merges[index].ty = joined.unwrap_or(merge.ty);
        }
        is_settled
    }

    fn type_of(&self, function: &Function, node: usize) -> Option<Type> {
        match self.nodes[Reaching::from_index(node)] {
            Node::Value(value) => Some(function.type_of(value)),
            Node::Merge(index) => Some(self.merges[index].ty),
            Node::Undefined(repr) => Some(repr.into()),
            Node::Same(_) | Node::Open => None,
        }
    }

    fn type_open_merges(&mut self, module: &Module, function: &Function) {
        self.redundancy.typed.clear();
        self.redundancy.queue.extend(self.redundancy.flow.origins());
        while let Some(source) = self.redundancy.queue.pop() {
            let Some(incoming) = self.type_of(function, source).filter(|ty| ty.repr().is_managed())
            else {
                continue;
            };
            let Scratch { flow, typed, queue, .. } = &mut self.redundancy;
            for target in flow.fed_by(source) {
                let Node::Merge(index) = self.nodes[Reaching::from_index(target)] else {
                    unreachable!("it is open")
                };
                let ty = &mut self.merges[index].ty;
                let old = (!typed.insert(index)).then_some(*ty);
                *ty = old.map_or(incoming, |old| module.join(old, incoming));
                if old != Some(*ty) {
                    queue.push(target);
                }
            }
        }
    }
}
