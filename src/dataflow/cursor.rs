//! The states inside a node, replayed from the one that flows into it.

use super::lattice::Lattice;
use super::solver::{Analysis, Direction, Solution};

/// Gives the state at any point of a solved [`Analysis`].
///
/// "Before" and "after" are in the order of execution. Visiting the steps of a node in the
/// direction of the analysis costs one transfer each; going the other way replays the node.
pub struct Cursor<'a, A: Analysis> {
    solution: &'a Solution<A::State>,
    analysis: &'a A,
    node: Option<A::Node>,
    /// The steps of `node` in the direction of the analysis; `state` has crossed the first `applied`.
    steps: Vec<A::Step>,
    applied: usize,
    state: A::State,
}

impl<S: Lattice> Solution<S> {
    /// A cursor over the states inside the nodes. `analysis` is the one that was solved.
    pub fn cursor<'a, A: Analysis<State = S>>(&'a self, analysis: &'a A) -> Cursor<'a, A> {
        Cursor::new(self, analysis)
    }
}

impl<'a, A: Analysis> Cursor<'a, A> {
    const FORWARD: bool = matches!(A::DIRECTION, Direction::Forward);

    fn new(solution: &'a Solution<A::State>, analysis: &'a A) -> Self {
        Self {
            solution,
            analysis,
            node: None,
            steps: Vec::new(),
            applied: 0,
            state: analysis.bottom(),
        }
    }

    /// The state before the first step of `node`.
    pub fn at_start(&mut self, node: A::Node) -> &A::State {
        self.enter(node);
        self.seek(node, if Self::FORWARD { 0 } else { self.steps.len() })
    }

    /// The state after the last step of `node`.
    pub fn at_end(&mut self, node: A::Node) -> &A::State {
        self.enter(node);
        self.seek(node, if Self::FORWARD { self.steps.len() } else { 0 })
    }

    /// The state just before `step`, or `None` if that is not a step of `node`.
    pub fn before(&mut self, node: A::Node, step: A::Step) -> Option<&A::State> {
        let place = self.find(node, step)?;
        Some(self.seek(node, place + usize::from(!Self::FORWARD)))
    }

    /// The state just after `step`, or `None` if that is not a step of `node`.
    pub fn after(&mut self, node: A::Node, step: A::Step) -> Option<&A::State> {
        let place = self.find(node, step)?;
        Some(self.seek(node, place + usize::from(Self::FORWARD)))
    }

    fn enter(&mut self, node: A::Node) {
        if self.node.replace(node) != Some(node) {
            self.steps.clear();
            self.steps.extend(self.analysis.steps(node));
            if !Self::FORWARD {
                self.steps.reverse();
            }
            self.rewind(node);
        }
    }

    fn rewind(&mut self, node: A::Node) {
        self.state.clone_from(self.solution.inflow(node));
        self.applied = 0;
    }

    fn find(&mut self, node: A::Node, step: A::Step) -> Option<usize> {
        self.enter(node);
        let near = self.applied.saturating_sub(1);
        (near..self.steps.len()).chain(0..near).find(|&place| self.steps[place] == step)
    }

    fn seek(&mut self, node: A::Node, applied: usize) -> &A::State {
        if applied < self.applied {
            self.rewind(node);
        }
        for &step in &self.steps[self.applied..applied] {
            self.analysis.transfer(step, &mut self.state);
        }
        self.applied = applied;
        &self.state
    }
}
