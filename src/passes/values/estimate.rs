//! The lattice of conditional constant and type propagation, and its transfer function.
//!
//! A value is one constant, or any value of a type. Two different constants join to a type, and
//! types join as the module orders them, so an estimate rises at most once for each tag and each
//! level of layouts.

use super::fold::{evaluate, result_type, test_type};
use crate::dataflow::ForwardValues;
use crate::ir::{Const, Editor, Function, Inst, Module, Op, Type, Value};

/// What a value may be. The bottom, a value that is never computed, is left to the solver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Estimate {
    Const(Const),
    Typed(Type),
}

/// The analysis of one function.
#[derive(Clone, Copy)]
pub(crate) struct Estimates<'a> {
    pub(crate) module: &'a Module,
    pub(crate) function: &'a Function,
}

impl ForwardValues for Estimates<'_> {
    type State = Estimate;

    #[inline]
    fn unknown(&self, value: Value) -> Estimate {
        Estimate::declared(self.function, value)
    }

    #[inline]
    fn join(&self, value: Value, state: &mut Estimate, other: &Estimate) -> bool {
        if state == other {
            return false;
        }
        let joined = self.within_type(value, state.join(self.module, *other));
        let has_risen = match (*state, joined) {
            (Estimate::Typed(old), Estimate::Typed(new)) => !self.module.is_subtype(new, old),
            (old, new) => old != new,
        };
        if has_risen {
            *state = joined;
        }
        has_risen
    }

    #[inline]
    fn follows(&self, inst: Inst) -> bool {
        use Op::{Assume, Binary, Box, Checked, Compare, Convert, GuardType, GuardValue};
        use Op::{CheckedUnsigned, IsType, Select, Unary, Unbox};
        let op = self.function.op(inst);
        matches!(op, Unary(_) | Binary(_) | Compare(_) | Convert(..) | Select)
            || matches!(op, Checked(_) | CheckedUnsigned(_))
            || matches!(op, Box(_) | Unbox(_) | IsType(_) | GuardType(_) | GuardValue | Assume(_))
    }

    #[inline]
    fn transfer(
        &self,
        inst: Inst,
        result: Value,
        of: impl Fn(Value) -> Estimate,
    ) -> Option<Estimate> {
        self.beyond_type(result, self.of_result(inst, of)?)
    }

    #[inline]
    fn transfer_param(&self, param: Value, argument: Estimate) -> Option<Estimate> {
        self.beyond_type(param, argument)
    }

    fn edge_taken(&self, operand: &Estimate, edges: usize) -> Option<usize> {
        operand.edge_taken(edges)
    }
}

impl Estimates<'_> {
    /// What `estimate` adds to the declared type of `value`, if anything.
    #[inline]
    pub(crate) fn beyond_type(&self, value: Value, estimate: Estimate) -> Option<Estimate> {
        let own = self.function.type_of(value);
        let adds_nothing =
            matches!(estimate, Estimate::Typed(ty) if self.module.is_subtype(own, ty));
        (!adds_nothing).then(|| self.within_type(value, estimate))
    }

    #[inline]
    fn within_type(&self, value: Value, estimate: Estimate) -> Estimate {
        match estimate {
            Estimate::Typed(ty) => {
                Estimate::Typed(self.module.meet(self.function.type_of(value), ty))
            }
            constant => constant,
        }
    }

    /// An instruction's first result, given its arguments. `None` if they tell nothing.
    #[inline]
    fn of_result(&self, inst: Inst, of: impl Fn(Value) -> Estimate) -> Option<Estimate> {
        let Self { module, function } = *self;
        let (op, args) = (function.op(inst), function.args(inst));
        let constant = |position: usize| of(args[position]).constant();
        let found = match op {
            Op::Unary(_) | Op::Convert(..) => evaluate(op, &[constant(0)?]),
            Op::Binary(_) | Op::Checked(_) | Op::CheckedUnsigned(_) | Op::Compare(_) => {
                evaluate(op, &[constant(0)?, constant(1)?])
            }
            Op::IsType(asked) => test_type(module, of(args[0]).ty(module), asked).map(Const::Bool),
            Op::GuardValue if constant(1).is_some() => constant(1),
            Op::Select => {
                return Some(match constant(0) {
                    Some(condition) => of(args[if condition == Const::Bool(true) { 1 } else { 2 }]),
                    None => of(args[1]).join(module, of(args[2])),
                });
            }
            _ => {
                function.result(inst).filter(|&result| function.repr(result).is_managed())?;
                return result_type(module, op, |position| of(args[position]).ty(module))
                    .map(Estimate::Typed);
            }
        };
        found.map(Estimate::Const)
    }
}

