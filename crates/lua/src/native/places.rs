//! Remembers where machine code has found entries, until something may have moved them.
//!
//! The library forwards the value of an entry. This forwards its address, so that a store after a load,
//! or a load that another table's store keeps apart from the last, needs no second search.

use unheap::analysis::{Cfg, Dominators, Loops};
use unheap::ir::{Block, Inst, Op};
use unheap_cranelift::{Emitter, Word, clif};

use super::layout::Place;
use crate::declarations::Part;
use crate::unit::Unit;
use crate::vm::tag;

/// How many entries are remembered, and how many hash parts.
const REMEMBERED: usize = 24;

/// What a table is indexed with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    /// A short string, and its hash.
    Name(Word, Word),
    Table(Word),
    /// An integer, as its offset from 1.
    Offset(Word),
}

/// An entry that the code has looked up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Found {
    pub(super) table: Word,
    pub(super) key: Key,
    pub(super) place: Place,
    /// The type byte that was there, until a guard has shown that the key is present.
    pub(super) unless_absent: Option<clif::Value>,
    /// Whether nil may have been stored anywhere since it was found.
    pub(super) may_be_cleared: bool,
}

impl Found {
    /// An entry whose value is not nil.
    pub(super) fn present(table: Word, key: Key, place: Place) -> Self {
        Self { table, key, place, unless_absent: None, may_be_cleared: false }
    }
}

/// A table's hash part, which has at least `1 << log_size` nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Nodes {
    pub(super) table: Word,
    pub(super) first: clif::Value,
    pub(super) log_size: u8,
}

#[derive(Clone, Default)]
struct Known {
    entries: Vec<Found>,
    hash_parts: Vec<Nodes>,
}

#[derive(Default)]
pub(super) struct Places {
    known: Known,
    block: Option<Block>,
    /// By block, once it has been lowered.
    at_end: Vec<Option<Known>>,
    /// By block: whether it heads a loop in which no entry moves.
    heads_quiet_loop: Vec<bool>,
    /// By block: whether it heads a loop that may store nil.
    heads_clearing_loop: Vec<bool>,
    cfg: Cfg,
}

/// Whether an instruction may add a key to a table, which moves its entries.
pub(super) fn may_move_entries(emit: &Emitter<'_>, unit: &Unit, inst: Inst) -> bool {
    let (module, function) = (emit.module(), emit.function());
    match function.op(inst) {
        op @ (Op::Store(field) | Op::StoreElement(field) | Op::AddField(field)) => {
            matches!(unit.declarations.part(field), Part::Key(_) | Part::Element)
                && (op == Op::AddField(field) || !unit.accesses.of(function, inst).is_replacement)
        }
        Op::Host(..) => {
            let mut classes = function.effects(inst, module).writes().iter();
            classes.any(|&class| unit.declarations.overlaps_entries(module, class))
        }
        _ => false,
    }
}

fn may_clear_entry(emit: &Emitter<'_>, unit: &Unit, inst: Inst) -> bool {
    let function = emit.function();
    let (Op::Store(field) | Op::StoreElement(field) | Op::AddField(field)) = function.op(inst)
    else {
        return false;
    };
    let may_be_nil =
        |&value| emit.module().possible_tags(function.type_of(value)).contains(tag::NIL);
    matches!(unit.declarations.part(field), Part::Key(_) | Part::Removal(_) | Part::Element)
        && function.args(inst).last().is_some_and(may_be_nil)
}

fn remember<T>(list: &mut Vec<T>, item: T) {
    if list.len() == REMEMBERED {
        list.remove(0);
    }
    list.push(item);
}

impl Places {
    pub(super) fn plan(&mut self, emit: &Emitter<'_>, unit: &Unit) {
        let function = emit.function();
        self.cfg.compute(function);
        self.at_end = vec![None; function.block_bound()];
        self.heads_quiet_loop = vec![false; function.block_bound()];
        self.heads_clearing_loop = vec![false; function.block_bound()];
        let loops = Loops::new(&self.cfg, Dominators::new(&self.cfg).order());
        for each in loops.iter().filter(|&each| !loops.is_irreducible(each)) {
            let insts = || loops.nodes(each).iter().flat_map(|&block| function.insts(block));
            let head = loops.header(each).index();
            self.heads_quiet_loop[head] = !insts().any(|it| may_move_entries(emit, unit, it));
            self.heads_clearing_loop[head] =
                self.heads_quiet_loop[head] && insts().any(|it| may_clear_entry(emit, unit, it));
        }
    }

    /// Keeps what holds on every way into the block.
    pub(super) fn enter(&mut self, emit: &Emitter<'_>, block: Block) {
        let Some(last) = self.block.replace(block).filter(|&last| last != block) else { return };
        self.at_end[last.index()] = Some(std::mem::take(&mut self.known));
        let ends = self.cfg.incoming(block).iter();
        let ends = ends.map(|&edge| self.at_end[emit.function().source(edge).index()].as_ref());
        if !self.heads_quiet_loop[block.index()] && ends.clone().any(|end| end.is_none()) {
            return;
        }
        let mut ends = ends.flatten();
        self.known = ends.next().cloned().unwrap_or_default();
        for end in ends {
            self.known.entries.retain_mut(|entry| {
                let is_same =
                    |it: &&Found| Found { may_be_cleared: entry.may_be_cleared, ..**it } == *entry;
                let other = end.entries.iter().find(is_same);
                other.inspect(|other| entry.may_be_cleared |= other.may_be_cleared).is_some()
            });
            self.known.hash_parts.retain(|nodes| end.hash_parts.contains(nodes));
        }
        if self.heads_clearing_loop[block.index()] {
            self.note_nil_stored();
        }
    }

    pub(super) fn note_nil_stored(&mut self) {
        self.known.entries.iter_mut().for_each(|found| found.may_be_cleared = true);
    }

    pub(super) fn forget(&mut self) {
        self.known.entries.clear();
        self.known.hash_parts.clear();
    }

    pub(super) fn entry(&self, table: Word, key: Key) -> Option<Found> {
        self.known.entries.iter().rfind(|found| (found.table, found.key) == (table, key)).copied()
    }

    pub(super) fn add_entry(&mut self, found: Found) {
        remember(&mut self.known.entries, found);
    }

    /// A guard has shown that this type byte is not that of nil.
    pub(super) fn note_present(&mut self, type_byte: clif::Value) {
        for found in &mut self.known.entries {
            found.unless_absent.take_if(|it| *it == type_byte);
        }
    }

    pub(super) fn hash_part(&self, table: Word) -> Option<Nodes> {
        self.known.hash_parts.iter().rfind(|nodes| nodes.table == table).copied()
    }

    pub(super) fn add_hash_part(&mut self, nodes: Nodes) {
        remember(&mut self.known.hash_parts, nodes);
    }
}
