//! Operations that the host declares. Whatever a declaration leaves out is the worst case.

use super::{Convention, Lock, Module, Passing};
use crate::bits::set_operators;
use crate::ir::error::ensure;
use crate::ir::{Category, Error, HeapClass, HostOp, SlotAccess, Type};

/// What an operation may do with an argument and, through its fields, with all that it reaches.
/// Combine them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ArgUse(u8);

impl ArgUse {
    /// Looks only at the value itself: its bits, tag or identity.
    pub const NONE: ArgUse = ArgUse(0);
    /// The whole operation may be dropped when the argument is virtual, as a write barrier may.
    /// It has no results.
    pub const IGNORED_WHEN_VIRTUAL: ArgUse = ArgUse(1);
    /// Reads fields, within the classes that it declares.
    pub const READ: ArgUse = ArgUse(2);
    /// Writes fields, within the classes that it declares. An object that it stores there counts
    /// as captured, so it is new, or comes from outside or from a captured argument.
    pub const WRITTEN: ArgUse = ArgUse(4);
    /// A result may be or reach it, or anything that it reaches.
    pub const RETURNED: ArgUse = ArgUse(8);
    /// Calls it as a closure, without keeping it. The closure's effects add to the operation's use
    /// of this argument, and must lie within the classes that the operation declares.
    pub const CALLED: ArgUse = ArgUse(16);
    /// Anything at all, now or later: it leaks.
    pub const CAPTURED: ArgUse = ArgUse(2 | 4 | 8 | 16 | 32);

    /// Whether it includes all of `other`.
    pub const fn contains(self, other: ArgUse) -> bool {
        self.0 & other.0 == other.0
    }
}

set_operators!(ArgUse: |);

/// How much of an argument's type an operation relies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Demand {
    /// All that is known of it.
    Everything,
    /// The sets of this category that its type falls in, and the parameter's type.
    Category(Category),
    /// Only that it has the parameter's type.
    Declared,
}

/// A parameter of a host operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Param {
    ty: Type,
    usage: ArgUse,
    demand: Demand,
    passing: Passing,
}

impl Param {
    /// A parameter that is captured, and all of whose known type is relied on.
    pub fn new(ty: Type) -> Self {
        Self { ty, usage: ArgUse::CAPTURED, demand: Demand::Everything, passing: Passing::Borrowed }
    }

    /// Sets what happens to the argument.
    pub fn with_usage(self, usage: ArgUse) -> Self {
        Self { usage, ..self }
    }

    /// Sets how much of the argument's type is relied on.
    pub fn with_demand(self, demand: Demand) -> Self {
        Self { demand, ..self }
    }

    /// Sets how an argument that is counted is passed. By default it is borrowed.
    pub fn with_passing(self, passing: Passing) -> Self {
        Self { passing, ..self }
    }

    /// How an argument that is counted is passed.
    pub fn passing(&self) -> Passing {
        self.passing
    }

    /// The type that the argument must have.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// What happens to the argument.
    pub fn usage(&self) -> ArgUse {
        self.usage
    }

    /// How much of the argument's type is relied on.
    pub fn demand(&self) -> Demand {
        self.demand
    }
}

impl From<Type> for Param {
    fn from(ty: Type) -> Self {
        Self::new(ty)
    }
}

/// The type of a result of a host operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResultType {
    /// Always this one.
    Fixed(Type),
    /// That of the argument at this position: the result has its tag and layout.
    Like(usize),
}

impl From<Type> for ResultType {
    fn from(ty: Type) -> Self {
        Self::Fixed(ty)
    }
}

/// An operation of the host, or the summary of code that the optimizer cannot see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostOpDecl {
    name: String,
    params: Vec<Param>,
    rest: Option<Param>,
    results: Vec<ResultType>,
    /// Only its borrowed results; the parameters say how each is passed.
    convention: Convention,
    reads: Vec<HeapClass>,
    writes: Vec<HeapClass>,
    slots: SlotAccess,
    may_throw: bool,
    may_collect: bool,
    may_allocate: bool,
    lock: Option<Lock>,
}

