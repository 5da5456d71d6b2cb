//! What peeling one loop would copy, and what that would save.

use std::ops::Range;

use crate::ir::{Block, Editor, EntitySet, HeapClass, Inst, Op, Value};
use crate::passes::loops::view::LoopView;
use crate::passes::values::stores_new_object;

/// What a guard and an allocation count for, where other instructions count for one.
const GUARD_COST: usize = 3;
const ALLOCATION_COST: usize = 24;
/// Past this many classes, a loop counts as writing everything.
const MAX_CLASSES: usize = 64;
const EVERYTHING: (HeapClass, bool) = (HeapClass::ALL, true);

pub(super) struct Plan {
    /// The [blocks](Planner::blocks) to copy.
    blocks: Range<usize>,
    /// For a loop that holds others: the block at whose last instruction the copy rejoins.
    pub(super) cut: Option<Block>,
    /// The instructions to copy.
    pub(super) size: usize,
    /// About how much less each later trip would do.
    pub(super) saving: usize,
}

#[derive(Default)]
pub(super) struct Planner {
    /// The blocks of all plans.
    blocks: Vec<Block>,
    /// The classes that the current loop writes, and whether with something other than a store.
    writes: Vec<(HeapClass, bool)>,
    invariant: EntitySet<Value>,
}

impl Planner {
    pub(super) fn clear(&mut self) {
        self.blocks.clear();
        self.invariant.clear();
    }

    /// The blocks that a plan copies, the header first.
    pub(super) fn blocks(&self, plan: &Plan) -> &[Block] {
        &self.blocks[plan.blocks.clone()]
    }

    /// The plan for a loop, and the steps that making it took.
    pub(super) fn plan(&mut self, editor: &Editor<'_>, view: LoopView<'_>) -> (Plan, usize) {
        let on_every_trip = view.on_every_trip();
        let first = self.blocks.len();
        let cut = self.choose_blocks(view, &on_every_trip);
        let steps = self.find_writes(editor, view);
        // A front end may pass all its variables round the loop, changed or not.
        for (position, &param) in editor.params(view.header()).iter().enumerate() {
            let mut args = view.edges(true).map(|(edge, _)| editor.edge_args(edge)[position]);
            self.invariant.extend(args.all(|arg| editor.unrefined(arg) == param).then_some(param));
        }
        let positions = 0..editor.params(view.header()).len();
        let mut saving = positions.map(|position| carried_cost(editor, view, position)).sum();
        // The stores of new objects are counted in halves of a trip, since two conditional stores
        // may cover every trip.
        let (mut halves, mut store) = (0, None);
        for index in first..self.blocks.len() {
            let block = self.blocks[index];
            let is_on_every_trip = on_every_trip(block);
            for inst in editor.insts(block) {
                if self.overwrites_with_new(editor, view, inst) {
                    halves += 1 + usize::from(is_on_every_trip);
                    store = Some(inst);
                } else if is_on_every_trip {
                    saving += self.repeated_cost(editor, view, inst);
                }
            }
        }
        // Once a first trip has made a store, `store_sink` can delay it through the later ones.
        let every_trip = self.blocks[first..].iter().filter(|&&block| on_every_trip(block));
        let mut insts = every_trip.flat_map(|&block| editor.insts(block));
        if store.is_some_and(|store| !insts.any(|inst| is_call_that_sees(editor, inst, store))) {
            saving += halves / 2 * ALLOCATION_COST;
        }
        let size = view.add_exits(editor, &mut self.blocks, first, cut);
        (Plan { blocks: first..self.blocks.len(), cut, size, saving }, steps)
    }

