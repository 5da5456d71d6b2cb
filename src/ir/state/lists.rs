//! Lists of pending stores or bindings that grow at their end, and states that hold prefixes of them.
//!
//! [`StateTables::add_state`] compares a whole list to find what it can share. The parser is told by
//! the text, so with these a state costs it only the entries that are new.

use std::marker::PhantomData;

use super::{StateTables, StoredState};
use crate::ir::list::{List, Span};
use crate::ir::{Frame, Operand, Recipe, Slot, Virtual};

/// A pending store or a binding.
pub(crate) trait StateEntry: Copy + PartialEq {
    fn pool(tables: &StateTables) -> &[Self];

    /// The pool, and the last list that was stored in it.
    fn pool_mut(tables: &mut StateTables) -> (&mut Vec<Self>, &mut Span);

    /// How many slots a function needs to have this entry.
    fn slot_extent(self) -> usize;
}

impl StateEntry for (Slot, Operand) {
    fn pool(tables: &StateTables) -> &[Self] {
        &tables.pending
    }

    fn pool_mut(tables: &mut StateTables) -> (&mut Vec<Self>, &mut Span) {
        (&mut tables.pending, &mut tables.recent_pending)
    }

    fn slot_extent(self) -> usize {
        self.0.index() + 1
    }
}

impl StateEntry for (Virtual, Recipe) {
    fn pool(tables: &StateTables) -> &[Self] {
        &tables.bindings
    }

    fn pool_mut(tables: &mut StateTables) -> (&mut Vec<Self>, &mut Span) {
        (&mut tables.bindings, &mut tables.recent_bindings)
    }

    fn slot_extent(self) -> usize {
        0
    }
}

/// A list in a function's tables. Appending to it leaves its prefixes as they are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryList<T>(List, PhantomData<T>);

impl StateTables {
    pub(in crate::ir) fn add_list<T: StateEntry>(&mut self, entries: &[T]) -> EntryList<T> {
        let (pool, recent) = T::pool_mut(self);
        EntryList(Span::sharing(pool, recent, entries).into(), PhantomData)
    }

    pub(in crate::ir) fn append<T: StateEntry>(&mut self, list: &mut EntryList<T>, entry: T) {
        let (pool, recent) = T::pool_mut(self);
        list.0.push(pool, entry);
        // Sharing extends `recent` in place, so it must end where the pool does.
        *recent = Span::new(pool, &[]);
    }

    pub(in crate::ir) fn entries<T: StateEntry>(&self, list: EntryList<T>) -> &[T] {
        list.0.of(T::pool(self))
    }

    /// Stores a state whose pending stores and bindings are prefixes of these lists, each of the
    /// given length.
    pub(in crate::ir) fn add_state_of_prefixes(
        &mut self,
        frame: Frame,
        pending: (EntryList<(Slot, Operand)>, usize),
        bindings: (EntryList<(Virtual, Recipe)>, usize),
    ) -> usize {
        let (pending, bindings) = (pending.0.0.prefix(pending.1), bindings.0.0.prefix(bindings.1));
        self.store_state(StoredState { frame, pending, bindings, owned: Span::default() })
    }

    pub(in crate::ir) fn share_live(&mut self, frame: Frame, with: Frame) {
        self.frames[frame.index()].live = self.frames[with.index()].live;
    }
}
