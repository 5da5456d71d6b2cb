//! Numbers in memory, narrow ones included.

use cranelift_codegen::ir::InstructionData::{Binary, Load, UnaryImm};
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, Opcode, types};
use unheap::ir::Storage;

use crate::{Emitter, Word, machine_type};

/// The machine type in memory, and whether a load extends the sign.
pub(crate) fn in_memory(storage: Storage) -> (clif::Type, bool) {
    match storage {
        Storage::I8 => (types::I8, true),
        Storage::U8 => (types::I8, false),
        Storage::I16 => (types::I16, true),
        Storage::U16 => (types::I16, false),
        _ => (machine_type(storage.repr()), false),
    }
}

pub(crate) fn extend(emit: &mut Emitter<'_>, storage: Storage, stored: clif::Value) -> Word {
    match in_memory(storage) {
        (_, true) => emit.ins().sextend(types::I32, stored).into(),
        (_, false) => emit.cast(stored.into(), machine_type(storage.repr())),
    }
}

/// What a load gives after this word was stored.
pub(crate) fn narrow(emit: &mut Emitter<'_>, storage: Storage, word: Word) -> Word {
    let stored = emit.value_as(word, in_memory(storage).0);
    extend(emit, storage, stored)
}

/// Writes a number to a field that has this storage.
#[cfg(feature = "catalog")]
pub(crate) fn store(
    emit: &mut Emitter<'_>,
    storage: Storage,
    word: Word,
    (base, offset): (Word, usize),
) {
    let stored = emit.cast(word, in_memory(storage).0);
    emit.store(stored, base, offset);
}

const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

pub(crate) fn load_raw(emit: &mut Emitter<'_>, storage: Storage, address: Word) -> Word {
    let address = emit.value(address);
    let stored = emit.ins().load(in_memory(storage).0, UNALIGNED, address, 0);
    extend(emit, storage, stored)
}

pub(crate) fn store_raw(emit: &mut Emitter<'_>, storage: Storage, address: Word, word: Word) {
    let stored = emit.value_as(word, in_memory(storage).0);
    let address = address_of_update(emit, stored, address).unwrap_or_else(|| emit.value(address));
    emit.ins().store(UNALIGNED, stored, address, 0);
}

/// If `stored` is a sum with what was loaded from this constant address: that load's own copy of the
/// constant. Given the same value for both addresses, Cranelift adds to memory in one instruction.
fn address_of_update(
    emit: &Emitter<'_>,
    stored: clif::Value,
    address: Word,
) -> Option<clif::Value> {
    let dfg = &emit.builder.func.dfg;
    let definition = |value| Some(dfg.insts[dfg.value_def(value).inst()?]);
    let Binary { opcode: Opcode::Iadd, args: [loaded, _] } = definition(stored)? else {
        return None;
    };
    let Load { arg, .. } = definition(loaded)? else { return None };
    let UnaryImm { imm, .. } = definition(arg)? else { return None };
    (address.known()? == imm.bits() as u64).then_some(arg)
}
