//! Copies regions of blocks within a function, and then mends the uses that lie outside them.

use crate::analysis::{Reaching, SsaRepair, Variable};
use crate::ir::{Block, Copier, CopyTables, Editor, Frame, Inst, Operand, Value};
use crate::passes::Context;
use crate::tables::{ABSENT, Frugal, refill};

/// Regions do not overlap, and each is entered only at its first block.
#[derive(Debug, Default)]
pub(in crate::passes) struct Regions {
    tables: CopyTables,
    /// By block: the first block of its region.
    head_of: Vec<Option<Block>>,
    /// By value of a region: its place in `originals`.
    original_of: Vec<u32>,
    originals: Vec<Original>,
    /// A copy, and the place of the next copy of the same value.
    copies: Vec<(Value, u32)>,
    uses: Vec<(Inst, Value, Reaching)>,
    /// By block: its parameters before the repair, whose own arguments need no mending.
    arg_counts: Vec<u32>,
    /// By frame: whether it, or one that it is inlined into, holds a value of a region.
    holds_original: Vec<bool>,
    /// The values of regions that one instruction uses.
    found: Vec<Value>,
}

#[derive(Clone, Copy, Debug)]
struct Original {
    head: Block,
    first_copy: u32,
    /// Made at the first use outside the region.
    variable: Option<Variable>,
    /// The last such use, and what it reads.
    last_use: Option<(Block, Inst, Reaching)>,
}

impl Regions {
    pub(in crate::passes) fn clear(&mut self, editor: &Editor<'_>) {
        refill(&mut self.head_of, editor.block_bound(), None);
        refill(&mut self.original_of, editor.value_bound(), ABSENT);
        self.originals.clear();
        self.copies.clear();
    }

    /// Copies a region, given in reverse postorder. Nothing enters the copy yet.
    pub(in crate::passes) fn copy(
        &mut self,
        editor: &mut Editor<'_>,
        blocks: &[Block],
        frequency_scale: f32,
    ) -> Copier<'_> {
        let mut copier =
            Copier::within(&mut self.tables).with_frequency_scale(Some(frequency_scale));
        copier.copy_blocks(editor, blocks);
        for &block in blocks {
            self.head_of[block.index()] = Some(blocks[0]);
            let copy = copier.block(block);
            let values = |block| {
                let results = editor.insts(block).flat_map(|inst| editor.results(inst));
                editor.params(block).iter().copied().chain(results)
            };
            for (value, copy) in values(block).zip(values(copy)) {
                let place = &mut self.original_of[value.index()];
                if *place == ABSENT {
                    *place = self.originals.len() as u32;
                    self.originals.add(Original {
                        head: blocks[0],
                        first_copy: ABSENT,
                        variable: None,
                        last_use: None,
                    });
                }
                let first = &mut self.originals[*place as usize].first_copy;
                self.copies.add((copy, std::mem::replace(first, self.copies.len() as u32)));
            }
        }
        copier
    }

    /// Gives each use outside a region whichever of the original and its copies has run. Every
    /// block must be reachable.
    pub(in crate::passes) fn mend_uses(&mut self, editor: &mut Editor<'_>, context: &mut Context) {
        _ = context.work(editor.inst_count());
        context.end_phase(editor);
        context.with_scratch(|ssa: &mut SsaRepair, context| {
            ssa.clear();
            self.find_uses(editor, ssa);
            _ = context.work(self.uses.len());
            if self.uses.is_empty() {
                return;
            }
            let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
            ssa.solve(editor, &cfg, &dominators);
            let block_of =
                |editor: &Editor<'_>, inst| editor.block_of(inst).expect("it was just found");
            let mut rest = &self.uses[..];
            while let Some(&(first, ..)) = rest.first() {
                let block = block_of(editor, first);
                let count =
                    rest.iter().take_while(|found| block_of(editor, found.0) == block).count();
                let (in_block, later) = rest.split_at(count);
                let copier = &mut Copier::within(&mut self.tables);
                for &(_, value, node) in in_block {
                    copier.map_value(value, ssa.value(editor, &cfg, node));
                }
                for of_inst in in_block.chunk_by(|left, right| left.0 == right.0) {
                    substitute(editor, copier, of_inst[0].0, &self.arg_counts);
                }
                rest = later;
            }
        });
    }

    /// A frame is newer than its parent, so one sweep will do.
    fn find_frames(&mut self, editor: &Editor<'_>) {
        let is_original = |value: Value| {
            self.original_of.get(value.index()).is_some_and(|&place| place != ABSENT)
        };
        self.holds_original.clear();
        for frame in (0..editor.frame_bound()).map(Frame::from_index) {
            let data = editor.frame(frame);
            let holds = data.parent().is_some_and(|parent| self.holds_original[parent.index()])
                || data.values().iter().filter_map(|operand| operand.value()).any(is_original);
            self.holds_original.push(holds);
        }
    }

    fn find_uses(&mut self, editor: &Editor<'_>, ssa: &mut SsaRepair) {
        self.uses.clear();
        self.arg_counts.clear();
        let count_of = |block| editor.params(block).len() as u32;
        self.arg_counts.extend((0..editor.block_bound()).map(Block::from_index).map(count_of));
        self.find_frames(editor);
        for block in editor.blocks() {
            let head = self.head_of.get(block.index()).copied().flatten();
            for inst in editor.insts(block) {
                self.found.clear();
                for_each_use(editor, inst, &self.holds_original, |value| {
                    if self.original_of.get(value.index()).is_some_and(|&place| place != ABSENT) {
                        self.found.push(value);
                    }
                });
                for &value in &self.found {
                    let original = &mut self.originals[self.original_of[value.index()] as usize];
                    if Some(original.head) == head {
                        continue;
                    }
                    let variable = *original.variable.get_or_insert_with(|| {
                        declare(editor, ssa, value, &self.copies, original.first_copy)
                    });
                    let node = match original.last_use {
                        Some((_, last, _)) if last == inst => continue,
                        Some((last, _, node)) if last == block => node,
                        _ => ssa.read_at_start(variable, block),
                    };
                    original.last_use = Some((block, inst, node));
                    self.uses.add((inst, value, node));
                }
            }
        }
    }
}

