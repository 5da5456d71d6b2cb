//! Removes each box that its own block does not need: frame states get a recipe, and colder blocks
//! a box of their own.

use super::Words;
use crate::ir::{
    Block, Edge, Editor, Frame, HeldValues, Inst, NewInst, Op, Operand, Position, Recipe,
    RecipeData, SideTable, Slot, State, StateData, Store, Topic, Value, Virtual, entity,
};
use crate::passes::values::allowance::{Allowance, deferred_count, too_costly};
use crate::passes::{Context, Outcome, Remark};
use crate::tables::Frugal;

/// A box that at most this many states hold does not draw on the function's allowance.
const FREE_BINDINGS: usize = 16;

entity!(struct CandidateId "box");

#[derive(Clone, Copy, Debug)]
enum Use {
    Arg(Inst, u32),
    Edge(Edge, u32),
}

#[derive(Debug)]
struct Candidate {
    inst: Inst,
    stays: bool,
    /// How often its copies would run.
    cost: f32,
    /// The block of the last use, and the copy made there.
    last: Option<(Block, Option<Value>)>,
    binding: Option<(Virtual, Recipe)>,
    /// How many states would need its recipe, at most.
    holders: usize,
    /// The last state that was seen to hold it.
    held_by: Option<State>,
}

#[derive(Debug, Default)]
pub(super) struct Boxes {
    candidate_of: SideTable<Value, Option<CandidateId>>,
    candidates: Store<CandidateId, Candidate>,
    /// The uses outside a box's own block, block by block and in order.
    uses: Vec<(CandidateId, Block, Use)>,
    holders: Vec<(Inst, State)>,
    index: HeldValues,
    /// How many states have each frame and recipe.
    states_of_frame: SideTable<Frame, usize>,
    states_of_recipe: SideTable<Recipe, usize>,
    /// What each state that an instruction has is replaced with.
    rebound: SideTable<State, Option<State>>,
    /// The candidates that one state holds.
    held: Vec<CandidateId>,
    bindings: Vec<(Virtual, Recipe)>,
    pending: Vec<(Slot, Operand)>,
}

impl Boxes {
    pub(super) fn sink(&mut self, editor: &mut Editor<'_>, context: &mut Context) {
        if !self.find_boxes(editor) || !context.work(editor.inst_count()) {
            return;
        }
        self.find_uses(editor);
        self.count_holders(editor);
        if !context.work(self.uses.len() + self.holders.len()) || !self.choose(editor, context) {
            return;
        }
        self.copy_to_uses(editor);
        self.bind_recipes(editor, context);
        for candidate in self.candidates.iter().filter(|candidate| !candidate.stays) {
            editor.remove(candidate.inst);
        }
    }

    fn find_boxes(&mut self, editor: &Editor<'_>) -> bool {
        self.candidates.clear();
        self.candidate_of.clear();
        for inst in editor.insts_about(Topic::Box) {
            let candidate = self.candidates.add(Candidate {
                inst,
                stays: false,
                cost: 0.0,
                last: None,
                binding: None,
                holders: 0,
                held_by: None,
            });
            editor.results(inst).for_each(|value| self.candidate_of[value] = Some(candidate));
        }
        !self.candidates.is_empty()
    }

    fn find_uses(&mut self, editor: &Editor<'_>) {
        self.uses.clear();
        self.holders.clear();

        for block in editor.blocks() {
            for inst in editor.insts(block) {
                for (position, &arg) in editor.args(inst).iter().enumerate() {
                    self.note_use(editor, arg, block, Use::Arg(inst, position as u32));
                }
                if let Some(state) = editor.state_of(inst) {
                    self.holders.add((inst, state));
                }
            }
            for &edge in editor.edges(block) {
                for (position, &arg) in editor.edge_args(edge).iter().enumerate() {
                    self.note_use(editor, arg, block, Use::Edge(edge, position as u32));
                }
            }
        }
    }

    #[inline]
    fn note_use(&mut self, editor: &Editor<'_>, value: Value, block: Block, found: Use) {
        let Some(place) = self.candidate_of[value] else { return };
        let candidate = &mut self.candidates[place];
        let is_conditional = matches!(found, Use::Edge(..)) && editor.edges(block).len() > 1;
        if editor.block_of(candidate.inst) == Some(block) && !is_conditional {
            candidate.stays = true;
        } else {
            self.uses.add((place, block, found));
        }
    }

    /// Counts the states that hold each box through a frame or a recipe, in time linear in those
    /// tables however much they are shared. Keeps the boxes that a frame pins.
    fn count_holders(&mut self, editor: &Editor<'_>) {
        self.index.clear();
        self.index.update(editor, |value| self.candidate_of[value].is_some());
        self.states_of_frame.reset(editor.frame_bound());
        self.states_of_recipe.reset(editor.recipe_bound());
        self.rebound.reset(editor.state_bound());
        for &(_, state) in &self.holders {
            if self.rebound[state].replace(state).is_none() {
                let data = editor.state(state);
                self.states_of_frame[data.frame()] += 1;
                data.bindings().iter().for_each(|binding| self.states_of_recipe[binding.1] += 1);
            }
        }
        let id_of = |value| self.candidate_of[value].expect("only boxes are indexed");
        // A frame is newer than its parent.
        for frame in (0..editor.frame_bound()).rev().map(Frame::from_index) {
            let (data, states) = (editor.frame(frame), self.states_of_frame[frame]);
            if let Some(parent) = data.parent() {
                self.states_of_frame[parent] += states;
            }
            for &(position, value) in self.index.in_frame(frame).iter().filter(|_| states > 0) {
                let candidate = &mut self.candidates[id_of(value)];
                candidate.holders += states;
                candidate.stays |= matches!(data.values()[position as usize], Operand::Pinned(_));
            }
        }
        for recipe in (0..editor.recipe_bound()).map(Recipe::from_index) {
            for &(_, value) in self.index.in_recipe(recipe) {
                self.candidates[id_of(value)].holders += self.states_of_recipe[recipe];
            }
        }
    }

