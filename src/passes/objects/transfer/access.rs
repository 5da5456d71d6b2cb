//! Loads, stores and changes of shape.

use smallvec::SmallVec;

use super::Visit;
use crate::ir::Op;
use crate::passes::objects::cost::SELECT_COST;
use crate::passes::objects::heap::{
    Form, Link, MAX_PRESENT, Object, Part, Real, Record, Shape, Status,
};
use crate::passes::objects::plan::{Cut, Input, Move, Point, Step, Symbol};
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::roster::Birth;

impl<'a> Visit<'_, 'a, '_> {
    pub(super) fn access(&mut self, object: Object) {
        let (module, op) = (self.module, self.op);
        let record = self.planner.record(object);
        let part = match op {
            Op::LoadElement(field) | Op::StoreElement(field) => {
                let Some(element) = self.element(object, record, field) else { return };
                Some(element)
            }
            _ => op.field().map(Part::Field),
        };
        let shapes = || self.planner.shapes.each(record.form.shapes);
        let reads = matches!(op, Op::Load(_) | Op::LoadElement(_));
        let is_defined = shapes().any(|shape| self.is_defined_on(shape, part));
        if record.status == Status::Leaked {
            let cannot_change = |shape: &Shape| {
                shape.frozen || part.is_some_and(|part| !part.decl(module).is_mutable())
            };
            if !(reads && is_defined && shapes().all(cannot_change)) {
                return self.leak_args();
            }
        } else if !is_defined {
            return self.undefined_if_virtual(record);
        }
        let obstacle = match op {
            Op::SetLayout(layout) if module.layout(layout).is_never_virtual() => {
                Some(EscapeReason::NeverVirtual)
            }
            Op::SetLayout(_) | Op::Freeze if shapes().any(|shape| !shape.sparse.is_empty()) => {
                Some(EscapeReason::Length)
            }
            Op::SetLayout(_) if record.form.shapes.has_several() => {
                Some(EscapeReason::TooManyShapes)
            }
            Op::AddField(_) if shapes().any(|shape| shape.present.len() >= MAX_PRESENT) => {
                Some(EscapeReason::TooManyShapes)
            }
            _ if !reads && self.changes_shape_of_alias(object, record) => {
                Some(EscapeReason::Conflict)
            }
            _ => None,
        };
        match (obstacle, part) {
            (Some(reason), _) => self.leak_accessed(object, reason),
            (None, Some(part)) if reads => self.load(object, record, part),
            (None, _) => self.write(object, record, part),
        }
    }

    #[inline]
    fn is_defined_on(&self, shape: &Shape, part: Option<Part>) -> bool {
        let module = self.module;
        match self.op {
            Op::SetLayout(layout) => {
                let family = |layout| (module.stable_layout(layout), module.layout(layout).tag());
                module.layout(shape.layout).is_changing() && family(shape.layout) == family(layout)
            }
            Op::Load(field) | Op::AddField(field) | Op::RemoveField(field) => {
                shape.admits(module, field)
            }
            _ => part.is_none_or(|part| shape.has(module, part)),
        }
    }

    /// Whether the instruction changes the shape of an object that has aliases, whose own shapes would
    /// then have to depend on the flag.
    fn changes_shape_of_alias(&self, object: Object, record: &Record<'a>) -> bool {
        let only_stores = || match self.op {
            Op::AddField(field) => self
                .planner
                .shapes
                .each(record.form.shapes)
                .all(|shape| shape.present.contains(&field)),
            op => matches!(op, Op::Store(_) | Op::StoreElement(_)),
        };
        !record.aliases.is_empty() && !only_stores() && !self.planner.aliases_of(object).is_empty()
    }

    /// Leaves the access as it is, on the leaked object.
    pub(super) fn leak_accessed(&mut self, object: Object, reason: EscapeReason) {
        self.planner.leak(object, reason);
        self.leak_args();
    }

    /// An access that no shape of the object allows can only run on its real alternative.
    fn undefined_if_virtual(&mut self, record: &Record<'a>) {
        let may_run = record.is_virtual() && record.form.may_be_real_object(self.module);
        if may_run || self.lessons.keeps_edges {
            self.use_real_side(record)
        } else {
            self.cut(Cut::Unreachable(self.inst))
        }
    }

    fn load(&mut self, object: Object, mut record: &'a Record<'a>, part: Part) {
        self.planner.costs.note_useful(object);
        if record.is_virtual() && record.form.may_be_real_object(self.module) {
            if record.link(part).is_some_and(|link| self.try_load_child(object, record, link)) {
                return;
            }
            self.planner.unlink(object, EscapeReason::MaybeReal, |link| link.part == part);
            record = self.planner.record(object);
            if !record.is_virtual() {
                return self.leak_args();
            }
            self.planner.count_branches(record, 1.0);
        }
        match record.link(part) {
            Some(link) => self.forward(link.object),
            None => self.planner.log(Step::Access { object, record, linked: false, key: self.key }),
        }
    }

