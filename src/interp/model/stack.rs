//! The model's stack: which slots hold a value, and what a call does to them.
//!
//! A callee starts with its slots dead, but for those that it declares initialized. What the caller
//! left there is *hidden* rather than lost, because an exit gives it back to a caller's frame that
//! lists the slot. A callee's `kill_stack` likewise only hides. Its slots, hidden ones included, die
//! when it returns.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::heap::read_slot;
use super::{Heap, Model};
use crate::interp::fault::require;
use crate::interp::{Code, Datum, Fault};
use crate::ir::{Func, Repr, SlotSet};

/// The most slots of all the calls in progress.
const MAX_STACK: usize = 1 << 22;

/// How many calls a stack has seen start. It orders stores against calls.
type Time = u64;

#[derive(Clone, Copy, Debug)]
struct Contents {
    value: Datum,
    stored_at: Time,
}

/// The slots that hold something. An operation on the stack costs time for those alone, however
/// many slots a frame declares.
#[derive(Debug, Default)]
pub(super) struct Stack {
    visible: BTreeMap<usize, Contents>,
    /// What callers have left in their callees' slots, each with the time at which it was hidden.
    hidden: BTreeMap<usize, (Contents, Time)>,
    /// The counted objects that slots own, dead or not.
    pub(super) owned: BTreeMap<usize, Datum>,
    calls: Vec<Call>,
    now: Time,
}

/// A call in progress.
#[derive(Debug)]
struct Call {
    func: Func,
    base: usize,
    start: Time,
    /// The functions whose place it has taken by tail calls, with their bases. They end when it does.
    replaced: Vec<(Func, usize)>,
}

impl Stack {
    /// The function of the innermost call, if there is one.
    pub(super) fn callee(&self) -> Option<Func> {
        self.calls.last().map(|call| call.func)
    }

    /// The slots of `range` that are not dead, in order.
    pub(super) fn filled(&self, range: Range<usize>) -> impl Iterator<Item = usize> + '_ {
        self.visible.range(range).map(|(&slot, _)| slot)
    }

    /// The slots of `range` that were stored during the call that has `depth` others inside it.
    pub(super) fn stored_in_call(
        &self,
        depth: usize,
        range: Range<usize>,
    ) -> impl Iterator<Item = usize> + '_ {
        let start = self.start_of_call(depth);
        let hidden = self.hidden.range(range.clone()).map(|(slot, hidden)| (slot, &hidden.0));
        let all = self.visible.range(range).chain(hidden);
        all.filter(move |(_, contents)| contents.stored_at >= start).map(|(&slot, _)| slot)
    }

    /// What was hidden in `range` by the call that has `depth` others inside it, or by one of those.
    pub(super) fn hidden_by_call(
        &self,
        depth: usize,
        range: Range<usize>,
    ) -> impl Iterator<Item = (usize, Datum)> + '_ {
        let start = self.start_of_call(depth);
        let hidden = self.hidden.range(range).filter(move |(_, hidden)| hidden.1 >= start);
        hidden.map(|(&slot, hidden)| (slot, hidden.0.value))
    }

    pub(super) fn forget_hidden(&mut self, range: Range<usize>) {
        self.hidden.extract_if(range, |_, _| true).for_each(drop);
    }

    /// Makes the innermost call take the place of the one before it.
    pub(super) fn replace_caller(&mut self) {
        let (Some(callee), Some(caller)) = (self.calls.pop(), self.calls.last_mut()) else {
            return;
        };
        // Bases never fall along a chain of tail calls, so a repeat is among the last entries.
        let mut recent = caller.replaced.iter().rev().take_while(|it| it.1 == caller.base);
        if !recent.any(|it| it.0 == caller.func) {
            caller.replaced.push((caller.func, caller.base));
        }
        (caller.func, caller.base) = (callee.func, callee.base);
    }

    /// The base that the call with `depth` others inside it was made with, before any tail call.
    pub(super) fn base_of_call(&self, depth: usize) -> usize {
        let call = &self.calls[self.calls.len() - 1 - depth];
        call.replaced.first().map_or(call.base, |first| first.1)
    }

    fn start_of_call(&self, depth: usize) -> Time {
        self.calls[self.calls.len() - 1 - depth].start
    }
}

