//! The live references at each point that may collect.

use unheap::dataflow::Liveness;
use unheap::ir::{Function, Inst, Module, Op, Type, Value};

use super::{Analyses, Lowering};
use crate::Error;

/// By the index of an instruction: the references that it or later code uses, if it may collect.
pub(super) struct LiveReferences(Vec<Option<Box<[Value]>>>);

impl LiveReferences {
    pub(super) fn new(module: &Module, function: &Function, analyses: &Analyses) -> Self {
        let is_tracked = |value| {
            function.as_const(value).is_none() && may_refer(module, function.type_of(value))
        };
        let mut liveness = Liveness::default();
        liveness.compute(function, &analyses.cfg, is_tracked);
        let mut references = vec![None; function.inst_bound()];
        for &block in analyses.reverse_postorder() {
            liveness.for_each_inst(function, block, |inst, across| {
                if !may_collect(module, function, inst) {
                    return;
                }
                let mut live = across.to_vec();
                function
                    .for_each_use(inst, |value| live.extend(is_tracked(value).then_some(value)));
                live.sort_unstable();
                live.dedup();
                references[inst.index()] = Some(live.into());
            });
        }
        Self(references)
    }
}

fn may_refer(module: &Module, ty: Type) -> bool {
    module.may_be_object(ty)
        || module.possible_tags(ty).iter().any(|t| module.tag(t).is_allocated())
}

fn may_collect(module: &Module, function: &Function, inst: Inst) -> bool {
    match function.op(inst) {
        Op::New(_) => true,
        Op::Box(tag) => module.tag(tag).is_allocated(),
        _ => function.effects(inst, module).may_collect(),
    }
}

impl Lowering<'_, '_> {
    pub(super) fn publish_references(&mut self, inst: Inst) -> Result<(), Error> {
        if let Some(live) = self.references.as_mut().and_then(|all| all.0[inst.index()].take()) {
            let live = self.all_held(&live)?;
            self.host.live_references(&mut self.emit, &live);
        }
        Ok(())
    }
}
