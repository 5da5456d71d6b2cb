//! What a value may be, and what an instruction makes of that.

use crate::ir::{Const, Editor, Inst, Module, Op, Type, Value};
use crate::passes::values::fold::{evaluate, result_type, test_type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::passes) enum Estimate {
    Const(Const),
    Typed(Type),
}

impl Estimate {
    /// What the function itself says of a value.
    #[inline]
    pub(in crate::passes) fn declared(editor: &Editor<'_>, value: Value) -> Self {
        editor.as_const(value).map_or(Self::Typed(editor.type_of(value)), Self::Const)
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

    /// Whether [`of_result`](Self::of_result) or [`edge_taken`](Self::edge_taken) looks at the
    /// arguments of an operation.
    #[inline]
    pub(super) fn follows(op: Op) -> bool {
        use Op::{Assume, Binary, Box, Branch, Checked, Compare, Convert, GuardType, GuardValue};
        use Op::{IsType, Select, Switch, Unary, Unbox};
        matches!(op, Unary(_) | Binary(_) | Checked(_) | Compare(_) | Convert(..) | Select)
            || matches!(op, Box(_) | Unbox(_) | IsType(_) | GuardType(_) | GuardValue | Assume(_))
            || matches!(op, Branch | Switch)
    }

    /// An instruction's first result, given its arguments. `None` if they tell nothing.
    #[inline]
    pub(in crate::passes) fn of_result(
        editor: &Editor<'_>,
        inst: Inst,
        of: impl Fn(Value) -> Self,
    ) -> Option<Self> {
        let (module, op, args) = (editor.module(), editor.op(inst), editor.args(inst));
        let constant = |position: usize| of(args[position]).constant();
        let found = match op {
            Op::Unary(_) | Op::Convert(..) => evaluate(op, &[constant(0)?]),
            Op::Binary(_) | Op::Checked(_) | Op::Compare(_) => {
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
                editor.result(inst).filter(|&result| editor.repr(result).is_managed())?;
                return result_type(module, op, |position| of(args[position]).ty(module))
                    .map(Self::Typed);
            }
        };
        found.map(Self::Const)
    }

    /// The index of the edge that a branch or switch with this many takes on it, if that is known.
    pub(in crate::passes) fn edge_taken(self, edges: usize) -> Option<usize> {
        Some(match self.constant()? {
            Const::Bool(condition) => usize::from(!condition),
            index => usize::try_from(index.as_int()?).unwrap_or(usize::MAX).min(edges - 1),
        })
    }
}
