//! Estimates how much of a callee would be left once its copy has folded on the arguments of a call.

use rustc_hash::{FxHashMap, FxHashSet};

use super::callee::Callee;
use crate::dataflow::ForwardValues;
use crate::ir::{Block, Editor, Inst, Op, Value};
use crate::passes::values::estimate::{Estimate, Estimates};

/// One forward sweep over a callee that has no loops. Block parameters count as unknown.
struct Sweep<'a> {
    estimates: Estimates<'a>,
    known: FxHashMap<Value, Estimate>,
    reached: FxHashSet<Block>,
}

impl Callee<'_> {
    /// Whether at most `limit` instructions would be left of a copy at this call.
    pub(super) fn folds_to(&self, limit: usize, caller: &Editor<'_>, call: Inst) -> bool {
        if self.size() <= limit {
            return true;
        }
        let (module, body) = (caller.module(), &*self.body);
        let (estimates, at_call) =
            (Estimates { module, function: body }, Estimates { module, function: caller });
        let pairs = body.params(body.entry()).iter().zip(caller.callee_args(call));
        let known = pairs.filter_map(|(&param, &arg)| {
            Some((param, estimates.beyond_type(param, at_call.unknown(arg))?))
        });
        let mut sweep = Sweep {
            estimates,
            known: known.collect(),
            reached: [body.entry()].into_iter().collect(),
        };
        match &self.outline.slice {
            Some(slice) => {
                slice.insts.iter().filter(|&&inst| sweep.stays(inst)).nth(limit).is_none()
            }
            None => {
                let insts = self.outline.blocks.iter().flat_map(|&block| body.insts(block));
                insts
                    .filter(|&inst| sweep.is_reached(inst) && sweep.stays(inst))
                    .nth(limit)
                    .is_none()
            }
        }
    }
}

impl Sweep<'_> {
    fn is_reached(&self, inst: Inst) -> bool {
        self.estimates.function.block_of(inst).is_some_and(|block| self.reached.contains(&block))
    }

    /// Notes an instruction's result and successors, and says whether it would still cost anything.
    fn stays(&mut self, inst: Inst) -> bool {
        let (estimates, body) = (self.estimates, self.estimates.function);
        let of =
            |value| self.known.get(&value).copied().unwrap_or_else(|| estimates.unknown(value));
        if let (None, Some(block)) = (body.next_inst(inst), body.block_of(inst)) {
            let mut edges = body.edges(block);
            if matches!(body.op(inst), Op::Branch | Op::Switch)
                && let Some(taken) = estimates.edge_taken(&of(body.args(inst)[0]), edges.len())
            {
                edges = &edges[taken..=taken];
            }
            self.reached.extend(edges.iter().map(|&edge| body.target(edge)));
            return edges.len() > 1;
        }
        let result = body.result(inst).filter(|_| estimates.follows(inst));
        let found = result.and_then(|result| Some((result, estimates.transfer(inst, result, of)?)));
        self.known.extend(found);
        !matches!(found, Some((_, Estimate::Const(_)))) && !matches!(body.op(inst), Op::Rely(_))
    }
}
