//! Finds which objects after a forward join are aliases, once all of them have their records.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Merge, Node};
use crate::passes::objects::heap::{Form, Object, Record, Status};
use crate::passes::objects::join::aliases::{MAX_ALIASES, Relations, may_alias, relations};
use crate::passes::objects::plan::Relation;

impl Merge<'_, '_, '_> {
    /// The nodes that are virtual after the join.
    pub(super) fn virtual_nodes(&self) -> SmallVec<[usize; 8]> {
        let stays = |node: &Node<'_>| {
            node.record.is_virtual() && (node.is_merged || !self.is_renamed(node.object))
        };
        (0..self.nodes.len()).filter(|&node| stays(&self.nodes[node])).collect()
    }

    pub(super) fn relations_on(&mut self, position: usize, nodes: &[usize]) -> Option<Relations> {
        self.go_to(position);
        relations(
            self.planner,
            nodes.iter().map(|&node| (self.nodes[node].object, self.nodes[node].inputs[position])),
        )
    }

    /// Lists the aliases in the records of the nodes. `None` if the join cannot have them.
    pub(super) fn find_aliases(&mut self) -> Option<()> {
        let nodes = self.virtual_nodes();
        let node_of: FxHashMap<Object, usize> =
            nodes.iter().map(|&node| (self.nodes[node].object, node)).collect();
        // Each pair is listed in both orders.
        let mut pairs = SmallVec::<[[Object; 2]; 8]>::new();
        for position in 0..self.edges.len() {
            pairs.extend(
                self.relations_on(position, &nodes)?.iter().flat_map(
                    |&Relation { pair: [left, right], .. }| [[left, right], [right, left]],
                ),
            );
        }
        for object in nodes
            .iter()
            .map(|&node| self.nodes[node].object)
            .filter(|_| !self.lessons.forbids_aliases(self.block))
        {
            let widened = self
                .lessons
                .find_join(self.block, object)
                .into_iter()
                .flat_map(|join| &join.widened.aliases);
            pairs.extend(
                widened
                    .filter(|alias| node_of.contains_key(alias))
                    .flat_map(|&alias| [[object, alias], [alias, object]]),
            );
        }
        pairs.sort_unstable();
        pairs.dedup();
        let dead = self.guess_dead_aliases(&pairs, &node_of)?;
        pairs.retain(|pair| !pair.iter().any(|object| dead.contains(object)));

        let arena = self.planner.arena;
        for object in dead {
            self.nodes[node_of[&object]].record =
                arena.alloc(Record::plain(Status::Moved(self.block), Form::default()));
        }
        for group in pairs.chunk_by(|left, right| left[0] == right[0]) {
            let Node { object, is_merged, record, .. } = self.nodes[node_of[&group[0][0]]];
            let mut join = record.join;
            // An object that only keeps its aliases from before costs nothing here.
            if is_merged || group.iter().any(|pair| self.nodes[node_of[&pair[1]]].is_merged) {
                may_alias(self.planner, self.lessons, self.block, record).then_some(())?;
                let frequency = self.planner.analyses.frequencies().block(self.block);
                self.planner.costs.note_aliased(
                    *join.insert(self.lessons.join_id(self.block, object)),
                    frequency,
                );
            }
            let aliases = arena.alloc_slice_fill_iter(group.iter().map(|pair| pair[1]));
            self.nodes[node_of[&object]].record = arena.alloc(Record { aliases, join, ..*record });
        }
        self.aliases.extend(pairs.into_iter().filter(|pair| pair[0] < pair[1]));
        Some(())
    }

    /// The sweep does not know when a name dies, so aliases pile up. Where an object has too many, the
    /// oldest are guessed to be dead. `None` if too many are known to be alive.
    fn guess_dead_aliases(
        &self,
        pairs: &[[Object; 2]],
        node_of: &FxHashMap<Object, usize>,
    ) -> Option<FxHashSet<Object>> {
        let mut dead = FxHashSet::default();
        for group in pairs
            .chunk_by(|left, right| left[0] == right[0])
            .filter(|group| group.len() > MAX_ALIASES)
        {
            let alive: SmallVec<[Object; 8]> =
                group.iter().map(|pair| pair[1]).filter(|alias| !dead.contains(alias)).collect();
            let excess = alive.len().saturating_sub(MAX_ALIASES);
            let may_be_dead = |alias: &Object| {
                !self.nodes[node_of[alias]].is_merged
                    && !self.lessons.is_conflict(self.block, *alias)
            };
            let count = dead.len();
            dead.extend(alive.into_iter().filter(may_be_dead).take(excess));
            (dead.len() == count + excess).then_some(())?;
        }
        Some(dead)
    }
}
