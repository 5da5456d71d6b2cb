//! Visits the blocks in a preorder of the dominator tree, and skips those that folding has cut off.

mod insts;
mod merges;

use super::facts::Mark;
use super::state::{Merges, Numbering};
use crate::analysis::{Cfg, Dominators};
use crate::ir::{BinaryOp, Block, Cond, Edge, Editor, Inst, Op, Value};
use crate::passes::Context;
use crate::passes::values::fold::Folder;
use crate::tables::Frugal;

/// A model of memory that follows the walk. Without one, reads of mutable memory all stay.
#[allow(unused_variables)]
pub(in crate::passes) trait Heap {
    /// Whether it adds block parameters, and so needs the refined values at the ends of earlier blocks.
    const ADDS_PARAMS: bool = false;

    /// The walk has come to a block, by these edges and perhaps by retreating ones.
    fn enter(&mut self, editor: &Editor<'_>, block: Block, ways_in: &[Edge]) {}

    /// Sees an instruction that did not fold, and says whether it removed it.
    fn visit(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        numbering: &mut Numbering,
        inst: Inst,
    ) -> bool {
        false
    }

    fn leave(&mut self, block: Block) {}

    /// The walk has seen every block.
    fn finish(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        numbering: &mut Numbering,
    ) {
    }
}

impl Heap for () {}

#[derive(Default)]
struct Scratch {
    numbering: Numbering,
    folder: Folder,
    open: Vec<(Block, Mark)>,
    ways_in: Vec<Edge>,
    replaced_params: Vec<Value>,
}

/// Numbers the function, and says whether its blocks and parameters should be tidied afterwards.
pub(in crate::passes) fn walk(
    editor: &mut Editor<'_>,
    context: &mut Context,
    heap: &mut impl Heap,
) -> bool {
    let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
    let shape_before = editor.cfg_version();
    let has_spare_params = context.with_scratch(|scratch: &mut Scratch, context| {
        let Scratch { numbering, folder, open, ways_in, replaced_params } = scratch;
        numbering.clear(editor);
        folder.clear(editor);
        open.clear();
        replaced_params.clear();
        let (cfg, dominators) = (&*cfg, &*dominators);
        let mut walk = Walk {
            editor,
            context,
            heap,
            cfg,
            dominators,
            numbering,
            folder,
            open,
            replaced_params,
            has_spare_params: false,
            guards: 0,
            merge: None,
        };
        if dominators.preorder().iter().all(|&block| walk.block(block, ways_in)) {
            walk.numbering.facts.forget_all();
            walk.heap.finish(walk.editor, walk.context, walk.numbering);
        }
        let has_spare_params = walk.has_spare_params;
        if !replaced_params.is_empty() {
            replaced_params.sort_unstable();
            editor.remove_params(|param| replaced_params.binary_search(&param).is_ok());
        }
        has_spare_params
    });
    has_spare_params || editor.cfg_version() != shape_before
}

struct Walk<'a, 'f, H> {
    editor: &'a mut Editor<'f>,
    context: &'a mut Context,
    heap: &'a mut H,
    cfg: &'a Cfg,
    dominators: &'a Dominators<Block>,
    numbering: &'a mut Numbering,
    folder: &'a mut Folder,
    /// The blocks that dominate the current one, each with what was known before it.
    open: &'a mut Vec<(Block, Mark)>,
    replaced_params: &'a mut Vec<Value>,
    /// Whether a loop passes a parameter back to itself.
    has_spare_params: bool,
    /// How many guards and checks it has kept.
    guards: u32,
    /// The current block's [nearest](Merges::nearest) merge.
    merge: Option<Block>,
}

impl<H: Heap> Walk<'_, '_, H> {
    /// Visits a block if it can still be reached, and says whether the budget lasts.
    fn block(&mut self, block: Block, ways_in: &mut Vec<Edge>) -> bool {
        let arguments = self.cfg.incoming(block).len() * self.editor.params(block).len();
        if !self.context.work(arguments) {
            return false;
        }
        if !self.enter(block, ways_in) {
            return true;
        }
        self.numbering.reach_block(block);
        self.heap.enter(self.editor, block, ways_in);
        let mut next = self.editor.first_inst(block);
        while let Some(inst) = next {
            if !self.context.work(1) {
                return false;
            }
            self.numbering.reach(inst);
            next = self.inst(inst).next(self.editor, inst);
        }
        for position in 0..self.editor.edges(block).len() {
            self.pass_edge(block, self.editor.edges(block)[position]);
        }
        self.numbering.merges[block].guards_before = self.guards;
        self.heap.leave(block);
        true
    }

