//! Calls of the running closure itself.
//!
//! A small recursive function is inlined into itself a few levels deep, so that only one level in
//! several makes calls. A tail call of itself is inlined once, since its frame has another status,
//! and in that copy it is a jump back to the start.
//!
//! About half the calls of a recursion that branches end at its first test. Where that tests only
//! arguments, the innermost level makes it before a call, and inlines that side, the *base case*.

use std::ops::Range;
use std::rc::Rc;

use unheap::ir::{Cond, Value};

use super::Translator;
use super::activation::Linkage;
use crate::bytecode::{Op, Operand, Pc, Relation};
use crate::language::Function;
use crate::policy;
use crate::vm::{raw, tag};

/// Whether the instruction is a call that has had no callee but the closure that made it.
pub(super) fn calls_itself(function: &Function, pc: Pc) -> bool {
    matches!(function.code()[pc].op, Op::Call { .. } | Op::TailCall { .. })
        && function.count(pc) > 0
        && {
            let site = function.record(pc);
            !site.calls_others && !site.is_generic() && site.operands[0] == tag::LUA_FUNCTION.into()
        }
}

/// How many of a function's calls of itself are ordinary ones, and how many are tail calls.
fn count_sites(function: &Function) -> (usize, usize) {
    let sites = (0..function.code().len()).filter(|&pc| calls_itself(function, pc));
    let is_tail = |pc: Pc| matches!(function.code()[pc].op, Op::TailCall { .. });
    sites.fold((0, 0), |(calls, tails), pc| match is_tail(pc) {
        true => (calls, tails + 1),
        false => (calls + 1, tails),
    })
}

pub(super) fn is_recursive(function: &Function) -> bool {
    count_sites(function).0 > 0
}

/// Whether a frame of the function with this status may go back to its start.
pub(super) fn may_repeat(function: &Function, status: u16) -> bool {
    status & raw::CIST_TAIL != 0 && !function.proto().is_vararg() && count_sites(function).1 > 0
}

/// How many instructions have been seen to run from `first` on, unless one of them calls the function.
fn size_without_recursion(function: &Function, first: Pc) -> Option<usize> {
    let (mut reached, mut waiting) = (vec![false; function.code().len()], vec![first]);
    while let Some(pc) = waiting.pop() {
        if function.count(pc) > 0 && !std::mem::replace(&mut reached[pc], true) {
            if calls_itself(function, pc) {
                return None;
            }
            waiting.extend(function.code()[pc].successors());
        }
    }
    Some(reached.iter().filter(|&&it| it).count())
}

/// A function's first test, one side of which ends the recursion.
struct BaseCase {
    test: Pc,
    /// The outcome that leads to it.
    truth: bool,
    other_side: Pc,
}

fn base_case(function: &Function) -> Option<BaseCase> {
    let code = function.code();
    let straight = |&pc: &Pc| {
        let goes_on = code[pc].successors().eq([code[pc].next]) && !calls_itself(function, pc);
        goes_on.then_some(code[pc].next)
    };
    let test = std::iter::successors(Some(0), straight).last()?;
    let (Op::Compare { targets, .. } | Op::Test { targets, .. }) = code[test].op else {
        return None;
    };
    let sizes = [targets.if_true, targets.if_false].map(|pc| size_without_recursion(function, pc));
    let (truth, other_side, size) = match sizes {
        [Some(size @ 1..), None] => (true, targets.if_false, size),
        [None, Some(size @ 1..)] => (false, targets.if_true, size),
        _ => return None,
    };
    (test + size <= policy::BASE_CASE_SIZE).then_some(BaseCase { test, truth, other_side })
}

