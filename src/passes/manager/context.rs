//! What a pass is given besides the function: analyses, scratch memory, its budget and a place for
//! remarks.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex};

use bumpalo::Bump;

use super::additions::Additions;
use super::another_round::{Obstacle, Rounds};
use super::cache::Cache;
use super::host_fold::HostFold;
use super::options::{Cancellation, Options};
use super::remark::Remark;
use super::role::Chores;
use crate::analysis::Summaries;
use crate::ir::{Assumption, Editor, Error, Func, Function, Inst, Place, Value};

/// A function smaller than this gets the budget of one this size.
const SMALLEST_BUDGETED: usize = 100;

/// On a function of fewer instructions, any phase ends soon enough without being interrupted.
const SMALLEST_INTERRUPTED: usize = 4096;

/// Whether a function is so large that scratch memory should be freed between phases, and not kept
/// for reuse.
pub(super) fn is_large(function: &Function) -> bool {
    function.inst_bound() > 1 << 17
}

/// The services of the [`Optimizer`](super::Optimizer) to the pass that it runs.
#[derive(Default)]
pub struct Context {
    pub(super) options: Options,
    pub(super) cache: Cache,
    pub(super) summaries: Arc<Summaries>,
    scratch: Vec<(TypeId, Box<dyn Any + Send + Sync>)>,
    /// The lock is never taken; it only makes the arena `Sync`.
    arena: Mutex<Bump>,
    pub(super) replacements: Vec<Option<Value>>,
    pub(super) assumptions: Vec<Assumption>,
    /// Present while the functions of a whole module are optimized.
    pub(in crate::passes) module_growth: Option<ModuleGrowth>,
    /// Present while a whole module is optimized, if passes may add functions to it.
    pub(super) additions: Option<Additions>,
    pub(super) rounds: Rounds,
    // This field and those below describe the running pass.
    pub(super) handled_later: Chores,
    pub(super) outstanding: Chores,
    pub(super) left_undone: Chores,
    pub(super) budget: u64,
    pub(super) work: u64,
    pub(super) decisions: u64,
    pub(super) remarks: Vec<Remark>,
    pub(super) plan: Option<String>,
    pub(super) failure: Option<Error>,
}

/// The size of the functions of a module so far, and what inlining has added to them, in instructions.
#[derive(Clone, Copy, Default)]
pub(in crate::passes) struct ModuleGrowth {
    pub(in crate::passes) size: usize,
    pub(in crate::passes) added: usize,
}

impl Context {
    /// Gives the next pass its budget.
    pub(super) fn start(&mut self, function: &Function) {
        let insts = function.inst_count().max(SMALLEST_BUDGETED) as u64;
        self.left_undone = Chores::NONE;
        (self.budget, self.work, self.decisions) =
            (self.options.work_per_inst.saturating_mul(insts), 0, 0);
    }

    /// Marks a point at which the scratch memory used so far is idle. On a large function it is
    /// freed, so that the peak is that of one phase and not the sum of all.
    pub(in crate::passes) fn end_phase(&mut self, function: &Function) {
        if is_large(function) {
            self.scratch.clear();
            self.cache.drop_stale(function);
            self.arena = Mutex::default();
        }
    }

    /// Counts steps of work, each about a visit to one instruction, and says whether the pass may go
    /// on. Once it says no, past the budget or on cancellation, the pass should wind up.
    #[inline]
    #[must_use]
    pub fn work(&mut self, steps: usize) -> bool {
        self.work += steps as u64;
        self.work <= self.budget && !self.options.is_cancelled()
    }

    /// The steps that the pass may still take, for comparing with an estimate before work starts.
    pub(crate) fn work_left(&self) -> usize {
        usize::try_from(self.budget.saturating_sub(self.work)).unwrap_or(usize::MAX)
    }

    /// The steps that the pass may take for each instruction.
    pub(in crate::passes) fn budget_per_inst(&self) -> usize {
        usize::try_from(self.options.work_per_inst).unwrap_or(usize::MAX)
    }

    /// Whether a later pass of the pipeline does any of these chores.
    pub(crate) fn is_handled_later(&self, chores: Chores) -> bool {
        self.handled_later.overlaps(chores)
    }

