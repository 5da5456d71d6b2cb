//! Sends an edge past a branch whose outcome that edge decides.
//!
//! ```text
//! less:  jump test(true)              less:  jump yes
//! other: jump test(false)       =>    other: jump no
//! test(v): branch v, yes, no
//! ```
//!
//! An inlined predicate ends in such a branch. So does a second test of a condition, just after the
//! paths of the first have met. The edge gets its own copy of the short block that branches, which
//! runs what the original would, and folding then removes the copy's branch. A loop's header is never
//! copied, so no loop gains a second entry.
//!
//! Each edge gets at most one small copy in each of a few rounds, and a block stays as it is if its
//! values would need too many block parameters afterwards, so the time is linear. The rounds do not
//! use the dataflow solver, since each edits the graph that the next one looks at.

use std::ops::Range;

use smallvec::SmallVec;

use super::allowance::too_costly;
use super::cleanup::{fold_and_tidy, is_header, tidy};
use super::estimate::Estimate;
use super::regions::{Region, Regions};
use crate::analysis::Cfg;
use crate::ir::{Block, Edge, Editor, Inst, Op, SideTable, Value, ValueDef};
use crate::passes::{Chores, Context, Outcome, Pass, Remark, Role};

/// The most instructions of a block that is copied.
const LARGEST_BLOCK: usize = 10;
/// How many blocks back an earlier test of the same condition is looked for.
const LOOK_BACK: usize = 4;
const MAX_ROUNDS: usize = 3;

/// The pass `thread_jumps`: routes edges around branches that they decide.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ThreadJumps;

impl ThreadJumps {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for ThreadJumps {
    fn name(&self) -> &'static str {
        "thread_jumps"
    }

    fn description(&self) -> &'static str {
        "routes an edge around a branch whose outcome it decides"
    }

    fn role(&self) -> Role {
        Role::cleanup(Chores::DECIDED_BRANCHES).creating(Chores::FOLDING | Chores::DEAD_CODE)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        for _ in 0..MAX_ROUNDS {
            if editor.block_bound() == 1 {
                return;
            }
            let round =
                context.with_scratch(|round: &mut Round, context| round.run(editor, context));
            if round.has_threaded {
                // A copy has one predecessor, and folds only once its parameters have been replaced.
                tidy(editor, context);
                fold_and_tidy(editor, context);
                context.prune(editor);
                editor.apply_replacements();
            }
            // Another round would copy the costly blocks again, only to withdraw them again.
            if !round.has_threaded || round.has_withdrawn {
                return;
            }
        }
    }
}

#[derive(Default)]
struct Round {
    regions: Regions,
    branches: Vec<Branch>,
    /// Each edge that decides a branch. If an earlier test decides it, and not the edge's
    /// arguments, also that test's outcome.
    decided: Vec<(Edge, Option<bool>)>,
    /// The branches of original blocks whose condition has been set to a constant, and what it was.
    overwritten: SideTable<Region, Option<(Inst, Value)>>,
}

/// A branch that some of the edges into its block decide.
struct Branch {
    block: Block,
    region: Region,
    /// A range of `decided`.
    edges: Range<usize>,
    predecessors: usize,
}

#[derive(Default)]
struct Progress {
    has_threaded: bool,
    has_withdrawn: bool,
}

impl Round {
    fn run(&mut self, editor: &mut Editor<'_>, context: &mut Context) -> Progress {
        self.find_branches(editor, context);
        let mut progress = Progress::default();
        if self.branches.is_empty() {
            return progress;
        }
        self.copy_blocks(editor, context);
        self.regions.repair(editor, context, |editor, region| {
            if let Some((branch, condition)) = self.overwritten[region] {
                editor.set_arg(branch, 0, condition);
            }
        });
        for Branch { block, region, edges, .. } in &self.branches {
            let branch = editor.last_inst(*block);
            if self.regions.is_withdrawn(*region) {
                progress.has_withdrawn = true;
                context.remark(|| too_costly(branch, "bypassing this branch"));
                continue;
            }
            progress.has_threaded = true;
            for _ in edges.clone() {
                let message = "one way into the block decides this branch, and now bypasses it";
                context.remark(|| Remark::new(Outcome::Done, "threaded", branch, message));
            }
        }
        progress
    }

    /// Finds the branches that some edge decides. Later blocks come first, so that a block is
    /// copied once its own edges have their final targets.
    fn find_branches(&mut self, editor: &Editor<'_>, context: &mut Context) {
        let (cfg, order) = (context.cfg(editor), context.order(editor));
        self.branches.clear();
        self.decided.clear();
        for &block in order.reverse_postorder().iter().rev() {
            let incoming = cfg.incoming(block);
            if !context.work(incoming.len()) {
                return self.branches.clear();
            }
            if incoming.len() < 2
                || !is_short_branch(editor, block)
                || is_header(&cfg, &order, block)
            {
                continue;
            }
            let first = self.decided.len();
            for &edge in incoming {
                let earlier = earlier_outcome(editor, &cfg, edge);
                if (earlier.is_some() || args_decide(editor, edge)) && context.decide() {
                    self.decided.push((edge, earlier));
                }
            }
            if self.decided.len() > first {
                if self.branches.is_empty() {
                    self.regions.clear(editor);
                }
                let (region, edges) =
                    (self.regions.add(editor, &[block]), first..self.decided.len());
                self.branches.push(Branch { block, region, edges, predecessors: incoming.len() });
            }
        }
    }

