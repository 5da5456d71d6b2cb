//! Drops the merges that need no parameter, and types the others.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::{Merge, Node, Reaching, SsaRepair};
use crate::analysis::value_flow::ValueFlow;
use crate::analysis::{Cfg, Dominators};
use crate::dataflow::{ABSENT, Graph, refill};
use crate::ir::{Block, Function, Module, Type, Value, ValueDef};

/// How many parameters or merges that look alike a merge is compared with.
const MAX_CANDIDATES: usize = 4;
/// How many comparisons of inputs each input pays for, since a failed proof may be long.
const COMPARISONS_PER_INPUT: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Scratch {
    flow: ValueFlow,
    /// By node.
    types: Vec<Option<Type>>,
    queue: Vec<usize>,
    twins: Twins,
}

/// The search for merges that always equal a parameter or another merge of their block.
#[derive(Debug, Default)]
struct Twins {
    /// The merges to look at: their block's place in reverse postorder, and their index.
    merges: Vec<(u32, u32)>,
    /// By what they look like: the last of a list of `candidates`.
    lookalikes: FxHashMap<u64, u32>,
    candidates: Vec<(Reaching, u32)>,
    /// Pairs to prove equal, and the nodes assumed equal meanwhile, with what they were.
    goals: Vec<(Reaching, Reaching)>,
    assumed: Vec<(Reaching, Node)>,
    allowance: usize,
}

impl SsaRepair {
    pub(super) fn drop_redundant_merges(
        &mut self,
        module: &Module,
        function: &Function,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
    ) {
        self.redundancy
            .flow
            .reset(self.nodes.len(), self.merges.iter().map(|merge| merge.node.index()));
        for index in 0..self.merges.len() {
            let Merge { node, inputs, .. } = self.merges[index].clone();
            for input in inputs {
                self.inputs[input] = self.find(self.inputs[input]);
                self.redundancy.flow.feed(self.inputs[input].index(), node.index());
            }
        }
        self.type_merges(module, function);
        for (merge, source) in self.redundancy.flow.redundant() {
            self.nodes[merge] = Node::Same(Reaching(source as u32));
        }
        self.unite_twins(function, cfg, dominators);
    }

    fn type_merges(&mut self, module: &Module, function: &Function) {
        let Scratch { flow, types, queue, .. } = &mut self.redundancy;
        refill(types, self.nodes.len(), None);
        for origin in flow.origins() {
            types[origin] = match self.nodes[origin] {
                Node::Value(value) => Some(function.type_of(value)),
                Node::Undefined(repr) => Some(repr.into()),
                _ => None,
            };
            queue.push(origin);
        }
        while let Some(source) = queue.pop() {
            let Some(incoming) = types[source].filter(|ty| ty.repr().is_managed()) else {
                continue;
            };
            for target in flow.fed_by(source) {
                let new = Some(types[target].map_or(incoming, |old| module.join(old, incoming)));
                if std::mem::replace(&mut types[target], new) != new {
                    queue.push(target);
                }
            }
        }
        for merge in &mut self.merges {
            merge.ty = types[merge.node.index()].unwrap_or(merge.ty);
        }
    }

    /// Goes through the blocks in reverse postorder, so that what comes in forward is already united.
    fn unite_twins(&mut self, function: &Function, cfg: &Cfg, dominators: &Dominators<Block>) {
        let mut twins = std::mem::take(&mut self.redundancy.twins);
        twins.merges.clear();
        for (index, merge) in (0..).zip(&self.merges) {
            if self.nodes[merge.node.index()] == Node::Merge(index) {
                twins.merges.extend(
                    dominators.order().position(merge.block).map(|place| (place as u32, index)),
                );
            }
        }
        twins.merges.sort_unstable();
        twins.lookalikes.clear();
        twins.candidates.clear();
        twins.allowance = COMPARISONS_PER_INPUT * self.inputs.len();
        let mut last_block = None;
        for next in 0..twins.merges.len() {
            let (place, index) = twins.merges[next];
            let Merge { block, node, .. } = self.merges[index as usize];
            if last_block.replace(block) != Some(block) {
                let alone = twins.merges.get(next + 1).is_none_or(|other| other.0 != place);
                if alone && function.params(block).is_empty() {
                    self.drop_if_trivial(index);
                    continue;
                }
                for &param in function.params(block) {
                    let node = self.known(param);
                    if self.nodes[node.index()] == Node::Value(param) {
                        let look = self.look(function, cfg, dominators, block, node);
                        twins.add_candidate(look, node);
                    }
                }
            }
            if self.find(node) != node || self.drop_if_trivial(index) {
                continue;
            }
            let look = self.look(function, cfg, dominators, block, node);
            let mut link = twins.lookalikes.get(&look).copied().unwrap_or(ABSENT);
            let united = (0..MAX_CANDIDATES).any(|_| {
                let Some(&(candidate, next)) = twins.candidates.get(link as usize) else {
                    return false;
                };
                link = next;
                self.try_to_unite(&mut twins, function, cfg, node, candidate)
            });
            if !united {
                twins.add_candidate(look, node);
            }
        }
        self.redundancy.twins = twins;
    }

