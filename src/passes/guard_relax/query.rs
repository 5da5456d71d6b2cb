//! Questions about relaxation that change nothing.

use super::GuardRelax;
use super::demands::Demands;
use super::graph::{Guard, Source, TypeGraph};
use super::reflow::Widened;
use super::repeats::Repeats;
use super::slots::SlotLinks;
use super::testable::Types;
use crate::analysis::{Cfg, Dominators, Frequencies, Loops, SsaRepair};
use crate::ir::{Category, Function, Inst, Module, Op, Type, Value};

/// What [`GuardRelax`] would do to a function, and what one more demand would cost.
///
/// A front end or a pass asks this before it specializes on a type: where no guard would have to
/// tighten, the specialized code is free, and otherwise the generic code may be the better choice.
#[derive(Debug)]
pub struct TypeDemands<'a> {
    types: Types<'a>,
    function: &'a Function,
    graph: TypeGraph,
    demands: Demands,
    relaxed: Widened,
    unguarded: Widened,
}

impl<'a> TypeDemands<'a> {
    /// The demands in a valid function, for a pass with these settings.
    pub fn new(module: &'a Module, function: &'a Function, pass: &GuardRelax) -> Self {
        let (types, cfg) = (Types::new(module, pass.exact_tags), Cfg::new(function));
        let source = Source { types, function, cfg: &cfg };
        let (mut graph, mut demands) = (TypeGraph::default(), Demands::default());
        let (mut relaxed, mut unguarded) = (Widened::default(), Widened::default());
        demands.prepare(source, &mut graph);
        // A later question may reach a slot though no demand does yet.
        let (dominators, ssa) = (Dominators::new(&cfg), &mut SsaRepair::default());
        SlotLinks::default().add_to(&mut graph, source, &dominators, ssa, |_| true);
        demands.solve(source, &mut graph, |_| true);
        if Repeats::are_possible(&graph) {
            let mut frequencies = Frequencies::default();
            frequencies.compute(function, &cfg, &dominators, &Loops::new(&cfg, dominators.order()));
            let mut repeats = Repeats::default();
            let uses = repeats.demands(source, &graph, &dominators, &frequencies);
            demands.tighten(types, &mut graph, uses, |_| true);
        }
        relaxed.after_relaxing(types, &graph, &demands, |_| true);
        unguarded.without_guards(types, &graph);
        Self { types, function, graph, demands, relaxed, unguarded }
    }

    /// Whether any of the value's type comes from a guard. If not, relying on it costs nothing.
    pub fn may_relax(&self, value: Value) -> bool {
        self.unguarded.of(&self.graph, value).is_some()
    }

    /// The type that the value has after the pass.
    pub fn relaxed_type(&self, value: Value) -> Type {
        let old = self.function.type_of(value);
        self.relaxed.of(&self.graph, value).map_or(old, |new| self.types.in_repr(new, old.repr()))
    }

    /// The type that a value's uses demand of it, if any, and whether the value is held.
    pub(crate) fn demand(&self, value: Value) -> (Option<Type>, bool) {
        let Some(node) = self.graph.find(value) else { return (None, false) };
        let bound = Some(self.demands.bound(self.types, node)).filter(|&it| it != self.types.top);
        let repr = self.function.repr(value);
        (bound.map(|bound| self.types.in_repr(bound, repr)), self.demands.is_held(node))
    }

    /// Whether relying on the value's having this type would keep any guard narrower than it
    /// would otherwise be. This is a dry run: it records nothing.
    pub fn would_constrain(&mut self, value: Value, ty: Type) -> bool {
        ty.repr().is_managed()
            && self.demands.would_change_a_guard(self.types, &self.graph, value, ty)
    }

    /// The same, for a use that relies on the sets of `category` that the value's type falls in.
    pub fn would_constrain_category(&mut self, value: Value, category: Category) -> bool {
        self.would_constrain(
            value,
            self.types.within(category, self.types.normal(self.function.type_of(value))),
        )
    }

    /// What becomes of each `guard_type`, and then of each `guard_stack` whose slot is neither aliased
    /// nor too hard to follow.
    pub fn guards(&self) -> impl Iterator<Item = GuardFate> {
        self.graph.guards.iter().map(|guard| GuardFate::new(self.function, self.types, guard))
    }
}

/// What relaxation makes of one guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardFate {
    guard: Inst,
    old: Type,
    new: Option<Type>,
    blame: Option<Inst>,
}

impl GuardFate {
    pub(super) fn new(function: &Function, types: Types<'_>, guard: &Guard) -> Self {
        let (Op::GuardType(old) | Op::GuardStack(_, old)) = function.op(guard.inst) else {
            unreachable!("only type guards are relaxed");
        };
        let new = guard
            .relaxed
            .map(|new| if guard.changes() { types.in_repr(new, old.repr()) } else { old });
        Self { guard: guard.inst, old, new, blame: guard.blame }
    }

    /// The guard.
    pub fn guard(&self) -> Inst {
        self.guard
    }

    /// What it tests before the pass.
    pub fn old_type(&self) -> Type {
        self.old
    }

    /// What it tests after the pass, unless it is removed.
    pub fn new_type(&self) -> Option<Type> {
        self.new
    }

    /// The use that keeps it from being wider still.
    pub fn blame(&self) -> Option<Inst> {
        self.blame
    }
}
