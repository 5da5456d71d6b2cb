//! The translator's methods for a runtime that a catalog describes: constants, objects and operations.

use std::rc::Rc;

use unheap::ir::{
    ArgUse, ArrayPart, BinaryOp, Cond, Field, FieldRole, HostOpDecl, Layout, Param, Repr, Tag,
    TagSet, Type, Value,
};
use unheap_cranelift::catalog::Operation;

use super::{Input, Native, Operands, Translator};

/// An object whose kind has been guarded, as [`Translator::object`] gives it.
#[derive(Clone, Copy, Debug)]
pub struct Object {
    boxed: Value,
    reference: Value,
    layout: Layout,
}

/// A declaration fails only by a mistake in the host, which no program can cause.
pub(super) fn or_panic<T>(declared: Result<T, unheap_cranelift::Error>) -> T {
    declared.unwrap_or_else(|error| panic!("the catalog refuses a declaration: {error}"))
}

/// Constants, objects and operations.
///
/// These panic, with the reason, if the catalog refuses a class, a key or an operation, or if a class has no
/// such field or no elements.
impl<L: Native> Translator<'_, L> {
    fn layout(&mut self, kind: &L::Kind) -> Layout {
        or_panic(self.declarations.layout(self.ir.module_mut(), self.host, kind))
    }

    /// A value as a constant `any`, which the unit keeps alive.
    pub fn constant(&mut self, value: impl Into<L::Value>) -> Value {
        let value = value.into();
        let layout = self.host.kind_of(&value).map(|kind| self.layout(&kind));
        or_panic(self.declarations.constant(&mut self.ir, value, layout))
    }

    /// The runtime's value of an `any`, if that is a constant.
    pub fn known(&self, value: Value) -> Option<L::Value> {
        self.declarations.value_of(&self.ir, value)
    }

    /// The kind that a value's type says it has.
    pub fn certain_kind(&self, value: Value) -> Option<L::Kind> {
        Some(self.declarations.kind(self.ir.function().type_of(value).layout()?).clone())
    }

    /// Guards an `any` to be of a kind.
    pub fn object(&mut self, value: Value, kind: &L::Kind) -> Object {
        let layout = self.layout(kind);
        let checked =
            self.require(value, self.ir.module().layout_type(layout).with_repr(Repr::Any));
        let reference = self.ir.unbox(self.ir.module().layout(layout).tag(), checked);
        Object { boxed: value, reference, layout }
    }

    /// The fields of a layout, in the order of its class.
    fn own_fields(&self, layout: Layout) -> Vec<Field> {
        let module = self.ir.module();
        let is_plain = |&field: &Field| module.field(field).role() == FieldRole::Plain;
        module.own_fields(layout).iter().copied().filter(is_plain).collect()
    }

    /// A field, by its position in the class.
    pub fn get(&mut self, object: Object, field: usize) -> Value {
        self.load(object.reference, self.own_fields(object.layout)[field])
    }

    /// Guards an `any` to be of a kind, and loads all its fields.
    pub fn fields(&mut self, value: Value, kind: &L::Kind) -> Vec<Value> {
        let object = self.object(value, kind);
        let fields = self.own_fields(object.layout).into_iter();
        fields.map(|field| self.load(object.reference, field)).collect()
    }

    /// Sets a field.
    pub fn set(&mut self, object: Object, field: usize, value: Value) {
        self.note_effect(Some(object.boxed));
        self.ir.store(object.reference, self.own_fields(object.layout)[field], value);
    }

    /// Sets a field as [progress](Self::store_progress).
    pub fn set_progress(&mut self, object: Object, field: usize, value: Value) {
        self.store_progress(object.reference, self.own_fields(object.layout)[field], value);
    }

    /// A new object, as an `any`. `fields` are the values of its first fields, which must include all that
    /// are immutable. With an array part, it has these elements.
    pub fn new_object(&mut self, kind: &L::Kind, fields: &[Value], elements: &[Value]) -> Value {
        let layout = self.layout(kind);
        let length = self.ir.constant(elements.len() as i64);
        let module = self.ir.module();
        let (tag, array) = (module.layout(layout).tag(), module.array(layout));
        let given = self.own_fields(layout).into_iter().zip(fields);
        let (fixed, mutable): (Vec<_>, Vec<_>) =
            given.partition(|it| module.field(it.0).is_required());
        let mut required =
            Vec::from_iter(array.map(|_| length).into_iter().chain(fixed.iter().map(|it| *it.1)));
        let stored = array.filter(|_| module.immutable_elements(layout).is_none());
        required.extend(elements.iter().filter(|_| stored.is_none()));

        let object = self.ir.new_object(layout, &required);
        mutable.into_iter().for_each(|(field, &value)| _ = self.ir.store(object, field, value));
        for (array, (index, &element)) in stored.into_iter().cycle().zip((0_i64..).zip(elements)) {
            let index = self.ir.constant(index);
            self.ir.store_element(object, array.elements(), index, element);
        }
        let boxed = self.ir.boxed(tag, object);
        self.note_new(boxed, &[]);
        boxed
    }

    fn key(&mut self, map: Object, key: impl Into<L::Key>) -> Field {
        or_panic(self.declarations.key(self.ir.module_mut(), map.layout, key.into()))
    }

    /// The value of a constant key in an object of an open kind, or null if it has none.
    pub fn get_key(&mut self, map: Object, key: impl Into<L::Key>) -> Value {
        let field = self.key(map, key);
        self.ir.load(map.reference, field)
    }

    /// Whether it has the key.
    pub fn has_key(&mut self, map: Object, key: impl Into<L::Key>) -> Value {
        let field = self.key(map, key);
        self.ir.has_field(map.reference, field)
    }

    /// The value of a key. It exits unless the object has the key, and may bet on the `tags` to expect.
    pub fn require_key(&mut self, map: Object, key: impl Into<L::Key>, tags: TagSet) -> Value {
        let field = self.key(map, key);
        let value = self.ir.load(map.reference, field);
        if !tags.contains(Tag::NULL) {
            return self.require(value, Type::any(tags));
        }
        // A key that is absent loads as null too.
        let is_present = self.ir.has_field(map.reference, field);
        self.guard(Cond::Eq, is_present, true);
        value
    }

    /// Adds or sets the key.
    pub fn set_key(&mut self, map: Object, key: impl Into<L::Key>, value: Value) {
        let field = self.key(map, key);
        self.note_effect(Some(map.boxed));
        self.ir.add_field(map.reference, field, value);
    }

    /// Exits unless a field has a value.
    pub fn guard_field(&mut self, object: Object, field: usize, expected: impl Input) {
        let found = self.get(object, field);
        self.guard(Cond::Eq, found, expected);
    }

    fn array(&self, object: Object) -> ArrayPart {
        self.ir.module().array(object.layout).expect("the class has elements")
    }

    /// How many elements an object has.
    pub fn length(&mut self, object: Object) -> Value {
        self.ir.load(object.reference, self.array(object).length())
    }

    /// An element. It exits unless the `i64` index is within the length.
    pub fn element(&mut self, object: Object, index: impl Input) -> Value {
        let index = self.checked_index(object, index);
        self.ir.load_element(object.reference, self.array(object).elements(), index)
    }

    /// The same for a constant index, which counts from the end if it is negative.
    pub fn element_from_either_end(&mut self, object: Object, index: i64) -> Value {
        let start = if index < 0 { self.length(object) } else { self.ir.constant(0_i64) };
        let index = self.binary(BinaryOp::Add, start, index);
        self.element(object, index)
    }

    /// Sets an element, with the same check.
    pub fn set_element(&mut self, object: Object, index: impl Input, value: Value) {
        let index = self.checked_index(object, index);
        self.note_effect(Some(object.boxed));
        self.ir.store_element(object.reference, self.array(object).elements(), index, value);
    }

    fn checked_index(&mut self, object: Object, index: impl Input) -> Value {
        let (index, length, state) =
            (index.into_value(&mut self.ir), self.length(object), self.state());
        self.ir.check_bounds(index, length, Some(state));
        index
    }

    /// Calls a Rust function on some `any` values, and gives its result. The first call with each name
    /// [declares the operation](unheap_cranelift::catalog::Catalog::operation).
    pub fn operation(
        &mut self,
        decl: HostOpDecl,
        arguments: &[Value],
        function: Operation<L>,
    ) -> Value {
        let operation = or_panic(self.declarations.operation(self.ir.module_mut(), decl, function));
        self.ir.host(operation, arguments, None).next().expect("an operation has a result")
    }

    /// The same for a function that has no effects, and whose result has one of these tags. It may return an
    /// argument, but keeps no other reference to one.
    pub fn pure_operation(
        &mut self,
        name: &str,
        result: impl Into<TagSet>,
        arguments: &[Value],
        function: Operation<L>,
    ) -> Value {
        let rest = Param::new(Type::ANY).with_usage(ArgUse::RETURNED);
        let decl = HostOpDecl::pure(name).with_rest(rest).with_result(Type::any(result));
        self.operation(decl, arguments, function)
    }
}

/// For a host whose shapes are those of [`shape_of`](super::shape_of).
impl<L, Kind> Translator<'_, L>
where
    L: Native<Site = Operands<Rc<[Kind]>>, Kind = Kind>,
    Kind: Clone + PartialEq,
{
    /// The kind that an operand is certain to have, or has always had. A generic instruction expects none.
    pub fn expected_kind(&self, position: usize) -> Option<Kind> {
        let seen = || self.record().shape(position)?.first().cloned();
        let kind = self.certain_kind(self.operand(position)).or_else(seen);
        kind.filter(|_| !self.record().is_generic())
    }
}
