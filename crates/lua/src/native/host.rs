//! Lua's objects and slots in machine code. An `any` is Lua's type byte and the payload.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use unheap::ir::{Block, HostOp, Inst, Layout, Outside, Slot, Tag, TagSet, Type};
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Error, FieldPlace, Held, Host, Word};

use super::barriers::{forget_absent_handlers, is_entry_watched, mark_referent, revisit_table};
use super::helpers;
use super::layout::{
    MARKED, NAME_TYPE, NODE_SIZE, Place, VALUE_SIZE, address, load_byte, load_pointer,
};
use super::places::Key;
use super::search::{Routines, Searches};
use super::shapes::{Filling, Shape};
use super::tables::Tables;
use crate::declarations::{Declarations, Object, Part, UNBOUNDED};
use crate::stats;
use crate::unit::Unit;
use crate::vm::{Thread, raw, tag};

pub(super) struct LuaHost<'a> {
    thread: Thread,
    /// Whether the code counts what it executes, for `--stats`.
    counts: bool,
    pub(super) unit: &'a Unit,
    pub(super) tables: Tables<'a>,
    #[allow(clippy::vec_box)]
    pub(super) shapes: Vec<Box<Shape>>,
    /// The stores into a new table whose places are known from its `new`.
    filled: FxHashMap<Inst, Place>,
    /// The block of the IR that is being lowered.
    block: Option<Block>,
    /// The address of slot 0, if this block has loaded it since the last step.
    pub(super) origin: Option<clif::Value>,
    /// The objects made in this block since the last step. They are white, and need no barrier.
    young: Vec<Word>,
    /// The block that returns the status of a step which has ended the code.
    pub(super) ended: Option<clif::Block>,
    /// Unused room in the native frame; see [`call_directly`](Self::call_directly).
    pub(super) ballast: Option<clif::StackSlot>,
    /// Where values are passed to and from helpers.
    pub(super) scratch: Option<clif::StackSlot>,
}

impl<'a> LuaHost<'a> {
    pub(super) fn new(
        thread: Thread,
        unit: &'a Unit,
        routines: &'a Routines,
        counts: bool,
    ) -> Self {
        Self {
            thread,
            counts,
            unit,
            tables: Tables::new(Searches::new(routines), &unit.accesses),
            shapes: Vec::new(),
            filled: FxHashMap::default(),
            block: None,
            origin: None,
            young: Vec::new(),
            ended: None,
            ballast: None,
            scratch: None,
        }
    }

    /// Drops what a step makes untrue: it may move the stack, and run the collector.
    pub(super) fn forget(&mut self) {
        self.origin = None;
        self.young.clear();
    }

    pub(super) fn origin(&mut self, emit: &mut Emitter<'_>) -> clif::Value {
        let function = offset_of!(raw::CallInfo, func);
        *self.origin.get_or_insert_with(|| load_pointer(emit, emit.frame(), function))
    }

    fn slot(&mut self, emit: &mut Emitter<'_>, slot: Slot) -> Place {
        Place { base: self.origin(emit), offset: slot.index() * VALUE_SIZE }
    }

    fn part(&self, place: FieldPlace) -> Part {
        self.unit.declarations.part(place.field())
    }

    fn key(&self, place: FieldPlace) -> Option<Key> {
        match self.part(place) {
            Part::Key(name) | Part::Removal(name) => {
                // SAFETY: it is a short string that the unit's functions keep alive.
                let hash = unsafe { (*(name.bits() as *const raw::TString)).hash };
                Some(Key::Name(Word::wide(name.bits()), Word::Known(types::I32, hash.into())))
            }
            _ => place.index().map(Key::Offset),
        }
    }

    pub(super) fn set_entry(&mut self, emit: &mut Emitter<'_>, table: Word, key: Key, value: Held) {
        let is_young = self.young.contains(&table);
        self.tables.set(emit, table, key, value, is_young);
        // A move within one table, such as a swap, gives the collector no new reference to follow.
        if !is_young && !self.tables.places.has_held(table, value.words()[1]) {
            revisit_table(emit, table, value, self.tables.access(emit));
        }
    }

    fn new_table(
        &mut self,
        emit: &mut Emitter<'_>,
        hash_size: Word,
        array_size: Word,
    ) -> clif::Value {
        let sizes = hash_size.known().zip(array_size.known()).map(|it| [it.0 as u32, it.1 as u32]);
        let filling = sizes.zip(emit.inst()).map(|(sizes, inst)| {
            Filling::find(&self.unit.declarations, emit.function(), inst, sizes)
        });
        let (Filling { keys, elements }, state) =
            (filling.unwrap_or_default(), emit.context().into());
        let table = match sizes.filter(|_| !keys.is_empty()) {
            Some(sizes) => {
                let shape = Shape::new(self.thread, sizes, &keys);
                let address = Word::wide(&raw const *shape as u64);
                let arguments = [state, address];
                let [table] =
                    emit.call(address!(helpers::uh_new_shaped_table), &arguments, [types::I64]);
                let base = load_pointer(emit, table, offset_of!(raw::Table, node));
                let place = |key| Place { base, offset: shape.position(key) * NODE_SIZE };
                self.filled.extend(keys.iter().map(|&(inst, key)| (inst, place(key))));
                self.shapes.push(shape);
                table
            }
            None => emit.call(
                address!(raw::uh_new_table),
                &[state, array_size, hash_size],
                [types::I64],
            )[0],
        };
        if !elements.is_empty() {
            let base = load_pointer(emit, table, offset_of!(raw::Table, array));
            let place = |offset| Place { base, offset: offset * VALUE_SIZE };
            self.filled.extend(elements.iter().map(|&(inst, offset)| (inst, place(offset))));
        }
        table
    }
}

