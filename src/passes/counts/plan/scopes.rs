//! Owners whose live ranges are too long to follow.
//!
//! Each is held in every block that its definition dominates. So those that a block holds are a stack,
//! and an edge or a return releases the top of it.

use crate::analysis::Dominators;
use crate::ir::{Block, Edge, Inst, Value};

/// The index of a [`Scoped`] owner.
pub(in crate::passes::counts) type Scope = usize;

/// An owner, with the one below it on the stack.
pub(in crate::passes::counts) type Scoped = (Value, Option<Scope>);

#[derive(Clone, Copy, Debug)]
pub(in crate::passes::counts) enum Way {
    Edge(Edge),
    /// A `return` or a `throw`.
    End(Inst),
}

/// A way out of some scopes. It releases the owners from `top` down to, but not including, `kept`.
#[derive(Clone, Copy, Debug)]
pub(in crate::passes::counts) struct Leaving {
    pub(in crate::passes::counts) way: Way,
    pub(in crate::passes::counts) top: Scope,
    pub(in crate::passes::counts) kept: Option<Scope>,
}

#[derive(Default)]
pub(in crate::passes::counts) struct Scopes {
    pub(in crate::passes::counts) owners: Vec<Scoped>,
    pub(in crate::passes::counts) leavings: Vec<Leaving>,
    /// Each scope that is open, with the block in which it starts. Each block dominates the next.
    open: Vec<(Block, Scope)>,
}

impl Scopes {
    pub(super) fn open(&mut self, owner: Value, home: Block) {
        self.owners.push((owner, self.open.last().map(|open| open.1)));
        self.open.push((home, self.owners.len() - 1));
    }

    /// Closes the innermost scope if `block` is outside it, and gives its owner.
    pub(super) fn close_before(
        &mut self,
        block: Block,
        dominators: &Dominators<Block>,
    ) -> Option<Value> {
        let (_, scope) = self.open.pop_if(|open| !dominators.dominates(open.0, block))?;
        Some(self.owners[scope].0)
    }

    /// Notes an edge or an ending that leaves scopes. Only those that start in a block for which
    /// `stays` holds remain open.
    pub(super) fn leave(&mut self, way: Way, stays: impl Fn(Block) -> bool) {
        let (kept, left) = self.open.split_at(self.open.partition_point(|open| stays(open.0)));
        let kept = kept.last().map(|open| open.1);
        self.leavings.extend(left.last().map(|open| Leaving { way, top: open.1, kept }));
    }
}
