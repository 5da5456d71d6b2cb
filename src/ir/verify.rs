//! The verifier: the rules that span instructions, and those of each instruction once more.

mod endings;
mod states;

pub(crate) use states::MAX_FRAME_DEPTH;

use super::error::ensure;
use super::{
    Block, Edge, Error, Function, Inst, Module, Op, Place, ResultTypes, Value, check_signature,
};
use crate::analysis::{Cfg, Dominators};

/// Checks that a function is valid: that passes, the interpreter and a back end can take it.
///
/// It checks structure, representations, dominance and frame states. It cannot check that the
/// function is defined, or that the types it claims are true: the interpreter does that.
pub fn verify(module: &Module, function: &Function) -> Result<(), Error> {
    let cfg = Cfg::new(function);
    let dominators = Dominators::new(&cfg);
    let mut verifier = Verifier {
        module,
        function,
        cfg,
        dominators,
        defined: vec![false; function.inst_bound()],
        states: states::Checked::new(function),
    };
    verifier.run().map_err(|error| error.in_function(function.name()))
}

/// Checks every function that a module defines.
pub fn verify_module(module: &Module) -> Result<(), Error> {
    module.funcs().filter_map(|func| module.body(func)).try_for_each(|body| verify(module, body))
}

struct Verifier<'a> {
    module: &'a Module,
    function: &'a Function,
    cfg: Cfg,
    dominators: Dominators<Block>,
    /// The instructions passed so far, which orders those of one block.
    defined: Vec<bool>,
    states: states::Checked,
}

impl Verifier<'_> {
    fn run(&mut self) -> Result<(), Error> {
        let function = self.function;
        function.result_types().iter().try_for_each(|&ty| self.module.check_type(ty))?;
        for value in (0..function.value_bound()).map(Value::from_index) {
            self.module.check_type(function.type_of(value))?;
            function
                .as_const(value)
                .map_or(Ok(()), |constant| self.module.check_const(constant))?;
        }
        // Structure comes first, because the rules of instructions lean on it.
        for block in function.blocks() {
            function.check_ending(block)?;
        }
        for block in function.blocks() {
            let mut in_flight = self.is_landing(block);
            for inst in function.insts(block) {
                self.inst(block, inst, in_flight).map_err(|error| error.at(Place::Inst(inst)))?;
                in_flight &= !function.op(inst).is_call();
                self.defined[inst.index()] = true;
            }
            for &edge in function.edges(block) {
                self.edge(block, edge).map_err(|error| error.at(Place::Edge(edge)))?;
            }
        }
        Ok(())
    }

    fn is_landing(&self, block: Block) -> bool {
        let function = self.function;
        self.cfg.incoming(block).iter().any(|&edge| {
            let last = function.last_inst(function.source(edge));
            last.and_then(|last| function.handler(last)).is_some_and(|pair| pair.1 == block)
        })
    }

    fn inst(&mut self, block: Block, inst: Inst, in_flight: bool) -> Result<(), Error> {
        let (function, op) = (self.function, self.function.op(inst));
        let mut types = ResultTypes::new();
        check_signature(self.module, function, op, function.args(inst), &mut types)?;
        for (result, ty) in function.results(inst).zip(types) {
            ensure!(
                function.repr(result) == ty.repr(),
                "`{}` yields {}, not {}",
                op.name(),
                ty.repr(),
                function.repr(result)
            );
        }
        ensure!(
            !op.is_terminator() || function.next_inst(inst).is_none(),
            "`{}` must be the last instruction of its block",
            op.name()
        );
        if !self.dominators.order().is_reachable(block) {
            return self.states.check(self.module, function, inst);
        }
        ensure!(
            op != Op::Catch || in_flight,
            "`catch` must stand in the target of an exception edge, before any call"
        );
        self.states.check(self.module, function, inst)?;
        function.args(inst).iter().try_for_each(|&arg| self.available(arg, block))?;
        let mut held = Ok(());
        if let Some(state) = function.state_of(inst) {
            function.for_each_operand(state, |operand| {
                if let (Ok(()), Some(value)) = (&held, operand.value()) {
                    held = self.available(value, block);
                }
            });
        }
        held
    }

    fn edge(&self, block: Block, edge: Edge) -> Result<(), Error> {
        let (function, target) = (self.function, self.function.target(edge));
        if function.last_inst(block).is_some_and(|last| function.handler(last).is_some()) {
            let is_private =
                function.params(target).is_empty() && self.cfg.incoming(target).len() == 1;
            ensure!(
                is_private,
                "{} follows an instruction with an exception edge, so it can have no parameter and no other predecessor",
                function.block_label(target)
            );
        }
        if self.dominators.order().is_reachable(block) {
            function.edge_args(edge).iter().try_for_each(|&arg| self.available(arg, block))?;
        }
        Ok(())
    }

    /// Checks a use, in a reachable block, by the instruction that the walk has come to.
    fn available(&self, value: Value, block: Block) -> Result<(), Error> {
        let function = self.function;
        let name = || {
            function.value_name(value).map_or_else(|| value.to_string(), |name| format!("`{name}`"))
        };
        let Some(home) = function.defining_block(value) else {
            return Err(Error::new(format!(
                "{} is used, but its definition has been removed",
                name()
            )));
        };
        let in_order = function.defining_inst(value).is_none_or(|inst| {
            function.block_of(inst) != Some(block) || self.defined[inst.index()]
        });
        let dominates =
            self.dominators.order().is_reachable(home) && self.dominators.dominates(home, block);
        ensure!(in_order && dominates, "{} is not defined on every path to this use", name());
        Ok(())
    }
}