/// The value, or false in place of nil, so that adding it always inserts its key. The code of nil is 0,
/// and that of false is 1.
fn or_placeholder(emit: &mut Emitter<'_>, value: Held) -> Held {
    let tags = emit.module().possible_tags(value.ty());
    if !tags.contains(tag::NIL) {
        return value;
    }
    let (code, one) = (emit.value(value.word()), emit.value(Word::Known(types::I32, 1)));
    let code = emit.ins().umax(code, one);
    Held::new(Type::any((tags - tag::NIL) | tag::FALSE), [code.into(), value.words()[1]])
}

fn cell_offset(index: usize) -> usize {
    offset_of!(raw::LClosure, upvals) + index * size_of::<usize>()
}

fn cell_value(emit: &mut Emitter<'_>, cell: Word) -> Place {
    Place::at(load_pointer(emit, cell, offset_of!(raw::UpVal, v)))
}

fn unexpected(action: &str, part: Part) -> Error {
    Error::new(format_args!("machine code has no {action} of {part:?}"))
}

impl Host for LuaHost<'_> {
    fn tag_code(&self, tag: Tag) -> u32 {
        tag::TYPE_BYTES[tag.index()].into()
    }

    fn has_tag(&mut self, emit: &mut Emitter<'_>, value: Held, tags: TagSet) -> Word {
        self.tables.has_tag(emit, value, tags)
    }

    fn object_tag(&mut self, emit: &mut Emitter<'_>, object: Word) -> Result<Word, Error> {
        let type_byte = load_byte(emit, object, offset_of!(raw::Header, tt));
        Ok(emit.ins().bor_imm_u(type_byte, i64::from(tag::COLLECTABLE_BIT)).into())
    }

    /// Each layout has a tag of its own.
    fn has_layout(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Held,
        layout: Layout,
    ) -> Result<Word, Error> {
        let (module, tag) = (emit.module(), emit.module().layout(layout).tag());
        if let Some(only) = (module.possible_tags(object.ty()) - tag::NIL).single() {
            return Ok(Word::truth(only == tag));
        }
        let code = self.object_tag(emit, object.word())?;
        Ok(emit.compare_with(IntCC::Equal, code, self.tag_code(tag).into()).into())
    }

    fn outside(&self, outside: Outside) -> Result<u64, Error> {
        Ok(self.unit.declarations.outside(outside).1 as u64)
    }

    fn prologue(&mut self, emit: &mut Emitter<'_>) {
        self.tables.plan(emit, self.unit);
        if let Some(parameters) = self.unit.parameters {
            self.block = Some(emit.function().entry());
            self.accept_call(emit, parameters);
        }
    }

    fn instrument(&mut self, emit: &mut Emitter<'_>) {
        let block = emit.inst().and_then(|inst| emit.function().block_of(inst));
        if std::mem::replace(&mut self.block, block) != block {
            self.forget();
        }
        block.inspect(|&block| self.tables.places.enter(emit, block));
        let op = emit.inst().filter(|_| self.counts).map(|inst| emit.function().op(inst));
        if let Some(counter) = op.and_then(stats::counter_of) {
            let counter = Word::wide(counter as u64);
            let count = emit.load(types::I64, counter, 0);
            let next = emit.ins().iadd_imm_u(count, 1);
            emit.store(next, counter, 0);
        }
    }

    fn new_object(
        &mut self,
        emit: &mut Emitter<'_>,
        layout: Layout,
        required: &[Held],
    ) -> Result<Word, Error> {
        let state = emit.context().into();
        let object = match Object::of(layout) {
            Object::Table => self.new_table(emit, required[0].word(), required[1].word()),
            Object::Closure => {
                let arguments = [state, required[1].word()];
                let [closure] = emit.call(address!(raw::uh_new_closure), &arguments, [types::I64]);
                emit.store(required[0].word(), closure, offset_of!(raw::LClosure, p));
                closure
            }
            Object::Cell => emit.call(address!(raw::uh_new_cell), &[state], [types::I64])[0],
        };
        self.young.push(object.into());
        Ok(object.into())
    }

    fn load(&mut self, emit: &mut Emitter<'_>, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        if let Some(key) = self.key(place) {
            return Ok(self.tables.get(emit, place.object(), key));
        }
        let offset = match self.part(place) {
            Part::ArraySize => return Ok(Held::single(ty, Word::wide(UNBOUNDED as u64))),
            Part::Filled => return Ok(Held::single(ty, Word::wide(-1_i64 as u64))),
            Part::Limit | Part::History => return Ok(Held::single(ty, Word::wide(0))),
            Part::CellValue => return Ok(cell_value(emit, place.object()).read(emit, ty)),
            Part::IsEntryWatched(name) => {
                let words = [Word::Known(types::I32, NAME_TYPE), Word::wide(name.bits())];
                let is_watched =
                    is_entry_watched(emit, place.object(), Held::new(Type::ANY, words));
                return Ok(Held::single(ty, is_watched));
            }
            Part::IsCellWatched => {
                let marked = load_byte(emit, place.object(), MARKED);
                let marks = emit.ins().band_imm_u(marked, i64::from(raw::WATCHED | raw::ASSIGNED));
                let is_watched = emit.compare_with(IntCC::Equal, marks.into(), raw::WATCHED.into());
                return Ok(Held::single(ty, is_watched));
            }
            Part::Metatable => offset_of!(raw::Table, metatable),
            Part::Proto => {
                let protos = &self.unit.declarations.protos;
                match place.object().known().and_then(|it| protos.get(&(it as usize))) {
                    Some(&proto) => return Ok(Held::single(ty, Word::wide(proto as u64))),
                    None => offset_of!(raw::LClosure, p),
                }
            }
            Part::Cell(index) => cell_offset(index),
            part => return Err(unexpected("load", part)),
        };
        Ok(Held::single(ty, load_pointer(emit, place.object(), offset)))
    }

    fn load_checks_bounds(
        &self,
        emit: &Emitter<'_>,
        load: Inst,
        index: Word,
        length: Word,
    ) -> bool {
        self.tables.checks_offset(emit, load, [index, length])
    }

    fn store(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        let (object, part) = (place.object(), self.part(place));
        if let Some(filled) = emit.inst().and_then(|inst| self.filled.remove(&inst)) {
            match part {
                Part::Key(name) => filled.write_under_name(emit, Word::wide(name.bits()), value),
                _ => filled.write(emit, value),
            }
            return Ok(());
        }
        if let Some(key) = self.key(place) {
            self.set_entry(emit, object, key, value);
            if matches!(part, Part::Key(name) if name.as_bytes().is_some_and(|it| it.starts_with(b"__")))
            {
                forget_absent_handlers(emit, object);
            }
            return Ok(());
        }
        match part {
            Part::Metatable => emit.store(value.word(), object, offset_of!(raw::Table, metatable)),
            // A closure gets its cells before any collector step has seen it.
            Part::Cell(index) => {
                emit.store(value.word(), object, cell_offset(index));
                return Ok(());
            }
            Part::CellValue => cell_value(emit, object).write(emit, value),
            Part::CellHome => {
                let arguments = [emit.context().into(), object, value.word()];
                emit.call(address!(raw::uh_set_cell_home), &arguments, []);
            }
            Part::Limit if value.word().known() != Some(0) => {
                emit.call(address!(raw::uh_set_limit), &[object, value.word()], []);
                // A read past the new limit must move it again, and so cannot use a known place.
                self.tables.places.forget();
                return Ok(());
            }
            Part::Filled | Part::Limit | Part::History | Part::IsCellWatched => return Ok(()),
            part => return Err(unexpected("store", part)),
        }
        if !self.young.contains(&object) {
            mark_referent(emit, object, value);
        }
        Ok(())
    }

    fn add_field(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        let is_key = matches!(self.part(place), Part::Key(_));
        let value = if is_key { or_placeholder(emit, value) } else { value };
        self.store(emit, place, value)
    }

    /// Only removals and the limit are tested, and a real table has neither.
    fn has_field(&mut self, _: &mut Emitter<'_>, _: FieldPlace) -> Result<Word, Error> {
        Ok(Word::truth(false))
    }

    fn get_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, ty: Type) -> Result<Held, Error> {
        Ok(self.slot(emit, slot).read(emit, ty))
    }

    fn put_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, value: Held) -> Result<(), Error> {
        self.slot(emit, slot).write(emit, value);
        Ok(())
    }

    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        op: HostOp,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        self.operation(emit, Declarations::operation(op), arguments, results)?;
        self.tables.places.note_operation(emit, self.unit);
        Ok(())
    }

    fn return_values(&mut self, emit: &mut Emitter<'_>, results: &[Held]) -> bool {
        emit.return_status(results[0].word());
        true
    }

    fn exit(
        &mut self,
        emit: &mut Emitter<'_>,
        id: clif::Value,
        cells: clif::Value,
    ) -> Result<Word, Error> {
        let handle = Word::wide(&raw const *self.unit.handle as u64);
        let arguments =
            [emit.context().into(), emit.frame().into(), handle, cells.into(), id.into()];
        Ok(emit.call(address!(helpers::uh_on_exit), &arguments, [types::I32])[0].into())
    }
}
