//! Makes objects real. *Materializing* an object allocates it and keeps it private. *Leaking* it also
//! forgets what outside code can change. Both go on through the links to other objects.

use smallvec::SmallVec;

use super::Planner;
use crate::ir::{FieldRole, Value};
use crate::passes::objects::cost::Materialization;
use crate::passes::objects::heap::{Form, Link, Object, Real, Record, ShapeSet, Status};
use crate::passes::objects::locks::{HeldLock, HeldLocks};
use crate::passes::objects::plan::{Change, Event, Point, Realized, Step, Symbol};
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::roster::Birth;

/// An object that a walk over links has come to.
#[derive(Clone, Copy)]
struct Reached<'a> {
    object: Object,
    record: &'a Record<'a>,
    /// The position in the walk of the owner through which it was reached, and the owner's link.
    from: Option<(usize, &'a Link)>,
}

type Walk<'a> = SmallVec<[Reached<'a>; 8]>;

impl<'a> Planner<'a, '_> {
    /// Leaks every followed object that a value may be.
    pub(in crate::passes::objects) fn leak_value(&mut self, value: Value, reason: EscapeReason) {
        match self.symbol(value) {
            Symbol::Object(object) => self.leak(object, reason),
            Symbol::Returned(list) => self.leak_all(self.objects_in(list), EscapeReason::Aliased),
            Symbol::Plain | Symbol::Known(_) => {}
        }
    }

    /// Leaks an object with all that it reaches.
    pub(in crate::passes::objects) fn leak(&mut self, object: Object, reason: EscapeReason) {
        self.leak_all(&[object], reason);
    }

    fn leak_all(&mut self, roots: &[Object], reason: EscapeReason) {
        let mut walk = self.reach(roots, |_, _, _| true);
        if walk.iter().any(|reached| !reached.record.aliases.is_empty()) {
            self.make_aliases_conditional(&mut walk);
        }
        self.realize(&walk, reason, Self::leaked);
    }

    /// Makes conditional each alias of an object that is about to leak. At run time the alias is
    /// then real if it is the same object, and virtual otherwise.
    fn make_aliases_conditional(&mut self, walk: &mut [Reached<'a>]) {
        for reached in &*walk {
            for alias in self.aliases_of(reached.object) {
                let record = self.record(alias);
                let form = Form { real: self.real_of(record.form), ..record.form };
                if record.is_virtual() && form != record.form {
                    self.heap.set(alias, Record { form, ..*record });
                    self.log(Step::MakeConditional(alias, record));
                }
            }
        }
        walk.iter_mut().for_each(|reached| reached.record = self.record(reached.object));
    }

    /// Materializes objects with all that they reach.
    pub(in crate::passes::objects) fn materialize(
        &mut self,
        roots: &[Object],
        reason: EscapeReason,
    ) {
        self.materialize_for(roots, reason, |_, _| true);
    }

    /// Materializes objects for a reader that `follows` only some links. An object behind another link
    /// stays virtual, and its store is deferred, unless the owner cannot be built without it.
    pub(in crate::passes::objects) fn materialize_for(
        &mut self,
        roots: &[Object],
        reason: EscapeReason,
        follows: impl Fn(Object, &Link) -> bool,
    ) {
        let walk = loop {
            let walk = self.reach(roots, |planner, owner, link| match owner.record.is_virtual() {
                true => !planner.may_defer(owner.record, link) || follows(owner.object, link),
                // Only a deferred store leads from a private object to a virtual one.
                false => planner.any_deferred && follows(owner.object, link),
            });
            let must_leak = walk
                .iter()
                .filter(|reached| self.cannot_be_private(reached.object, reached.record));
            let must_leak: SmallVec<[Object; 4]> =
                must_leak.map(|reached| reached.object).collect();
            if must_leak.is_empty() {
                break walk;
            }
            self.leak_all(&must_leak, reason);
        };
        self.realize(&walk, reason, Self::private);
    }

    /// Whether a link can be stored after its owner is built. The order of optional fields is visible.
    fn may_defer(&self, owner: &Record<'a>, link: &Link) -> bool {
        let decl = link.part.decl(self.module);
        let is_frozen = self.shapes.each(owner.form.shapes).any(|shape| shape.frozen);
        !(decl.is_required() || decl.role() == FieldRole::Optional || is_frozen)
    }

    /// Leaks the children behind the `chosen` links of an object, and turns those parts into plain
    /// variables. Through a cycle the owner may leak too.
    pub(in crate::passes::objects) fn unlink(
        &mut self,
        object: Object,
        reason: EscapeReason,
        chosen: impl Fn(&Link) -> bool,
    ) {
        let links = self.record(object).links;
        if !self.afford(object, links.len() / 4) || !links.iter().any(&chosen) {
            return;
        }
        links.iter().filter(|link| chosen(link)).for_each(|link| self.leak(link.object, reason));
        if self.record(object).status == Status::Private {
            self.materialize_for(&[object], reason, |owner, link| owner == object && chosen(link));
        }
        let record = self.record(object);
        if record.status != Status::Leaked {
            for link in record.links.iter().filter(|link| chosen(link)) {
                self.log(Step::Unlink { object, part: link.part, child: link.object });
            }
            let links: SmallVec<[Link; 8]> =
                record.links.iter().filter(|link| !chosen(link)).copied().collect();
            self.heap.relink(object, *record, &links);
        }
    }

    /// The objects that have not leaked and that the roots reach through the links which `follows`
    /// accepts, breadth first. They are also marked in `reached`.
    fn reach(
        &mut self,
        roots: &[Object],
        follows: impl Fn(&Self, Reached<'a>, &Link) -> bool,
    ) -> Walk<'a> {
        self.reached.clear();
        let mut walk = Walk::new();
        self.unpaid += roots.len() / 4;
        roots.iter().for_each(|&root| self.come_to(&mut walk, root, None));
        let mut next = 0;
        loop {
            while let Some(&owner) = walk.get(next) {
                for link in owner.record.links {
                    if follows(self, owner, link) {
                        self.come_to(&mut walk, link.object, Some((next, link)));
                    }
                }
                next += 1;
            }
            if !self.locks.is_empty() {
                self.come_to_earlier_locks(&mut walk);
            }
            if next == walk.len() {
                return walk;
            }
        }
    }

    /// Adds the objects that were locked before one of the walk was, since locks must be taken in order.
    fn come_to_earlier_locks(&mut self, walk: &mut Walk<'a>) {
        let waiting = self.locks.iter().map(|lock| lock.object).filter(|&it| self.is_virtual(it));
        let waiting: SmallVec<[Object; 4]> = waiting.collect();
        let earlier =
            waiting.iter().rposition(|&object| self.reached.contains(object)).unwrap_or(0);
        waiting[..earlier].iter().for_each(|&object| self.come_to(walk, object, None));
    }

    fn come_to(&mut self, walk: &mut Walk<'a>, object: Object, from: Option<(usize, &'a Link)>) {
        let record = self.record(object);
        if record.status != Status::Leaked && self.reached.insert(object) {
            let stores = if record.is_virtual() { 1 + self.size_of(record) } else { 0 };
            if self.afford(object, 1 + record.links.len() + stores) {
                walk.push(Reached { object, record, from });
            }
        }
    }

    /// What an object of this form may be once it is real.
    fn real_of(&self, form: Form) -> Option<Real> {
        let own = self.shapes.each(form.shapes).map(|shape| Real::own(self.module, shape.layout));
        own.fold(form.real, |real, own| Some(own.join(self.module, real)))
    }

    /// The record of an object that has just leaked: its shape and its links that cannot change.
    fn leaked(&mut self, record: &Record<'a>) -> Record<'a> {
        let shapes = if record.is_conditional() { ShapeSet::EMPTY } else { record.form.shapes };
        let is_fixed = |link: &&Link| {
            self.shapes
                .each(shapes)
                .any(|shape| shape.frozen || !link.part.decl(self.module).is_mutable())
        };
        let links: SmallVec<[Link; 4]> = record
            .links
            .iter()
            .filter(is_fixed)
            .map(|link| Link { deferred: false, ..*link })
            .collect();
        let form = Form { shapes, real: self.real_of(record.form) };
        Record { links: self.arena.alloc_slice_copy(&links), ..Record::plain(Status::Leaked, form) }
    }

    /// The record of an object that has just been materialized. Its links to objects that stay
    /// virtual are deferred.
    fn private(&mut self, record: &Record<'a>) -> Record<'a> {
        let links = self.arena.alloc_slice_copy(record.links);
        for link in links.iter_mut().filter(|link| link.deferred || record.is_virtual()) {
            link.deferred =
                !self.reached.contains(link.object) && self.record(link.object).is_virtual();
            self.any_deferred |= link.deferred;
        }
        let form = Form { real: self.real_of(record.form), ..record.form };
        Record { links, ..Record::plain(Status::Private, form) }
    }

    /// Gives each object of a walk its new record, and logs the allocations and stores that this takes.
    fn realize(
        &mut self,
        walk: &[Reached<'a>],
        reason: EscapeReason,
        outcome: impl Fn(&mut Self, &Record<'a>) -> Record<'a>,
    ) {
        let first_event = self.plan.events.len();
        let is_due =
            |lock: &&HeldLock| self.reached.contains(lock.object) && self.is_virtual(lock.object);
        let due: HeldLocks = self.locks.iter().filter(is_due).copied().collect();
        let mut changes = SmallVec::<[Change<'a>; 8]>::new();
        // Once an object is real, its aliases no longer count it as one.
        let aliases = walk.iter().map(|reached| match reached.record.aliases {
            [] => &[][..],
            _ => &*self.arena.alloc_slice_copy(&self.aliases_of(reached.object)),
        });
        for (&Reached { object, record: before, from }, aliases) in
            walk.iter().zip(aliases.collect::<SmallVec<[_; 8]>>())
        {
            let after = outcome(self, before);
            if self.survivor_allowance.is_some() {
                let through = from.map(|(position, link)| (first_event + position, link.by));
                let (allocates, leaks) = (before.is_virtual(), after.status == Status::Leaked);
                let blame = self.blame();
                self.plan.events.push(Event::Realized(Realized {
                    object,
                    reason,
                    blame,
                    allocates,
                    leaks,
                    through,
                }));
            }
            if before.is_virtual() {
                self.need_whole(object, before);
                self.count_materialization(object, before, reason);
            }
            if after != *before {
                let after = self.heap.set(object, after);
                if before.is_virtual() || before.links.iter().any(|link| link.deferred) {
                    changes.push(Change { object, before, after, aliases });
                }
            }
        }
        if !changes.is_empty() {
            let changes = self.required_first(&mut changes);
            self.reached.clear();
            for change in changes.iter_mut().filter(|change| !change.aliases.is_empty()) {
                self.reached.insert(change.object);
                let later: SmallVec<[Object; 4]> = change
                    .aliases
                    .iter()
                    .copied()
                    .filter(|&alias| !self.reached.contains(alias))
                    .collect();
                change.aliases = self.arena.alloc_slice_copy(&later);
            }
            self.log(Step::Materialize(changes));
            if !due.is_empty() {
                self.log(Step::TakeLocks(self.arena.alloc_slice_copy(&due)));
            }
        }
    }

    fn count_materialization(&mut self, object: Object, record: &Record<'a>, reason: EscapeReason) {
        if let Some(join) = record.join.filter(|_| record.is_conditional()) {
            let frequency = self.frequency();
            self.costs.add_conditional_materialization(join, frequency);
        }
        let is_at_home = match (self.roster.objects[object].birth, self.point) {
            (Birth::Site(site), Point::Before(_)) => {
                self.function.block_of(site) == Some(self.block())
            }
            _ => false,
        };
        let size = record.form.shapes.iter().count() + self.size_of(record);
        self.costs.add_materialization(
            object,
            Materialization { reason, blame: self.blame(), size, is_at_home },
        );
    }

    /// Orders the changes so that each object comes after the objects that its `new` takes.
    fn required_first(&mut self, changes: &mut [Change<'a>]) -> &'a mut [Change<'a>] {
        let is_required = |link: &&Link| link.part.decl(self.module).is_required();
        changes.sort_unstable_by_key(|change| change.object);
        if !changes.iter().any(|change| change.before.links.iter().any(|link| is_required(&link))) {
            return self.arena.alloc_slice_copy(changes);
        }
        let mut needs =
            petgraph::graph::DiGraph::<(), ()>::with_capacity(changes.len(), changes.len());
        changes.iter().for_each(|_| _ = needs.add_node(()));
        for (owner, change) in changes.iter().enumerate() {
            for link in change.before.links.iter().filter(is_required) {
                if let Ok(child) =
                    changes.binary_search_by_key(&link.object, |change| change.object)
                {
                    needs.add_edge((child as u32).into(), (owner as u32).into(), ());
                }
            }
        }
        let Ok(order) = petgraph::algo::toposort(&needs, None) else {
            // A wrong guess at a loop's header can close such a cycle before its back edge disproves it.
            changes.iter().for_each(|change| self.components.abandon(change.object));
            return self.arena.alloc_slice_copy(changes);
        };
        self.arena.alloc_slice_fill_iter(order.into_iter().map(|node| changes[node.index()]))
    }
}
