//! An index of where frames and recipes hold certain values.
//!
//! Many exits may share one large frame or recipe. A pass that looked through it at each of them,
//! for the few values that it is changing, would take quadratic time.

use super::{Frame, Function, Operand, Recipe, Span, State, Store, Value};

/// The values that a pass tracks, in each frame and recipe of a function.
#[derive(Debug, Default)]
pub(crate) struct HeldValues {
    /// A frame's own entries, and whether it or any of its parents has one.
    in_frame: Store<Frame, (Span, bool)>,
    in_recipe: Store<Recipe, Span>,
    /// Pairs of (position among the operands, tracked value).
    entries: Vec<(u32, Value)>,
    found: Vec<(u32, Value)>,
}

impl HeldValues {
    pub(crate) fn clear(&mut self) {
        self.in_frame.clear();
        self.in_recipe.clear();
        self.entries.clear();
    }

    /// Indexes the frames and recipes that have been added since the last call.
    pub(crate) fn update(&mut self, function: &Function, is_tracked: impl Fn(Value) -> bool) {
        while self.in_frame.len() < function.frame_bound() {
            let data = function.frame(self.in_frame.next_key());
            let own = self.list(data.values().iter().copied(), &is_tracked);
            // A frame is newer than its parent.
            let is_inherited = data.parent().is_some_and(|parent| self.in_frame[parent].1);
            self.in_frame.add((own, is_inherited || !self.found.is_empty()));
        }
        while self.in_recipe.len() < function.recipe_bound() {
            let own = self.list(function.recipe(self.in_recipe.next_key()).operands(), &is_tracked);
            self.in_recipe.add(own);
        }
    }

    fn list(
        &mut self,
        operands: impl Iterator<Item = Operand>,
        is_tracked: impl Fn(Value) -> bool,
    ) -> Span {
        self.found.clear();
        for (position, operand) in (0..).zip(operands) {
            if let Some(value) = operand.value().filter(|&value| is_tracked(value)) {
                self.found.push((position, value));
            }
        }
        Span::new(&mut self.entries, &self.found)
    }

    /// The frames of a state, from the innermost to the outermost that holds a tracked value.
    #[inline]
    pub(crate) fn frames(&self, function: &Function, state: State) -> impl Iterator<Item = Frame> {
        function.frames(state).take_while(|&frame| self.in_frame[frame].1)
    }

    /// The tracked values of a frame without its parents, as pairs of (position in the frame,
    /// value).
    #[inline]
    pub(crate) fn in_frame(&self, frame: Frame) -> &[(u32, Value)] {
        self.in_frame[frame].0.of(&self.entries)
    }

    /// The tracked values of a recipe, as pairs of (position among its operands, value).
    #[inline]
    pub(crate) fn in_recipe(&self, recipe: Recipe) -> &[(u32, Value)] {
        self.in_recipe[recipe].of(&self.entries)
    }
}