impl HostOpDecl {
    /// An operation that may do anything to the heap and the slots, throw, collect and allocate.
    pub fn new(name: impl Into<String>) -> Self {
        let everything = [HeapClass::ALL];
        let touching = Self::pure(name).with_reads(&everything).with_writes(&everything);
        touching
            .with_slots(SlotAccess::all())
            .with_may_throw(true)
            .with_may_collect(true)
            .with_may_allocate(true)
    }

    /// An operation whose results depend on its arguments alone, and that does nothing else.
    pub fn pure(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            params: Vec::new(),
            rest: None,
            results: Vec::new(),
            convention: Convention::standard(),
            reads: Vec::new(),
            writes: Vec::new(),
            slots: SlotAccess::none(),
            may_throw: false,
            may_collect: false,
            may_allocate: false,
            lock: None,
        }
    }

    /// Appends a parameter.
    pub fn with_param(mut self, param: impl Into<Param>) -> Self {
        self.params.push(param.into());
        self
    }

    /// Accepts any number of further arguments like this one.
    pub fn with_rest(self, rest: impl Into<Param>) -> Self {
        Self { rest: Some(rest.into()), ..self }
    }

    /// Appends a result.
    pub fn with_result(mut self, result: impl Into<ResultType>) -> Self {
        self.results.push(result.into());
        self
    }

    /// Says that a result comes without a reference: it is the borrowed argument at position `param`,
    /// or something that this argument holds through counted objects, in fields that are immutable
    /// or that the operation declares it reads. The parameter must be [returned](ArgUse::RETURNED).
    pub fn with_borrowed_result(self, result: usize, param: usize) -> Self {
        Self { convention: self.convention.with_borrowed_result(result, param), ..self }
    }

    /// The parameter that the result at this position borrows from, unless the caller owns it.
    pub fn lender(&self, result: usize) -> Option<usize> {
        self.convention.lender(result)
    }

    /// Its fixed parameters, and then that of any further arguments.
    pub(crate) fn all_params(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().chain(&self.rest)
    }

    /// Whether it borrows every argument and its caller owns every result.
    pub(crate) fn has_standard_convention(&self) -> bool {
        self.convention.is_standard() && self.all_params().all(|param| !param.passing.is_owned())
    }

    /// Sets the classes that it may read.
    pub fn with_reads(self, classes: &[HeapClass]) -> Self {
        Self { reads: classes.to_vec(), ..self }
    }

    /// Sets the classes that it may write. One that captures an argument writes something.
    pub fn with_writes(self, classes: &[HeapClass]) -> Self {
        Self { writes: classes.to_vec(), ..self }
    }

    /// Sets the slots that it touches, where an instruction does not say otherwise.
    pub fn with_slots(self, slots: SlotAccess) -> Self {
        Self { slots, ..self }
    }

    /// Sets whether it may throw. The exception reaches no argument that is not captured.
    pub fn with_may_throw(self, may_throw: bool) -> Self {
        Self { may_throw, ..self }
    }

    /// Sets whether a collector may run during it.
    pub fn with_may_collect(self, may_collect: bool) -> Self {
        Self { may_collect, ..self }
    }

    /// Sets whether a result may be a new object, so that two runs of it differ.
    pub fn with_may_allocate(self, may_allocate: bool) -> Self {
        Self { may_allocate, ..self }
    }

    /// Says that it enters or leaves the lock of its one argument, a `ref`. It must write some class, and have no
    /// result. It cannot throw, collect, touch a slot or invalidate its caller.
    pub fn with_lock(self, lock: Lock) -> Self {
        Self { lock: Some(lock), ..self }
    }

    /// What it does with the lock of its argument.
    pub fn lock(&self) -> Option<Lock> {
        self.lock
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its fixed parameters.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The parameter of any further arguments.
    pub fn rest(&self) -> Option<&Param> {
        self.rest.as_ref()
    }

    /// The parameter that takes the argument at this position.
    pub fn param(&self, position: usize) -> Option<&Param> {
        self.params.get(position).or(self.rest())
    }

    /// Its results.
    pub fn results(&self) -> &[ResultType] {
        &self.results
    }

    /// The classes that it may read.
    pub fn reads(&self) -> &[HeapClass] {
        &self.reads
    }

    /// The classes that it may write.
    pub fn writes(&self) -> &[HeapClass] {
        &self.writes
    }

    /// The slots that it touches by default.
    pub fn slots(&self) -> &SlotAccess {
        &self.slots
    }

    /// Whether it may throw.
    pub fn may_throw(&self) -> bool {
        self.may_throw
    }

    /// Whether a collector may run during it.
    pub fn may_collect(&self) -> bool {
        self.may_collect
    }

    /// Whether a result may be a new object.
    pub fn may_allocate(&self) -> bool {
        self.may_allocate
    }
}

