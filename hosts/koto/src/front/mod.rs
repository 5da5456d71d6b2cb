//! The code of each instruction. The kit's translator makes the blocks, the SSA form and the frame states.
//!
//! A function here gives `None` to have its instruction be a step. It has then had no effect but for guards.

mod calls;
mod collections;
mod iterators;
mod numbers;
mod vectors;

use koto_bytecode::Instruction::{self, *};
use koto_runtime::prelude::*;
use unheap::ir::{BinaryOp, Cond, Module, TagSet, Type, UnaryOp, Value};
use unheap_cranelift::catalog::Catalog;
use unheap_jit::Reason;
use unheap_jit::registers::{Bytecode, Flow, Translator};

use self::collections::*;
use crate::bytecode::Prototype;
use crate::objects::Kind;
use crate::run::join;
use crate::values::*;
use crate::world::World;

type Front<'a> = Translator<'a, World>;

impl Bytecode for World {
    type Prototype = Prototype;
    type Declarations = Catalog<Self>;

    fn flow(prototype: &Prototype) -> &Flow {
        prototype.flow()
    }

    fn declarations(&self) -> (Module, Catalog<Self>) {
        Catalog::new(&self.layouts().variants)
    }

    fn instruction(front: &mut Front) {
        let prototype = front.prototype().clone();
        if expression(front, &prototype, &prototype.instructions[front.pc()].0).is_none() {
            front.step();
        }
    }

    /// An iterator changes in place, so its register keeps its value.
    fn before_loop(front: &mut Front) -> Option<usize> {
        let IterNext { iterator, .. } = front.prototype().instructions[front.pc()].0 else {
            return None;
        };
        let typed =
            front.expects(0, tags([ITERATOR, RANGE, TUPLE])).then(|| front.typed(0, ITERATOR))?;
        front.refine(0, typed);
        Some(iterator.into())
    }

    fn place(prototype: &Prototype, pc: usize) -> String {
        let span = prototype.chunk.debug_info.get_source_span(prototype.ip(pc));
        format!("line_{}", span.map_or(0, |it| it.start.line + 1))
    }
}

/// The instructions that write one register. The others go to [`statement`].
fn expression(front: &mut Front, prototype: &Prototype, instruction: &Instruction) -> Option<()> {
    let (constants, operands) = (&prototype.chunk.constants, front.operands());
    let result = match *instruction {
        Copy { .. } => operands[0],
        SetNull { .. } | TryStart { .. } => front.null(),
        SetBool { value, .. } => front.boxed(BOOL, value),
        SetNumber { value, .. } => front.boxed(INT, value),
        LoadInt { constant, .. } => front.boxed(INT, constants.get_i64(constant)),
        LoadFloat { constant, .. } => front.boxed(FLOAT, constants.get_f64(constant)),
        LoadString { constant, .. } => {
            front.constant(KString::from(constants.get_string_slice(constant)))
        }
        MakeTempTuple { start, count, .. } => temporary_tuple(front, start, count),
        LoadNonLocal { constant, .. } => {
            let sources = prototype.scope.get()?.iter().flat_map(|scope| scope.sources());
            let maps = sources.chain([front.host.prelude.clone().into()]);
            name(front, constants.get_str(constant), maps)?
        }

        Add { .. } if let Some(parts) = front.bet_all(&[0, 1], STRING) => {
            concatenate(front, &parts)
        }
        Add { .. } | AddAssign { .. } => numbers::arithmetic(front, BinaryOp::Add)?,
        Subtract { .. } | SubtractAssign { .. } => numbers::arithmetic(front, BinaryOp::Sub)?,
        Multiply { .. } | MultiplyAssign { .. } => numbers::arithmetic(front, BinaryOp::Mul)?,
        Divide { .. } | DivideAssign { .. } => numbers::arithmetic(front, BinaryOp::Div)?,
        Remainder { .. } | RemainderAssign { .. } => numbers::arithmetic(front, BinaryOp::Rem)?,
        Power { .. } | PowerAssign { .. } => numbers::power(front)?,
        Negate { .. } => front.bet(0, NUMBERS).map(|it| NUMBERS.unary(front, UnaryOp::Neg, it))?,
        Less { .. } => numbers::comparison(front, Cond::Lt)?,
        LessOrEqual { .. } => numbers::comparison(front, Cond::Le)?,
        Greater { .. } => numbers::comparison(front, Cond::Gt)?,
        GreaterOrEqual { .. } => numbers::comparison(front, Cond::Ge)?,
        Equal { .. } => numbers::comparison(front, Cond::Eq)?,
        NotEqual { .. } => numbers::comparison(front, Cond::Ne)?,
        Not { .. } => {
            let is_true = front.truth(0, BOOL);
            let is_false = front.ir.unary(UnaryOp::Not, is_true);
            front.boxed(BOOL, is_false)
        }

        Range { .. } => range(front, false)?,
        RangeInclusive { .. } => range(front, true)?,
        RangeFrom { .. } => {
            let start = front.bet(0, INT)?;
            front.pure_operation("range_from", WIDE_RANGE, &[start], |_, it| match it {
                [KValue::Number(start)] => KRange::new(Some(start.into()), None).into(),
                _ => unreachable!("it is guarded"),
            })
        }
        SequenceToList { .. } => front.new_object(&Kind::List, &[], &operands),
        SequenceToTuple { .. } => new_tuple(front, &operands),
        TempTupleToTuple { .. } => temporary(front).map(|it| new_tuple(front, &it.1))?,
        StringPush { format_options: None, .. } => {
            front.bet(0, tags([STRING, INT, FLOAT, BOOL, NULL]))?
        }
        StringFinish { .. } => concatenate(front, &operands),
        MakeMap { .. } => front.new_object(&Kind::Map, &[], &[]),
        Function { size, .. } => {
            let start = prototype.instructions[front.pc()].2 - u32::from(size);
            let made = front.host.locate(&prototype.chunk, start).0.source().clone();
            let inherits = made.signature.flags.non_local_access();
            let scope = prototype.own_scope().filter(|_| inherits);
            if inherits != scope.is_some() || !made.is_in_scope(&scope) {
                front.exit(Reason::Unsupported);
            }
            front.new_object(&Kind::Function(made), &[], &[])
        }

        Size { .. } => size(front, 0).map(|size| front.boxed(INT, size))?,
        Index { .. } => match front.bet_payload(1, INT) {
            Some(index) => sequence(front, 0).map(|sequence| front.element(sequence, index))?,
            None => slice(front)?,
        },
        TempIndex { index, .. } => unpack(front, index.into())?,
        Access { key, .. } => access(front, constants.get_string_slice(key).into())?,
        MakeIterator { .. } if temporary(front).is_some() => front.operand(0),
        MakeIterator { .. } => iterators::iterator(front, 0)?,
        Call { packed_arg_count: 0, arg_count, .. } => calls::call(front, 1, arg_count)?,
        CallInstance { packed_arg_count: 0, arg_count, .. } => calls::call(front, 2, arg_count)?,
        _ => return statement(front, instruction, &operands),
    };
    front.define(&[result]);
    Some(())
}

