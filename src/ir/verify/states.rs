//! The rules of frame states.

use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::ir::error::ensure;
use crate::ir::{
    Error, Field, FieldRole, Function, Inst, Layout, Module, Operand, RecipeData, Repr, Resume,
    Slot, State, StateRule, Virtual,
};

/// The most frames of one state.
pub(crate) const MAX_FRAME_DEPTH: usize = 1024;

/// Checks each state once, however many instructions hold it.
pub(super) struct Checked {
    done: Vec<bool>,
    /// For each name, the last state that bound it and the position of the binding.
    bound: Vec<Option<(State, u32)>>,
}

impl Checked {
    pub(super) fn new(function: &Function) -> Self {
        Self {
            done: vec![false; function.state_bound()],
            bound: vec![None; function.virtual_bound()],
        }
    }

    pub(super) fn check(
        &mut self,
        module: &Module,
        function: &Function,
        inst: Inst,
    ) -> Result<(), Error> {
        let (name, rule) = (function.op(inst).name(), function.op(inst).state_rule());
        let Some(state) = function.state_of(inst) else {
            ensure!(rule != StateRule::RequiredBefore, "`{name}` needs a frame state");
            return Ok(());
        };
        ensure!(rule != StateRule::Never, "`{name}` takes no frame state");
        let data = function.state(state);
        let before = function.frame(data.frame()).resume() == Resume::Before;
        if rule == StateRule::OptionalAfter {
            ensure!(!before, "the frame state of a call must resume after its token");
            let access = function.slot_access(inst, module);
            for &(slot, _) in data.pending() {
                let written = access.may_write().contains(slot) || access.writes().contains(slot);
                ensure!(
                    !written,
                    "the store to {slot} cannot be pending, since the call may write that slot"
                );
            }
        } else {
            ensure!(before, "the frame state of `{name}` must resume before its token");
            ensure!(
                function.handler(inst).is_none(),
                "`{name}` takes a frame state or an exception edge, not both"
            );
        }
        if std::mem::replace(&mut self.done[state.index()], true) {
            return Ok(());
        }
        for (position, &(name, _)) in data.bindings().iter().enumerate() {
            let earlier = self.bound[name.index()].replace((state, position as u32));
            ensure!(earlier.is_none_or(|earlier| earlier.0 != state), "{name} is bound twice");
        }
        Scope { module, function, state, bound: &self.bound, reprs: Vec::new() }.check()
    }
}

struct Scope<'a> {
    module: &'a Module,
    function: &'a Function,
    state: State,
    bound: &'a [Option<(State, u32)>],
    /// What each binding yields.
    reprs: Vec<Repr>,
}

impl Scope<'_> {
    fn check(mut self) -> Result<(), Error> {
        let (function, data) = (self.function, self.function.state(self.state));
        for (depth, frame) in function.frames(self.state).enumerate() {
            ensure!(depth < MAX_FRAME_DEPTH, "the frames nest past the limit of {MAX_FRAME_DEPTH}");
            let frame = function.frame(frame);
            ensure!(
                depth == 0 || frame.resume() != Resume::Before,
                "a parent frame must resume after its token"
            );
            for operand in frame.values() {
                if let Operand::Virtual(name) = *operand {
                    self.binding(name)?;
                }
            }
        }
        self.infer_reprs()?;
        for &(slot, operand) in data.pending() {
            ensure!(
                !function.slots().aliased().contains(slot),
                "the store to {slot} cannot be pending, since that slot is aliased"
            );
            self.repr(operand)?;
        }
        if let Some(slot) = repeated::<Slot>(data.pending().iter().map(|store| store.0)) {
            return Err(Error::new(format!("{slot} has two pending stores")));
        }
        data.bindings().iter().try_for_each(|&(_, recipe)| self.recipe(function.recipe(recipe)))
    }

    fn binding(&self, name: Virtual) -> Result<usize, Error> {
        match self.bound[name.index()] {
            Some((state, position)) if state == self.state => Ok(position as usize),
            _ => Err(Error::new(format!("{name} has no recipe in this state"))),
        }
    }

    fn repr(&self, operand: Operand) -> Result<Repr, Error> {
        match operand {
            Operand::Value(value) => Ok(self.function.repr(value)),
            Operand::Virtual(name) => Ok(self.reprs[self.binding(name)?]),
            Operand::Pinned(_) => Err(Error::new("only a frame may hold a pinned value")),
        }
    }

    /// Orders the recipes by what must be built first, which also finds the cycles that cannot be.
    fn infer_reprs(&mut self) -> Result<(), Error> {
        let bindings = self.function.state(self.state).bindings();
        let mut needs = DiGraph::<(), ()>::with_capacity(bindings.len(), 0);
        bindings.iter().for_each(|_| _ = needs.add_node(()));
        for (position, &(_, recipe)) in bindings.iter().enumerate() {
            let mut need = |operand| {
                if let Operand::Virtual(name) = operand {
                    needs.add_edge(
                        NodeIndex::new(self.binding(name)?),
                        NodeIndex::new(position),
                        (),
                    );
                }
                Ok::<(), Error>(())
            };
            match self.function.recipe(recipe) {
                RecipeData::Object { fields, .. } => {
                    for &(field, operand) in fields {
                        self.module.check(field)?;
                        if self.module.field(field).is_required() {
                            need(operand)?;
                        }
                    }
                }
                other => other.operands().try_for_each(need)?,
            }
        }
        let order = toposort(&needs, None).map_err(|cycle| {
            let name = bindings[cycle.node_id().index()].0;
            Error::new(format!("{name} needs itself: a cycle of recipes must pass through a mutable field or an element"))
        })?;
        self.reprs = vec![Repr::Ref; bindings.len()];
        for node in order {
            self.reprs[node.index()] = match self.function.recipe(bindings[node.index()].1) {
                RecipeData::Object { .. } => Repr::Ref,
                RecipeData::Box(..) => Repr::Any,
                RecipeData::Same(operand) | RecipeData::Choice(_, &[operand, ..]) => {
                    self.repr(operand)?
                }
                RecipeData::Choice(..) => return Err(Error::new("a choice needs an option")),
            };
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

    fn recipe(&self, recipe: RecipeData<'_>) -> Result<(), Error> {
        match recipe {
            RecipeData::Object { layout, fields, elements, .. } => {
                self.object(layout, fields, elements)
            }
            RecipeData::Box(tag, payload) => {
                self.module.check(tag)?;
                let decl = self.module.tag(tag);
                let Some(wanted) = decl.payload() else {
                    return Err(Error::new(format!("tag `{}` has no payload to box", decl.name())));
                };
                self.expect(payload, wanted, format_args!("the payload of `{}`", decl.name()))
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
            RecipeData::Same(_) => Ok(()),
        }
    }

    fn object(
        &self,
        layout: Layout,
        fields: &[(Field, Operand)],
        elements: &[Operand],
    ) -> Result<(), Error> {
        let module = self.module;
        module.check(layout)?;
        let name = module.layout(layout).name();
        let mut required = 0;
        for &(field, operand) in fields {
            let decl = module.field(field);
            let belongs =
                module.is_sublayout(layout, decl.layout()) && decl.role() != FieldRole::Elements;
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

fn repeated<T: Copy + Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut items: smallvec::SmallVec<[T; 16]> = items.collect();
    items.sort_unstable();
    items.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
}
