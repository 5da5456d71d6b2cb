//! Finds a key in a table by the collision chain, as `ltable.c` does.
//!
//! Such searches take Cranelift long to compile, so only the frequent ones are inline.

use std::mem::offset_of;

use unheap::ir::{Inst, Op};
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, MemFlagsData, types};
use unheap_cranelift::{Compiler, Emitter, Error, Routine, Word};

use super::layout::{
    HAS_FALSE_LIMIT, NAME_TYPE, NODE_SIZE, Place, TABLE_NILS, address, array_limit, load_byte,
    load_pointer, stamped, value_at,
};
use crate::declarations::{Operation, Part};
use crate::unit::Unit;
use crate::vm::{raw, tag};

/// What a search finds for a key that is absent.
pub(super) static ABSENT: raw::TValue = raw::TValue { bits: 0, tt: TABLE_NILS[1] as u8 };

/// The most frequent searches are inline, until they make up this share of all that run.
const INLINE_SHARE: f32 = 0.98;
const MAX_INLINE_SEARCHES: usize = 100;

/// The shared searches. Each takes a table, a key, and a word in which to leave the address of the value.
pub(super) struct Routines {
    name: Routine,
    /// For an integer past `alimit`.
    integer: Routine,
}

impl Routines {
    pub(super) fn new(compiler: &mut Compiler) -> Result<Self, Error> {
        let name = compiler.routine(|emit, [table, string, result]| {
            let hash = emit.load(types::I32, string, offset_of!(raw::TString, hash));
            let first = node_of_hash(emit, table, hash.into());
            let found = follow_chain(emit, first, NAME_TYPE, string.into());
            emit.store(found, result, 0);
        })?;
        let integer = compiler.routine(|emit, [table, key, result]| {
            let found = find_past_limit(emit, table, key);
            emit.store(found, result, 0);
        })?;
        Ok(Self { name, integer })
    }
}

pub(super) struct Searches<'a> {
    routines: &'a Routines,
    /// A search in a block that runs less often than this is a call.
    least_inline: f32,
    scratch: Option<clif::StackSlot>,
}

fn frequency(emit: &Emitter<'_>, inst: Inst) -> f32 {
    emit.function().block_of(inst).map_or(0.0, |block| emit.frequency(block))
}

impl<'a> Searches<'a> {
    pub(super) fn new(routines: &'a Routines) -> Self {
        Self { routines, least_inline: 0.0, scratch: None }
    }

    pub(super) fn plan(&mut self, emit: &Emitter<'_>, unit: &Unit) {
        let function = emit.function();
        let searches = |&inst: &Inst| match function.op(inst) {
            Op::Load(field) => matches!(unit.declarations.part(field), Part::Key(_)),
            Op::Host(op, _) => op == Operation::Get.host_op(),
            _ => false,
        };
        let mut frequencies: Vec<f32> =
            function.all_insts().filter(searches).map(|inst| frequency(emit, inst)).collect();
        frequencies.sort_unstable_by(|left, right| right.total_cmp(left));
        let mut wanted = INLINE_SHARE * frequencies.iter().sum::<f32>();
        for &frequency in frequencies.iter().take(MAX_INLINE_SEARCHES) {
            (self.least_inline, wanted) = (frequency, wanted - frequency);
            if wanted <= 0.0 {
                break;
            }
        }
    }

    pub(super) fn is_inline(&self, emit: &Emitter<'_>) -> bool {
        emit.inst().is_some_and(|inst| frequency(emit, inst) >= self.least_inline)
    }

    fn call(
        &mut self,
        emit: &mut Emitter<'_>,
        routine: &Routine,
        table: Word,
        key: Word,
    ) -> clif::Value {
        let result = emit.shared_scratch(&mut self.scratch, 1);
        emit.call_routine(routine, &[table, key, result.into()]);
        load_pointer(emit, result, 0)
    }

    /// The address of the value under a short string, or that of [`ABSENT`].
    pub(super) fn find_name(
        &mut self,
        emit: &mut Emitter<'_>,
        table: Word,
        string: Word,
        hash: Word,
    ) -> clif::Value {
        if !self.is_inline(emit) {
            return self.find_name_rarely(emit, table, string);
        }
        let table = emit.value(table);
        let first = node_of_hash(emit, table, hash);
        follow_chain(emit, first, NAME_TYPE, string)
    }

