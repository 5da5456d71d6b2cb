//! Lua's 83 opcodes as about thirty operations, and what is live at each.

mod decode;
mod flow;

pub(crate) use decode::{decode, decode_at};
pub(crate) use flow::{Flow, Registers};

use crate::vm::{Frame, Value, tag};

/// An index into a function's code.
pub(crate) type Pc = usize;
pub(crate) type Register = usize;
/// How many values an instruction takes or makes; `None` is "up to the top of the stack".
pub(crate) type Count = Option<usize>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    Register(Register),
    Upvalue(usize),
    Constant(Value),
}

/// In the order of Lua's metamethod events, from `__add`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Sub,
    Mul,
    Mod,
    Pow,
    Div,
    FloorDiv,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Negate,
    Complement,
}

impl Operator {
    pub(crate) fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor | Self::Shl | Self::Shr | Self::Complement)
    }
}

/// An operator with its operands. A unary one has its operand twice, as its metamethod gets it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expression {
    pub(crate) operator: Operator,
    pub(crate) left: Operand,
    pub(crate) right: Operand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relation {
    Equal,
    Less,
    LessOrEqual,
}

/// Where a test goes. The jump that follows it in the code is folded in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Targets {
    pub(crate) if_true: Pc,
    pub(crate) if_false: Pc,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Move {
        target: Register,
        source: Operand,
    },
    Clear {
        first: Register,
        count: usize,
    },
    SetUpvalue {
        index: usize,
        source: Register,
    },
    Get {
        target: Register,
        object: Operand,
        key: Operand,
    },
    /// Also copies the object to the register after `target`.
    GetMethod {
        target: Register,
        object: Operand,
        key: Operand,
    },
    Set {
        object: Operand,
        key: Operand,
        value: Operand,
    },
    NewTable {
        target: Register,
        array_size: usize,
        hash_size: usize,
    },
    SetList {
        table: Register,
        count: Count,
        offset: usize,
    },
    /// Numbers compute `on_numbers`, which has `x - 1` as `x + -1`; metamethods get it as `written`.
    Arithmetic {
        target: Register,
        on_numbers: Expression,
        written: Expression,
    },
    Not {
        target: Register,
        source: Register,
    },
    Length {
        target: Register,
        source: Register,
    },
    Concat {
        first: Register,
        count: usize,
    },
    Jump {
        target: Pc,
    },
    Compare {
        relation: Relation,
        left: Operand,
        right: Operand,
        targets: Targets,
    },
    Test {
        source: Register,
        targets: Targets,
    },
    /// If the truth of `source` is `when`, copies it and jumps.
    TestSet {
        target: Register,
        source: Register,
        when: bool,
        jump: Pc,
    },
    Call {
        function: Register,
        arguments: Count,
        results: Count,
    },
    TailCall {
        function: Register,
        arguments: Count,
    },
    Return {
        first: Register,
        count: Count,
    },
    ForPrepare {
        base: Register,
        after: Pc,
    },
    ForLoop {
        base: Register,
        body: Pc,
    },
    IteratePrepare {
        base: Register,
        call: Pc,
    },
    IterateCall {
        base: Register,
        results: usize,
    },
    IterateLoop {
        base: Register,
        body: Pc,
    },
    Closure {
        target: Register,
        child: usize,
    },
    Close {
        first: Register,
    },
    MarkToBeClosed {
        register: Register,
    },
    Vararg {
        first: Register,
        count: Count,
    },
    /// Never compiled: the operand of the instruction before, or the entry of a vararg function.
    Skip,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub(crate) op: Op,
    /// Where control falls through to, past any words that belong to this instruction.
    pub(crate) next: Pc,
}

impl Instruction {
    pub(crate) fn successors(&self) -> impl Iterator<Item = Pc> + use<> {
        let (jump, falls_through) = match self.op {
            Op::Compare { targets, .. } | Op::Test { targets, .. } => {
                return [Some(targets.if_true), Some(targets.if_false)].into_iter().flatten();
            }
            Op::Jump { target } | Op::IteratePrepare { call: target, .. } => (Some(target), false),
            Op::TestSet { jump, .. } | Op::ForPrepare { after: jump, .. } => (Some(jump), true),
            Op::ForLoop { body, .. } | Op::IterateLoop { body, .. } => (Some(body), true),
            Op::Return { .. } => (None, false),
            _ => (None, true),
        };
        [jump, falls_through.then_some(self.next)].into_iter().flatten()
    }

    /// The register whose variable this marks to be closed.
    pub(crate) fn marked_to_close(&self) -> Option<Register> {
        match self.op {
            Op::MarkToBeClosed { register } => Some(register),
            Op::IteratePrepare { base, .. } => Some(base + 3),
            _ => None,
        }
    }

    /// The first register of the values that this leaves up to the top of the stack.
    pub(crate) fn open_results(&self) -> Option<Register> {
        match self.op {
            Op::Call { function, results: None, .. } | Op::TailCall { function, .. } => {
                Some(function)
            }
            Op::Vararg { first, count: None } => Some(first),
            _ => None,
        }
    }
}

impl Operand {
    /// Its value in a running frame.
    pub(crate) fn read(self, frame: Frame) -> Value {
        match self {
            Operand::Register(register) => frame.register(register),
            Operand::Upvalue(index) => frame.upvalue(index),
            Operand::Constant(value) => value,
        }
    }

    /// The constant, if it is a short string.
    pub(crate) fn as_name(self) -> Option<Value> {
        let Operand::Constant(name) = self else { return None };
        (name.tag() == tag::SHORT_STRING).then_some(name)
    }
}
