//! Repeats the sweep until its guesses hold.
//!
//! The engine has its own fixpoint loop, and does not use the dataflow solvers, because its join is
//! not a lattice operation: it names new objects and decides what to materialize on each edge. Running
//! a whole sweep again, rather than one loop at a time, keeps the cost of a deep nest linear.

use bumpalo::Bump;

use super::heap::Snapshot;
use super::join::{Joins, Paths};
use super::lessons::Lessons;
use super::locks::LockFlow;
use super::plan::{Cut, Inventory, Plan, Symbol};
use super::planner::{Planner, PlannerMemory};
use super::policy::Policy;
use super::reason::EscapeReason;
use super::roster::Birth;
use super::transfer::{Flow, Transfer};
use crate::ir::{Block, Editor, Inst, Op, Topic};
use crate::passes::Context;

/// After this many sweeps in a row that widen, whatever still widens is materialized instead.
const PATIENCE: usize = 10;
/// After this many sweeps, each component about which a sweep still learns something is kept allocated.
const SWEEPS_TO_SETTLE: usize = 32;
/// A restriction forgets all widenings, so the next sweeps learn again those of components that are
/// not at fault. This many such sweeps in a row blame nobody.
const SWEEPS_TO_RELEARN: usize = 2;
/// After this many sweeps, every component that takes part in a join is kept allocated. The others
/// need no guesses, so the next sweep settles.
const SWEEPS_WITH_JOINS: usize = 48;
/// After this many sweeps, the pass gives up and keeps every allocation of the function.
const MAX_SWEEPS: usize = 64;

/// What the sweeps of one function share, and a finished plan no longer needs.
#[derive(Default)]
struct Workspace {
    lessons: Lessons,
    transfer: Transfer,
    joins: Joins,
    memory: PlannerMemory,
}

pub(super) struct Solver {
    policy: Policy,
    workspace: Option<Box<Workspace>>,
    sweeps: usize,
    /// How many of the latest sweeps in a row have widened.
    widening_streak: usize,
    /// The sweep after which the widenings were last forgotten.
    forgot_after: usize,
    /// Whether the last sweep was unsound and taught nothing, so that another would be the same.
    is_stuck: bool,
    /// The work that the pass had left before the first sweep.
    budget: usize,
}

impl Solver {
    /// Starts on a function, and lists its allocations in the inventory.
    pub(super) fn new(
        editor: &Editor<'_>,
        context: &mut Context,
        policy: Policy,
        inventory: &mut Inventory,
    ) -> Self {
        let Inventory { roster, shapes, components, sparse, real_locks } = inventory;
        real_locks.clear();
        sparse.clear();
        components.reset(editor.inst_count(), context.budget_per_inst());
        shapes.clear();
        roster.reset(editor.inst_bound());
        for site in editor.insts_about(Topic::New) {
            let object = roster.add(Birth::Site(site));
            if let Some(reason) = obstacle(editor, policy, site) {
                roster.keep(object, reason);
            } else if policy.rewrites() && !context.decide() {
                roster.keep(object, EscapeReason::OutOfFuel);
            }
        }
        Self {
            policy,
            workspace: None,
            sweeps: 0,
            widening_streak: 0,
            forgot_after: 0,
            is_stuck: false,
            budget: context.work_left(),
        }
    }

    pub(super) fn sweeps(&self) -> usize {
        self.sweeps
    }

    /// Hands its memory back to the context. A later sweep has to learn its lessons again.
    pub(super) fn return_memory(&mut self, context: &mut Context) {
        self.workspace.take().into_iter().for_each(|workspace| context.return_scratch(workspace));
    }

