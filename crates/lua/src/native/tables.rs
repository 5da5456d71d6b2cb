//! Raw table access, inline: the array part by one comparison, a short string by its chain.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use unheap::ir::{Op, Tag, TagSet, Type};
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, MemFlagsData, types};
use unheap_cranelift::{Emitter, Held, Word};

use super::helpers;
use super::layout::{
    BLACK, MARKED, Place, TABLE_NILS, address, load_pointer, rarely, usually, value_at,
};
use super::search::{ABSENT, Searches};
use crate::vm::{raw, tag};

/// What a table is indexed with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    /// A short string, and its hash.
    Name(Word, Word),
    /// An integer, as its offset from 1.
    Offset(Word),
}

impl Key {
    pub(super) fn name(emit: &mut Emitter<'_>, string: Word) -> Self {
        let hash = offset_of!(raw::TString, hash);
        Key::Name(string, emit.load(types::I32, string, hash).into())
    }

    pub(super) fn integer(emit: &mut Emitter<'_>, key: Word) -> Self {
        Key::Offset(add(emit, key, -1))
    }
}

fn add(emit: &mut Emitter<'_>, word: Word, addend: i64) -> Word {
    if let Some(bits) = word.known() {
        return Word::wide(bits.wrapping_add_signed(addend));
    }
    let value = emit.value(word);
    emit.ins().iadd_imm_s(value, addend).into()
}

/// An entry that the code has looked up. A store usually follows a load of the same one.
struct Found {
    table: Word,
    key: Key,
    place: Place,
    type_byte: clif::Value,
    is_present: bool,
}

pub(super) struct Tables<'a> {
    pub(super) searches: Searches<'a>,
    /// Since the last thing that may have moved an entry, and in this block.
    found: Vec<Found>,
    /// For the code of each loaded value, the type byte in the table, which tells nils apart. A test
    /// reads that, so mostly nothing computes the code.
    type_bytes: FxHashMap<clif::Value, clif::Value>,
}

/// How many lookups are remembered.
const REMEMBERED: usize = 16;

impl<'a> Tables<'a> {
    pub(super) fn new(searches: Searches<'a>) -> Self {
        Self { searches, found: Vec::new(), type_bytes: FxHashMap::default() }
    }

    pub(super) fn forget_places(&mut self) {
        self.found.clear();
    }

    pub(super) fn get(&mut self, emit: &mut Emitter<'_>, table: Word, key: Key) -> Held {
        let place = Place::at(match key {
            Key::Name(string, hash) => self.searches.find(emit, table, string, hash),
            Key::Offset(offset) => element(emit, table, offset, |emit, key| {
                emit.call_rarely(address!(helpers::luaH_getint), [table, key])
            }),
        });
        let (type_byte, payload) = (place.type_byte(emit), place.payload(emit));
        if self.found.len() == REMEMBERED {
            self.found.remove(0);
        }
        self.found.push(Found { table, key, place, type_byte, is_present: false });

        let (kind, nil) = (emit.ins().band_imm_u(type_byte, 0xF), emit.ins().iconst(types::I32, 0));
        let code = emit.ins().select(kind, type_byte, nil);
        self.type_bytes.insert(code, type_byte);
        Held::new(Type::ANY, [code.into(), payload.into()])
    }

    pub(super) fn has_tag(&mut self, emit: &mut Emitter<'_>, value: Held, tags: TagSet) -> Word {
        let type_byte = match value.word() {
            Word::Computed(code) => self.type_bytes.get(&code).copied(),
            _ => None,
        };
        let is_guard =
            emit.inst().is_some_and(|it| matches!(emit.function().op(it), Op::GuardType(_)));
        if is_guard && !tags.contains(tag::NIL) {
            let guarded = self.found.iter_mut().filter(|found| Some(found.type_byte) == type_byte);
            guarded.for_each(|found| found.is_present = true);
        }
        let codes = |tags: TagSet| -> Vec<u32> {
            let nils =
                TABLE_NILS.into_iter().filter(|_| type_byte.is_some() && tags.contains(tag::NIL));
            tags.iter().map(|tag: Tag| tag::TYPE_BYTES[tag.index()].into()).chain(nils).collect()
        };
        let possible = emit.module().possible_tags(value.ty());
        let code = type_byte.map_or(value.word(), Word::from);
        emit.is_among(code, &codes(possible & tags), &codes(possible - tags))
    }

