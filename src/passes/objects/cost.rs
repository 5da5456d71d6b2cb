//! Whether staying virtual pays at run time. A sweep tallies what its plan would cost, and whatever
//! costs more than it saves is restricted for the next sweep.

use super::heap::{Form, JoinId, Object};
use super::lessons::Lessons;
use super::policy::{Goal, Policy};
use super::reason::EscapeReason;
use super::roster::{Birth, Kept, Roster};
use crate::ir::{Inst, SideTable};
use crate::tables::Frugal;

/// The cost of an allocation with its share of collection, counted in branches.
const ALLOCATION_COST: f32 = 64.0;
/// The cost of a comparison and a select, counted in branches.
pub(super) const SELECT_COST: f32 = 1.5;
/// Copies of materializations may add this many instructions for each one of the function.
const GROWTH_PER_INST: usize = 2;
/// Those copies may add this many instructions besides, so that the limit is not too tight for a
/// small function.
const GROWTH_FLOOR: usize = 256;

/// What one sweep did with an object.
#[derive(Clone, Copy, Debug, Default)]
struct ObjectTally {
    /// How many places materialize it, and their instructions in all.
    copies: u32,
    size: u32,
    /// Why and where it was last materialized.
    last_escape: Option<(EscapeReason, Inst)>,
    /// Whether it is materialized in the block that allocates it.
    escapes_at_home: bool,
    /// Whether following it let an instruction fold, or it was linked to another object.
    is_useful: bool,
    /// The cost of the selects for its variable indexes, weighted by frequency.
    selects: f32,
}

impl ObjectTally {
    /// The instructions that its materializations add, beyond those of one copy.
    fn growth(&self) -> usize {
        (self.size - self.size / self.copies.max(1)) as usize
    }
}

/// What being conditional at a join saves and costs. The numbers are frequencies.
#[derive(Clone, Copy, Debug, Default)]
struct JoinTally {
    form: Form,
    entries: f32,
    virtual_entries: f32,
    materializations: f32,
    branches: f32,
    /// How often the join is entered, if it gives the object aliases.
    aliased_entries: Option<f32>,
    may_reach_watched: bool,
    is_kept_alive: bool,
}

impl JoinTally {
    /// An object that is materialized as often as it enters the join saves nothing. That also keeps
    /// an allocation from sinking into a block that is hotter than its own.
    fn pays(&self) -> bool {
        let stays_virtual = 1.0 - self.materializations / self.entries;
        self.branches < ALLOCATION_COST * self.virtual_entries * stays_virtual
    }

    fn add_branches(&mut self, frequency: f32) {
        // Never zero, so that a use in a block that is said not to run still counts as a use.
        self.branches += frequency.max(f32::MIN_POSITIVE);
    }
}

/// One materialization of a virtual object.
pub(super) struct Materialization {
    pub(super) reason: EscapeReason,
    pub(super) blame: Inst,
    /// Its number of instructions.
    pub(super) size: usize,
    /// Whether it is in the block of the object's `new`.
    pub(super) is_at_home: bool,
}

#[derive(Default)]
pub(super) struct Costs {
    objects: SideTable<Object, ObjectTally>,
    joins: SideTable<JoinId, JoinTally>,
    /// The conditional object of the first join enters the second join, with this frequency.
    feeds: Vec<(JoinId, JoinId, f32)>,
    queue: Vec<JoinId>,
}

/// Tallying.
impl Costs {
    pub(super) fn start_sweep(&mut self, object_count: usize) {
        self.objects.reset(object_count);
        self.joins.clear();
        self.feeds.clear();
    }

    /// Notes that something was gained from following an object.
    #[inline]
    pub(super) fn note_useful(&mut self, object: Object) {
        self.objects[object].is_useful = true;
    }

    /// Counts branches on a selector against the join that made the object conditional.
    pub(super) fn add_branches(&mut self, join: JoinId, frequency: f32) {
        self.joins[join].add_branches(frequency);
    }

    pub(super) fn add_conditional_materialization(&mut self, join: JoinId, frequency: f32) {
        self.joins[join].add_branches(frequency);
        self.joins[join].materializations += frequency;
    }