    /// Opens a block's scope inside that of its dominator, counting only the edges that may be taken,
    /// which it lists in `ways_in`. Says whether the block can be reached.
    fn enter(&mut self, block: Block, ways_in: &mut Vec<Edge>) -> bool {
        let opened = |block| self.numbering.table.opened(block);
        let (mut earliest, mut is_header, mut has_side_entry) = (None, false, false);
        ways_in.clear();
        for &edge in self.cfg.incoming(block) {
            let mut source = self.editor.source(edge);
            if self.numbering.is_live(edge) {
                ways_in.push(edge);
            } else if !self.dominators.order().is_retreating(source, block) {
                continue;
            } else if self.dominators.dominates(block, source) {
                is_header = true;
                continue;
            } else {
                (is_header, has_side_entry) = (true, true);
                source = self.dominators.immediate_dominator(block).unwrap_or(source);
            }
            earliest = earliest.into_iter().chain(opened(source)).min();
        }
        if earliest.is_none() && block != self.editor.entry() {
            return false;
        }
        let Numbering { table, facts, merges, .. } = self.numbering;
        while let Some((left, mark)) = self.open.pop_if(|(top, _)| table.opened(*top) > earliest) {
            table.close(left);
            facts.forget_since(mark);
        }
        let parent = self.open.last().map_or_else(Merges::default, |&(parent, _)| merges[parent]);
        // A guard from before the paths diverged dominates the merge, so it is found without a
        // search. It counts here only if the block has parameters, which may take the values that
        // it tested.
        let guards_before =
            if self.editor.params(block).is_empty() { parent.guards_before } else { 0 };
        let is_merge = ways_in.len() > 1 && !is_header && guards_before < self.guards;
        self.merge = if is_merge { Some(block) } else { parent.nearest };
        merges[block] = Merges { nearest: self.merge, outer: parent.nearest, guards_before: 0 };
        // What the entry learns holds everywhere, so no way into a merge has to show it.
        facts.history.enter(Some(block).filter(|_| !self.open.is_empty()));
        table.open(block);
        self.open.add((block, facts.mark()));
        if has_side_entry || ways_in.is_empty() {
            return true;
        }
        if let [only] = ways_in[..] {
            self.learn_edge(only);
        }
        for position in 0..self.editor.params(block).len() {
            self.param(block, position, ways_in, is_header);
        }
        true
    }

    fn learn_edge(&mut self, edge: Edge) {
        let (editor, facts) = (&mut *self.editor, &mut self.numbering.facts);
        let source = editor.source(edge);
        let (Some(last), edges) = (editor.last_inst(source), editor.edges(source)) else { return };
        let is_first = edges[0] == edge;
        match (editor.op(last), editor.args(last)) {
            (Op::Branch, &[condition]) => facts.learn_condition(editor, condition, is_first),
            (Op::CheckBounds, &[index, length]) => {
                facts.learn_order(editor, Cond::ULt, [index, length], is_first);
            }
            _ => {}
        }
    }

