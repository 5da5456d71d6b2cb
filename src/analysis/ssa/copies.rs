//! Repairs SSA form after code has been duplicated.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Reaching, SsaRepair, Variable};
use crate::analysis::{Cfg, Dominators};
use crate::ir::{Block, Editor, Frame, Inst, Operand, Recipe, RecipeData, State, StateData, Value};

impl SsaRepair {
    /// Makes each use of an original take whichever of it and its copies reaches there, in frame
    /// states too. `copies` are the original, a block other than its own, and what stands for it from
    /// the end of that block on. The uses in copied code must already be of the copies.
    ///
    /// It reads the whole function, so batch the copies. No replacement may be outstanding.
    pub(crate) fn repair_copies(
        &mut self,
        editor: &mut Editor<'_>,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        copies: impl IntoIterator<Item = (Value, Block, Value)>,
    ) {
        self.clear();
        let mut variables: Vec<Option<(Variable, Block)>> = vec![None; editor.value_bound()];
        for (original, block, copy) in copies {
            let Some(home) = editor.defining_block(original) else { continue };
            let (variable, _) = *variables[original.index()].get_or_insert_with(|| {
                let variable = self.add_variable(editor.repr(original));
                self.define(variable, home, original);
                (variable, home)
            });
            self.define(variable, block, copy);
        }

        let mut reads = FxHashMap::<(Value, Block), Reaching>::default();
        let mut users = Vec::new();
        for &block in dominators.preorder() {
            for inst in editor.insts(block) {
                editor.for_each_use(inst, |value| {
                    if let Some((variable, home)) = variables[value.index()]
                        && home != block
                    {
                        reads
                            .entry((value, block))
                            .or_insert_with(|| self.read_at_start(variable, block));
                        users.extend(
                            (users.last() != Some(&(inst, block))).then_some((inst, block)),
                        );
                    }
                });
            }
        }
        self.solve(editor, cfg, dominators);

        // The arguments of new parameters must not be taken for uses of an original.
        let passed: Vec<usize> = (0..editor.block_bound())
            .map(|index| editor.params(Block::from_index(index)).len())
            .collect();
        let mut changes = FxHashMap::<(Value, Block), Value>::default();
        for (key, node) in reads {
            changes.insert(key, self.value(editor, cfg, node));
        }
        for (inst, block) in users {
            let change = |value| changes.get(&(value, block)).copied().unwrap_or(value);
            change_arguments(editor, inst, block, &passed, change);
            if let Some(state) = editor.state_of(inst) {
                let state = change_state(editor, state, change);
                editor.set_state(inst, state);
            }
        }
    }
}

/// `passed` has, by block, how many of the arguments on the edges to it to change.
fn change_arguments(
    editor: &mut Editor<'_>,
    inst: Inst,
    block: Block,
    passed: &[usize],
    change: impl Fn(Value) -> Value,
) {
    for position in 0..editor.args(inst).len() {
        editor.set_arg(inst, position, change(editor.args(inst)[position]));
    }
    if editor.next_inst(inst).is_none() {
        for index in 0..editor.edges(block).len() {
            let edge = editor.edges(block)[index];
            for position in 0..passed[editor.target(edge).index()] {
                editor.set_edge_arg(edge, position, change(editor.edge_args(edge)[position]));
            }
        }
    }
}

/// A state with `change` applied to its values. It shares the frames and recipes that stay the same.
fn change_state(
    editor: &mut Editor<'_>,
    state: State,
    change: impl Fn(Value) -> Value + Copy,
) -> State {
    let frames: SmallVec<[Frame; 8]> = editor.frames(state).collect();
    let mut parent = None;
    for &frame in frames.iter().rev() {
        let data = editor.frame(frame);
        let values: SmallVec<[Operand; 16]> =
            data.values().iter().map(|operand| operand.map(change)).collect();
        let same = data.parent() == parent && data.values() == &values[..];
        parent = Some(if same { frame } else { editor.vary_frame(frame, parent, &values) });
    }
    let old = editor.state(state);
    let pending: SmallVec<[_; 16]> =
        old.pending().iter().map(|&(slot, operand)| (slot, operand.map(change))).collect();
    let mut bindings: SmallVec<[_; 8]> = old.bindings().into();
    for (_, recipe) in &mut bindings {
        *recipe = change_recipe(editor, *recipe, change);
    }
    let new =
        StateData::new(parent.unwrap_or(frames[0])).with_pending(&pending).with_bindings(&bindings);
    if new == editor.state(state) { state } else { editor.add_state(new) }
}

fn change_recipe(
    editor: &mut Editor<'_>,
    recipe: Recipe,
    change: impl Fn(Value) -> Value + Copy,
) -> Recipe {
    let old = editor.recipe(recipe);
    if old.operands().all(|operand| operand.map(change) == operand) {
        return recipe;
    }
    let list = |operands: &[Operand]| {
        operands.iter().map(|operand| operand.map(change)).collect::<SmallVec<[_; 8]>>()
    };
    match old {
        RecipeData::Object { layout, fields, elements, frozen } => {
            let fields: SmallVec<[_; 8]> =
                fields.iter().map(|&(field, operand)| (field, operand.map(change))).collect();
            let elements = list(elements);
            editor.add_recipe(RecipeData::Object {
                layout,
                fields: &fields,
                elements: &elements,
                frozen,
            })
        }
        RecipeData::Choice(selector, options) => {
            let options = list(options);
            editor.add_recipe(RecipeData::Choice(change(selector), &options))
        }
        RecipeData::Box(tag, payload) => {
            editor.add_recipe(RecipeData::Box(tag, payload.map(change)))
        }
        RecipeData::Same(operand) => editor.add_recipe(RecipeData::Same(operand.map(change))),
    }
}