    /// A load from an owner that may be real yields either the virtual child or what memory holds. As
    /// at a join, the result is a new conditional object, and the child's old name must be dead.
    /// Says whether that was possible.
    fn try_load_child(&mut self, owner: Object, record: &Record<'a>, link: &Link) -> bool {
        let planner = &mut *self.planner;
        let (child, block) = (link.object, planner.block());
        let source = planner.record(child);
        if child == owner
            || !source.is_virtual()
            || planner.locks.iter().any(|lock| lock.object == child)
            || !planner.aliases_of(child).is_empty()
            || self.lessons.is_conflict(block, child)
            || !planner.afford(owner, planner.size_of(source) + record.links.len() / 4)
        {
            return false;
        }
        let target = planner
            .roster
            .born_at(self.inst)
            .unwrap_or_else(|| planner.roster.add(Birth::Loaded(self.inst)));
        let form = Form { real: Some(Real::UNKNOWN), ..source.form };
        let loaded =
            planner.heap.set(target, Record { form, join: record.join, aliases: &[], ..*source });
        planner.heap.set(child, Record::plain(Status::Moved(block), Form::default()));
        let renamed = |other: &Link| {
            if other.part == link.part { Link { object: target, ..*link } } else { *other }
        };
        planner.heap.relink(
            owner,
            *record,
            &record.links.iter().map(renamed).collect::<SmallVec<[Link; 8]>>(),
        );

        planner.note_renaming(child, target);
        planner.count_branches(record, 1.0);
        let child = planner.arena.alloc(Move {
            target,
            record: loaded,
            input: Input::Object(child),
            source,
        });
        planner.log(Step::LoadChild { owner, child });
        self.define(Symbol::Object(target));
        true
    }

    /// A store to `part`, or a change of shape.
    fn write(&mut self, object: Object, record: &Record<'a>, part: Option<Part>) {
        let (module, op) = (self.module, self.op);
        let link = match part.filter(|_| self.args.len() > 1) {
            Some(part) => self.stored_link(object, record, part),
            None if record.status == Status::Private => {
                // The deferred stores must come before the shape changes.
                self.planner.materialize(&[object], EscapeReason::Other);
                None
            }
            None => None,
        };
        // If the stored value has leaked, and reaches the object, so has the object.
        let record = self.planner.record(object);
        if record.status == Status::Leaked {
            link.iter().for_each(|link| self.planner.leak(link.object, EscapeReason::Stored));
            return self.pass_real(0);
        }
        link.iter().for_each(|link| self.connect(object, link));
        let changes_shape = !matches!(op, Op::Store(_) | Op::StoreElement(_));
        if changes_shape || record.form.may_be_real_object(module) {
            self.planner.count_branches(record, 1.0);
        }
        self.planner.log(Step::Access {
            object,
            record,
            linked: link.is_some() && record.is_virtual(),
            key: self.key,
        });
        part.filter(|_| !record.aliases.is_empty())
            .into_iter()
            .for_each(|part| self.mirror(object, record, part));

        let changes_link = part.and_then(|part| record.link(part)) != link.as_ref();
        let work = record.links.len()
            + if matches!(op, Op::SetLayout(_)) { self.planner.size_of(record) / 2 } else { 0 };
        if (changes_shape || changes_link) && self.planner.afford(object, work) {
            let others = record.links.iter().filter(|other| Some(other.part) != part);
            let mut links: SmallVec<[Link; 8]> = others.copied().chain(link).collect();
            links.sort_unstable_by_key(|link| link.part);
            let shapes =
                record.form.shapes.filter_map(|id| Some(self.planner.shapes.apply(module, id, op)));
            self.reshape(
                object,
                Record { form: Form { shapes, ..record.form }, ..*record },
                &links,
            );
        }
    }

    /// Repeats a store in the variables of each alias of its object, under their flag.
    pub(super) fn mirror(&mut self, object: Object, record: &Record<'a>, part: Part) {
        self.planner.point = Point::Before(
            self.function.next_inst(self.inst).expect("a store does not end its block"),
        );
        for alias in self.planner.aliases_of(object) {
            let shapes = self.planner.record(alias).form.shapes;
            if self.planner.shapes.any_has(self.module, shapes, part) {
                self.planner.count_at_join(record, SELECT_COST);
                self.planner.log(Step::Mirror { object, part, alias });
            }
        }
    }

    /// Prepares the value that a store puts in an owner, and returns the link that it makes.
    fn stored_link(&mut self, object: Object, owner: &Record<'a>, part: Part) -> Option<Link> {
        let position = self.args.len() - 1;
        let aliases = if owner.aliases.is_empty() {
            SmallVec::new()
        } else {
            self.planner.aliases_of(object)
        };
        if !aliases.is_empty() {
            // The part of an alias will depend on the flag, which only a plain variable can.
            self.leak_arg(position, EscapeReason::Conflict);
            aliases.into_iter().for_each(|alias| {
                self.planner.unlink(alias, EscapeReason::Conflict, |link| link.part == part)
            });
            return None;
        }
        if owner.is_virtual() && !owner.form.may_be_real_object(self.module) {
            return self.link_to(position, part);
        }
        if owner.status != Status::Private {
            self.leak_arg(position, EscapeReason::Stored);
            return None;
        }
        if let Some(child) = self.planner.object_of(self.args[position]) {
            self.planner.materialize(&[child], EscapeReason::Stored);
        }
        self.link_to(position, part).inspect(|_| self.pass_real(position))
    }
}
