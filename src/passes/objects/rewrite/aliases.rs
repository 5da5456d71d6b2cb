//! Keeps two names of one object in step. See `join::aliases`.

use smallvec::SmallVec;

use super::Rewriter;
use super::variables::Cell;
use crate::ir::{BinaryOp, Const, Op, Repr, UnaryOp, Value};
use crate::passes::objects::heap::{Object, Part, Record, ShapeId};
use crate::passes::objects::plan::{Relation, Sameness};

/// The variable that says whether two aliases are the same object.
fn flag_of([left, right]: [Object; 2]) -> (Object, Cell) {
    (left.min(right), Cell::Same(left.max(right)))
}

impl<'a> Rewriter<'_, '_, 'a> {
    pub(super) fn flag(&mut self, pair: [Object; 2]) -> Value {
        let (object, cell) = flag_of(pair);
        self.get(object, cell)
    }

    /// Sets the flags of aliases on an edge. All reads come before all assignments, since a back
    /// edge may permute its objects.
    pub(super) fn relate(&mut self, relations: &[Relation]) {
        let value_of = |relation: &Relation| match relation.sameness {
            Sameness::Known(is_same) => self.known_const(Const::Bool(is_same)),
            Sameness::As(pair) => self.read(flag_of(pair).0, flag_of(pair).1),
        };
        let values: SmallVec<[_; 4]> = relations.iter().map(value_of).collect();
        for (relation, value) in relations.iter().zip(values) {
            let (object, cell) = flag_of(relation.pair);
            self.assign(object, cell, value);
        }
    }

    pub(super) fn mirror(&mut self, object: Object, part: Part, alias: Object) {
        let (is_same, written) = (self.flag([object, alias]), self.get(object, Cell::Part(part)));
        let old = self.get(alias, Cell::Part(part));
        let new = self.select_part(is_same, written, old, true);
        self.set(alias, Cell::Part(part), new);
    }

    /// Gives an object a selector and null real references, unless `record`, its state before this
    /// step, has them already.
    pub(super) fn make_conditional(&mut self, object: Object, record: &Record<'a>) {
        if !record.is_conditional() {
            let selector = self.editor.constant(ShapeId::selector(record.form.shapes.single()));
            self.set(object, Cell::Selector, selector);
        }
        for &repr in self.views().iter().filter(|_| record.form.real.is_none()) {
            let null = self.zero(repr);
            self.set(object, Cell::Real(repr), null);
        }
    }

    /// Makes a conditional alias real if it is the object that has just been allocated.
    pub(super) fn share_real(&mut self, object: Object, alias: Object) {
        let is_same = self.is_same_unless_real(alias, object);
        for &repr in self.views() {
            let real = self.get(object, Cell::Real(repr));
            self.set_if(is_same, alias, Cell::Real(repr), real);
        }
        let is_real = self.zero(Repr::I32);
        self.set_if(is_same, alias, Cell::Selector, is_real);
    }

    /// Whether an object is virtual at run time, and the same as its alias.
    pub(super) fn is_same_and_virtual(
        &mut self,
        object: Object,
        record: &Record<'a>,
        alias: Object,
    ) -> Value {
        if record.form.real.is_some() {
            self.is_same_unless_real(object, alias)
        } else {
            self.flag([object, alias])
        }
    }

    /// Whether a conditional object is still virtual, and the same as its alias. One that is real
    /// already must keep its own references: it may hold one in a representation that its alias has
    /// never been converted to.
    fn is_same_unless_real(&mut self, conditional: Object, other: Object) -> Value {
        let (is_same, is_real) =
            (self.flag([conditional, other]), self.is_selected(conditional, None));
        let is_virtual = self.emit_value(Op::Unary(UnaryOp::Not), &[is_real]);
        self.emit_value(Op::Binary(BinaryOp::And), &[is_same, is_virtual])
    }

    fn set_if(&mut self, condition: Value, object: Object, cell: Cell, value: Value) {
        let old = self.get(object, cell);
        let new = self.emit_value(Op::Select, &[condition, value, old]);
        self.set(object, cell, new);
    }
}
