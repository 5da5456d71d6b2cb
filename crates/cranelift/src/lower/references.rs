//! The live references at each point that may collect.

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
    /// Whether the host wants those lists itself.
    tells_host: bool,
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
        // An exception exists from the start of its handler, wherever `catch` stands.
        let mut caught = Vec::new();
        liveness.for_each_inst(function, block, |inst, across| {
            if function.op(inst) == Op::Catch {
                caught.extend(function.results(inst).filter(|&value| is_tracked(value)));
            }
            if !may_collect(module, function, inst) {
                return;
            }
            let mut live = [across, &caught].concat();
            function.for_each_use(inst, |value| live.extend(is_tracked(value).then_some(value)));
            live.sort_unstable();
            live.dedup();
            lists[inst.index()] = Some(live.into());
        });
    }
    lists
}

/// The references whose live ranges, measured in instructions, are [too long](lifetimes) to list,
/// in ascending order.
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
        Op::Box(tag) | Op::BoxPair(tag) => module.tag(tag).is_allocated(),
        _ => function.effects(inst, module).may_collect(),
    }
}

impl Lowering<'_, '_> {
    pub(super) fn find_references(&mut self) -> Result<(), Error> {
        let (module, function, analyses) = (self.emit.module, self.function, self.analyses);
        let (chain, tells_host) =
            (self.host.root_chain(&mut self.emit), self.host.wants_live_references());
        if chain.is_none() && !tells_host {
            return Ok(());
        }
        let is_reference = |value| {
            function.as_const(value).is_none() && may_refer(module, function.type_of(value))
        };
        let long_lived =
            if tells_host { Vec::new() } else { long_lived(function, analyses, is_reference) };
        let is_listed = |value| is_reference(value) && long_lived.binary_search(&value).is_err();
        let listed = live_lists(module, function, analyses, is_listed);
        if let Some(chain) = chain {
            let mut roots: Vec<_> = listed.iter().flatten().flatten().copied().collect();
            roots.sort_unstable();
            roots.dedup();
            self.link_roots(chain, &long_lived, &roots)?;
        }
        self.references = LiveReferences { listed, tells_host };
        Ok(())
    }

    /// If the instruction may collect, tells the collector what is live and gives `true`.
    pub(super) fn publish_references(&mut self, inst: Inst) -> Result<bool, Error> {
        let live = self.references.listed.get_mut(inst.index()).and_then(Option::take);
        let Some(live) = live else { return Ok(false) };
        self.set_stack_map(&live);
        if self.references.tells_host {
            live.iter().for_each(|&value| self.load_root(value));
            let live = self.all_held(&live)?;
            self.host.live_references(&mut self.emit, &live);
        }
        Ok(true)
    }
}
