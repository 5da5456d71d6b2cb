//! Reference counts: the changes between a function's plain form and its counted one.
//!
//! ```text
//! a = load list.head                  a = load list.head        ; borrowed, so not retained
//! n = new Node                        n = new Node
//! store n.item, a               =>    retain a
//! store_global last, n                store n.item, a           ; overwrites a default
//!                                     old = load_global last
//!                                     store_global last, n      ; the last use moves
//!                                     release old
//! ```
//!
//! [`place`] works in four steps. `names` finds the values that are one object. `overwrites` finds
//! what each store replaces. `loans` decides which values *own* a reference and which borrow, from
//! the writes that each is live across (`hazards`). `plan` follows the owners through each block by
//! their liveness, and `apply` makes the edits. Naive counting is the same with every value an owner
//! and no moves. `ranges` keeps the liveness that both use linear in size.
//!
//! No other pass sees counts. The manager [`erase`](erase())s them first, and [`anchor`]s the lifetimes that a
//! destructor could observe.

mod anchors;
mod apply;
mod bulk;
mod conventions;
mod erase;
mod hazards;
mod loans;
mod names;
mod overwrites;
mod plan;
mod ranges;

use std::borrow::Cow;

pub(super) use anchors::{anchor, drop_idle_params};
pub(super) use conventions::infer_conventions;
pub(super) use erase::erase;
pub(super) use overwrites::replaced_type;
pub(super) use plan::{Plan, Why};
pub(super) use ranges::MAX_RANGE;

use crate::analysis::{Cfg, Dominators, Summaries};
use crate::ir::{Editor, Function, Module};
use loans::Owners;
use names::Names;
use overwrites::Overwrites;

/// Places the fewest counts that it can find in a plain function whose blocks are all reachable. If
/// `may_work` refuses, it returns `None` and the function is still plain.
pub(super) fn place(
    editor: &mut Editor<'_>,
    summaries: &Summaries,
    max_range: usize,
    mut may_work: impl FnMut(usize) -> bool,
) -> Option<Plan> {
    may_work(editor.inst_count()).then_some(())?;
    bulk::loop_over_references(editor);
    apply::catch_once(editor);
    let cfg = Cfg::new(editor);
    let dominators = Dominators::new(&cfg);
    let names = Names::new(editor, editor.module(), &cfg, &dominators, true, max_range);
    let overwrites = Overwrites::find(&names);
    let owners = Owners::fewest(&names, &overwrites, summaries, &mut may_work)?;
    let plan = Plan::new(&names, &owners, &overwrites, Some(summaries));
    apply::apply(editor, &cfg, &plan);
    Some(plan)
}

/// Counts naively: every value owns a reference. If `trusts_types` is false, every `ref` and `any`
/// is counted, whatever its type claims.
pub(super) fn place_naively(editor: &mut Editor<'_>, trusts_types: bool) -> Plan {
    bulk::loop_over_references(editor);
    apply::catch_once(editor);
    let cfg = Cfg::new(editor);
    let dominators = Dominators::new(&cfg);
    let names = Names::new(editor, editor.module(), &cfg, &dominators, trusts_types, MAX_RANGE);
    let plan = Plan::new(&names, &Owners::all(&names), &Overwrites::default(), None);
    apply::apply(editor, &cfg, &plan);
    plan
}

/// A copy of a valid function with naive counting in place of any that it has. Its instructions
/// keep their handles. If `trusts_types` is false, the counts stay balanced even when a claimed
/// type is wrong.
#[cfg(feature = "check")]
pub(crate) fn counted_naively(
    module: &Module,
    function: &Function,
    trusts_types: bool,
) -> Function {
    let mut copy = function.clone();
    let mut editor = Editor::batching(&mut copy, module);
    erase(&mut editor);
    place_naively(&mut editor, trusts_types);
    drop(editor);
    copy
}

/// A function as the passes may copy it into another: plain and anchored. `None` if it cannot be anchored.
pub(super) fn ready_to_copy<'f>(module: &Module, body: &'f Function) -> Option<Cow<'f, Function>> {
    if !body.is_counted() && !module.has_watched_layouts() {
        return Some(Cow::Borrowed(body));
    }
    let mut copy = body.clone();
    let mut editor = Editor::batching(&mut copy, module);
    erase(&mut editor);
    let is_anchored = anchor(&mut editor);
    drop(editor);
    is_anchored.then_some(Cow::Owned(copy))
}
