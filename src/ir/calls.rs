//! What a function's own instructions tell of its calls and closures.

use super::{Const, Func, Function, Inst, Module, Op, Operand, State};

impl Function {
    /// The function that a `new` makes a closure of, if that is a constant.
    pub(crate) fn code_of_new(&self, inst: Inst, module: &Module) -> Option<Func> {
        let Op::New(layout) = self.op(inst) else { return None };
        let code = module.code_field(layout)?;
        let position = module.required_fields(layout).iter().position(|&field| field == code)?;
        match self.as_const(self.args(inst)[position])? {
            Const::Func(func) => Some(func),
            _ => None,
        }
    }

    /// Whether a frame of the state holds a pinned value.
    pub(crate) fn has_pinned(&self, state: State) -> bool {
        let mut operands = self.frames(state).flat_map(|frame| self.frame(frame).values());
        operands.any(|operand| matches!(operand, Operand::Pinned(_)))
    }

    /// Every constant that it has had a use for.
    pub(crate) fn constants(&self) -> &[Const] {
        &self.constants
    }
}