    /// Whether any of these chores has not been done in this run, or has been created since.
    pub(in crate::passes) fn is_outstanding(&self, chores: Chores) -> bool {
        self.outstanding.overlaps(chores)
    }

    /// Says that some of these chores remain, so that a later pass that does them is not skipped.
    pub(in crate::passes) fn leave_undone(&mut self, chores: Chores) {
        self.left_undone |= chores;
    }

    /// Whether the pass has run before in this pipeline, and [`AnotherRound`](super::AnotherRound) has sent it back.
    pub(crate) fn is_later_round(&self) -> bool {
        self.rounds.finished > 0
    }

    /// Whether `unroll` has reached its limit on growth in this run.
    pub(in crate::passes) fn has_unrolled_enough(&mut self) -> &mut bool {
        &mut self.rounds.has_unrolled_enough
    }

    /// The callees that an earlier round has inlined up to a limit.
    pub(in crate::passes) fn inlined_enough(&mut self) -> &mut Vec<Func> {
        &mut self.rounds.inlined_enough
    }

    /// Notes something whose removal would make another round worthwhile.
    #[inline]
    pub(in crate::passes) fn note_obstacle(&mut self, obstacle: Obstacle) {
        self.rounds.obstacles.push(obstacle);
    }

    /// Drops each [`Obstacle::Use`] whose instruction the phase itself has replaced, since
    /// `another_round` would take that for progress. Only the obstacles from `first` on are
    /// examined: earlier ones may belong to another function.
    fn forget_rewritten_uses(&mut self, first: usize, function: &Function) {
        let is_rewritten = |it: &mut Obstacle| matches!(*it, Obstacle::Use(inst, _) if function.block_of(inst).is_none());
        self.rounds.obstacles.extract_if(first.., is_rewritten).for_each(drop);
    }

    pub(in crate::passes) fn host_fold(&self) -> Option<&(dyn HostFold + 'static)> {
        self.options.host_fold.as_deref()
    }

