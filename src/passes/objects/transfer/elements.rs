//! Accesses that may reach any of several elements, and accesses to [sparse](crate::passes::objects::sparse) arrays.

use super::Visit;
use crate::ir::{Field, Inst, Op};
use crate::passes::objects::heap::{Object, Part, Record, Shape};
use crate::passes::objects::plan::{Event, Note, Step};
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::roster::Birth;
use crate::passes::objects::sparse::Index;

impl<'a> Visit<'_, 'a, '_> {
    /// The shapes of an object that have these elements, but no variable for each.
    pub(super) fn sparse_shapes(
        &self,
        record: &Record<'a>,
        field: Field,
    ) -> impl Iterator<Item = &Shape> {
        let shapes = self.planner.shapes.each(record.form.shapes);
        shapes.filter(move |shape| shape.length.is_none() && shape.admits(self.module, field))
    }

    /// Whether an array is virtual and worth keeping so as a sparse one. An array that nearly
    /// always escapes is cheaper to fill in memory.
    pub(super) fn may_go(&mut self, object: Object, record: &Record<'a>) -> bool {
        let site = self.planner.roster.objects[object].site;
        self.planner.policy.allows_sparse_arrays()
            && record.is_virtual()
            && site.is_none_or(|site| !self.planner.analyses.plain_uses().escapes(site))
    }

    /// The one element that a load or store accesses. `None` if there is no single one, in which
    /// case the access has been planned here.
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
        let index = match self.function.as_int(self.args[1]) {
            Some(index) => Index::constant(index),
            None if is_sparse => Some(self.key_of_index(object, field)?.encode()),
            None => {
                self.access_by_variable(object, field, false);
                return None;
            }
        };
        let part = Part::Element(field, index.unwrap_or(Index::OUTSIDE));
        if !is_sparse {
            return Some(part);
        }
        if self.sparse_shapes(record, field).all(|it| it.has(self.module, part)) {
            self.planner.note_event(Event::Noted(object, Note::Sparse));
            return (!self.try_store_to_overlapping(object, record, field)).then_some(part);
        }
        // The next sweep follows an index that this one has learnt.
        let limit = self.planner.policy.max_sparse_elements;
        if self.key.is_some()
            || index.is_some_and(|index| self.planner.sparse.try_learn(field, index, limit))
        {
            self.planner.note_unsound();
        } else {
            self.leak_accessed(object, EscapeReason::Length);
        }
        None
    }

    /// The `new` of an object that no join has renamed.
    pub(super) fn own_site(&self, object: Object) -> Option<Inst> {
        if let Birth::Site(site) = self.planner.roster.objects[object].birth {
            Some(site)
        } else {
            None
        }
    }

    /// The key that a variable index into a sparse array is. `None` if the access has been dealt with otherwise.
    fn key_of_index(&mut self, object: Object, field: Field) -> Option<Index> {
        let (index, limit) = (self.args[1], self.planner.policy.max_sparse_elements);
        let key = self
            .own_site(object)
            .and_then(|site| self.planner.analyses.with_key_finder(|it| it.key(site, index)));
        if let Some(key) = key {
            let known = self.planner.sparse.keys(object);
            let (position, next) = (known.iter().position(|it| *it == key), known.len());
            // An array without keys is cheaper to write to, if its stores can be dropped.
            let is_wanted = matches!(self.op, Op::LoadElement(_)) || !self.may_drop_store(object);
            let mut learn =
                || is_wanted && self.planner.sparse.try_learn_key(object, key.clone(), limit);
            self.key = position.or_else(|| learn().then_some(next)).map(|it| it as u8);
        }
        if self.key.is_none() {
            self.access_by_variable(object, field, true);
        }
        self.key.map(Index::Key)
    }

    /// Plans a store to a followed element that may be the same as another followed one at run
    /// time. Says whether the instruction was such a store.
    fn try_store_to_overlapping(
        &mut self,
        object: Object,
        record: &Record<'a>,
        field: Field,
    ) -> bool {
        let others = |shape: &Shape| match self.key {
            Some(_) => shape.element_count() - u32::from(shape.has_rest()) - 1,
            None => shape.key_count(),
        };
        let others = self.sparse_shapes(record, field).map(others).max().unwrap_or(0);
        if others == 0 || !matches!(self.op, Op::StoreElement(_)) {
            return false;
        }
        match self.selects_pay(object, others + 1) {
            true => self.select_among_elements(object, field),
            false => self.leak_accessed(object, EscapeReason::Length),
        }
        true
    }

    /// The most elements that have variables in any shape of the object.
    pub(super) fn followed_count(&self, record: &Record<'a>, field: Field) -> u32 {
        let shapes = self.planner.shapes.each(record.form.shapes);
        let arrays = shapes.filter(|shape| shape.admits(self.module, field));
        arrays.map(Shape::element_count).max().unwrap_or(0)
    }

    /// Whether a store to a sparse array may leave out the elements that have no variable.
    pub(super) fn may_drop_store(&mut self, object: Object) -> bool {
        let site = self.planner.roster.objects[object].site;
        site.is_none_or(|site| !self.planner.analyses.plain_uses().is_read_whole(site))
            && self.planner.sparse.may_drop_store(object)
    }

    /// Like [`may_drop_store`](Self::may_drop_store), and notes the dropped store so that the guess
    /// is checked.
    pub(super) fn try_drop_store(&mut self, object: Object) -> bool {
        let may_drop = self.may_drop_store(object);
        if may_drop {
            self.planner.sparse.note_dropped_store(object);
            self.planner.note_event(Event::Noted(object, Note::Sparse));
        }
        may_drop
    }

    /// An element access whose index is not constant becomes a select for each element.
    fn access_by_variable(&mut self, object: Object, field: Field, is_sparse: bool) {
        let record = self.planner.record(object);
        let count = self.followed_count(record, field);
        let stores = matches!(self.op, Op::StoreElement(_));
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
        self.select_among_elements(object, field);
    }

    /// Removes a write that can reach no element with a variable.
    pub(super) fn drop_write(&mut self, object: Object) {
        self.planner.costs.note_useful(object);
        self.planner.log(Step::Remove);
    }

    /// Performs a load or store on the variables of all the elements, which must then be plain values. So
    /// must what it stores, and the elements of the aliases in which a store is repeated.
    fn select_among_elements(&mut self, object: Object, field: Field) {
        let stores = matches!(self.op, Op::StoreElement(_));
        let aliases = if stores { self.planner.aliases_of(object) } else { Default::default() };
        for &array in [object].iter().chain(&aliases) {
            self.planner.unlink(array, EscapeReason::Index, |link| link.part.field() == field);
        }
        if stores {
            self.leak_arg(2, EscapeReason::Index);
        }
        let record = self.planner.record(object);
        let steps = 2 * self.followed_count(record, field) as usize * (1 + aliases.len());
        if !record.is_virtual() || !self.planner.afford(object, steps) {
            return self.pass_real(0);
        }
        self.planner.costs.note_useful(object);
        self.on_variables(object, record);
        if !aliases.is_empty() {
            let parts = self.planner.shapes.parts(self.module, record.form.shapes);
            for part in parts.into_iter().filter(|part| part.field() == field) {
                self.mirror(object, record, part);
            }
        }
    }

    /// Whether choosing among this many values costs less than the array.
    pub(super) fn selects_pay(&mut self, object: Object, choices: u32) -> bool {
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
