//! Reading the values of a function.

use super::{Function, StoredDef};
use crate::ir::{Block, Const, Inst, Op, Repr, Type, Value};

/// How many refinements of one value are looked through.
pub(crate) const MAX_REFINEMENTS: usize = 8;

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

/// Values.
impl Function {
    /// One more than the highest index of a [`Value`].
    pub fn value_bound(&self) -> usize {
        self.values.len()
    }

    /// The parameters of a block, and then the results of its instructions.
    pub(crate) fn values_of(&self, block: Block) -> impl Iterator<Item = Value> {
        let results = self.insts(block).flat_map(|inst| self.results(inst));
        self.params(block).iter().copied().chain(results)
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

    /// The number that a value is, if it is an integer or `bool` constant.
    #[inline]
    pub(crate) fn as_int(&self, value: Value) -> Option<i64> {
        self.as_const(value)?.as_int()
    }

    /// The name that a value was given, for readers only.
    pub fn value_name(&self, value: Value) -> Option<&str> {
        self.value_names.get(&value).map(|name| &**name)
    }
}