impl<H: Heap> Model<'_, H> {
    /// The stack of the running code. A closure that a host operation calls has one of its own.
    pub(super) fn stack(&self) -> &Stack {
        self.closure_stacks.last().unwrap_or(&self.stack)
    }

    pub(super) fn stack_mut(&mut self) -> &mut Stack {
        self.closure_stacks.last_mut().unwrap_or(&mut self.stack)
    }

    /// What a slot holds, unless it is dead. See [`Heap::peek_slot`] for `format`.
    pub(super) fn peek_slot(&mut self, slot: usize, format: Option<Repr>) -> Option<Datum> {
        match self.closure_stacks.last() {
            Some(stack) => stack.visible.get(&slot).map(|contents| contents.value),
            // A back end's code stores to its heap's slots without telling the model.
            None => self.heap.peek_slot(slot, format),
        }
    }

    pub(super) fn load_slot(&mut self, slot: usize, format: Repr) -> Result<Datum, Fault> {
        match self.closure_stacks.is_empty() {
            true => self.heap.get_stack(slot, format),
            false => read_slot(slot, self.peek_slot(slot, None), format),
        }
    }

    pub(super) fn store_slot(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        self.count_slot_store(slot, value)?;
        let (leads, stack) = (self.role.leads, self.stack_mut());
        let stored = Contents { value, stored_at: stack.now };
        let contents = stack.visible.entry(slot).or_insert(stored);
        // A pass may store a value back into the slot that it came from, and that changes nothing.
        if leads || contents.value != value {
            *contents = stored;
        }
        stack.hidden.remove(&slot);
        if self.closure_stacks.is_empty() { self.heap.put_stack(slot, value) } else { Ok(()) }
    }

    pub(super) fn kill_slot(&mut self, slot: usize) {
        let contents = self.take_slot(slot);
        let stack = self.stack_mut();
        if let Some(contents) = contents.filter(|_| !stack.calls.is_empty()) {
            stack.hidden.insert(slot, (contents, stack.now));
        }
    }

    fn take_slot(&mut self, slot: usize) -> Option<Contents> {
        if self.closure_stacks.is_empty() {
            self.heap.kill_stack(slot);
        }
        self.stack_mut().visible.remove(&slot)
    }

    /// The slots from `base` up that hold a value, except the `spared` ones.
    fn filled_in_frame(&self, base: usize, spared: [&SlotSet; 2]) -> Vec<usize> {
        let frame = SlotSet::all().without(spared[0]).without(spared[1]);
        let absolute = frame.ranges().map(|it| it.start + base..it.end.saturating_add(base));
        absolute.flat_map(|range| self.stack().filled(range)).collect()
    }

    pub(super) fn enter_call(
        &mut self,
        func: Func,
        base: usize,
    ) -> Result<Option<Arc<Code>>, Fault> {
        let Some(body) = self.module.body(func) else { return Ok(None) };
        let slots = body.slots();
        let end = base + slots.count();
        require!(end <= MAX_STACK, Limit, "the calls in progress have more than {MAX_STACK} slots");
        self.slot_bound = self.slot_bound.max(end);
        let stack = self.stack_mut();
        stack.now += 1;
        stack.calls.push(Call { func, base, start: stack.now, replaced: Vec::new() });
        for slot in self.filled_in_frame(base, [slots.initialized(), slots.aliased()]) {
            self.kill_slot(slot);
        }
        for slot in slots.initialized().below(slots.count()) {
            let found = self.peek_slot(base + slot.index(), None);
            let fits = found
                .is_some_and(|found| slots.format().is_none_or(|format| format == found.repr()));
            require!(
                fits,
                Undefined,
                "`{}` is called without its {slot} initialized as it declares",
                body.name()
            );
            self.charge(1)?;
        }
        Ok(Some(self.codes.get(self.module, func, body, self.role)))
    }

    pub(super) fn leave_call(&mut self) {
        let Some(call) = self.stack_mut().calls.pop() else { return };
        for (func, base) in call.replaced.into_iter().chain([(call.func, call.base)]) {
            let Some(slots) = self.module.body(func).map(|body| body.slots()) else { continue };
            for slot in self.filled_in_frame(base, [slots.live_out(), slots.aliased()]) {
                self.take_slot(slot);
            }
            self.stack_mut().forget_hidden(base..usize::MAX);
        }
    }
}
