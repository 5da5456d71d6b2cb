//! Calls across which the caller keeps its values to itself.
//!
//! A function's unit is *sealed* if it has no step, so that only its exits need the VM's frames. A call
//! of sealed code may be *light*: it stores the function and the arguments, and no other slot. If the
//! callee exits, a guard after the call fails too, and that exit stores the caller's slots and makes its
//! virtual objects. The interpreter then finishes both.

use std::mem::offset_of;
use std::rc::Rc;

use unheap::ir::{
    self, Cond, Editor, Error, HeapClass, Inst, Module, Op, SlotAccess, SlotSet, Storage, Value,
};

use super::Translator;
use super::activation::{Linkage, Top};
use super::arguments::Passing;
use super::recursion::calls_itself;
use super::spans::Span;
use crate::bytecode::Register;
use crate::declarations::{Declarations, Operation};
use crate::language::Function;
use crate::profile::Callee;
use crate::vm::{raw, tag};

/// A first translation has found that the unit would be sealed if all its calls were light. So the next
/// translation makes them light.
#[derive(Clone, Copy)]
pub(super) struct Sealing {
    /// Whether the unit may allocate, and so must poll while a recursion returns.
    allocates: bool,
}

/// Counts of a translation's steps, from which it follows whether the unit is or could be sealed.
#[derive(Default)]
pub(super) struct StepCounts {
    /// The light calls.
    pub(super) light: usize,
    /// Direct calls that could have been light.
    sealable: usize,
    /// Of those, the calls of the unit itself.
    recursive: usize,
    /// Light calls of the unit itself that pass no parts.
    pub(super) whole: usize,
}

impl Translator<'_> {
    /// Makes the call a light one, and ends the path, if that is possible and may pay.
    pub(super) fn try_light_call(
        &mut self,
        register: Register,
        call: Span,
        linkage: &Linkage,
    ) -> bool {
        let Some((callee, slots)) = self.only_callee().zip(call.known()) else {
            return false;
        };
        let is_recursive = self.entry_function == Some(callee.id());
        if !is_recursive && callee.proto().hook().sealing.get() < raw::SEALED {
            return false;
        }
        let record = self.record_from(&callee, linkage.wanted);
        let signature =
            may_defer_objects().then(|| self.signature_for(&callee, slots.clone())).flatten();
        // An exit of the callee makes the caller exit too. So unless light calls seal this unit, they are
        // worth it only where they keep an object virtual.
        let pays = !is_recursive
            && (record.is_some() || signature.is_some() || self.hints.any_below(call.first));
        if self.sealing.is_none() && !(pays && may_defer_objects()) {
            self.step_counts.sealable += 1;
            self.step_counts.recursive += usize::from(is_recursive);
            return false;
        }

        let value = self.get_slot(call.first);
        let code = self.address(callee.proto().as_ptr() as usize);
        if is_recursive && calls_itself(&self.frame.function, self.frame.pc) {
            self.require_itself(value);
        } else {
            let closure = self.unbox(value, tag::LUA_FUNCTION);
            let proto = self.builder.load(closure, self.declarations.fields.proto);
            self.guard_value(proto, code);
        }
        // Sealed code cannot be replaced while it runs, so a call of its own function enters it again.
        if !is_recursive {
            self.require_sealed(&callee);
        }
        // The unit may pass parts to itself only if this translation has the entry for them.
        let is_taken = self.takes_parts || !is_recursive;
        let Passing { reads, lendings, tables } = match signature.filter(|_| is_taken) {
            Some(signature) => self.pass_parts(&callee, &signature, slots),
            None => Passing { reads: call.slots(), lendings: None, tables: Vec::new() },
        };
        let mut step = self.describe_call(call, linkage);
        step.raw.callstatus |= if record.is_some() { raw::CIST_WANTS_RECORD } else { 0 };
        let access = SlotAccess::none().with_reads(reads).with_writes(SlotSet::range(call.first..));
        let mut args = vec![self.integer(self.steps.len() as i64), code];
        args.extend(lendings);
        self.steps.push(step);
        self.step_counts.light += 1;
        self.step_counts.whole += usize::from(is_recursive && tables.is_empty());
        let status = self.host_with_slots(Operation::LightCall, &args, access).expect("a status");
        if is_recursive {
            self.recursive_calls.extend(self.builder.function().defining_inst(status));
        }
        let has_returned = self.compare_with(Cond::Ge, status, raw::status::RECORD);
        let state = self.waiting_state(call.first, &tables);
        self.builder.guard(has_returned, state);

        let top = self.note_results(call, linkage.wanted);
        let polls = is_recursive && self.sealing.is_some_and(|it| it.allocates);
        let finish = |this: &mut Self, top: Top| {
            if polls {
                let before = std::mem::replace(&mut this.frame.top, top);
                this.poll(this.frame.next());
                this.frame.top = before;
            }
            this.fall_through_with(top);
        };
        match record {
            Some(record) => self.take_record(&record, status, call.first, top, finish),
            None => {
                self.speculate_on_result(register);
                finish(self, top);
            }
        }
        true
    }

    /// The one Lua function that the instruction has called, if machine code could call it lightly.
    fn only_callee(&self) -> Option<Rc<Function>> {
        let site = self.site();
        let Some(&Callee::Lua(id)) = site.callees.single() else { return None };
        let callee = self.context.functions.get(id)?;
        let is_possible = self.context.is_native
            && !site.is_generic()
            && !self.context.thread.is_dead(callee.proto());
        is_possible.then(|| Rc::clone(callee))
    }

    /// Guards that the function's present code is sealed.
    fn require_sealed(&mut self, callee: &Function) {
        self.include(callee.id());
        let sealing = self.sealing_of(callee);
        let is_sealed = self.compare_with(Cond::Ne, sealing, 0_i32);
        self.guard(is_sealed);
    }

    /// Loads what the function's present code offers to light calls.
    pub(super) fn sealing_of(&mut self, callee: &Function) -> Value {
        let hook = std::ptr::from_ref(callee.proto().hook()) as usize;
        let place = self.address(hook + offset_of!(raw::Hook, sealing));
        let load = Op::LoadRaw(Storage::U8, self.declarations.changed_by_steps());
        self.builder.emit_value(ir::NewInst::new(load, &[place]))
    }

    /// Gives `Some` if the unit is recursive, and should be translated again with every call light.
    pub(super) fn find_sealing(&self, function: &Function) -> Option<Sealing> {
        let StepCounts { light, sealable, recursive, .. } = self.step_counts;
        // When a deep recursion is left, light calls would take an exit each, where direct ones just return.
        if recursive == 0 || function.is_deep.get() || light + sealable < self.steps.len() {
            return None;
        }
        let (code, module) = (self.builder.function(), self.builder.module());
        let allocates = instructions(code).any(|inst| match code.op(inst) {
            Op::Host(op, _) => Declarations::operation(op).may_allocate(module),
            op => matches!(op, Op::New(_) | Op::AddField(_)),
        });
        // Each poll for the collector takes every light frame through its exit. That costs little only
        // where the recursion branches, and so is shallow, or where its tables cross as parts.
        let has_records = function.returned_record().is_some()
            || function.signature().is_some_and(|it| !it.is_refused.get());
        let is_shallow = recursive > 1 || self.has_loop || has_records;
        let polls_often = self.context.is_paced && self.allocates;
        (!allocates || is_shallow && !polls_often && may_defer_objects())
            .then_some(Sealing { allocates })
    }
}

