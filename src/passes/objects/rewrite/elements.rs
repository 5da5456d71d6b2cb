//! Instructions that may read or write any of several elements.

use smallvec::{SmallVec, smallvec};

use super::Rewriter;
use super::variables::Cell;
use crate::ir::{BinaryOp, Cond, Const, Field, Op, Value};
use crate::passes::manager::Obstacle;
use crate::passes::objects::heap::{Object, Part, Record, ShapeId};
use crate::passes::objects::join::MAX_ALIASES;
use crate::passes::objects::plan::{Held, RangeWrite};
use crate::passes::objects::sparse::Index;

impl<'a> Rewriter<'_, '_, 'a> {
    /// Sets the keys of a new array.
    pub(super) fn compute_keys(&mut self, object: Object, shape: ShapeId) {
        let array = self.module.array(self.shapes.get(shape).layout).expect("it has elements");
        for (number, key) in (0..).zip(self.sparse.keys(object)) {
            let index = key.operations.iter().fold(key.base, |left, &(op, right)| match right {
                Some(right) => self.emit_value(op, &[left, right]),
                None => self.emit_value(op, &[left]),
            });
            let part = Part::Element(array.elements(), Index::Key(number).encode());
            self.set(object, Cell::Key(part), index);
        }
    }

    /// The elements that have a variable of their own.
    fn elements(&self, record: &Record<'a>, field: Field) -> SmallVec<[Part; 8]> {
        let mut parts = self.shapes.parts(self.module, record.form.shapes);
        parts.retain(|part| part.field() == field && part.index() != Some(Index::Rest));
        parts
    }

    /// The index of an element that has a variable of its own.
    pub(super) fn index_of(&mut self, object: Object, element: Part) -> Value {
        match element.index() {
            Some(Index::Constant(index)) => self.editor.constant(i64::from(index)),
            _ => self.get(object, Cell::Key(element)),
        }
    }

    /// The variable for the elements that have none of their own, if some shape has it.
    fn rest(&self, record: &Record<'a>, field: Field) -> Option<Cell> {
        let part = Part::Element(field, Index::Rest.encode());
        self.shapes.any_has(self.module, record.form.shapes, part).then_some(Cell::Part(part))
    }

    /// The value of the elements that have no variable of their own.
    fn value_of_rest(&mut self, object: Object, record: &Record<'a>, field: Field) -> Value {
        match self.rest(record, field) {
            Some(rest) => self.get(object, rest),
            None => self.editor.constant(self.module.field(field).default()),
        }
    }

    /// `chosen` if two indexes are equal, and else `other`. It is one of the selects among `count` elements.
    fn select_at(
        &mut self,
        indexes: [Value; 2],
        chosen: Value,
        other: Value,
        count: usize,
    ) -> Value {
        let is_chosen = self.emit_value(Op::Compare(Cond::Eq), &indexes);
        self.select_part(is_chosen, chosen, other, count <= MAX_ALIASES)
    }

    /// Chooses between two values of a part. If they are new objects, and `may_merge`, another round can
    /// make them virtual again at a join.
    pub(super) fn select_part(
        &mut self,
        condition: Value,
        chosen: Value,
        other: Value,
        may_merge: bool,
    ) -> Value {
        let select = self.emit(Op::Select, &[condition, chosen, other]);
        if self.editor.repr(chosen).is_managed() {
            // The select folds once its condition is known, and either side may then be virtual.
            (1..=2).for_each(|side| self.context.note_obstacle(Obstacle::Use(select, side)));
            if may_merge && self.policy.allows_aliases() {
                self.context.note_obstacle(Obstacle::Select(select));
            }
        }
        self.editor.result(select).expect("it has a result")
    }

