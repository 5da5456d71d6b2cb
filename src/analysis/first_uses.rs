//! Visits what frame states hold in time linear in their tables, however much they share.

use crate::ir::{Frame, Function, Inst, Operand, Recipe, SideTable, State, Value};

/// The states, frames and recipes that have been visited, for a client that needs each only once.
#[derive(Debug, Default)]
pub(crate) struct FirstUses {
    states: SideTable<State, bool>,
    frames: SideTable<Frame, bool>,
    recipes: SideTable<Recipe, bool>,
}

impl FirstUses {
    pub(crate) fn clear(&mut self, function: &Function) {
        self.states.reset(function.state_bound());
        self.frames.reset(function.frame_bound());
        self.recipes.reset(function.recipe_bound());
    }

    /// The frames of a state that have not been visited.
    pub(crate) fn new_frames(
        &self,
        function: &Function,
        state: State,
    ) -> impl Iterator<Item = Frame> {
        function.frames(state).take_while(|&frame| !self.frames[frame])
    }

    /// Visits the operands of a state's frames that have not been visited.
    #[inline]
    pub(crate) fn for_each_frame_operand(
        &mut self,
        function: &Function,
        state: State,
        mut visit: impl FnMut(Operand),
    ) {
        let frames = function.frames(state);
        for frame in frames.take_while(|&frame| is_first(&mut self.frames[frame])) {
            function.frame(frame).values().iter().copied().for_each(&mut visit);
        }
    }

    /// [`Function::for_each_operand`], without the parts that have been visited.
    #[inline(never)]
    pub(crate) fn for_each_operand(
        &mut self,
        function: &Function,
        state: State,
        mut visit: impl FnMut(Operand),
    ) {
        if !is_first(&mut self.states[state]) {
            return;
        }
        self.for_each_frame_operand(function, state, &mut visit);
        let data = function.state(state);
        data.pending().iter().for_each(|store| visit(store.1));
        for &(_, recipe) in data.bindings() {
            if is_first(&mut self.recipes[recipe]) {
                function.recipe(recipe).operands().for_each(&mut visit);
            }
        }
    }

    /// Visits an instruction's arguments, and the values in the unvisited parts of its frame state.
    #[inline(always)]
    pub(crate) fn for_each_input(
        &mut self,
        function: &Function,
        inst: Inst,
        mut visit: impl FnMut(Value),
    ) {
        function.args(inst).iter().copied().for_each(&mut visit);
        if let Some(state) = function.state_of(inst) {
            self.for_each_operand(function, state, |operand| {
                operand.value().into_iter().for_each(&mut visit);
            });
        }
    }
}

#[inline]
fn is_first(seen: &mut bool) -> bool {
    !std::mem::replace(seen, true)
}
