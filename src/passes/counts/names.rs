//! Which values may be counted, and which are other names for one object.
//!
//! A box or a refinement names the same object as its argument. The *first name* of an object is
//! the value behind all of those, and counts are kept for first names only.

use crate::analysis::{Cfg, Dominators};
use crate::ir::{Block, Function, Module, SideTable, Type, Value};

/// A function whose blocks are all reachable, with the first name of each of its values.
pub(super) struct Names<'a> {
    pub(super) function: &'a Function,
    pub(super) module: &'a Module,
    pub(super) cfg: &'a Cfg,
    pub(super) dominators: &'a Dominators<Block>,
    trusts_types: bool,
    /// How many edges a value may be live across before it draws on the pool of `ranges`.
    pub(super) max_range: usize,
    /// `None` for a value that is its own first name.
    first: SideTable<Value, Option<Value>>,
    /// The first names that may be counted, each after those that dominate it. No constant is one.
    pub(super) counted: Vec<Value>,
}

impl<'a> Names<'a> {
    pub(super) fn new(
        function: &'a Function,
        module: &'a Module,
        cfg: &'a Cfg,
        dominators: &'a Dominators<Block>,
        trusts_types: bool,
        max_range: usize,
    ) -> Self {
        let (first, counted) = (SideTable::new(), Vec::new());
        let mut names =
            Self { function, module, cfg, dominators, trusts_types, max_range, first, counted };
        for &block in names.blocks() {
            function.params(block).iter().for_each(|&param| names.define(param));
            for inst in function.insts(block) {
                match function.renamed_by(inst, module).zip(function.result(inst)) {
                    Some((old, new)) => names.first[new] = Some(names.first(old)),
                    None => function.results(inst).for_each(|result| names.define(result)),
                }
            }
        }
        names
    }

    fn define(&mut self, value: Value) {
        if self.may_be_counted(value) {
            self.counted.push(value);
        }
    }

    /// In reverse postorder.
    pub(super) fn blocks(&self) -> &'a [Block] {
        self.dominators.order().reverse_postorder()
    }

    /// The value behind any boxes and refinements.
    pub(super) fn first(&self, value: Value) -> Value {
        self.first[value].unwrap_or(value)
    }

    pub(super) fn may_hold_counted(&self, ty: Type) -> bool {
        if self.trusts_types { self.module.may_be_counted(ty) } else { ty.repr().is_managed() }
    }

    pub(super) fn may_be_counted(&self, value: Value) -> bool {
        let may_be = |value| self.may_hold_counted(self.function.type_of(value));
        may_be(value) && may_be(self.first(value))
    }

    pub(super) fn may_reach_watched(&self, value: Value) -> bool {
        let ty = if self.trusts_types { self.function.type_of(value) } else { Type::ANY };
        self.module.may_reach_watched(ty)
    }

    /// The first name of a value, if that is one of [`counted`](Self::counted).
    pub(super) fn counted_name(&self, value: Value) -> Option<Value> {
        let first = self.first(value);
        (self.may_be_counted(value) && self.function.as_const(first).is_none()).then_some(first)
    }
}