/// Host operations.
impl Module {
    /// Declares an operation.
    pub fn add_host_op(&mut self, decl: HostOpDecl) -> Result<HostOp, Error> {
        let name = &decl.name;
        for param in decl.params.iter().chain(&decl.rest) {
            self.check_type(param.ty)?;
            if let Demand::Category(category) = param.demand {
                self.check(category)?;
            }
            let droppable = param.usage.contains(ArgUse::IGNORED_WHEN_VIRTUAL);
            ensure!(
                !droppable || decl.results.is_empty(),
                "`{name}` is ignored when virtual, so it cannot have results"
            );
        }
        for result in &decl.results {
            match *result {
                ResultType::Fixed(ty) => self.check_type(ty)?,
                ResultType::Like(position) => {
                    ensure!(
                        position < decl.params.len(),
                        "a result of `{name}` is like a parameter that it lacks"
                    );
                }
            }
        }
        decl.reads.iter().chain(&decl.writes).try_for_each(|&class| self.check(class))?;
        self.check_ownership(&decl)?;
        decl.lock.map_or(Ok(()), |lock| self.check_lock(&decl, lock))?;
        let host_op = self.claim(None, name)?;
        if decl.lock.is_some() && !self.lock_classes.contains(&decl.writes[0]) {
            self.lock_classes.push(decl.writes[0]);
        }
        self.has_count_readers |= decl.all_params().any(|param| param.passing.reads_count());
        self.host_ops.push(self.ordered_with_destructors(decl));
        Ok(host_op)
    }

    fn check_ownership(&self, decl: &HostOpDecl) -> Result<(), Error> {
        let (name, mut convention) = (&decl.name, decl.convention.clone());
        for (position, param) in decl.all_params().enumerate() {
            if param.passing.is_owned() {
                convention = convention.with_owned_param(position);
            }
            let is_watched = param.ty.layout().is_some_and(|it| self.layout(it).is_watched());
            ensure!(
                param.passing != Passing::ReadsCount || is_watched,
                "`{name}` reads the count of parameter {position}, so its type must name a watched layout"
            );
        }
        let params: Vec<Type> = decl.all_params().map(Param::ty).collect();
        let results = decl.results.iter().map(|result| match *result {
            ResultType::Fixed(ty) => ty,
            ResultType::Like(position) => params[position],
        });
        convention.check(name, &params, &results.collect::<Vec<_>>())?;
        for lender in (0..decl.results.len()).filter_map(|result| decl.lender(result)) {
            ensure!(
                decl.params.get(lender).is_some_and(|it| it.usage.contains(ArgUse::RETURNED)),
                "a result of `{name}` borrows from parameter {lender}, which must be fixed and `returned`"
            );
        }
        Ok(())
    }

    /// An operation's declaration.
    #[inline]
    pub fn host_op(&self, host_op: HostOp) -> &HostOpDecl {
        &self.host_ops[host_op.index()]
    }
}
