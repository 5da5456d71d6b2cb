//! Calls and declared operations, with their exceptions and the exits that follow them.
//!
//! A call goes through a link, in [registers](crate::signature), or to an [`Entry`](crate::Entry), through
//! memory. Either way anything but a return comes back as a status, which each caller tests and passes on.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::{Const, Inst, Op, Type};

use super::values::words_of;
use super::{Lowering, unknown};
use crate::emitter::{RegisterCall, Returned};
use crate::signature::MAX_PASSED_WORDS;
use crate::{Error, ExitCause, Held, Signature, Status, Word};

/// A call of a function, ready to be made.
struct CallSite {
    signature: Signature,
    /// The address of the code.
    target: clif::Value,
    link: Option<Word>,
    frame: Word,
    arguments: Vec<Word>,
    result_types: Vec<Type>,
}

impl CallSite {
    fn in_registers(&self) -> Option<RegisterCall<'_>> {
        let Self { ref signature, target, link, frame, ref arguments, .. } = *self;
        let link = link.filter(|_| signature.uses_registers())?;
        Some(RegisterCall { signature, target, link, frame, arguments })
    }
}

/// Where a callee has left its results, or its exception.
enum Answer {
    Registers(Vec<clif::Value>),
    TransferWords,
}

impl Lowering<'_, '_> {
    pub(super) fn lower_call(&mut self, inst: Inst) -> Result<(), Error> {
        let mut results = Vec::new();
        if let Op::Host(op, _) = self.function.op(inst) {
            let arguments = self.all_held(self.function.args(inst))?;
            self.emit.may_exit_early = self.function.state_of(inst).is_none()
                && self.function.results(inst).len() == 1
                && !self.emit.module.host_op(op).may_collect()
                && self.may_take_next_exit(inst);
            let lowered = self.host.host_op(&mut self.emit, op, &arguments, &mut results);
            self.emit.may_exit_early = false;
            lowered?;
        } else {
            results = self.call(inst)?;
        }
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

    /// Lowers a tail call, and with it the `return` that follows.
    pub(super) fn lower_tail_call(&mut self, inst: Inst) -> Result<(), Error> {
        let site = self.prepare_call(inst)?;
        let Some(call) = site.in_registers().filter(|_| self.emit.register_signature().is_some())
        else {
            return Err(Error::new(format_args!(
                "a tail call must go from a linkable function through a link, \
                 and neither may pass more than {MAX_PASSED_WORDS} words"
            )));
        };
        self.emit.tail_call_in_registers(&call);
        self.fill_abrupt_blocks(inst)
    }

    fn call(&mut self, inst: Inst) -> Result<Vec<Held>, Error> {
        let site = self.prepare_call(inst)?;
        let (status, results, exception) = match site.in_registers() {
            Some(call) => {
                let Returned { status, results, exception } = self.emit.call_in_registers(&call);
                (status, Answer::Registers(results), Answer::Registers(exception))
            }
            None => {
                let transfer = self.transfer_words(site.signature.transfer_words());
                self.emit.store_words(&site.arguments, transfer);
                let fixed = [self.emit.context().into(), site.frame, transfer.into()];
                let arguments: Vec<_> = fixed.into_iter().chain(site.link).collect();
                let [status] = self.emit.call(site.target.into(), &arguments, [types::I32]);
                (status, Answer::TransferWords, Answer::TransferWords)
            }
        };
        let returned = self.emit.enter_cold_if(status);
        self.pass_on(inst, status, &exception)?;
        self.emit.switch_to(returned);
        Ok(self.read_answer(&results, &site.result_types))
    }

    /// Finds the callee of a call of a function.
    fn prepare_call(&mut self, inst: Inst) -> Result<CallSite, Error> {
        let function = self.function;
        let mut arguments = self.all_held(function.args(inst))?;
        let (identity, base) = match function.op(inst) {
            Op::Call(func, base) => (self.constant(Const::Func(func))?, base),
            Op::CallClosure(field, base) => {
                let place = self.place(inst, field)?;
                (self.host.load(&mut self.emit, place, Type::PTR)?, base)
            }
            Op::CallIndirect(base) => (arguments.remove(0), base),
            op => return Err(unknown(op)),
        };
        let param_types: Vec<_> = arguments.iter().map(Held::ty).collect();
        let result_types: Vec<_> = function.results(inst).map(|it| function.type_of(it)).collect();
        let signature = Signature::on_host(self.host, &param_types, &result_types);

        let emit = &mut self.emit;
        let (target, frame, link) = match self.host.linked_callee(emit, identity.word(), base)? {
            Some((link, _)) if emit.signature_of_link(link).is_some_and(|it| *it != signature) => {
                return Err(Error::new("the link has another signature than the call"));
            }
            Some((link, frame)) => {
                let link = emit.value(link);
                (emit.load(types::I64, link, 0), frame, Some(link.into()))
            }
            None => {
                let (entry, frame) = self.host.callee(emit, identity.word(), base)?;
                (emit.value(entry), frame, None)
            }
        };
        let arguments = words_of(&arguments);
        Ok(CallSite { signature, target, link, frame, arguments, result_types })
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
        self.fill_abrupt_blocks(inst)?;
        self.emit.switch_to(next);
        Ok(())
    }

    fn fill_abrupt_blocks(&mut self, inst: Inst) -> Result<(), Error> {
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
        Ok(())
    }
}
