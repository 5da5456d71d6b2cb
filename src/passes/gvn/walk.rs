//! The walk over the dominator tree that `gvn` and `load_forward` share.

use smallvec::SmallVec;

use super::facts::{Facts, Mark};
use super::{Key, Known, table::Table};
use crate::analysis::{Cfg, Dominators};
use crate::dataflow::{ABSENT, refill};
use crate::ir::{BinaryOp, Block, Cond, Const, Edge, Editor, Inst, NewInst, Op, Position, Value};
use crate::passes::fold::{Fate, Fold, Folder, apply, test_type};
use crate::passes::{Context, Outcome, Remark, simplify};

/// A model of memory that follows the walk. Without one, reads of mutable memory all stay.
#[allow(unused_variables)]
pub(in crate::passes) trait Heap {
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

/// What the walk knows.
#[derive(Debug, Default)]
pub(in crate::passes) struct Numbering {
    pub(in crate::passes) table: Table,
    pub(in crate::passes) facts: Facts,
    /// By edge: where its arguments start in `best_args`, or [`ABSENT`] unless it may be taken.
    edge_starts: Vec<u32>,
    /// The arguments of edges, each as the best that was known of it at the edge.
    best_args: Vec<Value>,
}

impl Numbering {
    /// Whether the walk has passed an edge, and found that it may be taken.
    #[inline]
    pub(in crate::passes) fn is_live(&self, edge: Edge) -> bool {
        self.edge_starts[edge.index()] != ABSENT
    }

    /// The computation that an instruction makes, as if it read no memory.
    #[inline]
    pub(in crate::passes) fn key(&self, editor: &Editor<'_>, inst: Inst) -> Option<Key> {
        let args = editor.args(inst).iter().map(|&arg| self.facts.root(arg));
        let mut key = Key::new(editor.op(inst), args)?;
        if key.args[0] > key.args[1] {
            match &mut key.op {
                Op::Binary(operator) | Op::Checked(operator) if operator.commutes() => {}
                Op::Compare(cond) => *cond = cond.swapped(),
                _ => return Some(key),
            }
            key.args.swap(0, 1);
        }
        Some(key)
    }

    /// Notes that an instruction that stays makes a computation.
    #[inline]
    pub(in crate::passes) fn record(&mut self, editor: &Editor<'_>, key: Key, inst: Inst) {
        // The results of one with an exception edge are not there on that edge.
        if let (Some(block), None) = (editor.block_of(inst), editor.handler(inst)) {
            let only = editor.result(inst).filter(|_| editor.results(inst).len() == 1);
            self.table.insert(key, block, only.map_or(Known::ResultsOf(inst), Known::Value));
        }
    }

