//! The size of a function's frame states, which its count of instructions does not show.
//!
//! Each level of inlining adds a frame to every state of the callee, and often a recipe. So states grow
//! faster than code does, and the limits on growth must weigh them too.

use rustc_hash::FxHashMap;

use crate::analysis::FirstUses;
use crate::ir::{Frame, Func, Function, Identity, SideTable, State};
use crate::passes::values::allowance::deferred_count;

/// This many entries of frame states weigh as much as one instruction.
const ENTRIES_PER_INST: usize = 4;
/// What a state's pending store or binding counts for. Unlike an operand of a frame, it is repeated
/// in each state.
const ENTRIES_PER_DEFERRED: usize = 3;

/// What is known of a function without looking at it again.
#[derive(Clone, Copy, Default)]
pub(super) struct Bulk {
    states: usize,
    /// The frames, operands, pending stores and bindings. What states share counts once.
    entries: usize,
    /// The most frames of any state.
    pub(super) frame_depth: usize,
    /// Its results are known to need more instructions than this, or to have no slice at all.
    pub(super) no_slice_within: Option<usize>,
}

impl Bulk {
    /// The weight of the states in instructions, if each also got `inherited` stores and bindings.
    pub(super) fn weight(&self, inherited: usize) -> usize {
        (self.entries + self.states * inherited * ENTRIES_PER_DEFERRED) / ENTRIES_PER_INST
    }
}

/// Measures functions, and remembers callees from one caller to the next. Many small callers of one
/// large function would otherwise each pay for its size.
#[derive(Default)]
pub(super) struct Scales {
    first_uses: FirstUses,
    depths: SideTable<Frame, usize>,
    is_counted: SideTable<State, bool>,
    callees: FxHashMap<Func, (Identity, u64, Bulk)>,
}

impl Scales {
    pub(super) fn measure(&mut self, function: &Function) -> Bulk {
        let mut bulk = Bulk::default();
        if function.state_bound() == 0 {
            return bulk;
        }
        self.first_uses.clear(function);
        self.is_counted.reset(function.state_bound());
        // A frame is newer than its parent.
        for frame in (0..function.frame_bound()).map(Frame::from_index) {
            self.depths[frame] = 1 + function.frame(frame).parent().map_or(0, |it| self.depths[it]);
        }
        for state in function.all_insts().filter_map(|inst| function.state_of(inst)) {
            if !std::mem::replace(&mut self.is_counted[state], true) {
                bulk.states += 1;
                bulk.frame_depth = bulk.frame_depth.max(self.depths[function.state(state).frame()]);
                bulk.entries += self.first_uses.new_frames(function, state).count()
                    + deferred_count(function, state) * ENTRIES_PER_DEFERRED;
                self.first_uses.for_each_operand(function, state, |_| bulk.entries += 1);
            }
        }
        bulk
    }

    /// The bulk of a callee, which is measured again only if its body has changed.
    pub(super) fn of_callee(&mut self, func: Func, body: &Function) -> &mut Bulk {
        let is_current = self.callees.get(&func).is_some_and(|(identity, version, _)| {
            identity == body.identity() && *version == body.version()
        });
        if !is_current {
            let bulk = self.measure(body);
            self.callees.insert(func, (body.identity().share(), body.version(), bulk));
        }
        &mut self.callees.get_mut(&func).expect("it was just measured").2
    }
}
