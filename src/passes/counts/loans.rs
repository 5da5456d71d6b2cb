//! Which values own a reference, and which borrow one.
//!
//! A load borrows from its container, and a merge from its inputs, as long as no hazard of theirs or
//! its own falls within its life. Following those loans ends at an *owner*, which must then live as
//! long as the borrower, or at something that outlives the function's use of it: a borrowed
//! parameter, an outside object, a global or a slot.
//!
//! This is a forward problem on the sparse solver. It starts from the optimistic guess that every
//! value borrows, so that a cursor which walks a list in a loop can borrow too.

use super::hazards::{Crossings, HazardBits, Hazards};
use super::names::Names;
use super::overwrites::Overwrites;
use crate::analysis::Summaries;
use crate::dataflow::{SparseAnalysis, SparseSolution};
use crate::ir::{Block, EntitySet, Inst, Op, SideTable, Value, ValueDef};

/// For each first name, the owner whose reference keeps it alive, if the function has one.
pub(super) struct Owners(SideTable<Value, Option<Value>>);

impl Owners {
    /// Every value is an owner.
    pub(super) fn all(names: &Names<'_>) -> Self {
        let mut owners = SideTable::new();
        names.counted.iter().for_each(|&value| owners[value] = Some(value));
        Self(owners)
    }

    pub(super) fn fewest(
        names: &Names<'_>,
        overwrites: &Overwrites,
        summaries: &Summaries,
        may_work: &mut impl FnMut(usize) -> bool,
    ) -> Option<Self> {
        let mut problem = Problem::new(names);
        let bits = &problem.bits;
        problem.crossed = Crossings { names, overwrites, summaries, bits }.find(may_work)?;
        // A value that borrows from a merge may have recorded the wrong owner while that merge was
        // still thought to borrow. So a second round starts from the merges that turned out to be
        // owners.
        let first = problem.solve(may_work)?;
        let is_owning_merge =
            |&&value: &&Value| first.get(value) == Some(&Loan::Owner) && is_merge(names, value);
        let merges = names.counted.iter().filter(is_owning_merge);
        problem.sources.splice(0..0, merges.map(|&merge| (merge, Loan::Owner)));
        let mut owners = SideTable::new();
        for (value, loan) in problem.solve(may_work)?.iter() {
            owners[value] = match *loan {
                Loan::Owner => Some(value),
                Loan::From(owner, _) => owner,
            };
        }
        Some(Self(owners))
    }

    /// The owner that must be live wherever this value is used.
    pub(super) fn of(&self, names: &Names<'_>, value: Value) -> Option<Value> {
        self.0[names.counted_name(value)?]
    }

    pub(super) fn is_owner(&self, value: Value) -> bool {
        self.0[value] == Some(value)
    }
}

/// Whether a value is defined with a reference, which the function must give up.
pub(super) fn comes_owned(names: &Names<'_>, value: Value) -> bool {
    let (function, module) = (names.function, names.module);
    match function.def(value) {
        ValueDef::Param(block, position) => {
            block != function.entry() || module.convention_of(function).owns_param(position)
        }
        ValueDef::Result(inst, position) => match function.op(inst) {
            Op::New(_) | Op::Catch | Op::LoadWeak(_) => true,
            op => op.is_call() && function.lender(inst, position, module).is_none(),
        },
        ValueDef::Const(_) => false,
    }
}

