//! Writes frame states.
//!
//! What is short stands inline. A long frame, recipe or state, and every parent frame, is named
//! above its first use, and a long state is written as a delta on the last where that is shorter.

use rustc_hash::FxHashMap;

use super::body::BodyPrinter;
use super::terms::{Writer, put};
use crate::ir::{Frame, Operand, Recipe, RecipeData, Resume, Slot, State, Virtual};

/// The most operands or entries of something that is written inline.
const INLINE_LIMIT: usize = 8;

/// The numbers given so far, each in the order of first appearance.
#[derive(Default)]
pub(super) struct SharedNames {
    frames: FxHashMap<Frame, usize>,
    recipes: FxHashMap<Recipe, usize>,
    states: FxHashMap<State, usize>,
    virtuals: FxHashMap<Virtual, usize>,
    last_state: Option<State>,
}

/// A state's lists, whole or as changes to those of a `base`. `None` removes an entry.
struct Entries {
    base: Option<State>,
    pending: Vec<(Slot, Option<Operand>)>,
    bindings: Vec<(Virtual, Option<Recipe>)>,
}

impl Entries {
    fn len(&self) -> usize {
        self.pending.len() + self.bindings.len()
    }
}

/// The changes that turn `old` into `new`, order included.
fn changes<K: Copy + Eq, V: Copy>(
    old: &[(K, V)],
    new: &[(K, V)],
    same: impl Fn(V, V) -> bool,
) -> Vec<(K, Option<V>)> {
    let mut changes = Vec::new();
    let mut new = new.iter().copied().peekable();
    for &(key, before) in old {
        match new.next_if(|entry| entry.0 == key) {
            Some((_, after)) if same(before, after) => {}
            entry => changes.push((key, entry.map(|entry| entry.1))),
        }
    }
    changes.extend(new.map(|(key, value)| (key, Some(value))));
    changes
}

