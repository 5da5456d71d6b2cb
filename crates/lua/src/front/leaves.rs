//! Calls of [leaves](crate::leaves). They need no frame and no slot, and exit if the leaf declines.

use unheap::ir::{SlotAccess, SlotSet, TagSet, Value};

use super::Translator;
use super::activation::Top;
use super::builtins::Call;
use crate::bytecode::{Op, Pc, Register, Relation};
use crate::declarations::Operation;
use crate::leaves::{ARGUMENT_LIMIT, Gives, Leaf, PADDED_RESULTS, RESULT_LIMIT};
use crate::profile::Cases;
use crate::vm::tag;

impl Translator<'_> {
    /// Gives the leaf's first result, guarded to the tags `seen` if there are any.
    fn call_leaf(&mut self, leaf: Leaf, arguments: &[Value], seen: TagSet) -> Value {
        let operation = if leaf.writes_list() { Operation::ListLeaf } else { Operation::Leaf };
        let arguments = [&[self.integer(leaf.index() as i64)], arguments].concat();
        let result = self.host_value(operation, &arguments);
        self.require_result(result, if leaf.has_effect() { TagSet::EMPTY } else { seen })
    }

    /// Guards that a helper has not declined, and for the tags `seen` if there are any.
    pub(super) fn require_result(&mut self, result: Value, seen: TagSet) -> Value {
        let values = tag::all() - tag::CELL;
        self.require_among(result, if seen.is_empty() { values } else { seen }, values)
    }

    pub(super) fn leaf(&mut self, leaf: Leaf, call: &Call) {
        let arguments = &call.values[usize::from(!leaf.takes_callee())..];
        let first = self.call_leaf(leaf, arguments, self.site().result);
        // The caller of an inlined frame says how many results of a tail call count.
        let is_tail_call =
            matches!(self.frame.function.code()[self.frame.pc].op, Op::TailCall { .. });
        let wanted = if is_tail_call { self.frame.linkage.wanted } else { call.wanted };
        match (leaf.gives(), wanted) {
            (Gives::Nothing, _) => self.give(call, &[]),
            (Gives::One, _) => self.give(call, &[first]),
            (Gives::Several, Some(count)) if count <= PADDED_RESULTS => {
                let mut results = vec![first];
                for position in 1..count as i64 {
                    let position = self.integer(position);
                    results.push(self.host_value(Operation::LeafResult, &[position]));
                }
                self.give(call, &results[..count]);
            }
            (Gives::Several, _) => {
                let end = call.first + RESULT_LIMIT;
                let access = SlotAccess::none().with_writes(SlotSet::range(call.first..));
                let slot = self.integer(call.first as i64);
                self.host_with_slots(Operation::PushResults, &[slot], access);
                self.hints.forget_from(call.first);
                self.extent = self.extent.max(end);
                self.fall_through_with(Top::Dynamic);
            }
        }
    }

    pub(super) fn concatenate(&mut self, first: Register, count: usize) {
        let (site, slots) = (self.site(), self.frame.index(first)..self.frame.index(first + count));
        let calls = site.cases.has(Cases::LEFT_HANDLER);
        let is_mixed = calls && site.operands[0] != tag::TABLE.into();
        if site.is_generic()
            || site.cases.has(Cases::OTHER)
            || count > ARGUMENT_LIMIT
            || calls && (is_mixed || !self.can_inline_handlers())
        {
            self.step_instruction(SlotSet::range(slots.start..), Top::Known(slots.end));
            return self.fall_through();
        }
        let pieces = self.get_slots(slots);
        if calls {
            return self.concatenate_by_handler(first, [pieces[0], pieces[1]]);
        }
        let string = self.call_leaf(Leaf::CONCATENATE, &pieces, tag::strings());
        self.finish_with(first, string);
    }

    /// Ends the path with `<` or `<=` on two strings.
    pub(super) fn compare_strings(
        &mut self,
        relation: Relation,
        values: [Value; 2],
        sides: [Pc; 2],
    ) {
        let leaf = if relation == Relation::Less { Leaf::LESS } else { Leaf::LESS_OR_EQUAL };
        let result = self.call_leaf(leaf, &values, TagSet::EMPTY);
        let holds = self.is(result, tag::TRUE);
        self.branch(holds, sides, true);
    }
}
