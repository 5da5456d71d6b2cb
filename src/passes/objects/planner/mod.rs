//! The point that a sweep has reached: the heap there, and the plan so far.
//!
//! The transfer functions and the joins both work through a [`Planner`]. It offers what they have in
//! common: reading the heap, logging steps, paying for work, and [making objects real](materialize).

mod analyses;
mod marks;
mod materialize;

use bumpalo::Bump;
use smallvec::SmallVec;

use analyses::Analyses;
pub(super) use marks::Marks;

use super::components::Components;
use super::cost::Costs;
use super::heap::{Heap, Object, Record, Shape, Shapes, Snapshot, Status, Tables};
use super::locks::{HeldLocks, RealLocks};
use super::plan::{Event, Inventory, Plan, Point, Returned, Step, Survival, Symbol};
use super::policy::Policy;
use super::roster::Roster;
use super::sparse::SparseArrays;
use crate::ir::{Block, Editor, Entity, Function, Inst, Module, Repr, Value};
use crate::passes::Context;
use crate::tables::Frugal;

/// For each instruction of the function, remarks may look at this many objects whose life ends. Past
/// that, an allocation that is sunk may be reported as one that stays.
const SURVIVORS_PER_INST: usize = 32;

/// How much work is done between two looks at the budget and at cancellation.
const STEPS_PER_REPORT: usize = 1024;

/// What a planner keeps from one sweep to the next.
#[derive(Default)]
pub(super) struct PlannerMemory {
    pub(super) costs: Costs,
    /// The objects that were used after a block had renamed them, each with that block.
    pub(super) conflicts: Vec<(Block, Object)>,
    tables: Tables<'static>,
    reached: Marks<Object>,
}

pub(super) struct Planner<'a, 's> {
    pub(super) function: &'s Function,
    pub(super) module: &'s Module,
    pub(super) policy: Policy,
    pub(super) arena: &'a Bump,
    pub(super) analyses: Analyses<'s>,
    pub(super) roster: &'s mut Roster,
    pub(super) shapes: &'s mut Shapes,
    pub(super) components: &'s mut Components,
    pub(super) costs: &'s mut Costs,
    pub(super) sparse: &'s mut SparseArrays,
    pub(super) real_locks: &'s mut RealLocks,
    pub(super) heap: Heap<'a>,
    /// The locks that the sweep has removed and that are still held. One whose object is no longer virtual
    /// has been taken since.
    pub(super) locks: HeldLocks,
    pub(super) plan: Plan<'a>,
    pub(super) point: Point,
    /// Work that has not yet been reported to the pass manager.
    pub(super) unpaid: usize,
    conflicts: &'s mut Vec<(Block, Object)>,
    is_stopped: bool,
    /// False once the sweep has met a use that the plan cannot express.
    is_sound: bool,
    /// Whether any private object has had a deferred store.
    any_deferred: bool,
    /// The objects of each [`Symbol::Returned`].
    returned: bumpalo::collections::Vec<'a, &'a [Object]>,
    reached: &'s mut Marks<Object>,
    /// How many more objects may be looked at for [`Survival`]; `None` if no fates are wanted.
    survivor_allowance: Option<usize>,
    tables: &'s mut Tables<'static>,
}

impl<'a, 's> Planner<'a, 's> {
    /// A planner at the start of the function, with an empty plan.
    pub(super) fn new(
        editor: &'s Editor<'s>,
        context: &'s mut Context,
        policy: Policy,
        Inventory { roster, shapes, components, sparse, real_locks }: &'s mut Inventory,
        PlannerMemory { costs, conflicts, tables, reached }: &'s mut PlannerMemory,
        arena: &'a Bump,
        mut plan: Plan<'a>,
    ) -> Self {
        components.start_sweep();
        costs.start_sweep(roster.objects.len());
        sparse.start_sweep();
        conflicts.clear();
        plan.symbols.reset(editor.value_bound());
        let explains = policy.wants_fates || context.wants_remarks();
        let first = editor.first_inst(editor.entry()).expect("a block has a terminator");
        Self {
            function: editor,
            module: editor.module(),
            policy,
            arena,
            analyses: Analyses::new(editor, context),
            roster,
            shapes,
            components,
            costs,
            sparse,
            real_locks,
            locks: HeldLocks::new(),
            heap: Heap::new(arena, tables),
            plan,
            point: Point::Before(first),
            unpaid: 0,
            conflicts,
            is_stopped: false,
            is_sound: true,
            any_deferred: false,
            returned: bumpalo::collections::Vec::new_in(arena),
            reached,
            survivor_allowance: explains.then(|| SURVIVORS_PER_INST * editor.inst_count()),
            tables,
        }
    }

