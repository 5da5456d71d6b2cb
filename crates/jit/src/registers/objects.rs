//! The translator's methods for a runtime that a catalog describes: constants, objects and operations.

use unheap::ir::{ArrayPart, Field, FieldRole, HostOpDecl, Layout, Repr, Value};
use unheap_cranelift::catalog::Operation;

use super::{Input, Native, Translator};

/// An object with elements, as [`Translator::array`] gives it.
#[derive(Clone, Copy, Debug)]
pub struct Array {
    boxed: Value,
    object: Value,
    part: ArrayPart,
}

/// A declaration fails only by a mistake in the host, which no program can cause.
pub(super) fn or_panic<T>(declared: Result<T, unheap_cranelift::Error>) -> T {
    declared.unwrap_or_else(|error| panic!("the catalog refuses a declaration: {error}"))
}

/// Constants, objects and operations.
///
/// These panic, with the reason, if the catalog refuses a class, a key or an operation.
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

    /// What an `any` is, if it is such a constant.
    pub fn known(&self, value: Value) -> Option<L::Value> {
        self.declarations.value_of(&self.ir, value)
    }

    /// The kind that a value's type says it has.
    pub fn certain_kind(&self, value: Value) -> Option<L::Kind> {
        Some(self.declarations.kind(self.ir.function().type_of(value).layout()?).clone())
    }

    /// Guards an `any` to be of a kind. Gives its `ref`, and its fields in the order of its class.
    pub fn object(&mut self, value: Value, kind: &L::Kind) -> (Value, Vec<Field>) {
        let layout = self.layout(kind);
        let value = self.require(value, self.ir.module().layout_type(layout).with_repr(Repr::Any));
        let module = self.ir.module();
        let is_plain = |&field: &Field| module.field(field).role() == FieldRole::Plain;
        let fields = module.own_fields(layout).iter().copied().filter(is_plain).collect();
        (self.ir.unbox(module.layout(layout).tag(), value), fields)
    }

    /// Guards an `any` to be of a kind, and loads its fields.
    pub fn fields(&mut self, value: Value, kind: &L::Kind) -> Vec<Value> {
        let (object, fields) = self.object(value, kind);
        fields.into_iter().map(|field| self.ir.load(object, field)).collect()
    }

    /// A new object, as an `any`. `fields` are the values of its first fields, which must include all that
    /// are immutable. With an array part, it has these elements.
    pub fn new_object(&mut self, kind: &L::Kind, fields: &[Value], elements: &[Value]) -> Value {
        let layout = self.layout(kind);
        let length = self.ir.constant(elements.len() as i64);
        let module = self.ir.module();
        let (tag, array) = (module.layout(layout).tag(), module.array(layout));
        let plain = module
            .own_fields(layout)
            .iter()
            .filter(|&&it| module.field(it).role() == FieldRole::Plain);
        let (fixed, mutable): (Vec<_>, Vec<_>) =
            plain.copied().zip(fields).partition(|it| module.field(it.0).is_required());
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

    /// The optional field of an open kind for a constant key. Each key must have a name of its own.
    pub fn key(&mut self, kind: &L::Kind, name: &str, key: L::Key) -> Field {
        let layout = self.layout(kind);
        or_panic(self.declarations.key(self.ir.module_mut(), layout, name, key))
    }

    /// Guards an `any` to be of a kind whose class has elements, and loads its fields.
    pub fn array(&mut self, value: Value, kind: &L::Kind) -> (Array, Vec<Value>) {
        let ((object, fields), layout) = (self.object(value, kind), self.layout(kind));
        let part = self.ir.module().array(layout).expect("the class has elements");
        let fields = fields.into_iter().map(|field| self.ir.load(object, field)).collect();
        (Array { boxed: value, object, part }, fields)
    }

    /// How many elements it has.
    pub fn length(&mut self, array: Array) -> Value {
        self.ir.load(array.object, array.part.length())
    }

    /// An element. It exits unless the `i64` index is within the length.
    pub fn element(&mut self, array: Array, index: impl Input) -> Value {
        let index = self.checked_index(array, index);
        self.ir.load_element(array.object, array.part.elements(), index)
    }

    /// Sets an element, with the same check.
    pub fn set_element(&mut self, array: Array, index: impl Input, value: Value) {
        let index = self.checked_index(array, index);
        self.note_effect(Some(array.boxed));
        self.ir.store_element(array.object, array.part.elements(), index, value);
    }

    fn checked_index(&mut self, array: Array, index: impl Input) -> Value {
        let (index, length, state) =
            (index.into_value(&mut self.ir), self.length(array), self.state());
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
}
