//! Finds the node of a short string in a table's hash part.
//!
//! Such searches are most of what Cranelift has to compile, so only the frequent ones are inline.

use std::cell::Cell;
use std::mem::offset_of;

use unheap::ir::{Inst, Op};
use unheap_cranelift::clif::{self, InstBuilder, MemFlagsData, types};
use unheap_cranelift::{Compiler, Emitter, Error, Routine, Word};

use super::layout::{NODE_SIZE, TABLE_NILS, address, load_byte, load_pointer};
use crate::declarations::{Declarations, Part};
use crate::vm::{raw, tag};

/// What a search finds for a key that is absent.
pub(super) static ABSENT: raw::TValue = raw::TValue { bits: 0, tt: TABLE_NILS[1] as u8 };

/// The searches that are inline make up this share of those that run, unless they are too many.
const INLINE_SHARE: f32 = 0.95;
const INLINE_LIMIT: usize = 100;

/// What one search in the code remembers.
#[derive(Default)]
#[repr(C)]
pub(super) struct Site {
    /// Where to look first, modulo the size of the hash part.
    position: Cell<u32>,
    /// The result of the routine.
    found: Cell<usize>,
}

pub(super) struct Routines {
    search: Routine,
    search_and_remember: Routine,
}

impl Routines {
    pub(super) fn new(compiler: &mut Compiler) -> Result<Self, Error> {
        let mut compile = |remembers: bool| {
            compiler.routine(|emit, [table, string, site]| {
                let hash = emit.load(types::I32, string, offset_of!(raw::TString, hash));
                let found = follow_chain(emit, table, string.into(), hash.into());
                emit.store(found, site, offset_of!(Site, found));
                if remembers {
                    // An absent key leaves an arbitrary position, which is as good as any.
                    let nodes = load_pointer(emit, table, offset_of!(raw::Table, node));
                    let bytes = emit.ins().isub(found, nodes);
                    let thrice = emit.ins().ushr_imm_u(bytes, 3);
                    let thrice = emit.ins().ireduce(types::I32, thrice);
                    let inverse_of_three = 0xAAAA_AAAB;
                    let position = emit.ins().imul_imm_u(thrice, inverse_of_three);
                    emit.store(position, site, offset_of!(Site, position));
                }
            })
        };
        Ok(Self { search: compile(false)?, search_and_remember: compile(true)? })
    }
}

pub(super) struct Searches<'a> {
    routines: &'a Routines,
    /// A search in a block that runs less often than this is a call.
    least_inline: f32,
    /// By the index of a value: whether a guard says that it is not nil.
    is_expected: Vec<bool>,
    /// The code refers to them by address.
    #[allow(clippy::vec_box)]
    pub(super) sites: Vec<Box<Site>>,
    scratch: Option<clif::StackSlot>,
}

fn frequency(emit: &Emitter<'_>, inst: Inst) -> f32 {
    emit.function().block_of(inst).map_or(0.0, |block| emit.frequency(block))
}

impl<'a> Searches<'a> {
    pub(super) fn new(routines: &'a Routines) -> Self {
        Self { routines, least_inline: 0.0, is_expected: vec![], sites: vec![], scratch: None }
    }

    pub(super) fn plan(&mut self, emit: &Emitter<'_>, declarations: &Declarations) {
        let (function, mut frequencies) = (emit.function(), Vec::new());
        self.is_expected = vec![false; function.value_bound()];
        for inst in function.all_insts() {
            match function.op(inst) {
                Op::GuardType(ty) if !ty.tags().contains(tag::NIL) => {
                    self.is_expected[function.args(inst)[0].index()] = true;
                }
                Op::Load(field) if matches!(declarations.part(field), Part::Key(_)) => {
                    frequencies.push(frequency(emit, inst));
                }
                _ => {}
            }
        }
        frequencies.sort_unstable_by(|left, right| right.total_cmp(left));
        let mut wanted = INLINE_SHARE * frequencies.iter().sum::<f32>();
        for &frequency in frequencies.iter().take(INLINE_LIMIT) {
            (self.least_inline, wanted) = (frequency, wanted - frequency);
            if wanted <= 0.0 {
                break;
            }
        }
    }

