//! Reading the frames, states and recipes of a function.

use super::Function;
use crate::ir::{Frame, FrameData, Operand, Recipe, RecipeData, Resume, State, StateData, Value};

/// Frame states.
impl Function {
    /// The pending stores and recipe bindings of all states together.
    pub(crate) fn deferred_total(&self) -> usize {
        self.states.deferred_count
    }

    /// The contents of a frame.
    #[inline]
    pub fn frame(&self, frame: Frame) -> FrameData<'_> {
        self.states.frame(frame)
    }

    /// The frames of a state, innermost first.
    pub fn frames(&self, state: State) -> impl Iterator<Item = Frame> + '_ {
        self.states.frames(state)
    }

    /// The contents of a state.
    #[inline]
    pub fn state(&self, state: State) -> StateData<'_> {
        self.states.state(state)
    }

    /// The references that a [counted function](Self::is_counted) holds where it has this state,
    /// and that an exit must therefore release. Each is a plain value, listed once for each reference.
    #[inline]
    pub fn owned_at(&self, state: State) -> &[Operand] {
        self.states.owned(state)
    }

    /// The contents of a recipe.
    pub fn recipe(&self, recipe: Recipe) -> RecipeData<'_> {
        self.states.recipe(recipe)
    }

    /// Visits the operands of a state's frames, pending stores and recipes, and those that it owns.
    pub fn for_each_operand(&self, state: State, mut visit: impl FnMut(Operand)) {
        for frame in self.frames(state) {
            self.frame(frame).values().iter().copied().for_each(&mut visit);
        }
        let data = self.state(state);
        data.pending().iter().for_each(|store| visit(store.1));
        for &(_, recipe) in data.bindings() {
            self.recipe(recipe).operands().for_each(&mut visit);
        }
        self.owned_at(state).iter().copied().for_each(visit);
    }

    /// The values in its frame states, of which some may be unused. One that states share comes once.
    pub(crate) fn held_values(&self) -> impl Iterator<Item = Value> {
        self.states.all_operands().filter_map(|operand| operand.value())
    }

    /// The most values that one of its exits [hands over](Resume::Handover).
    pub(crate) fn handover_size(&self) -> usize {
        let frames = (0..self.frame_bound()).map(|index| self.frame(Frame::from_index(index)));
        let size = |first| {
            let chain = std::iter::successors(Some(first), |it: &FrameData<'_>| {
                Some(self.frame(it.parent()?))
            });
            chain.map(|frame| frame.values().len()).sum()
        };
        frames.filter(|frame| frame.resume() == Resume::Handover).map(size).max().unwrap_or(0)
    }

    /// One more than the highest index of a [`Frame`].
    pub fn frame_bound(&self) -> usize {
        self.states.frame_bound()
    }

    /// One more than the highest index of a [`State`].
    pub fn state_bound(&self) -> usize {
        self.states.state_bound()
    }

    /// One more than the highest index of a [`Recipe`].
    pub fn recipe_bound(&self) -> usize {
        self.states.recipe_bound()
    }

    /// One more than the highest index of a [`Virtual`](crate::ir::Virtual).
    pub fn virtual_bound(&self) -> usize {
        self.states.virtual_count
    }
}