impl BodyPrinter<'_> {
    fn entries(&self, state: State, base: Option<State>) -> Entries {
        let function = self.function;
        let (old, new) = (base.map(|base| function.state(base)), function.state(state));
        let same_recipe =
            |left, right| left == right || function.recipe(left) == function.recipe(right);
        Entries {
            base,
            pending: changes(old.map_or(&[], |old| old.pending()), new.pending(), |left, right| {
                left == right
            }),
            bindings: changes(old.map_or(&[], |old| old.bindings()), new.bindings(), same_recipe),
        }
    }

    /// Writes the lines that name what this state needs named.
    pub(super) fn define_shared(&mut self, writer: &mut Writer<'_>, state: State) {
        if self.shared.states.contains_key(&state) {
            return;
        }
        let data = self.function.state(state);
        let length = data.pending().len() + data.bindings().len();
        let base = self.shared.last_state.filter(|_| length > INLINE_LIMIT);
        let delta = base.map(|base| self.entries(state, Some(base)));
        let entries = delta.filter(|delta| delta.len() * 2 <= length);
        let entries = entries.unwrap_or_else(|| self.entries(state, None));
        self.define_frames(writer, state);
        for recipe in entries.bindings.iter().filter_map(|binding| binding.1) {
            let is_long = || self.function.recipe(recipe).operands().nth(INLINE_LIMIT).is_some();
            if !self.shared.recipes.contains_key(&recipe) && is_long() {
                let number = self.number(self.shared.recipes.len(), recipe.index());
                put!(writer, "  ^r{number} = recipe ");
                self.recipe(writer, recipe);
                put!(writer, "\n");
                self.shared.recipes.insert(recipe, number);
            }
        }
        if length > INLINE_LIMIT {
            let number = self.number(self.shared.states.len(), state.index());
            put!(writer, "  ^s{number} = state ");
            self.state(writer, state, entries);
            put!(writer, "\n");
            self.shared.states.insert(state, number);
            self.shared.last_state = Some(state);
        }
    }

    fn define_frames(&mut self, writer: &mut Writer<'_>, state: State) {
        let innermost = self.function.state(state).frame();
        let data = self.function.frame(innermost);
        let is_short = data.values().len() + data.live().ranges().count() <= INLINE_LIMIT;
        let unnamed =
            self.function.frames(state).take_while(|frame| !self.shared.frames.contains_key(frame));
        let unnamed: Vec<Frame> = unnamed.skip(usize::from(is_short)).collect();
        for &frame in unnamed.iter().rev() {
            let number = self.number(self.shared.frames.len(), frame.index());
            put!(writer, "  ^f{number} = frame ");
            self.frame(writer, frame);
            put!(writer, "\n");
            self.shared.frames.insert(frame, number);
        }
    }

    /// Writes an instruction's state, after [`define_shared`](Self::define_shared).
    pub(super) fn state_use(&mut self, writer: &mut Writer<'_>, state: State) {
        put!(writer, " ");
        match self.shared.states.get(&state) {
            Some(number) => put!(writer, "^s{number}"),
            None => self.state(writer, state, self.entries(state, None)),
        }
    }

    fn state(&mut self, writer: &mut Writer<'_>, state: State, entries: Entries) {
        self.frame(writer, self.function.state(state).frame());
        if let Some(base) = entries.base {
            put!(writer, " from ^s{}", self.shared.states[&base]);
        }
        if !entries.pending.is_empty() {
            writer.list([" pending [", ", ", "]"], entries.pending, |writer, (slot, operand)| {
                put!(writer, "{slot} = ");
                writer.put_if(operand.is_none(), "none");
                operand.into_iter().for_each(|operand| self.operand(writer, operand));
            });
        }
        if !entries.bindings.is_empty() {
            writer.list([" where [", ", ", "]"], entries.bindings, |writer, (name, recipe)| {
                self.operand(writer, Operand::Virtual(name));
                put!(writer, " = ");
                writer.put_if(recipe.is_none(), "none");
                recipe.into_iter().for_each(|recipe| self.recipe(writer, recipe));
            });
        }
    }

    fn frame(&mut self, writer: &mut Writer<'_>, frame: Frame) {
        if let Some(number) = self.shared.frames.get(&frame) {
            return put!(writer, "^f{number}");
        }
        let data = self.function.frame(frame);
        let word = if data.resume() == Resume::Before { "before" } else { "after" };
        put!(writer, "{word} {}", data.token());
        self.operands(writer, ["(", ", ", ")"], data.values());
        writer.slot_set(" live", data.live());
        if data.base().index() > 0 {
            put!(writer, " base {}", data.base());
        }
        if let Resume::After { results, handler } = data.resume() {
            results.into_iter().for_each(|slot| put!(writer, " results {slot}"));
            handler.into_iter().for_each(|token| put!(writer, " handler {token}"));
        }
        if let Some(parent) = data.parent() {
            put!(writer, " in ^f{}", self.shared.frames[&parent]);
        }
    }

    fn recipe(&mut self, writer: &mut Writer<'_>, recipe: Recipe) {
        if let Some(number) = self.shared.recipes.get(&recipe) {
            return put!(writer, "^r{number}");
        }
        self.recipe_in_full(writer, recipe);
    }

    /// What an exit through this state stores and builds, an entry a line, up to `most` of them.
    pub(super) fn rebuilt(&mut self, writer: &mut Writer<'_>, state: State, most: usize) {
        let data = self.function.state(state);
        for &(name, recipe) in data.bindings().iter().take(most) {
            self.operands(writer, ["", "", " = "], &[Operand::Virtual(name)]);
            self.recipe_in_full(writer, recipe);
            put!(writer, "\n");
        }
        for &(slot, operand) in
            data.pending().iter().take(most.saturating_sub(data.bindings().len()))
        {
            put!(writer, "put_stack {slot}");
            self.operands(writer, [" ", "", "\n"], &[operand]);
        }
        let count = data.bindings().len() + data.pending().len();
        if count > most {
            put!(writer, "and {} more\n", count - most);
        }
    }

    fn recipe_in_full(&mut self, writer: &mut Writer<'_>, recipe: Recipe) {
        let module = writer.module;
        match self.function.recipe(recipe) {
            RecipeData::Object { layout, fields, elements, frozen } => {
                put!(writer, "new ");
                writer.layout(layout);
                if !fields.is_empty() {
                    writer.list([" { ", ", ", " }"], fields, |writer, &(field, operand)| {
                        match module.find_field(layout, module.field(field).name()) == Some(field) {
                            true => writer.bare_field(field),
                            false => writer.field(field),
                        }
                        put!(writer, " = ");
                        self.operand(writer, operand);
                    });
                }
                self.operands(writer, [" [", ", ", "]"], elements);
                writer.put_if(frozen, " frozen");
            }
            RecipeData::Box(tag, payload) => {
                put!(writer, "box ");
                writer.tag(tag);
                self.operands(writer, [" ", "", ""], &[payload]);
            }
            RecipeData::Choice(selector, options) => {
                self.operands(writer, ["choice ", "", ""], &[selector.into()]);
                self.operands(writer, [" [", ", ", "]"], options);
            }
            RecipeData::Same(operand) => self.operands(writer, ["same ", "", ""], &[operand]),
        }
    }

    /// Writes a list, unless it is empty.
    fn operands(&mut self, writer: &mut Writer<'_>, punctuation: [&str; 3], operands: &[Operand]) {
        if !operands.is_empty() {
            writer.list(punctuation, operands, |writer, &operand| self.operand(writer, operand));
        }
    }

    fn operand(&mut self, writer: &mut Writer<'_>, operand: Operand) {
        match operand {
            Operand::Value(value) | Operand::Pinned(value) => {
                writer.put_if(matches!(operand, Operand::Pinned(_)), "pinned ");
                self.value(writer, value);
            }
            Operand::Virtual(name) => {
                let next = self.number(self.shared.virtuals.len(), name.index());
                put!(writer, "${}", self.shared.virtuals.entry(name).or_insert(next));
            }
        }
    }
}
