//! For a runtime written in Rust, whose values are an `enum`: state its types once, and get machine
//! code, recovery and an interpreter for them.
//!
//! A [`Schema`] declares each variant, object and operation in a [`Module`], and measures where Rust
//! keeps it. The [`Engine`] that it becomes runs functions on the runtime's own values, slots and
//! globals. `docs/memory.md` has a complete host for each of counting, tracing and moving.

mod abandon;
mod data;
mod description;
mod engine;
mod functions;
mod interpreter;
mod lowering;
mod run;

use std::any::{TypeId, type_name};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, needs_drop, transmute_copy};

use unheap::ir::{
    Assumption, Field, FieldDecl, Global, GlobalDecl, HostOp, HostOpDecl, Layout, LayoutDecl,
    Module, Param, Passing, Repr, Storage, Tag, TagDecl,
};

use self::data::{AsScalar, Contents, Data, Kind};
pub use self::data::{FuncPointer, Member, Pointer};
use self::description::{
    Callable, Class, Description, Elements, Form, Place, VALUE_WORDS, Variant,
};
pub use self::engine::{Compiled, Engine, Item};
pub use self::functions::Operation;
use self::functions::Signature;
use crate::Error;
#[doc(inline)]
pub use crate::member;
pub use crate::outcome::{Frame, Outcome, Resumption};

/// The state of a runtime, which operations get and in which globals lie.
pub trait Vm: Sized + 'static {
    /// The `enum` that an `any` is.
    type Value: Clone + 'static;

    /// The stack. The engine extends it with nulls whenever it is shorter than the calls in progress
    /// need, so an operation may push, pop or move it.
    fn slots(&mut self) -> &mut Vec<Self::Value>;
}

/// Declares a runtime's types in a module, and learns how they lie in memory.
#[derive(Debug)]
pub struct Schema<'m, V> {
    module: &'m mut Module,
    description: Description,
    /// For each type of pointer: its layout, and the type that it points to.
    pointers: HashMap<TypeId, (Layout, TypeId)>,
    vm: PhantomData<fn(V)>,
}

impl<'m, V: Vm> Schema<'m, V> {
    /// Starts with the variant that stands for the tag `null`.
    ///
    /// # Safety
    /// - `V::Value` is an `enum` with `#[repr(u64)]`. Each variant that the engine can meet is
    ///   described, by its own constructor, and its `Clone` is the derived one.
    /// - The constructor given with an object's [`fields`](Self::fields) puts each argument in its field,
    ///   and makes a sequence of as many zeros or nulls as it is asked for.
    /// - No `RefCell` that is described is borrowed while the engine runs, but by the operation in progress.
    pub unsafe fn new(module: &'m mut Module, null: V::Value) -> Result<Self, Error> {
        if size_of::<V::Value>() != 8 * VALUE_WORDS || align_of::<V::Value>() != 8 {
            let name = type_name::<V::Value>();
            return Err(Error::new(format!("`{name}` must be one word and a payload of one word")));
        }
        let description = Description::of::<V>();
        let mut schema = Self { module, description, pointers: HashMap::new(), vm: PhantomData };
        let code = schema.new_code("null", &null)?;
        schema.description.add_variant(Tag::NULL, Variant { code, payload: None, class: None });
        Ok(schema)
    }

    /// The module, for declarations that need no description, such as heap classes.
    pub fn module(&mut self) -> &mut Module {
        self.module
    }

    /// Declares the tag of a variant that has no payload.
    pub fn unit(&mut self, name: &str, variant: V::Value) -> Result<Tag, Error> {
        let code = self.new_code(name, &variant)?;
        self.add_variant(TagDecl::new(name), code, None)
    }

    /// Declares the tag of a variant that holds a `bool`, or a number of 32 or 64 bits.
    pub fn number<N: Data<V, AsScalar>>(
        &mut self,
        name: &str,
        variant: fn(N) -> V::Value,
    ) -> Result<Tag, Error> {
        let Kind::Scalar(Storage::Full(payload)) = N::kind() else {
            return Err(Error::new(format!("the payload of `{name}` is too narrow for a tag")));
        };
        // SAFETY: zero is a value of every scalar type.
        let code = self.new_code(name, &variant(unsafe { std::mem::zeroed() }))?;
        self.add_variant(TagDecl::new(name).with_payload(payload), code, None)
    }

