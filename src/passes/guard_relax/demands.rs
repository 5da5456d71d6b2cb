//! Carries demands backward to the guards: the lattice of demands, on the sparse solver.
//!
//! A use may demand more than its operand's type gives. It must then depend on a test whose result it
//! does not take, such as an `is_type` branch or a guard on another name for the value. The pass
//! cannot tell which, so it *holds* the value: it and all its other names keep their types.

use super::graph::{Guard, GuardId, NodeId, Rule, Source, TypeGraph};
use super::testable::Types;
use super::uses::{Use, collector};
use crate::dataflow::{SparseAnalysis, SparseSolution};
use crate::ir::{EntitySet, Inst, Recipe, TagSet, Type, Value, ValueDef};

/// All that is demanded of a node. A narrower type is higher in the lattice, and a held node is
/// higher than one that is not.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Demand {
    bound: Type,
    is_held: bool,
}

impl Demand {
    fn of(bound: Type) -> Self {
        Self { bound, is_held: false }
    }

    fn held(bound: Type) -> Self {
        Self { bound, is_held: true }
    }

    #[inline(always)]
    fn join(&mut self, types: Types<'_>, other: &Self) -> bool {
        let rises = !types.fits(self.bound, other.bound) || other.is_held && !self.is_held;
        if rises {
            self.bound = types.meet(self.bound, other.bound);
            self.is_held |= other.is_held;
        }
        rises
    }
}

type Solution = SparseSolution<NodeId, Demand>;

/// The problem, with the demand that is being followed.
struct Backward<'a> {
    types: Types<'a>,
    graph: &'a TypeGraph,
    /// In a dry run, the real solution, from which the nodes start.
    base: Option<&'a Solution>,
    user: Option<Inst>,
    /// Each guard that has been visited, with the test that it then needed and the use that asked.
    tests: &'a mut Vec<Test>,
}

type Test = (GuardId, Option<Type>, Option<Inst>);

impl SparseAnalysis for Backward<'_> {
    type Node = NodeId;
    type State = Demand;

    #[inline]
    fn initial(&self, node: NodeId) -> Demand {
        self.base.and_then(|base| base.get(node).copied()).unwrap_or(Demand::of(self.types.top))
    }

    #[inline(always)]
    fn join(&self, node: NodeId, state: &mut Demand, other: &Demand) -> bool {
        if !state.join(self.types, other) {
            return false;
        }
        let own = self.graph.nodes[node].ty;
        if state.is_held || !self.types.fits(own, state.bound) {
            *state = Demand::held(self.types.meet(state.bound, own));
        }
        true
    }

    #[inline]
    fn transfer(&mut self, node: NodeId, solution: &mut Solution) -> usize {
        let (types, graph) = (self.types, self.graph);
        let demand = *solution.get(node).expect("a queued node has a state");
        let rule = graph.nodes[node].rule;
        let mut test = None;
        if let Rule::Guard(guard) = rule {
            test = self.test_for(&graph.guards[guard], demand);
            self.tests.push((guard, test, self.user));
        }
        // The inputs must supply what the node's own test or assumption does not.
        let onward = Demand {
            bound: types.residue(demand.bound, graph.filter(types, node, |_| test)),
            is_held: demand.is_held && rule != Rule::Merge,
        };
        let mut steps = 1;
        if onward != Demand::of(types.top) {
            for input in graph.inputs(node) {
                solution.raise(self, input, &onward);
                steps += 1;
            }
        }
        if demand.is_held {
            for output in graph.outputs(node) {
                if graph.nodes[output].rule != Rule::Merge {
                    solution.raise(self, output, &Demand::held(types.top));
                }
                steps += 1;
            }
        }
        steps
    }
}

