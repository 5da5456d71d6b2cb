//! Sparse analyses of a function's values, forward from definitions or backward from uses.
//!
//! An analysis gives only its lattice and what one instruction does. This module follows block
//! parameters, finds the users of each value, and drives the sparse solver.

use super::lists::Lists;
use super::sparse::{SparseAnalysis, SparseSolution};
use crate::ir::{Block, Edge, EntitySet, Function, Inst, Op, Value, ValueDef};

/// An analysis that computes each value's state from the operands of its definition.
///
/// It is optimistic: a block counts only once an edge that can be taken leads to it, and a block
/// parameter joins the arguments of those edges alone. The methods must be monotone.
pub trait ForwardValues {
    /// An element of the lattice.
    type State: Clone;

    /// What holds of `value` whatever computes it: the highest state that it can have. Constants and
    /// the function's parameters have this state.
    fn unknown(&self, value: Value) -> Self::State;

    /// Raises the `state` of `value` to its least upper bound with `other`, and says whether it rose.
    fn join(&self, value: Value, state: &mut Self::State, other: &Self::State) -> bool;

    /// Whether the results of `inst` can be anything but unknown. Saying no only saves time.
    fn follows(&self, _inst: Inst) -> bool {
        true
    }

    /// The state of a `result` of `inst`, given the state `of` each argument. `None` is unknown.
    fn transfer(
        &self,
        inst: Inst,
        result: Value,
        of: impl Fn(Value) -> Self::State,
    ) -> Option<Self::State>;

    /// What an argument in this state brings to a block parameter. `None` is unknown.
    fn transfer_param(&self, _param: Value, argument: Self::State) -> Option<Self::State> {
        Some(argument)
    }

    /// Which of its `edges` a `branch` or a `switch` takes on this `operand`. `None` is any of them.
    fn edge_taken(&self, _operand: &Self::State, _edges: usize) -> Option<usize> {
        None
    }
}

/// An analysis that computes each value's state from its uses. The methods must be monotone.
///
/// The argument of an edge gets the state of the block parameter that it is passed to.
pub trait BackwardValues {
    /// An element of the lattice.
    type State: Clone;

    /// The state of a value that nothing uses: the bottom.
    fn unused(&self, value: Value) -> Self::State;

    /// Raises the `state` of `value` to its least upper bound with `other`, and says whether it rose.
    fn join(&self, value: Value, state: &mut Self::State, other: &Self::State) -> bool;

    /// Adds to `uses` what `inst` asks of the values that it uses, in its frame state too, given the
    /// state `of` each of its results.
    fn transfer(
        &self,
        inst: Inst,
        of: impl Fn(Value) -> Self::State,
        uses: &mut Vec<(Value, Self::State)>,
    );
}

/// What to evaluate again when the state of a value rises.
#[derive(Clone, Copy, Debug)]
enum Dependent {
    Results(Inst),
    /// The choice of an edge out of this block.
    Terminator(Block),
    /// The value that receives this one's state across an edge.
    AcrossEdge(Value),
}

/// The states of a function's values under a [`ForwardValues`] or a [`BackwardValues`].
#[derive(Clone, Debug)]
pub struct ValueSolution<S> {
    states: SparseSolution<Value, S>,
    graph: Discovered,
    uses: Vec<(Value, S)>,
}

/// The part of the function that the solver has met so far.
#[derive(Clone, Debug, Default)]
struct Discovered {
    dependents: Lists<Value, Dependent>,
    taken: EntitySet<Edge>,
    reached: EntitySet<Block>,
    /// Reached blocks whose instructions have not been evaluated.
    unvisited: Vec<Block>,
}

impl<S> Default for ValueSolution<S> {
    fn default() -> Self {
        Self { states: SparseSolution::default(), graph: Discovered::default(), uses: Vec::new() }
    }
}

impl<S: Clone> ValueSolution<S> {
    /// Replaces this with the solution of a forward analysis of a valid function, reusing its memory.
    ///
    /// `may_work` is told of all steps taken, as [`Context::work`](crate::passes::Context::work)
    /// expects. Once it says no, this returns false and the states prove nothing.
    #[must_use]
    pub fn solve_forward(
        &mut self,
        function: &Function,
        analysis: &impl ForwardValues<State = S>,
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        self.clear();
        self.graph.reached.insert(function.entry());
        self.graph.unvisited.push(function.entry());
        let mut forward = Forward { function, analysis, graph: &mut self.graph };
        while let Some(block) = forward.graph.unvisited.pop() {
            let steps = forward.visit_block(block, &mut self.states);
            if !may_work(steps) || !self.states.solve(&mut forward, &mut may_work) {
                return false;
            }
        }
        true
    }

