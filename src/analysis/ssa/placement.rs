//! Finds what reaches each read, one variable at a time.
//!
//! The blocks that define a variable or may merge it are its *sites*. Each governs its subtree of the
//! dominator tree, less those of the sites below it. That cuts the tree's preorder into segments, and
//! a lookup is a binary search among them: no walk visits a block that the variable does not concern.

use super::{Event, Merge, Node, Reaching, SsaRepair, Variable, VariableData};
use crate::analysis::{Cfg, Dominators, Frontiers};
use crate::dataflow::Graph;
use crate::ir::{Block, Function, Repr};
use crate::tables::{ABSENT, Frugal, lengthen};

/// How far up to look for a block that dominates all of a variable's definitions.
const MAX_CLIMB: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Scratch {
    frontiers: Frontiers<Block>,
    has_frontiers: bool,
    sites: Vec<Site>,
    /// The blocks whose frontier was found last, and that frontier. An object's fields tend to
    /// share them.
    definitions: Vec<Block>,
    frontier: Vec<Site>,
    /// Where each segment starts in the preorder, and the site that governs it.
    segments: Vec<(u32, u32)>,
    open_sites: Vec<u32>,
    /// By edge: the variable's assignment on it.
    on_edge: Vec<Option<Reaching>>,
}

#[derive(Clone, Copy, Debug)]
struct Site {
    block: Block,
    /// The block's subtree in the preorder.
    start: u32,
    end: u32,
    /// The event that defines the variable last in the block.
    write: Option<u32>,
    may_merge: bool,
    merge: Option<Reaching>,
}

/// The lookups for one variable.
struct Lookup<'a> {
    repair: &'a mut SsaRepair,
    dominators: &'a Dominators<Block>,
    repr: Repr,
}

impl SsaRepair {
    /// `None` if `may_go_on` has said no.
    pub(super) fn place_merges(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        may_go_on: impl Fn() -> Option<()>,
    ) -> Option<()> {
        for index in 0..self.variables.len() {
            may_go_on()?;
            self.place_variable(self.variables[index], function, cfg, dominators, usize::MAX);
        }
        Some(())
    }

    /// What solving one variable would cost: the blocks that may merge it, and the arguments that its
    /// parameters may need. It is `None`, and has taken about `limit` steps, if that is over `limit`.
    ///
    /// Ask once all the variable's mentions are described, and before solving. Nothing changes.
    pub(crate) fn price(
        &mut self,
        variable: Variable,
        function: &Function,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        limit: usize,
    ) -> Option<usize> {
        let (nodes, merges, inputs) = (self.nodes.len(), self.merges.len(), self.inputs.len());
        let data = self.variables[variable.0 as usize];
        let price = self.place_variable(data, function, cfg, dominators, limit);
        self.nodes.truncate(nodes);
        self.merges.truncate(merges);
        self.inputs.truncate(inputs);
        list(&self.events, data.reads)
            .for_each(|(_, read)| self.nodes[read.node.index()] = Node::Open);
        price
    }

    /// Resolves the reads of one variable, and returns its [price](Self::price).
    fn place_variable(
        &mut self,
        variable: VariableData,
        function: &Function,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        limit: usize,
    ) -> Option<usize> {
        if variable.reads == ABSENT {
            return Some(0);
        }
        lengthen(&mut self.placement.on_edge, function.edge_bound(), None);
        self.collect_definitions(variable, dominators);
        let price = self.placement.add_frontier(cfg, dominators, limit).and_then(|sites| {
            self.placement.cut_segments();
            let mut lookup = Lookup { repair: self, dominators, repr: variable.repr };
            Some(sites + lookup.resolve(variable.reads, cfg, limit.checked_sub(sites)?)?)
        });
        for (_, event) in list(&self.events, variable.writes) {
            if let Some(edge) = event.edge {
                self.placement.on_edge[edge.index()] = None;
            }
        }
        price
    }

    fn collect_definitions(&mut self, variable: VariableData, dominators: &Dominators<Block>) {
        let scratch = &mut self.placement;
        scratch.sites.clear();
        for (index, event) in list(&self.events, variable.writes) {
            if let Some(edge) = event.edge {
                scratch.on_edge[edge.index()].get_or_insert(event.node);
            }
            if dominators.order().is_reachable(event.block) {
                scratch.sites.push(Site::new(
                    dominators,
                    event.block,
                    event.edge.is_none().then_some(index),
                ));
            }
        }
    }
}

fn list(events: &[Event], head: u32) -> impl Iterator<Item = (u32, Event)> {
    let at = |index: u32| events.get(index as usize).map(|&event| (index, event));
    std::iter::successors(at(head), move |(_, event)| at(event.next))
}

impl Site {
    /// A site that writes or, without a write, one that may merge.
    fn new(dominators: &Dominators<Block>, block: Block, write: Option<u32>) -> Self {
        let span = dominators.span(block);
        let (start, end) = (span.start as u32, span.end as u32);
        Self { block, start, end, write, may_merge: write.is_none(), merge: None }
    }
}

impl Scratch {
    /// Forgets the graph.
    pub(super) fn clear(&mut self) {
        self.has_frontiers = false;
        self.definitions.clear();
    }