pub(super) fn is_merge(names: &Names<'_>, value: Value) -> bool {
    match names.function.def(value) {
        ValueDef::Param(block, _) => block != names.function.entry(),
        ValueDef::Result(inst, _) => names.function.op(inst) == Op::Select,
        ValueDef::Const(_) => false,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Loan {
    /// It stays alive while this owner does and none of these hazards occurs.
    From(Option<Value>, Hazards),
    Owner,
}

impl Loan {
    const FREE: Self = Loan::From(None, Hazards::NONE);
}

struct Problem<'a> {
    names: &'a Names<'a>,
    bits: HazardBits,
    /// The loans that depend on no value of the function.
    sources: Vec<(Value, Loan)>,
    /// Each lender with a borrower and the hazards that this step adds, sorted by lender.
    steps: Vec<(Value, Value, Hazards)>,
    /// The values that some instruction takes over.
    taken: EntitySet<Value>,
    crossed: SideTable<Value, Hazards>,
}

impl<'a> Problem<'a> {
    fn new(names: &'a Names<'a>) -> Self {
        let (function, module) = (names.function, names.module);
        let (bits, sources, steps, taken, crossed) = Default::default();
        let mut problem = Self { names, bits, sources, steps, taken, crossed };
        for &value in &names.counted {
            match function.def(value) {
                ValueDef::Param(block, position) if block != function.entry() => {
                    for &edge in names.cfg.incoming(block) {
                        problem.lend(function.edge_args(edge)[position], value, Hazards::NONE);
                    }
                }
                _ if comes_owned(names, value) => problem.sources.push((value, Loan::Owner)),
                ValueDef::Result(inst, position) => problem.add_result(inst, position, value),
                _ => problem.sources.push((value, Loan::FREE)),
            }
        }
        problem.steps.sort_by_key(|step| step.0);
        for inst in function.all_insts() {
            for (position, &arg) in function.args(inst).iter().enumerate() {
                if names.may_be_counted(arg) && function.takes_over(inst, position, module) {
                    problem.taken.insert(names.first(arg));
                }
            }
        }
        problem
    }

    fn add_result(&mut self, inst: Inst, position: usize, result: Value) {
        let (function, module) = (self.names.function, self.names.module);
        let (args, hazards) = (function.args(inst), self.bits.of_result(self.names, inst));
        match (function.op(inst), function.lender(inst, position, module)) {
            (_, Some(lender)) => self.lend(args[lender], result, hazards),
            (Op::Select, _) => args[1..].iter().for_each(|&arg| self.lend(arg, result, hazards)),
            // A collector may free a container that is not counted at any time.
            (Op::Load(field) | Op::LoadElement(field), _)
                if module.layout(module.field(field).layout()).is_counted() =>
            {
                self.lend(args[0], result, hazards)
            }
            (Op::LoadGlobal(_), _) => self.sources.push((result, Loan::From(None, hazards))),
            (Op::GetStack(slot, _), _) if !function.slots().aliased().contains(slot) => {
                self.sources.push((result, Loan::From(None, hazards)))
            }
            _ => self.sources.push((result, Loan::Owner)),
        }
    }

    fn lend(&mut self, lender: Value, borrower: Value, hazards: Hazards) {
        match self.names.counted_name(lender) {
            Some(lender) => self.steps.push((lender, borrower, hazards)),
            None => self.sources.push((borrower, Loan::From(None, hazards))),
        }
    }

    fn solve(
        &mut self,
        may_work: &mut impl FnMut(usize) -> bool,
    ) -> Option<SparseSolution<Value, Loan>> {
        let mut solution = SparseSolution::default();
        for &(value, loan) in &self.sources {
            self.offer(&mut solution, value, loan);
        }
        solution.solve(self, may_work).then_some(solution)
    }

    /// Joins a loan into a value's state, or makes the value an owner if the loan would not last.
    fn offer(&self, solution: &mut SparseSolution<Value, Loan>, borrower: Value, loan: Loan) {
        let lasts = match loan {
            Loan::From(owner, hazards) => {
                !hazards.overlap(self.crossed[borrower])
                    && owner.is_none_or(|owner| self.may_outlive(owner, borrower))
            }
            Loan::Owner => false,
        };
        // A first loan may equal the initial state, so `raise` would not queue the value. Its own
        // borrowers must still be visited.
        if solution.get(borrower).is_none() {
            solution.enqueue(self, borrower);
        }
        solution.raise(self, borrower, if lasts { &loan } else { &Loan::Owner });
    }

    /// Whether an owner can be kept alive as long as a borrower lives, without delaying a
    /// destructor.
    fn may_outlive(&self, owner: Value, borrower: Value) -> bool {
        let function = self.names.function;
        let precedes = |merge: Block| {
            let home = function.defining_block(owner);
            home.is_some_and(|home| self.names.dominators.strictly_dominates(home, merge))
        };
        !self.names.may_reach_watched(owner)
            && !matches!(function.def(borrower), ValueDef::Param(block, _) if !precedes(block))
    }
}

impl SparseAnalysis for Problem<'_> {
    type Node = Value;
    type State = Loan;

    fn initial(&self, _: Value) -> Loan {
        Loan::FREE
    }

    fn join(&self, _: Value, state: &mut Loan, other: &Loan) -> bool {
        let joined = match (*state, *other) {
            (Loan::From(first, some), Loan::From(second, more))
                if first.zip(second).is_none_or(|(first, second)| first == second) =>
            {
                Loan::From(first.or(second), some | more)
            }
            _ => Loan::Owner,
        };
        std::mem::replace(state, joined) != joined
    }

    fn transfer(&mut self, lender: Value, solution: &mut SparseSolution<Value, Loan>) -> usize {
        let state = solution.get(lender).copied().unwrap_or(Loan::FREE);
        let first = self.steps.partition_point(|step| step.0 < lender);
        let count = self.steps[first..].partition_point(|step| step.0 == lender);
        for &(_, borrower, added) in &self.steps[first..first + count] {
            let loan = match state {
                Loan::From(owner, hazards) => Loan::From(owner, hazards | added),
                // The reference can move through the merge to what takes it over.
                Loan::Owner if self.taken.contains(borrower) && is_merge(self.names, borrower) => {
                    Loan::Owner
                }
                Loan::Owner => Loan::From(Some(lender), added | Hazards::COUNT_READ),
            };
            self.offer(solution, borrower, loan);
        }
        1 + count
    }
}
