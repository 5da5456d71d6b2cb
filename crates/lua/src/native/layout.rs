//! Where machine code finds things in the VM's structs, and how it reads and writes values there.

use std::mem::offset_of;

use unheap::ir::Type;
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, MemFlagsData, types};
use unheap_cranelift::{Emitter, Held, Word};

use crate::vm::{raw, tag};

pub(super) const VALUE_SIZE: usize = size_of::<raw::TValue>();
pub(super) const NODE_SIZE: usize = size_of::<raw::Node>();
pub(super) const MARKED: usize = offset_of!(raw::Header, marked);
/// The bit of `marked` that says that the collector is done with an object.
pub(super) const BLACK: i64 = 1 << 5;
/// The type bytes of the nils that only a table holds: an empty entry, and a key that is absent.
pub(super) const TABLE_NILS: [u32; 2] = [0x10, 0x20];

/// The type byte of a short string.
pub(super) const NAME_TYPE: u64 = tag::TYPE_BYTES[tag::SHORT_STRING.index()] as u64;
/// The bit of a table's `flags` that says that `alimit` is less than the size of the array part, unless
/// it is a power of two.
pub(super) const HAS_FALSE_LIMIT: i64 = 1 << 7;

/// The address of a function or a static of the VM.
macro_rules! address {
    (static $name:path) => {
        unheap_cranelift::Word::wide(&raw const $name as u64)
    };
    ($name:path) => {
        unheap_cranelift::Word::wide($name as *const () as u64)
    };
}
pub(super) use address;

/// For a constant short string with a stamp: the four bytes at `Node::tt` of a node with that key. They are
/// the value's type byte, which is 0 here, the key's type byte, and the stamp.
pub(super) fn stamped(name: Word) -> Option<u64> {
    let stamp = raw::uh_stamp_of(name.known()?);
    (stamp != 0).then_some(u64::from(stamp) << 16 | NAME_TYPE << 8)
}

/// A `TValue` in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) base: clif::Value,
    pub(super) offset: usize,
}

impl Place {
    pub(super) fn at(base: clif::Value) -> Self {
        Self { base, offset: 0 }
    }

    pub(super) fn address(self, emit: &mut Emitter<'_>) -> clif::Value {
        match self.offset {
            0 => self.base,
            offset => emit.ins().iadd_imm_u(self.base, offset as i64),
        }
    }

    pub(super) fn type_byte(self, emit: &mut Emitter<'_>) -> clif::Value {
        load_byte(emit, self.base.into(), self.offset + offset_of!(raw::TValue, tt))
    }

    /// Whether it holds anything but one of the nils.
    pub(super) fn is_filled(self, emit: &mut Emitter<'_>) -> clif::Value {
        let type_byte = self.type_byte(emit);
        let kind = emit.ins().band_imm_u(type_byte, 0xF);
        emit.compare_with(IntCC::NotEqual, kind.into(), 0)
    }

    pub(super) fn payload(self, emit: &mut Emitter<'_>) -> clif::Value {
        emit.load(emit.payload_type(), self.base, self.offset)
    }

    /// Reads only the words that the type leaves open.
    pub(super) fn read(self, emit: &mut Emitter<'_>, ty: Type) -> Held {
        let code = match emit.module().possible_tags(ty).single() {
            Some(only) => Word::Known(types::I32, tag::TYPE_BYTES[only.index()].into()),
            None => self.type_byte(emit).into(),
        };
        Held::new(ty, [code, self.payload(emit).into()])
    }

    pub(super) fn write(self, emit: &mut Emitter<'_>, value: Held) {
        self.write_payload(emit, value);
        let code = emit.cast(value.word(), types::I8);
        emit.store(code, self.base, self.offset + offset_of!(raw::TValue, tt));
    }

    /// Writes the value of a node whose key is this short string. The key's type byte and stamp are
    /// stored again, since they are loaded with the value's, and a processor cannot forward part of a
    /// load from a store.
    pub(super) fn write_under_name(self, emit: &mut Emitter<'_>, name: Word, value: Held) {
        self.write_payload(emit, value);
        let (ty, rest) =
            stamped(name).map_or((types::I16, NAME_TYPE << 8), |rest| (types::I32, rest));
        let all = match value.word().known() {
            Some(code) => Word::Known(ty, code | rest),
            None => {
                let code = emit.value_as(value.word(), ty);
                emit.ins().bor_imm_u(code, rest as i64).into()
            }
        };
        emit.store(all, self.base, self.offset + offset_of!(raw::Node, tt));
    }

