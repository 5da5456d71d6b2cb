//! Joins the VM's hook to the kit.

use std::cell::OnceCell;
use std::rc::Rc;

use koto_bytecode::Instruction;
use koto_runtime::hook::{ControlFlow, Hook};
use koto_runtime::prelude::*;
use unheap::ir::{Module, Type};
use unheap_cranelift::Signature;
use unheap_jit::{Compilation, Compile, Entry, Error, Optimized, Pending, Translation};

use crate::bytecode::Prototype;
use crate::declarations::Declarations;
use crate::lowering::Lowering;
use crate::world::{Compiled, Koto, World, is_in_scope};
use crate::{front, run, values};

pub struct Engine {
    pub world: Rc<World>,
    /// Made for the first compilation, so that a short run does not pay for it.
    pub base: OnceCell<(Module, Declarations)>,
}

impl Hook for Engine {
    fn arrive(&self, vm: &mut KotoVm, is_loop: bool) -> koto_runtime::Result<ControlFlow> {
        if self.world.is_dormant(1) {
            return Ok(ControlFlow::Continue);
        }
        let (function, pc) = self.world.locate(vm.position().0, vm.position().2);
        let prototype = &*function.source().prototype;
        if function.count_cold(1).is_some() {
            vm.watch(false);
            return Ok(ControlFlow::Continue);
        }
        if prototype.flow().is_none_or(|flow| is_loop && !flow[pc].can_enter) {
            if is_loop {
                vm.ignore_loop()
            } else {
                vm.watch(false)
            }
            return Ok(ControlFlow::Continue);
        }
        let can_enter = is_loop || !prototype.signature.flags.is_generator();
        let has_room = (&raw const pc).addr() > self.world.stack_limit + STACK_MARGIN;
        let entry = if is_loop { Entry::Loop(pc) } else { Entry::Call };
        let captures_late =
            |(chunk, ip)| self.world.locate(chunk, ip).0.source().prototype.captures_late;
        let can_enter = can_enter && !vm.caller().is_some_and(captures_late);
        let may_run = can_enter && has_room && is_in_scope(prototype, vm.scope());
        let Some(unit) =
            may_run.then(|| self.world.jit.arrive(&function, entry, &mut &*self)).flatten()
        else {
            vm.watch(function.is_recording());
            return Ok(ControlFlow::Continue);
        };
        // The interpreter steps through a range or a tuple in its register, and compiled code wants an iterator.
        if let (Instruction::IterNext { iterator, .. }, true) =
            (&prototype.instructions[pc].0, is_loop)
        {
            let iterable = vm.frame_registers()[usize::from(*iterator)].clone();
            if let KValue::Range(_) | KValue::Tuple(_) = iterable {
                vm.frame_registers()[usize::from(*iterator)] = vm.make_iterator(iterable)?.into();
            }
        }
        run::enter(&self.world, vm, unit.code())
    }

    fn observe(&self, vm: &mut KotoVm) {
        self.world.observe(vm);
    }

    fn note_write(&self, address: usize) {
        self.world.note_write(address);
    }
}

/// A function that finds the stack too deep is interpreted, and must not then be entered again at once.
const STACK_MARGIN: usize = 64 << 10;

impl Compile<Koto> for &Engine {
    fn translate(
        &mut self,
        compilation: &mut Compilation<Koto>,
    ) -> Result<Translation<Rc<Compiled>>, Error> {
        if self.base.get().is_none() && !values::check() {
            return Err("this build of Koto lays its values out in another way".into());
        }
        let base =
            self.base.get_or_init(|| Declarations::new().expect("the declarations are valid"));
        Ok(front::translate(&self.world, base, compilation)?)
    }

    fn lower(
        &mut self,
        optimized: &mut Optimized,
        compiled: Rc<Compiled>,
    ) -> Result<Pending<Rc<Compiled>>, Error> {
        let link = |callee: &Rc<Prototype>| {
            let params = vec![Type::ANY; callee.facts(1).live.count_ones(..)];
            let (signature, data) =
                (Signature::new(&params, &[Type::ANY], 3), Rc::as_ptr(callee).addr());
            optimized
                .link(&self.world.function(callee), |it| it.link(&signature, run::interpret, data))
        };
        let links = compiled.callees.iter().map(link).collect::<Result<_, _>>()?;
        let machine = optimized.emit(&mut Lowering {
            world: &self.world,
            compiled: &compiled,
            links,
            cells: None,
        })?;
        Ok(machine.map(move |code| {
            compiled.code.get_or_init(|| code);
            compiled
        }))
    }

    fn report_failure(&mut self, error: &Error) {
        eprintln!("{error}");
        std::process::exit(70);
    }
}
