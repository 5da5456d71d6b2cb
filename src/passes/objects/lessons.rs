//! What one sweep learns for the next.
//!
//! A sweep guesses that loops change no structure, and that an object which a join renames is no
//! longer used under its old name. A wrong guess leads to one of two kinds of lesson:
//!
//! - A *widening*: a back edge brings a form or a link that its header did not expect.
//! - A *restriction*: some object must be materialized, because of a conflict or a cost.
//!
//! While a header is still too narrow, a conflict or a cost may be only apparent. So the solver
//! restricts only after a sweep that widened nothing. It then forgets the widenings, which the
//! restriction may have made unnecessary.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::heap::{Form, JoinId, Object, Part};
use super::reason::EscapeReason;
use super::roster::{Birth, Reference, Roster};
use crate::ir::{Block, EntitySet, Module, SideTable, Store};
use crate::tables::{Frugal, wipe};

/// A sweep finds only the first conflict of an object. Once it has had this many, the object is taken
/// to be in conflict at every join, which saves a sweep for each.
const MANY_CONFLICTS: u32 = 3;

/// What the back edges of a loop bring to one part of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Carried {
    /// Always this object, which exists before the loop.
    Same(Object),
    Varies,
}

/// The lessons about one object at one block.
#[derive(Clone, Debug)]
pub(super) struct Join {
    pub(super) block: Block,
    pub(super) object: Object,
    /// If set, the object is materialized on the incoming edges instead of merged, for this reason.
    pub(super) eager: Option<EscapeReason>,
    pub(super) widened: Widened,
}

/// What a loop header must allow for an object, beyond what the edges into the loop bring.
#[derive(Clone, Debug, Default)]
pub(super) struct Widened {
    pub(super) form: Form,
    /// The parts that the loop links to objects.
    pub(super) parts: SmallVec<[(Part, Carried); 1]>,
    /// The loop leaks it or changes its shape, so it cannot be private at the header.
    pub(super) leaks: bool,
    /// It has leaked, and the loop invalidates what was still known of it.
    pub(super) forgets: bool,
    /// The loop gives it another name, at this block.
    pub(super) moved: Option<Block>,
    /// The other objects of the header that the loop may make it an alias of.
    pub(super) aliases: SmallVec<[Object; 2]>,
    is_listed: bool,
}

#[derive(Default)]
pub(super) struct Lessons {
    pub(super) joins: Store<JoinId, Join>,
    by_reference: FxHashMap<(Block, Reference), JoinId>,
    by_object: FxHashMap<(Block, Object), JoinId>,
    /// The widened joins of each header.
    widened_at: FxHashMap<Block, SmallVec<[JoinId; 4]>>,
    /// Objects that a block must not rename, because their old name stays in use.
    conflicts: FxHashSet<(Block, Object)>,
    conflict_counts: SideTable<Object, u32>,
    /// The blocks at which a conflict leaks the object, because aliases would be too many or too costly.
    without_aliases: EntitySet<Block>,
    /// Set once an edge that was found dead turns out to be the only forward edge into an irreducible
    /// loop. From then on every edge counts as live.
    pub(super) keeps_edges: bool,
    // The fields below are reset for each sweep.
    /// Whether the sweep has widened something, and so must be repeated.
    pub(super) has_widened: bool,
    /// Pairs of joins such that the form at the first reaches the second unchanged.
    flows: Vec<(JoinId, JoinId)>,
    /// The objects about which the sweep has learnt something.
    pub(super) unsettled: Vec<Object>,
    // The memory of `propagate`.
    queue: Vec<JoinId>,
    arrived: SideTable<JoinId, Form>,
}

impl Lessons {
    /// Forgets everything, and keeps the memory.
    pub(super) fn clear(&mut self) {
        self.joins.clear();
        wipe(&mut self.by_reference);
        wipe(&mut self.by_object);
        wipe(&mut self.widened_at);
        self.conflicts.clear();
        self.conflict_counts.clear();
        self.without_aliases.clear();
        self.keeps_edges = false;
    }

    pub(super) fn start_sweep(&mut self) {
        self.has_widened = false;
        self.flows.clear();
        self.unsettled.clear();
    }

    /// The join of the merged object for a reference. The object is made on the first request.
    pub(super) fn merged(
        &mut self,
        roster: &mut Roster,
        block: Block,
        reference: Reference,
    ) -> JoinId {
        if let Some(&id) = self.by_reference.get(&(block, reference)) {
            return id;
        }
        let id = self.join_id(block, roster.add(Birth::Merged(block, reference)));
        self.by_reference.insert((block, reference), id);
        id
    }

