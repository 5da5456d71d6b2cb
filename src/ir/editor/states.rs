//! Making frames, recipes and states.

use std::ops::Range;

use smallvec::SmallVec;

use super::Editor;
use crate::ir::{
    Error, Frame, FrameData, Inst, Operand, Recipe, RecipeData, State, StateData, Value, Virtual,
};

/// Frame states.
impl Editor<'_> {
    /// Stores a frame.
    pub fn add_frame(&mut self, data: FrameData<'_>) -> Frame {
        let valid = self.allows(self.check_frame(data.parent(), data.values()));
        self.cover_slots(data.live().extent());
        let index = self.function.states.add_frame(if valid { data } else { FrameData::new(0) });
        self.note_uses(0..0);
        self.issue(index)
    }

    /// Stores a copy of a frame with another parent and other values.
    pub(crate) fn vary_frame(
        &mut self,
        frame: Frame,
        parent: Option<Frame>,
        values: &[Operand],
    ) -> Frame {
        if self.allows(self.check_frame(Some(frame), &[]).and(self.check_frame(parent, values))) {
            let index = self.function.states.vary_frame(frame, parent, values);
            self.note_uses(0..0);
            self.issue(index)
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
        self.add_checked_state(data)
    }

    /// Stores a state whose frame, operands and recipes are known to be this function's.
    pub(crate) fn add_checked_state(&mut self, data: StateData<'_>) -> State {
        self.cover_slots(data.pending().iter().map(|store| store.0.index() + 1).max().unwrap_or(0));
        let index = self.function.states.add_state(data);
        self.note_uses(0..0);
        self.issue(index)
    }

    /// Stores a copy of a state that [owns](crate::ir::Function::owned_at) these references, and no others.
    pub fn add_state_owning(&mut self, state: State, owned: &[Value]) -> State {
        if !self.allows(self.check_state(Some(state)).and(self.check_values(owned))) {
            return state;
        }
        let owned: SmallVec<[Operand; 16]> = owned.iter().map(|&value| value.into()).collect();
        let index = self.function.states.add_state_owning(state, &owned);
        self.note_uses(0..0);
        self.issue(index)
    }

    /// Gives each instruction a copy of its state that owns a part of `owned`. The parts may overlap,
    /// and then share their memory.
    pub(crate) fn set_owned(&mut self, owned: &[Value], exits: &[(Inst, Range<usize>)]) {
        let list = self.function.states.add_owned_list(owned);
        let mut previous: Option<((State, &Range<usize>), State)> = None;
        for (inst, part) in exits {
            let state = self.state_of(*inst).expect("an exit has a frame state");
            let owning = match previous {
                Some((key, owning)) if key == (state, part) => owning,
                _ => {
                    let index = self.function.states.vary_owned(state, list.part(part.clone()));
                    self.issue(index)
                }
            };
            previous = Some(((state, part), owning));
            self.set_state(*inst, owning);
        }
        self.note_uses(0..0);
    }

    /// Stores a recipe.
    pub fn add_recipe(&mut self, data: RecipeData<'_>) -> Recipe {
        let data = match self.allows(self.check_recipe(data)) {
            true => data,
            false => RecipeData::Same(self.constant(false).into()),
        };
        let index = self.function.states.add_recipe(data);
        self.note_uses(0..0);
        self.issue(index)
    }

    /// A name for a virtual value that no state uses yet.
    pub fn add_virtual(&mut self) -> Virtual {
        self.function.states.virtual_count += 1;
        self.issue(self.virtual_bound() - 1)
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
        state.map_or(Ok(()), |state| self.check_handle(state, self.state_bound()))
    }

    fn check_frame(&self, frame: Option<Frame>, values: &[Operand]) -> Result<(), Error> {
        frame.map_or(Ok(()), |frame| self.check_handle(frame, self.frame_bound()))?;
        values.iter().try_for_each(|&operand| self.check_operand(operand))
    }

    fn check_state_data(&self, data: StateData<'_>) -> Result<(), Error> {
        self.check_frame(Some(data.frame()), &[])?;
        data.pending().iter().try_for_each(|store| self.check_operand(store.1))?;
        for &(name, recipe) in data.bindings() {
            self.check_operand(Operand::Virtual(name))?;
            self.check_handle(recipe, self.recipe_bound())?;
        }
        Ok(())
    }

    fn check_recipe(&self, data: RecipeData<'_>) -> Result<(), Error> {
        match data {
            RecipeData::Object { layout, fields, .. }
            | RecipeData::SparseArray { layout, fields, .. } => {
                self.module.check(layout)?;
                fields.iter().try_for_each(|field| self.module.check(field.0))?;
            }
            RecipeData::Box(tag, _) | RecipeData::BoxPair(tag, _) => self.module.check(tag)?,
            RecipeData::Locked(enter, _) => self.module.check(enter)?,
            RecipeData::Choice(..) | RecipeData::Same(_) | RecipeData::Handed(..) => {}
        }
        data.operands().try_for_each(|operand| self.check_operand(operand))
    }

    #[inline]
    fn check_operand(&self, operand: Operand) -> Result<(), Error> {
        match operand {
            Operand::Value(value) | Operand::Pinned(value) => self.check_values(&[value]),
            Operand::Virtual(name) => self.check_handle(name, self.virtual_bound()),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::ir::entities::MAX_HANDLES;
    use crate::ir::{Editor, Function, Module};

    #[test]
    fn a_handle_past_the_limit_is_refused() {
        let (module, mut function) = (Module::new(), Function::new("f", &[], &[]));
        function.states.virtual_count = MAX_HANDLES - 1;
        let mut editor = Editor::new(&mut function, &module);
        assert_eq!(editor.add_virtual().index(), MAX_HANDLES - 1);
        assert_eq!(editor.take_error(), Ok(()));
        editor.add_virtual();
        let error = editor.finish().unwrap_err();
        assert_eq!(error.message(), "adding a name is past the limit of 67108862 in a function");
    }
}