    pub(super) fn add_materialization(&mut self, object: Object, materialization: Materialization) {
        let tally = &mut self.objects[object];
        tally.last_escape = Some((materialization.reason, materialization.blame));
        tally.copies += 1;
        tally.size = tally.size.saturating_add(materialization.size as u32);
        tally.escapes_at_home |= materialization.is_at_home;
    }

    /// Counts the selects of one access by a variable index, unless the selects of this object would
    /// then cost more than allocating it. Says whether it did.
    pub(super) fn try_selects(
        &mut self,
        object: Object,
        length: u32,
        access_frequency: f32,
        allocation_frequency: f32,
    ) -> bool {
        let saving = allocation_frequency * (ALLOCATION_COST + length as f32);
        let selects = &mut self.objects[object].selects;
        let total = *selects + access_frequency * SELECT_COST * (length - 1) as f32;
        if total <= saving {
            *selects = total;
        }
        total <= saving
    }

    /// The form that a join has given its object in this sweep.
    pub(super) fn form_at(&self, join: JoinId) -> Form {
        self.joins[join].form
    }

    /// Counts one edge into a join.
    pub(super) fn add_entry(&mut self, join: JoinId, form: Form, frequency: f32, is_virtual: bool) {
        let tally = &mut self.joins[join];
        tally.form = form;
        tally.entries += frequency;
        tally.virtual_entries += if is_virtual { frequency } else { 0.0 };
    }

    /// Notes that a join's object must not be conditional if it is used, whatever that would save.
    pub(super) fn note_watched(&mut self, join: JoinId) {
        self.joins[join].may_reach_watched = true;
    }

    pub(super) fn note_kept_alive(&mut self, join: JoinId) {
        self.joins[join].is_kept_alive = true;
    }

    /// Notes that a join, which runs this often, gives its object aliases.
    pub(super) fn note_aliased(&mut self, join: JoinId, frequency: f32) {
        self.joins[join].aliased_entries = Some(frequency);
    }

    /// Notes that the conditional object of one join enters a later one.
    pub(super) fn add_feed(&mut self, earlier: JoinId, later: JoinId, frequency: f32) {
        self.feeds.add((earlier, later, frequency));
    }
}

/// Judging.
impl Costs {
    /// Keeps the allocations, and makes eager the joins, that cost more than they save. Says
    /// whether there were any, in which case another sweep is needed.
    pub(super) fn restrict(
        &mut self,
        policy: Policy,
        inst_count: usize,
        roster: &mut Roster,
        lessons: &mut Lessons,
    ) -> bool {
        policy.rewrites()
            && (self.drop_costly_joins(policy, lessons)
                | self.limit_growth(inst_count, roster, lessons)
                | (policy.goal == Goal::Replace && self.keep_useless(roster)))
    }

    fn drop_costly_joins(&mut self, policy: Policy, lessons: &mut Lessons) -> bool {
        self.feeds.sort_by_key(|feed| feed.1);
        self.queue.extend(lessons.joins.keys());
        let mut changed = false;
        while let Some(join) = self.queue.pop() {
            let tally = self.joins[join];
            // Aliases save at most one allocation for each entry.
            if tally
                .aliased_entries
                .is_some_and(|entries| tally.branches > ALLOCATION_COST * entries)
            {
                changed |= lessons.forbid_aliases(lessons.joins[join].block);
            }
            // An object that nothing uses stays as it is: materializing it would revive what it holds.
            let is_fine = !tally.form.is_conditional()
                || match tally.may_reach_watched {
                    true => tally.branches == 0.0 && !tally.is_kept_alive,
                    false => tally.branches == 0.0 || (policy.conditional && tally.pays()),
                };
            if is_fine || !lessons.make_eager(join, EscapeReason::Unprofitable) {
                continue;
            }
            changed = true;
            // Its edges will now materialize what earlier joins left conditional. Charging those
            // joins at once saves a sweep for each join in a chain.
            let first = self.feeds.partition_point(|feed| feed.1 < join);
            for &(earlier, _, frequency) in
                self.feeds[first..].iter().take_while(|feed| feed.1 == join)
            {
                self.joins[earlier].add_branches(frequency);
                self.joins[earlier].materializations += frequency;
                self.queue.push(earlier);
            }
        }
        changed
    }