/// The instructions that write no register, or several, or that jump.
fn statement(front: &mut Front, instruction: &Instruction, operands: &[Value]) -> Option<()> {
    match *instruction {
        SequenceStart { .. } | StringStart { .. } | TryEnd => {}
        SequencePush { .. } | SequencePushN { .. } => front.define(operands),
        Jump { .. } | JumpBack { .. } => front.jump(),
        JumpIfTrue { .. } | JumpIfFalse { .. } => {
            let is_true = front.truth(0, BOOL);
            front.jump_if(is_true, matches!(instruction, JumpIfTrue { .. }));
        }
        JumpIfNull { .. } => {
            let is_null = front.ir.is_type(operands[0], Type::any(NULL));
            front.jump_if(is_null, true);
        }
        Return { .. } => front.ret(operands[0]),
        Yield { .. } | ImportAll { .. } => front.exit(Reason::Unsupported),
        IterNext { jump_offset, .. } => iterators::next(front, jump_offset > 0)?,
        CheckSizeEqual { size: wanted, .. } => {
            size(front, 0).map(|it| front.guard(Cond::Eq, it, wanted as i64))?
        }
        CheckSizeMin { size: least, .. } => {
            size(front, 0).map(|it| front.guard(Cond::Ge, it, least as i64))?
        }
        AssertType { type_string, allow_null, .. } => {
            let named: TagSet = match front.prototype().chunk.constants.get_str(type_string) {
                "Number" => NUMBERS.into(),
                "Bool" => BOOL.into(),
                "String" => STRING.into(),
                "List" => LIST.into(),
                "Tuple" => TUPLE.into(),
                _ => return None,
            };
            let named = if allow_null { named | NULL } else { named };
            front.expects(0, named).then(|| front.typed(0, named))?;
        }
        Capture { target, .. } => {
            let function = front.object(operands[0], &front.certain_kind(operands[0])?);
            front.set(function, target.into(), operands[1]);
        }
        IndexMut { .. } if front.expects(0, LIST) => {
            let (index, list) = (front.bet_payload(1, INT)?, sequence(front, 0)?);
            front.set_element(list, index, operands[2]);
        }
        MapInsert { .. } if front.expects(0, MAP) => insert(front, operands)?,
        _ => return None,
    }
    Some(())
}

fn concatenate(front: &mut Front, parts: &[Value]) -> Value {
    front.pure_operation("concatenate", STRING, parts, |_, parts| join(parts).into())
}
