//! Writes frame states.
//!
//! What is short stands inline. A long frame, recipe, state or set of slots, and every parent frame, is
//! named above its first use. A long state takes what it can from the lists of those above it.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::BodyPrinter;
use crate::ir::{
    Block, EntitySet, Field, Frame, Function, Layout, Operand, Recipe, RecipeData, Resume,
    SideTable, Slot, SlotAccess, SlotSet, State, Virtual,
};
use crate::text::print::lists::{ListPlanner, Piece};
use crate::text::print::terms::{Writer, put};

/// The most operands, entries or ranges of slots of something that is written inline.
const INLINE_LIMIT: usize = 8;

/// Numbers long things by their contents. One that is met again at the same address is not read again.
struct Interner<'a, T> {
    by_address: FxHashMap<*const T, usize>,
    by_contents: FxHashMap<&'a T, usize>,
}

impl<T> Default for Interner<'_, T> {
    fn default() -> Self {
        Self { by_address: FxHashMap::default(), by_contents: FxHashMap::default() }
    }
}

impl<'a, T: Eq + Hash> Interner<'a, T> {
    /// The number of an item. If the item is new, `define` is called with that number.
    fn number(&mut self, item: &'a T, define: impl FnOnce(usize)) -> usize {
        *self.by_address.entry(item).or_insert_with(|| {
            let next = self.by_contents.len();
            *self.by_contents.entry(item).or_insert_with(|| {
                define(next);
                next
            })
        })
    }
}

/// The numbers given so far, each in the order of first appearance.
#[derive(Default)]
pub(super) struct SharedNames<'a> {
    frames: FxHashMap<Frame, usize>,
    recipes: FxHashMap<Recipe, usize>,
    states: FxHashMap<State, usize>,
    virtuals: FxHashMap<Virtual, usize>,
    live_sets: Interner<'a, SlotSet>,
    accesses: Interner<'a, SlotAccess>,
    /// The long states in the order of their printing, which is how the planners number their lists.
    long_states: Vec<State>,
    pending: ListPlanner,
    bindings: ListPlanner,
    /// The last list of owned references of which a value was written out.
    last_owned: &'a [Operand],
}

fn is_long(function: &Function, state: State) -> bool {
    let data = function.state(state);
    data.pending().len() + data.bindings().len() > INLINE_LIMIT
}

fn has_many_ranges<'a>(sets: impl IntoIterator<Item = &'a SlotSet>) -> bool {
    sets.into_iter().flat_map(SlotSet::ranges).nth(INLINE_LIMIT).is_some()
}

impl<'a> SharedNames<'a> {
    pub(super) fn new(function: &'a Function, order: &[Block]) -> Self {
        let insts = order.iter().flat_map(|&block| function.insts(block));
        let mut seen = EntitySet::new();
        let states = insts.filter_map(|inst| function.state_of(inst));
        let long_states: Vec<_> =
            states.filter(|&state| is_long(function, state) && seen.insert(state)).collect();
        let lists = long_states.iter().map(|&state| function.state(state));
        let (pending, bindings): (Vec<_>, Vec<_>) =
            lists.map(|data| (data.pending(), data.bindings())).unzip();
        // A short recipe is written out at each use, and read back as a new one each time.
        let (mut twins, mut by_contents) = (SideTable::<Recipe, _>::new(), FxHashMap::default());
        let bindings = ListPlanner::new(&bindings, |&(name, recipe)| {
            let first_twin = || *by_contents.entry(function.recipe(recipe)).or_insert(recipe);
            (name, *Option::get_or_insert_with(&mut twins[recipe], first_twin))
        });
        let pending = ListPlanner::new(&pending, |&store| store);
        Self { long_states, pending, bindings, ..Self::default() }
    }
}

