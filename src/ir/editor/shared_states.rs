//! Making states and frames that share their lists, in time that does not grow with what is shared.
//!
//! These are for the parser. They check no handles, and need an editor that batches its replacements.

use super::Editor;
use crate::ir::{EntryList, Frame, FrameData, Operand, Recipe, Slot, State, StateEntry, Virtual};

impl Editor<'_> {
    pub(crate) fn add_entry_list<T: StateEntry>(&mut self, entries: &[T]) -> EntryList<T> {
        self.cover_slots(entries.iter().map(|entry| entry.slot_extent()).max().unwrap_or(0));
        self.function.states.add_list(entries)
    }

    pub(crate) fn append_entry<T: StateEntry>(&mut self, list: &mut EntryList<T>, entry: T) {
        debug_assert!(
            self.uses.is_none(),
            "an index of uses would miss a reused place in the pool"
        );
        self.cover_slots(entry.slot_extent());
        self.function.states.append(list, entry);
    }

    pub(crate) fn entries<T: StateEntry>(&self, list: EntryList<T>) -> &[T] {
        self.function.states.entries(list)
    }

    /// Stores a state whose pending stores and bindings are prefixes of these lists, each of the
    /// given length.
    pub(crate) fn add_state_of_prefixes(
        &mut self,
        frame: Frame,
        pending: (EntryList<(Slot, Operand)>, usize),
        bindings: (EntryList<(Virtual, Recipe)>, usize),
    ) -> State {
        let index = self.function.states.add_state_of_prefixes(frame, pending, bindings);
        self.issue(index)
    }

    /// Stores a frame whose live slots are those of `like`, and not those of `data`.
    pub(crate) fn add_frame_live_as(&mut self, data: FrameData<'_>, like: Frame) -> Frame {
        let frame = self.add_frame(data);
        self.function.states.share_live(frame, like);
        frame
    }
}
