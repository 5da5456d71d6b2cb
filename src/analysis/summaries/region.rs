//! The summary of some blocks, with the values that they create.

use super::infer::{Inference, Inferred, Scope};
use super::{Summaries, Summary};
use crate::analysis::{Cfg, Dominators, FirstUses, Frequencies, Loops};
use crate::dataflow::Order;
use crate::ir::{Block, EntitySet, Function, Module, Op, Value};

/// A block that runs less often than this, for each run of the entry, is off the usual paths.
const USUAL_FREQUENCY: f32 = 0.1;

/// What some blocks of a function do, and which values they create.
///
/// A value is *created* if the blocks define it. Inputs and constants come from outside. A created
/// value is *temporal* if it, or what it holds, may depend on an effect or on mutable state; the
/// others are pure functions of the inputs.
#[derive(Clone, Debug)]
pub struct Region {
    summary: Summary,
    inputs: Vec<Value>,
    created: Vec<Value>,
    objects: Vec<Value>,
    temporal: Vec<Value>,
}

impl Region {
    pub(crate) fn new(
        summaries: &Summaries,
        module: &Module,
        function: &Function,
        blocks: impl IntoIterator<Item = Block>,
    ) -> Self {
        Self::within_budget(summaries, module, function, blocks, &mut |_| true)
    }

    /// Once `may_work` says no, the summary is the worst and every created value is temporal.
    pub(crate) fn within_budget(
        summaries: &Summaries,
        module: &Module,
        function: &Function,
        blocks: impl IntoIterator<Item = Block>,
        may_work: &mut dyn FnMut(usize) -> bool,
    ) -> Self {
        let mut scope = scope_of(function, blocks);
        let created = find_boundary(function, &mut scope);
        let mut inference = Inference::new(summaries, module, function, &scope);
        let summary = inference.run(may_work).summary;
        let is_object =
            |&value: &Value| match function.defining_inst(value).map(|it| function.op(it)) {
                Some(Op::New(_)) => true,
                Some(Op::Call(callee, _)) => {
                    summaries.of(callee).returns_created() && function.repr(value).is_managed()
                }
                _ => false,
            };
        let objects = created.iter().copied().filter(is_object).collect();
        let temporal = created.iter().copied().filter(|&it| inference.is_temporal(it)).collect();
        Self { summary, inputs: scope.inputs, created, objects, temporal }
    }

    /// Its effects. The parameters are its [`inputs`](Self::inputs), and what other blocks use counts
    /// as returned.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The parameters of the blocks at which it is entered, then the other values that it uses and
    /// does not define, constants apart.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The values that it creates, sorted.
    pub fn created_values(&self) -> &[Value] {
        &self.created
    }

    /// The created values that are new objects, its own or a callee's, sorted.
    pub fn created_objects(&self) -> &[Value] {
        &self.objects
    }

    /// The created values that are temporal, sorted.
    pub fn temporal_values(&self) -> &[Value] {
        &self.temporal
    }
}

pub(super) fn summarize_function(
    summaries: &Summaries,
    module: &Module,
    function: &Function,
    may_work: &mut dyn FnMut(usize) -> bool,
) -> Inferred {
    let mut scope = scope_of(function, function.blocks());
    scope.inputs = function.params(function.entry()).to_vec();
    Inference::new(summaries, module, function, &scope).run(may_work)
}

pub(super) fn summarize_usual_paths(
    summaries: &Summaries,
    module: &Module,
    function: &Function,
) -> Summary {
    let cfg = Cfg::new(function);
    let dominators = Dominators::new(&cfg);
    let loops = Loops::new(&cfg, dominators.order());
    let mut frequencies = Frequencies::default();
    frequencies.compute(function, &cfg, &dominators, &loops);
    let is_usual =
        |&block: &Block| block == function.entry() || frequencies.block(block) >= USUAL_FREQUENCY;
    Region::new(summaries, module, function, function.blocks().filter(is_usual)).summary
}

/// The scope of those of `blocks` that are reachable. Its inputs and outputs are still empty.
fn scope_of(function: &Function, blocks: impl IntoIterator<Item = Block>) -> Scope {
    let entry = function.entry();
    // A function of one block needs no graph.
    let order = (!function.edges(entry).is_empty()).then(|| Order::new(&Cfg::new(function)));
    let is_reachable = |block| order.as_ref().map_or(block == entry, |it| it.is_reachable(block));
    let inside: EntitySet<Block> =
        blocks.into_iter().filter(|&it| function.has_block(it) && is_reachable(it)).collect();
    let mut blocks =
        order.as_ref().map_or_else(|| vec![entry], |it| it.reverse_postorder().to_vec());
    blocks.retain(|&block| inside.contains(block));
    let has_cycle = order.is_some_and(|order| {
        blocks.iter().any(|&block| {
            let mut targets = function.edges(block).iter().map(|&edge| function.target(edge));
            targets.any(|target| inside.contains(target) && order.is_retreating(block, target))
        })
    });
    Scope { blocks, inside, inputs: Vec::new(), outputs: Vec::new(), has_cycle }
}

/// Fills in the inputs and the outputs, and returns the created values.
fn find_boundary(function: &Function, scope: &mut Scope) -> Vec<Value> {
    let Scope { blocks, inside, inputs, outputs, .. } = scope;
    let others = || function.blocks().filter(|&block| !inside.contains(block));
    let targets = others().flat_map(|block| function.edges(block)).map(|&it| function.target(it));
    let entered: EntitySet<Block> = targets.chain([function.entry()]).collect();
    let mut created = Vec::new();
    for &block in &*blocks {
        let params = if entered.contains(block) { &mut *inputs } else { &mut created };
        params.extend_from_slice(function.params(block));
        created.extend(function.insts(block).flat_map(|inst| function.results(inst)));
    }
    let mut known: EntitySet<Value> = inputs.iter().chain(&created).copied().collect();
    let mut first_uses = FirstUses::default();
    first_uses.clear(function);
    for block in others() {
        for_each_use(function, block, &mut first_uses, |value| {
            outputs.extend(known.contains(value).then_some(value));
        });
    }
    first_uses.clear(function);
    for &block in &*blocks {
        for_each_use(function, block, &mut first_uses, |value| {
            let is_new = known.insert(value);
            inputs.extend((is_new && function.as_const(value).is_none()).then_some(value));
        });
        for &edge in function.edges(block) {
            if !inside.contains(function.target(edge)) {
                outputs.extend_from_slice(function.edge_args(edge));
            }
        }
    }
    created.sort_unstable();
    created
}

fn for_each_use(
    function: &Function,
    block: Block,
    first_uses: &mut FirstUses,
    mut visit: impl FnMut(Value),
) {
    function.insts(block).for_each(|inst| first_uses.for_each_input(function, inst, &mut visit));
    function
        .edges(block)
        .iter()
        .flat_map(|&edge| function.edge_args(edge))
        .copied()
        .for_each(visit);
}
