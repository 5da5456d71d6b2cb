//! A run as the host of the library's interpreter. Recovery builds its objects through this too.

use std::collections::HashMap;
use std::sync::Arc;

use unheap::interp::{self, Code, Completion, Datum, Fault, FaultKind, Limits, Machine, Stop};
use unheap::ir::{
    Assumption, Const, Field, FieldRole, Func, Global, HeapClass, HostOp, Layout, Module, Outside,
    Repr, Storage, Type,
};

use super::abandon;
use super::description::{Arguments, Callable, Form, Place};
use super::references::References;
use super::run::{Run, World};
use super::weak::WeakAccess;
use crate::Status;
use crate::measure::bytes::{read_bits, write_bits};
use crate::outcome::{Departure, Ending, ExitHost, Outcome};

fn undescribed(what: &str) -> Fault {
    Fault::new(FaultKind::Unsupported, format!("the schema does not describe this {what}"))
}

impl Run<'_> {
    /// Calls a thunk. Gives `Returned` with any result, or `Threw` with the exception.
    fn call(
        &mut self,
        callable: &Callable,
        arguments: &[Datum],
    ) -> Result<(Status, Option<Datum>), Fault> {
        let description = &self.world.description;
        let Arguments { places, rest, word_count } = description.arrange(callable, arguments.len());
        let mut words = vec![0_u64; word_count];
        let start = words.as_mut_ptr().cast::<u8>();
        // SAFETY: there is room for every argument.
        unsafe {
            for (place, &argument) in places.iter().zip(arguments) {
                description.write(place.form, start.add(place.offset), argument);
            }
            if let Some([header, first, count]) = rest {
                start.add(header).cast::<[usize; 2]>().write([start.add(first) as usize, count]);
            }
        }
        // SAFETY: the words hold the arguments, and this is a run of the thunk's `Vm`.
        let status = unsafe { (callable.thunk)((&raw mut *self).cast(), start.cast()) };
        // SAFETY: the thunk has written what its status says.
        let read = |form| unsafe { description.read(form, words.as_ptr().cast()) };
        match Status::from_code(status) {
            Some(Status::Returned) => Ok((Status::Returned, callable.result.map(read))),
            Some(Status::Threw) => Ok((Status::Threw, Some(read(Form::Value)))),
            _ => Err(Fault::new(FaultKind::Undefined, "a function of the host has panicked")),
        }
    }

    fn field(&self, object: Datum, field: Field) -> Result<(Form, *mut u8), Fault> {
        let place = self.world.description.fields[field].ok_or_else(|| undescribed("field"))?;
        self.locate(object, field, place)
    }

    fn weak_field(
        &self,
        object: Datum,
        field: Field,
    ) -> Result<(Form, *mut u8, WeakAccess), Fault> {
        let found = self.world.description.weak_fields.get(&field);
        let &(place, access) = found.ok_or_else(|| undescribed("field"))?;
        self.locate(object, field, place).map(|(form, address)| (form, address, access))
    }

    fn locate(&self, object: Datum, field: Field, place: Place) -> Result<(Form, *mut u8), Fault> {
        let owner = self.world.declarations.field(field).layout();
        if object.tag() != self.world.declarations.layout(owner).tag() {
            return Err(Fault::new(FaultKind::WrongType, "the object lacks the field"));
        }
        Ok((place.form, (object.bits() as *mut u8).wrapping_add(place.offset)))
    }

    /// The form of an array's elements, the address of the first, and their number.
    fn extent(&self, object: Datum) -> Result<(Form, *mut u8, usize), Fault> {
        let class = self.world.description.find_class(object.tag());
        let array = class.and_then(|class| class.elements);
        let (sequence, form) = array.ok_or_else(|| undescribed("array"))?;
        // SAFETY: in a defined run the object is alive.
        let (first, length) = unsafe { sequence.extent(object.bits() as *const u8) };
        Ok((form, first, length))
    }

    fn element(&self, object: Datum, index: i64) -> Result<(Form, *mut u8), Fault> {
        let (form, first, length) = self.extent(object)?;
        if index as usize >= length {
            return Err(Fault::new(FaultKind::Undefined, "the index is out of range"));
        }
        Ok((form, first.wrapping_add(index as usize * self.world.description.size_of(form))))
    }

    fn global(&self, global: Global) -> Result<(Form, *mut u8), Fault> {
        let place = self.world.description.globals.get(&global);
        let &Place { offset, form } = place.ok_or_else(|| undescribed("global"))?;
        Ok((form, self.context.vm.cast::<u8>().wrapping_add(offset)))
    }

    fn slot(&mut self, slot: usize, format: Repr) -> Result<(Form, *mut u8), Fault> {
        if format != Repr::Any {
            return Err(Fault::new(FaultKind::Unsupported, "a slot holds only an `any`"));
        }
        let size = self.world.description.value_bytes();
        self.reserve_slots((slot + 1) * size);
        Ok((Form::Value, self.context.slots.wrapping_add(slot * size)))
    }

    fn read(&self, (form, address): (Form, *mut u8)) -> Datum {
        // SAFETY: the place is a field of a live object, a global or a slot.
        unsafe { self.world.description.read(form, address) }
    }

    fn write(&self, (form, address): (Form, *mut u8), value: Datum) {
        // SAFETY: as above. Only a place that may change is written, with a value of its type.
        unsafe { self.world.description.write(form, address, value) }
    }
}