    /// Declares a variant that points to an object: a layout, and a tag of the same name. Both are
    /// counted if the pointer has a `Drop`. Until it is given [`fields`](Self::fields), only
    /// operations can make the object or look inside it.
    pub fn object<P: Pointer>(
        &mut self,
        layout: LayoutDecl,
        variant: fn(P) -> V::Value,
    ) -> Result<Layout, Error> {
        const { assert!(size_of::<P>() == 8, "a pointer is one word") };
        let name = layout.name().to_owned();
        if self.pointers.contains_key(&TypeId::of::<P>()) {
            let pointer = type_name::<P>();
            return Err(Error::new(format!(
                "`{name}` is the second variant to hold a `{pointer}`"
            )));
        }
        // SAFETY: the variant's constructor only moves the pointer, which is never followed or dropped.
        let sample = ManuallyDrop::new(variant(unsafe { transmute_copy(&(1_usize << 16)) }));
        let code = self.new_code(&name, &sample)?;
        let mut decls = (TagDecl::new(name).with_payload(Repr::Ref), layout);
        if needs_drop::<P>() {
            decls = (decls.0.counted(), decls.1.counted());
        }
        let class = Class {
            object_offset: P::object_offset(),
            count_offset: P::count_offset(),
            members: Vec::new(),
            elements: None,
            constructor: None,
        };
        let tag = self.add_variant(decls.0, code, Some(class))?;
        let layout = self.module.add_layout(decls.1.with_tag(tag)).map_err(Error::new)?;
        self.pointers.insert(TypeId::of::<P>(), (layout, TypeId::of::<P::Object>()));
        Ok(layout)
    }

