//! Finds what reaches each read, one variable at a time.
//!
//! The blocks that define a variable or may merge it are its *sites*. Each governs its subtree of the
//! dominator tree, less those of the sites below it. That cuts the tree's preorder into segments, and
//! a lookup is a binary search among them: no walk visits a block that the variable does not concern.
//!
//! The blocks that may merge are either the iterated dominance frontier of the definitions, or the
//! joins in the variable's live range. Each set holds every merge that is needed, and either can be
//! large where the other is small, so the two searches take turns and the first to finish is used.

use super::{Event, EventId, Merge, MergeId, Node, Reaching, SsaRepair, Variable, VariableData};
use crate::analysis::{Cfg, Dominators, Frontiers};
use crate::dataflow::Graph;
use crate::ir::{Block, Edge, Entity, EntitySet, Repr, SideTable, Store};
use crate::tables::Frugal;

/// The steps that each search gets in its first turn, for each definition.
const FIRST_TURN: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Scratch {
    frontiers: Frontiers<Block>,
    has_frontiers: bool,
    sites: Vec<Site>,
    /// The blocks whose frontier was found last, and that frontier. An object's fields tend to
    /// share them.
    definitions: Vec<Block>,
    frontier: Vec<Site>,
    /// The blocks that the walk over the live range has reached, as a list and as a set.
    live: Vec<Block>,
    is_live: EntitySet<Block>,
    /// The blocks that assign the variable.
    is_written: EntitySet<Block>,
    /// Where the blocks that define it are in the preorder, ascending.
    definition_starts: Vec<usize>,
    /// Where each segment starts in the preorder, and the position of the site that governs it.
    segments: Vec<(u32, Option<u32>)>,
    open_sites: Vec<u32>,
    /// The variable's assignment on each edge.
    on_edge: SideTable<Edge, Option<Reaching>>,
}

#[derive(Clone, Copy, Debug)]
struct Site {
    block: Block,
    /// The block's subtree in the preorder.
    start: u32,
    end: u32,
    /// The event that defines the variable last in the block.
    write: Option<EventId>,
    may_merge: bool,
    merge: Option<Reaching>,
}

/// The lookups for one variable.
struct Lookup<'a> {
    repair: &'a mut SsaRepair,
    dominators: &'a Dominators<Block>,
    repr: Repr,
    /// What the variable holds where no definition reaches.
    undefined: Option<Reaching>,
}

impl SsaRepair {
    /// Places the merges of every variable that has none yet. `None` if `may_go_on` has said no.
    pub(super) fn place_merges(
        &mut self,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        may_go_on: impl Fn() -> Option<()>,
    ) -> Option<()> {
        for variable in self.variables.keys() {
            may_go_on()?;
            self.place_variable(self.variables[variable], cfg, dominators, usize::MAX);
        }
        Some(())
    }

    /// Places the merges of these variables ahead of solving, and returns their *price*: the blocks
    /// that may merge them, and the arguments that their parameters may need. If that is over `limit`, it
    /// stops after about so many steps and [abandons](Self::abandon) them all instead. Either way, they
    /// must not be mentioned again.
    pub(crate) fn place_or_abandon(
        &mut self,
        variables: &[Variable],
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        limit: usize,
    ) -> Option<usize> {
        let sizes = [self.nodes.len(), self.merges.len(), self.inputs.len()];
        let price = variables.iter().try_fold(0, |spent, &variable| {
            let data = self.variables[variable];
            Some(spent + self.place_variable(data, cfg, dominators, limit - spent)?)
        });
        if price.is_none() {
            self.undo_placement(variables, sizes);
        }
        self.abandon(variables);
        price
    }

    /// Makes solving skip these variables. A read of one that is not yet resolved stays opaque.
    pub(crate) fn abandon(&mut self, variables: &[Variable]) {
        variables.iter().for_each(|&variable| self.variables[variable].reads = None);
    }

    fn undo_placement(&mut self, variables: &[Variable], [nodes, merges, inputs]: [usize; 3]) {
        self.nodes.truncate(nodes);
        self.merges.truncate(merges);
        self.inputs.truncate(inputs);
        for &variable in variables {
            list(&self.events, self.variables[variable].reads)
                .for_each(|(_, read)| self.nodes[read.node] = Node::Open);
        }
    }

