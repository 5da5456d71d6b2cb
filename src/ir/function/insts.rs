//! Reading the instructions of a function.

use std::ops::Range;

use super::Function;
use crate::ir::entities::Brand;
use crate::ir::{Block, Inst, Op, Origin, State, Topic, Value};

/// The results of an instruction. It borrows nothing, so the function may be edited meanwhile.
#[derive(Clone, Debug)]
pub struct Results(Range<u32>, Brand);

impl Iterator for Results {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        self.0.next().map(|index| self.1.issue(index as usize))
    }

    #[inline]
    fn nth(&mut self, skip: usize) -> Option<Value> {
        self.0.nth(skip).map(|index| self.1.issue(index as usize))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl ExactSizeIterator for Results {}

/// Instructions.
impl Function {
    /// A block's instructions in order. To edit while walking, use [`next_inst`](Self::next_inst).
    #[inline]
    pub fn insts(&self, block: Block) -> impl Iterator<Item = Inst> + '_ {
        std::iter::successors(self.first_inst(block), |&inst| self.next_inst(inst))
    }

    /// A block's instructions, last first.
    pub fn insts_rev(&self, block: Block) -> impl Iterator<Item = Inst> + '_ {
        std::iter::successors(self.last_inst(block), |&inst| self.prev_inst(inst))
    }

    /// Every instruction that is in a block, in the order of creation: the fastest way to scan.
    pub fn all_insts(&self) -> impl Iterator<Item = Inst> + '_ {
        let placed = self.insts.iter().enumerate().filter(|(_, data)| data.block.is_some());
        placed.map(|(index, _)| self.brand.issue(index))
    }

    /// Every instruction, block by block, and within each block in program order.
    pub(crate) fn insts_by_block(&self) -> impl Iterator<Item = Inst> + '_ {
        self.blocks().flat_map(|block| self.insts(block))
    }

    /// Those of [`all_insts`](Self::all_insts) that concern a topic. If the function has never had
    /// one, that costs nothing.
    #[inline]
    pub(crate) fn insts_about(&self, topic: Topic) -> impl Iterator<Item = Inst> + '_ {
        let all = if self.topics & topic as u16 == 0 { &[][..] } else { &self.inst_topics };
        let concerned = all.iter().enumerate().filter(move |(_, of)| **of & topic as u16 != 0);
        concerned
            .map(|(index, _)| self.brand.issue(index))
            .filter(|&it| self.block_of(it).is_some())
    }

    /// Whether any instruction concerns a topic.
    pub(crate) fn has_any(&self, topic: Topic) -> bool {
        self.insts_about(topic).next().is_some()
    }

    /// A block's first instruction.
    #[inline]
    pub fn first_inst(&self, block: Block) -> Option<Inst> {
        self.blocks[block].first
    }

    /// A block's last instruction, which in a valid function owns its edges.
    #[inline]
    pub fn last_inst(&self, block: Block) -> Option<Inst> {
        self.blocks[block].last
    }

    /// The next instruction in the block. A removed one keeps the neighbours that it last had.
    #[inline]
    pub fn next_inst(&self, inst: Inst) -> Option<Inst> {
        self.insts[inst].next
    }

    /// The previous instruction in the block.
    #[inline]
    pub fn prev_inst(&self, inst: Inst) -> Option<Inst> {
        self.insts[inst].prev
    }

    /// The number of instructions in blocks.
    pub fn inst_count(&self) -> usize {
        self.inst_count
    }

    /// One more than the highest index of an [`Inst`].
    pub fn inst_bound(&self) -> usize {
        self.insts.len()
    }

    /// The block that holds an instruction, unless it has been removed.
    #[inline]
    pub fn block_of(&self, inst: Inst) -> Option<Block> {
        self.insts[inst].block
    }

    /// An instruction's operation.
    #[inline]
    pub fn op(&self, inst: Inst) -> Op {
        self.insts[inst].op
    }

    /// An instruction's arguments.
    #[inline]
    pub fn args(&self, inst: Inst) -> &[Value] {
        self.insts[inst].args.of(&self.use_pool)
    }

    /// An instruction's results.
    #[inline]
    pub fn results(&self, inst: Inst) -> Results {
        Results(self.insts[inst].results.clone(), self.brand)
    }

    /// An instruction's first result.
    #[inline]
    pub fn result(&self, inst: Inst) -> Option<Value> {
        self.results(inst).next()
    }

    /// An instruction's frame state.
    #[inline]
    pub fn state_of(&self, inst: Inst) -> Option<State> {
        self.insts[inst].state
    }

    /// Whether a call is a tail call, whose callee takes this function's place on the stack. It means
    /// what any call does, and the `return` of its results follows it.
    #[inline]
    pub fn is_tail_call(&self, inst: Inst) -> bool {
        self.tail_calls.contains(inst)
    }

    /// Whether a `new` is marked frame-local: nothing uses its object once the function has ended, or
    /// the instruction has run again, and no exit hands it to the interpreter. A back end may then put
    /// the object in the native frame.
    #[inline]
    pub fn is_frame_local(&self, inst: Inst) -> bool {
        self.frame_locals.contains(&inst)
    }

    pub(crate) fn has_frame_locals(&self) -> bool {
        !self.frame_locals.is_empty()
    }

    /// The host's label on an instruction.
    #[inline]
    pub fn origin(&self, inst: Inst) -> Option<Origin> {
        self.insts[inst].origin
    }

    /// The earlier instruction that a pass made this one from: the original of a copy, the allocation that
    /// it materializes, the call that it was inlined at, or the instruction that it serves. Only an optimizer
    /// with remarks on records it.
    pub fn made_from(&self, inst: Inst) -> Option<Inst> {
        self.lineage.as_ref()?[inst]
    }

    /// Records from now on what each instruction is [made from](Self::made_from).
    pub(crate) fn keep_lineage(&mut self) {
        self.lineage.get_or_insert_default();
    }

    /// Visits every value that an instruction uses: its arguments, those of its edges, and what its
    /// frame state holds.
    #[inline]
    pub fn for_each_use(&self, inst: Inst, mut visit: impl FnMut(Value)) {
        let data = &self.insts[inst];
        data.args.of(&self.use_pool).iter().copied().for_each(&mut visit);
        if let (None, Some(block)) = (data.next, data.block) {
            for &edge in self.edges(block) {
                self.edge_args(edge).iter().copied().for_each(&mut visit);
            }
        }
        if let Some(state) = data.state {
            self.for_each_operand(state, |operand| {
                operand.value().into_iter().for_each(&mut visit)
            });
        }
    }
}
