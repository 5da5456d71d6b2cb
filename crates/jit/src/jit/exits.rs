//! What becomes of a unit whose code exits: more profiling, a new compilation, or none ever again.

use std::rc::Rc;

use unheap_cranelift::Compiler;

use super::Jit;
use crate::estimate::{EXIT_COMPILATION_NANOS, EXIT_NANOS, Quote};
use crate::function::Function;
use crate::language::{Error, Language, Reason};
use crate::policy::{FAILURES_BETWEEN_BIDS, MAX_COMPILATIONS, RECORDING_AFTER_EXIT};
use crate::tools::timed;
use crate::unit::{Exit, Unit};

impl<L: Language> Jit<L> {
    /// The unit has left through the exit with this token, and the interpreter is about to go on.
    /// Gives the exit's reason, or [`Reason::Forced`].
    ///
    /// If several calls exit together, report only the innermost.
    ///
    /// # Panics
    /// If the unit has no such exit, or is another JIT's.
    pub fn note_exit(&self, unit: &Unit<L>, token: u64) -> Reason {
        let (books, exit) = (&self.0.books, unit.exit(token));
        assert!(Rc::ptr_eq(&unit.provenance.books, books), "the unit is another JIT's");
        let reason = if books.fuse.get() <= 0 { Reason::Forced } else { exit.reason };
        books.stats.borrow_mut().exits[reason as usize] += 1;
        if reason == Reason::Forced {
            books.reset_fuse();
            return reason;
        }
        exit.count.update(|count| count.saturating_add(1));
        match (reason, unit.function(), exit.function()) {
            (Reason::Collector | Reason::Invalidated, ..) => {}
            (Reason::LoopEnd, Some(home), _) => {
                let credit = books.policy.credit_for_loop() as i32;
                let point = home.point(unit.provenance.enclosing);
                point.inspect(|point| point.countdown.update(|left| (left - credit).max(0)));
            }
            (_, Some(home), Some(blamed)) => self.note_failure(unit, exit, &home, &blamed),
            _ => {}
        }
        reason
    }

    /// Call this after [`note_exit`](Self::note_exit). If the exit has just become hot, and the unit is
    /// to stay, `compile` gets the compiler for [`Compiler::compile_exit`].
    #[inline]
    pub fn compile_exit_if_hot(
        &self,
        unit: &Unit<L>,
        token: u64,
        compile: impl FnOnce(&mut Compiler) -> Result<bool, unheap_cranelift::Error>,
    ) -> Result<bool, Error> {
        let (books, made, exit) = (&self.0.books, &unit.provenance, unit.exit(token));
        let count = exit.count.get();
        if !books.policy.compiles_exit(count)
            || books.ledger.borrow().is_short()
            || unit.is_discarded.get()
        {
            return Ok(false);
        }
        let may_be_recompiled = !matches!(exit.reason, Reason::LoopEnd | Reason::Collector)
            && count <= books.policy.failures_before_recompiling(made.compilations, made.size);
        let (Ok(mut queue), false) = (self.0.queue.try_borrow_mut(), may_be_recompiled) else {
            return Ok(false);
        };
        // A forced exit leaves the count as it is, and would otherwise compile this exit again.
        exit.count.set(count + 1);
        books.charge(EXIT_COMPILATION_NANOS);
        let compiler = queue.tools.back_end.compiler()?;
        let (outcome, time) = timed(|| compile(compiler));
        books.stats.borrow_mut().back_end_time += time;
        Ok(outcome?)
    }

    fn note_failure(
        &self,
        unit: &Unit<L>,
        exit: &Exit<L>,
        home: &Function<L>,
        blamed: &Function<L>,
    ) {
        let (books, made, failures) = (&self.0.books, &unit.provenance, exit.count.get());
        let threshold = books.policy.failures_before_recompiling(made.compilations, made.size);
        let mut demand = unit.failures.get();
        books.ledger.borrow_mut().note_demand(&mut demand, 1, home.arrival_nanos());
        unit.failures.set(demand);
        if books.policy.profiles_failure(failures, threshold) {
            // What follows the exit, in its caller too, may never have been seen.
            home.keep_recording(RECORDING_AFTER_EXIT);
            blamed.keep_recording(RECORDING_AFTER_EXIT);
        }
        // The failure that reaches the threshold has yet to be profiled, so wait for one more.
        if failures <= threshold || unit.is_discarded.get() {
            return;
        }

        let record = blamed.record(exit.pc);
        let has_widened = exit.reason == Reason::EntryType || record.has_widened_since(made.number);
        let can_improve = exit.reason != Reason::Unsupported
            && made.compilations < MAX_COMPILATIONS
            && (has_widened || !record.is_generic());
        if can_improve {
            // If the unit saves more than its exits cost, it stays until the ledger will pay for a new one.
            let quote = home.history(made.entry).quote;
            let with_exit = |it: Quote| Quote { gain: it.saving + EXIT_NANOS as f32, ..it };
            let gains = made.account.meter.get() > demand.count * EXIT_NANOS;
            let is_refused = |it| !books.accepts(with_exit(it).bid(demand));
            if gains
                && quote.is_some_and(|it| failures % FAILURES_BETWEEN_BIDS != 0 || is_refused(it))
            {
                return;
            }
            if !has_widened {
                blamed.update(exit.pc, |record, clock| record.make_generic(clock));
            }
            self.discard(unit, true);
        } else if failures > books.policy.failures_before_giving_up() {
            books.stats.borrow_mut().abandoned_entries += 1;
            self.discard(unit, false);
        }
    }
}