    /// Makes one sweep, which fills `plan` with steps in `arena`, and learns from it. Says whether the
    /// plan is settled: right, and worth carrying out.
    pub(super) fn step<'a>(
        &mut self,
        editor: &Editor<'_>,
        context: &mut Context,
        inventory: &mut Inventory,
        arena: &'a Bump,
        plan: &mut Plan<'a>,
    ) -> bool {
        self.sweeps += 1;
        let Workspace { lessons, transfer, joins, memory } =
            &mut **self.workspace.get_or_insert_with(|| {
                let mut workspace = context.take_scratch::<Workspace>();
                workspace.lessons.clear();
                workspace
            });
        lessons.start_sweep();
        transfer.start_sweep();
        joins.start_sweep(editor.edge_bound(), self.widening_streak >= PATIENCE);
        let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
        let paths = Paths { cfg: &cfg, order: dominators.order() };
        let mut planner = Planner::new(
            editor,
            context,
            self.policy,
            inventory,
            memory,
            arena,
            std::mem::take(plan),
        );
        Sweep { planner: &mut planner, lessons, transfer, joins, paths }.run();
        let is_sound;
        (*plan, is_sound) = planner.finish();

        if inventory.components.any_abandoned() || !context.work(0) {
            false
        } else if inventory.sparse.adopt_indexes() | inventory.real_locks.adopt() {
            // This sweep lacked the indexes or locks that it has just found, so its other lessons
            // may be wrong.
            self.start_afresh()
        } else if lessons.has_widened {
            // `prepare_next` looks at the budget.
            _ = context.work(lessons.propagate(editor.module(), |block| joins.is_header(block)));
            self.widening_streak += 1;
            false
        } else if lessons.add_conflicts(&memory.conflicts)
            || inventory.sparse.restrict_stores(&mut inventory.components)
            || memory.costs.restrict(
                self.policy,
                editor.inst_count(),
                &mut inventory.roster,
                lessons,
            )
        {
            self.start_afresh()
        } else {
            self.is_stuck = !is_sound;
            is_sound
        }
    }

    /// Forgets the widenings, after a restriction. The plan is not settled, so it returns false.
    fn start_afresh(&mut self) -> bool {
        self.forget_widenings();
        self.widening_streak = 0;
        false
    }

    fn forget_widenings(&mut self) {
        self.workspace.iter_mut().for_each(|workspace| workspace.lessons.forget_widenings());
        self.forgot_after = self.sweeps;
    }

    /// Keeps the allocations of the components that are too costly, or too slow to settle. Says whether
    /// another sweep may be made.
    pub(super) fn prepare_next(
        &mut self,
        context: &mut Context,
        inventory: &mut Inventory,
    ) -> bool {
        if self.sweeps == MAX_SWEEPS || !context.work(0) {
            return false;
        }
        let (Inventory { roster, components, .. }, spent) =
            (inventory, self.budget - context.work_left());
        let has_abandoned = components.any_abandoned();
        components.keep_abandoned(roster);
        let Some(Workspace { lessons, .. }) = self.workspace.as_deref_mut() else { return true };
        let unsettled = lessons.unsettled.iter().copied();
        let is_stuck = std::mem::take(&mut self.is_stuck);
        let has_no_culprit = is_stuck && lessons.unsettled.is_empty();
        let is_relearning =
            lessons.has_widened && self.sweeps - self.forgot_after <= SWEEPS_TO_RELEARN;
        let is_late = self.sweeps >= SWEEPS_TO_SETTLE && !is_relearning;
        if has_no_culprit || self.sweeps >= SWEEPS_WITH_JOINS || spent > self.budget / 2 {
            let joined = lessons.joins.iter().map(|join| join.object);
            components.keep_all(roster, joined.chain(unsettled), EscapeReason::Unsettled);
        } else if is_stuck || is_late || spent > self.budget / 4 {
            components.keep_all(roster, unsettled, EscapeReason::Unsettled);
        } else if !has_abandoned {
            return true;
        }
        self.forget_widenings();
        true
    }
}

/// One walk over the blocks in reverse postorder.
struct Sweep<'w, 'a, 's> {
    planner: &'w mut Planner<'a, 's>,
    lessons: &'w mut Lessons,
    transfer: &'w mut Transfer,
    joins: &'w mut Joins,
    paths: Paths<'w>,
}