    /// The element at a variable index.
    pub(super) fn select_element(
        &mut self,
        object: Object,
        record: &Record<'a>,
        field: Field,
        index: Value,
    ) -> Value {
        let elements = self.elements(record, field);
        let is_sparse = self.shapes.each(record.form.shapes).any(|it| it.is_sparse(self.module));
        let (first, others) = match &elements[..] {
            [first, others @ ..] if !is_sparse => (self.get(object, Cell::Part(*first)), others),
            all => (self.value_of_rest(object, record, field), all),
        };
        others.iter().fold(first, |other, &element| {
            let (own, chosen) =
                (self.index_of(object, element), self.get(object, Cell::Part(element)));
            self.select_at([index, own], chosen, other, elements.len())
        })
    }

    /// Repeats a store in each element that it may reach besides the one that it `named`.
    pub(super) fn store_to_others(
        &mut self,
        object: Object,
        record: &Record<'a>,
        field: Field,
        named: Option<Part>,
        stored: Value,
    ) {
        let is_constant = |part: Part| matches!(part.index(), Some(Index::Constant(_)));
        let names_constant = named.is_some_and(is_constant);
        if names_constant && self.shapes.each(record.form.shapes).all(|it| it.key_count() == 0) {
            return;
        }
        let index = self.editor.args(self.inst())[1];
        let elements = self.elements(record, field);
        for &element in &elements {
            if Some(element) != named && !(names_constant && is_constant(element)) {
                let (own, old) =
                    (self.index_of(object, element), self.get(object, Cell::Part(element)));
                let new = self.select_at([index, own], stored, old, elements.len());
                self.set(object, Cell::Part(element), new);
            }
        }
    }

    /// Performs a `fill` or a `copy` on an array's variables. All reads come before all
    /// assignments, since the ranges of a `copy` may overlap.
    pub(super) fn write_range(
        &mut self,
        &RangeWrite { target, source, is_whole }: &RangeWrite<'a>,
    ) {
        let (inst, Held { object, record, .. }) = (self.inst(), target);
        let (op, args) =
            (self.editor.op(inst), SmallVec::<[Value; 5]>::from_slice(self.editor.args(inst)));
        let field = op.field().expect("it names the elements that it writes");
        let (count, given) = match op {
            Op::Copy(..) => (args[4], args[2]),
            _ => (args[2], self.narrow(args[3], self.module.field(field).storage())),
        };
        let count = self.with_const(Op::Binary(BinaryOp::Max), count, Const::I64(0));
        let mut assignments = SmallVec::<[(Cell, Value); 8]>::new();
        for element in self.elements(record, field) {
            let index = self.index_of(object, element);
            let offset = self.emit_value(Op::Binary(BinaryOp::Sub), &[index, args[1]]);
            let is_inside = self.emit_value(Op::Compare(Cond::ULt), &[offset, count]);
            let old = self.get(object, Cell::Part(element));
            let new = match (op, source) {
                (Op::Copy(_, from), Some(source)) => {
                    let at = self.emit_value(Op::Binary(BinaryOp::Add), &[args[3], offset]);
                    let copied = self.select_element(source.object, source.record, from, at);
                    self.emit_value(Op::Select, &[is_inside, copied, old])
                }
                (Op::Copy(_, from), None) => self.when(is_inside, &[old], |rewriter| {
                    let at = rewriter.emit_value(Op::Binary(BinaryOp::Add), &[args[3], offset]);
                    smallvec![rewriter.emit_value(Op::LoadElement(from), &[given, at])]
                })[0],
                _ if is_whole => given,
                _ => self.emit_value(Op::Select, &[is_inside, given, old]),
            };
            assignments.push((Cell::Part(element), new));
        }
        if let Some(rest) = self.rest(record, field).filter(|_| is_whole) {
            // After any other `copy`, the sweep has made sure that the old value is right or never read.
            assignments.extend(match (op, source) {
                (Op::Fill(_), _) => Some((rest, given)),
                (Op::Copy(_, from), Some(source)) if from == field => {
                    Some((rest, self.value_of_rest(source.object, source.record, from)))
                }
                _ => None,
            });
        }
        assignments.into_iter().for_each(|(cell, value)| self.set(object, cell, value));
        self.editor.remove(inst);
    }
}
