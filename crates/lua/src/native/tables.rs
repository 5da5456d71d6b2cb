//! Raw table access, inline.
//!
//! Where a guard follows a load, and the profile has always found the entry in one place, the code looks
//! only there and otherwise takes the guard's exit. Other accesses search.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use unheap::ir::{Inst, Op, Tag, TagSet, Type};
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Held, Word};

use super::arrays::{element, element_or_exit};
use super::helpers;
use super::layout::{
    NAME_TYPE, NODE_SIZE, Place, TABLE_NILS, address, is_clear, load_byte, load_pointer, stamped,
    usually,
};
use super::numbers::Floats;
use super::places::{Found, Key, Nodes, Places};
use super::search::{ABSENT, Searches, TypeTest, differs, find_table, require_absent};
use crate::access::{Access, Accesses};
use crate::declarations::UNBOUNDED;
use crate::unit::Unit;
use crate::vm::{Absence, Position, raw, tag};

/// The tags that the guard after the current load allows, and whether both come from the same bytecode.
/// Only then does the guard's exit widen the profile that the load relies on.
fn next_guard(emit: &Emitter<'_>) -> Option<(TagSet, bool)> {
    guard_after(emit, emit.inst()?)
}

/// The tags that the result of the current load may have in the code that follows.
fn guarded_tags(emit: &Emitter<'_>) -> TagSet {
    next_guard(emit).map_or(tag::all(), |(tags, _)| tags)
}

fn guard_after(emit: &Emitter<'_>, load: Inst) -> Option<(TagSet, bool)> {
    let function = emit.function();
    let guard = function.next_inst(load)?;
    let Op::GuardType(ty) = function.op(guard) else { return None };
    let is_own = function.origin(guard) == function.origin(load);
    (function.result(load) == Some(function.args(guard)[0]))
        .then(|| (emit.module().possible_tags(ty), is_own))
}

/// Tests of tags and exits understand every variant of nil. This marks the values with any other use.
fn values_needing_code(emit: &Emitter<'_>) -> Vec<bool> {
    let function = emit.function();
    let is_only_test = |inst| match function.op(inst) {
        Op::IsType(_) | Op::KeepAlive => true,
        Op::GuardType(ty) | Op::Assume(ty) => !emit.module().possible_tags(ty).contains(tag::NIL),
        _ => false,
    };
    let operands = function.all_insts().filter(|&it| !is_only_test(it)).map(|it| function.args(it));
    let edges = function.blocks().flat_map(|block| function.edges(block));
    let mut needs_code = vec![false; function.value_bound()];
    for value in operands.chain(edges.map(|&edge| function.edge_args(edge))).flatten() {
        needs_code[value.index()] = true;
    }
    needs_code
}

/// A masked comparison of the type byte that exactly these tags pass, if there is one.
fn type_test(tags: TagSet) -> Option<TypeTest> {
    let byte = |tag: Tag| tag::TYPE_BYTES[tag.index()];
    let first = byte(tags.iter().next()?);
    let mask = !tags.iter().fold(0, |differences, tag| differences | (byte(tag) ^ first));
    let mut others = (tag::all() - tags).iter().map(byte).chain(TABLE_NILS.map(|nil| nil as u8));
    others
        .all(|other| (other ^ first) & mask != 0)
        .then_some(TypeTest { mask, expected: first & mask })
}

pub(super) struct Tables<'a> {
    pub(super) searches: Searches<'a>,
    pub(super) places: Places,
    pub(super) floats: Floats,
    accesses: &'a Accesses,
    /// For the code of each loaded value, its type byte, in which nil has several variants. Tests of the
    /// tag read the type byte, so they do not wait for the code.
    type_bytes: FxHashMap<clif::Value, clif::Value>,
    /// By value: whether an instruction copies or compares its code, which must then be 0 for nil.
    needs_code: Vec<bool>,
    /// The code of the value that was just loaded, and the tags for which the load has tested it.
    tested: Option<(Word, TagSet)>,
}

impl<'a> Tables<'a> {
    pub(super) fn new(searches: Searches<'a>, accesses: &'a Accesses) -> Self {
        Self {
            searches,
            places: Places::default(),
            floats: Floats::default(),
            accesses,
            type_bytes: FxHashMap::default(),
            needs_code: Vec::new(),
            tested: None,
        }
    }

    pub(super) fn plan(&mut self, emit: &Emitter<'_>, unit: &Unit) {
        self.searches.plan(emit, unit);
        self.places.plan(emit, unit);
        self.floats.plan(emit);
        self.needs_code = values_needing_code(emit);
    }

    pub(super) fn access(&self, emit: &Emitter<'_>) -> Access {
        emit.inst().map(|inst| self.accesses.of(emit.function(), inst)).unwrap_or_default()
    }

