//! Whether a Lua function is inlined, and the translation of one that is.

use std::mem::replace;
use std::ops::Range;
use std::rc::Rc;

use unheap::ir::{Block, Value};
use unheap_jit::Entry;

use super::activation::{Activation, Linkage, Top, entry_frequency};
use super::{Translator, recursion};
use crate::language::Function;
use crate::policy::{self, Candidate};

/// The paths out of a call, each with where its results end.
pub(super) type Returns = Vec<(Block, Top)>;

impl Translator<'_> {
    /// The bytecodes translated so far in the current body. A unit that takes parts has two bodies.
    pub(super) fn body_size(&self) -> usize {
        self.origins.len() - self.body_start
    }

    /// `call` has the slots of the function and its arguments. It is empty for a metamethod.
    pub(super) fn should_inline(&self, callee: &Function, mut call: Range<usize>) -> bool {
        let (frame, proto) = (&self.frame, callee.proto());
        let is_specialized = self.has_known_operands(call.clone());
        let has_fresh_objects =
            self.hints.any_below(if call.is_empty() { frame.end() } else { call.end });
        // A function such as `each` that gets a new closure may appear inside itself without being recursive.
        let has_closure =
            call.any(|slot| self.hints.of_slot(slot).is_some_and(|hint| hint.proto().is_some()));
        let nesting = self.inlining.iter().filter(|&&id| id == callee.id()).count();
        let max_nesting = match is_specialized && !recursion::is_recursive(callee) {
            true => policy::MAX_NESTED_COPIES,
            false => usize::from(has_closure && callee.id() != frame.function.id()),
        };
        if self.context.thread.is_dead(proto)
            || callee.count(callee.start(Entry::Call)) == 0
            || nesting > max_nesting
            || callee.versions.are_in_use()
            || self.inlining.len() >= policy::DEPTH_LIMIT
            || self.budgeted_bytes > policy::INLINED_ALLOCATION_LIMIT
        {
            return false;
        }
        let copy_size = self.copy_sizes.get(&callee.id()).copied().or(callee.unit_size.get());
        let candidate = Candidate {
            size: callee.seen_size(),
            copy_size: copy_size.filter(|_| !is_specialized),
            frequency: self.frequency() / entry_frequency(self.context.compilation.entry()),
            has_temporaries: has_fresh_objects || callee.is_constructor(),
            is_in_recursion: self.is_recursive,
            is_vararg: proto.is_vararg(),
        };
        candidate.is_worth_inlining(self.body_size())
    }

    /// Translates a call whose function and `count` arguments are in place.
    pub(super) fn inline(
        &mut self,
        callee: &Rc<Function>,
        closure: Value,
        count: usize,
        linkage: Linkage,
    ) -> Returns {
        let (proto, origin) = (callee.proto(), linkage.origin);
        let (start, parameters) = (callee.start(Entry::Call), proto.parameter_count());
        let mut frame = Activation::new(callee, linkage, start, self.frequency());
        frame.closure = Some(closure);
        if frame.closure == self.frame.closure {
            frame.level = self.frame.level + usize::from(origin != self.frame.linkage.origin);
        }
        frame.hint = self.hints.of_slot(origin).filter(|hint| hint.proto() == Some(proto));
        frame.path = self.hints.path_in(origin);
        self.put_slots(origin + 1 + count, &[], Some(parameters.saturating_sub(count)));
        let moved = if proto.is_vararg() { self.enter_varargs(&mut frame, count) } else { 0 };
        let (extent, size) = (replace(&mut self.extent, frame.end()), self.origins.len());
        self.include(callee.id());

        self.inlining.push(callee.id());
        let caller = replace(&mut self.frame, frame);
        self.walk(start);
        self.inlining.pop();
        self.extent = extent.max(moved + self.extent);
        self.copy_sizes.insert(callee.id(), self.origins.len() - size);
        replace(&mut self.frame, caller).returns
    }
}
