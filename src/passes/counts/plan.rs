//! Follows the owners through each block, and decides every retain and release.
//!
//! The function *holds* an owner's reference from its definition to its last use, which either takes
//! the reference over or is followed by a release. An edge releases what its target no longer needs.
//! So the references held at the start of a block are its live owners, whichever way it is entered.
//! The exception is a *scoped* owner, which never moves and is held for longer (`scopes`).

mod held;
mod scopes;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::loans::{Owners, comes_owned, is_merge};
use super::names::Names;
use super::overwrites::{Old, Overwrites};
use super::ranges::Ranges;
use crate::analysis::Summaries;
use crate::dataflow::Liveness;
use crate::ir::{Block, Edge, EntitySet, Inst, Op, SideTable, Slot, Value};
use held::Held;
pub(super) use held::{Cleanup, CleanupStep};
pub(super) use scopes::{Scope, Scopes, Way};

/// How many places are remembered at which one value is shown not to be counted.
const MAX_PROOFS: usize = 4;

/// Why a value is retained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::passes) enum Why {
    /// It is handed over, and the function needs it afterwards.
    StillUsed,
    /// It is handed over, and the function only borrows it.
    Borrowed,
    /// It is loaded, and what holds it may let go while it is in use.
    MayBeFreed,
    /// It is chosen among values that no one reference keeps alive.
    Merged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum At {
    Before(Inst),
    On(Edge),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// With the instruction that makes it necessary.
    Retain(Value, Why, Inst),
    Release(Value),
    ReleaseStack(Slot),
    /// Loads what this store replaces.
    LoadOld(Inst),
    /// Releases what the last `LoadOld` has loaded.
    ReleaseOld,
    /// A retain that a later release has undone.
    Cancelled,
}

/// All that counting adds to a function.
#[derive(Default)]
pub(in crate::passes) struct Plan {
    /// The steps at one position are adjacent, and in the order in which they run.
    pub(super) steps: Vec<(At, Step)>,
    /// Each instruction with a frame state, and the part of `owned` that its exit owns.
    pub(super) exits: Vec<(Inst, std::ops::Range<usize>)>,
    pub(super) owned: Vec<Value>,
    /// The calls that need an exception edge, each block's in order.
    pub(super) unwinds: Vec<(Inst, Cleanup)>,
    pub(super) cleanups: Vec<CleanupStep>,
    pub(super) scopes: Scopes,
}

impl Plan {
    /// Plans the counts of a function. Without summaries it counts naively.
    pub(super) fn new(
        names: &Names<'_>,
        owners: &Owners,
        overwrites: &Overwrites,
        summaries: Option<&Summaries>,
    ) -> Self {
        let (owner, may_scope) = (|it| owners.of(names, it), |it| !names.may_reach_watched(it));
        let Ranges { liveness, long, has_long } =
            Ranges::find(names, owner, may_scope).nested(names, owner, may_scope);
        let mut planner = Planner {
            names,
            owners,
            overwrites,
            summaries,
            liveness: &liveness,
            scoped: &long,
            plan: Plan::default(),
            held: Held::new(&names.counted, |it| long.contains(it)),
            block: names.function.entry(),
            last_use: SideTable::new(),
            needed_by: SideTable::new(),
            moved: EntitySet::new(),
            proofs: FxHashMap::default(),
            recent_retains: SideTable::new(),
            first_cancellable: 0,
        };
        // In a preorder of the dominator tree, each scope is opened once.
        let order = if has_long { names.dominators.preorder() } else { names.blocks() };
        order.iter().for_each(|&block| planner.block(block));
        Plan { cleanups: planner.held.into_cleanups(), ..planner.plan }
    }

    /// Each retain, with the instruction that makes it necessary.
    pub(in crate::passes) fn retains(&self) -> impl Iterator<Item = (Inst, Why)> {
        self.steps.iter().filter_map(|step| match step.1 {
            Step::Retain(_, why, inst) => Some((inst, why)),
            _ => None,
        })
    }

    /// The numbers of releases: at the ends of lifetimes, of values that stores replace, and in the
    /// cleanups of exceptions.
    pub(in crate::passes) fn releases(&self) -> [usize; 3] {
        let count =
            |wanted: fn(&Step) -> bool| self.steps.iter().filter(|it| wanted(&it.1)).count();
        [
            count(|step| matches!(step, Step::Release(_))) + self.scopes.owners.len(),
            count(|step| matches!(step, Step::ReleaseOld | Step::ReleaseStack(_))),
            self.cleanups.len(),
        ]
    }
}

