//! Edges, and the instructions that end a block.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{self as clif, BlockArg, InstBuilder, JumpTableData, TrapCode, types};
use unheap::ir::{Block, Edge, Inst, Op, Type};

use super::values::words_of;
use super::{Lowering, unknown};
use crate::{Error, ExitCause, Held, Status, Word};

/// A block that runs less often than this, for each run of the entry, is cold.
const COLD_FREQUENCY: f32 = 0.01;

impl Lowering<'_, '_> {
    pub(super) fn lower_terminator(
        &mut self,
        block: Block,
        inst: Inst,
    ) -> Result<Option<Block>, Error> {
        let edges = self.function.edges(block);
        match self.function.op(inst) {
            Op::Jump if self.is_only_entrance(edges[0]) => {
                self.bind_params(edges[0])?;
                return Ok(Some(self.function.target(edges[0])));
            }
            Op::Jump => {
                let (target, arguments) = self.destination(edges[0])?;
                self.emit.ins().jump(target, &arguments);
            }
            Op::Branch => self.branch(self.word(inst, 0)?, [edges[0], edges[1]])?,
            Op::Switch => self.switch(self.word(inst, 0)?, edges)?,
            Op::Return => {
                let results = self.all_held(self.function.args(inst))?;
                if !self.host.return_values(&mut self.emit, &results) {
                    self.leave(&results, Status::Returned);
                }
            }
            Op::Throw => self.leave(&[self.argument(inst, 0)?], Status::Threw),
            Op::Exit if self.try_resume(inst)? => {}
            Op::Exit => {
                let exit = self.exit(inst, ExitCause::Guard, &[])?;
                self.jump(exit);
            }
            Op::Trap => self.emit.return_status(Status::Trapped),
            Op::Unreachable => match self.purpose.undefined_status() {
                Some(status) => self.emit.return_status(Word::Known(types::I32, status.into())),
                None => _ = self.emit.ins().trap(TrapCode::unwrap_user(1)),
            },
            op => return Err(unknown(op)),
        }
        Ok(None)
    }

    fn leave(&mut self, values: &[Held], status: Status) {
        self.emit.return_words(status, &words_of(values));
    }

    fn branch(&mut self, condition: Word, edges: [Edge; 2]) -> Result<(), Error> {
        let (yes, no) = (self.destination(edges[0])?, self.destination(edges[1])?);
        let [yes_count, no_count] = edges.map(|edge| self.analyses.frequencies.edge(edge));
        if let Some(known) = condition.known() {
            // Cranelift drops the side that nothing reaches.
            let (target, arguments) = if known == 0 { no } else { yes };
            self.emit.ins().jump(target, &arguments);
            return Ok(());
        }
        // Cranelift places the second target right after the branch, so that should be the likelier.
        let condition = self.emit.value(condition);
        match (yes_count > no_count).then(|| self.opposite(condition)).flatten() {
            Some(opposite) => self.emit.ins().brif(opposite, no.0, &no.1, yes.0, &yes.1),
            None => self.emit.ins().brif(condition, yes.0, &yes.1, no.0, &no.1),
        };
        Ok(())
    }

    /// The negation of a condition, if branching on the negation costs no more.
    fn opposite(&mut self, condition: clif::Value) -> Option<clif::Value> {
        let dfg = &self.emit.builder.func.dfg;
        match dfg.value_def(condition).inst().map(|inst| dfg.insts[inst]) {
            Some(clif::InstructionData::IntCompare { cond, args: [left, right], .. }) => {
                Some(self.emit.ins().icmp(cond.complement(), left, right))
            }
            // The complement of a float comparison is true on NaN, and Cranelift cannot lower all
            // such conditions on every target.
            Some(clif::InstructionData::FloatCompare { .. }) => None,
            _ => Some(self.emit.compare_with(IntCC::Equal, condition.into(), 0)),
        }
    }

    fn switch(&mut self, index: Word, edges: &[Edge]) -> Result<(), Error> {
        let mut calls = Vec::with_capacity(edges.len());
        for &edge in edges {
            let (target, arguments) = self.destination(edge)?;
            calls.push(self.emit.builder.func.dfg.block_call(target, &arguments));
        }
        let (default, cases) = calls.split_last().ok_or(Error::new("a switch needs an edge"))?;
        let table = self.emit.builder.create_jump_table(JumpTableData::new(*default, cases));
        let mut narrow = self.emit.value_as(index, types::I32);
        if self.emit.type_of(index) == types::I64 {
            let fits = self.emit.compare_with(IntCC::UnsignedLessThan, index, u32::MAX.into());
            let none = self.emit.value(Word::Known(types::I32, u32::MAX.into()));
            narrow = self.emit.ins().select(fits, narrow, none);
        }
        self.emit.ins().br_table(narrow, table);
        Ok(())
    }

    fn is_only_entrance(&self, edge: Edge) -> bool {
        self.analyses.cfg.incoming(self.function.target(edge)).len() == 1
    }

    /// For a block with one incoming edge: makes each parameter an alias of its argument, so that
    /// constant words stay constant.
    fn bind_params(&mut self, edge: Edge) -> Result<(), Error> {
        let params = self.function.params(self.function.target(edge));
        for (&param, &argument) in params.iter().zip(self.function.edge_args(edge)) {
            self.define(param, self.held(argument)?);
        }
        Ok(())
    }

    fn destination(&mut self, edge: Edge) -> Result<(clif::Block, Vec<BlockArg>), Error> {
        let (target, mut arguments) = (self.function.target(edge), Vec::new());
        let params = self.function.params(target);
        let is_new = self.blocks[target.index()].start.is_none();
        let start = self.start(target);
        if self.is_only_entrance(edge) {
            self.bind_params(edge)?;
            return Ok((start, arguments));
        }
        for (&param, &argument) in params.iter().zip(self.function.edge_args(edge)) {
            let ty = self.function.type_of(param);
            if is_new {
                self.values[param.index()] = Some(self.append_param(start, ty));
            }
            self.pass(self.held(argument)?, ty, &mut arguments);
        }
        Ok((start, arguments))
    }

    fn start(&mut self, block: Block) -> clif::Block {
        *self.blocks[block.index()].start.get_or_insert_with(|| {
            let last = self.function.last_inst(block).map(|inst| self.function.op(inst));
            let is_cold = matches!(last, Some(Op::Exit | Op::Trap | Op::Unreachable | Op::Throw))
                || self.emit.frequency(block) < COLD_FREQUENCY;
            if is_cold { self.emit.cold_block() } else { self.emit.builder.create_block() }
        })
    }

    /// The machine block of an exception edge's target, which takes the exception.
    pub(super) fn handler_start(&mut self, handler: Block) -> clif::Block {
        if let Some(start) = self.blocks[handler.index()].start {
            return start;
        }
        let start = self.emit.cold_block();
        let exception = Some(self.append_param(start, Type::ANY));
        let state = &mut self.blocks[handler.index()];
        (state.start, state.exception) = (Some(start), exception);
        start
    }

    /// Ends the block by taking an instruction's exception edge, or by unwinding if it has none.
    pub(super) fn raise(&mut self, inst: Inst, exception: Held) {
        let Some((_, handler)) = self.function.handler(inst) else {
            return self.leave(&[exception], Status::Threw);
        };
        let (start, mut arguments) = (self.handler_start(handler), Vec::new());
        self.pass(exception, Type::ANY, &mut arguments);
        self.emit.ins().jump(start, &arguments);
    }
}
