//! Globals, outside objects, assumptions and functions.

use std::sync::Arc;

use super::heap::ClassKind;
use super::{Convention, Module};
use crate::ir::error::ensure;
use crate::ir::{
    Assumption, Error, Func, Function, Global, HeapClass, HostOp, Outside, Repr, ResultType, Tag,
    Type,
};

/// A mutable location that all code can reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GlobalDecl {
    name: String,
    ty: Type,
    group: HeapClass,
    pub(in crate::ir) class: HeapClass,
}

impl GlobalDecl {
    /// A global that always holds a value of this type.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, group: HeapClass::ALL, class: HeapClass::ALL }
    }

    /// Puts its leaf in this class instead of directly under the root.
    pub fn in_class(self, group: HeapClass) -> Self {
        Self { group, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of what it holds.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// Its own leaf among the heap classes, once it is declared.
    pub fn class(&self) -> HeapClass {
        self.class
    }
}

/// An object that exists before the function runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutsideDecl {
    name: String,
    ty: Type,
}

impl OutsideDecl {
    /// An object of this `ref` type, less null.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty: ty.with_tags(ty.tags() - Tag::NULL) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type.
    pub fn ty(&self) -> Type {
        self.ty
    }
}

/// A function's name and signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FuncDecl {
    name: String,
    params: Vec<Type>,
    results: Vec<Type>,
    behaviour: Option<HostOp>,
    convention: Convention,
    internal: bool,
}

impl FuncDecl {
    /// A function with these parameters and results.
    pub fn new(name: impl Into<String>, params: &[Type], results: &[Type]) -> Self {
        Self {
            name: name.into(),
            params: params.to_vec(),
            results: results.to_vec(),
            behaviour: None,
            convention: Convention::standard(),
            internal: false,
        }
    }

    /// Says that, for as long as it has no body, it does no more than this operation declares.
    /// That is how a host summarizes code that the optimizer cannot see.
    pub fn with_behaviour(self, host_op: HostOp) -> Self {
        Self { behaviour: Some(host_op), ..self }
    }

    /// Sets who owns its arguments and results. Only a function with the standard convention may have
    /// its address taken.
    pub fn with_convention(self, convention: Convention) -> Self {
        Self { convention, ..self }
    }

    /// Says that only `call` instructions in this module's bodies call it, never the host and never
    /// an indirect call. Optimizing the module may then change its convention.
    pub fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    /// Who owns its arguments and results.
    pub fn convention(&self) -> &Convention {
        &self.convention
    }

    /// Whether only `call` instructions in this module's bodies call it.
    pub fn is_internal(&self) -> bool {
        self.internal
    }

    /// Whether its address may be taken, for an indirect call or a closure.
    pub(crate) fn is_addressable(&self) -> bool {
        !self.internal && self.convention.is_standard()
    }

    /// The operation whose declaration summarizes it.
    pub fn behaviour(&self) -> Option<HostOp> {
        self.behaviour
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The types of its parameters.
    pub fn params(&self) -> &[Type] {
        &self.params
    }

    /// The types of its results.
    pub fn results(&self) -> &[Type] {
        &self.results
    }

    fn of(function: &Function) -> Self {
        let params = function.params(function.entry()).iter().map(|&param| function.type_of(param));
        Self {
            name: function.name().to_owned(),
            params: params.collect(),
            results: function.result_types().to_vec(),
            behaviour: None,
            convention: Convention::standard(),
            internal: false,
        }
    }
}

/// Globals, outside objects, assumptions and functions.
impl Module {
    /// Declares a global.
    pub fn add_global(&mut self, mut decl: GlobalDecl) -> Result<Global, Error> {
        self.check_type(decl.ty)?;
        self.check_group(decl.group)?;
        let global = self.claim(None, &decl.name)?;
        decl.class = self.push_class(ClassKind::Global(global), Some(decl.group));
        self.globals.push(decl);
        Ok(global)
    }

    /// A global's declaration.
    pub fn global(&self, global: Global) -> &GlobalDecl {
        &self.globals[global.index()]
    }

    /// Declares an outside object.
    pub fn add_outside(&mut self, mut decl: OutsideDecl) -> Result<Outside, Error> {
        self.check_type(decl.ty)?;
        let is_object = decl.ty.repr() == Repr::Ref && self.may_be_object(decl.ty);
        ensure!(is_object, "outside object `{}` needs the `ref` type of an object", decl.name);
        decl.ty = decl.ty.with_tags(self.possible_tags(decl.ty));
        let outside = self.claim(None, &decl.name)?;
        self.outsides.push(decl);
        Ok(outside)
    }

