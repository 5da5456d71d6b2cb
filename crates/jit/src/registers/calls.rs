//! The code that leaves a unit and comes back: a direct call of another unit, or a step in the interpreter.

use std::rc::{Rc, Weak};

use unheap::ir::{Const, Func, Op, Value};
use unheap_cranelift::catalog::Callback;

use super::objects::or_panic;
use super::{Bytecode, Native, Position, Translator, declare};
use crate::Function;

/// A function that a unit calls through its link.
pub(super) struct Callee<L: Bytecode> {
    pub(super) func: Func,
    pub(super) function: Weak<Function<L>>,
    /// The link's fallback gets its address.
    pub(super) prototype: Rc<L::Prototype>,
}

/// Calls and steps.
impl<L: Native> Translator<'_, L> {
    /// Calls a function, and gives its result. The call is [inlined](Self::inline) if it may be, and otherwise
    /// goes straight to the callee's code. `registers` are the callee's first, and the others are null.
    pub fn call(&mut self, callee: &Rc<Function<L>>, registers: &[Value]) -> Value {
        if let Some(result) = self.inline(callee, registers) {
            return result;
        }
        let (prototype, null) = (Rc::clone(callee.source()), self.null());
        let argument = |at: usize| registers.get(at).copied().unwrap_or(null);
        let arguments = Vec::from_iter(parameters::<L>(&prototype).map(argument));
        let callees = &mut self.map.callees;
        let known =
            callees.iter().find(|it| Rc::ptr_eq(&it.prototype, &prototype)).map(|it| it.func);
        let func = known.unwrap_or_else(|| {
            let name = format!("callee{}", callees.len());
            let func =
                declare(self.ir.module_mut(), &name, arguments.len()).expect("the name is new");
            callees.push(Callee { func, function: Rc::downgrade(callee), prototype });
            func
        });
        self.compilation.include(callee);
        let state = self.call_state();
        self.ir.call(func, &arguments, Some(state)).next().expect("a unit has a result")
    }

    /// Has the interpreter execute the current instruction, through [`Native::step`], and goes on in compiled
    /// code. An instruction that neither jumps nor falls through must always fail, as a `throw` does.
    pub fn step(&mut self) {
        let step: Callback<L> = |context, position, operands, results| {
            // SAFETY: the unit keeps its positions.
            L::step(context, unsafe { &*(position as *const Position<L>) }, operands, results)
        };
        let (count, state) = (self.usage().writes.len(), self.call_state());
        let step =
            self.declarations.callback(self.ir.module_mut(), &format!("step{count}"), count, step);
        let arguments = [vec![self.last_position()], self.operands()].concat();
        let results = Vec::from_iter(self.ir.host(or_panic(step), &arguments, Some(state)));
        self.define(&results[1..]);
        if self.usage().jump.is_some() {
            self.jump_if(results[0], true);
        }
        if !self.usage().falls_through {
            self.ir.terminate(Op::Unreachable, &[], &[]);
            self.leave_block(());
        }
    }

    /// A `ptr` to the [`Position`] of the current instruction, which lives as long as the unit. A constructor
    /// may want it for a stack trace.
    pub fn position(&mut self) -> Value {
        let (prototype, pc) = (Rc::clone(self.prototype()), self.pc());
        self.map.positions.push(Rc::new(Position {
            prototype,
            pc,
            registers: Vec::new(),
            exit: None,
        }));
        self.last_position()
    }

    fn last_position(&mut self) -> Value {
        self.ir
            .constant(Const::Ptr(self.map.positions.last().map_or(0, |it| Rc::as_ptr(it) as u64)))
    }
}

/// The registers that a call of a function passes.
pub(super) fn parameters<L: Bytecode>(prototype: &Rc<L::Prototype>) -> impl Iterator<Item = usize> {
    L::flow(prototype).live(L::first_pc(prototype))
}
