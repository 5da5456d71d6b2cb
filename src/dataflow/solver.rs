//! The dense solver: one state for each node of a control-flow graph.

use std::fmt::Debug;

use super::graph::{Edge, Graph, Node};
use super::lattice::Lattice;
use super::lists::Lists;
use super::order::Order;
use super::worklist::Worklist;

/// Which way facts travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// From the entry, along the edges.
    Forward,
    /// From the nodes that have no successor, against the edges.
    Backward,
}

/// A dataflow problem. Its transfer functions must be monotone, or solving may not end.
pub trait Analysis {
    /// A node of the graph, usually a basic block.
    type Node: Node;

    /// One of the things that a node does in sequence, usually an instruction.
    type Step: Copy + Eq + Debug;

    /// What is known at a point.
    type State: Lattice;

    /// Which way facts travel.
    const DIRECTION: Direction;

    /// The state of a point that no fact has reached.
    fn bottom(&self) -> Self::State;

    /// Turns bottom into what holds where facts start: before the entry going forward, after each
    /// node without successors going backward.
    fn boundary(&self, _node: Self::Node, _state: &mut Self::State) {}

    /// The steps of `node` in the order in which they execute.
    fn steps(&self, node: Self::Node) -> impl DoubleEndedIterator<Item = Self::Step>;

    /// Carries `state` across `step`, in the direction of the analysis.
    fn transfer(&self, step: Self::Step, state: &mut Self::State);

    /// Carries `state` across all of `node`. Override it to apply a summary of the steps.
    fn transfer_node(&self, node: Self::Node, state: &mut Self::State) {
        match Self::DIRECTION {
            Direction::Forward => self.steps(node).for_each(|step| self.transfer(step, state)),
            Direction::Backward => {
                self.steps(node).rev().for_each(|step| self.transfer(step, state))
            }
        }
    }

    /// Carries `state` across `edge`: the place for what a branch proves, and for block parameters.
    fn transfer_edge(&self, _edge: Edge<Self::Node>, _state: &mut Self::State) {}
}

/// The least fixpoint of an [`Analysis`], as one state per node.
#[derive(Clone, Debug)]
pub struct Solution<S> {
    /// By the index of a node, whose type varies with the graph. Two scratch states follow.
    states: Vec<S>,
    /// Nodes to visit, by their place in the order of the visits.
    queue: Worklist,
    /// For a backward problem, the edges into each node, as their source and their position there.
    /// Searching the source for the position would be quadratic in a switch.
    entering: Lists<usize, (u32, u32)>,
    visits: usize,
}

impl<S> Default for Solution<S> {
    fn default() -> Self {
        Self {
            states: Vec::new(),
            queue: Worklist::default(),
            entering: Lists::default(),
            visits: 0,
        }
    }
}

impl<S: Lattice> Solution<S> {
    /// Solves `analysis` on `graph`.
    pub fn new<A: Analysis<State = S>>(graph: &impl Graph<Node = A::Node>, analysis: &A) -> Self {
        let mut solution = Self::default();
        solution.compute(graph, &Order::new(graph), analysis);
        solution
    }

    /// Replaces this with the solution of `analysis`, reusing its memory. `order` is that of `graph`.
    pub fn compute<A: Analysis<State = S>>(
        &mut self,
        graph: &impl Graph<Node = A::Node>,
        order: &Order<A::Node>,
        analysis: &A,
    ) {
        let _ = self.compute_while(graph, order, analysis, |_| true);
    }

    /// The same within a budget. `may_work` is told of the nodes and edges that the solver crosses.
    /// Once it says no, this returns false and the states prove nothing.
    #[must_use]
    pub fn compute_while<A: Analysis<State = S>>(
        &mut self,
        graph: &impl Graph<Node = A::Node>,
        order: &Order<A::Node>,
        analysis: &A,
        mut may_work: impl FnMut(usize) -> bool,
    ) -> bool {
        let forward = A::DIRECTION == Direction::Forward;
        if !forward {
            self.index_entering_edges(graph, order);
        }
        let count = graph.node_count();
        let bottom = analysis.bottom();
        if self.states.len() < count + 2 {
            self.states.resize(count + 2, bottom.clone());
        }
        let (states, [outflow, on_edge, ..]) = self.states.split_at_mut(count) else {
            unreachable!("two spare states follow those of the nodes");
        };
        states.iter_mut().for_each(|state| state.clone_from(&bottom));

        let nodes = order.reverse_postorder();
        let place = |position: usize| if forward { position } else { nodes.len() - 1 - position };
        for (position, &node) in nodes.iter().enumerate() {
            if if forward { position == 0 } else { graph.successors(node).next().is_none() } {
                analysis.boundary(node, &mut states[node.index()]);
            }
        }
        self.queue.fill(nodes.len());

        // The solver makes whole sweeps, since going back to a loop header at once repeats an inner
        // loop for each outer one.
        self.visits = 0;
        let mut next = 0;
        while let Some(current) = self.queue.pop_from(next) {
            self.visits += 1;
            next = current + 1;
            let node = nodes[place(current)];
            outflow.clone_from(&states[node.index()]);
            analysis.transfer_node(node, outflow);
            let mut steps = 1;
            let mut cross = |edge, receiver: A::Node| {
                steps += 1;
                let Some(position) = order.position(receiver) else { return };
                on_edge.clone_from(outflow);
                analysis.transfer_edge(edge, on_edge);
                if states[receiver.index()].join(on_edge) {
                    self.queue.insert(place(position));
                }
            };
            if forward {
                for (position, target) in graph.successors(node).enumerate() {
                    cross(Edge::new(node, target, position), target);
                }
            } else {
                for (source, position) in self.entering.get(node.index()) {
                    let source = A::Node::from_index(source as usize);
                    cross(Edge::new(source, node, position as usize), source);
                }
            }
            if !may_work(steps) {
                return false;
            }
        }
        true
    }

    fn index_entering_edges<N: Node>(&mut self, graph: &impl Graph<Node = N>, order: &Order<N>) {
        self.entering.clear();
        for &source in order.reverse_postorder() {
            for (position, target) in graph.successors(source).enumerate() {
                self.entering.push(target.index(), (source.index() as u32, position as u32));
            }
        }
    }

    /// The state that flows into `node`: at its start going forward, at its end going backward.
    /// It is bottom for an unreachable node.
    #[inline]
    pub fn inflow(&self, node: impl Node) -> &S {
        &self.states[node.index()]
    }

    /// How many times the solver carried a state across a node.
    pub fn visits(&self) -> usize {
        self.visits
    }
}
