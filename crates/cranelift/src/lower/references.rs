//! The live references at each point that may collect.

use std::collections::HashMap;

use unheap::dataflow::Liveness;
use unheap::ir::{Function, Inst, Module, Op, Type, Value};

use super::{Analyses, Lowering};
use crate::{Error, lifetimes};

/// In a function with fewer instructions, all references are listed wherever they are live.
const FEW_INSTRUCTIONS: usize = 512;
/// How many references the lists may hold across the average instruction.
const LIVE_PER_INSTRUCTION: usize = 16;

#[derive(Default)]
pub(super) struct LiveReferences {
    /// By the index of an instruction that may collect: the references that it or later code uses.
    listed: Vec<Option<Box<[Value]>>>,
    /// The references that are in no list because the host keeps them, each with its position.
    kept: HashMap<Value, usize>,
}

fn live_lists(
    module: &Module,
    function: &Function,
    analyses: &Analyses,
    is_tracked: impl Fn(Value) -> bool,
) -> Vec<Option<Box<[Value]>>> {
    let mut liveness = Liveness::default();
    liveness.compute(function, &analyses.cfg, &is_tracked);
    let mut lists = vec![None; function.inst_bound()];
    for &block in analyses.reverse_postorder() {
        liveness.for_each_inst(function, block, |inst, across| {
            if !may_collect(module, function, inst) {
                return;
            }
            let mut live = across.to_vec();
            function.for_each_use(inst, |value| live.extend(is_tracked(value).then_some(value)));
            live.sort_unstable();
            live.dedup();
            lists[inst.index()] = Some(live.into());
        });
    }
    lists
}

/// The references whose live ranges, measured in instructions, are [too long](lifetimes) to list.
fn long_lived(
    function: &Function,
    analyses: &Analyses,
    is_reference: impl Fn(Value) -> bool,
) -> Vec<Value> {
    let insts = || analyses.reverse_postorder().iter().flat_map(|&block| function.insts(block));
    let inst_count = insts().count();
    if inst_count < FEW_INSTRUCTIONS {
        return Vec::new();
    }
    let mut uses = Vec::new();
    for inst in insts() {
        function
            .for_each_use(inst, |it| uses.extend(is_reference(it).then_some((it, inst.index()))));
    }
    let home = |value| {
        let first_of_block = || function.insts(function.defining_block(value)?).next();
        function.defining_inst(value).or_else(first_of_block).map_or(0, Inst::index)
    };
    let predecessors = |inst| {
        let inst = Inst::from_index(inst);
        let previous = function.prev_inst(inst);
        let started = function.block_of(inst).filter(|_| previous.is_none());
        let edges = started.into_iter().flat_map(|block| analyses.cfg.incoming(block));
        let branches = edges.filter_map(|&edge| function.last_inst(function.source(edge)));
        previous.into_iter().chain(branches).map(Inst::index)
    };
    let budget = LIVE_PER_INSTRUCTION * inst_count;
    lifetimes::too_long(uses, home, function.inst_bound(), predecessors, budget)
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
    pub(super) fn find_references(&mut self) {
        let (module, function, analyses) = (self.emit.module, self.function, self.analyses);
        let is_reference = |value| {
            function.as_const(value).is_none() && may_refer(module, function.type_of(value))
        };
        let long_lived = long_lived(function, analyses, is_reference);
        let LiveReferences { listed, kept } = &mut self.references;
        if !long_lived.is_empty() && self.host.reserve_references(&mut self.emit, long_lived.len())
        {
            *kept = long_lived.into_iter().zip(0..).collect();
        }
        let is_listed = |value| is_reference(value) && !kept.contains_key(&value);
        *listed = live_lists(module, function, analyses, is_listed);
    }

    /// Hands the host those of these newly defined values that it keeps.
    pub(super) fn keep_references(
        &mut self,
        values: impl Iterator<Item = Value>,
    ) -> Result<(), Error> {
        for value in values {
            if let Some(&position) = self.references.kept.get(&value) {
                let held = self.held(value)?;
                self.host.keep_reference(&mut self.emit, position, held);
            }
        }
        Ok(())
    }

    pub(super) fn publish_references(&mut self, inst: Inst) -> Result<(), Error> {
        if let Some(live) = self.references.listed.get_mut(inst.index()).and_then(Option::take) {
            let live = self.all_held(&live)?;
            self.host.live_references(&mut self.emit, &live);
        }
        Ok(())
    }
}