impl<'a> BodyPrinter<'a> {
    /// Writes the lines that name what this state needs named.
    pub(super) fn define_shared(&mut self, writer: &mut Writer<'_>, state: State) {
        if self.shared.states.contains_key(&state) {
            return;
        }
        self.define_frames(writer, state);
        let (position, is_long) = (self.shared.states.len(), is_long(self.function, state));
        let [pending, bindings] = match is_long {
            true => [&mut self.shared.pending, &mut self.shared.bindings]
                .map(|planner| planner.plan(position, &mut writer.allowance)),
            false => self.whole_lists(state),
        };
        for piece in &bindings {
            if let Piece::Written(entries) = piece {
                let written = &self.function.state(state).bindings()[entries.clone()];
                written.iter().for_each(|binding| self.define_recipe(writer, binding.1));
            }
        }
        if is_long {
            let number = self.number(position, state.index());
            put!(writer, "  ^s{number} = state ");
            self.state(writer, state, [pending, bindings]);
            put!(writer, "\n");
            self.shared.states.insert(state, number);
        }
    }

    fn whole_lists(&self, state: State) -> [Vec<Piece>; 2] {
        let data = self.function.state(state);
        [data.pending().len(), data.bindings().len()]
            .map(|length| Vec::from_iter((length > 0).then_some(Piece::Written(0..length))))
    }

    fn define_recipe(&mut self, writer: &mut Writer<'_>, recipe: Recipe) {
        let is_long = || self.function.recipe(recipe).operands().nth(INLINE_LIMIT).is_some();
        if !self.shared.recipes.contains_key(&recipe) && is_long() {
            let number = self.number(self.shared.recipes.len(), recipe.index());
            put!(writer, "  ^r{number} = recipe ");
            self.recipe(writer, recipe);
            put!(writer, "\n");
            self.shared.recipes.insert(recipe, number);
        }
    }

    /// The number of an instruction's slot access if it is long, after the line that names it.
    pub(super) fn define_access(
        &mut self,
        writer: &mut Writer<'_>,
        access: &'a SlotAccess,
    ) -> Option<usize> {
        has_many_ranges([access.reads(), access.may_write(), access.writes()]).then(|| {
            self.shared.accesses.number(access, |number| {
                put!(writer, "  ^a{number} =");
                writer.slot_access(access);
                put!(writer, "\n");
            })
        })
    }

    /// The number of a frame's live slots if they are many. The first call writes the line that names them.
    fn define_live(&mut self, writer: &mut Writer<'_>, frame: Frame) -> Option<usize> {
        let live = self.function.frame(frame).live();
        has_many_ranges([live]).then(|| {
            self.shared.live_sets.number(live, |number| {
                put!(writer, "  ^l{number} =");
                writer.slot_set(" live", live);
                put!(writer, "\n");
            })
        })
    }

    fn define_frames(&mut self, writer: &mut Writer<'_>, state: State) {
        let innermost = self.function.state(state).frame();
        let data = self.function.frame(innermost);
        let ranges =
            self.define_live(writer, innermost).map_or_else(|| data.live().ranges().count(), |_| 1);
        let is_short = data.values().len() + ranges <= INLINE_LIMIT;
        let unnamed =
            self.function.frames(state).take_while(|frame| !self.shared.frames.contains_key(frame));
        let unnamed: Vec<Frame> = unnamed.skip(usize::from(is_short)).collect();
        for &frame in unnamed.iter().rev() {
            self.define_live(writer, frame);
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
            None => self.state(writer, state, self.whole_lists(state)),
        }
        self.owned(writer, self.function.owned_at(state));
    }

    /// A long list that shares its memory with the last one written takes its start from that.
    fn owned(&mut self, writer: &mut Writer<'_>, owned: &'a [Operand]) {
        let last = self.shared.last_owned;
        let common = if last.as_ptr() == owned.as_ptr() { last.len().min(owned.len()) } else { 0 };
        let taken = if common > INLINE_LIMIT { common } else { 0 };
        if taken > 0 {
            put!(writer, " owns [..{taken}");
            self.operands(writer, [", ", ", ", ""], &owned[taken..]);
            put!(writer, "]");
        } else {
            self.operands(writer, [" owns [", ", ", "]"], owned);
        }
        if taken < owned.len() {
            self.shared.last_owned = owned;
        }
    }

    fn state(
        &mut self,
        writer: &mut Writer<'_>,
        state: State,
        [pending, bindings]: [Vec<Piece>; 2],
    ) {
        let data = self.function.state(state);
        self.frame(writer, data.frame());
        self.pieces(writer, " pending [", pending, |this, writer, position| {
            let (slot, operand) = data.pending()[position];
            put!(writer, "{slot} = ");
            this.operand(writer, operand);
        });
        self.pieces(writer, " where [", bindings, |this, writer, position| {
            let (name, recipe) = data.bindings()[position];
            this.operand(writer, Operand::Virtual(name));
            put!(writer, " = ");
            this.recipe(writer, recipe);
        });
    }