impl Backward<'_> {
    /// Solves one demand before any other is added, so that a guard's change has one use to blame. Says
    /// whether `may_work` let it finish.
    #[inline]
    fn follow(
        &mut self,
        solution: &mut Solution,
        (node, demand): (NodeId, Demand),
        user: Option<Inst>,
        may_work: &mut impl FnMut(usize) -> bool,
    ) -> bool {
        self.user = user;
        !solution.raise(self, node, &demand) || solution.solve(self, may_work)
    }

    /// Follows the demand of each use in turn.
    fn follow_uses(
        &mut self,
        solution: &mut Solution,
        uses: &[Use],
        may_work: &mut impl FnMut(usize) -> bool,
    ) -> bool {
        uses.iter().all(|&(value, ty, user)| {
            self.demand_of_use(value, ty)
                .is_none_or(|demand| self.follow(solution, demand, Some(user), may_work))
        })
    }

    /// What a guard must test to meet `demand`. `None` if it can go.
    #[inline]
    fn test_for(&self, guard: &Guard, demand: Demand) -> Option<Type> {
        if demand.is_held {
            return Some(guard.tested);
        }
        let input = self.graph.inputs(guard.node).next();
        let known = input.map_or(self.types.top, |input| self.graph.nodes[input].ty);
        self.types.widest_test(guard.tested, known, demand.bound)
    }

    /// The node of `value`, and the demand on it of a use that relies on `ty`.
    #[inline]
    fn demand_of_use(&self, value: Value, ty: Type) -> Option<(NodeId, Demand)> {
        let node = self.graph.find(value)?;
        let (ty, known) = (self.types.normal(ty), self.graph.nodes[node].ty);
        // A host may know an object's layout from its tag alone. If no guard tests a layout under
        // that tag, the use can depend only on the tag.
        let is_layout_implied = ty.layout().is_some()
            && known.layout().is_none()
            && known.tags().single().is_some_and(|tag| {
                self.types.module.object_tags().contains(tag)
                    && !self.graph.tested_by_layout.contains(tag)
            });
        let bound = if is_layout_implied { known.with_tags(known.tags() & ty.tags()) } else { ty };
        Some((node, Demand::of(bound)))
    }

    /// Whether a node has a type that does not follow from its inputs, and so rests on something that
    /// the graph does not show. An empty type counts too: it marks code that never runs, and that may
    /// not be valid for any input that a wider guard would let through.
    #[inline]
    fn has_unexplained_type(&self, node: NodeId) -> bool {
        let Self { types, graph, .. } = *self;
        let (own, filter) = (graph.nodes[node].ty, graph.filter(types, node, |it| Some(it.tested)));
        let follows = |input| types.fits(types.meet(graph.nodes[input].ty, filter), own);
        // Most nodes have the very type of their filter, which explains it whatever the inputs are.
        own.tags().is_empty() || own != filter && !graph.inputs(node).all(follows)
    }
}

/// The demands on the nodes of a [`TypeGraph`].
#[derive(Debug, Default)]
pub(super) struct Demands {
    solution: Solution,
    dry_run: Solution,
    tests: Vec<Test>,
    uses: Vec<Use>,
    seen_recipes: EntitySet<Recipe>,
}

impl Demands {
    /// Builds the graph of a function's values, and lists the uses that demand something of them.
    pub(super) fn prepare(&mut self, source: Source<'_>, graph: &mut TypeGraph) {
        self.uses.clear();
        graph.build(source, collector(source, &mut self.seen_recipes, &mut self.uses));
    }

    /// Follows every demand, and gives each guard its relaxed type and the use to blame for that.
    /// Says whether `may_work` let it finish.
    pub(super) fn solve(
        &mut self,
        source: Source<'_>,
        graph: &mut TypeGraph,
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        let Self { solution, tests, uses, .. } = self;
        let Source { types, function, .. } = source;
        solution.clear();
        tests.clear();
        let mut problem = Backward { types, graph, base: None, user: None, tests };
        let (held, may_work) = (Demand::held(Type::any(TagSet::EMPTY)), &mut may_work);
        let definer = |node: NodeId| {
            graph.nodes[node].value.and_then(|value| match function.def(value) {
                ValueDef::Param(block, _) => function.first_inst(block),
                _ => function.defining_inst(value),
            })
        };
        let is_solved = problem.follow_uses(solution, uses, may_work)
            && graph.at_hard_slots.iter().all(|&(node, access)| {
                problem.follow(solution, (node, held), Some(access), may_work)
            })
            && graph.nodes.keys().all(|node| {
                let demand = Demand::of(graph.nodes[node].ty);
                !problem.has_unexplained_type(node)
                    || problem.follow(solution, (node, demand), definer(node), may_work)
            });

        graph.guards.iter_mut().for_each(|guard| (guard.relaxed, guard.blame) = (None, None));
        apply_tests(tests, graph);
        is_solved
    }

