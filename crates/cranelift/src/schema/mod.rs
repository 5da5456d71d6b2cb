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
mod hot_exits;
mod interpreter;
mod lowering;
mod references;
mod run;
mod weak;

use std::any::{TypeId, type_name};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::mem::{needs_drop, transmute_copy};
use std::rc::Rc;

use unheap::ir::{
    Assumption, Field, FieldDecl, Global, GlobalDecl, HostOp, HostOpDecl, Layout, LayoutDecl,
    Module, Param, Passing, Repr, Storage, Tag, TagDecl,
};

use self::data::{AsScalar, Contents, Data, Kind, Parameter};
pub use self::data::{FuncPointer, Member, Pointer};
use self::description::{Callable, Class, Description, Form, Place};
pub use self::engine::{Compiled, Engine, Item};
pub use self::functions::Operation;
use self::functions::Signature;
use crate::Error;
use crate::measure::bytes::words_of;
use crate::measure::encoding::{Case, Part};
use crate::measure::variant::Location;
pub use crate::measure::variant::{Variant, span};
pub use crate::outcome::{Frame, Outcome, Resumption};
#[doc(inline)]
pub use crate::{member, variant};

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
    /// The layout for each type of pointer.
    pointers: HashMap<TypeId, Layout>,
    vm: PhantomData<fn(V)>,
}

impl<'m, V: Vm> Schema<'m, V> {
    /// Starts with the variant that stands for the tag `null`.
    ///
    /// # Safety
    /// - A clone of a `V::Value` has the same bytes, padding aside, as with `Rc` and unlike with `Box` or
    ///   `String`. Its discriminants are below 256.
    /// - `null`, and each variant given to [`unit`](Self::unit), has no payload.
    /// - The constructor given with an object's [`fields`](Self::fields) puts each argument in its field,
    ///   and makes a mutable sequence of as many zeros or nulls as it is asked for.
    /// - No described `RefCell` is borrowed while the engine runs, except by the operation in
    ///   progress.
    pub unsafe fn new(module: &'m mut Module, null: V::Value) -> Result<Self, Error> {
        let description = Description::of::<V>(&null)?;
        Ok(Self { module, description, pointers: HashMap::new(), vm: PhantomData })
    }

    /// The module, for declarations that need no description, such as heap classes.
    pub fn module(&mut self) -> &mut Module {
        self.module
    }

    /// Declares the tag of a variant that has no payload.
    pub fn unit(&mut self, name: &str, variant: V::Value) -> Result<Tag, Error> {
        self.add_case(TagDecl::new(name), Case::of_unit(&variant)?)
    }

    /// Declares the tag of a variant that holds a `bool`, or a number of 32 or 64 bits.
    pub fn number<N: Data<V, AsScalar>>(
        &mut self,
        name: &str,
        variant: Variant<V::Value, N>,
    ) -> Result<Tag, Error> {
        let payload = payload_repr(name, N::kind())?;
        // SAFETY: zero is a value of every scalar type.
        let location = variant.measure(unsafe { std::mem::zeroed() }).1?;
        self.add_case(TagDecl::new(name).with_payload(payload), case_of(location, &[payload]))
    }

    /// Declares the tag of a variant that holds two such numbers, as a range does.
    pub fn pair<A: Data<V, AsScalar>, B: Data<V, AsScalar>>(
        &mut self,
        name: &str,
        variant: Variant<V::Value, (A, B)>,
    ) -> Result<Tag, Error> {
        let (first, second) = (payload_repr(name, A::kind())?, payload_repr(name, B::kind())?);
        // SAFETY: zero is a value of every scalar type.
        let location = variant.measure(unsafe { std::mem::zeroed() }).1?;
        self.add_case(
            TagDecl::new(name).with_pair(first, second),
            case_of(location, &[first, second]),
        )
    }