    /// Runs a phase during which the function is not valid, so that it cannot simply stop.
    ///
    /// If the run can be cancelled and the function is large, a copy is kept. The phase may then
    /// return `None` once its [`Interrupt`] is due, and the function goes back to the copy.
    pub(in crate::passes) fn revocably<R>(
        &mut self,
        editor: &mut Editor<'_>,
        phase: impl FnOnce(&mut Editor<'_>, &mut Self, &Interrupt) -> Option<R>,
    ) -> Option<R> {
        self.tentatively(editor, false, phase)
    }

    /// Like [`revocably`](Self::revocably). If `may_fail`, a copy is always kept, and the phase may
    /// return `None` for any reason.
    pub(in crate::passes) fn tentatively<R>(
        &mut self,
        editor: &mut Editor<'_>,
        may_fail: bool,
        phase: impl FnOnce(&mut Editor<'_>, &mut Self, &Interrupt) -> Option<R>,
    ) -> Option<R> {
        let is_long = editor.inst_count() >= SMALLEST_INTERRUPTED;
        let interrupt = Interrupt(self.options.cancellation.clone().filter(|_| is_long));
        let checkpoint =
            (may_fail || interrupt.0.is_some()).then(|| (editor.checkpoint(), self.remarks.len()));
        let obstacles = self.rounds.obstacles.len();
        let result = phase(editor, self, &interrupt);
        if result.is_none() {
            let (function, remarks) = checkpoint.expect("only a phase with a checkpoint may stop");
            editor.restore(function);
            self.remarks.truncate(remarks);
            self.rounds.obstacles.truncate(obstacles);
        }
        self.forget_rewritten_uses(obstacles, editor);
        result
    }

    /// Tries a transformation on a copy of the function, to learn from the result. Handles mean the
    /// same in both. The work counts against the budget, but burns no fuel and leaves no remark.
    pub(in crate::passes) fn on_copy<R>(
        &mut self,
        editor: &Editor<'_>,
        trial: impl FnOnce(&mut Editor<'_>, &mut Self) -> R,
    ) -> R {
        let mut copy = Function::clone(editor);
        self.quietly(|context| trial(&mut Editor::new(&mut copy, editor.module()).batch(), context))
    }

    /// Runs `work` without burning fuel or leaving remarks. It may work on another function than
    /// the pass's own.
    pub(in crate::passes) fn quietly<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let quiet = self.options.clone().with_remarks(false).with_plans(false).with_fuel(None);
        let (options, decisions) = (std::mem::replace(&mut self.options, quiet), self.decisions);
        // The obstacles name instructions of the pass's own function.
        let obstacles = std::mem::take(&mut self.rounds.obstacles);
        let result = work(self);
        (self.options, self.decisions, self.rounds.obstacles) = (options, decisions, obstacles);
        result
    }

    /// Asks for fuel before one optional change, and says whether to make it.
    #[inline]
    #[must_use]
    pub fn decide(&mut self) -> bool {
        match &mut self.options.fuel {
            Some(0) => return false,
            Some(fuel) => *fuel -= 1,
            None => {}
        }
        self.decisions += 1;
        true
    }

    /// Whether [`decide`](Self::decide) would say yes.
    pub(in crate::passes) fn has_fuel(&self) -> bool {
        self.options.fuel != Some(0)
    }

    /// Whether anybody reads remarks.
    #[inline]
    pub fn wants_remarks(&self) -> bool {
        self.options.remarks
    }

    /// Makes a remark, if anybody reads them.
    #[inline]
    pub fn remark(&mut self, make: impl FnOnce() -> Remark) {
        if self.options.remarks {
            self.remarks.push(make());
        }
    }

    /// Gives the text of the plan that the pass follows, if anybody reads plans.
    pub(in crate::passes) fn show_plan(&mut self, print: impl FnOnce() -> String) {
        if self.options.plans {
            self.plan = Some(print());
        }
    }

    /// Records that the result depends on an assumption that no invalidation point in it names.
    pub fn depend_on(&mut self, assumption: Assumption) {
        self.assumptions.push(assumption);
    }

    /// Makes the run end with an error after this pass, which must still leave a valid function. If a
    /// later round may run the pass again, the error waits, and only that of its last run counts.
    pub fn fail(&mut self, inst: Inst, message: impl Into<String>) {
        self.failure.get_or_insert_with(|| Error::new(message).at(Place::Inst(inst)));
    }

    /// Lends a value that is kept between runs, so that its memory is reused. It holds whatever the
    /// last user left, or is a default.
    pub fn with_scratch<T: Any + Default + Send + Sync, R>(
        &mut self,
        work: impl FnOnce(&mut T, &mut Self) -> R,
    ) -> R {
        let mut kept = self.take_scratch();
        let result = work(&mut kept, self);
        self.return_scratch(kept);
        result
    }

    /// [`with_scratch`](Self::with_scratch) for a use that is not a scope.
    pub(in crate::passes) fn take_scratch<T: Any + Default + Send + Sync>(&mut self) -> Box<T> {
        let position = self.scratch.iter().position(|kept| kept.0 == TypeId::of::<T>());
        position
            .and_then(|position| self.scratch.swap_remove(position).1.downcast().ok())
            .unwrap_or_default()
    }

    pub(in crate::passes) fn return_scratch<T: Any + Send + Sync>(&mut self, kept: Box<T>) {
        self.scratch.push((TypeId::of::<T>(), kept));
    }

    /// Empties a table that the pass has finished with. On a large function its memory is freed.
    pub(in crate::passes) fn release<T>(&self, function: &Function, table: &mut Vec<T>) {
        table.clear();
        if is_large(function) {
            table.shrink_to_fit();
        }
    }

    /// Lends an empty arena whose memory is kept between runs.
    pub(crate) fn with_arena<R>(&mut self, work: impl FnOnce(&mut Bump, &mut Self) -> R) -> R {
        let mut arena = std::mem::take(&mut self.arena).into_inner().expect("it is never locked");
        let result = work(&mut arena, self);
        arena.reset();
        self.arena = Mutex::new(arena);
        result
    }
}

/// Tells a [revocable](Context::revocably) phase when to give up.
pub(in crate::passes) struct Interrupt(Option<Cancellation>);

impl Interrupt {
    /// `None` if the phase should stop, for use with `?`.
    #[inline]
    pub(in crate::passes) fn check(&self) -> Option<()> {
        (!self.0.as_ref().is_some_and(Cancellation::is_cancelled)).then_some(())
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Context").field("options", &self.options).finish_non_exhaustive()
    }
}