    /// The address of the value under a short string, or that of [`ABSENT`].
    pub(super) fn find(
        &mut self,
        emit: &mut Emitter<'_>,
        table: Word,
        string: Word,
        hash: Word,
    ) -> clif::Value {
        let (inst, table) = (emit.inst().expect("only instructions search"), emit.value(table));
        if frequency(emit, inst) < self.least_inline {
            let slot = *self.scratch.get_or_insert_with(|| emit.stack_slot(size_of::<Site>() / 8));
            let site = emit.ins().stack_addr(types::I64, slot, 0);
            emit.call_routine(&self.routines.search, &[table.into(), string, site.into()]);
            return load_pointer(emit, site, offset_of!(Site, found));
        }
        let is_expected =
            emit.function().result(inst).is_some_and(|it| self.is_expected[it.index()]);
        match hash.known().filter(|_| is_expected) {
            Some(hash) => self.try_last_position(emit, table, string, hash as u32),
            None => follow_chain(emit, table, string, hash),
        }
    }

    /// Tables that got the same keys in the same order have each at the same position.
    fn try_last_position(
        &mut self,
        emit: &mut Emitter<'_>,
        table: clif::Value,
        string: Word,
        hash: u32,
    ) -> clif::Value {
        let site = Box::new(Site { position: Cell::new(hash), ..Site::default() });
        let address = Word::wide(&raw const *site as u64);
        self.sites.push(site);
        let position = emit.load(types::I32, address, offset_of!(Site, position));
        let node = node_of(emit, table, position);
        let differs = differs(emit, node, string);
        let (missed, done) = (emit.cold_block(), emit.block());
        let result = emit.builder().append_block_param(done, types::I64);
        emit.ins().brif(differs, missed, &[], done, &[node.into()]);
        emit.switch_to(missed);
        emit.call_routine(&self.routines.search_and_remember, &[table.into(), string, address]);
        let found = load_pointer(emit, address, offset_of!(Site, found));
        emit.ins().jump(done, &[found.into()]);
        emit.switch_to(done);
        result
    }
}

/// The node at a position, modulo the size of the hash part.
fn node_of(emit: &mut Emitter<'_>, table: clif::Value, position: clif::Value) -> clif::Value {
    let log_size = load_byte(emit, table.into(), offset_of!(raw::Table, lsizenode));
    let one = emit.ins().iconst(types::I32, 1);
    let size = emit.ins().ishl(one, log_size);
    let mask = emit.ins().isub(size, one);
    let position = emit.ins().band(position, mask);
    let position = emit.ins().uextend(types::I64, position);
    let nodes = load_pointer(emit, table, offset_of!(raw::Table, node));
    node_after(emit, nodes, position)
}

/// Nonzero unless the node's key is this short string.
fn differs(emit: &mut Emitter<'_>, node: clif::Value, string: Word) -> clif::Value {
    let key_type = emit.ins().uload8(
        types::I64,
        MemFlagsData::trusted(),
        node,
        offset_of!(raw::Node, key_tt) as i32,
    );
    let other_type =
        emit.ins().bxor_imm_u(key_type, i64::from(tag::TYPE_BYTES[tag::SHORT_STRING.index()]));
    let (wanted, key) =
        (emit.value(string), load_pointer(emit, node, offset_of!(raw::Node, key_bits)));
    let other_key = emit.ins().bxor(wanted, key);
    emit.ins().bor(other_key, other_type)
}

fn follow_chain(
    emit: &mut Emitter<'_>,
    table: clif::Value,
    string: Word,
    hash: Word,
) -> clif::Value {
    let hash = emit.value(hash);
    let first = node_of(emit, table, hash);
    let [probe, follow, advance, absent, done] = [(); 5].map(|()| emit.block());
    let [node, result] = [probe, done].map(|it| emit.builder().append_block_param(it, types::I64));
    emit.ins().jump(probe, &[first.into()]);

    emit.switch_to(probe);
    let differs = differs(emit, node, string);
    emit.ins().brif(differs, follow, &[], done, &[node.into()]);

    emit.switch_to(follow);
    let distance =
        emit.ins().sload32(MemFlagsData::trusted(), node, offset_of!(raw::Node, next) as i32);
    emit.ins().brif(distance, advance, &[], absent, &[]);

    emit.switch_to(advance);
    let next = node_after(emit, node, distance);
    emit.ins().jump(probe, &[next.into()]);

    emit.switch_to(absent);
    let nothing = emit.value(address!(static ABSENT));
    emit.ins().jump(done, &[nothing.into()]);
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
