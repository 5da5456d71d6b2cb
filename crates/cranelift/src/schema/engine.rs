//! Compiles and runs functions on a described runtime.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, take};
use std::panic::resume_unwind;
use std::rc::Rc;

use unheap::interp::{Datum, Fault, FaultKind, Stop};
use unheap::ir::{
    Convention, Func, FuncDecl, Function, Module, Op, Outside, OutsideDecl, Repr, Resume, Tag, Type,
};

use super::Vm;
use super::abandon::{ADDED_TOKEN, with_counts};
use super::description::{Description, ref_word};
use super::hot_exits::HotExits;
use super::interpreter::Interpreter;
use super::lowering::Lowering;
use super::run::{self, Abort, Run, Unit, World};
use crate::measure::bytes::{value_of, words_of};
use crate::outcome::{Ending, Outcome};
use crate::{Code, Compiler, Emitted, Error, RootChain, Status};

/// An argument, a result, or a value of a rebuilt frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Item<Value> {
    /// An `any`, or a `ref` as the variant that points to its object.
    Value(Value),
    /// A number, a `bool` or a `ptr`.
    Scalar(Datum),
}

/// Runs functions on a runtime that a [`Schema`](super::Schema) has described, in machine code or in
/// the library's interpreter.
///
/// A clone is the same engine. So the `Vm` may hold one, and an operation may compile and call.
#[derive(Debug)]
pub struct Engine<V> {
    shared: Rc<Shared>,
    vm: PhantomData<fn(V)>,
}

impl<V> Clone for Engine<V> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), vm: PhantomData }
    }
}

/// The machine code of a function that no other calls. Dropping it frees the code.
#[derive(Debug)]
pub struct Compiled<V> {
    unit: Rc<Unit>,
    engine: Engine<V>,
}

impl<V: Vm> Compiled<V> {
    /// Runs it as [`Engine::call`] runs a declared function.
    ///
    /// # Safety
    /// As for [`Engine::call`].
    pub unsafe fn call(
        &self,
        vm: &mut V,
        first_slot: usize,
        args: &[Item<V::Value>],
    ) -> Result<Outcome<Item<V::Value>>, Fault> {
        // SAFETY: the caller's promise.
        unsafe { self.engine.call_unit(vm, &self.unit, first_slot, args) }
    }
}

#[derive(Debug)]
struct Shared {
    world: World,
    units: RefCell<HashMap<Func, Rc<Unit>>>,
    /// Code that was replaced while a call was in progress.
    retired: RefCell<Vec<Rc<Unit>>>,
    hot_exits: HotExits,
    stack_bytes: Cell<usize>,
    /// The lowest address that the stack may reach, while a call is in progress.
    stack_limit: Cell<Option<usize>>,
    /// Whether Rust code of the engine holds references that no collector could update.
    is_collection_paused: Cell<bool>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        let description = &self.world.description;
        let released = self.world.outsides.take().into_values().map(|word| {
            let object = description.decode(Repr::Ref, &[word.get()]);
            // SAFETY: the engine holds a reference to each outside object.
            unsafe { description.release(description.encoding.encode(object)) }
        });
        released.fold(Ok(()), Result::and).unwrap_or_else(|panic| resume_unwind(panic));
    }
}

/// Sets a cell until it is dropped.
struct Setting<'a, T: Copy>(&'a Cell<T>, T);

impl<'a, T: Copy> Setting<'a, T> {
    fn new(cell: &'a Cell<T>, value: T) -> Self {
        Self(cell, cell.replace(value))
    }
}

impl<T: Copy> Drop for Setting<'_, T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

impl<V: Vm> Engine<V> {
    pub(super) fn new(description: Description, declarations: Module) -> Self {
        let world = World {
            description,
            declarations,
            outsides: RefCell::default(),
            roots: RootChain::new(),
            links: RefCell::default(),
            link_addresses: Cell::default(),
            owning_callees: RefCell::default(),
        };
        let shared = Shared {
            world,
            units: RefCell::default(),
            retired: RefCell::default(),
            hot_exits: HotExits::new(),
            stack_bytes: Cell::new(1 << 20),
            stack_limit: Cell::new(None),
            is_collection_paused: Cell::new(false),
        };
        Self { shared: Rc::new(shared), vm: PhantomData }
    }