    /// Like [`solve_forward`](Self::solve_forward), for a backward analysis, which counts every
    /// block as reached.
    #[must_use]
    pub fn solve_backward(
        &mut self,
        function: &Function,
        analysis: &impl BackwardValues<State = S>,
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        self.clear();
        let Discovered { dependents, taken, reached, .. } = &mut self.graph;
        reached.extend(function.blocks());
        for &edge in function.blocks().flat_map(|block| function.edges(block)) {
            taken.insert(edge);
            let params = function.params(function.target(edge));
            for (&param, &argument) in params.iter().zip(function.edge_args(edge)) {
                dependents.push(param, Dependent::AcrossEdge(argument));
            }
        }
        let mut backward = Backward { function, analysis, dependents, uses: &mut self.uses };
        let mut insts = function.blocks().rev().flat_map(|block| function.insts_rev(block));
        insts.all(|inst| may_work(backward.evaluate(inst, &mut self.states)))
            && self.states.solve(&mut backward, may_work)
    }

    /// The state of `value`. `None` stands for unknown going forward, and for unused going backward.
    /// It is also the answer for a value in a block that is not [reached](Self::is_reached).
    #[inline]
    pub fn get(&self, value: Value) -> Option<&S> {
        self.states.get(value)
    }

    /// The values for which [`get`](Self::get) has a state, with that state.
    pub fn iter(&self) -> impl Iterator<Item = (Value, &S)> {
        self.states.iter()
    }

    /// Whether edges that can be taken lead from the entry to `block`.
    pub fn is_reached(&self, block: Block) -> bool {
        self.graph.reached.contains(block)
    }

    /// Whether control can pass along `edge`.
    pub fn is_taken(&self, edge: Edge) -> bool {
        self.graph.taken.contains(edge)
    }

    fn clear(&mut self) {
        self.states.clear();
        self.graph.dependents.clear();
        self.graph.taken.clear();
        self.graph.reached.clear();
        self.graph.unvisited.clear();
    }
}

type States<S> = SparseSolution<Value, S>;

/// A forward analysis as a sparse problem.
///
/// A definition is evaluated before its uses, since it dominates them. A value that is unknown at
/// that point can rise no further, so it gets no state of its own and no list of dependents.
struct Forward<'a, A> {
    function: &'a Function,
    analysis: &'a A,
    graph: &'a mut Discovered,
}

impl<A: ForwardValues> SparseAnalysis for Forward<'_, A> {
    type Node = Value;
    type State = A::State;

    fn initial(&self, value: Value) -> A::State {
        self.analysis.unknown(value)
    }

    #[inline]
    fn join(&self, value: Value, state: &mut A::State, other: &A::State) -> bool {
        self.analysis.join(value, state, other)
    }

    fn transfer(&mut self, value: Value, states: &mut States<A::State>) -> usize {
        let (mut next, mut steps) = (self.graph.dependents.head(value), 1);
        while let Some(dependent) = self.graph.dependents.advance(&mut next) {
            steps += 1;
            match dependent {
                Dependent::Results(inst) => self.evaluate(inst, false, states),
                Dependent::Terminator(block) => steps += self.leave(block, false, states),
                Dependent::AcrossEdge(param) => self.pass(value, param, false, states),
            }
        }
        steps
    }
}

