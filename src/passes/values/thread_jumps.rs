//! Sends an edge past a branch whose outcome that edge decides.
//!
//! ```text
//! less:  jump test(true)              less:  jump yes
//! other: jump test(false)       =>    other: jump no
//! test(v): branch v, yes, no
//! ```
//!
//! An inlined predicate ends so, and so does a second test of a condition just after the paths of
//! the first have met. The edge gets its own copy of the short block that branches, which runs what
//! the original would, and `simplify` folds the copy. A loop's header is never copied, so no loop
//! gains a second entry.
//!
//! Each edge is given at most one small copy in each of a few rounds, so the time is linear.

use smallvec::SmallVec;

use super::cleanup::{fold_and_tidy, is_header, prune, tidy};
use super::estimate::Estimate;
use super::regions::Regions;
use crate::analysis::Cfg;
use crate::ir::{Block, Edge, Editor, Op, Value, ValueDef};
use crate::passes::{Chores, Context, Outcome, Pass, Remark, Role};

/// The most instructions of a block that is copied.
const LARGEST_BLOCK: usize = 10;
/// How many blocks back an earlier test of the same condition is looked for.
const LOOK_BACK: usize = 4;
const MOST_ROUNDS: usize = 3;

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
        for _ in 0..MOST_ROUNDS {
            if editor.block_bound() == 1
                || !context.with_scratch(|scratch, context| thread(editor, context, scratch))
            {
                break;
            }
            // A copy has one way in, and folds only once its parameters have become the arguments.
            tidy(editor, context);
            fold_and_tidy(editor, context);
            prune(editor, context);
            editor.apply_replacements();
        }
    }
}

#[derive(Default)]
struct Scratch {
    regions: Regions,
    decided: Vec<Decided>,
}

struct Decided {
    edge: Edge,
    /// The outcome of an earlier test, if that is what decides the branch.
    earlier: Option<bool>,
    /// Whether every other way in has been given a copy, so that this one keeps the block itself.
    is_last: bool,
}

/// One round. Says whether it changed anything.
fn thread(
    editor: &mut Editor<'_>,
    context: &mut Context,
    Scratch { regions, decided }: &mut Scratch,
) -> bool {
    let (cfg, order) = (context.cfg(editor), context.order(editor));
    decided.clear();
    // Last first, so that an edge is copied with the target that it ends up with.
    for &block in order.reverse_postorder().iter().rev() {
        let incoming = cfg.incoming(block);
        if !context.work(incoming.len()) {
            break;
        }
        if incoming.len() < 2 || !is_short_branch(editor, block) || is_header(&cfg, &order, block) {
            continue;
        }
        let first = decided.len();
        for &edge in incoming {
            let earlier = earlier_outcome(editor, &cfg, edge);
            if (earlier.is_some() || args_decide(editor, edge)) && context.decide() {
                let is_last = decided.len() - first + 1 == incoming.len();
                decided.push(Decided { edge, earlier, is_last });
            }
        }
    }
    if decided.is_empty() {
        return false;
    }
    regions.clear(editor);
    for &Decided { edge, earlier, is_last } in decided.iter() {
        let block = editor.target(edge);
        let passed = editor.edges(block).iter().map(|&onward| editor.edge_args(onward).len());
        if !context.work(LARGEST_BLOCK + passed.sum::<usize>()) {
            break;
        }
        context.remark(|| {
            Remark::new(
                Outcome::Done,
                "threaded",
                editor.last_inst(block),
                "one way into the block decides this branch, and now bypasses it",
            )
        });
        let share = 1.0 / cfg.incoming(block).len() as f32;
        let copy = if is_last { block } else { regions.copy(editor, &[block], share).block(block) };
        editor.redirect(edge, copy);
        if let Some((outcome, branch)) = earlier.zip(editor.last_inst(copy)) {
            let outcome = editor.constant(outcome);
            editor.set_arg(branch, 0, outcome);
        }
    }
    drop((cfg, order));
    regions.mend_uses(editor, context);
    true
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
    let mut local: SmallVec<[(Value, Estimate); LARGEST_BLOCK]> = SmallVec::new();
    for inst in editor.insts(block) {
        let of = |value| match editor.def(value) {
            ValueDef::Param(owner, position) if owner == block => {
                Estimate::declared(editor, editor.edge_args(edge)[position])
            }
            _ => local
                .iter()
                .find(|known| known.0 == value)
                .map_or(Estimate::declared(editor, value), |known| known.1),
        };
        if editor.next_inst(inst).is_none() {
            return of(editor.args(inst)[0]).edge_taken(editor.edges(block).len()).is_some();
        }
        local.extend(editor.result(inst).zip(Estimate::of_result(editor, inst, of)));
    }
    false
}

/// How the condition of an edge's target came out, if the only way to the edge has just tested it.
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