    /// Sets how much of the thread's stack the outermost call may use before it is stopped with a
    /// fault: 1 MiB by default. The thread needs room beyond that for one more frame, and for operations.
    pub fn set_stack_bytes(&self, stack_bytes: usize) {
        self.shared.stack_bytes.set(stack_bytes);
    }

    /// Sets how often an exit is taken before it is [compiled](Compiler::compile_exit): 200 times by
    /// default. With zero none is. The constructors that a compiled exit calls may collect.
    pub fn set_hot_exit_count(&self, count: u32) {
        self.shared.hot_exits.count.set(count);
    }

    /// Declares an object as an outside object of the module. The engine keeps it alive.
    pub fn constant(
        &self,
        module: &mut Module,
        name: &str,
        object: V::Value,
    ) -> Result<Outside, Error> {
        let World { declarations, outsides, .. } = &self.shared.world;
        let datum = self.datum(&object);
        let layout =
            declarations.layouts().find(|&it| declarations.layout(it).tag() == datum.tag());
        let layout = layout.ok_or_else(|| Error::new(format!("`{name}` is not an object")))?;
        let decl = OutsideDecl::new(name, declarations.layout_type(layout));
        let outside = module.add_outside(decl).map_err(Error::new)?;
        outsides.borrow_mut().insert(outside, Box::new(Cell::new(ref_word(datum))));
        std::mem::forget(object);
        Ok(outside)
    }

    /// Verifies a body for a declared function, places its counts if it needs them, and compiles it.
    /// The code that the function had is freed once no call is in progress.
    pub fn compile(
        &self,
        module: &Module,
        func: Func,
        body: Function,
        compiler: &mut Compiler,
    ) -> Result<(), Error> {
        let shared = &*self.shared;
        let decl = find_decl(module, func);
        let decl = decl.ok_or_else(|| Error::new("the module has no such function"))?;
        let params = body.params(body.entry()).iter().map(|&param| body.type_of(param));
        let fits =
            params.eq(decl.params().iter().copied()) && body.result_types() == decl.results();
        if !fits || body.name() != decl.name() {
            return Err(Error::new(format!("this is no body for `{}`", decl.name())).within(&body));
        }
        let (emitted, unit) = self.emit_unit(module, body, compiler)?;
        let code = compiler.finish(emitted)?;
        shared.world.links.borrow().links[func.index()].set(unit.code.get_or_init(|| code))?;
        let replaced = shared.units.borrow_mut().insert(func, unit);
        shared.retired.borrow_mut().extend(replaced.filter(|_| shared.stack_limit.get().is_some()));
        Ok(())
    }

    /// Like [`compile`](Self::compile), for a function that needs no declaration. It stops before
    /// Cranelift runs: pass the [`Emitted`] to [`Compiler::finish`], and the resulting code to the
    /// closure.
    pub fn emit(
        &self,
        module: &Module,
        body: Function,
        compiler: &mut Compiler,
    ) -> Result<(Emitted, impl FnOnce(Code) -> Compiled<V> + use<V>), Error> {
        let ((emitted, unit), engine) = (self.emit_unit(module, body, compiler)?, self.clone());
        Ok((emitted, move |code| {
            unit.code.get_or_init(|| code);
            Compiled { unit, engine }
        }))
    }

