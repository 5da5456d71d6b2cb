//! Components, and the work that each may cause.
//!
//! Objects that meet through a field or a join form a *component*. The allocations of one
//! can be kept without keeping those of another, so it is the unit of budget and of fallback.
//!
//! A component earns credit for each place where the function mentions it, and spends credit on work
//! that may exceed the size of the text: walks over links, wide joins, recipes, block parameters. It
//! may overdraw from a shared pool, but only by as much as the pool still holds afterwards. A
//! component that cannot pay is *abandoned*, and its allocations stay. So the work of a sweep is
//! linear in the function, and a component that lives within its own credit is never abandoned.

use super::heap::Object;
use super::reason::EscapeReason;
use super::roster::{Birth, Kept, Roster};
use crate::ir::{EntitySet, Inst, SideTable};

/// The credit for one mention is the pass's budget for one instruction, divided by this.
const BUDGET_PER_MENTION: usize = 32;
/// The pool holds the credit of one mention for every so many instructions of the function.
const INSTS_PER_POOLED_MENTION: usize = 4;
/// The pool also holds the credit of this many mentions, so that a small function is never short.
const POOL_FLOOR: usize = 2048;

/// An object in a union-find forest. Only the root of a component has a meaningful account.
#[derive(Clone, Copy, Debug, Default)]
struct Member {
    parent: Option<Object>,
    credit: u32,
    overdraft: u32,
    is_abandoned: bool,
}

#[derive(Default)]
pub(super) struct Components {
    members: SideTable<Object, Member>,
    /// The credit that one mention earns.
    share: usize,
    full_pool: usize,
    // The fields below are reset for each sweep.
    pool: usize,
    abandoned: Vec<Object>,
    /// How often work was asked for on behalf of an abandoned component.
    refusals: usize,
}

impl Components {
    /// Starts on a function of this size, with the pass's budget for each instruction.
    pub(super) fn reset(&mut self, inst_count: usize, budget_per_inst: usize) {
        self.members.clear();
        self.share = budget_per_inst.div_ceil(BUDGET_PER_MENTION);
        self.full_pool =
            self.share.saturating_mul(inst_count / INSTS_PER_POOLED_MENTION + POOL_FLOOR);
    }

    /// Resets the accounts. Which objects are connected is remembered.
    pub(super) fn start_sweep(&mut self) {
        self.members
            .values_mut()
            .for_each(|member| *member = Member { parent: member.parent, ..Member::default() });
        (self.pool, self.refusals) = (self.full_pool, 0);
        self.abandoned.clear();
    }

    #[inline]
    pub(super) fn root(&mut self, mut object: Object) -> Object {
        while let Some(parent) = self.members[object].parent {
            if let grandparent @ Some(_) = self.members[parent].parent {
                self.members[object].parent = grandparent;
            }
            object = parent;
        }
        object
    }

    /// Puts two objects in one component.
    pub(super) fn connect(&mut self, left: Object, right: Object) {
        let (left, right) = (self.root(left), self.root(right));
        if left != right {
            let (root, absorbed) = (left.min(right), left.max(right));
            let other = std::mem::replace(
                &mut self.members[absorbed],
                Member { parent: Some(root), ..Member::default() },
            );
            let account = &mut self.members[root];
            account.credit = account.credit.saturating_add(other.credit);
            account.overdraft = account.overdraft.saturating_add(other.overdraft);
            account.is_abandoned |= other.is_abandoned;
        }
    }

    /// Credits one mention of an object.
    #[inline]
    pub(super) fn mention(&mut self, object: Object) {
        self.earn(object, self.share);
    }

    /// Credits an equal part of `mentions` to each of some objects.
    pub(super) fn share_out(
        &mut self,
        mentions: usize,
        objects: impl ExactSizeIterator<Item = Object>,
    ) {
        let each = self.share.saturating_mul(mentions) / objects.len().max(1);
        objects.for_each(|object| self.earn(object, each));
    }

    #[inline]
    fn earn(&mut self, object: Object, steps: usize) {
        let root = self.root(object);
        let credit = &mut self.members[root].credit;
        *credit = credit.saturating_add(saturated(steps));
    }

    /// The most that any one component could still overdraw.
    pub(super) fn spare(&self) -> usize {
        self.pool / 2
    }

    /// The most that [`spend`](Self::spend) would accept.
    pub(super) fn allowance(&mut self, object: Object) -> usize {
        let root = self.root(object);
        match self.members[root] {
            Member { is_abandoned: true, .. } => 0,
            Member { credit, overdraft, .. } => {
                credit as usize + self.pool.saturating_sub(overdraft as usize) / 2
            }
        }
    }

