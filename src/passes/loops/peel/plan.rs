//! What peeling one loop would copy, and what that would save.

use super::Shape;
use crate::dataflow::Graph;
use crate::ir::{Block, Editor, HeapClass, Inst, Op, Value};
use crate::tables::refill;

/// What a guard and an allocation count for, where other instructions count for one.
const GUARD_COST: usize = 3;
const ALLOCATION_COST: usize = 24;
/// Past this many classes, a loop counts as writing everything.
const MOST_CLASSES: usize = 64;

#[derive(Default)]
pub(super) struct Plan {
    /// The blocks to copy, the header first.
    pub(super) blocks: Vec<Block>,
    /// For a loop that holds others: the block at whose last instruction the copy rejoins.
    pub(super) cut: Option<Block>,
    pub(super) size: usize,
    /// About how much less each later trip would do.
    pub(super) saving: usize,
    /// The classes that the loop writes, and whether with something other than a store.
    writes: Vec<(HeapClass, bool)>,
    is_invariant: Vec<bool>,
}

impl Plan {
    pub(super) fn clear(&mut self, editor: &Editor<'_>) {
        refill(&mut self.is_invariant, editor.value_bound(), false);
    }

    /// Returns the steps that it took.
    pub(super) fn make(&mut self, editor: &Editor<'_>, shape: Shape<'_>) -> usize {
        let latches = shape.edges(true).map(|(_, source)| source);
        let meeting = latches
            .reduce(|left, right| shape.dominators.common_dominator(left, right).unwrap_or(left));
        let on_every_trip =
            |block| meeting.is_some_and(|last| shape.dominators.dominates(block, last));
        self.choose_blocks(shape, on_every_trip);
        let steps = self.find_writes(editor, shape);
        self.saving = (0..editor.params(shape.header()).len())
            .map(|position| carried_cost(editor, shape, position))
            .sum();
        for index in 0..self.blocks.len() {
            let block = self.blocks[index];
            if on_every_trip(block) {
                self.saving += editor
                    .insts(block)
                    .map(|inst| self.repeated_cost(editor, shape, inst))
                    .sum::<usize>();
            }
        }
        self.add_exits(editor, shape);
        steps
    }

    /// All of an innermost loop; of another, as much as every trip runs before any inner loop.
    fn choose_blocks(&mut self, shape: Shape<'_>, on_every_trip: impl Fn(Block) -> bool) {
        let all = shape.loops.nodes(shape.own);
        let is_own = |&&block: &&Block| shape.loops.innermost(block) == Some(shape.own);
        let before_inner = &all[..all.iter().take_while(is_own).count()];
        let end = before_inner.iter().rposition(|&block| on_every_trip(block)).unwrap_or(0);
        self.cut = (before_inner.len() < all.len()).then_some(all[end]);
        self.blocks.clear();
        self.blocks.extend_from_slice(if self.cut.is_some() { &all[..=end] } else { all });
    }

    /// Adds the blocks outside the loop that are copied with it, and measures the whole.
    fn add_exits(&mut self, editor: &Editor<'_>, shape: Shape<'_>) {
        let mut next = 0;
        self.size = 0;
        while let Some(&block) = self.blocks.get(next) {
            next += 1;
            self.size +=
                editor.insts(block).filter(|&inst| !matches!(editor.op(inst), Op::Rely(_))).count();
            let has_handler =
                editor.last_inst(block).is_some_and(|last| editor.handler(last).is_some());
            // The successors of an exception edge allow no second way in. An exit is cheaper to
            // copy than to give a parameter for every value in its state.
            let is_private_exit = |target| {
                shape.cfg.incoming(target).len() == 1
                    && editor.last_inst(target).is_some_and(|last| editor.op(last) == Op::Exit)
            };
            let outside = shape
                .cfg
                .successors(block)
                .filter(|&target| !shape.contains(target) && self.cut != Some(block));
            self.blocks.extend(outside.filter(|&target| has_handler || is_private_exit(target)));
        }
    }

    /// Returns the size of the loop.
    fn find_writes(&mut self, editor: &Editor<'_>, shape: Shape<'_>) -> usize {
        self.writes.clear();
        let insts = shape.loops.nodes(shape.own).iter().flat_map(|&block| editor.insts(block));
        let note = |inst| {
            for &class in editor.effects(inst, editor.module()).writes() {
                let is_full = self.writes.len() >= MOST_CLASSES;
                let write = if is_full {
                    (HeapClass::ALL, true)
                } else {
                    (class, editor.op(inst).is_call())
                };
                if !self.writes.contains(&write) {
                    self.writes.push(write);
                }
            }
        };
        insts.map(note).count()
    }

    fn repeated_cost(&mut self, editor: &Editor<'_>, shape: Shape<'_>, inst: Inst) -> usize {
        let (module, op) = (editor.module(), editor.op(inst));
        let effects = editor.effects(inst, module);
        let is_invariant = |&arg: &Value| {
            self.is_invariant[arg.index()]
                || !editor.defining_block(arg).is_some_and(|block| shape.contains(block))
        };
        if !effects.is_repeatable() || !editor.args(inst).iter().all(is_invariant) {
            return 0;
        }
        // Reads of an object made here are `scalar_replace`'s, which needs no first trip.
        let object = editor.args(inst).first().and_then(|&arg| editor.defining_inst(arg));
        let is_of_new = op.field().is_some()
            && object.is_some_and(|made| matches!(editor.op(made), Op::New(_)));
        // A load of what the loop itself stores is not invariant, but may be carried around it.
        let is_spoiled = |&(class, by_call): &(HeapClass, bool)| {
            (by_call || op.is_call()) && module.may_alias(class, effects.reads())
        };
        if self.writes.iter().any(is_spoiled) {
            return 0;
        }
        let is_stored = self.writes.iter().any(|write| module.may_alias(write.0, effects.reads()));
        editor.results(inst).for_each(|result| self.is_invariant[result.index()] = !is_stored);
        match op {
            _ if op.is_guard() => GUARD_COST,
            Op::Box(_) | Op::Unbox(_) | Op::Assume(_) => 0,
            _ => usize::from(!is_of_new),
        }
    }
}

/// What a parameter costs on each trip because it enters the loop in a worse form than it goes round.
fn carried_cost(editor: &Editor<'_>, shape: Shape<'_>, position: usize) -> usize {
    let args =
        |from_inside| shape.edges(from_inside).map(|(edge, _)| editor.edge_args(edge)[position]);
    let is_new = |mut value| loop {
        match editor.defining_inst(value).map(|inst| (editor.op(inst), inst)) {
            Some((Op::Box(_), inst)) => value = editor.args(inst)[0],
            made => return matches!(made, Some((Op::New(_), _))),
        }
    };
    if shape.loops.is_innermost(shape.own) && args(true).all(is_new) && !args(false).all(is_new) {
        return ALLOCATION_COST;
    }
    let module = editor.module();
    let joined = |from_inside| {
        args(from_inside)
            .map(|arg| editor.type_of(arg))
            .reduce(|left, right| module.join(left, right))
    };
    let narrows = joined(true).zip(joined(false)).is_some_and(|(round, entering)| {
        module.possible_tags(round).single().is_some() && !module.is_subtype(entering, round)
    });
    if narrows { GUARD_COST } else { 0 }
}
