//! What the heap becomes where paths meet.
//!
//! [`forward`] makes a block's heap from those of its forward edges. By the time a back edge is
//! reached its header's heap is fixed, so [`back`] fits the edge to the header, or widens the header
//! for the next sweep. Both find the [`aliases`] among their objects in the same way.

mod aliases;
mod back;
mod forward;
mod inputs;
#[cfg(test)]
mod tests;

pub(super) use aliases::MAX_ALIASES;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::heap::{Object, Snapshot};
use super::lessons::Lessons;
use super::plan::{Input, Point, Symbol};
use super::planner::Planner;
use crate::analysis::Cfg;
use crate::dataflow::Order;
use crate::ir::{Block, Edge, SideTable, Span};

/// The control-flow graph, in the order of the sweep.
#[derive(Clone, Copy)]
pub(super) struct Paths<'g> {
    pub(super) cfg: &'g Cfg,
    pub(super) order: &'g Order<Block>,
}

/// The heap with which a sweep entered a loop, for the back edges to fit.
#[derive(Clone, Copy, Debug)]
struct Header {
    heap: Snapshot,
    /// The objects that the header merged or was widened for, in `Headers::objects`.
    objects: Span,
    /// Pairs of a merged object and an object that it replaces on entry, in `Headers::renamings`.
    renamings: Span,
}

#[derive(Default)]
struct Headers {
    of_block: SideTable<Block, Option<Header>>,
    objects: Vec<Object>,
    renamings: Vec<(Object, Object)>,
}

impl Headers {
    fn add(
        &mut self,
        block: Block,
        heap: Snapshot,
        objects: &[Object],
        renamings: &[(Object, Object)],
    ) {
        let (objects, renamings) =
            (Span::new(&mut self.objects, objects), Span::new(&mut self.renamings, renamings));
        self.of_block[block] = Some(Header { heap, objects, renamings });
    }
}

/// What the joins remember during one sweep.
#[derive(Default)]
pub(super) struct Joins {
    /// The heap on each forward edge that has been found live.
    leaving: SideTable<Edge, Option<Snapshot>>,
    headers: Headers,
    /// Whether a structure that still grows is materialized instead of widened.
    is_impatient: bool,
    // The maps below are scratch space for one join, kept to reuse their memory.
    claims: FxHashMap<(usize, Object), usize>,
    paired: FxHashMap<Object, Input>,
    claimed: FxHashMap<Object, Object>,
}

impl Joins {
    pub(super) fn start_sweep(&mut self, edge_bound: usize, is_impatient: bool) {
        self.leaving.reset(edge_bound);
        self.headers.of_block.clear();
        self.headers.objects.clear();
        self.headers.renamings.clear();
        self.is_impatient = is_impatient;
    }

    /// Whether this sweep has entered the block as the header of a loop.
    pub(super) fn is_header(&self, block: Block) -> bool {
        self.headers.of_block[block].is_some()
    }

    /// Sets the heap at the start of a block. Says whether any edge into it is live.
    pub(super) fn enter(
        &mut self,
        planner: &mut Planner<'_, '_>,
        lessons: &mut Lessons,
        paths: Paths<'_>,
        block: Block,
    ) -> bool {
        let (function, incoming) = (planner.function, paths.cfg.incoming(block));
        let edges: SmallVec<[_; 8]> =
            incoming.iter().filter_map(|&edge| Some((edge, self.leaving[edge]?))).collect();
        let Some(&(_, first)) = edges.first() else { return false };
        let is_header = edges.len() < incoming.len()
            && incoming.iter().any(|&edge| paths.order.is_retreating(function.source(edge), block));
        let is_trivial = |&(edge, heap): &(Edge, Snapshot)| {
            heap == first
                && function.edge_args(edge).iter().all(|&arg| planner.symbol(arg) == Symbol::Plain)
        };
        if !edges.iter().all(is_trivial)
            || (is_header && lessons.widened_at(block).next().is_some())
        {
            forward::merge(planner, lessons, self, paths, block, is_header, edges);
            return true;
        }
        planner.heap.restore(first);
        if is_header {
            self.headers.add(block, first, &[], &[]);
        }
        true
    }

    /// Sends the current heap along these edges, which leave one block.
    pub(super) fn leave(
        &mut self,
        planner: &mut Planner<'_, '_>,
        lessons: &mut Lessons,
        paths: Paths<'_>,
        edges: &[Edge],
    ) {
        let (function, heap) = (planner.function, planner.heap.snapshot());
        for &edge in edges {
            let source = function.source(edge);
            if paths.order.is_retreating(source, function.target(edge)) {
                planner.heap.restore(heap);
                planner.point = Point::On(edge, source);
                back::close(planner, lessons, self, edge);
            } else {
                self.leaving[edge] = Some(heap);
            }
        }
    }
}
