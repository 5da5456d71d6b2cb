//! What one sweep tells the next.
//!
//! There are two kinds. A back edge *widens* its header: it brings a form or a link that the header
//! did not expect. A conflict or a cost *restricts*: some object is to be materialized. A restriction
//! found while the headers were still too narrow may be false, so only a sweep that widened nothing
//! restricts; the widenings are then forgotten, since they may no longer be needed.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::EscapeReason;
use super::form::{Form, Object, Part};
use crate::ir::{Block, Inst, Module};
use crate::tables::{Frugal, wipe};

/// A sweep finds only an object's first conflict, so after this many the rest are taken for granted.
const MANY_CONFLICTS: u32 = 3;

/// A reference that a join may have to give a merged object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Param(usize),
    Part(Object, Part),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Site(Inst),
    Merged(Block, Place),
    /// The child that a load takes from an owner that may be real.
    Loaded(Inst),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ObjectData {
    pub(super) origin: Origin,
    /// An allocation that it may come from.
    pub(super) site: Option<Inst>,
    /// Why an allocation stays where it is.
    pub(super) pinned: Option<EscapeReason>,
    /// Why and where it was last materialized, in this sweep or an earlier one.
    pub(super) last_escape: Option<(EscapeReason, Inst)>,
    pub(super) tally: ObjectTally,
    /// At how many blocks it has been in conflict.
    conflicts: u32,
    /// Toward the representative of the objects that links and joins connect it with.
    component: Object,
}

/// What one sweep did with an object.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ObjectTally {
    /// How many copies of its materialization there are, and their instructions.
    pub(super) copies: u32,
    pub(super) size: u32,
    /// It is materialized in the block that allocates it.
    pub(super) at_home: bool,
    /// An instruction folded thanks to it, or it was linked to another object.
    pub(super) useful: bool,
    /// The selects that its variable indexes cost, by frequency.
    pub(super) selects: f32,
    /// The last walk over links that met it.
    pub(super) visit: u32,
}

/// What the back edges bring to a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Carried {
    /// Always this object from before the loop.
    Same(Object),
    Varies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JoinId(pub(super) u32);

/// One object at one block with several predecessors.
#[derive(Clone, Debug)]
pub(super) struct Join {
    pub(super) block: Block,
    pub(super) object: Object,
    /// Why it is materialized on the edges rather than merged.
    pub(super) eager: Option<EscapeReason>,
    pub(super) widened: Widened,
    pub(super) tally: JoinTally,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Widened {
    pub(super) form: Form,
    pub(super) parts: SmallVec<[(Part, Carried); 1]>,
    /// It cannot stay private.
    pub(super) leaks: bool,
    /// Nothing stays known of it once leaked.
    pub(super) forgets: bool,
    /// The loop gives it another name, at this block.
    pub(super) moved: Option<Block>,
    listed: bool,
}

/// One sweep's result at a join, and what its being conditional saves and costs, by frequency.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct JoinTally {
    pub(super) form: Form,
    pub(super) entries: f32,
    pub(super) virtual_entries: f32,
    pub(super) materializations: f32,
    pub(super) branches: f32,
}

#[derive(Default)]
pub(super) struct Assumptions {
    pub(super) objects: Vec<ObjectData>,
    pub(super) joins: Vec<Join>,
    merged: FxHashMap<(Block, Place), JoinId>,
    join_ids: FxHashMap<(Block, Object), JoinId>,
    /// The joins of each header that have been widened.
    listed: FxHashMap<Block, SmallVec<[JoinId; 4]>>,
    /// Objects that a block must not rename, since their old name stays in use.
    conflicts: FxHashSet<(Block, Object)>,
    /// No edge may be taken for dead, as one was the only forward way into an irreducible loop.
    pub(super) keeps_edges: bool,
    // The rest is of the running sweep.
    pub(super) suspected: Vec<(Block, Object)>,
    /// The form at the first join reaches the second unchanged.
    pub(super) flows: Vec<(JoinId, JoinId)>,
    /// The conditional object of the first join enters the second, this often.
    pub(super) feeds: Vec<(JoinId, JoinId, f32)>,
    pub(super) widened: bool,
    unsettled: Vec<Object>,
    /// The worklist of a walk over joins, and the form that has come to each.
    pub(super) queue: Vec<JoinId>,
    arrived: Vec<Form>,
}

