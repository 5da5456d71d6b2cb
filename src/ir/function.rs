//! A function's tables. The submodules read them, and only the editor writes them.

mod blocks;
mod insts;
mod states;
mod values;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::insts::Results;
pub(crate) use self::values::MAX_REFINEMENTS;
pub use self::values::ValueDef;
use super::entities::{Brand, Issued};
use super::error::ensure;
use super::list::{List, Span};
use super::state::StateTables;
use super::{
    Block, Const, Edge, EntitySet, Error, Inst, Op, Origin, SideTable, SlotAccess, SlotInfo,
    SlotOverride, State, Store, Type, Value,
};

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
    /// The tail calls. It may still hold some that have been removed.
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
    /// Those of each instruction, in a table of their own because a scan for one topic reads no more.
    pub(super) inst_topics: Vec<u16>,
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
            inst_topics: Vec::new(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_and_values_stay_small() {
        assert_eq!(size_of::<InstData>(), 56);
        assert_eq!(size_of::<ValueData>(), 24);
    }
}
