//! Loads, stores and changes of shape.

use smallvec::SmallVec;

use super::Sweep;
use crate::ir::{Const, Field, FieldRole, Inst, Op};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::assumptions::Origin;
use crate::passes::objects::form::{
    Form, Link, MAX_PRESENT, Object, Part, Real, Record, Shape, Status,
};
use crate::passes::objects::plan::{Cut, Input, Move, Step, Symbol};
use crate::tables::ABSENT;

impl<'a> Sweep<'a, '_> {
    /// Says whether execution can go on past it.
    pub(super) fn access(&mut self, inst: Inst, object: Object) -> bool {
        let (module, op, args) = (self.module, self.function.op(inst), self.function.args(inst));
        let record = self.record(object);
        let shapes = || record.form.shapes.iter().map(|id| self.plan.shapes.get(id));
        let part = match op {
            Op::LoadElement(field) | Op::StoreElement(field) => {
                if shapes().any(|shape| shape.length.is_none() && shape.admits(module, field)) {
                    return self.give_up(inst, object, EscapeReason::Length);
                }
                let Some(Const::I64(index)) = self.function.as_const(args[1]) else {
                    return self.access_by_variable(inst, object, field);
                };
                Some(Part::Element(field, u32::try_from(index).unwrap_or(u32::MAX)))
            }
            _ => op.field().map(Part::Field),
        };
        let reads = matches!(op, Op::Load(_) | Op::LoadElement(_));
        let is_possible = shapes().any(|shape| self.allows(&shape, op, part));
        if record.status == Status::Leaked {
            let is_fixed = |shape: Shape<'_>| {
                shape.frozen || part.is_some_and(|part| !part.decl(module).is_mutable())
            };
            if !(reads && is_possible && shapes().all(is_fixed)) {
                self.escape_args(inst);
                return true;
            }
        } else if !is_possible {
            return self.impossible(inst, object, record);
        }
        let is_too_varied = match op {
            Op::AddField(_) => shapes().any(|shape| shape.present.len() >= MAX_PRESENT),
            Op::SetLayout(_) => record.form.shapes.single().is_none(),
            _ => false,
        };
        if matches!(op, Op::SetLayout(layout) if module.layout(layout).is_never_virtual()) {
            return self.give_up(inst, object, EscapeReason::NeverVirtual);
        }
        match part {
            _ if is_too_varied => return self.give_up(inst, object, EscapeReason::TooManyShapes),
            Some(part) if reads => self.load(inst, object, record, part),
            _ => self.write(inst, object, part),
        }
        true
    }

    /// Whether the access is defined on an object of this shape.
    #[inline]
    fn allows(&self, shape: &Shape<'_>, op: Op, part: Option<Part>) -> bool {
        let module = self.module;
        match (op, part) {
            (Op::SetLayout(layout), _) => {
                let kin = |layout| (module.stable_layout(layout), module.layout(layout).tag());
                module.layout(shape.layout).is_changing() && kin(shape.layout) == kin(layout)
            }
            (Op::Load(field) | Op::AddField(field) | Op::RemoveField(field), _) => {
                shape.admits(module, field)
            }
            (_, part) => part.is_none_or(|part| shape.has(module, part)),
        }
    }

    fn give_up(&mut self, inst: Inst, object: Object, reason: EscapeReason) -> bool {
        self.leak(object, reason);
        self.escape_args(inst);
        true
    }

    fn impossible(&mut self, inst: Inst, object: Object, record: &Record<'a>) -> bool {
        let may_run = record.is_virtual() && record.form.may_be_real_object(self.module);
        if may_run || self.plan.assumed.keeps_edges {
            self.log_real_side(inst, object, record);
            return true;
        }
        self.plan.cuts.push(Cut::Unreachable(inst));
        false
    }

    fn load(&mut self, inst: Inst, object: Object, mut record: &'a Record<'a>, part: Part) {
        self.plan.assumed.object(object).tally.useful = true;
        if record.is_virtual() && record.form.may_be_real_object(self.module) {
            if record.link(part).is_some_and(|link| self.load_child(inst, object, record, link)) {
                return;
            }
            self.unlink(object, EscapeReason::MaybeReal, |link| link.part == part);
            record = self.record(object);
            if !record.is_virtual() {
                return self.escape_args(inst);
            }
            self.charge(record, 1.0);
        }
        match record.link(part) {
            Some(link) => self.forward(inst, link.object),
            None => self.log(Step::Access { object, record, linked: false }),
        }
    }

    /// A load from an owner that may be real yields the child only some of the time. So the child is
    /// renamed, as at a join with what memory holds, unless its old name stays in use. Says whether.
    fn load_child(&mut self, inst: Inst, owner: Object, record: &Record<'a>, link: &Link) -> bool {
        let (child, source) = (link.object, self.record(link.object));
        if child == owner
            || !source.is_virtual()
            || self.plan.assumed.is_conflict(self.block, child)
        {
            return false;
        }
        let target = &mut self.memory.objects[inst.index()];
        if *target == ABSENT {
            *target = self.plan.assumed.add_object(Origin::Loaded(inst), None).0;
        }
        let target = Object(*target);
        let form = Form { real: Some(Real::UNKNOWN), ..source.form };
        let loaded = self.set(target, Record { form, join: record.join, ..*source });
        self.set(child, Record::plain(Status::Moved(self.block), Form::default()));

        let links: SmallVec<[Link; 8]> =
            record
                .links
                .iter()
                .map(|other| {
                    if other.part == link.part { Link { object: target, ..*link } } else { *other }
                })
                .collect();
        self.relink(owner, *record, &links);
        self.note_renaming(child, target);
        self.charge(record, 1.0);
        self.define(inst, Symbol::Object(target));
        let child =
            self.arena.alloc(Move { target, record: loaded, input: Input::Object(child), source });
        self.log(Step::LoadChild { owner, child });
        true
    }

    /// Leaks the children of some links, and makes those parts plain variables. A cycle may leak
    /// the owner too.
    pub(super) fn unlink(
        &mut self,
        object: Object,
        reason: EscapeReason,
        chosen: impl Fn(&Link) -> bool,
    ) {
        let links = self.record(object).links;
        if !links.iter().any(&chosen) {
            return;
        }
        links.iter().filter(|link| chosen(link)).for_each(|link| self.leak(link.object, reason));
        if self.record(object).status == Status::Private {
            self.materialize(&[object], reason, |owner, link| owner == object && chosen(link));
        }
        let record = self.record(object);
        if record.status != Status::Leaked {
            for link in record.links.iter().filter(|link| chosen(link)) {
                self.log(Step::Unlink { object, part: link.part, child: link.object });
            }
            let links: SmallVec<[Link; 8]> =
                record.links.iter().filter(|link| !chosen(link)).copied().collect();
            self.relink(object, *record, &links);
        }
    }

    fn write(&mut self, inst: Inst, object: Object, part: Option<Part>) {
        let (module, op) = (self.module, self.function.op(inst));
        let record = self.record(object);
        let position = self.function.args(inst).len() - 1;
        let mut link = None;
        match part.filter(|_| position > 0) {
            None if record.status == Status::Private => {
                self.materialize(&[object], EscapeReason::Other, |_, _| true)
            }
            None => {}
            Some(part) if record.is_virtual() && !record.form.may_be_real_object(module) => {
                link = self.link_to(inst, position, part)
            }
            Some(part) if record.status == Status::Private => {
                if let Some(child) = self.object_of(self.function.args(inst)[position]) {
                    self.materialize(&[child], EscapeReason::Stored, |_, _| true);
                }
                link = self.link_to(inst, position, part);
                link.iter()
                    .for_each(|link| self.log(Step::UseReal { position, object: link.object }));
            }
            Some(_) => self.escape_arg(inst, position, EscapeReason::Stored),
        }
        // The value may have reached the object.
        let record = self.record(object);
        if record.status == Status::Leaked {
            if let Some(link) = link {
                self.leak(link.object, EscapeReason::Stored);
            }
            return self.log(Step::UseReal { position: 0, object });
        }
        self.plan.assumed.object(object).tally.useful |= link.is_some();
        let changes_shape = !matches!(op, Op::Store(_) | Op::StoreElement(_));
        if changes_shape || record.form.may_be_real_object(module) {
            self.charge(record, 1.0);
        }
        self.log(Step::Access { object, record, linked: link.is_some() && record.is_virtual() });

        let old = part.and_then(|part| record.link(part));
        if changes_shape || old != link.as_ref() {
            let others = record.links.iter().filter(|other| Some(other.part) != part);
            let mut links: SmallVec<[Link; 8]> = others.copied().chain(link).collect();
            links.sort_unstable_by_key(|link| link.part);
            self.steps += links.len() / 8;
            let shapes =
                record.form.shapes.filter_map(|id| Some(self.plan.shapes.after(module, id, op)));
            self.reshape(
                object,
                Record { form: Form { shapes, ..record.form }, ..*record },
                &links,
            );
            link.iter().for_each(|link| self.plan.assumed.connect(object, link.object));
        }
    }

    /// An element access whose index is not constant becomes a select for each element.
    fn access_by_variable(&mut self, inst: Inst, object: Object, field: Field) -> bool {
        let module = self.module;
        debug_assert_eq!(module.field(field).role(), FieldRole::Elements);
        let record = self.record(object);
        let shapes = record.form.shapes.iter().map(|id| self.plan.shapes.get(id));
        let length = shapes
            .filter(|shape| shape.admits(module, field))
            .filter_map(|shape| shape.length)
            .max()
            .unwrap_or(0);
        let stores = matches!(self.function.op(inst), Op::StoreElement(_));
        if !record.is_virtual() || length == 0 || !self.selects_pay(object, length) {
            if stores || record.is_conditional() {
                return self.give_up(inst, object, EscapeReason::Index);
            }
            self.materialize(&[object], EscapeReason::Index, |_, _| true);
        }
        self.unlink(object, EscapeReason::Index, |link| link.part.field() == field);
        if stores {
            self.escape_arg(inst, 2, EscapeReason::Index);
        }
        let record = self.record(object);
        if record.is_virtual() {
            self.plan.assumed.object(object).tally.useful = true;
            self.charge(record, 1.0);
            self.steps += length as usize;
            self.log(Step::Access { object, record, linked: false });
        } else {
            self.log(Step::UseReal { position: 0, object });
        }
        true
    }
}
