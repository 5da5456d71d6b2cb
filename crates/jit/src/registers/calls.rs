//! Inlining: of a call that has a frame in the interpreter, and of one that a built-in makes.

use std::mem::replace;
use std::rc::Rc;

use rustc_hash::FxHashSet;
use unheap::ir::{Cond, Field, Value};

use super::{Activation, Bytecode, Translator};
use crate::{Function, Reason};

/// How many calls of one function may be in progress in a restartable instruction.
const MOST_NESTED: usize = 3;

/// The instruction to which all guards exit, while one is [restartable](Translator::restartable).
pub(super) struct Restart<L: Bytecode> {
    pub(super) function: Rc<Function<L>>,
    pub(super) pc: usize,
    pub(super) registers: Vec<Value>,
    /// The objects made since, which may be changed freely.
    fresh: FxHashSet<Value>,
}

/// A store that waits: a `ref`, a field and its new value.
pub(super) type Progress = (Value, Field, Value);

/// Inlining.
impl<L: Bytecode> Translator<'_, L> {
    /// Inlines a call, and gives its result. `registers` are the callee's first, and the others are null.
    /// An exit in the callee has a frame for the current instruction too.
    ///
    /// It gives `None`, and no code, for a callee that has no profile, is recursive, or is over the
    /// [limits](Bytecode::INLINING_BUDGET). A [restartable](Self::restartable) instruction can make no real
    /// call, so it inlines a few levels of a recursion, and bets that no deeper one is reached.
    pub fn inline(&mut self, callee: &Rc<Function<L>>, registers: &[Value]) -> Option<Value> {
        let (size, caller) = (callee.seen_size(), Rc::clone(self.prototype()));
        let is_callee = |it: &&Rc<L::Prototype>| Rc::ptr_eq(it, callee.source());
        let nested = self.callers.iter().chain([&caller]).filter(is_callee).count();
        let fits = (1..=L::MAX_INLINED.min(self.budget)).contains(&size)
            && self.callers.len() < L::MAX_INLINING_DEPTH;
        match &self.restart {
            Some(restart) if nested >= MOST_NESTED || nested > 0 && !fits => {
                // If the bet keeps failing, the restartable instruction becomes generic, and not this call.
                let token =
                    self.compilation.add_exit(Reason::Speculation, &restart.function, restart.pc);
                let state = self.with_frame(Some(token), |builder, frame| builder.state(frame));
                self.ir.exit(state);
                self.leave_block(());
                return Some(self.null());
            }
            None if nested > 0 => return None,
            _ => fits.then_some(())?,
        }
        self.budget -= size;
        self.compilation.include(callee);
        let has_frame = self.restart.is_none();
        if has_frame {
            self.with_frame(None, |builder, frame| builder.push_frame(frame));
        }
        let outer = replace(&mut self.frame, Activation::new(&mut self.ir, callee, registers));
        self.callers.push(caller);
        self.walk(L::first_pc(callee.source()));
        self.callers.pop();
        let returns = replace(&mut self.frame, outer).returns;
        if has_frame {
            self.ir.pop_frame();
        }
        Some(if returns.is_empty() { self.null() } else { self.merge(returns, 0..1)[0] })
    }

    /// For an instruction that runs a built-in which calls functions, as a lazy `map` does. The built-in
    /// has no frame that an exit could rebuild. So each guard in `code`, and in all that it inlines, exits
    /// to before this instruction, and the interpreter runs it again.
    ///
    /// That is right only if nothing has had an [effect](Self::note_effect) by then. If something has, or
    /// `code` gives `None`, the whole unit is translated again, and then this gives `None` without running
    /// `code`. So it does for a generic instruction. The built-in's own changes are its
    /// [progress](Self::store_progress).
    pub fn restartable<R>(&mut self, code: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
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
        let result = code(self);
        if result.is_none() {
            self.note_effect(None);
        }
        self.restart.take_if(|_| is_outermost);
        self.commit_progress(0);
        self.frame.progress.clear();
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

    /// Loads a field of a `ref`. That would miss a store that [waits](Self::store_progress), so it exits if
    /// the object has one, as an iterator does that is twice in one chain.
    pub fn load(&mut self, object: Value, field: Field) -> Value {
        let waiting = self.frame.progress.iter().filter(|it| it.1 == field).map(|it| it.0);
        Vec::from_iter(waiting).into_iter().for_each(|other| self.guard(Cond::Ne, object, other));
        self.ir.load(object, field)
    }

    /// A loop within a restartable instruction, as a lazy `filter` has. Each trip gives a result, and a `bool`
    /// that says whether it is the last. Any other trip makes the stores of its own progress, so the
    /// instruction must do right if it is restarted from there.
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

    /// Makes the stores that wait, from one on.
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
    /// instruction in progress. If such a change also changes some of its `parts`, they must be as new.
    pub fn note_new(&mut self, object: Value, parts: &[Value]) {
        if let Some(restart) = &mut self.restart {
            match parts.iter().all(|part| restart.fresh.contains(part)) {
                true => restart.fresh.insert(object),
                false => restart.fresh.remove(&object),
            };
        }
    }
}