    pub(super) fn get(&mut self, emit: &mut Emitter<'_>, table: Word, key: Key) -> Held {
        let value = self.find_and_read(emit, table, key);
        if let Word::Computed(payload) = value.words()[1]
            && !(guarded_tags(emit) & tag::collectable()).is_empty()
        {
            self.places.add_content(table, payload);
        }
        value
    }

    fn find_and_read(&mut self, emit: &mut Emitter<'_>, table: Word, key: Key) -> Held {
        if let Some(found) = self.places.entry(table, key).filter(|it| it.unless_absent.is_none()) {
            return self.read_again(emit, found);
        }
        if let Some(value) = self.get_or_exit(emit, table, key) {
            return value;
        }
        let place = Place::at(self.find(emit, table, key));
        self.read_found(emit, table, key, place)
    }

    /// Whether the check of bounds before this load of an element is redundant. On a real table that
    /// check rejects only offsets outside the positive keys, for which a load within the limit exits too.
    pub(super) fn checks_offset(
        &self,
        emit: &Emitter<'_>,
        load: Inst,
        [offset, length]: [Word; 2],
    ) -> bool {
        let function = emit.function();
        if length.known() != Some(UNBOUNDED as u64) {
            return false;
        }
        if let Some(offset) = offset.known() {
            return offset < UNBOUNDED as u64;
        }
        emit.inst().is_some_and(|check| function.origin(check) == function.origin(load))
            && guard_after(emit, load).is_some_and(|(tags, own)| own && !tags.contains(tag::NIL))
            && self.accesses.of(function, load).is_within_limit
    }

    /// The address of the value, or that of [`ABSENT`].
    fn find(&mut self, emit: &mut Emitter<'_>, table: Word, key: Key) -> clif::Value {
        match key {
            Key::Name(string, hash) => match self.access(emit).position {
                Some(position) if self.searches.is_inline(emit) => {
                    self.find_likely(emit, table, [string, hash], position)
                }
                _ => self.searches.find_name(emit, table, string, hash),
            },
            Key::Table(key) => find_table(emit, table, key),
            Key::Offset(offset) => {
                self.places.forget_array_parts();
                element(emit, table, offset, |emit, key| {
                    self.searches.find_integer(emit, table, key)
                })
            }
        }
    }

    /// A load whose rare cases take the exit of the guard after it.
    fn get_or_exit(&mut self, emit: &mut Emitter<'_>, table: Word, key: Key) -> Option<Held> {
        let ((tags, is_own_guard), access) = (next_guard(emit)?, self.access(emit));
        let absence = access.absence.filter(|_| is_own_guard);
        match key {
            Key::Name(string, hash) if tags == tag::NIL.into() => {
                let known = absence.zip(stamped(string));
                (known.is_some() || self.searches.is_inline(emit)).then_some(())?;
                let exit = emit.exit_of_next_guard()?;
                match known {
                    Some(known) => self.require_same_absence(emit, table, known, exit),
                    None => require_absent(emit, table, [string, hash], exit),
                }
                Some(Held::new(Type::ANY, [Word::Known(types::I32, 0), Word::wide(0)]))
            }
            _ if !is_own_guard || tags.contains(tag::NIL) => None,
            Key::Name(string, _) => {
                let (position, exit) = (access.position?, emit.exit_of_next_guard()?);
                let (nodes, place) = self.node_at(emit, table, position, exit);
                self.places.add_hash_part(nodes);
                if let Some(stamped) = stamped(string).filter(|_| self.floats.is_wanted(emit, tags))
                {
                    let number = self.floats.load(emit, place, stamped, exit);
                    self.places.add_entry(Found::present(table, key, place, tags));
                    self.tested = Some((number.word(), tags));
                    return Some(number);
                }
                let test = type_test(tags);
                let differs = differs(emit, place, (NAME_TYPE, string), test.unwrap_or_default());
                emit.branch_if(differs, exit);
                self.places.add_entry(Found::present(table, key, place, tags));
                let Some(test) = test else { return Some(self.read(emit, place).0) };
                let code = match test.mask {
                    u8::MAX => Word::Known(types::I32, test.expected.into()),
                    _ => place.type_byte(emit).into(),
                };
                self.tested = Some((code, tags));
                Some(Held::new(Type::ANY, [code, place.payload(emit).into()]))
            }
            Key::Table(_) => None,
            Key::Offset(offset) => {
                let exit = access.is_within_limit.then(|| emit.exit_of_next_guard())??;
                let place = element_or_exit(emit, &mut self.places, table, offset, exit);
                Some(self.read_found(emit, table, key, place))
            }
        }
    }

