//! Remembers what machine code has learned about tables, until something may have changed it.
//!
//! The library forwards the value of an entry. This forwards its address and its possible tags. So a
//! store after a load needs no second search, and no new type byte if the tag stays. A load that the
//! library must repeat, because a store may alias it, needs neither a search nor a guard.
//!
//! The facts flow forward in the order of lowering. A loop keeps them if it cannot move entries, and
//! so does a call of the unit itself; both add the tags that they may store.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use unheap::analysis::{Cfg, Dominators, Loops};
use unheap::ir::{Block, Inst, Op, TagSet};
use unheap_cranelift::clif::{self, types};
use unheap_cranelift::{Emitter, Word};

use super::layout::{Place, add};
use crate::declarations::{Declarations, Part};
use crate::unit::Unit;
use crate::vm::raw;

/// How many facts of each kind are remembered.
const MAX_FACTS: usize = 24;

/// What a table is indexed with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    /// A short string, and its hash.
    Name(Word, Word),
    Table(Word),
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

    fn may_equal(self, other: Key) -> bool {
        match (self, other) {
            (Key::Name(left, _), Key::Name(right, _))
            | (Key::Table(left), Key::Table(right))
            | (Key::Offset(left), Key::Offset(right)) => {
                left.known().zip(right.known()).is_none_or(|(left, right)| left == right)
            }
            _ => false,
        }
    }
}

/// An entry that the code has looked up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Found {
    pub(super) table: Word,
    pub(super) key: Key,
    pub(super) place: Place,
    /// The type byte that was loaded, until a guard has shown that the key is present. Before that,
    /// `place` may be the shared constant for absent keys.
    pub(super) unless_absent: Option<clif::Value>,
    /// The tags that its value may have now.
    pub(super) tags: TagSet,
}

impl Found {
    pub(super) fn present(table: Word, key: Key, place: Place, tags: TagSet) -> Self {
        Self { table, key, place, unless_absent: None, tags }
    }
}

/// A table's hash part, which has at least `1 << log_size` nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Nodes {
    pub(super) table: Word,
    pub(super) first: clif::Value,
    pub(super) log_size: u8,
}

/// A table's array part, and its `alimit`.
#[derive(Clone, Copy)]
pub(super) struct Elements {
    pub(super) table: Word,
    pub(super) first: clif::Value,
    pub(super) limit: clif::Value,
}

#[derive(Clone, Default)]
struct Known {
    entries: Vec<Found>,
    hash_parts: Vec<Nodes>,
    /// Pairs of a table and the payload of a value that it has held since the collector last ran.
    contents: Vec<(Word, Word)>,
}

/// The tags that some code may store in existing entries.
#[derive(Clone, Default)]
struct Stores {
    elements: TagSet,
    /// By the address of the key.
    names: FxHashMap<u64, TagSet>,
}

impl Stores {
    /// Sums up the instructions, other than calls of the unit itself. `None` if one may move entries.
    fn of(emit: &Emitter<'_>, unit: &Unit, insts: impl Iterator<Item = Inst>) -> Option<Self> {
        let (function, mut stores) = (emit.function(), Self::default());
        for inst in insts.filter(|&inst| !is_recursive_call(emit, inst)) {
            if may_move_entries(emit, unit, inst) {
                return None;
            }
            let (Op::Store(field) | Op::StoreElement(field) | Op::AddField(field)) =
                function.op(inst)
            else {
                continue;
            };
            let tags = match unit.declarations.part(field) {
                Part::Key(name) | Part::Removal(name) => {
                    stores.names.entry(name.bits()).or_default()
                }
                Part::Element => &mut stores.elements,
                _ => continue,
            };
            let value = *function.args(inst).last().expect("a store has a value");
            *tags = *tags | emit.module().possible_tags(function.type_of(value));
        }
        Some(stores)
    }

    fn under(&self, key: Key) -> TagSet {
        match key {
            Key::Name(name, _) => match name.known() {
                Some(name) => self.names.get(&name).copied().unwrap_or_default(),
                None => self.names.values().fold(TagSet::EMPTY, |all, &tags| all | tags),
            },
            Key::Table(_) => TagSet::EMPTY,
            Key::Offset(_) => self.elements,
        }
    }
}

impl Known {
    /// Keeps what still holds after code that makes these stores, or that may move entries.
    fn pass_through(&mut self, stores: Option<&Stores>) {
        let Some(stores) = stores else { return *self = Self::default() };
        self.entries.iter_mut().for_each(|found| found.tags = found.tags | stores.under(found.key));
    }

    /// Keeps what also holds on another path.
    fn join(&mut self, other: &Known) {
        self.entries.retain_mut(|entry| {
            let is_same = |it: &&Found| Found { tags: entry.tags, ..**it } == *entry;
            let same = other.entries.iter().find(is_same);
            same.inspect(|same| entry.tags = entry.tags | same.tags).is_some()
        });
        self.hash_parts.retain(|nodes| other.hash_parts.contains(nodes));
        self.contents.retain(|pair| other.contents.contains(pair));
    }
}