    /// Adds the iterated frontier of the sites, and returns its size, unless that is over `limit`.
    fn add_frontier(
        &mut self,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        limit: usize,
    ) -> Option<usize> {
        if self.sites.len() <= 1 {
            return Some(0);
        }
        if !std::mem::replace(&mut self.has_frontiers, true) {
            self.frontiers.compute(cfg, dominators);
        }
        if !self.sites.iter().map(|site| &site.block).eq(&self.definitions) {
            self.find_frontier(dominators, limit)?;
        }
        (self.frontier.len() <= limit).then(|| {
            self.sites.extend_from_slice(&self.frontier);
            self.frontier.len()
        })
    }

    /// At or above a block that dominates all the sites the variable is not yet defined, so that a
    /// local of an inner loop costs nothing per outer loop.
    fn find_frontier(&mut self, dominators: &Dominators<Block>, limit: usize) -> Option<()> {
        let first = self.sites.iter().min_by_key(|site| site.start).map(|site| site.block);
        let last_start = self.sites.iter().map(|site| site.start as usize).max().unwrap_or(0);
        let depth = std::iter::successors(first, |&block| dominators.immediate_dominator(block))
            .take(MAX_CLIMB)
            .find(|&block| dominators.span(block).contains(&last_start))
            .map_or(0, |root| dominators.depth(root) + 1);
        let blocks = self.sites.iter().map(|site| site.block);
        let frontier = self.frontiers.iterated_within(dominators, blocks.clone(), depth, limit)?;
        self.frontier.clear();
        self.frontier.extend(frontier.iter().map(|&block| Site::new(dominators, block, None)));
        self.definitions.clear();
        self.definitions.extend(blocks);
        Some(())
    }

    fn cut_segments(&mut self) {
        let Self { sites, segments, open_sites, .. } = self;
        sites.sort_unstable_by_key(|site| site.start);
        sites.dedup_by(|site, kept| {
            let same = site.start == kept.start;
            if same {
                kept.write = kept.write.max(site.write);
                kept.may_merge |= site.may_merge;
            }
            same
        });
        segments.clear();
        segments.push((0, ABSENT));
        for index in 0..=sites.len() {
            let start = sites.get(index).map_or(ABSENT, |site| site.start);
            while let Some(closed) = open_sites.pop_if(|open| sites[*open as usize].end <= start) {
                segments.push((
                    sites[closed as usize].end,
                    open_sites.last().copied().unwrap_or(ABSENT),
                ));
            }
            if index < sites.len() {
                segments.push((start, index as u32));
                open_sites.push(index as u32);
            }
        }
    }

    /// The nearest site that dominates `block`.
    fn governing(&self, dominators: &Dominators<Block>, block: Block) -> Option<usize> {
        let place = dominators.span(block).start as u32;
        let site = self.segments[self.segments.partition_point(|segment| segment.0 <= place) - 1].1;
        (site != ABSENT).then_some(site as usize)
    }
}

impl Lookup<'_> {
    /// Returns the number of inputs of the merges that it makes, unless that is over `limit`.
    fn resolve(&mut self, mut reads: u32, cfg: &Cfg, limit: usize) -> Option<usize> {
        let (mut next_merge, mut inputs) = (self.repair.merges.len(), 0);
        while let Some(&read) = self.repair.events.get(reads as usize) {
            let node = if read.edge.is_some() {
                self.at_end(read.block)
            } else {
                self.at_start(read.block)
            };
            self.repair.nodes[read.node.index()] = Node::Same(node);
            reads = read.next;
        }
        while let Some(&Merge { block, .. }) = self.repair.merges.get(next_merge) {
            inputs += cfg.incoming(block).len();
            if inputs > limit {
                return None;
            }
            let first = self.repair.inputs.len();
            for (source, edge) in cfg.predecessors(block).zip(cfg.incoming(block)) {
                let input = match self.repair.placement.on_edge[edge.index()] {
                    Some(node) => node,
                    None => self.at_end(source),
                };
                self.repair.inputs.add(input);
            }
            self.repair.merges[next_merge].inputs = (first as u32, self.repair.inputs.len() as u32);
            next_merge += 1;
        }
        Some(inputs)
    }

    fn at_start(&mut self, block: Block) -> Reaching {
        let scratch = &self.repair.placement;
        match scratch.governing(self.dominators, block) {
            Some(site) if scratch.sites[site].block != block => self.after(site),
            Some(site) if scratch.sites[site].may_merge => self.merge_at(site),
            _ => match self.dominators.immediate_dominator(block) {
                Some(above) => self.at_end(above),
                None => self.undefined(),
            },
        }
    }

    fn at_end(&mut self, block: Block) -> Reaching {
        match self.repair.placement.governing(self.dominators, block) {
            Some(site) => self.after(site),
            None => self.undefined(),
        }
    }

    fn after(&mut self, site: usize) -> Reaching {
        match self.repair.placement.sites[site].write {
            Some(event) => self.repair.events[event as usize].node,
            None => self.merge_at(site),
        }
    }

    fn merge_at(&mut self, site: usize) -> Reaching {
        let repair = &mut *self.repair;
        let Site { block, merge, .. } = repair.placement.sites[site];
        merge.unwrap_or_else(|| {
            let node = repair.add_node(Node::Merge(repair.merges.len() as u32));
            repair.merges.add(Merge {
                block,
                node,
                inputs: (0, 0),
                ty: self.repr.into(),
                param: None,
            });
            *repair.placement.sites[site].merge.insert(node)
        })
    }

    fn undefined(&mut self) -> Reaching {
        self.repair.add_node(Node::Undefined(self.repr))
    }
}
