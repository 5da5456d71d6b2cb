//! Accesses that may reach any of several elements, and accesses to [sparse](crate::passes::objects::sparse) arrays.

use super::Visit;
use crate::ir::{Field, Op};
use crate::passes::objects::heap::{Object, Part, Record, Shape};
use crate::passes::objects::plan::{Event, Note, Step};
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::roster::Birth;

impl<'a> Visit<'_, 'a, '_> {
    /// The shapes of an object that have these elements, but no variable for each.
    fn sparse_shapes(&self, record: &Record<'a>, field: Field) -> impl Iterator<Item = &Shape> {
        let shapes = self.planner.shapes.each(record.form.shapes);
        shapes.filter(move |shape| shape.length.is_none() && shape.admits(self.module, field))
    }

    /// Whether a virtual array may go for good. One that plainly escapes is better filled in memory.
    fn may_go(&mut self, object: Object, record: &Record<'a>) -> bool {
        let site = self.planner.roster.objects[object].site;
        self.planner.policy.allows_sparse_arrays()
            && record.is_virtual()
            && site.is_none_or(|site| !self.planner.analyses.plain_uses().escapes(site))
    }

    /// The element that a load or store names. `None` if it names none for certain, and has been dealt with.
    pub(super) fn element(
        &mut self,
        object: Object,
        record: &Record<'a>,
        field: Field,
    ) -> Option<Part> {
        let is_sparse = self.sparse_shapes(record, field).next().is_some();
        if is_sparse && !self.may_go(object, record) {
            self.leak_accessed(object, EscapeReason::Length);
            return None;
        }
        let Some(index) = self.function.as_const(self.args[1]).and_then(|index| index.as_int())
        else {
            self.access_by_variable(object, field, is_sparse);
            return None;
        };
        let index = u32::try_from(index).ok();
        let part = Part::Element(field, index.unwrap_or(u32::MAX));
        if !is_sparse
            || (index.is_some()
                && self.sparse_shapes(record, field).all(|it| it.has(self.module, part)))
        {
            if is_sparse {
                self.planner.note_event(Event::Noted(object, Note::Sparse));
            }
            return Some(part);
        }
        let limit = self.planner.policy.max_sparse_elements;
        if index.is_some_and(|index| self.planner.sparse.try_learn(field, index, limit)) {
            // The next sweep will do it.
            self.planner.note_unsound();
        } else {
            self.leak_accessed(object, EscapeReason::Length);
        }
        None
    }

    /// The most elements that have variables in any shape of the object.
    fn followed_count(&self, record: &Record<'a>, field: Field) -> u32 {
        let shapes = self.planner.shapes.each(record.form.shapes);
        let arrays = shapes.filter(|shape| shape.admits(self.module, field));
        arrays.map(Shape::element_count).max().unwrap_or(0)
    }

    /// Whether a store to a sparse array may leave out the elements that have no variable.
    fn try_drop_store(&mut self, object: Object) -> bool {
        let site = self.planner.roster.objects[object].site;
        let may_drop = site
            .is_none_or(|site| !self.planner.analyses.plain_uses().is_read_whole(site))
            && self.planner.sparse.try_drop_store(object);
        if may_drop {
            self.planner.note_event(Event::Noted(object, Note::Sparse));
        }
        may_drop
    }

    /// An element access whose index is not constant becomes a select for each element.
    fn access_by_variable(&mut self, object: Object, field: Field, is_sparse: bool) {
        let record = self.planner.record(object);
        let count = self.followed_count(record, field);
        let stores = matches!(self.op, Op::StoreElement(_));
        if stores && !self.planner.aliases_of(object).is_empty() {
            return self.leak_accessed(object, EscapeReason::Conflict);
        }
        if is_sparse {
            if !self.selects_pay(object, count + 1) || (stores && !self.try_drop_store(object)) {
                return self.leak_accessed(object, EscapeReason::Length);
            } else if !stores {
                self.planner.sparse.need_whole(object);
            } else if count == 0 && !record.form.may_be_real_object(self.module) {
                return self.drop_write(object);
            }
        } else if !record.is_virtual() || count == 0 || !self.selects_pay(object, count) {
            if stores || record.is_conditional() {
                return self.leak_accessed(object, EscapeReason::Index);
            }
            self.planner.materialize(&[object], EscapeReason::Index);
        }
        self.select_among_elements(object, field, count, stores.then_some(2), EscapeReason::Index);
    }

    /// A `copy` or `fill` whose range is not constant, or too long to split, sets each element that has a
    /// variable if that is in the range.
    pub(super) fn write_range(&mut self, object: Object, field: Field) {
        let record = self.planner.record(object);
        let count = self.followed_count(record, field);
        let is_sparse = self.sparse_shapes(record, field).next().is_some();
        // A `copy` loads each element under a branch.
        let (source, cost) =
            if matches!(self.op, Op::Copy(..)) { (2, 2 * count) } else { (3, count) };
        let site = self.planner.roster.objects[object].site;
        let is_followed = self.may_go(object, record)
            // The source of a `copy` that has not been split will be materialized anyway.
            && site.is_none_or(|site| !self.planner.analyses.plain_uses().is_copied(site))
            && !record.form.may_be_real_object(self.module)
            && self.planner.aliases_of(object).is_empty()
            && self.selects_pay(object, cost + 1)
            && (!is_sparse || self.try_drop_store(object));
        match count {
            _ if !is_followed => self.leak_args(),
            0 => self.drop_write(object),
            _ => {
                self.select_among_elements(object, field, count, Some(source), EscapeReason::Range)
            }
        }
    }

    /// Removes a write that can reach no element with a variable.
    fn drop_write(&mut self, object: Object) {
        self.planner.costs.note_useful(object);
        self.planner.log(Step::Remove);
    }

    /// Performs the instruction on the variables of all the elements, which must then be plain values. So
    /// must what it stores, which is or comes from the argument at position `source`.
    fn select_among_elements(
        &mut self,
        object: Object,
        field: Field,
        count: u32,
        source: Option<usize>,
        reason: EscapeReason,
    ) {
        self.planner.unlink(object, reason, |link| link.part.field() == field);
        source.into_iter().for_each(|position| self.leak_arg(position, reason));
        let record = self.planner.record(object);
        if record.is_virtual() && self.planner.afford(object, 2 * count as usize) {
            self.planner.costs.note_useful(object);
            self.on_variables(object, record);
        } else {
            self.pass_real(0);
        }
    }

    /// Whether choosing among this many values costs less than the array.
    fn selects_pay(&mut self, object: Object, choices: u32) -> bool {
        let planner = &mut *self.planner;
        let home = match planner.roster.objects[object].birth {
            Birth::Site(inst) | Birth::Loaded(inst) => {
                self.function.block_of(inst).expect("the sweep changes nothing")
            }
            Birth::Merged(block, _) => block,
        };
        !planner.policy.rewrites() || {
            let (here, at_home) = (planner.frequency(), planner.analyses.frequencies().block(home));
            planner.costs.try_selects(object, choices, here, at_home)
        }
    }
}