    /// Goes to `exit` unless the table has this chain, and the key is not on it. That takes no search,
    /// and shows the size of the hash part to the loads that follow.
    fn require_same_absence(
        &mut self,
        emit: &mut Emitter<'_>,
        table: Word,
        (absence, stamped): (Absence, u64),
        exit: clif::Block,
    ) {
        let log_size = load_byte(emit, table, offset_of!(raw::Table, lsizenode));
        let differs = emit.compare_with(IntCC::NotEqual, log_size.into(), absence.log_size.into());
        emit.branch_if(differs, exit);
        let first = self.hash_part(emit, table).first;
        self.places.add_hash_part(Nodes { table, first, log_size: absence.log_size });
        let chain = absence.chain();
        for (at, &node) in chain.iter().enumerate() {
            // One load gets the key's stamp and the low half of the distance to the next node. After the
            // `bxor` it is from 1 to 0xFFFF exactly if the stamp differs and the distance is as expected.
            let distance = chain.get(at + 1).map_or(0, |&next| i64::from(next) - i64::from(node));
            let offset = usize::from(node) * NODE_SIZE + offset_of!(raw::Node, stamp);
            let flags = clif::MemFlagsData::new().with_notrap();
            let found = emit.ins().load(types::I32, flags, first, offset as i32);
            let changes = emit.ins().bxor_imm_s(found, distance << 16 | (stamped >> 16) as i64);
            let changes = emit.ins().iadd_imm_s(changes, -1);
            let is_other = emit.compare_with(IntCC::UnsignedLessThan, changes.into(), 0xFFFF);
            emit.branch_unless(is_other, exit);
        }
    }

    fn hash_part(&self, emit: &mut Emitter<'_>, table: Word) -> Nodes {
        self.places.hash_part(table).unwrap_or_else(|| {
            let first = load_pointer(emit, table, offset_of!(raw::Table, node));
            Nodes { table, first, log_size: 0 }
        })
    }

    /// The node at a position. Code goes to `too_small` if the table has no such node.
    fn node_at(
        &self,
        emit: &mut Emitter<'_>,
        table: Word,
        Position { node, log_size }: Position,
        too_small: clif::Block,
    ) -> (Nodes, Place) {
        let mut nodes = self.hash_part(emit, table);
        if u64::from(node) >> nodes.log_size != 0 {
            let actual = load_byte(emit, table, offset_of!(raw::Table, lsizenode));
            let is_less =
                emit.compare_with(IntCC::UnsignedLessThan, actual.into(), log_size.into());
            emit.branch_if(is_less, too_small);
            nodes.log_size = log_size;
        }
        (nodes, Place { base: nodes.first, offset: usize::from(node) * NODE_SIZE })
    }

    /// The value, and its type byte.
    fn read(&mut self, emit: &mut Emitter<'_>, place: Place) -> (Held, clif::Value) {
        let (type_byte, payload) = (place.type_byte(emit), place.payload(emit));
        let result = emit.inst().and_then(|inst| emit.function().result(inst));
        let needs_code = result.is_none_or(|value| self.needs_code[value.index()]);
        // For all values but the nils, the type byte is the code.
        let code = if needs_code && guarded_tags(emit).contains(tag::NIL) {
            let kind = emit.ins().band_imm_u(type_byte, 0xF);
            let nil = emit.ins().iconst(types::I32, 0);
            emit.ins().select(kind, type_byte, nil)
        } else {
            type_byte
        };
        self.type_bytes.insert(code, type_byte);
        (Held::new(Type::ANY, [code.into(), payload.into()]), type_byte)
    }

    fn read_found(&mut self, emit: &mut Emitter<'_>, table: Word, key: Key, place: Place) -> Held {
        let (value, type_byte) = self.read(emit, place);
        self.places.add_entry(Found {
            unless_absent: Some(type_byte),
            ..Found::present(table, key, place, guarded_tags(emit))
        });
        value
    }

    /// Reads an entry whose place and possible tags are known.
    fn read_again(&mut self, emit: &mut Emitter<'_>, found: Found) -> Held {
        let value = match found.tags.single() {
            Some(only) => found.place.read(emit, Type::any(only)),
            None => self.read(emit, found.place).0,
        };
        self.tested = Some((value.word(), found.tags));
        self.places.add_entry(Found { tags: found.tags & guarded_tags(emit), ..found });
        Held::new(Type::ANY, [value.word(), value.words()[1]])
    }

