//! What a store must tell the collector, the watches and a table's cache of metamethods.

use std::mem::offset_of;

use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Held, Word};

use super::helpers;
use super::layout::{BLACK, MARKED, address, as_arguments, load_byte, rarely, usually};
use crate::access::Access;
use crate::vm::{raw, tag};

fn may_be_object(emit: &Emitter<'_>, value: Held) -> bool {
    !(emit.module().possible_tags(value.ty()) & emit.module().object_tags()).is_empty()
}

fn may_be_plain(emit: &Emitter<'_>, value: Held) -> bool {
    !emit.module().possible_tags(value.ty()).is_subset(tag::collectable())
}

/// Nonzero if `owner` is black and `value` is an object.
fn needs_barrier(emit: &mut Emitter<'_>, owner: Word, value: Held) -> clif::Value {
    let marked = emit.load(types::I8, owner, MARKED);
    let mut bit = emit.value(Word::Known(types::I8, BLACK as u64));
    if value.words().len() > 1 && may_be_plain(emit, value) {
        // The bit that makes a type byte collectable is the next above that of black.
        let code = emit.value_as(value.word(), types::I8);
        let shifted = emit.ins().ushr_imm_u(code, 1);
        bit = emit.ins().band(shifted, bit);
    }
    emit.ins().band(marked, bit)
}

/// The backward barrier: has the collector visit the table again. That is harmless for a value that it
/// has marked already, and spares later stores this call.
pub(super) fn revisit_table(emit: &mut Emitter<'_>, table: Word, value: Held, access: Access) {
    if !may_be_object(emit, value) {
        return;
    }
    let (visit, done) = (emit.cold_block(), emit.block());
    // Where no object has been stored yet, the value alone decides.
    if access.stores_plain_values && may_be_plain(emit, value) {
        let (code, object) = (emit.value(value.word()), emit.cold_block());
        let is_object = emit.ins().band_imm_u(code, i64::from(tag::COLLECTABLE_BIT));
        emit.ins().brif(is_object, object, &[], done, &[]);
        emit.switch_to(object);
    }
    let is_needed = needs_barrier(emit, table, value);
    emit.ins().brif(is_needed, visit, &[], done, &[]);
    emit.switch_to(visit);
    emit.call_rarely(address!(helpers::luaC_barrierback_), [emit.context().into(), table]);
    emit.ins().jump(done, &[]);
    emit.switch_to(done);
}

/// The forward barrier: marks the stored object if the collector has finished with `owner`.
pub(super) fn mark_referent(emit: &mut Emitter<'_>, owner: Word, value: Held) {
    if !may_be_object(emit, value) {
        return;
    }
    let is_needed = needs_barrier(emit, owner, value);
    rarely(emit, is_needed, |emit| {
        let arguments = [emit.context().into(), owner, value.words()[value.words().len() - 1]];
        emit.call_rarely(address!(helpers::uh_mark_referent), arguments);
    });
}

/// Whether compiled code has taken the entry under a key as a constant. A guard follows, which exits if so.
pub(super) fn is_entry_watched(emit: &mut Emitter<'_>, table: Word, key: Held) -> Word {
    let flags = load_byte(emit, table, offset_of!(raw::Table, flags));
    let has_watches = emit.ins().band_imm_u(flags, i64::from(raw::HAS_WATCHED_ENTRIES));
    let ask = |emit: &mut Emitter<'_>| {
        let [bits, code] = as_arguments(emit, key);
        let answer = emit.call_rarely(address!(raw::uh_is_entry_watched), [table, bits, code]);
        emit.ins().ireduce(types::I8, answer)
    };
    if let Some(exit) = emit.exit_of_next_guard() {
        rarely(emit, has_watches, |emit| {
            let is_watched = ask(emit);
            emit.branch_if(is_watched, exit);
        });
        return Word::truth(false);
    }
    let has_none = emit.compare_with(IntCC::Equal, has_watches.into(), 0);
    let no = emit.value(Word::truth(false));
    usually(emit, has_none, no, ask).into()
}

/// A table caches which metamethods it lacks, in the low bits of its flags.
pub(super) fn forget_absent_handlers(emit: &mut Emitter<'_>, table: Word) {
    const CACHE_BITS: i64 = 0x3F;
    let flags = emit.load(types::I8, table, offset_of!(raw::Table, flags));
    let cleared = emit.ins().band_imm_u(flags, 0xFF & !CACHE_BITS);
    emit.store(cleared, table, offset_of!(raw::Table, flags));
}