    /// Declares the fields of an [`object`](Self::object). One in a `Cell` or a `RefCell` is mutable,
    /// and starts as zero or null. The constructor takes them all, in this order and by value, and
    /// gives the pointer. It may collect.
    ///
    /// One `Vec` or boxed slice may be the array part, which in a cell is resizable. The constructor
    /// takes its length, and its [`Field`] is that of the elements.
    pub fn fields<O: 'static, M, C: Operation<V, M>, const N: usize>(
        &mut self,
        members: [Member<V, O>; N],
        _constructor: C,
    ) -> Result<[Field; N], Error> {
        let (signature, name) = (C::signature(), type_name::<O>());
        let made = match signature.result {
            Some(Kind::Pointer { id, is_nullable: false, .. }) if !signature.throws => {
                self.pointers.get(&id).filter(|made| made.1 == TypeId::of::<O>())
            }
            _ => None,
        };
        let Some(&(layout, _)) = made else {
            let message =
                format!("the constructor of `{name}` must give the pointer of its variant");
            return Err(Error::new(message));
        };
        if !signature
            .params
            .iter()
            .copied()
            .eq(members.iter().map(|member| (member.given_kind(), true)))
        {
            let message = format!("the constructor of `{name}` must take each field, by value");
            return Err(Error::new(message));
        }
        let (tag, constructor) = (self.module.layout(layout).tag(), self.callable(&signature)?);
        if self.description.class(tag).constructor.is_some() {
            return Err(Error::new(format!("the fields of `{name}` are described twice")));
        }
        let mut declared = Vec::new();
        for member in &members {
            declared.push(self.add_member(layout, member)?);
        }
        self.description.class_mut(tag).constructor = Some(constructor);
        Ok(std::array::from_fn(|position| declared[position]))
    }

    /// Declares a field of the [`Vm`] as a global.
    pub fn global(&mut self, member: Member<V, V>) -> Result<Global, Error> {
        let Contents { kind, offset, elements: None, .. } = member.contents else {
            return Err(Error::new(format!("the global `{}` cannot be a sequence", member.name)));
        };
        let form = self.form(kind)?;
        let decl = GlobalDecl::new(member.name, form.ty(self.module));
        let global = self.module.add_global(decl).map_err(Error::new)?;
        self.description.globals.insert(global, Place { offset, form });
        Ok(global)
    }

    /// Declares an assumption that holds while this `bool` of the [`Vm`] is true.
    pub fn assumption(&mut self, member: Member<V, V>) -> Result<Assumption, Error> {
        if member.given_kind() != Kind::Scalar(Storage::Full(Repr::Bool)) {
            return Err(Error::new(format!("the assumption `{}` must be a `bool`", member.name)));
        }
        let assumption = self.module.add_assumption(member.name).map_err(Error::new)?;
        self.description.assumptions.insert(assumption, member.contents.offset);
        Ok(assumption)
    }

    /// Declares an operation. `decl` has its name and effects, and the function's signature gives the
    /// rest: an argument taken by value is owned, one behind `&` is borrowed, and `Err` throws. To say
    /// more of its parameters or its result, put them in `decl`; they must agree with the signature.
    pub fn operation<M, F: Operation<V, M>>(
        &mut self,
        mut decl: HostOpDecl,
        _function: F,
    ) -> Result<HostOp, Error> {
        let signature = F::signature();
        let callable = self.callable(&signature)?;
        let type_of = |form: Form| form.ty(self.module);
        let params = callable.params.iter().zip(&signature.params).map(|(&form, param)| {
            let is_owned = param.1 && type_of(form).repr().is_managed();
            let passing = if is_owned { Passing::Owned } else { Passing::Borrowed };
            Param::new(type_of(form)).with_passing(passing)
        });
        let (params, result): (Vec<_>, _) = (params.collect(), callable.result.map(type_of));
        if decl.params().is_empty() {
            decl = params.iter().cloned().fold(decl, HostOpDecl::with_param);
        }
        if let (Some(result), []) = (result, decl.results()) {
            decl = decl.with_result(result);
        }
        if !functions::agrees(self.module, &decl, &params, result) {
            let name = decl.name();
            return Err(Error::new(format!(
                "the declaration and the function of `{name}` disagree"
            )));
        }
        let op = self.module.add_host_op(decl.with_may_throw(signature.throws));
        let op = op.map_err(Error::new)?;
        self.description.operations.insert(op, callable);
        Ok(op)
    }

    /// Ends the description. The module may go on to get functions and
    /// [constants](Engine::constant), but no more tags, fields or operations.
    pub fn finish(self) -> Engine<V> {
        Engine::new(self.description, self.module.clone())
    }

    /// The discriminant of a variant that has not been described yet.
    fn new_code(&self, name: &str, sample: &V::Value) -> Result<u8, Error> {
        // SAFETY: an `enum` with `#[repr(u64)]` starts with its discriminant.
        let code = unsafe { transmute_copy::<_, u64>(sample) };
        let refuse = |cause| Error::new(format!("the variant of `{name}` {cause}"));
        let code = u8::try_from(code).map_err(|_| refuse("has a discriminant above 255"))?;
        self.description.tag_of(code).map_or(Ok(code), |_| Err(refuse("is described twice")))
    }

    fn add_variant(&mut self, decl: TagDecl, code: u8, class: Option<Class>) -> Result<Tag, Error> {
        let payload = decl.payload();
        let tag = self.module.add_tag(decl).map_err(Error::new)?;
        self.description.add_variant(tag, Variant { code, payload, class });
        Ok(tag)
    }

    fn form(&self, kind: Kind) -> Result<Form, Error> {
        Ok(match kind {
            Kind::Value => Form::Value,
            Kind::Scalar(storage) => Form::Scalar(storage),
            Kind::Pointer { id, name, is_nullable } => {
                let unknown = || Error::new(format!("no variant has been described for `{name}`"));
                let layout = self.pointers.get(&id).ok_or_else(unknown)?.0;
                Form::Pointer { layout, tag: self.module.layout(layout).tag(), is_nullable }
            }
        })
    }

    fn callable(&self, signature: &Signature) -> Result<Callable, Error> {
        let params = signature.params.iter().map(|param| self.form(param.0));
        Ok(Callable {
            thunk: signature.thunk,
            params: params.collect::<Result<_, _>>()?,
            result: signature.result.map(|kind| self.form(kind)).transpose()?,
            throws: signature.throws,
        })
    }

    fn add_member<O>(&mut self, layout: Layout, member: &Member<V, O>) -> Result<Field, Error> {
        let (tag, name) = (self.module.layout(layout).tag(), member.name);
        let Contents { kind, offset, is_mutable, elements } = member.contents;
        let (form, is_required) = (self.form(kind)?, !is_mutable && elements.is_none());
        let decl = match form {
            Form::Scalar(Storage::Full(Repr::Ptr)) if is_required => FieldDecl::code(name),
            Form::Scalar(storage) => FieldDecl::stored_as(name, storage),
            Form::Pointer { is_nullable: false, .. } if !is_required => {
                return Err(Error::new(format!(
                    "`{name}` starts as null, so it needs an `Option`"
                )));
            }
            _ => FieldDecl::new(name, form.ty(self.module)),
        };
        let class = self.description.class_mut(tag);
        let offset = class.object_offset + offset;
        let Some((pointer, stride)) = elements else {
            let decl = if is_required { decl.immutable() } else { decl };
            let field = self.module.add_field(layout, decl).map_err(Error::new)?;
            class.members.push(field);
            self.description.fields[field] = Some(Place { offset, form });
            return Ok(field);
        };
        let array = self.module.add_array(layout, decl, is_mutable).map_err(Error::new)?;
        let pointer = class.object_offset + pointer;
        class.members.push(array.length());
        class.elements = Some(Elements { pointer, length: offset, stride, form });
        let form = Form::Scalar(Storage::Full(Repr::I64));
        self.description.fields[array.length()] = Some(Place { offset, form });
        Ok(array.elements())
    }
}
