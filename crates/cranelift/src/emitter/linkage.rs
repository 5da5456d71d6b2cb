//! How a function gets its arguments and returns, and how it calls through a link.
//!
//! A host sees transfer words under either convention. A function that [uses registers](crate::signature)
//! has them in its own frame, and only its cold paths touch them.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};

use super::Emitter;
use crate::{Link, Signature, Status, Word};

/// The arguments that precede the function's own: the context and the frame.
const FIXED_ARGUMENTS: usize = 2;

/// The state of a function that uses registers.
pub(super) struct Registers {
    pub(super) signature: Signature,
    slot: clif::StackSlot,
    /// The address of the slot, which holds the transfer words.
    pub(super) transfer: clif::Value,
    /// The block that returns the status in its parameter, with what the transfer words hold.
    returning: Option<clif::Block>,
}

/// What a call that uses registers has returned.
pub(crate) struct Returned {
    pub(crate) status: clif::Value,
    pub(crate) results: Vec<clif::Value>,
    pub(crate) exception: Vec<clif::Value>,
}

impl Emitter<'_> {
    /// Makes the function use the register convention. Call it before any other code is emitted,
    /// and only if the Cranelift function has this signature.
    pub(crate) fn use_registers(&mut self, signature: Signature) {
        let slot = self.stack_slot(signature.transfer_words());
        let transfer = self.ins().stack_addr(types::I64, slot, 0);
        self.registers = Some(Registers { signature, slot, transfer, returning: None });
    }

    /// The function's signature, if it uses registers.
    pub(crate) fn register_signature(&self) -> Option<&Signature> {
        self.registers.as_ref().map(|registers| &registers.signature)
    }

    /// The word at this position of the function's arguments.
    pub(crate) fn argument_word(&mut self, position: usize, ty: clif::Type) -> clif::Value {
        match self.registers {
            Some(_) => self.value_as(self.arguments[FIXED_ARGUMENTS + position].into(), ty),
            None => self.load(ty, self.transfer(), 8 * position),
        }
    }

    /// Makes the transfer words hold the function's arguments.
    pub(crate) fn save_arguments(&mut self) {
        for position in 0..self.register_signature().map_or(0, |it| it.params.len()) {
            let word = self.arguments[FIXED_ARGUMENTS + position];
            self.store_wide(word.into(), self.transfer(), 8 * position);
        }
    }

    /// Stores words to memory, each zero-extended.
    pub(crate) fn store_words(&mut self, words: &[Word], address: clif::Value) {
        for (position, &word) in words.iter().enumerate() {
            self.store_wide(word, address, 8 * position);
        }
    }

    /// Ends the block by returning from the machine function with this status. If that is `Returned` or
    /// `Threw`, the [transfer words](Self::transfer) must hold the results or the exception.
    pub fn return_status(&mut self, status: impl Into<Word>) {
        let status = self.value_as(status.into(), types::I32);
        let Some(registers) = &mut self.registers else {
            self.ins().return_(&[status]);
            return;
        };
        let returning = *registers.returning.get_or_insert_with(|| {
            let block = self.builder.create_block();
            self.builder.set_cold_block(block);
            self.builder.append_block_param(block, types::I32);
            block
        });
        self.ins().jump(returning, &[status.into()]);
    }

    /// Ends the block by returning the words of the results, or with `Threw` those of an exception.
    pub(crate) fn return_words(&mut self, status: Status, words: &[Word]) {
        if self.registers.is_some() {
            return self.return_in_registers(status.into(), status == Status::Threw, words);
        }
        self.store_words(words, self.transfer());
        self.return_status(status);
    }

    fn return_in_registers(&mut self, status: Word, is_exception: bool, words: &[Word]) {
        let signature = self.register_signature().expect("the function uses registers");
        let mut returned: Vec<_> = signature.returned().map(|ty| (Word::wide(0), ty)).collect();
        let positions: Vec<_> = match is_exception {
            true => signature.exception_positions().collect(),
            false => (0..signature.results.len()).collect(),
        };
        positions.into_iter().zip(words).for_each(|(position, &word)| returned[position].0 = word);
        let all = [(status, types::I32)].into_iter().chain(returned);
        let values: Vec<_> = all.map(|(word, ty)| self.value_as(word, ty)).collect();
        self.ins().return_(&values);
    }

    /// Fills the block of [`return_status`](Self::return_status), and seals every block. No code of
    /// the host's may be emitted afterwards.
    pub(crate) fn seal(&mut self) {
        if let Some(Registers { signature, returning: Some(returning), .. }) = &self.registers {
            let exception = vec![types::I64; signature.exception_words];
            let (results, returning) = (signature.results.clone(), *returning);
            self.switch_to(returning);
            let (status, threw) = (self.builder.block_params(returning)[0].into(), self.block());
            let has_thrown = self.compare_with(IntCC::Equal, status, Status::Threw as u64);
            self.branch_if(has_thrown, threw);
            self.return_transfer_words(status, false, &results);
            self.switch_to(threw);
            self.return_transfer_words(status, true, &exception);
        }
        self.builder.seal_all_blocks();
    }

    fn return_transfer_words(&mut self, status: Word, is_exception: bool, types: &[clif::Type]) {
        let words = self.load_words(types, self.transfer());
        self.return_in_registers(status, is_exception, &words);
    }

    /// Loads consecutive 64-bit words, each in its type.
    pub(crate) fn load_words(&mut self, types: &[clif::Type], address: clif::Value) -> Vec<Word> {
        let placed = types.iter().enumerate();
        placed.map(|(position, &ty)| self.load(ty, address, 8 * position).into()).collect()
    }

    /// Computes the address of the transfer words again at each use. Otherwise it would hold a register
    /// from the start of the function to the cold paths that use it.
    pub(super) fn localize_transfer_address(&mut self) {
        let Some(Registers { slot, transfer, .. }) = self.registers else { return };
        let mut cursor = FuncCursor::new(self.builder.func);
        while cursor.next_block().is_some() {
            while let Some(inst) = cursor.next_inst() {
                if cursor.func.dfg.inst_values(inst).any(|value| value == transfer) {
                    let local = cursor.ins().stack_addr(types::I64, slot, 0);
                    let replace = |value| if value == transfer { local } else { value };
                    cursor.func.dfg.map_inst_values(inst, replace);
                }
            }
        }
    }

    /// The address of a link, for [`Host::linked_callee`](crate::Host::linked_callee). The code keeps the
    /// link alive, and the call must have its signature.
    pub fn link(&mut self, link: &Link) -> Word {
        self.links.entry(link.address()).or_insert_with(|| link.clone());
        Word::wide(link.address() as u64)
    }

    /// The signature of the link with this address, if the host has named it with [`link`](Self::link).
    pub(crate) fn signature_of_link(&self, address: Word) -> Option<&Signature> {
        self.links.get(&(address.known()? as usize)).map(Link::signature)
    }

    /// Calls code that uses registers.
    pub(crate) fn call_in_registers(&mut self, call: &RegisterCall<'_>) -> Returned {
        let (signature, arguments) = self.prepare(call);
        let inst = self.ins().call_indirect(signature, call.target, &arguments);
        let (&status, words) =
            self.builder.inst_results(inst).split_first().expect("there is a status");
        Returned {
            status,
            results: words[..call.signature.results.len()].to_vec(),
            exception: call.signature.exception_positions().map(|at| words[at]).collect(),
        }
    }

    /// Ends the block by jumping to code that uses registers, as this function does, for the same results.
    pub(crate) fn tail_call_in_registers(&mut self, call: &RegisterCall<'_>) {
        let (signature, arguments) = self.prepare(call);
        self.ins().return_call_indirect(signature, call.target, &arguments);
    }

    fn prepare(&mut self, call: &RegisterCall<'_>) -> (clif::SigRef, Vec<clif::Value>) {
        let signature = call.signature.to_clif();
        let fixed = [self.context().into(), call.frame];
        let words = fixed.iter().chain(call.arguments).chain([&call.link]).zip(&signature.params);
        let arguments = words.map(|(&word, param)| self.value_as(word, param.value_type)).collect();
        (self.import(signature), arguments)
    }
}

/// A call of code that uses registers, with this function's context.
pub(crate) struct RegisterCall<'a> {
    pub(crate) signature: &'a Signature,
    pub(crate) target: clif::Value,
    pub(crate) link: Word,
    pub(crate) frame: Word,
    pub(crate) arguments: &'a [Word],
}
