//! A function's tables, and every way to read them. Only the editor writes them.

mod states;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::entities::{Brand, Issued};
use super::error::ensure;
use super::list::{List, Span};
use super::state::StateTables;
use super::{
    Block, Const, Edge, EntitySet, Error, Inst, Op, Origin, Repr, SideTable, SlotAccess, SlotInfo,
    SlotOverride, State, Store, Topic, Type, Value,
};

/// How many refinements of one value are looked through.
pub(crate) const MAX_REFINEMENTS: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct InstData {
    pub(super) op: Op,
    pub(super) args: Span,
    /// The indexes of its results.
    pub(super) results: Range<u32>,
    pub(super) state: Option<State>,
    pub(super) origin: Option<Origin>,
    /// `None` once removed.
    pub(super) block: Option<Block>,
    pub(super) prev: Option<Inst>,
    pub(super) next: Option<Inst>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct BlockData {
    pub(super) params: List,
    pub(super) edges: List,
    pub(super) first: Option<Inst>,
    pub(super) last: Option<Inst>,
    pub(super) frequency: Option<f32>,
    pub(super) removed: bool,
}

#[derive(Clone, Debug)]
pub(super) struct EdgeData {
    pub(super) source: Block,
    pub(super) target: Block,
    /// Its place among the edges of its source.
    pub(super) position: u32,
    pub(super) args: List,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum StoredDef {
    Result(Inst),
    Param(Block, u32),
    Const(u32),
}

#[derive(Clone, Debug)]
pub(super) struct ValueData {
    pub(super) ty: Type,
    pub(super) def: StoredDef,
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueDef {
    /// The result of an instruction, with its position among the results.
    Result(Inst, usize),
    /// The parameter of a block, with its position among the parameters.
    Param(Block, usize),
    /// A constant.
    Const(Const),
}

/// The results of an instruction. It borrows nothing, so the function may be edited meanwhile.
#[derive(Clone, Debug)]
pub struct Results(Range<u32>, Brand);

impl Iterator for Results {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        self.nth(0)
    }

    #[inline]
    fn nth(&mut self, skip: usize) -> Option<Value> {
        self.0.nth(skip).map(|index| self.1.issue(index as usize))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl ExactSizeIterator for Results {}

/// Tells one function from every other, its clones included: a clone gets a new identity.
#[derive(Debug, Default)]
pub(crate) struct Identity(Arc<()>);

impl Identity {
    /// The same identity. While it is held, no other function can get it.
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Clone for Identity {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// A function in SSA form. Its parameters are those of its entry block, which no edge may target.
///
/// Handles stay valid for the function's life, and are never reused. The `*_bound` methods give
/// the size of a side table, which covers what has been removed too.
#[derive(Clone, Debug)]
pub struct Function {
    pub(super) name: String,
    pub(super) brand: Brand,
    identity: Identity,
    pub(super) result_types: Vec<Type>,
    pub(super) slots: SlotInfo,
    pub(super) insts: Store<Inst, InstData>,
    pub(super) blocks: Store<Block, BlockData>,
    pub(super) edges: Store<Edge, EdgeData>,
    pub(super) values: Store<Value, ValueData>,
    pub(super) is_counted: bool,
    /// It may still hold calls that have been removed.
    pub(super) tail_calls: EntitySet<Inst>,
    /// The arguments of instructions and edges: every use of a value outside frame states.
    pub(super) use_pool: Vec<Value>,
    pub(super) param_pool: Vec<Value>,
    pub(super) edge_pool: Vec<Edge>,
    pub(super) constants: Vec<Const>,
    pub(super) constant_values: FxHashMap<Const, Value>,
    pub(super) slot_overrides: Vec<SlotAccess>,
    pub(super) states: StateTables,
    pub(super) frame_locals: FxHashSet<Inst>,
    /// `None` until [`keep_lineage`](Self::keep_lineage), since only reports need it.
    pub(super) lineage: Option<SideTable<Inst, Option<Inst>>>,
    pub(super) value_names: FxHashMap<Value, Box<str>>,
    pub(super) block_names: FxHashMap<Block, Box<str>>,
    /// What an editor has replaced each value with, by the index of the old value. It lives here so
    /// that an editor is cheap to make.
    pub(super) replacements: Vec<Option<Value>>,
    pub(super) inst_count: usize,
    /// The [topics](Op::topics) of every operation that it has ever had.
    pub(super) topics: u16,
    pub(super) version: u64,
    pub(super) cfg_version: u64,
}

impl Function {
    /// A function with an empty entry block.
    pub fn new(name: impl Into<String>, params: &[Type], results: &[Type]) -> Self {
        let mut function = Self {
            name: name.into(),
            brand: Brand::next(),
            identity: Identity::default(),
            result_types: results.to_vec(),
            slots: SlotInfo::default(),
            insts: Store::default(),
            blocks: Store::default(),
            edges: Store::default(),
            values: Store::default(),
            is_counted: false,
            tail_calls: EntitySet::new(),
            use_pool: Vec::new(),
            param_pool: Vec::new(),
            edge_pool: Vec::new(),
            constants: Vec::new(),
            constant_values: FxHashMap::default(),
            slot_overrides: Vec::new(),
            states: StateTables::default(),
            frame_locals: FxHashSet::default(),
            lineage: None,
            value_names: FxHashMap::default(),
            block_names: FxHashMap::default(),
            replacements: Vec::new(),
            inst_count: 0,
            topics: 0,
            version: 0,
            cfg_version: 0,
        };
        function.blocks.add(BlockData::default());
        for &ty in params {
            function.push_param(function.entry(), ty);
        }
        function
    }

    #[inline]
    pub(super) fn push_value(&mut self, ty: Type, def: StoredDef) -> Value {
        self.brand.issue(self.values.add(ValueData { ty, def }).index())
    }

    /// Fails unless the handle is one of the first `bound` that this function has issued.
    #[inline]
    pub(super) fn check_handle<H: Issued>(&self, handle: H, bound: usize) -> Result<(), Error> {
        ensure!(
            self.brand.has_issued(handle, bound),
            "{handle} is not {} of this function",
            H::KIND
        );
        Ok(())
    }

    #[inline]
    pub(super) fn check_values(&self, values: &[Value]) -> Result<(), Error> {
        values.iter().try_for_each(|&value| self.check_handle(value, self.value_bound()))
    }

    /// Exchanges the memory in which an editor notes replacements, so that one table serves many
    /// functions.
    pub(crate) fn swap_replacements(&mut self, empty: &mut Vec<Option<Value>>) {
        std::mem::swap(&mut self.replacements, empty);
    }

    pub(super) fn push_param(&mut self, block: Block, ty: Type) -> Value {
        let position = self.params(block).len() as u32;
        let param = self.push_value(ty, StoredDef::Param(block, position));
        self.blocks[block].params.push(&mut self.param_pool, param);
        param
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The types of what it returns.
    pub fn result_types(&self) -> &[Type] {
        &self.result_types
    }

    /// Its slots.
    pub fn slots(&self) -> &SlotInfo {
        &self.slots
    }

    /// Whether its retains and releases have been placed, by hand or by a pass. In a module that
    /// [counts references](super::Module::counts_references), a back end takes no other function.
    pub fn is_counted(&self) -> bool {
        self.is_counted
    }

    /// The slots that an [`Op::Host`] with this override touches.
    pub fn slot_override(&self, access: SlotOverride) -> &SlotAccess {
        &self.slot_overrides[access.index()]
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// A number that every edit increases.
    pub(crate) fn version(&self) -> u64 {
        self.version + self.cfg_version
    }

    /// A number that every edit of the blocks, terminators, edges or frequencies increases.
    pub(crate) fn cfg_version(&self) -> u64 {
        self.cfg_version
    }
}

/// Blocks and edges.
impl Function {
    /// The block at which it starts.
    pub fn entry(&self) -> Block {
        self.brand.issue(0)
    }

    /// Its blocks, reachable or not, in the order of their creation.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = Block> + '_ {
        let present = self.blocks.iter().enumerate().filter(|(_, data)| !data.removed);
        present.map(|(index, _)| self.brand.issue(index))
    }

    /// Whether the block is this function's, and not removed.
    #[inline]
    pub fn has_block(&self, block: Block) -> bool {
        self.brand.has_issued(block, self.blocks.len()) && !self.blocks[block].removed
    }

    /// One more than the highest index of a [`Block`].
    pub fn block_bound(&self) -> usize {
        self.blocks.len()
    }

    /// A block's parameters.
    #[inline]
    pub fn params(&self, block: Block) -> &[Value] {
        self.blocks[block].params.of(&self.param_pool)
    }

    /// How often a block runs for each run of the entry, where the host has said.
    pub fn frequency(&self, block: Block) -> Option<f32> {
        self.blocks[block].frequency
    }

    /// The name that a block was given, for readers only.
    pub fn block_name(&self, block: Block) -> Option<&str> {
        self.block_names.get(&block).map(|name| &**name)
    }

    /// The edges that leave a block, in the order that its last instruction gives meaning to.
    #[inline]
    pub fn edges(&self, block: Block) -> &[Edge] {
        self.blocks[block].edges.of(&self.edge_pool)
    }

    /// One more than the highest index of an [`Edge`].
    pub fn edge_bound(&self) -> usize {
        self.edges.len()
    }

    /// The block that an edge leaves.
    #[inline]
    pub fn source(&self, edge: Edge) -> Block {
        self.edges[edge].source
    }

    /// The block that an edge enters.
    #[inline]
    pub fn target(&self, edge: Edge) -> Block {
        self.edges[edge].target
    }

    /// What an edge passes to the parameters of its target.
    #[inline]
    pub fn edge_args(&self, edge: Edge) -> &[Value] {
        self.edges[edge].args.of(&self.use_pool)
    }

    /// The normal and the exceptional successor of a call or check that has an exception edge.
    #[inline(always)]
    pub fn handler(&self, inst: Inst) -> Option<(Block, Block)> {
        let data = &self.insts[inst];
        if data.next.is_some() { None } else { self.handler_of_last(data) }
    }

    fn handler_of_last(&self, data: &InstData) -> Option<(Block, Block)> {
        match *self.edges(data.block.filter(|_| data.op.accepts_handler())?) {
            [normal, exceptional] => Some((self.target(normal), self.target(exceptional))),
            _ => None,
        }
    }
}

/// Instructions.
impl Function {
    /// A block's instructions in order. To edit while walking, use [`next_inst`](Self::next_inst).
    #[inline]
    pub fn insts(&self, block: Block) -> impl Iterator<Item = Inst> + '_ {
        std::iter::successors(self.first_inst(block), |&inst| self.next_inst(inst))
    }

    /// A block's instructions, last first.
    pub fn insts_rev(&self, block: Block) -> impl Iterator<Item = Inst> + '_ {
        std::iter::successors(self.last_inst(block), |&inst| self.prev_inst(inst))
    }

    /// Every instruction that is in a block, in the order of creation: the fastest way to scan.
    pub fn all_insts(&self) -> impl Iterator<Item = Inst> + '_ {
        let placed = self.insts.iter().enumerate().filter(|(_, data)| data.block.is_some());
        placed.map(|(index, _)| self.brand.issue(index))
    }

    /// The same, block by block, and within each in the order in which they run.
    pub(crate) fn insts_by_block(&self) -> impl Iterator<Item = Inst> + '_ {
        self.blocks().flat_map(|block| self.insts(block))
    }

    /// Those of [`all_insts`](Self::all_insts) that concern a topic. If the function has never had
    /// one, that costs nothing.
    #[inline]
    pub(crate) fn insts_about(&self, topic: Topic) -> impl Iterator<Item = Inst> + '_ {
        let mut next = if self.topics & topic as u16 == 0 { self.insts.len() } else { 0 };
        std::iter::from_fn(move || {
            let concerns =
                |data: &InstData| data.op.topics() & topic as u16 != 0 && data.block.is_some();
            next += (*self.insts)[next..].iter().position(concerns)? + 1;
            Some(self.brand.issue(next - 1))
        })
    }

    /// Whether any instruction concerns a topic.
    pub(crate) fn has_any(&self, topic: Topic) -> bool {
        self.insts_about(topic).next().is_some()
    }

    /// A block's first instruction.
    #[inline]
    pub fn first_inst(&self, block: Block) -> Option<Inst> {
        self.blocks[block].first
    }

    /// A block's last instruction, which in a valid function owns its edges.
    #[inline]
    pub fn last_inst(&self, block: Block) -> Option<Inst> {
        self.blocks[block].last
    }

    /// The next instruction in the block. A removed one keeps the neighbours that it last had.
    #[inline]
    pub fn next_inst(&self, inst: Inst) -> Option<Inst> {
        self.insts[inst].next
    }

    /// The previous instruction in the block.
    #[inline]
    pub fn prev_inst(&self, inst: Inst) -> Option<Inst> {
        self.insts[inst].prev
    }

    /// The number of instructions in blocks.
    pub fn inst_count(&self) -> usize {
        self.inst_count
    }

    /// One more than the highest index of an [`Inst`].
    pub fn inst_bound(&self) -> usize {
        self.insts.len()
    }

    /// The block that holds an instruction, unless it has been removed.
    #[inline]
    pub fn block_of(&self, inst: Inst) -> Option<Block> {
        self.insts[inst].block
    }

    /// An instruction's operation.
    #[inline]
    pub fn op(&self, inst: Inst) -> Op {
        self.insts[inst].op
    }

    /// An instruction's arguments.
    #[inline]
    pub fn args(&self, inst: Inst) -> &[Value] {
        self.insts[inst].args.of(&self.use_pool)
    }

    /// An instruction's results.
    #[inline]
    pub fn results(&self, inst: Inst) -> Results {
        Results(self.insts[inst].results.clone(), self.brand)
    }

    /// An instruction's first result.
    #[inline]
    pub fn result(&self, inst: Inst) -> Option<Value> {
        self.results(inst).next()
    }

    /// An instruction's frame state.
    #[inline]
    pub fn state_of(&self, inst: Inst) -> Option<State> {
        self.insts[inst].state
    }

    /// Whether a call is a tail call, whose callee takes this function's place on the stack. It means
    /// what any call does, and the `return` of its results follows it.
    #[inline]
    pub fn is_tail_call(&self, inst: Inst) -> bool {
        self.tail_calls.contains(inst)
    }

    /// Whether a `new` is marked frame-local: nothing uses its object once the function has ended, or
    /// the instruction has run again, and no exit hands it to the interpreter. A back end may then put
    /// the object in the native frame.
    #[inline]
    pub fn is_frame_local(&self, inst: Inst) -> bool {
        self.frame_locals.contains(&inst)
    }

    pub(crate) fn has_frame_locals(&self) -> bool {
        !self.frame_locals.is_empty()
    }

    /// The host's label on an instruction.
    #[inline]
    pub fn origin(&self, inst: Inst) -> Option<Origin> {
        self.insts[inst].origin
    }

    /// The earlier instruction that a pass made this one from: the original of a copy, the allocation that
    /// it materializes, the call that it was inlined at, or the instruction that it serves. Only an optimizer
    /// with remarks on records it.
    pub fn made_from(&self, inst: Inst) -> Option<Inst> {
        self.lineage.as_ref()?[inst]
    }

    /// Records from now on what each instruction is [made from](Self::made_from).
    pub(crate) fn keep_lineage(&mut self) {
        self.lineage.get_or_insert_default();
    }

    /// Visits every value that an instruction uses: its arguments, those of its edges, and what its
    /// frame state holds.
    #[inline]
    pub fn for_each_use(&self, inst: Inst, mut visit: impl FnMut(Value)) {
        let data = &self.insts[inst];
        data.args.of(&self.use_pool).iter().copied().for_each(&mut visit);
        if let (None, Some(block)) = (data.next, data.block) {
            for &edge in self.edges(block) {
                self.edge_args(edge).iter().copied().for_each(&mut visit);
            }
        }
        if let Some(state) = data.state {
            self.for_each_operand(state, |operand| {
                operand.value().into_iter().for_each(&mut visit)
            });
        }
    }
}

/// Values.
impl Function {
    /// One more than the highest index of a [`Value`].
    pub fn value_bound(&self) -> usize {
        self.values.len()
    }

    /// A value's type.
    #[inline]
    pub fn type_of(&self, value: Value) -> Type {
        self.values[value].ty
    }

    /// A value's representation.
    #[inline]
    pub fn repr(&self, value: Value) -> Repr {
        self.type_of(value).repr()
    }

    /// Where a value comes from, or came from before that was removed.
    #[inline]
    pub fn def(&self, value: Value) -> ValueDef {
        match self.values[value].def {
            StoredDef::Result(inst) => {
                let first = self.insts[inst].results.start as usize;
                ValueDef::Result(inst, value.index() - first)
            }
            StoredDef::Param(block, position) => ValueDef::Param(block, position as usize),
            StoredDef::Const(index) => ValueDef::Const(self.constants[index as usize]),
        }
    }

    /// The instruction that yields a value.
    #[inline]
    pub fn defining_inst(&self, value: Value) -> Option<Inst> {
        match self.values[value].def {
            StoredDef::Result(inst) => Some(inst),
            _ => None,
        }
    }

    /// The block that must dominate a value's uses: the entry for a constant, and the normal
    /// successor for the result of an instruction with an exception edge. `None` if its definition
    /// has been removed.
    pub fn defining_block(&self, value: Value) -> Option<Block> {
        match self.values[value].def {
            StoredDef::Result(inst) => {
                self.handler(inst).map(|pair| pair.0).or(self.block_of(inst))
            }
            StoredDef::Param(block, position) => {
                let present = self.params(block).get(position as usize) == Some(&value);
                (present && self.has_block(block)).then_some(block)
            }
            StoredDef::Const(_) => Some(self.entry()),
        }
    }

    /// The value of which this one is only a narrower claim: the argument of the `guard_type`,
    /// `guard_value` or `assume` that yields it.
    #[inline]
    pub(crate) fn refined_from(&self, value: Value) -> Option<Value> {
        let inst = self.defining_inst(value)?;
        matches!(self.op(inst), Op::GuardType(_) | Op::GuardValue | Op::Assume(_))
            .then(|| self.args(inst)[0])
    }

    /// The value behind a chain of [refinements](Self::refined_from). Only a few are followed, so
    /// that each query takes constant time.
    #[inline]
    pub(crate) fn unrefined(&self, value: Value) -> Value {
        let chain = std::iter::successors(Some(value), |&value| self.refined_from(value));
        chain.take(MAX_REFINEMENTS + 1).last().unwrap_or(value)
    }

    /// The constant that a value is.
    #[inline]
    pub fn as_const(&self, value: Value) -> Option<Const> {
        match self.values[value].def {
            StoredDef::Const(index) => Some(self.constants[index as usize]),
            _ => None,
        }
    }

    /// The name that a value was given, for readers only.
    pub fn value_name(&self, value: Value) -> Option<&str> {
        self.value_names.get(&value).map(|name| &**name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_and_values_stay_small() {
        assert_eq!(size_of::<InstData>(), 56);
        assert_eq!(size_of::<ValueData>(), 24);
    }
}
