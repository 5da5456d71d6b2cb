//! The shapes of new tables that cross a light call as their parts, and what the passes have made of one.

use std::cell::Cell;
use std::rc::Rc;

use unheap::ir::{self, Const, Inst, Operand, RecipeData, StateData};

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

    pub(crate) fn has_shape_of(&self, other: &Record) -> bool {
        (self.hash_size, self.length, &self.keys) == (other.hash_size, other.length, &other.keys)
    }

    /// Whether the table has stayed virtual, has this shape, and is not part of another value.
    pub(crate) fn matches(&self, declarations: &Declarations, subject: &Subject<'_>) -> bool {
        let function = subject.function;
        let Some(RecipeData::Object { fields, .. }) = subject.recipe(subject.table) else {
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
        all_fit && keys.next().is_none() && !subject.is_entangled()
    }
}

/// The parameters of a function that light calls pass as parts; see `front/arguments.rs`.
pub(crate) struct Signature {
    pub(crate) parameters: Vec<Rc<Parameter>>,
    /// Whether the function's code would need a step if it took them.
    pub(crate) is_refused: Cell<bool>,
}

impl Signature {
    pub(crate) fn part_count(&self) -> usize {
        self.parameters.iter().map(|it| it.record.part_count()).sum()
    }
}

pub(crate) struct Parameter {
    pub(crate) register: usize,
    pub(crate) record: Rc<Record>,
    /// Whether the function has been found to change the table, keep it or return it. It is then not lent.
    pub(crate) is_changed: Cell<bool>,
}

/// The table that an instruction asks about: the first value of its state's innermost frame.
pub(crate) struct Subject<'a> {
    function: &'a ir::Function,
    state: StateData<'a>,
    table: Operand,
}

impl<'a> Subject<'a> {
    pub(crate) fn of(function: &'a ir::Function, inst: Inst) -> Option<Self> {
        let state = function.state(function.state_of(inst)?);
        let subject =
            Self { function, state, table: *function.frame(state.frame()).values().first()? };
        Some(Self { table: subject.resolve(subject.table), ..subject })
    }

    fn recipe(&self, operand: Operand) -> Option<RecipeData<'a>> {
        let binding = self.state.bindings().iter().find(|it| Operand::Virtual(it.0) == operand)?;
        Some(self.function.recipe(binding.1))
    }

    /// Follows the recipes that only give another name to an operand, as a merge leaves them.
    fn resolve(&self, operand: Operand) -> Operand {
        let other = match self.recipe(operand) {
            Some(RecipeData::Same(other)) => Some(other),
            Some(RecipeData::Choice(selector, options)) => {
                let chosen = self.function.as_const(selector).and_then(|it| match it {
                    Const::Bool(truth) => Some(truth.into()),
                    _ => it.as_int(),
                });
                chosen.and_then(|it| options.get(usize::try_from(it).ok()?).copied())
            }
            _ => None,
        };
        other.map_or(operand, |other| self.resolve(other))
    }

    /// Whether an operand is the table, boxed or not.
    fn is(&self, operand: Operand) -> bool {
        let operand = self.resolve(operand);
        match self.recipe(operand) {
            Some(RecipeData::Box(_, payload)) => self.resolve(payload) == self.table,
            _ => operand == self.table,
        }
    }

    /// Whether the frame holds the table twice, or a recipe other than its box refers to it.
    fn is_entangled(&self) -> bool {
        let others = self.state.bindings().iter().filter(|it| !self.is(Operand::Virtual(it.0)));
        let own = self.function.frame(self.state.frame()).values()[1..].iter().copied();
        others.flat_map(|it| self.function.recipe(it.1).operands()).chain(own).any(|it| self.is(it))
    }

    /// Whether a live slot or an outer frame has it.
    pub(crate) fn is_held(&self) -> bool {
        let parent = |&frame: &_| self.function.frame(frame).parent();
        let outer = std::iter::successors(parent(&self.state.frame()), parent);
        let values = outer.flat_map(|frame| self.function.frame(frame).values()).copied();
        self.state.pending().iter().map(|it| it.1).chain(values).any(|it| self.is(it))
    }
}