impl Run<'_> {
    /// Takes a lock for an exit.
    pub(super) fn lock(&mut self, enter: HostOp, object: Datum) -> Result<(), Fault> {
        let callable = self.world.description.operations.get(&enter);
        self.call(callable.ok_or_else(|| undescribed("operation"))?, &[object]).map(drop)
    }
}

impl ExitHost for Run<'_> {
    fn declarations(&self) -> &Module {
        &self.world.declarations
    }
}

impl interp::Host for Run<'_> {
    fn outside(&mut self, outside: Outside) -> Result<Datum, Fault> {
        let word = self.world.outsides.borrow().get(&outside).map(|word| word.get());
        let word = word.ok_or_else(|| undescribed("outside object"))?;
        Ok(self.world.description.decode(Repr::Ref, &[word]))
    }

    fn has_layout(&mut self, object: Datum, layout: Layout) -> Result<bool, Fault> {
        Ok(object.tag() == self.world.declarations.layout(layout).tag())
    }

    /// Takes over the arguments even if it fails.
    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Result<Datum, Fault> {
        let World { description, declarations, .. } = self.world;
        let class = description.find_class(declarations.layout(layout).tag());
        let Some((class, constructor)) = class.and_then(|it| Some((it, it.constructor.as_ref()?)))
        else {
            required.iter().for_each(|&value| self.release_value(value));
            return Err(undescribed("layout's constructor"));
        };
        let zero = |ty: Type| Datum::constant(Const::zero(ty.repr())).unwrap_or(Datum::NULL);
        let arguments = class.arguments(declarations, required, zero);
        Ok(self.call(constructor, &arguments)?.1.unwrap_or(Datum::NULL))
    }

    fn load(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        if self.world.declarations.field(field).role() == FieldRole::Length {
            return self.extent(object).map(|extent| Datum::from(extent.2 as i64));
        }
        self.field(object, field).map(|place| self.read(place))
    }

    fn store(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.field(object, field).map(|place| self.write(place, value))
    }

    fn load_element(&mut self, object: Datum, _: Field, index: i64) -> Result<Datum, Fault> {
        self.element(object, index).map(|place| self.read(place))
    }

    fn store_element(
        &mut self,
        object: Datum,
        _: Field,
        index: i64,
        value: Datum,
    ) -> Result<(), Fault> {
        self.element(object, index).map(|place| self.write(place, value))
    }

    fn load_global(&mut self, global: Global) -> Result<Datum, Fault> {
        self.global(global).map(|place| self.read(place))
    }

    fn store_global(&mut self, global: Global, value: Datum) -> Result<(), Fault> {
        self.global(global).map(|place| self.write(place, value))
    }

    fn load_raw(&mut self, address: u64, storage: Storage, _: HeapClass) -> Result<u64, Fault> {
        // SAFETY: whoever started the run has promised that it is defined.
        Ok(unsafe { read_bits(storage, address as *const u8) })
    }

    fn store_raw(
        &mut self,
        address: u64,
        storage: Storage,
        _: HeapClass,
        bits: u64,
    ) -> Result<(), Fault> {
        // SAFETY: as above.
        unsafe { write_bits(storage, address as *mut u8, bits) };
        Ok(())
    }

    fn get_stack(&mut self, slot: usize, format: Repr) -> Result<Datum, Fault> {
        self.slot(slot, format).map(|place| self.read(place))
    }

    fn put_stack(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        self.slot(slot, value.repr()).map(|place| self.write(place, value))
    }

    fn retain(&mut self, object: Datum) -> Result<(), Fault> {
        // SAFETY: in a defined run the object is alive.
        unsafe { self.world.retain(object) };
        Ok(())
    }

    fn release(&mut self, object: Datum) -> Result<(), Fault> {
        self.release_value(object);
        Ok(())
    }

    fn release_stack(&mut self, slot: usize) -> Result<(), Fault> {
        let place = self.slot(slot, Repr::Any)?;
        let old = self.read(place);
        self.write(place, Datum::NULL);
        self.release(old)
    }

    fn holds(&mut self, assumption: Assumption) -> bool {
        let offset = self.world.description.assumptions.get(&assumption);
        // SAFETY: the `Vm` has a `bool` there.
        offset.is_some_and(|&offset| unsafe { self.context.vm.cast::<bool>().add(offset).read() })
    }
}