    pub(super) fn has_tag(&mut self, emit: &mut Emitter<'_>, value: Held, tags: TagSet) -> Word {
        if self
            .tested
            .take()
            .is_some_and(|(code, known)| code == value.word() && known.is_subset(tags))
        {
            return Word::truth(true);
        }
        let type_byte = match value.word() {
            Word::Computed(code) => self.type_bytes.get(&code).copied(),
            _ => None,
        };
        let is_guard =
            emit.inst().is_some_and(|it| matches!(emit.function().op(it), Op::GuardType(_)));
        if let Some(type_byte) = type_byte.filter(|_| is_guard && !tags.contains(tag::NIL)) {
            self.places.note_present(type_byte);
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
        let known = self.places.entry(table, key);
        let is_store = |it| matches!(emit.function().op(it), Op::Store(_) | Op::StoreElement(_));
        let is_replacement = self.access(emit).is_replacement && emit.inst().is_some_and(is_store);
        let tags = emit.module().possible_tags(value.ty());
        let (place, old_tags) = match known {
            Some(found) if is_replacement || found.unless_absent.is_none() => {
                (found.place, found.tags)
            }
            _ if is_replacement => {
                let place = Place::at(self.find(emit, table, key));
                self.places.add_entry(Found::present(table, key, place, tags));
                (place, tag::all())
            }
            _ => {
                let place = self.find_or_insert(emit, (table, key), value.word(), is_new);
                self.places.forget();
                (Place::at(place), tag::all())
            }
        };
        match key {
            _ if tags.single().is_some() && old_tags == tags => place.write_payload(emit, value),
            Key::Name(name, _) => place.write_under_name(emit, name, value),
            Key::Table(_) | Key::Offset(_) => place.write(emit, value),
        }
        self.places.note_store(table, key, tags);
    }

    /// Looks for a short string where the profile has found it, and searches only if it is not there.
    /// That pays even if the key is often absent, since the value does not wait for the size and the hash.
    fn find_likely(
        &mut self,
        emit: &mut Emitter<'_>,
        table: Word,
        [string, hash]: [Word; 2],
        position: Position,
    ) -> clif::Value {
        let misses_often = self.access(emit).misses_often;
        let missed = if misses_often { emit.block() } else { emit.cold_block() };
        let done = emit.block();
        let result = emit.builder().append_block_param(done, types::I64);
        let (_, place) = self.node_at(emit, table, position, missed);
        let (differs, node) =
            (differs(emit, place, (NAME_TYPE, string), TypeTest::default()), place.address(emit));
        emit.ins().brif(differs, missed, &[], done, &[node.into()]);
        emit.switch_to(missed);
        let found = match misses_often {
            true => self.searches.find_name(emit, table, string, hash),
            false => self.searches.find_name_rarely(emit, table, string),
        };
        emit.ins().jump(done, &[found.into()]);
        emit.switch_to(done);
        result
    }

    /// Where to store a value with the type byte `code`.
    fn find_or_insert(
        &mut self,
        emit: &mut Emitter<'_>,
        (table, key): (Word, Key),
        code: Word,
        is_new: bool,
    ) -> clif::Value {
        let (state, code) = (emit.context().into(), emit.cast(code, types::I64));
        let misses_often = is_new || self.access(emit).misses_often;
        let insert = match key {
            Key::Name(..) => address!(helpers::uh_field_place),
            Key::Table(_) => address!(helpers::uh_table_key_place),
            Key::Offset(_) => address!(helpers::uh_index_place),
        };
        let call = |emit: &mut Emitter<'_>, key| {
            let [place] = emit.call(insert, &[state, table, key, code], [types::I64]);
            exit_unless_stored(emit);
            place
        };
        let call_if_absent = |emit: &mut Emitter<'_>, place: clif::Value, key| {
            let type_byte = Place::at(place).type_byte(emit);
            let has_key = emit.compare_with(IntCC::NotEqual, type_byte.into(), ABSENT.tt.into());
            usually(emit, has_key, place, |emit| {
                let place = emit.call_rarely(insert, [state, table, key, code]);
                exit_unless_stored(emit);
                place
            })
        };
        match key {
            Key::Offset(offset) if misses_often => element(emit, table, offset, call),
            Key::Offset(offset) => element(emit, table, offset, |emit, key| {
                let place = self.searches.find_integer(emit, table, key);
                call_if_absent(emit, place, key)
            }),
            Key::Name(word, _) | Key::Table(word) if misses_often => call(emit, word),
            Key::Name(word, _) | Key::Table(word) => {
                let place = match self.places.entry(table, key) {
                    Some(found) => found.place.address(emit),
                    None => self.find(emit, table, key),
                };
                call_if_absent(emit, place, word)
            }
        }
    }
}

/// After a call that may have found no memory for a key: takes the exit of the guard on that, if it can.
pub(super) fn exit_unless_stored(emit: &mut Emitter<'_>) {
    if let Some(exit) = emit.exit_of_next_guard() {
        let is_stored = is_clear(emit, address!(static raw::uh_store_failed));
        emit.branch_unless(is_stored, exit);
    }
}