#[derive(Default)]
pub(super) struct Places {
    known: Known,
    /// These last only to the end of the block, since loading them again is as cheap as a spill.
    array_parts: Vec<Elements>,
    block: Option<Block>,
    /// By block, once it has been lowered.
    at_end: Vec<Option<Known>>,
    /// By the header of each loop that moves no entries.
    loop_stores: FxHashMap<Block, Stores>,
    /// Those of the whole unit, if it calls itself and moves no entries.
    unit_stores: Option<Stores>,
    cfg: Cfg,
}

/// Whether the instruction is a light call that runs only this unit's code, or else fails its guard.
fn is_recursive_call(emit: &Emitter<'_>, inst: Inst) -> bool {
    matches!(emit.function().op(inst), Op::Host(op, _) if Declarations::is_recursive_call(op))
}

/// Whether an instruction may add a key to a table, which moves its entries, or may run the collector.
fn may_move_entries(emit: &Emitter<'_>, unit: &Unit, inst: Inst) -> bool {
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

fn remember<T>(list: &mut Vec<T>, item: T) {
    if list.len() == MAX_FACTS {
        list.remove(0);
    }
    list.push(item);
}

impl Places {
    pub(super) fn plan(&mut self, emit: &Emitter<'_>, unit: &Unit) {
        let function = emit.function();
        self.cfg.compute(function);
        self.at_end = vec![None; function.block_bound()];
        if function.all_insts().any(|inst| is_recursive_call(emit, inst)) {
            self.unit_stores = Stores::of(emit, unit, function.all_insts());
        }
        let loops = Loops::new(&self.cfg, Dominators::new(&self.cfg).order());
        for each in loops.iter().filter(|&each| !loops.is_irreducible(each)) {
            let insts = || loops.nodes(each).iter().flat_map(|&block| function.insts(block));
            let stores = match insts().any(|inst| is_recursive_call(emit, inst)) {
                true => self.unit_stores.clone(),
                false => Stores::of(emit, unit, insts()),
            };
            self.loop_stores.extend(stores.map(|stores| (loops.header(each), stores)));
        }
    }

    /// Keeps what holds on every way into the block.
    pub(super) fn enter(&mut self, emit: &Emitter<'_>, block: Block) {
        let Some(last) = self.block.replace(block).filter(|&last| last != block) else { return };
        self.at_end[last.index()] = Some(std::mem::take(&mut self.known));
        self.forget_array_parts();
        let ends = self.cfg.incoming(block).iter();
        let ends = ends.map(|&edge| self.at_end[emit.function().source(edge).index()].as_ref());
        let has_back_edge = ends.clone().any(|end| end.is_none());
        let mut ends = ends.flatten();
        self.known = ends.next().cloned().unwrap_or_default();
        ends.for_each(|end| self.known.join(end));
        if has_back_edge {
            self.known.pass_through(self.loop_stores.get(&block));
        }
    }

    /// Keeps what still holds after the current instruction, which is a host operation.
    pub(super) fn note_operation(&mut self, emit: &Emitter<'_>, unit: &Unit) {
        self.forget_array_parts();
        match emit.inst() {
            Some(inst) if is_recursive_call(emit, inst) => {
                self.known.pass_through(self.unit_stores.as_ref());
            }
            Some(inst) if !may_move_entries(emit, unit, inst) => {}
            _ => self.forget(),
        }
    }

    /// A value with these tags has been stored in an existing entry.
    pub(super) fn note_store(&mut self, table: Word, key: Key, tags: TagSet) {
        for found in self.known.entries.iter_mut().filter(|found| found.key.may_equal(key)) {
            let is_same = (found.table, found.key) == (table, key);
            found.tags = if is_same { tags } else { found.tags | tags };
        }
    }

    pub(super) fn forget(&mut self) {
        self.known = Known::default();
        self.forget_array_parts();
    }

    /// `#` and any access past a table's `alimit` may move that limit.
    pub(super) fn forget_array_parts(&mut self) {
        self.array_parts.clear();
    }

    pub(super) fn entry(&self, table: Word, key: Key) -> Option<Found> {
        self.known.entries.iter().rfind(|found| (found.table, found.key) == (table, key)).copied()
    }

    /// Replaces what was known of the same entry at the same place.
    pub(super) fn add_entry(&mut self, found: Found) {
        self.known
            .entries
            .retain(|it| (it.table, it.key, it.place) != (found.table, found.key, found.place));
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

    pub(super) fn array_part(&self, table: Word) -> Option<Elements> {
        self.array_parts.iter().rfind(|elements| elements.table == table).copied()
    }

    pub(super) fn add_array_part(&mut self, elements: Elements) {
        remember(&mut self.array_parts, elements);
    }

    /// Whether the table has held the value with this payload since the collector last ran.
    pub(super) fn has_held(&self, table: Word, payload: Word) -> bool {
        self.known.contents.contains(&(table, payload))
    }

    pub(super) fn add_content(&mut self, table: Word, payload: clif::Value) {
        remember(&mut self.known.contents, (table, payload.into()));
    }
}