    fn copy_blocks(&mut self, editor: &mut Editor<'_>, context: &mut Context) {
        self.overwritten.clear();
        for (position, branch) in self.branches.iter().enumerate() {
            let &Branch { block, region, ref edges, predecessors } = branch;
            // If every edge decides the branch, the last one keeps the block itself.
            let copies = edges.len().min(predecessors - 1);
            if !context.work(LARGEST_BLOCK * copies) {
                return self.branches.truncate(position);
            }
            if !self.regions.afford(editor, region, &[block], copies) {
                continue;
            }
            for (count, &(edge, earlier)) in self.decided[edges.clone()].iter().enumerate() {
                let mut target = block;
                if count < copies {
                    let share = 1.0 / predecessors as f32;
                    target = self.regions.copy(editor, region, &[block], share).block(block);
                    editor.redirect(edge, target);
                }
                if let Some((outcome, branch)) = earlier.zip(editor.last_inst(target)) {
                    if target == block {
                        self.overwritten[region] = Some((branch, editor.args(branch)[0]));
                    }
                    let outcome = editor.constant(outcome);
                    editor.set_arg(branch, 0, outcome);
                }
            }
        }
    }
}

fn is_short_branch(editor: &Editor<'_>, block: Block) -> bool {
    let branches = editor
        .last_inst(block)
        .is_some_and(|last| matches!(editor.op(last), Op::Branch | Op::Switch));
    let size = editor.insts(block).take(LARGEST_BLOCK + 1).count() + editor.edges(block).len() / 4;
    branches && size <= LARGEST_BLOCK
}

/// Whether the constants and types that an edge passes decide the branch of its target.
fn args_decide(editor: &Editor<'_>, edge: Edge) -> bool {
    let block = editor.target(edge);
    let says_more = |(&arg, &param): (&Value, &Value)| {
        editor.as_const(arg).is_some() || editor.type_of(arg) != editor.type_of(param)
    };
    if !editor.edge_args(edge).iter().zip(editor.params(block)).any(says_more) {
        return false;
    }
    let mut local: SmallVec<[(Value, Estimate); LARGEST_BLOCK]> = SmallVec::new();
    for inst in editor.insts(block) {
        let of = |value| match editor.def(value) {
            ValueDef::Param(owner, position) if owner == block => {
                Estimate::declared(editor, editor.edge_args(edge)[position])
            }
            _ => local
                .iter()
                .find(|known| known.0 == value)
                .map_or_else(|| Estimate::declared(editor, value), |known| known.1),
        };
        if editor.next_inst(inst).is_none() {
            return of(editor.args(inst)[0]).edge_taken(editor.edges(block).len()).is_some();
        }
        if let Some(known) = editor.result(inst).zip(Estimate::of_result(editor, inst, of)) {
            local.push(known);
        }
    }
    false
}

/// The outcome of the branch at an edge's target, if the only path to the edge has just made the same
/// test.
fn earlier_outcome(editor: &Editor<'_>, cfg: &Cfg, edge: Edge) -> Option<bool> {
    let condition_of = |block| {
        let branch = editor.last_inst(block).filter(|&last| editor.op(last) == Op::Branch)?;
        Some(editor.args(branch)[0])
    };
    let target = editor.target(edge);
    let on_edge = |value| match editor.def(value) {
        ValueDef::Param(owner, position) if owner == target => editor.edge_args(edge)[position],
        _ => value,
    };
    let condition = condition_of(target)?;
    let is_same_test = |earlier: Value| {
        let tests = editor.defining_inst(condition).zip(editor.defining_inst(earlier));
        earlier == on_edge(condition)
            || tests.is_some_and(|(test, earlier)| {
                let args = editor.args(test).iter().map(|&arg| on_edge(arg));
                matches!(editor.op(test), Op::IsType(_) | Op::Compare(_))
                    && editor.block_of(test) == Some(target)
                    && editor.op(test) == editor.op(earlier)
                    && args.eq(editor.args(earlier).iter().copied())
            })
    };
    let only_way_in = |&edge: &Edge| match *cfg.incoming(editor.source(edge)) {
        [only] => Some(only),
        _ => None,
    };
    let mut path = std::iter::successors(Some(edge), only_way_in).take(LOOK_BACK);
    let tested = path.find(|&edge| condition_of(editor.source(edge)).is_some_and(is_same_test))?;
    Some(editor.edges(editor.source(tested))[0] == tested)
}
