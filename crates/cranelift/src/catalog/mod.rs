//! For a runtime in Rust whose values are an `enum`, and whose objects are more than a schema can
//! describe: closures, hash maps, trait objects, slices, or types with private fields.
//!
//! [`Variants`] measures the enum, once. A [`Runtime`] describes each *kind* of object as a [`Class`],
//! whose fields are at [places](Place). A [`Catalog`] then declares in one function's module the layouts,
//! keys, constants and operations that its front end asks for, and from those gives the [`Lowering`] and
//! the recovery at exits.
//!
//! An `any` and a `ref` are both the words of the runtime's value, and all objects are counted. Functions
//! have no slots and throw nothing. `docs/catalog.md` is the manual.

mod cells;
mod class;
mod lowering;
mod place;
mod recovery;
mod variants;

use std::fmt;
use std::rc::Rc;

#[doc(hidden)]
pub use unheap::ir::Tag;
use unheap::ir::{
    Builder, Const, Field, FieldDecl, HostOp, HostOpDecl, Layout, LayoutDecl, Module, Op, Outside,
    OutsideDecl, Param, Passing, Repr, ResultType, SideTable, SlotAccess, Storage, Type, Value,
};

pub use self::cells::Cells;
pub use self::class::Class;
use self::class::Location;
pub use self::lowering::{ExitHandler, Lowering};
pub use self::place::{Contiguous, Elements, Place};
pub use self::variants::{Counts, Variants};
use crate::Error;
use crate::measure::bytes::write_bits;
pub use crate::measure::variant::{Variant, span};
#[doc(inline)]
pub use crate::{variant, variants};

/// The objects of a runtime.
///
/// # Safety
/// Each class that [`describe`](Self::describe) gives is true of every value that has its tag and its
/// [marks](Class::like). [`make`](Self::make) gives an object of the class, with the fields that it was
/// given. Code stores into a `RefCell` only while nothing borrows it.
pub unsafe trait Runtime: Sized + 'static {
    /// The `enum` that an `any` is.
    type Value: Clone + 'static;
    /// The runtime's name for a class, such as "a list" or "a closure of this function".
    type Kind: Clone + PartialEq + 'static;
    /// What its maps are searched for. The IR shows it in the name of a field.
    type Key: PartialEq + fmt::Display + 'static;
    /// What the first argument of the code's [`Entry`](crate::Entry) points to.
    type Context<'a>;

    /// The class of a kind.
    fn describe(&self, kind: &Self::Kind) -> Class;

    /// A new object. The operands of `new`, which are its immutable fields and its length in the order of
    /// their declaration and then any immutable elements, come apart as values and the bits of scalars.
    /// Each mutable field or element that is an `any` starts as null.
    fn make(
        context: &mut Self::Context<'_>,
        kind: &Self::Kind,
        values: Cells<'_, Self::Value>,
        scalars: &[u64],
    ) -> Self::Value;

    /// Where an object of an open layout has the value of a key, or null if it has none.
    fn find(_object: &Self::Value, _key: &Self::Key) -> *const Self::Value {
        std::ptr::null()
    }

    /// Sets a key of such an object, and gives the value that it had.
    fn insert(_object: &Self::Value, _key: &Self::Key, _value: Self::Value) -> Option<Self::Value> {
        unimplemented!("a runtime whose objects have keys must insert them")
    }
}

/// The Rust function behind an [operation](Catalog::operation), which borrows its arguments.
pub type Operation<R> =
    for<'a> fn(&mut <R as Runtime>::Context<'a>, &[<R as Runtime>::Value]) -> <R as Runtime>::Value;

/// The Rust function behind a [callback](Catalog::callback). It gets the `ptr`, the other arguments, and
/// the results to set, which start as null. With `None` the code [leaves](crate::Emitter::leave).
pub type Callback<R> = for<'a> fn(
    &mut <R as Runtime>::Context<'a>,
    u64,
    Cells<'_, <R as Runtime>::Value>,
    &mut [<R as Runtime>::Value],
) -> Option<bool>;

enum Helper<R: Runtime> {
    Operation(Operation<R>),
    Callback(Callback<R>),
}