    /// Uniting a merge's inputs may leave it with only one.
    fn drop_if_trivial(&mut self, index: u32) -> bool {
        let Merge { node, inputs, .. } = self.merges[index as usize].clone();
        let mut only = None;
        for input in inputs {
            let input = self.find(self.inputs[input]);
            if input != node && only.replace(input).is_some_and(|other| other != input) {
                return false;
            }
        }
        if self.nodes[node.index()] == Node::Merge(index) {
            self.nodes[node.index()] = only.map_or(Node::Merge(index), Node::Same);
        }
        true
    }

    /// A hash that twins share. It leaves out the merges on retreating edges, not yet united.
    fn look(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        block: Block,
        node: Reaching,
    ) -> u64 {
        let mut hasher = FxHasher::default();
        block.hash(&mut hasher);
        for (position, source) in cfg.predecessors(block).enumerate() {
            let input = self.input(function, cfg, node, position);
            let input = self.find(input);
            if !dominators.order().is_retreating(source, block)
                || self.merging_block(function, input).is_none()
            {
                input.hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// Proves two merges equal, assuming so of each pair that it meets, and unites all or none.
    fn try_to_unite(
        &mut self,
        twins: &mut Twins,
        function: &Function,
        cfg: &Cfg,
        merge: Reaching,
        other: Reaching,
    ) -> bool {
        twins.goals.clear();
        twins.assumed.clear();
        twins.goals.push((merge, other));
        while let Some((left, right)) = twins.goals.pop() {
            let (mut left, mut right) = (self.follow(left), self.follow(right));
            if left == right {
                continue;
            }
            if !matches!(self.nodes[left.index()], Node::Merge(_)) {
                (left, right) = (right, left);
            }
            let block = self.merging_block(function, right).filter(|&block| {
                matches!(self.nodes[left.index()], Node::Merge(index) if self.merges[index as usize].block == block)
                    && cfg.incoming(block).len() <= twins.allowance
            });
            let Some(block) = block else {
                twins.assumed.iter().for_each(|&(node, old)| self.nodes[node.index()] = old);
                return false;
            };
            twins.allowance -= cfg.incoming(block).len();
            for position in 0..cfg.incoming(block).len() {
                let goal = [left, right].map(|node| self.input(function, cfg, node, position));
                twins.goals.push(goal.into());
            }
            twins
                .assumed
                .push((left, std::mem::replace(&mut self.nodes[left.index()], Node::Same(right))));
        }
        true
    }

    /// As `find`, but shortens no path, since a link may be an assumption that is taken back.
    fn follow(&self, mut node: Reaching) -> Reaching {
        while let Node::Same(next) = self.nodes[node.index()] {
            node = next;
        }
        node
    }

    /// The block of a merge, or of a parameter that edges pass.
    fn merging_block(&self, function: &Function, node: Reaching) -> Option<Block> {
        match self.nodes[node.index()] {
            Node::Merge(index) => Some(self.merges[index as usize].block),
            Node::Value(value) => param_of(function, value).map(|(block, _)| block),
            Node::Same(_) | Node::Undefined(_) | Node::Open => None,
        }
    }

    /// What one incoming edge passes to a merge or a parameter.
    fn input(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        node: Reaching,
        position: usize,
    ) -> Reaching {
        match self.nodes[node.index()] {
            Node::Merge(index) => self.inputs[self.merges[index as usize].inputs.start + position],
            // A caller may be halfway through giving a parameter its arguments.
            Node::Value(value) => param_of(function, value)
                .and_then(|(block, index)| {
                    function.edge_args(cfg.incoming(block)[position]).get(index)
                })
                .map_or(node, |&argument| self.known(argument)),
            Node::Same(_) | Node::Undefined(_) | Node::Open => node,
        }
    }
}

fn param_of(function: &Function, value: Value) -> Option<(Block, usize)> {
    match function.def(value) {
        ValueDef::Param(block, index) if block != function.entry() => Some((block, index)),
        _ => None,
    }
}

impl Twins {
    fn add_candidate(&mut self, look: u64, node: Reaching) {
        let next = self.lookalikes.insert(look, self.candidates.len() as u32);
        self.candidates.push((node, next.unwrap_or(ABSENT)));
    }
}
