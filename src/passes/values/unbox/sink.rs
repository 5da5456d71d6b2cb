//! Removes each box that its own block does not need: frame states get a recipe, and colder blocks
//! a box of their own.

use crate::analysis::FirstUses;
use crate::ir::{
    Block, Edge, Editor, Inst, NewInst, Op, Operand, Position, Recipe, RecipeData, Slot, State,
    StateData, Topic, Value, Virtual,
};
use crate::passes::{Context, Outcome, Remark};
use crate::tables::{ABSENT, Frugal, refill};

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
    /// The last state that was seen to hold it.
    held_by: Option<State>,
}

#[derive(Debug, Default)]
pub(super) struct Boxes {
    /// By value: its place in `candidates`.
    candidate_of: Vec<u32>,
    candidates: Vec<Candidate>,
    /// The uses outside a box's own block, block by block and in order.
    uses: Vec<(u32, Block, Use)>,
    holders: Vec<(Inst, State)>,
    first_uses: FirstUses,
    rebound: Vec<Option<State>>,
    /// The candidates that one state holds.
    held: Vec<u32>,
    bindings: Vec<(Virtual, Recipe)>,
    pending: Vec<(Slot, Operand)>,
}

impl Boxes {
    pub(super) fn sink(&mut self, editor: &mut Editor<'_>, context: &mut Context) {
        if !self.find_boxes(editor) || !context.work(editor.inst_count()) {
            return;
        }
        self.find_uses(editor);
        if !self.choose(editor, context) {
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
        for inst in editor.insts_about(Topic::Box) {
            self.candidates.add(Candidate {
                inst,
                stays: false,
                cost: 0.0,
                last: None,
                binding: None,
                held_by: None,
            });
        }
        if self.candidates.is_empty() {
            return false;
        }
        refill(&mut self.candidate_of, editor.value_bound(), ABSENT);
        for (place, candidate) in self.candidates.iter().enumerate() {
            editor
                .results(candidate.inst)
                .for_each(|value| self.candidate_of[value.index()] = place as u32);
        }
        true
    }

    fn find_uses(&mut self, editor: &Editor<'_>) {
        self.uses.clear();
        self.holders.clear();
        self.first_uses.clear(editor);
        for block in editor.blocks() {
            for inst in editor.insts(block) {
                for (position, &arg) in editor.args(inst).iter().enumerate() {
                    self.note_use(editor, arg, block, Use::Arg(inst, position as u32));
                }
                if let Some(state) = editor.state_of(inst) {
                    self.holders.add((inst, state));
                    self.keep_pinned(editor, state);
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
        let place = self.candidate_of[value.index()];
        let Some(candidate) = self.candidates.get_mut(place as usize) else { return };
        let is_conditional = matches!(found, Use::Edge(..)) && editor.edges(block).len() > 1;
        if editor.block_of(candidate.inst) == Some(block) && !is_conditional {
            candidate.stays = true;
        } else {
            self.uses.add((place, block, found));
        }
    }

    fn keep_pinned(&mut self, editor: &Editor<'_>, state: State) {
        let Self { candidate_of, candidates, first_uses, .. } = self;
        first_uses.for_each_frame_operand(editor, state, |operand| {
            if let Operand::Pinned(value) = operand
                && let Some(candidate) = candidates.get_mut(candidate_of[value.index()] as usize)
            {
                candidate.stays = true;
            }
        });
    }

    /// Keeps the boxes whose copies would run as often as they do. Says whether any other is left.
    fn choose(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        self.uses.retain(|found| !self.candidates[found.0 as usize].stays);
        if !self.uses.is_empty() {
            let frequencies = context.frequencies(editor);
            for &(place, block, found) in &self.uses {
                let candidate = &mut self.candidates[place as usize];
                candidate.cost += match found {
                    Use::Edge(edge, _) => frequencies.edge(edge),
                    Use::Arg(..) if candidate.last == Some((block, None)) => 0.0,
                    Use::Arg(..) => frequencies.block(block),
                };
                candidate.last = Some((block, None));
                let home =
                    editor.block_of(candidate.inst).map_or(0.0, |home| frequencies.block(home));
                candidate.stays |= candidate.cost >= home;
            }
        }
        for candidate in self.candidates.iter_mut().filter(|candidate| !candidate.stays) {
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
            let candidate = &mut self.candidates[place as usize];
            if candidate.stays {
                continue;
            }
            let original = candidate.inst;
            let mut copy = candidate.last.filter(|last| last.0 == block).and_then(|last| last.1);
            let copy_at = |editor: &mut Editor<'_>, position| {
                let args = [editor.args(original)[0]];
                let new =
                    NewInst::new(editor.op(original), &args).with_origin(editor.origin(original));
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
        refill(&mut self.rebound, editor.state_bound(), None);
        for index in 0..self.holders.len() {
            let (inst, state) = self.holders[index];
            let rebound =
                self.rebound[state.index()].unwrap_or_else(|| self.rebind(editor, context, state));
            self.rebound[state.index()] = Some(rebound);
            if rebound != state {
                editor.set_state(inst, rebound);
            }
        }
        editor.virtualize(|value| {
            let candidate = self.candidates.get(*self.candidate_of.get(value.index())? as usize)?;
            candidate.binding.map(|binding| binding.0)
        });
    }

    /// The same state, with a recipe for each box in it that goes.
    fn rebind(&mut self, editor: &mut Editor<'_>, context: &mut Context, state: State) -> State {
        let mut operands = 0;
        self.held.clear();
        editor.for_each_operand(state, |operand| {
            operands += 1;
            let place = operand.value().and_then(|value| self.candidate_of.get(value.index()));
            if let Some(&place) = place
                && let Some(candidate) = self.candidates.get_mut(place as usize)
                && !candidate.stays
                && candidate.held_by.replace(state) != Some(state)
            {
                self.held.push(place);
            }
        });
        _ = context.work(operands / 8);
        if self.held.is_empty() {
            return state;
        }
        let data = editor.state(state);
        let frame = data.frame();
        data.pending().clone_into(&mut self.pending);
        data.bindings().clone_into(&mut self.bindings);
        for &place in &self.held {
            let candidate = &mut self.candidates[place as usize];
            let Op::Box(tag) = editor.op(candidate.inst) else { continue };
            let recipe = RecipeData::Box(tag, editor.args(candidate.inst)[0].into());
            self.bindings.push(
                *candidate
                    .binding
                    .get_or_insert_with(|| (editor.add_virtual(), editor.add_recipe(recipe))),
            );
        }
        editor.add_state(
            StateData::new(frame).with_pending(&self.pending).with_bindings(&self.bindings),
        )
    }
}
