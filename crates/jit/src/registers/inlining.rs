//! Inlining: of a call that has a frame in the interpreter, and of one that a built-in makes.

use std::mem::replace;
use std::rc::Rc;

use unheap::ir::Value;

use super::{Activation, Bytecode, Translator};
use crate::{Function, Reason};

/// How many levels of a recursion a restartable instruction inlines.
const MAX_RECURSION: usize = 3;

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
            Some(restart) if nested >= MAX_RECURSION || nested > 0 && !fits => {
                // The exit blames the restartable instruction, so that this is what becomes generic.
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
        let mut inner = Activation::new(&mut self.ir, callee, registers);
        inner.callers_progress = [&self.frame.callers_progress[..], &self.frame.progress].concat();
        let outer = replace(&mut self.frame, inner);
        self.callers.push(caller);
        self.walk(L::first_pc(callee.source()));
        self.callers.pop();
        let returns = replace(&mut self.frame, outer).returns;
        if has_frame {
            self.ir.pop_frame();
        }
        Some(if returns.is_empty() { self.null() } else { self.merge(returns, 0..1)[0] })
    }
}
