//! Makes one loop of two where the outer does nothing but enter the inner.
//!
//! ```text
//! outer(sum, i): jump inner(i)
//! inner(j):      ...                  =>   inner(j, sum): ...
//!   branch skip, inner(j1), take             branch skip, inner(j1, sum), take
//! take: jump outer(sum1, j1)               take: jump inner(j1, sum1)
//! ```
//!
//! Inlining a filter into its consumer leaves such a nest. Every path runs the same instructions as
//! before. An inner loop that starts a variable afresh is a real nest, with invariants of its own to
//! hoist, and stays. The cost is that of finding the loops, and of the arguments that are added. Those
//! would be cubic in the depth of a nest that merged whole, so they are limited.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::analysis::{Cfg, Loop, Loops};
use crate::ir::{Block, Edge, Editor, Op, Value, ValueDef};
use crate::passes::values::allowance::{Allowance, too_costly};
use crate::passes::{Context, Outcome, Pass, Remark};

/// A merge that writes at most this many arguments does not draw on the function's allowance.
const FREE_ARGS: usize = 32;

/// The pass `merge_loops`: makes one loop of two where the outer only enters the inner.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MergeLoops;

impl MergeLoops {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for MergeLoops {
    fn name(&self) -> &'static str {
        "merge_loops"
    }

    fn description(&self) -> &'static str {
        "makes one loop of two where the outer only enters the inner"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !editor.blocks().any(|block| forwarding_edge(editor, block).is_some()) {
            return;
        }
        let (cfg, loops) = (context.cfg(editor), context.loops(editor));
        // The edges that a merge has moved to each header, which the graph does not know of.
        let mut moved = FxHashMap::<Loop, Vec<Edge>>::default();
        let mut allowance = Allowance::for_function(editor);
        for outer in loops.iter() {
            let header = loops.header(outer);
            let Some((edge, inner)) = only_enters(editor, &loops, outer) else { continue };
            let mut entries = moved.remove(&outer).unwrap_or_default();
            entries.extend_from_slice(cfg.incoming(header));
            entries.retain(|&entry| editor.has_block(editor.source(entry)));
            let (added, jump) = (editor.params(header).len(), editor.last_inst(header));
            let args = entries.len() * (1 + added + editor.edge_args(edge).len())
                + cfg.incoming(loops.header(inner)).len() * added;
            if !allowance.take(args.saturating_sub(FREE_ARGS)) {
                context.remark(|| too_costly(jump, "merging these loops"));
                continue;
            }
            if !context.work(args) || !context.decide() {
                return;
            }
            context.remark(|| {
                Remark::new(
                    Outcome::Done,
                    "loops_merged",
                    jump,
                    "this loop only entered another, so the two are now one",
                )
            });
            merge(editor, &cfg, edge, &entries);
            moved.insert(inner, entries);
        }
    }
}

/// The jump of a block that only passes on some of its parameters.
fn forwarding_edge(editor: &Editor<'_>, block: Block) -> Option<Edge> {
    let is_empty = editor.first_inst(block).is_some_and(|first| editor.op(first) == Op::Jump);
    let &edge = editor.edges(block).first().filter(|_| is_empty && block != editor.entry())?;
    editor
        .edge_args(edge)
        .iter()
        .all(|&arg| position_in(editor, block, arg).is_some())
        .then_some(edge)
}

fn position_in(editor: &Editor<'_>, block: Block, value: Value) -> Option<usize> {
    match editor.def(value) {
        ValueDef::Param(owner, position) if owner == block => Some(position),
        _ => None,
    }
}

/// The inner loop that an outer loop's header only jumps to, with the edge. Both must be reducible, so
/// that the inner loop has no other entry.
fn only_enters(editor: &Editor<'_>, loops: &Loops<Block>, outer: Loop) -> Option<(Edge, Loop)> {
    let edge = forwarding_edge(editor, loops.header(outer))?;
    let inner =
        loops.headed_by(editor.target(edge)).filter(|&it| loops.parent(it) == Some(outer))?;
    (!loops.is_irreducible(outer) && !loops.is_irreducible(inner)).then_some((edge, inner))
}

/// Moves the outer header's parameters and its incoming edges to the inner header.
fn merge(editor: &mut Editor<'_>, cfg: &Cfg, edge: Edge, entries: &[Edge]) {
    let (outer, inner) = (editor.source(edge), editor.target(edge));
    let passed = editor.edge_args(edge).iter().filter_map(|&arg| position_in(editor, outer, arg));
    let passed: SmallVec<[usize; 8]> = passed.collect();
    for param in SmallVec::<[Value; 8]>::from(editor.params(outer)) {
        let carried = editor.add_param(inner, editor.type_of(param));
        editor.replace(param, carried);
        cfg.incoming(inner).iter().for_each(|&other| editor.push_edge_arg(other, carried));
    }
    for &entry in entries {
        let given = editor.edge_args(entry);
        let args = passed.iter().map(|&position| given[position]).chain(given.iter().copied());
        editor.retarget(entry, inner, &args.collect::<SmallVec<[Value; 8]>>());
    }
    editor.remove_block(outer);
}
