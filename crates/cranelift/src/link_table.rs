//! How the hosts of this crate link the functions of a module.

use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::interp::Datum;
use unheap::ir::{Func, Module};

use crate::{Compiler, Emitter, Error, Fallback, Link, Signature, Word};

/// A link for each function of a module, whose `data` is the function's index.
#[derive(Debug, Default)]
pub(crate) struct LinkTable {
    pub(crate) links: Vec<Link>,
    /// Their addresses, which indirect calls index.
    pub(crate) addresses: Vec<usize>,
}

impl LinkTable {
    /// Adds the functions that have been declared since the last time.
    pub(crate) fn catch_up(
        &mut self,
        module: &Module,
        any_words: usize,
        fallback: Fallback,
        compiler: &mut Compiler,
    ) -> Result<(), Error> {
        for index in self.links.len()..module.funcs().len() {
            let decl = module.func(Func::from_index(index));
            let signature = Signature::new(decl.params(), decl.results(), any_words);
            let link = compiler.link(&signature, fallback, index)?;
            self.addresses.push(link.address());
            self.links.push(link);
        }
        Ok(())
    }

    /// A function's identity is the same as in the interpreter.
    pub(crate) fn identity(func: Func) -> u64 {
        Datum::from(func).bits()
    }

    /// Emits the index of the function with this identity, which is its low half.
    pub(crate) fn index(emit: &mut Emitter<'_>, identity: Word) -> clif::Value {
        let index = emit.cast(identity, types::I32);
        emit.value_as(index, types::I64)
    }

    /// Emits the load of one of the [`addresses`](Self::addresses).
    pub(crate) fn load_address(
        emit: &mut Emitter<'_>,
        addresses: clif::Value,
        index: clif::Value,
    ) -> Word {
        let offset = emit.ins().ishl_imm_u(index, 3);
        let place = emit.ins().iadd(addresses, offset);
        emit.load(types::I64, place, 0).into()
    }
}