    /// Replaces a parameter that gets one value on every edge, or else narrows its type.
    fn param(&mut self, block: Block, position: usize, ways_in: &[Edge], is_header: bool) {
        let (editor, numbering) = (&mut *self.editor, &mut *self.numbering);
        let (module, param) = (editor.module(), editor.params(block)[position]);
        let Numbering { facts, edge_starts, best_args, .. } = numbering;
        let best =
            |edge: Edge| best_args[edge_starts[edge].expect("it is live") as usize + position];
        let root = |edge: Edge| facts.root(editor.edge_args(edge)[position]);
        let shared = Some(root(ways_in[0]))
            .filter(|&first| !is_header && ways_in.iter().all(|&edge| root(edge) == first));
        let types = ways_in.iter().map(|&edge| editor.type_of(best(edge)));
        let arriving = types.reduce(|left, right| module.join(left, right));
        let narrowed = module.meet(editor.type_of(param), arriving.expect("there is a way in"));

        let same = shared.map(|root| match ways_in {
            &[only] => best(only),
            _ => facts.best(editor, root),
        });
        if let Some(same) = same
            && module.is_subtype(editor.type_of(same), narrowed)
            && self.context.decide()
        {
            editor.replace(param, same);
            self.replaced_params.push(param);
            return;
        }
        let is_narrower = !module.is_subtype(editor.type_of(param), narrowed);
        for &edge in ways_in {
            let (arg, best) = (editor.edge_args(edge)[position], best(edge));
            if arg != best
                && (is_narrower || editor.as_const(best).is_some())
                && self.context.decide()
            {
                editor.set_edge_arg(edge, position, best);
            }
        }
        if is_header {
            return self.learn_counter(block, position, ways_in);
        }
        if is_narrower && self.context.decide() {
            editor.set_type(param, narrowed);
        }
        if let Some(root) = shared {
            facts.learn_refinement(editor, root, param);
        }
    }

    /// A counter that only goes up, and cannot wrap, is never below its start.
    fn learn_counter(&mut self, header: Block, position: usize, ways_in: &[Edge]) {
        let (editor, facts) = (&*self.editor, &mut self.numbering.facts);
        let counter = editor.params(header)[position];
        let (&[entry], true) = (ways_in, editor.repr(counter).is_int()) else { return };
        let made_by =
            |value| editor.defining_inst(value).map(|inst| (editor.op(inst), editor.args(inst)));
        let is_below_limit_in = |block| {
            let last = editor.last_inst(header).filter(|&last| editor.op(last) == Op::Branch);
            let test = last.and_then(|last| made_by(editor.args(last)[0]));
            matches!(test, Some((Op::Compare(Cond::Lt), &[tested, _])) if tested == counter) && {
                let body = editor.target(editor.edges(header)[0]);
                self.cfg.incoming(body).len() == 1 && self.dominators.dominates(body, block)
            }
        };
        let counts_up = |edge: Edge| {
            let Some((op, &[from, step])) = made_by(editor.edge_args(edge)[position]) else {
                return false;
            };
            let step = editor.as_int(step).filter(|_| from == counter);
            match (op, step) {
                (Op::Checked(BinaryOp::Add), Some(0..)) => true,
                (Op::Binary(BinaryOp::Add), Some(1)) => is_below_limit_in(editor.source(edge)),
                _ => false,
            }
        };
        if self.cfg.incoming(header).iter().all(|&edge| edge == entry || counts_up(edge)) {
            let mut range = facts.range(editor, editor.edge_args(entry)[position]);
            range.high = i64::MAX;
            facts.learn_range(editor, counter, range);
        }
    }

    /// Notes what is known of an edge's arguments. The target of a back edge has been visited, so
    /// there the arguments are improved at once.
    fn pass_edge(&mut self, source: Block, edge: Edge) {
        let target = self.editor.target(edge);
        let is_back = self.dominators.order().is_retreating(source, target);
        self.numbering.edge_starts[edge] = Some(self.numbering.best_args.len() as u32);
        for position in 0..self.editor.edge_args(edge).len() {
            let written = self.editor.edge_args(edge)[position];
            let mut arg = self.editor.resolve(written);
            let mut best = self.numbering.facts.best(self.editor, arg);
            if is_back {
                let param = self.editor.params(target)[position];
                if self.numbering.facts.root(arg) == param {
                    self.has_spare_params |= written != param;
                    best = param;
                }
                if best != arg && self.context.decide() {
                    arg = best;
                }
            }
            if arg != written {
                self.editor.set_edge_arg(edge, position, arg);
            }
            self.numbering.best_args.add(best);
        }
    }
}