/// What a field of the module stands for.
enum Member<R: Runtime> {
    Field(Location, Storage),
    Length(Elements),
    Element(Elements),
    Key(R::Key),
}

/// What a layout of the module stands for.
struct Declared<R: Runtime> {
    kind: R::Kind,
    class: Class,
    /// The mutable numbers, with the bits that a new object has there.
    defaults: Vec<(Place, Storage, u64)>,
}

impl<R: Runtime> Declared<R> {
    /// `new`.
    fn make(
        &self,
        context: &mut R::Context<'_>,
        values: Cells<'_, R::Value>,
        scalars: &[u64],
    ) -> R::Value {
        let object = R::make(context, &self.kind, values, scalars);
        for (place, storage, bits) in &self.defaults {
            // SAFETY: the object is new and of the class, so it has a number there that nothing borrows.
            unsafe { write_bits(*storage, place.address(&object), *bits) };
        }
        object
    }
}

/// The meaning of one module, whose layouts, fields, outside objects and operations all come from here.
///
/// Machine code points into it, so it must live as long as that code may run.
pub struct Catalog<R: Runtime> {
    variants: Rc<Variants<R::Value>>,
    /// By the index of a layout.
    layouts: Vec<Rc<Declared<R>>>,
    members: SideTable<Field, Option<Rc<Member<R>>>>,
    /// By the index of an outside object.
    constants: Vec<R::Value>,
    /// By the index of an operation.
    helpers: Vec<Helper<R>>,
}

impl<R: Runtime> fmt::Debug for Catalog<R> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Catalog")
            .field("layouts", &self.layouts.len())
            .finish_non_exhaustive()
    }
}

impl<R: Runtime> Catalog<R> {
    /// A module that has only the tags, and its catalog.
    pub fn new(variants: &Rc<Variants<R::Value>>) -> (Module, Self) {
        let (layouts, members, constants, helpers) = Default::default();
        let catalog = Self { variants: Rc::clone(variants), layouts, members, constants, helpers };
        (variants.module().clone(), catalog)
    }

    /// The tags.
    pub fn variants(&self) -> &Variants<R::Value> {
        &self.variants
    }

    /// The layout of a kind, which is declared when it is first asked for. Its fields are in the order of
    /// its class.
    pub fn layout(
        &mut self,
        module: &mut Module,
        runtime: &R,
        kind: &R::Kind,
    ) -> Result<Layout, Error> {
        if let Some(known) = self.layouts.iter().position(|it| it.kind == *kind) {
            return Ok(Layout::from_index(known));
        }
        let class = runtime.describe(kind);
        self.check(&class)?;
        let name = format!("{}{}", module.tag(class.tag).name(), self.layouts.len());
        let layout = module
            .add_layout((class.layout)(LayoutDecl::new(name).with_tag(class.tag)))
            .map_err(Error::new)?;
        expect_next(layout.index(), self.layouts.len())?;
        let mut defaults = Vec::new();
        for (decl, location) in &class.fields {
            if let Location::Field(place) = location
                && decl.is_mutable()
                && !decl.ty().repr().is_managed()
                && !place.is_in_value()
            {
                defaults.push((place.clone(), decl.storage(), bits_of(decl.default())));
            }
        }
        let declared = Rc::new(Declared { kind: kind.clone(), class, defaults });
        self.layouts.push(Rc::clone(&declared));
        if let Some((decl, elements)) = &declared.class.elements {
            let array =
                module.add_array(layout, decl.clone(), decl.is_mutable()).map_err(Error::new)?;
            self.members[array.length()] = Some(Rc::new(Member::Length(elements.clone())));
            self.members[array.elements()] = Some(Rc::new(Member::Element(elements.clone())));
        }
        for (decl, location) in &declared.class.fields {
            let field = module.add_field(layout, decl.clone()).map_err(Error::new)?;
            self.members[field] = Some(Rc::new(Member::Field(location.clone(), decl.storage())));
        }
        Ok(layout)
    }

    /// The kind of a layout.
    ///
    /// # Panics
    /// If this catalog has not declared it.
    pub fn kind(&self, layout: Layout) -> &R::Kind {
        &self.layouts[layout.index()].kind
    }