impl Sweep<'_, '_, '_> {
    fn run(mut self) {
        let function = self.planner.function;
        // The heap at the last return or throw. What has not changed since has been noted there.
        let mut last_end = Snapshot::default();
        let mut locks = self.planner.module.has_locks().then(LockFlow::default);
        for &block in self.paths.order.reverse_postorder() {
            locks.iter().for_each(|locks| locks.approach(self.planner, block));
            let is_live = block == function.entry()
                || self.joins.enter(self.planner, self.lessons, self.paths, block);
            if self.planner.must_stop() {
                return;
            }
            if let Some(locks) = locks.as_mut().filter(|_| is_live) {
                locks.enter(self.planner, block);
            }
            if !is_live || self.apply_insts(block) == Flow::Ends {
                continue;
            }
            let last = function.last_inst(block).expect("a block has a terminator");
            let mut edges = function.edges(block);
            match function.op(last) {
                Op::Return | Op::Throw | Op::Trap => {
                    self.planner.note_survivors(last_end, |_, _| true);
                    last_end = self.planner.heap.snapshot();
                }
                Op::Branch if !self.lessons.keeps_edges => {
                    if let Symbol::Known(taken) = self.planner.symbol(function.args(last)[0]) {
                        edges = &edges[usize::from(!taken)..][..1];
                        self.planner.plan.cuts.push(Cut::Take(edges[0]));
                    }
                }
                _ => {}
            }
            if let Some(locks) = &mut locks {
                self.planner.forget_taken_locks();
                edges.iter().for_each(|&edge| locks.send(self.planner, function.target(edge)));
            }
            self.joins.leave(self.planner, self.lessons, self.paths, edges);
        }
    }

    fn apply_insts(&mut self, block: Block) -> Flow {
        let function = self.planner.function;
        self.transfer.enter(
            self.planner,
            block,
            function.first_inst(block).expect("a block has a terminator"),
        );
        for inst in function.insts(block) {
            self.planner.unpaid += 1;
            if self.transfer.apply(self.planner, self.lessons, inst) == Flow::Ends
                || self.planner.must_stop()
            {
                return Flow::Ends;
            }
        }
        Flow::Continues
    }
}

/// What keeps the object of a `new` allocated, whatever is done with it.
fn obstacle(editor: &Editor<'_>, policy: Policy, site: Inst) -> Option<EscapeReason> {
    let (module, Op::New(layout)) = (editor.module(), editor.op(site)) else { return None };
    if module.layout(layout).is_never_virtual() {
        return Some(EscapeReason::NeverVirtual);
    }
    // A long array can be virtual only while its elements are all at their default.
    let given_elements = editor.args(site).len() - module.required_fields(layout).len();
    policy.followed_length(given_elements as i64).is_none().then_some(EscapeReason::Length)
}

#[cfg(test)]
mod tests {
    use crate::passes::objects::testing::parse;
    use crate::passes::{Optimizer, Options, Pipeline, ScalarReplace};

    fn sweeps(body: &str) -> String {
        let (module, mut function) = parse(body);
        let mut optimizer = Optimizer::new(Options::new().with_plans(true));
        let report = optimizer
            .run(&Pipeline::empty().then(ScalarReplace::new()), &module, &mut function)
            .unwrap();
        report.passes()[0].plan().unwrap().lines().next().unwrap().replace("; settled after ", "")
    }

    #[test]
    fn only_a_wrong_guess_costs_another_sweep() {
        let carrying = |first| {
            format!(
                "%a = new Cell\njump loop({first})\nloop(%p: ref):\n%b = new Cell\nbranch %c, loop(%b), done\ndone:\nreturn"
            )
        };
        assert_eq!(sweeps(&carrying("%a")), "1 sweep");
        assert_eq!(sweeps(&carrying("null")), "2 sweeps");
    }

    #[test]
    fn a_nest_takes_as_many_sweeps_as_one_loop() {
        for depth in [1, 20] {
            let headers: String =
                (0..depth).map(|level| format!("jump head{level}\nhead{level}:\n")).collect();
            let latches: String = (0..depth)
                .rev()
                .map(|level| format!("branch %c, head{level}, after{level}\nafter{level}:\n"))
                .collect();
            let body = format!(
                "%a = new Cell\n{headers}%b = new Cell\nstore Cell.next %a, %b\n{latches}return"
            );
            assert_eq!(sweeps(&body), "2 sweeps");
        }
    }
}