    fn emit_unit(
        &self,
        module: &Module,
        body: Function,
        compiler: &mut Compiler,
    ) -> Result<(Emitted, Rc<Unit>), Error> {
        self.check_module(module)?;
        let body = with_counts(module, body)?;
        for inst in body.all_insts() {
            if let Op::Call(callee, _) = body.op(inst)
                && !module.func(callee).convention().is_standard()
            {
                let decl = Rc::new(module.func(callee).clone());
                self.shared.world.owning_callees.borrow_mut().insert(callee.index(), decl);
            }
        }
        let unit = Rc::new(Unit {
            params: body.params(body.entry()).iter().map(|&param| body.type_of(param)).collect(),
            results: body.result_types().to_vec(),
            convention: module.convention_of(&body).clone(),
            code: OnceCell::new(),
            exit_counts: OnceCell::new(),
        });
        self.shared.hot_exits.follow(module, compiler);
        let world = &self.shared.world;
        let mut links = world.links.borrow_mut();
        let linked = links.catch_up(module, size_of::<V::Value>() / 8, run::call_missing, compiler);
        world.link_addresses.set([links.addresses.as_ptr() as usize, links.addresses.len()]);
        drop(links);
        linked?;
        let emitted = compiler.emit(module, &body, &mut Lowering::new(world, &unit))?;
        Ok((emitted, unit))
    }

    /// Runs a function's machine code, with its slot 0 at `first_slot` of [`Vm::slots`]. An exit has
    /// made its pending stores there. A panic in an operation goes on from here, once the compiled
    /// frames have released what they held.
    ///
    /// # Safety
    /// Machine code checks no more than the IR does. So the run must be defined, and each operation must
    /// keep to its declaration. Every function was compiled with the module that the schema described.
    pub unsafe fn call(
        &self,
        vm: &mut V,
        func: Func,
        first_slot: usize,
        args: &[Item<V::Value>],
    ) -> Result<Outcome<Item<V::Value>>, Fault> {
        let unit = self.shared.units.borrow().get(&func).cloned();
        let missing = || Fault::new(FaultKind::Unsupported, "the function has not been compiled");
        // SAFETY: the caller's promise.
        unsafe { self.call_unit(vm, &*unit.ok_or_else(missing)?, first_slot, args) }
    }

    /// # Safety
    /// As for [`call`](Self::call).
    unsafe fn call_unit(
        &self,
        vm: &mut V,
        unit: &Unit,
        first_slot: usize,
        args: &[Item<V::Value>],
    ) -> Result<Outcome<Item<V::Value>>, Fault> {
        let shared = &*self.shared;
        let mut transfer = Vec::new();
        for argument in self.arguments(&unit.params, &unit.convention, args)? {
            shared.world.description.encode(argument, &mut transfer);
        }
        let description = &shared.world.description;
        let room = description.word_count(&unit.results).max(description.encoding.word_count);
        transfer.resize(transfer.len().max(room), 0);

        self.run(vm, &unit.convention, |run| {
            let (entry, frame) = (unit.code().entry(), first_slot * size_of::<V::Value>());
            let (context, words) = ((&raw mut *run).cast(), transfer.as_mut_ptr());
            // SAFETY: the code was made for this context, and the caller vouches for the rest.
            let status = shared.world.roots.enter(|| unsafe { entry(context, frame as _, words) });
            let stop = match Status::from_code(status) {
                Some(Status::Returned) => Stop::Returned,
                Some(Status::Threw) => Stop::Threw(run.decode(&[Type::ANY], &transfer)[0]),
                Some(Status::Exited) => Stop::Exited(None),
                _ => Stop::Trapped,
            };
            let results = if stop == Stop::Returned { &unit.results[..] } else { &[] };
            let results = run.decode(results, &transfer);
            if let Some((unit, id)) = run.first_exit.filter(|_| run.abort.is_none()) {
                shared.hot_exits.note(&shared.world, unit, id);
            }
            let _paused = Setting::new(&shared.is_collection_paused, true);
            Outcome::new(
                Ending { stop, results, departures: take(&mut run.departures) },
                run,
                Run::lock,
            )
        })
    }