    /// Reports the work so far, now and then, and says whether the sweep should be cut short.
    #[inline]
    pub(super) fn must_stop(&mut self) -> bool {
        if self.unpaid >= STEPS_PER_REPORT {
            self.is_stopped = !self.analyses.context.work(std::mem::take(&mut self.unpaid))
                || self.components.is_clogged();
        }
        self.is_stopped
    }

    /// The plan, and whether it accounts for every use.
    pub(super) fn finish(self) -> (Plan<'a>, bool) {
        // The solver looks at the budget next.
        _ = self.analyses.context.work(self.unpaid);
        *self.tables = self.heap.into_memory();
        (self.plan, self.is_sound && !self.is_stopped)
    }

    #[inline]
    pub(super) fn log(&mut self, step: Step<'a>) {
        self.plan.steps.add((self.point, step));
    }

    #[inline]
    pub(super) fn symbol(&self, value: Value) -> Symbol {
        self.plan.symbols[value]
    }

    #[inline]
    pub(super) fn object_of(&self, value: Value) -> Option<Object> {
        self.symbol(value).object()
    }

    #[inline]
    pub(super) fn bind(&mut self, value: Value, symbol: Symbol) {
        self.plan.has_boxes |= symbol.object().is_some() && self.function.repr(value) == Repr::Any;
        self.plan.symbols[value] = symbol;
    }

    /// The record of an object that is used at this point.
    ///
    /// If a join had guessed that this name is dead, the guess is noted as wrong. Then, and for an
    /// abandoned object, the sweep goes on as if the object had leaked, and its plan is discarded.
    #[inline]
    pub(super) fn record(&mut self, object: Object) -> &'a Record<'a> {
        match self.heap.get(object) {
            _ if self.components.is_abandoned(object) => self.is_sound = false,
            Some(&Record { status: Status::Moved(block), .. }) => self.note_conflict(block, object),
            Some(record) => return record,
            None => self.is_sound = false,
        }
        &Record::LOST
    }

    /// The virtual objects that may be the same as this one.
    #[inline]
    pub(super) fn aliases_of(&self, object: Object) -> SmallVec<[Object; 4]> {
        let listed = |object| {
            self.heap
                .get(object)
                .filter(|record| record.is_virtual())
                .map_or(&[][..], |record| record.aliases)
        };
        listed(object).iter().copied().filter(|&alias| listed(alias).contains(&object)).collect()
    }

    pub(super) fn is_virtual(&self, object: Object) -> bool {
        self.heap.get(object).is_some_and(Record::is_virtual)
    }

    /// Whether an object is virtual in every run, in one shape and under one name.
    pub(super) fn is_plainly_virtual(&self, object: Object) -> bool {
        self.heap.get(object).is_some_and(|record| record.is_virtual() && !record.is_conditional())
            && self.aliases_of(object).is_empty()
    }

    /// Drops from the list the locks that materializations have taken.
    pub(super) fn forget_taken_locks(&mut self) {
        let heap = &self.heap;
        self.locks.retain(|lock| heap.get(lock.object).is_some_and(Record::is_virtual));
    }

    /// Whether materializing an object must also leak it. That holds if it may be real already, or
    /// have an alias that is. It also holds of a sparse array, whose variables may stand for
    /// elements past its length.
    #[inline]
    pub(super) fn cannot_be_private(&self, object: Object, record: &Record<'_>) -> bool {
        record.is_conditional()
            || (!record.aliases.is_empty() && !self.aliases_of(object).is_empty())
            || (self.sparse.are_present
                && self.shapes.each(record.form.shapes).any(|it| !it.sparse.is_empty()))
    }

    /// Notes that all the parts of a virtual object may be seen, not only those that have variables.
    #[inline]
    pub(super) fn need_whole(&mut self, object: Object, record: &Record<'_>) {
        let is_sparse = |shape: &Shape| shape.is_sparse(self.module);
        if self.sparse.are_present
            && record.is_virtual()
            && self.shapes.each(record.form.shapes).any(is_sparse)
        {
            self.sparse.need_whole(object);
        }
    }

    /// Notes that a block should not have renamed an object.
    pub(super) fn note_conflict(&mut self, block: Block, object: Object) {
        self.conflicts.push((block, object));
        self.is_sound = false;
    }

    pub(super) fn note_unsound(&mut self) {
        self.is_sound = false;
    }