    /// Writes a list, unless it is empty. `entry` writes the one at a position.
    fn pieces(
        &mut self,
        writer: &mut Writer<'_>,
        opening: &str,
        pieces: Vec<Piece>,
        entry: impl Fn(&mut Self, &mut Writer<'_>, usize),
    ) {
        if pieces.is_empty() {
            return;
        }
        writer.list([opening, ", ", "]"], pieces, |writer, piece| match piece {
            Piece::Written(entries) => {
                writer.list(["", ", ", ""], entries, |writer, at| entry(self, writer, at))
            }
            Piece::Taken(earlier, entries) => {
                let number = self.shared.states[&self.shared.long_states[earlier]];
                put!(writer, "^s{number}[{}..{}]", entries.start, entries.end);
            }
        });
    }

    fn frame(&mut self, writer: &mut Writer<'_>, frame: Frame) {
        if let Some(number) = self.shared.frames.get(&frame) {
            return put!(writer, "^f{number}");
        }
        let data = self.function.frame(frame);
        match data.resume() {
            Resume::Before => put!(writer, "before {}", data.token()),
            Resume::After { .. } => put!(writer, "after {}", data.token()),
            Resume::Handover => put!(writer, "handover"),
        }
        self.operands(writer, ["(", ", ", ")"], data.values());
        match self.define_live(writer, frame) {
            Some(number) => put!(writer, " live ^l{number}"),
            None => writer.slot_set(" live", data.live()),
        }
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

    /// Writes an object that an exit builds, with its whole recipe.
    pub(in crate::text::print) fn built(
        &mut self,
        writer: &mut Writer<'_>,
        (name, recipe): (Virtual, Recipe),
    ) {
        self.operands(writer, ["", "", " = "], &[Operand::Virtual(name)]);
        self.recipe_in_full(writer, recipe);
    }

    /// Writes a pending store as the instruction that it stands for.
    pub(in crate::text::print) fn stored(
        &mut self,
        writer: &mut Writer<'_>,
        (slot, operand): (Slot, Operand),
    ) {
        put!(writer, "put_stack {slot}");
        self.operands(writer, [" ", "", ""], &[operand]);
    }

    fn object(&mut self, writer: &mut Writer<'_>, layout: Layout, fields: &[(Field, Operand)]) {
        let module = writer.module;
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
    }

    fn recipe_in_full(&mut self, writer: &mut Writer<'_>, recipe: Recipe) {
        match self.function.recipe(recipe) {
            RecipeData::Object { layout, fields, elements, frozen } => {
                self.object(writer, layout, fields);
                self.operands(writer, [" [", ", ", "]"], elements);
                writer.put_if(frozen, " frozen");
            }
            RecipeData::SparseArray { layout, fields, elements, rest } => {
                self.object(writer, layout, fields);
                writer.list([" sparse [", ", ", "]"], elements, |writer, pair| {
                    self.operands(writer, ["", " = ", ""], pair)
                });
                self.operands(writer, [" else ", "", ""], rest.as_slice());
            }
            RecipeData::Box(tag, payload) => {
                put!(writer, "box ");
                writer.tag(tag);
                self.operands(writer, [" ", "", ""], &[payload]);
            }
            RecipeData::BoxPair(tag, words) => {
                put!(writer, "box_pair ");
                writer.tag(tag);
                self.operands(writer, [" (", ", ", ")"], words);
            }
            RecipeData::Choice(selector, options) => {
                self.operands(writer, ["choice ", "", ""], &[selector.into()]);
                self.operands(writer, [" [", ", ", "]"], options);
            }
            RecipeData::Locked(enter, object) => {
                put!(writer, "locked ");
                writer.host_op(enter);
                self.operands(writer, [" ", "", ""], &[object]);
            }
            RecipeData::Same(operand) => self.operands(writer, ["same ", "", ""], &[operand]),
            RecipeData::Handed(position, operand) => {
                put!(writer, "handed {position}");
                self.operands(writer, [" else ", "", ""], &[operand]);
            }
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
