//! Branches that go on in a new block.

use cranelift_codegen::ir::{self as clif, InstBuilder, InstructionData, Opcode};

use super::Emitter;
use crate::Word;

impl Emitter<'_> {
    /// Goes to `target` if the integer is not zero, and otherwise goes on in a new block.
    pub fn branch_if(&mut self, condition: impl Into<Word>, target: clif::Block) {
        self.branch_when(condition.into(), true, target);
    }

    /// Goes to `target` if the integer is zero, and otherwise goes on in a new block.
    pub fn branch_unless(&mut self, condition: impl Into<Word>, target: clif::Block) {
        self.branch_when(condition.into(), false, target);
    }

    /// Branches to a new cold block if the integer is not zero, and goes on in that block. Gives the
    /// block of the other case, to which the caller switches once it has ended the cold one.
    pub(crate) fn enter_cold_if(&mut self, condition: clif::Value) -> clif::Block {
        let (cold, next) = (self.cold_block(), self.block());
        self.ins().brif(condition, cold, &[], next, &[]);
        self.switch_to(cold);
        next
    }

    /// Joins the current block with the empty block `failed`. Gives a `bool` that is false if control
    /// came through `failed`.
    pub(crate) fn join_as_truth(&mut self, failed: clif::Block) -> Word {
        let done = self.block();
        for (truth, next) in [(true, failed), (false, done)] {
            let truth = self.value(Word::truth(truth));
            self.ins().jump(done, &[truth.into()]);
            self.switch_to(next);
        }
        self.builder.append_block_param(done, clif::types::I8).into()
    }

    pub(crate) fn branch_when(&mut self, condition: Word, truth: bool, target: clif::Block) {
        if condition.known().is_some_and(|bits| (bits != 0) != truth) {
            return;
        }
        let condition = self.value(condition);
        // Cranelift would compute each comparison's truth in a register, and then combine and test those.
        // A jump on each is shorter, and as easy to predict where it is seldom taken.
        if self.builder.func.layout.is_cold(target)
            && let Some((comparisons, truth)) = split_test(&self.builder.func.dfg, condition, truth)
        {
            for comparison in comparisons.into_iter().flatten() {
                self.branch_when(comparison.into(), truth, target);
            }
            return;
        }
        let next = self.block();
        let (if_true, if_false) = if truth { (target, next) } else { (next, target) };
        self.ins().brif(condition, if_true, &[], if_false, &[]);
        self.switch_to(next);
    }
}

/// Finds one or two comparisons and a truth for them, such that `condition` has `truth` exactly when
/// either comparison has its truth.
fn split_test(
    dfg: &clif::DataFlowGraph,
    condition: clif::Value,
    truth: bool,
) -> Option<([Option<clif::Value>; 2], bool)> {
    let definition = |value| Some(dfg.insts[dfg.value_def(value).inst()?]);
    let compares = |value| {
        definition(value).is_some_and(|it| matches!(it.opcode(), Opcode::Icmp | Opcode::Fcmp))
    };
    let InstructionData::Binary { opcode, args: [left, right] } = definition(condition)? else {
        return None;
    };
    match (opcode, truth, definition(right)?) {
        _ if !compares(left) => None,
        (Opcode::Bxor, _, InstructionData::UnaryImm { imm, .. }) if imm.bits() == 1 => {
            Some(([Some(left), None], !truth))
        }
        (Opcode::Band, false, _) | (Opcode::Bor, true, _) if compares(right) => {
            Some(([Some(left), Some(right)], truth))
        }
        _ => None,
    }
}