    /// The optional field of an open layout for a constant key. An absent key loads as null.
    pub fn key(
        &mut self,
        module: &mut Module,
        layout: Layout,
        key: R::Key,
    ) -> Result<Field, Error> {
        let is_it =
            |&field: &Field| matches!(self.member(field), Ok(Member::Key(it)) if *it == key);
        let fields = module.own_fields(layout);
        if let Some(known) = fields.iter().copied().find(is_it) {
            return Ok(known);
        }
        let name = format!("key{}_{key}", fields.len());
        let field = module.add_field(layout, FieldDecl::new(name, Type::ANY).optional());
        let field = field.map_err(Error::new)?;
        self.members[field] = Some(Rc::new(Member::Key(key)));
        Ok(field)
    }

    /// A value as an `any`. An object is an outside one, with this layout if one is given, and the catalog
    /// keeps it alive.
    pub fn constant(
        &mut self,
        builder: &mut Builder<'_>,
        value: R::Value,
        layout: Option<Layout>,
    ) -> Result<Value, Error> {
        let (variants, module) = (&self.variants, builder.module_mut());
        let tag = variants.tag_of(&value);
        let payload = match module.tag(tag).payload() {
            Some(Repr::Ref) if tag != Tag::NULL => {
                let words = variants.words(&value);
                let known = self.constants.iter().position(|it| variants.words(it) == words);
                if known.is_none() {
                    let (name, ty) =
                        (format!("constant{}", self.constants.len()), Type::REF.with_tags(tag));
                    let outside =
                        module.add_outside(OutsideDecl::new(name, ty.with_layout(layout)));
                    expect_next(outside.map_err(Error::new)?.index(), self.constants.len())?;
                    self.constants.push(value);
                }
                Some(Const::Outside(Outside::from_index(known.unwrap_or(self.constants.len() - 1))))
            }
            _ => variants.payload(&value),
        };
        let Some(payload) = payload else { return Ok(builder.constant(tag)) };
        let payload = builder.constant(payload);
        Ok(builder.boxed(tag, payload))
    }

    /// What an `any` is, if it is a constant or the `box` of one.
    pub fn value_of(&self, builder: &Builder<'_>, value: Value) -> Option<R::Value> {
        let function = builder.function();
        if let Some(Const::Tag(tag)) = function.as_const(value) {
            return Some(self.variants.boxed(tag, 0));
        }
        let inst = function.defining_inst(value)?;
        let Op::Box(tag) = function.op(inst) else { return None };
        Some(match function.as_const(function.args(inst)[0])? {
            Const::Outside(outside) => self.constants[outside.index()].clone(),
            Const::Null | Const::Func(_) => return None,
            payload => self.variants.boxed(tag, bits_of(payload)),
        })
    }

    /// Declares an operation together with its function, unless one of this name has been declared.
    ///
    /// `decl` has the name and the effects. The operation takes any number of `any` values, which it
    /// borrows, and gives one. To say more of those, put the rest parameter or the result in `decl`.
    pub fn operation(
        &mut self,
        module: &mut Module,
        mut decl: HostOpDecl,
        function: Operation<R>,
    ) -> Result<HostOp, Error> {
        if let Some(known) = module.find_host_op(decl.name()) {
            return Ok(known);
        }
        if decl.rest().is_none() {
            decl = decl.with_rest(Type::ANY);
        }
        if decl.results().is_empty() {
            decl = decl.with_result(Type::ANY);
        }
        let is_borrowed = |it: &Param| it.ty().repr() == Repr::Any && !it.passing().is_owned();
        let gives_one = matches!(decl.results(), [ResultType::Fixed(ty)] if ty.repr() == Repr::Any);
        if !decl.params().iter().chain(decl.rest()).all(is_borrowed)
            || !gives_one
            || decl.lender(0).is_some()
        {
            let name = decl.name();
            return Err(Error::new(format!("`{name}` must borrow `any` values, and give one")));
        }
        self.add_helper(module, decl, Helper::Operation(function))
    }