    pub(super) fn find_name_rarely(
        &mut self,
        emit: &mut Emitter<'_>,
        table: Word,
        string: Word,
    ) -> clif::Value {
        self.call(emit, &self.routines.name, table, string)
    }

    /// The same for an integer that is past the table's `alimit`.
    pub(super) fn find_integer(
        &mut self,
        emit: &mut Emitter<'_>,
        table: Word,
        key: Word,
    ) -> clif::Value {
        self.call(emit, &self.routines.integer, table, key)
    }
}

/// The address of the value under a key that is a table, or that of [`ABSENT`].
pub(super) fn find_table(emit: &mut Emitter<'_>, table: Word, key: Word) -> clif::Value {
    let (table, hash) = (emit.value(table), emit.value_as(key, types::I32));
    let first = node_of_remainder(emit, table, hash);
    follow_chain(emit, first, tag::TYPE_BYTES[tag::TABLE.index()].into(), key)
}

/// Goes to `present` if the table has a value under a short string.
pub(super) fn require_absent(
    emit: &mut Emitter<'_>,
    table: Word,
    [string, hash]: [Word; 2],
    present: clif::Block,
) {
    let table = emit.value(table);
    let first = node_of_hash(emit, table, hash);
    let ([probe, follow, done], suspect) = ([(); 3].map(|()| emit.block()), emit.cold_block());
    let node = emit.builder().append_block_param(probe, types::I64);
    emit.ins().jump(probe, &[first.into()]);

    emit.switch_to(probe);
    let (wanted, key) =
        (emit.value(string), load_pointer(emit, node, offset_of!(raw::Node, key_bits)));
    let is_same = emit.ins().icmp(IntCC::Equal, wanted, key);
    emit.ins().brif(is_same, suspect, &[], follow, &[]);

    emit.switch_to(suspect);
    let key_type = load_byte(emit, node.into(), offset_of!(raw::Node, key_tt));
    let (is_name, has_value) = (
        emit.compare_with(IntCC::Equal, key_type.into(), NAME_TYPE),
        Place::at(node).is_filled(emit),
    );
    let is_present = emit.ins().band(is_name, has_value);
    emit.ins().brif(is_present, present, &[], follow, &[]);

    emit.switch_to(follow);
    let (distance, next) = next_node(emit, node);
    emit.ins().brif(distance, probe, &[next.into()], done, &[]);
    emit.switch_to(done);
}

/// `luaH_getint` for a key past `alimit`. If the array part has the key all the same, `alimit` moves to it.
fn find_past_limit(emit: &mut Emitter<'_>, table: clif::Value, key: clif::Value) -> clif::Value {
    let (hashed, done) = (emit.block(), emit.block());
    let result = emit.builder().append_block_param(done, types::I64);
    let flags = load_byte(emit, table.into(), offset_of!(raw::Table, flags));
    let has_false_limit = emit.ins().band_imm_u(flags, HAS_FALSE_LIMIT);
    emit.branch_unless(has_false_limit, hashed);
    let (limit, index) = (array_limit(emit, table.into()), emit.ins().iadd_imm_s(key, -1));
    let mask = emit.ins().ineg(limit);
    let rounded = emit.ins().band(index, mask);
    let is_inside = emit.ins().icmp(IntCC::UnsignedLessThan, rounded, limit);
    emit.branch_unless(is_inside, hashed);
    let new_limit = emit.ins().ireduce(types::I32, key);
    emit.store(new_limit, table, offset_of!(raw::Table, alimit));
    let array = load_pointer(emit, table, offset_of!(raw::Table, array));
    let element = value_at(emit, array, index);
    emit.ins().jump(done, &[element.into()]);

    emit.switch_to(hashed);
    let first = node_of_remainder(emit, table, key);
    let found = follow_chain(emit, first, tag::TYPE_BYTES[tag::INTEGER.index()].into(), key.into());
    emit.ins().jump(done, &[found.into()]);
    emit.switch_to(done);
    result
}

fn last_position(emit: &mut Emitter<'_>, table: clif::Value) -> clif::Value {
    let log_size = load_byte(emit, table.into(), offset_of!(raw::Table, lsizenode));
    let one = emit.ins().iconst(types::I32, 1);
    let size = emit.ins().ishl(one, log_size);
    emit.ins().isub(size, one)
}

