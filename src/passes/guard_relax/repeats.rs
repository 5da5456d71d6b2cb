//! Keeps a guard as strong as a later one that it makes redundant, so that relaxing adds no tests.
//!
//! ```text
//! a = guard_type x, int          ; nothing uses `a`
//! loop(v = x):
//!   b = guard_type v, int        ; `gvn` removes this, unless the first has gone
//! ```
//!
//! No demand links the two, since the second guards `x` through the parameter `v`, and not the
//! first's result. So each guard that stays looks for the guards that dominate it on the same
//! value, and at a merge for those that dominate the edges. Such a guard takes on the later one's
//! type if it stays anyway, or if the later ones run more often than it does.

use rustc_hash::FxHashMap;

use super::graph::{Guard, GuardId, Rule, Source, TypeGraph};
use super::uses::Use;
use crate::analysis::{Dominators, Frequencies};
use crate::ir::{Block, Inst, Op, SideTable, Type, Value, ValueDef};
use crate::tables::wipe;

/// How many of the guards on one value are looked at.
const GUARDS_OF_A_VALUE: usize = 8;
/// How many searches may pass through one parameter. The hottest guards search first.
const SEARCHES_OF_A_PARAM: u8 = 3;
/// How far up the dominator tree a guard looks for a merge, and the most edges that this may have.
const STEPS_TO_A_MERGE: usize = 4;
const WIDEST_MERGE: usize = 8;
/// Frequencies are estimates, so a guard has to run this much more often than another to count as hotter.
const HOTTER: f32 = 1.05;

/// The later guards that a guard would make redundant.
#[derive(Clone, Copy, Debug)]
struct Later {
    ty: Type,
    frequency: f32,
    hottest: Inst,
}

#[derive(Debug, Default)]
pub(super) struct Repeats {
    /// The first few guards on each value, keyed by the value without its refinements.
    guards_of: FxHashMap<Value, [Option<GuardId>; GUARDS_OF_A_VALUE]>,
    /// How many searches have passed through each parameter, and the last of them.
    searches: SideTable<Value, (u8, Option<Inst>)>,
    /// The guards' places in reverse postorder.
    ranks: SideTable<GuardId, u32>,
    later: SideTable<GuardId, Option<Later>>,
    demands: Vec<Use>,
    staying: Vec<(f32, GuardId)>,
    /// Values, each at the end of a block or before a guard of it.
    worklist: Vec<(Value, Block, Option<GuardId>)>,
}

impl Repeats {
    /// Whether one guard changes while another stays.
    pub(super) fn are_possible(graph: &TypeGraph) -> bool {
        graph.guards.len() > 1
            && graph.guards.iter().any(Guard::changes)
            && graph.guards.iter().any(|guard| guard.relaxed.is_some())
    }

    /// The demands that keep each guard as strong as the later ones that it makes redundant.
    /// Finding them takes a bounded number of steps for each guard and edge argument.
    pub(super) fn demands(
        &mut self,
        source: Source<'_>,
        graph: &TypeGraph,
        dominators: &Dominators<Block>,
        frequencies: &Frequencies,
    ) -> &[Use] {
        let function = source.function;
        let block_of = |guard: &Guard| function.block_of(guard.inst).expect("it is placed");
        wipe(&mut self.guards_of);
        self.searches.clear();
        self.later.reset(graph.guards.len());
        self.staying.clear();
        let blocks = dominators.order().reverse_postorder().iter();
        for (rank, inst) in (0..).zip(blocks.flat_map(|&block| function.insts(block))) {
            let result =
                function.result(inst).filter(|_| matches!(function.op(inst), Op::GuardType(_)));
            let Some(Rule::Guard(id)) =
                result.and_then(|it| graph.find(it)).map(|it| graph.nodes[it].rule)
            else {
                continue;
            };
            let guard = &graph.guards[id];
            self.ranks[id] = rank;
            let known =
                self.guards_of.entry(function.unrefined(function.args(guard.inst)[0])).or_default();
            known
                .iter_mut()
                .find(|slot| slot.is_none())
                .into_iter()
                .for_each(|slot| *slot = Some(id));
            if guard.relaxed.is_some() {
                self.staying.push((frequencies.block(block_of(guard)), id));
            }
        }
        self.staying.sort_by(|a, b| b.0.total_cmp(&a.0));
        for position in 0..self.staying.len() {
            let (frequency, id) = self.staying[position];
            let guard = &graph.guards[id];
            let later =
                Later { ty: guard.relaxed.expect("it stays"), frequency, hottest: guard.inst };
            self.worklist.push((function.args(guard.inst)[0], block_of(guard), Some(id)));
            self.search(source, graph, dominators, later);
        }
        self.demands.clear();
        self.demands.extend(self.later.iter().filter_map(|(id, later)| {
            let (later, guard) = (later.as_ref()?, &graph.guards[id]);
            let pays = guard.relaxed.is_some()
                || later.frequency > HOTTER * frequencies.block(block_of(guard));
            pays.then_some((function.result(guard.inst)?, later.ty, later.hottest))
        }));
        &self.demands
    }

