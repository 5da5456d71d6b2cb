//! The size of a function's frame states, which its count of instructions does not show.
//!
//! Each level of inlining adds a frame to every state of the callee, and often a recipe. So states grow
//! faster than code does, and the limits on growth must weigh them too.

use crate::analysis::FirstUses;
use crate::ir::{Frame, Function, SideTable, State};
use crate::passes::values::allowance::deferred_count;

/// This many entries of frame states weigh as much as one instruction.
const ENTRIES_PER_INST: usize = 4;
/// What a state's pending store or binding counts for. Unlike an operand of a frame, it is repeated
/// in each state.
const ENTRIES_PER_DEFERRED: usize = 3;

/// The frame states of a function, counted.
#[derive(Clone, Copy, Default)]
pub(super) struct StateSize {
    states: usize,
    /// The frames, operands, pending stores and bindings. What states share counts once.
    entries: usize,
    /// The most frames of any state.
    pub(super) frame_depth: usize,
    /// Whether some exit hands objects over to the caller's frames.
    pub(super) hands_over: bool,
}

impl StateSize {
    /// The weight of the states in instructions, if each also got `inherited` stores and bindings.
    pub(super) fn weight(&self, inherited: usize) -> usize {
        (self.entries + self.states * inherited * ENTRIES_PER_DEFERRED) / ENTRIES_PER_INST
    }
}

/// Measures the frame states of functions, and keeps its tables from one to the next.
#[derive(Default)]
pub(super) struct StateSizer {
    first_uses: FirstUses,
    depths: SideTable<Frame, usize>,
    is_counted: SideTable<State, bool>,
}

impl StateSizer {
    pub(super) fn measure(&mut self, function: &Function) -> StateSize {
        let mut state_size = StateSize::default();
        if function.state_bound() == 0 {
            return state_size;
        }
        self.first_uses.clear(function);
        self.is_counted.reset(function.state_bound());
        // A frame is newer than its parent.
        for frame in (0..function.frame_bound()).map(Frame::from_index) {
            self.depths[frame] = 1 + function.frame(frame).parent().map_or(0, |it| self.depths[it]);
        }
        for state in function.all_insts().filter_map(|inst| function.state_of(inst)) {
            if !std::mem::replace(&mut self.is_counted[state], true) {
                state_size.states += 1;
                state_size.frame_depth =
                    state_size.frame_depth.max(self.depths[function.state(state).frame()]);
                state_size.entries += self.first_uses.new_frames(function, state).count()
                    + deferred_count(function, state) * ENTRIES_PER_DEFERRED;
                self.first_uses.for_each_operand(function, state, |_| state_size.entries += 1);
            }
        }
        state_size.hands_over = state_size.states > 0 && function.handover_size() > 0;
        state_size
    }
}