    /// Resolves the reads of one variable, and returns its [price](Self::place_or_abandon).
    fn place_variable(
        &mut self,
        variable: VariableData,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        limit: usize,
    ) -> Option<usize> {
        if variable.reads.is_none() {
            return Some(0);
        }

        self.collect_definitions(variable, dominators);
        let reads = || list(&self.events, variable.reads).map(|(_, read)| read);
        let price = self.placement.add_joins(reads, cfg, dominators, limit).and_then(|sites| {
            self.placement.cut_segments();
            let mut lookup =
                Lookup { repair: self, dominators, repr: variable.repr, undefined: None };
            Some(sites + lookup.resolve(variable.reads, cfg, limit.checked_sub(sites)?)?)
        });
        for (_, event) in list(&self.events, variable.writes) {
            if let Some(edge) = event.edge {
                self.placement.on_edge[edge] = None;
            }
        }
        price
    }

    fn collect_definitions(&mut self, variable: VariableData, dominators: &Dominators<Block>) {
        let scratch = &mut self.placement;
        scratch.sites.clear();
        for (index, event) in list(&self.events, variable.writes) {
            if let Some(edge) = event.edge {
                scratch.on_edge[edge].get_or_insert(event.node);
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

fn list(
    events: &Store<EventId, Event>,
    head: Option<EventId>,
) -> impl Iterator<Item = (EventId, Event)> {
    std::iter::successors(head, |&id| events[id].next).map(|id| (id, events[id]))
}

impl Site {
    /// A site that writes or, without a write, one that may merge.
    fn new(dominators: &Dominators<Block>, block: Block, write: Option<EventId>) -> Self {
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

    /// Adds the blocks that may merge the variable to its sites. Returns the steps that this took,
    /// unless they are over `limit`.
    fn add_joins<R: Iterator<Item = Event>>(
        &mut self,
        reads: impl Fn() -> R,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        limit: usize,
    ) -> Option<usize> {
        if self.sites.len() <= 1 {
            return Some(0);
        }
        // No merge is needed above the variable's first definition. Leaving those out means that a
        // local of an inner loop costs nothing for each loop around it.
        let first = self.sites.iter().min_by_key(|site| site.start)?.block;
        let last = self.sites.iter().max_by_key(|site| site.start)?.block;
        let root = dominators.common_dominator(first, last)?;
        let mut turn = FIRST_TURN * (self.sites.len() + 2);
        loop {
            turn = turn.min(limit);
            let steps = (self.add_frontier(cfg, dominators, root, turn))
                .or_else(|| self.add_live_joins(reads(), cfg, dominators, root, turn));
            if steps.is_some() || turn == limit {
                return steps;
            }
            turn = turn.saturating_mul(4);
        }
    }

    /// Adds the iterated frontier of the sites, and returns its size, unless that is over `limit`.
    fn add_frontier(
        &mut self,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        root: Block,
        limit: usize,
    ) -> Option<usize> {
        if !std::mem::replace(&mut self.has_frontiers, true) {
            self.frontiers.compute(cfg, dominators);
        }
        let blocks = self.sites.iter().map(|site| site.block);
        if !blocks.clone().eq(self.definitions.iter().copied()) {
            let depth = dominators.depth(root) + 1;
            let frontier =
                self.frontiers.iterated_within(dominators, blocks.clone(), depth, limit)?;
            self.frontier.clear();
            self.frontier.extend(frontier.iter().map(|&block| Site::new(dominators, block, None)));
            self.definitions.clear();
            self.definitions.extend(blocks);
        }
        (self.frontier.len() <= limit).then(|| {
            self.sites.extend_from_slice(&self.frontier);
            self.frontier.len()
        })
    }

    /// Walks back from the reads to the definitions, and adds the joins on the way. Returns the
    /// number of edges followed, unless that is over `limit`.
    fn add_live_joins(
        &mut self,
        reads: impl Iterator<Item = Event>,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        root: Block,
        limit: usize,
    ) -> Option<usize> {
        let Self { sites, live, is_live, is_written, definition_starts, on_edge, .. } = self;
        is_written.extend(sites.iter().filter(|site| site.write.is_some()).map(|site| site.block));
        definition_starts.clear();
        definition_starts.extend(sites.iter().map(|site| site.start as usize));
        definition_starts.sort_unstable();
        let dominates_no_definition = |block| {
            let span = dominators.span(block);
            let first = definition_starts.partition_point(|&start| start < span.start);
            definition_starts.get(first).is_none_or(|start| !span.contains(start))
        };
        let mut reach = |live: &mut Vec<Block>, block, from_end: bool| {
            if !(from_end && is_written.contains(block)) && dominators.dominates(root, block) {
                // The variable has one value throughout a subtree without definitions.
                let top = dominators.climb_while(block, dominates_no_definition);
                if is_live.insert(top) {
                    live.push(top);
                }
            }
        };
        reads.for_each(|read| reach(live, read.block, read.edge.is_some()));
        let (mut next, mut steps) = (0, 0);
        while let Some(&block) = live.get(next) {
            next += 1;
            steps += cfg.incoming(block).len();
            if steps > limit {
                break;
            }
            for (source, &edge) in cfg.predecessors(block).zip(cfg.incoming(block)) {
                if on_edge[edge].is_none() {
                    reach(live, source, true);
                }
            }
        }
        sites.iter().for_each(|site| _ = is_written.remove(site.block));
        for block in live.drain(..) {
            is_live.remove(block);
            // The root merges only if an edge to it assigns the variable, and it is then a site already.
            if steps <= limit && block != root && cfg.incoming(block).len() > 1 {
                sites.push(Site::new(dominators, block, None));
            }
        }
        (steps <= limit).then_some(steps)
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
        segments.push((0, None));
        for index in 0..=sites.len() {
            let start = sites.get(index).map_or(u32::MAX, |site| site.start);
            while let Some(closed) = open_sites.pop_if(|open| sites[*open as usize].end <= start) {
                segments.push((sites[closed as usize].end, open_sites.last().copied()));
            }
            if index < sites.len() {
                segments.push((start, Some(index as u32)));
                open_sites.push(index as u32);
            }
        }
    }

    /// The nearest site that dominates `block`.
    fn governing(&self, dominators: &Dominators<Block>, block: Block) -> Option<usize> {
        let place = dominators.span(block).start as u32;
        let site = self.segments[self.segments.partition_point(|segment| segment.0 <= place) - 1].1;
        site.map(|site| site as usize)
    }
}

impl Lookup<'_> {
    /// Returns the number of inputs of the merges that it makes, unless that is over `limit`.
    fn resolve(&mut self, mut reads: Option<EventId>, cfg: &Cfg, limit: usize) -> Option<usize> {
        let (mut next_merge, mut inputs) = (self.repair.merges.len(), 0);
        while let Some(read) = reads.map(|read| self.repair.events[read]) {
            let node = if read.edge.is_some() {
                self.at_end(read.block)
            } else {
                self.at_start(read.block)
            };
            self.repair.nodes[read.node] = Node::Same(node);
            reads = read.next;
        }
        while let Some(&Merge { block, .. }) = self.repair.merges.get(next_merge) {
            inputs += cfg.incoming(block).len();
            if inputs > limit {
                return None;
            }
            let first = self.repair.inputs.len();
            for (source, &edge) in cfg.predecessors(block).zip(cfg.incoming(block)) {
                let input = match self.repair.placement.on_edge[edge] {
                    Some(node) => node,
                    None => self.at_end(source),
                };
                self.repair.inputs.add(input);
            }
            self.repair.merges[MergeId::from_index(next_merge)].inputs =
                (first as u32, self.repair.inputs.len() as u32);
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
            Some(event) => self.repair.events[event].node,
            None => self.merge_at(site),
        }
    }

    fn merge_at(&mut self, site: usize) -> Reaching {
        let repair = &mut *self.repair;
        let Site { block, merge, .. } = repair.placement.sites[site];
        merge.unwrap_or_else(|| {
            let node = repair.nodes.add(Node::Merge(repair.merges.next_key()));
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
        *self.undefined.get_or_insert_with(|| self.repair.nodes.add(Node::Undefined(self.repr)))
    }
}
