//! How often each block runs.

use super::{Cfg, Dominators, Loops};
use crate::ir::{Block, Edge, Function, Inst, Op, SideTable};

/// The trips assumed of a loop.
const TRIPS: f32 = 8.0;
/// Loops nested deeper than this count as no hotter, so that an `f32` holds every estimate.
const DEEPEST: usize = 24;
/// The weight of an edge to an exception or an exit, against 1 for any other.
const RARE: f32 = 1.0 / 1024.0;

/// Runs of each block for each run of the entry: the host's figure where it gave one, and otherwise
/// an estimate in which a loop makes 8 trips, a branch is even, and exits and exceptions are rare.
#[derive(Clone, Debug, Default)]
pub struct Frequencies {
    of_block: SideTable<Block, f32>,
    of_edge: SideTable<Edge, f32>,
}

impl Frequencies {
    /// Replaces this with the frequencies of `function`, reusing its memory.
    pub fn compute(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        loops: &Loops<Block>,
    ) {
        self.of_block.reset(function.block_bound());
        self.of_edge.reset(function.edge_bound());
        let scale = |block| TRIPS.powi(loops.depth(block).min(DEEPEST) as i32);
        for &block in dominators.order().reverse_postorder() {
            let frequency = function.frequency(block).unwrap_or_else(|| {
                let Some(dominator) = dominators.immediate_dominator(block) else { return 1.0 };
                // Retreating edges are still zero here. The cap counts a loop's several exits once.
                let entering: f32 = cfg.incoming(block).iter().map(|&edge| self.edge(edge)).sum();
                let trips = if loops.headed_by(block).is_some() { TRIPS } else { 1.0 };
                (entering * trips).min(self.block(dominator) / scale(dominator) * scale(block))
            });
            self.of_block[block] = frequency;

            let stays = |edge| {
                loops.innermost(block).is_none_or(|own| loops.contains(own, function.target(edge)))
            };
            let edges = function.edges(block);
            let total: f32 =
                edges.iter().filter(|&&edge| stays(edge)).map(|&edge| weight(function, edge)).sum();
            for &edge in edges {
                let target = function.target(edge);
                let share = if stays(edge) {
                    1.0 / total
                } else {
                    (scale(target) / scale(block)).min(1.0 / TRIPS)
                };
                let estimate = frequency * share * weight(function, edge);
                self.of_edge[edge] = match function.frequency(target) {
                    Some(stated) if cfg.incoming(target).len() == 1 => stated,
                    Some(stated) => estimate.min(stated),
                    None => estimate,
                };
            }
        }
    }

    /// How often a block runs; zero if it is unreachable or newer than this analysis.
    #[inline]
    pub fn block(&self, block: Block) -> f32 {
        self.of_block[block]
    }

    /// How often an instruction runs: zero once it has been removed.
    pub(crate) fn inst(&self, function: &Function, inst: Inst) -> f32 {
        function.block_of(inst).map_or(0.0, |block| self.block(block))
    }

    /// How often an edge is taken; zero if it is unreachable or newer than this analysis.
    #[inline]
    pub fn edge(&self, edge: Edge) -> f32 {
        self.of_edge[edge]
    }
}

fn weight(function: &Function, edge: Edge) -> f32 {
    let target = function.target(edge);
    let handler = function.last_inst(function.source(edge)).and_then(|last| function.handler(last));
    let leaves =
        |last| matches!(function.op(last), Op::Exit | Op::Throw | Op::Trap | Op::Unreachable);
    let is_rare = match handler {
        Some((_, exceptional)) => exceptional == target,
        None => function.last_inst(target).is_some_and(leaves),
    };
    if is_rare { RARE } else { 1.0 }
}
