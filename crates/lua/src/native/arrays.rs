//! The array part of a table: its elements and its border.

use std::mem::offset_of;

use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Word};

use super::layout::{
    HAS_FALSE_LIMIT, Place, VALUE_SIZE, add, array_limit, load_byte, load_pointer, usually,
    value_at,
};
use super::places::{Elements, Places};
use crate::access::Access;
use crate::vm::raw;

fn array_of(emit: &mut Emitter<'_>, table: Word) -> clif::Value {
    load_pointer(emit, table, offset_of!(raw::Table, array))
}

fn is_below(emit: &mut Emitter<'_>, offset: Word, limit: clif::Value) -> clif::Value {
    let index = emit.value(offset);
    emit.ins().icmp(IntCC::UnsignedLessThan, index, limit)
}

fn element_at(emit: &mut Emitter<'_>, array: clif::Value, offset: Word) -> Place {
    match offset.known().and_then(|known| u16::try_from(known).ok()) {
        Some(known) => Place { base: array, offset: usize::from(known) * VALUE_SIZE },
        None => {
            let index = emit.value(offset);
            Place::at(value_at(emit, array, index))
        }
    }
}

/// The place of an element. Goes to `exit` unless that is below the table's `alimit`.
pub(super) fn element_or_exit(
    emit: &mut Emitter<'_>,
    places: &mut Places,
    table: Word,
    offset: Word,
    exit: clif::Block,
) -> Place {
    let known = places.array_part(table);
    let limit = known.map_or_else(|| array_limit(emit, table), |known| known.limit);
    let is_within = is_below(emit, offset, limit);
    emit.branch_unless(is_within, exit);
    let first = known.map_or_else(|| array_of(emit, table), |known| known.first);
    places.add_array_part(Elements { table, first, limit });
    element_at(emit, first, offset)
}

/// The address of an element below the table's `alimit`, or else what `elsewhere` gives for the key.
pub(super) fn element(
    emit: &mut Emitter<'_>,
    table: Word,
    offset: Word,
    elsewhere: impl FnOnce(&mut Emitter<'_>, Word) -> clif::Value,
) -> clif::Value {
    let array = array_of(emit, table);
    let place = element_at(emit, array, offset).address(emit);
    let limit = array_limit(emit, table);
    let is_within = is_below(emit, offset, limit);
    usually(emit, is_within, place, |emit| {
        let key = add(emit, offset, 1);
        elsewhere(emit, key)
    })
}

/// `#`. A border at `alimit` is found inline, and moves nothing. Any other takes a call of `search`.
pub(super) fn border(
    emit: &mut Emitter<'_>,
    table: Word,
    search: Word,
    access: Access,
) -> clif::Value {
    if access.has_hash_part {
        return emit.call(search, &[table], [types::I64])[0];
    }
    let ([full, done], elsewhere) = ([(); 2].map(|()| emit.block()), emit.cold_block());
    let result = emit.builder().append_block_param(done, types::I64);
    let limit = array_limit(emit, table);
    emit.branch_unless(limit, full);
    let last = add(emit, limit.into(), -1);
    let array = array_of(emit, table);
    let element = element_at(emit, array, last);
    let has_last = element.is_filled(emit);
    emit.branch_unless(has_last, elsewhere);
    let flags = load_byte(emit, table, offset_of!(raw::Table, flags));
    let has_false_limit = emit.ins().band_imm_u(flags, HAS_FALSE_LIMIT);
    emit.branch_unless(has_false_limit, full);
    let last = emit.value(last);
    let is_no_power_of_two = emit.ins().band(limit, last);
    emit.branch_unless(is_no_power_of_two, full);
    let has_next = Place { offset: element.offset + VALUE_SIZE, ..element }.is_filled(emit);
    emit.ins().brif(has_next, elsewhere, &[], done, &[limit.into()]);

    emit.switch_to(full);
    let has_hash_part = load_pointer(emit, table, offset_of!(raw::Table, lastfree));
    emit.ins().brif(has_hash_part, elsewhere, &[], done, &[limit.into()]);
    emit.switch_to(elsewhere);
    let border = emit.call_rarely(search, [table]);
    emit.ins().jump(done, &[border.into()]);
    emit.switch_to(done);
    result
}
