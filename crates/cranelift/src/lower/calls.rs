//! Calls and declared operations, with their exceptions and the exits that follow them.
//!
//! Every function has the signature of [`Entry`](crate::Entry). Anything but a return comes back as
//! a status, which each caller tests and passes on.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::{Const, Inst, Op, Repr, Slot, Type};

use super::{Lowering, unknown};
use crate::{Error, ExitCause, Held, Status, Word};

impl Lowering<'_, '_> {
    pub(super) fn lower_call(&mut self, inst: Inst) -> Result<(), Error> {
        let arguments = self.all_held(self.function.args(inst))?;
        let mut results = match self.function.op(inst) {
            Op::Host(op, _) => {
                let mut results = Vec::new();
                self.host.host_op(&mut self.emit, op, &arguments, &mut results)?;
                results
            }
            Op::Call(func, base) => {
                let identity = self.constant(Const::Func(func))?.word();
                self.call(inst, identity, base, &arguments)?
            }
            Op::CallClosure(field, base) => {
                let place = self.place(inst, field)?;
                let identity = self.host.load(&mut self.emit, place, Type::PTR)?.word();
                self.call(inst, identity, base, &arguments)?
            }
            Op::CallIndirect(base) => {
                self.call(inst, arguments[0].word(), base, &arguments[1..])?
            }
            op => return Err(unknown(op)),
        };
        let (given, declared) = (results.len(), self.function.results(inst).len());
        if given != declared {
            return Err(Error::new(format_args!("the host gave {given} results of {declared}")));
        }
        for (result, held) in self.function.results(inst).zip(&mut results) {
            self.define(result, *held);
            *held = self.held(result)?;
        }
        self.exit_if_invalidated(inst, ExitCause::Returned, &results)?;
        self.deliver_exceptions(inst)
    }

    fn call(
        &mut self,
        inst: Inst,
        identity: Word,
        base: Slot,
        arguments: &[Held],
    ) -> Result<Vec<Held>, Error> {
        let result_types = self.function.results(inst).map(|result| self.function.type_of(result));
        let result_types: Vec<_> = result_types.collect();
        let words = (arguments.iter().map(|held| held.words().len()).sum::<usize>())
            .max(result_types.iter().map(|ty| self.word_count(ty.repr())).sum())
            .max(self.word_count(Repr::Any));

        let (address, frame) = self.host.callee(&mut self.emit, identity, base)?;
        let transfer = self.transfer_words(words);
        self.write_words(transfer, arguments);
        let context = self.emit.context().into();
        let [status] = self.emit.call(address, &[context, frame, transfer.into()], [types::I32]);

        let (abrupt, returned) = (self.emit.cold_block(), self.emit.block());
        self.emit.ins().brif(status, abrupt, &[], returned, &[]);
        self.emit.switch_to(abrupt);
        self.pass_on(inst, status)?;

        self.emit.switch_to(returned);
        let (transfer, mut position) = (self.transfer_words(words), 0);
        Ok(result_types.iter().map(|&ty| self.read_words(transfer, &mut position, ty)).collect())
    }

    /// Handles a callee's status other than `Returned`: exits, throws, or returns that status.
    fn pass_on(&mut self, inst: Inst, status: clif::Value) -> Result<(), Error> {
        if self.function.state_of(inst).is_some() {
            let exit = self.exit(inst, ExitCause::Callee, &[])?;
            let exited = self.emit.compare_with(IntCC::Equal, status.into(), Status::Exited as u64);
            self.emit.branch_if(exited, exit);
        }
        let threw = self.emit.compare_with(IntCC::Equal, status.into(), Status::Threw as u64);
        let (thrown, other) = (self.emit.cold_block(), self.emit.cold_block());
        self.emit.ins().brif(threw, thrown, &[], other, &[]);
        self.emit.switch_to(other);
        self.emit.return_status(status);

        self.emit.switch_to(thrown);
        let transfer = self.transfer_words(0);
        let exception = self.read_words(transfer, &mut 0, Type::ANY);
        self.emit.throw(exception);
        Ok(())
    }

    /// The address of the transfer words, which all calls share. Grows them to at least `words`.
    fn transfer_words(&mut self, words: usize) -> clif::Value {
        self.emit.shared_scratch(&mut self.transfer, words)
    }

    fn exit_if_invalidated(
        &mut self,
        inst: Inst,
        cause: ExitCause,
        with: &[Held],
    ) -> Result<(), Error> {
        if self.function.state_of(inst).is_none() {
            return Ok(());
        }
        let is_invalidated = self.host.is_invalidated(&mut self.emit);
        if is_invalidated.known() != Some(0) {
            let exit = self.exit(inst, cause, with)?;
            self.emit.branch_if(is_invalidated, exit);
        }
        Ok(())
    }

    /// Fills the blocks at which this instruction throws or leaves, and then continues on its normal path.
    pub(super) fn deliver_exceptions(&mut self, inst: Inst) -> Result<(), Error> {
        if self.emit.throws.is_empty() && self.emit.leaves.is_empty() {
            return Ok(());
        }
        let next = self.emit.block();
        self.jump(next);
        for (block, exception) in std::mem::take(&mut self.emit.throws) {
            self.emit.switch_to(block);
            let exception = self.retyped(exception, Type::ANY);
            self.exit_if_invalidated(inst, ExitCause::Threw, &[exception])?;
            self.raise(inst, exception);
        }
        for block in std::mem::take(&mut self.emit.leaves) {
            self.emit.switch_to(block);
            match self.function.state_of(inst) {
                Some(_) => self.exit(inst, ExitCause::Callee, &[]).map(|exit| self.jump(exit))?,
                None => self.emit.return_status(Status::Exited),
            }
        }
        self.emit.switch_to(next);
        Ok(())
    }
}
