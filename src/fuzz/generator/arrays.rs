//! Long arrays, ranges of elements, and arrays and lists that `scalar_replace` alone cannot remove.

use super::declarations::layout;
use super::{Feature, Local, Writer};
use crate::ir::{BinaryOp, Cond, Const, Field, Layout, Type, Value};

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

    /// A start within an array, and how many elements follow it.
    fn some_start(&mut self, array: Value, local: Local) -> (Value, Value) {
        if let Some(length) = local.made.filter(|&length| length > 0 && !self.random.one_in(4)) {
            let start = self.random.below(length.min(3));
            return (self.int(start as i64), self.int((length - start) as i64));
        }
        let fields =
            local.ty.layout().and_then(|it| self.module().array(it)).expect("it is an array");
        let (length, number) = (self.code.load(array, fields.length()), self.value(Type::I64));
        let start = if self.random.one_in(2) { self.int(0) } else { self.masked(number, 3) };
        let start = self.code.binary(BinaryOp::Min, start, length);
        (start, self.code.binary(BinaryOp::Sub, length, start))
    }

    /// A count of at most `room`, which is constant if that is. Now and then it is zero or negative.
    fn count_within(&mut self, room: [Value; 2]) -> Value {
        let wanted = self.random.of(&[-1, 0, 1, 2, 2, 3, 3, 100]);
        match room.map(|it| self.code.function().as_int(it)) {
            [Some(left), Some(right)] => self.int(wanted.min(left).min(right)),
            _ => {
                let wanted = self.int(wanted);
                room.into_iter()
                    .fold(wanted, |count, room| self.code.binary(BinaryOp::Min, count, room))
            }
        }
    }

    /// Fills part of an array, or copies to it from itself or another.
    pub(super) fn write_range(&mut self) {
        let elements =
            |this: &Self, layout| this.module().array(layout).map(|array| array.elements());
        let is_writable = |this: &Self, it| {
            elements(this, it).is_some_and(|field| this.module().field(field).is_mutable())
                && !this.module().is_sublayout(it, layout("Ice"))
        };
        self.with_object(is_writable, |this, array, local| {
            let field =
                local.ty.layout().and_then(|it| elements(this, it)).expect("it is an array");
            let (start, room) = this.some_start(array, local);
            if this.random.one_in(3) {
                let (count, value) =
                    (this.count_within([room; 2]), this.value(this.module().field(field).ty()));
                this.code.fill(array, field, start, count, value);
                return;
            }
            let fits = |this: &Self, it| {
                let (module, to) = (this.module(), this.module().field(field));
                let from = elements(this, it).map(|source| module.field(source));
                from.is_some_and(|from| {
                    from.storage() == to.storage() && module.is_subtype(from.ty(), to.ty())
                })
            };
            this.with_object(fits, |this, source, local| {
                let source_field =
                    local.ty.layout().and_then(|it| elements(this, it)).expect("it is an array");
                let (from, source_room) = this.some_start(source, local);
                let count = this.count_within([room, source_room]);
                this.code.copy((array, field, start), (source, source_field, from), count);
            });
        });
    }

    /// Uses an element near either end of a new array, fills all of it, or copies all of it to another.
    fn use_long_array(&mut self, object: Value, kind: Layout, required: &[Value], given: Value) {
        let array = self.module().array(kind).expect("it is an array");
        let (elements, zero) = (array.elements(), self.int(0));
        let is_fixed = !self.module().field(array.length()).is_mutable();
        let length = match is_fixed && self.random.one_in(2) {
            true => given,
            false => self.code.load(object, array.length()),
        };
        let ty = self.module().field(elements).ty();
        match self.random.below(8) {
            0 => {
                let value = self.value(ty);
                self.code.fill(object, elements, zero, length, value);
            }
            1 if is_fixed => {
                let copy = self.code.new_object(kind, required);
                self.code.copy((copy, elements, zero), (object, elements, zero), length);
                self.declare_as(copy, self.type_of(copy), None);
                self.use_long_array(copy, kind, required, given);
            }
            _ => {
                let distance = self.random.below(2) as i64;
                let (near, far) = (self.int(distance), self.int(distance + 1));
                let is_inside = self.code.compare(Cond::Gt, length, near);
                self.when(is_inside, |this| {
                    let index = match this.random.one_in(3) {
                        true => near,
                        false => this.code.binary(BinaryOp::Sub, length, far),
                    };
                    if this.random.one_in(2) {
                        let value = this.code.load_element(object, elements, index);
                        this.keep(value);
                    } else {
                        let value = this.value(ty);
                        this.code.store_element(object, elements, index, value);
                    }
                });
            }
        }
    }

    /// An array that is long or of unknown length, and a few uses of it.
    pub(super) fn long_array(&mut self) {
        let kind = layout(self.random.of(&["Ints", "Ints", "Shorts", "Cells", "Vector", "Mixed"]));
        let array = self.module().array(kind).expect("it is an array");
        let (number, is_long) = (self.value(Type::I64), self.random.one_in(2));
        let length = if is_long { self.int(66) } else { self.masked(number, 7) };
        let required = self.module().required_fields(kind).to_vec().into_iter();
        let required: Vec<_> =
            required.map(|field| if field == array.length() { length } else { number }).collect();
        let object = self.code.new_object(kind, &required);
        let is_fixed = is_long && !self.module().field(array.length()).is_mutable();
        self.declare_as(object, self.type_of(object), is_fixed.then_some(66));
        for _ in 0..1 + self.random.below(5) {
            if self.random.one_in(2) {
                self.use_long_array(object, kind, &required, length);
                continue;
            }
            let statement = self.random.of(&[
                Self::write_field,
                Self::write_field,
                Self::read_field,
                Self::write_range,
                Self::statement,
            ]);
            match self.features.has(Feature::Loops)
                && self.loop_nesting < 3
                && self.random.one_in(6)
            {
                true => self.repeat(statement),
                false => self.scoped(statement),
            }
        }
        if self.features.has(Feature::Globals) && self.random.one_in(3) {
            let condition = self.condition();
            self.when(condition, |this| this.publish(object));
        }
    }
}