    /// Replaces an instruction with results that are at hand, and says whether it did.
    pub(in crate::passes) fn reuse(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        inst: Inst,
        known: Known,
        code: &'static str,
    ) -> bool {
        let values: SmallVec<[Value; 2]> = match known {
            Known::Value(value) => SmallVec::from_slice(&[editor.resolve(value)]),
            Known::ResultsOf(earlier) => editor.results(earlier).collect(),
        };
        let mut keeps_types = true;
        for (result, &value) in editor.results(inst).zip(&values) {
            if !editor.module().is_subtype(editor.type_of(value), editor.type_of(result)) {
                self.facts.learn_refinement(editor, value, result);
                keeps_types = false;
            }
        }
        if !keeps_types || !context.decide() {
            return false;
        }
        context.remark(|| {
            let message = format!("`{}` has been done already", editor.op(inst).name());
            Remark::new(Outcome::Done, code, inst, message)
        });
        editor.fold(inst, &values);
        true
    }
}

#[derive(Default)]
struct Scratch {
    numbering: Numbering,
    folder: Folder,
    open: Vec<(Block, Mark)>,
    ways_in: Vec<Edge>,
    replaced_params: Vec<Value>,
}

pub(in crate::passes) fn walk(
    editor: &mut Editor<'_>,
    context: &mut Context,
    heap: &mut impl Heap,
) {
    let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
    let shape_before = editor.cfg_version();
    let has_spare_params = context.with_scratch(|scratch: &mut Scratch, context| {
        let Scratch { numbering, folder, open, ways_in, replaced_params } = scratch;
        numbering.table.clear(editor.block_bound(), editor.inst_count());
        numbering.facts.clear(editor.value_bound());
        refill(&mut numbering.edge_starts, editor.edge_bound(), ABSENT);
        numbering.best_args.clear();
        folder.clear();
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
    drop((cfg, dominators));
    if has_spare_params || editor.cfg_version() != shape_before {
        simplify::tidy(editor, context);
    }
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
}

/// Blocks.
impl<H: Heap> Walk<'_, '_, H> {
    /// Visits a block if it can still be reached, and says whether the budget lasts.
    fn block(&mut self, block: Block, ways_in: &mut Vec<Edge>) -> bool {
        if !self.enter(block, ways_in) {
            return true;
        }
        self.heap.enter(self.editor, block, ways_in);
        let (mut next, mut visited) = (self.editor.first_inst(block), 0);
        while let Some(inst) = next {
            visited += 1;
            let fate = self.inst(inst);
            next = self.editor.next_inst(inst).filter(|_| fate != Fate::EndedBlock);
        }
        for position in 0..self.editor.edges(block).len() {
            self.pass_edge(block, self.editor.edges(block)[position]);
        }
        self.heap.leave(block);
        self.context.work(visited)
    }

    /// Opens a block's scope inside the deepest one that holds every way in, if there is a way in.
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
        let Numbering { table, facts, .. } = self.numbering;
        while let Some((left, mark)) = self.open.pop_if(|(top, _)| table.opened(*top) > earliest) {
            table.close(left);
            facts.forget_since(mark);
        }
        table.open(block);
        self.open.push((block, facts.mark()));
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

    fn param(&mut self, block: Block, position: usize, ways_in: &[Edge], is_header: bool) {
        let (editor, numbering) = (&mut *self.editor, &mut *self.numbering);
        let (module, param) = (editor.module(), editor.params(block)[position]);
        let Numbering { facts, edge_starts, best_args, .. } = numbering;
        let best = |edge: Edge| best_args[edge_starts[edge.index()] as usize + position];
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
            let step = editor.as_const(step).and_then(Const::as_int).filter(|_| from == counter);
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

    /// Notes what is known of an edge's arguments. On a back edge, it is put to use at once.
    fn pass_edge(&mut self, source: Block, edge: Edge) {
        let target = self.editor.target(edge);
        let is_back = self.dominators.order().is_retreating(source, target);
        self.numbering.edge_starts[edge.index()] = self.numbering.best_args.len() as u32;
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
            self.numbering.best_args.push(best);
        }
    }
}

/// Instructions.
impl<H: Heap> Walk<'_, '_, H> {
    #[inline]
    fn inst(&mut self, inst: Inst) -> Fate {
        self.editor.resolve_args(inst);
        self.improve_args(inst);
        let mut fate = self.folder.fold(self.editor, self.context, inst);
        if fate == Fate::Kept
            && let Some(fold) = self.implied(inst)
            && self.context.decide()
        {
            fate = apply(self.editor, self.context, inst, fold);
        }
        if fate != Fate::Kept {
            return fate;
        }
        if self.number(inst) {
            return Fate::Removed;
        }
        self.learn(inst);
        Fate::Kept
    }

    /// Gives an instruction constants for its arguments, and refined values if it folds on types.
    #[inline]
    fn improve_args(&mut self, inst: Inst) {
        for position in 0..self.editor.args(inst).len() {
            let arg = self.editor.args(inst)[position];
            if self.numbering.facts.learned(arg).is_none() {
                continue;
            }
            let best = self.numbering.facts.best(self.editor, arg);
            let wants_types = match self.editor.op(inst) {
                Op::GuardType(_) | Op::IsType(_) | Op::HasLayout(_) | Op::Assume(_) => true,
                Op::Unbox(_) | Op::Box(_) | Op::Rely(_) | Op::Select => true,
                Op::Host(..) => self.context.options.host_fold.is_some(),
                _ => false,
            };
            let is_better = best != arg && (wants_types || self.editor.as_const(best).is_some());
            if is_better && self.context.decide() {
                self.editor.set_arg(inst, position, best);
            }
            if wants_types {
                self.assume_tested(inst, position);
            }
        }
    }

    /// Where a test has shown what a guard or a second test asks, refines the argument to match.
    fn assume_tested(&mut self, inst: Inst, position: usize) {
        let (editor, facts) = (&mut *self.editor, &mut self.numbering.facts);
        let (module, arg) = (editor.module(), editor.args(inst)[position]);
        let Some(tested) = facts.learned(arg).map(|fact| fact.tested) else { return };
        let decides = |known, asked| test_type(module, known, asked).is_some();
        let asked = match editor.op(inst) {
            Op::IsType(asked) if decides(tested, asked) => return,
            Op::IsType(asked) | Op::GuardType(asked) => asked,
            Op::HasLayout(layout) => module.layout_type(layout),
            _ => return,
        };
        let own = editor.type_of(arg);
        if !decides(own, asked) && decides(module.meet(own, tested), asked) && self.context.decide()
        {
            let new = NewInst::new(Op::Assume(tested), std::slice::from_ref(&arg));
            let refined =
                editor.insert_value(Position::Before(inst), new.with_origin(editor.origin(inst)));
            facts.learn_refinement(editor, arg, refined);
            editor.set_arg(inst, position, refined);
        }
    }

    /// The fold that follows from what has been learned.
    #[inline]
    fn implied(&self, inst: Inst) -> Option<Fold> {
        let (editor, facts) = (&*self.editor, &self.numbering.facts);
        let truth = |holds| Fold::To(Const::Bool(holds).into());
        match (editor.op(inst), editor.args(inst)) {
            (Op::IsType(asked), &[value]) => {
                test_type(editor.module(), facts.learned(value)?.tested, asked).map(truth)
            }
            (Op::Compare(cond), &[left, right]) => {
                facts.compare(editor, cond, [left, right]).map(truth)
            }
            (Op::CheckBounds, &[index, length]) => {
                facts.compare(editor, Cond::ULt, [index, length])?.then_some(Fold::Nothing)
            }
            (Op::Checked(operator), args @ &[left, right]) => {
                facts.exact(editor, operator, args)?;
                Some(Fold::Becomes(Op::Binary(operator), left, Some(right.into())))
            }
            _ => None,
        }
    }

    /// Looks an instruction up among those that dominate it, and says whether that removed it.
    #[inline]
    fn number(&mut self, inst: Inst) -> bool {
        let (editor, numbering) = (&mut *self.editor, &mut *self.numbering);
        // What these establish is kept as facts, which say more.
        let is_learned =
            |op| matches!(op, Op::Guard(_) | Op::GuardType(_) | Op::Assume(_) | Op::CheckBounds);
        let effects = editor.effects(inst, editor.module());
        if !effects.is_repeatable() || !effects.reads().is_empty() || is_learned(editor.op(inst)) {
            return self.heap.visit(editor, self.context, numbering, inst);
        }
        let may_leave = editor.op(inst).is_guard();
        let (Some(key), Some(block)) = (numbering.key(editor, inst), editor.block_of(inst)) else {
            return false;
        };
        if let Some(known) = numbering.table.get(&key, block) {
            return numbering.reuse(editor, self.context, inst, known, "repeated");
        }
        numbering.record(editor, key, inst);
        may_leave && self.heap.visit(editor, self.context, numbering, inst)
    }

    #[inline]
    fn learn(&mut self, inst: Inst) {
        let (editor, facts) = (&mut *self.editor, &mut self.numbering.facts);
        match (editor.op(inst), editor.args(inst), editor.result(inst)) {
            (Op::Guard(holds), &[condition], _) => facts.learn_condition(editor, condition, holds),
            (Op::CheckBounds, &[index, length], _) if editor.handler(inst).is_none() => {
                facts.learn_order(editor, Cond::ULt, [index, length], true);
            }
            (Op::GuardType(_) | Op::Assume(_), &[value], Some(refined)) => {
                facts.learn_refinement(editor, value, refined);
            }
            (Op::GuardValue, &[value, expected], Some(refined)) => {
                facts.learn_refinement(editor, value, refined);
                facts.learn_same(editor, value, expected);
                // Frame states then hold the constant, and keep no register for it.
                let best = facts.best(editor, refined);
                if editor.as_const(best).is_some() {
                    editor.replace(refined, best);
                }
            }
            (_, _, Some(result)) if editor.repr(result).is_int() => {
                facts.learn_result(editor, inst, result)
            }
            _ => {}
        }
    }
}