/// The main position of a key that is no string, from its hash of 32 or 64 bits.
fn node_of_remainder(emit: &mut Emitter<'_>, table: clif::Value, hash: clif::Value) -> clif::Value {
    let last = last_position(emit, table);
    let modulus = emit.ins().bor_imm_u(last, 1);
    let modulus = emit.value_as(modulus.into(), emit.type_of(hash.into()));
    let position = emit.ins().urem(hash, modulus);
    let position = emit.value_as(position.into(), types::I64);
    let nodes = load_pointer(emit, table, offset_of!(raw::Table, node));
    node_after(emit, nodes, position)
}

fn node_of_hash(emit: &mut Emitter<'_>, table: clif::Value, hash: Word) -> clif::Value {
    let (mask, hash) = (last_position(emit, table), emit.value(hash));
    let position = emit.ins().band(hash, mask);
    let position = emit.ins().uextend(types::I64, position);
    let nodes = load_pointer(emit, table, offset_of!(raw::Table, node));
    node_after(emit, nodes, position)
}

/// A test of a value's type byte: it must have the bits `expected` within `mask`.
#[derive(Clone, Copy, Default)]
pub(super) struct TypeTest {
    pub(super) mask: u8,
    pub(super) expected: u8,
}

/// Nonzero unless the node has this key, and its value passes the test.
pub(super) fn differs(
    emit: &mut Emitter<'_>,
    node: Place,
    (key_type, key): (u64, Word),
    test: TypeTest,
) -> clif::Value {
    let at = node.offset + offset_of!(raw::Node, tt);
    let masked = |emit: &mut Emitter<'_>, found| match test.mask {
        u8::MAX => found,
        mask => emit.ins().band_imm_s(found, -1 << 8 | i64::from(mask)),
    };
    if let Some(stamped) = stamped(key).filter(|_| key_type == NAME_TYPE) {
        let found = emit.load(types::I32, node.base, at);
        let found = masked(emit, found);
        return emit.compare_with(
            IntCC::NotEqual,
            found.into(),
            stamped | u64::from(test.expected),
        );
    }
    let flags = MemFlagsData::trusted();
    let (found, expected) = if test.mask == 0 {
        (emit.ins().uload8(types::I64, flags, node.base, at as i32 + 1), key_type)
    } else {
        let found = emit.ins().uload16(types::I64, flags, node.base, at as i32);
        (masked(emit, found), key_type << 8 | u64::from(test.expected))
    };
    let other_type = emit.ins().bxor_imm_u(found, expected as i64);
    let wanted = emit.value(key);
    let found = load_pointer(emit, node.base, node.offset + offset_of!(raw::Node, key_bits));
    let other_key = emit.ins().bxor(wanted, found);
    emit.ins().bor(other_key, other_type)
}

/// The distance to the next node of a chain, which is zero at its end, and that node.
fn next_node(emit: &mut Emitter<'_>, node: clif::Value) -> (clif::Value, clif::Value) {
    let distance =
        emit.ins().sload32(MemFlagsData::trusted(), node, offset_of!(raw::Node, next) as i32);
    (distance, node_after(emit, node, distance))
}

fn follow_chain(
    emit: &mut Emitter<'_>,
    first: clif::Value,
    key_type: u64,
    key: Word,
) -> clif::Value {
    let [probe, follow, done] = [(); 3].map(|()| emit.block());
    let [node, result] = [probe, done].map(|it| emit.builder().append_block_param(it, types::I64));
    emit.ins().jump(probe, &[first.into()]);

    emit.switch_to(probe);
    let differs = differs(emit, Place::at(node), (key_type, key), TypeTest::default());
    emit.ins().brif(differs, follow, &[], done, &[node.into()]);

    emit.switch_to(follow);
    let ((distance, next), nothing) = (next_node(emit, node), emit.value(address!(static ABSENT)));
    emit.ins().brif(distance, probe, &[next.into()], done, &[nothing.into()]);
    emit.switch_to(done);
    result
}

/// `base` plus `count` nodes, as two address computations.
fn node_after(emit: &mut Emitter<'_>, base: clif::Value, count: clif::Value) -> clif::Value {
    const { assert!(NODE_SIZE == 24) };
    let twice = emit.ins().ishl_imm_u(count, 1);
    let thrice = emit.ins().iadd(count, twice);
    let offset = emit.ins().ishl_imm_u(thrice, 3);
    emit.ins().iadd(base, offset)
}