    /// Pays for work on an object before it is done. If this says no, the object's component is
    /// abandoned and the work must be skipped.
    #[inline]
    #[must_use]
    pub(super) fn afford(&mut self, object: Object, steps: usize) -> bool {
        let is_paid = self.components.spend(object, steps);
        self.unpaid += if is_paid { steps } else { 1 };
        is_paid
    }

    /// Whether an object may hold a watched one. It must then not be conditional: on the paths where it
    /// is real or absent, its variables would keep what they hold alive too long.
    #[inline]
    pub(super) fn may_reach_watched(&self, record: &Record<'_>) -> bool {
        let module = self.module;
        let may_reach =
            |shape| module.may_reach_watched(module.layout_type(self.shapes.get(shape).layout));
        module.has_watched_layouts() && record.form.shapes.iter().any(may_reach)
    }

    /// The number of variables that an object has.
    #[inline]
    pub(super) fn size_of(&self, record: &Record<'_>) -> usize {
        self.shapes.size(self.module, record.form.shapes)
    }

    pub(super) fn any_deferred(&self) -> bool {
        self.any_deferred
    }

    /// A symbol for a value that may be or reach any of these private objects.
    pub(super) fn symbol_for_any_of(&mut self, objects: &[Object]) -> Symbol {
        self.returned.push(self.arena.alloc_slice_copy(objects));
        Symbol::Returned(Returned::from_index(self.returned.len() - 1))
    }

    pub(super) fn objects_in(&self, list: Returned) -> &'a [Object] {
        self.returned[list.index()]
    }

    /// The block of the current point.
    pub(super) fn block(&self) -> Block {
        match self.point {
            Point::Before(inst) => self.function.block_of(inst).expect("the sweep changes nothing"),
            Point::On(_, source) => source,
        }
    }

    /// How often the current point is reached.
    pub(super) fn frequency(&mut self) -> f32 {
        match (self.point, self.block()) {
            (Point::Before(_), block) => self.analyses.frequencies().block(block),
            (Point::On(edge, _), _) => self.analyses.frequencies().edge(edge),
        }
    }

    /// Counts branches on the selector at this point, if the object is conditional.
    #[inline]
    pub(super) fn count_branches(&mut self, record: &Record<'_>, branches: f32) {
        if record.is_conditional() {
            self.count_at_join(record, branches);
        }
    }

    /// Counts a cost at this point, in branches, against the last join of an object.
    pub(super) fn count_at_join(&mut self, record: &Record<'_>, branches: f32) {
        if let Some(join) = record.join {
            let frequency = self.frequency();
            self.costs.add_branches(join, branches * frequency);
        }
    }

    /// The instruction that stands for the current point in a remark.
    fn blame(&self) -> Inst {
        match self.point {
            Point::Before(inst) => inst,
            Point::On(_, source) => {
                self.function.last_inst(source).expect("a block has a terminator")
            }
        }
    }

    /// Notes that a virtual object goes on under another name.
    pub(super) fn note_renaming(&mut self, source: Object, target: Object) {
        self.components.connect(source, target);
        let site = self.roster.objects[source].site;
        let own = &mut self.roster.objects[target].site;
        *own = own.or(site);
        self.note_event(Event::Merged(source, target));
    }

    pub(super) fn note_event(&mut self, event: Event) {
        if self.survivor_allowance.is_some() {
            self.plan.events.push(event);
        }
    }

    /// Notes, for remarks, that the objects which differ from `other` end their life here.
    pub(super) fn note_survivors(
        &mut self,
        other: Snapshot,
        mut ends: impl FnMut(&Self, Object) -> bool,
    ) {
        if self.survivor_allowance.is_some_and(|allowance| allowance > 0) {
            let (mut objects, here) = (SmallVec::<[Object; 8]>::new(), self.heap.snapshot());
            self.heap.changes(here, other, &mut objects);
            self.look_at_survivors(objects.len());
            objects.retain(|object| ends(self, *object));
            objects.into_iter().for_each(|object| self.note_survivor(object));
        }
    }

    /// Says whether this many more objects may be looked at for [`note_survivor`](Self::note_survivor).
    pub(super) fn look_at_survivors(&mut self, count: usize) -> bool {
        let Some(allowance) = &mut self.survivor_allowance else { return false };
        std::mem::replace(allowance, allowance.saturating_sub(count)) > 0
    }

    /// Notes, for remarks, that an object ends its life here.
    pub(super) fn note_survivor(&mut self, object: Object) {
        let survival = match self.heap.get(object).map(|record| record.status) {
            Some(Status::Virtual) => Survival::Virtual,
            Some(Status::Private) => Survival::Private,
            _ => return,
        };
        self.plan.survivals[object] = self.plan.survivals[object].max(survival);
    }
}