/// Interprets the bodies of a module, with its slots from `first_slot`.
pub(super) struct Interpreter<'r, 'a> {
    run: &'r mut Run<'a>,
    module: &'r Module,
    first_slot: usize,
    codes: HashMap<Func, Arc<Code>>,
    references: References<'a>,
}

impl<'r, 'a> Interpreter<'r, 'a> {
    pub(super) fn new(run: &'r mut Run<'a>, module: &'r Module, first_slot: usize) -> Self {
        Self {
            references: References::new(run.world),
            run,
            module,
            first_slot,
            codes: HashMap::new(),
        }
    }

    /// Stores a value, which the place takes over. The code gets the reference to the old one.
    fn replace(&mut self, place: (Form, *mut u8), value: Datum) {
        self.references.add(self.run.read(place), 1);
        self.references.add(value, -1);
        self.run.write(place, value);
    }

    fn code(&mut self, func: Func) -> Result<Arc<Code>, Fault> {
        if !self.codes.contains_key(&func) {
            let unsupported = |cause: String| Fault::new(FaultKind::Unsupported, cause);
            let name = self.module.func(func).name();
            let body = self.module.body(func);
            let body = body.ok_or_else(|| unsupported(format!("`{name}` has no body")))?;
            let body = abandon::with_counts(self.module, body.clone());
            let body = body.map_err(|error| unsupported(error.to_string()))?;
            self.codes.insert(func, Arc::new(Code::checking_types(self.module, &body)));
        }
        Ok(self.codes[&func].clone())
    }

    /// Runs a function. If an operation panics, its callers exit, as they do in machine code.
    pub(super) fn run(mut self, func: Func, arguments: &[Datum]) -> Result<Outcome, Fault> {
        let limits = Limits::new().with_steps(u64::MAX).with_allocations(u64::MAX);
        let (mut machine, module) = (Machine::new().with_limits(limits), self.module);
        let convention = module.func(func).convention();
        for position in (0..arguments.len()).filter(|&position| convention.owns_param(position)) {
            self.references.add(arguments[position], 1);
        }
        let started = self.code(func).and_then(|code| machine.start(&code, arguments, &mut self));
        let stopped = started.and_then(|()| machine.run(module, &mut self));
        let stop = match stopped.inspect_err(|_| self.references.settle(self.run))? {
            Stop::Suspended => Stop::Exited(None),
            stop => stop,
        };
        let mut ending = Ending { stop, results: Vec::new(), departures: Vec::new() };
        if stop == Stop::Returned {
            ending.results = machine.results().to_vec();
        }
        for call in machine.activations().rev().filter(|_| matches!(stop, Stop::Exited(_))) {
            let (Some(state), tables) = (call.state(), call.code().tables()) else { continue };
            let mut input = call.inputs();
            ending.departures.push(Departure {
                tables,
                state,
                first_slot: self.first_slot + call.first_slot(),
                inputs: (0..tables.inputs(state).len()).map(|at| input(at, Repr::Any)).collect(),
            });
        }
        Outcome::new(ending, self.run, Run::lock)
    }
}

