//! What tells one variant of a function from another, and the signature that follows from it.

use crate::ir::{
    Const, Editor, Field, FieldRole, Func, Function, Inst, Layout, Module, NewInst, Op, Position,
    Repr, Tag, Type, Value,
};

/// A field, or an element with its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Part(pub(super) Field, Option<usize>);

impl Part {
    pub(super) fn ty(self, module: &Module) -> Type {
        module.field(self.0).ty()
    }

    pub(super) fn is_mutable(self, module: &Module) -> bool {
        module.field(self.0).is_mutable()
    }

    pub(super) fn load(self, editor: &mut Editor<'_>, at: Position, object: Value) -> Value {
        match self.1.map(|index| editor.constant(index as i64)) {
            Some(index) => emit(editor, at, Op::LoadElement(self.0), &[object, index]),
            None => emit(editor, at, Op::Load(self.0), &[object]),
        }
    }

    pub(super) fn store(self, editor: &mut Editor<'_>, at: Position, object: Value, value: Value) {
        match self.1.map(|index| editor.constant(index as i64)) {
            Some(index) => {
                editor.insert(at, NewInst::new(Op::StoreElement(self.0), &[object, index, value]))
            }
            None => editor.insert(at, NewInst::new(Op::Store(self.0), &[object, value])),
        };
    }
}

pub(super) fn emit(editor: &mut Editor<'_>, at: Position, op: Op, args: &[Value]) -> Value {
    editor.insert_value(at, NewInst::new(op, args))
}

/// What a variant knows of an object at compile time, and so need not be passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) layout: Layout,
    length: usize,
    /// The function of a closure, if that is a constant.
    pub(super) code: Option<Func>,
}

impl Shape {
    /// The shape of a `new`'s object, if that is fixed and has at most 64 parts.
    pub(super) fn of(function: &Function, new: Inst, module: &Module) -> Option<Self> {
        let Op::New(layout) = function.op(new) else { return None };
        let decl = module.layout(layout);
        let length = function.fixed_length(new, module)?;
        let shape = Self { layout, length, code: function.code_of_new(new, module) };
        let is_plain = |part: Part| !module.may_reach_watched(part.ty(module));
        let fits = !(decl.is_open() || decl.is_changing() || decl.is_never_virtual())
            && shape.parts(module).nth(Parts::CAPACITY).is_none()
            && shape.parts(module).all(is_plain);
        fits.then_some(shape)
    }

    /// The parts whose values the shape does not fix: all but the length and a constant code.
    pub(super) fn parts(self, module: &Module) -> impl Iterator<Item = Part> {
        let fields = module.fixed_fields(self.layout).iter().copied();
        let fields = fields.filter(move |&field| self.constant(module, field).is_none());
        let elements = module.array(self.layout).into_iter().flat_map(move |array| {
            (0..self.length).map(move |index| Part(array.elements(), Some(index)))
        });
        fields.map(|field| Part(field, None)).chain(elements)
    }

    fn constant(self, module: &Module, field: Field) -> Option<Const> {
        match module.field(field).role() {
            FieldRole::Length => Some(Const::I64(self.length as i64)),
            FieldRole::Code => self.code.map(Const::Func),
            _ => None,
        }
    }

    /// Whether nothing can tell a copy of such an object from the original.
    pub(super) fn is_value(self, module: &Module) -> bool {
        !module.layout(self.layout).has_identity()
            && !self.parts(module).any(|part| part.is_mutable(module))
    }

    /// Makes an object with these parts, which include all that are immutable.
    pub(super) fn build(
        self,
        editor: &mut Editor<'_>,
        at: Position,
        parts: &[(Part, Value)],
    ) -> Value {
        let module = editor.module();
        let mut given = parts.iter().filter(|it| !it.0.is_mutable(module)).map(|it| it.1);
        let required = module.required_fields(self.layout).iter().map(|&field| {
            let constant = self.constant(module, field).map(|constant| editor.constant(constant));
            constant.or_else(|| given.next()).expect("every immutable part is given")
        });
        let mut args: Vec<Value> = required.collect();
        args.extend(given);
        let object = emit(editor, at, Op::New(self.layout), &args);
        for &(part, value) in parts.iter().filter(|it| it.0.is_mutable(module)) {
            part.store(editor, at, object, value);
        }
        object
    }

    /// Boxes or unboxes an object of this shape, so that it has the representation `to`.
    pub(super) fn convert(
        self,
        editor: &mut Editor<'_>,
        at: Position,
        object: Value,
        to: Repr,
    ) -> Value {
        let tag = editor.module().layout(self.layout).tag();
        match to {
            _ if editor.repr(object) == to => object,
            Repr::Any => match editor.module().tag(tag).second() {
                None => emit(editor, at, Op::Box(tag), &[object]),
                // No defined run gets here, since the object of a pair is not followed into its box.
                Some(_) => editor.constant(Tag::NULL),
            },
            _ => emit(editor, at, Op::Unbox(tag), &[object]),
        }
    }
}

