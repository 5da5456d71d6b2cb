//! What the walk knows, and how an instruction is looked up in it.

use smallvec::SmallVec;

use super::facts::Facts;
use super::table::{Key, Known, Table};
use crate::ir::{Block, Edge, Editor, Function, Inst, Op, SideTable, Type, Value, ValueDef};
use crate::passes::{Context, Outcome, Remark};

/// Why an instruction's results are already available.
#[derive(Clone, Copy, Debug)]
pub(in crate::passes) enum Reuse {
    Repeated,
    Forwarded,
    Carried,
}

impl Reuse {
    fn remark(self, function: &Function, inst: Inst) -> Remark {
        let (code, what) = match self {
            Reuse::Repeated => ("repeated", "repeats an earlier one"),
            Reuse::Forwarded => ("forwarded", "reads what is already known"),
            Reuse::Carried => ("carried", "reads what a parameter of the loop now carries"),
        };
        let message = format!("`{}` {what}, so it is gone", function.op(inst).name());
        Remark::new(Outcome::Done, code, inst, message)
    }
}

#[derive(Debug, Default)]
pub(in crate::passes) struct Numbering {
    pub(in crate::passes) table: Table,
    pub(in crate::passes) facts: Facts,
    /// For each edge that may be taken, where its arguments start in `best_args`.
    pub(super) edge_starts: SideTable<Edge, Option<u32>>,
    /// The arguments of edges, each replaced by the [best](Facts::best) equal value at the edge.
    pub(super) best_args: Vec<Value>,
    pub(super) merges: SideTable<Block, Merges>,
    inst_times: SideTable<Inst, Time>,
    block_times: SideTable<Block, Time>,
    time: u32,
}

/// The merges that dominate a block. Only a merge with a guard or a check on some incoming path
/// counts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Merges {
    /// The nearest, which may be the block itself.
    pub(super) nearest: Option<Block>,
    /// The nearest other than the block itself.
    pub(super) outer: Option<Block>,
    /// How many guards and checks the walk had kept when it left the block.
    pub(super) guards_before: u32,
}

/// When the walk reached an instruction or a block. The default, for one that it has not reached,
/// is later than any other time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::passes) struct Time(u32);

impl Default for Time {
    fn default() -> Self {
        Self(u32::MAX)
    }
}

impl Numbering {
    /// Whether the walk has passed an edge, and found that it may be taken.
    #[inline]
    pub(in crate::passes) fn is_live(&self, edge: Edge) -> bool {
        self.edge_starts[edge].is_some()
    }

    /// When the walk came to a value's definition. If two definitions both dominate some point, the
    /// earlier one dominates the later.
    #[inline]
    pub(in crate::passes) fn defined_at(&self, function: &Function, value: Value) -> Time {
        match function.def(value) {
            ValueDef::Const(_) => Time(0),
            ValueDef::Param(block, _) => self.entered_at(block),
            ValueDef::Result(inst, _) => self.inst_times[inst],
        }
    }

    pub(in crate::passes) fn entered_at(&self, block: Block) -> Time {
        self.block_times[block]
    }

    fn tick(&mut self) -> Time {
        self.time += 1;
        Time(self.time)
    }

    pub(super) fn reach_block(&mut self, block: Block) {
        self.block_times[block] = self.tick();
    }

    #[inline]
    pub(super) fn reach(&mut self, inst: Inst) {
        self.inst_times[inst] = self.tick();
    }

    pub(super) fn clear(&mut self, function: &Function) {
        self.table.clear(function);
        self.facts.clear(function.value_bound());
        self.edge_starts.reset(function.edge_bound());
        self.best_args.clear();
        self.merges.reset(function.block_bound());
        self.inst_times.reset(function.inst_bound());
        self.block_times.reset(function.block_bound());
        self.time = 0;
    }

    /// The computation that an instruction makes, as if it read no memory.
    #[inline]
    pub(in crate::passes) fn key(&self, editor: &Editor<'_>, inst: Inst) -> Option<Key> {
        let args = editor.args(inst).iter().map(|&arg| self.facts.root(arg));
        Some(Key::new(editor.op(inst), args)?.ordered(editor))
    }

    /// Notes that an instruction that stays makes a computation.
    #[inline]
    pub(in crate::passes) fn record(&mut self, editor: &Editor<'_>, key: Key, inst: Inst) {
        // The results of an instruction with an exception edge are not defined on that edge.
        if let (Some(block), None) = (editor.block_of(inst), editor.handler(inst)) {
            let only = editor.result(inst).filter(|_| editor.results(inst).len() == 1);
            self.table.insert(key, block, only.map_or(Known::ResultsOf(inst), Known::Value));
        }
    }

    /// Notes a guard's result for [`refined`](Self::refined), which outlives the guard's scope.
    pub(super) fn record_refinement(&mut self, value: Value, refined: Value, block: Block) {
        self.table.insert(self.refinement_key(value), block, Known::Value(refined));
    }

    /// The result of the latest guard on a value that dominates the end of a block, or else the value.
    pub(in crate::passes) fn refined(
        &self,
        editor: &Editor<'_>,
        value: Value,
        block: Block,
    ) -> Value {
        match self.table.get(&self.refinement_key(value), block) {
            Some(Known::Value(refined))
                if editor.module().is_subtype(editor.type_of(refined), editor.type_of(value)) =>
            {
                refined
            }
            _ => value,
        }
    }

    fn refinement_key(&self, value: Value) -> Key {
        Key {
            op: Op::Assume(Type::ANY),
            args: [Some(self.facts.root(value)), None, None, None],
            version: None,
        }
    }

    /// Replaces an instruction with results that are already available, and says whether it did.
    pub(in crate::passes) fn reuse(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        inst: Inst,
        known: Known,
        reuse: Reuse,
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
        context.remark(|| reuse.remark(editor, inst));
        editor.fold(inst, &values);
        true
    }
}
