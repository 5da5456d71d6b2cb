//! Objects that are held without being used: by a frame state, or by `keep_alive`.

use smallvec::SmallVec;

use super::Visit;
use crate::ir::{EntitySet, Frame, Operand, Repr, State};
use crate::passes::objects::heap::{Object, Record, Status};
use crate::passes::objects::plan::{Held, Step, Symbol, View};
use crate::passes::objects::planner::Marks;
use crate::passes::objects::reason::EscapeReason;

/// An exit earns the objects that it holds as much credit as this many mentions. A front end shares
/// frames between exits, so the text says little about how much an exit holds.
const MENTIONS_PER_EXIT: usize = 8;
/// A recipe for a conditional object costs only the test of its selector, which is far less than a branch.
const BRANCHES_PER_CHOICE: f32 = 0.25;

type Roots = SmallVec<[(Object, Repr); 32]>;

/// What one sweep knows of frames.
#[derive(Default)]
pub(super) struct Frames {
    seen: EntitySet<Frame>,
    /// The frames that, with their parents, hold no followed object.
    plain: EntitySet<Frame>,
    held: Marks<View>,
}

impl Frames {
    pub(super) fn clear(&mut self) {
        self.seen.clear();
        self.plain.clear();
    }
}

impl<'a> Visit<'_, 'a, '_> {
    /// Plans the frame state of an instruction that stays.
    #[inline]
    pub(super) fn describe_state(&mut self) {
        let Some(state) = self.function.state_of(self.inst) else { return };
        let mut roots = self.roots(state);
        if !self.planner.locks.is_empty() {
            self.planner.forget_taken_locks();
            roots.extend(self.planner.locks.iter().map(|lock| (lock.object, Repr::Ref)));
        }
        if roots.is_empty() {
            return;
        }
        let objects = roots.iter().map(|root| root.0);
        self.planner.components.share_out(MENTIONS_PER_EXIT, objects.clone());
        if !self.planner.policy.allows_recipes() {
            self.planner
                .materialize(&objects.collect::<SmallVec<[Object; 8]>>(), EscapeReason::Exit);
        }
        let mut held = self.hold(&roots, EscapeReason::Exit);
        if held.iter().any(|held| !held.record.aliases.is_empty()) {
            held = self.hold_aliases(held);
        }
        if !self.planner.locks.is_empty() {
            // Holding the objects may have materialized some.
            self.planner.forget_taken_locks();
            self.planner
                .log(Step::DescribeLocks(self.planner.arena.alloc_slice_copy(&self.planner.locks)));
        }
        self.planner.log(Step::Describe(held));
    }

    pub(super) fn keep_alive(&mut self, object: Object) {
        let held = self.hold(&[(object, self.function.repr(self.args[0]))], EscapeReason::Other);
        for join in held.iter().filter_map(|held| held.record.join) {
            self.planner.costs.note_kept_alive(join);
        }
        self.planner.log(Step::KeepAlive(held));
    }

