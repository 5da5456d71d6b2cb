//! Materializing and leaking, both through all that an object reaches.

use smallvec::SmallVec;

use super::Sweep;
use crate::ir::{FieldRole, Value};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::fates::{Event, Realized};
use crate::passes::objects::form::{Form, Link, Object, Real, Record, ShapeSet, Status};
use crate::passes::objects::plan::{Change, Step, Symbol};

/// An object that a walk over links has come to.
#[derive(Clone, Copy)]
struct Reached<'a> {
    object: Object,
    record: &'a Record<'a>,
    /// The position of the one before it in the walk, and the link between them.
    from: Option<(usize, &'a Link)>,
}

type Walk<'a> = SmallVec<[Reached<'a>; 8]>;

impl<'a> Sweep<'a, '_> {
    pub(super) fn leak_value(&mut self, value: Value, reason: EscapeReason) {
        match self.symbol(value) {
            Symbol::Object(object) => self.leak(object, reason),
            Symbol::Alias(list) => {
                self.leak_all(self.aliases[list as usize], EscapeReason::Aliased)
            }
            Symbol::Plain | Symbol::Known(_) => {}
        }
    }

    pub(super) fn leak(&mut self, object: Object, reason: EscapeReason) {
        self.leak_all(&[object], reason);
    }

    /// Makes the objects real, with all that they reach, and forgets what outside code can change.
    pub(super) fn leak_all(&mut self, roots: &[Object], reason: EscapeReason) {
        let walk = self.reach(roots, |_, _, _| true);
        self.realize(&walk, reason, |sweep, record| sweep.leaked(record));
    }

    /// Makes the objects private, with what they reach through the links that a reader `follows`.
    /// The stores of other links to virtual objects are put off, where the order of stores is free.
    pub(super) fn materialize(
        &mut self,
        roots: &[Object],
        reason: EscapeReason,
        follows: impl Fn(Object, &Link) -> bool,
    ) {
        let module = self.module;
        let walk = loop {
            let walk = self.reach(roots, |sweep, owner: Reached<'a>, link| {
                let decl = link.part.decl(module);
                let is_frozen =
                    owner.record.form.shapes.iter().any(|id| sweep.plan.shapes.get(id).frozen);
                let must_store =
                    decl.is_required() || decl.role() == FieldRole::Optional || is_frozen;
                match owner.record.is_virtual() {
                    true => must_store || follows(owner.object, link),
                    // Only a deferred store leads from a private object to a virtual one.
                    false => sweep.any_deferred && follows(owner.object, link),
                }
            });
            // An object that may be real already is not ours alone.
            let conditional = walk.iter().filter(|reached| reached.record.is_conditional());
            let conditional: SmallVec<[Object; 4]> =
                conditional.map(|reached| reached.object).collect();
            if conditional.is_empty() {
                break walk;
            }
            self.leak_all(&conditional, reason);
        };
        self.realize(&walk, reason, |sweep, record| sweep.private(record));
    }

    /// The objects that are not leaked, breadth first. They have the current `visit`.
    fn reach(
        &mut self,
        roots: &[Object],
        follows: impl Fn(&Self, Reached<'a>, &Link) -> bool,
    ) -> Walk<'a> {
        self.visit += 1;
        let mut walk = Walk::new();
        roots.iter().for_each(|&root| self.come_to(&mut walk, root, None));
        let mut next = 0;
        while let Some(&owner) = walk.get(next) {
            for link in owner.record.links {
                if follows(self, owner, link) {
                    self.come_to(&mut walk, link.object, Some((next, link)));
                }
            }
            self.steps += 1 + owner.record.links.len();
            next += 1;
        }
        walk
    }

    fn come_to(&mut self, walk: &mut Walk<'a>, object: Object, from: Option<(usize, &'a Link)>) {
        let record = self.record(object);
        if record.status != Status::Leaked
            && std::mem::replace(&mut self.plan.assumed.object(object).tally.visit, self.visit)
                != self.visit
        {
            walk.push(Reached { object, record, from });
        }
    }

    fn real_of(&self, form: Form) -> Option<Real> {
        let own =
            form.shapes.iter().map(|id| Real::own(self.module, self.plan.shapes.get(id).layout));
        own.fold(form.real, |real, own| Some(own.join(self.module, real)))
    }

    fn leaked(&mut self, record: &Record<'a>) -> Record<'a> {
        let shapes = if record.is_conditional() { ShapeSet::default() } else { record.form.shapes };
        let is_fixed = |link: &&Link| {
            shapes.iter().any(|id| {
                self.plan.shapes.get(id).frozen || !link.part.decl(self.module).is_mutable()
            })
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

    fn private(&mut self, record: &Record<'a>) -> Record<'a> {
        let links = self.arena.alloc_slice_copy(record.links);
        for link in links.iter_mut().filter(|link| link.deferred || record.is_virtual()) {
            // A private child that the walk has not seen may have deferred stores, but they stay its own.
            let exists = self.plan.assumed.object(link.object).tally.visit == self.visit
                || !self.record(link.object).is_virtual();
            link.deferred = !exists;
            self.any_deferred |= !exists;
        }
        Record {
            links,
            ..Record::plain(
                Status::Private,
                Form { real: self.real_of(record.form), ..record.form },
            )
        }
    }

    fn realize(
        &mut self,
        walk: &[Reached<'a>],
        reason: EscapeReason,
        outcome: impl Fn(&mut Self, &Record<'a>) -> Record<'a>,
    ) {
        let first_event = self.plan.events.len();
        let mut changes = SmallVec::<[Change<'a>; 8]>::new();
        for &Reached { object, record: before, from } in walk {
            let after = outcome(self, before);
            if self.explains {
                let through = from.map(|(position, link)| (first_event + position, link.by));
                let (allocates, leaks) = (before.is_virtual(), after.status == Status::Leaked);
                self.plan.events.push(Event::Realized(Realized {
                    object,
                    reason,
                    blame: self.blame(),
                    allocates,
                    leaks,
                    through,
                }));
            }
            if before.is_virtual() {
                self.count_materialization(object, before, reason);
            }
            if after != *before {
                let after = self.set(object, after);
                if before.is_virtual() || before.links.iter().any(|link| link.deferred) {
                    changes.push(Change { object, before, after });
                }
            }
        }
        if !changes.is_empty() {
            let changes = self.required_first(&mut changes);
            self.log(Step::Materialize(changes));
        }
    }

    /// A postorder over the links that `new` takes, which have no cycle.
    fn required_first(&self, changes: &mut [Change<'a>]) -> &'a [Change<'a>] {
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
        let order =
            petgraph::algo::toposort(&needs, None).expect("no object is given to its own `new`");
        self.arena.alloc_slice_fill_iter(order.into_iter().map(|node| changes[node.index()]))
    }
}