    /// Declares an operation that may do anything, such as run the interpreter, unless one of this name has
    /// been declared. It takes a `ptr` and then `any` values, which it owns. It gives a `bool` and then so
    /// many `any` values. Each use needs a frame state, through which the code may have to leave.
    pub fn callback(
        &mut self,
        module: &mut Module,
        name: &str,
        results: usize,
        function: Callback<R>,
    ) -> Result<HostOp, Error> {
        if let Some(known) = module.find_host_op(name) {
            return Ok(known);
        }
        let owned = Param::new(Type::ANY).with_passing(Passing::Owned);
        let decl =
            HostOpDecl::new(name).with_param(Type::PTR).with_rest(owned).with_result(Type::BOOL);
        let decl = (0..results).fold(decl, |decl, _| decl.with_result(Type::ANY));
        self.add_helper(module, decl, Helper::Callback(function))
    }

    fn add_helper(
        &mut self,
        module: &mut Module,
        decl: HostOpDecl,
        helper: Helper<R>,
    ) -> Result<HostOp, Error> {
        let decl = decl.with_slots(SlotAccess::none()).with_may_throw(false);
        let op = module.add_host_op(decl).map_err(Error::new)?;
        expect_next(op.index(), self.helpers.len())?;
        self.helpers.push(helper);
        Ok(op)
    }

    /// Refuses a class that the lowering could not follow.
    fn check(&self, class: &Class) -> Result<(), Error> {
        let (module, encoding) = (self.variants.module(), &self.variants.encoding);
        if encoding.find(class.tag).is_none_or(|case| case.object_words.is_empty()) {
            return Err(Error::new("the tag of a class must be that of an object"));
        }
        let tag = module.tag(class.tag).name();
        let refuse =
            |name: &str, why| Err(Error::new(format!("the field `{name}` of a `{tag}` {why}")));
        for (decl, location) in &class.fields {
            let mut payloads = module.possible_tags(decl.ty()).iter().map(|tag| {
                let case = encoding.find(tag).filter(|case| !case.object_words.is_empty())?;
                Some((case.tests.first()?, &case.object_words))
            });
            let is_any = decl.ty().repr() == Repr::Any;
            match location {
                _ if decl.ty().repr() == Repr::Ref => {
                    return refuse(decl.name(), "must be an `any`, not a `ref`");
                }
                Location::Field(place) | Location::Payload(place)
                    if is_any && place.is_in_value() =>
                {
                    return refuse(decl.name(), "must be behind a pointer");
                }
                Location::Payload(_) => {
                    let first = payloads.next().flatten().filter(|_| is_any);
                    if first.is_none() || payloads.any(|it| it != first) {
                        return refuse(decl.name(), "must have the tags of one variant of objects");
                    }
                }
                _ => {}
            }
        }
        match &class.elements {
            Some((decl, it))
                if decl.ty().repr() != Repr::Any || it.stride() != size_of::<R::Value>() =>
            {
                refuse(decl.name(), "must be whole values")
            }
            _ => Ok(()),
        }
    }

    fn declared(&self, layout: Layout) -> Result<&Declared<R>, Error> {
        let declared = self.layouts.get(layout.index()).map(|it| &**it);
        declared.ok_or_else(|| Error::new("the catalog has not declared this layout"))
    }

    fn member(&self, field: Field) -> Result<&Member<R>, Error> {
        self.members[field]
            .as_deref()
            .ok_or_else(|| Error::new("the catalog has not declared this field"))
    }
}

/// The catalog's tables go by the indexes that the module gives.
fn expect_next(index: usize, count: usize) -> Result<(), Error> {
    let refusal = || {
        Error::new("the module has a layout, outside object or operation that is not the catalog's")
    };
    (index == count).then_some(()).ok_or_else(refusal)
}

/// The bits of a number, zero-extended.
fn bits_of(constant: Const) -> u64 {
    match constant {
        Const::Bool(truth) => truth.into(),
        Const::I32(number) => (number as u32).into(),
        Const::I64(number) => number as u64,
        Const::F32(bits) => bits.into(),
        Const::F64(bits) | Const::Ptr(bits) => bits,
        _ => unreachable!("{constant:?} is no number"),
    }
}