/// Passes methods on to the run.
macro_rules! delegate {
    ($($method:ident($($argument:ident: $Argument:ty),*) -> $Result:ty;)*) => {$(
        fn $method(&mut self, $($argument: $Argument),*) -> $Result {
            interp::Host::$method(self.run, $($argument),*)
        }
    )*};
}

impl interp::Host for Interpreter<'_, '_> {
    delegate! {
        outside(outside: Outside) -> Result<Datum, Fault>;
        has_layout(object: Datum, layout: Layout) -> Result<bool, Fault>;
        load(object: Datum, field: Field) -> Result<Datum, Fault>;
        load_element(object: Datum, field: Field, index: i64) -> Result<Datum, Fault>;
        load_global(global: Global) -> Result<Datum, Fault>;
        load_raw(address: u64, storage: Storage, class: HeapClass) -> Result<u64, Fault>;
        store_raw(address: u64, storage: Storage, class: HeapClass, bits: u64) -> Result<(), Fault>;
        holds(assumption: Assumption) -> bool;
    }

    fn get_stack(&mut self, slot: usize, format: Repr) -> Result<Datum, Fault> {
        self.run.get_stack(self.first_slot + slot, format)
    }

    fn put_stack(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        self.run.slot(self.first_slot + slot, value.repr()).map(|place| self.replace(place, value))
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Result<Datum, Fault> {
        required.iter().for_each(|&value| self.references.add(value, -1));
        self.run.allocate(layout, required).inspect(|&object| self.references.add(object, 1))
    }

    fn store(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.run.field(object, field).map(|place| self.replace(place, value))
    }

    fn store_element(
        &mut self,
        object: Datum,
        _: Field,
        index: i64,
        value: Datum,
    ) -> Result<(), Fault> {
        self.run.element(object, index).map(|place| self.replace(place, value))
    }

    fn store_global(&mut self, global: Global, value: Datum) -> Result<(), Fault> {
        self.run.global(global).map(|place| self.replace(place, value))
    }

    fn retain(&mut self, object: Datum) -> Result<(), Fault> {
        self.references.add(object, 1);
        self.run.retain(object)
    }

    fn release(&mut self, object: Datum) -> Result<(), Fault> {
        self.references.add(object, -1);
        self.run.release(object)
    }

    fn release_stack(&mut self, slot: usize) -> Result<(), Fault> {
        self.run.release_stack(self.first_slot + slot)
    }

    fn load_weak(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        let (form, address, access) = self.run.weak_field(object, field)?;
        // SAFETY: the place is that field of a live object.
        let mut word = unsafe { (access.load)(address) };
        let held = self.run.read((form, (&raw mut word).cast()));
        self.references.add(held, 1);
        Ok(held)
    }

    fn store_weak(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        let (_, address, access) = self.run.weak_field(object, field)?;
        // SAFETY: as above, and the value has the field's type.
        unsafe { (access.store)(address, value.bits()) };
        Ok(())
    }

    fn host_op(&mut self, call: &mut interp::HostCall<'_>) -> Result<Completion, Fault> {
        let callable = self.run.world.description.operations.get(&call.op());
        let callable = callable.ok_or_else(|| undescribed("operation"))?;
        let decl = self.module.host_op(call.op());
        for (position, &argument) in call.args().iter().enumerate() {
            let is_owned = decl.param(position).is_some_and(|param| param.passing().is_owned());
            self.references.add(argument, -i64::from(is_owned));
        }
        let ended = self.run.call(callable, call.args());
        ended.iter().filter_map(|ended| ended.1).for_each(|given| self.references.add(given, 1));
        Ok(match ended {
            Ok((Status::Threw, Some(exception))) => Completion::Threw(exception),
            Ok((_, result)) => {
                result.into_iter().for_each(|result| call.push_result(result));
                Completion::Returned
            }
            Err(_) => Completion::Suspended,
        })
    }

    fn enter(&mut self, func: Func, _: usize) -> Result<Option<Arc<Code>>, Fault> {
        self.code(func).map(Some)
    }
}
