//! Commits an attempt that needed no fix: logs the moves of each edge, and sets the heap after the join.

use smallvec::SmallVec;

use super::Merge;
use crate::passes::objects::heap::{Form, Object, Record, Status};
use crate::passes::objects::join::aliases::log_flags;
use crate::passes::objects::join::inputs::{log_moves, may_be_copied, pass_real};
use crate::passes::objects::plan::{Event, Note, Symbol};

impl Merge<'_, '_, '_> {
    pub(super) fn log_edges(&mut self) {
        self.aliases
            .iter()
            .flatten()
            .for_each(|&object| self.planner.note_event(Event::Noted(object, Note::Aliased)));
        let aliased = if self.aliases.is_empty() { SmallVec::new() } else { self.virtual_nodes() };
        for position in 0..self.edges.len() {
            self.go_to(position);
            let edge = self.edges[position].0;
            for &(index, _) in self.params.iter().filter(|param| param.1.is_none()) {
                pass_real(self.planner, edge, index);
            }
            let targets =
                self.nodes.iter().map(|node| (node.object, node.record, node.inputs[position]));
            log_moves(self.planner, self.lessons, edge, false, targets);
            if !aliased.is_empty() {
                let relations =
                    self.relations_on(position, &aliased).expect("the attempt has found them");
                log_flags(self.planner, self.aliases.iter().copied(), &relations);
            }
            self.note_survivors(position);
        }
    }

    /// An object that loses its name on an edge, and does not go into a merged one, dies there.
    fn note_survivors(&mut self, position: usize) {
        if !self.planner.look_at_survivors(self.nodes.len() * self.edges.len()) {
            return;
        }
        let (claims, edges) = (&*self.claims, &self.edges);
        let is_unclaimed = |object| !claims.contains_key(&(position, object));
        // Comparing with every other edge would be quadratic. An object that some edge lacks is
        // nearly always missing from a neighbouring edge, the first or the last.
        let others = [0, position.saturating_sub(1), position + 1, edges.len() - 1];
        for &(_, other) in others
            .into_iter()
            .filter(|&other| other != position)
            .filter_map(|other| edges.get(other))
        {
            self.planner.note_survivors(other, |planner, object| {
                planner.heap.get_in(other, object).is_none() && is_unclaimed(object)
            });
        }
        let inputs = self.nodes.iter().filter(|node| node.is_merged).flat_map(|node| &node.inputs);
        inputs
            .filter_map(|input| input.object())
            .filter(|&object| is_unclaimed(object))
            .for_each(|object| self.planner.note_survivor(object));
    }

    /// Sets the heap after the join. Returns each merged object with each object that it renames.
    pub(super) fn set_heap(&mut self) -> SmallVec<[(Object, Object); 4]> {
        self.go_to(0);
        self.nodes
            .iter()
            .for_each(|node| self.planner.heap.set_stored(node.object, Some(node.record)));
        let mut renamings = SmallVec::new();
        for (index, node) in self.nodes.iter().enumerate().filter(|node| node.1.is_merged) {
            for (position, input) in node.inputs.iter().enumerate() {
                let Some(object) = input
                    .object()
                    .filter(|&object| self.claims.get(&(position, object)) == Some(&index))
                else {
                    continue;
                };
                renamings.push((node.object, object));
                let [record, first] = [position, 0]
                    .map(|position| self.planner.heap.get_in(self.edges[position].1, object));
                if first.is_some()
                    && record.is_some_and(|record| !may_be_copied(self.planner, record))
                {
                    self.planner
                        .heap
                        .set(object, Record::plain(Status::Moved(self.block), Form::default()));
                }
            }
        }
        self.dropped.iter().for_each(|&object| self.planner.heap.set_stored(object, None));
        for &(index, object) in &self.params {
            self.planner.bind(
                self.planner.function.params(self.block)[index],
                object.map_or(Symbol::Plain, Symbol::Object),
            );
        }
        renamings
    }
}