    /// An outside object's declaration.
    pub fn outside(&self, outside: Outside) -> &OutsideDecl {
        &self.outsides[outside.index()]
    }

    /// Declares an assumption.
    pub fn add_assumption(&mut self, name: &str) -> Result<Assumption, Error> {
        let assumption = self.claim(None, name)?;
        self.assumptions.push(name.to_owned());
        Ok(assumption)
    }

    /// An assumption's name.
    pub fn assumption_name(&self, assumption: Assumption) -> &str {
        &self.assumptions[assumption.index()]
    }

    /// Declares a function, so that it can be called. Until it is defined, it may do anything.
    pub fn add_func(&mut self, decl: FuncDecl) -> Result<Func, Error> {
        decl.params.iter().chain(&decl.results).try_for_each(|&ty| self.check_type(ty))?;
        decl.convention.check(&decl.name, &decl.params, &decl.results)?;
        decl.behaviour.map_or(Ok(()), |host_op| self.check_behaviour(&decl, host_op))?;
        let func = self.claim(None, &decl.name)?;
        self.funcs.push(decl);
        self.bodies.push(None);
        Ok(func)
    }

    /// For the parser, which must declare functions before the operations that may depend on them.
    pub(crate) fn set_behaviour(&mut self, func: Func, host_op: HostOp) -> Result<(), Error> {
        self.check_behaviour(self.func(func), host_op)?;
        self.funcs[func.index()].behaviour = Some(host_op);
        Ok(())
    }

    /// Changes the convention of an internal function, none of whose callers is counted yet.
    pub(crate) fn set_convention(&mut self, func: Func, convention: Convention) {
        self.funcs[func.index()].convention = convention;
    }

    fn check_behaviour(&self, decl: &FuncDecl, host_op: HostOp) -> Result<(), Error> {
        self.check(host_op)?;
        let like = self.host_op(host_op);
        let takes = |(position, ty): (usize, &Type)| {
            like.param(position).is_some_and(|param| param.ty().repr() == ty.repr())
        };
        let params_fit =
            like.params().len() <= decl.params.len() && decl.params.iter().enumerate().all(takes);
        let yields = like.results().iter().map(|result| match *result {
            ResultType::Fixed(ty) => ty.repr(),
            ResultType::Like(position) => like.params()[position].ty().repr(),
        });
        ensure!(
            params_fit && yields.eq(decl.results.iter().map(|ty| ty.repr())),
            "function `{}` cannot behave as `{}`, which has another signature",
            decl.name,
            like.name()
        );
        ensure!(
            like.has_standard_convention() && decl.convention.is_standard(),
            "function `{}` can behave as `{}` only if both borrow their arguments and own their results",
            decl.name,
            like.name()
        );
        Ok(())
    }

    /// A function's declaration.
    pub fn func(&self, func: Func) -> &FuncDecl {
        &self.funcs[func.index()]
    }

    /// Makes this the body of the function with its name, which is declared if it is new. A body
    /// that it replaces must behave the same, if callers have been optimized.
    pub fn define(&mut self, function: Function) -> Result<Func, Error> {
        let decl = FuncDecl::of(&function);
        let func = match self.find_func(&decl.name) {
            Some(func) => {
                ensure!(
                    self.func(func).params == decl.params
                        && self.func(func).results == decl.results,
                    "function `{}` is declared with another signature",
                    decl.name
                );
                func
            }
            None => self.add_func(decl)?,
        };
        self.put_body(func, function);
        Ok(func)
    }

    /// Puts back a body that was taken out, whose parameters a pass may have retyped.
    pub(crate) fn put_body(&mut self, func: Func, function: Function) {
        self.bodies[func.index()] = Some(Arc::new(function));
    }

    /// A function's body, if it is defined.
    pub fn body(&self, func: Func) -> Option<&Function> {
        self.bodies.get(func.index())?.as_deref()
    }

    /// Takes a function's body out, to edit it and [`define`](Self::define) it again. If a clone of the
    /// module has the same body, this is a copy.
    pub fn take_body(&mut self, func: Func) -> Option<Function> {
        self.body(func)?;
        self.bodies[func.index()].take().map(Arc::unwrap_or_clone)
    }
}