struct Planner<'a> {
    names: &'a Names<'a>,
    owners: &'a Owners,
    overwrites: &'a Overwrites,
    summaries: Option<&'a Summaries>,
    liveness: &'a Liveness,
    scoped: &'a EntitySet<Value>,
    plan: Plan,
    held: Held,
    block: Block,
    /// For each owner of this block: the last instruction that uses it, or that it lives on into a
    /// later block.
    last_use: SideTable<Value, LastUse>,
    /// The latest instruction that needs each owner until it ends.
    needed_by: SideTable<Value, Option<Inst>>,
    /// The owners that move along the edge at hand.
    moved: EntitySet<Value>,
    /// The blocks in which a first name has turned out not to be counted.
    proofs: FxHashMap<Value, SmallVec<[Block; MAX_PROOFS]>>,
    /// The step that last retained each first name.
    recent_retains: SideTable<Value, Option<usize>>,
    /// From this step on, nothing could have freed an object or seen a count.
    first_cancellable: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LastUse {
    #[default]
    Nowhere,
    At(Inst),
    LaterBlock,
}

impl Planner<'_> {
    fn is_naive(&self) -> bool {
        self.summaries.is_none()
    }

    fn block(&mut self, block: Block) {
        let (names, function) = (self.names, self.names.function);
        self.block = block;
        self.find_last_uses();
        self.forbid_cancelling();
        self.held.clear_unscoped();
        self.enter_scopes();
        for &owner in self.liveness.live_in(block) {
            if self.needs_count(owner) {
                self.held.insert(owner);
            }
        }
        let first = function.first_inst(block).expect("a valid block is not empty");
        // The exception is caught before anything is released.
        let after_catch = function.next_inst(first).filter(|_| function.op(first) == Op::Catch);
        let at = At::Before(after_catch.unwrap_or(first));
        let params = || function.params(block).iter().copied();
        self.acquire(at, first, params());
        self.release_unused(at, params());
        for inst in function.insts(block) {
            self.hand_over(inst);
            if function.is_tail_call(inst) {
                return self.release_all(inst);
            }
            self.note_exit(inst);
            let Some(next) = function.next_inst(inst) else { return self.leave(inst) };
            self.note_unwinding(inst);
            let at = At::Before(next);
            self.replace(inst, at);
            self.acquire(at, inst, function.results(inst));
            self.note_proof(inst);
            self.release_unused(at, function.results(inst));
            function.for_each_use(inst, |used| {
                let owner = self.owners.of(names, used);
                if let Some(owner) = owner.filter(|&it| self.last_use[it] == LastUse::At(inst))
                    && self.let_go(owner)
                {
                    self.release(at, owner);
                }
            });
        }
    }

    /// Lets go of the scoped owners that this block is outside, and takes up the results of a call that
    /// leads here.
    fn enter_scopes(&mut self) {
        let (names, function) = (self.names, self.names.function);
        while let Some(owner) = self.plan.scopes.close_before(self.block, names.dominators) {
            self.held.remove(owner);
        }
        let &[edge] = names.cfg.incoming(self.block) else { return };
        let last = function.last_inst(function.source(edge));
        let call = last.filter(|&it| function.handler(it).is_some_and(|to| to.0 == self.block));
        for result in call.into_iter().flat_map(|call| function.results(call)) {
            if self.scoped.contains(result) {
                self.hold(result);
            }
        }
    }

    fn hold(&mut self, owner: Value) {
        self.held.insert(owner);
        if self.scoped.contains(owner) {
            self.last_use[owner] = LastUse::LaterBlock;
            self.plan.scopes.open(owner, self.block);
        }
    }

    /// Fills `last_use` for this block. The table needs no clearing: an owner that is live in the
    /// block either has a use there or is live in a successor, so its entry is overwritten.
    fn find_last_uses(&mut self) {
        let (names, function) = (self.names, self.names.function);
        for inst in function.insts(self.block) {
            function.for_each_use(inst, |used| {
                if let Some(owner) =
                    self.owners.of(names, used).filter(|&it| !self.scoped.contains(it))
                {
                    self.last_use[owner] = LastUse::At(inst);
                }
            });
        }
        for &edge in function.edges(self.block) {
            let live = self.liveness.live_in(function.target(edge));
            live.iter().for_each(|&owner| self.last_use[owner] = LastUse::LaterBlock);
        }
    }

    /// Starts to hold the owners among some values that have just been defined.
    fn acquire(&mut self, at: At, inst: Inst, values: impl Iterator<Item = Value>) {
        for owner in values.filter(|&value| self.owners.is_owner(value)) {
            if !comes_owned(self.names, owner) {
                let why = if is_merge(self.names, owner) { Why::Merged } else { Why::MayBeFreed };
                self.retain(at, owner, why, inst);
            }
            if matches!(at, At::Before(_)) || !self.scoped.contains(owner) {
                self.hold(owner);
            }
        }
    }

    /// Stops holding an owner, and says whether it did. An owner that is [buried](Held::is_buried)
    /// is held to the end of the block, unless a destructor could tell.
    fn let_go(&mut self, owner: Value) -> bool {
        let may_wait = !self.names.may_reach_watched(owner);
        let stays = self.scoped.contains(owner) || may_wait && self.held.is_buried(owner);
        !stays && self.held.remove(owner)
    }

    fn release_unused(&mut self, at: At, values: impl Iterator<Item = Value>) {
        for value in values {
            if self.last_use[value] == LastUse::Nowhere && self.held.remove(value) {
                self.release(at, value);
            }
        }
    }

    /// Finds a reference for each argument that an instruction takes over.
    fn hand_over(&mut self, inst: Inst) {
        let (names, function, module) = (self.names, self.names.function, self.names.module);
        let args = || function.args(inst).iter().copied().enumerate();
        let is_taken = |position| function.takes_over(inst, position, module);
        if !args().any(|(position, arg)| names.may_be_counted(arg) && is_taken(position)) {
            return;
        }
        let mut need = |value| {
            self.owners.of(names, value).into_iter().for_each(|it| self.needed_by[it] = Some(inst))
        };
        let lent = args()
            .filter(|&(at, arg)| !is_taken(at) || !may_move(names, self.summaries, inst, at, arg));
        lent.for_each(|(_, arg)| need(arg));
        if let Some(state) = function.state_of(inst) {
            function.for_each_operand(state, |it| it.value().into_iter().for_each(&mut need));
        }
        for (position, arg) in args().filter(|&(position, _)| is_taken(position)) {
            let name = names.first(arg);
            let is_last =
                self.last_use[name] == LastUse::At(inst) && self.needed_by[name] != Some(inst);
            let must_move = function.reads_count(inst, position, module);
            if self.needs_count(arg)
                && !(is_last && if must_move { self.held.remove(name) } else { self.let_go(name) })
            {
                self.retain_to_give(At::Before(inst), arg, inst);
            }
        }
    }

    fn retain_to_give(&mut self, at: At, value: Value, inst: Inst) {
        let is_owner = self.owners.is_owner(self.names.first(value));
        self.retain(at, value, if is_owner { Why::StillUsed } else { Why::Borrowed }, inst);
    }

    fn note_exit(&mut self, inst: Inst) {
        let function = self.names.function;
        let (op, has_state) = (function.op(inst), function.state_of(inst).is_some());
        if has_state || op.is_call() || matches!(op, Op::SetLayout(_)) {
            self.forbid_cancelling();
        }
        if has_state && !self.held.is_empty() {
            let range = self.held.list(&mut self.plan.owned);
            self.plan.exits.push((inst, range));
        }
    }

    /// Gives a cleanup to a call that may throw and has no exception edge.
    fn note_unwinding(&mut self, inst: Inst) {
        let function = self.names.function;
        let may_throw = match (function.op(inst), self.summaries) {
            (Op::Call(callee, _), Some(summaries)) => {
                summaries.of_call(callee, function.state_of(inst)).may_throw()
            }
            (op, _) => op.is_call() && function.effects(inst, self.names.module).may_throw(),
        };
        if may_throw {
            self.plan.unwinds.extend(self.held.cleanup().map(|cleanup| (inst, cleanup)));
        }
    }

    /// Releases what a store replaces.
    fn replace(&mut self, inst: Inst, after: At) {
        match (self.overwrites.of(self.names, inst), self.names.function.op(inst)) {
            (Old::Nothing, _) => {}
            (_, Op::PutStack(slot)) => self.free(At::Before(inst), Step::ReleaseStack(slot)),
            (Old::Known(old), _) if !self.needs_count(old) => {}
            (Old::Known(old), _) => self.release(after, old),
            (Old::Unknown, _) => {
                self.plan.steps.push((At::Before(inst), Step::LoadOld(inst)));
                self.free(after, Step::ReleaseOld);
            }
        }
    }

    /// If a guard or an `unbox` proves that its argument is not counted, notes that and stops
    /// holding it.
    fn note_proof(&mut self, inst: Inst) {
        let (names, function) = (self.names, self.names.function);
        let is_test = function.renamed_by(inst, names.module).is_some()
            || matches!(function.op(inst), Op::Unbox(_));
        if self.is_naive() || !is_test || function.results(inst).any(|it| names.may_be_counted(it))
        {
            return;
        }
        let tested = function.args(inst)[0];
        if self.needs_count(tested) {
            let proofs = self.proofs.entry(names.first(tested)).or_default();
            proofs.truncate(MAX_PROOFS - 1);
            proofs.insert(0, self.block);
            self.let_go(names.first(tested));
        }
    }

    /// Whether a value may be counted here.
    fn needs_count(&self, value: Value) -> bool {
        let proofs = || self.proofs.get(&self.names.first(value)).into_iter().flatten();
        self.names.may_be_counted(value)
            && !proofs().any(|&proof| self.names.dominators.dominates(proof, self.block))
    }

    /// Releases every held reference before an instruction that leaves the function.
    fn release_all(&mut self, inst: Inst) {
        let held: Vec<Value> = self.held.iter().rev().collect();
        held.into_iter().for_each(|owner| self.release(At::Before(inst), owner));
    }

    fn leave(&mut self, last: Inst) {
        let function = self.names.function;
        if matches!(function.op(last), Op::Return | Op::Throw) {
            let held: Vec<Value> = self.held.unscoped().rev().collect();
            held.into_iter().for_each(|owner| self.release(At::Before(last), owner));
            self.plan.scopes.leave(Way::End(last), |_| false);
        }
        // Only the first edge of a call has its results, so that edge is planned last.
        for (position, &edge) in function.edges(self.block).iter().enumerate().rev() {
            if function.op(last) != Op::Jump {
                self.forbid_cancelling();
            }
            if position == 0 {
                self.acquire(At::On(edge), last, function.results(last));
            }
            self.cross(edge, last);
        }
    }

    fn cross(&mut self, edge: Edge, last: Inst) {
        let (names, function) = (self.names, self.names.function);
        let (at, target, args) = (At::On(edge), function.target(edge), function.edge_args(edge));
        for (&param, &arg) in function.params(target).iter().zip(args) {
            let name = names.first(arg);
            let is_free = self.held.contains(name)
                && !self.scoped.contains(name)
                && !self.liveness.is_live_in(target, name);
            if self.owners.is_owner(param)
                && self.needs_count(arg)
                && !(is_free && self.moved.insert(name))
            {
                self.retain_to_give(at, arg, last);
            }
        }
        let ends = |&owner: &Value| {
            !self.liveness.is_live_in(target, owner) && !self.moved.contains(owner)
        };
        let ending: SmallVec<[Value; 8]> = self.held.unscoped().rev().filter(ends).collect();
        ending.into_iter().for_each(|owner| self.release(at, owner));
        self.plan
            .scopes
            .leave(Way::Edge(edge), |home| names.dominators.strictly_dominates(home, target));
        args.iter().for_each(|&arg| _ = self.moved.remove(names.first(arg)));
    }

    fn retain(&mut self, at: At, value: Value, why: Why, inst: Inst) {
        self.recent_retains[self.names.first(value)] = Some(self.plan.steps.len());
        self.plan.steps.push((at, Step::Retain(value, why, inst)));
    }

    /// Releases a value, or undoes a retain of it that nothing since has depended on.
    fn release(&mut self, at: At, value: Value) {
        let retain = self.recent_retains[self.names.first(value)].take();
        match retain.filter(|&step| step >= self.first_cancellable && !self.is_naive()) {
            Some(step) => self.plan.steps[step].1 = Step::Cancelled,
            None => self.free(at, Step::Release(value)),
        }
    }

    /// Adds a step that may free an object.
    fn free(&mut self, at: At, step: Step) {
        self.plan.steps.push((at, step));
        self.forbid_cancelling();
    }

    fn forbid_cancelling(&mut self) {
        self.first_cancellable = self.plan.steps.len();
    }
}

/// Whether an argument that is taken over may be given the function's own reference, if that has no
/// later use. Naive counting keeps every argument until its call ends, and a destructor can tell.
fn may_move(
    names: &Names<'_>,
    summaries: Option<&Summaries>,
    inst: Inst,
    position: usize,
    arg: Value,
) -> bool {
    let (function, module) = (names.function, names.module);
    let op = function.op(inst);
    op.is_terminator()
        || function.is_tail_call(inst)
        || function.reads_count(inst, position, module)
        || summaries.is_some() && !(op.is_call() && names.may_reach_watched(arg))
}
