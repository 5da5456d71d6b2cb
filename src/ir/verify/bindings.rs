//! The rules of a list of bindings, and of the recipes in it.

use smallvec::SmallVec;

use crate::ir::error::ensure;
use crate::ir::{
    Error, Field, FieldRole, Function, Layout, Lock, Module, Operand, Recipe, RecipeData, Repr,
    SideTable, Virtual,
};

/// The prefix of the bindings that a set of names needs, as the position and the name of the one
/// that is bound last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need(Option<(u32, Virtual)>);

impl Need {
    /// Fails unless a prefix of this length binds them all.
    pub(super) fn check(self, length: usize) -> Result<(), Error> {
        match self.0 {
            Some((position, name)) if position as usize >= length => Err(unbound(name)),
            _ => Ok(()),
        }
    }
}

fn unbound(name: Virtual) -> Error {
    Error::new(format!("{name} has no recipe in this state"))
}

pub(super) fn distinct_names(operands: impl Iterator<Item = Operand>) -> SmallVec<[Virtual; 4]> {
    let name = |operand| if let Operand::Virtual(name) = operand { Some(name) } else { None };
    let mut names: SmallVec<_> = operands.filter_map(name).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// What is remembered of a recipe, so that a long one is not read again for each list that has it.
#[derive(Clone)]
struct RecipeFacts {
    /// The names that must be built before it is.
    required: SmallVec<[Virtual; 4]>,
    /// All its names, each with the representation that it had when the recipe was last found valid.
    names: SmallVec<[(Virtual, Option<Repr>); 2]>,
    is_checked: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Waiting,
    /// What it requires is being looked at.
    Started,
    Yields(Repr),
}

/// Checks one list of bindings after another. Its queries are about the list that was checked last.
pub(super) struct Bindings<'a> {
    module: &'a Module,
    function: &'a Function,
    list: &'a [(Virtual, Recipe)],
    positions: SideTable<Virtual, Option<u32>>,
    /// For each binding of the list, how far the inference of its representation has got.
    progress: Vec<Progress>,
    /// For each binding of the list, what its recipe and all earlier ones need.
    needs: Vec<Need>,
    recipes: SideTable<Recipe, Option<RecipeFacts>>,
}

impl<'a> Bindings<'a> {
    pub(super) fn new(module: &'a Module, function: &'a Function) -> Self {
        let (positions, progress, needs, recipes) = Default::default();
        Self { module, function, list: &[], positions, progress, needs, recipes }
    }

    pub(super) fn check(&mut self, list: &'a [(Virtual, Recipe)]) -> Result<(), Error> {
        self.list.iter().for_each(|binding| self.positions[binding.0] = None);
        self.list = list;
        for (position, &(name, recipe)) in (0..).zip(list) {
            ensure!(self.positions[name].replace(position).is_none(), "{name} is bound twice");
            if self.recipes[recipe].is_none() {
                self.recipes[recipe] = Some(self.read(recipe)?);
            }
        }
        self.infer_reprs()?;
        self.needs.clear();
        let mut need = Need::default();
        for &(_, recipe) in list {
            let mut facts = self.recipes[recipe].take().expect("it was read above");
            for (name, known) in &mut facts.names {
                need = need.max(self.need_of(*name)?);
                let repr = self.repr(Operand::Virtual(*name))?;
                facts.is_checked &= known.replace(repr) == Some(repr);
            }
            if !std::mem::replace(&mut facts.is_checked, true) {
                self.check_recipe(self.function.recipe(recipe))?;
            }
            self.recipes[recipe] = Some(facts);
            self.needs.push(need);
        }
        Ok(())
    }

    pub(super) fn need_of(&self, name: Virtual) -> Result<Need, Error> {
        Ok(Need(Some((self.position(name)? as u32, name))))
    }

    /// What the recipes of a prefix of the list need.
    pub(super) fn need_of_prefix(&self, length: usize) -> Need {
        self.needs[..length].last().copied().unwrap_or_default()
    }

    fn read(&self, recipe: Recipe) -> Result<RecipeFacts, Error> {
        let (module, data) = (self.module, self.function.recipe(recipe));
        let all = distinct_names(data.operands());
        let required = match data {
            RecipeData::Object { layout, fields, .. }
            | RecipeData::SparseArray { layout, fields, .. } => {
                module.check(layout)?;
                fields.iter().try_for_each(|field| module.check(field.0))?;
                let required = fields.iter().filter(|field| module.field(field.0).is_required());
                let elements = data.operands().skip(fields.len());
                let given = elements.filter(|_| module.immutable_elements(layout).is_some());
                distinct_names(required.map(|field| field.1).chain(given))
            }
            _ => all.clone(),
        };
        let names = all.into_iter().map(|name| (name, None)).collect();
        Ok(RecipeFacts { required, names, is_checked: false })
    }

    fn position(&self, name: Virtual) -> Result<usize, Error> {
        self.positions[name].map(|position| position as usize).ok_or_else(|| unbound(name))
    }

    fn repr(&self, operand: Operand) -> Result<Repr, Error> {
        match operand {
            Operand::Value(value) => Ok(self.function.repr(value)),
            Operand::Virtual(name) => match self.progress[self.position(name)?] {
                Progress::Yields(repr) => Ok(repr),
                _ => unreachable!("a name's representation is inferred before it is asked for"),
            },
            Operand::Pinned(_) => Err(Error::new("only a frame may hold a pinned value")),
        }
    }