    /// Finds the earlier guards that would make this one redundant, and adds its frequency to what
    /// each of them saves.
    fn search(
        &mut self,
        source: Source<'_>,
        graph: &TypeGraph,
        dominators: &Dominators<Block>,
        later: Later,
    ) {
        let Source { types, function, cfg } = source;
        while let Some((value, block, before)) = self.worklist.pop() {
            let root = function.unrefined(value);
            let dominates = |&id: &GuardId| match function.block_of(graph.guards[id].inst) {
                Some(own) if own == block => {
                    before.is_none_or(|before| self.ranks[id] < self.ranks[before])
                }
                own => own.is_some_and(|own| dominators.dominates(own, block)),
            };
            let earlier = self
                .guards_of
                .get(&root)
                .into_iter()
                .flatten()
                .flatten()
                .copied()
                .filter(dominates);
            if earlier
                .clone()
                .any(|id| graph.guards[id].relaxed.is_some_and(|ty| types.fits(ty, later.ty)))
            {
                continue;
            }
            for id in earlier.filter(|&id| types.fits(graph.guards[id].tested, later.ty)) {
                let all = self.later[id].get_or_insert(Later { frequency: 0.0, ..later });
                all.ty = types.meet(all.ty, later.ty);
                all.frequency += later.frequency;
            }
            if let ValueDef::Param(merge, position) = function.def(root)
                && self.searches[root].0 < SEARCHES_OF_A_PARAM
                && self.searches[root].1 != Some(later.hottest)
            {
                self.searches[root] = (self.searches[root].0 + 1, Some(later.hottest));
                let on_edge =
                    |&edge| (function.edge_args(edge)[position], function.source(edge), None);
                self.worklist.extend(cfg.incoming(merge).iter().map(on_edge));
            }
            if before.is_some() {
                self.search_arms(source, graph, dominators, (root, block), later.ty);
            }
        }
    }

    /// Continues the search at the edges into the nearest merge above `block`, if each of them has
    /// a guard of `root` that is as strong as `ty`.
    fn search_arms(
        &mut self,
        source: Source<'_>,
        graph: &TypeGraph,
        dominators: &Dominators<Block>,
        (root, block): (Value, Block),
        ty: Type,
    ) {
        let Source { types, function, cfg } = source;
        let Some(guards) = self.guards_of.get(&root).filter(|guards| guards[2].is_some()) else {
            return;
        };
        let mut above =
            std::iter::successors(Some(block), |&block| dominators.immediate_dominator(block))
                .take(STEPS_TO_A_MERGE);
        let Some(merge) = above.find(|&block| cfg.incoming(block).len() > 1) else { return };
        let arms = cfg.incoming(merge).iter().map(|&edge| function.source(edge));
        let is_guarded = |arm| {
            guards.iter().flatten().map(|&id| &graph.guards[id]).any(|guard| {
                types.fits(guard.tested, ty)
                    && function.block_of(guard.inst).is_some_and(|own| {
                        dominators.dominates(own, arm) && !dominators.dominates(own, merge)
                    })
            })
        };
        if arms.len() <= WIDEST_MERGE && arms.clone().all(is_guarded) {
            self.worklist.extend(arms.map(|arm| (root, arm, None)));
        }
    }
}