    /// Adds all the blocks of an innermost loop. Of any other loop it adds as many as every trip runs
    /// before an inner loop, and returns the last of those.
    fn choose_blocks(
        &mut self,
        view: LoopView<'_>,
        on_every_trip: impl Fn(Block) -> bool,
    ) -> Option<Block> {
        let all = view.loops.nodes(view.own);
        let is_own = |&&block: &&Block| view.loops.innermost(block) == Some(view.own);
        let before_inner = &all[..all.iter().take_while(is_own).count()];
        let end = before_inner.iter().rposition(|&block| on_every_trip(block)).unwrap_or(0);
        let cut = (before_inner.len() < all.len()).then_some(all[end]);
        self.blocks.extend_from_slice(if cut.is_some() { &all[..=end] } else { all });
        cut
    }

    /// Lists the classes that the loop writes, and returns the number of its instructions.
    fn find_writes(&mut self, editor: &Editor<'_>, view: LoopView<'_>) -> usize {
        self.writes.clear();
        let mut count = 0;
        for inst in view.loops.nodes(view.own).iter().flat_map(|&block| editor.insts(block)) {
            count += 1;
            for &class in editor.effects(inst, editor.module()).writes() {
                let write = (class, editor.op(inst).is_call());
                if self.writes.first() == Some(&EVERYTHING) {
                    break;
                } else if self.writes.len() == MAX_CLASSES {
                    self.writes.splice(.., [EVERYTHING]);
                } else if !self.writes.contains(&write) {
                    self.writes.push(write);
                }
            }
        }
        count
    }

    fn is_invariant(&self, editor: &Editor<'_>, view: LoopView<'_>, value: Value) -> bool {
        self.invariant.contains(value)
            || !editor.defining_block(value).is_some_and(|block| view.contains(block))
    }

    /// Whether an instruction stores a new object to an invariant place.
    #[inline]
    fn overwrites_with_new(&self, editor: &Editor<'_>, view: LoopView<'_>, inst: Inst) -> bool {
        let [address @ .., _] = editor.args(inst) else { return false };
        editor.op(inst).is_heap_store()
            && address.iter().all(|&arg| self.is_invariant(editor, view, editor.unrefined(arg)))
            && stores_new_object(editor, editor.module(), inst)
    }

    /// What later trips would save because an instruction repeats its work of the first.
    fn repeated_cost(&mut self, editor: &Editor<'_>, view: LoopView<'_>, inst: Inst) -> usize {
        let (module, op) = (editor.module(), editor.op(inst));
        let effects = editor.effects(inst, module);
        if !effects.is_repeatable()
            || effects.reads().len() > MAX_CLASSES
            || !editor.args(inst).iter().all(|&arg| self.is_invariant(editor, view, arg))
        {
            return 0;
        }
        // `scalar_replace` removes the reads of an object that this function makes, without peeling.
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
        self.invariant.extend(editor.results(inst).filter(|_| !is_stored));
        match op {
            _ if op.is_guard() => GUARD_COST,
            Op::Box(_) | Op::BoxPair(_) | Op::Unbox(_) | Op::UnboxSecond(_) | Op::Assume(_) => 0,
            _ => usize::from(!is_of_new),
        }
    }
}

/// What a parameter costs on each trip because less is known of its value on entry than on the back
/// edges: an allocation that cannot be removed, or a guard.
fn carried_cost(editor: &Editor<'_>, view: LoopView<'_>, position: usize) -> usize {
    let args =
        |from_inside| view.edges(from_inside).map(|(edge, _)| editor.edge_args(edge)[position]);
    let is_new = |mut value| loop {
        match editor.defining_inst(value).map(|inst| (editor.op(inst), inst)) {
            Some((Op::Box(_), inst)) => value = editor.args(inst)[0],
            made => return matches!(made, Some((Op::New(_), _))),
        }
    };
    if view.loops.is_innermost(view.own) && args(true).all(is_new) && !args(false).all(is_new) {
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

fn is_call_that_sees(editor: &Editor<'_>, inst: Inst, store: Inst) -> bool {
    let module = editor.module();
    let (effects, class) =
        (editor.effects(inst, module), editor.effects(store, module).writes()[0]);
    let touches =
        || [effects.reads(), effects.writes()].iter().any(|it| module.may_alias(class, it));
    editor.op(inst).is_call() && (effects.may_throw() || effects.may_collect() || touches())
}