    /// A raw set, without its barrier. A table that `is_new` probably lacks the key.
    pub(super) fn set(
        &mut self,
        emit: &mut Emitter<'_>,
        table: Word,
        key: Key,
        value: Held,
        is_new: bool,
    ) {
        let known = self.found.iter().rfind(|found| (found.table, found.key) == (table, key));
        if let Some(found) = known.filter(|found| found.is_present) {
            return found.place.write(emit, value);
        }
        let (state, code) = (emit.context().into(), value.word());
        let insert_index = |emit: &mut Emitter<'_>, key| {
            emit.call_rarely(address!(helpers::uh_index_place), [state, table, key, code])
        };
        let insert_name = |emit: &mut Emitter<'_>, string| {
            emit.call_rarely(address!(helpers::uh_field_place), [state, table, string, code])
        };
        let place = match (key, known) {
            (Key::Offset(offset), _) => element(emit, table, offset, insert_index),
            (Key::Name(string, _), _) if is_new => {
                let arguments = [state, table, string, emit.cast(code, types::I64)];
                emit.call(address!(helpers::uh_field_place), &arguments, [types::I64])[0]
            }
            (Key::Name(string, hash), _) => {
                let (place, type_byte) = known.map_or_else(
                    || {
                        let place = self.searches.find(emit, table, string, hash);
                        (place, Place::at(place).type_byte(emit))
                    },
                    |found| (found.place.base, found.type_byte),
                );
                let has_key =
                    emit.compare_with(IntCC::NotEqual, type_byte.into(), ABSENT.tt.into());
                usually(emit, has_key, place, |emit| insert_name(emit, string))
            }
        };
        Place::at(place).write(emit, value);
        self.forget_places();
    }
}

/// The address of an element in the array part, or else what `elsewhere` gives for the key.
fn element(
    emit: &mut Emitter<'_>,
    table: Word,
    offset: Word,
    elsewhere: impl FnOnce(&mut Emitter<'_>, Word) -> clif::Value,
) -> clif::Value {
    let (address, index) = (emit.value(table), emit.value(offset));
    let limit =
        emit.ins().uload32(MemFlagsData::trusted(), address, offset_of!(raw::Table, alimit) as i32);
    let is_within = emit.ins().icmp(IntCC::UnsignedLessThan, index, limit);
    let array = load_pointer(emit, address, offset_of!(raw::Table, array));
    let place = match offset.known() {
        Some(known) => emit
            .ins()
            .iadd_imm_s(array, (known as i64).wrapping_mul(size_of::<raw::TValue>() as i64)),
        None => value_at(emit, array, index),
    };
    usually(emit, is_within, place, |emit| {
        let key = add(emit, offset, 1);
        elsewhere(emit, key)
    })
}

/// Nonzero if `owner` is black and `value` may be an object; `None` if it cannot be one.
pub(super) fn needs_barrier(
    emit: &mut Emitter<'_>,
    owner: Word,
    value: Held,
) -> Option<clif::Value> {
    let possible = emit.module().possible_tags(value.ty());
    if (possible & emit.module().object_tags()).is_empty() {
        return None;
    }
    let marked = emit.load(types::I8, owner, MARKED);
    let mut bit = emit.value(Word::Known(types::I8, BLACK as u64));
    if value.words().len() > 1 && !possible.is_subset(tag::collectable()) {
        // The bit that makes a type byte collectable is the next above that of black.
        let code = emit.value_as(value.word(), types::I8);
        let shifted = emit.ins().ushr_imm_u(code, 1);
        bit = emit.ins().band(shifted, bit);
    }
    Some(emit.ins().band(marked, bit))
}

/// Has the collector visit the table again. That is harmless for a value that it has marked already,
/// and spares later stores this call.
pub(super) fn barrier(emit: &mut Emitter<'_>, table: Word, value: Held) {
    if let Some(is_needed) = needs_barrier(emit, table, value) {
        rarely(emit, is_needed, |emit| {
            emit.call_rarely(address!(helpers::luaC_barrierback_), [emit.context().into(), table]);
        });
    }
}

/// A table caches which metamethods it lacks, in the low bits of its flags.
pub(super) fn forget_absent_handlers(emit: &mut Emitter<'_>, table: Word) {
    const CACHE_BITS: i64 = 0x3F;
    let flags = emit.load(types::I8, table, offset_of!(raw::Table, flags));
    let cleared = emit.ins().band_imm_u(flags, 0xFF & !CACHE_BITS);
    emit.store(cleared, table, offset_of!(raw::Table, flags));
}