    /// Keeps the boxes whose copies would run as often as they do. Says whether any other is left.
    fn choose(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        self.uses.retain(|found| !self.candidates[found.0].stays);
        if !self.uses.is_empty() {
            let frequencies = context.frequencies(editor);
            for &(place, block, found) in &self.uses {
                let candidate = &mut self.candidates[place];
                candidate.cost += match found {
                    Use::Edge(edge, _) => frequencies.edge(edge),
                    Use::Arg(..) if candidate.last == Some((block, None)) => 0.0,
                    Use::Arg(..) => frequencies.block(block),
                };
                candidate.last = Some((block, None));
                let home = frequencies.inst(editor, candidate.inst);
                candidate.stays |= candidate.cost >= home;
            }
        }
        let mut allowance = Allowance::for_function(editor);
        for candidate in self.candidates.iter_mut().filter(|candidate| !candidate.stays) {
            if !allowance.take(candidate.holders.saturating_sub(FREE_BINDINGS)) {
                candidate.stays = true;
                context
                    .remark(|| too_costly(Some(candidate.inst), "leaving this box to the exits"));
                continue;
            }
            candidate.stays = !context.decide();
            if !candidate.stays {
                let message = "only exits and colder code need this box, so they make it";
                context.remark(|| Remark::new(Outcome::Done, "box_sunk", candidate.inst, message));
            }
        }
        self.candidates.iter().any(|candidate| !candidate.stays)
    }

    fn copy_to_uses(&mut self, editor: &mut Editor<'_>) {
        for &(place, block, found) in &self.uses {
            let candidate = &mut self.candidates[place];
            if candidate.stays {
                continue;
            }
            let original = candidate.inst;
            let mut copy = candidate.last.filter(|last| last.0 == block).and_then(|last| last.1);
            let copy_at = |editor: &mut Editor<'_>, position| {
                let args = Words::from_slice(editor.args(original));
                let new = NewInst::new(editor.op(original), &args).made_from(editor, original);
                editor.insert_value(position, new)
            };
            match found {
                Use::Arg(inst, position) => {
                    let value =
                        *copy.get_or_insert_with(|| copy_at(editor, Position::Before(inst)));
                    candidate.last = Some((block, copy));
                    editor.set_arg(inst, position as usize, value);
                }
                Use::Edge(edge, position) => {
                    let value = copy.unwrap_or_else(|| {
                        let position = editor.position_on(edge);
                        copy_at(editor, position)
                    });
                    editor.set_edge_arg(edge, position as usize, value);
                }
            }
        }
    }

    fn bind_recipes(&mut self, editor: &mut Editor<'_>, context: &mut Context) {
        // Only the boxes that go are looked for from here on.
        let sunk = |value| self.candidate_of[value].filter(|&id| !self.candidates[id].stays);
        self.index.clear();
        self.index.update(editor, |value| sunk(value).is_some());
        self.rebound.clear();
        for index in 0..self.holders.len() {
            let (inst, state) = self.holders[index];
            let rebound =
                self.rebound[state].unwrap_or_else(|| self.rebind(editor, context, state));
            self.rebound[state] = Some(rebound);
            if rebound != state {
                editor.set_state(inst, rebound);
            }
        }
        editor.virtualize(|value| Some(self.candidates[self.candidate_of[value]?].binding?.0));
    }

    /// The same state, with a recipe for each box in it that goes.
    fn rebind(&mut self, editor: &mut Editor<'_>, context: &mut Context, state: State) -> State {
        self.held.clear();
        let mut note = |value: Value| {
            if let Some(id) = self.candidate_of[value]
                && !self.candidates[id].stays
                && self.candidates[id].held_by.replace(state) != Some(state)
            {
                self.held.push(id);
            }
        };
        for frame in self.index.frames(editor, state) {
            self.index.in_frame(frame).iter().for_each(|entry| note(entry.1));
        }
        editor
            .state(state)
            .pending()
            .iter()
            .filter_map(|store| store.1.value())
            .for_each(&mut note);
        for &(_, recipe) in editor.state(state).bindings() {
            self.index.in_recipe(recipe).iter().for_each(|entry| note(entry.1));
        }
        // The allowance has bounded this phase, which cannot stop half way.
        _ = context.work((self.held.len() + deferred_count(editor, state)) / 8);
        if self.held.is_empty() {
            return state;
        }
        let data = editor.state(state);
        let frame = data.frame();
        data.pending().clone_into(&mut self.pending);
        data.bindings().clone_into(&mut self.bindings);
        for &place in &self.held {
            let candidate = &mut self.candidates[place];
            let args = editor.args(candidate.inst);
            let words = [args[0], args[args.len() - 1]].map(Operand::from);
            let recipe = match editor.op(candidate.inst) {
                Op::Box(tag) => RecipeData::Box(tag, words[0]),
                Op::BoxPair(tag) => RecipeData::BoxPair(tag, &words),
                _ => continue,
            };
            self.bindings.push(
                *candidate
                    .binding
                    .get_or_insert_with(|| (editor.add_virtual(), editor.add_recipe(recipe))),
            );
        }
        editor.add_checked_state(
            StateData::new(frame).with_pending(&self.pending).with_bindings(&self.bindings),
        )
    }
}