    /// While materializations add too much code, takes the object that adds most and has it
    /// allocated in one place: its `new`, or the edges of its join.
    fn limit_growth(&self, inst_count: usize, roster: &mut Roster, lessons: &mut Lessons) -> bool {
        let growths = || self.objects.iter().map(|(object, tally)| (tally.growth(), object));
        let mut growth: usize = growths().map(|entry| entry.0).sum();
        let allowed = GROWTH_PER_INST * inst_count + GROWTH_FLOOR;
        if growth <= allowed {
            return false;
        }
        let mut largest: Vec<_> = growths().collect();
        largest.sort_unstable();
        let mut changed = false;
        while let Some((size, object)) = largest.pop().filter(|_| growth > allowed) {
            growth -= size;
            changed |= match roster.objects[object].birth {
                Birth::Site(_) => {
                    let blame = self.objects[object].last_escape.map(|escape| escape.1);
                    roster.keep(object, Kept { blame, ..EscapeReason::Growth.into() })
                }
                Birth::Loaded(_) => false,
                Birth::Merged(block, _) => {
                    let join = lessons.join_id(block, object);
                    lessons.make_eager(join, EscapeReason::Growth)
                }
            };
        }
        changed
    }

    /// Keeps each allocation that is materialized in its own block anyway, and whose removal folds
    /// nothing.
    fn keep_useless(&self, roster: &mut Roster) -> bool {
        let mut changed = false;
        for (object, tally) in self.objects.iter() {
            if let Some((reason, blame)) =
                tally.last_escape.filter(|_| tally.escapes_at_home && !tally.is_useful)
            {
                changed |= roster.keep(object, Kept { blame: Some(blame), ..reason.into() });
            }
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Entity;

    #[test]
    fn a_conditional_object_pays_while_its_branches_cost_less_than_the_allocations_saved() {
        // Entries, virtual entries, materializations, branches, and the verdict.
        for (entries, virtual_entries, materializations, branches, pays) in [
            (1.0, 0.5, 0.0, 31.0, true),
            (1.0, 0.5, 0.0, 32.0, false),
            (2.0, 1.0, 1.0, 31.0, true),
            (2.0, 1.0, 1.0, 32.0, false),
            (1.0, 1.0, 1.0, 0.1, false),
            (1.0, 0.0, 0.0, 0.1, false),
        ] {
            let tally = JoinTally {
                entries,
                virtual_entries,
                materializations,
                branches,
                ..JoinTally::default()
            };
            assert_eq!(tally.pays(), pays, "{tally:?}");
        }
    }

    #[test]
    fn selects_are_allowed_up_to_the_cost_of_the_array() {
        let accesses = |length, frequency| {
            let mut costs = Costs::default();
            (0..)
                .take_while(|_| costs.try_selects(Object::from_index(0), length, frequency, 2.0))
                .count()
        };
        assert_eq!(
            [accesses(2, 2.0), accesses(5, 2.0), accesses(5, 16.0), accesses(64, 4.0)],
            [44, 11, 1, 0]
        );
    }

    #[test]
    fn growth_is_limited_by_keeping_the_largest_first() {
        let kept = |sizes: [usize; 2]| {
            let (mut costs, mut roster) = (Costs::default(), Roster::default());
            let objects = [0, 1].map(|index| roster.add(Birth::Site(Inst::from_index(index))));
            for (object, size) in objects.into_iter().zip(sizes).cycle().take(4) {
                let (reason, blame) = (EscapeReason::Stored, Inst::from_index(2));
                costs.add_materialization(
                    object,
                    Materialization { reason, blame, size, is_at_home: false },
                );
            }
            costs.restrict(Policy::new(Goal::Replace), 22, &mut roster, &mut Lessons::default());
            objects.map(|object| roster.objects[object].kept.is_some())
        };
        assert_eq!(kept([100, 200]), [false, false]);
        assert_eq!(kept([101, 200]), [false, true]);
        assert_eq!(kept([300, 400]), [false, true]);
        assert_eq!(kept([301, 400]), [true, true]);
    }
}
