//! Instructions that may read or write any of several elements.

use smallvec::{SmallVec, smallvec};

use super::Rewriter;
use super::variables::Cell;
use crate::ir::{BinaryOp, Cond, Const, Field, Op, Value};
use crate::passes::manager::Obstacle;
use crate::passes::objects::heap::{Object, Part, Record};

impl<'a> Rewriter<'_, '_, 'a> {
    pub(super) fn elements(&self, record: &Record<'a>, field: Field) -> SmallVec<[Part; 8]> {
        let mut parts = self.shapes.parts(self.module, record.form.shapes);
        parts.retain(|part| part.field() == field);
        parts
    }

    /// `chosen` if the instruction's index is that of the element, and else `other`.
    pub(super) fn select_at(&mut self, element: Part, chosen: Value, other: Value) -> Value {
        let Part::Element(_, position) = element else { unreachable!("it is an element") };
        let index = self.editor.args(self.inst())[1];
        let is_chosen = self.with_const(Op::Compare(Cond::Eq), index, Const::I64(position.into()));
        let select = self.emit(Op::Select, &[is_chosen, chosen, other]);
        if self.editor.repr(chosen).is_managed() {
            // The select folds once the index is known, and either side may then be virtual.
            (1..=2).for_each(|side| self.context.note_obstacle(Obstacle::Use(select, side)));
        }
        self.editor.result(select).expect("it has a result")
    }

    pub(super) fn select_element(
        &mut self,
        object: Object,
        record: &Record<'a>,
        field: Field,
    ) -> Value {
        let elements = self.elements(record, field);
        let (first, others) =
            match self.shapes.each(record.form.shapes).any(|it| it.is_sparse(self.module)) {
                true => (self.editor.constant(self.module.field(field).default()), &elements[..]),
                false => (self.get(object, Cell::Part(elements[0])), &elements[1..]),
            };
        others.iter().fold(first, |other, &element| {
            let chosen = self.get(object, Cell::Part(element));
            self.select_at(element, chosen, other)
        })
    }

    /// A `fill`, or a `copy` from a real array.
    pub(super) fn write_range(&mut self, object: Object, record: &Record<'a>, field: Field) {
        let inst = self.inst();
        let (op, args) =
            (self.editor.op(inst), SmallVec::<[Value; 5]>::from_slice(self.editor.args(inst)));
        let (count, given) = match op {
            Op::Copy(..) => (args[4], args[2]),
            _ => (args[2], self.narrow(args[3], self.module.field(field).storage())),
        };
        let count = self.with_const(Op::Binary(BinaryOp::Max), count, Const::I64(0));
        for element in self.elements(record, field) {
            let Part::Element(_, index) = element else { unreachable!("it is an element") };
            let index = self.editor.constant(i64::from(index));
            let offset = self.emit_value(Op::Binary(BinaryOp::Sub), &[index, args[1]]);
            let is_inside = self.emit_value(Op::Compare(Cond::ULt), &[offset, count]);
            let old = self.get(object, Cell::Part(element));
            let new = match op {
                Op::Copy(_, source) => self.when(is_inside, &[old], |rewriter| {
                    let from = rewriter.emit_value(Op::Binary(BinaryOp::Add), &[args[3], offset]);
                    smallvec![rewriter.emit_value(Op::LoadElement(source), &[given, from])]
                })[0],
                _ => self.emit_value(Op::Select, &[is_inside, given, old]),
            };
            self.set(object, Cell::Part(element), new);
        }
        self.editor.remove(inst);
    }
}
