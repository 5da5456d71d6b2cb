//! Arithmetic, comparisons and the functions of `number`. Integers wrap, and a NaN is the greatest.

use koto_bytecode::Instruction;
use koto_runtime::prelude::*;
use unheap::ir::{BinaryOp, Cond, Conversion, Repr, TagSet, Type, UnaryOp, Value};

use super::Front;
use crate::declarations::Routine;
use crate::values::*;

fn numbers() -> TagSet {
    tags([INT, FLOAT])
}

fn object(value: &KValue) -> &KObject {
    let KValue::Object(object) = value else { unreachable!("it is guarded") };
    object
}

impl Front<'_> {
    /// Guards operands to be the numbers that they have been.
    fn numbers(&mut self, positions: &[usize]) -> Option<Vec<Value>> {
        positions.iter().all(|&at| self.expects(at, numbers())).then_some(())?;
        Some(positions.iter().map(|&at| self.typed(at, self.tags(at))).collect())
    }

    /// Applies `compute` to the payloads if all are integers, and otherwise to them as floats.
    fn by_type(
        &mut self,
        values: &[Value],
        compute: &dyn Fn(&mut Self, &[Value], bool) -> Value,
    ) -> Value {
        let apply = |this: &mut Self, are_ints: bool| {
            let unbox = |&it| if are_ints { this.ir.unbox(INT, it) } else { this.float(it) };
            let payloads: Vec<_> = values.iter().map(unbox).collect();
            [compute(this, &payloads, are_ints)]
        };
        let may_be_ints = values.iter().all(|&it| self.certain_tags(it).contains(INT));
        let mixed: Vec<_> = values
            .iter()
            .filter(|&&it| may_be_ints && self.certain_tags(it).contains(FLOAT))
            .collect();
        let tests: Vec<_> =
            mixed.into_iter().map(|&it| self.ir.is_type(it, Type::any(INT))).collect();
        match tests.into_iter().reduce(|one, other| self.ir.binary(BinaryOp::And, one, other)) {
            Some(are_ints) => self.choose(are_ints, apply)[0],
            None => apply(self, may_be_ints)[0],
        }
    }

    fn float(&mut self, number: Value) -> Value {
        let unbox = |this: &mut Self, is_int: bool| {
            let payload = this.ir.unbox(if is_int { INT } else { FLOAT }, number);
            [if is_int { this.ir.convert(Conversion::Signed, payload, Repr::F64) } else { payload }]
        };
        match self.certain_tags(number).single() {
            Some(tag) => unbox(self, tag == INT)[0],
            None => {
                let is_int = self.ir.is_type(number, Type::any(INT));
                self.choose(is_int, unbox)[0]
            }
        }
    }

    pub(super) fn arithmetic(&mut self, op: BinaryOp) -> Option<Value> {
        let values = self.numbers(&[0, 1])?;
        if op == BinaryOp::Div {
            let [left, right] = [0, 1].map(|at| self.float(values[at]));
            let quotient = self.ir.binary(op, left, right);
            return Some(self.ir.boxed(FLOAT, quotient));
        }
        // The remainder by the integer zero is a NaN of its own.
        let state = (op == BinaryOp::Rem).then(|| self.guard_state());
        Some(self.by_type(&values, &|this, operands, are_ints| {
            if !are_ints && state.is_some() {
                this.guard(Cond::Ne, operands[1], 0.0);
            }
            let result = match state.filter(|_| are_ints) {
                Some(state) => this.ir.checked(op, operands[0], operands[1], Some(state)),
                None => this.ir.binary(op, operands[0], operands[1]),
            };
            this.ir.boxed(if are_ints { INT } else { FLOAT }, result)
        }))
    }

    /// An operator of a native object, such as a vector, which has no VM to call back into. One that
    /// fails gives null here, and the interpreter tries it again after the exit.
    pub(super) fn object_operator(&mut self, instruction: &Instruction) -> Option<Value> {
        macro_rules! operator {
            ($method:ident) => {
                |_, it| {
                    object(&it[0]).try_borrow().and_then(|o| o.$method(&it[1])).unwrap_or_default()
                }
            };
        }
        let routine: Routine = match instruction {
            Instruction::Add { .. } => operator!(add),
            Instruction::Subtract { .. } => operator!(subtract),
            Instruction::Multiply { .. } => operator!(multiply),
            Instruction::Divide { .. } => operator!(divide),
            _ => return None,
        };
        let operands = self.expects(0, OBJECT).then(|| [self.typed(0, OBJECT), self.operand(1)])?;
        let result = self.routine(routine, &operands, None);
        Some(self.require(result, Type::any(Type::ANY.tags() - NULL)))
    }

    pub(super) fn power(&mut self) -> Option<Value> {
        let power = |_: &mut KotoVm, operands: &[KValue]| match operands {
            [KValue::Number(base), KValue::Number(exponent)] => base.pow(*exponent).into(),
            _ => unreachable!("they are guarded"),
        };
        self.numbers(&[0, 1]).map(|values| self.routine(power, &values, Some(numbers())))
    }

    /// `eq` and `ne` are as for floats, and the others as if a NaN were above every other number.
    fn order(&mut self, cond: Cond, mut left: Value, mut right: Value, are_ints: bool) -> Value {
        if are_ints || matches!(cond, Cond::Eq | Cond::Ne) {
            return self.ir.compare(cond, left, right);
        }
        if let Cond::Gt | Cond::Le = cond {
            (left, right) = (right, left);
        }
        let (at_least, is_nan) =
            (self.ir.compare(Cond::Ge, left, right), self.ir.compare(Cond::Ne, left, left));
        let at_least = self.ir.binary(BinaryOp::Or, at_least, is_nan);
        if let Cond::Ge | Cond::Le = cond {
            at_least
        } else {
            self.ir.unary(UnaryOp::Not, at_least)
        }
    }

    pub(super) fn comparison(&mut self, cond: Cond) -> Option<Value> {
        let (is_equality, both) =
            (matches!(cond, Cond::Eq | Cond::Ne), self.tags(0) | self.tags(1));
        let truth = if let Some(values) = self.numbers(&[0, 1]) {
            self.by_type(&values, &|this, it, are_ints| this.order(cond, it[0], it[1], are_ints))
        } else if both == STRING.into() {
            let order = |_: &mut KotoVm, operands: &[KValue]| match operands {
                [KValue::Str(left), KValue::Str(right)] => (left.cmp(right) as i64).into(),
                _ => unreachable!("they are guarded"),
            };
            let strings = [0, 1].map(|at| self.typed(at, STRING));
            let sign = self.routine(order, &strings, Some(INT.into()));
            let (sign, zero) = (self.ir.unbox(INT, sign), self.ir.constant(0_i64));
            self.ir.compare(cond, sign, zero)
        } else if is_equality && both == BOOL.into() {
            let [left, right] = [0, 1].map(|at| self.payload(at, BOOL));
            self.ir.compare(cond, left, right)
        } else {
            let null = (0..2).find(|&at| is_equality && self.expects(at, NULL))?;
            self.typed(null, NULL);
            let wanted = if cond == Cond::Eq { NULL.into() } else { Type::ANY.tags() - NULL };
            self.ir.is_type(self.operand(1 - null), Type::any(wanted))
        };
        Some(self.ir.boxed(BOOL, truth))
    }

    /// A function of `number`, on the operands at these positions.
    pub(super) fn number_function(&mut self, name: &str, positions: &[usize]) -> Option<Value> {
        let values = self.numbers(positions)?;
        let are_ints = positions.iter().all(|&at| self.expects(at, INT));
        let bitwise = [
            ("and", BinaryOp::And),
            ("or", BinaryOp::Or),
            ("xor", BinaryOp::Xor),
            ("shift_left", BinaryOp::Shl),
            ("shift_right", BinaryOp::Shr),
        ];
        Some(match (name, &values[..]) {
            ("sqrt", &[value]) => {
                let value = self.float(value);
                let root = self.ir.unary(UnaryOp::Sqrt, value);
                self.ir.boxed(FLOAT, root)
            }
            ("negate" | "abs", [_]) => self.by_type(&values, &|this, it, is_int| {
                let mut result = this.ir.unary(
                    if name == "abs" && !is_int { UnaryOp::Abs } else { UnaryOp::Neg },
                    it[0],
                );
                if name == "abs" && is_int {
                    result = this.ir.binary(BinaryOp::Max, result, it[0]);
                }
                this.ir.boxed(if is_int { INT } else { FLOAT }, result)
            }),
            ("floor" | "ceil" | "to_int", [_]) => self.by_type(&values, &|this, it, is_int| {
                let rounding = [("floor", UnaryOp::Floor), ("ceil", UnaryOp::Ceil)]
                    .into_iter()
                    .find(|it| it.0 == name && !is_int);
                let rounded = rounding.map_or(it[0], |(_, op)| this.ir.unary(op, it[0]));
                let whole = if is_int {
                    rounded
                } else {
                    this.ir.convert(Conversion::Signed, rounded, Repr::I64)
                };
                this.ir.boxed(INT, whole)
            }),
            ("min" | "max", &[left, right]) => {
                let is_greater = self.by_type(&values, &|this, it, are_ints| {
                    this.order(Cond::Gt, it[0], it[1], are_ints)
                });
                self.choose(is_greater, |_, is_greater| {
                    [if is_greater == (name == "max") { left } else { right }]
                })[0]
            }
            (_, &[left, right])
                if let Some(&(_, op)) = bitwise.iter().find(|it| it.0 == name && are_ints) =>
            {
                let [left, right] = [left, right].map(|it| self.ir.unbox(INT, it));
                if let BinaryOp::Shl | BinaryOp::Shr = op {
                    self.guard(Cond::ULt, right, 64_i64);
                }
                let bits = self.ir.binary(op, left, right);
                self.ir.boxed(INT, bits)
            }
            // The others have no effects either. One that fails gives null here, and fails again after the exit.
            _ => {
                let call = |vm: &mut KotoVm, operands: &[KValue]| {
                    vm.require_registers(0, true);
                    vm.call_function(operands[0].clone(), &operands[1..]).unwrap_or_default()
                };
                let result = self.routine(
                    call,
                    &[&[self.operand(0)], &values[..]].concat(),
                    Some(numbers() | BOOL | NULL),
                );
                self.require(result, Type::any(numbers() | BOOL))
            }
        })
    }
}