    /// Declares the opaque tag of a variant that holds an `Rc` of a `str`, a slice or a `dyn` trait. It is
    /// counted inline, and the second word of its pair is the length or the address of the vtable.
    pub fn fat_pointer<T: ?Sized + 'static>(
        &mut self,
        name: &str,
        variant: Variant<V::Value, Rc<T>>,
        sample: Rc<T>,
    ) -> Result<Tag, Error> {
        const { assert!(size_of::<Rc<T>>() == 16, "a fat pointer is two words") };
        // The counts come first, and then the object, wherever its alignment puts it.
        let start =
            Rc::as_ptr(&sample).addr() - <Rc<()>>::object_offset().max(align_of_val(&*sample));
        let address = words_of(&sample).iter().position(|&word| word == start as u64);
        let address = 8 * address.ok_or_else(|| Error::new("`Rc` has changed its layout"))?;
        let Location { tests, offsets } = variant.measure_sample(sample)?;
        let location =
            Location { tests, offsets: vec![offsets[0] + address, offsets[0] + 8 - address] };
        let count_offset = <Rc<()>>::count_offset();
        let case = Case { count_offset, ..case_of(location, &[Repr::Ref, Repr::I64]) };
        self.add_case(TagDecl::new(name).with_pair(Repr::Ref, Repr::I64).opaque().counted(), case)
    }

    /// Declares the opaque tag of a variant with any other payload. Code can test for it, pass it and
    /// store it, but not compare two. It is counted, by `clone` and `drop`, if the payload has a `Drop`.
    pub fn opaque<P: 'static>(
        &mut self,
        name: &str,
        variant: Variant<V::Value, P>,
        sample: P,
    ) -> Result<Tag, Error> {
        let tests = variant.measure_sample(sample)?.tests;
        self.add_case(opaque_tag::<P>(name), Case { tests, is_raw: true, ..Case::default() })
    }

    /// Declares a variant that points to an object: a layout, and a tag of the same name. Both are
    /// counted if the pointer has a `Drop`. Until it is given [`fields`](Self::fields), only
    /// operations can make the object or look inside it.
    pub fn object<P: Pointer>(
        &mut self,
        layout: LayoutDecl,
        variant: Variant<V::Value, P>,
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
        let location = variant.measure(unsafe { transmute_copy(&(1_usize << 16)) }).1?;
        let case = Case { count_offset: P::count_offset(), ..case_of(location, &[Repr::Ref]) };
        let mut decls = (TagDecl::new(name).with_payload(Repr::Ref), layout);
        if needs_drop::<P>() {
            decls = (decls.0.counted(), decls.1.counted());
        }
        let class = Class {
            object_offset: P::object_offset(),
            members: Vec::new(),
            elements: None,
            constructor: None,
        };
        let tag = self.add_case(decls.0, case)?;
        self.description.add_class(tag, class);
        let layout = self.module.add_layout(decls.1.with_tag(tag)).map_err(Error::new)?;
        self.pointers.insert(TypeId::of::<P>(), layout);
        Ok(layout)
    }

    /// Declares the fields of an [`object`](Self::object). One in a `Cell` or a `RefCell` is mutable,
    /// and starts as zero or null. The constructor takes them all, in this order and by value, and
    /// gives the pointer. It may collect. It takes nothing for a weak field, which must be in a cell.
    ///
    /// One `Vec`, `SmallVec` or boxed slice may be the array part, and its [`Field`] is that of the
    /// elements. In a cell it is resizable, and the constructor takes its length. Otherwise the elements
    /// are immutable, and the constructor takes a `Vec` of them.
    pub fn fields<P: Pointer, M, C: Operation<V, M, Output = P>, const N: usize>(
        &mut self,
        members: [Member<V, P::Object>; N],
        _constructor: C,
    ) -> Result<[Field; N], Error> {
        let (signature, name) = (C::signature(), type_name::<P::Object>());
        let layout = self.layout_of(TypeId::of::<P>(), type_name::<P>())?;
        if !signature.params.iter().copied().eq(members.iter().filter_map(Member::parameter)) {
            let message = format!("the constructor of `{name}` must take each field, by value");
            return Err(Error::new(message));
        }
        let (tag, constructor) = (self.module.layout(layout).tag(), self.callable(&signature)?);
        if self.description.class_mut(tag).constructor.is_some() {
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
        let Contents { kind, offset, sequence: None, weak: None, .. } = member.contents else {
            return Err(Error::new(format!(
                "the global `{}` cannot be a sequence, or weak",
                member.name
            )));
        };
        let form = self.form(kind)?;
        let decl = GlobalDecl::new(member.name, form.ty(self.module));
        let global = self.module.add_global(decl).map_err(Error::new)?;
        self.description.globals.insert(global, Place { offset, form });
        Ok(global)
    }

    /// Declares an assumption that holds while this `bool` of the [`Vm`] is true.
    pub fn assumption(&mut self, member: Member<V, V>) -> Result<Assumption, Error> {
        if member.parameter() != Some(Parameter::owned(Kind::Scalar(Storage::Full(Repr::Bool)))) {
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
        let param = |form: Form, taken: &Parameter| {
            let is_owned = taken.is_owned && type_of(form).repr().is_managed();
            let passing = if is_owned { Passing::Owned } else { Passing::Borrowed };
            Param::new(type_of(form)).with_passing(passing)
        };
        if callable.rest.is_some_and(|rest| rest.0 < callable.params.len()) {
            let name = decl.name();
            return Err(Error::new(format!(
                "only the last parameter of `{name}` can be a sequence"
            )));
        }
        let params = callable.params.iter().zip(&signature.params);
        let params = Vec::from_iter(params.map(|(&form, taken)| param(form, taken)));
        let rest = callable.rest.map(|(position, form)| param(form, &signature.params[position]));
        let result = callable.result.map(type_of);
        if decl.params().is_empty() && decl.rest().is_none() {
            decl = params.iter().cloned().fold(decl, HostOpDecl::with_param);
            decl = rest.iter().cloned().fold(decl, HostOpDecl::with_rest);
        }
        if let (Some(result), []) = (result, decl.results()) {
            decl = decl.with_result(result);
        }
        if !functions::agrees(self.module, &decl, &params, rest.as_ref(), result) {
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

    /// Ends the description. If the enum may have variants that it has left out, they share one more
    /// [opaque](Self::opaque) tag, `other`. The module may go on to get functions and
    /// [constants](Engine::constant), but no more tags, fields or operations.
    pub fn finish(mut self) -> Result<Engine<V>, Error> {
        self.description.encoding.finish(self.module, opaque_tag::<V::Value>("other"))?;
        Ok(Engine::new(self.description, self.module.clone()))
    }

    fn add_case(&mut self, decl: TagDecl, case: Case) -> Result<Tag, Error> {
        self.description.encoding.declare(self.module, decl, case)
    }

    fn layout_of(&self, pointer: TypeId, name: &str) -> Result<Layout, Error> {
        let unknown = || Error::new(format!("no variant has been described for `{name}`"));
        self.pointers.get(&pointer).copied().ok_or_else(unknown)
    }

    fn form(&self, kind: Kind) -> Result<Form, Error> {
        Ok(match kind {
            Kind::Value => Form::Value,
            Kind::Scalar(storage) => Form::Scalar(storage),
            Kind::Pointer { id, name, is_nullable } => {
                let layout = self.layout_of(id, name)?;
                Form::Pointer { layout, tag: self.module.layout(layout).tag(), is_nullable }
            }
        })
    }

    fn callable(&self, signature: &Signature) -> Result<Callable, Error> {
        let mut rests = signature.params.iter().enumerate().filter(|param| param.1.is_rest);
        let rest = rests.next().map(|(at, param)| self.form(param.kind).map(|form| (at, form)));
        if rests.next().is_some() {
            return Err(Error::new("a function can take only one sequence"));
        }
        let params = signature.params.iter().filter(|param| !param.is_rest);
        Ok(Callable {
            thunk: signature.thunk,
            params: params.map(|param| self.form(param.kind)).collect::<Result<_, _>>()?,
            rest: rest.transpose()?,
            result: signature.result.map(|kind| self.form(kind)).transpose()?,
            throws: signature.throws,
        })
    }

    fn add_member<O>(&mut self, layout: Layout, member: &Member<V, O>) -> Result<Field, Error> {
        let (tag, name) = (self.module.layout(layout).tag(), member.name);
        let Contents { kind, offset, is_mutable, sequence, weak } = member.contents;
        let (form, is_required) = (self.form(kind)?, !is_mutable);
        let decl = match form {
            Form::Scalar(Storage::Full(Repr::Ptr)) if is_required && sequence.is_none() => {
                FieldDecl::code(name)
            }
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
        let decl = if is_required { decl.immutable() } else { decl };
        if let Some(access) = weak {
            if sequence.is_some() || access.is_counted != self.module.may_be_counted(decl.ty()) {
                let message = format!(
                    "`{name}` must be a `Weak`, or an `Option` of a pointer without a `Drop`"
                );
                return Err(Error::new(message));
            }
            let field = self.module.add_field(layout, decl.weak()).map_err(Error::new)?;
            self.description.weak_fields.insert(field, (Place { offset, form }, access));
            return Ok(field);
        }
        let Some(sequence) = sequence else {
            let field = self.module.add_field(layout, decl).map_err(Error::new)?;
            class.members.push(field);
            self.description.fields[field] = Some(Place { offset, form });
            return Ok(field);
        };
        let array = self.module.add_array(layout, decl, is_mutable).map_err(Error::new)?;
        class.members.push(array.length());
        class.elements = Some((sequence.shifted(offset), form));
        Ok(array.elements())
    }
}

fn payload_repr(name: &str, kind: Kind) -> Result<Repr, Error> {
    match kind {
        Kind::Scalar(Storage::Full(repr)) => Ok(repr),
        _ => Err(Error::new(format!("the payload of `{name}` is too narrow for a tag"))),
    }
}

fn case_of(Location { tests, offsets }: Location, reprs: &[Repr]) -> Case {
    let parts = offsets.into_iter().zip(reprs).map(|(offset, &repr)| Part::new(offset, repr));
    Case { tests, parts: parts.collect(), ..Case::default() }
}

fn opaque_tag<P>(name: &str) -> TagDecl {
    let decl = TagDecl::new(name).with_payload(Repr::Ref).opaque();
    if needs_drop::<P>() { decl.counted() } else { decl }
}
