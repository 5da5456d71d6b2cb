//! Arithmetic in a language whose integers become floats when they meet one.

use unheap::ir::{BinaryOp, Builder, Cond, Conversion, Repr, Tag, TagSet, Type, UnaryOp, Value};

use super::{Bytecode, Translator};

/// The tags of a language's `i64` and `f64` numbers.
///
/// Its methods take values that are known to be numbers, as [`Translator::bet_all`] gives them. They branch
/// only on those that may have either tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Numbers {
    int: Tag,
    float: Tag,
}

impl From<Numbers> for TagSet {
    fn from(numbers: Numbers) -> Self {
        TagSet::from(numbers.int) | numbers.float
    }
}

impl Numbers {
    /// The two tags.
    pub const fn new(int: Tag, float: Tag) -> Self {
        Self { int, float }
    }

    /// A number as an `f64`.
    pub fn to_float<L: Bytecode>(self, translator: &mut Translator<'_, L>, number: Value) -> Value {
        let unbox = |translator: &mut Translator<'_, L>, is_int| {
            let ir = &mut translator.ir;
            let payload = ir.unbox(if is_int { self.int } else { self.float }, number);
            if is_int { ir.convert(Conversion::Signed, payload, Repr::F64) } else { payload }
        };
        match translator.certain_tags(number).single() {
            Some(tag) => unbox(translator, tag == self.int),
            None => {
                let is_int = translator.ir.is_type(number, Type::any(self.int));
                translator.choose(is_int, unbox)
            }
        }
    }

    /// Applies `compute` to the `i64` payloads if all the numbers are integers, and otherwise to them all as
    /// `f64`. It is told which, and is called for both if that is known only when the code runs.
    pub fn promote<'a, L: Bytecode>(
        self,
        translator: &mut Translator<'a, L>,
        numbers: &[Value],
        compute: impl Fn(&mut Translator<'a, L>, &[Value], bool) -> Value,
    ) -> Value {
        let apply = |translator: &mut Translator<'a, L>, are_ints: bool| {
            let unbox = |&number| match are_ints {
                true => translator.ir.unbox(self.int, number),
                false => self.to_float(translator, number),
            };
            let payloads = Vec::from_iter(numbers.iter().map(unbox));
            compute(translator, &payloads, are_ints)
        };
        if !numbers.iter().all(|&it| translator.certain_tags(it).contains(self.int)) {
            return apply(translator, false);
        }
        let mut are_ints = None;
        for &number in numbers {
            if translator.certain_tags(number).contains(self.float) {
                let is_int = translator.ir.is_type(number, Type::any(self.int));
                are_ints =
                    Some(are_ints.map_or(is_int, |others| {
                        translator.ir.binary(BinaryOp::And, others, is_int)
                    }));
            }
        }
        match are_ints {
            Some(are_ints) => translator.choose(are_ints, apply),
            None => apply(translator, true),
        }
    }

    /// The same, where `compute` gives an `i64` or an `f64`, which this boxes.
    pub fn map<'a, L: Bytecode>(
        self,
        translator: &mut Translator<'a, L>,
        numbers: &[Value],
        compute: impl Fn(&mut Translator<'a, L>, &[Value], bool) -> Value,
    ) -> Value {
        self.promote(translator, numbers, |translator, payloads, are_ints| {
            let result = compute(translator, payloads, are_ints);
            let is_int = translator.ir.function().type_of(result).repr() == Repr::I64;
            translator.ir.boxed(if is_int { self.int } else { self.float }, result)
        })
    }

    /// Boxes the `f64` that `compute` makes of the numbers as floats, whatever they are.
    pub fn map_floats<L: Bytecode>(
        self,
        translator: &mut Translator<'_, L>,
        numbers: &[Value],
        compute: impl FnOnce(&mut Builder<'_>, &[Value]) -> Value,
    ) -> Value {
        let floats = Vec::from_iter(numbers.iter().map(|&it| self.to_float(translator, it)));
        let result = compute(&mut translator.ir, &floats);
        translator.ir.boxed(self.float, result)
    }

    /// `neg` or `abs`, which keep a number's tag and wrap. Any other operation takes it as a float.
    pub fn unary<L: Bytecode>(
        self,
        translator: &mut Translator<'_, L>,
        op: UnaryOp,
        number: Value,
    ) -> Value {
        if !matches!(op, UnaryOp::Neg | UnaryOp::Abs) {
            return self.map_floats(translator, &[number], |ir, it| ir.unary(op, it[0]));
        }
        self.map(translator, &[number], |translator, it, is_int| {
            if !is_int || op == UnaryOp::Neg {
                return translator.ir.unary(op, it[0]);
            }
            let negated = translator.ir.unary(UnaryOp::Neg, it[0]);
            translator.binary(BinaryOp::Max, negated, it[0])
        })
    }

    /// A number as a boxed integer. A float gets any `rounding`, and is then converted as `as` does.
    pub fn to_int<L: Bytecode>(
        self,
        translator: &mut Translator<'_, L>,
        rounding: Option<UnaryOp>,
        number: Value,
    ) -> Value {
        self.map(translator, &[number], |translator, it, is_int| {
            if is_int {
                return it[0];
            }
            let rounded = rounding.map_or(it[0], |op| translator.ir.unary(op, it[0]));
            translator.ir.convert(Conversion::Signed, rounded, Repr::I64)
        })
    }

    /// A bitwise operation on two operands, if both are expected to be integers. A shift exits unless its
    /// count is from 0 to 63.
    pub fn bitwise<L: Bytecode>(
        self,
        translator: &mut Translator<'_, L>,
        op: BinaryOp,
        positions: [usize; 2],
    ) -> Option<Value> {
        translator.bet_all(&positions, self.int)?;
        let [left, right] = positions.map(|position| translator.payload(position, self.int));
        if !matches!(op, BinaryOp::And | BinaryOp::Or | BinaryOp::Xor) {
            translator.guard(Cond::ULt, right, 64_i64);
        }
        let result = translator.binary(op, left, right);
        Some(translator.boxed(self.int, result))
    }

    /// Compares two numbers in the order by which they are sorted, in which a NaN is the greatest. `eq` and
    /// `ne` are as for floats.
    pub fn order<L: Bytecode>(
        self,
        translator: &mut Translator<'_, L>,
        cond: Cond,
        numbers: &[Value],
    ) -> Value {
        self.promote(translator, numbers, |translator, it, are_ints| {
            if are_ints || matches!(cond, Cond::Eq | Cond::Ne) {
                return translator.compare(cond, it[0], it[1]);
            }
            let is_swapped = matches!(cond, Cond::Gt | Cond::Le);
            let (left, right) = if is_swapped { (it[1], it[0]) } else { (it[0], it[1]) };
            let at_least = translator.compare(Cond::Ge, left, right);
            let is_nan = translator.compare(Cond::Ne, left, left);
            let at_least = translator.binary(BinaryOp::Or, at_least, is_nan);
            match cond {
                Cond::Ge | Cond::Le => at_least,
                _ => translator.ir.unary(UnaryOp::Not, at_least),
            }
        })
    }
}
