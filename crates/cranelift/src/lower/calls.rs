//! Calls and declared operations, with their exceptions and the exits that follow them.
//!
//! A call goes through a link, in [registers](crate::signature), or to an [`Entry`](crate::Entry), through
//! memory. Either way anything but a return comes back as a status, which each caller tests and passes on.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::{Const, Inst, Op, Slot, Type};

use super::values::words_of;
use super::{Lowering, unknown};
use crate::emitter::RegisterCall;
use crate::{Error, ExitCause, Held, Signature, Status, Word};

/// Where a callee has left its results, or its exception.
enum Answer {
    Registers(Vec<clif::Value>),
    TransferWords,
}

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
        let param_types: Vec<_> = arguments.iter().map(Held::ty).collect();
        let signature = &Signature::on_host(self.host, &param_types, &result_types);
        let arguments = &words_of(arguments);

        let (status, results, exception) = match self.callee(signature, identity, base)? {
            (target, frame, Some(link)) if signature.uses_registers() => {
                let call = RegisterCall { signature, target, link, frame, arguments };
                let returned = self.emit.call_in_registers(&call);
                let answers = [returned.results, returned.exception].map(Answer::Registers);
                let [results, exception] = answers;
                (returned.status, results, exception)
            }
            (target, frame, link) => {
                let transfer = self.transfer_words(signature.transfer_words());
                self.emit.store_words(arguments, transfer);
                let fixed = [self.emit.context().into(), frame, transfer.into()];
                let arguments: Vec<_> = fixed.into_iter().chain(link).collect();
                let [status] = self.emit.call(target.into(), &arguments, [types::I32]);
                (status, Answer::TransferWords, Answer::TransferWords)
            }
        };
        let (abrupt, returned) = (self.emit.cold_block(), self.emit.block());
        self.emit.ins().brif(status, abrupt, &[], returned, &[]);
        self.emit.switch_to(abrupt);
        self.pass_on(inst, status, &exception)?;
        self.emit.switch_to(returned);
        Ok(self.read_answer(&results, &result_types))
    }

    /// The address of the code to call, its `frame`, and its link if it has one.
    fn callee(
        &mut self,
        signature: &Signature,
        identity: Word,
        base: Slot,
    ) -> Result<(clif::Value, Word, Option<Word>), Error> {
        let Some((link, frame)) = self.host.linked_callee(&mut self.emit, identity, base)? else {
            let (entry, frame) = self.host.callee(&mut self.emit, identity, base)?;
            return Ok((self.emit.value(entry), frame, None));
        };
        if self.emit.signature_of_link(link).is_some_and(|linked| linked != signature) {
            return Err(Error::new("the link has another signature than the call"));
        }
        let link = self.emit.value(link);
        Ok((self.emit.load(types::I64, link, 0), frame, Some(link.into())))
    }

    fn read_answer(&mut self, answer: &Answer, types: &[Type]) -> Vec<Held> {
        match answer {
            Answer::Registers(words) => {
                self.assemble_all(types, |emit, at, ty| emit.value_as(words[at].into(), ty))
            }
            Answer::TransferWords => {
                let transfer = self.transfer_words(0);
                self.assemble_all(types, |emit, at, ty| emit.load(ty, transfer, 8 * at))
            }
        }
    }

    /// Handles a callee's status other than `Returned`: exits, throws, or returns that status.
    fn pass_on(
        &mut self,
        inst: Inst,
        status: clif::Value,
        exception: &Answer,
    ) -> Result<(), Error> {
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
        let exception = self.read_answer(exception, &[Type::ANY])[0];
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