    /// Prepares held objects for the choices between aliases. An alias may stand in for another, so each
    /// is held in every representation in which any is. Its record lists only the held aliases with
    /// lower handles, so that the choices form no cycle.
    fn hold_aliases(&mut self, held: &[Held<'a>]) -> &'a [Held<'a>] {
        let mut views: SmallVec<[(Object, Repr); 16]> =
            held.iter().map(|held| (held.object, held.repr)).collect();
        views.sort_unstable_by_key(|&(object, repr)| View::of(object, repr));
        let is_held = |object: &Object| views.binary_search_by_key(object, |view| view.0).is_ok();
        let has_boxes = held.iter().any(|held| held.repr == Repr::Any);
        let (arena, mut all) = (self.planner.arena, SmallVec::<[Held<'a>; 16]>::new());
        for same in views.chunk_by(|left, right| left.0 == right.0) {
            let object = same[0].0;
            let aliases: SmallVec<[Object; 4]> =
                self.planner.aliases_of(object).into_iter().filter(is_held).collect();
            let earlier = arena
                .alloc_slice_copy(&aliases[..aliases.partition_point(|&alias| alias < object)]);
            let record = &*arena.alloc(Record { aliases: earlier, ..*self.planner.record(object) });
            match has_boxes && !aliases.is_empty() {
                true => {
                    all.extend([Repr::Ref, Repr::Any].map(|repr| Held { object, repr, record }))
                }
                false => all.extend(same.iter().map(|&(_, repr)| Held { object, repr, record })),
            }
        }
        arena.alloc_slice_copy(&all)
    }

    /// The objects that a state holds directly. It leaks those that the state pins.
    fn roots(&mut self, state: State) -> Roots {
        let function = self.function;
        let mut roots = Roots::new();
        // The innermost frame that holds no followed object, and none of whose parents does.
        let mut plain_from = None;
        for frame in function.frames(state) {
            if self.transfer.frames.plain.contains(frame) {
                break;
            }
            let (values, first_root) = (function.frame(frame).values(), roots.len());
            let involved =
                values.iter().filter(|&&operand| self.add_root(&mut roots, operand)).count();
            plain_from = if involved == 0 { plain_from.or(Some(frame)) } else { None };
            if involved > 0 && self.transfer.frames.seen.insert(frame) {
                roots[first_root..].iter().for_each(|root| self.planner.components.mention(root.0));
            }
            self.planner.unpaid += 1 + values.len() / 4;
        }
        if let Some(frame) = plain_from {
            // The parent is shared by the other states of an inlined call.
            self.transfer
                .frames
                .plain
                .extend([frame].into_iter().chain(function.frame(frame).parent()));
        }
        let data = function.state(state);
        let recipes =
            data.bindings().iter().flat_map(|binding| function.recipe(binding.1).operands());
        for operand in data.pending().iter().map(|store| store.1).chain(recipes) {
            self.add_root(&mut roots, operand);
        }
        self.planner.unpaid += (data.pending().len() + data.bindings().len()) / 4;
        roots
    }

    /// Adds an operand's object to the roots, and leaks it if it is pinned. Says whether the
    /// operand may be a followed object.
    #[inline]
    fn add_root(&mut self, roots: &mut Roots, operand: Operand) -> bool {
        let is_involved = |&value: &_| {
            matches!(self.planner.symbol(value), Symbol::Object(_) | Symbol::Returned(_))
        };
        let Some(value) = operand.value().filter(is_involved) else { return false };
        if let Operand::Pinned(_) = operand {
            self.planner.leak_value(value, EscapeReason::Pinned);
        }
        roots.extend(
            self.planner.object_of(value).map(|object| (object, self.function.repr(value))),
        );
        true
    }

    /// The roots and all that they reach through virtual objects, once in each representation.
    fn hold(&mut self, roots: &[(Object, Repr)], reason: EscapeReason) -> &'a [Held<'a>] {
        loop {
            let held = self.reach_through_virtual(roots);
            // Whoever is handed a real object must find its deferred stores made.
            let step_count = self.planner.plan.steps.len();
            if self.planner.any_deferred() {
                let private = held.iter().filter(|held| held.record.status == Status::Private);
                self.planner.materialize(
                    &private.map(|held| held.object).collect::<SmallVec<[Object; 8]>>(),
                    reason,
                );
            }
            if self.planner.components.any_abandoned() {
                // This plan will be discarded.
                return &[];
            }
            if self.planner.plan.steps.len() == step_count {
                for held in &held {
                    self.planner.count_branches(held.record, BRANCHES_PER_CHOICE);
                    self.planner.need_whole(held.object, held.record);
                }
                return self.planner.arena.alloc_slice_copy(&held);
            }
        }
    }

    fn reach_through_virtual(&mut self, roots: &[(Object, Repr)]) -> SmallVec<[Held<'a>; 32]> {
        let (planner, seen) = (&mut *self.planner, &mut self.transfer.frames.held);
        let mut held = SmallVec::<[Held<'a>; 32]>::new();
        let mut add = |held: &mut SmallVec<_>, object, repr| {
            if seen.insert(View::of(object, repr)) {
                let record = planner.record(object);
                let recipe_size = if record.is_virtual() { planner.size_of(record) } else { 0 };
                if planner.afford(object, 1 + recipe_size) {
                    held.push(Held { object, repr, record });
                }
            }
        };
        roots.iter().for_each(|&(object, repr)| add(&mut held, object, repr));
        let mut next = 0;
        while let Some(&Held { record, .. }) = held.get(next) {
            for link in record.links.iter().filter(|_| record.is_virtual()) {
                add(&mut held, link.object, link.part.decl(self.module).ty().repr());
            }
            next += 1;
        }
        seen.clear();
        held
    }
}