    pub(super) fn find_merged(&self, block: Block, reference: Reference) -> Option<&Join> {
        self.by_reference.get(&(block, reference)).map(|&id| &self.joins[id])
    }

    pub(super) fn join_id(&mut self, block: Block, object: Object) -> JoinId {
        let new = || Join { block, object, eager: None, widened: Widened::default() };
        *self.by_object.entry((block, object)).or_insert_with(|| self.joins.add(new()))
    }

    pub(super) fn find_join(&self, block: Block, object: Object) -> Option<&Join> {
        self.by_object.get(&(block, object)).map(|&id| &self.joins[id])
    }

    /// The objects for which a header has been widened.
    pub(super) fn widened_at(&self, header: Block) -> impl Iterator<Item = Object> {
        self.widened_at.get(&header).into_iter().flatten().map(|&id| self.joins[id].object)
    }

    pub(super) fn is_conflict(&self, block: Block, object: Object) -> bool {
        self.conflict_counts[object] >= MANY_CONFLICTS || self.conflicts.contains(&(block, object))
    }

    pub(super) fn forbids_aliases(&self, block: Block) -> bool {
        self.without_aliases.contains(block)
    }

    /// Makes conflicts at a block leak their objects from now on. Says whether that is new.
    pub(super) fn forbid_aliases(&mut self, block: Block) -> bool {
        self.without_aliases.insert(block)
    }

    /// Lends a join's widenings to be added to. The running sweep will be repeated.
    pub(super) fn widen(&mut self, id: JoinId) -> &mut Widened {
        self.has_widened = true;
        let join = &mut self.joins[id];
        self.unsettled.push(join.object);
        if !std::mem::replace(&mut join.widened.is_listed, true) {
            self.widened_at.entry(join.block).or_default().push(id);
        }
        &mut join.widened
    }

    /// Makes a join materialize its object on the edges from now on. Says whether that is new.
    pub(super) fn make_eager(&mut self, id: JoinId, reason: EscapeReason) -> bool {
        let join = &mut self.joins[id];
        self.unsettled.push(join.object);
        join.eager.is_none() && join.eager.replace(reason).is_none()
    }

    /// Adds to the form that back edges bring. Says whether that changed anything.
    pub(super) fn carry(&mut self, module: &Module, id: JoinId, form: Form) -> bool {
        let old = self.joins[id].widened.form;
        match old.join(module, form) {
            Some(new) if new == old => false,
            Some(new) => {
                self.widen(id).form = new;
                true
            }
            None => {
                self.widen(id);
                self.make_eager(id, EscapeReason::TooManyShapes)
            }
        }
    }

    /// Notes that whatever form reaches the first join goes on to the second.
    pub(super) fn add_flow(&mut self, source: JoinId, target: JoinId) {
        self.flows.add((source, target));
    }

    /// Pushes the widened forms along the flows. Without this, a deep nest or a rotation of a thousand
    /// objects would need one sweep for each join in the chain. Returns the steps taken.
    pub(super) fn propagate(
        &mut self,
        module: &Module,
        is_header: impl Fn(Block) -> bool,
    ) -> usize {
        self.flows.sort_unstable();
        self.queue.extend(self.joins.keys());
        self.joins.keys().for_each(|id| self.arrived[id] = self.joins[id].widened.form);
        let mut steps = self.flows.len() + self.joins.len();
        while let Some(source) = self.queue.pop() {
            let mut next = self.flows.partition_point(|flow| flow.0 < source);
            while let Some(&(_, target)) = self.flows.get(next).filter(|flow| flow.0 == source) {
                (next, steps) = (next + 1, steps + 1);
                let old = self.arrived[target];
                if let Some(new) = old.join(module, self.arrived[source]).filter(|&new| new != old)
                {
                    self.arrived[target] = new;
                    self.queue.push(target);
                    if is_header(self.joins[target].block) {
                        self.carry(module, target, new);
                    }
                }
            }
        }
        steps
    }

    /// Records that these objects are still used after these blocks have renamed them. Says whether
    /// any of that is new.
    pub(super) fn add_conflicts(&mut self, conflicts: &[(Block, Object)]) -> bool {
        let count = self.conflicts.len();
        for &(block, object) in conflicts {
            self.conflict_counts[object] += u32::from(self.conflicts.insert((block, object)));
            self.unsettled.push(object);
        }
        self.conflicts.len() > count
    }

    pub(super) fn forget_widenings(&mut self) {
        self.widened_at.clear();
        self.joins.iter_mut().for_each(|join| join.widened = Widened::default());
    }
}
