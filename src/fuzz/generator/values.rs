//! Variables, and values of a given type.

use super::declarations::{Role, tag};
use super::{Feature, Local, Writer};
use crate::ir::{
    BinaryOp, Cond, Const, Conversion, Layout, NewInst, Op, Outside, Repr, Tag, Type, UnaryOp,
    Value,
};

impl Writer<'_> {
    pub(super) fn take_params(&mut self) {
        let zero = self.int(0);
        self.code.set(self.checksum, zero);
        let params = self.code.params().to_vec();
        params.iter().for_each(|&param| self.declare(param));
        if self.plan.role != Role::Main {
            self.depth = self.masked(params[usize::from(self.plan.role != Role::Plain)], 1);
        }
        // The model host mostly picks arguments that pass such guards.
        for param in params {
            if self.features.has(Feature::Guards)
                && self.type_of(param) == Type::ANY
                && self.random.one_in(2)
            {
                let ty = self.some_test(Type::ANY);
                self.guard_type(param, ty);
            }
        }
    }

    pub(super) fn type_of(&self, value: Value) -> Type {
        self.code.function().type_of(value)
    }

    pub(super) fn int(&mut self, value: i64) -> Value {
        self.code.constant(value)
    }

    pub(super) fn masked(&mut self, value: Value, mask: i64) -> Value {
        let mask = self.int(mask);
        self.code.binary(BinaryOp::And, value, mask)
    }

    pub(super) fn emit(&mut self, op: Op, args: &[Value]) -> Option<Value> {
        let inst = self.code.emit(NewInst::new(op, args));
        self.code.function().result(inst)
    }

    pub(super) fn declare(&mut self, value: Value) {
        self.declare_as(value, self.type_of(value), None);
    }

    pub(super) fn declare_as(&mut self, value: Value, ty: Type, made: Option<usize>) {
        let variable = self.code.variable(ty);
        self.code.set(variable, value);
        self.locals.push(Local { variable, ty, likely: self.type_of(value), made });
    }

    /// The position of a variable that `suits`, more often a recent one.
    pub(super) fn find_local(&mut self, suits: impl Fn(&Self, &Local) -> bool) -> Option<usize> {
        let found: smallvec::SmallVec<[usize; 16]> =
            (0..self.locals.len()).filter(|&at| suits(self, &self.locals[at])).collect();
        let among = if self.random.one_in(2) { found.len().min(2) } else { found.len() };
        found.iter().rev().nth(self.random.below(among)).copied()
    }

    pub(super) fn read(&mut self, local: usize) -> Value {
        self.code.get(self.locals[local].variable)
    }

    pub(super) fn any_local(&mut self) -> Value {
        let local = self.find_local(|_, _| true).expect("every function has a parameter");
        self.read(local)
    }

    /// Makes a value affect the result: mixes it into the checksum, and assigns it to a variable.
    pub(super) fn keep(&mut self, value: Value) {
        let ty = self.type_of(value);
        if !ty.repr().is_managed() && ty.repr() != Repr::Ptr && !self.random.one_in(4) {
            let (sum, three) = (self.code.get(self.checksum), self.int(3));
            let number = match ty.repr() {
                Repr::I64 => value,
                Repr::Bool => self.code.convert(Conversion::Unsigned, value, Repr::I64),
                // By its bits, since `convert` turns every NaN into zero.
                Repr::F64 => self.code.convert(Conversion::Bits, value, Repr::I64),
                Repr::F32 => {
                    let bits = self.code.convert(Conversion::Bits, value, Repr::I32);
                    self.code.convert(Conversion::Signed, bits, Repr::I64)
                }
                _ => self.code.convert(Conversion::Signed, value, Repr::I64),
            };
            let scaled = if self.random.one_in(2) {
                self.code.binary(BinaryOp::Mul, sum, three)
            } else {
                sum
            };
            let sum = self.code.binary(BinaryOp::Add, scaled, number);
            self.code.set(self.checksum, sum);
        }
        let old = self.find_local(|this, local| {
            local.made.is_none() && this.module().is_subtype(ty, local.ty)
        });
        match old.filter(|_| self.random.one_in(2)) {
            Some(local) => self.write_local(local, value),
            None => {
                let wide = self.random.of(&[ty, ty, ty, ty.or_null(), ty.repr().into()]);
                self.declare_as(value, wide, None);
            }
        }
    }

    pub(super) fn write_local(&mut self, local: usize, value: Value) {
        self.code.set(self.locals[local].variable, value);
        self.locals[local].likely = self.type_of(value);
    }

    /// A value of a type: mostly that of a variable, and otherwise a fresh one.
    pub(super) fn value(&mut self, ty: Type) -> Value {
        let local = self.find_local(|this, local| this.module().is_subtype(local.ty, ty));
        match local.filter(|_| !self.random.one_in(if ty.repr() == Repr::Ref { 5 } else { 3 })) {
            Some(local) => self.read(local),
            None => self.fresh(ty),
        }
    }

    pub(super) fn fresh(&mut self, ty: Type) -> Value {
        let constant: Const = match ty.repr() {
            // No value has this type. Only dead code, behind a guard that always fails, asks for one.
            repr if self.module().is_uninhabited(ty) => Const::zero(repr),
            Repr::Bool => return self.condition(),
            Repr::I32 if self.random.one_in(2) => {
                let wide = self.value(Type::I64);
                return self.code.convert(Conversion::Signed, wide, Repr::I32);
            }
            Repr::I32 => (self.random.integer() as i32).into(),
            Repr::I64 => self.random.integer().into(),
            Repr::F32 => Const::F32(self.random.float(Repr::F32) as u32),
            Repr::F64 => Const::F64(self.random.float(Repr::F64)),
            Repr::Ref => return self.fresh_ref(ty),
            Repr::Any => return self.fresh_any(ty),
            _ => Const::Ptr(0x1000),
        };
        self.code.constant(constant)
    }

    /// Whether to avoid another new object. A tuple may hold several tuples, so chance alone does not
    /// end the nesting.
    fn is_deep(&self) -> bool {
        self.object_nesting >= 4
    }

    /// A layout whose objects have this type, as a `ref` or as an `any`.
    pub(super) fn layout_within(&mut self, ty: Type) -> Option<Layout> {
        let module = self.code.module();
        let fits =
            |&it: &Layout| module.is_subtype(module.layout_type(it).with_repr(ty.repr()), ty);
        self.random.pick(self.world.layouts.iter().copied().filter(fits))
    }

    fn fresh_ref(&mut self, ty: Type) -> Value {
        let module = self.code.module();
        let origin = Outside::from_index(0);
        if self.features.has(Feature::Globals)
            && module.is_subtype(module.outside(origin).ty(), ty)
            && self.random.one_in(5)
        {
            return self.code.constant(origin);
        }
        let layout =
            self.layout_within(ty).or(ty.layout().filter(|_| self.module().may_be_object(ty)));
        let is_null = ty.tags().contains(Tag::NULL) && (self.is_deep() || self.random.one_in(3));
        match layout.filter(|_| !is_null) {
            Some(layout) => self.new_object(layout).0,
            None if ty.tags().contains(Tag::NULL) => self.code.constant(Const::Null),
            None => {
                let module = self.code.module();
                let layout =
                    module.layouts().find(|&it| module.is_subtype(module.layout_type(it), ty));
                self.new_object(layout.expect("each tag of objects has a layout")).0
            }
        }
    }

    fn fresh_any(&mut self, ty: Type) -> Value {
        let (is_deep, layout) = (self.is_deep(), self.layout_within(ty));
        let module = self.code.module();
        let (tags, object) = (module.possible_tags(ty), layout.map(|it| module.layout_type(it)));
        let plain = self.random.pick(
            (tags - module.object_tags()).iter().chain(tags.iter().filter(|&it| it == tag("int"))),
        );
        let opaque = self.random.pick(tags.iter().filter(|&it| module.tag(it).is_opaque()));
        if let Some(tag) = opaque.filter(|_| plain.is_none() || self.random.one_in(8)) {
            return self.opaque(tag);
        }
        let (tag, payload) = match (object.filter(|_| !is_deep && self.random.one_in(2)), plain) {
            (None, Some(tag)) => match module.tag(tag).payload() {
                Some(payload) => (tag, payload.into()),
                None => return self.code.constant(tag),
            },
            (object, _) => {
                let object = object.unwrap_or(ty.with_repr(Repr::Ref));
                let tag = module.possible_tags(object).iter().next().expect("the type has a value");
                (tag, object.with_tags(tag))
            }
        };
        let payload = self.value(payload);
        self.boxed(tag, payload)
    }

    /// A `bool` that is true on some runs and false on others.
    pub(super) fn condition(&mut self) -> Value {
        let first = self.comparison();
        match self.random.below(16) {
            0 => self.code.unary(UnaryOp::Not, first),
            1 | 2 => {
                let second = self.comparison();
                self.code.binary(self.random.of(&[BinaryOp::And, BinaryOp::Or]), first, second)
            }
            _ => first,
        }
    }

    fn comparison(&mut self) -> Value {
        if let Some(local) =
            self.find_local(|_, local| local.ty == Type::BOOL).filter(|_| self.random.one_in(3))
        {
            return self.read(local);
        }
        let local = self
            .find_local(|_, local| local.ty == Type::I64)
            .expect("every function takes an integer");
        let number =
            if self.random.one_in(4) { self.code.get(self.checksum) } else { self.read(local) };
        let (left, right) = match self.random.below(3) {
            0 => (self.masked(number, 1), self.int(0)),
            1 => (number, self.value(Type::I64)),
            _ => (number, self.int(2)),
        };
        let cond = self.random.of(&[
            Cond::Eq,
            Cond::Ne,
            Cond::Lt,
            Cond::Le,
            Cond::Gt,
            Cond::Ge,
            Cond::ULt,
            Cond::UGe,
        ]);
        self.code.compare(cond, left, right)
    }

    pub(super) fn assign(&mut self) {
        let is_object = self.random.one_in(2);
        let local = self.find_local(|_, local| {
            local.made.is_none() && (!is_object || local.ty.repr().is_managed())
        });
        if let Some(local) = local.filter(|_| self.nesting > 0) {
            let ty = self.locals[local].ty;
            let value = if self.random.one_in(2) { self.fresh(ty) } else { self.value(ty) };
            return self.write_local(local, value);
        }
        let ty = self.world.some_type(self.code.module(), self.random);
        let value = self.value(ty);
        self.declare_as(value, ty, None);
    }

    /// Passes values along variables of one type, in a ring or with a fresh one at the end.
    pub(super) fn rotate(&mut self) {
        let Some(first) = self.find_local(|_, local| local.made.is_none()) else { return };
        let ty = self.locals[first].ty;
        let ring: Vec<usize> = (0..self.locals.len())
            .filter(|&at| self.locals[at].ty == ty && self.locals[at].made.is_none())
            .collect();
        let mut values: Vec<Value> = ring.iter().map(|&local| self.read(local)).collect();
        if self.random.one_in(2) {
            values[0] = self.fresh(ty);
        }
        values.rotate_left(1);
        ring.into_iter().zip(values).for_each(|(local, value)| self.write_local(local, value));
    }

    /// Chooses between two values, with `select` or with two edges to one block.
    pub(super) fn select(&mut self) {
        let ty = self.world.some_type(self.code.module(), self.random);
        let (condition, left, right) = (self.condition(), self.value(ty), self.value(ty));
        let chosen = if self.random.one_in(2) {
            self.code.select(condition, left, right)
        } else {
            let join = self.code.block();
            self.code.terminate(Op::Branch, &[condition], &[(join, &[left]), (join, &[right])]);
            self.code.switch_to(join);
            self.code.param(join, ty)
        };
        self.keep(chosen);
    }
}
