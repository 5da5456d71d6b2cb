//! A `copy` or `fill` of a virtual array that has not been [split](crate::passes::objects::bulk). It sets each
//! element that has a variable, if that is in the range.

use super::Visit;
use crate::ir::{Const, Field, Op, Repr};
use crate::passes::objects::heap::{Object, Part, Record, Shape};
use crate::passes::objects::plan::{Event, Held, Note, RangeWrite, Step};
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::sparse::Index;

/// A `copy` from an array with more variables than this takes too many selects, so that array will have to exist.
const LONGEST_VIRTUAL_SOURCE: u32 = 16;

/// What a write to a sparse array does to the elements that have no variable of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Coverage {
    /// It leaves them as they are, or sets the variable that they share.
    Complete,
    /// It will be `Complete` in the next sweep, which has more variables.
    Learnt,
    /// It may change some, and nothing keeps track of that.
    Partial,
}

impl<'a> Visit<'_, 'a, '_> {
    pub(super) fn write_range(&mut self, object: Object, field: Field) {
        let record = self.planner.record(object);
        let site = self.planner.roster.objects[object].site;
        let count = self.followed_count(record, field);
        let may_follow = self.may_go(object, record)
            && site.is_none_or(|site| {
                let uses = self.planner.analyses.plain_uses();
                !(uses.is_copied_out(site)
                    || count > LONGEST_VIRTUAL_SOURCE && uses.is_copied(site))
            })
            && !record.form.may_be_real_object(self.module)
            && self.planner.aliases_of(object).is_empty();
        if !may_follow {
            return self.leak_args();
        }
        let source = self.virtual_source();
        // Each element is a select. A `copy` first chooses among those of its source, or loads under a branch.
        let selects = count.saturating_mul(match (self.op, source) {
            (Op::Copy(_, from), Some(source)) => 1 + self.followed_count(source.record, from),
            (Op::Copy(..), None) => 2,
            _ => 1,
        });
        if !self.selects_pay(object, selects.saturating_add(1)) {
            return self.leak_args();
        }
        let is_whole = self.writes_whole(object);
        if self.sparse_shapes(record, field).next().is_some() {
            match self.coverage(object, field, source, is_whole) {
                Coverage::Complete => {
                    source.iter().for_each(|it| self.planner.need_whole(it.object, it.record));
                    self.planner.note_event(Event::Noted(object, Note::Sparse));
                }
                Coverage::Learnt => return self.planner.note_unsound(),
                Coverage::Partial if self.try_drop_store(object) => {}
                Coverage::Partial => return self.leak_args(),
            }
        }
        if count == 0 {
            return self.drop_write(object);
        }
        self.write_elements(object, field, source, is_whole, selects);
    }

    /// The source of a `copy`, if it has variables to read in every run.
    fn virtual_source(&mut self) -> Option<Held<'a>> {
        let Op::Copy(..) = self.op else { return None };
        let object = self.planner.object_of(self.args[2])?;
        let record = self.planner.record(object);
        (record.is_virtual() && !record.form.may_be_real_object(self.module)).then_some(Held {
            object,
            repr: Repr::Ref,
            record,
        })
    }

    fn writes_whole(&mut self, object: Object) -> bool {
        let count = self.args[if let Op::Copy(..) = self.op { 4 } else { 2 }];
        self.function.as_const(self.args[1]) == Some(Const::I64(0))
            && self.own_site(object).is_some_and(|site| {
                self.planner.analyses.with_key_finder(|it| it.reaches_length(site, count))
            })
    }

    fn coverage(
        &mut self,
        object: Object,
        field: Field,
        source: Option<Held<'a>>,
        is_whole: bool,
    ) -> Coverage {
        let (record, module) = (self.planner.record(object), self.module);
        let has_rest = self.sparse_shapes(record, field).any(Shape::has_rest);
        // `Some` if the write gives one value to all the elements that it reaches and that have no
        // variable, and then whether that value is the default.
        let gives_default = match (self.op, source) {
            (Op::Fill(_), _) => {
                Some(self.function.as_const(self.args[3]) == Some(module.field(field).default()))
            }
            // Sparse arrays of one field have variables at the same constant indexes.
            (Op::Copy(_, from), Some(source)) if from == field && self.args[1] == self.args[3] => {
                let mut shapes = self.planner.shapes.each(source.record.form.shapes);
                let is_alike = |it: &Shape| it.is_sparse(module) && it.key_count() == 0;
                shapes.clone().all(is_alike).then(|| !shapes.any(Shape::has_rest))
            }
            _ => None,
        };
        let limit = self.planner.policy.max_sparse_elements;
        match gives_default {
            Some(true) if !has_rest => Coverage::Complete,
            Some(_) if is_whole && has_rest => Coverage::Complete,
            _ if self.may_drop_store(object) => Coverage::Partial,
            Some(_) if is_whole && self.planner.sparse.try_learn_rest(object, limit) => {
                Coverage::Learnt
            }
            _ => source.map_or(Coverage::Partial, |it| self.cover_slice(record, field, it.record)),
        }
    }

    /// A `copy` from a short array to a constant index can reach only a few elements. This asks for
    /// a variable for each of those.
    fn cover_slice(&mut self, record: &Record<'a>, field: Field, source: &Record<'a>) -> Coverage {
        let limit = self.planner.policy.max_sparse_elements;
        let mut lengths = self.planner.shapes.each(source.form.shapes).map(|shape| shape.length);
        let longest = lengths.try_fold(0, |longest, length| Some(length?.max(longest)));
        let start =
            self.function.as_const(self.args[1]).and_then(|it| Index::constant(it.as_int()?));
        let end = start
            .zip(longest.filter(|&longest| longest as usize <= limit))
            .and_then(|(start, longest)| Index::constant(i64::from(start) + i64::from(longest)));
        let Some((start, end)) = start.zip(end) else { return Coverage::Partial };
        let mut coverage = Coverage::Complete;
        for index in start..end {
            let part = Part::Element(field, index);
            if !self.sparse_shapes(record, field).all(|shape| shape.has(self.module, part)) {
                if !self.planner.sparse.try_learn(field, index, limit) {
                    return Coverage::Partial;
                }
                coverage = Coverage::Learnt;
            }
        }
        coverage
    }

    /// Plans the write on the variables of the elements. Those of both arrays must be plain values,
    /// and so must what a `fill` stores, so any objects among them leak.
    fn write_elements(
        &mut self,
        object: Object,
        field: Field,
        planned: Option<Held<'a>>,
        is_whole: bool,
        selects: u32,
    ) {
        self.planner.unlink(object, EscapeReason::Range, |link| link.part.field() == field);
        if let (Op::Copy(_, from), Some(source)) = (self.op, planned) {
            self.planner
                .unlink(source.object, EscapeReason::Range, |link| link.part.field() == from);
        }
        // An element that has just leaked may reach either array.
        let source = self.virtual_source();
        if source.is_none() && planned.is_some() {
            return self.leak_args();
        } else if source.is_none() {
            self.leak_arg(if let Op::Copy(..) = self.op { 2 } else { 3 }, EscapeReason::Range);
        }
        let record = self.planner.record(object);
        if !record.is_virtual() || !self.planner.afford(object, 2 * selects as usize) {
            return self.leak_args();
        }
        self.planner.costs.note_useful(object);
        if let Some(source) = source {
            self.planner.costs.note_useful(source.object);
            self.planner.need_whole(source.object, source.record);
        }
        let write =
            RangeWrite { target: Held { object, repr: Repr::Ref, record }, source, is_whole };
        self.planner.log(Step::WriteRange(self.planner.arena.alloc(write)));
    }
}
