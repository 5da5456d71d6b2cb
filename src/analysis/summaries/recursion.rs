//! Solves the summaries of functions that may all reach one another, on the sparse solver.
//!
//! Every member starts at the bottom, a function that does nothing. A member is summarized again
//! whenever the summary of one that it mentions rises.
//!
//! A recursive call whose frame starts above slot 0 shifts the callee's slots up on every round, so
//! their sets would rise for ever. In such a component each set is widened to have no upper end.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Summaries;
use super::infer::Inferred;
use super::summary::Summary;
use crate::analysis::mentioned_funcs;
use crate::dataflow::{Lists, SparseAnalysis, SparseSolution};
use crate::ir::{Entity, Func, Function, Module, Op, SideTable, entity};

/// A component gets the worst summary if solving it costs more than summarizing each member this
/// many times.
const MAX_ROUNDS: usize = 16;

entity! {
    /// A function of the component.
    struct Member "member"
}

struct Recursion<'a> {
    module: &'a Module,
    /// Has each member's latest state, for the inference to read.
    summaries: &'a mut Summaries,
    funcs: &'a [Func],
    members: FxHashMap<Func, Member>,
    mentioned_by: Lists<Member, Member>,
    /// The members that each one was last seen to call.
    callees: SideTable<Member, Vec<Member>>,
    /// Whether a member may call another with a frame that starts above slot 0.
    shifts_slots: bool,
    may_work: &'a mut dyn FnMut(usize) -> bool,
}

impl SparseAnalysis for Recursion<'_> {
    type Node = Member;
    type State = Arc<Summary>;

    fn initial(&self, _: Member) -> Arc<Summary> {
        Summary::shared_bottom()
    }

    fn join(&self, _: Member, state: &mut Arc<Summary>, other: &Arc<Summary>) -> bool {
        Arc::make_mut(state).join(other)
    }

    fn transfer(
        &mut self,
        member: Member,
        solution: &mut SparseSolution<Member, Arc<Summary>>,
    ) -> usize {
        let func = self.funcs[member.index()];
        let Inferred { mut summary, callees } =
            self.summaries.summarize(self.module, func, self.may_work);
        if self.shifts_slots {
            summary.widen_slots();
        }
        self.callees[member] =
            callees.iter().filter_map(|it| self.members.get(it).copied()).collect();
        if solution.update(self, member, &Arc::new(summary)) {
            self.summaries.set(func, solution.get(member).expect("it has risen").clone());
            self.mentioned_by.get(member).for_each(|user| solution.enqueue(self, user));
        }
        // Cancellation uses up the whole budget.
        if (self.may_work)(0) { size(self.module, func) } else { usize::MAX }
    }
}

/// Gives each of `funcs`, which are one recursive component, its summary.
pub(super) fn solve(
    summaries: &mut Summaries,
    module: &Module,
    funcs: &[Func],
    may_work: &mut dyn FnMut(usize) -> bool,
) {
    let numbered = || funcs.iter().copied().zip((0..).map(Member::from_index));
    let members: FxHashMap<_, _> = numbered().collect();
    let mut mentioned_by = Lists::default();
    for (func, user) in numbered() {
        summaries.set(func, Summary::shared_bottom());
        let mentioned = module.body(func).into_iter().flat_map(mentioned_funcs);
        mentioned.filter_map(|it| members.get(&it)).for_each(|&it| mentioned_by.push(it, user));
    }
    let bodies = funcs.iter().filter_map(|&func| module.body(func));
    let shifts_slots =
        bodies.flat_map(|body| body.all_insts().map(|inst| body.op(inst))).any(|op| {
            let may_call_member =
                !matches!(op, Op::Call(callee, _) if !members.contains_key(&callee));
            op.callee_base().is_some_and(|base| base.index() > 0) && may_call_member
        });
    let callees = SideTable::new();
    let mut problem = Recursion {
        module,
        summaries,
        funcs,
        members,
        mentioned_by,
        callees,
        shifts_slots,
        may_work,
    };
    let mut solution = SparseSolution::default();
    numbered().for_each(|(_, member)| solution.enqueue(&problem, member));
    let mut left = Some(MAX_ROUNDS * funcs.iter().map(|&func| size(module, func)).sum::<usize>());
    let is_solved = solution.solve(&mut problem, |steps| {
        left = left.and_then(|left| left.checked_sub(steps));
        left.is_some()
    });
    if is_solved {
        problem.mark_divergence();
    } else {
        let worst = Arc::new(Summary::worst().clone());
        funcs.iter().for_each(|&func| summaries.set(func, worst.clone()));
    }
}

fn size(module: &Module, func: Func) -> usize {
    module.body(func).map_or(1, Function::inst_count)
}

impl Recursion<'_> {
    /// Marks the members that may never return, which a least fixpoint cannot see. They are the
    /// ones whose calls reach a cycle, and so those that a topological sort leaves over. That may
    /// not be all of them, since a member may only take another's address and never call it.
    fn mark_divergence(&mut self) {
        let all = || (0..self.funcs.len()).map(Member::from_index);
        let (mut callers, mut unsorted_callees) = (Lists::default(), SideTable::new());
        for caller in all() {
            unsorted_callees[caller] = self.callees[caller].len();
            self.callees[caller].iter().for_each(|&callee| callers.push(callee, caller));
        }
        let mut ready: Vec<_> = all().filter(|&member| unsorted_callees[member] == 0).collect();
        while let Some(callee) = ready.pop() {
            for caller in callers.get(callee) {
                unsorted_callees[caller] -= 1;
                ready.extend((unsorted_callees[caller] == 0).then_some(caller));
            }
        }
        for member in all().filter(|&member| unsorted_callees[member] > 0) {
            let func = self.funcs[member.index()];
            let mut summary = self.summaries.of(func).clone();
            summary.may.diverge = true;
            self.summaries.set(func, Arc::new(summary));
        }
    }
}

#[cfg(test)]
#[test]
fn summaries_obey_the_lattice_laws() {
    let module = crate::text::parse(
        "unheap 1
         layout Node { v: i64, left: ref<Node>, right: ref<Node> }
         global kept: ref
         func @nothing() {
           return
         }
         func @reads(%n: ref<Node>) -> i64 {
           %left = load Node.left %n
           %v = load Node.v %left
           return %v
         }
         func @writes(%x: i64, %n: ref<Node>) {
           %right = load Node.right %n
           store Node.v %right, %x
           put_stack s3 %x
           return
         }
         func @keeps_a_part(%n: ref<Node>) -> ref {
           %left = load Node.left %n
           store_global kept %left
           %right = load Node.right %n
           return %right
         }
         func @keeps(%n: ref<Node>) {
           store_global kept %n
           return
         }
         func @exits(%n: ref<Node>, %ok: bool) -> ref slots 2 {
           guard %ok before 1(%n) live [s1]
           %new = new Node
           return %new
         }",
    )
    .unwrap();
    let summaries = Summaries::of_module(&module);
    let states: Vec<_> = module.funcs().map(|func| summaries.of(func).clone()).collect();
    crate::testing::assert_laws(Summary::nothing(), |random| random.of(&states), Summary::join);
}