impl<A: ForwardValues> Forward<'_, A> {
    fn visit_block(&mut self, block: Block, states: &mut States<A::State>) -> usize {
        let (function, mut steps) = (self.function, 0);
        for inst in function.insts(block) {
            steps += 1;
            if self.analysis.follows(inst) {
                for &argument in function.args(inst) {
                    self.watch(argument, Dependent::Results(inst), states);
                }
                self.evaluate(inst, true, states);
            }
        }
        steps + self.leave(block, true, states)
    }

    #[inline]
    fn state(&self, value: Value, states: &States<A::State>) -> A::State {
        states.get(value).cloned().unwrap_or_else(|| self.analysis.unknown(value))
    }

    #[inline]
    fn watch(&mut self, value: Value, dependent: Dependent, states: &States<A::State>) {
        if states.get(value).is_some() {
            self.graph.dependents.push(value, dependent);
        }
    }

    #[inline]
    fn evaluate(&self, inst: Inst, is_first: bool, states: &mut States<A::State>) {
        for result in self.function.results(inst) {
            let state = self.analysis.transfer(inst, result, |value| self.state(value, states));
            self.define(result, state, is_first, states);
        }
    }

    #[inline]
    fn pass(&self, argument: Value, param: Value, is_first: bool, states: &mut States<A::State>) {
        if is_first || states.get(param).is_some() {
            let state = self.analysis.transfer_param(param, self.state(argument, states));
            self.define(param, state, is_first, states);
        }
    }

    #[inline]
    fn define(
        &self,
        value: Value,
        state: Option<A::State>,
        is_first: bool,
        states: &mut States<A::State>,
    ) {
        if is_first {
            state.into_iter().for_each(|state| states.start_at(value, state));
        } else if states.get(value).is_some() {
            states.raise(self, value, &state.unwrap_or_else(|| self.analysis.unknown(value)));
        }
    }

    /// Takes the edges out of `block` that its terminator may choose, and returns the steps.
    fn leave(&mut self, block: Block, is_first: bool, states: &mut States<A::State>) -> usize {
        let function = self.function;
        let mut edges = function.edges(block);
        if let Some(last) = function.last_inst(block)
            && matches!(function.op(last), Op::Branch | Op::Switch)
        {
            let operand = function.args(last)[0];
            if is_first {
                self.watch(operand, Dependent::Terminator(block), states);
            }
            if let Some(index) = self.analysis.edge_taken(&self.state(operand, states), edges.len())
            {
                edges = &edges[index..=index];
            }
        }
        edges.iter().map(|&edge| self.take(edge, states)).sum()
    }

    fn take(&mut self, edge: Edge, states: &mut States<A::State>) -> usize {
        if !self.graph.taken.insert(edge) {
            return 1;
        }
        let (target, arguments) = (self.function.target(edge), self.function.edge_args(edge));
        let is_first = self.graph.reached.insert(target);
        if is_first {
            self.graph.unvisited.push(target);
        }
        for (&param, &argument) in self.function.params(target).iter().zip(arguments) {
            self.watch(argument, Dependent::AcrossEdge(param), states);
            self.pass(argument, param, is_first, states);
        }
        arguments.len()
    }
}

/// A backward analysis as a sparse problem.
struct Backward<'a, A: BackwardValues> {
    function: &'a Function,
    analysis: &'a A,
    dependents: &'a Lists<Value, Dependent>,
    uses: &'a mut Vec<(Value, A::State)>,
}

impl<A: BackwardValues> SparseAnalysis for Backward<'_, A> {
    type Node = Value;
    type State = A::State;

    fn initial(&self, value: Value) -> A::State {
        self.analysis.unused(value)
    }

    fn join(&self, value: Value, state: &mut A::State, other: &A::State) -> bool {
        self.analysis.join(value, state, other)
    }

    fn transfer(&mut self, value: Value, states: &mut States<A::State>) -> usize {
        if let ValueDef::Result(inst, _) = self.function.def(value) {
            return self.evaluate(inst, states);
        }
        let state = states.get(value).cloned().expect("a queued node has a state");
        let mut steps = 1;
        for dependent in self.dependents.get(value) {
            if let Dependent::AcrossEdge(argument) = dependent {
                states.raise(self, argument, &state);
                steps += 1;
            }
        }
        steps
    }
}

impl<A: BackwardValues> Backward<'_, A> {
    fn evaluate(&mut self, inst: Inst, states: &mut States<A::State>) -> usize {
        let analysis = self.analysis;
        let of = |value| states.get(value).cloned().unwrap_or_else(|| analysis.unused(value));
        self.uses.clear();
        analysis.transfer(inst, of, self.uses);
        for (value, state) in &*self.uses {
            states.raise(self, *value, state);
        }
        1 + self.uses.len()
    }
}
