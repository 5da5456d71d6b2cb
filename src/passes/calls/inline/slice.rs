//! The part of a callee without effects that its results need.

use crate::analysis::Dominators;
use crate::ir::{Block, Function, Inst, Op, SideTable, Value, ValueDef};
use crate::tables::{Frugal, refill};

/// The straight code that yields the results.
pub(super) struct Slice {
    pub(super) insts: Vec<Inst>,
    pub(super) ret: Inst,
}

#[derive(Default)]
pub(super) struct Slicer {
    /// Pairs of (a `new`, a write to its object), sorted.
    writes: Vec<(Inst, Inst)>,
    is_needed: SideTable<Inst, bool>,
    worklist: Vec<Inst>,
}

impl Slicer {
    /// The instructions that the results need, if they are the same on every path and at most
    /// `largest`.
    ///
    /// Without effects the function always reaches its one `return`, and writes only to objects that
    /// it has created. What dominates the `return` therefore runs exactly once.
    pub(super) fn slice(
        &mut self,
        body: &Function,
        dominators: &Dominators<Block>,
        largest: usize,
    ) -> Option<Slice> {
        let insts =
            || dominators.order().reverse_postorder().iter().flat_map(|&block| body.insts(block));
        let ret = self.find_writes_and_return(body, insts())?;
        let last_block = body.block_of(ret)?;
        let is_merge = |&arg: &Value| matches!(body.def(arg), ValueDef::Param(block, _) if block != body.entry());
        self.is_needed.reset(body.inst_bound());
        refill(&mut self.worklist, 1, ret);
        let mut count = 0;
        while let Some(inst) = self.worklist.pop() {
            if std::mem::replace(&mut self.is_needed[inst], true) {
                continue;
            }
            if count > largest
                || !is_movable(body, inst)
                || !dominators.dominates(body.block_of(inst)?, last_block)
                || body.args(inst).iter().any(is_merge)
            {
                return None;
            }
            count += 1;
            self.worklist.extend(body.args(inst).iter().filter_map(|&arg| body.defining_inst(arg)));
            if let Op::New(_) = body.op(inst) {
                let later = &self.writes[self.writes.partition_point(|write| write.0 < inst)..];
                let own = later.iter().take_while(|write| write.0 == inst);
                self.worklist.extend(own.map(|write| write.1));
            }
        }
        let mut needed = Vec::with_capacity(count);
        needed.extend(insts().filter(|&inst| inst != ret && self.is_needed[inst]));
        Some(Slice { insts: needed, ret })
    }

    /// `None` unless there is one `return`, and every write names its object's `new`.
    fn find_writes_and_return(
        &mut self,
        body: &Function,
        insts: impl Iterator<Item = Inst>,
    ) -> Option<Inst> {
        let mut ret = None;
        self.writes.clear();
        for inst in insts {
            let op = body.op(inst);
            if op.writes_object() {
                let object = body.defining_inst(body.args(inst)[0]);
                self.writes.add((object.filter(|&new| matches!(body.op(new), Op::New(_)))?, inst));
            } else if op == Op::Return && ret.replace(inst).is_some() {
                return None;
            }
        }
        self.writes.sort_unstable();
        ret
    }
}

/// Whether an instruction means the same without the control flow around it.
fn is_movable(body: &Function, inst: Inst) -> bool {
    body.state_of(inst).is_none() && body.handler(inst).is_none() && body.op(inst) != Op::Catch
}
