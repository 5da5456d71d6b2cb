//! Finds the *suspects* of a loop: the allocations that might be removed if it were unrolled. This
//! only chooses which loops are tried, so a wrong answer costs only time or an allocation.

use smallvec::SmallVec;

use crate::analysis::Loop;
use crate::ir::{Editor, Inst, Op, Value, ValueDef};
use crate::passes::loops::view::LoopView;
use crate::passes::objects::{Through, allocations_behind};

/// How many values are looked at to learn whether one differs from trip to trip.
const MAX_SEARCH: usize = 16;
/// The search of a loop ends once it has found this many allocations.
const MAX_SUSPECTS: usize = 32;

/// How many inner loops are searched too. A nest is at most four deep, which bounds the recursion.
const MAX_DEPENDENT_LOOPS: usize = 4;

/// Instructions that allocate.
pub(super) type Sites = SmallVec<[Inst; 4]>;

/// The suspects of a loop, and the steps taken to find them. An allocation is one if the loop
/// carries its object, or if an index, a length or a `select` on it depends on the trip. The
/// suspects of an inner loop are included if its count depends on the trip.
pub(super) fn suspects(editor: &Editor<'_>, view: LoopView<'_>) -> (Sites, usize) {
    let (mut sites, mut steps) = (Sites::new(), 0);
    let mut dependent = SmallVec::<[Loop; 2]>::new();
    let mut add = |value: Value| {
        if sites.len() < MAX_SUSPECTS {
            sites.extend(allocations_behind(editor, view.cfg, value, Through::Loads));
        }
    };
    for &param in editor.params(view.header()) {
        steps += 1;
        if editor.module().may_be_object(editor.type_of(param)) {
            add(param);
        }
    }
    for inst in view.loops.nodes(view.own).iter().flat_map(|&block| editor.insts(block)) {
        steps += 1;
        let result = || editor.result(inst).expect("it has a result");
        let (object, deciding) = match (editor.op(inst), editor.args(inst)) {
            (Op::LoadElement(_) | Op::StoreElement(_), args) => (args[0], &args[1..2]),
            (Op::Fill(_) | Op::Copy(..), args) => (args[0], &args[1..]),
            (Op::Select, args) if editor.repr(args[1]).is_managed() => (result(), &args[..1]),
            (Op::New(layout), args) if editor.module().array(layout).is_some() => (result(), args),
            (Op::Branch, &[condition]) => {
                let inner = inner_loop_left_by(editor, view, inst)
                    .filter(|it| dependent.len() < MAX_DEPENDENT_LOOPS && !dependent.contains(it));
                dependent.extend(inner.filter(|_| varies(editor, view, condition)));
                continue;
            }
            _ => continue,
        };
        if deciding.iter().take(MAX_SEARCH).any(|&value| varies(editor, view, value)) {
            add(object);
        }
    }
    for own in dependent {
        let (more, more_steps) = suspects(editor, LoopView { own, ..view });
        sites.extend(more.into_iter().take(MAX_SUSPECTS.saturating_sub(sites.len())));
        steps += more_steps;
    }
    (sites, steps)
}

/// The loop inside this one that a branch may leave.
fn inner_loop_left_by(editor: &Editor<'_>, view: LoopView<'_>, branch: Inst) -> Option<Loop> {
    let block = editor.block_of(branch)?;
    let inner = view.loops.innermost(block).filter(|&inner| inner != view.own)?;
    let leaves = |&edge| !view.loops.contains(inner, editor.target(edge));
    editor.edges(block).iter().any(leaves).then_some(inner)
}

/// Whether a number or condition is computed from a parameter of the loop's header.
fn varies(editor: &Editor<'_>, view: LoopView<'_>, value: Value) -> bool {
    if editor.repr(value).is_managed() {
        return false;
    }
    let mut values = SmallVec::<[Value; 2 * MAX_SEARCH]>::from_elem(value, 1);
    for next in 0..MAX_SEARCH {
        match values.get(next).map(|&value| editor.def(value)) {
            Some(ValueDef::Param(block, _)) if block == view.header() => return true,
            Some(ValueDef::Param(block, position)) if view.contains(block) => {
                let edges = view.cfg.incoming(block).iter().take(2);
                values.extend(edges.map(|&edge| editor.edge_args(edge)[position]));
            }
            Some(ValueDef::Result(inst, _)) => {
                values.extend(editor.args(inst).iter().copied().take(2))
            }
            Some(_) => {}
            None => break,
        }
    }
    false
}
