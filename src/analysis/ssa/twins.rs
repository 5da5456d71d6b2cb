//! Drops the merges that always equal a parameter or another merge of their block.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use super::{Node, Reaching, SsaRepair};
use crate::analysis::Cfg;
use crate::dataflow::{Graph, Order};
use crate::ir::{Block, Function, Store, Value, ValueDef, entity};
use crate::tables::refill;

/// How many parameters or merges that look alike a merge is compared with.
const MAX_CANDIDATES: usize = 4;
/// How many comparisons of inputs each input pays for, since a failed proof may be long.
const COMPARISONS_PER_INPUT: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Scratch {
    /// A hash table of one block's `candidates`: each bucket is the last of a list.
    buckets: Vec<Option<CandidateId>>,
    candidates: Store<CandidateId, Candidate>,
    /// Pairs to prove equal, and the nodes assumed equal meanwhile, with what they were.
    goals: Vec<(Reaching, Reaching)>,
    assumed: Vec<(Reaching, Node)>,
    allowance: usize,
}

entity!(struct CandidateId "candidate");

#[derive(Clone, Copy, Debug)]
struct Candidate {
    digest: u64,
    node: Reaching,
    next: Option<CandidateId>,
}

impl Scratch {
    fn bucket(&mut self, digest: u64) -> &mut Option<CandidateId> {
        let mask = self.buckets.len() - 1;
        &mut self.buckets[digest as usize & mask]
    }

    fn add_candidate(&mut self, digest: u64, node: Reaching) {
        let next = *self.bucket(digest);
        *self.bucket(digest) = Some(self.candidates.add(Candidate { digest, node, next }));
    }
}

impl SsaRepair {
    /// Visits blocks in reverse postorder, so that the inputs on forward edges are already united.
    pub(super) fn unite_twins(&mut self, function: &Function, cfg: &Cfg, order: &Order<Block>) {
        let (mut twins, mut ordered) =
            (std::mem::take(&mut self.twins), std::mem::take(&mut self.ordered));
        ordered.retain(|&(_, index)| self.nodes[self.merges[index].node] == Node::Merge(index));
        twins.allowance = COMPARISONS_PER_INPUT * self.inputs.len();
        for merges in ordered.chunk_by(|left, right| left.0 == right.0) {
            let block = self.merges[merges[0].1].block;
            let count = merges.len() + function.params(block).len();
            refill(&mut twins.buckets, (2 * count).next_power_of_two(), None);
            twins.candidates.clear();
            for &param in function.params(block) {
                let node = self.known(param);
                if self.nodes[node] == Node::Value(param) {
                    twins.add_candidate(self.digest(function, cfg, order, block, node), node);
                }
            }
            for &(_, index) in merges {
                let node = self.merges[index].node;
                // Uniting a merge's inputs may leave it with only one.
                if self.find(node) == node && !self.drop_if_trivial(index) && count > 1 {
                    let digest = self.digest(function, cfg, order, block, node);
                    if !self.unite_with_lookalike(&mut twins, function, cfg, node, digest) {
                        twins.add_candidate(digest, node);
                    }
                }
            }
        }
        (self.twins, self.ordered) = (twins, ordered);
    }

    fn unite_with_lookalike(
        &mut self,
        twins: &mut Scratch,
        function: &Function,
        cfg: &Cfg,
        merge: Reaching,
        digest: u64,
    ) -> bool {
        let (mut link, mut tries) = (*twins.bucket(digest), 0);
        while let Some(candidate) =
            link.map(|link| twins.candidates[link]).filter(|_| tries < MAX_CANDIDATES)
        {
            if candidate.digest == digest {
                if self.try_to_unite(twins, function, cfg, merge, candidate.node) {
                    return true;
                }
                tries += 1;
            }
            link = candidate.next;
        }
        false
    }

    /// A hash that twins share. It leaves out the merges on retreating edges, not yet united.
    fn digest(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        order: &Order<Block>,
        block: Block,
        node: Reaching,
    ) -> u64 {
        let mut hasher = FxHasher::default();
        for (position, source) in cfg.predecessors(block).enumerate() {
            let input = self.input(function, cfg, node, position);
            let input = self.find(input);
            if !order.is_retreating(source, block) || self.merging_block(function, input).is_none()
            {
                input.hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// Proves two merges equal by assuming it and comparing their inputs, which may be merges too.
    /// Either every pair that it has assumed equal is united, or none is.
    fn try_to_unite(
        &mut self,
        twins: &mut Scratch,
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
            if !matches!(self.nodes[left], Node::Merge(_)) {
                (left, right) = (right, left);
            }
            let block = self.merging_block(function, right).filter(|&block| {
                matches!(self.nodes[left], Node::Merge(index) if self.merges[index].block == block)
                    && cfg.incoming(block).len() <= twins.allowance
            });
            let Some(block) = block else {
                twins.assumed.iter().for_each(|&(node, old)| self.nodes[node] = old);
                return false;
            };
            twins.allowance -= cfg.incoming(block).len();
            for position in 0..cfg.incoming(block).len() {
                let goal = [left, right].map(|node| self.input(function, cfg, node, position));
                twins.goals.push(goal.into());
            }
            twins.assumed.push((left, std::mem::replace(&mut self.nodes[left], Node::Same(right))));
        }
        true
    }

    /// As `find`, but shortens no path, since a link may be an assumption that is taken back.
    fn follow(&self, mut node: Reaching) -> Reaching {
        while let Node::Same(next) = self.nodes[node] {
            node = next;
        }
        node
    }

    /// The block of a merge, or of a parameter that edges pass.
    fn merging_block(&self, function: &Function, node: Reaching) -> Option<Block> {
        match self.nodes[node] {
            Node::Merge(index) => Some(self.merges[index].block),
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
        match self.nodes[node] {
            Node::Merge(index) => self.inputs[self.merges[index].inputs().start + position],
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
