//! Indexes that are not constant, but can be computed where their array is made, as `n - 1` can.
//!
//! Such a *key* has one value for as long as the array has the name of its `new`: what it is computed from
//! dominates the `new`, and so is not defined again before the `new` runs again.

use smallvec::SmallVec;

use super::search::MAX_SEARCH;
use crate::analysis::{Cfg, Dominators};
use crate::ir::{BinaryOp, Block, Function, Inst, Module, Op, SideTable, Value, ValueDef};

/// The most operations that compute a key.
const MAX_OPERATIONS: usize = 4;

/// A value that exists at a `new`, and what to compute from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Key {
    pub(super) base: Value,
    /// In order. Each takes the result so far, and perhaps a second operand that exists at the `new`.
    pub(super) operations: SmallVec<[(Op, Option<Value>); 2]>,
}

pub(super) struct KeyFinder<'a> {
    pub(super) function: &'a Function,
    pub(super) module: &'a Module,
    pub(super) cfg: &'a Cfg,
    pub(super) dominators: &'a Dominators<Block>,
    /// The position of each instruction, ascending within each block.
    pub(super) positions: &'a SideTable<Inst, u32>,
}

impl KeyFinder<'_> {
    /// How to compute an integer just before the `new` of an array, if that is possible.
    pub(super) fn key(&self, site: Inst, value: Value) -> Option<Key> {
        let (function, module) = (self.function, self.module);
        let (mut value, mut operations) = (self.sole_input(value), SmallVec::new());
        while !self.exists_at(site, value) {
            let inst =
                function.defining_inst(value).filter(|_| operations.len() < MAX_OPERATIONS)?;
            let is_own = |array| {
                let array = self.sole_input(function.underlying(array, module));
                Some(function.underlying(array, module)) == function.result(site)
            };
            match (function.op(inst), function.args(inst)) {
                (op @ Op::Convert(..), &[operand]) => {
                    operations.push((op, None));
                    value = operand;
                }
                // A check that has passed has given what the plain operation gives.
                (Op::Binary(op) | Op::Checked(op) | Op::CheckedUnsigned(op), &[left, right]) => {
                    let right = self.sole_input(right);
                    (self.exists_at(site, right) && self.is_defined_for(op, right)).then_some(())?;
                    operations.push((Op::Binary(op), Some(right)));
                    value = left;
                }
                (Op::Load(field), &[array])
                    if is_own(array) && !module.field(field).is_mutable() =>
                {
                    let is_length = module.array(module.field(field).layout())?.length() == field;
                    value = function.array_length(site, module).filter(|_| is_length)?;
                }
                _ => return None,
            }
            value = self.sole_input(value);
        }
        operations.reverse();
        Some(Key { base: value, operations })
    }

    /// Whether a number is the length of the array that a `new` makes, or a larger constant.
    pub(super) fn reaches_length(&self, site: Inst, count: Value) -> bool {
        let Some(length) = self.function.array_length(site, self.module) else { return false };
        let constant = |value| self.function.as_int(value);
        constant(count).zip(constant(length)).is_some_and(|(count, length)| count >= length)
            || self
                .key(site, count)
                .is_some_and(|it| it.base == self.sole_input(length) && it.operations.is_empty())
    }

    /// The one value that reaches a block parameter, as when a loop passes a variable round unchanged.
    /// Otherwise the value itself.
    fn sole_input(&self, value: Value) -> Value {
        let (mut seen, mut sole_input) =
            (SmallVec::<[Value; MAX_SEARCH]>::from_elem(value, 1), None);
        let mut next = 0;
        while let Some(&name) = seen.get(next) {
            next += 1;
            match self.function.def(name) {
                ValueDef::Param(block, position) if block != self.function.entry() => {
                    let edges = self.cfg.incoming(block);
                    if seen.len() + edges.len() > MAX_SEARCH {
                        return value;
                    }
                    for input in edges.iter().map(|&edge| self.function.edge_args(edge)[position]) {
                        seen.extend((!seen.contains(&input)).then_some(input));
                    }
                }
                _ if sole_input.replace(name).is_some() => return value,
                _ => {}
            }
        }
        sole_input.unwrap_or(value)
    }

    fn exists_at(&self, site: Inst, value: Value) -> bool {
        let function = self.function;
        if function.as_const(value).is_some() {
            return true;
        }
        let Some((own, home)) = function.defining_block(value).zip(function.block_of(site)) else {
            return false;
        };
        match function.defining_inst(value).map(|inst| (inst, function.handler(inst))) {
            // The result of an instruction with an exception edge exists in only one of its successors.
            Some((_, Some((normal, _)))) => self.dominators.dominates(normal, home),
            Some((inst, None)) if own == home => self.positions[inst] < self.positions[site],
            _ => self.dominators.dominates(own, home),
        }
    }

    /// Whether an operation is defined for every left operand, and so may run where the original would not.
    fn is_defined_for(&self, op: BinaryOp, right: Value) -> bool {
        !matches!(op, BinaryOp::Div | BinaryOp::Rem | BinaryOp::UDiv | BinaryOp::URem)
            || self.function.as_int(right).is_some_and(|it| it > 0)
    }
}
