//! The code that keeps references where [stack maps](crate::roots) say they are.
//!
//! A reference that is live at some instruction that may collect is a *root*. It is stored in cells of
//! the frame where it is defined, and that copy is the true one. An instruction loads its operands
//! from there, unless the same block has done so since the last chance to collect. Exits read the
//! cells directly. No address is computed from an object outside the instruction that uses it, so no
//! derived pointer outlives a collection.

use std::mem::offset_of;
use std::sync::Arc;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, types};
use unheap::ir::{Const, Inst, Repr, SideTable, Tag, Type, Value};

use super::Lowering;
use crate::emitter::Home;
use crate::roots::{Record, RootPlace, StackMap};
use crate::{Error, Held, Word};

#[derive(Default)]
pub(super) struct Roots {
    /// Whether the host has a chain of roots.
    is_enabled: bool,
    /// Whether this function has a record in that chain.
    is_linked: bool,
    places: SideTable<Value, Option<RootPlace>>,
    long_lived: Arc<[RootPlace]>,
    pub(super) maps: Vec<Arc<StackMap>>,
    /// Counts the starts of blocks and the chances to collect. Each makes loaded words stale.
    period: u32,
    /// The period in which each value's words were computed or loaded.
    loaded_in: SideTable<Value, u32>,
}

impl Roots {
    pub(super) fn place(&self, value: Value) -> Option<RootPlace> {
        self.places[value]
    }

    pub(super) fn forget_loaded_words(&mut self) {
        self.period += 1;
    }
}

impl Lowering<'_, '_> {
    /// Gives cells to the roots, and links the frame into the host's chain if it has any.
    pub(super) fn link_roots(
        &mut self,
        chain: Word,
        long_lived: &[Value],
        listed: &[Value],
    ) -> Result<(), Error> {
        if self.host.boxes_references() {
            return Err(Error::new("a host that boxes references can have no chain of roots"));
        }
        self.roots.is_enabled = true;
        if long_lived.is_empty() && listed.is_empty() {
            return Ok(());
        }
        self.roots.is_linked = true;
        self.cell_count = size_of::<Record>() / 8;
        for &value in long_lived.iter().chain(listed) {
            let (repr, first_cell) = (self.function.repr(value), self.cell_count as u32);
            let word_count = self.word_count(repr);
            self.roots.places[value] =
                Some(RootPlace { first_cell, word_count: word_count as u8, repr });
            self.cell_count += word_count;
        }
        let long_lived: Arc<[_]> =
            long_lived.iter().filter_map(|&value| self.roots.place(value)).collect();
        // Long-lived roots are in every stack map, even before their definitions, so they start as
        // null.
        let (null_any, null_ref) =
            (self.bare_tag(Tag::NULL)?, Held::single(Type::REF, Word::wide(0)));
        for &place in long_lived.iter() {
            self.store_root(place, if place.repr == Repr::Any { null_any } else { null_ref });
        }
        self.roots.long_lived = long_lived;

        let (record, caller) = (self.cells_address(), self.emit.load(types::I64, chain, 0));
        self.emit.store(caller, record, offset_of!(Record, caller));
        self.emit.store(chain, record, offset_of!(Record, chain));
        self.emit.store(record, chain, 0);
        self.clear_stack_map();
        Ok(())
    }

    /// Unlinks the frame before each return and tail call, of which the host may have emitted some itself.
    pub(super) fn unlink_roots(&mut self) {
        let Some(cells) = self.cells.filter(|_| self.roots.is_linked) else { return };
        let mut cursor = FuncCursor::new(self.emit.builder.func);
        while let Some(block) = cursor.next_block() {
            let last = cursor.func.layout.last_inst(block);
            let returns = |&last: &clif::Inst| cursor.func.dfg.insts[last].opcode().is_return();
            let Some(last) = last.filter(returns) else { continue };
            cursor.goto_inst(last);
            let [caller, chain] = [offset_of!(Record, caller), offset_of!(Record, chain)]
                .map(|at| cursor.ins().stack_load(types::I64, types::I64, cells, at as i32));
            cursor.ins().store(MemFlagsData::trusted(), caller, chain, 0);
        }
    }

    fn store_root(&mut self, place: RootPlace, held: Held) {
        let cells = self.cells_address();
        for (cell, &word) in (place.first_cell as usize..).zip(held.words()) {
            self.emit.store_wide(word, cells, 8 * cell);
        }
    }

    /// Stores the roots among these newly defined values.
    pub(super) fn store_roots(&mut self, values: impl Iterator<Item = Value>) -> Result<(), Error> {
        for value in values {
            if let Some(place) = self.roots.place(value) {
                self.store_root(place, self.held(value)?);
                self.roots.loaded_in[value] = self.roots.period;
            }
        }
        Ok(())
    }

    /// The memory in which a moving collector updates a value. Its words are consecutive there.
    fn home(&mut self, value: Value) -> Option<Home> {
        if let Some(Const::Outside(outside)) = self.function.as_const(value) {
            return self.host.outside_handle(outside).map(Home::Handle);
        }
        let place = self.roots.place(value)?;
        Some(Home::Cell(self.cells(), place.first_cell as usize))
    }

    /// Loads the operands of an instruction that a collector may have moved.
    pub(super) fn load_roots(&mut self, inst: Inst) {
        self.emit.homes.clear();
        if !self.roots.is_enabled {
            return;
        }
        let function = self.function;
        let ended = function.block_of(inst).filter(|_| function.next_inst(inst).is_none());
        let edges = ended.into_iter().flat_map(|block| function.edges(block));
        let passed = edges.flat_map(|&edge| function.edge_args(edge));
        function.args(inst).iter().chain(passed).for_each(|&value| self.load_root(value));
    }

    pub(super) fn load_all_roots(&mut self, values: &[Value]) {
        if self.roots.is_enabled {
            values.iter().for_each(|&value| self.load_root(value));
        }
    }

    pub(super) fn load_root(&mut self, value: Value) {
        let Some(home) = self.home(value) else { return };
        let period = self.roots.period;
        if std::mem::replace(&mut self.roots.loaded_in[value], period) != period {
            let load = |this: &mut Self, word, ty| this.emit.load_home(home.after(word), ty);
            self.values[value.index()] = Some(self.assemble(self.function.type_of(value), load));
        }
        let words = self.values[value.index()].iter().flat_map(Held::words).enumerate();
        self.emit.homes.extend(words.map(|(position, &word)| (word, home.after(position))));
    }

    /// Emits the store of the stack map that lists these roots, before an instruction that may
    /// collect.
    pub(super) fn set_stack_map(&mut self, live: &[Value]) {
        if !self.roots.is_linked {
            return;
        }
        let live: Box<[_]> = live.iter().filter_map(|&value| self.roots.place(value)).collect();
        let Roots { maps, long_lived, .. } = &mut self.roots;
        if maps.last().is_none_or(|last| last.live != live) {
            maps.push(Arc::new(StackMap { long_lived: long_lived.clone(), live }));
        }
        let address = Arc::as_ptr(&maps[maps.len() - 1]) as u64;
        let record = self.cells_address();
        self.emit.store(Word::wide(address), record, offset_of!(Record, map));
    }

    /// Tells collectors that this frame holds nothing.
    pub(super) fn clear_stack_map(&mut self) {
        if self.roots.is_linked {
            let record = self.cells_address();
            self.emit.store(Word::wide(0), record, offset_of!(Record, map));
        }
    }
}