    /// Follows further demands on top of the solution. Says whether `may_work` let it finish.
    pub(super) fn tighten(
        &mut self,
        types: Types<'_>,
        graph: &mut TypeGraph,
        uses: &[Use],
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        let Self { solution, tests, .. } = self;
        tests.clear();
        let mut problem = Backward { types, graph, base: None, user: None, tests };
        let is_solved = problem.follow_uses(solution, uses, &mut may_work);
        apply_tests(tests, graph);
        is_solved
    }

    /// Whether a `get_stack` is held, so that the solution is incomplete until slots are linked.
    pub(super) fn hold_an_unlinked_load(&self, graph: &TypeGraph) -> bool {
        self.solution
            .iter()
            .any(|(node, it)| it.is_held && graph.nodes[node].rule == Rule::Unlinked)
    }

    /// The type within which a node must stay.
    #[inline]
    pub(super) fn bound(&self, types: Types<'_>, node: NodeId) -> Type {
        self.solution.get(node).map_or(types.top, |demand| demand.bound)
    }

    pub(super) fn is_held(&self, node: NodeId) -> bool {
        self.solution.get(node).is_some_and(|demand| demand.is_held)
    }

    /// Whether one more demand would change any guard. It solves on top of the real solution, and
    /// leaves that as it is.
    pub(super) fn would_change_a_guard(
        &mut self,
        types: Types<'_>,
        graph: &TypeGraph,
        value: Value,
        ty: Type,
    ) -> bool {
        let Self { solution, dry_run, tests, .. } = self;
        dry_run.clear();
        tests.clear();
        let mut problem = Backward { types, graph, base: Some(solution), user: None, tests };
        if let Some((node, demand)) = problem.demand_of_use(value, ty) {
            dry_run.raise(&problem, node, &demand);
            let _ = dry_run.solve(&mut problem, |_| true);
        }
        tests.iter().any(|&(guard, test, _)| graph.guards[guard].relaxed != test)
    }
}

/// Gives each guard the last test that it needed, and the use that last changed that.
fn apply_tests(tests: &[Test], graph: &mut TypeGraph) {
    for &(guard, test, user) in tests {
        let guard = &mut graph.guards[guard];
        if std::mem::replace(&mut guard.relaxed, test) != test {
            guard.blame = user;
        }
    }
}

#[cfg(test)]
#[test]
fn demands_and_types_obey_the_lattice_laws() {
    use crate::testing::{Random, assert_laws};
    let module = crate::text::parse(
        "unheap 1
         tag int: i64
         tag nil
         layout Shape { id: i64 }
         layout Circle: Shape
         layout Square: Shape
         layout Other { id: i64 }
         func @f(any, any<int>, any<nil>, any<int | nil>, any<Shape>, ref<Circle>, any<Square>,
                 any<Other>, any<Circle | nil>, any<Shape | int>, ref)",
    )
    .unwrap();
    let types = Types::new(&module, false);
    let params = module.func(module.find_func("f").unwrap()).params();
    let ty = |random: &mut Random| types.normal(random.of(params));
    let demand =
        |random: &mut Random| Demand { bound: ty(random), is_held: random.of(&[false, true]) };
    assert_laws(Demand::of(types.top), demand, |state, other| state.join(types, other));
    assert_laws(Type::any(TagSet::EMPTY), ty, |ty, other| types.widen(ty, *other));
}