impl Translator<'_> {
    fn is_in_own_unit(&self) -> bool {
        self.entry_function == Some(self.frame.function.id())
    }

    /// Inlines the base case of a call that is not inlined whole. Translation goes on in the block for the other cases.
    pub(super) fn inline_base_case(&mut self, call: Range<usize>, linkage: &Linkage) {
        let function = Rc::clone(&self.frame.function);
        let may_inline = self.is_in_own_unit()
            && calls_itself(&function, self.frame.pc)
            && self.inlining.len() < policy::DEPTH_LIMIT
            && policy::repeats_in_place(policy::BASE_CASE_SIZE, self.body_size());
        let Some(base) = may_inline.then(|| base_case(&function)).flatten() else { return };
        let Some(outcome) = self.test_arguments(base.test, call.start + 1..call.end) else {
            return;
        };
        let callee = self.get_slot(call.start);
        let closure = self.require_itself(callee);
        let mut recursive = self.fork(outcome);
        if !base.truth {
            let inlined = std::mem::replace(&mut recursive, self.builder.current_block());
            self.builder.switch_to(inlined);
        }
        let arguments = self.hints.objects();
        let linkage = Linkage { left_out: Some(base.other_side), ..linkage.clone() };
        for (block, top) in self.inline(&function, closure, call.len() - 1, linkage) {
            self.builder.switch_to(block);
            self.fall_through_with(top);
        }
        self.hints.restore(arguments);
        self.builder.switch_to(recursive);
    }

    /// The outcome that the function's test at `pc` will have for the arguments in these slots.
    fn test_arguments(&mut self, pc: Pc, arguments: Range<usize>) -> Option<Value> {
        let function = Rc::clone(&self.frame.function);
        let (site, parameters) = (function.record(pc), function.proto().parameter_count());
        let read = |this: &mut Self, operand| match operand {
            Operand::Register(register) => {
                let is_argument = register < parameters.min(arguments.len())
                    && !function.flow().is_assigned(register);
                is_argument.then(|| this.get_slot(arguments.start + register))
            }
            Operand::Constant(value) => Some(this.constant(value)),
            Operand::Upvalue(_) => None,
        };
        match function.code()[pc].op {
            Op::Test { source, .. } => {
                let value = read(self, Operand::Register(source))?;
                Some(self.is(value, tag::all() - tag::falsy()))
            }
            Op::Compare { left, right: Operand::Constant(nil), .. } if nil.is_nil() => {
                let value = read(self, left)?;
                Some(self.is(value, tag::NIL))
            }
            Op::Compare { relation, left, right, .. }
                if site.operands[..2] == [tag::INTEGER.into(); 2] =>
            {
                let operands = [read(self, left)?, read(self, right)?];
                let [left, right] = operands.map(|value| self.unbox(value, tag::INTEGER));
                let cond = match relation {
                    Relation::Equal => Cond::Eq,
                    Relation::Less => Cond::Lt,
                    Relation::LessOrEqual => Cond::Le,
                };
                Some(self.builder.compare(cond, left, right))
            }
            _ => None,
        }
    }

    /// Whether the instruction, which [`calls_itself`], is to be inlined or to be a jump.
    pub(super) fn should_unroll(&self) -> bool {
        let (frame, function) = (&self.frame, &self.frame.function);
        let is_tail_call = matches!(function.code()[frame.pc].op, Op::TailCall { .. });
        if is_tail_call && frame.may_repeat {
            return true;
        }
        if function.proto().is_vararg() || self.inlining.len() >= policy::DEPTH_LIMIT {
            return false;
        }
        let (calls, tails) = count_sites(function);
        if is_tail_call {
            return policy::repeats_in_place(function.seen_size() * tails, self.body_size());
        }
        // Only the function's own unit unrolls it. Any other would soon call that unit anyway.
        let (size, calls) = (function.seen_size() * (1 + tails), calls * (1 + tails));
        self.is_in_own_unit()
            && !self.is_side_entry
            && frame.level < policy::recursion_depth(size, calls, self.body_size())
    }

    /// Guards that `callee` is the running closure, and gives that.
    pub(super) fn require_itself(&mut self, callee: Value) -> Value {
        let own = self.frame.closure.expect("set on entry");
        let callee = self.unbox(callee, tag::LUA_FUNCTION);
        let is_same = self.builder.compare(Cond::Eq, callee, own);
        self.guard(is_same);
        own
    }

    /// Goes back to the frame's start, with the `count` arguments that are in its first registers.
    pub(super) fn repeat_frame(&mut self, count: usize) {
        let missing = self.frame.function.proto().parameter_count().saturating_sub(count);
        self.put_slots(self.frame.index(count), &[], Some(missing));
        self.go_to(0);
    }
}