    /// Visits each recipe after those that it requires, which also finds the cycles that cannot be built.
    fn infer_reprs(&mut self) -> Result<(), Error> {
        self.progress.clear();
        self.progress.resize(self.list.len(), Progress::Waiting);
        let mut work = SmallVec::<[usize; 16]>::new();
        for root in 0..self.list.len() {
            work.push(root);
            while let Some(&position) = work.last() {
                let recipe = self.list[position].1;
                if self.progress[position] == Progress::Waiting {
                    self.progress[position] = Progress::Started;
                    for &name in self.recipes[recipe].iter().flat_map(|facts| &facts.required) {
                        let required = self.position(name)?;
                        ensure!(
                            self.progress[required] != Progress::Started,
                            "{name} needs itself: a cycle of recipes must pass through a mutable field or an element"
                        );
                        work.push(required);
                    }
                    continue;
                }
                work.pop();
                self.progress[position] = Progress::Yields(match self.function.recipe(recipe) {
                    RecipeData::Object { .. }
                    | RecipeData::SparseArray { .. }
                    | RecipeData::Locked(..) => Repr::Ref,
                    RecipeData::Box(..) | RecipeData::BoxPair(..) => Repr::Any,
                    RecipeData::Same(operand) | RecipeData::Choice(_, &[operand, ..]) => {
                        self.repr(operand)?
                    }
                    RecipeData::Handed(_, operand) => self.repr(operand)?,
                    RecipeData::Choice(..) => return Err(Error::new("a choice needs an option")),
                });
            }
        }
        Ok(())
    }

    fn expect(
        &self,
        operand: Operand,
        wanted: Repr,
        what: impl std::fmt::Display,
    ) -> Result<(), Error> {
        let found = self.repr(operand)?;
        ensure!(found == wanted, "in a recipe, {what} must be {wanted}, not {found}");
        Ok(())
    }

    fn check_recipe(&self, recipe: RecipeData<'_>) -> Result<(), Error> {
        match recipe {
            RecipeData::Object { layout, fields, elements, .. } => {
                self.check_object(layout, fields, elements)
            }
            RecipeData::SparseArray { layout, fields, elements, rest } => {
                let name = self.module.layout(layout).name();
                let is_mutable = self.module.array(layout).is_some()
                    && self.module.immutable_elements(layout).is_none();
                ensure!(
                    is_mutable,
                    "a recipe of `{name}` has indexes, which need mutable elements"
                );
                elements.iter().try_for_each(|it| self.expect(it[0], Repr::I64, "an index"))?;
                let values: Vec<Operand> = elements.iter().map(|it| it[1]).chain(rest).collect();
                self.check_object(layout, fields, &values)
            }
            data @ (RecipeData::Box(tag, _) | RecipeData::BoxPair(tag, _)) => {
                let is_pair = matches!(data, RecipeData::BoxPair(..));
                let (first, second) = self.module.boxed_words(tag, is_pair)?;
                let name = self.module.tag(tag).name();
                data.operands().zip([first].into_iter().chain(second)).try_for_each(
                    |(word, wanted)| {
                        self.expect(word, wanted, format_args!("the payload of `{name}`"))
                    },
                )
            }
            RecipeData::Choice(selector, options) => {
                let repr = self.function.repr(selector);
                ensure!(
                    repr.is_int() || repr == Repr::Bool,
                    "a choice's selector must be an integer or a bool, not {repr}"
                );
                let wanted = self.repr(options[0])?;
                options
                    .iter()
                    .try_for_each(|&option| self.expect(option, wanted, "every option of a choice"))
            }
            RecipeData::Locked(enter, object) => {
                self.module.check(enter)?;
                let decl = self.module.host_op(enter);
                ensure!(decl.lock() == Some(Lock::Enter), "`{}` enters no lock", decl.name());
                self.expect(object, Repr::Ref, "what is locked")
            }
            RecipeData::Same(operand) => self.repr(operand).map(drop),
            RecipeData::Handed(_, operand) => {
                self.expect(operand, Repr::Ref, "what is handed over")
            }
        }
    }

    fn check_object(
        &self,
        layout: Layout,
        fields: &[(Field, Operand)],
        elements: &[Operand],
    ) -> Result<(), Error> {
        let module = self.module;
        let name = module.layout(layout).name();
        let mut required = 0;
        for &(field, operand) in fields {
            let decl = module.field(field);
            let belongs = module.is_sublayout(layout, decl.layout())
                && !matches!(decl.role(), FieldRole::Elements | FieldRole::Weak);
            ensure!(belongs, "a recipe of `{name}` cannot set `{}`", decl.name());
            self.expect(operand, decl.ty().repr(), format_args!("`{name}.{}`", decl.name()))?;
            required += usize::from(decl.is_required());
        }
        if let Some(field) = repeated(fields.iter().map(|field| field.0)) {
            return Err(Error::new(format!(
                "a recipe of `{name}` sets `{}` twice",
                module.field(field).name()
            )));
        }
        ensure!(
            required == module.required_fields(layout).len(),
            "a recipe of `{name}` must set every required field"
        );
        match module.array(layout) {
            Some(array) => {
                let length = fields.iter().find(|field| field.0 == array.length());
                let length = length.and_then(|length| self.function.as_int(length.1.value()?));
                ensure!(
                    module.field(array.elements()).is_mutable()
                        || length == Some(elements.len() as i64),
                    "`{name}` has immutable elements, so a recipe needs their number as a constant length"
                );
                let wanted = module.field(array.elements()).ty().repr();
                elements.iter().try_for_each(|&element| {
                    self.expect(element, wanted, format_args!("an element of `{name}`"))
                })
            }
            None if elements.is_empty() => Ok(()),
            None => Err(Error::new(format!(
                "a recipe of `{name}` has elements, but the layout has no array part"
            ))),
        }
    }
}

pub(super) fn repeated<T: Copy + Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut items: SmallVec<[T; 16]> = items.collect();
    items.sort_unstable();
    items.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
}
