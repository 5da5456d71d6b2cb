//! A quick look for the allocations that a value may come from, for deciding what is worth trying.

use smallvec::SmallVec;

use crate::analysis::Cfg;
use crate::ir::{Function, Inst, Op, Value, ValueDef};

/// How many values are looked at.
pub(super) const MAX_SEARCH: usize = 16;

/// What a search looks through, besides boxes and refinements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::passes) enum Through {
    /// Block parameters and selects.
    Merges,
    /// Those, and loads, for which it finds the container.
    Loads,
}

/// Some of the `new`s whose object a value may be.
pub(in crate::passes) fn allocations_behind(
    function: &Function,
    cfg: &Cfg,
    value: Value,
    through: Through,
) -> SmallVec<[Inst; 4]> {
    let (mut values, mut sites) = (SmallVec::<[Value; MAX_SEARCH]>::new(), SmallVec::new());
    let add = |values: &mut SmallVec<[Value; MAX_SEARCH]>, value: Value| {
        if values.len() < MAX_SEARCH
            && function.repr(value).is_managed()
            && !values.contains(&value)
        {
            values.push(value);
        }
    };
    add(&mut values, value);
    let mut next = 0;
    while let Some(&value) = values.get(next) {
        next += 1;
        match function.def(value) {
            ValueDef::Result(inst, _) => match function.op(inst) {
                Op::New(_) => sites.push(inst),
                Op::Load(_) | Op::LoadElement(_) if through == Through::Loads => {
                    add(&mut values, function.args(inst)[0])
                }
                Op::Select | Op::Box(_) | Op::Unbox(_) | Op::GuardType(_) | Op::Assume(_) => {
                    function.args(inst).iter().for_each(|&arg| add(&mut values, arg))
                }
                _ => {}
            },
            ValueDef::Param(block, position) => {
                let edges = cfg.incoming(block).iter().take(MAX_SEARCH);
                edges.for_each(|&edge| add(&mut values, function.edge_args(edge)[position]));
            }
            ValueDef::Const(_) => {}
        }
    }
    sites
}
