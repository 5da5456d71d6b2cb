//! The shape of a new table that a function returns, as its parts, to a light call.

use unheap::ir::{self, Inst, Operand, RecipeData};

use crate::declarations::{Declarations, Part};
use crate::source::FunctionId;
use crate::vm::Value;

/// How a table was built, which is all that decides its layout.
pub(crate) struct Record {
    pub(crate) hash_size: usize,
    pub(crate) length: usize,
    /// Short strings, in the order of their addition.
    pub(crate) keys: Vec<Value>,
    /// Functions that keep the keys alive.
    pub(crate) owners: Vec<FunctionId>,
}

impl Record {
    /// The slots that it takes: the elements, the values of the keys, and the metatable or nil.
    pub(crate) fn part_count(&self) -> usize {
        self.length + self.keys.len() + 1
    }

    /// Whether the table in this instruction's frame state has stayed virtual, and has this shape.
    pub(crate) fn matches(
        &self,
        declarations: &Declarations,
        function: &ir::Function,
        inst: Inst,
    ) -> bool {
        let Some(state) = function.state_of(inst).map(|state| function.state(state)) else {
            return false;
        };
        let [Operand::Virtual(table)] = *function.frame(state.frame()).values() else {
            return false;
        };
        let recipe = state.bindings().iter().find(|binding| binding.0 == table);
        let Some(RecipeData::Object { fields, .. }) = recipe.map(|it| function.recipe(it.1)) else {
            return false;
        };
        let is = |operand: Operand, size: usize| match operand {
            Operand::Value(value) => function.as_const(value) == Some((size as i64).into()),
            _ => false,
        };
        let mut keys = self.keys.iter();
        let all_fit = fields.iter().all(|&(field, operand)| match declarations.part(field) {
            Part::HashSize => is(operand, self.hash_size),
            Part::Capacity | Part::ArraySize => is(operand, self.length),
            Part::Key(key) => keys.next() == Some(&key),
            Part::Metatable | Part::History => true,
            _ => false,
        });
        all_fit && keys.next().is_none()
    }
}