/// Visits what an instruction uses, but for the frames that hold nothing of interest, which many
/// instructions may share.
#[inline]
fn for_each_use(editor: &Editor<'_>, inst: Inst, is_wanted: &[bool], mut visit: impl FnMut(Value)) {
    editor.args(inst).iter().copied().for_each(&mut visit);
    if let (None, Some(block)) = (editor.next_inst(inst), editor.block_of(inst)) {
        let passed = editor.edges(block).iter().flat_map(|&edge| editor.edge_args(edge));
        passed.copied().for_each(&mut visit);
    }
    let Some(state) = editor.state_of(inst) else { return };
    let mut visit = |operand: Operand| operand.value().into_iter().for_each(&mut visit);
    for frame in editor.frames(state).take_while(|frame| is_wanted[frame.index()]) {
        editor.frame(frame).values().iter().copied().for_each(&mut visit);
    }
    let data = editor.state(state);
    data.pending().iter().for_each(|store| visit(store.1));
    data.bindings()
        .iter()
        .for_each(|binding| editor.recipe(binding.1).operands().for_each(&mut visit));
}

/// A variable that a value and each of its copies assign.
fn declare(
    editor: &Editor<'_>,
    ssa: &mut SsaRepair,
    value: Value,
    copies: &[(Value, u32)],
    first: u32,
) -> Variable {
    let variable = ssa.add_variable(editor.repr(value));
    let chain =
        std::iter::successors(Some((value, first)), |link| copies.get(link.1 as usize).copied());
    for (definition, _) in chain {
        ssa.define(
            variable,
            editor.defining_block(definition).expect("it was just copied"),
            definition,
        );
    }
    variable
}

fn substitute(editor: &mut Editor<'_>, copier: &mut Copier<'_>, inst: Inst, arg_counts: &[u32]) {
    for position in 0..editor.args(inst).len() {
        let value = copier.value(editor, editor.args(inst)[position]);
        editor.set_arg(inst, position, value);
    }
    if let Some(state) = editor.state_of(inst) {
        let state = copier.state(editor, state);
        editor.set_state(inst, state);
    }
    let (None, Some(block)) = (editor.next_inst(inst), editor.block_of(inst)) else { return };
    for index in 0..editor.edges(block).len() {
        let edge = editor.edges(block)[index];
        for position in 0..arg_counts[editor.target(edge).index()] as usize {
            let value = copier.value(editor, editor.edge_args(edge)[position]);
            editor.set_edge_arg(edge, position, value);
        }
    }
}
