//! The verifier: the rules that span instructions, and those that the editor checks for each one.

mod availability;
mod bindings;
mod counts;
mod endings;
mod states;
mod tail_calls;

pub(crate) use states::MAX_FRAME_DEPTH;

use super::error::ensure;
use super::{
    Block, Edge, Error, Function, Inst, Module, Op, Operand, Place, ResultTypes, Value,
    check_signature,
};
use crate::analysis::{Cfg, Dominators};
use availability::Availability;
use states::States;

/// A list of at most this length is checked again for each state that has it. For a longer one the
/// result is cached, since many states may share it.
const SHORT_LIST: usize = 16;

/// Checks that a function is valid: that passes, the interpreter and a back end can take it.
///
/// It checks structure, representations, dominance and frame states. It cannot check that the
/// function is defined, or that the types it claims are true: the interpreter does that.
pub fn verify(module: &Module, function: &Function) -> Result<(), Error> {
    let cfg = Cfg::new(function);
    let dominators = Dominators::new(&cfg);
    let verifier = Verifier {
        module,
        function,
        cfg: &cfg,
        dominators: &dominators,
        availability: Availability::new(function, &dominators),
        states: States::new(module, function),
        owned: &[],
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
    cfg: &'a Cfg,
    dominators: &'a Dominators<Block>,
    availability: Availability<'a>,
    states: States<'a>,
    owned: &'a [Operand],
}

impl Verifier<'_> {
    fn run(mut self) -> Result<(), Error> {
        let function = self.function;
        function.result_types().iter().try_for_each(|&ty| self.module.check_type(ty))?;
        for value in (0..function.value_bound()).map(Value::from_index) {
            self.module.check_type(function.type_of(value))?;
            function
                .as_const(value)
                .map_or(Ok(()), |constant| self.module.check_const(constant))?;
        }
        // Block endings come first, since checking an instruction reads its block's edges.
        for block in function.blocks() {
            function.check_ending(block)?;
        }
        for block in function.blocks() {
            let mut has_exception = self.is_landing(block);
            for inst in function.insts(block) {
                self.inst(block, inst, has_exception)
                    .map_err(|error| error.at(Place::Inst(inst)))?;
                has_exception &= !function.op(inst).is_call();
            }
            for &edge in function.edges(block) {
                self.edge(block, edge).map_err(|error| error.at(Place::Edge(edge)))?;
            }
        }
        self.states.check_names()
    }

    fn is_landing(&self, block: Block) -> bool {
        let function = self.function;
        self.cfg.incoming(block).iter().any(|&edge| {
            let last = function.last_inst(function.source(edge));
            last.and_then(|last| function.handler(last)).is_some_and(|pair| pair.1 == block)
        })
    }

    fn inst(&mut self, block: Block, inst: Inst, has_exception: bool) -> Result<(), Error> {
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
        if let Op::Host(host_op, Some(_)) = op {
            let decl = self.module.host_op(host_op);
            ensure!(
                decl.lock().is_none(),
                "`{}` is for a lock, so it touches no slots",
                decl.name()
            );
        }
        ensure!(
            !function.is_frame_local(inst) || function.frame_size(inst, self.module).is_some(),
            "only a `new` can be `frame_local`, if its length is constant and its layout is not open, changing or never virtual, and is not counted nor holds what is"
        );
        if !self.dominators.order().is_reachable(block) {
            return self.states.check_use(inst);
        }
        if function.is_tail_call(inst) {
            tail_calls::check(self.module, function, inst)?;
        }
        ensure!(
            op != Op::Catch || has_exception,
            "`catch` must stand in the target of an exception edge, before any call"
        );
        self.states.check_use(inst)?;
        counts::check_inst(self.module, function, inst, &mut self.owned)?;
        let at = self.availability.before(block, inst);
        function.args(inst).iter().try_for_each(|&arg| self.availability.check(arg, at))?;
        function.state_of(inst).map_or(Ok(()), |state| self.availability.check_state(state, at))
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
            let end = (block, u32::MAX);
            function
                .edge_args(edge)
                .iter()
                .try_for_each(|&arg| self.availability.check(arg, end))?;
        }
        Ok(())
    }
}