/// One exit makes the virtual objects of all its light callers, and nothing bounds how many those are. Where
/// memory may run out, the reserve could not serve that (`vm/allocate.h`).
fn may_defer_objects() -> bool {
    raw::uh_has_memory_limit() == 0
}

fn instructions(function: &ir::Function) -> impl Iterator<Item = Inst> {
    function.blocks().flat_map(|block| function.insts(block))
}

/// Declares that a sealed unit's calls of itself write only the heap classes that its other instructions
/// write, so that loads of other classes are forwarded across them.
///
/// A unit that makes objects is left as it is. Its callee could grow a table that the caller has made,
/// and whose size the passes take as known.
pub(super) fn narrow_effects(
    module: &mut Module,
    function: &mut ir::Function,
    recursive_calls: &[Inst],
) -> Result<(), Error> {
    let makes_objects = instructions(function).any(|inst| matches!(function.op(inst), Op::New(_)));
    if recursive_calls.is_empty() || makes_objects {
        return Ok(());
    }
    let others = instructions(function).filter(|inst| !recursive_calls.contains(inst));
    let mut writes: Vec<HeapClass> =
        others.flat_map(|inst| function.effects(inst, module).writes()).copied().collect();
    writes.sort();
    writes.dedup();
    let narrow = Declarations::declare_recursive_call(module, &writes)?;
    let mut editor = Editor::new(function, module);
    for &call in recursive_calls {
        let (Op::Host(_, access), args) = (editor.op(call), editor.args(call).to_vec()) else {
            unreachable!("a light call is a host operation");
        };
        editor.rewrite(call, Op::Host(narrow, access), &args);
    }
    editor.finish()
}
