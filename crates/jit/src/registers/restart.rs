//! Restartable instructions: built-ins that call functions, and have no frame for an exit to rebuild.
//!
//! Every guard in such an instruction exits to before it, and the interpreter runs it again. So it must have
//! no effect before its last guard, and its own stores are put off until then.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use unheap::ir::{Cond, Field, Value};

use super::{Bytecode, Translator};
use crate::Function;

/// The instruction to which all guards exit, while one is [restartable](Translator::restartable).
pub(super) struct Restart<L: Bytecode> {
    pub(super) function: Rc<Function<L>>,
    pub(super) pc: usize,
    pub(super) registers: Vec<Value>,
    /// The objects made since, which may be changed freely.
    fresh: FxHashSet<Value>,
}

/// A store that has been put off: a `ref`, a field and its new value.
pub(super) type Progress = (Value, Field, Value);

/// Restartable instructions.
impl<L: Bytecode> Translator<'_, L> {
    /// For an instruction that runs a built-in which calls functions, as a lazy `map` does. The built-in
    /// has no frame that an exit could rebuild. So each guard in `code`, and in all that it inlines, exits
    /// to before this instruction, and the interpreter runs it again.
    ///
    /// That is right only if nothing has had an [effect](Self::note_effect) by then. If something has, or
    /// `code` gives `None`, the whole unit is translated again, and then this gives `None` without running
    /// `code`, as it does for a generic instruction.
    ///
    /// The built-in records its own [progress](Self::store_progress) in `subject`, an `any`, or in parts of it.
    /// For an enclosing restartable instruction that is an effect, unless `subject` is [new](Self::note_new).
    /// The progress has been stored when this returns, so the rest of the instruction must have no guard.
    pub fn restartable<R>(
        &mut self,
        subject: Value,
        code: impl FnOnce(&mut Self) -> Option<R>,
    ) -> Option<R> {
        self.note_effect(Some(subject));
        let (function, pc) = (Rc::clone(&self.frame.function), self.pc());
        if self.record().is_generic() || self.refused.contains(&(Rc::as_ptr(function.source()), pc))
        {
            return None;
        }
        let (is_outermost, registers) = (self.restart.is_none(), self.frame.registers.clone());
        self.restart.get_or_insert(Restart {
            function,
            pc,
            registers,
            fresh: FxHashSet::default(),
        });
        let earlier = self.frame.progress.len();
        let result = code(self);
        if result.is_none() {
            self.note_effect(None);
        }
        self.restart.take_if(|_| is_outermost);
        // The earlier progress is that of an enclosing built-in in the same instruction, which may still restart.
        self.commit_progress(earlier);
        self.frame.progress.truncate(earlier);
        result
    }

    /// Stores a field that records how far a restartable built-in has got, such as an iterator's index. The
    /// store waits until no guard can restart the instruction: for its [jump](Self::jump), or the end of its code.
    ///
    /// # Panics
    /// Outside a restartable instruction.
    pub fn store_progress(&mut self, object: Value, field: Field, value: Value) {
        assert!(self.restart.is_some(), "only a restartable instruction has progress");
        self.frame.progress.push((object, field, value));
    }

    /// Loads a field of a `ref`. The load would miss a store that has been [put off](Self::store_progress), so
    /// this exits if there is one to the same object, as when an iterator is twice in one chain.
    pub fn load(&mut self, object: Value, field: Field) -> Value {
        let progress = self.frame.callers_progress.iter().chain(&self.frame.progress);
        let waiting = progress.filter(|it| it.1 == field).map(|it| it.0);
        Vec::from_iter(waiting).into_iter().for_each(|other| self.guard(Cond::Ne, object, other));
        self.ir.load(object, field)
    }

    /// A loop within a restartable instruction, as a lazy `filter` has. Each trip gives a result, and a `bool`
    /// that says whether it is the last. Each other trip stores its own progress before the next
    /// starts, so the instruction must be right to restart from there.
    pub fn repeat<R>(&mut self, trip: impl FnOnce(&mut Self) -> Option<(R, Value)>) -> Option<R> {
        let (again, earlier) = (self.ir.block(), self.frame.progress.len());
        self.ir.jump(again, &[]);
        self.ir.switch_to(again);
        let (result, is_last) = trip(self)?;
        self.when(is_last, false, |this| {
            this.commit_progress(earlier);
            this.ir.jump(again, &[]);
        });
        Some(result)
    }

    /// Emits the stores that have been put off, from the one at `first` on.
    pub(super) fn commit_progress(&mut self, first: usize) {
        for &(object, field, value) in &self.frame.progress[first..] {
            self.ir.store(object, field, value);
        }
    }

    /// Says that the code changes an object, or with `None` that it has any other effect. Only a host that
    /// has [restartable](Self::restartable) instructions need say so.
    pub fn note_effect(&mut self, object: Option<Value>) {
        if let Some(restart) = &self.restart
            && object.is_none_or(|object| !restart.fresh.contains(&object))
        {
            self.refused.insert((Rc::as_ptr(restart.function.source()), restart.pc));
        }
    }

    /// Says that an `any` is a new object, so that a change to it is no effect of the restartable
    /// instruction in progress. `parts` are the objects that change along with it, such as an iterator's
    /// sources. It counts as new only if they all do.
    pub fn note_new(&mut self, object: Value, parts: &[Value]) {
        if let Some(restart) = &mut self.restart {
            match parts.iter().all(|part| restart.fresh.contains(part)) {
                true => restart.fresh.insert(object),
                false => restart.fresh.remove(&object),
            };
        }
    }
}