impl Assumptions {
    /// Forgets everything, and keeps the memory.
    pub(super) fn clear(&mut self) {
        self.objects.clear();
        self.joins.clear();
        wipe(&mut self.merged);
        wipe(&mut self.join_ids);
        wipe(&mut self.listed);
        self.conflicts.clear();
        self.keeps_edges = false;
    }

    pub(super) fn add_object(&mut self, origin: Origin, pinned: Option<EscapeReason>) -> Object {
        let site = if let Origin::Site(site) = origin { Some(site) } else { None };
        let (object, tally) = (Object(self.objects.len() as u32), ObjectTally::default());
        self.objects.add(ObjectData {
            origin,
            site,
            pinned,
            last_escape: None,
            tally,
            conflicts: 0,
            component: object,
        });
        object
    }

    fn component(&mut self, mut object: Object) -> Object {
        while self.object(object).component != object {
            let parent = self.object(object).component;
            self.object(object).component = self.object(parent).component;
            object = parent;
        }
        object
    }

    /// Notes that what is assumed of one object may bear on the other.
    pub(super) fn connect(&mut self, left: Object, right: Object) {
        let (left, right) = (self.component(left), self.component(right));
        self.object(left.max(right)).component = left.min(right);
    }

    /// Leaves in place every allocation that is connected with an object whose assumptions the last
    /// sweep changed.
    pub(super) fn pin_unsettled(&mut self) {
        let mut is_unsettled = vec![false; self.objects.len()];
        for object in std::mem::take(&mut self.unsettled) {
            is_unsettled[self.component(object).index()] = true;
        }
        for object in (0..self.objects.len() as u32).map(Object) {
            if is_unsettled[self.component(object).index()] {
                self.object(object).pinned.get_or_insert(EscapeReason::Unsettled);
            }
        }
        self.forget_widenings();
    }

    #[inline]
    pub(super) fn object(&mut self, object: Object) -> &mut ObjectData {
        &mut self.objects[object.index()]
    }

    pub(super) fn ran_out_of_fuel(&self) -> bool {
        self.objects.iter().any(|data| data.pinned == Some(EscapeReason::OutOfFuel))
    }

    /// The place at which a block makes this object, if it does.
    pub(super) fn place_at(&self, block: Block, object: Object) -> Option<Place> {
        match self.objects[object.index()].origin {
            Origin::Merged(home, place) if home == block => Some(place),
            _ => None,
        }
    }

    /// The join of the merged object of a place, which has the same name in every sweep.
    pub(super) fn merged(&mut self, block: Block, place: Place) -> JoinId {
        if let Some(&id) = self.merged.get(&(block, place)) {
            return id;
        }
        let object = self.add_object(Origin::Merged(block, place), None);
        let id = self.join_id(block, object);
        self.merged.insert((block, place), id);
        id
    }

    pub(super) fn find_merged(&self, block: Block, place: Place) -> Option<&Join> {
        self.merged.get(&(block, place)).map(|id| &self.joins[id.0 as usize])
    }

    pub(super) fn join_id(&mut self, block: Block, object: Object) -> JoinId {
        *self.join_ids.entry((block, object)).or_insert_with(|| {
            self.joins.add(Join {
                block,
                object,
                eager: None,
                widened: Widened::default(),
                tally: JoinTally::default(),
            });
            JoinId(self.joins.len() as u32 - 1)
        })
    }