impl Estimate {
    /// What the function itself says of a value.
    #[inline]
    pub(super) fn declared(function: &Function, value: Value) -> Self {
        function.as_const(value).map_or(Self::Typed(function.type_of(value)), Self::Const)
    }

    pub(super) fn ty(self, module: &Module) -> Type {
        match self {
            Self::Const(constant) => module.const_type(constant),
            Self::Typed(ty) => ty,
        }
    }

    fn constant(self) -> Option<Const> {
        match self {
            Self::Const(constant) => Some(constant),
            Self::Typed(_) => None,
        }
    }

    #[inline]
    pub(super) fn join(self, module: &Module, other: Self) -> Self {
        if self == other {
            self
        } else {
            Self::Typed(module.join(self.ty(module), other.ty(module)))
        }
    }

    /// An instruction's first result, given its arguments. `None` if they tell nothing.
    #[inline]
    pub(super) fn of_result(
        editor: &Editor<'_>,
        inst: Inst,
        of: impl Fn(Value) -> Self,
    ) -> Option<Self> {
        Estimates { module: editor.module(), function: editor }.of_result(inst, of)
    }

    /// The position of the edge that a `branch` or `switch` takes on this operand, if that is known.
    pub(super) fn edge_taken(self, edges: usize) -> Option<usize> {
        Some(match self.constant()? {
            Const::Bool(condition) => usize::from(!condition),
            index => usize::try_from(index.as_int()?).unwrap_or(usize::MAX).min(edges - 1),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_laws;

    #[test]
    fn estimates_obey_the_lattice_laws() {
        let module = crate::text::parse(
            "unheap 1
             tag int: i64
             tag nil
             tag yes
             layout Shape { id: i64 }
             layout Circle: Shape
             layout Square: Shape
             layout Other { id: i64 }
             func @f(%all: any, %a: any<int>, %b: any<nil>, %c: any<int | nil>, %d: any<Shape>,
                     %e: any<Circle>, %f: any<Square>, %g: any<Other>, %h: any<Circle | nil>) {
               return
             }",
        )
        .unwrap();
        let function = module.body(module.find_func("f").unwrap()).unwrap();
        let (analysis, params) =
            (Estimates { module: &module, function }, function.params(function.entry()));
        let types = params.iter().map(|&param| analysis.unknown(param));
        let constants =
            ["nil", "yes"].map(|tag| Estimate::Const(Const::Tag(module.find_tag(tag).unwrap())));
        // A type has several spellings, which joining with an empty type makes one.
        let empty = Type::any(crate::ir::TagSet::EMPTY);
        let canonical = |estimate| match estimate {
            Estimate::Typed(ty) => {
                Estimate::Typed(ty.with_tags(module.possible_tags(module.join(empty, ty))))
            }
            constant => constant,
        };
        let estimates: Vec<_> = types.chain(constants).map(canonical).collect();
        assert_laws(
            None,
            |random| Some(random.of(&estimates)),
            |state, other| match (&mut *state, other) {
                (_, None) => false,
                (None, _) => state.replace(other.unwrap()).is_none(),
                (Some(state), Some(other)) => {
                    let has_risen = analysis.join(params[0], state, other);
                    *state = canonical(*state);
                    has_risen
                }
            },
        );
    }
}
