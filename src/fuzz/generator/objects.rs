//! Statements on objects, globals and raw memory. Each tests first whatever would make it undefined.

use super::declarations::{Role, class, layout};
use super::{Feature, Local, Writer};
use crate::ir::{
    BinaryOp, Cond, Const, Conversion, Field, FieldDecl, FieldRole, Layout, Op, Repr, Storage, Tag,
    Type, Value,
};

impl Writer<'_> {
    /// A new object, and its length if that is a constant that will not change.
    pub(super) fn new_object(&mut self, mut layout: Layout) -> (Value, usize) {
        self.object_nesting += 1;
        let world = self.world;
        let codes = world.plans.iter().filter(|plan| plan.role == Role::Code(layout));
        let code = self.random.pick(codes.map(|plan| plan.func));
        if layout == self::layout("Shape") {
            layout = self::layout("Empty");
        }
        let mut known_length = 0;
        let mut required = Vec::new();
        let elements = self.module().immutable_elements(layout);
        for field in self.module().required_fields(layout).to_vec() {
            let decl = self.module().field(field);
            let (role, ty, is_mutable) = (decl.role(), decl.ty(), decl.is_mutable());
            required.push(match role {
                FieldRole::Code => self.code.constant(code.map_or(Const::Ptr(0), Const::Func)),
                FieldRole::Length if elements.is_none() && self.random.one_in(8) => {
                    let number = self.value(Type::I64);
                    self.masked(number, 3)
                }
                FieldRole::Length => {
                    let length = self.random.of(&[0, 1, 2, 2, 2, 3, 3, 4]);
                    known_length = if is_mutable { 0 } else { length };
                    self.int(length as i64)
                }
                _ => self.value(ty),
            });
        }
        if let Some(ty) = elements.map(|field| self.module().field(field).ty()) {
            required.extend((0..known_length).map(|_| self.value(ty)));
        }
        let object = self.code.new_object(layout, &required);
        // This is the only time that an object without identity may be changed.
        for field in self.module().fixed_fields(layout).to_vec() {
            let decl = self.module().field(field);
            let (ty, is_required) = (decl.ty(), decl.is_required());
            if !is_required && self.random.one_in(if ty.repr().is_managed() { 4 } else { 2 }) {
                let value = self.value(ty);
                self.code.store(object, field, value);
            }
        }
        self.object_nesting -= 1;
        (object, known_length)
    }

    pub(super) fn allocate(&mut self) {
        let layouts = self.world.layouts.iter().copied();
        let Some(layout) = self.random.pick(layouts) else { return };
        let (object, length) = self.new_object(layout);
        let is_changing = self.module().layout(layout).is_changing();
        if (length > 0 || is_changing) && self.random.one_in(2) {
            self.declare_as(object, self.type_of(object), Some(length));
        } else {
            self.keep(object);
        }
    }

    /// Gives a few new objects each other's names on some paths, and goes on using all the names.
    pub(super) fn shuffle_names(&mut self) {
        let layouts = self.world.layouts.iter().copied();
        let Some(layout) = self.random.pick(layouts) else { return };
        let (first, count) = (self.locals.len(), 2 + self.random.below(2));
        for _ in 0..count {
            let object = self.new_object(layout).0;
            self.declare(object);
        }
        // Making an object may have declared other variables.
        let ty = self.locals[self.locals.len() - 1].ty;
        let names: Vec<usize> = (first..self.locals.len())
            .filter(|&at| self.locals[at].ty == ty && self.locals[at].made.is_none())
            .collect();
        let step = |this: &mut Self| {
            let (condition, [target, source]) =
                (this.condition(), [(); 2].map(|()| this.random.of(&names)));
            this.when(condition, |this| {
                let object = if this.random.one_in(4) {
                    this.new_object(layout).0
                } else {
                    this.read(source)
                };
                this.write_local(target, object);
            });
            for _ in 0..this.random.below(4) {
                let statement = this.random.of(&[
                    Self::write_field,
                    Self::read_field,
                    Self::inspect,
                    Self::statement,
                ]);
                this.scoped(statement);
            }
        };
        for _ in 0..1 + self.random.below(3) {
            match self.features.has(Feature::Loops)
                && self.loop_nesting < 3
                && self.random.one_in(3)
            {
                true => self.repeat(step),
                false => step(self),
            }
        }
    }

    /// Runs `access` on an object that is not null, with its variable.
    pub(super) fn with_object(
        &mut self,
        suits: impl Fn(&Self, Layout) -> bool,
        access: impl FnOnce(&mut Self, Value, Local),
    ) {
        let found = self.find_local(|this, local| {
            let is_object = local.ty.repr() == Repr::Ref && this.module().may_be_object(local.ty);
            is_object && local.ty.layout().is_some_and(|layout| suits(this, layout))
        });
        let Some(position) = found else { return };
        let (object, local) = (self.read(position), self.locals[position]);
        if !local.ty.tags().contains(Tag::NULL) {
            return access(self, object, local);
        }
        let present = local.ty.with_tags(local.ty.tags() - Tag::NULL);
        if self.features.has(Feature::Guards)
            && !local.likely.tags().contains(Tag::NULL)
            && self.random.one_in(3)
        {
            let object = self.guard_type(object, present);
            return access(self, object, local);
        }
        let null = self.code.constant(Const::Null);
        let is_present = if self.random.one_in(2) {
            self.code.compare(Cond::Ne, object, null)
        } else {
            self.code.is_type(object, present)
        };
        self.when(is_present, |this| access(this, object, local));
    }

    /// A field that an object of this stable layout has, or may have.
    pub(super) fn some_field(
        &mut self,
        local: Local,
        suits: impl Fn(&FieldDecl) -> bool,
    ) -> Option<Field> {
        let (module, stable) = (self.code.module(), local.ty.layout()?);
        let widest = if stable == layout("Shape") { layout("Fuller") } else { stable };
        let fields = module.ancestors(widest).flat_map(|owner| module.own_fields(owner)).copied();
        let weighted = fields.flat_map(|field| {
            std::iter::repeat_n(
                field,
                if module.field(field).role() == FieldRole::Elements { 6 } else { 1 },
            )
        });
        let suits = |decl: &FieldDecl| decl.role() != FieldRole::Weak && suits(decl);
        self.random.pick(weighted.filter(|&field| suits(module.field(field))))
    }

    /// Runs `access` where the object is sure to have the field, with an index if it is the elements.
    pub(super) fn with_field(
        &mut self,
        object: Value,
        local: Local,
        field: Field,
        access: impl FnOnce(&mut Self, Option<Value>),
    ) {
        let decl = self.module().field(field);
        let (owner, role) = (decl.layout(), decl.role());
        if self.module().layout(owner).is_changing() {
            let has_it = self.code.has_layout(object, owner);
            return self.provided(has_it, |this| access(this, None));
        }
        let Some(array) = self.module().array(owner).filter(|_| role == FieldRole::Elements) else {
            return access(self, None);
        };
        let number = self.value(Type::I64);
        if let Some(length) = local.made.filter(|&length| length > 0) {
            let (bound, constant) = (self.int(length as i64), self.random.below(length.min(4)));
            // Few indexes of a long array are used, so that stores and loads meet.
            let constant = if constant == 3 { length - 1 } else { constant };
            let index = if self.random.one_in(3) {
                self.code.binary(BinaryOp::URem, number, bound)
            } else {
                self.int(constant as i64)
            };
            return access(self, Some(index));
        }
        let constant = self.random.of(&[0, 0, 1, 1, 2]);
        let index = if self.random.one_in(3) { self.masked(number, 1) } else { self.int(constant) };
        let length = self.code.load(object, array.length());
        if self.random.one_in(2) && !self.plan.only_reads {
            self.check(Op::CheckBounds, &[index, length]);
            return access(self, Some(index));
        }
        let is_inside = self.code.compare(Cond::ULt, index, length);
        self.when(is_inside, |this| access(this, Some(index)));
    }

    pub(super) fn read_field(&mut self) {
        self.with_object(
            |_, _| true,
            |this, object, local| {
                let Some(field) = this.some_field(local, |decl| decl.role() != FieldRole::Code)
                else {
                    return;
                };
                this.with_field(object, local, field, |this, index| {
                    let value = match index {
                        Some(index) => this.code.load_element(object, field, index),
                        None => this.code.load(object, field),
                    };
                    this.keep(value);
                    if this.type_of(value).repr().is_managed()
                        && this.nesting < 4
                        && this.random.one_in(2)
                    {
                        this.declare(value);
                        if this.type_of(value).repr() == Repr::Ref {
                            this.read_field()
                        } else {
                            this.narrow()
                        }
                    }
                });
            },
        );
    }

    pub(super) fn write_field(&mut self) {
        self.with_object(
            |this, layout| this.module().layout(layout).has_identity(),
            |this, object, local| {
                if local.ty.layout() == Some(layout("Shape")) && this.random.one_in(2) {
                    return this.change_layout(object, local);
                }
                let Some(field) = this.some_field(local, |decl| !decl.is_required()) else {
                    return;
                };
                if !this.is_freezable(local) {
                    this.store(object, local, field);
                    return this.look_back(local, field);
                }
                if this.random.one_in(3) {
                    this.emit(Op::Freeze, &[object]);
                    return;
                }
                let is_frozen = this.emit(Op::IsFrozen, &[object]).expect("it has a result");
                this.either(is_frozen, |_| {}, |this| this.store(object, local, field));
            },
        );
    }

    /// Now and then asks an object of the same layout about an optional field that has just changed.
    fn look_back(&mut self, changed: Local, field: Field) {
        if self.module().field(field).role() != FieldRole::Optional || self.random.one_in(2) {
            return;
        }
        self.with_object(
            |_, layout| Some(layout) == changed.ty.layout(),
            |this, object, _| {
                let op = this.random.of(&[Op::HasField(field), Op::Load(field)]);
                let answer = this.emit(op, &[object]).expect("it has a result");
                this.keep(answer);
            },
        );
    }

    pub(super) fn is_freezable(&self, local: Local) -> bool {
        local.ty.layout().is_some_and(|it| self.module().is_sublayout(it, layout("Ice")))
    }

    fn store(&mut self, object: Value, local: Local, field: Field) {
        let decl = self.module().field(field);
        let (ty, role) = (decl.ty(), decl.role());
        let value = self.value(ty);
        match (role, self.random.below(6)) {
            (FieldRole::Optional, 0) => _ = self.code.remove_field(object, field),
            (FieldRole::Optional, 1) => {
                let is_present = self.code.has_field(object, field);
                self.provided(is_present, |this| _ = this.code.store(object, field, value));
            }
            (FieldRole::Optional, _) => _ = self.code.add_field(object, field, value),
            _ => self.with_field(object, local, field, |this, index| match index {
                Some(index) => _ = this.code.store_element(object, field, index, value),
                None => _ = this.code.store(object, field, value),
            }),
        }
    }

    fn change_layout(&mut self, object: Value, local: Local) {
        let change = Op::SetLayout(layout(self.random.of(&["Empty", "Full", "Fuller"])));
        if local.made.is_some() {
            self.emit(change, &[object]);
            return;
        }
        let may_change = self.code.has_layout(object, layout("Form"));
        self.when(may_change, |this| _ = this.emit(change, &[object]));
    }

    /// Asks about an object's identity, layout or fields, or keeps it alive.
    pub(super) fn inspect(&mut self) {
        self.with_object(
            |_, _| true,
            |this, object, local| {
                let has_identity =
                    local.ty.layout().is_some_and(|it| this.module().layout(it).has_identity());
                let optional = this.some_field(local, |decl| decl.role() == FieldRole::Optional);
                let answer = match (this.random.below(8), optional) {
                    (0, _) if !this.plan.is_fold => {
                        let kept =
                            if this.random.one_in(3) { this.value(Type::ANY) } else { object };
                        this.emit(Op::KeepAlive, &[kept]);
                        return;
                    }
                    (1, _) if this.is_freezable(local) => {
                        this.emit(Op::IsFrozen, &[object]).expect("it has a result")
                    }
                    (2..=4, Some(field)) => this.code.has_field(object, field),
                    (3..=7, _) if has_identity => this.identity_test(object, local.ty),
                    _ => {
                        let layout = this.random.of(&this.world.layouts);
                        this.code.has_layout(object, layout)
                    }
                };
                this.keep(answer);
            },
        );
    }

    fn identity_test(&mut self, object: Value, ty: Type) -> Value {
        let cond = self.random.of(&[Cond::Eq, Cond::Ne]);
        let (object, other) = match (self.random.below(4), (ty.tags() - Tag::NULL).single()) {
            (0, Some(tag)) => (self.boxed(tag, object), self.value(Type::ANY)),
            (1, _) => (object, self.value(Type::REF)),
            _ => (object, self.value(ty.or_null())),
        };
        self.code.compare(cond, object, other)
    }

    pub(super) fn use_global(&mut self) {
        let global =
            self.random.pick(self.code.module().globals()).expect("the prelude has globals");
        if self.random.one_in(2) {
            let value = self.code.load_global(global);
            return self.keep(value);
        }
        let value = self.value(self.module().global(global).ty());
        self.code.store_global(global, value);
    }

    /// Stores a value in a global that can hold it, if there is one.
    pub(super) fn publish(&mut self, mut value: Value) {
        let ty = self.type_of(value);
        if let Some(tag) =
            ty.tags().single().filter(|_| ty.layout().is_some() && ty.repr() == Repr::Ref)
        {
            value = self.boxed(tag, value);
        }
        let (module, ty) = (self.code.module(), self.type_of(value));
        let fitting = module.globals().filter(|&it| module.is_subtype(ty, module.global(it).ty()));
        if let Some(global) = self.random.pick(fitting) {
            self.code.store_global(global, value);
        }
    }

    /// An object that nothing else sees, so that scalar replacement must remove it.
    pub(super) fn assert_virtual(&mut self) {
        let (cell, condition) = (self.code.new_object(layout("Cell"), &[]), self.condition());
        let field = self.module().fixed_fields(layout("Cell"))[0];
        self.when(condition, |this| {
            let number = this.value(Type::I64);
            this.code.store(cell, field, number);
        });
        self.emit(Op::AssertVirtual, &[cell]);
        let number = self.code.load(cell, field);
        self.keep(number);
    }

    pub(super) fn use_raw_memory(&mut self) {
        let (name, start) =
            self.random.of(&[("bytes", 0x1000), ("bytes", 0x1000), ("words", 0x2000)]);
        let mut address =
            self.code.constant(Const::Ptr(start + self.random.of(&[0, 0, 1, 2, 4, 8])));
        if self.random.one_in(4) {
            let number = self.value(Type::I64);
            let offset = self.masked(number, 7);
            address = self.code.binary(BinaryOp::Add, address, offset);
        }
        if self.random.one_in(8) {
            let bits = self.code.convert(Conversion::Bits, address, Repr::I64);
            let again = self.code.convert(Conversion::Bits, bits, Repr::Ptr);
            let cond = self.random.of(&[Cond::Eq, Cond::ULt, Cond::UGe]);
            let bound = self.code.constant(Const::Ptr(start + 2));
            let answer = self.code.compare(cond, again, bound);
            self.keep(answer);
        }
        let full =
            Storage::Full(self.random.of(&[Repr::I32, Repr::I64, Repr::I64, Repr::F64, Repr::F32]));
        let storage = self.random.of(&[
            Storage::I8,
            Storage::U8,
            Storage::I16,
            Storage::U16,
            full,
            full,
            full,
        ]);
        let stores = self.random.one_in(2);
        if stores {
            let value = self.value(storage.repr().into());
            self.emit(Op::StoreRaw(storage, class(name)), &[address, value]);
        }
        if !stores || self.random.one_in(3) {
            let value = self.emit(Op::LoadRaw(storage, class(name)), &[address]);
            self.keep(value.expect("it has a result"));
        }
    }
}