    pub(super) fn find_join(&self, block: Block, object: Object) -> Option<&Join> {
        self.join_ids.get(&(block, object)).map(|id| &self.joins[id.0 as usize])
    }

    pub(super) fn join(&mut self, id: JoinId) -> &mut Join {
        &mut self.joins[id.0 as usize]
    }

    /// The objects of which a header assumes something.
    pub(super) fn listed(&self, block: Block) -> impl Iterator<Item = Object> {
        self.listed.get(&block).into_iter().flatten().map(|id| self.joins[id.0 as usize].object)
    }

    pub(super) fn is_conflict(&self, block: Block, object: Object) -> bool {
        self.objects[object.index()].conflicts >= MANY_CONFLICTS
            || self.conflicts.contains(&(block, object))
    }

    /// Lends a join's widenings to be added to, and dooms the running sweep.
    pub(super) fn widen(&mut self, id: JoinId) -> &mut Widened {
        self.widened = true;
        let join = &mut self.joins[id.0 as usize];
        self.unsettled.push(join.object);
        if !std::mem::replace(&mut join.widened.listed, true) {
            self.listed.entry(join.block).or_default().push(id);
        }
        &mut join.widened
    }

    /// Has a join materialize on its edges from now on. Says whether that is new.
    pub(super) fn make_eager(&mut self, id: JoinId, reason: EscapeReason) -> bool {
        self.unsettled.push(self.joins[id.0 as usize].object);
        let eager = &mut self.join(id).eager;
        eager.is_none() && eager.replace(reason).is_none()
    }

    /// Adds to the form that back edges bring. Says whether that changed anything.
    pub(super) fn carry(&mut self, module: &Module, id: JoinId, form: Form) -> bool {
        let old = self.join(id).widened.form;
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

    /// Pushes widened forms down chains of joins, so that a rotation of a thousand objects or a deep
    /// nest needs no sweep for each link. Returns the steps taken.
    pub(super) fn propagate(
        &mut self,
        module: &Module,
        is_header: impl Fn(Block) -> bool,
    ) -> usize {
        self.flows.sort_unstable();
        self.queue.extend((0..self.joins.len() as u32).map(JoinId));
        self.arrived.clear();
        self.arrived.extend(self.joins.iter().map(|join| join.widened.form));
        let mut steps = self.flows.len() + self.joins.len();
        while let Some(source) = self.queue.pop() {
            let mut next = self.flows.partition_point(|flow| flow.0 < source);
            while let Some(&(_, target)) = self.flows.get(next).filter(|flow| flow.0 == source) {
                (next, steps) = (next + 1, steps + 1);
                let [old, brought] = [target, source].map(|id| self.arrived[id.0 as usize]);
                if let Some(new) = old.join(module, brought).filter(|&new| new != old) {
                    self.arrived[target.0 as usize] = new;
                    self.queue.push(target);
                    if is_header(self.join(target).block) {
                        self.carry(module, target, new);
                    }
                }
            }
        }
        steps
    }

    /// Believes the conflicts that the sweep suspected. Says whether any is new.
    pub(super) fn confirm_conflicts(&mut self) -> bool {
        let count = self.conflicts.len();
        for (block, object) in self.suspected.drain(..) {
            self.objects[object.index()].conflicts +=
                u32::from(self.conflicts.insert((block, object)));
            self.unsettled.push(object);
        }
        self.conflicts.len() > count
    }

    pub(super) fn forget_widenings(&mut self) {
        self.listed.clear();
        self.joins.iter_mut().for_each(|join| join.widened = Widened::default());
    }

    pub(super) fn start_sweep(&mut self) {
        self.widened = false;
        self.suspected.clear();
        self.flows.clear();
        self.feeds.clear();
        self.unsettled.clear();
        self.joins.iter_mut().for_each(|join| join.tally = JoinTally::default());
        self.objects.iter_mut().for_each(|data| data.tally = ObjectTally::default());
    }
}
