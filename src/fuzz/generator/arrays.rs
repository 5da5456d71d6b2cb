//! Arrays and lists that `scalar_replace` alone cannot remove.

use super::Writer;
use super::declarations::layout;
use crate::ir::{BinaryOp, Cond, Const, Field, Type, Value};

impl Writer<'_> {
    fn cell_field(&self) -> Field {
        self.module().fixed_fields(layout("Cell"))[0]
    }

    /// A constant that a loop passes from one new object to the next, so that it shows only once they are gone.
    fn hidden_constant(&mut self, constant: usize) -> Value {
        let (field, constant) = (self.cell_field(), self.int(constant as i64));
        let first = self.code.new_object(layout("Cell"), &[]);
        self.code.store(first, field, constant);
        let carrier = self.code.variable(self.type_of(first));
        self.code.set(carrier, first);
        self.repeat(|this| {
            let (old, new) = (this.code.get(carrier), this.code.new_object(layout("Cell"), &[]));
            let number = this.code.load(old, field);
            this.code.store(new, field, number);
            this.code.set(carrier, new);
        });
        let last = self.code.get(carrier);
        self.code.load(last, field)
    }

    /// An array of integers whose length is known only in a second round.
    pub(super) fn array_of_hidden_length(&mut self) {
        let length = 1 + self.random.below(4);
        let (hidden, bound) = (self.hidden_constant(length), self.int(length as i64));
        let array = self.code.new_object(layout("Ints"), &[hidden]);
        let elements = self.module().array(layout("Ints")).expect("it is an array").elements();
        let [stored, loaded] = [(); 2].map(|()| {
            let number = self.value(Type::I64);
            self.code.binary(BinaryOp::URem, number, bound)
        });
        let number = self.value(Type::I64);
        self.code.store_element(array, elements, stored, number);
        let number = self.code.load_element(array, elements, loaded);
        self.keep(number);
        self.declare_as(array, self.type_of(array), Some(length));
    }

    /// One loop fills an array with new objects, and another reads them.
    pub(super) fn walk_array(&mut self) {
        let length = 1 + self.random.below(4);
        let (bound, field) = (self.int(length as i64), self.cell_field());
        let array = self.code.new_object(layout("Cells"), &[bound]);
        let elements = self.module().array(layout("Cells")).expect("it is an array").elements();
        self.for_each_index(bound, |this, index| {
            let cell = this.new_object(layout("Cell")).0;
            this.code.store_element(array, elements, index, cell);
        });
        self.for_each_index(bound, |this, index| {
            let (cell, null) =
                (this.code.load_element(array, elements, index), this.code.constant(Const::Null));
            let is_present = this.code.compare(Cond::Ne, cell, null);
            this.when(is_present, |this| {
                let number = this.code.load(cell, field);
                this.keep(number);
            });
        });
        if self.random.one_in(3) {
            self.declare_as(array, self.type_of(array), Some(length));
        }
    }

    /// One loop builds a list, and another follows it to its end.
    pub(super) fn walk_list(&mut self) {
        let holder = layout("Holder");
        let [thing, next] = ["thing", "next"]
            .map(|name| self.module().find_field(holder, name).expect("the prelude declares it"));
        let (head, null) =
            (self.code.variable(self.module().field(next).ty()), self.code.constant(Const::Null));
        self.code.set(head, null);
        self.repeat(|this| {
            let (node, rest, value) =
                (this.code.new_object(holder, &[]), this.code.get(head), this.value(Type::ANY));
            this.code.store(node, thing, value);
            this.code.store(node, next, rest);
            this.code.set(head, node);
        });
        let (test, body, done) = (self.label(), self.label(), self.label());
        self.go_to(&test);
        self.arrive(&test);
        let node = self.code.get(head);
        let goes_on = self.code.compare(Cond::Ne, node, null);
        self.go_to_either(goes_on, &body, &done);
        self.arrive(&body);
        let (value, rest) = (self.code.load(node, thing), self.code.load(node, next));
        self.scoped(|this| this.keep(value));
        self.code.set(head, rest);
        self.go_to(&test);
        self.arrive(&done);
    }
}