    /// Does the same in the library's interpreter, for a function that has a body in `module`. It also
    /// checks the claims of types. No collector may run meanwhile.
    ///
    /// # Safety
    /// As for [`call`](Self::call).
    pub unsafe fn interpret(
        &self,
        module: &Module,
        vm: &mut V,
        func: Func,
        first_slot: usize,
        args: &[Item<V::Value>],
    ) -> Result<Outcome<Item<V::Value>>, Fault> {
        let decl = find_decl(module, func);
        let missing = || Fault::new(FaultKind::Unsupported, "the module has no such function");
        let decl = decl.ok_or_else(missing)?;
        self.check_module(module).map_err(|it| Fault::new(FaultKind::Unsupported, it.message()))?;
        let arguments = self.arguments(decl.params(), decl.convention(), args)?;
        let _paused = Setting::new(&self.shared.is_collection_paused, true);
        self.run(vm, decl.convention(), |run| {
            Interpreter::new(run, module, first_slot).run(func, &arguments)
        })
    }

    /// Visits the objects that compiled frames and the engine hold, and gives `true`. A collector that
    /// moves one changes the value. While an exit is being recovered or the interpreter runs, this
    /// visits nothing and gives `false`, and the collection must wait. Counted objects are not visited.
    ///
    /// # Safety
    /// Each compiled frame is in a constructor, or in an operation that is declared to collect. The
    /// visitor changes a value only to the same object at a new address.
    #[must_use]
    pub unsafe fn visit_roots(&self, mut visit: impl FnMut(&mut V::Value)) -> bool {
        let World { description, declarations, outsides, roots, .. } = &self.shared.world;
        if self.shared.is_collection_paused.get() {
            return false;
        }
        let traced = declarations.object_tags() - declarations.counted_tags();
        let mut update = |repr, words: &mut [u64]| {
            let object = description.decode(repr, words);
            if traced.contains(object.tag()) {
                // SAFETY: these are the words of a value that points to a live object.
                let mut value = unsafe { value_of(&description.encoding.encode(object)) };
                visit(&mut value);
                match repr {
                    Repr::Any => words.copy_from_slice(&words_of(&value)[..words.len()]),
                    _ => words[0] = ref_word(self.datum(&value)),
                }
            }
        };
        for cell in outsides.borrow().values() {
            let mut words = [cell.get()];
            update(Repr::Ref, &mut words);
            cell.set(words[0]);
        }
        // SAFETY: the caller's promise.
        unsafe { roots.for_each_root(|mut root| update(root.repr(), root.words())) };
        true
    }

