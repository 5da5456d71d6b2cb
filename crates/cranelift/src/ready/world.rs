//! The two environments of a run: a heap with a host's [`Operations`], or the interpreter's model host.

use unheap::interp::{Completion, Datum, Fault, Host, Model};
use unheap::ir::{Assumption, Func, Function, Inst, Op};

use super::heap::undefined;
use super::{Callee, Heap, Operations, Request};

/// A declared operation, or a call of a function without a body.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) caller: Func,
    pub(super) function: &'a Function,
    pub(super) inst: Inst,
    /// Where the caller's slots start.
    pub(super) first_slot: usize,
    pub(super) callee: Option<Func>,
    pub(super) arguments: &'a [Datum],
}

pub(super) trait World {
    fn heap(&mut self) -> &mut Heap;
    fn raw_memory(&mut self) -> &mut dyn Host;
    fn holds(&mut self, assumption: Assumption) -> bool;
    fn perform(&mut self, call: Call<'_>, results: &mut Vec<Datum>) -> Result<Completion, Fault>;
}

impl World for (&mut Heap, &mut dyn Operations) {
    fn heap(&mut self) -> &mut Heap {
        self.0
    }

    fn raw_memory(&mut self) -> &mut dyn Host {
        self.0
    }

    fn holds(&mut self, assumption: Assumption) -> bool {
        self.1.holds(assumption)
    }

    fn perform(&mut self, call: Call<'_>, results: &mut Vec<Datum>) -> Result<Completion, Fault> {
        let function = call.function;
        let callee = match (function.op(call.inst), call.callee) {
            (_, Some(func)) => Callee::Func(func),
            (Op::Host(op, _), None) => Callee::Op(op),
            _ => return Err(undefined("the instruction is no call")),
        };
        let slots = &function.slot_access(call.inst, &self.0.module).into_owned();
        let request = Request { callee, args: call.arguments, first_slot: call.first_slot, slots };
        match self.1.perform(self.0, &request, results)? {
            Completion::Suspended => Err(undefined("machine code cannot be suspended")),
            completion => Ok(completion),
        }
    }
}

impl World for Model<'_, Heap> {
    fn heap(&mut self) -> &mut Heap {
        self.heap_mut()
    }

    fn raw_memory(&mut self) -> &mut dyn Host {
        self
    }

    fn holds(&mut self, assumption: Assumption) -> bool {
        Host::holds(self, assumption)
    }

    /// The model remembers objects, so each one that it sees must never be collected.
    fn perform(&mut self, call: Call<'_>, results: &mut Vec<Datum>) -> Result<Completion, Fault> {
        let Call { caller, inst, first_slot, callee, arguments, .. } = call;
        let was_immortalizing = std::mem::replace(&mut self.heap_mut().immortalizes, true);
        arguments.iter().for_each(|argument| self.heap_mut().immortalize(*argument));
        let completion = Model::perform(self, caller, inst, first_slot, callee, arguments, results);
        self.heap_mut().immortalizes = was_immortalizing;
        completion
    }
}