/// Some of the [parts](Shape::parts) of a shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Parts(u64);

impl Parts {
    const CAPACITY: usize = 64;

    pub(super) fn add(&mut self, shape: Shape, module: &Module, wanted: impl Fn(Part) -> bool) {
        let numbered = shape.parts(module).enumerate();
        numbered.for_each(|(position, part)| self.0 |= u64::from(wanted(part)) << position);
    }

    pub(super) fn of(self, shape: Shape, module: &Module) -> impl Iterator<Item = Part> {
        shape.parts(module).enumerate().filter(move |it| self.0 >> it.0 & 1 == 1).map(|it| it.1)
    }

    pub(super) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// An object that is passed as its parts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Argument {
    pub(super) shape: Shape,
    /// The parameters that take it.
    pub(super) positions: Vec<usize>,
    pub(super) passed: Parts,
    /// The parts whose last values the variant returns.
    pub(super) written: Parts,
    /// Whether the caller's frames name it, so that the variant's exits must hand it over.
    pub(super) is_handed: bool,
}

/// One thing that a split result may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Alternative {
    Constant(Const),
    /// By its index in [`Key::arguments`].
    Argument(usize),
    Fresh(Shape),
}

/// A variant's parameters are the callee's that are not split, and then the passed parts of each argument.
///
/// Its results are the written parts of each argument; then, if it `catches`, whether it threw and the
/// exception; then each of the callee's results. One that is split becomes a selector, if it has several
/// alternatives, and the parts of each fresh one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) callee: Func,
    pub(super) arguments: Vec<Argument>,
    /// The alternatives of each result, in the order in which the variant tests for them. A result that
    /// is not split has none.
    pub(super) results: Vec<Vec<Alternative>>,
    /// Whether the variant returns an exception, since a handler needs the written parts too.
    pub(super) catches: bool,
}

impl Key {
    /// The index of the argument that a parameter takes, if that is split.
    pub(super) fn argument_at(&self, position: usize) -> Option<usize> {
        self.arguments.iter().position(|argument| argument.positions.contains(&position))
    }

    pub(super) fn param_types(&self, module: &Module) -> Vec<Type> {
        let declared = module.func(self.callee).params().iter().enumerate();
        let whole = declared.filter(|it| self.argument_at(it.0).is_none()).map(|it| *it.1);
        let parts = self.arguments.iter().flat_map(|it| it.passed.of(it.shape, module));
        whole.chain(parts.map(|part| part.ty(module))).collect()
    }

    /// The parts that the variant returns, each with the index of its argument.
    pub(super) fn written(&self, module: &Module) -> Vec<(usize, Part)> {
        let arguments = self.arguments.iter().enumerate();
        let parts = arguments
            .flat_map(|(at, it)| it.written.of(it.shape, module).map(move |part| (at, part)));
        parts.collect()
    }

    /// The types that stand for one of the callee's results. Where one may be left unset, it admits null.
    pub(super) fn types_of_result(&self, module: &Module, position: usize) -> Vec<Type> {
        let alternatives = &self.results[position];
        let mut types = Vec::from_iter(match alternatives.len() {
            0 => Some(module.func(self.callee).results()[position]),
            1 => None,
            _ => Some(Type::I32),
        });
        for alternative in alternatives {
            if let Alternative::Fresh(shape) = alternative {
                types.extend(shape.parts(module).map(|part| part.ty(module)));
            }
        }
        if self.catches || alternatives.len() > 1 {
            types.iter_mut().filter(|ty| ty.repr().is_managed()).for_each(|ty| *ty = ty.or_null());
        }
        types
    }

    pub(super) fn result_types(&self, module: &Module) -> Vec<Type> {
        let mut types = Vec::from_iter(self.written(module).iter().map(|it| it.1.ty(module)));
        if self.catches {
            types.extend([Type::BOOL, Type::ANY]);
        }
        types.extend((0..self.results.len()).flat_map(|at| self.types_of_result(module, at)));
        types
    }

    /// Whether some part may hold an object, which a call of the variant could be split for in turn.
    pub(super) fn passes_objects(&self, module: &Module) -> bool {
        let returned = self.results.iter().flatten().filter_map(|alternative| match *alternative {
            Alternative::Fresh(shape) => Some(shape),
            _ => None,
        });
        let shapes = self.arguments.iter().map(|argument| argument.shape).chain(returned);
        shapes.flat_map(|shape| shape.parts(module)).any(|it| module.may_be_object(it.ty(module)))
    }
}