    /// Drops a value as compiled code would: without recursing through described fields, however deep
    /// the data is.
    pub fn free(&self, value: V::Value) {
        // SAFETY: the value's reference is handed over.
        let released =
            unsafe { self.shared.world.description.release(words_of(&ManuallyDrop::new(value))) };
        released.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// The tag that a value has in the IR, as a profile needs it.
    pub fn tag_of(&self, value: &V::Value) -> Tag {
        self.shared.world.description.encoding.tag_of(&words_of(value))
    }

    /// Checks that the module's handles still mean what they did when the schema described them.
    /// Every tag needs a variant, since code could make a value of it. The exception is `object`,
    /// whose layouts are undescribed and so cannot be made.
    fn check_module(&self, module: &Module) -> Result<(), Error> {
        let described = &self.shared.world.declarations;
        macro_rules! begins_alike {
            ($($all:ident $one:ident),*) => {$(
                described.$all().len() <= module.$all().len()
                    && described.$all().all(|it| described.$one(it).name() == module.$one(it).name())
            )&&*};
        }
        if !begins_alike!(tags tag, layouts layout, fields field, globals global, host_ops host_op)
        {
            return Err(Error::new("this is not the module that the schema described"));
        }
        let is_described = |tag| self.shared.world.description.encoding.find(tag).is_some();
        match module.tags().find(|&tag| tag != Tag::OBJECT && !is_described(tag)) {
            Some(tag) => Err(Error::new(format!("no variant is `{}`", module.tag(tag).name()))),
            None => Ok(()),
        }
    }

    /// A value as an `any` that borrows from it.
    fn datum(&self, value: &V::Value) -> Datum {
        self.shared.world.description.encoding.decode(&words_of(value))
    }

    /// Takes over the reference that a value has.
    fn item(&self, value: Datum) -> Item<V::Value> {
        if !value.repr().is_managed() {
            return Item::Scalar(value);
        }
        let words = self.shared.world.description.encoding.encode(value);
        // SAFETY: they are the words of a value, which the run has given up.
        Item::Value(ManuallyDrop::into_inner(unsafe { value_of(&words) }))
    }

    /// Checks the arguments, and retains those that the function takes over.
    fn arguments(
        &self,
        params: &[Type],
        convention: &Convention,
        args: &[Item<V::Value>],
    ) -> Result<Vec<Datum>, Fault> {
        let declarations = &self.shared.world.declarations;
        let convert = |(argument, &ty): (&Item<V::Value>, &Type)| match argument {
            Item::Scalar(scalar) => {
                (scalar.repr() == ty.repr() && !ty.repr().is_managed()).then_some(*scalar)
            }
            Item::Value(value) => {
                let value = self.datum(value);
                let fits = declarations.possible_tags(ty).contains(value.tag());
                let value = if ty.repr() == Repr::Ref { value.unboxed(Repr::Ref) } else { value };
                (fits && ty.repr().is_managed()).then_some(value)
            }
        };
        let arguments: Option<Vec<_>> = args.iter().zip(params).map(convert).collect();
        let refuse = || Fault::new(FaultKind::WrongType, "the function takes other arguments");
        let arguments = arguments.filter(|_| args.len() == params.len()).ok_or_else(refuse)?;
        for position in (0..args.len()).filter(|&position| convention.owns_param(position)) {
            // SAFETY: the caller's value keeps the object alive.
            unsafe { self.shared.world.retain(arguments[position]) };
        }
        Ok(arguments)
    }

    /// What machine code and the interpreter share: the state of a run, and how its end is reported.
    fn run<'a>(
        &'a self,
        vm: &mut V,
        convention: &Convention,
        execute: impl FnOnce(&mut Run<'a>) -> Result<Outcome, Fault>,
    ) -> Result<Outcome<Item<V::Value>>, Fault> {
        let (shared, outer) = (&*self.shared, self.shared.stack_limit.get());
        let here = (&raw const outer).addr();
        let limit = outer.unwrap_or(here.saturating_sub(shared.stack_bytes.get()));
        let in_progress = Setting::new(&shared.stack_limit, Some(limit));
        let mut run = Run::new(&shared.world, vm, limit);
        let outcome = execute(&mut run);
        drop(in_progress);
        if outer.is_none() {
            shared.retired.take();
        }

        if let Ok(Outcome::Returned(results)) = &outcome {
            for position in (0..results.len()).filter(|&it| convention.lender(it).is_some()) {
                // SAFETY: the argument that it borrows from keeps it alive.
                unsafe { shared.world.retain(results[position]) };
            }
        }
        let outcome = outcome.map(|outcome| outcome.map(|value| self.item(value)));
        match (run.abort.take(), outcome) {
            (Some(Abort::Panic(panic)), _) => resume_unwind(panic),
            (Some(Abort::Fault(fault)), _) => Err(fault),
            (None, Ok(Outcome::Exited(mut exit))) => {
                let innermost = exit.frames.last().map(|frame| (frame.token(), frame.resume()));
                exit.frames.retain(|frame| frame.token() != ADDED_TOKEN);
                let has_trapped = innermost == Some((ADDED_TOKEN, Resume::Before));
                Ok(if has_trapped { Outcome::Trapped } else { Outcome::Exited(exit) })
            }
            (None, outcome) => outcome,
        }
    }
}

fn find_decl(module: &Module, func: Func) -> Option<&FuncDecl> {
    (func.index() < module.funcs().len()).then(|| module.func(func))
}
