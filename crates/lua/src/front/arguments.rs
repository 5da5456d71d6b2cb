//! A new table that is an argument of a light call travels as its parts, and the callee builds it again.
//!
//! The parts are the table's elements, the values of its keys, and its metatable. They lie in the slots after
//! the parameters. A function's [`Signature`] says which parameters come that way. Its unit then has the
//! body twice: for such calls, and for all others.
//!
//! Where the caller has no more use for the table, the callee's copy simply is that table. Where it has,
//! the table is *lent*, and each side has a virtual copy:
//!
//! - The callee returns only if its copy is as it came, and nothing refers to it. Otherwise it exits.
//! - Each exit of the callee hands its copy over to the exit of the caller, which uses it for its own
//!   (`exit.rs`).
//!
//! Whether a table is virtual, and who holds it, is known only after the passes. So both sides emit
//! operations that the lowering replaces by constant answers, and guard on those. Such a guard fails only
//! once, because its exit has a [`Lesson`] that makes the next translation avoid it.

use std::ops::Range;
use std::rc::Rc;

use unheap::ir::{BinaryOp, Cond, FrameData, Operand, Resume, Slot, SlotSet, State, Value};
use unheap_jit::{Entry, Reason};

use super::Translator;
use super::activation::{Activation, Callers};
use super::hints::Hints;
use super::spans::Span;
use crate::declarations::Operation;
use crate::language::Function;
use crate::profile::Cases;
use crate::record::{Parameter, Signature};
use crate::unit::Lesson;
use crate::vm::raw;

/// The most parameters of one function that come as parts.
const PARAMETER_LIMIT: usize = 4;
/// A call site does not choose its callee's signature if it runs less than once in this many calls of its function.
const RARE_CALL: u32 = 16;

/// A table that the unit has built from the parts of an argument.
#[derive(Clone)]
pub(super) struct Received {
    parameter: Rc<Parameter>,
    table: Value,
    parts: Vec<Value>,
}

/// The arguments of a light call, ready in their slots.
pub(super) struct Passing {
    /// The slots that the callee reads.
    pub(super) reads: SlotSet,
    /// If tables go as parts: a bit for each that is lent. It replaces the number of arguments; see `uh_Run`.
    pub(super) lendings: Option<Value>,
    /// The tables that go as parts, each with the slot that it would be in.
    pub(super) tables: Vec<(usize, Value)>,
}

