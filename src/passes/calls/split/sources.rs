//! Where a function's results come from.
//!
//! This is only a forecast, which chooses a variant's signature before the variant is made. It does
//! not tell whether an object has leaked, and [`variant`](super::variant) checks all of it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::SplitCalls;
use super::key::Shape;
use crate::analysis::Cfg;
use crate::ir::{Const, Func, Function, Inst, Module, Op, Value, ValueDef};
use crate::passes::Context;
use crate::passes::calls::webs::renamed;

/// The most things that a split result may be.
const MAX_SOURCES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Constant(Const),
    Param(usize),
    Fresh(Shape),
}

/// What a result may be. `None` if it may be anything else, or too many things.
pub(super) type Sources = Option<Vec<Source>>;

/// A function, and the position of a result.
type Outlet = (Func, usize);

/// The forecasts so far, each with the version of the body that it was made from.
#[derive(Default)]
pub(super) struct Forecasts(FxHashMap<Outlet, (u64, Sources)>);

/// Visits the definitions behind some values, looking through merges, boxes and refinements. `visit` may
/// ask for more values to be traced, and stops the walk with `None`.
pub(super) fn trace(
    function: &Function,
    cfg: &Cfg,
    mut values: Vec<Value>,
    mut visit: impl FnMut(ValueDef, &mut Vec<Value>) -> Option<()>,
) -> Option<()> {
    let mut seen = FxHashSet::default();
    while let Some(value) = values.pop() {
        match function.def(value) {
            _ if !seen.insert(value) => {}
            ValueDef::Param(block, position) if block != function.entry() => {
                values.extend(cfg.incoming_args(function, block, position))
            }
            ValueDef::Result(inst, _) if !renamed(function, inst).is_empty() => {
                values.extend(renamed(function, inst))
            }
            def => visit(def, &mut values)?,
        }
    }
    Some(())
}

impl Forecasts {
    /// The sources of a result. Those of recursive functions are a least fixpoint.
    pub(super) fn of(
        &mut self,
        settings: &SplitCalls,
        module: &Module,
        context: &mut Context,
        outlet: Outlet,
    ) -> Sources {
        let mut open = Vec::new();
        self.so_far(module, outlet, &mut open);
        let mut changed = !open.is_empty();
        while std::mem::take(&mut changed) {
            let mut next = 0;
            while let Some(&(func, position)) = open.get(next) {
                next += 1;
                let body = module.body(func).expect("only a function with a body is opened");
                let size = body.inst_count();
                let is_affordable = size <= settings.max_callee_size && context.work(size);
                let known = self.0[&(func, position)].1.clone().filter(|_| is_affordable);
                let found = known.and_then(|it| self.extend(it, module, body, position, &mut open));
                let entry = self.0.get_mut(&(func, position)).expect("it was opened");
                changed |= entry.1 != found;
                entry.1 = found;
            }
        }
        self.so_far(module, outlet, &mut open)
    }

    /// What is known of a result. One that has not been looked at starts empty, and is added to `open`.
    fn so_far(&mut self, module: &Module, outlet: Outlet, open: &mut Vec<Outlet>) -> Sources {
        let version = module.body(outlet.0)?.version();
        if self.0.get(&outlet).is_none_or(|known| known.0 != version) {
            self.0.insert(outlet, (version, Some(Vec::new())));
            open.push(outlet);
        }
        self.0[&outlet].1.clone()
    }

    fn extend(
        &mut self,
        mut sources: Vec<Source>,
        module: &Module,
        body: &Function,
        position: usize,
        open: &mut Vec<Outlet>,
    ) -> Sources {
        let returns = body.blocks().filter_map(|block| body.last_inst(block));
        let returns = returns.filter(|&last: &Inst| body.op(last) == Op::Return);
        let returned = returns.map(|last| body.args(last)[position]).collect();
        let mut add = |source| {
            sources.extend((!sources.contains(&source)).then_some(source));
            (sources.len() <= MAX_SOURCES).then_some(())
        };
        trace(body, &Cfg::new(body), returned, |def, more| match def {
            ValueDef::Const(Const::Outside(_)) => None,
            ValueDef::Const(constant) => add(Source::Constant(constant)),
            ValueDef::Param(_, position) => add(Source::Param(position)),
            ValueDef::Result(inst, position) => {
                let Op::Call(callee, _) = body.op(inst) else {
                    return add(Source::Fresh(Shape::of(body, inst, module)?));
                };
                let inner = self.so_far(module, (callee, position), open)?;
                inner.into_iter().try_for_each(|source| {
                    let Source::Param(position) = source else { return add(source) };
                    more.push(body.args(inst)[position]);
                    Some(())
                })
            }
        })?;
        Some(sources)
    }
}
