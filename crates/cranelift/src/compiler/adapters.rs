//! The code between the two conventions. Each signature's is compiled once.

use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::Arc;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{ExtFuncData, ExternalName, InstBuilder, types};

use super::{Compiler, Generated};
use crate::emitter::RegisterCall;
use crate::link::LinkData;
use crate::memory::Executable;
use crate::{Emitter, Error, Fallback, Link, Signature, Status, Word};

#[derive(Default)]
pub(super) struct Adapters {
    /// What an empty link points to.
    stubs: HashMap<Signature, Arc<Executable>>,
    /// The [`Entry`](crate::Entry) of a function that uses registers, but for the function's address.
    entries: HashMap<Signature, Generated>,
}

impl Compiler {
    /// A new link, which calls `fallback` with `data` until it is [given code](Link::set).
    pub fn link(
        &mut self,
        signature: &Signature,
        fallback: Fallback,
        data: usize,
    ) -> Result<Link, Error> {
        if !self.adapters.stubs.contains_key(signature) {
            let registers = signature.uses_registers().then_some(signature);
            let stub = self.generate_adapter(registers, 4, call_fallback)?;
            let stub = Arc::new(self.place(&stub, "unheap link stub")?);
            self.adapters.stubs.insert(signature.clone(), stub);
        }
        Ok(Link::new(signature.clone(), self.adapters.stubs[signature].clone(), fallback, data))
    }

    /// An [`Entry`](crate::Entry) that calls code which uses registers.
    pub(super) fn entry_for(
        &mut self,
        signature: &Signature,
        code: &Executable,
        name: &str,
    ) -> Result<Executable, Error> {
        if !self.adapters.entries.contains_key(signature) {
            let template = self.generate_adapter(None, 3, |emit| call_code(emit, signature))?;
            self.adapters.entries.insert(signature.clone(), template);
        }
        let mut entry = self.adapters.entries[signature].clone();
        let address = code.address().to_le_bytes();
        for relocation in entry.relocations.extract_if(.., |it| it.kind == Reloc::Abs8) {
            entry.bytes[relocation.offset as usize..][..address.len()].copy_from_slice(&address);
        }
        self.place(&entry, format_args!("{name} (entry)"))
    }
}

/// The body of a stub, whose last argument is the link.
fn call_fallback(emit: &mut Emitter<'_>) {
    let link = emit.arguments[emit.arguments.len() - 1];
    emit.save_arguments();
    let [fallback, data] = [offset_of!(LinkData, fallback), offset_of!(LinkData, data)]
        .map(|offset| emit.load(types::I64, link, offset));
    let arguments = [emit.context(), emit.frame(), emit.transfer(), data].map(Word::from);
    let [status] = emit.call(fallback.into(), &arguments, [types::I32]);
    emit.return_status(status);
}

/// The body of an entry. The address of the code is a relocation, so that a copy can take any.
fn call_code(emit: &mut Emitter<'_>, signature: &Signature) {
    let callee = ExtFuncData {
        name: ExternalName::testcase("code"),
        signature: emit.builder.import_signature(signature.to_clif()),
        colocated: false,
        patchable: false,
    };
    let (callee, transfer) = (emit.builder.import_function(callee), emit.transfer());
    let arguments = &emit.load_words(&signature.params, transfer);
    let (target, frame) = (emit.ins().func_addr(types::I64, callee), emit.frame().into());
    let call = RegisterCall { signature, target, link: Word::wide(0), frame, arguments };
    let returned = emit.call_in_registers(&call);
    for (status, words) in
        [(Status::Returned, returned.results), (Status::Threw, returned.exception)]
    {
        let (matches, next) = (emit.block(), emit.cold_block());
        let is_it = emit.compare_with(IntCC::Equal, returned.status.into(), status as u64);
        emit.ins().brif(is_it, matches, &[], next, &[]);
        emit.switch_to(matches);
        emit.return_words(status, &Vec::from_iter(words.into_iter().map(Word::from)));
        emit.switch_to(next);
    }
    emit.return_status(returned.status);
}