    pub(super) fn write_payload(self, emit: &mut Emitter<'_>, value: Held) {
        let module = emit.module();
        if module.possible_tags(value.ty()).iter().any(|tag| module.tag(tag).payload().is_some()) {
            emit.store(value.words()[1], self.base, self.offset);
        }
    }
}

/// A sum that stays constant if the word is.
pub(super) fn add(emit: &mut Emitter<'_>, word: Word, addend: i64) -> Word {
    if let Some(bits) = word.known() {
        return Word::wide(bits.wrapping_add_signed(addend));
    }
    let value = emit.value(word);
    emit.ins().iadd_imm_s(value, addend).into()
}

pub(super) fn load_byte(emit: &mut Emitter<'_>, address: Word, offset: usize) -> clif::Value {
    let address = emit.value(address);
    emit.ins().uload8(types::I32, MemFlagsData::trusted(), address, offset as i32)
}

pub(super) fn load_pointer(
    emit: &mut Emitter<'_>,
    address: impl Into<Word>,
    offset: usize,
) -> clif::Value {
    emit.load(types::I64, address, offset)
}

/// Whether an `int` of the VM is zero.
pub(super) fn is_clear(emit: &mut Emitter<'_>, flag: Word) -> clif::Value {
    let flag = emit.load(types::I32, flag, 0);
    emit.compare_with(IntCC::Equal, flag.into(), 0)
}

/// A table's `alimit`, as an `i64`.
pub(super) fn array_limit(emit: &mut Emitter<'_>, table: Word) -> clif::Value {
    let (table, offset) = (emit.value(table), offset_of!(raw::Table, alimit));
    emit.ins().uload32(MemFlagsData::trusted(), table, offset as i32)
}

/// `base` plus `index` values.
pub(super) fn value_at(
    emit: &mut Emitter<'_>,
    base: clif::Value,
    index: clif::Value,
) -> clif::Value {
    let offset = emit.ins().ishl_imm_u(index, i64::from(VALUE_SIZE.ilog2()));
    emit.ins().iadd(base, offset)
}

/// The two arguments in which C takes a `uh_Value`.
pub(super) fn as_arguments(emit: &mut Emitter<'_>, value: Held) -> [Word; 2] {
    [value.words()[1], value.word()].map(|word| emit.cast(word, types::I64))
}

/// Calls a C function that returns a `uh_Value`.
pub(super) fn call_for_value(emit: &mut Emitter<'_>, function: Word, arguments: &[Word]) -> Held {
    let [bits, code] = emit.call(function, arguments, [types::I64, types::I32]);
    Held::new(Type::ANY, [code.into(), bits.into()])
}

/// Goes on with the value that `usual` computes if `condition` holds, and otherwise with that of
/// `rare`, in a cold block.
pub(super) fn usually(
    emit: &mut Emitter<'_>,
    condition: clif::Value,
    usual: clif::Value,
    rare: impl FnOnce(&mut Emitter<'_>) -> clif::Value,
) -> clif::Value {
    let (cold, done, ty) = (emit.cold_block(), emit.block(), emit.type_of(usual.into()));
    let result = emit.builder().append_block_param(done, ty);
    emit.ins().brif(condition, done, &[usual.into()], cold, &[]);
    emit.switch_to(cold);
    let computed = rare(emit);
    emit.ins().jump(done, &[computed.into()]);
    emit.switch_to(done);
    result
}

/// The same, where `usual` is computed only once the condition is known to hold.
pub(super) fn usually_after(
    emit: &mut Emitter<'_>,
    condition: clif::Value,
    usual: impl FnOnce(&mut Emitter<'_>) -> clif::Value,
    rare: impl FnOnce(&mut Emitter<'_>) -> clif::Value,
) -> clif::Value {
    let (cold, done) = (emit.cold_block(), emit.block());
    emit.branch_unless(condition, cold);
    let computed = usual(emit);
    let ty = emit.type_of(computed.into());
    emit.ins().jump(done, &[computed.into()]);
    emit.switch_to(cold);
    let computed = rare(emit);
    let result = emit.builder().append_block_param(done, ty);
    emit.ins().jump(done, &[computed.into()]);
    emit.switch_to(done);
    result
}

/// Does `action`, in a cold block, if `condition` holds.
pub(super) fn rarely(
    emit: &mut Emitter<'_>,
    condition: clif::Value,
    action: impl FnOnce(&mut Emitter<'_>),
) {
    let (cold, done) = (emit.cold_block(), emit.block());
    emit.ins().brif(condition, cold, &[], done, &[]);
    emit.switch_to(cold);
    action(emit);
    emit.ins().jump(done, &[]);
    emit.switch_to(done);
}