    /// Pays from the component's own credit, if that is enough.
    #[inline]
    fn spend_credit(&mut self, object: Object, steps: usize) -> bool {
        let root = self.root(object);
        let account = &mut self.members[root];
        let is_enough = steps <= account.credit as usize && !account.is_abandoned;
        if is_enough {
            account.credit -= steps as u32;
        }
        is_enough
    }

    /// Pays for work on an object, before it is done. If the component cannot pay, it is abandoned,
    /// this gives false, and the work must be skipped.
    #[inline]
    #[must_use]
    pub(super) fn spend(&mut self, object: Object, steps: usize) -> bool {
        self.spend_credit(object, steps) || self.overdraw(object, steps)
    }

    #[cold]
    fn overdraw(&mut self, object: Object, steps: usize) -> bool {
        if self.is_abandoned(object) || steps > self.allowance(object) {
            self.abandon(object);
            return false;
        }
        let root = self.root(object);
        let account = &mut self.members[root];
        let shortfall = steps - std::mem::take(&mut account.credit) as usize;
        account.overdraft = account.overdraft.saturating_add(saturated(shortfall));
        self.pool -= shortfall;
        true
    }

    pub(super) fn abandon(&mut self, object: Object) {
        let root = self.root(object);
        match std::mem::replace(&mut self.members[root].is_abandoned, true) {
            true => self.refusals += 1,
            false => self.abandoned.push(root),
        }
    }

    #[inline]
    pub(super) fn is_abandoned(&mut self, object: Object) -> bool {
        self.any_abandoned() && {
            let root = self.root(object);
            self.members[root].is_abandoned
        }
    }

    #[inline]
    pub(super) fn any_abandoned(&self) -> bool {
        !self.abandoned.is_empty()
    }

    /// Whether merely stepping over abandoned objects has become too costly. The sweep should start
    /// again without them.
    pub(super) fn is_clogged(&self) -> bool {
        self.refusals > self.full_pool
    }

    /// Keeps the allocations of the abandoned components.
    pub(super) fn keep_abandoned(&mut self, roster: &mut Roster) {
        if self.any_abandoned() {
            let abandoned = std::mem::take(&mut self.abandoned);
            self.keep_all(roster, abandoned, EscapeReason::TooComplex);
        }
    }

    /// Keeps every allocation that is in a component with one of these objects.
    pub(super) fn keep_all(
        &mut self,
        roster: &mut Roster,
        objects: impl IntoIterator<Item = Object>,
        reason: EscapeReason,
    ) {
        let chosen: EntitySet<Object> =
            objects.into_iter().map(|object| self.root(object)).collect();
        let mut sites: Vec<(Object, Object, Inst)> = Vec::new();
        for object in roster.objects.keys() {
            let root = self.root(object);
            if let (Birth::Site(site), true) = (roster.objects[object].birth, chosen.contains(root))
            {
                sites.push((root, object, site));
            }
        }
        sites.sort_unstable();
        for component in sites.chunk_by(|left, right| left.0 == right.0) {
            let why = Kept {
                reason,
                blame: Some(component[0].2),
                component: Some(component.len() as u32),
            };
            component.iter().for_each(|site| _ = roster.keep(site.1, why));
        }
    }
}

fn saturated(steps: usize) -> u32 {
    u32::try_from(steps).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three allocations, a share of 1 and a pool of 2,048.
    fn three() -> (Components, Roster, [Object; 3]) {
        let (mut components, mut roster) = (Components::default(), Roster::default());
        components.reset(0, BUDGET_PER_MENTION);
        components.start_sweep();
        let objects = [0, 1, 2].map(|index| roster.add(Birth::Site(Inst::from_index(index))));
        (components, roster, objects)
    }

    #[test]
    fn each_hog_gets_half_of_what_is_left_and_credit_is_safe() {
        let (mut components, _, [first, second, modest]) = three();
        components.mention(modest);
        let mut spent = |object| (0..).take_while(|_| components.spend(object, 64)).count() * 64;
        assert_eq!((spent(first), spent(second)), (1024, 512));
        assert!(components.is_abandoned(first) && !components.spend(first, 0));
        assert_eq!(components.allowance(modest), 257);
        assert!(components.spend_credit(modest, 1) && !components.spend_credit(modest, 1));
    }

    #[test]
    fn a_component_shares_its_credit_and_its_fate() {
        let (mut components, mut roster, [first, second, apart]) = three();
        components.share_out(10, [first, second].into_iter());
        components.connect(second, first);
        assert!(components.spend_credit(second, 10));
        assert!(!components.spend(second, 3000));
        components.keep_abandoned(&mut roster);
        let why = Kept {
            reason: EscapeReason::TooComplex,
            blame: Some(Inst::from_index(0)),
            component: Some(2),
        };
        assert_eq!(
            [first, second, apart].map(|object| roster.objects[object].kept),
            [Some(why), Some(why), None]
        );
    }
}
