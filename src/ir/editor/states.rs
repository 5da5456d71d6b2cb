//! Making frames, recipes and states.

use super::Editor;
use crate::ir::error::ensure;
use crate::ir::{
    Error, Frame, FrameData, Operand, Recipe, RecipeData, State, StateData, Value, Virtual,
};

/// Frame states.
impl Editor<'_> {
    /// Stores a frame.
    pub fn add_frame(&mut self, data: FrameData<'_>) -> Frame {
        let valid = self.allows(self.check_frame(data.parent(), data.values()));
        self.cover_slots(data.live().extent());
        self.function.states.add_frame(if valid { data } else { FrameData::new(0) })
    }

    /// Stores a copy of a frame with another parent and other values.
    pub fn vary_frame(&mut self, frame: Frame, parent: Option<Frame>, values: &[Operand]) -> Frame {
        if self.allows(self.check_frame(Some(frame), &[]).and(self.check_frame(parent, values))) {
            self.function.states.vary_frame(frame, parent, values)
        } else {
            self.add_frame(FrameData::new(0))
        }
    }

    /// Stores a state.
    pub fn add_state(&mut self, data: StateData<'_>) -> State {
        let data = match self.allows(self.check_state_data(data)) {
            true => data,
            false => StateData::new(self.add_frame(FrameData::new(0))),
        };
        self.cover_slots(data.pending().iter().map(|store| store.0.index() + 1).max().unwrap_or(0));
        self.function.states.add_state(data)
    }

    /// Stores a recipe.
    pub fn add_recipe(&mut self, data: RecipeData<'_>) -> Recipe {
        let data = match self.allows(self.check_recipe(data)) {
            true => data,
            false => RecipeData::Same(self.constant(false).into()),
        };
        self.function.states.add_recipe(data)
    }

    /// A name for a virtual value that no state uses yet.
    pub fn add_virtual(&mut self) -> Virtual {
        self.function.states.virtual_count += 1;
        Virtual::from_index(self.function.states.virtual_count - 1)
    }

    /// Makes every frame, state and recipe hold a name in place of each value that has one. The
    /// caller binds the names.
    pub(crate) fn virtualize(&mut self, name_of: impl Fn(Value) -> Option<Virtual>) {
        let named = |operand: Operand| operand.value().and_then(&name_of).map(Operand::Virtual);
        self.function.states.substitute(|operand| named(operand).unwrap_or(operand));
        self.function.version += 1;
    }

    #[inline]
    pub(super) fn check_state(&self, state: Option<State>) -> Result<(), Error> {
        if let Some(state) = state {
            ensure!(state.index() < self.state_bound(), "{state} is not a state of this function");
        }
        Ok(())
    }

    fn check_frame(&self, frame: Option<Frame>, values: &[Operand]) -> Result<(), Error> {
        if let Some(frame) = frame {
            ensure!(frame.index() < self.frame_bound(), "{frame} is not a frame of this function");
        }
        values.iter().try_for_each(|&operand| self.check_operand(operand))
    }

    fn check_state_data(&self, data: StateData<'_>) -> Result<(), Error> {
        self.check_frame(Some(data.frame()), &[])?;
        data.pending().iter().try_for_each(|store| self.check_operand(store.1))?;
        for &(name, recipe) in data.bindings() {
            self.check_operand(Operand::Virtual(name))?;
            ensure!(
                recipe.index() < self.recipe_bound(),
                "{recipe} is not a recipe of this function"
            );
        }
        Ok(())
    }

    fn check_recipe(&self, data: RecipeData<'_>) -> Result<(), Error> {
        match data {
            RecipeData::Object { layout, fields, .. } => {
                self.module.check(layout)?;
                fields.iter().try_for_each(|field| self.module.check(field.0))?;
            }
            RecipeData::Box(tag, _) => self.module.check(tag)?,
            RecipeData::Choice(..) | RecipeData::Same(_) => {}
        }
        data.operands().try_for_each(|operand| self.check_operand(operand))
    }

    #[inline]
    fn check_operand(&self, operand: Operand) -> Result<(), Error> {
        match operand {
            Operand::Value(value) | Operand::Pinned(value) => self.check_values(&[value]),
            Operand::Virtual(name) => {
                ensure!(
                    name.index() < self.virtual_bound(),
                    "{name} is not a name of this function"
                );
                Ok(())
            }
        }
    }
}