impl Translator<'_> {
    /// The function's signature, unless it has been refused or its keys may have been freed. The unit then
    /// depends on those keys.
    pub(super) fn usable_signature(&mut self, function: &Function) -> Option<Rc<Signature>> {
        let signature = function.signature().filter(|it| !it.is_refused.get())?;
        let is_usable = signature.parameters.iter().all(|it| self.keep_keys(&it.record));
        is_usable.then(|| Rc::clone(signature))
    }

    /// The callee's signature, if the call in these slots seems to suit it. The first call that passes
    /// new tables gives the callee its signature.
    pub(super) fn signature_for(
        &mut self,
        callee: &Function,
        call: Range<usize>,
    ) -> Option<Rc<Signature>> {
        if self.site().cases.has(Cases::WHOLE_ARGUMENTS)
            || call.len() - 1 > callee.proto().parameter_count()
        {
            return None;
        }
        let guess = |(register, slot)| {
            let is_new = self.histories.is_since_last_step(self.hints.of_slot(slot));
            let record = Rc::new(self.guess_record(slot).filter(|_| is_new)?);
            Some(Rc::new(Parameter { register, record, is_changed: false.into() }))
        };
        let guessed: Vec<_> = call.clone().skip(1).enumerate().filter_map(guess).collect();
        let entries = self.frame.function.count(self.frame.function.start(Entry::Call));
        if !guessed.is_empty() && self.site().count() >= entries / RARE_CALL {
            let parameters = guessed.iter().take(PARAMETER_LIMIT).cloned().collect();
            callee.adopt_signature(Signature { parameters, is_refused: false.into() });
        }
        let suits = |wanted: &Rc<Parameter>| {
            let is_held = self.hints.is_also_below(call.start + 1 + wanted.register, call.start);
            let is_same = |it: &Rc<Parameter>| {
                it.register == wanted.register && it.record.has_shape_of(&wanted.record)
            };
            guessed.iter().any(is_same) && !(is_held && wanted.is_changed.get())
        };
        let all_suit = callee.signature()?.parameters.iter().all(suits);
        all_suit.then(|| self.usable_signature(callee)).flatten()
    }

    /// A state that resumes before the instruction, and has the unit compiled again with the lesson.
    fn lesson_state(&mut self, lesson: Lesson) -> State {
        let state = self.exit_state(Reason::Speculation, self.frame.pc, self.frame.pc);
        self.exits.last_mut().expect("it has just been added").lesson = Some(lesson);
        state
    }

    /// Puts the parts of the tables that the signature names in their slots.
    pub(super) fn pass_parts(
        &mut self,
        callee: &Function,
        signature: &Signature,
        call: Range<usize>,
    ) -> Passing {
        let state = self.lesson_state(Lesson::PassWhole);
        if self.entry_function != Some(callee.id()) {
            let sealing = self.sealing_of(callee);
            let takes_parts = self.compare_with(Cond::Eq, sealing, i32::from(raw::TAKES_PARTS));
            self.builder.guard(takes_parts, state);
            if !self.receivers.contains(&callee.id()) {
                self.receivers.push(callee.id());
            }
        }
        let (mut tables, mut parts) = (Vec::new(), Vec::new());
        for Parameter { register, record, .. } in signature.parameters.iter().map(Rc::as_ref) {
            let slot = call.start + 1 + register;
            let (value, expect) = (self.get_slot(slot), |this: &mut Self, holds| {
                _ = this.builder.guard(holds, state)
            });
            let (table, own) = self.take_apart(record, value, expect);
            tables.push((slot, table));
            parts.extend(own);
        }
        let first = call.start + 1 + callee.proto().parameter_count();
        self.put_slots(call.end, &[], Some(first - call.end));
        self.put_slots(first, &parts, None);
        let mut reads = SlotSet::new();
        (call.start..first + parts.len())
            .filter(|&slot| tables.iter().all(|table| table.0 != slot))
            .for_each(|slot| reads.insert(Slot::from_index(slot)));

        let (live, mut lendings) = (self.frame.live_below(call.start), self.integer(i64::MIN));
        for (position, parameter) in signature.parameters.iter().enumerate() {
            let mut values: Vec<Value> = tables.iter().map(|table| table.1).collect();
            values.swap(0, position);
            let frame = self.add_frame(0, Resume::after(None, None), &live, &values);
            let is_record = self.test_record(&parameter.record, frame, &reads);
            self.builder.guard(is_record, state);
            let is_held = self.ask_lowering(Operation::IsHeld, &[], frame, &reads);
            if parameter.is_changed.get() {
                self.builder.guard_not(is_held, state);
            }
            let [bit, none] = [1 << position, 0].map(|it| self.integer(it));
            let bit = self.builder.select(is_held, bit, none);
            lendings = self.builder.binary(BinaryOp::Or, lendings, bit);
        }
        tables.iter().for_each(|table| _ = self.builder.kill_stack(Slot::from_index(table.0)));
        Passing { reads, lendings: Some(lendings), tables }
    }

    /// Translates the body for the calls that pass parts, and switches to the block for all other calls.
    pub(super) fn translate_for_parts(&mut self, signature: &Signature) {
        let function = Rc::clone(&self.frame.function);
        let arguments = self.host_value(Operation::Arguments, &[]);
        let has_parts = self.compare_with(Cond::Lt, arguments, 0_i64);
        let whole = self.fork(has_parts);
        self.builder.set_frequency(self.builder.current_block(), 1.0);
        self.builder.set_frequency(whole, 1.0);

        let mut next = self.frame.index(function.proto().parameter_count());
        for parameter in &signature.parameters {
            let parts = self.get_slots(next..next + parameter.record.part_count());
            next += parts.len();
            let (table, boxed) = self.put_together(&parameter.record, &parts);
            self.put_slot(self.frame.index(parameter.register), boxed);
            self.received.push(Received { parameter: Rc::clone(parameter), table, parts });
        }
        self.extent = self.extent.max(next);
        let tables: Vec<Operand> = self.received.iter().map(|it| it.table.into()).collect();
        let handover = FrameData::new(0).with_resume(Resume::Handover).with_values(&tables);
        let state = Some(self.builder.edit(|editor| editor.add_frame(handover)));
        self.frame.linkage.callers = Rc::new(Callers { state, ..Callers::default() });
        self.enter(Entry::Call);
        self.walk(function.start(Entry::Call));

        self.body_start = self.origins.len();
        self.is_side_entry = self.step_counts.whole == 0;
        self.received.clear();
        self.copy_sizes.clear();
        (self.frame, self.hints) =
            (Activation::outermost(&function, Entry::Call), Hints::default());
        self.builder.switch_to(whole);
    }

    /// Before the outermost frame returns these results: exits if the caller's copy of a lent table could
    /// be told from this one.
    pub(super) fn require_lent_intact(&mut self, results: Span) {
        for (position, received) in self.received.clone().into_iter().enumerate() {
            let Received { parameter, table, parts } = received;
            let (arguments, frequency) =
                (self.host_value(Operation::Arguments, &[]), self.frequency());
            let bit = self.with_constant(BinaryOp::And, arguments, 1 << position);
            let is_lent = self.compare_with(Cond::Ne, bit, 0_i64);
            let (given, join) = (self.fork(is_lent), self.builder.block());
            let state = self.lesson_state(Lesson::IsChanged(Rc::clone(&parameter)));

            let (values, live, no_slots) = ([table.into()], results.slots(), SlotSet::new());
            let frame = FrameData::new(0).with_resume(Resume::after(None, None));
            let frame = frame.with_values(&values).with_live(&live);
            let frame = self.builder.edit(|editor| editor.add_frame(frame));
            let is_record = self.test_record(&parameter.record, frame, &no_slots);
            self.builder.guard(is_record, state);
            let is_returned = self.ask_lowering(Operation::IsHeld, &[], frame, &no_slots);
            self.builder.guard_not(is_returned, state);
            for (now, before) in self.parts_of(&parameter.record, table).into_iter().zip(parts) {
                let is_same = self.builder.compare(Cond::Eq, now, before);
                self.builder.guard(is_same, state);
            }
            self.builder.jump(join, &[]);
            self.builder.switch_to(given);
            self.builder.jump(join, &[]);
            self.builder.set_frequency(join, frequency);
            self.builder.switch_to(join);
        }
    }
}
