//! Whether staying virtual pays. The sweep tallies, and what costs too much is restricted.

use super::Sweep;
use crate::ir::{Block, Edge};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::assumptions::{JoinId, JoinTally, ObjectTally, Origin};
use crate::passes::objects::form::{Object, Record};
use crate::passes::objects::plan::{Goal, Point};

/// An allocation with its share of collection, in branches.
const ALLOCATION_COST: f32 = 64.0;
/// A comparison and a select, in branches.
const SELECT_COST: f32 = 1.5;
/// Materializations may add this many instructions for each of the function's, and this many more.
const GROWTH_PER_INST: usize = 2;
const GROWTH_FLOOR: usize = 256;

impl<'a> Sweep<'a, '_> {
    fn block_frequency(&mut self, block: Block) -> f32 {
        self.frequencies.get_or_insert_with(|| self.context.frequencies(self.editor)).block(block)
    }

    pub(super) fn edge_frequency(&mut self, edge: Edge) -> f32 {
        self.frequencies.get_or_insert_with(|| self.context.frequencies(self.editor)).edge(edge)
    }

    fn frequency(&mut self) -> f32 {
        match self.point {
            Point::Before(_) => self.block_frequency(self.block),
            Point::On(edge, _) => self.edge_frequency(edge),
        }
    }

    /// The headers of the loops around the one that this block heads, innermost first.
    pub(super) fn enclosing_headers(
        &mut self,
        header: Block,
    ) -> impl Iterator<Item = Block> + use<> {
        let loops = self.loops.get_or_insert_with(|| self.context.loops(self.editor)).clone();
        let mut current = loops.headed_by(header);
        std::iter::from_fn(move || {
            current = loops.parent(current?);
            current.map(|outer| loops.header(outer))
        })
    }

    /// Counts branches here against the join that made an object conditional.
    #[inline]
    pub(super) fn charge(&mut self, record: &Record<'a>, branches: f32) {
        if let Some(join) = record.join.filter(|_| record.is_conditional()) {
            // Never zero, so that a use in a block that is said not to run still counts as one.
            let cost = (branches * self.frequency()).max(f32::MIN_POSITIVE);
            self.plan.assumed.join(join).tally.branches += cost;
        }
    }

    pub(super) fn count_materialization(
        &mut self,
        object: Object,
        record: &Record<'a>,
        reason: EscapeReason,
    ) {
        self.charge(record, 1.0);
        if let Some(join) = record.join.filter(|_| record.is_conditional()) {
            self.plan.assumed.join(join).tally.materializations += self.frequency();
        }
        let size: usize = record
            .form
            .shapes
            .iter()
            .map(|id| 1 + self.plan.shapes.get(id).parts(self.module).count())
            .sum();
        self.steps += size;
        let (blame, point) = (self.blame(), self.point);
        let data = self.plan.assumed.object(object);
        data.last_escape = Some((reason, blame));
        data.tally.copies += 1;
        data.tally.size = data.tally.size.saturating_add(size as u32);
        if let (Origin::Site(site), Point::Before(inst)) = (data.origin, point) {
            data.tally.at_home |= self.function.block_of(site) == self.function.block_of(inst);
        }
    }

    /// Counts the selects of one access by a variable index, if all so far cost less than the array.
    pub(super) fn selects_pay(&mut self, object: Object, length: u32) -> bool {
        let home = match self.plan.assumed.object(object).origin {
            Origin::Site(site) | Origin::Loaded(site) => {
                self.function.block_of(site).expect("a site is in a block")
            }
            Origin::Merged(block, _) => block,
        };
        let saving = self.block_frequency(home) * (ALLOCATION_COST + length as f32);
        let cost = self.frequency() * SELECT_COST * (length - 1) as f32;
        let selects = &mut self.plan.assumed.object(object).tally.selects;
        let pays = *selects + cost <= saving || self.settings.goal == Goal::Analyze;
        if pays {
            *selects += cost;
        }
        pays
    }

    /// After a sweep that widened nothing. Says whether another is needed.
    pub(super) fn restrict(&mut self) -> bool {
        if self.plan.assumed.confirm_conflicts() {
            return true;
        }
        self.settings.goal != Goal::Analyze
            && (self.drop_costly_joins() | self.limit_growth() | self.pin_useless())
    }

    fn drop_costly_joins(&mut self) -> bool {
        let assumed = &mut *self.plan.assumed;
        assumed.feeds.sort_by_key(|feed| feed.1);
        assumed.queue.extend((0..assumed.joins.len() as u32).map(JoinId));
        let mut changed = false;
        while let Some(join) = assumed.queue.pop() {
            let tally = assumed.join(join).tally;
            let is_fine = !tally.form.is_conditional()
                || tally.branches == 0.0
                || (self.settings.conditional && pays(tally));
            if is_fine || !assumed.make_eager(join, EscapeReason::Unprofitable) {
                continue;
            }
            changed = true;
            // Its edges will now materialize. Charging that at once saves a sweep for each join.
            let first = assumed.feeds.partition_point(|feed| feed.1 < join);
            let feeding = assumed.feeds[first..].iter().take_while(|feed| feed.1 == join);
            for &(earlier, _, frequency) in feeding {
                let tally = &mut assumed.joins[earlier.0 as usize].tally;
                tally.branches += frequency.max(f32::MIN_POSITIVE);
                tally.materializations += frequency;
                assumed.queue.push(earlier);
            }
        }
        changed
    }

    /// Over the budget, an object that is materialized in several places gets one place instead.
    fn limit_growth(&mut self) -> bool {
        let assumed = &mut *self.plan.assumed;
        let extra = |tally: &ObjectTally| (tally.size - tally.size / tally.copies.max(1)) as usize;
        let mut growth: usize = assumed.objects.iter().map(|data| extra(&data.tally)).sum();
        let allowed = GROWTH_PER_INST * self.function.inst_count() + GROWTH_FLOOR;
        if growth <= allowed {
            return false;
        }
        let mut largest: Vec<_> = (0..)
            .zip(&assumed.objects)
            .map(|(index, data)| (extra(&data.tally), Object(index)))
            .collect();
        largest.sort_unstable();
        let mut changed = false;
        while let Some((size, object)) = largest.pop().filter(|_| growth > allowed) {
            growth -= size;
            changed |= match assumed.object(object).origin {
                Origin::Site(_) => {
                    assumed.object(object).pinned.replace(EscapeReason::Growth).is_none()
                }
                Origin::Loaded(_) => false,
                Origin::Merged(block, place) => {
                    let id = assumed.merged(block, place);
                    assumed.make_eager(id, EscapeReason::Growth)
                }
            };
        }
        changed
    }

    /// An object that its own block needs, and from which nothing is learnt, is left as written.
    fn pin_useless(&mut self) -> bool {
        let mut changed = false;
        for data in
            self.plan.assumed.objects.iter_mut().filter(|_| self.settings.goal == Goal::Replace)
        {
            if data.tally.at_home && !data.tally.useful {
                data.pinned = data.last_escape.map(|escape| escape.0);
                changed = true;
            }
        }
        changed
    }
}

/// An object that is materialized as often as it enters the join saves nothing. That also keeps an
/// allocation from sinking into a block that is hotter than its own.
fn pays(tally: JoinTally) -> bool {
    let stays_virtual = 1.0 - tally.materializations / tally.entries;
    tally.branches < ALLOCATION_COST * tally.virtual_entries * stays_virtual
}
