//! What the checks of a call site need to know of the caller's frame states.

use crate::ir::{EntitySet, Frame, Function, Operand, SideTable, Slot, State};

/// It reads each frame and state once, however many sites ask and however inlining adds to them.
#[derive(Default)]
pub(super) struct CallerStates {
    /// Whether each frame, or one of its parents, holds a pinned value.
    pins: SideTable<Frame, bool>,
    frames_read: usize,
    pending: EntitySet<Slot>,
    states_read: usize,
}

impl CallerStates {
    /// Whether a frame of the state holds a pinned value.
    pub(super) fn has_pinned(&mut self, caller: &Function, state: State) -> bool {
        let unread =
            std::mem::replace(&mut self.frames_read, caller.frame_bound())..caller.frame_bound();
        for frame in unread.map(Frame::from_index) {
            let data = caller.frame(frame);
            self.pins[frame] = data.parent().is_some_and(|parent| self.pins[parent])
                || data.values().iter().any(|operand| matches!(operand, Operand::Pinned(_)));
        }
        self.pins[caller.state(state).frame()]
    }

    /// The slots to which any state has a pending store, even a state that is no longer used.
    pub(super) fn pending_slots(&mut self, caller: &Function) -> &EntitySet<Slot> {
        let unread =
            std::mem::replace(&mut self.states_read, caller.state_bound())..caller.state_bound();
        let stores = unread.flat_map(|index| caller.state(State::from_index(index)).pending());
        self.pending.extend(stores.map(|store| store.0));
        &self.pending
    }
}
